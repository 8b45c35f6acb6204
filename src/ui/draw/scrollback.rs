//! Append-only transcript output, for a terminal's scrollback or a log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::wrapper::LineWrapper;
use super::{CallView, ColorMode, DrawOp, StyledLine, Transcript, UNLIMITED_WIDTH, render_folded_calls};
use crate::context::{Diff, ToolKind};

/// The delay before a call is displayed as running. A shorter call is displayed only as finished.
const RUNNING_DISPLAY_DELAY: Duration = Duration::from_millis(250);

/// Renders `DrawOp`s as append-only text.
pub struct ScrollbackWriter {
    colors: ColorMode,
    wrapper: LineWrapper,
    /// Whether consecutive reads and searches are buffered and written as one line.
    pub folds_calls: bool,
    /// The transcript indices of the buffered calls.
    pending_calls: Vec<usize>,
    /// The number of output lines printed for each running call, by call number.
    printed_line_counts: HashMap<usize, usize>,
    /// The diffs of the latest approval prompt, which are not printed again.
    prompted_diffs: Vec<Diff>,
}

impl ScrollbackWriter {
    pub fn new(width: usize, colors: ColorMode) -> ScrollbackWriter {
        let mut writer = ScrollbackWriter {
            colors,
            wrapper: LineWrapper::with_soft_wrap(width, colors),
            folds_calls: false,
            pending_calls: Vec::new(),
            printed_line_counts: HashMap::new(),
            prompted_diffs: Vec::new(),
        };
        writer.set_width(width);
        writer
    }

    /// Sets the wrap width. Plain text is never wrapped.
    pub fn set_width(&mut self, width: usize) {
        self.wrapper.width = if self.colors.is_plain() { UNLIMITED_WIDTH } else { width.max(1) };
    }

    /// Returns the cursor column, which equals the width when the row is full.
    pub fn get_column(&self) -> usize {
        self.wrapper.column
    }

    /// Returns the number of rows that the terminal has soft-wrapped.
    pub fn get_soft_wrap_count(&self) -> usize {
        self.wrapper.soft_wrap_count
    }

    /// Ends the current row unless the cursor is at column 0.
    pub fn write_row_break(&mut self, output: &mut String) {
        if self.wrapper.column > 0 {
            self.wrapper.end_line(output);
        }
    }

    /// Writes all pending draw operations of `transcript`.
    pub fn write_pending_ops(&mut self, transcript: &mut Transcript, output: &mut String) {
        for op in transcript.take_draw_ops() {
            self.write_draw_op(op, transcript, output);
        }
    }

    pub fn write_draw_op(&mut self, op: DrawOp, transcript: &Transcript, output: &mut String) {
        match op {
            DrawOp::CallStarted(_) | DrawOp::QuestionAnswered => return,
            DrawOp::CallEnded(index) if self.is_folded(index, transcript) => return self.pending_calls.push(index),
            _ => {}
        }
        if let Some(line) = self.render_pending_calls(transcript) {
            self.pending_calls.clear();
            self.write_lines([line], output);
        }
        let width = self.wrapper.width;
        match op {
            DrawOp::StartLine(line) => self.wrapper.start_line(&line, output),
            DrawOp::ExtendLine(spans) => self.wrapper.extend_line(&spans, output),
            DrawOp::EndLine => self.wrapper.end_line(output),
            DrawOp::Table(table) => self.write_lines(table.render_lines(width, self.colors), output),
            DrawOp::Reasoning(index) => {
                self.write_lines(
                    transcript.reasoning[index].render_lines(transcript.shows_all, width, self.colors),
                    output,
                );
            }
            DrawOp::Question(question) => {
                self.prompted_diffs = question.diffs;
                self.write_lines(question.lines, output);
            }
            DrawOp::CallEnded(index) => self.write_call(&transcript.calls[index], transcript.shows_all, output),
            DrawOp::CallStarted(_) | DrawOp::QuestionAnswered => {}
        }
    }

    /// Renders the buffered calls as one folded line.
    pub fn render_pending_calls(&self, transcript: &Transcript) -> Option<StyledLine> {
        let calls: Vec<_> = self.pending_calls.iter().map(|index| &transcript.calls[*index]).collect();
        render_folded_calls(&calls, self.wrapper.width, self.colors)
    }

    fn is_folded(&self, index: usize, transcript: &Transcript) -> bool {
        self.folds_calls && !transcript.shows_all && transcript.calls[index].is_foldable()
    }

    /// Writes the headline and first output lines of each call that has run for `RUNNING_DISPLAY_DELAY`, for
    /// append-only outputs. Returns the time at which the next call reaches that delay.
    pub fn write_running_calls(&mut self, transcript: &Transcript, output: &mut String) -> Option<Instant> {
        if self.wrapper.column > 0 {
            return None;
        }
        for call in transcript.iter_running_calls().filter(|call| call.start_time.elapsed() >= RUNNING_DISPLAY_DELAY) {
            if !self.printed_line_counts.contains_key(&call.number) {
                self.write_lines([call.render_headline(self.wrapper.width, self.colors)], output);
            }
            let skipped_lines = self.printed_line_counts.entry(call.number).or_default();
            let complete_lines = call.output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            let new_lines = complete_lines.take(2 * call.get_preview_limit()).skip(*skipped_lines);
            let lines: Vec<_> = new_lines.map(|line| call.render_output_line(line, self.colors)).collect();
            *skipped_lines += lines.len();
            self.write_lines(lines, output);
        }
        let unprinted_calls =
            transcript.iter_running_calls().filter(|call| !self.printed_line_counts.contains_key(&call.number));
        unprinted_calls.map(|call| call.start_time + RUNNING_DISPLAY_DELAY).min()
    }

    fn write_call(&mut self, call: &CallView, shows_all: bool, output: &mut String) {
        let printed_count = self.printed_line_counts.remove(&call.number).unwrap_or(0);
        // A sub-agent's streamed output is not a prefix of its result.
        let skipped_lines = if call.kind == ToolKind::Agent { 0 } else { printed_count };
        let was_prompted = std::mem::take(&mut self.prompted_diffs) == call.diffs && !call.diffs.is_empty();
        let body = if call.is_foldable() || was_prompted {
            Vec::new()
        } else if shows_all && skipped_lines == 0 {
            call.render_full_output(self.colors)
        } else {
            call.render_preview(skipped_lines, self.colors)
        };
        let headline = call.render_headline(self.wrapper.width, self.colors);
        if skipped_lines > 0 {
            self.write_lines(body.into_iter().chain([headline]), output);
        } else {
            self.write_lines([headline].into_iter().chain(body), output);
        }
    }

    fn write_lines(&mut self, lines: impl IntoIterator<Item = StyledLine>, output: &mut String) {
        for line in lines {
            self.wrapper.start_line(&line, output);
            self.wrapper.end_line(output);
        }
    }
}
