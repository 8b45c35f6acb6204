//! Inline mode: appends the transcript to the terminal's scrollback, with the prompt and status below it.

use std::time::{Duration, Instant};

use super::footer::{AppendedText, Footer};
use super::input_box::{CursorStyle, InputBox};
use super::{Screen, render_status_row, widgets};
use crate::ui::draw::{DrawOp, QuestionView, ScrollbackWriter, StyledLine, theme};
use crate::ui::repl::state::{ReplActivity, ReplState};

/// The idle time without new reply text after which the spinner is displayed.
const STREAM_SPINNER_DELAY: Duration = Duration::from_millis(700);
/// The minimum operation duration before the spinner is displayed.
const SPINNER_DELAY: Duration = Duration::from_millis(80);
const MAX_INPUT_ROWS: usize = 10;
/// The number of footer rows required in addition to a question: blank lines, the queue, the prompt and the status.
const ROWS_AROUND_QUESTION: usize = 8;

/// The screen of inline mode.
pub struct InlineScreen {
    writer: ScrollbackWriter,
    footer: Footer,
    /// The open question, if its rows fit in the footer.
    question: Option<QuestionView>,
    /// Whether the last written line is blank.
    ends_in_blank: bool,
    /// Whether more reply text would leave the footer unchanged.
    footer_is_stable: bool,
}

impl InlineScreen {
    pub fn new(state: &ReplState) -> InlineScreen {
        let mut writer = ScrollbackWriter::new(state.size.columns, state.get_color_mode());
        writer.folds_calls = true;
        InlineScreen {
            writer,
            footer: Footer::default(),
            question: None,
            ends_in_blank: false,
            footer_is_stable: false,
        }
    }

    /// Renders the transcript's pending draw operations.
    fn render_new_text(&mut self, state: &mut ReplState) -> String {
        let mut text = String::new();
        self.writer.set_width(state.size.columns);
        for op in state.transcript.take_draw_ops() {
            match op {
                DrawOp::Question(question) => self.question = Some(question),
                DrawOp::QuestionAnswered => self.question = None,
                op => self.writer.write_draw_op(op, &state.transcript, &mut text),
            }
        }
        // A question must be fully visible, so a question that exceeds the footer height is written to the scrollback.
        if self.question.is_some()
            && self.render_question_rows(state).len() + ROWS_AROUND_QUESTION > state.size.rows
            && let Some(question) = self.question.take()
        {
            self.writer.write_draw_op(DrawOp::Question(question), &state.transcript, &mut text);
        }
        if !text.is_empty() {
            self.ends_in_blank = text == "\n" || text.ends_with("\n\n");
        }
        text
    }

    fn render_question_rows(&self, state: &ReplState) -> Vec<String> {
        let lines = self.question.iter().flat_map(|question| &question.lines);
        let mut rows: Vec<_> =
            lines.flat_map(|line| line.render_rows(state.size.columns, state.get_color_mode())).collect();
        rows.extend(widgets::render_choice_rows(state));
        rows
    }

    /// Renders the transcript rows that can still change: folded calls, running calls and the open question.
    fn render_live_rows(&self, state: &ReplState) -> Vec<String> {
        let width = state.size.columns;
        let colors = state.get_color_mode();
        let mut rows: Vec<_> = self
            .writer
            .render_pending_calls(&state.transcript)
            .iter()
            .map(|line| line.render_row(width, colors))
            .collect();
        if matches!(state.activity, ReplActivity::Prompting(_)) {
            if self.question.is_some() && !(rows.is_empty() && self.ends_in_blank) {
                rows.push(String::new());
            }
            rows.extend(self.render_question_rows(state));
            return rows;
        }
        for call in state.transcript.iter_running_calls() {
            rows.push(call.render_headline(width, colors).render_row(width, colors));
            rows.extend(call.render_live_output(colors).iter().map(|line| line.render_row(width, colors)));
        }
        rows.extend(widgets::render_streaming_rows(state));
        rows
    }

