//! The `session/update` notifications, and the permission and form requests that use the same types.

use serde::Serialize;
use serde_json::Value;

use super::outgoing::ConfigOption;
use crate::agent::SessionHandle;
use crate::context::{Diff, Hunk, ToolKind, text};
use crate::frontend::format_code_block;

/// The parameters of `session/update`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionNotification<'a> {
    pub session_id: &'a str,
    pub update: SessionUpdate<'a>,
}

/// One session update.
#[derive(Serialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum SessionUpdate<'a> {
    UserMessageChunk {
        content: TextBlock,
    },
    AgentMessageChunk {
        content: TextBlock,
    },
    AgentThoughtChunk {
        content: TextBlock,
    },
    ToolCall(&'a CallUpdate),
    #[serde(rename = "tool_call_update")]
    ToolCallChange(&'a CallUpdate),
    Notice {
        severity: &'static str,
        title: &'a str,
    },
    #[serde(rename = "available_commands_update")]
    Commands {
        available_commands: Vec<AvailableCommand>,
    },
    #[serde(rename = "current_mode_update")]
    Mode {
        current_mode_id: &'static str,
    },
    #[serde(rename = "config_option_update")]
    Options {
        config_options: Vec<ConfigOption>,
    },
    #[serde(rename = "session_info_update")]
    Title {
        title: &'a str,
    },
    #[serde(rename = "usage_update")]
    Usage(UsageUpdate),
}

/// Text that the client renders as Markdown.
#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
pub struct TextBlock {
    pub text: String,
}

/// A slash command.
#[derive(Serialize)]
pub struct AvailableCommand {
    pub name: String,
    pub description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<CommandInput>,
}

/// The argument hint of a slash command.
#[derive(Serialize)]
pub struct CommandInput {
    pub hint: String,
}

/// The context usage in tokens, and the session's cost.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct UsageUpdate {
    pub used: u64,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

/// A monetary amount.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Cost {
    pub amount: f64,
    pub currency: &'static str,
}

/// A new tool call or an update to an existing tool call. The client retains the previous value of an omitted field.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CallUpdate {
    pub tool_call_id: String,
    pub status: CallState,
    #[serde(flatten)]
    pub heading: Option<CallHeading>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub content: Vec<CallContent>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locations: Vec<CallLocation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_input: Option<Value>,
}

impl CallUpdate {
    pub fn new(id: &str, status: CallState) -> CallUpdate {
        CallUpdate { tool_call_id: id.into(), status, ..CallUpdate::default() }
    }
}

/// The execution status of a tool call.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    #[default]
    Pending,
    InProgress,
    Completed,
    Failed,
}

/// The one-line title of a tool call, and the `kind` that selects its icon.
#[derive(Serialize)]
pub struct CallHeading {
    pub title: String,
    pub name: String,
    pub kind: &'static str,
}

impl CallHeading {
    pub fn new(tool: &str, kind: ToolKind, summary: &str) -> CallHeading {
        let kind = match kind {
            ToolKind::Read => "read",
            ToolKind::Search => "search",
            ToolKind::Fetch => "fetch",
            ToolKind::Edit => "edit",
            ToolKind::Command | ToolKind::UserCommand => "execute",
            ToolKind::Agent => "think",
            ToolKind::Other => "other",
        };
        let title = format!("{tool} {}", text::truncate_line(summary, 160));
        CallHeading { title: text::inert(title.trim_end()).into(), name: tool.into(), kind }
    }
}

/// A file that a tool call accesses, reported so that the editor can navigate to the file.
#[derive(Serialize)]
pub struct CallLocation {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
}

impl CallLocation {
    pub fn from_path(path: &str, handle: &SessionHandle) -> CallLocation {
        CallLocation { path: to_absolute_path(path, handle), line: None }
    }

    pub fn from_diffs(diffs: &[Diff], handle: &SessionHandle) -> Vec<CallLocation> {
        let first_line = |diff: &Diff| diff.hunks.first().map(|hunk| hunk.new_start);
        diffs
            .iter()
            .map(|diff| CallLocation { path: to_absolute_path(&diff.path, handle), line: first_line(diff) })
            .collect()
    }
}

fn to_absolute_path(path: &str, handle: &SessionHandle) -> String {
    handle.expand_path(path).to_string_lossy().into_owned()
}

/// One content item of a tool call.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum CallContent {
    Content { content: TextBlock },
    Diff { path: String, old_text: Option<String>, new_text: String },
}

impl CallContent {
    pub fn from_markdown(text: String) -> CallContent {
        CallContent::Content { content: TextBlock { text } }
    }

    /// Wraps untrusted `text` in a code fence, so that the client does not render `text` as Markdown.
    pub fn from_verbatim_text(text: &str) -> CallContent {
        CallContent::from_markdown(format_code_block("", &text::inert(text)))
    }

    /// Returns one diff item per hunk of `diffs`, so that the result size depends on the edit size and not on the file
    /// size.
    pub fn from_diffs(diffs: &[Diff], handle: &SessionHandle) -> Vec<CallContent> {
        let mut content = Vec::new();
        for diff in diffs {
            for hunk in diff.hunks.chunks(1) {
                content.push(CallContent::from_hunks(&diff.path, hunk, handle));
            }
        }
        content
    }

    /// Combines the `hunks` of one file into one diff item, with a separator line between hunks.
    pub fn from_hunks(path: &str, hunks: &[Hunk], handle: &SessionHandle) -> CallContent {
        let join_lines_without = |sign: char| {
            let texts = hunks.iter().map(|hunk| {
                let lines = hunk.lines.iter().filter(|line| !line.starts_with(sign));
                lines.flat_map(|line| [line.get(1..).unwrap_or_default(), "\n"]).collect::<String>()
            });
            texts.collect::<Vec<_>>().join("⋯\n")
        };
        let old_lines = join_lines_without('+');
        let old_text = if old_lines.is_empty() { None } else { Some(old_lines) };
        CallContent::Diff { path: to_absolute_path(path, handle), old_text, new_text: join_lines_without('-') }
    }
}

/// The parameters of `session/request_permission`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionRequest<'a> {
    pub session_id: &'a str,
    pub tool_call: &'a CallUpdate,
    pub options: &'a [PermissionOption],
}

/// One option of a permission request.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionOption {
    pub option_id: String,
    pub name: String,
    pub kind: PermissionKind,
}

/// The effect of a permission option, which determines its key binding and icon.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PermissionKind {
    AllowOnce,
    AllowAlways,
    RejectOnce,
}

/// The parameters of `elicitation/create`: a form with a selection list, a text field, or both.
#[derive(Serialize)]
#[serde(tag = "mode", rename = "form", rename_all = "camelCase")]
pub struct FormRequest<'a> {
    pub session_id: &'a str,
    pub message: &'a str,
    pub requested_schema: FormSchema,
}

/// The JSON Schema of a form.
#[derive(Serialize)]
#[serde(tag = "type", rename = "object")]
pub struct FormSchema {
    pub properties: FormFields,
}

/// The fields of a form, named as in `FormValues`.
#[derive(Serialize)]
pub struct FormFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<FormField>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<FormField>,
}

/// A text field, or a selection list if `one_of` is not empty.
#[derive(Serialize)]
#[serde(tag = "type", rename = "string", rename_all = "camelCase")]
pub struct FormField {
    pub title: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub one_of: Vec<FormChoice>,
}

/// One item of a selection list.
#[derive(Serialize)]
pub struct FormChoice {
    #[serde(rename = "const")]
    pub value: String,
    pub title: String,
    pub description: String,
}
