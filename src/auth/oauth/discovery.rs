//! OAuth discovery, as used by MCP servers: protected resource metadata (RFC 9728), authorization server metadata (RFC
//! 8414) and dynamic client registration (RFC 7591).

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{
    Authorization, Browser, ClientSecret, Grant, OAuthClient, RedirectListener, build_auth_error, send_request,
};
use crate::config::settings::mcp::{OAuthScopes, OAuthSettings};
use crate::context::{ErrorKind, Result, text};
use crate::{NAME, http};

/// The parameters of a `WWW-Authenticate` header.
#[derive(Default)]
pub struct AuthChallenge {
    pub error: String,
    pub scope: String,
    metadata_url: Option<String>,
}

impl AuthChallenge {
    pub fn parse(header: &str) -> AuthChallenge {
        let mut challenge = AuthChallenge::default();
        let mut rest = header;
        while let Some((before, after)) = rest.split_once('=') {
            let (value, after) = match after.trim_start().strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
                None => after.split_once(',').unwrap_or((after, "")),
            };
            let name = before.trim_end().rsplit([' ', ',']).next().unwrap_or_default();
            match name.to_lowercase().as_str() {
                "error" => challenge.error = value.trim().into(),
                "scope" => challenge.scope = value.trim().into(),
                "resource_metadata" if !value.trim().is_empty() => challenge.metadata_url = Some(value.trim().into()),
                _ => {}
            }
            rest = after;
        }
        challenge
    }
}

/// Protected resource metadata (RFC 9728).
#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

/// Authorization server metadata (RFC 8414).
#[derive(Default, Deserialize)]
struct ServerMetadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    registration_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    authorization_response_iss_parameter_supported: Option<bool>,
    client_id_metadata_document_supported: Option<bool>,
}

/// Client credentials from the settings or from dynamic registration.
#[derive(Deserialize)]
struct ClientRegistration {
    client_id: String,
    client_secret: Option<String>,
    token_endpoint_auth_method: Option<String>,
}

/// The components of a URL that discovery compares.
struct ParsedUrl {
    /// The scheme, host and non-default port.
    origin: String,
    /// The path without a trailing slash.
    path: String,
    is_loopback: bool,
}

impl ParsedUrl {
    fn parse(url: &str) -> Result<ParsedUrl> {
        let uri = http::parse_url(url)
            .map_err(|_| build_auth_error(format!("`{}` is not a valid URL", text::truncate_line(url, 200))))?;
        let scheme = uri.scheme_str().unwrap_or_default();
        let host = uri.host().unwrap_or_default().to_lowercase();
        let port = match (scheme, uri.port_u16()) {
            ("https", Some(443)) | ("http", Some(80)) | (_, None) => String::new(),
            (_, Some(port)) => format!(":{port}"),
        };
        Ok(ParsedUrl {
            origin: format!("{scheme}://{host}{port}"),
            path: uri.path().trim_end_matches('/').into(),
            is_loopback: http::is_loopback(&host),
        })
    }

    fn is_within_url(&self, other: &ParsedUrl) -> bool {
        self.origin == other.origin && format!("{}/", self.path).starts_with(&format!("{}/", other.path))
    }

    /// Validates a `url` advertised by the service. A non-loopback `url` must use HTTPS, so that authorization codes
    /// and tokens are encrypted. A remote service must not advertise a loopback `url`.
    fn validate_advertised_url(&self, url: &str) -> Result<ParsedUrl> {
        let advertised = ParsedUrl::parse(url)?;
        let problem = if advertised.is_loopback && !self.is_loopback {
            "is on this machine"
        } else if !advertised.is_loopback && !advertised.origin.starts_with("https:") {
            "is not an https:// address"
        } else {
            return Ok(advertised);
        };
        Err(build_auth_error(format!("it names {} for signing in, which {problem}", http::redact_url(url))))
    }
}