    /// Renders the footer from the cursor's row down. Also returns the time of the next animation step.
    fn render_footer_rows(&self, state: &ReplState) -> (Vec<String>, Option<Instant>) {
        let to_row = |line: StyledLine| line.render_row(state.size.columns, state.get_color_mode());
        let max_rows = state.size.rows.saturating_sub(2).max(1);
        let mut rows = self.render_live_rows(state);
        if !rows.is_empty() || !state.transcript.ends_with_blank_line() {
            rows.push(String::new());
        }
        let mut redraw_deadline = None;
        if let Some(spinner) = widgets::render_spinner(state) {
            let spinner_time = compute_spinner_time(state);
            redraw_deadline = Some(spinner_time.max(spinner.next_frame_time));
            if Instant::now() >= spinner_time {
                rows.push(to_row(spinner.line));
            }
        }
        rows.extend(widgets::render_queue_line(state).map(to_row));
        let input = InputBox::new(state, (max_rows / 2).min(MAX_INPUT_ROWS), CursorStyle::Simulated).rows;
        let menu = widgets::render_menu(state, max_rows.saturating_sub(input.len() + 1));
        let status_fits = max_rows > input.len();
        rows.extend(input);
        rows.extend(menu.into_iter().map(to_row));
        // If the draft is empty, the hint is displayed as its placeholder instead.
        if let Some(hint) = &state.hint
            && !state.get_focused_draft().is_empty()
        {
            rows.push(to_row(StyledLine::new(format!("  {hint}"), theme::DIM)));
        }
        if status_fits {
            rows.push(render_status_row(state));
        }
        rows.drain(..rows.len().saturating_sub(max_rows));
        // Reserve the cursor's row for the reply, even at column 0, so that the footer does not move.
        if self.writer.get_column() > 0 || state.transcript.is_replying() {
            rows.insert(0, String::new());
        }
        (rows, redraw_deadline)
    }
}

fn compute_spinner_time(state: &ReplState) -> Instant {
    if state.transcript.is_replying() {
        state.transcript.last_text_time + STREAM_SPINNER_DELAY
    } else {
        state.work_start_time + SPINNER_DELAY
    }
}

impl Screen for InlineScreen {
    fn draw_frame(&mut self, state: &mut ReplState, output: &mut String) -> Option<Instant> {
        self.footer_is_stable = false;
        self.draw_streamed_output(state, output)
    }

    fn draw_streamed_output(&mut self, state: &mut ReplState, output: &mut String) -> Option<Instant> {
        let wraps_before = self.writer.get_soft_wrap_count();
        let mut text = self.render_new_text(state);
        let is_streaming = state.transcript.is_replying() && Instant::now() < compute_spinner_time(state);
        // The pending-wrap state of a full row cannot be restored, so omit the footer until more text arrives.
        let row_is_full = self.writer.get_column() >= state.size.columns;
        let (rows, redraw_deadline) = if row_is_full && is_streaming && state.get_focused_draft().is_empty() {
            (Vec::new(), Some(compute_spinner_time(state)))
        } else if !row_is_full && is_streaming && self.footer_is_stable {
            (self.footer.rows().to_vec(), Some(compute_spinner_time(state)))
        } else {
            if row_is_full {
                self.writer.write_row_break(&mut text);
            }
            self.render_footer_rows(state)
        };
        self.footer_is_stable = is_streaming && !rows.is_empty() && !state.composer.is_in_menu();
        let appended = AppendedText { text: &text, wraps: self.writer.get_soft_wrap_count() != wraps_before };
        self.footer.update_rows(appended, rows, state.size.rows, output);
        redraw_deadline
    }

    fn suspend_rendering(&mut self, state: &mut ReplState, output: &mut String) {
        self.footer.erase_rows(output);
        output.push_str(&self.render_new_text(state));
        self.writer.write_row_break(output);
    }

    fn invalidate_frame(&mut self) {
        self.footer.is_stale = true;
    }
}
