//! Authorizes a command's `connect` calls and executes the calls in the supervisor.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::identity::run_as_caller;
use super::listeners::{self, UnixServer};
use super::notification::{SeccompNotification, SyscallResponse, get_last_errno, to_errno};
use super::paths::ResolvedPath;
use super::proxy;
use super::relay::{self, RelayPermit};
use super::services::{self, SocketAccess};
use super::sockets::{self, CallerSocket};
use super::supervisor::Supervisor;
use super::{datagrams, gnupg};
use crate::os::{Interest, session_socket, wait_for_readiness};
use crate::sandbox::{Destination, PromptPolicy, SandboxKind, SandboxViolation};

pub const MAX_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();
const DNS_PORT: u16 = 53;
const LOOPBACK_ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);

/// One intercepted `connect` call.
struct ConnectRequest<'a> {
    supervisor: &'a Arc<Supervisor>,
    call: &'a SeccompNotification,
    socket: CallerSocket,
    is_stream: bool,
    /// The supervisor's copy of the caller's raw `sockaddr`.
    address: Vec<u8>,
}

/// Authorizes the destination of a call on a Unix socket.
pub struct UnixAuthorizer<'a> {
    pub supervisor: &'a Supervisor,
    pub call: &'a SeccompNotification,
    pub is_stream: bool,
}

/// Handles an intercepted `connect`. The response is never `Continue`, because the caller could swap the socket or
/// address after the check.
pub fn handle_connect(supervisor: &Arc<Supervisor>, call: &SeccompNotification) -> SyscallResponse {
    let request = ConnectRequest::from_notification(supervisor, call);
    request.and_then(|request| request.record_result(request.authorize_and_connect())).into()
}

/// Handles a `connect` that needs no approval and cannot block, which saves a thread. Returns `None` for other calls.
pub fn handle_immediate_connect(supervisor: &Arc<Supervisor>, call: &SeccompNotification) -> Option<SyscallResponse> {
    let request = ConnectRequest::from_notification(supervisor, call).ok().filter(|request| request.is_stream)?;
    let address = parse_inet_address(&request.address).filter(|address| *address != proxy::PROXY_ADDRESS)?;
    let is_nonblocking = || sockets::is_nonblocking(&request.socket.descriptor);
    let find_server = || address.ip().is_loopback().then(|| listeners::find_tcp_server(address).ok()).flatten();
    let result = match supervisor.profile.policy.kind {
        SandboxKind::Open if is_nonblocking() || find_server()?.has_queue_capacity => request.authorize_and_connect(),
        SandboxKind::Auto => {
            let server = find_server().filter(|server| server.has_queue_capacity || is_nonblocking())?;
            supervisor.shared.servers.owns_tcp_server(&server, address).then(|| request.connect_to_address(address))?
        }
        _ => return None,
    };
    Some(request.record_result(result).into())
}

