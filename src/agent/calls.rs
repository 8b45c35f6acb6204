//! Authorizes and runs the tool calls of a reply. Every call gets exactly one result, in order, even on failure.

use std::sync::Arc;

use serde_json::Value;

use super::authorization::{self, PendingCall};
use super::tool_registry::ResolvedCall;
use super::tracked_call::TrackedCall;
use super::{Session, parallel};
use crate::context::{
    CallStatus, Error, ErrorKind, Event, Message, Output, Refusal, Result, ToolCall, ToolKind, ToolSpec, text,
};
use crate::os;

use crate::sandbox::SandboxKind;
use crate::store::Redact;
use crate::tool::output_budget::{self, OutputBudget};
use crate::tool::{Context, Need, Outcome, Tool, ToolEnv, writer};

/// The number of bytes by which a result may exceed the output limit without being truncated. Built-in tools append a
/// notice after truncating their output.
const TRUNCATION_NOTICE_BYTES: usize = 2500;

/// A tool call that has passed authorization.
#[derive(Clone)]
pub(super) struct AuthorizedCall {
    sandbox: Option<SandboxKind>,
    tool: Arc<dyn Tool>,
    arguments: Value,
    /// The maximum output size of this call, in bytes, allocated from the per-reply limit.
    max_output_bytes: usize,
    tracked: Option<TrackedCall>,
}

/// A tool call from the model, with the result of resolving its tool.
struct RequestedCall {
    /// The tool call, with the canonical tool name and normalized arguments if tool resolution succeeded.
    call: ToolCall,
    resolved: Result<ResolvedCall>,
    /// The number of user denials at the time the model's reply was received.
    denial_count: usize,
}

impl RequestedCall {
    fn new(session: &Session, raw_call: &ToolCall, offered_tools: Option<&[Arc<ToolSpec>]>) -> RequestedCall {
        let resolved = session.tools.resolve_call(raw_call, offered_tools);
        let mut call = raw_call.clone();
        if let Ok(ResolvedCall { registered, arguments }) = &resolved {
            call.name = registered.spec.name.clone();
            if let Ok(arguments) = arguments {
                call.arguments = arguments.to_string();
            }
        }
        RequestedCall { call, resolved, denial_count: session.tool_env.permissions.get_decline_count() }
    }

    fn get_tool_kind(&self) -> ToolKind {
        self.resolved.as_ref().map_or(ToolKind::Other, |resolved| resolved.registered.tool.kind())
    }

    fn is_concurrent(&self) -> bool {
        self.resolved.as_ref().is_ok_and(|resolved| resolved.registered.tool.is_concurrent())
    }

    fn is_polling_call(&self, tool_env: &ToolEnv) -> bool {
        match &self.resolved {
            Ok(ResolvedCall { registered, arguments: Ok(arguments) }) => {
                registered.tool.is_polling(arguments, tool_env)
            }
            _ => false,
        }
    }

    /// Returns whether the call is a built-in read or search, which is idempotent and inexpensive to retry.
    fn is_cheap_to_retry(&self) -> bool {
        self.get_tool_kind().is_read_only()
            && self.resolved.as_ref().is_ok_and(|resolved| resolved.registered.is_built_in)
    }
}

/// Metadata about one round of tool calls.
pub(super) struct RoundSummary {
    /// Whether any call waited for a background task.
    pub waited_for_task: bool,
}

/// Runs `calls`, the tool calls of the latest reply, and appends their results to the history.
pub(super) fn run_tool_calls(session: &mut Session, calls: &[ToolCall], output: &dyn Output) -> Result<RoundSummary> {
    let offered_tools = session.history.log.conversation().prefix.as_ref().map_or(&[][..], |prefix| &prefix.tools);
    let calls: Vec<RequestedCall> =
        calls.iter().map(|call| RequestedCall::new(session, call, Some(offered_tools))).collect();
    let mut output_budget = create_output_budget(session, calls.len());
    let waited_for_task = calls.iter().any(|requested| requested.is_polling_call(&session.tool_env));
    let mut embedded_commands = Vec::new();
    for batch in calls.chunk_by(|a, b| a.is_concurrent() && b.is_concurrent()) {
        if os::check_cancellation().is_err() {
            for requested in batch {
                session
                    .history
                    .append_message(Message::tool_error(&requested.call.id, "Not run: the turn was interrupted."))?;
            }
            continue;
        }
        let (outcomes, max_output_bytes) =
            run_call_batch(session, batch, output_budget.compute_budget_bytes(batch.len()), output)?;
        for (RequestedCall { call, .. }, outcome) in batch.iter().zip(outcomes) {
            if let Ok(outcome) = &outcome {
                embedded_commands.extend(outcome.commands.iter().cloned());
            }
            let result = finalize_call(session, call, outcome, max_output_bytes, output);
            output_budget.record_result(result.content.len());
            let end_event = Event::from_tool_result(&call.name, &result);
            let append_result = session.history.append_message(result);
            output.emit(end_event);
            append_result?;
        }
    }
    os::check_cancellation()?;
    run_embedded_commands(session, &embedded_commands, output)?;
    Ok(RoundSummary { waited_for_task })
}

