//! Extracts the secrets from environment variables and credential files, skipping ordinary values such as `localhost`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::known::{Scope, Secret};
use super::names::NameClass;
use super::{protected, shapes, values};

/// The minimum length of a value that is redacted inside other words.
const MIN_DISTINCTIVE_LENGTH: usize = 8;
/// The minimum length of a value that is redacted without its name.
const MIN_WORD_LENGTH: usize = 6;
const MAX_NAME_LENGTH: usize = 200;
/// The maximum number of lines of a quoted value.
const MAX_VALUE_LINES: usize = 200;
const DATA_EXTENSIONS: [&str; 7] = ["json", "yml", "yaml", "toml", "ini", "properties", "env"];
/// Name prefixes of data files that mix secrets with other settings.
#[rustfmt::skip]
const CONFIGURATION_PREFIXES: &[&str] = &[
    "compose.", "docker-compose", ".mcp.", "mcp.", "settings.", "local.settings.", "appsettings.", "application.",
    "application-", "gradle.", ".yarnrc.", "credentials.", "client_secret", "service-account", "service_account",
    "serviceaccount",
];

/// How the values of a file are classified.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileKind {
    /// A file for secrets, such as `.env`. Every generated value is a secret, whatever its name.
    Secrets,
    /// Like `Secrets`, but the tests repeat its words, as for `.env.test`. Those are redacted only after their names.
    TestSecrets,
    /// A file that also has digests and identifiers, such as a compose file. A value needs a secret's name.
    Configuration,
    /// The environment variables, in which a value needs a secret's name.
    Environment,
}

impl FileKind {
    /// Returns the kind of the file `name`, or `None` if such a file does not usually contain secrets.
    pub fn from_file_name(name: &str) -> Option<FileKind> {
        let name = name.to_ascii_lowercase();
        let is_data = name.rsplit('.').next().is_some_and(|extension| DATA_EXTENSIONS.contains(&extension));
        let has_part = |parts: &[&str]| name.split(['.', '-', '_']).any(|part| parts.contains(&part));
        if protected::is_secret_name(&name) {
            return Some(if has_part(&["test", "testing", "ci"]) { FileKind::TestSecrets } else { FileKind::Secrets });
        }
        let kind = if is_data && has_part(&["secret", "secrets"]) {
            FileKind::Secrets
        } else if (is_data && CONFIGURATION_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
            || [".tfvars", ".tfvars.json", ".tfstate", ".tfstate.backup", ".npmrc"]
                .iter()
                .any(|end| name.ends_with(end))
        {
            FileKind::Configuration
        } else {
            return None;
        };
        (!has_part(&protected::EXAMPLE_WORDS)).then_some(kind)
    }

    fn is_for_secrets(self) -> bool {
        matches!(self, FileKind::Secrets | FileKind::TestSecrets)
    }
}

/// Collects the secrets of one file, or of the environment.
pub(super) struct SecretExtractor {
    kind: FileKind,
    secrets: Vec<Secret>,
    /// The values that are assigned to other names, such as `POSTGRES_DB`.
    public_values: BTreeSet<String>,
}

impl SecretExtractor {
    pub fn new(kind: FileKind) -> SecretExtractor {
        SecretExtractor { kind, secrets: Vec::new(), public_values: BTreeSet::new() }
    }

    pub fn extract_file_secrets(text: &str, kind: FileKind) -> Vec<Secret> {
        let mut extractor = SecretExtractor::new(kind);
        extractor.scan_file(text);
        extractor.into_secrets()
    }

    pub fn into_secrets(mut self) -> Vec<Secret> {
        for secret in &mut self.secrets {
            if secret.scope == Scope::Word
                && (self.kind == FileKind::TestSecrets || self.public_values.contains(&secret.value))
            {
                secret.scope = Scope::Assignment;
            }
        }
        self.secrets
    }

    pub fn scan_variable(&mut self, name: &str, value: &str) {
        // `PWD` holds the working directory, and `GIT_CONFIG_KEY_0` the name of a git setting.
        if name != "PWD" && !name.starts_with("GIT_CONFIG_KEY") {
            self.scan_shapes(value);
            self.scan_assignment(name, value.trim());
        }
    }

