//! Queries listening sockets through sock_diag, to distinguish servers started by the session's commands from other
//! servers.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::os::Mutex;

// The netlink message type of sock_diag requests. sock_diag(7) specifies the message format.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_SIZE: usize = 16;
const LISTEN_STATE: u8 = 10;
const LISTEN_STATE_MASK: u32 = 1 << LISTEN_STATE;
const UNCONNECTED_STATE_MASK: u32 = 1 << 7;
const INET_REQUEST_SIZE: usize = 56;
const UNIX_REQUEST_SIZE: usize = 24;
const UNIX_RESPONSE_SIZE: usize = 16;
const SHOW_NAME_AND_FILE: u32 = 1 | 2;
const NAME_ATTRIBUTE: u16 = 0;
const FILE_ATTRIBUTE: u16 = 1;

/// The interface index of `lo`.
const LOOPBACK_INDEX: u32 = 1;

thread_local! {
    /// The sock_diag socket of `find_tcp_server`, which is called for every loopback connection.
    static LOOKUP_SOCKET: Result<OwnedFd> = open_netlink_socket();
}

/// The sockets that the session's commands have bound or listened on.
#[derive(Default)]
pub struct SessionServers {
    inodes: Mutex<HashSet<u32>>,
    /// The listeners that share their address with no other server.
    exclusive_listeners: Mutex<HashSet<u32>>,
}

/// The listening socket that the kernel selects for a TCP connection.
pub struct TcpServer {
    socket_inode: u32,
    /// Whether the accept queue has capacity, so that a blocking `connect` returns immediately.
    pub has_queue_capacity: bool,
}

/// A Unix socket that may receive connections or datagrams.
#[derive(Default)]
pub struct UnixServer {
    pub socket_inode: u32,
    pub is_listening: bool,
    /// The bound address, which renaming the socket file does not change. An abstract address starts with a NUL byte.
    pub name: Vec<u8>,
    /// The low 32 bits of the socket file's inode number.
    pub file_inode: Option<u32>,
}

impl SessionServers {
    pub fn insert(&self, socket_inode: u32) {
        self.inodes.lock().insert(socket_inode);
    }

    pub fn contains(&self, socket_inode: u32) -> bool {
        self.inodes.lock().contains(&socket_inode)
    }

    /// Returns whether `server` and every socket that shares `address` with it through `SO_REUSEPORT` belong to the
    /// session.
    pub fn owns_tcp_server(&self, server: &TcpServer, address: SocketAddr) -> bool {
        if self.exclusive_listeners.lock().contains(&server.socket_inode) {
            return true;
        }
        let is_owned = self.contains(server.socket_inode)
            && list_inet_servers(libc::IPPROTO_TCP, address)
                .is_ok_and(|inodes| inodes.into_iter().all(|inode| self.contains(inode)));
        if is_owned {
            self.exclusive_listeners.lock().insert(server.socket_inode);
        }
        is_owned
    }
}

/// Looks up the listener for the loopback `address`. Unlike a dump, the lookup does not scan the kernel's hash table.
pub fn find_tcp_server(address: SocketAddr) -> Result<TcpServer> {
    let (family, ip) = match address.ip() {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    let mut request = build_inet_request(family, libc::IPPROTO_TCP, address.port());
    request[12..12 + ip.len()].copy_from_slice(&ip);
    request[28..28 + ip.len()].copy_from_slice(&ip);
    request[44..48].copy_from_slice(&LOOPBACK_INDEX.to_ne_bytes());
    // `INET_DIAG_NOCOOKIE`
    request[48..].fill(0xff);
    let mut buffer = [0; 512];
    let (length, _) = LOOKUP_SOCKET.with(|socket| {
        let socket = socket.as_ref().map_err(|error| *error)?;
        send_request(socket, &request, 0)?;
        rustix::net::recv(socket, &mut buffer[..], RecvFlags::DONTWAIT)
    })?;
    if u16::from_ne_bytes(read_field(&buffer, 4)?) != SOCK_DIAG_BY_FAMILY {
        return Err(Errno::NOENT);
    }
    let read_number = |offset| read_field(&buffer[..length], HEADER_SIZE + offset).map(u32::from_ne_bytes);
    Ok(TcpServer { socket_inode: read_number(68)?, has_queue_capacity: read_number(56)? < read_number(60)? })
}

/// Builds an `inet_diag_req_v2` for the sockets that can receive on `port`.
fn build_inet_request(family: i32, protocol: i32, port: u16) -> [u8; INET_REQUEST_SIZE] {
    let states = if protocol == libc::IPPROTO_TCP { LISTEN_STATE_MASK } else { u32::MAX };
    let mut request = [0; INET_REQUEST_SIZE];
    request[..2].copy_from_slice(&[family as u8, protocol as u8]);
    request[4..8].copy_from_slice(&states.to_ne_bytes());
    request[8..10].copy_from_slice(&port.to_be_bytes());
    request
}

/// Returns the inode numbers of the TCP listeners or UDP sockets, by `protocol`, that receive on the local `address`.
pub fn list_inet_servers(protocol: i32, address: SocketAddr) -> Result<Vec<u32>> {
    let mut sockets = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        for response in request_socket_dump(&build_inet_request(family, protocol, address.port()))? {
            let ip = match family {
                libc::AF_INET => IpAddr::from(Ipv4Addr::from(read_field::<4>(&response, 8)?)),
                _ => Ipv6Addr::from(read_field::<16>(&response, 8)?).to_canonical(),
            };
            let port = u16::from_be_bytes(read_field(&response, 4)?);
            // A listener on `::` also accepts IPv4 connections.
            let is_wildcard = ip.is_unspecified() && (ip.is_ipv6() || address.is_ipv4());
            if port == address.port() && (is_wildcard || ip == address.ip()) {
                sockets.push(u32::from_ne_bytes(read_field(&response, 68)?));
            }
        }
    }
    Ok(sockets)
}

