//! Classifies Unix sockets by their bound address.

use std::path::Path;

use crate::sandbox::SandboxKind;

/// Services that only resolve user and group names.
const USER_LOOKUP_SOCKETS: [&str; 2] = ["/run/systemd/userdb/", "/var/lib/sss/pipes/nss"];
/// The sockets of name resolvers, which would send host names to remote servers. If these sockets are denied, programs
/// fall back to DNS, which `StubResolver` handles.
const DNS_SOCKETS: [&str; 3] = ["/run/nscd/", "/run/systemd/resolve/", "/run/avahi-daemon/"];
/// The sockets of database, logging and signing services, which grant no more access than unrestricted network access
/// does.
const DATA_SERVICE_SOCKETS: [&str; 9] = [
    "/.s.PGSQL.",
    "/mysql",
    "/mariadb",
    "/redis",
    "/valkey",
    "/memcached",
    "/mongodb-",
    "/S.gpg-agent.extra",
    "/run/systemd/journal/",
];
/// The sockets of desktop services that can start programs or inject input. Browsers and GUI toolkits connect to these
/// sockets unconditionally.
const DESKTOP_SOCKETS: [&str; 9] =
    ["/dbus", "/bus", "/at-spi", "/.X11-unix/", "/.ICE-unix/", "/wayland-", "/pulse/", "/pipewire-", "/cups/"];
/// The sockets of logging and notification services, which programs use if they exist.
const LOG_SOCKETS: [&str; 3] = ["/dev/log", "/run/systemd/journal/", "/systemd/notify"];

/// The access decision for a socket that the session's commands did not create.
pub enum SocketAccess {
    Allowed,
    /// The connection is allowed. The service may write files on behalf of the command, such as a database dump.
    AllowedWithWrites,
    /// The connection is denied without a violation report, because programs have a fallback.
    DeniedSilently,
    /// The connection is allowed only by a rule, because many programs attempt it and continue without it.
    NeedsRule,
    NeedsApproval,
}

pub fn classify_socket(name: &str, kind: SandboxKind) -> SocketAccess {
    let matches_any = |patterns: &[&str]| patterns.iter().any(|pattern| name.contains(pattern));
    let is_open = kind == SandboxKind::Open;
    if matches_any(&USER_LOOKUP_SOCKETS) || (is_open && (matches_any(&DNS_SOCKETS) || is_ssh_agent(name))) {
        SocketAccess::Allowed
    } else if is_open && is_data_service(name) {
        SocketAccess::AllowedWithWrites
    } else if matches_any(&DNS_SOCKETS) {
        SocketAccess::DeniedSilently
    } else if matches_any(&DESKTOP_SOCKETS) || matches_any(&LOG_SOCKETS) {
        SocketAccess::NeedsRule
    } else {
        SocketAccess::NeedsApproval
    }
}

/// Returns whether `name` is the socket of a data service. Matches only the last component or a prefix of `name`,
/// because a project directory can have any name.
fn is_data_service(name: &str) -> bool {
    let last_component = &name[name.rfind('/').unwrap_or(0)..];
    DATA_SERVICE_SOCKETS.iter().any(|prefix| last_component.starts_with(prefix) || name.starts_with(prefix))
        && !name.contains("/tmux-")
}

fn is_ssh_agent(name: &str) -> bool {
    let agent = std::env::var_os("SSH_AUTH_SOCK").and_then(|agent| Path::new(&agent).canonicalize().ok());
    agent.is_some() && agent == Path::new(name).canonicalize().ok()
}
