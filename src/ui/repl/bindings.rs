//! Key bindings: maps each key to a change of `ReplState`.

use super::input::{CompletionStyle, Key};
use super::question::PromptKind;
use super::state::{ReplActivity, ReplState};
use super::{output, screen};
use crate::config::settings::Mode;
use crate::frontend::{self, FrontEndAction, level};
use crate::ui::draw::render_definition_list;

/// The maximum number of completions that line mode prints.
const MAX_LISTED_COMPLETIONS: usize = 40;

/// A key action that requires terminal access and is therefore performed by `TerminalDriver`.
pub enum TerminalCommand {
    Suspend,
    ExternalEditor,
    Repaint,
    PasteFromClipboard,
    Copy(String),
    Detach,
}

/// Clears the hint and updates the double-press state. Returns whether `key` completes a double press.
pub fn record_key_press(state: &mut ReplState, key: &Key) -> bool {
    state.hint = None;
    let is_double_press = state.pending_double_press.take().as_ref() == Some(key);
    if !is_double_press
        && state.is_idle()
        && state.get_active_menu().is_none()
        && matches!(key, Key::Esc | Key::Ctrl('c'))
    {
        state.pending_double_press = Some(key.clone());
    }
    is_double_press
}

pub fn handle_key(state: &mut ReplState, key: Key) -> Option<TerminalCommand> {
    let is_double_press = record_key_press(state, &key);
    match (&key, &mut state.activity) {
        (Key::Ctrl('z'), _) => return Some(TerminalCommand::Suspend),
        (Key::Ctrl('l'), _) => return Some(TerminalCommand::Repaint),
        (Key::Ctrl('o'), _) => toggle_folding(state),
        (Key::BackTab, _) => cycle_permission_level(state),
        (_, ReplActivity::Picking(_)) => handle_picker_key(state, &key),
        (_, ReplActivity::PickingByNumber) => handle_numbered_list_key(state, key),
        (Key::Enter, ReplActivity::Prompting(question)) if question.answer.text().trim() == "/detach" => {
            question.answer.take_text();
            return Some(TerminalCommand::Detach);
        }
        (_, ReplActivity::Prompting(_)) => handle_question_key(state, &key),
        _ if state.composer.handle_menu_key(&key) => {}
        _ => return handle_draft_key(state, key, is_double_press),
    }
    None
}

fn handle_draft_key(state: &mut ReplState, key: Key, is_double_press: bool) -> Option<TerminalCommand> {
    let width = screen::compute_draft_width(state);
    let is_empty = state.composer.draft.is_empty();
    match key {
        Key::Enter => return submit_draft(state),
        Key::Esc | Key::Ctrl('c') if state.is_working() => state.cancel_operation(),
        Key::Esc if is_empty && is_double_press => {
            state.queue.push("/rewind".into());
        }
        Key::Esc if is_empty && state.mode != Mode::Line => state.hint = Some("Esc again opens /rewind".into()),
        Key::Ctrl('c') if is_double_press => state.activity = ReplActivity::Exiting,
        Key::Ctrl('c') => {
            state.composer.clear();
            state.pending_double_press = Some(key);
            state.hint = Some("Ctrl-C again exits".into());
        }
        Key::Ctrl('d') if is_empty && state.is_working() => state.enqueue_input("/quit".into()),
        Key::Ctrl('d') if is_empty => state.activity = ReplActivity::Exiting,
        Key::Ctrl('b') if state.view.handle.move_commands_to_background() => {}
        Key::Ctrl('g') => return Some(TerminalCommand::ExternalEditor),
        Key::Ctrl('v') => return Some(TerminalCommand::PasteFromClipboard),
        Key::Ctrl('r') if state.composer.style == CompletionStyle::Menu => state.composer.open_search(),
        Key::Tab if state.composer.style != CompletionStyle::None => complete_at_cursor(state),
        Key::Up if !state.queue.is_empty() => {
            if !state.composer.draft.apply_key(&key, width) {
                state.move_queue_to_draft();
            }
        }
        key => state.composer.apply_key(key, width),
    }
    None
}

fn submit_draft(state: &mut ReplState) -> Option<TerminalCommand> {
    let input = state.composer.take_message()?;
    if state.is_idle() {
        state.queue.push(input);
        return None;
    }
    let needs_repl = |action: &FrontEndAction| {
        matches!(action, FrontEndAction::OpenPicker(_) | FrontEndAction::ShowSession | FrontEndAction::TurnsChanged)
    };
    match frontend::dispatch_line_during_turn(&state.view, &state.composer.labels.expand_labels(&input)) {
        Some(Ok(output)) if output.actions.iter().any(needs_repl) => state.enqueue_input(input),
        None => state.enqueue_input(input),
        Some(result) => {
            state.add_input_to_history(&input);
            return output::show_command_result_during_turn(state, &input, result);
        }
    }
    None
}

