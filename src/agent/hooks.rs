//! Runs the user's hooks. Each hook receives one JSON line on stdin and signals failure with a non-zero exit status.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use super::authorization::{self, PendingCall};
use super::notices::NoticeEmitter;
use super::{Setup, tracked_call};
use crate::checkpoint::{Activity, ActivityKind};
use crate::config::settings::CommandLine;
use crate::context::{Error, ErrorKind, Event, Output, Result, ToolCall, text};
use crate::os::{self, ExitStatus};
use crate::permission::SandboxSupport;
use crate::tool::{Context, Need, Outcome, ToolEnv, writer};
use crate::{NAME, shell};

/// The timeout of a `CheckCommand`, which may run a full test suite.
const CHECK_TIMEOUT: Duration = Duration::from_secs(1800);
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);

/// The `event` field passed to the `notify` hook.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum NotifyEvent {
    Done,
    Error,
    Approval,
}

/// Runs the hooks of one session.
pub(super) struct HookRunner {
    tool_env: Arc<ToolEnv>,
    session_id: String,
    /// The threads of `notify` hooks, which run concurrently with the turn and are joined when the session ends.
    notify_threads: RefCell<Vec<JoinHandle<()>>>,
    notifies_turn_end: bool,
}

/// One invocation of a hook whose failure affects the turn.
struct HookInvocation {
    name: &'static str,
    /// The subject of messages about the hook, such as "beforeTool hook".
    label: String,
    /// The hook command, or its spawn error. A spawn error is treated as a hook failure, so that a misspelled command
    /// cannot disable a guard hook.
    command: Result<shell::ShellCommand>,
    /// The JSON for stdin, or `None` for empty input.
    payload: Option<Value>,
    timeout: Duration,
}

impl HookInvocation {
    fn new(name: &'static str, command: Result<shell::ShellCommand>, payload: Value, timeout: Duration) -> Self {
        HookInvocation { name, label: format!("{name} hook"), command, payload: Some(payload), timeout }
    }
}

/// A command that must pass before a turn ends.
#[derive(Clone, Copy)]
pub(super) enum CheckCommand<'a> {
    BeforeFinish(&'a CommandLine),
    Until(&'a str),
}

impl CheckCommand<'_> {
    pub fn get_name(self) -> &'static str {
        match self {
            CheckCommand::BeforeFinish(_) => "beforeFinish",
            CheckCommand::Until(_) => "until",
        }
    }
}

/// The result of one run of a hook or a `CheckCommand`.
pub(super) struct CheckRun {
    /// The redacted exit status and output, or `None` if the command passed.
    pub failure: Option<String>,
    pub written_paths: BTreeSet<PathBuf>,
}

impl HookRunner {
    pub fn new(tool_env: Arc<ToolEnv>, session_id: &str) -> HookRunner {
        HookRunner {
            tool_env,
            session_id: session_id.into(),
            notify_threads: RefCell::default(),
            notifies_turn_end: true,
        }
    }

    /// Stops the `notify` hook from running when a turn ends, for a session whose turn is part of another session's.
    pub fn mute_turn_notifications(&mut self) {
        self.notifies_turn_end = false;
    }

    pub fn get_session_id(&self) -> &str {
        &self.session_id
    }

    pub fn set_session_id(&mut self, session_id: &str) {
        self.session_id = session_id.into();
    }

    /// Runs the `beforeTool` hook for `call`, and returns its failure message, if any.
    pub fn run_before_tool_hook(
        &self,
        call: &ToolCall,
        arguments: &Value,
        context: &Context,
    ) -> Result<Option<String>> {
        let settings = self.tool_env.get_settings();
        let Some(hook) = &settings.hooks.before_tool else { return Ok(None) };
        let command = self.tool_env.shell.build_configured_command(hook, None);
        let payload = json!({"tool": call.name, "arguments": arguments});
        let invocation = HookInvocation::new("beforeTool", command, payload, settings.timeouts.command);
        Ok(self.run_tracked_hook(invocation, context)?.failure)
    }