/// Runs the `` !`commands` `` of a prompt or skill as `bash` tool calls, and appends their output as a note.
pub(super) fn run_embedded_commands(session: &mut Session, commands: &[String], output: &dyn Output) -> Result<()> {
    if commands.is_empty() {
        return Ok(());
    }
    let mut output_budget = create_output_budget(session, commands.len());
    let mut note = "The output of those commands:".to_owned();
    for command in commands {
        let arguments = serde_json::json!({"command": command}).to_string();
        let call = ToolCall { id: format!("embedded-{}", os::generate_random_hex(6)), name: "bash".into(), arguments };
        let (mut outcomes, max_output_bytes) = run_call_batch(
            session,
            &[RequestedCall::new(session, &call, None)],
            output_budget.compute_budget_bytes(1),
            output,
        )?;
        let result = finalize_call(session, &call, outcomes.remove(0), max_output_bytes, output);
        output_budget.record_result(result.content.len());
        output.emit(Event::from_tool_result(&call.name, &result));
        os::check_cancellation()?;
        note += &format!("\n\n!`{command}`\n{}", result.content);
    }
    session.history.append_message(Message::note(note))
}

/// Creates the total output limit, in bytes, for `call_count` results. The results must fit in the history that
/// compaction retains.
fn create_output_budget(session: &Session, call_count: usize) -> OutputBudget {
    let window_tokens = session.tool_env.get_context_window(session.model.get_current_model().ok());
    OutputBudget::new(window_tokens / 4 * 3, call_count)
}

/// Authorizes all calls in the batch, then runs them, concurrently if there are several. Returns the outcomes and the
/// per-result byte limit that keeps the total within `budget_bytes`.
fn run_call_batch(
    session: &Session,
    batch: &[RequestedCall],
    budget_bytes: usize,
    output: &dyn Output,
) -> Result<(Vec<Result<Outcome>>, usize)> {
    let journal = session.get_journal();
    let build_context = |call_id| session.build_tool_context(call_id, &journal, output);
    let mut authorized = Vec::new();
    for requested in batch {
        let call_id = requested.call.id.as_str();
        // Most results are small, so the first attempt of a retryable read uses all of `budget_bytes` as its output
        // limit.
        let max_output_bytes = if requested.is_cheap_to_retry() { budget_bytes } else { budget_bytes / batch.len() };
        let context = Context { budget_bytes: max_output_bytes, ..build_context(call_id) };
        authorized.push((call_id, authorize_requested_call(session, requested, &context)));
    }
    if batch.len() == 1 && !batch[0].is_concurrent() {
        let (call_id, authorized) = authorized.remove(0);
        return Ok((vec![execute_call(authorized, &build_context(call_id))], budget_bytes));
    }
    let mut outcomes = parallel::run_calls_concurrently(authorized.clone(), &build_context(&batch[0].call.id))?;
    let get_content_len = |outcome: &Result<Outcome>| outcome.as_ref().map_or(0, |outcome| outcome.content.len());
    let max_output_bytes =
        output_budget::find_truncation_size(outcomes.iter().map(get_content_len).collect(), budget_bytes)
            .unwrap_or(budget_bytes);
    for (index, (call_id, authorized)) in authorized.into_iter().enumerate() {
        // Retry an oversized read with the per-result limit, so that the tool truncates the output and reports the
        // omitted range.
        if batch.len() > 1 && batch[index].is_cheap_to_retry() && get_content_len(&outcomes[index]) > max_output_bytes {
            let limited_call = authorized.map(|authorized| AuthorizedCall { max_output_bytes, ..authorized });
            outcomes[index] = execute_call(limited_call, &build_context(call_id));
        }
    }
    Ok((outcomes, max_output_bytes))
}

/// Runs `call` outside a turn, for `hame tool`.
pub(super) fn run_direct_call(
    session: &mut Session,
    call: &ToolCall,
    output: &dyn Output,
) -> Result<(Message, Option<Refusal>)> {
    let requested = RequestedCall::new(session, call, None);
    if let Err(error) = &requested.resolved {
        return Err(Error::usage(&error.message));
    }
    let call = &requested.call;
    // Append a log entry before running the call: the checkpoint journal requires a stored session.
    session.history.append_message(Message::note(format!("The user called {} directly.", call.name)))?;
    if let Some(path) = call.parse_arguments()["path"].as_str() {
        // Mark the file as read: a direct caller is exempt from the read-before-write check.
        let fingerprint = writer::read_file_fingerprint(&os::file::resolve_path(&session.tool_env.locate(path)));
        session.history.reads.record_reads(fingerprint.as_slice());
    }
    let journal = session.get_journal();
    let context = session.build_tool_context(&call.id, &journal, output);
    let outcome = execute_call(authorize_requested_call(session, &requested, &context), &context);
    let result = finalize_call(session, call, outcome, usize::MAX, output);
    os::check_cancellation()?;
    Ok((result, session.tool_env.permissions.take_refusals().pop()))
}

