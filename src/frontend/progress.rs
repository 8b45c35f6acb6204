//! The state of a running turn that the store does not have.

use std::time::Instant;

use super::{ReplayStep, notices};
use crate::context::{Event, text};

/// The maximum length of `RunningCall::output`.
const MAX_OUTPUT_BYTES: usize = 4000;
const MAX_STEP_CHARS: usize = 120;

/// A tool call that has started and not ended.
#[derive(Clone)]
pub struct RunningCall {
    pub id: String,
    /// The tool name and the summary of its arguments, as one line.
    label: String,
    pub start_time: Instant,
    /// The end of the call's output so far.
    pub output: String,
    /// The latest `Event::AgentProgress` of a sub-agent.
    agent_progress: Option<Event>,
}

impl RunningCall {
    /// Formats a sub-agent's progress as one line. Returns `None` for other calls.
    pub fn format_agent_progress(&self) -> Option<String> {
        let Some(Event::AgentProgress { calls, step, tokens, .. }) = &self.agent_progress else { return None };
        let counts = format!("{} · {} tokens", text::format_count(*calls, "call"), text::abbreviate_number(*tokens));
        Some(if step.is_empty() {
            counts
        } else {
            format!("{counts} · {}", text::truncate_line(step, MAX_STEP_CHARS))
        })
    }

    /// Returns the events that give a new renderer the call's output and progress.
    pub fn build_progress_events(&self) -> impl Iterator<Item = Event> {
        let output = Event::ToolOutput { id: self.id.clone(), content: self.output.clone() };
        [output].into_iter().chain(self.agent_progress.clone())
    }
}

/// A tool call whose arguments are still streaming.
#[derive(Clone)]
pub struct IncomingCall {
    pub name: String,
    pub file: Option<String>,
    pub bytes: usize,
}

/// What the model is doing while no call runs.
#[derive(Clone, Default)]
enum ReplyPhase {
    #[default]
    Requested,
    Thinking,
    Replying,
    WritingCall(IncomingCall),
    /// The request will be retried, as the contained notice states.
    Retrying(String),
}

/// The running calls and the phase of the reply, derived from a turn's events for every front end.
#[derive(Clone, Default)]
pub struct TurnProgress {
    /// The calls in the order in which they started.
    pub running_calls: Vec<RunningCall>,
    phase: ReplyPhase,
}

impl TurnProgress {
    pub(super) fn apply_event(&mut self, event: &Event) {
        self.phase = match event {
            Event::Thinking { .. } => ReplyPhase::Thinking,
            Event::Text { .. } => ReplyPhase::Replying,
            Event::CallProgress { name, file, bytes } => {
                ReplyPhase::WritingCall(IncomingCall { name: name.clone(), file: file.clone(), bytes: *bytes })
            }
            Event::Retry { .. } => ReplyPhase::Retrying(notices::format_event_notice(event).unwrap_or_default()),
            _ => ReplyPhase::Requested,
        };
        match event {
            Event::ToolStart { id, name, summary, .. } => self.running_calls.push(RunningCall {
                id: id.clone(),
                label: format!("{name} {}", text::truncate_line(summary, MAX_STEP_CHARS)),
                start_time: Instant::now(),
                output: String::new(),
                agent_progress: None,
            }),
            Event::ToolOutput { id, content } => {
                if let Some(RunningCall { output, .. }) = self.running_calls.iter_mut().find(|call| call.id == *id) {
                    text::append_output_chunk(output, content);
                    output.drain(..output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES)));
                }
            }
            Event::AgentProgress { id, .. } => {
                if let Some(call) = self.running_calls.iter_mut().find(|call| call.id == *id) {
                    call.agent_progress = Some(event.clone());
                }
            }
            Event::ToolEnd { id, .. } => self.running_calls.retain(|call| call.id != *id),
            Event::Final(_) | Event::Error(_) => self.running_calls.clear(),
            _ => {}
        }
    }

    pub fn find_running_call(&self, id: &str) -> Option<&RunningCall> {
        self.running_calls.iter().find(|call| call.id == id)
    }

    pub fn get_incoming_call(&self) -> Option<&IncomingCall> {
        if let ReplyPhase::WritingCall(call) = &self.phase { Some(call) } else { None }
    }

    /// Describes the oldest running call, or else the phase of the reply, as one line.
    pub fn describe_step(&self) -> String {
        match (self.running_calls.first(), &self.phase) {
            (Some(call), _) => call.label.clone(),
            (None, ReplyPhase::Requested) => "waiting for the model".into(),
            (None, ReplyPhase::Thinking) => "thinking".into(),
            (None, ReplyPhase::Replying) => "replying".into(),
            (None, ReplyPhase::WritingCall(call)) => format!("preparing {}", call.name),
            (None, ReplyPhase::Retrying(notice)) => notice.clone(),
        }
    }
}

/// The messages and events of the running turn. A replay of the log before `first_seq`, followed by `steps`, is the
/// whole transcript.
pub struct TurnRecording {
    /// The sequence number of the turn's first log entry.
    pub first_seq: i64,
    pub steps: Vec<ReplayStep>,
}

impl TurnRecording {
    /// Records `event`, merging streamed text. Events that `TurnProgress` summarizes are omitted.
    pub fn record_event(&mut self, event: &Event) {
        use ReplayStep::Event as Recorded;
        match (self.steps.last_mut(), event) {
            (_, Event::ToolOutput { .. } | Event::AgentProgress { .. } | Event::CallProgress { .. }) => {}
            (Some(Recorded(Event::Text { content: recorded })), Event::Text { content })
            | (Some(Recorded(Event::Thinking { content: recorded })), Event::Thinking { content }) => {
                recorded.push_str(content)
            }
            _ => self.steps.push(Recorded(event.clone())),
        }
    }
}