impl<'a> ConnectRequest<'a> {
    fn from_notification(supervisor: &'a Arc<Supervisor>, call: &'a SeccompNotification) -> Result<ConnectRequest<'a>> {
        let socket = CallerSocket::from_notification(supervisor, call)?;
        let length = usize::try_from(call.get_int_argument(2)).unwrap_or(0);
        if !(2..=MAX_ADDRESS_BYTES).contains(&length) {
            return Err(Errno::INVAL);
        }
        let address = call.read_bytes_argument(1, length)?;
        let is_stream = sockopt::socket_type(&socket.descriptor)? != SocketType::DGRAM;
        Ok(ConnectRequest { supervisor, call, socket, is_stream, address })
    }

    fn record_result(&self, result: Result<()>) -> Result<()> {
        if self.is_stream && matches!(result, Ok(()) | Err(Errno::INPROGRESS)) {
            self.socket.mark_connected(self.supervisor);
        }
        result
    }

    fn authorize_and_connect(&self) -> Result<()> {
        let family = self.socket.get_address_family()?;
        let is_unspecified_family = self.address[..2] == [0, 0];
        if is_unspecified_family || family == AddressFamily::NETLINK {
            return self.connect_to_raw_address();
        }
        if family == AddressFamily::UNIX {
            return self.connect_unix();
        }
        if self.get_sandbox_kind() == SandboxKind::Open {
            if self.is_stream
                && parse_inet_address(&self.address).is_some_and(|address| is_possible_local_host(address.ip()))
            {
                self.supervisor.command_policy.audit_log.lock_write_log().record_local_service_access();
            }
            return self.connect_to_raw_address();
        }
        let address = parse_inet_address(&self.address).ok_or(Errno::AFNOSUPPORT)?;
        if self.is_stream {
            return self.connect_tcp(address);
        }
        if address.port() == DNS_PORT {
            return sockets::replace_caller_socket(self.call, &self.supervisor.shared.resolver.start_server()?);
        }
        // A datagram `connect` sends no packet, and the socket is already shut down for writing.
        let was_bound = datagrams::get_local_address(&self.socket.descriptor)?.port() != 0;
        self.connect_to_raw_address()?;
        // An event loop may already poll a bound socket, and would not notice its replacement.
        if was_bound && sockets::is_nonblocking(&self.socket.descriptor) {
            return Ok(());
        }
        datagrams::relay_connected_socket(self.supervisor, self.call, &self.socket.descriptor, address)
    }

    fn connect_tcp(&self, address: SocketAddr) -> Result<()> {
        // Some programs call `connect` again to get the result of a non-blocking connect.
        if rustix::net::getpeername(&self.socket.descriptor).is_ok() {
            return Err(Errno::ISCONN);
        }
        if address == proxy::PROXY_ADDRESS {
            let permit = RelayPermit::acquire(self.supervisor)?;
            let (client, supervisor) = (self.connect_to_supervisor()?, self.supervisor.clone());
            return permit.spawn_thread(move || proxy::serve_client(&Arc::new(client), &supervisor));
        }
        let Some(name) = self.supervisor.shared.resolver.find_host_name(address.ip()) else {
            authorize_address(self.supervisor, address, build_prompt_policy(self.call))?;
            return self.connect_to_address(address);
        };
        authorize_destination(
            self.supervisor,
            &Destination { name: name.clone(), port: Some(address.port()) },
            build_prompt_policy(self.call),
        )?;
        let permit = RelayPermit::acquire(self.supervisor)?;
        let server = proxy::connect_to_host(&name, address.port()).map_err(|error| to_errno(&error))?;
        let client = self.connect_to_supervisor()?;
        permit.spawn_thread(move || relay::relay_streams(&client, &server))
    }

    /// Connects the caller's socket to a new loopback listener and returns the accepted stream.
    fn connect_to_supervisor(&self) -> Result<TcpStream> {
        let convert_error = |error: std::io::Error| to_errno(&error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(convert_error)?;
        match self.connect_to_address(listener.local_addr().map_err(convert_error)?) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error),
        }
        let port = SocketAddr::try_from(rustix::net::getsockname(&self.socket.descriptor)?)?.port();
        let deadline = Some(Instant::now() + LOOPBACK_ACCEPT_TIMEOUT);
        while let Ok(Some(_)) = wait_for_readiness(&[Interest::Read(listener.as_fd())], deadline) {
            // Verify the peer, because any local process could connect to the port before `accept`.
            let (stream, peer) = listener.accept().map_err(convert_error)?;
            if peer.port() == port {
                return Ok(stream);
            }
        }
        Err(Errno::TIMEDOUT)
    }

    fn connect_unix(&self) -> Result<()> {
        let (socket, raw_address) = (&self.socket.descriptor, &self.address[2..]);
        if let Some(agent) = gnupg::redirect_agent_socket(&self.supervisor.profile, parse_socket_path(raw_address)) {
            return rustix::net::connect(socket, &SocketAddrUnix::new(agent)?);
        }
        let authorizer = UnixAuthorizer { supervisor: self.supervisor, call: self.call, is_stream: self.is_stream };
        let socket_file = authorizer.authorize_address(raw_address)?;
        // A server can read the caller's credentials through `SO_PEERCRED`.
        run_as_caller(self.call, || match &socket_file {
            Some(file) => rustix::net::connect(socket, &format_pinned_address(file)?),
            None => self.connect_to_raw_address(),
        })
    }

    fn connect_to_address(&self, address: SocketAddr) -> Result<()> {
        let address = sockets::map_to_socket_family(&self.socket.descriptor, address)?;
        self.call.check_id_valid()?;
        rustix::net::connect(&self.socket.descriptor, &address)
    }

    fn connect_to_raw_address(&self) -> Result<()> {
        let (socket, length) = (self.socket.descriptor.as_raw_fd(), self.address.len() as libc::socklen_t);
        // SAFETY: the kernel reads and validates `length` bytes of `address`.
        let result = unsafe { libc::connect(socket, self.address.as_ptr().cast(), length) };
        if result == 0 { Ok(()) } else { Err(get_last_errno()) }
    }

    fn get_sandbox_kind(&self) -> SandboxKind {
        self.supervisor.profile.policy.kind
    }
}

