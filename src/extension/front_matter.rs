//! Parses the YAML front matter of skills, prompts, sub-agents, rules and jobs.

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use crate::context::text;

const MAX_FRONT_MATTER_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 32;
/// Keys whose values other agents read as literal text, although YAML rejects `Use when: ...` or `**/*.rs`.
const FREE_TEXT_KEYS: [&str; 7] =
    ["description", "argument-hint", "allowed-tools", "tools", "paths", "globs", "applyTo"];

/// Front matter with lenient lookup: the key `maxCost` also matches `max_cost` and `Max-Cost`, and the value `yes`
/// parses as `true`.
pub struct FrontMatter(pub Map<String, Value>);

impl FrontMatter {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.iter().find(|(actual_key, _)| matches_key(actual_key, key)).map(|(_, value)| value)
    }

    /// Returns the value of `key` as text, or `None` if it is missing or blank.
    pub fn get_text(&self, key: &str) -> Option<String> {
        Some(to_text(self.get(key)?)).filter(|text| !text.is_empty())
    }

    /// Returns the value of `key` as a list: a YAML sequence, or a string split at commas and spaces outside brackets.
    pub fn get_list(&self, key: &str) -> Vec<String> {
        let line = match self.get(key) {
            Some(Value::Array(items)) => return items.iter().map(to_text).collect(),
            other => other.map(to_text).unwrap_or_default(),
        };
        let mut depth = 0;
        let is_separator = |c: char| {
            match c {
                '(' | '{' => depth += 1,
                ')' | '}' => depth -= 1,
                _ => {}
            }
            depth == 0 && (c == ',' || c.is_whitespace())
        };
        line.split(is_separator).filter(|item| !item.is_empty()).map(String::from).collect()
    }

    pub fn get_bool(&self, key: &str) -> Result<Option<bool>, String> {
        let Some(word) = self.get_text(key) else { return Ok(None) };
        match word.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(Some(true)),
            "false" | "no" | "off" => Ok(Some(false)),
            _ => Err(format!("{key}: `{}` is neither true nor false", text::truncate_line(&word, 40))),
        }
    }
}

pub fn matches_key(actual_key: &str, key: &str) -> bool {
    let normalize = |text: &str| text.replace(['_', '-', ' '], "");
    normalize(actual_key).eq_ignore_ascii_case(&normalize(key))
}

fn to_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        // YAML parses `description: [draft]` as a sequence, so restore the brackets.
        Value::Array(items) => format!("[{}]", items.iter().map(to_text).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}

/// Splits `text`, as returned by `file::read_text`, into front matter fields and body. The fields are empty if there is
/// no front matter.
pub fn parse_front_matter(text: &str) -> Result<(Map<String, Value>, &str), String> {
    let text = text.trim_start();
    let mut lines = text.split_inclusive('\n');
    let Some(delimiter_line) = lines.next().filter(|line| line.trim_end() == "---") else {
        return Ok((Map::new(), text.trim()));
    };
    let length: usize = lines.take_while(|line| line.trim_end() != "---").map(str::len).sum();
    let (yaml_source, rest) = text[delimiter_line.len()..].split_at(length);
    let body = rest.strip_prefix("---").ok_or("the front matter has no closing `---` line")?;
    if yaml_source.len() > MAX_FRONT_MATTER_BYTES {
        return Err(format!("the front matter is over the limit of {} KiB", MAX_FRONT_MATTER_BYTES >> 10));
    }
    let document = load_yaml(yaml_source).or_else(|error| {
        let quoted = quote_free_text_values(yaml_source);
        load_yaml(&quoted).or_else(|_| load_yaml(&quote_nested_values(&quoted))).map_err(|_| error)
    })?;
    match convert_yaml_to_json(document) {
        Value::Object(fields) => Ok((fields.into_iter().filter(|(_, value)| !value.is_null()).collect(), body.trim())),
        Value::Null => Ok((Map::new(), body.trim())),
        _ => Err("the front matter must be lines of `key: value`".into()),
    }
}