fn complete_at_cursor(state: &mut ReplState) {
    let candidates = state.composer.complete_at_cursor();
    if candidates.is_empty() {
        return;
    }
    let rows = candidates.iter().take(MAX_LISTED_COMPLETIONS).map(|item| (&item.label, &item.about));
    state.transcript.insert_section(|transcript| {
        transcript.add_lines(render_definition_list(rows));
        if candidates.len() > MAX_LISTED_COMPLETIONS {
            transcript.add_note("  and more");
        }
    });
}

fn handle_picker_key(state: &mut ReplState, key: &Key) {
    let ReplActivity::Picking(picker) = &mut state.activity else { return };
    match key {
        Key::Esc | Key::Ctrl('c') => state.activity = ReplActivity::Picked(None),
        Key::Enter | Key::Tab => {
            if let Some(item) = picker.menu.get_selected_item() {
                state.activity = ReplActivity::Picked(Some(item.clone()));
            }
        }
        _ => picker.handle_key(key),
    }
}

fn handle_numbered_list_key(state: &mut ReplState, key: Key) {
    let width = screen::compute_draft_width(state);
    match key {
        Key::Enter => state.activity = ReplActivity::Answered(state.composer.draft.take_text()),
        Key::Esc | Key::Ctrl('c' | 'd') => state.activity = ReplActivity::Answered(String::new()),
        key => {
            state.composer.draft.apply_key(&key, width);
        }
    }
}

fn handle_question_key(state: &mut ReplState, key: &Key) {
    let width = screen::compute_draft_width(state);
    let ReplActivity::Prompting(question) = &mut state.activity else { return };
    match key {
        Key::Esc | Key::Ctrl('c') => {
            if question.find_highlighted_index().is_none() || question.answer.text().contains(' ') {
                state.composer.draft.insert(question.answer.text());
            }
            state.cancel_operation();
        }
        Key::Ctrl('d') if question.answer.is_empty() => state.activity = ReplActivity::Answered(String::new()),
        Key::Enter => submit_answer(state),
        _ => question.apply_key(key, width),
    }
}

fn submit_answer(state: &mut ReplState) {
    let ReplActivity::Prompting(question) = &mut state.activity else { return };
    let input = question.answer.take_text();
    let trimmed_input = input.trim();
    // Input that starts with "no " may continue the draft instead of answering the approval prompt.
    let is_approval = matches!(question.kind, PromptKind::Approval(_));
    let may_continue_draft = is_approval && !state.composer.draft.is_empty() && !trimmed_input.is_empty();
    if question.kind.is_answered_by(&input) && !(may_continue_draft && trimmed_input.starts_with("no ")) {
        state.activity = ReplActivity::Answered(input);
    } else if may_continue_draft {
        state.composer.draft.insert(&input);
        state.hint = Some("that is no answer, so it joined your draft; type a letter, then Enter".into());
    } else if trimmed_input.contains(char::is_whitespace) {
        state.enqueue_input(input);
        state.hint = Some("that is no answer, so it is queued; type a letter, then Enter".into());
    } else {
        state.hint = Some("that is no answer: type or choose one, then Enter".into());
    }
}

fn cycle_permission_level(state: &mut ReplState) {
    let handle = &state.view.handle;
    let result = level::set_permission_level(handle, level::get_next_permission_level(handle.get_permission_level()));
    state.hint = Some(result.unwrap_or_else(|error| error.message));
}

/// Toggles folding. Alt mode redraws in place; the other modes reprint the latest turn unfolded.
fn toggle_folding(state: &mut ReplState) {
    let transcript = &mut state.transcript;
    transcript.shows_all = !transcript.shows_all;
    let hint = if transcript.shows_all { "showing all; Ctrl-O folds again" } else { "folding again" };
    state.hint = Some(hint.into());
    if transcript.shows_all && state.mode != Mode::Alt {
        let lines = transcript.render_unfolded_turn(state.size.columns);
        if !lines.is_empty() {
            transcript.insert_section(|transcript| {
                transcript.add_lines(lines);
                transcript.end_section();
            });
        }
    }
}