    /// Runs the `afterEdit` hook, and appends its file changes and failure message to `outcome`.
    pub fn run_after_edit_hook(&self, outcome: &mut Outcome, context: &Context) {
        let settings = self.tool_env.get_settings();
        let (Some(hook), Some(first_path)) = (&settings.hooks.after_edit, outcome.written_paths.first()) else {
            return;
        };
        if !self
            .authorize_hook("afterEdit", &hook.to_string(), &self.tool_env.project.directory, context)
            .unwrap_or(false)
        {
            return;
        }
        let mut command = self
            .tool_env
            .shell
            .build_configured_command(hook, Some(self.tool_env.permissions.select_hook_sandbox(&*self.tool_env.shell)));
        if let Ok(command) = &mut command {
            command.command.set_env_variable(format!("{}_FILE", NAME.to_uppercase()), first_path);
        }
        let name = "the afterEdit hook";
        let activity = self.build_activity(ActivityKind::Formatter, name, &command);
        let Ok(mut capture) = context.journal.begin_capture(activity) else { return };
        capture.include_files(&outcome.written_paths);
        let read_fingerprints =
            || outcome.written_paths.iter().map(|path| writer::read_file_fingerprint(path)).collect::<Vec<_>>();
        let unchanged_files = context.read_tracker.list_unchanged_files();
        let before = read_fingerprints();
        let files: Vec<_> = outcome.written_paths.iter().map(|path| path.to_string_lossy()).collect();
        let payload = json!({"files": files});
        let hook_failure =
            self.run_hook(HookInvocation::new("afterEdit", command, payload, settings.timeouts.command), context);
        let after = read_fingerprints();
        // Read the fingerprints before the capture ends, so that the capture includes every change reflected in the
        // fingerprints.
        let mut changed_files: Vec<_> = unchanged_files
            .iter()
            .filter_map(|previous| {
                writer::read_file_fingerprint(previous.path.as_ref()).filter(|current| current != previous)
            })
            .collect();
        let changes = tracked_call::finish_capture(capture, name, context);
        for ((path, before), after) in outcome.written_paths.iter().zip(before).zip(after) {
            if before != after {
                let display_path = self.tool_env.workspace.format_display_path(path);
                outcome.content += &if changes.is_attributed(path) {
                    format!("\nThe afterEdit hook then rewrote {display_path}.")
                } else {
                    format!("\n{display_path} then changed again, by the afterEdit hook or by the user.")
                };
            }
        }
        // A file changed only by the hook remains marked as read. A file that the user may have changed must be read
        // again.
        changed_files.retain(|current| changes.is_attributed(current.path.as_ref()));
        outcome.read_files.extend(changed_files);
        if let Ok(Some(hook_failure)) = hook_failure {
            outcome.content += &format!("\n{hook_failure}");
        }
    }

    /// Runs `check` in the hook sandbox. Returns `None` if it required approval and was refused.
    pub fn run_check(
        &self,
        check: CheckCommand,
        edited_files: &BTreeSet<String>,
        context: &Context,
    ) -> Result<Option<CheckRun>> {
        let ToolEnv { shell, permissions, project, workspace, secrets, .. } = &*self.tool_env;
        let (line, directory) = match check {
            CheckCommand::BeforeFinish(hook) => (hook.to_string(), &project.directory),
            CheckCommand::Until(line) => (line.to_owned(), &workspace.cwd),
        };
        let name = check.get_name();
        if !self.authorize_hook(name, &line, directory, context)? {
            return Ok(None);
        }
        let mut status = format!("checking: {line}");
        secrets.redact_text(&mut status);
        context.output.emit(Event::new_status(status));
        let sandbox = Some(permissions.select_hook_sandbox(&**shell));
        let invocation = match check {
            CheckCommand::BeforeFinish(hook) => {
                let command = shell.build_configured_command(hook, sandbox);
                HookInvocation::new(name, command, json!({"files": edited_files}), CHECK_TIMEOUT)
            }
            CheckCommand::Until(line) => {
                let command = shell.build_command(line, sandbox, directory.clone());
                HookInvocation { name, label: "check".into(), command, payload: None, timeout: CHECK_TIMEOUT }
            }
        };
        let run = self.run_tracked_hook(invocation, context)?;
        if let Some(failure) = &run.failure {
            context.output.emit(Event::new_status(text::truncate_line(failure, 200)));
        }
        Ok(Some(run))
    }

    /// Starts the `notify` hook, if configured, on a background thread.
    pub fn send_notification(&self, event: NotifyEvent, message: &str) {
        let settings = self.tool_env.get_settings();
        let is_enabled = self.notifies_turn_end || matches!(event, NotifyEvent::Approval);
        let Some(hook) = settings.hooks.notify.as_ref().filter(|_| is_enabled) else { return };
        let Ok(command) = self.tool_env.shell.build_configured_command(hook, None) else { return };
        let input = self.serialize_hook_input("notify", json!({"event": event, "message": message}));
        let mut notify_threads = self.notify_threads.borrow_mut();
        notify_threads.retain(|thread| !thread.is_finished());
        notify_threads.push(std::thread::spawn(move || {
            let start_time = Instant::now();
            let result = shell::run_discarding_output(command.command, &input, NOTIFY_TIMEOUT);
            log_hook_result("notify", start_time, result.as_ref());
        }));
    }

    /// Takes over the running `notify` hooks of `other`, so that dropping `other` does not wait for them.
    pub fn adopt_notify_threads(&self, other: &HookRunner) {
        self.notify_threads.borrow_mut().extend(other.notify_threads.take());
    }

