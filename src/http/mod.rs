//! A pooled, cancellable HTTP client with deadlines that uses the system's root certificates and proxy variables.
//! Redirects are never followed, so credentials are sent only to the requested URL.

mod event_stream;
#[cfg(test)]
mod properties;
pub mod socket;
mod sse;

use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::http::{self, HeaderMap, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, RustlsConnector};
use ureq::{Agent, BodyReader, Proxy};

pub use event_stream::EventStreamDecoder;
pub use sse::SseDecoder;

use crate::context::{Error, ErrorKind};
use crate::os::Mutex;
use socket::{CachingResolver, DEADLINE, TcpConnector};

/// The size of each I/O buffer, in bytes. Each connection zeroes two buffers, which at ureq's default size takes 5% of
/// a short run's time.
const BUFFER_SIZE: usize = 32 << 10;

/// One agent per origin, because the proxy and TLS configuration depend on the origin.
static AGENTS: Mutex<Vec<(String, Agent)>> = Mutex::new(Vec::new());

/// The parts of a request that authentication may depend on.
#[derive(Clone, Copy)]
pub struct HttpRequest<'a> {
    pub method: &'a str,
    pub url: &'a str,
    /// Pairs of lowercase header name and value.
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a [u8],
}

/// An error while sending a request or reading its response.
#[derive(Debug, PartialEq)]
pub enum HttpError {
    Interrupted,
    TimedOut,
    /// The connection was refused, or DNS resolution failed.
    Unreachable(String),
    /// A permanent error: an invalid URL, header or certificate.
    Invalid(String),
    Transport(String),
}

impl From<ureq::Error> for HttpError {
    fn from(error: ureq::Error) -> HttpError {
        // rustls discards the payload of the I/O error that reports a cancellation, so check the token.
        if crate::os::check_cancellation().is_err() {
            return HttpError::Interrupted;
        }
        let build_tls_error = |cause: &dyn std::fmt::Display| {
            HttpError::Invalid(format!("TLS failed: {cause}. For a private authority, set SSL_CERT_FILE"))
        };
        match error {
            ureq::Error::Io(io) if io.kind() == io::ErrorKind::TimedOut => HttpError::TimedOut,
            ureq::Error::Io(io) if io.kind() == io::ErrorKind::ConnectionRefused => {
                HttpError::Unreachable("the connection was refused; is the server running?".into())
            }
            ureq::Error::Io(io) if io.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => {
                build_tls_error(&io)
            }
            ureq::Error::Io(io) => HttpError::Transport(io.to_string()),
            ureq::Error::HostNotFound => {
                HttpError::Unreachable("DNS lookup of the host name failed; check the network".into())
            }
            ureq::Error::Rustls(cause) => build_tls_error(&cause),
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => HttpError::Invalid(error.to_string()),
            other => HttpError::Transport(other.to_string()),
        }
    }
}

impl From<HttpError> for Error {
    fn from(error: HttpError) -> Error {
        match error {
            HttpError::Interrupted => Error::interrupted(),
            HttpError::TimedOut => Error::new(ErrorKind::Provider, "the HTTP request timed out"),
            HttpError::Unreachable(cause) | HttpError::Invalid(cause) | HttpError::Transport(cause) => {
                Error::new(ErrorKind::Provider, cause)
            }
        }
    }
}

/// An HTTP response with an unread body.
pub struct HttpResponse {
    pub status: u16,
    headers: HeaderMap,
    body: BodyReader<'static>,
}

/// Sends a request and returns the response head. `Content-Type` defaults to JSON for a non-empty `body`.
pub fn send_request(
    method: &str,
    url: &str,
    headers: &[(String, String)],
    body: &[u8],
    deadline: Instant,
) -> Result<HttpResponse, HttpError> {
    let uri = parse_url(url).map_err(HttpError::Invalid)?;
    let start_time = Instant::now();
    let result = execute_request(method, &uri, headers, body, deadline);
    if log::log_enabled!(log::Level::Debug) {
        log_request(method, &uri, &result, start_time.elapsed());
    }
    result
}

