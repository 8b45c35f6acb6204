//! ChatGPT subscription authentication, through hame's OAuth sign-in or through Codex's credentials, which are only
//! read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;

use super::credentials::CredentialStore;
use super::oauth::{Authorization, Browser, Grant, OAuthClient, RedirectListener, StoredGrant};
use crate::NAME;
use crate::config::{AppDirectories, read_app_env_variable};
use crate::context::{Error, ErrorKind, Result};
use crate::os::{self, file};

/// The credential name used by `login`, `logout` and `credentials.json`.
pub const LOGIN_NAME: &str = "chatgpt";

const AUTH_URL: &str = "https://auth.openai.com";
const API_URL: &str = "https://api.openai.com/v1";
const CODEX_URL: &str = "https://chatgpt.com/backend-api/codex";
const DEFAULT_CALLBACK_PORT: u16 = 1455;
/// The client id that requests dynamic client registration during the sign-in.
const DYNAMIC_CLIENT_ID: &str = "dynamic_agent_client";
const SUBSCRIPTION_SCOPE: &str = "chatgpt.tokens.use.direct";

/// The source of the subscription's tokens.
#[derive(Clone, PartialEq)]
pub enum ChatGptLogin {
    /// A grant from OpenAI's OAuth flow for open-source programs, valid for the public API.
    Native(StoredGrant),
    /// The path of Codex's `auth.json`, whose tokens are valid for the Codex backend.
    Codex(PathBuf),
}

impl ChatGptLogin {
    /// Returns the stored login. hame's grant takes precedence over Codex's credentials.
    pub fn find_stored_login(stored: &CredentialStore, directories: &AppDirectories) -> Option<ChatGptLogin> {
        if stored.find_grant(LOGIN_NAME).is_some() {
            return Some(ChatGptLogin::Native(StoredGrant::new(directories, LOGIN_NAME)));
        }
        let path = locate_codex_auth_file(directories);
        CodexTokens::from_file(&path).is_some().then_some(ChatGptLogin::Codex(path))
    }

    pub fn get_base_url(&self) -> &'static str {
        match self {
            ChatGptLogin::Native(_) => API_URL,
            ChatGptLogin::Codex(_) => CODEX_URL,
        }
    }

    /// Returns the command or file that provided this login.
    pub fn describe_source(&self) -> String {
        match self {
            ChatGptLogin::Native(_) => format!("{NAME} login {LOGIN_NAME}"),
            ChatGptLogin::Codex(path) => path.display().to_string(),
        }
    }

    /// Returns instructions for renewing a rejected login.
    pub fn format_renewal_hint(&self) -> String {
        match self {
            ChatGptLogin::Native(_) => format!("Run `{NAME} login {LOGIN_NAME}` to sign in again"),
            ChatGptLogin::Codex(_) => {
                format!("Run `codex` once to renew its login, or sign in with `{NAME} login {LOGIN_NAME}`")
            }
        }
    }

    pub fn build_headers(&self) -> Result<Vec<(&'static str, String)>> {
        match self {
            ChatGptLogin::Native(grant) => {
                let token = grant.get_access_token().map_err(|error| match error.kind {
                    ErrorKind::Auth => self.build_login_error(&format!("could not be renewed: {error}")),
                    _ => error,
                })?;
                let token = token.ok_or_else(|| self.build_login_error("was removed"))?;
                Ok(vec![("authorization", format!("Bearer {token}"))])
            }
            ChatGptLogin::Codex(path) => self.build_codex_headers(path),
        }
    }

    /// Refreshes an access token that the server has rejected. Returns whether a retry will use a new token.
    pub fn refresh_rejected_token(&self) -> bool {
        let ChatGptLogin::Native(grant) = self else { return false };
        let Ok(Some(rejected_token)) = grant.get_access_token() else { return false };
        grant.refresh_access_token(&rejected_token).is_ok()
    }

    /// Builds request headers from Codex's tokens, rereading `path` on each call because Codex refreshes the tokens.
    /// hame never refreshes Codex's tokens: a refresh token is single-use, so using the token would invalidate Codex's
    /// login.
    fn build_codex_headers(&self, path: &Path) -> Result<Vec<(&'static str, String)>> {
        let mut tokens = CodexTokens::from_file(path);
        if tokens.is_none() {
            // Codex rewrites the file in place, so the first read may have been partial.
            os::sleep(Duration::from_millis(50))?;
            tokens = CodexTokens::from_file(path);
        }
        let tokens = tokens.ok_or_else(|| self.build_login_error("cannot be read"))?;
        let claims = decode_jwt_claims(&tokens.access_token).unwrap_or_default();
        if claims["exp"].as_i64().is_some_and(|expiry| expiry <= jiff::Timestamp::now().as_second()) {
            return Err(self.build_login_error("has expired"));
        }
        let claimed_account = claims["https://api.openai.com/auth"]["chatgpt_account_id"].as_str();
        let account = tokens
            .account_id
            .as_deref()
            .or(claimed_account)
            .ok_or_else(|| self.build_login_error("names no account"))?;
        Ok(vec![
            ("authorization", format!("Bearer {}", tokens.access_token)),
            ("chatgpt-account-id", account.into()),
            ("originator", NAME.into()),
            ("openai-beta", "responses=experimental".into()),
        ])
    }

    fn build_login_error(&self, reason: &str) -> Error {
        let location = match self {
            ChatGptLogin::Native(_) => String::new(),
            ChatGptLogin::Codex(path) => format!(" in {}", path.display()),
        };
        let hint = self.format_renewal_hint();
        Error::new(ErrorKind::Auth, format!("the ChatGPT login{location} {reason}. {hint}, or use `--auth api`."))
    }
}

