//! One model request of a turn: compacts and sends the conversation, and recovers from errors that resending the same
//! request cannot resolve.

mod cache_refresher;
mod fallback;

use std::collections::HashSet;

pub(super) use cache_refresher::CacheRefresher;
pub(super) use fallback::request_reply;

use super::compact::{CompactionPlan, ContextFit};
use super::{Session, prompt};
use crate::context::{Error, ErrorKind, Event, Level, Message, Output, Result, Role, ToolSpec};
use crate::os;
use crate::provider::{CapabilityCache, ModelClient, ModelReply, ModelRequest, RequestError};
use crate::store::{LogEntry, PromptPrefix, Redacted};

/// The recovery steps already attempted for one request. Each step is attempted at most once.
#[derive(Default)]
struct RecoveryAttempts {
    dropped_reasoning: bool,
    dropped_output: bool,
    summarized: bool,
}

fn request_current_model(
    session: &mut Session,
    compaction_failed: &mut bool,
    output: &dyn Output,
) -> Result<ModelReply, RequestError> {
    if let Some(assumption) =
        CapabilityCache::take_assumption_notice(session.model.get_current_model()?, &session.setup.store)
    {
        output.emit(Event::new_status(assumption));
    }
    prompt::update_prompt_context(session, output)?;
    let initial_entry_count = session.count_log_entries();
    session.create_compactor().compact_context_if_needed(compaction_failed, output)?;
    let mut attempts = RecoveryAttempts::default();
    loop {
        // Compaction invalidates the prefix and removes context updates.
        if session.count_log_entries() != initial_entry_count {
            prompt::update_prompt_context(session, output)?;
        }
        let request_error = match send_request(session, None, output) {
            Ok(reply) => return Ok(reply),
            Err(request_error) => request_error,
        };
        if matches!(request_error, RequestError::StaleReasoning(_)) && !attempts.dropped_reasoning {
            attempts.dropped_reasoning = true;
            session.history.log.append_entry(LogEntry::Prefix(clone_current_prefix(session)))?;
            output.emit(build_retry_event("the provider rejected earlier reasoning; continuing without it"));
        } else if let RequestError::ContextOverflow { window, cause } = &request_error {
            recover_from_context_overflow(session, *window, cause, &mut attempts, output)?;
        } else if let Some(cause) = request_error.find_attachment_rejection()
            && session.messages().iter().any(|message| !message.images.is_empty() || !message.documents.is_empty())
        {
            drop_attachments(session, cause, output)?;
        } else if request_error.is_possible_overflow(
            session.model.get_current_model()?,
            session.get_context_budget().estimate_used_tokens(),
        ) && session.setup.get_settings().session.auto_compact
        {
            return Ok(retry_with_compaction(session, request_error.into(), output)?);
        } else {
            return Err(request_error);
        }
    }
}

/// Sends the conversation, with `trial_plan` applied if set, and adds the usage to `session`.
fn send_request(
    session: &mut Session,
    trial_plan: Option<&CompactionPlan>,
    output: &dyn Output,
) -> Result<ModelReply, RequestError> {
    os::check_cancellation()?;
    session.usage_tracker.check_cost_limit()?;
    let conversation = session.history.log.conversation();
    #[expect(clippy::expect_used, reason = "`request_reply` stores a prefix before every call of this function")]
    let prefix = conversation.prefix.as_ref().expect("the conversation has a prompt prefix");
    let compacted_messages = trial_plan
        .map(|plan| Redacted::new(plan.apply_to_messages(&conversation.messages), &*session.tool_env.secrets));
    let request = ModelRequest {
        system: session.history.log.get_redacted_system_prompt(),
        tools: &prefix.tools,
        effort: session.model.effort(),
        history_id: trial_plan.is_none().then_some(conversation.id),
        ..ModelRequest::new(
            session.model.get_current_model()?,
            compacted_messages.as_ref().map_or(session.history.log.get_redacted_messages(), Redacted::as_deref),
            &session.get_session_info().id,
        )
    };
    let client = ModelClient {
        settings: &session.setup.get_settings(),
        secrets: &session.tool_env.secrets,
        store: &session.setup.store,
        unattended: (!session.model.can_fall_back()).then_some(session.tool_env.get_unattended_flag()),
    };
    let mut reply = ModelReply::default();
    session.tool_env.shell.refill_pool();
    // At lower levels a command prompts first, and the preload starts with the prompt.
    if matches!(session.tool_env.permissions.get_level(), Level::Auto | Level::Yolo) {
        session.tool_env.checkpoints.start_preload();
    }
    let outcome = client.request_completion(&request, output, &mut reply);
    if reply.sum_usage().sum_total_tokens() > 0 {
        session.charge(reply.sum_usage(), output);
    }
    if reply.is_estimated && session.model.get_current_model()?.price.is_some() {
        session
            .notices
            .emit_notice_once("the server reports no usage, so tokens and cost are estimates".into(), output);
    }
    if let Err(request_error) = outcome {
        let was_interrupted =
            matches!(&request_error, RequestError::Fatal(error) if error.kind == ErrorKind::Interrupted);
        if was_interrupted && !reply.message.content.trim().is_empty() {
            session.history.append_message(Message::new(Role::Assistant, reply.message.content))?;
            session.history.append_message(Message::note("That reply was interrupted."))?;
        }
        return Err(request_error);
    }
    if reply.usage.sum_prompt_tokens() > 0 {
        reply.message.usage = Some(reply.usage);
    }
    sanitize_tool_calls(&mut reply.message, session.messages());
    Ok(reply)
}