/// Logs a request with only the origin of `uri`, because the path of an MCP server URL or a fetched URL can contain a
/// token.
fn log_request(method: &str, uri: &Uri, result: &Result<HttpResponse, HttpError>, elapsed: Duration) {
    let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
    let origin = format!("{}://{}{port}", uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
    let elapsed_ms = elapsed.as_millis();
    let error = match result {
        Ok(response) => {
            return log::debug!("http: {method} {origin} status={} elapsed_ms={elapsed_ms}", response.status);
        }
        Err(HttpError::Interrupted) => "interrupted",
        Err(HttpError::TimedOut) => "timed out",
        Err(HttpError::Unreachable(cause) | HttpError::Invalid(cause) | HttpError::Transport(cause)) => cause,
    };
    log::debug!("http: {method} {origin} elapsed_ms={elapsed_ms} error={error}");
}

fn execute_request(
    method: &str,
    uri: &Uri,
    headers: &[(String, String)],
    body: &[u8],
    deadline: Instant,
) -> Result<HttpResponse, HttpError> {
    let agent = get_or_create_agent(uri)?;
    let mut head = http::Request::builder().method(method).uri(uri);
    for (name, value) in headers {
        head = head.header(name, value);
    }
    if !body.is_empty() && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
        head = head.header("content-type", "application/json");
    }
    DEADLINE.set(Some(deadline));
    let (head, body) = match body {
        [] => agent.run(head.body(()).map_err(ureq::Error::from)?),
        body => agent.run(head.body(body).map_err(ureq::Error::from)?),
    }?
    .into_parts();
    Ok(HttpResponse { status: head.status.as_u16(), headers: head.headers, body: body.into_reader() })
}

impl HttpResponse {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Reads body bytes into `buffer`. Returns 0 at the end of the body.
    pub fn read(&mut self, buffer: &mut [u8], deadline: Instant) -> Result<usize, HttpError> {
        DEADLINE.set(Some(deadline));
        self.body.read(buffer).map_err(|error| ureq::Error::from(error).into())
    }

    /// Reads the body, truncated to `max_bytes`.
    pub fn read_body(&mut self, max_bytes: u64, deadline: Instant) -> Result<Vec<u8>, HttpError> {
        DEADLINE.set(Some(deadline));
        let mut bytes = Vec::new();
        (&mut self.body).take(max_bytes).read_to_end(&mut bytes).map_err(ureq::Error::from)?;
        Ok(bytes)
    }

    /// Drains the body for up to 50 ms, because a connection returns to the pool only after a complete read.
    pub fn release_connection(mut self) {
        DEADLINE.set(Some(Instant::now() + Duration::from_millis(50)));
        let _ = io::copy(&mut (&mut self.body).take(64 << 10), &mut io::sink());
    }
}

pub fn parse_url(url: &str) -> Result<Uri, String> {
    let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    uri.filter(|uri| uri.host().is_some_and(|host| !host.is_empty()))
        .ok_or_else(|| format!("`{}` is not an HTTP URL; use the form http://127.0.0.1:8080/v1", redact_url(url)))
}

/// Returns `url` without its userinfo and query string, which can contain secrets.
pub fn redact_url(url: &str) -> String {
    let url = url.split('?').next().unwrap_or(url);
    match url.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or(rest)),
        None => url.into(),
    }
}

fn parse_ip_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub fn is_loopback(host: &str) -> bool {
    let is_loopback_address =
        parse_ip_address(host).is_some_and(|ip| ip.to_canonical().is_loopback() || ip.is_unspecified());
    is_loopback_address || host == "localhost" || host.ends_with(".localhost")
}

fn get_or_create_agent(uri: &Uri) -> Result<Agent, HttpError> {
    let scheme = uri.scheme_str().unwrap_or_default();
    let origin = format!("{scheme}://{}", uri.authority().map_or("", |authority| authority.as_str()));
    let mut agents = AGENTS.lock();
    if let Some((_, agent)) = agents.iter().find(|(cached_origin, _)| *cached_origin == origin) {
        return Ok(agent.clone());
    }
    let proxy = resolve_proxy(scheme, &uri.host().unwrap_or_default().to_ascii_lowercase())?;
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .max_response_header_size(BUFFER_SIZE)
        .input_buffer_size(BUFFER_SIZE)
        .output_buffer_size(BUFFER_SIZE)
        .max_idle_age(Duration::from_secs(240))
        .user_agent(format!("{}/{}", crate::NAME, crate::VERSION));
    if scheme == "https" || proxy.as_ref().is_some_and(|proxy| proxy.protocol() == ureq::ProxyProtocol::Https) {
        config = config.tls_config(build_tls_config()?);
    }
    let connector = ().chain(ConnectProxyConnector::default()).chain(TcpConnector).chain(RustlsConnector::default());
    let agent = Agent::with_parts(config.proxy(proxy).build(), connector, CachingResolver::default());
    agents.push((origin, agent.clone()));
    Ok(agent)
}

