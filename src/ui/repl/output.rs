//! Displays command output and replays stored sessions.

use super::bindings::TerminalCommand;
use super::screen;
use super::state::{ReplActivity, ReplState};
use crate::NAME;
use crate::agent::Session;
use crate::config::settings::Mode;
use crate::context::{Event, Result, text};
use crate::frontend::{self, CommandOutput, FrontEndAction, OutputBlock, ReplayLimit, ReplayStep};
use crate::ui::draw::{StyledLine, Transcript, render_block, render_definition_list, theme};

/// The maximum number of turns of a resumed session to print to the scrollback.
const MAX_REPLAYED_TURNS: usize = 3;

const KEYS: &[(&str, &str)] = &[
    ("!COMMAND", "Run a command, and add its output to the context"),
    ("@PATH", "Attach a file"),
    ("Enter", "Send; during a turn, queue (Up takes it back)"),
    ("Shift-Enter, \\ Enter", "Start a new line"),
    ("Esc, Ctrl-C", "Interrupt the turn"),
    ("Esc Esc", "Go back to an earlier message"),
    ("Tab", "Complete a command, an argument or a path"),
    ("Shift-Tab", "Go to the next permission level"),
    ("Ctrl-B", "Make the running command a background task"),
    ("Ctrl-O", "Show all that is folded or cut short"),
    ("Ctrl-V", "Paste a screenshot"),
    ("Ctrl-R", "Search the history"),
    ("Ctrl-G", "Edit the message in $EDITOR"),
    ("Ctrl-D", "Leave"),
];

const ALT_MODE_KEYS: &[(&str, &str)] = &[
    ("PageUp, PageDown", "Scroll, as the wheel does; Esc jumps back"),
    ("Ctrl-P, Ctrl-N", "Focus a call; Right expands it and Left collapses it"),
];

/// Shows the startup line, and a note if the terminal cannot show `requested_mode`.
pub fn show_greeting(state: &mut ReplState, requested_mode: Option<Mode>) {
    let greeting_line = screen::render_greeting(state);
    state.transcript.add_lines([greeting_line]);
    if let Some(requested_mode) = requested_mode
        && requested_mode != state.mode
    {
        let name = requested_mode.name();
        state.transcript.add_note(&format!("this terminal cannot show {name} mode, so this is line mode"));
    }
}

/// Displays the blocks of `output` and applies the actions that affect only `state`. Returns the remaining actions.
pub fn show_command_output(state: &mut ReplState, output: CommandOutput) -> Vec<FrontEndAction> {
    let actions = add_output_to_transcript(&mut state.transcript, output, state.mode, state.size.columns);
    apply_actions_to_state(state, actions)
}

/// Displays the result of a command that ran during a turn. Returns its action on the terminal, if any.
pub fn show_command_result_during_turn(
    state: &mut ReplState,
    input: &str,
    result: Result<CommandOutput>,
) -> Option<TerminalCommand> {
    let actions = state.transcript.insert_section(|transcript| {
        transcript.add_user_message(input);
        match result {
            Ok(output) => add_output_to_transcript(transcript, output, state.mode, state.size.columns),
            Err(error) => {
                transcript.add_error(&error.message);
                Vec::new()
            }
        }
    });
    apply_actions_to_state(state, actions).into_iter().find_map(|action| match action {
        FrontEndAction::Copy(content) => Some(TerminalCommand::Copy(content)),
        FrontEndAction::Detach => Some(TerminalCommand::Detach),
        _ => None,
    })
}

fn add_output_to_transcript(
    transcript: &mut Transcript,
    output: CommandOutput,
    mode: Mode,
    width: usize,
) -> Vec<FrontEndAction> {
    for (index, block) in output.blocks.iter().enumerate() {
        if index > 0 && matches!(block, OutputBlock::Heading(_)) {
            transcript.end_section();
        }
        transcript.add_lines(render_block(block, transcript.colors));
    }
    let mut remaining_actions = Vec::new();
    for action in output.actions {
        match action {
            FrontEndAction::ShowKeys => show_key_bindings(transcript, mode),
            FrontEndAction::ShowCall(number) => show_tool_call(transcript, number, width),
            other => remaining_actions.push(other),
        }
    }
    remaining_actions
}

