//! Dispatches an input line to a turn, a slash command or the shell.

use super::commands::{CommandContext, CommandFn};
use super::line::{LineKind, classify_line};
use super::{CommandOutput, FrontEnd, SessionView};
use crate::agent::{Session, SessionHandle, TurnInput};
use crate::context::{Output, Result, TurnResult};

/// The result of dispatching an input line.
#[derive(Default)]
pub struct DispatchResult {
    /// The turn result, or `None` if the line ran no turn. The result has already been emitted as an event, even on
    /// failure.
    pub turn: Option<Result<TurnResult>>,
    /// Whether the turn failed before its message was stored, so that the line should be restored to the editor.
    pub is_unsent: bool,
    /// The output to render after any turn.
    pub output: CommandOutput,
}

/// Runs `input` as a message, a slash command or a shell command. The caller must display a returned error.
pub fn dispatch_line(
    session: &mut Session,
    input: TurnInput,
    front_end: FrontEnd,
    event_output: &dyn Output,
) -> Result<DispatchResult> {
    let line_kind = classify_line(&input.text, front_end, &session.handle())?;
    if line_kind.is_turn() {
        session.model.resolve_model_if_missing();
    }
    let initial_entry_count = session.count_log_entries();
    let mut result = run_classified_line(session, line_kind, &input, front_end, event_output)?;
    result.is_unsent = matches!(result.turn, Some(Err(_))) && session.count_log_entries() == initial_entry_count;
    Ok(result)
}

fn run_classified_line(
    session: &mut Session,
    line_kind: LineKind,
    input: &TurnInput,
    front_end: FrontEnd,
    event_output: &dyn Output,
) -> Result<DispatchResult> {
    let output = match line_kind {
        LineKind::Message | LineKind::PromptOrSkill => {
            return Ok(DispatchResult {
                turn: Some(session.turn(input.clone(), event_output)),
                ..DispatchResult::default()
            });
        }
        LineKind::Shell(line) => {
            session.run_user_command(line, event_output)?;
            CommandOutput::default()
        }
        LineKind::Command(command, arguments) => match command.run {
            CommandFn::View(run) => run(&SessionView::new(session, front_end), arguments)?,
            CommandFn::Session(run) => run(&mut CommandContext { session, output: event_output }, arguments)?,
            CommandFn::Turn(run) => return run(&mut CommandContext { session, output: event_output }, arguments),
        },
    };
    Ok(DispatchResult { output, ..DispatchResult::default() })
}

/// Runs `line` immediately if the running turn is unaffected. Returns `None` if `line` must be queued. Never blocks, so
/// a `WaitHook` can call this function.
pub fn dispatch_line_during_turn(view: &SessionView, line: &str) -> Option<Result<CommandOutput>> {
    let Ok(LineKind::Command(command, arguments)) = classify_line(line, view.front_end, &view.handle) else {
        return None;
    };
    match (command.during_turn, command.run) {
        (Some(run), _) => run(view, arguments),
        (None, CommandFn::View(run)) => Some(run(view, arguments)),
        (None, _) => None,
    }
}

/// Rejects a `prompt` that is a REPL command or an unknown `/NAME`, which the model would silently treat as a task.
pub fn check_script_prompt(prompt: &str, handle: &SessionHandle) -> Result<()> {
    classify_line(prompt, FrontEnd::Script, handle)?;
    Ok(())
}
