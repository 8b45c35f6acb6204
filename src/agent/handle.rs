//! The operations that front ends perform on a session's shared state.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Session, Setup, SlashDefinition};
use crate::auth::oauth::Browser;
use crate::checkpoint::{DiffReport, DiffRequest};
use crate::config::{AppDirectories, Settings, Workspace};
use crate::context::{Level, Result};
use crate::extension::instructions::{self, Instructions};
use crate::extension::library::DefinitionRegistry;
use crate::permission::ListedRule;
use crate::shell::tasks::{Actor, TaskInfo};
use crate::store::Redactor;
use crate::tool::ToolEnv;

/// A cloneable, thread-safe handle to a session's permissions, tasks, definitions and MCP servers. The handle remains
/// usable while a turn borrows the [`Session`]. Secrets are redacted from task output and diffs.
#[derive(Clone)]
pub struct SessionHandle(Arc<ToolEnv>);

impl Session {
    /// Returns a handle that remains valid after the session is switched or forked. After it moves to a worktree,
    /// only the permission level remains shared.
    pub(crate) fn handle(&self) -> SessionHandle {
        SessionHandle(self.tool_env.clone())
    }

    /// Sets whether turns wait for a provider outage or a usage limit to end instead of failing. Returns the previous
    /// value.
    pub fn set_unattended(&self, is_unattended: bool) -> bool {
        self.handle().set_unattended(is_unattended)
    }
}

/// Configuration and definitions.
impl SessionHandle {
    /// Creates a handle without opening a session, for commands such as `hame doctor`. Fails on an invalid rule.
    pub fn from_setup(setup: &Arc<Setup>) -> Result<SessionHandle> {
        setup.create_tool_env().map(SessionHandle)
    }

    pub fn directories(&self) -> &AppDirectories {
        &self.0.directories
    }

    pub fn workspace(&self) -> &Workspace {
        &self.0.workspace
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.0.get_settings()
    }

    /// Sets whether the session is unattended, and returns the previous value. An unattended session, including its
    /// sub-agents, retries a provider outage until it ends and waits for a usage limit to reset, bounded only by
    /// `maxRetries`. The value is read at each retry.
    pub fn set_unattended(&self, is_unattended: bool) -> bool {
        self.0.unattended.swap(is_unattended, Ordering::Relaxed)
    }

    /// Expands `~` in `path` and resolves a relative path against the working directory. Symlinks are not resolved.
    pub fn expand_path(&self, path: &str) -> PathBuf {
        self.0.locate(path)
    }

    pub fn get_skill_registry(&self) -> &DefinitionRegistry {
        self.0.get_skills()
    }

    pub fn get_prompt_registry(&self) -> &DefinitionRegistry {
        self.0.get_prompts()
    }

    pub fn get_agent_roles(&self) -> &DefinitionRegistry {
        self.0.get_agents()
    }

    /// Returns the prompt or skill that `/name` invokes.
    pub fn find_definition(&self, name: &str) -> Option<SlashDefinition<'_>> {
        SlashDefinition::find_by_name(name, &self.0)
    }

    pub fn load_instructions(&self) -> Instructions {
        instructions::load_instructions(&self.0.get_definition_sources())
    }

    pub(crate) fn scan_secret_files(&self) {
        self.0.secrets.scan_workspace();
    }

    pub(crate) fn get_redactor(&self) -> &dyn Redactor {
        &*self.0.secrets
    }

    /// Reports the changes recorded by checkpoints for `session_id`, or returns `None` if the read would block.
    pub fn read_recorded_diff(&self, session_id: &str, request: &DiffRequest) -> Option<Result<DiffReport>> {
        let mut report = self.0.checkpoints.try_compute_recorded_diff(session_id, request)?;
        if let Ok(report) = &mut report {
            report.redact_secrets(&self.0.secrets);
        }
        Some(report)
    }

    /// Resolves the typed `path` without following a symlink in its last component.
    pub fn locate_entry(&self, path: &str) -> std::path::PathBuf {
        self.0.locate_entry(path)
    }
}

/// Permissions and the sandbox.
impl SessionHandle {
    /// Returns the permission level in effect, which is `Level::Safe` during `/plan`.
    pub fn get_permission_level(&self) -> Level {
        self.0.permissions.get_level()
    }

