//! The table of slash commands. Dispatch, `/help`, menus and completion are derived from [`COMMANDS`].

mod context;
mod diff;
mod help;
mod levels;
mod models;
mod permissions;
mod plan;
mod sessions;
mod tasks;
mod transcript;
mod undo;
mod undo_report;
mod until;
mod worktree;

use CommandFn::{Session as OnSession, Turn, View};
pub use help::{SlashMenuEntry, list_menu_entries};
pub use sessions::build_resume_picker;

use super::{CommandOutput, DispatchResult, FrontEnd, PickerItem, SessionView};
use crate::agent::{Session, SessionHandle};
use crate::config::settings::{Auth, Effort};
use crate::context::{Error, Level, Output, Result};

/// To add a command, implement its function, add an entry to `COMMANDS`, and add a row to the table in `man/repl.md`.
#[rustfmt::skip]
pub const COMMANDS: &[SlashCommand] = &[
    define_command("help", "", View(help::show_help), "List the commands and keys"),
    define_command("status", "", View(context::show_status), "Show the session, its model, level and cost"),
    define_command("model", "[ID]", OnSession(models::select_model), "Choose the model, and remember it").with_completion(models::complete_model_name),
    define_command("provider", "[ID]", OnSession(models::select_provider), "Choose the provider, and remember it").with_completion(models::complete_provider_name),
    define_command("endpoints", "[ID SETTING]", OnSession(models::configure_endpoints), "List the endpoints, or set one on, off or max N").with_completion(models::complete_endpoint_argument).with_during_turn_handler(models::show_endpoints),
    define_command("login", "[NAME]", OnSession(models::start_login), "Sign in to a provider or an MCP server").with_completion(models::complete_login_argument).restrict_to_terminal(),
    define_command("auth", "[KIND]", OnSession(models::select_auth), "Use the api key or a subscription").with_completion(|_, _| build_completion_items(Auth::WORDS)).with_during_turn_handler(models::show_auth),
    define_command("effort", "[LEVEL]", OnSession(models::select_effort), "Set how much the model reasons").with_completion(|_, _| build_completion_items(&[Effort::WORDS, &["default"]].concat())).with_during_turn_handler(models::show_effort),
    define_command("resume", "[ID]", OnSession(sessions::resume_session), "Go to another session").with_completion(sessions::complete_session_argument).restrict_to_terminal(),
    define_command("sessions", "", View(sessions::list_sessions), "List this directory's sessions").restrict_to_terminal(),
    define_command("name", "NAME", OnSession(sessions::rename_session), "Name this session"),
    define_command("fork", "", OnSession(sessions::fork_session), "Carry on in a copy of this session").restrict_to_terminal(),
    define_command("new", "", OnSession(sessions::start_new_session), "Start a new session").restrict_to_terminal(),
    define_command("clear", "", OnSession(context::clear_context), "Empty the context, and keep the session"),
    define_command("compact", "[FOCUS]", OnSession(context::compact_context), "Replace older messages with a summary"),
    define_command("context", "", OnSession(context::show_context_breakdown), "Show what fills the context").with_during_turn_handler(context::show_stored_context_breakdown),
    define_command("diff", "[--stat] [N] [PATH]", OnSession(diff::show_diff), "Show what this session, or its Nth last turn, changed").with_during_turn_handler(diff::show_recorded_diff),
    define_command("show", "[N]", View(transcript::show_tool_call), "Print the last call, or call N, in full").restrict_to_terminal(),
    define_command("copy", "", View(transcript::copy_last_answer), "Put the last answer on the clipboard").restrict_to_terminal(),
    define_command("export", "[FILE]", View(transcript::export_session), "Save this session as Markdown"),
    define_command("undo", "[N] [PATH]", OnSession(undo::undo_turns), "Revert the last turn, or N, or only the changes to PATH"),
    define_command("rewind", "[N [WHAT]]", OnSession(undo::rewind_turns), "Go back to a turn: the files, the conversation or both").with_completion(undo::complete_rewind_argument),
    define_command("redo", "[FILE|anyway]", OnSession(undo::redo_rewind), "Reverse the last undo or rewind, or only for one file"),
    define_command("bg", "COMMAND", OnSession(tasks::start_background_task), "Run a command in the background"),
    define_command("tasks", "[[wait|kill] N]", View(tasks::run_tasks_command), "List background tasks, or read, wait for or kill one").with_completion(tasks::complete_task_argument).with_during_turn_handler(tasks::run_tasks_command_nonblocking),
    define_command("mcp", "", View(tasks::show_mcp_servers), "Show the MCP servers and their state"),
    define_command("plan", "TASK", Turn(plan::create_plan), "Run one turn that only reads, and ends in a plan"),
    define_command("go", "[LEVEL]", Turn(plan::execute_plan), "Carry out the plan, at that level").with_completion(plan::complete_level_name),
    define_command("until", "[COMMAND|off]", Turn(until::run_until_turn), "Work until that command passes"),
    define_command("worktree", "[NAME]", OnSession(worktree::enter_worktree), "Move this session into a copy of the workspace"),
    define_command("merge", "[resolve]", Turn(worktree::merge_worktree), "Apply this worktree's changes to its original").with_completion(|_, _| build_completion_items(&["resolve"])),
    define_command("safe", "", View(|view, _| levels::toggle_permission_level(view, Level::Safe)), "Only read, or go back to asking"),
    define_command("edits", "", View(|view, _| levels::toggle_permission_level(view, Level::Edits)), "Edit without asking, or go back to asking"),
    define_command("auto", "", View(|view, _| levels::toggle_permission_level(view, Level::Auto)), "Do what can be undone without asking, or go back to asking"),
    define_command("yolo", "", View(|view, _| levels::toggle_permission_level(view, Level::Yolo)), "Edit and run without asking, or go back to asking"),
    define_command("permissions", "[remove N]", View(permissions::run_permissions_command), "List the rules, or remove one").with_completion(permissions::complete_permissions_argument),
    define_command("detach", "", View(sessions::detach_terminal), "Leave, and keep the turn and tasks running").restrict_to_terminal(),
    define_command("quit", "", OnSession(sessions::quit_repl), "Leave").restrict_to_terminal(),
];

