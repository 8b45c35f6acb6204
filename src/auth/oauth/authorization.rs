//! The OAuth authorization request, and the exchange of the returned code for a grant.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{Grant, OAuthClient, OAuthErrorResponse, RedirectListener, build_auth_error, encode_form_fields};
use crate::context::{Result, text};
use crate::os;

/// The user interface of a sign-in.
pub trait Browser {
    /// Displays `url`, and launches a browser for `url` if a graphical display is available.
    fn open_url(&self, url: &str);

    /// Displays `message`, which explains why a pasted URL was rejected.
    fn report_error(&self, message: &str);
}

/// The parameters of one authorization request.
pub struct Authorization<'a> {
    pub url: &'a str,
    pub client: OAuthClient,
    pub scope: &'a str,
    /// The expected `iss` parameter of the redirect (RFC 9207).
    pub issuer: Option<&'a str>,
    /// Whether the redirect must include `iss`.
    pub requires_issuer: bool,
    /// Whether the server registers the client during authorization and returns `client_id` in the redirect.
    pub issues_client_id: bool,
    pub extra_fields: &'a [(&'a str, &'a str)],
}

impl Authorization<'_> {
    /// Opens the authorization URL, waits for the redirect on `listener`, and exchanges the code for a grant.
    pub fn request_grant(mut self, listener: RedirectListener, browser: &dyn Browser) -> Result<Grant> {
        let state = os::generate_random_hex(16);
        let verifier = os::generate_random_hex(32);
        let redirect_uri = listener.redirect_uri().to_owned();
        browser.open_url(&self.build_url(&redirect_uri, &state, &verifier));

        let mut parameters = listener.wait_for_redirect(&state, browser)?;
        self.check_issuer(parameters.get("iss"))?;
        if let Some(error) = parameters.remove("error") {
            let response = OAuthErrorResponse { error, error_description: parameters.remove("error_description") };
            return Err(build_auth_error(format!("the sign-in was refused: {response}")));
        }
        let code = parameters
            .remove("code")
            .ok_or_else(|| build_auth_error("the sign-in redirect has no `code` parameter"))?;
        if self.issues_client_id {
            let client_id = parameters.remove("client_id");
            self.client.id =
                client_id.ok_or_else(|| build_auth_error("the sign-in redirect has no `client_id` parameter"))?;
        }
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", &verifier),
            ("redirect_uri", &redirect_uri),
        ];
        Grant::request_tokens(self.client, &fields, self.scope)
    }

    fn build_url(&self, redirect_uri: &str, state: &str, verifier: &str) -> String {
        let challenge = URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, verifier.as_bytes()));
        let mut fields = vec![
            ("response_type", "code"),
            ("client_id", &self.client.id),
            ("redirect_uri", redirect_uri),
            ("state", state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &self.client.resource),
        ];
        if !self.scope.is_empty() {
            fields.push(("scope", self.scope));
        }
        fields.extend(self.extra_fields);
        let separator = if self.url.contains('?') { '&' } else { '?' };
        format!("{}{separator}{}", self.url, encode_form_fields(&fields))
    }

    /// Validates the `iss` parameter, so that an authorization code is never sent to a different authorization server.
    fn check_issuer(&self, actual: Option<&String>) -> Result<()> {
        match (self.issuer, actual) {
            (Some(expected), Some(actual)) if expected.trim_end_matches('/') != actual.trim_end_matches('/') => {
                let actual = text::truncate_line(actual, 200);
                Err(build_auth_error(format!("the sign-in's issuer is {actual}; expected {expected}")))
            }
            (_, None) if self.requires_issuer => Err(build_auth_error("the sign-in redirect has no `iss` parameter")),
            _ => Ok(()),
        }
    }
}