impl UnixAuthorizer<'_> {
    /// Authorizes `raw_address`, the `sun_path` of a `sockaddr_un`. Returns a descriptor of the socket file, so that the
    /// path cannot be replaced after the check, or `None` for an abstract address.
    pub fn authorize_address(&self, raw_address: &[u8]) -> Result<Option<OwnedFd>> {
        // A datagram service, such as a log, runs no commands.
        let is_checked = self.is_stream || self.get_sandbox_kind() != SandboxKind::Open;
        let path = parse_socket_path(raw_address);
        if path.as_os_str().is_empty() {
            if is_checked {
                let servers = listeners::list_unix_servers(self.is_stream);
                let matching_servers = servers
                    .as_ref()
                    .map(|servers| servers.iter().filter(|server| server.name == raw_address).collect());
                if matching_servers.as_ref().is_ok_and(Vec::is_empty) {
                    return Err(Errno::CONNREFUSED);
                }
                self.authorize_unix_socket(matching_servers.unwrap_or_default(), format_socket_name(raw_address))?;
            }
            return Ok(None);
        }
        let target = ResolvedPath::resolve_path(self.call, libc::AT_FDCWD, path, true)?;
        let file = run_as_caller(self.call, || target.open_file(OFlags::PATH, Mode::empty()))?;
        let stat = rustix::fs::fstat(&file)?;
        if is_checked {
            let servers = listeners::list_unix_servers(self.is_stream).unwrap_or_default();
            let matching_servers: Vec<_> =
                servers.iter().filter(|server| server.file_inode == Some(stat.st_ino as u32)).collect();
            if matching_servers.is_empty() {
                check_socket_bound(&format_pinned_address(&file)?)?;
            }
            self.authorize_unix_socket(matching_servers, target.path.to_string_lossy().into_owned())?;
        }
        Ok(Some(file))
    }

    /// Authorizes a connection to a Unix socket. `servers` is empty if the listener is unknown, for example outside the
    /// container.
    fn authorize_unix_socket(&self, servers: Vec<&UnixServer>, requested_name: String) -> Result<()> {
        // A client may connect between its server's `bind` and `listen`.
        if self.is_stream && !servers.is_empty() && !servers.iter().any(|server| server.is_listening) {
            return Err(Errno::CONNREFUSED);
        }
        let session_servers = &self.supervisor.shared.servers;
        let foreign_server = servers.iter().find(|server| !session_servers.contains(server.socket_inode));
        if !servers.is_empty() && foreign_server.is_none() && self.get_sandbox_kind() != SandboxKind::ReadOnly {
            return Ok(());
        }
        // No rule or answer can allow this: a session's socket accepts a terminal, which can answer its questions.
        let bound_names = servers.iter().map(|server| format_socket_name(&server.name));
        if bound_names.chain([requested_name.clone()]).any(|name| name.ends_with(session_socket::SUFFIX)) {
            return Err(Errno::ACCESS);
        }
        let bound_name =
            foreign_server.map(|server| format_socket_name(&server.name)).filter(|name| name.starts_with(['/', '@']));
        let name = bound_name.unwrap_or(requested_name);
        match services::classify_socket(&name, self.get_sandbox_kind()) {
            SocketAccess::Allowed => Ok(()),
            SocketAccess::AllowedWithWrites => {
                self.supervisor.command_policy.audit_log.lock_write_log().record_local_service_access();
                Ok(())
            }
            SocketAccess::DeniedSilently => Err(Errno::CONNREFUSED),
            SocketAccess::NeedsRule => {
                authorize_destination(self.supervisor, &Destination { name, port: None }, PromptPolicy::RulesOnly)
            }
            SocketAccess::NeedsApproval => authorize_destination(
                self.supervisor,
                &Destination { name, port: None },
                build_prompt_policy(self.call),
            ),
        }
    }

    fn get_sandbox_kind(&self) -> SandboxKind {
        self.supervisor.profile.policy.kind
    }
}