    /// Scans dotenv, INI, TOML, HCL, YAML, JSON, Maven and NuGet XML, or netrc.
    fn scan_file(&mut self, text: &str) {
        self.scan_shapes(text);
        if text.trim_start().starts_with("-----BEGIN") {
            return;
        }
        if let Ok(json @ Value::Object(_)) = serde_json::from_str(text) {
            return self.scan_json("", &json);
        }
        let words: Vec<_> = text.split_whitespace().collect();
        // The file contains only a key, such as `master.key` in Rails.
        if let [word] = words[..]
            && values::is_random_token(word)
            && !word.trim_end_matches('=').contains('=')
        {
            self.secrets.push(Secret::from_value(word));
        }
        let is_netrc = words.iter().any(|word| ["machine", "default", "login"].contains(word));
        for pair in words.windows(2).filter(|pair| is_netrc && pair[0] == "password") {
            self.scan_assignment("password", pair[1]);
        }
        let lines: Vec<_> = text.split(['\n', '\r']).collect();
        for (index, line) in lines.iter().enumerate() {
            match parse_assignment(line, &lines[index + 1..lines.len().min(index + MAX_VALUE_LINES)]) {
                Some((name, value)) => {
                    self.scan_assignment(name, &value);
                    if value.contains('\\') {
                        self.scan_assignment(name, &unescape_double_quoted(&value));
                    }
                }
                None => self.scan_urls(line, NameClass::Unknown),
            }
        }
    }

    fn scan_shapes(&mut self, text: &str) {
        let mut spans = Vec::new();
        shapes::find_spans(text.as_bytes(), &mut spans);
        // A short value gets a narrower scope from `add_named_value`.
        spans.retain(|span| span.len() >= values::MIN_TOKEN_LENGTH);
        let matches = spans.into_iter().filter_map(|span| text.get(span));
        self.secrets.extend(matches.filter(|value| !values::is_word_sequence(value)).map(Secret::from_value));
    }

    fn scan_json(&mut self, name: &str, json: &Value) {
        match json {
            Value::Object(fields) => {
                for (field_name, value) in fields {
                    // Terraform's outputs have the form `NAME: {"value": VALUE}`.
                    self.scan_json(if field_name == "value" { name } else { field_name }, value);
                }
            }
            Value::Array(items) => {
                let mut flag = None;
                for item in items {
                    self.scan_json(flag.unwrap_or(name), item);
                    flag = item.as_str().filter(|argument| argument.starts_with("--") && !argument.contains('='));
                }
            }
            Value::String(value) if !value.starts_with("--") || value.contains(['=', '\n']) => {
                self.scan_assignment(name, value);
            }
            _ => {}
        }
    }

    fn scan_assignment(&mut self, name: &str, value: &str) {
        let class = NameClass::from_name(name);
        if value.contains("-----BEGIN") {
            return;
        }
        for line in value.lines().map(str::trim) {
            self.scan_urls(line, class);
            self.scan_parameters(line);
            // The secrets in a JSON object or a URL are only parts of the value.
            if let Ok(json @ Value::Object(_)) = serde_json::from_str(line) {
                self.scan_json("", &json);
            } else if !line.contains("://") {
                self.add_named_value(name, class, line);
            }
        }
    }

    /// Scans the `name=value` pairs of a connection string or query, and the credential of an `Authorization` header.
    fn scan_parameters(&mut self, value: &str) {
        // A password may contain the separators of the other formats.
        let separators: &[char] = if value.contains(';') { &[';', '?'] } else { &['&', '?', ',', ' '] };
        for (name, value) in value.split(separators).filter_map(|parameter| parameter.split_once('=')) {
            let (name, value) = (name.trim(), value.trim().trim_matches(['"', '\'', '{', '}']));
            let class = NameClass::from_name(name);
            if matches!(class, NameClass::Secret | NameClass::Ambiguous) && !name.contains([' ', '/']) {
                self.add_named_value(name.trim_start_matches('-'), class, value);
            }
        }
        let words: Vec<_> = value.split([' ', ',', '"']).collect();
        for pair in words.windows(2) {
            let scheme = pair[0].rsplit(['=', ':']).next().unwrap_or_default().to_ascii_lowercase();
            if ["bearer", "basic"].contains(&scheme.as_str()) && pair[1].len() >= MIN_DISTINCTIVE_LENGTH {
                self.add_named_value(&scheme, NameClass::Secret, pair[1]);
            }
        }
    }

