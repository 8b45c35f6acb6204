//! Authorizes a tool call: evaluates the rules, runs the guard hooks, then prompts the user if required.

use serde_json::Value;

use super::hooks::HookRunner;
use crate::context::{ApprovalRequest, Error, ErrorKind, Refusal, Result, ToolCall};
use crate::os;
use crate::permission::{ApprovalReason, Decision, Rejection, Verdict};
use crate::sandbox::SandboxKind;
use crate::tool::{Context, Need, Tool, ToolEnv};

/// An action awaiting authorization: a tool call, the read of an `@` mention, or an unsandboxed hook.
pub(super) struct PendingCall<'a> {
    pub call: &'a ToolCall,
    /// The tool that computes the file change preview for the approval request.
    pub tool: Option<&'a dyn Tool>,
    pub arguments: &'a Value,
    pub needs: &'a [Need],
}

/// Authorizes `pending`. A denial returns an `ErrorKind::Refused` error whose message is sent to the model.
pub(super) fn authorize_call(pending: &PendingCall, hooks: &HookRunner, context: &Context) -> Result<()> {
    authorize_and_select_sandbox(pending, hooks, context)?;
    Ok(())
}

/// Authorizes `pending` like `authorize_call`, and returns the sandbox for its command.
pub(super) fn authorize_and_select_sandbox(
    pending: &PendingCall,
    hooks: &HookRunner,
    context: &Context,
) -> Result<Option<SandboxKind>> {
    let tool_env = context.tool_env;
    let (permissions, call) = (&tool_env.permissions, pending.call);
    let refuse = |reason: String, missing_flags: Option<String>| {
        let message = format!("Refused: {}.", reason.trim_end_matches('.'));
        permissions.record_refusal(Refusal {
            tool: call.name.clone(),
            subject: call.summarize_arguments(),
            reason,
            missing_flags,
        });
        Err(Error::new(ErrorKind::Refused, message))
    };
    let Decision { mut verdict, sandbox, .. } = permissions.evaluate_call(&call.name, pending.needs, &*tool_env.shell);
    if !matches!(verdict, Verdict::Deny(_)) {
        super::claude_hooks::apply_tool_hooks(pending, hooks.get_session_id(), &mut verdict, context)?;
    }
    permissions.log_verdict(&call.id, &call.name, &verdict);
    if let Verdict::Deny(reason) = verdict {
        return refuse(reason, None);
    }
    if let Some(reason) = hooks.run_before_tool_hook(call, pending.arguments, context)? {
        return refuse(reason, None);
    }
    if let Verdict::Prompt(approval_reason) = verdict {
        let request = build_approval_request(pending, &approval_reason, context)?;
        if pending.needs.iter().any(|need| matches!(need, Need::Command { .. })) {
            tool_env.checkpoints.start_preload();
        }
        if let Some(Rejection { reason, required_flags: missing_flags }) =
            permissions.request_approval(&request, &approval_reason, context.output)?
        {
            return refuse(reason, missing_flags);
        }
    }
    for need in pending.needs {
        match need {
            Need::Read(path) | Need::List(path) => tool_env.secrets.track_path(path),
            Need::Command { line, cwd, .. } => tool_env.secrets.track_command_operands(line, cwd),
            _ => {}
        }
        // A listing has no file content, so it does not wait for a scan of the whole workspace.
        if !matches!(need, Need::List(_) | Need::Write(_) | Need::Command { .. }) {
            tool_env.secrets.request_scan();
        }
    }
    Ok(sandbox)
}

fn build_approval_request(
    pending: &PendingCall,
    approval_reason: &ApprovalReason,
    context: &Context,
) -> Result<ApprovalRequest> {
    let tool_env = context.tool_env;
    let changes = match pending.tool {
        Some(tool) => tool.preview_changes(pending.arguments, context),
        None => Ok(Vec::new()),
    };
    // Reject an invalid edit without an approval prompt, unless the error message could contain content from a secret
    // file.
    let is_secret =
        pending.needs.iter().any(|need| matches!(need, Need::Read(path) if !tool_env.permissions.can_read(path)));
    let changes = if is_secret { changes.unwrap_or_default() } else { changes? };
    Ok(ApprovalRequest {
        diffs: changes.iter().map(|change| change.to_diff(&tool_env.workspace)).collect(),
        level: tool_env.permissions.suggest_permission_level(approval_reason, &*tool_env.shell),
        ..approval_reason.to_request(&pending.call.id, &pending.call.name, format_approval_subject(pending, tool_env))
    })
}

/// Formats `ApprovalRequest::subject` from the full command or the resolved paths, falling back to all arguments.
fn format_approval_subject(pending: &PendingCall, tool_env: &ToolEnv) -> String {
    let describe = |need: &Need| match need {
        Need::Command { line, cwd, .. } if *cwd == tool_env.workspace.cwd => line.clone(),
        Need::Command { line, cwd, .. } => {
            let directory = tool_env.workspace.format_display_path(&os::file::resolve_path(cwd));
            format!("cd {} && {line}", shlex::try_quote(&directory).unwrap_or_default())
        }
        Need::WebSearch(query) => query.clone(),
        Need::Read(path) | Need::List(path) | Need::Write(path) => {
            tool_env.workspace.format_display_path(&os::file::resolve_path(path))
        }
        Need::Host(host) => host.to_string(),
        _ => pending.arguments.to_string(),
    };
    let mut parts: Vec<_> = pending.needs.iter().map(describe).collect();
    parts.dedup();
    parts.join(", ")
}
