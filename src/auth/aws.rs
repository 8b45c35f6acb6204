//! AWS credentials and Signature Version 4. The instance and container metadata services are never contacted; the AWS
//! CLI resolves every credential source other than static keys.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ring::hmac;
use serde::Deserialize;

use super::{KeyCommand, KeyFormat};
use crate::config::{AppDirectories, ClaudeEnvironment};
use crate::context::{Error, ErrorKind, Result, text};
use crate::http::{self, HttpRequest};
use crate::os::file;

/// The variables that hold static or temporary credentials.
pub const KEY_VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const SERVICE_NAME: &str = "bedrock";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const RESERVED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Headers that a proxy may change, which the AWS SDKs also leave unsigned.
const UNSIGNED_HEADERS: [&str; 5] =
    ["cache-control", "connection", "proxy-authorization", "user-agent", "x-amzn-trace-id"];

/// An access key, in the JSON format of `aws configure export-credentials`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AwsCredentials {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

impl AwsCredentials {
    /// Builds credentials from `get_value`, which maps each name in `KEY_VARIABLES` to its value.
    fn from_values(get_value: impl Fn(&str) -> Option<String>) -> Option<AwsCredentials> {
        let [access_key_id, secret_access_key, session_token] = KEY_VARIABLES.map(get_value);
        Some(AwsCredentials {
            access_key_id: access_key_id?,
            secret_access_key: secret_access_key?,
            session_token,
            expiration: None,
        })
    }

    pub(super) fn from_json(json: &str) -> Result<AwsCredentials> {
        // Omit the JSON parser's error message, which could contain a secret.
        serde_json::from_str(json).map_err(|_| Error::failure("its output has no `AccessKeyId` and `SecretAccessKey`"))
    }

    pub(super) fn list_secrets(&self) -> Vec<String> {
        [&self.secret_access_key].into_iter().chain(&self.session_token).cloned().collect()
    }

    pub(super) fn parse_expiration(&self) -> Option<Timestamp> {
        self.expiration.as_ref()?.parse().ok()
    }
}

/// The selected profile of the shared `config` and `credentials` files.
#[derive(Clone, PartialEq)]
pub struct AwsProfile {
    name: Option<String>,
    config_path: PathBuf,
    credentials_path: PathBuf,
    home: PathBuf,
}

impl AwsProfile {
    pub fn new(variables: &ClaudeEnvironment, directories: &AppDirectories) -> AwsProfile {
        let locate_file = |variable: &str, default_path: &str| {
            directories.expand_path(&variables.get(variable).unwrap_or(default_path.into()), &directories.home)
        };
        AwsProfile {
            name: variables.get("AWS_PROFILE"),
            config_path: locate_file("AWS_CONFIG_FILE", ".aws/config"),
            credentials_path: locate_file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
            home: directories.home.clone(),
        }
    }

    pub fn get_name(&self) -> &str {
        self.name.as_deref().unwrap_or("default")
    }

    fn read_config(&self) -> BTreeMap<String, String> {
        let mut values = read_ini_section(&self.config_path, &format!("profile {}", self.get_name()));
        if self.get_name() == "default" {
            values.extend(read_ini_section(&self.config_path, "default"));
        }
        values
    }

    pub fn read_region(&self) -> Option<String> {
        self.read_config().remove("region")
    }

    /// Returns the profile's static keys, unless the profile uses them only to assume a role.
    fn read_static_credentials(&self) -> Option<AwsCredentials> {
        let mut values = self.read_config();
        values.extend(read_ini_section(&self.credentials_path, self.get_name()));
        if ["role_arn", "sso_session", "sso_start_url", "credential_process"]
            .iter()
            .any(|key| values.contains_key(*key))
        {
            return None;
        }
        AwsCredentials::from_values(|name| values.get(&name.to_lowercase()).cloned())
    }

    fn build_export_command(&self) -> KeyCommand {
        let mut words = vec!["aws", "configure", "export-credentials", "--format", "process"];
        words.extend(self.name.iter().flat_map(|name| ["--profile", name]));
        KeyCommand::from_cloud_cli(&words, &self.home, KeyFormat::AwsCredentials)
    }
}

/// Returns the keys of `[section_name]` in the INI file at `path`, in lowercase. Nested keys are ignored.
fn read_ini_section(path: &Path, section_name: &str) -> BTreeMap<String, String> {
    let source = file::read_text(path).ok().flatten().unwrap_or_default();
    let mut values = BTreeMap::new();
    let mut is_in_section = false;
    // The indentation of the preceding key if that key has no value, and is therefore the parent of nested keys.
    let mut parent_indent = None;
    for raw_line in source.lines() {
        let indent = raw_line.len() - raw_line.trim_start().len();
        let line = [" #", " ;", "\t#", "\t;"]
            .iter()
            .fold(raw_line, |line, marker| line.split(marker).next().unwrap_or(line))
            .trim();
        if let Some(header) = line.strip_prefix('[') {
            is_in_section = header.trim_end_matches(']').split_whitespace().eq(section_name.split_whitespace());
            parent_indent = None;
        } else if let Some((key, value)) = line.split_once('=')
            && is_in_section
            && parent_indent.is_none_or(|parent_indent| indent <= parent_indent)
        {
            parent_indent = value.is_empty().then_some(indent);
            if !value.is_empty() {
                values.insert(key.trim().to_lowercase(), value.trim().into());
            }
        }
    }
    values
}

/// Signs Bedrock requests with the credentials of the environment or, without those, of `profile`.
#[derive(Clone, PartialEq)]
pub struct AwsSigner {
    region: String,
    environment_credentials: Option<AwsCredentials>,
    profile: AwsProfile,
}

