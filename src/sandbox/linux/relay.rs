//! Relays the connections of commands, within a budget that leaves this process enough descriptors for its other work.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::sockopt;

use super::notification::to_errno;
use super::supervisor::Supervisor;
use crate::os::descriptor_limit;
use crate::sandbox::SandboxViolation;

/// The number of descriptors that relays leave unused.
const RESERVED_DESCRIPTORS: u64 = 128;
/// The client socket, the server socket and the pipe of the thread's cancellation token.
const DESCRIPTORS_PER_RELAY: u64 = 4;
/// The limit that bounds the number of threads if descriptors are plentiful.
const MAX_RELAYS: u64 = 8192;
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);

static RELAY_COUNT: AtomicU64 = AtomicU64::new(0);

/// One relay's share of the process-wide budget, released on drop.
pub struct RelayPermit(());

impl RelayPermit {
    /// Fails with `EMFILE` if the budget is exhausted. Blocking could deadlock, because the caller may be the thread
    /// that would close the other connections.
    pub fn acquire(supervisor: &Supervisor) -> Result<RelayPermit> {
        let available_descriptors = descriptor_limit::raise_soft_limit().saturating_sub(RESERVED_DESCRIPTORS);
        let limit = (available_descriptors / DESCRIPTORS_PER_RELAY).clamp(1, MAX_RELAYS);
        let previous_count = RELAY_COUNT.fetch_add(1, Ordering::Relaxed);
        let permit = RelayPermit(());
        if previous_count >= limit {
            supervisor.command_policy.audit_log.record_violation(SandboxViolation::ConnectionLimit(limit));
            return Err(Errno::MFILE);
        }
        Ok(permit)
    }

    /// Runs `relay` on a new thread, which holds this permit.
    pub fn spawn_thread(self, relay: impl FnOnce() + Send + 'static) -> Result<()> {
        let run_relay = move || {
            let _permit = self;
            relay();
        };
        std::thread::Builder::new().spawn(run_relay).map(drop).map_err(|error| to_errno(&error))
    }
}

impl Drop for RelayPermit {
    fn drop(&mut self) {
        RELAY_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Copies bytes between `client` and `server` until both directions reach EOF or `client` is closed.
pub fn relay_streams(client: &TcpStream, server: &TcpStream) {
    let copy_stream = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let is_clean_eof = io::copy(&mut from, &mut to).is_ok();
        let _ = to.shutdown(if is_clean_eof { Shutdown::Write } else { Shutdown::Both });
    };
    let forward_requests = || {
        copy_stream(client, server);
        // Only a keepalive probe distinguishes a closed client from a half-closed one. Without the probe, a server
        // that ignores EOF would hold the permit indefinitely.
        let _ = sockopt::set_tcp_keepidle(client, KEEPALIVE_INTERVAL);
        let _ = sockopt::set_socket_keepalive(client, true);
        let _ = retry_on_intr(|| poll(&mut [PollFd::new(client, PollFlags::empty())], None));
        let _ = server.shutdown(Shutdown::Both);
    };
    std::thread::scope(|scope| {
        if std::thread::Builder::new().spawn_scoped(scope, forward_requests).is_ok() {
            copy_stream(server, client);
        }
    });
}