/// Runs discovery, registration and authorization for the service at `url`. The result replaces `previous_grant`.
pub fn sign_in(
    url: &str,
    challenge: &AuthChallenge,
    settings: &OAuthSettings,
    previous_grant: Option<&Grant>,
    browser: &dyn Browser,
) -> Result<Grant> {
    let service = ParsedUrl::parse(url)?;
    let resource = fetch_resource_metadata(&service, challenge)?;
    let server = fetch_server_metadata(&service, resource.as_ref())?;
    let scope = build_scope(settings, challenge, resource.as_ref(), &server, previous_grant);
    let listener = match settings.callback_port {
        // Use `localhost` and `/callback`, the redirect URI of OAuth clients registered for other agents.
        Some(port) => RedirectListener::bind("localhost", port.get(), "/callback")?,
        None => RedirectListener::bind("127.0.0.1", 0, "/callback")?,
    };
    let document_url =
        settings.client_metadata_url.as_ref().filter(|_| server.client_id_metadata_document_supported == Some(true));
    let registration = match settings.client_id.as_ref().or(document_url) {
        Some(id) => ClientRegistration {
            client_id: id.clone(),
            client_secret: settings.client_secret.clone(),
            token_endpoint_auth_method: None,
        },
        None => server.register_client(listener.redirect_uri(), &scope)?,
    };
    let client = OAuthClient {
        secret: server.select_client_secret(&registration),
        id: registration.client_id,
        token_url: server.token_endpoint.clone(),
        resource: resource.map_or_else(|| format!("{}{}", service.origin, service.path), |resource| resource.resource),
    };
    let authorization = Authorization {
        url: &server.authorization_endpoint,
        client,
        scope: &scope,
        issuer: Some(&server.issuer),
        requires_issuer: server.authorization_response_iss_parameter_supported == Some(true),
        issues_client_id: false,
        extra_fields: &[],
    };
    authorization.request_grant(listener, browser)
}

/// Fetches `urls` in order, and returns the first document that exists.
fn fetch_first_document<T: DeserializeOwned>(mut urls: Vec<String>) -> Result<Option<T>> {
    urls.dedup();
    for url in urls {
        match send_request(&url, &[], "") {
            Err(error) if error.kind == ErrorKind::Auth => {}
            result => return result.map(Some),
        }
    }
    Ok(None)
}

fn fetch_resource_metadata(service: &ParsedUrl, challenge: &AuthChallenge) -> Result<Option<ResourceMetadata>> {
    let mut urls = Vec::new();
    if let Some(metadata_url) = &challenge.metadata_url {
        if ParsedUrl::parse(metadata_url)?.origin != service.origin {
            service.validate_advertised_url(metadata_url)?;
        }
        urls.push(metadata_url.clone());
    }
    let well_known = format!("{}/.well-known/oauth-protected-resource", service.origin);
    urls.extend([format!("{well_known}{}", service.path), well_known]);
    let Some(metadata) = fetch_first_document::<ResourceMetadata>(urls)? else { return Ok(None) };
    // Require the service URL to be within `metadata.resource`; otherwise a server could obtain a token issued for
    // another service.
    if !service.is_within_url(&ParsedUrl::parse(&metadata.resource)?) {
        let claimed = text::truncate_line(&metadata.resource, 200);
        return Err(build_auth_error(format!("its metadata names the resource {claimed}, which is not its `url`")));
    }
    Ok(Some(metadata))
}

fn fetch_server_metadata(service: &ParsedUrl, resource: Option<&ResourceMetadata>) -> Result<ServerMetadata> {
    // A server of MCP revision 2025-03-26 has no resource metadata and acts as the authorization server.
    let advertised = resource.and_then(|resource| resource.authorization_servers.first());
    let issuer = service.validate_advertised_url(advertised.unwrap_or(&service.origin))?;
    let ParsedUrl { origin, path, .. } = &issuer;
    let urls = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    let Some(server) = fetch_first_document::<ServerMetadata>(urls)? else {
        return Err(build_auth_error(format!(
            "{origin}{path} describes no OAuth sign-in; put a token in the `headers`"
        )));
    };
    let claimed_issuer = ParsedUrl::parse(&server.issuer)?;
    if claimed_issuer.origin != *origin || claimed_issuer.path != *path {
        let claimed = text::truncate_line(&server.issuer, 200);
        return Err(build_auth_error(format!("its authorization server {origin}{path} claims to be {claimed}")));
    }
    for url in [&server.authorization_endpoint, &server.token_endpoint].into_iter().chain(&server.registration_endpoint)
    {
        service.validate_advertised_url(url)?;
    }
    // A server that does not advertise PKCE may ignore the challenge.
    if !contains_value(&server.code_challenge_methods_supported, "S256") {
        return Err(build_auth_error(format!("its authorization server {origin} lacks PKCE with S256")));
    }
    Ok(server)
}

