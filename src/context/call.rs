//! Tool-independent metadata about a tool call, used by front ends and the agent.

use serde::{Deserialize, Serialize};

use super::{Message, ToolCall};

/// The category of a tool, which determines how calls are rendered and whether the tool is available to a read-only
/// sub-agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolKind {
    /// Reads the content of a file.
    Read,
    /// Finds files or lines.
    Search,
    /// Reads from the web.
    Fetch,
    /// Changes files.
    Edit,
    /// Runs a shell command for the model, or manages a background task.
    Command,
    /// A `!command` entered by the user, rendered as a tool call.
    UserCommand,
    /// Delegates a task to a sub-agent.
    Agent,
    #[default]
    Other,
}

impl ToolKind {
    /// Returns whether tools of this kind only read local files.
    pub fn is_read_only(self) -> bool {
        matches!(self, ToolKind::Read | ToolKind::Search)
    }
}

/// The completion status of a tool call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    #[default]
    Done,
    Failed,
    /// Denied by a rule, a hook or the user.
    Refused,
}

impl CallStatus {
    pub fn is_error(self) -> bool {
        self != CallStatus::Done
    }

    pub fn from_is_error(is_error: bool) -> CallStatus {
        if is_error { CallStatus::Failed } else { CallStatus::Done }
    }
}

/// A `!command` run by the user. Sent to the model as a `Role::Note` message and rendered as a tool call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserCommand {
    pub id: String,
    pub line: String,
    pub failed: bool,
}

impl UserCommand {
    /// The tool name under which the command is rendered.
    pub const TOOL: &str = "shell";

    pub fn to_tool_call(&self) -> ToolCall {
        let arguments = serde_json::json!({"command": self.line}).to_string();
        ToolCall { id: self.id.clone(), name: UserCommand::TOOL.into(), arguments }
    }

    pub fn into_note(self, output: &str) -> Message {
        let note = Message::note(format!("{}{output}", self.format_note_prefix()));
        Message { user_command: Some(Box::new(self)), ..note }
    }

    /// Reconstructs the tool result from `note`, a message created by `into_note`.
    pub fn to_tool_result(&self, note: &Message) -> Message {
        let output = note.content.strip_prefix(&self.format_note_prefix()).unwrap_or(&note.content);
        Message::tool_result(&self.id, CallStatus::from_is_error(self.failed), output)
    }

    fn format_note_prefix(&self) -> String {
        format!("The user ran `{}`:\n", self.line)
    }
}

/// Serializes a `CallStatus` as the `is_error` flag of `--jsonl` and the handler protocol.
pub(super) mod as_error_flag {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::CallStatus;

    pub fn serialize<S: Serializer>(status: &CallStatus, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bool(status.is_error())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CallStatus, D::Error> {
        bool::deserialize(deserializer).map(CallStatus::from_is_error)
    }
}
