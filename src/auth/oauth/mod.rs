//! OAuth for native applications: the authorization code flow with PKCE, and token refresh.
//!
//! The ChatGPT and MCP sign-in flows share this module and differ only in how the `OAuthClient` is obtained.

mod authorization;
pub mod discovery;
mod grant;
mod redirect;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use authorization::{Authorization, Browser};
pub use grant::{Grant, StoredGrant};
pub use redirect::RedirectListener;

use crate::context::{Error, ErrorKind, Result, text};
use crate::http;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: u64 = 256 << 10;
/// Every character outside the unreserved set of RFC 3986.
const RESERVED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// An OAuth client's identity, token endpoint and target resource.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OAuthClient {
    pub id: String,
    pub secret: Option<ClientSecret>,
    pub token_url: String,
    /// The resource indicator for the tokens (RFC 8707).
    pub resource: String,
}

/// A client secret, tagged with the authentication method that the server expects.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClientSecret {
    InHeader(String),
    InBody(String),
}

fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED_CHARACTERS).to_string()
}

/// Encodes `fields` as a query string or form body.
fn encode_form_fields(fields: &[(&str, &str)]) -> String {
    let pairs: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={}", percent_encode(value))).collect();
    pairs.join("&")
}

fn decode_form_fields(query: &str) -> BTreeMap<String, String> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (decode(name), decode(value))).collect()
}

fn build_auth_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Auth, message)
}

/// An OAuth error response (RFC 6749, section 5.2).
#[derive(Deserialize)]
struct OAuthErrorResponse {
    error: String,
    error_description: Option<String>,
}

impl std::fmt::Display for OAuthErrorResponse {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&text::truncate_line(&self.error, 60))?;
        match &self.error_description {
            Some(description) => write!(f, ": {}", text::truncate_line(description, 300)),
            None => Ok(()),
        }
    }
}

/// Sends a POST request, or a GET request if `body` is empty. A rejection by the server returns `ErrorKind::Auth`;
/// every other error kind may be transient.
fn send_request<T: DeserializeOwned>(url: &str, headers: &[(&str, &str)], body: &str) -> Result<T> {
    let display_url = http::redact_url(url);
    let to_network_error = |failure| match Error::from(failure) {
        error if error.kind == ErrorKind::Interrupted => error,
        error => Error::new(error.kind, format!("cannot reach {display_url}: {error}")),
    };
    let headers = [&[("accept", "application/json")], headers].concat();
    let headers: Vec<_> = headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let method = if body.is_empty() { "GET" } else { "POST" };
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    let mut response =
        http::send_request(method, url, &headers, body.as_bytes(), deadline).map_err(to_network_error)?;
    let response_body =
        text::decode_bytes(&response.read_body(MAX_RESPONSE_BYTES, deadline).map_err(to_network_error)?).0;
    let status = response.status;
    if status == 429 || status >= 500 {
        return Err(Error::new(ErrorKind::Provider, format!("{display_url} answered HTTP {status}; try again later")));
    }
    // Some servers return an OAuth error with HTTP status 200.
    if let Ok(error_response) = serde_json::from_str::<OAuthErrorResponse>(&response_body) {
        return Err(build_auth_error(format!("{display_url} answered {error_response}")));
    }
    if !(200..300).contains(&status) {
        return Err(build_auth_error(format!("{display_url} answered HTTP {status}")));
    }
    // Omit the JSON parser's error message, which could contain a token.
    serde_json::from_str(&response_body)
        .map_err(|_| build_auth_error(format!("{display_url} returned an invalid OAuth response")))
}
