//! Handlers for `socket`, `bind` and `listen`, and the supervisor's access to a command's sockets.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Shutdown};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::KernelSupport;
use super::identity::CallerIdentity;
use super::notification::{SeccompNotification, SyscallResponse, get_last_errno};
use super::supervisor::Supervisor;
use crate::os::Mutex;
use crate::sandbox::SandboxKind;

/// The bit mask that removes the flags from the `type` argument of `socket`.
pub const SOCKET_TYPE_MASK: i32 = 0xf;
/// The maximum number of unused sockets to retain, newest first. A limit is required because `close` is not
/// intercepted.
const MAX_RETAINED_SOCKETS: usize = 128;

/// Duplicates of the sockets that the supervisor creates if `pidfd_getfd` is blocked, as in Docker. Each duplicate is
/// retained until its socket is used.
#[derive(Default)]
pub struct RetainedSockets {
    unused: Mutex<VecDeque<(u32, OwnedFd)>>,
    connected: Mutex<HashSet<u32>>,
}

/// The supervisor's descriptor for one of the caller's sockets.
pub struct CallerSocket {
    pub descriptor: OwnedFd,
    inode: u32,
}

pub fn handle_socket(supervisor: &Supervisor, call: &SeccompNotification) -> SyscallResponse {
    let (family, socket_type, protocol) =
        (call.get_int_argument(0), call.get_int_argument(1) & SOCKET_TYPE_MASK, call.get_int_argument(2));
    let is_internet = matches!(family, libc::AF_INET | libc::AF_INET6);
    let is_tcp = is_internet && socket_type == libc::SOCK_STREAM && matches!(protocol, 0 | libc::IPPROTO_TCP);
    let is_udp = is_internet && socket_type == libc::SOCK_DGRAM && matches!(protocol, 0 | libc::IPPROTO_UDP);
    let is_open = supervisor.profile.policy.kind == SandboxKind::Open;
    if !is_tcp && !is_udp && family != libc::AF_UNIX {
        return if is_open || family == libc::AF_NETLINK {
            SyscallResponse::Continue
        } else {
            SyscallResponse::Failed(Errno::PROTONOSUPPORT)
        };
    }
    if KernelSupport::get_cached_support().has_pidfd_getfd && (is_open || !is_udp) {
        return SyscallResponse::Continue;
    }
    let result = create_socket(supervisor, family, call.get_int_argument(1)).and_then(|socket| {
        if !KernelSupport::get_cached_support().has_pidfd_getfd {
            supervisor.retained_sockets.retain_socket(&socket)?;
        }
        Ok(SyscallResponse::Opened { file: socket, close_on_exec: call.get_int_argument(1) & libc::SOCK_CLOEXEC != 0 })
    });
    result.unwrap_or_else(SyscallResponse::Failed)
}

