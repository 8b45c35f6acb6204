//! Authorizes datagrams outside the open sandbox.
//!
//! A datagram's destination is in memory that the caller can modify after a check, so a command's UDP sockets are shut
//! down for writing. The supervisor sends each permitted datagram through a *sender*: a second socket that is bound to
//! the same address, so that replies reach the command's socket.

use std::fs::OpenOptions;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use super::connect::{MAX_ADDRESS_BYTES, UnixAuthorizer, parse_inet_address};
use super::notification::{SeccompNotification, SyscallResponse, read_process_memory, to_errno};
use super::relay::RelayPermit;
use super::supervisor::Supervisor;
use super::{KernelSupport, listeners, sockets};
use crate::os::Mutex;
use crate::sandbox::{SandboxKind, SandboxViolation};

const MAX_DATAGRAM_BYTES: usize = 65_535;
/// The size of `msghdr` in 64-bit words. In an `mmsghdr`, `msg_len` follows.
const HEADER_WORD_COUNT: usize = 7;

/// The lock held while a temporary sender exists, because a lookup would take it for another program's socket.
static SENDER_LOCK: Mutex<()> = Mutex::new(());

/// The first message of an intercepted `sendto`, `sendmsg` or `sendmmsg`.
struct Message {
    /// The raw `sockaddr`, which is empty for a connected socket.
    address: Vec<u8>,
    /// The address and element count of the caller's `iovec` array, or `None` for `sendto`.
    buffers: Option<(u64, u64)>,
    has_control_data: bool,
}

/// Checks and executes a send. Returns `None` if it may need approval and `may_block` is false.
pub fn handle_send(supervisor: &Supervisor, call: &SeccompNotification, may_block: bool) -> Option<SyscallResponse> {
    let (Ok(protocol), Ok(message)) = (sockets::read_protocol_name(call), Message::from_notification(call)) else {
        return Some(SyscallResponse::Continue);
    };
    let result = match message.address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()) {
        _ if protocol.starts_with("UDP") => send_udp_message(supervisor, call, &message).map(SyscallResponse::Returned),
        Some(_) if protocol == "UNIX" && !may_block => return None,
        Some(raw_address) if protocol == "UNIX" => {
            let authorizer = UnixAuthorizer { supervisor, call, is_stream: false };
            authorizer.authorize_address(raw_address).map(|_| SyscallResponse::Continue)
        }
        _ => Ok(SyscallResponse::Continue),
    };
    Some(result.unwrap_or_else(SyscallResponse::Failed))
}

impl Message {
    fn from_notification(call: &SeccompNotification) -> Result<Message> {
        let read_address = |pointer: u64, length: u64| {
            let mut address = vec![0; if pointer == 0 { 0 } else { MAX_ADDRESS_BYTES.min(length as u32 as usize) }];
            read_process_memory(call.caller, pointer, &mut address).map(|()| address)
        };
        if call.syscall_number == libc::SYS_sendto {
            let address = read_address(call.arguments[4], call.arguments[5])?;
            return Ok(Message { address, buffers: None, has_control_data: false });
        }
        let header = read_words(call, call.arguments[1], HEADER_WORD_COUNT)?;
        let address = read_address(header[0], header[1])?;
        Ok(Message { address, buffers: Some((header[2], header[3])), has_control_data: header[5] != 0 })
    }

    fn read_payload(&self, call: &SeccompNotification) -> Result<Vec<u8>> {
        let buffers = match self.buffers {
            None => call.arguments[1..3].to_vec(),
            Some((_, count)) if count > libc::UIO_MAXIOV as u64 => return Err(Errno::MSGSIZE),
            Some((pointer, count)) => read_words(call, pointer, count as usize * 2)?,
        };
        let mut payload = Vec::new();
        for &[pointer, length] in buffers.as_chunks().0 {
            let start = payload.len();
            if length > (MAX_DATAGRAM_BYTES - start) as u64 {
                return Err(Errno::MSGSIZE);
            }
            payload.resize(start + length as usize, 0);
            read_process_memory(call.caller, pointer, &mut payload[start..])?;
        }
        Ok(payload)
    }
}

fn read_words(call: &SeccompNotification, pointer: u64, word_count: usize) -> Result<Vec<u64>> {
    let mut bytes = vec![0; word_count * size_of::<u64>()];
    read_process_memory(call.caller, pointer, &mut bytes)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
}

