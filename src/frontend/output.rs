//! The output of a slash command, as data that each front end renders. All output text is untrusted.

use serde::Serialize;

use crate::context::Diff;

/// The output of a command. Actions that replace the transcript run before `blocks` are rendered; all others run after.
#[derive(Debug, Default)]
pub struct CommandOutput {
    pub blocks: Vec<OutputBlock>,
    pub actions: Vec<FrontEndAction>,
}

/// One renderable element of a `CommandOutput`.
#[derive(Debug, Serialize)]
#[serde(tag = "type", content = "content", rename_all = "snake_case")]
pub enum OutputBlock {
    /// Plain text, not Markdown.
    Text(String),
    /// Plain text of secondary importance.
    Note(String),
    Heading(String),
    /// A two-column table.
    Rows(Vec<OutputRow>),
    /// Program output, rendered verbatim.
    Verbatim(String),
    Diffs(Vec<Diff>),
}

/// A row of `OutputBlock::Rows`.
#[derive(Debug, Serialize)]
pub struct OutputRow {
    pub label: String,
    pub text: String,
}

/// An operation that the front end performs for a command.
#[derive(Debug)]
pub enum FrontEndAction {
    /// Opens a picker. The selection is submitted as the input line that [`PickerList::format_command_line`] returns.
    OpenPicker(PickerList),
    /// Replaces the editor's draft with the given text.
    SetDraft(String),
    /// Turns were undone or restored. A front end that can redraw its transcript replays the session.
    TurnsChanged,
    // Only terminal-only commands return the remaining actions.
    /// The REPL has switched to another stored session and should render it.
    ShowSession,
    ShowKeys,
    /// Prints the complete tool call with the given number, or the last tool call if `None`.
    ShowCall(Option<usize>),
    Copy(String),
    /// Signs in to the named provider or server, or prompts for the name if `None`.
    Login(Option<String>),
    Detach,
    /// Moves the terminal to the live session that listens on the contained socket.
    JoinSession(std::path::PathBuf),
    Quit,
}

/// A list of items from which the user selects one.
#[derive(Debug, Serialize)]
pub struct PickerList {
    pub title: String,
    /// The name of the command that takes the chosen value as its argument.
    pub command: &'static str,
    pub items: Vec<PickerItem>,
    /// The initially selected value.
    pub current: String,
}

/// An entry of a picker or of a completion menu.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PickerItem {
    /// The argument submitted when the item is selected.
    pub value: String,
    pub label: String,
    pub about: String,
}

impl CommandOutput {
    pub fn from_text(text: impl Into<String>) -> CommandOutput {
        CommandOutput::default().with_block(OutputBlock::Text(text.into()))
    }

    pub fn from_rows(rows: impl IntoIterator<Item = OutputRow>) -> CommandOutput {
        CommandOutput::default().with_block(OutputBlock::Rows(rows.into_iter().collect()))
    }

    pub fn from_action(action: FrontEndAction) -> CommandOutput {
        CommandOutput::default().with_action(action)
    }

    pub fn with_block(mut self, block: OutputBlock) -> CommandOutput {
        self.blocks.push(block);
        self
    }

    pub fn with_action(mut self, action: FrontEndAction) -> CommandOutput {
        self.actions.push(action);
        self
    }
}

impl OutputRow {
    pub fn new(label: impl Into<String>, text: impl Into<String>) -> OutputRow {
        OutputRow { label: label.into(), text: text.into() }
    }
}

impl PickerList {
    pub fn format_command_line(&self, item: &PickerItem) -> String {
        format!("/{} {}", self.command, item.value)
    }
}

impl PickerItem {
    pub fn new(value: impl Into<String>, about: impl Into<String>) -> PickerItem {
        let value = value.into();
        PickerItem { label: value.clone(), value, about: about.into() }
    }
}

/// Formats `content` as a Markdown code block, with a fence longer than any backtick run in it.
pub fn format_code_block(language: &str, content: &str) -> String {
    let longest_run = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}\n", content.trim_end_matches('\n'))
}
