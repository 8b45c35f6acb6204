//! Takes workspace snapshots before and after a tool call, so that the call's file changes can be undone.

use crate::checkpoint::{Activity, ActivityKind, CapturedChanges, ChangeCapture};
use crate::context::{Event, Result, ToolCall, ToolKind, text};
use crate::sandbox::SandboxKind;
use crate::tool::{Context, Need, Outcome};

/// A tool call that may modify files without declaring their paths.
#[derive(Clone)]
pub(super) struct TrackedCall {
    /// The display name of the call.
    name: String,
    /// Whether the call runs a custom tool or an MCP server, whose effects may be outside the workspace.
    has_external_effects: bool,
    /// Whether the call runs entirely as a sandboxed command.
    is_sandboxed: bool,
}

impl TrackedCall {
    /// Returns `None` if `call` is read-only or records its own changes, as edits and sub-agents do. A background task
    /// has a separate capture.
    pub fn from_call(
        call: &ToolCall,
        kind: ToolKind,
        needs: &[Need],
        sandbox: Option<SandboxKind>,
    ) -> Option<TrackedCall> {
        let runs_command =
            sandbox != Some(SandboxKind::ReadOnly) && needs.iter().any(|need| matches!(need, Need::Command { .. }));
        let has_external_effects =
            needs.iter().any(|need| matches!(need, Need::Use { read_only: false, .. } | Need::CustomTool));
        if kind == ToolKind::Agent || !(runs_command || has_external_effects) {
            return None;
        }
        let name = format!("{} {}", call.name, text::truncate_line(&call.summarize_arguments(), 60)).trim_end().into();
        let uses_server = needs.iter().any(|need| matches!(need, Need::Use { .. }));
        let is_sandboxed = sandbox.is_some() && !uses_server;
        Some(TrackedCall { name, has_external_effects: has_external_effects && !runs_command, is_sandboxed })
    }

    pub fn run_with_change_tracking(
        &self,
        context: &Context,
        call: impl FnOnce() -> Result<Outcome>,
    ) -> Result<Outcome> {
        let tasks = &context.tool_env.tasks;
        let previous_task_count = tasks.list_tasks().len();
        let is_supervised = self.is_sandboxed && context.tool_env.shell.can_audit_writes();
        let capture = context.journal.begin_capture(Activity {
            kind: ActivityKind::Command,
            name: self.name.clone(),
            is_supervised,
        })?;
        let mut outcome = call();
        for task in tasks.list_tasks().into_iter().skip(previous_task_count).filter(|task| task.exit_status.is_none()) {
            tasks.attach_change_capture(task.id, capture.begin_task_capture(format!("task {}", task.id)));
        }
        let changes = finish_capture(capture, &self.name, context);
        if self.has_external_effects && changes.error_message.is_none() {
            context
                .journal
                .record_untracked_activity(&self.name, "only what it did to the workspace's files is covered");
        }
        if let Ok(outcome) = &mut outcome {
            outcome.changed_file_count = changes.file_count;
        }
        outcome
    }
}

/// Ends `capture` and scans the changed files for secrets. Must be called before the command's output is redacted.
pub(super) fn finish_capture(capture: ChangeCapture, name: &str, context: &Context) -> CapturedChanges {
    let changes = capture.finish_capture();
    context.tool_env.secrets.track_files(changes.iter_paths());
    if let Some(reason) = &changes.error_message {
        context.output.emit(Event::new_status(format!("what {name} changed cannot be undone: {reason}")));
    }
    changes
}
