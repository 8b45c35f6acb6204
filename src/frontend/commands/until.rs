//! The `/until` command.

use super::{CommandContext, build_usage_error};
use crate::context::Result;
use crate::frontend::{CommandOutput, DispatchResult};

/// Sets the session's until command to the first line of `arguments`, and runs a turn with the other lines as its task.
pub fn run_until_turn(context: &mut CommandContext, arguments: &str) -> Result<DispatchResult> {
    let session = &mut *context.session;
    let (command, task) = arguments.split_once('\n').unwrap_or((arguments, ""));
    match command.trim() {
        "off" => {
            session.set_until_command(None);
            let output = CommandOutput::from_text("Turns now end without an until command.");
            return Ok(DispatchResult { output, ..DispatchResult::default() });
        }
        "" if session.get_until_command().is_none() => return Err(build_usage_error("until")),
        "" => {}
        command => session.set_until_command(Some(command.into())),
    }
    let turn = Some(session.turn(task.trim(), context.output));
    let output = match session.get_until_command() {
        Some(command) => {
            CommandOutput::from_text(format!("`{command}` also checks the next turn; /until off removes it."))
        }
        None => CommandOutput::default(),
    };
    Ok(DispatchResult { turn, output, is_unsent: false })
}