/// Lists the listening and unconnected sockets if `is_stream` is true, and otherwise all sockets.
pub fn list_unix_servers(is_stream: bool) -> Result<Vec<UnixServer>> {
    let states = if is_stream { LISTEN_STATE_MASK | UNCONNECTED_STATE_MASK } else { u32::MAX };
    let mut request = vec![0; UNIX_REQUEST_SIZE];
    request[0] = libc::AF_UNIX as u8;
    request[4..8].copy_from_slice(&states.to_ne_bytes());
    request[12..16].copy_from_slice(&SHOW_NAME_AND_FILE.to_ne_bytes());
    let mut servers = Vec::new();
    for response in request_socket_dump(&request)? {
        let mut server =
            UnixServer { socket_inode: u32::from_ne_bytes(read_field(&response, 4)?), ..UnixServer::default() };
        server.is_listening = read_field(&response, 2)? == [LISTEN_STATE];
        let mut offset = UNIX_RESPONSE_SIZE;
        while offset < response.len() {
            let length = usize::from(u16::from_ne_bytes(read_field(&response, offset)?));
            let value = response.get(offset + 4..offset + length).ok_or(Errno::BADMSG)?;
            match u16::from_ne_bytes(read_field(&response, offset + 2)?) {
                NAME_ATTRIBUTE => server.name = value.to_vec(),
                FILE_ATTRIBUTE => server.file_inode = Some(u32::from_ne_bytes(read_field(value, 0)?)),
                _ => {}
            }
            offset += length.next_multiple_of(4);
        }
        servers.push(server);
    }
    Ok(servers)
}

fn open_netlink_socket() -> Result<OwnedFd> {
    rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))
}

fn send_request(netlink_socket: &OwnedFd, request: &[u8], flags: i32) -> Result<()> {
    let mut message = Vec::from(((HEADER_SIZE + request.len()) as u32).to_ne_bytes());
    message.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    message.extend(((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
    message.resize(HEADER_SIZE, 0);
    message.extend(request);
    rustix::net::send(netlink_socket, &message, SendFlags::empty()).map(drop)
}

/// Sends the sock_diag `request` and returns the response payloads without their netlink headers.
fn request_socket_dump(request: &[u8]) -> Result<Vec<Vec<u8>>> {
    let netlink_socket = open_netlink_socket()?;
    send_request(&netlink_socket, request, libc::NLM_F_DUMP)?;
    let (mut responses, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let (received, _) =
            rustix::io::retry_on_intr(|| rustix::net::recv(&netlink_socket, &mut buffer[..], RecvFlags::empty()))?;
        let mut rest = &buffer[..received];
        while !rest.is_empty() {
            let length = u32::from_ne_bytes(read_field(rest, 0)?) as usize;
            let body = rest.get(HEADER_SIZE..length).ok_or(Errno::BADMSG)?;
            match i32::from(u16::from_ne_bytes(read_field(rest, 4)?)) {
                libc::NLMSG_DONE if read_field(body, 0) == Ok([0; 4]) => return Ok(responses),
                libc::NLMSG_DONE | libc::NLMSG_ERROR => return Err(Errno::NOTSUP),
                _ => responses.push(body.to_vec()),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn read_field<const SIZE: usize>(message: &[u8], offset: usize) -> Result<[u8; SIZE]> {
    message.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::BADMSG)
}