fn apply_actions_to_state(state: &mut ReplState, actions: Vec<FrontEndAction>) -> Vec<FrontEndAction> {
    let mut remaining_actions = Vec::new();
    for action in actions {
        match action {
            FrontEndAction::SetDraft(content) => state.prepend_to_draft(content),
            FrontEndAction::Quit => state.activity = ReplActivity::Exiting,
            other => remaining_actions.push(other),
        }
    }
    remaining_actions
}

fn show_key_bindings(transcript: &mut Transcript, mode: Mode) {
    let mode_keys = if mode == Mode::Alt { ALT_MODE_KEYS } else { &[] };
    transcript.end_section();
    transcript.add_lines([StyledLine::new("Keys", theme::STRONG)]);
    transcript.add_lines(render_definition_list(KEYS.iter().chain(mode_keys).copied()));
    transcript.end_section();
    transcript.add_note(&format!("`{NAME} help repl` has the rest."));
}

fn show_tool_call(transcript: &mut Transcript, number: Option<usize>, width: usize) {
    let call_count = transcript.calls.len();
    let Some(call) = number.unwrap_or(call_count).checked_sub(1).and_then(|index| transcript.calls.get(index)) else {
        return transcript
            .add_error(&format!("there is no such call; {} so far", text::format_count(call_count, "call")));
    };
    let mut lines = vec![call.render_headline(width, transcript.colors)];
    lines.extend(call.render_full_output(transcript.colors));
    transcript.add_lines(lines);
}

/// Replays `session`: every turn in alt mode, otherwise the last `MAX_REPLAYED_TURNS` turns. All calls are available to
/// `/show`.
pub fn replay_session(state: &mut ReplState, session: &Session) -> Result<()> {
    let steps = frontend::replay_session(session, ReplayLimit::Unlimited)?;
    add_stored_steps(state, &session.get_session_info().id, steps);
    Ok(())
}

/// Like `replay_session`, followed by the running operation so far, whose calls and reply stay open.
pub fn replay_live_session(state: &mut ReplState) -> Result<()> {
    let limit = state.recording.as_ref().map_or(ReplayLimit::Unlimited, |turn| ReplayLimit::Before(turn.first_seq));
    let id = state.view.id.clone();
    let result = frontend::replay_log(&state.view.setup, &id, limit).map(|steps| add_stored_steps(state, &id, steps));
    let transcript = &mut state.transcript;
    for step in state.recording.iter().flat_map(|recording| recording.steps.clone()) {
        match step {
            ReplayStep::UserMessage { text, .. } => transcript.add_user_message(&text),
            ReplayStep::Event(event) => transcript.add_event(event),
        }
    }
    for running_call in &state.view.progress.running_calls {
        for event in running_call.build_progress_events() {
            transcript.add_event(event);
        }
        if let Some(call) = transcript.find_running_call(&running_call.id) {
            call.start_time = running_call.start_time;
        }
    }
    result
}

fn add_stored_steps(state: &mut ReplState, id: &str, mut steps: Vec<ReplayStep>) {
    let starts_turn = |step: &ReplayStep| matches!(step, ReplayStep::UserMessage { is_queued: false, .. });
    let turn_starts: Vec<_> = (0..steps.len()).filter(|index| starts_turn(&steps[*index])).collect();
    let omitted_count = if state.mode == Mode::Alt { 0 } else { turn_starts.len().saturating_sub(MAX_REPLAYED_TURNS) };
    let transcript = &mut state.transcript;
    if omitted_count > 0 {
        transcript.add_hidden_calls(steps.drain(..turn_starts[omitted_count]).filter_map(|step| match step {
            ReplayStep::Event(event @ (Event::ToolStart { .. } | Event::ToolEnd { .. })) => Some(event),
            _ => None,
        }));
        let turns = text::format_count(omitted_count, "earlier turn");
        let calls = match transcript.calls.len() {
            0 => String::new(),
            count => format!(", and /show N any of their {}", text::format_count(count, "call")),
        };
        transcript.add_note(&format!("{turns} not shown: `{NAME} sessions show {id}` prints them{calls}"));
    }
    for step in steps {
        match step {
            ReplayStep::UserMessage { text, .. } => transcript.add_user_message(&text),
            ReplayStep::Event(event) => {
                transcript.end_text_stream();
                transcript.add_event(event);
            }
        }
    }
    transcript.end_turn();
}
