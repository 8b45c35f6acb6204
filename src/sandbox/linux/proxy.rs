//! The HTTP proxy for commands in the auto sandbox, which lets approval prompts show a host name instead of an IP
//! address.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ureq::http::Uri;

use super::connect::{authorize_address, authorize_destination, normalize_destination_ip};
use super::relay::relay_streams;
use super::stub_resolver::is_host_name;
use super::supervisor::Supervisor;
use crate::http::{self, socket};
use crate::sandbox::{Destination, PromptPolicy};

/// The virtual proxy address, which has no listener. The supervisor intercepts connections to this address and serves
/// each connection on a proxy thread.
pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 77, 0, 1)), 3128);

const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Hop-by-hop headers, which are not forwarded.
const HOP_BY_HOP_HEADERS: [&str; 4] = ["connection:", "proxy-connection:", "proxy-authorization:", "keep-alive:"];

pub fn build_proxy_environment() -> Vec<(&'static str, String)> {
    let proxies = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
    let mut variables = Vec::from(proxies.map(|name| (name, format!("http://{PROXY_ADDRESS}"))));
    variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name, "localhost,.localhost,127.0.0.1,::1,0.0.0.0".into())));
    // The stub resolver resolves every name, so libc must try the name as given before appending a search domain.
    variables.push(("RES_OPTIONS", "ndots:0".into()));
    variables
}

/// The request line and headers of a proxy request.
struct ProxyRequest {
    method: String,
    target: Uri,
    version: String,
    headers: Vec<String>,
    host: String,
    port: u16,
}

/// The HTTP error response for a request that was not forwarded.
struct ProxyError {
    status: &'static str,
    message: String,
}

pub fn serve_client(client: &Arc<TcpStream>, supervisor: &Supervisor) {
    match open_upstream(client, supervisor) {
        Ok(server) => relay_streams(client, &server),
        Err(ProxyError { status, message }) => {
            let body = format!("{}: {message}\n", crate::NAME);
            let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            // Ignore the error: the client may have disconnected.
            let _ = (&**client).write_all((head + &body).as_bytes());
        }
    }
}

/// Reads and authorizes the request from `client`, and returns the upstream connection ready for relaying.
fn open_upstream(client: &Arc<TcpStream>, supervisor: &Supervisor) -> Result<TcpStream, ProxyError> {
    let request = read_http_head(client).ok().as_deref().and_then(ProxyRequest::parse).ok_or_else(|| ProxyError {
        status: "400 Bad Request",
        message: "expected a CONNECT request or an absolute http:// URL".into(),
    })?;
    let ProxyRequest { host, port, .. } = &request;
    let build_gateway_error = |cause: io::Error| ProxyError {
        status: "502 Bad Gateway",
        message: format!("cannot reach {host}:{port}: {cause}"),
    };
    let loopback_ip = match host.parse() {
        Ok(ip) => Some(normalize_destination_ip(ip)).filter(IpAddr::is_loopback),
        Err(_) if http::is_loopback(host) => Some(Ipv4Addr::LOCALHOST.into()),
        Err(_) => None,
    };
    // Reserved names never resolve, so they need no approval.
    if host.ends_with(".invalid") {
        return Err(build_gateway_error(io::ErrorKind::HostUnreachable.into()));
    }
    let probed_client = client.clone();
    let prompt_policy = PromptPolicy::PromptUser(Arc::new(move || !is_closed_by_peer(&probed_client)));
    let authorization = match loopback_ip {
        Some(ip) => authorize_address(supervisor, SocketAddr::new(ip, *port), prompt_policy),
        None => {
            authorize_destination(supervisor, &Destination { name: host.clone(), port: Some(*port) }, prompt_policy)
        }
    };
    match authorization {
        Ok(()) => {}
        Err(rustix::io::Errno::ACCESS) => {
            return Err(ProxyError { status: "403 Forbidden", message: format!("{host}:{port} was not allowed") });
        }
        Err(error) => return Err(build_gateway_error(error.into())),
    }
    request.forward_request(client, &loopback_ip.map_or(host.clone(), |ip| ip.to_string())).map_err(build_gateway_error)
}

fn is_closed_by_peer(stream: &TcpStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}

