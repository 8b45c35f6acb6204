//! A stub DNS resolver that never forwards queries.
//!
//! Each host name is assigned a synthetic address. When a command connects to that address, the supervisor authorizes
//! the host name before resolving the name. The stub resolver restricts programs that ignore the proxy environment
//! variables.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Result;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::notification::to_errno;
use crate::os::Mutex;

/// The first synthetic address. The range 198.18.0.0/15 is reserved for benchmarking and is not routed.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const MAX_NAMES: usize = 100_000;

// The size of a DNS message header in bytes, as specified in RFC 1035.
const HEADER_SIZE: usize = 12;
const QUERY_TYPE_A: [u8; 2] = [0, 1];
const RESPONSE_FLAGS: [u8; 2] = [0x81, 0x80];
const RCODE_NXDOMAIN: u8 = 3;
/// A pointer to the question's name, type A, class IN, a TTL of 60 seconds and a data length of 4.
const A_RECORD_HEADER: [u8; 12] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4];

/// The host names that a session's commands have queried. Clones share the table.
#[derive(Clone, Default)]
pub struct StubResolver(Arc<Mutex<HostTable>>);

#[derive(Default)]
struct HostTable {
    hosts: Vec<String>,
    indices: HashMap<String, u32>,
}

impl StubResolver {
    /// Starts a resolver thread and returns its client socket. The thread exits when the socket is closed.
    pub fn start_server(&self) -> Result<OwnedFd> {
        let (server_end, client_end) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let resolver = self.clone();
        let serve = move || {
            let mut query = [0; 1500];
            while let Ok((length @ 1.., _)) = rustix::net::recv(&server_end, &mut query, RecvFlags::empty())
                && let Some(response) = resolver.build_response(&query[..length])
                && rustix::net::send(&server_end, &response, SendFlags::NOSIGNAL).is_ok()
            {}
        };
        std::thread::Builder::new().spawn(serve).map_err(|error| to_errno(&error))?;
        Ok(client_end)
    }

    /// Returns the host name assigned to the synthetic `address`, if any.
    pub fn find_host_name(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        let index = address.to_bits().checked_sub(FIRST_ADDRESS.to_bits())?;
        self.0.lock().hosts.get(index as usize).cloned()
    }

    fn build_response(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (name, name_end) = parse_question(query)?;
        let mut response = query.get(..name_end + 4)?.to_vec();
        response[2..4].copy_from_slice(&RESPONSE_FLAGS);
        response[4..HEADER_SIZE].copy_from_slice(&[0, 1, 0, 0, 0, 0, 0, 0]);
        match self.assign_address(name) {
            Some(address) if query[name_end..name_end + 2] == QUERY_TYPE_A => {
                response[7] = 1;
                response.extend(A_RECORD_HEADER);
                response.extend(address.octets());
            }
            Some(_) => {}
            None => response[3] |= RCODE_NXDOMAIN,
        }
        Some(response)
    }

    fn assign_address(&self, name: String) -> Option<Ipv4Addr> {
        let local_host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        if crate::http::is_loopback(&name) || name.eq_ignore_ascii_case(local_host_name.trim()) {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let mut table = self.0.lock();
        let is_unresolvable = name.ends_with(".invalid") || name.ends_with(".arpa") || !is_host_name(&name);
        if is_unresolvable || table.hosts.len() == MAX_NAMES {
            return None;
        }
        let next_index = table.hosts.len() as u32;
        let index = *table.indices.entry(name.clone()).or_insert(next_index);
        if index == next_index {
            table.hosts.push(name);
        }
        Some(Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + index))
    }
}

/// Returns whether `name` contains only host name characters. Other characters could be parsed as a path, a pattern or
/// a second host in a prompt or rule.
pub fn is_host_name(name: &str) -> bool {
    (1..=253).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// Returns the host name in `query` and the byte offset after the name.
fn parse_question(query: &[u8]) -> Option<(String, usize)> {
    let (mut labels, mut offset) = (Vec::new(), HEADER_SIZE);
    loop {
        let length = usize::from(*query.get(offset)?);
        offset += 1;
        if length == 0 {
            return Some((labels.join("."), offset));
        }
        labels.push(String::from_utf8_lossy(query.get(offset..offset + length)?).to_ascii_lowercase());
        offset += length;
    }
}
