//! Line mode: append-only plain text.

use std::time::Instant;

use super::{Screen, render_prompt_prefix};
use crate::ui::draw::{ColorMode, ScrollbackWriter, UNLIMITED_WIDTH, measure_width};
use crate::ui::repl::state::{ReplActivity, ReplState};

/// The screen of line mode.
pub struct LineScreen {
    writer: ScrollbackWriter,
    /// Whether input is from a keyboard. No prompt is displayed for piped input.
    has_keyboard: bool,
    /// The text echoed after the prompt; `None` if no prompt is displayed.
    echoed: Option<String>,
}

impl LineScreen {
    pub fn new(has_keyboard: bool) -> LineScreen {
        LineScreen { writer: ScrollbackWriter::new(UNLIMITED_WIDTH, ColorMode::Plain), has_keyboard, echoed: None }
    }

    fn end_prompt(&mut self, output: &mut String) {
        if self.echoed.take().is_some() {
            output.push('\n');
        }
    }

    /// Echoes the draft. Terminal echo is disabled, so that typing cannot interleave with a reply.
    fn echo_draft(&mut self, state: &ReplState, output: &mut String) {
        let draft_text =
            if state.shows_draft { state.get_focused_draft().text().replace('\t', " ") } else { String::new() };
        let echoed = self.echoed.get_or_insert_with(|| {
            output.push_str(&render_prompt_prefix(state).render_row(UNLIMITED_WIDTH, ColorMode::Plain));
            String::new()
        });
        let common_length =
            echoed.chars().zip(draft_text.chars()).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum();
        // Backspace cannot move to the previous line.
        if echoed[common_length..].contains('\n') {
            self.end_prompt(output);
            return self.echo_draft(state, output);
        }
        output.push_str(&"\x08 \x08".repeat(measure_width(&echoed[common_length..])));
        output.push_str(&draft_text[common_length..]);
        *echoed = draft_text;
    }
}

fn is_awaiting_line(state: &ReplState) -> bool {
    state.accepts_keys() && !state.is_working()
}

impl Screen for LineScreen {
    fn draw_frame(&mut self, state: &mut ReplState, output: &mut String) -> Option<Instant> {
        let mut text = String::new();
        self.writer.write_pending_ops(&mut state.transcript, &mut text);
        let is_prompting = matches!(state.activity, ReplActivity::Prompting(_));
        let redraw_deadline =
            if is_prompting { None } else { self.writer.write_running_calls(&state.transcript, &mut text) };
        if !text.is_empty() {
            self.end_prompt(output);
        }
        output.push_str(&text);
        if self.has_keyboard && is_awaiting_line(state) {
            self.echo_draft(state, output);
        }
        redraw_deadline
    }

    fn suspend_rendering(&mut self, state: &mut ReplState, output: &mut String) {
        self.end_prompt(output);
        self.writer.write_pending_ops(&mut state.transcript, output);
        self.writer.write_row_break(output);
    }

    fn commit_input_line(&mut self, state: &mut ReplState, output: &mut String) -> bool {
        if !is_awaiting_line(state) {
            return false;
        }
        self.draw_frame(state, output);
        if !state.shows_draft {
            // The terminal performs line editing and has already echoed the newline.
            self.echoed = None;
        }
        self.end_prompt(output);
        true
    }
}