fn load_yaml(yaml_source: &str) -> Result<Yaml, String> {
    let format_error = |error: yaml_rust2::ScanError| format!("line {}: {}", error.marker().line() + 1, error.info());
    // Reject aliases and deep nesting first: aliases expand without bound, and the loader is recursive.
    let mut parser = Parser::new_from_str(yaml_source);
    let mut depth = 0;
    loop {
        match parser.next_token().map_err(format_error)?.0 {
            Event::StreamEnd => break,
            Event::Alias(_) => return Err("YAML aliases (`*name`) are not supported; quote the value".into()),
            Event::SequenceStart(..) | Event::MappingStart(..) if depth == MAX_DEPTH => {
                return Err(format!("the front matter is nested deeper than {MAX_DEPTH} levels"));
            }
            Event::SequenceStart(..) | Event::MappingStart(..) => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            _ => {}
        }
    }
    Ok(YamlLoader::load_from_str(yaml_source).map_err(format_error)?.into_iter().next().unwrap_or(Yaml::Null))
}

/// Quotes the values of `FREE_TEXT_KEYS` in `yaml_source`.
fn quote_free_text_values(yaml_source: &str) -> String {
    let mut lines = Vec::new();
    let mut is_in_free_text = false;
    for line in yaml_source.lines() {
        let prefix = match line.split_once(':') {
            Some((key, _)) if !line.starts_with([' ', '\t', '-']) => {
                is_in_free_text = FREE_TEXT_KEYS.iter().any(|free_text_key| matches_key(key, free_text_key));
                Some(&line[..=key.len()])
            }
            _ => line.find("- ").filter(|offset| line[..*offset].trim().is_empty()).map(|offset| &line[..=offset]),
        };
        let value = line[prefix.map_or(0, str::len)..].trim();
        is_in_free_text &= !value.starts_with(['|', '>']);
        match prefix {
            Some(prefix) if is_in_free_text && !value.is_empty() && !is_valid_yaml_value(value) => {
                lines.push(format!("{prefix} {}", Value::from(value)));
            }
            _ => lines.push(line.to_owned()),
        }
    }
    lines.join("\n")
}

/// Quotes each value of a nested mapping in `yaml_source` that contains a colon, as in `  note: Use when: needed`.
fn quote_nested_values(yaml_source: &str) -> String {
    let mut lines = Vec::new();
    // The indentation of the line that started the current block scalar, whose content is literal.
    let mut block_indent = None;
    for line in yaml_source.lines() {
        let indent = line.len() - line.trim_start().len();
        if line.trim().is_empty() || block_indent.is_some_and(|block_indent| indent > block_indent) {
            lines.push(line.to_owned());
            continue;
        }
        let (key, value) = line.split_once(": ").map_or((line, ""), |(key, value)| (key, value.trim()));
        block_indent = value.starts_with(['|', '>']).then_some(indent);
        let has_colon = value.contains(": ") || value.ends_with(':');
        let is_nested = line.starts_with([' ', '-']) && !key.contains(['"', '\'', '{']);
        if is_nested && has_colon && !value.starts_with('{') && !is_valid_yaml_value(value) {
            lines.push(format!("{key}: {}", Value::from(value)));
        } else {
            lines.push(line.to_owned());
        }
    }
    lines.join("\n")
}

/// Returns whether `value` is a valid quoted string or flow sequence.
fn is_valid_yaml_value(value: &str) -> bool {
    value.starts_with(['"', '\'', '[']) && load_yaml(&format!("key: {value}")).is_ok()
}

fn convert_yaml_to_json(yaml: Yaml) -> Value {
    match yaml {
        Yaml::String(text) => text.into(),
        Yaml::Integer(number) => number.into(),
        Yaml::Real(_) => yaml.as_f64().into(),
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Array(items) => items.into_iter().map(convert_yaml_to_json).collect(),
        Yaml::Hash(fields) => {
            fields.into_iter().filter_map(|(key, v)| Some((key.into_string()?, convert_yaml_to_json(v)))).collect()
        }
        _ => Value::Null,
    }
}