/// Returns a copy of the current prompt prefix. Storing the copy removes all earlier reasoning from the conversation.
fn clone_current_prefix(session: &Session) -> PromptPrefix {
    let prefix = session.history.log.conversation().prefix.clone().unwrap_or_default();
    PromptPrefix { drops_images: false, ..prefix }
}

/// Removes all images and PDFs from the conversation, because the rejected attachments would cause every later request
/// to fail.
fn drop_attachments(session: &mut Session, cause: &str, output: &dyn Output) -> Result<()> {
    let has_pdfs = session.messages().iter().any(|message| !message.documents.is_empty());
    let attachment_kinds = if has_pdfs { "images and PDFs" } else { "images" };
    session
        .history
        .log
        .append_entry(LogEntry::Prefix(PromptPrefix { drops_images: true, ..clone_current_prefix(session) }))?;
    session.history.append_message(Message::note(format!(
        "The {attachment_kinds} so far were removed, because of this error: {cause}"
    )))?;
    // Disable PDF input, so that the model's next read does not attach the rejected PDF again.
    if has_pdfs {
        session.model.disable_pdf_input();
    }
    output.emit(build_retry_event(&format!("continuing without the {attachment_kinds} ({cause})")));
    Ok(())
}

fn recover_from_context_overflow(
    session: &mut Session,
    window: Option<u64>,
    cause: &str,
    attempts: &mut RecoveryAttempts,
    output: &dyn Output,
) -> Result<()> {
    if let Some(window) = window {
        session.model.set_reported_context_window(window);
    }
    let reason = format!("the prompt does not fit the model's window ({cause})");
    if attempts.summarized || !session.setup.get_settings().session.auto_compact {
        return Err(session.get_context_budget().build_overflow_error(&reason));
    }
    output.emit(build_retry_event(&reason));
    let mut compactor = session.create_compactor();
    let plan_result = if attempts.dropped_output {
        compactor.plan_summary(None, ContextFit::Overflowed, output)
    } else {
        compactor.plan_compaction(ContextFit::Overflowed, output)
    };
    match plan_result {
        Ok(plan) => {
            attempts.dropped_output = true;
            attempts.summarized = !plan.is_output_only();
            compactor.commit_plan(plan, output)
        }
        Err(error) if error.kind == ErrorKind::ContextLimit => {
            Err(session.get_context_budget().build_overflow_error(&reason))
        }
        Err(error) => Err(error),
    }
}

/// Retries with a compacted conversation after `rejection`, which may be a context overflow with an unrecognized
/// message. Commits the compaction only if the retry succeeds.
fn retry_with_compaction(session: &mut Session, rejection: Error, output: &dyn Output) -> Result<ModelReply> {
    output.emit(build_retry_event(&format!("{rejection}; retrying with a shorter prompt")));
    let previous_window = session.model.get_current_model()?.assumed_window;
    session.model.set_assumed_context_window(previous_window.min(session.get_context_budget().estimate_used_tokens()));
    let plan_result = session.create_compactor().plan_compaction(ContextFit::Overflowed, output);
    let trial_result = plan_result.and_then(|plan| Ok((send_request(session, Some(&plan), output)?, plan)));
    match trial_result {
        Ok((reply, plan)) => {
            // The reply's reasoning signature depends on the current prefix, which the compaction would otherwise
            // invalidate.
            let prefix = clone_current_prefix(session);
            session.create_compactor().commit_plan(plan, output)?;
            session.history.log.append_entry(LogEntry::Prefix(prefix))?;
            let model = session.model.get_current_model()?;
            if model.known_window.is_none() {
                CapabilityCache::record_context_window(model, &session.setup.store);
            }
            Ok(reply)
        }
        Err(error) => {
            session.model.set_assumed_context_window(previous_window);
            Err(if matches!(error.kind, ErrorKind::Interrupted | ErrorKind::CostLimit) { error } else { rejection })
        }
    }
}

/// Replaces missing or duplicate call ids and invalid tool names such as `a.b`. Local servers and models generate such
/// values, and hosted providers reject a history that contains any.
fn sanitize_tool_calls(reply: &mut Message, history: &[Message]) {
    let mut seen_ids = HashSet::new();
    for call in &mut reply.calls {
        let has_invalid_name = !ToolSpec::is_valid_name(&call.name);
        if has_invalid_name {
            let sanitized = call.name.chars().take(56).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
            call.name = format!("invalid_{}", String::from_iter(sanitized));
        }
        let is_duplicate_id =
            history.iter().any(|message| message.call_id == call.id) || !seen_ids.insert(call.id.clone());
        if has_invalid_name || call.id.is_empty() || is_duplicate_id {
            call.id = format!("call_{}", os::generate_random_hex(8));
            // Raw replay items of these types embed the call id and tool name; other wire formats read both values from
            // `ToolCall`.
            let contains_call = |item: &str| {
                ["\"tool_use\"", "\"function_call\"", "\"custom_tool_call\""].iter().any(|kind| item.contains(kind))
            };
            if reply.replay.as_ref().is_some_and(|replay| replay.items.iter().any(|item| contains_call(item.get()))) {
                reply.replay = None;
            }
        }
    }
}

fn build_retry_event(reason: &str) -> Event {
    Event::Retry { attempt: 1, delay_ms: 0, message: reason.into() }
}