/// An entry of [`COMMANDS`].
pub struct SlashCommand {
    pub name: &'static str,
    /// The argument placeholder for help: uppercase, in brackets if optional, and empty if there are no arguments.
    pub arguments: &'static str,
    pub description: &'static str,
    /// The argument completer. If `None`, arguments complete as paths.
    pub complete: Option<CompletionFn>,
    pub(super) run: CommandFn,
    pub(super) during_turn: Option<DuringTurnFn>,
    is_terminal_only: bool,
}

/// Returns the completions that follow the given arguments. Must not block on the network.
pub type CompletionFn = fn(&SessionView, &[&str]) -> Vec<PickerItem>;

/// Replaces `SlashCommand::run` while a turn is running. Returning `None` queues the command until the turn ends.
type DuringTurnFn = fn(&SessionView, &str) -> Option<Result<CommandOutput>>;

/// A command's handler function, classified by the session access that it requires. Each handler receives the arguments
/// as one trimmed string.
#[derive(Clone, Copy)]
pub(super) enum CommandFn {
    /// A handler that neither modifies the conversation nor blocks, and therefore runs immediately even during a turn.
    View(fn(&SessionView, &str) -> Result<CommandOutput>),
    /// A handler that requires exclusive access to the session, and is therefore queued during a turn.
    Session(fn(&mut CommandContext, &str) -> Result<CommandOutput>),
    /// A handler that runs a model turn.
    Turn(fn(&mut CommandContext, &str) -> Result<DispatchResult>),
}

/// The context of a command that has exclusive access to the session.
pub(super) struct CommandContext<'a> {
    pub session: &'a mut Session,
    /// Receives the events emitted while the command runs, such as compaction events.
    pub output: &'a dyn Output,
}

const fn define_command(
    name: &'static str,
    arguments: &'static str,
    run: CommandFn,
    description: &'static str,
) -> SlashCommand {
    SlashCommand { name, arguments, description, complete: None, run, during_turn: None, is_terminal_only: false }
}

impl SlashCommand {
    const fn with_completion(self, complete: CompletionFn) -> SlashCommand {
        SlashCommand { complete: Some(complete), ..self }
    }

    const fn with_during_turn_handler(self, run: DuringTurnFn) -> SlashCommand {
        SlashCommand { during_turn: Some(run), ..self }
    }

    /// Marks a command that requires the terminal or switches to another session.
    const fn restrict_to_terminal(self) -> SlashCommand {
        SlashCommand { is_terminal_only: true, ..self }
    }

    pub fn format_usage(&self) -> String {
        format!("/{} {}", self.name, self.arguments).trim_end().into()
    }

    pub(super) fn is_turn(&self) -> bool {
        matches!(self.run, Turn(_))
    }

    pub(super) fn requires_argument(&self) -> bool {
        self.arguments.starts_with(|c: char| c.is_ascii_uppercase())
    }

    fn is_available_in(&self, front_end: FrontEnd) -> bool {
        match front_end {
            FrontEnd::Terminal => true,
            FrontEnd::Server => !self.is_terminal_only,
            FrontEnd::Script => false,
        }
    }

    /// Returns a usage error if the command is unavailable in `front_end` or `arguments` are invalid.
    pub(super) fn validate_invocation(
        &self,
        arguments: &str,
        front_end: FrontEnd,
        handle: &SessionHandle,
    ) -> Result<()> {
        let name = self.name;
        let has_valid_arguments =
            if arguments.is_empty() { !self.requires_argument() } else { !self.arguments.is_empty() };
        let mut message = match front_end {
            FrontEnd::Script => format!(
                "/{name} is a command of the REPL; pipe it into `--mode line`. A space before it makes it a message."
            ),
            _ if !self.is_available_in(front_end) => {
                format!("/{name} only works in the terminal; type / to see what works here")
            }
            _ if !has_valid_arguments => build_usage_error(name).message,
            _ => return Ok(()),
        };
        if let Some(shadowed) = handle.find_definition(name) {
            message += &format!("\nYour {0} of that name is /{0}:{name}.", shadowed.kind_name());
        }
        Err(Error::usage(message))
    }
}

pub fn find_command(name: &str) -> Option<&'static SlashCommand> {
    let name = if name == "exit" { "quit" } else { name };
    COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name))
}

/// Builds the usage error for the command `name`.
fn build_usage_error(name: &str) -> Error {
    Error::usage(format!("usage: {}", find_command(name).map(SlashCommand::format_usage).unwrap_or_default()))
}

/// Parses `text` as a positive integer, or returns the usage error of `command`.
fn parse_positive_number(text: &str, command: &str) -> Result<usize> {
    text.trim_start_matches('#').parse().ok().filter(|number| *number > 0).ok_or_else(|| build_usage_error(command))
}

fn build_completion_items(values: &[&str]) -> Vec<PickerItem> {
    values.iter().map(|word| PickerItem::new(*word, "")).collect()
}
