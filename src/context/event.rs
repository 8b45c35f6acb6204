//! The events of a turn, and the `Output` trait that delivers events to a front end.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::as_error_flag;
use super::{
    ApprovalRequest, ApprovalResponse, CallStatus, CheckReport, Diff, Error, Message, Refusal, ToolCall, ToolKind,
    Usage,
};

/// An event of a turn. Its JSON form is the public `--jsonl` format and the handler protocol.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    Session {
        version: u32,
        id: String,
        provider: String,
        model: String,
    },
    Text {
        content: String,
    },
    Thinking {
        content: String,
    },
    /// A tool call whose arguments are still streaming, with the target `file` and the number of `bytes` received.
    /// Valid until the next event. Not included in `--jsonl`.
    CallProgress {
        name: String,
        file: Option<String>,
        bytes: usize,
    },
    /// The start of a tool call, emitted before any approval request for the call. For concurrent calls, every
    /// `ToolStart` precedes the first `ToolEnd`.
    ToolStart {
        #[serde(default)]
        id: String,
        name: String,
        #[serde(skip)]
        kind: ToolKind,
        #[serde(default)]
        arguments: Value,
        #[serde(default)]
        summary: String,
    },
    /// Incremental output of a running tool call. Not included in `--jsonl`.
    ToolOutput {
        id: String,
        content: String,
    },
    /// Progress of the sub-agent started by the call `id`. Not included in `--jsonl`.
    AgentProgress {
        id: String,
        /// The number of tool calls that the sub-agent has made. `step` describes the latest call.
        calls: usize,
        step: String,
        tokens: u64,
    },
    ToolEnd {
        #[serde(default)]
        id: String,
        #[serde(default)]
        name: String,
        #[serde(default, rename = "is_error", with = "as_error_flag")]
        status: CallStatus,
        #[serde(default)]
        content: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        diffs: Vec<Diff>,
        /// The number of files that a command changed.
        #[serde(default, skip_serializing_if = "super::message::is_zero")]
        changed_files: usize,
    },
    /// The token usage and cost of one request.
    Usage(Usage),
    Status {
        message: String,
    },
    /// The request is about to be retried. Discard any text streamed by the failed attempt.
    Retry {
        attempt: u32,
        delay_ms: u64,
        message: String,
    },
    Compacted {
        before_tokens: u64,
        after_tokens: u64,
    },
    Artifact {
        path: String,
        #[serde(default)]
        title: String,
    },
    Final(TurnResult),
    Error(Error),
}

/// The result of a successful turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TurnResult {
    pub content: String,
    #[serde(default)]
    pub usage: Usage,
    #[serde(default)]
    pub refused: Vec<Refusal>,
    /// The report on the turn's `--until` command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Box<CheckReport>>,
}

/// A question from the model to the user, sent through the `ask` tool. Untrusted text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelQuestion {
    pub call_id: String,
    pub question: String,
    /// Suggested replies, if any. The user may also enter free text.
    pub options: Vec<String>,
}

impl Event {
    pub fn from_tool_call(call: &ToolCall, kind: ToolKind) -> Event {
        Event::ToolStart {
            id: call.id.clone(),
            name: call.name.clone(),
            kind,
            arguments: call.parse_arguments(),
            summary: call.summarize_arguments(),
        }
    }

    pub fn from_tool_result(name: &str, result: &Message) -> Event {
        Event::ToolEnd {
            id: result.call_id.clone(),
            name: name.into(),
            status: result.get_call_status(),
            content: result.content.clone(),
            diffs: result.diffs.clone(),
            changed_files: result.changed_files,
        }
    }

    pub fn new_status(message: impl Into<String>) -> Event {
        Event::Status { message: message.into() }
    }
}

/// Receives the events of a turn and responds to approval requests and questions.
///
/// Methods take `&self` because the implementor usually also handles keyboard input inside `os::wait` while the turn
/// borrows the `Output`. Methods are called only on the thread that runs the turn.
pub trait Output {
    fn emit(&self, event: Event);

    fn request_approval(&self, _request: &ApprovalRequest) -> ApprovalResponse {
        ApprovalResponse::Unattended
    }

    /// Returns the user's reply to a `ModelQuestion`, or `None` if there is no reply.
    fn ask_question(&self, _question: &ModelQuestion) -> Option<String> {
        None
    }

    /// Removes and returns the messages entered during the turn. Called after each round of tool calls.
    fn take_queued_messages(&self) -> Vec<String> {
        Vec::new()
    }
}

/// An `Output` that discards all events and approves no call.
pub struct NullOutput;

impl Output for NullOutput {
    fn emit(&self, _event: Event) {}
}