/// Sends `message` if its destination is permitted, and returns the result of the intercepted call.
fn send_udp_message(supervisor: &Supervisor, call: &SeccompNotification, message: &Message) -> Result<i32> {
    let deny_datagram = || {
        supervisor.command_policy.audit_log.record_violation(SandboxViolation::Datagram);
        Errno::PERM
    };
    let socket = sockets::duplicate_caller_socket(call).map_err(|_| deny_datagram())?;
    let raw_destination = parse_inet_address(&message.address);
    let destination = raw_destination.or_else(|| get_peer_address(&socket)).ok_or(Errno::DESTADDRREQ)?;
    let payload = message.read_payload(call)?;
    let _sender_guard = SENDER_LOCK.lock();
    let receiver_count = count_session_receivers(supervisor, destination).ok_or_else(deny_datagram)?;
    // Control data can select another interface. On `EINVAL`, programs retry without optional control data.
    if message.has_control_data {
        return Err(Errno::INVAL);
    }
    if receiver_count > 0 {
        let sender = create_sender(supervisor, &socket)?;
        rustix::net::sendto(
            &sender,
            &payload,
            SendFlags::DONTWAIT,
            &sockets::map_to_socket_family(&sender, destination)?,
        )?;
    }
    if call.syscall_number != libc::SYS_sendmmsg {
        return Ok(payload.len() as i32);
    }
    let memory = OpenOptions::new().write(true).open(call.build_proc_path("mem")).map_err(|error| to_errno(&error))?;
    call.check_id_valid()?;
    let length_pointer = call.arguments[1] + (HEADER_WORD_COUNT * size_of::<u64>()) as u64;
    memory.write_all_at(&(payload.len() as u32).to_ne_bytes(), length_pointer).map_err(|_| Errno::FAULT)?;
    Ok(1)
}

/// Returns the number of sockets that receive at `destination`, or `None` if the session may not send there.
fn count_session_receivers(supervisor: &Supervisor, destination: SocketAddr) -> Option<usize> {
    let is_supported =
        supervisor.profile.policy.kind == SandboxKind::Auto && KernelSupport::get_cached_support().has_pidfd_getfd;
    if !is_supported || !destination.ip().is_loopback() {
        return None;
    }
    let receivers = listeners::list_inet_servers(libc::IPPROTO_UDP, destination).ok()?;
    receivers.iter().all(|inode| supervisor.shared.servers.contains(*inode)).then_some(receivers.len())
}

/// Creates a socket with the local address of `socket`, and first binds `socket` if it is unbound.
fn create_sender(supervisor: &Supervisor, socket: &OwnedFd) -> Result<OwnedFd> {
    let initial_address = get_local_address(socket)?;
    if initial_address.port() == 0 {
        rustix::net::bind(socket, &initial_address)?;
    }
    supervisor.shared.servers.insert(rustix::fs::fstat(socket)?.st_ino as u32);
    // The kernel delivers to the socket that is bound to a device. The call fails if `socket` already is.
    let _ = sockets::bind_to_loopback_device(socket);
    let family = sockopt::socket_domain(socket)?;
    let sender = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    if family == AddressFamily::INET6 {
        sockopt::set_ipv6_v6only(&sender, sockopt::ipv6_v6only(socket)?)?;
    }
    let was_reusable = sockopt::socket_reuseaddr(socket)?;
    sockopt::set_socket_reuseaddr(socket, true)?;
    sockopt::set_socket_reuseaddr(&sender, true)?;
    let result = rustix::net::bind(&sender, &get_local_address(socket)?);
    sockopt::set_socket_reuseaddr(socket, was_reusable)?;
    result.map(|()| sender)
}

/// If a server of the session receives at `destination`, replaces the caller's connected `socket` with a Unix socket
/// that is relayed there. `write` and `send` are not intercepted, and would fail on `socket`.
pub fn relay_connected_socket(
    supervisor: &Supervisor,
    call: &SeccompNotification,
    socket: &OwnedFd,
    destination: SocketAddr,
) -> Result<()> {
    let _sender_guard = SENDER_LOCK.lock();
    if count_session_receivers(supervisor, destination).is_none_or(|count| count == 0) {
        return Ok(());
    }
    let (permit, sender) = (RelayPermit::acquire(supervisor)?, create_sender(supervisor, socket)?);
    supervisor.shared.servers.insert(rustix::fs::fstat(&sender)?.st_ino as u32);
    rustix::net::connect(&sender, &sockets::map_to_socket_family(&sender, destination)?)?;
    let (relay_end, caller_end) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    permit.spawn_thread(move || relay_datagrams(&relay_end, &sender))?;
    sockets::replace_caller_socket(call, &caller_end)
}

/// Copies datagrams in both directions until `client` is closed. As with UDP, a full buffer drops the datagram.
fn relay_datagrams(client: &OwnedFd, server: &OwnedFd) {
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    let mut poll_fds = [PollFd::new(client, PollFlags::IN), PollFd::new(server, PollFlags::IN)];
    while retry_on_intr(|| poll(&mut poll_fds, None)).is_ok() {
        let is_closed = poll_fds[0].revents().contains(PollFlags::HUP);
        for (from, to) in [(client, server), (server, client)] {
            match rustix::net::recv(from, &mut buffer[..], RecvFlags::DONTWAIT) {
                Ok((0, _)) if is_closed => return,
                Ok((length, _)) => {
                    let _ = rustix::net::send(to, &buffer[..length], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
                }
                Err(_) => {}
            }
        }
    }
}

pub fn get_local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    SocketAddr::try_from(rustix::net::getsockname(socket)?)
}

fn get_peer_address(socket: &OwnedFd) -> Option<SocketAddr> {
    let peer = SocketAddr::try_from(rustix::net::getpeername(socket).ok()??).ok()?;
    Some(SocketAddr::new(peer.ip().to_canonical(), peer.port()))
}
