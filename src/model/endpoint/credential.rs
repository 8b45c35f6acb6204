//! Resolves the credential of an endpoint and builds its request headers.

use super::{CloudKind, Dialect, Endpoint};
use crate::auth::aws::AwsSigner;
use crate::auth::credentials::CredentialStore;
use crate::auth::{KeyCommand, KeyFormat, chatgpt};
use crate::config::settings::{Auth, Protocol};
use crate::config::{AppDirectories, read_env_variable, variables};
use crate::context::{Error, ErrorKind, Result, text};
use crate::http::HttpRequest;
use crate::{NAME, http};

pub(super) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
pub(super) const ANTHROPIC_HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

/// Pairs of lowercase header name and value.
pub type Headers = Vec<(String, String)>;

/// The credential that authenticates requests to an endpoint.
#[derive(Clone, PartialEq)]
pub enum Credential {
    /// The endpoint needs no credential.
    Anonymous,
    /// A required credential is missing. Contains a setup hint.
    Missing(String),
    /// `login` stored a key for a different base URL. Contains a setup hint.
    UrlMismatch(String),
    Key(String),
    /// A credential that is sent as a bearer token in every protocol.
    Token(String),
    Command(KeyCommand),
    /// The credential is in the user's custom `headers`.
    InHeaders,
    ChatGpt(chatgpt::ChatGptLogin),
    Aws(Box<AwsSigner>),
}

impl std::fmt::Debug for Credential {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.as_label())
    }
}

impl Credential {
    pub fn as_label(&self) -> &'static str {
        match self {
            Credential::Anonymous | Credential::Missing(_) | Credential::UrlMismatch(_) => "no key",
            Credential::Command(KeyCommand { format: KeyFormat::AccessToken, .. }) | Credential::Aws(_) => {
                "cloud login"
            }
            Credential::Key(_) | Credential::Token(_) | Credential::Command(_) | Credential::InHeaders => "api key",
            Credential::ChatGpt(_) => "subscription",
        }
    }

    /// Returns whether requests are billed to a subscription instead of per token.
    pub fn is_subscription(&self) -> bool {
        matches!(self, Credential::ChatGpt(_))
    }

    /// Returns the setup hint if there is no usable credential.
    pub fn get_setup_hint(&self) -> Option<&str> {
        match self {
            Credential::Missing(hint) | Credential::UrlMismatch(hint) => Some(hint),
            _ => None,
        }
    }

    /// Refreshes the credential after an HTTP 401 or 403. Returns whether a retry will use a new credential.
    pub fn refresh_credential(&self) -> bool {
        match self {
            Credential::Command(command) => {
                command.invalidate_key();
                true
            }
            Credential::ChatGpt(login) => login.refresh_rejected_token(),
            Credential::Aws(signer) => signer.invalidate_credentials(),
            _ => false,
        }
    }
}

impl Endpoint {
    pub(super) fn resolve_credential(
        &mut self,
        stored: &CredentialStore,
        directories: &AppDirectories,
        auth: Option<Auth>,
    ) {
        let key = self.find_key_credential(stored, directories);
        let requires_subscription = auth == Some(Auth::Subscription);
        // A custom base URL sets `source`. Prompts for such an endpoint must not be redirected to ChatGPT.
        let is_unconfigured = auth.is_none() && key.is_none() && self.source.is_none();
        if self.id == "openai"
            && (requires_subscription || is_unconfigured)
            && let Some(login) = chatgpt::ChatGptLogin::find_stored_login(stored, directories)
        {
            self.base_url = self.settings.subscription_url.clone().unwrap_or(login.get_base_url().into());
            self.protocol = Protocol::Responses;
            self.source = Some(login.describe_source());
            self.credential = Credential::ChatGpt(login);
        } else if requires_subscription {
            self.credential = Credential::Missing(chatgpt::explain_missing_subscription(&self.id));
        } else if let Some((credential, source)) = key {
            self.credential = credential;
            self.source = Some(source);
        } else {
            self.credential = self.resolve_missing_key(stored);
        }
    }

    /// Returns the highest-precedence API key and the name of its source.
    pub(super) fn find_key_credential(
        &self,
        stored: &CredentialStore,
        directories: &AppDirectories,
    ) -> Option<(Credential, String)> {
        if let Some(command_line) = self.settings.api_key_command.clone() {
            let command = KeyCommand { command_line, directory: directories.home.clone(), format: KeyFormat::ApiKey };
            return Some((Credential::Command(command), "apiKeyCommand".into()));
        }
        if let Some(name) = &self.settings.api_key_env
            && let Some(key) = read_env_variable(name)
        {
            return Some((Credential::Key(key), name.clone()));
        }
        if self.id == "anthropic"
            && let Some(token) = read_env_variable(ANTHROPIC_TOKEN)
        {
            return Some((Credential::Token(token), ANTHROPIC_TOKEN.into()));
        }
        if let Some(key) = stored.find_api_key(&self.id, &self.base_url) {
            return Some((Credential::Key(key), format!("{NAME} login")));
        }
        let is_key = |name: &str| KEY_HEADERS.contains(&name.trim().to_ascii_lowercase().as_str());
        if self.settings.headers.keys().any(|name| is_key(name)) {
            return Some((Credential::InHeaders, "headers".into()));
        }
        let is_in_variable = self.claude.header_lines.iter().any(|line| line.split(':').next().is_some_and(is_key));
        if is_in_variable { Some((Credential::InHeaders, ANTHROPIC_HEADERS.into())) } else { None }
    }

