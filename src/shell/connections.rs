//! Passes connection approval requests from the sandbox supervisor thread to a thread that can prompt the user.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock, mpsc};

use crate::context::Output;
use crate::os::{self, Mutex, Waker};
use crate::permission::{Host, PermissionEngine};
use crate::sandbox::{AuditLog, ClientProbe, ConnectionPolicy, Destination, PromptPolicy};

/// A session's connections that await approval, in FIFO order.
pub struct ConnectionQueue {
    permissions: Arc<PermissionEngine>,
    pending: Mutex<VecDeque<PendingConnection>>,
    /// The command lines and hosts that were approved after the client gave up. Each entry applies to one rerun.
    rerun_approvals: Mutex<HashSet<(String, Host)>>,
    waker: Waker,
}

struct PendingConnection {
    host: Host,
    command_line: String,
    audit_log: AuditLog,
    is_client_waiting: ClientProbe,
    notes: Arc<Mutex<Vec<String>>>,
    /// The channel for the decision, which is true if the connection is allowed.
    response_sender: mpsc::Sender<bool>,
}

/// The connection decisions of one command, cached per host until the command exits.
pub struct CommandConnectionPolicy {
    queue: Arc<ConnectionQueue>,
    audit_log: AuditLog,
    /// The command line shown in prompts. Set lazily, because a pooled shell is sandboxed before its command is known.
    pub command_line: OnceLock<String>,
    decisions: Mutex<HashMap<Host, Arc<OnceLock<bool>>>>,
    /// Explanations of failed connections that are not yet reported to the model.
    notes: Arc<Mutex<Vec<String>>>,
}

impl ConnectionQueue {
    pub fn new(permissions: Arc<PermissionEngine>) -> std::io::Result<ConnectionQueue> {
        let waker = Waker::new()?;
        Ok(ConnectionQueue { permissions, pending: Mutex::default(), rerun_approvals: Mutex::default(), waker })
    }

    /// Prompts for each pending connection within tool call `call_id`. Call when this queue's file descriptor is
    /// readable.
    pub fn prompt_for_pending_connections(&self, call_id: &str, output: &dyn Output) {
        self.waker.clear();
        while os::check_cancellation().is_ok() {
            let Some(connection) = self.pending.lock().pop_front() else { return };
            if connection.audit_log.is_finished() {
                connection.record_missed_prompt();
            } else {
                self.prompt_for_connection(connection, call_id, output);
            }
        }
        self.waker.wake_poller();
    }

    fn prompt_for_connection(&self, connection: PendingConnection, call_id: &str, output: &dyn Output) {
        let PendingConnection { host, command_line, is_client_waiting, notes, response_sender, .. } = connection;
        let subject = format!("{host}\n{command_line}");
        let result = self.permissions.authorize_host(&host, "bash", subject, call_id, output);
        match &result {
            Ok(()) if is_client_waiting() => {}
            Ok(()) => {
                notes.lock().push(format!(
                    "The program gave up on {host} while the user was being asked. The user has allowed the \
                     connection; if the command failed, run the same command again."
                ));
                self.rerun_approvals.lock().insert((command_line, host));
            }
            Err(error) => notes.lock().push(error.message.clone()),
        }
        // The receiver is closed only if its thread has panicked.
        let _ = response_sender.send(result.is_ok());
    }
}

impl AsFd for ConnectionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }
}

impl PendingConnection {
    fn record_missed_prompt(self) {
        self.notes.lock().push(format!(
            "The command ended while its connection to {} was waiting for approval, before the user could be asked. \
             Run it again, and wait for it.",
            self.host
        ));
    }
}

impl CommandConnectionPolicy {
    pub fn new(queue: Arc<ConnectionQueue>, audit_log: AuditLog) -> CommandConnectionPolicy {
        CommandConnectionPolicy {
            queue,
            audit_log,
            command_line: OnceLock::new(),
            decisions: Mutex::default(),
            notes: Arc::default(),
        }
    }

    /// Returns the explanations of the connections that failed since the previous call.
    pub fn take_notes(&self) -> Vec<String> {
        let mut pending = self.queue.pending.lock();
        while self.audit_log.is_finished()
            && let Some(index) = pending.iter().position(|connection| Arc::ptr_eq(&connection.notes, &self.notes))
            && let Some(connection) = pending.remove(index)
        {
            connection.record_missed_prompt();
        }
        std::mem::take(&mut self.notes.lock())
    }

    fn wait_for_approval(&self, host: &Host, is_client_waiting: ClientProbe) -> bool {
        let command_line = self.command_line.get().cloned().unwrap_or_default();
        if self.queue.rerun_approvals.lock().remove(&(command_line.clone(), host.clone()))
            && self.queue.permissions.check_host_without_prompt(host).is_none()
        {
            return true;
        }
        let (response_sender, response_receiver) = mpsc::channel();
        self.queue.pending.lock().push_back(PendingConnection {
            host: host.clone(),
            command_line,
            audit_log: self.audit_log.clone(),
            is_client_waiting,
            notes: self.notes.clone(),
            response_sender,
        });
        self.queue.waker.wake_poller();
        response_receiver.recv().unwrap_or(false)
    }
}

impl ConnectionPolicy for CommandConnectionPolicy {
    fn is_allowed(&self, destination: &Destination, prompt_policy: PromptPolicy) -> bool {
        let host = Host::new(&destination.name, destination.port);
        // Check the permission rules first: rules require no active turn, so a background task does not block.
        if self.queue.permissions.check_host_without_prompt(&host) == Some(true) {
            return true;
        }
        let PromptPolicy::PromptUser(is_client_waiting) = prompt_policy else { return false };
        // Concurrent connections to one host, such as those of a package manager, share one prompt.
        let decision = self.decisions.lock().entry(host.clone()).or_default().clone();
        *decision.get_or_init(|| self.wait_for_approval(&host, is_client_waiting))
    }
}
