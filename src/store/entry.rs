//! The entries of a session log. The JSON form is persisted: add fields, but never rename or remove serialized field
//! names.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::context::{Error, Message, Role, ToolSpec};

/// One entry of a session log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "nearly every entry is a message")]
pub enum LogEntry {
    Message(Message),
    /// The prompt prefix of all later requests. Reasoning from earlier messages is no longer sent.
    #[serde(rename = "frame")]
    Prefix(PromptPrefix),
    Compaction(Compaction),
    /// A turn failed or was interrupted. Displayed to the user and never sent to the model.
    Error(Error),
    /// Clears the conversation.
    Clear {},
    /// Marks the entries from sequence number `from` up to this `Undo` entry as undone.
    Undo {
        from: i64,
    },
}

/// The prefix of every request, which must stay identical for prompt caches and reasoning signatures to remain valid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PromptPrefix {
    /// The model, as `provider/id`.
    pub model: String,
    pub system: String,
    pub tools: Vec<Arc<ToolSpec>>,
    /// The user's additions to `system`, which are preserved in the next prefix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<String>,
    /// Whether earlier images and PDFs are omitted from requests, because the provider rejected them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drops_images: bool,
}

/// A summary that replaces all messages before `keep_from`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Compaction {
    pub summary: String,
    /// The user's latest request verbatim, if the retained messages do not contain it.
    pub request: String,
    /// The loaded skills, verbatim.
    pub pinned: Vec<String>,
    pub changed_files: Vec<String>,
    pub keep_from: i64,
    /// If true, messages before `keep_from` are retained and only their long tool output is omitted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_drops_output: bool,
}

impl Compaction {
    /// Returns the tool result `message` with its output replaced by a placeholder, or `None` if `message` is retained
    /// unchanged.
    pub fn strip_tool_output(message: &Message) -> Option<Message> {
        /// The maximum size in bytes of a result that is retained unchanged. Such results are informative, and removing
        /// them saves little space.
        const MAX_RETAINED_BYTES: usize = 400;
        let is_long =
            message.content.len() > MAX_RETAINED_BYTES || !message.images.is_empty() || !message.documents.is_empty();
        if message.role != Role::Tool || message.pinned || !is_long {
            return None;
        }
        Some(Message {
            call_id: message.call_id.clone(),
            is_error: message.is_error,
            refused: message.refused,
            attached: message.attached.clone(),
            diffs: message.diffs.clone(),
            ..Message::new(Role::Tool, "[This output was dropped to save context. Call again if you need it.]")
        })
    }

    /// Builds the message that replaces the compacted messages.
    pub fn build_summary_message(&self) -> Message {
        let mut text = format!("The conversation so far was replaced by this handover.\n\n{}", self.summary);
        if !self.changed_files.is_empty() {
            text += &format!("\n\nFiles changed: {}", self.changed_files.join(", "));
        }
        for pinned in &self.pinned {
            text += &format!("\n\n{pinned}");
        }
        if !self.request.is_empty() {
            text += &format!("\n\nThe user's latest request, word for word:\n\n{}", self.request);
        }
        Message::note(text)
    }
}