/// Runs OpenAI's OAuth sign-in and stores the grant.
pub fn sign_in(directories: &AppDirectories, browser: &dyn Browser) -> Result<()> {
    let stored = StoredGrant::new(directories, LOGIN_NAME);
    let registered_client_id = stored.read_grant().map(|grant| grant.client.id);
    let auth_url =
        read_app_env_variable("CHATGPT_AUTH_URL").map_or(AUTH_URL.into(), |url| url.to_string_lossy().into_owned());
    // OpenAI accepts any port in the redirect URI, but rejects the host name `localhost`.
    let bind = |port| RedirectListener::bind("127.0.0.1", port, "/auth/callback");
    let listener = bind(DEFAULT_CALLBACK_PORT).or_else(|_| bind(0))?;

    let host_id = format!("urn:uuid:{}", load_installation_id(directories)?);
    let nonce = os::generate_random_hex(16);
    let mut extra_fields = vec![("ext_agent_host_id", host_id.as_str()), ("nonce", &nonce)];
    if registered_client_id.is_none() {
        extra_fields.push(("agent_name_hint", NAME));
    }
    let authorization = Authorization {
        url: &format!("{auth_url}/api/accounts/authorize"),
        issues_client_id: registered_client_id.is_none(),
        client: OAuthClient {
            id: registered_client_id.unwrap_or(DYNAMIC_CLIENT_ID.into()),
            secret: None,
            token_url: format!("{auth_url}/api/accounts/oauth/token"),
            resource: API_URL.into(),
        },
        scope: &format!("openid profile email offline_access resource.invoke {SUBSCRIPTION_SCOPE}"),
        issuer: None,
        requires_issuer: false,
        extra_fields: &extra_fields,
    };
    let grant = authorization.request_grant(listener, browser)?;
    validate_id_token(&grant, &auth_url, &nonce)?;
    if !grant.scope.split(' ').any(|scope| scope == SUBSCRIPTION_SCOPE) {
        let hint = format!("Sign in again and allow it, or use an API key with `{NAME} login openai`");
        return Err(Error::new(ErrorKind::Auth, format!("the sign-in did not grant the use of your plan. {hint}.")));
    }
    stored.write_grant(grant)
}