impl ProxyRequest {
    fn parse(head: &str) -> Option<ProxyRequest> {
        let mut lines = head.lines();
        let mut request_line = lines.next()?.split(' ');
        let (method, target, version) =
            (request_line.next()?, request_line.next()?.parse::<Uri>().ok()?, request_line.next()?);
        let host = target.host()?.trim_matches(['[', ']']).to_ascii_lowercase();
        let port = match (method, target.scheme_str()) {
            ("CONNECT", None) => target.port_u16()?,
            (_, Some("http")) => target.port_u16().unwrap_or(80),
            _ => return None,
        };
        if !is_host_name(&host) && host.parse::<IpAddr>().is_err() {
            return None;
        }
        let headers = lines.filter(|line| !line.is_empty()).map(String::from).collect();
        Some(ProxyRequest { method: method.into(), target, version: version.into(), headers, host, port })
    }

    /// Forwards the request to `host`, through the user's configured proxy if that proxy applies to `host`.
    fn forward_request(&self, mut client: &TcpStream, host: &str) -> io::Result<TcpStream> {
        let is_tunnel = self.method == "CONNECT";
        let upstream_proxy = http::resolve_proxy(if is_tunnel { "https" } else { "http" }, host)
            .map_err(|error| io::Error::other(crate::context::Error::from(error).message))?;
        let Some(upstream_proxy) = upstream_proxy else {
            let mut server = connect_to_host(host, self.port)?;
            if is_tunnel {
                client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
            } else {
                let path = self.target.path_and_query().map_or("/", |path| path.as_str());
                server.write_all(self.format_request_head(path, None).as_bytes())?;
            }
            return Ok(server);
        };
        if upstream_proxy.protocol() != ureq::ProxyProtocol::Http {
            return Err(io::Error::other("the auto sandbox supports only an upstream proxy with an http:// URL"));
        }
        if self.get_header("transfer-encoding").is_some() {
            return Err(io::Error::other(
                "a chunked request body cannot be forwarded to the upstream proxy; use https",
            ));
        }
        let mut server = connect_to_host(upstream_proxy.host().trim_matches(['[', ']']), upstream_proxy.port())?;
        server.write_all(
            self.format_request_head(&self.target.to_string(), encode_basic_credentials(&upstream_proxy)).as_bytes(),
        )?;
        // Do not relay further requests: the upstream proxy would accept requests for any host on this connection.
        if is_tunnel {
            let response = read_http_head(&server)?;
            if !response.split(' ').nth(1).is_some_and(|status| status.starts_with('2')) {
                return Err(io::Error::other(format!(
                    "the upstream proxy responded with {}",
                    response.lines().next().unwrap_or_default()
                )));
            }
            client.write_all(response.as_bytes())?;
        } else {
            io::copy(&mut client.take(self.parse_content_length()), &mut server)?;
            client.shutdown(Shutdown::Read)?;
            io::copy(&mut server, &mut client)?;
            server.shutdown(Shutdown::Both)?;
        }
        Ok(server)
    }

    /// Formats the forwarded request head. Keep-alive is disabled, because the next request could target another host.
    fn format_request_head(&self, target: &str, credentials: Option<String>) -> String {
        let is_hop_by_hop =
            |header: &&String| HOP_BY_HOP_HEADERS.iter().any(|prefix| header.to_ascii_lowercase().starts_with(prefix));
        let mut lines = vec![format!("{} {target} {}", self.method, self.version)];
        lines.extend(self.headers.iter().filter(|header| !is_hop_by_hop(header)).cloned());
        lines.extend(credentials.map(|credentials| format!("Proxy-Authorization: Basic {credentials}")));
        if self.method != "CONNECT" {
            let connection_option = if self.get_header("upgrade").is_some() { "Upgrade" } else { "close" };
            lines.push(format!("Connection: {connection_option}"));
        }
        lines.join("\r\n") + "\r\n\r\n"
    }

    fn get_header(&self, header_name: &str) -> Option<&str> {
        let mut pairs = self.headers.iter().filter_map(|header| header.split_once(':'));
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(header_name)).map(|(_, value)| value.trim())
    }

    fn parse_content_length(&self) -> u64 {
        self.get_header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)
    }
}

fn encode_basic_credentials(proxy: &ureq::Proxy) -> Option<String> {
    let encoded = format!("{}:{}", proxy.username()?, proxy.password().unwrap_or_default());
    let decoded: Vec<u8> = percent_encoding::percent_decode_str(&encoded).collect();
    Some(base64::engine::general_purpose::STANDARD.encode(decoded))
}

/// Reads an HTTP head one byte at a time, so that the body remains unread in `stream`.
fn read_http_head(mut stream: &TcpStream) -> io::Result<String> {
    stream.set_read_timeout(Some(HEAD_READ_TIMEOUT))?;
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() == MAX_HEAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    stream.set_read_timeout(None)?;
    Ok(String::from_utf8_lossy(&head).into_owned())
}

pub fn connect_to_host(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    let stream = socket::connect_tcp(&addresses)?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}
