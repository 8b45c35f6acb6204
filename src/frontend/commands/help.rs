//! The slash menu and `/help`.

use serde::Serialize;

use super::{COMMANDS, find_command};
use crate::NAME;
use crate::agent::SessionHandle;
use crate::context::{Result, text};
use crate::frontend::{CommandOutput, FrontEnd, FrontEndAction, OutputBlock, OutputRow, SessionView};

const MAX_DEFINITIONS_IN_HELP: usize = 20;

/// A menu entry for a command, a saved prompt or a skill.
#[derive(Serialize)]
pub struct SlashMenuEntry {
    /// The name without the leading slash.
    pub name: String,
    /// The argument placeholder. Empty if there are no arguments.
    pub hint: &'static str,
    pub about: String,
    /// Whether the entry is a slash command rather than a prompt or a skill.
    #[serde(skip)]
    pub is_command: bool,
}

impl SlashMenuEntry {
    /// Formats the entry as "/model [ID]" or "/review".
    pub fn format_label(&self) -> String {
        format!("/{} {}", self.name, if self.is_command { self.hint } else { "" }).trim_end().into()
    }
}

/// Lists the commands, prompts and skills, in that order. A shadowed name is listed as `prompt:NAME` or `skill:NAME`.
pub fn list_menu_entries(front_end: FrontEnd, handle: &SessionHandle) -> Vec<SlashMenuEntry> {
    let mut entries = Vec::new();
    for command in COMMANDS.iter().filter(|command| command.is_available_in(front_end)) {
        entries.push(SlashMenuEntry {
            name: command.name.into(),
            hint: command.arguments,
            about: command.description.into(),
            is_command: true,
        });
    }
    let build_definition_entry = |name: String, about: &str| SlashMenuEntry {
        name,
        hint: "[TEXT]",
        about: text::truncate_line(about, 200),
        is_command: false,
    };
    let prompts = handle.get_prompt_registry();
    for prompt in prompts.iter() {
        let qualifier = if find_command(&prompt.name).is_some() { "prompt:" } else { "" };
        entries.push(build_definition_entry(format!("{qualifier}{}", prompt.name), &prompt.description));
    }
    for skill in handle.get_skill_registry().iter() {
        let is_shadowed = find_command(&skill.name).is_some() || prompts.get(&skill.name).is_some();
        let qualifier = if is_shadowed { "skill:" } else { "" };
        entries.push(build_definition_entry(format!("{qualifier}{}", skill.name), &skill.description));
    }
    entries
}

pub fn show_help(view: &SessionView, _: &str) -> Result<CommandOutput> {
    let row = |entry: &SlashMenuEntry| OutputRow::new(entry.format_label(), text::truncate_line(&entry.about, 100));
    let (commands, definitions): (Vec<_>, Vec<_>) =
        list_menu_entries(view.front_end, &view.handle).into_iter().partition(|entry| entry.is_command);
    let mut definition_rows: Vec<_> = definitions.iter().take(MAX_DEFINITIONS_IN_HELP).map(row).collect();
    if definitions.len() > MAX_DEFINITIONS_IN_HELP {
        let completion_key = if view.front_end == FrontEnd::Terminal { "Tab" } else { "/" };
        definition_rows.push(OutputRow::new(
            "",
            format!("and {} more; {completion_key} lists them", definitions.len() - MAX_DEFINITIONS_IN_HELP),
        ));
    }
    let output = CommandOutput::default()
        .with_block(OutputBlock::Heading("Commands".into()))
        .with_block(OutputBlock::Rows(commands.iter().map(row).collect()))
        .with_block(OutputBlock::Heading("Prompts and skills".into()))
        .with_block(OutputBlock::Rows(definition_rows));
    Ok(match view.front_end {
        FrontEnd::Terminal => output.with_action(FrontEndAction::ShowKeys),
        _ => output.with_block(OutputBlock::Note(format!("`{NAME} help` has the rest."))),
    })
}
