//! The supervisor thread, which handles one command's seccomp notifications.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::file_syscalls::FileSyscall;
use super::files::FileRequest;
use super::git::NewRepositories;
use super::listeners::SessionServers;
use super::notification::{SeccompListener, SeccompNotification, SyscallResponse};
use super::processes::ProcessRegistry;
use super::sockets::{self, RetainedSockets};
use super::stub_resolver::StubResolver;
use super::tracer::Tracers;
use super::{KernelSupport, SandboxProfile, connect, datagrams};
use crate::sandbox::{CommandPolicy, SandboxViolation};

/// The polling interval for reaping adopted orphans. An orphan's exit raises no supervisor event, and a script that
/// killed the orphan may be waiting for the PID to be released.
const REAP_INTERVAL: Duration = Duration::from_millis(200);

/// State shared by a session's supervisors, so that one command can connect to and signal processes started by another.
#[derive(Default)]
pub struct SharedState {
    pub processes: ProcessRegistry,
    pub servers: SessionServers,
    pub resolver: StubResolver,
    pub new_repositories: NewRepositories,
}

/// The policies and state for authorizing one command's system calls.
pub struct Supervisor {
    pub profile: Arc<SandboxProfile>,
    pub command_policy: CommandPolicy,
    pub shared: Arc<SharedState>,
    pub retained_sockets: RetainedSockets,
    pub tracers: Arc<Tracers>,
}

impl Supervisor {
    pub fn new(
        profile: Arc<SandboxProfile>,
        command_policy: CommandPolicy,
        shared: Arc<SharedState>,
    ) -> Arc<Supervisor> {
        let tracers = Tracers::new(profile.checks_reads(&command_policy));
        Arc::new(Supervisor { profile, command_policy, shared, tracers, retained_sockets: RetainedSockets::default() })
    }

    /// Handles notifications until the command's last process exits. `spawned_command` contains the command's seccomp
    /// listener and session leader PID.
    pub fn supervise_command(self: Arc<Supervisor>, spawned_command: Option<(OwnedFd, i32)>) {
        if let Some((listener, leader)) = spawned_command {
            let listener = SeccompListener::new(listener);
            self.shared.processes.register_command(&listener, leader);
            self.serve_notifications(&listener);
        }
        self.command_policy.audit_log.mark_finished();
    }

    fn serve_notifications(self: &Arc<Supervisor>, listener: &Arc<SeccompListener>) {
        let is_subreaper = KernelSupport::get_cached_support().must_adopt_orphans;
        let timeout = if is_subreaper { Timespec::try_from(REAP_INTERVAL).ok() } else { None };
        loop {
            let mut poll_fds = [PollFd::new(&listener.0, PollFlags::IN)];
            match poll(&mut poll_fds, timeout.as_ref()) {
                Ok(0) => self.shared.processes.reap_orphans(),
                Ok(_) if poll_fds[0].revents().contains(PollFlags::IN) => {
                    if let Ok(call) = listener.receive_notification() {
                        self.dispatch_notification(call);
                    }
                }
                Err(Errno::INTR) => {}
                Ok(_) | Err(_) => break,
            }
        }
        if is_subreaper {
            self.shared.processes.reap_orphans();
        }
    }

    fn dispatch_notification(self: &Arc<Supervisor>, call: SeccompNotification) {
        if let Some(syscall) = FileSyscall::from_notification(&call) {
            match (FileRequest { call: &call, supervisor: self }).handle_syscall(syscall, false) {
                Some(response) => call.send_response(response),
                None => self.respond_on_new_thread(call, move |supervisor, call| {
                    FileRequest { call, supervisor }.handle_syscall(syscall, true).unwrap_or(SyscallResponse::Continue)
                }),
            }
            return;
        }
        let response = match call.syscall_number {
            libc::SYS_connect => match connect::handle_immediate_connect(self, &call) {
                Some(response) => response,
                None => return self.respond_on_new_thread(call, connect::handle_connect),
            },
            libc::SYS_socket => sockets::handle_socket(self, &call),
            libc::SYS_bind => match (FileRequest { call: &call, supervisor: self }).authorize_socket_file() {
                Ok(()) => sockets::handle_bind(self, &call),
                Err(error) => SyscallResponse::Failed(error),
            },
            libc::SYS_listen => sockets::handle_listen(self, &call),
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => {
                match datagrams::handle_send(self, &call, false) {
                    Some(response) => response,
                    None => {
                        return self.respond_on_new_thread(call, |supervisor, call| {
                            datagrams::handle_send(supervisor, call, true).unwrap_or(SyscallResponse::Continue)
                        });
                    }
                }
            }
            libc::SYS_rt_sigaction => {
                self.tracers.inspect_sigaction(&call);
                SyscallResponse::Continue
            }
            libc::SYS_ptrace => {
                self.tracers.detach_all();
                SyscallResponse::Continue
            }
            libc::SYS_fcntl => self.authorize_signal(&call, 2),
            libc::SYS_kill | libc::SYS_tkill | libc::SYS_rt_sigqueueinfo if call.get_int_argument(1) == 0 => {
                SyscallResponse::Continue
            }
            _ => self.authorize_signal(&call, 0),
        };
        call.send_response(response);
    }

    /// Authorizes a signal to the PID at `target_index`. `Continue` is safe, because the PID is a register argument that
    /// the blocked caller cannot modify.
    fn authorize_signal(&self, call: &SeccompNotification, target_index: usize) -> SyscallResponse {
        let target = call.get_int_argument(target_index);
        if self.shared.processes.can_signal(target) {
            if call.syscall_number == libc::SYS_kill {
                self.tracers.inspect_kill(call);
            }
            return SyscallResponse::Continue;
        }
        self.command_policy.audit_log.record_violation(SandboxViolation::Signal(target));
        SyscallResponse::Failed(Errno::PERM)
    }

    /// Runs `handler` on a new thread, so that a blocking call does not stall the command's other processes.
    fn respond_on_new_thread(
        self: &Arc<Supervisor>,
        call: SeccompNotification,
        handler: impl FnOnce(&Arc<Supervisor>, &SeccompNotification) -> SyscallResponse + Send + 'static,
    ) {
        let (supervisor, thread_call) = (self.clone(), call.clone());
        let thread = std::thread::Builder::new().spawn(move || {
            let response = handler(&supervisor, &thread_call);
            thread_call.send_response(response);
        });
        if thread.is_err() {
            call.send_response(SyscallResponse::Failed(Errno::AGAIN));
        }
    }
}