    fn add_named_value(&mut self, name: &str, class: NameClass, value: &str) {
        // `scan_parameters` adds the credential after a scheme.
        let has_scheme = ["Bearer ", "Basic "].iter().any(|scheme| value.starts_with(scheme));
        if has_scheme || values::is_non_secret_value(value) {
            return;
        }
        let is_number = value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let is_words = is_number || values::is_word_sequence(value);
        let scope = match class {
            NameClass::Unknown if self.kind.is_for_secrets() && values::is_random_token(value) => Scope::Anywhere,
            NameClass::Unknown | NameClass::Public => {
                self.public_values.insert(value.into());
                return;
            }
            NameClass::Setting if is_words => return,
            NameClass::Ambiguous if is_number || (is_words && self.kind == FileKind::Configuration) => return,
            NameClass::Ambiguous if is_words => Scope::Assignment,
            _ => select_scope(value),
        };
        self.secrets.push(Secret { value: value.into(), name: name.into(), scope });
    }

    /// Scans the credentials of each URL in `text`, the value of a name of `class`.
    fn scan_urls(&mut self, text: &str, class: NameClass) {
        // `user:password@tcp(host)` in Go, and `jdbc:oracle:thin:user/password@host`.
        if let Some((userinfo, _)) = text.rsplit_once("@tcp(").or_else(|| text.rsplit_once("@unix(")) {
            self.scan_userinfo(userinfo.rsplit("://").next().unwrap_or(userinfo));
        } else if let Some((userinfo, _)) =
            text.strip_prefix("jdbc:oracle:thin:").and_then(|rest| rest.rsplit_once('@'))
        {
            self.scan_userinfo(&userinfo.replacen('/', ":", 1));
        }
        for (before, rest) in text.split("://").zip(text.split("://").skip(1)) {
            let url = rest.split(|c: char| c == '"' || c.is_whitespace()).next().unwrap_or_default();
            let (authority, path) = url.split_once('/').unwrap_or((url, ""));
            if let Some((userinfo, _host)) = authority.rsplit_once('@') {
                self.scan_userinfo(userinfo);
            }
            if class != NameClass::Public && (self.kind.is_for_secrets() || class != NameClass::Unknown) {
                let tokens = path.split(['/', '?', '&', '=', '#']).filter(|part| values::is_random_token(part));
                self.secrets.extend(tokens.map(Secret::from_value));
            }
            // A password may contain an unescaped slash. In an HTTP URL, however, `host:8080/@name` is a port and a path.
            let Some((_, after_colon)) = authority.rsplit_once(':') else { continue };
            let is_http = before.ends_with("http") || before.ends_with("https");
            let has_host = authority.contains('@') || after_colon.bytes().all(|byte| byte.is_ascii_digit());
            if let Some((userinfo, _host)) = url.rsplit_once('@')
                && userinfo.len() > authority.len()
                && !(has_host && (is_http || userinfo.contains('?')))
            {
                self.scan_userinfo(userinfo);
            }
        }
    }

