//! A page URL, parsed once so that the permission check and the connection use the same host.

use std::net::IpAddr;

use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::context::{Error, Result, text};
use crate::http;
use crate::permission::Host;

/// Characters that are invalid in a URL but often left unescaped.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}').add(b'|').add(b'^').add(b'\\');

/// A validated HTTP or HTTPS URL.
#[derive(Clone)]
pub struct PageUrl {
    /// The URL without its fragment.
    pub url: String,
    /// The percent-decoded text after `#`.
    pub fragment: Option<String>,
    pub host: Host,
}

impl PageUrl {
    pub fn parse(input: &str) -> Result<PageUrl> {
        let invalid_url = |problem: &str| {
            Error::failure(format!("`{}` {problem}.", text::truncate_line(&http::redact_url(input), 200)))
        };
        let (url, fragment) = match input.trim().split_once('#') {
            Some((url, fragment)) => (url, Some(percent_encoding::percent_decode_str(fragment).decode_utf8_lossy())),
            None => (input.trim(), None),
        };
        let url = add_default_scheme(&utf8_percent_encode(url, ESCAPED).to_string());
        let uri = http::parse_url(&url).map_err(|_| invalid_url("is not an http or https address"))?;
        let (authority, name) =
            (uri.authority().map_or("", |authority| authority.as_str()), uri.host().unwrap_or_default());
        if authority.contains('@') {
            return Err(invalid_url("has a user name or password in it, which is not sent"));
        }
        if is_nonstandard_ip(name) || (authority != name && uri.port_u16().is_none()) {
            return Err(invalid_url("has a host or a port that is not valid"));
        }
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        Ok(PageUrl { host: Host::new(name, Some(port)), url, fragment: fragment.map(String::from) })
    }

    /// Resolves a link or redirect `reference` against this URL.
    pub fn resolve_reference(&self, reference: &str) -> String {
        let escaped = utf8_percent_encode(reference.trim(), ESCAPED).to_string();
        let without_query = self.url.split('?').next().unwrap_or_default();
        match (UriReferenceStr::new(&escaped), UriAbsoluteStr::new(without_query)) {
            (Ok(reference), Ok(base)) => reference.resolve_against(base).to_string(),
            _ => escaped,
        }
    }

    pub fn get_file_name(&self) -> &str {
        self.url.split('?').next().unwrap_or_default().trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }
}

fn add_default_scheme(url: &str) -> String {
    if url.split('?').next().is_some_and(|start| start.contains("://")) {
        return url.into();
    }
    let is_local = http::is_loopback(url.split([':', '/']).next().unwrap_or_default());
    format!("{}://{url}", if is_local { "http" } else { "https" })
}

/// Detects IP forms such as `2130706433` and `0x7f.1`, which the resolver accepts but no rule would match.
fn is_nonstandard_ip(name: &str) -> bool {
    let last_label = name.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
    last_label.starts_with(|first: char| first.is_ascii_digit())
        && name.trim_matches(['[', ']']).parse::<IpAddr>().is_err()
}
