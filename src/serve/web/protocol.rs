//! The JSON messages between the page and the server.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::diff::DiffView;
use super::markup::Markup;
use super::reply_stream::TextChange;
use crate::context::{CallStatus, ErrorKind, Level, ToolKind, text};
use crate::frontend::commands::SlashMenuEntry;
use crate::frontend::live::SessionState;
use crate::frontend::{OutputBlock, OutputRow};

/// An action that a tab posts to a session.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum PageAction {
    Send {
        text: String,
    },
    /// Saves the draft. `taken` lists the numbers of the returned messages that the draft now includes.
    Draft {
        text: String,
        tab: String,
        taken: Vec<u64>,
    },
    Unqueue {
        number: u64,
    },
    Interrupt,
    /// `choice` is the id of the selected choice, and `text` is the content of its text field.
    Answer {
        number: u64,
        choice: String,
        #[serde(default)]
        text: String,
    },
    Level {
        level: String,
    },
    Model {
        provider: String,
        model: String,
    },
    /// Sets the effort level. `None` selects the model's default level.
    Effort {
        effort: Option<String>,
    },
}

/// The response to an action. `blocks` is the output of a command run during a turn, displayed outside the transcript.
#[derive(Default, Serialize)]
pub struct ActionResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks: Option<Value>,
}

/// The response to `POST sessions`.
#[derive(Serialize)]
pub struct NewSession {
    pub id: String,
}

/// The response to `GET sessions`.
#[derive(Serialize)]
pub struct SessionList {
    pub directory: String,
    /// The suggested prompt in demo mode.
    pub demo: Option<&'static str>,
    pub sessions: Vec<SessionRow>,
}

/// A stored session. `activity` is set only if the session is open in this server process.
#[derive(Serialize)]
pub struct SessionRow {
    pub id: String,
    pub title: String,
    pub updated: i64,
    pub activity: Option<SessionState>,
    /// The state of the session if it is live in a process of its own.
    pub live: Option<SessionState>,
}

/// One item of a WebSocket message.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum PageUpdate<'a> {
    /// The session cannot currently be opened. The connection closes after this update.
    Unavailable {
        message: &'a str,
    },
    /// Clears the transcript.
    Reset,
    /// The entries of the composer's menus.
    Menus {
        commands: Vec<SlashMenuEntry>,
        levels: Vec<LevelOption>,
    },
    User {
        content: &'a str,
    },
    Text(TextChange<'a>),
    Thinking {
        content: &'a str,
    },
    /// Commits the current reply, so that a later retry does not discard the reply.
    End,
    /// A tool call started. `input` is the full command or arguments, provided only if `summary` is incomplete.
    ToolStart {
        id: &'a str,
        name: &'a str,
        kind: ToolKind,
        summary: String,
        input: Markup,
    },
    ToolEnd {
        id: &'a str,
        status: CallStatus,
        content: &'a str,
        diffs: Vec<DiffView>,
        /// The number of files that a command changed.
        changed_files: usize,
    },
    Notice {
        message: &'a str,
        voids_reply: bool,
    },
    Error {
        kind: ErrorKind,
        message: &'a str,
    },
    /// A command's output.
    Report {
        blocks: Vec<BlockView<'a>>,
    },
    /// A prompt, displayed while `SessionSnapshot::question` equals the prompt's number.
    Question(PromptView),
    /// A draft update. `tab` is the ID of the tab that wrote the draft, or `None` if the server wrote the draft.
    Draft {
        text: &'a str,
        tab: Option<&'a str>,
    },
    State(SessionSnapshot<'a>),
}

impl PageUpdate<'_> {
    #[expect(clippy::expect_used, reason = "`PageUpdate` has only string map keys")]
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("`PageUpdate` is serializable")
    }

    pub fn to_escaped_json(&self) -> String {
        to_escaped_value(self).to_string()
    }
}