fn authorize_requested_call(session: &Session, requested: &RequestedCall, context: &Context) -> Result<AuthorizedCall> {
    let call = &requested.call;
    context.output.emit(Event::from_tool_call(call, requested.get_tool_kind()));
    session.wait_for_worktree(context.output)?;
    let ResolvedCall { registered, arguments } = requested.resolved.as_ref().map_err(Error::clone)?;
    let arguments = arguments.clone()?;
    let needs = registered.tool.needs(&arguments, context)?;
    if matches!(needs.first(), Some(Need::Command { .. }))
        && session.tool_env.permissions.is_path_policy_enforced()
        && let Some(notice) = session.tool_env.shell.format_sandbox_notice()
    {
        session.notices.emit_notice_once(notice, context.output);
    }
    let ToolEnv { permissions, shell, .. } = &*session.tool_env;
    // The model generated the remaining calls before the user denied an earlier one.
    let follows_denial = permissions.get_decline_count() > requested.denial_count;
    if follows_denial
        && (requested.get_tool_kind() == ToolKind::Agent
            || !permissions.evaluate_call(&call.name, &needs, &**shell).is_read_only)
    {
        return Err(Error::new(ErrorKind::Refused, "Not run: the user said no to an earlier call of this reply."));
    }
    let pending = PendingCall { call, tool: Some(&*registered.tool), arguments: &arguments, needs: &needs };
    let sandbox = authorization::authorize_and_select_sandbox(&pending, &session.hooks, context)?;
    os::check_cancellation()?;
    let tracked = TrackedCall::from_call(call, requested.get_tool_kind(), &needs, sandbox);
    Ok(AuthorizedCall {
        tracked,
        tool: registered.tool.clone(),
        arguments,
        max_output_bytes: context.budget_bytes,
        sandbox,
    })
}

/// Executes an authorized call. If panic unwinding is enabled, as is possible in an embedding program, a tool panic is
/// converted to an error result for the call.
pub(super) fn execute_call(authorized: Result<AuthorizedCall>, context: &Context) -> Result<Outcome> {
    let AuthorizedCall { tracked, tool, arguments, max_output_bytes, sandbox } = authorized?;
    let context = &Context { budget_bytes: max_output_bytes, sandbox, ..*context };
    os::check_cancellation()?;
    let call = || {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| tool.run(&arguments, context)))
            .unwrap_or_else(|_| Err(Error::failure("The tool crashed.")))
    };
    match tracked {
        Some(tracked) => tracked.run_with_change_tracking(context, call),
        None => call(),
    }
}

/// Records the call's token usage and file reads, runs the `afterEdit` hook, and returns the result message.
fn finalize_call(
    session: &mut Session,
    call: &ToolCall,
    mut outcome: Result<Outcome>,
    max_output_bytes: usize,
    output: &dyn Output,
) -> Message {
    if let Ok(outcome) = &outcome {
        session.usage_tracker.add_session_usage(outcome.usage, &mut session.history.log.info);
        session.history.reads.record_reads(&outcome.read_files);
    }
    let journal = session.get_journal();
    let context = Context { budget_bytes: max_output_bytes, ..session.build_tool_context(&call.id, &journal, output) };
    if let Ok(outcome) = &mut outcome {
        session.hooks.run_after_edit_hook(outcome, &context);
    }
    build_result_message(outcome, &context)
}

/// Converts `outcome` to a result message that is redacted, non-empty and within the output limit.
pub(super) fn build_result_message(outcome: Result<Outcome>, context: &Context) -> Message {
    let (status, mut outcome) = match outcome {
        Ok(outcome) => (CallStatus::from_is_error(outcome.is_error), outcome),
        Err(error) => match error.kind {
            ErrorKind::Refused => (CallStatus::Refused, error.message.into()),
            ErrorKind::Interrupted => (CallStatus::Failed, "This call was interrupted.".to_owned().into()),
            _ => (CallStatus::Failed, error.message.into()),
        },
    };
    let secrets = &context.tool_env.secrets;
    // Redact before truncating, and before the result is emitted as an event.
    secrets.scan_workspace_if_requested();
    secrets.redact_text(&mut outcome.content);
    outcome.diffs.redact_fields(&**secrets);
    let Outcome {
        mut content,
        images,
        documents,
        diffs,
        changed_file_count: changed_files,
        read_files: seen,
        pinned,
        ..
    } = outcome;
    // Built-in tools enforce the output limit internally. Truncate to `max_bytes` to enforce the limit for all other
    // tools.
    let max_bytes = context.get_output_limit() + TRUNCATION_NOTICE_BYTES;
    if content.trim().is_empty() {
        content = "[no output]".into();
    } else if content.len() > max_bytes && !pinned {
        content = text::truncate_middle(&content, max_bytes).into_owned();
    }
    Message {
        images,
        documents,
        diffs,
        changed_files,
        read_files: seen,
        pinned,
        ..Message::tool_result(context.call_id, status, content)
    }
}
