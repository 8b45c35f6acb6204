//! Builds a command with its environment and sandbox. Usable from any thread.

use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::{Arc, OnceLock};

use super::connections::{CommandConnectionPolicy, ConnectionQueue};
use super::{ShellCommand, ShellConfig, ViolationReporter, telemetry};
use crate::checkpoint::CheckpointManager;
use crate::os::Command;
use crate::permission::PermissionEngine;
use crate::sandbox::{AuditLog, CommandPolicy, PathSet, SandboxKind, SandboxManager, SandboxProfile};
use crate::secrets::Secrets;
use crate::worktree::environment::list_relocated_variables;

pub const NON_INTERACTIVE_ENV: [(&str, &str); 10] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    // Makes git accept the default commit message without an editor, for example in `rebase --continue`.
    ("GIT_EDITOR", "true"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
];

/// The state shared by all commands of a session.
pub struct CommandLauncher {
    pub config: Arc<ShellConfig>,
    pub permissions: Arc<PermissionEngine>,
    pub secrets: Arc<Secrets>,
    pub sandboxes: SandboxManager,
    checkpoints: CheckpointManager,
    connection_queue: OnceLock<Arc<ConnectionQueue>>,
    relocated_variables: OnceLock<Vec<(OsString, OsString)>>,
}

/// The sandbox parameters that vary between commands.
#[derive(Clone)]
pub struct SandboxConfig {
    pub profile: Arc<SandboxProfile>,
    /// `untracked_paths` and `audits_reads` are passed to `CommandPolicy`.
    pub untracked_paths: PathSet,
    pub audits_reads: bool,
}

impl PartialEq for SandboxConfig {
    fn eq(&self, other: &SandboxConfig) -> bool {
        Arc::ptr_eq(&self.profile, &other.profile)
            && self.untracked_paths == other.untracked_paths
            && self.audits_reads == other.audits_reads
    }
}

impl CommandLauncher {
    pub fn new(
        config: ShellConfig,
        permissions: Arc<PermissionEngine>,
        secrets: Arc<Secrets>,
        checkpoints: CheckpointManager,
    ) -> CommandLauncher {
        CommandLauncher {
            config: Arc::new(config),
            permissions,
            secrets,
            sandboxes: SandboxManager::default(),
            checkpoints,
            connection_queue: OnceLock::new(),
            relocated_variables: OnceLock::new(),
        }
    }

    pub fn build_command(&self, program: &OsStr, sandbox_config: Option<SandboxConfig>) -> io::Result<ShellCommand> {
        let mut prepared = match sandbox_config {
            Some(sandbox_config) => self.build_sandboxed_command(program, sandbox_config)?,
            None => ShellCommand { command: Command::new(program), violations: None },
        };
        for (name, value) in &self.config.settings.env {
            prepared.command.set_default_env_variable(name, value);
        }
        self.relocate_variables(&mut prepared.command);
        self.secrets.remove_key_variables(&mut prepared.command);
        telemetry::disable_telemetry(&mut prepared.command);
        prepared.command.set_working_directory(&self.config.workspace.cwd).set_env_variables(NON_INTERACTIVE_ENV);
        Ok(prepared)
    }

    /// In a worktree, redirects the variables of `command` that refer to the original.
    pub fn relocate_variables(&self, command: &mut Command) {
        let ShellConfig { workspace, directories, .. } = &*self.config;
        for (name, value) in self.relocated_variables.get_or_init(|| list_relocated_variables(workspace, directories)) {
            command.set_env_variable(name, value);
        }
    }

    fn build_sandboxed_command(&self, program: &OsStr, sandbox_config: SandboxConfig) -> io::Result<ShellCommand> {
        let SandboxConfig { profile, untracked_paths, audits_reads } = sandbox_config;
        let audit_log = AuditLog::default();
        let connections =
            Arc::new(CommandConnectionPolicy::new(self.get_or_create_connection_queue()?.clone(), audit_log.clone()));
        let policy = CommandPolicy {
            untracked_paths,
            audits_reads,
            connection_policy: connections.clone(),
            audit_log: audit_log.clone(),
            temporary_files: self.checkpoints.temporary_files.clone(),
        };
        let mut command = self.sandboxes.build_command(program, &profile, policy)?;
        if profile.policy.kind != SandboxKind::Open {
            // Prevent `git status` from refreshing the index.
            command.set_env_variable("GIT_OPTIONAL_LOCKS", "0");
        }
        if profile.policy.kind != SandboxKind::ReadOnly && self.sandboxes.check_support(SandboxKind::Auto).is_ok() {
            self.checkpoints.write_logs.register_log(audit_log.clone());
        }
        let violations = ViolationReporter { profile, audit_log, connections, config: self.config.clone() };
        Ok(ShellCommand { command, violations: Some(Arc::new(violations)) })
    }

    fn get_or_create_connection_queue(&self) -> io::Result<&Arc<ConnectionQueue>> {
        if let Some(queue) = self.connection_queue.get() {
            return Ok(queue);
        }
        let queue = Arc::new(ConnectionQueue::new(self.permissions.clone())?);
        Ok(self.connection_queue.get_or_init(|| queue))
    }

    /// Returns the connection queue, or `None` if no sandboxed command has been built yet.
    pub fn get_connection_queue(&self) -> Option<&Arc<ConnectionQueue>> {
        self.connection_queue.get()
    }
}