fn build_tls_config() -> Result<TlsConfig, HttpError> {
    // `load_native_certs` reads the CA bundle and then reads each certificate again from its individual file.
    let bundle = std::path::Path::new("/etc/ssl/certs/ca-certificates.crt");
    let loaded =
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none()) && bundle.is_file() {
            rustls_native_certs::load_certs_from_paths(Some(bundle), None)
        } else {
            rustls_native_certs::load_native_certs()
        };
    if loaded.certs.is_empty() {
        let cause = loaded.errors.first().map_or("none found".into(), ToString::to_string);
        let hint = "install ca-certificates or set SSL_CERT_FILE";
        return Err(HttpError::Invalid(format!("no root certificates ({cause}); {hint}")));
    }
    let roots = loaded.certs.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    // The replacement provider, aws-lc, spends about 40 ms gathering entropy before its first handshake.
    #[expect(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = TlsConfig::builder().root_certs(RootCerts::Specific(Arc::new(roots)));
    Ok(config.unversioned_rustls_crypto_provider(provider).build())
}

/// Returns the proxy that the environment configures for `scheme` and `host`. ureq's built-in lookup ignores the scheme
/// and also proxies loopback hosts.
pub(super) fn resolve_proxy(scheme: &str, host: &str) -> Result<Option<Proxy>, HttpError> {
    let read_variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_uppercase()];
        spellings.into_iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    };
    if is_loopback(host)
        || read_variable("no_proxy")
            .is_some_and(|list| list.split([',', ' ']).any(|entry| matches_no_proxy_entry(entry, host)))
    {
        return Ok(None);
    }
    let Some(url) = read_variable(&format!("{scheme}_proxy")).or_else(|| read_variable("all_proxy")) else {
        return Ok(None);
    };
    let build_proxy_error =
        || HttpError::Invalid(format!("the proxy {} is not an http:// or https:// address", redact_url(&url)));
    if url.starts_with("socks") {
        return Err(build_proxy_error());
    }
    Proxy::new(&url).map(Some).map_err(|_| build_proxy_error())
}

/// Returns whether the `NO_PROXY` `entry` (`*`, a domain, an IP address or a CIDR block) matches `host`.
fn matches_no_proxy_entry(entry: &str, host: &str) -> bool {
    if let (Some((network, bits)), Some(ip)) = (entry.split_once('/'), parse_ip_address(host)) {
        let (common_bits, address_bits) = match (parse_ip_address(network), ip) {
            (Some(IpAddr::V4(a)), IpAddr::V4(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32),
            (Some(IpAddr::V6(a)), IpAddr::V6(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128),
            _ => return false,
        };
        return bits.parse().is_ok_and(|bits: u32| bits <= address_bits && common_bits >= bits);
    }
    let domain = entry.trim_start_matches(['*', '.']).to_ascii_lowercase();
    entry == "*" || (!domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))))
}

#[cfg(test)]
mod tests {
    use super::matches_no_proxy_entry;

    #[test]
    fn no_proxy_matches_domains_networks_and_wildcard() {
        assert!(
            matches_no_proxy_entry(".example.com", "api.example.com")
                && matches_no_proxy_entry("Example.com", "example.com")
        );
        assert!(!matches_no_proxy_entry("example.com", "notexample.com") && !matches_no_proxy_entry("", "example.com"));
        assert!(
            matches_no_proxy_entry("192.0.2.0/24", "192.0.2.9") && !matches_no_proxy_entry("192.0.2.0/24", "192.0.3.9")
        );
        assert!(matches_no_proxy_entry("2001:db8::/32", "[2001:db8::1]") && matches_no_proxy_entry("*", "anything"));
    }
}