/// Allows a TCP connection to a server started by the session's commands. Any other `address` requires authorization.
pub fn authorize_address(supervisor: &Supervisor, address: SocketAddr, prompt_policy: PromptPolicy) -> Result<()> {
    let destination = Destination { name: address.ip().to_string(), port: Some(address.port()) };
    if address.ip().is_loopback()
        && let Ok(servers) = listeners::list_inet_servers(libc::IPPROTO_TCP, address)
    {
        // Do not prompt if no server is listening, because scripts retry while their server starts. Rules still apply,
        // because Docker can forward a port without a listening socket.
        if servers.is_empty() {
            let is_allowed = supervisor.profile.policy.kind == SandboxKind::Auto
                && supervisor.command_policy.connection_policy.is_allowed(&destination, PromptPolicy::RulesOnly);
            if !is_allowed {
                return Err(Errno::CONNREFUSED);
            }
            supervisor.command_policy.audit_log.lock_write_log().record_local_service_access();
            return Ok(());
        }
        let is_session_server = servers.iter().all(|server| supervisor.shared.servers.contains(*server));
        if is_session_server && supervisor.profile.policy.kind == SandboxKind::Auto {
            return Ok(());
        }
    }
    authorize_destination(supervisor, &destination, prompt_policy)
}

pub fn authorize_destination(
    supervisor: &Supervisor,
    destination: &Destination,
    prompt_policy: PromptPolicy,
) -> Result<()> {
    let is_read_only = supervisor.profile.policy.kind == SandboxKind::ReadOnly;
    let is_unprompted = is_read_only || matches!(prompt_policy, PromptPolicy::RulesOnly);
    if !is_read_only && supervisor.command_policy.connection_policy.is_allowed(destination, prompt_policy) {
        if is_possible_local_service(destination) {
            supervisor.command_policy.audit_log.lock_write_log().record_local_service_access();
        }
        return Ok(());
    }
    if is_unprompted {
        supervisor.command_policy.audit_log.record_violation(SandboxViolation::Connection(destination.clone()));
    }
    Err(Errno::ACCESS)
}

fn build_prompt_policy(call: &SeccompNotification) -> PromptPolicy {
    let call = call.clone();
    PromptPolicy::PromptUser(Arc::new(move || call.check_id_valid().is_ok()))
}

fn is_possible_local_service(destination: &Destination) -> bool {
    let Destination { name, port } = destination;
    port.is_none()
        || name == "localhost"
        || name.ends_with(".internal")
        || name.parse().is_ok_and(is_possible_local_host)
}

/// Returns whether `address` is loopback or private. A container that mounts the workspace has a private address.
fn is_possible_local_host(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    }
}

/// Fails if `address` is a stale socket file. A datagram `connect` detects a stale file without connecting to a running
/// stream server.
fn check_socket_bound(address: &SocketAddrUnix) -> Result<()> {
    let probe = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    match rustix::net::connect(probe, address) {
        Ok(()) | Err(Errno::PROTOTYPE) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Parses an IPv4 or IPv6 `sockaddr`. IPv4-mapped addresses become IPv4, and the unspecified address becomes loopback.
pub fn parse_inet_address(raw_address: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*raw_address.get(2..)?.first_chunk()?);
    let ip = match i32::from(u16::from_ne_bytes(*raw_address.first_chunk()?)) {
        libc::AF_INET => IpAddr::from(*raw_address.get(4..)?.first_chunk::<4>()?),
        libc::AF_INET6 => Ipv6Addr::from(*raw_address.get(8..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(normalize_destination_ip(ip), port))
}

pub fn normalize_destination_ip(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}

fn parse_socket_path(raw_address: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(raw_address.split(|byte| *byte == 0).next().unwrap_or_default()))
}

fn format_pinned_address(socket_file: &OwnedFd) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new(format!("/proc/self/fd/{}", socket_file.as_raw_fd()))
}

fn format_socket_name(name: &[u8]) -> String {
    let text = String::from_utf8_lossy(name);
    let text = text.trim_end_matches('\0');
    text.strip_prefix('\0').map_or(text.into(), |rest| format!("@{rest}"))
}