/// Creates a socket for the caller. Outside the open sandbox, a UDP socket is shut down for writing, because a
/// datagram's destination is in memory that the caller can modify after a check. The socket can still be used to query
/// local addresses.
fn create_socket(supervisor: &Supervisor, family: i32, socket_type: i32) -> Result<OwnedFd> {
    // SAFETY: the call takes only integers.
    let socket = unsafe { libc::socket(family, socket_type | libc::SOCK_CLOEXEC, 0) };
    if socket < 0 {
        return Err(get_last_errno());
    }
    // SAFETY: `socket` returned a new descriptor with no other owner.
    let socket = unsafe { OwnedFd::from_raw_fd(socket) };
    let is_udp = family != libc::AF_UNIX && socket_type & SOCKET_TYPE_MASK == libc::SOCK_DGRAM;
    if is_udp && supervisor.profile.policy.kind != SandboxKind::Open {
        match rustix::net::shutdown(&socket, Shutdown::Write) {
            // The shutdown takes effect despite `ENOTCONN`.
            Ok(()) | Err(Errno::NOTCONN) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(socket)
}

/// Registers the socket as the session's, because a datagram server never calls `listen`. Releases the retained
/// duplicate, which would keep the address in use after the command closes the socket.
pub fn handle_bind(supervisor: &Supervisor, call: &SeccompNotification) -> SyscallResponse {
    if let Ok(inode) = read_socket_inode(call) {
        supervisor.shared.servers.insert(inode);
        supervisor.retained_sockets.release_socket(inode);
    }
    SyscallResponse::Continue
}

pub fn handle_listen(supervisor: &Supervisor, call: &SeccompNotification) -> SyscallResponse {
    let kind = supervisor.profile.policy.kind;
    if kind == SandboxKind::ReadOnly {
        return SyscallResponse::Failed(Errno::ACCESS);
    }
    let inode = match read_socket_inode(call) {
        Ok(inode) => inode,
        Err(_) if kind == SandboxKind::Open => return SyscallResponse::Continue,
        Err(error) => return SyscallResponse::Failed(error),
    };
    supervisor.shared.servers.insert(inode);
    supervisor.retained_sockets.release_socket(inode);
    if kind == SandboxKind::Open || !KernelSupport::get_cached_support().has_pidfd_getfd {
        return SyscallResponse::Continue;
    }
    let result = duplicate_caller_socket(call).and_then(|socket| {
        let Ok(address) = SocketAddr::try_from(rustix::net::getsockname(&socket)?) else {
            return Ok(SyscallResponse::Continue);
        };
        if !address.ip().to_canonical().is_loopback() {
            bind_to_loopback_device(&socket)?;
        }
        Ok(rustix::net::listen(&socket, call.get_int_argument(1)).into())
    });
    result.unwrap_or_else(SyscallResponse::Failed)
}

/// Binds `socket` to `lo`, so that a server on the wildcard address accepts only local connections.
pub fn bind_to_loopback_device(socket: &OwnedFd) -> Result<()> {
    let device = c"lo";
    let length = device.count_bytes() as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes of `device`.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, device.as_ptr().cast(), length)
    };
    // `SO_BINDTODEVICE` fails on a socket that is already bound to a device, for example by an earlier `listen`.
    if result == 0 || rustix::net::sockopt::socket_acceptconn(socket)? { Ok(()) } else { Err(get_last_errno()) }
}

pub fn is_nonblocking(socket: &OwnedFd) -> bool {
    rustix::fs::fcntl_getfl(socket).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK))
}

impl CallerSocket {
    /// Returns the socket that the first argument of `call` refers to.
    pub fn from_notification(supervisor: &Supervisor, call: &SeccompNotification) -> Result<CallerSocket> {
        if KernelSupport::get_cached_support().has_pidfd_getfd {
            return Ok(CallerSocket { descriptor: duplicate_caller_socket(call)?, inode: 0 });
        }
        let (retained, inode) = (&supervisor.retained_sockets, read_socket_inode(call)?);
        if retained.connected.lock().contains(&inode) {
            return Err(Errno::ISCONN);
        }
        if let Some(descriptor) = retained.duplicate_socket(inode) {
            return Ok(CallerSocket { descriptor, inode });
        }
        // The duplicate was released at `bind`, so replace the socket with a new socket of the same type.
        let (family, socket_type) = match read_protocol_name(call)?.as_str() {
            "TCP" => (libc::AF_INET, libc::SOCK_STREAM),
            "TCPv6" => (libc::AF_INET6, libc::SOCK_STREAM),
            "UDP" => (libc::AF_INET, libc::SOCK_DGRAM),
            "UDPv6" => (libc::AF_INET6, libc::SOCK_DGRAM),
            "UNIX-STREAM" => (libc::AF_UNIX, libc::SOCK_STREAM),
            "UNIX" => (libc::AF_UNIX, libc::SOCK_DGRAM),
            _ => return Err(Errno::ACCESS),
        };
        let descriptor = create_socket(supervisor, family, socket_type)?;
        replace_caller_socket(call, &descriptor)?;
        Ok(CallerSocket { inode: rustix::fs::fstat(&descriptor)?.st_ino as u32, descriptor })
    }

    /// Releases the retained duplicate of a connected or connecting stream, which would otherwise keep the connection
    /// open.
    pub fn mark_connected(&self, supervisor: &Supervisor) {
        if !KernelSupport::get_cached_support().has_pidfd_getfd {
            supervisor.retained_sockets.release_socket(self.inode);
            supervisor.retained_sockets.connected.lock().insert(self.inode);
        }
    }

    pub fn get_address_family(&self) -> Result<AddressFamily> {
        rustix::net::sockopt::socket_domain(&self.descriptor)
    }
}

