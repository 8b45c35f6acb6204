//! One message format for every provider, the store, exports and handlers.
//!
//! Its JSON form is what sessions are stored in: add fields with defaults, and never rename or remove one.

use std::borrow::Cow;
use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{CallStatus, Diff, Usage, UserCommand};

/// Who a message is from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    User,
    Assistant,
    /// The result of one call.
    Tool,
    /// News from the program itself. The model gets it on the user's side.
    Note,
}

/// One item of a conversation. Its fields come in three groups: for any role, for a reply, and for a result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// What the model gets after `content` and a transcript need not show: piped input, `@files`, a prompt's body.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub attached: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub documents: Vec<Document>,
    /// A user message that joined a turn already under way.
    #[serde(skip_serializing_if = "Not::not")]
    pub queued: bool,
    /// Kept word for word across compactions, as a loaded skill is.
    #[serde(skip_serializing_if = "Not::not")]
    pub pinned: bool,
    /// For a note that tells of a `!command`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_command: Option<Box<UserCommand>>,

    #[serde(skip_serializing_if = "String::is_empty")]
    pub thinking: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,

    #[serde(skip_serializing_if = "String::is_empty")]
    pub call_id: String,
    #[serde(skip_serializing_if = "Not::not")]
    pub is_error: bool,
    /// With `is_error`, the stored form of [`Message::status`].
    #[serde(skip_serializing_if = "Not::not")]
    pub refused: bool,
    /// What the call changed, for people; the model is not sent these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diffs: Vec<Diff>,
    /// How many files a command changed.
    #[serde(skip_serializing_if = "is_zero")]
    pub changed_files: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub seen: Vec<FileStamp>,
}

pub(super) fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Message {
        Message { role, content: content.into(), ..Message::default() }
    }

    pub fn user(content: impl Into<String>) -> Message {
        Message::new(Role::User, content)
    }

    pub fn note(content: impl Into<String>) -> Message {
        Message::new(Role::Note, content)
    }

    /// The result of a call.
    pub fn result(call_id: &str, status: CallStatus, content: impl Into<String>) -> Message {
        Message {
            call_id: call_id.into(),
            is_error: status.is_error(),
            refused: status == CallStatus::Refused,
            ..Message::new(Role::Tool, content)
        }
    }

    pub fn failed(call_id: &str, content: impl Into<String>) -> Message {
        Message::result(call_id, CallStatus::Failed, content)
    }

    /// For a result: how its call ended.
    pub fn status(&self) -> CallStatus {
        if self.refused { CallStatus::Refused } else { CallStatus::failed_if(self.is_error) }
    }

    pub fn starts_turn(&self) -> bool {
        self.role == Role::User && !self.queued
    }

    pub fn attach(&mut self, text: &str) {
        if !self.attached.is_empty() {
            self.attached.push_str("\n\n");
        }
        self.attached.push_str(text);
    }

    /// The text as the model gets it.
    pub fn text(&self) -> Cow<'_, str> {
        let text = match self.attached.as_str() {
            "" => Cow::Borrowed(self.content.as_str()),
            attached => Cow::Owned(format!("{}\n\n{attached}", self.content)),
        };
        if self.role == Role::Note { format!("<note>\n{text}\n</note>").into() } else { text }
    }

    /// A guess at the tokens that this takes, for use until a provider has counted them.
    pub fn estimated_tokens(&self) -> u64 {
        const FRAMING: u64 = 6;
        const PER_IMAGE: u64 = 1600;
        let calls: usize = self.calls.iter().map(|call| call.name.len() + call.arguments.len() + 40).sum();
        let thinking = if self.replay.is_some() { self.thinking.len() } else { 0 };
        let bytes = self.content.len() + self.attached.len() + calls + thinking;
        let documents: u64 = self.documents.iter().map(Document::estimated_tokens).sum();
        FRAMING + super::text::tokens_in(bytes) + PER_IMAGE * self.images.len() as u64 + documents
    }
}

/// A picture that goes to the model with a message or a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    /// Base64.
    pub data: String,
}

impl Image {
    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }
}

/// A PDF that is sent as it is, to a model that reads them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    /// The file's name, without its folder.
    pub name: String,
    /// Base64.
    pub data: String,
    /// A guess will do.
    pub pages: u32,
}

impl Document {
    pub fn data_url(&self) -> String {
        format!("data:application/pdf;base64,{}", self.data)
    }

    /// The model gets each page both as text and as a picture.
    pub fn estimated_tokens(&self) -> u64 {
        2500 * u64::from(self.pages.max(1))
    }
}

/// The model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Exactly as the model wrote them, which need not be valid JSON.
    pub arguments: String,
}

impl ToolCall {
    /// The arguments for sending back. Servers reject a history with broken ones, so those become `{}`.
    pub fn valid_arguments(&self) -> &RawValue {
        match serde_json::from_str::<&RawValue>(&self.arguments) {
            Ok(raw) if raw.get().starts_with('{') => raw,
            _ => serde_json::from_str("{}").expect("a literal object"),
        }
    }

    /// The arguments for showing: an object, or else the text as it came.
    pub fn shown_arguments(&self) -> Value {
        serde_json::from_str(&self.arguments).unwrap_or_else(|_| self.arguments.as_str().into())
    }

    /// The one argument that says what the call is about: a command, a pattern, a path.
    pub fn summary(&self) -> String {
        let arguments = self.shown_arguments();
        let text = |key: &str| arguments[key].as_str().filter(|text| !text.is_empty());
        if let Some(patch) = text("patch") {
            let files = patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once("File: "));
            return files.map(|(_, path)| path).collect::<Vec<_>>().join(", ");
        }
        // A sub-agent's task can be pages long. A command's description is only the model's word for it, and is not used.
        if let (Some(description), Some(_), None) =
            (text("description"), text("task").or(text("prompt")), text("command"))
        {
            return description.into();
        }
        let keys = [
            "command",
            "pattern",
            "path",
            "file_path",
            "task",
            "name",
            "server",
            "tool",
            "action",
            "question",
            "url",
            "query",
        ];
        match keys.into_iter().filter_map(text).collect::<Vec<_>>().join(" ") {
            summary if summary.is_empty() && self.arguments != "{}" => self.arguments.clone(),
            summary => summary,
        }
    }
}

/// A reply in its provider's own form. Signed reasoning only verifies if it goes back untouched, to the same model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub model: String,
    pub items: Vec<Box<RawValue>>,
}

/// A file whose content the model knows, and the state that it knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    pub path: String,
    pub stamp: String,
    /// If only a part: its first line, and the line that it stops short of unless it runs to the end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<(usize, Option<usize>)>,
}

/// A tool as the model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub schema: Value,
}

impl ToolSpec {
    /// By the strictest provider's rule.
    pub fn is_valid_name(name: &str) -> bool {
        (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    }
}