impl AwsSigner {
    pub fn new(region: &str, profile: AwsProfile, variables: &ClaudeEnvironment) -> AwsSigner {
        let environment_credentials = AwsCredentials::from_values(|name| variables.get(name));
        AwsSigner { region: region.into(), environment_credentials, profile }
    }

    pub fn has_environment_credentials(&self) -> bool {
        self.environment_credentials.is_some()
    }

    pub fn describe_source(&self) -> String {
        match self.environment_credentials {
            Some(_) => KEY_VARIABLES[0].into(),
            None => format!("the AWS profile `{}`", self.profile.get_name()),
        }
    }

    /// Discards cached credentials. Returns whether the next request may use different credentials.
    pub fn invalidate_credentials(&self) -> bool {
        self.profile.build_export_command().invalidate_key();
        self.environment_credentials.is_none()
    }

    fn load_credentials(&self) -> Result<AwsCredentials> {
        let Some(credentials) = self.environment_credentials.clone().or_else(|| self.profile.read_static_credentials())
        else {
            return AwsCredentials::from_json(&self.profile.build_export_command().get_key()?);
        };
        KeyCommand::register_secrets(credentials.list_secrets());
        Ok(credentials)
    }

    /// Adds the signature of `request` to `headers`, which must hold every other header of the request.
    pub fn sign_request(&self, request: &HttpRequest, headers: &mut Vec<(String, String)>) -> Result<()> {
        let credentials = self.load_credentials()?;
        headers.retain(|(name, _)| name != "authorization");
        headers.push(("x-amz-content-sha256".into(), text::compute_sha256(request.body)));
        add_signature(request, headers, &credentials, &self.region, Timestamp::now())
    }
}

fn add_signature(
    request: &HttpRequest,
    headers: &mut Vec<(String, String)>,
    credentials: &AwsCredentials,
    region: &str,
    time: Timestamp,
) -> Result<()> {
    let uri = http::parse_url(request.url).map_err(|error| Error::new(ErrorKind::Usage, error))?;
    let port = uri.port_u16().filter(|port| *port != if uri.scheme_str() == Some("https") { 443 } else { 80 });
    let host = format!("{}{}", uri.host().unwrap_or_default(), port.map(|port| format!(":{port}")).unwrap_or_default());
    let digits: String = format!("{time:.0}").chars().filter(|c| !matches!(c, '-' | ':')).collect();
    headers.extend([("host".into(), host), ("x-amz-date".into(), digits.clone())]);
    headers.extend(credentials.session_token.clone().map(|token| ("x-amz-security-token".into(), token)));

    let signed_headers: BTreeMap<&str, String> = headers
        .iter()
        .filter(|(name, _)| !UNSIGNED_HEADERS.contains(&name.as_str()))
        .map(|(name, value)| (name.as_str(), value.split_whitespace().collect::<Vec<_>>().join(" ")))
        .collect();
    let header_names = signed_headers.keys().copied().collect::<Vec<_>>().join(";");
    let header_lines: String = signed_headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let body_hash =
        signed_headers.get("x-amz-content-sha256").cloned().unwrap_or_else(|| text::compute_sha256(request.body));
    // The path is already percent-encoded, and the canonical form encodes it a second time.
    let path = uri.path().split('/').map(encode_uri_component).collect::<Vec<_>>().join("/");
    let query = build_canonical_query(uri.query().unwrap_or_default());
    let canonical_request = format!("{}\n{path}\n{query}\n{header_lines}\n{header_names}\n{body_hash}", request.method);

    let scope = [&digits[..8], region, SERVICE_NAME, "aws4_request"];
    let credential_scope = scope.join("/");
    let request_hash = text::compute_sha256(canonical_request.as_bytes());
    let string_to_sign = format!("{ALGORITHM}\n{digits}\n{credential_scope}\n{request_hash}");
    let mut digest = format!("AWS4{}", credentials.secret_access_key).into_bytes();
    for message in scope.into_iter().chain([string_to_sign.as_str()]) {
        digest = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &digest), message.as_bytes()).as_ref().to_vec();
    }
    let signature: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let key_id = &credentials.access_key_id;
    let authorization = format!(
        "{ALGORITHM} Credential={key_id}/{credential_scope}, SignedHeaders={header_names}, Signature={signature}"
    );
    headers.push(("authorization".into(), authorization));
    Ok(())
}

fn encode_uri_component(component: &str) -> String {
    utf8_percent_encode(component, RESERVED_CHARACTERS).to_string()
}

fn build_canonical_query(query: &str) -> String {
    let normalize = |component| encode_uri_component(&percent_decode_str(component).decode_utf8_lossy());
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| [normalize(name), normalize(value)]).collect();
    pairs.sort();
    pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signature_matches_botocore() {
        let credentials = AwsCredentials::from_json(r#"{"AccessKeyId": "id", "SecretAccessKey": "made-up-secret"}"#);
        let url = "https://bedrock-runtime.us-east-1.amazonaws.com/anthropic/v1/messages";
        let request = HttpRequest { method: "POST", url, headers: &[], body: b"{}" };
        let mut headers = vec![("content-type".into(), "application/json".into())];
        let time = "2027-01-06T00:00:00Z".parse().unwrap();
        add_signature(&request, &mut headers, &credentials.unwrap(), "us-east-1", time).unwrap();
        let authorization = &headers.last().unwrap().1;
        assert!(authorization.ends_with("=956ae7ba51203f6c558dfbee8f668699c566cc66fd3c3a1c8076627c7b8a748f"));
    }
}