/// Serializes `content` with control and bidirectional characters escaped, to prevent visual spoofing of a command.
#[expect(clippy::expect_used, reason = "the types in this module have only string map keys")]
pub fn to_escaped_value(content: &impl Serialize) -> Value {
    fn escape_strings(value: &mut Value) {
        match value {
            Value::String(string) => *string = text::inert(string).into_owned(),
            Value::Array(items) => {
                for item in items {
                    escape_strings(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    escape_strings(field);
                }
            }
            _ => {}
        }
    }
    let mut value = serde_json::to_value(content).expect("protocol types are serializable");
    escape_strings(&mut value);
    value
}

/// A selectable permission level.
#[derive(Serialize)]
pub struct LevelOption {
    pub name: &'static str,
    pub meaning: &'static str,
}

/// One block of a command's output.
#[derive(Serialize)]
#[serde(tag = "type", content = "content", rename_all = "snake_case")]
pub enum BlockView<'a> {
    Text(&'a str),
    Note(&'a str),
    Heading(&'a str),
    Rows(&'a [OutputRow]),
    Verbatim(&'a str),
    Diffs(Vec<DiffView>),
}

impl<'a> BlockView<'a> {
    pub fn from_blocks(blocks: &'a [OutputBlock]) -> Vec<BlockView<'a>> {
        let view = |block: &'a OutputBlock| match block {
            OutputBlock::Text(text) => BlockView::Text(text),
            OutputBlock::Note(text) => BlockView::Note(text),
            OutputBlock::Heading(text) => BlockView::Heading(text),
            OutputBlock::Rows(rows) => BlockView::Rows(rows),
            OutputBlock::Verbatim(text) => BlockView::Verbatim(text),
            OutputBlock::Diffs(diffs) => BlockView::Diffs(DiffView::from_diffs(diffs)),
        };
        blocks.iter().map(view).collect()
    }
}

/// An approval request, a question from the model, or a picker.
#[derive(Serialize)]
pub struct PromptView {
    pub number: u64,
    pub kind: QuestionKind,
    pub title: String,
    pub reason: String,
    /// The command, URL or arguments to approve.
    pub subject: Markup,
    pub diffs: Vec<DiffView>,
    pub choices: Vec<ChoiceView>,
}

/// The source of a prompt.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum QuestionKind {
    /// The permission engine requests approval for a call.
    Approval,
    /// A question from the model.
    Inquiry,
    /// A slash command shows a picker. No turn is blocked on the answer.
    Pick,
}

/// One selectable choice of a prompt, rendered as a button.
#[derive(Serialize)]
pub struct ChoiceView {
    pub id: String,
    pub label: String,
    pub about: String,
    pub role: ChoiceRole,
}

/// The presentation of a choice button.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChoiceRole {
    Plain,
    /// The default or current choice.
    Main,
    /// A choice with a text field whose placeholder is `about`.
    WithText,
    /// Closes the prompt without a selection.
    Dismiss,
}

/// The mutable session state. The snapshot is small, so it is resent in full on each change.
#[derive(Serialize)]
pub struct SessionSnapshot<'a> {
    pub title: &'a str,
    /// Whether the session is stored; false until the first message.
    pub stored: bool,
    /// The reason why no turn can run, such as a missing model.
    pub warning: Option<&'a str>,
    pub activity: SessionState,
    /// The identifying number of the unanswered prompt, if any.
    pub question: Option<u64>,
    /// The first line of each queued message.
    pub queue: Vec<NumberedText>,
    /// Messages that a tab must move back into the draft.
    pub returned: &'a [NumberedText],
    /// `outputs` maps each running call's ID to the tail of its output; `progress` maps the ID to a sub-agent's
    /// progress line.
    pub outputs: BTreeMap<&'a str, String>,
    pub progress: BTreeMap<&'a str, String>,
    /// A label for the call whose arguments are streaming.
    pub writing: Option<String>,
    pub status: StatusView<'a>,
}

/// A message that has not been stored.
#[derive(Serialize)]
pub struct NumberedText {
    pub number: u64,
    pub text: String,
}

/// The values displayed in the header and the composer's controls.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusView<'a> {
    pub provider: String,
    pub model: String,
    pub effort: Option<&'static str>,
    /// The effort levels that the model supports.
    pub efforts: &'a [&'static str],
    pub level: Level,
    pub cost: Option<String>,
    /// The percentage of prompt tokens read from the cache.
    pub cached_percent: Option<u64>,
    /// `context` is the context size and `budget` is its limit, both in tokens.
    pub context: u64,
    pub budget: u64,
}

/// Returns a unique number for a prompt, returned message or transcript, so that a stale request cannot refer to a
/// newer object.
pub fn allocate_unique_id() -> u64 {
    static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);
    LAST_NUMBER.fetch_add(1, Ordering::Relaxed) + 1
}
