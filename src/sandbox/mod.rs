//! Confines the model's commands with Landlock and seccomp on Linux and `sandbox-exec` on macOS.
//!
//! A [`FilesystemPolicy`] lists the readable and writable paths, and a [`SandboxProfile`] is its compiled form.
//! [`SandboxManager::build_command`] applies a profile and a per-command [`CommandPolicy`] to one command.
#![allow(unsafe_code)]

mod audit_log;
mod executable_config;
mod filesystem_policy;
#[cfg(target_os = "linux")]
mod linux;
mod read_only_marker;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(dead_code))]
mod seatbelt;
mod temporary_files;
mod write_log;

use std::sync::Arc;

pub use audit_log::{AuditLog, Destination, SandboxViolation};
pub use executable_config::list_executable_config;
pub use filesystem_policy::{FilesystemPolicy, PathSet, Protection};
#[cfg(target_os = "linux")]
pub use linux::{SandboxManager, SandboxProfile};
pub use read_only_marker::mark_programs_read_only;
#[cfg(not(target_os = "linux"))]
pub use seatbelt::{SandboxManager, SandboxProfile};
pub use temporary_files::{Import, SharedDirectories, TemporaryFiles};
pub use write_log::{ChangeAuthor, WriteLogRegistry};

/// The access level of a sandbox. Every kind hides the secret stores and keeps executable configuration read-only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SandboxKind {
    /// No writes and no network access.
    ReadOnly,
    /// Only revertible writes, and connections to servers started by the session's commands. Other connections need
    /// approval.
    Auto,
    /// Write access to the workspace and its git directory, and full network access, for approved commands.
    Open,
}

/// Returns whether the program that requested a connection is still waiting for that connection.
pub type ClientProbe = Arc<dyn Fn() -> bool + Send + Sync>;

/// Whether the user may be prompted to approve a connection.
#[derive(Clone)]
pub enum PromptPolicy {
    /// Apply the rules, and prompt the user if none matches.
    PromptUser(ClientProbe),
    /// Apply the rules without prompting, for optional connections that many programs attempt.
    RulesOnly,
}

/// Authorizes one command's connections. The policy is called on a dedicated thread and may block on a user prompt.
pub trait ConnectionPolicy: Send + Sync {
    fn is_allowed(&self, destination: &Destination, prompt_policy: PromptPolicy) -> bool;
}

/// The per-command policy that supplements a `SandboxProfile`.
pub struct CommandPolicy {
    /// Workspace paths that the command must not modify, because checkpoints do not track them.
    pub untracked_paths: PathSet,
    /// Whether to record attempts to read hidden paths, at a cost of a few microseconds per `open`.
    pub audits_reads: bool,
    pub connection_policy: Arc<dyn ConnectionPolicy>,
    pub audit_log: AuditLog,
    pub temporary_files: TemporaryFiles,
}