    fn scan_userinfo(&mut self, userinfo: &str) {
        let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
        // In SQL Server's `host:1433;password=a@b`, the `@` belongs to a parameter.
        if password != user && !(password.contains(';') && password.contains('=')) {
            self.add_named_value("password", NameClass::Secret, password);
        }
        if values::is_random_token(user) {
            self.secrets.push(Secret::from_value(user));
        }
    }
}

pub(super) fn create_unnamed_secret(value: &str) -> Secret {
    Secret { scope: select_scope(value), ..Secret::from_value(value) }
}

/// Selects the widest scope in which `value`, which is a secret, is unlikely to match unrelated text.
fn select_scope(value: &str) -> Scope {
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    // Project names, which are words, rarely have both a capital and a number.
    let is_mixed = value.contains(char::is_uppercase) && value.contains(char::is_numeric);
    if (is_mixed || !values::is_word_sequence(value)) && value.len() >= MIN_DISTINCTIVE_LENGTH {
        Scope::Anywhere
    } else if is_one_word || value.len() < MIN_WORD_LENGTH || values::has_example_marker(value) {
        Scope::Assignment
    } else {
        Scope::Word
    }
}

/// Parses the name and value in `line`. A quoted value or a YAML block continues in `next_lines`.
fn parse_assignment<'a>(line: &'a str, next_lines: &[&str]) -> Option<(&'a str, String)> {
    let count_indentation = |line: &str| line.len() - line.trim_start().len();
    let indentation = count_indentation(line);
    // Commented-out assignments and the items of a YAML list are scanned too.
    let line = line.trim().trim_start_matches(['#', '-', ' ']);
    let line = line.strip_prefix("export ").unwrap_or(line);
    if let Some(element) = line.strip_prefix('<') {
        let attribute = |name: &str| element.split_once(&format!("{name}=\""))?.1.split('"').next();
        let content = || element.split_once('>').and_then(|(name, rest)| Some((name, rest.split_once("</")?.0)));
        return attribute("key").zip(attribute("value")).or_else(content).map(|(name, value)| (name, value.into()));
    }
    let offset = line.find('=').into_iter().chain(line.find(": ")).min().filter(|end| *end < MAX_NAME_LENGTH)?;
    let (name, value) = (line[..offset].trim(), line[offset + 1..].trim());
    let value = match value.chars().next()? {
        quote @ ('"' | '\'' | '`') if value[1..].contains(quote) => extract_quoted_value(&value[1..], quote).into(),
        quote @ ('"' | '\'' | '`') => {
            let line_count = next_lines.iter().position(|line| line.contains(quote)).map_or(0, |index| index + 1);
            extract_quoted_value(&[&[&value[1..]], &next_lines[..line_count]].concat().join("\n"), quote).into()
        }
        '|' | '>' if value.len() <= 2 => {
            let block = next_lines.iter().take_while(|next| next.is_empty() || count_indentation(next) > indentation);
            block.copied().collect::<Vec<_>>().join("\n")
        }
        // An item such as `- "NAME=value"` is quoted as a whole.
        _ if name.starts_with(['"', '\'']) => value.trim_end_matches(['"', '\'', ',']).into(),
        _ => value.split(" #").flat_map(|part| part.split("\t#")).next().unwrap_or(value).trim_end().into(),
    };
    Some((name.trim_matches(['"', '\'']), value))
}

/// Returns `text` up to the closing `quote`. `text` starts after the opening quote, and may end in a comment that
/// contains quotes.
fn extract_quoted_value(text: &str, quote: char) -> &str {
    let is_closing_quote = |offset: &usize| {
        let backslashes = values::count_trailing(&text.as_bytes()[..*offset], |byte| byte == b'\\');
        let is_escaped = quote == '"' && backslashes % 2 == 1;
        !is_escaped && text[offset + 1..].chars().next().is_none_or(|next| next.is_whitespace() || "#,;".contains(next))
    };
    let end = text.match_indices(quote).map(|(offset, _)| offset).find(is_closing_quote).or_else(|| text.rfind(quote));
    &text[..end.unwrap_or(text.len())]
}

/// Removes the backslash escapes from a double-quoted `value`.
fn unescape_double_quoted(value: &str) -> String {
    let unescape =
        |segment: &str| segment.replace("\\\"", "\"").replace("\\$", "$").replace("\\`", "`").replace("\\n", "\n");
    value.split("\\\\").map(unescape).collect::<Vec<_>>().join("\\")
}