/// Replaces the descriptor in the first argument of `call` with `socket`, preserving `O_NONBLOCK` and `O_CLOEXEC`.
pub fn replace_caller_socket(call: &SeccompNotification, socket: &OwnedFd) -> Result<()> {
    let fd_info = std::fs::read_to_string(call.build_proc_path(format_args!("fdinfo/{}", call.get_int_argument(0))))
        .unwrap_or_default();
    let flags = fd_info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    let flags = flags.ok_or(Errno::BADF)?;
    rustix::io::ioctl_fionbio(socket, flags & libc::O_NONBLOCK != 0)?;
    call.inject_fd(socket, Some(call.get_int_argument(0)), flags & libc::O_CLOEXEC != 0).map(drop)
}

impl RetainedSockets {
    fn retain_socket(&self, socket: &OwnedFd) -> Result<()> {
        let mut unused = self.unused.lock();
        if unused.len() == MAX_RETAINED_SOCKETS {
            unused.pop_front();
        }
        unused.push_back((rustix::fs::fstat(socket)?.st_ino as u32, rustix::io::fcntl_dupfd_cloexec(socket, 0)?));
        Ok(())
    }

    fn duplicate_socket(&self, inode: u32) -> Option<OwnedFd> {
        self.unused.lock().iter().find(|(retained_inode, _)| *retained_inode == inode)?.1.try_clone().ok()
    }

    fn release_socket(&self, inode: u32) {
        self.unused.lock().retain(|(retained_inode, _)| *retained_inode != inode);
    }
}

pub fn duplicate_caller_socket(call: &SeccompNotification) -> Result<OwnedFd> {
    thread_local! {
        /// The pidfd of the previous caller. Opening one allocates an inode, which is slow for a loop of `connect` calls.
        static CACHED_PIDFD: RefCell<Option<(Pid, OwnedFd)>> = const { RefCell::new(None) };
    }
    let duplicate_from = |pidfd: &OwnedFd| pidfd_getfd(pidfd, call.get_int_argument(0), PidfdGetfdFlags::empty());
    CACHED_PIDFD.with_borrow_mut(|cached| {
        // A stale pidfd fails, because a PID is reused only after its thread has exited.
        if let Some((_, pidfd)) = cached.as_ref().filter(|(pid, _)| *pid == call.caller)
            && let Ok(socket) = duplicate_from(pidfd)
        {
            return Ok(socket);
        }
        // Without `PIDFD_THREAD`, which Linux 6.9 added, `pidfd_open` accepts only a thread group leader.
        let pidfd = pidfd_open(call.caller, PidfdFlags::from_bits_retain(libc::O_EXCL as u32));
        let Ok(pidfd) = pidfd.or_else(|_| pidfd_open(call.caller, PidfdFlags::empty())) else {
            let leader_pidfd = pidfd_open(CallerIdentity::from_notification(call)?.process, PidfdFlags::empty())?;
            return call.check_id_valid().and_then(|()| duplicate_from(&leader_pidfd));
        };
        call.check_id_valid()?;
        duplicate_from(&cached.insert((call.caller, pidfd)).1)
    })
}

fn read_socket_inode(call: &SeccompNotification) -> Result<u32> {
    let stat = rustix::fs::stat(call.build_proc_path(format_args!("fd/{}", call.get_int_argument(0))))
        .map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })?;
    if FileType::from_raw_mode(stat.st_mode) == FileType::Socket { Ok(stat.st_ino as u32) } else { Err(Errno::NOTSOCK) }
}

pub fn read_protocol_name(call: &SeccompNotification) -> Result<String> {
    let mut name = [0; 32];
    let socket = call.build_proc_path(format_args!("fd/{}", call.get_int_argument(0)));
    let length = rustix::fs::getxattr(socket, "system.sockprotoname", &mut name[..])?;
    Ok(String::from_utf8_lossy(&name[..length]).trim_end_matches('\0').into())
}

/// Returns `address` in the form that `socket` accepts: IPv4-mapped if `socket` is an IPv6 socket.
pub fn map_to_socket_family(socket: &OwnedFd, mut address: SocketAddr) -> Result<SocketAddr> {
    if let (IpAddr::V4(ip), AddressFamily::INET6) = (address.ip(), rustix::net::sockopt::socket_domain(socket)?) {
        address.set_ip(ip.to_ipv6_mapped().into());
    }
    Ok(address)
}