    fn resolve_missing_key(&self, stored: &CredentialStore) -> Credential {
        let id = &self.id;
        let Some(name) = &self.settings.api_key_env else { return Credential::Anonymous };
        let hint = format!("set {name}, or run `{NAME} login {id}`");
        match stored.find_base_url(id) {
            Some(stored_url) => Credential::UrlMismatch(format!(
                "{id} has no key for {}: the stored key belongs to {}, and is sent nowhere else. Go back to that \
                 address, {hint}",
                http::redact_url(&self.base_url),
                http::redact_url(stored_url),
            )),
            None => Credential::Missing(format!("{id} has no key: {hint}")),
        }
    }

    /// Builds all headers of `request`, including authentication. Custom headers override the defaults and the headers
    /// of `request`, except that the values of `anthropic-beta` are combined.
    pub fn build_headers(&self, request: &HttpRequest) -> Result<Headers> {
        let mut headers = self.build_credential_headers()?;
        if !headers.iter().all(|(_, value)| is_header_value(value)) {
            let problem = "contains a character outside printable ASCII; copy it again";
            return Err(Error::new(ErrorKind::Auth, format!("the key from {} {problem}", self.describe_source())));
        }
        if !request.body.is_empty() {
            headers.push(build_header("content-type", "application/json"));
        }
        if self.protocol == Protocol::Messages && self.get_body_api_version().is_none() {
            headers.push(build_header("anthropic-version", "2023-06-01"));
        }
        for (name, value) in self.build_custom_headers()? {
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
                return Err(Error::usage(format!(
                    "{}: `{}` is not a valid header name",
                    self.id,
                    text::truncate_line(&name, 40)
                )));
            }
            if !is_header_value(&value) {
                return Err(Error::usage(format!("{}: the header {name} may hold only printable ASCII", self.id)));
            }
            headers.retain(|(existing, _)| *existing != name);
            if !value.is_empty() {
                headers.push((name, value));
            }
        }
        for (name, value) in request.headers {
            match headers.iter_mut().find(|(existing, _)| existing == name) {
                Some((_, betas)) if *name == "anthropic-beta" => betas.push_str(&format!(",{value}")),
                Some(_) => {}
                None => headers.push(build_header(name, value)),
            }
        }
        if let Credential::Aws(signer) = &self.credential {
            signer.sign_request(request, &mut headers)?;
        }
        Ok(headers)
    }

    fn build_credential_headers(&self) -> Result<Headers> {
        Ok(match &self.credential {
            Credential::Anonymous | Credential::InHeaders | Credential::Aws(_) => Vec::new(),
            Credential::Missing(hint) | Credential::UrlMismatch(hint) => {
                return Err(Error::new(ErrorKind::Auth, hint));
            }
            Credential::Key(key) => vec![self.build_key_header(key)],
            Credential::Token(token) => vec![build_bearer_header(token)],
            Credential::Command(command) if command.format == KeyFormat::AccessToken => {
                vec![build_bearer_header(&command.get_key()?)]
            }
            Credential::Command(command) => self.build_command_key_headers(&command.get_key()?),
            Credential::ChatGpt(login) => {
                login.build_headers()?.iter().map(|(name, value)| build_header(name, value)).collect()
            }
        })
    }

    fn build_key_header(&self, key: &str) -> (String, String) {
        match (self.protocol, self.dialect) {
            _ if matches!(self.get_cloud_kind(), Some(CloudKind::Bedrock | CloudKind::Vertex)) => {
                build_bearer_header(key)
            }
            (Protocol::Messages, _) => build_header("x-api-key", key),
            (_, Dialect::Azure) => build_header("api-key", key),
            _ => build_bearer_header(key),
        }
    }

    /// Builds the headers for the output of `apiKeyCommand`, which may be an API key or a short-lived token.
    fn build_command_key_headers(&self, key: &str) -> Headers {
        if self.protocol == Protocol::Messages && !self.is_anthropic_api() && self.cloud.is_none() {
            // Gateways are configured for Claude Code, which sends both headers.
            vec![self.build_key_header(key), build_bearer_header(key)]
        } else if (self.dialect == Dialect::Azure || self.cloud.is_some()) && key.starts_with("eyJ") {
            // The key is a JWT, as printed by `az account get-access-token`.
            vec![build_bearer_header(key)]
        } else {
            vec![self.build_key_header(key)]
        }
    }

    fn build_custom_headers(&self) -> Result<Headers> {
        let mut headers = Vec::new();
        for line in &self.claude.header_lines {
            let Some((name, value)) = line.split_once(':') else {
                return Err(Error::usage(format!("each line of {ANTHROPIC_HEADERS} must read `Name: value`")));
            };
            headers.push(build_header(name, value));
        }
        for (name, value) in &self.settings.headers {
            let value =
                variables::expand_variables(value).map_err(|error| Error::usage(format!("{}: {error}", self.id)))?;
            headers.push(build_header(name, &value));
        }
        Ok(headers)
    }
}

fn build_header(name: &str, value: &str) -> (String, String) {
    (name.trim().to_ascii_lowercase(), value.trim().into())
}

fn build_bearer_header(token: &str) -> (String, String) {
    build_header("authorization", &format!("Bearer {token}"))
}

fn is_header_value(value: &str) -> bool {
    value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}
