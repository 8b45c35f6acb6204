//! The destination of a connection made by a command or a tool.

use std::fmt;
use std::net::IpAddr;

/// A host name or IP address with a port, or a Unix socket path without a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    pub name: String,
    pub port: Option<u16>,
}

impl Host {
    /// Normalizes `name`: lowercase, no brackets or trailing dot, and `localhost` for loopback addresses.
    pub fn new(name: &str, port: Option<u16>) -> Host {
        if is_socket_path(name) {
            return Host { name: name.into(), port: None };
        }
        let name = name.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
        let name = match name.parse::<IpAddr>().map(|address| address.to_canonical()) {
            Ok(address) if address.is_loopback() || address.is_unspecified() => "localhost".into(),
            Ok(address) => address.to_string(),
            Err(_) => name,
        };
        Host { name, port }
    }

    /// Parses a rule's `HOST[:PORT]`. Returns `None` for other text, such as a URL.
    pub(super) fn parse(text: &str) -> Option<Host> {
        if is_socket_path(text) || text.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
            return Some(Host::new(text, None));
        }
        if text.contains(['/', ' ']) {
            return None;
        }
        match text.rsplit_once(':') {
            Some(("", _)) => None,
            Some((name, "*")) => Some(Host::new(name, None)),
            Some((name, port)) => Some(Host::new(name, Some(port.parse().ok()?))),
            None => Some(Host::new(text, None)),
        }
    }

    pub(super) fn is_socket(&self) -> bool {
        is_socket_path(&self.name)
    }

    /// Returns whether the destination is `localhost` or a Unix socket.
    pub(super) fn is_local(&self) -> bool {
        self.name == "localhost" || self.is_socket()
    }

    /// Returns the allow rule for this host. Ports 80 and 443 of a remote host are omitted.
    pub(super) fn suggest_rule(&self) -> String {
        let is_site = matches!(self.port, Some(80 | 443)) && !self.is_local();
        let host = if is_site { Host { port: None, ..self.clone() } } else { self.clone() };
        format!("net:{}", super::rule::escape_pattern(&host.to_string()))
    }
}

/// A leading `@` denotes an abstract socket.
fn is_socket_path(name: &str) -> bool {
    name.starts_with(['/', '@'])
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.port {
            Some(port) if self.name.contains(':') => write!(f, "[{}]:{port}", self.name),
            Some(port) => write!(f, "{}:{port}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