    /// Warns if a script covered by project trust has changed, because the next run would skip the project's hooks.
    pub fn warn_if_trust_invalidated(&self, setup: &Setup, notices: &NoticeEmitter, output: &dyn Output) {
        if !setup.trusted || setup.options.trust {
            return;
        }
        if let Some(path) =
            self.tool_env.shell.iter_changed_scripts().find(|path| setup.project.is_covered_by_trust(path))
        {
            let path = setup.workspace.format_display_path(path);
            let notice = format!("{path} has changed, so from the next run this project needs `{NAME} trust` again");
            notices.emit_notice_once(notice, output);
        }
    }

    /// Authorizes a hook that may execute model-generated code, such as a build script or test, and returns whether the
    /// hook may run. The hook runs in the sandbox; without a sandbox, the hook requires the same approval as an
    /// unsandboxed command.
    fn authorize_hook(&self, name: &str, line: &str, directory: &Path, context: &Context) -> Result<bool> {
        if !self.tool_env.permissions.is_path_policy_enforced()
            || self.tool_env.shell.check_enforceable(shell::SandboxKind::Open).is_ok()
        {
            return Ok(true);
        }
        let arguments = json!({"command": line});
        let call = ToolCall { id: name.into(), name: format!("{name} hook"), arguments: arguments.to_string() };
        let needs = [Need::Command { line: line.into(), cwd: directory.into(), unsandboxed: false }];
        match authorization::authorize_call(
            &PendingCall { call: &call, tool: None, arguments: &arguments, needs: &needs },
            self,
            context,
        ) {
            Ok(()) => Ok(true),
            Err(error) if error.kind == ErrorKind::Refused => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn serialize_hook_input(&self, hook: &str, mut payload: Value) -> Vec<u8> {
        payload["hook"] = hook.into();
        payload["session"] = self.session_id.as_str().into();
        payload["cwd"] = self.tool_env.workspace.cwd.to_string_lossy().into();
        format!("{payload}\n").into_bytes()
    }

    fn build_activity(&self, kind: ActivityKind, name: &str, command: &Result<shell::ShellCommand>) -> Activity {
        let is_sandboxed = command.as_ref().is_ok_and(|command| command.violations.is_some());
        Activity { kind, name: name.into(), is_supervised: is_sandboxed && self.tool_env.shell.can_audit_writes() }
    }

    /// Calls `run_hook` inside a change capture, so that the hook's file changes can be undone.
    fn run_tracked_hook(&self, invocation: HookInvocation, context: &Context) -> Result<CheckRun> {
        let name = format!("the {}", invocation.label);
        let capture =
            context.journal.begin_capture(self.build_activity(ActivityKind::Command, &name, &invocation.command))?;
        let hook_failure = self.run_hook(invocation, context);
        let changes = tracked_call::finish_capture(capture, &name, context);
        Ok(CheckRun { failure: hook_failure?, written_paths: changes.iter_paths().map(Path::to_owned).collect() })
    }

    /// Runs `invocation`, and returns the redacted output if the hook fails.
    fn run_hook(&self, invocation: HookInvocation, context: &Context) -> Result<Option<String>> {
        let input =
            invocation.payload.map(|payload| self.serialize_hook_input(invocation.name, payload)).unwrap_or_default();
        let start_time = Instant::now();
        let result = invocation.command.and_then(|command| {
            command.capture_output(
                &input,
                invocation.timeout,
                context.start_capture(context.get_output_limit() / 2),
                context.get_call_scope(),
            )
        });
        log_hook_result(invocation.name, start_time, result.as_ref().map(|(exit_status, _)| exit_status));
        let failure_text = match result {
            Ok((ExitStatus::Exited(0), _)) => return Ok(None),
            Ok((exit_status, output)) => format!("({exit_status}): {}", output.trim()),
            Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
            Err(error) => format!("({error})"),
        };
        Ok(Some(format!("The {} failed {}", invocation.label, failure_text.trim_end_matches([':', ' ']))))
    }
}

pub(super) fn log_hook_result(name: &str, start_time: Instant, result: Result<&ExitStatus, &Error>) {
    let elapsed_ms = start_time.elapsed().as_millis();
    match result {
        Ok(exit_status) => log::debug!("hook: name={name} elapsed_ms={elapsed_ms} result={exit_status}"),
        Err(error) => log::debug!("hook: name={name} elapsed_ms={elapsed_ms} error={error}"),
    }
}

impl Drop for HookRunner {
    fn drop(&mut self) {
        if os::check_cancellation().is_ok() {
            for thread in self.notify_threads.take() {
                let _ = thread.join();
            }
        }
    }
}