/// Validates the claims of the ID token in `grant`. The signature needs no verification, because the token comes
/// directly from the token endpoint (OpenID Connect Core, section 3.1.3.7).
fn validate_id_token(grant: &Grant, issuer: &str, nonce: &str) -> Result<()> {
    /// The tolerated difference between the local clock and the issuer's clock.
    const MAX_CLOCK_SKEW_SECONDS: i64 = 300;
    let claims = grant.id_token.as_deref().and_then(decode_jwt_claims).unwrap_or_default();
    let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
    let min_expiry = jiff::Timestamp::now().as_second() - MAX_CLOCK_SKEW_SECONDS;
    let checks = [
        ("nonce", claims["nonce"] == nonce),
        (
            "iss",
            claims["iss"].as_str().is_some_and(|claim| claim.trim_end_matches('/') == issuer.trim_end_matches('/')),
        ),
        ("aud", audiences.iter().any(|audience| *audience == grant.client.id)),
        ("exp", claims["exp"].as_i64().is_some_and(|expiry| expiry > min_expiry)),
    ];
    match checks.into_iter().find(|(_, is_valid)| !is_valid) {
        Some((claim, _)) => Err(Error::new(
            ErrorKind::Auth,
            format!(
                "the sign-in's ID token has a missing or invalid `{claim}` claim, so nothing was stored; sign in again"
            ),
        )),
        None => Ok(()),
    }
}

/// Returns the random UUID that identifies the installation to OpenAI. The UUID is generated on first use.
fn load_installation_id(directories: &AppDirectories) -> Result<String> {
    let path = directories.state.join("installation-id");
    if let Some(id) = file::read_text(&path)?.filter(|id| !id.trim().is_empty()) {
        return Ok(id.trim().into());
    }
    let hex = os::generate_random_hex(15);
    let id = format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..]);
    file::create_private_directory(&directories.state)
        .and_then(|()| file::replace_file_atomically(&path, id.as_bytes(), 0o600, &os::generate_random_hex(4)))
        .map_err(|error| Error::from_file_operation("write", &path, error))?;
    Ok(id)
}

/// The `tokens` of Codex's `auth.json`.
#[derive(Deserialize)]
struct CodexTokens {
    access_token: String,
    refresh_token: Option<String>,
    id_token: Option<String>,
    account_id: Option<String>,
}

impl CodexTokens {
    fn from_file(path: &Path) -> Option<CodexTokens> {
        let login: Value = serde_json::from_str(&file::read_text(path).ok()??).ok()?;
        CodexTokens::deserialize(&login["tokens"]).ok()
    }
}

/// Decodes the payload of the JWT `token` without verifying its signature.
fn decode_jwt_claims(token: &str) -> Option<Value> {
    let payload = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&payload).ok()
}

pub fn locate_codex_auth_file(directories: &AppDirectories) -> PathBuf {
    directories.locate_codex_directory().join("auth.json")
}

pub fn read_codex_secrets(path: &Path) -> Vec<String> {
    let Some(tokens) = CodexTokens::from_file(path) else { return Vec::new() };
    [Some(tokens.access_token), tokens.refresh_token, tokens.id_token].into_iter().flatten().collect()
}

/// Returns the error message for `--auth subscription` when `provider` has no subscription login.
pub fn explain_missing_subscription(provider: &str) -> String {
    match provider {
        "openai" => format!("no ChatGPT login was found. Run `{NAME} login {LOGIN_NAME}`, or use `--auth api`"),
        "anthropic" => format!(
            "Anthropic's terms do not let other programs use a Claude subscription, so {NAME} does not read that \
             login. Use an API key (ANTHROPIC_API_KEY or `{NAME} login`) with `--auth api`, a gateway \
             (ANTHROPIC_BASE_URL and ANTHROPIC_AUTH_TOKEN), or a ChatGPT plan with `--provider openai`"
        ),
        other => format!("{other} has no subscription sign-in; use `--auth api`"),
    }
}