fn contains_value(list: &Option<Vec<String>>, expected: &str) -> bool {
    list.iter().flatten().any(|item| item == expected)
}

fn build_scope(
    settings: &OAuthSettings,
    challenge: &AuthChallenge,
    resource: Option<&ResourceMetadata>,
    server: &ServerMetadata,
    previous_grant: Option<&Grant>,
) -> String {
    if let Some(configured) = settings.scopes.as_ref().map(OAuthScopes::to_space_separated) {
        return configured;
    }
    let mut requested = challenge.scope.clone();
    if requested.is_empty() {
        requested = resource
            .and_then(|resource| resource.scopes_supported.as_ref())
            .map_or(requested, |scopes| scopes.join(" "));
    }
    if let Some(previous_grant) = previous_grant.filter(|previous_grant| !previous_grant.missing_scope.is_empty()) {
        requested = format!("{requested} {} {}", previous_grant.scope, previous_grant.missing_scope);
    }
    // Some servers issue a refresh token only for the `offline_access` scope. Add the scope only if `requested` is
    // non-empty, because requesting `offline_access` alone would replace the server's default scopes.
    if !requested.is_empty() && contains_value(&server.scopes_supported, "offline_access") {
        requested += " offline_access";
    }
    let mut seen = std::collections::HashSet::new();
    let scopes: Vec<_> = requested.split_whitespace().filter(|scope| seen.insert(*scope)).collect();
    scopes.join(" ")
}

impl ServerMetadata {
    fn register_client(&self, redirect_uri: &str, scope: &str) -> Result<ClientRegistration> {
        let hint = format!("Register one by hand, and give its `oauth.clientId` (`{NAME} help mcp`)");
        let Some(url) = &self.registration_endpoint else {
            return Err(build_auth_error(format!(
                "its authorization server does not register clients itself. {hint}."
            )));
        };
        let methods = ["none", "client_secret_post", "client_secret_basic"];
        let method =
            methods.into_iter().find(|method| contains_value(&self.token_endpoint_auth_methods_supported, method));
        let mut client = json!({
            "client_name": NAME,
            "application_type": "native",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method.unwrap_or("none"),
        });
        if !scope.is_empty() {
            client["scope"] = scope.into();
        }
        let mut registration: ClientRegistration =
            send_request(url, &[], &client.to_string()).map_err(|error| match error.kind {
                ErrorKind::Auth => build_auth_error(format!("no client could be registered: {error}. {hint}.")),
                _ => error,
            })?;
        if registration.token_endpoint_auth_method.is_none() {
            registration.token_endpoint_auth_method = method.map(String::from);
        }
        Ok(registration)
    }

    fn select_client_secret(&self, registration: &ClientRegistration) -> Option<ClientSecret> {
        let secret = registration.client_secret.clone().filter(|secret| !secret.is_empty())?;
        let methods = &self.token_endpoint_auth_methods_supported;
        match registration.token_endpoint_auth_method.as_deref() {
            Some("none") => None,
            Some("client_secret_post") => Some(ClientSecret::InBody(secret)),
            None if contains_value(methods, "client_secret_post") => Some(ClientSecret::InBody(secret)),
            _ => Some(ClientSecret::InHeader(secret)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn challenge_parses_quoted_and_unquoted_parameters() {
        let header = r#"Bearer realm="a, scope=no", Error=insufficient_scope,scope="a b", resource_metadata="h?x=1""#;
        let AuthChallenge { error, scope, metadata_url } = AuthChallenge::parse(header);
        assert_eq!([error, scope, metadata_url.unwrap()], ["insufficient_scope", "a b", "h?x=1"]);
    }

    #[test]
    fn remote_service_cannot_advertise_loopback_or_plain_http_urls() {
        let service = ParsedUrl::parse("https://mcp.example.com/mcp").unwrap();
        assert!(service.validate_advertised_url("https://auth.example.com/tenant").is_ok());
        for url in ["http://auth.example.com", "https://localhost/x", "http://127.0.0.1:9", "javascript:x", "file:///x"]
        {
            assert!(service.validate_advertised_url(url).is_err(), "{url}");
        }
    }
}
