//! Converts a stored session into events, so that stored and live sessions share the rendering code.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::NAME;
use crate::agent::{Session, Setup};
use crate::context::{Event, Message, Result, Role, ToolCall, ToolKind, text};
use crate::store::LogEntry;

/// The part of the log to replay.
#[derive(Clone, Copy)]
pub enum ReplayLimit {
    /// The latest messages, up to the contained count.
    Messages(usize),
    /// The entries before the contained sequence number.
    Before(i64),
    Unlimited,
}

/// One step of a replay.
#[derive(Clone)]
pub enum ReplayStep {
    /// A user message, which marks the end of the previous turn unless `is_queued` is true.
    UserMessage { text: String, is_queued: bool },
    /// A turn event. Every tool call has a start and an end event, and a failed or interrupted turn ends with `Error`.
    /// `Final` is never emitted.
    Event(Event),
}

/// Returns the steps of the turns that were not undone, oldest first. The first step is a status event if `limit`
/// truncates the history.
pub fn replay_session(session: &Session, limit: ReplayLimit) -> Result<Vec<ReplayStep>> {
    replay_log(&session.setup, &session.get_session_info().id, limit)
}

/// Like `replay_session`, for the session `id`, which a running turn may be borrowing.
pub fn replay_log(setup: &Arc<Setup>, id: &str, limit: ReplayLimit) -> Result<Vec<ReplayStep>> {
    let (entries, is_complete) = load_recent_entries(setup, id, limit)?;
    let mut steps = Vec::new();
    if !is_complete && let ReplayLimit::Messages(message_count) = limit {
        let limit_text = text::format_count(message_count, "message");
        let command = format!("{NAME} sessions show {id}");
        steps.push(build_status_step(format!("these are the last {limit_text}; `{command}` has them all")));
    }
    if entries.is_empty() {
        return Ok(steps);
    }
    let lookup_tool_kind = setup.build_kind_lookup();
    let mut calls = Vec::new();
    for entry in entries {
        match entry {
            LogEntry::Message(message) => append_message_steps(message, &mut calls, &lookup_tool_kind, &mut steps),
            LogEntry::Error(error) => steps.push(ReplayStep::Event(Event::Error(error))),
            LogEntry::Clear {} => steps.push(build_status_step("the context was cleared here")),
            LogEntry::Compaction(_) => steps.push(build_status_step("the conversation was compacted here")),
            _ => {}
        }
    }
    Ok(steps)
}

fn build_status_step(message: impl Into<String>) -> ReplayStep {
    ReplayStep::Event(Event::new_status(message))
}

/// Returns the latest entries within `limit`, oldest first, and a flag that is true if no entry was omitted.
fn load_recent_entries(setup: &Setup, id: &str, limit: ReplayLimit) -> Result<(Vec<LogEntry>, bool)> {
    let mut entries = Vec::new();
    let mut message_count = 0;
    let mut is_complete = true;
    setup.store.visit_entries_in_reverse(id, |seq, entry| {
        let is_limit_reached = match limit {
            ReplayLimit::Messages(max_count) => message_count == max_count,
            ReplayLimit::Before(end_seq) if seq >= end_seq => return ControlFlow::Continue(()),
            ReplayLimit::Before(_) | ReplayLimit::Unlimited => false,
        };
        if matches!(entry, LogEntry::Message(_)) {
            if is_limit_reached {
                is_complete = false;
                return ControlFlow::Break(());
            }
            message_count += 1;
        }
        if !is_limit_reached {
            entries.push(entry);
        }
        ControlFlow::Continue(())
    })?;
    entries.reverse();
    Ok((entries, is_complete))
}

/// Appends the steps for `message`. `calls` holds the latest reply's calls, each of which is emitted with its result.
fn append_message_steps(
    message: Message,
    calls: &mut Vec<ToolCall>,
    lookup_tool_kind: &dyn Fn(&str) -> ToolKind,
    steps: &mut Vec<ReplayStep>,
) {
    let mut add_call = |call: &ToolCall, result: &Message| {
        steps.push(ReplayStep::Event(Event::from_tool_call(call, lookup_tool_kind(&call.name))));
        steps.push(ReplayStep::Event(Event::from_tool_result(&call.name, result)));
    };
    match message.role {
        Role::User => steps.push(ReplayStep::UserMessage { text: message.content, is_queued: message.queued }),
        Role::Assistant => {
            if !message.thinking.is_empty() {
                steps.push(ReplayStep::Event(Event::Thinking { content: message.thinking }));
            }
            if !message.content.is_empty() {
                steps.push(ReplayStep::Event(Event::Text { content: message.content }));
            }
            *calls = message.calls;
        }
        Role::Tool => {
            if let Some(call) = calls.iter().find(|call| call.id == message.call_id) {
                add_call(call, &message);
            }
        }
        Role::Note => {
            if let Some(command) = &message.user_command {
                add_call(&command.to_tool_call(), &command.to_tool_result(&message));
            }
        }
    }
}
