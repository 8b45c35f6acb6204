//! Classifies an input line as a message, a slash command, a prompt or skill, or a shell command.

use std::path::Path;

use super::FrontEnd;
use super::commands::{self, SlashCommand};
use crate::agent::SessionHandle;
use crate::context::{Error, Result, text};

/// The classification of an input line.
pub enum LineKind<'a> {
    /// Text that is sent to the model unchanged.
    Message,
    /// `/NAME` of a prompt or a skill, which the turn expands.
    PromptOrSkill,
    /// `!command`, without the `!`.
    Shell(&'a str),
    /// A slash command and its arguments.
    Command(&'static SlashCommand, &'a str),
}

impl LineKind<'_> {
    /// Returns whether the line starts a model turn.
    pub fn is_turn(&self) -> bool {
        match self {
            LineKind::Message | LineKind::PromptOrSkill => true,
            LineKind::Shell(_) => false,
            LineKind::Command(command, _) => command.is_turn(),
        }
    }
}

/// Classifies `line`. A command shadows a prompt or skill of the same name, so that a cloned repository cannot override
/// `/safe`. Fails on an unknown name or invalid command arguments.
pub fn classify_line<'a>(line: &'a str, front_end: FrontEnd, handle: &SessionHandle) -> Result<LineKind<'a>> {
    if front_end == FrontEnd::Terminal
        && let Some(shell_line) = line.strip_prefix('!').map(str::trim)
        && !shell_line.is_empty()
    {
        return Ok(LineKind::Shell(shell_line));
    }
    let Some((name, arguments)) = split_command(line) else { return Ok(LineKind::Message) };
    if let Some(command) = commands::find_command(name) {
        command.validate_invocation(arguments, front_end, handle)?;
        return Ok(LineKind::Command(command, arguments));
    }
    if handle.find_definition(name).is_some() {
        return Ok(LineKind::PromptOrSkill);
    }
    if Path::new("/").join(name).exists() {
        return Ok(LineKind::Message);
    }
    let entries = commands::list_menu_entries(FrontEnd::Terminal, handle);
    let suggestion = text::suggest_name(name, entries.iter().map(|entry| entry.name.as_str())).replacen('`', "`/", 1);
    let name = text::truncate_line(name, 40);
    let mut message = format!("there is no command /{name}.{suggestion} A space before it makes it a message.");
    // The name may belong to a prompt or skill file that failed to load.
    for load_error in handle.get_prompt_registry().warnings.iter().chain(&handle.get_skill_registry().warnings).take(5)
    {
        message += &format!("\n{load_error}");
    }
    Err(Error::usage(message))
}

/// Splits `line` into a command name and its arguments. Returns `None` for other text, such as `/etc/hosts` or
/// `/a.txt`.
pub fn split_command(line: &str) -> Option<(&str, &str)> {
    let line = line.strip_prefix('/')?;
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c));
    is_name.then_some((name, arguments.trim()))
}

/// Returns the byte length of the command prefix of `line` (`!`, or `/NAME` and a space), or 0 for a message.
pub fn get_command_prefix_length(line: &str) -> usize {
    match split_command(line) {
        Some((name, _)) => 1 + name.len() + usize::from(line[1 + name.len()..].starts_with(' ')),
        None => usize::from(line.starts_with('!')),
    }
}

/// Returns whether `line` names a command that requires an argument.
pub fn requires_argument(line: &str) -> bool {
    split_command(line).and_then(|(name, _)| commands::find_command(name)).is_some_and(SlashCommand::requires_argument)
}
