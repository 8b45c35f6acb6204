//! OAuth token requests, storage and refresh.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ClientSecret, OAuthClient, REQUEST_TIMEOUT, build_auth_error, encode_form_fields, percent_encode, send_request,
};
use crate::auth::credentials::{CredentialEditor, CredentialStore, StoredCredential};
use crate::config::AppDirectories;
use crate::context::{ErrorKind, Result};
use crate::os::{self, Interest, Waker};

/// The number of seconds before expiry at which an access token is refreshed, capped at half the token's lifetime.
const REFRESH_MARGIN_SECONDS: i64 = 120;

/// The tokens and scope that an authorization server granted.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub client: OAuthClient,
    /// The granted scopes, separated by spaces.
    pub scope: String,
    /// Scopes that the service reported as missing after the grant was issued. The next sign-in also requests these
    /// scopes.
    #[serde(default)]
    pub missing_scope: String,
    access_token: String,
    refresh_token: Option<String>,
    /// The Unix time, in seconds, at which to refresh the access token.
    renew_at: Option<i64>,
    /// The OpenID Connect ID token, which is needed only to validate the sign-in and is not stored.
    #[serde(skip)]
    pub id_token: Option<String>,
}

/// The response of a token endpoint.
#[derive(Deserialize)]
struct TokenResponse {
    access_token: String,
    refresh_token: Option<String>,
    id_token: Option<String>,
    scope: Option<String>,
    /// The token lifetime in seconds. Some servers encode the value as a JSON string.
    #[serde(default)]
    expires_in: Value,
}

fn get_unix_time_seconds() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl Grant {
    /// Sends `fields` to the token endpoint in a POST request. `scope` is the requested scope, used as the default if
    /// the response has no `scope` field.
    pub(super) fn request_tokens(client: OAuthClient, fields: &[(&str, &str)], scope: &str) -> Result<Grant> {
        let mut fields = [fields, &[("client_id", &client.id), ("resource", &client.resource)]].concat();
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded")];
        let basic;
        match &client.secret {
            Some(ClientSecret::InHeader(secret)) => {
                basic = format!(
                    "Basic {}",
                    STANDARD.encode(format!("{}:{}", percent_encode(&client.id), percent_encode(secret)))
                );
                headers.push(("authorization", &basic));
            }
            Some(ClientSecret::InBody(secret)) => fields.push(("client_secret", secret)),
            None => {}
        }
        let tokens: TokenResponse = send_request(&client.token_url, &headers, &encode_form_fields(&fields))?;
        if tokens.access_token.is_empty() || !tokens.access_token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(build_auth_error("the returned access token is not a valid header value"));
        }
        let lifetime_seconds = tokens.expires_in.as_f64().or_else(|| tokens.expires_in.as_str()?.parse().ok());
        let lifetime_seconds = lifetime_seconds.map(|seconds| seconds as i64).filter(|seconds| *seconds > 0);
        Ok(Grant {
            client,
            scope: tokens.scope.unwrap_or_else(|| scope.into()),
            missing_scope: String::new(),
            access_token: tokens.access_token,
            refresh_token: tokens.refresh_token,
            id_token: tokens.id_token,
            renew_at: lifetime_seconds.map(|lifetime_seconds| {
                get_unix_time_seconds()
                    .saturating_add(lifetime_seconds - REFRESH_MARGIN_SECONDS.min(lifetime_seconds / 2))
            }),
        })
    }

    fn refresh_tokens(&self, refresh_token: &str) -> Result<Grant> {
        let fields = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let mut grant = Grant::request_tokens(self.client.clone(), &fields, &self.scope)?;
        // A server that does not rotate refresh tokens omits `refresh_token` from the response.
        grant.refresh_token.get_or_insert_with(|| refresh_token.into());
        grant.missing_scope = self.missing_scope.clone();
        Ok(grant)
    }

    fn needs_refresh(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= get_unix_time_seconds())
    }

    pub fn into_secrets(self) -> impl Iterator<Item = String> {
        let client_secret =
            self.client.secret.map(|(ClientSecret::InHeader(secret) | ClientSecret::InBody(secret))| secret);
        [Some(self.access_token), self.refresh_token, client_secret].into_iter().flatten()
    }
}

/// A handle to a grant in `credentials.json`. The file is read for each request, since another process may have
/// refreshed the grant.
#[derive(Clone, PartialEq)]
pub struct StoredGrant {
    file: PathBuf,
    name: String,
}

impl StoredGrant {
    pub fn new(directories: &AppDirectories, name: &str) -> StoredGrant {
        StoredGrant { file: CredentialStore::locate_file(directories), name: name.into() }
    }

    pub fn read_grant(&self) -> Option<Grant> {
        CredentialStore::from_file(&self.file).ok()?.find_grant(&self.name).cloned()
    }

    pub fn write_grant(&self, grant: Grant) -> Result<()> {
        CredentialEditor::open(&self.file)?.set_credential(&self.name, StoredCredential::Grant(grant.into()))
    }

    pub fn record_missing_scope(&self, scope: &str) -> Result<()> {
        let mut editor = CredentialEditor::open(&self.file)?;
        let Some(grant) = editor.stored.find_grant(&self.name).cloned() else { return Ok(()) };
        editor
            .set_credential(&self.name, StoredCredential::Grant(Grant { missing_scope: scope.into(), ..grant }.into()))
    }

    /// Returns the access token, refreshed if due, or `None` if no grant is stored.
    pub fn get_access_token(&self) -> Result<Option<String>> {
        let Some(grant) = self.read_grant() else { return Ok(None) };
        if !grant.needs_refresh() || grant.refresh_token.is_none() {
            return Ok(Some(grant.access_token));
        }
        match self.refresh_access_token(&grant.access_token) {
            // The authorization server had a transient failure, and the old token may still be valid.
            Err(error) if error.kind == ErrorKind::Provider => Ok(Some(grant.access_token)),
            refreshed => refreshed.map(Some),
        }
    }

    /// Returns an access token that replaces `stale_token`. After an `Auth` error the user must sign in again.
    pub fn refresh_access_token(&self, stale_token: &str) -> Result<String> {
        let mut editor = CredentialEditor::open(&self.file)?;
        let grant =
            editor.stored.find_grant(&self.name).cloned().ok_or_else(|| build_auth_error("the sign-in was removed"))?;
        // Another process has already refreshed the token.
        if grant.access_token != stale_token {
            return Ok(grant.access_token);
        }
        let refresh_token =
            grant.refresh_token.as_deref().ok_or_else(|| build_auth_error("the sign-in has expired"))?;
        run_uninterruptible_operation(|| {
            let refreshed = grant.refresh_tokens(refresh_token)?;
            let token = refreshed.access_token.clone();
            editor.set_credential(&self.name, StoredCredential::Grant(refreshed.into()))?;
            Ok(token)
        })
    }
}

/// Runs `operation` to completion on a thread that cannot be cancelled. A refresh token is single-use, so cancellation
/// before the new refresh token is saved would invalidate the login.
fn run_uninterruptible_operation<T: Send>(operation: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let completion = Waker::new()?;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            let result = operation();
            completion.wake_poller();
            result
        })?;
        let wait_result =
            os::wait_for_readiness(&[Interest::Read(completion.as_fd())], Some(Instant::now() + REQUEST_TIMEOUT));
        let result = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        wait_result.and(result)
    })
}
