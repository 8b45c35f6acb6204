//! Modal dialogs: prompts and pickers.

use std::time::{Duration, Instant};

use super::console::Console;
use super::driver::TerminalDriver;
use super::input::{Picker, filter_items};
use super::pipe::PipeInput;
use super::question::{OpenQuestion, PromptKind};
use super::state::{ReplActivity, ReplState};
use crate::config::settings::Mode;
use crate::context::Result;
use crate::frontend::{PickerItem, PickerList};
use crate::os::CancellationToken;
use crate::ui::draw::render_definition_list;

/// The idle time required before a prompt opens, so that text being typed is not read as its answer.
const TYPING_PAUSE: Duration = Duration::from_millis(600);

/// Returns the answer line, an empty string after an interrupt, or `None` if piped input has no answer.
pub fn prompt_user(console: &Console, kind: PromptKind) -> Option<String> {
    if let Some(pipe) = &console.pipe {
        return prompt_over_pipe(console, &kind, &mut pipe.borrow_mut());
    }
    wait_for_typing_pause(console);
    if CancellationToken::get_current_token().is_cancelled() {
        return Some(String::new());
    }
    console.with_driver(|driver, state| {
        show_question(driver, state, &kind);
        state.replace_activity(ReplActivity::Prompting(OpenQuestion::new(kind)));
        driver.draw_frame(state);
    });
    let final_activity = wait_for_dialog_result(console);
    console.with_driver(|driver, state| driver.set_title(state, "working"));
    Some(if let ReplActivity::Answered(input) = final_activity { input } else { String::new() })
}

/// Adds the question to the transcript, and alerts the user.
pub fn show_question(driver: &mut TerminalDriver, state: &mut ReplState, kind: &PromptKind) {
    state.transcript.open_question(kind.render_question(state.get_color_mode()));
    state.hint = None;
    driver.set_title(state, if matches!(kind, PromptKind::Approval(_)) { "approval needed" } else { "answer needed" });
    driver.ring_bell();
}

fn prompt_over_pipe(console: &Console, kind: &PromptKind, pipe: &mut PipeInput) -> Option<String> {
    let buffered_length = pipe.buffer_available_input()?;
    console.with_driver(|_, state| {
        state.transcript.open_question(kind.render_question(state.get_color_mode()));
        state.replace_activity(ReplActivity::Prompting(OpenQuestion::new(kind.clone())));
    });
    let answer = loop {
        console.borrow_state().transcript.insert_note(&kind.format_choices());
        console.with_driver(TerminalDriver::draw_frame);
        match pipe.take_line_after_offset(buffered_length) {
            Ok(Some(line)) if kind.is_answered_by(&line) => break Some(line),
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => break None,
        }
    };
    console.borrow_state().replace_activity(ReplActivity::Working);
    answer
}

/// Reads pending keys and blocks until no key has arrived for `TYPING_PAUSE`.
pub fn wait_for_typing_pause(console: &Console) {
    while !CancellationToken::get_current_token().is_cancelled() {
        let pause_deadline = console.with_driver(|driver, state| {
            driver.read_keys(state);
            let is_typing = !state.get_focused_draft().is_empty() || driver.key_decoder.has_partial_input();
            if is_typing { driver.key_decoder.get_last_arrival_time().map(|last| last + TYPING_PAUSE) } else { None }
        });
        if pause_deadline.is_none_or(|end| Instant::now() >= end) {
            return;
        }
        console.wait_for_keys(pause_deadline);
    }
}

/// Blocks until the open dialog closes, resumes `ReplActivity::Working`, and returns the dialog's final activity.
fn wait_for_dialog_result(console: &Console) -> ReplActivity {
    loop {
        console.with_driver(TerminalDriver::handle_keys);
        if CancellationToken::get_current_token().is_cancelled() {
            return console.borrow_state().replace_activity(ReplActivity::Stopping);
        }
        if !console.with_driver(|_, state| state.accepts_keys()) {
            return console.borrow_state().replace_activity(ReplActivity::Working);
        }
        console.wait_for_keys(None);
    }
}

/// Shows `list` and returns the selected item, or `None` if the user cancels.
pub fn select_picker_item(console: &Console, list: &PickerList) -> Result<Option<PickerItem>> {
    if console.with_driver(|driver, _| driver.is_detached()) {
        return Ok(None);
    }
    if console.borrow_state().mode == Mode::Line {
        let draft = console.borrow_state().composer.draft.take_text();
        let picked = select_item_by_number(console, list);
        console.borrow_state().composer.draft.set_text(&draft);
        return picked;
    }
    console.borrow_state().replace_activity(ReplActivity::Picking(Picker::new(
        &list.title,
        list.items.clone(),
        &list.current,
    )));
    Ok(if let ReplActivity::Picked(item) = wait_for_dialog_result(console) { item } else { None })
}

fn select_item_by_number(console: &Console, list: &PickerList) -> Result<Option<PickerItem>> {
    let mut items = list.items.clone();
    loop {
        show_numbered_list(console, &list.title, &items);
        let line = read_choice(console)?;
        if line.trim().is_empty() {
            return Ok(None);
        }
        let number = line.trim().parse::<usize>().ok();
        if let Some(item) = number.and_then(|number| items.get(number.checked_sub(1)?)) {
            return Ok(Some(item.clone()));
        }
        // Piped input or a slash command is not a filter, so requeue `line` as a message.
        if console.pipe.is_some() || line.starts_with('/') {
            console.with_driver(|driver, state| {
                driver.take_echo_flag();
                state.queue.push_front(line);
            });
            return Ok(None);
        }
        items = filter_items(&list.items, &line);
    }
}

fn show_numbered_list(console: &Console, title: &str, items: &[PickerItem]) {
    let transcript = &mut console.borrow_state().transcript;
    if items.is_empty() {
        return transcript.add_note("Nothing matches.");
    }
    transcript.add_note(&if title.ends_with('?') { title.into() } else { format!("{title}:") });
    let number_width = items.len().to_string().len();
    let format_row =
        |(item, number): (&PickerItem, usize)| (format!("{number:>number_width$}. {}", item.label), item.about.clone());
    transcript.add_lines(render_definition_list(items.iter().zip(1..).map(format_row)));
}

/// Reads one line for the numbered list. An empty line cancels.
fn read_choice(console: &Console) -> Result<String> {
    if let Some(pipe) = &console.pipe {
        return Ok(pipe.borrow_mut().read_message()?.unwrap_or_default());
    }
    // Accept a queued line as the selection only if the line is numeric.
    let is_answered = console.borrow_state().queue.iter().next().is_some_and(|line| line.text.parse::<usize>().is_ok());
    if is_answered {
        return Ok(console.borrow_state().queue.pop().unwrap_or_default());
    }
    console.borrow_state().replace_activity(ReplActivity::PickingByNumber);
    Ok(if let ReplActivity::Answered(line) = wait_for_dialog_result(console) { line } else { String::new() })
}