    /// Returns the permission level stored with the session, ignoring the overrides from `/plan` and
    /// `HAME_OS_SANDBOX=none`.
    pub fn get_stored_permission_level(&self) -> Level {
        self.0.permissions.session_level.get_level_to_store()
    }

    /// Sets the permission level for subsequent tool calls to `level`, and returns the effective level.
    pub fn set_permission_level(&self, level: Level) -> Level {
        self.0.permissions.set_level(level)
    }

    /// Returns whether `HAME_OS_SANDBOX=none` forces the safe level.
    pub fn is_level_locked(&self) -> bool {
        self.0.permissions.is_locked()
    }

    /// Returns whether the session's stored permission level is more restrictive than the run's initial level.
    pub fn is_level_restricted(&self) -> bool {
        self.0.permissions.session_level.is_capped_by_stored_level()
    }

    pub fn list_permission_rules(&self) -> Vec<ListedRule> {
        self.0.permissions.rules.list_rules()
    }

    pub fn remove_allow_rule(&self, rule: &str) -> Result<()> {
        self.0.permissions.rules.remove_allow_rule(rule)
    }

    pub fn get_shell_path(&self) -> &Path {
        self.0.shell.get_program()
    }

    /// Returns (label, description) pairs for the sandboxes that the host enforces.
    pub fn describe_sandboxes(&self) -> Vec<(&'static str, String)> {
        self.0.shell.describe_sandboxes()
    }
}

/// Background tasks.
impl SessionHandle {
    pub fn list_tasks(&self) -> Vec<TaskInfo> {
        self.0.tasks.list_tasks()
    }

    pub fn count_running_tasks(&self) -> usize {
        self.0.tasks.count_running_tasks()
    }

    /// Returns the task's state and up to `max_bytes` of its output.
    pub fn read_task_output(&self, task_id: usize, max_bytes: usize) -> Result<(TaskInfo, String)> {
        self.0.tasks.read_output(task_id, max_bytes, Actor::User, &self.0.secrets)
    }

    /// Blocks until the task exits or the thread is cancelled.
    pub fn wait_for_task(&self, task_id: usize) -> Result<()> {
        self.0.tasks.wait_for_exit(task_id, None)
    }

    /// Kills the task, waits for its exit, and returns its final state.
    pub fn kill_task(&self, task_id: usize) -> Result<TaskInfo> {
        self.0.tasks.kill_task(task_id)?;
        Ok(self.0.tasks.read_output(task_id, 0, Actor::User, &self.0.secrets)?.0)
    }

    /// Returns the tasks whose exit has not been reported to the user yet.
    pub fn take_exited_tasks(&self) -> Vec<TaskInfo> {
        self.0.tasks.take_exited_tasks(Actor::User)
    }

    /// Returns a file descriptor that becomes readable when a task exits and is reset by `take_exited_tasks`.
    pub fn get_task_exit_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.tasks.get_exit_fd()
    }

    /// Consumes a pending wakeup. Returns `true` once per task exit that should start a turn in an idle session.
    pub fn take_task_wakeup(&self) -> bool {
        self.0.tasks.take_wakeup()
    }

    pub fn has_foreground_command(&self) -> bool {
        self.0.tasks.has_foreground_command()
    }

    /// Converts the running foreground commands to background tasks. Returns `false` if no foreground command is
    /// running.
    pub fn move_commands_to_background(&self) -> bool {
        self.0.tasks.move_foreground_to_background()
    }
}

/// MCP servers.
impl SessionHandle {
    /// Returns the name and state of each MCP server, without starting any server.
    pub fn list_mcp_states(&self) -> Vec<(String, String)> {
        self.0.mcp.list_server_statuses()
    }

    /// Returns a message for each server whose settings are invalid.
    pub fn list_mcp_config_errors(&self) -> Vec<String> {
        self.0.mcp.find_config_errors()
    }

    /// Returns the names of the enabled HTTP servers.
    pub fn list_remote_mcp_servers(&self) -> impl Iterator<Item = &str> {
        self.0.mcp.iter_remote_server_names()
    }

    /// Runs the OAuth flow for `server_name`, and returns the server's tool count.
    pub fn sign_in_to_mcp_server(&self, server_name: &str, browser: &dyn Browser) -> Result<usize> {
        self.0.mcp.sign_in_to_server(server_name, browser)
    }
}
