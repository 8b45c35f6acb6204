//! Renders a tool call: a headline with its outcome, followed by a diff or an output preview.

use std::time::{Duration, Instant};

use nu_ansi_term::Style;
use serde_json::Value;

use super::{ColorMode, StyledLine, WrapMode, render_diff, theme};
use crate::context::{CallStatus, Diff, ToolKind, text};
use crate::frontend::IncomingCall;

const PREVIEW_LINES: usize = 5;
const FAILURE_PREVIEW_LINES: usize = 10;
/// The maximum number of preview lines for a `!` command, which the user runs in order to read the output.
const USER_COMMAND_PREVIEW_LINES: usize = 200;
const DIFF_PREVIEW_LINES: usize = 40;
const LIVE_OUTPUT_BYTES: usize = 256 << 10;
/// Keywords that mark an output line of a failed command as the likely cause.
const FAILURE_KEYWORDS: [&str; 6] = ["error", "fail", "panic", "assert", "exception", "fatal"];

/// The display state of a running or finished tool call.
pub struct CallView {
    /// The 1-based number that `/show` accepts.
    pub number: usize,
    /// Whether the front end supports `/show`.
    pub has_show_command: bool,
    pub id: String,
    pub name: String,
    pub kind: ToolKind,
    pub summary: String,
    pub arguments: Value,
    /// The streamed output while the call is running, and the result after the call finishes.
    pub output: String,
    pub diffs: Vec<Diff>,
    /// The number of files that a command changed.
    pub changed_file_count: usize,
    /// The call's final status, or `None` while the call is running.
    pub status: Option<CallStatus>,
    pub start_time: Instant,
    pub duration: Duration,
    /// The current step and token count of a running sub-agent.
    pub progress: Option<(String, u64)>,
}

/// Renders the headline of a call whose arguments are still streaming.
pub fn render_incoming_call(call: &IncomingCall, width: usize) -> StyledLine {
    let prefix = StyledLine::new("• ", theme::ACCENT).with_text(&call.name, theme::STRONG);
    let size = match call.bytes {
        ..1000 => format!(" · {} B", call.bytes),
        _ => format!(" · {:.1} KB", call.bytes as f64 / 1e3),
    };
    let file = StyledLine::new(call.file.as_ref().map(|file| format!(" {file}")).unwrap_or_default(), theme::TEXT);
    let available_width = width.saturating_sub(prefix.width() + size.len()).max(8);
    prefix.with_spans(file.truncate_to_width(available_width).spans).with_text(size, theme::DIM)
}

/// Returns the text after the last carriage return in `line`, such as the final state of a progress bar.
fn strip_overwritten_text(line: &str) -> &str {
    line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default()
}

fn is_blank(line: &str) -> bool {
    strip_overwritten_text(line).trim().is_empty()
}

fn contains_failure_keyword(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    FAILURE_KEYWORDS.iter().any(|word| line.contains(word))
}

fn create_indent() -> StyledLine {
    StyledLine::new("    ", theme::TEXT).with_hanging_indent()
}

fn render_wrapped_line(line: &str, style: Style) -> StyledLine {
    create_indent().with_text(line, style).with_wrap_mode(WrapMode::Characters)
}

impl CallView {
    pub(super) fn new(number: usize, id: String, name: String, kind: ToolKind) -> CallView {
        CallView {
            number,
            has_show_command: true,
            id,
            name,
            kind,
            summary: String::new(),
            arguments: Value::Null,
            output: String::new(),
            diffs: Vec::new(),
            changed_file_count: 0,
            status: None,
            start_time: Instant::now(),
            duration: Duration::ZERO,
            progress: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.status.is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.status.is_some_and(CallStatus::is_error)
    }

    /// Returns whether the call is a successful read or search, whose output is hidden by default.
    pub fn is_foldable(&self) -> bool {
        self.kind.is_read_only() && self.status == Some(CallStatus::Done)
    }

    pub(super) fn add_output(&mut self, content: &str) {
        text::append_output_chunk(&mut self.output, content);
        if self.output.len() > 2 * LIVE_OUTPUT_BYTES {
            self.output.drain(..self.output.ceil_char_boundary(LIVE_OUTPUT_BYTES));
        }
    }

    pub(super) fn render_output_line(&self, line: &str, colors: ColorMode) -> StyledLine {
        let line = text::truncate_middle(strip_overwritten_text(line), 1000);
        if self.kind == ToolKind::UserCommand {
            return render_wrapped_line(&line, theme::TEXT);
        }
        if self.has_failed() && contains_failure_keyword(&line) {
            return create_indent().with_text(line, theme::TEXT);
        }
        create_indent()
            .with_text(line, theme::DIM)
            .with_wrap_mode(colors.select_symbol(WrapMode::Truncate, WrapMode::Characters))
    }

    pub(super) fn get_preview_limit(&self) -> usize {
        match self.kind {
            ToolKind::UserCommand => USER_COMMAND_PREVIEW_LINES,
            _ if self.has_failed() => FAILURE_PREVIEW_LINES,
            _ => PREVIEW_LINES,
        }
    }

    /// Splits the output into its body and the trailing bracketed status line of a failed command.
    fn split_status_line(&self) -> (&str, Option<&str>) {
        let (body, last) = self.output.rsplit_once('\n').unwrap_or(("", &self.output));
        match last.strip_prefix('[').and_then(|last| last.strip_suffix(']')) {
            Some("no output") => (body, None),
            Some(status_line) if self.has_failed() && status_line.len() < 120 => (body, status_line.split(';').next()),
            _ => (&self.output, None),
        }
    }

    fn format_outcome(&self) -> String {
        let (body, status_line) = self.split_status_line();
        if let Some(status_line) = status_line {
            return status_line.into();
        }
        let counts = self.diffs.iter().map(Diff::count_changed_lines).reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        match (self.status, counts) {
            (Some(CallStatus::Refused), _) => "refused".into(),
            (Some(CallStatus::Failed), _) => "failed".into(),
            (_, Some((added, removed))) => format!("+{added} -{removed}"),
            _ if body.is_empty() => "no output".into(),
            _ => text::format_count(body.lines().count(), "line"),
        }
    }

    /// Renders the one-row headline. The summary is truncated so that the outcome fits in `width`.
    pub fn render_headline(&self, width: usize, colors: ColorMode) -> StyledLine {
        let (symbol, word, style) = match self.status {
            None => ("•", "running", theme::ACCENT),
            Some(CallStatus::Done) => ("✓", "ok", theme::SUCCESS),
            Some(_) => ("✗", "failed", theme::ERROR),
        };
        let marker = colors.select_symbol(format!("{symbol} "), format!("#{} {word} ", self.number));
        let prefix = StyledLine::new(marker, style).with_text(&self.name, theme::STRONG);
        let suffix = if self.is_running() { self.render_progress(width, colors) } else { self.render_outcome(colors) };
        let summary = StyledLine::new(format!(" {}", text::truncate_line(&self.summary, 200)).trim_end(), theme::TEXT);
        let available_width = width.saturating_sub(prefix.width() + suffix.width() + 1).max(8);
        prefix
            .with_spans(summary.truncate_to_width(available_width).spans)
            .with_spans(suffix.spans)
            .with_wrap_mode(WrapMode::Truncate)
    }

    fn render_progress(&self, width: usize, colors: ColorMode) -> StyledLine {
        let Some((step, tokens)) = &self.progress else { return StyledLine::default() };
        let separator = colors.get_separator();
        let mut details = StyledLine::default();
        if !step.is_empty() {
            details = StyledLine::new(format!("{separator}{}", text::truncate_line(step, 100)), theme::DIM)
                .truncate_to_width(width / 3);
        }
        details.with_text(format!("{separator}{} tokens", text::abbreviate_number(*tokens)), theme::DIM)
    }

    fn render_outcome(&self, colors: ColorMode) -> StyledLine {
        let separator = colors.get_separator();
        let style = if self.has_failed() { theme::ERROR } else { theme::DIM };
        let mut details = StyledLine::new(separator, theme::DIM).with_text(self.format_outcome(), style);
        if self.changed_file_count > 0 {
            details = details.with_text(
                format!("{separator}{} changed", text::format_count(self.changed_file_count, "file")),
                theme::DIM,
            );
        }
        if self.duration.as_secs() > 0 {
            details = details.with_text(format!("{separator}{:.1}s", self.duration.as_secs_f64()), theme::DIM);
        }
        if !colors.is_plain() {
            details = details.with_text(format!("{separator}#{}", self.number), theme::DIM);
        }
        details
    }

    /// Renders the tail of a running call's output. Empty for a sub-agent, whose headline shows its progress.
    pub fn render_live_output(&self, colors: ColorMode) -> Vec<StyledLine> {
        if self.progress.is_some() {
            return Vec::new();
        }
        let last = self.output.lines().rev().filter(|line| !is_blank(line)).take(PREVIEW_LINES);
        let mut lines: Vec<_> = last.map(|line| self.render_output_line(line, colors)).collect();
        lines.reverse();
        lines
    }

    /// Renders an output preview and the omitted line count, excluding the first `skipped_lines` lines.
    pub fn render_preview(&self, skipped_lines: usize, colors: ColorMode) -> Vec<StyledLine> {
        if !self.diffs.is_empty() && !matches!(self.kind, ToolKind::Agent | ToolKind::Command | ToolKind::UserCommand) {
            let (mut lines, omitted_count) = self.render_diffs(DIFF_PREVIEW_LINES, colors);
            lines.extend(self.render_omission_line(omitted_count, "more", colors));
            return lines;
        }
        let output: Vec<_> = self.split_status_line().0.lines().skip(skipped_lines).collect();
        match output[..] {
            // Show a single-line error message without truncation.
            [only_line] if self.has_failed() && only_line.len() < 600 => {
                vec![create_indent().with_text(strip_overwritten_text(only_line), theme::TEXT)]
            }
            _ if matches!(self.kind, ToolKind::Command | ToolKind::UserCommand) => {
                self.render_output_tail(&output, colors)
            }
            _ => self.render_output_head(&output, colors),
        }
    }

    fn render_output_head(&self, output: &[&str], colors: ColorMode) -> Vec<StyledLine> {
        let visible_count = self.count_preview_lines(output.iter());
        let mut lines = self.render_output_lines(&output[..visible_count], colors);
        lines.extend(self.render_omission_line(output.len() - visible_count, "more", colors));
        lines
    }

    fn render_output_tail(&self, output: &[&str], colors: ColorMode) -> Vec<StyledLine> {
        let (earlier, visible_lines) = output.split_at(output.len() - self.count_preview_lines(output.iter().rev()));
        let mut lines = Vec::new();
        // Keep the last line with a failure keyword visible, since a summary or coverage table often follows that line.
        if self.has_failed() && !visible_lines.iter().any(|line| contains_failure_keyword(line)) {
            let failure = earlier.iter().rfind(|line| contains_failure_keyword(line));
            lines.extend(failure.map(|line| self.render_output_line(line, colors)));
        }
        lines.extend(self.render_omission_line(earlier.len() - lines.len(), "earlier", colors));
        lines.extend(self.render_output_lines(visible_lines, colors));
        lines
    }

    /// Returns how many of `lines` the preview includes. Blank lines do not count toward the limit.
    fn count_preview_lines<'a>(&self, lines: impl ExactSizeIterator<Item = &'a &'a str>) -> usize {
        let total = lines.len();
        let mut non_blank = lines.enumerate().filter(|(_, line)| !is_blank(line)).skip(self.get_preview_limit());
        // Never omit exactly one line: the omission marker would occupy the same space.
        match (non_blank.next(), non_blank.next()) {
            (Some((first_omitted, _)), Some(_)) => first_omitted,
            _ => total,
        }
    }

    fn render_output_lines(&self, output: &[&str], colors: ColorMode) -> Vec<StyledLine> {
        let visible_lines = output.iter().filter(|line| self.kind == ToolKind::UserCommand || !is_blank(line));
        visible_lines.map(|line| self.render_output_line(line, colors)).collect()
    }

    fn render_omission_line(&self, count: usize, qualifier: &str, colors: ColorMode) -> Option<StyledLine> {
        if count == 0 {
            return None;
        }
        let count = text::format_count(count, &format!("{qualifier} line"));
        let mut label = format!("{} {count}", colors.select_symbol("…", "..."));
        if self.has_show_command {
            label += &format!(" (/show {})", self.number);
        }
        Some(create_indent().with_text(label, theme::DIM.italic()))
    }

    /// Renders the arguments that the headline omits, the full result and all diffs.
    pub fn render_full_output(&self, colors: ColorMode) -> Vec<StyledLine> {
        let mut lines = Vec::new();
        let diffs_show_arguments = self.kind == ToolKind::Edit && !self.diffs.is_empty();
        if !diffs_show_arguments {
            for (name, value) in self.arguments.as_object().into_iter().flatten() {
                let value = value.as_str().map_or_else(|| value.to_string(), String::from);
                if value != self.summary || value.len() > 40 || value.contains('\n') {
                    lines.extend(
                        format!("{name}: {value}").lines().map(|line| render_wrapped_line(line, theme::ACCENT)),
                    );
                }
            }
        }
        lines.extend(self.output.lines().map(|line| render_wrapped_line(line, theme::TEXT)));
        lines.extend(self.render_diffs(usize::MAX, colors).0);
        lines
    }

    /// Renders approximately `max_lines` lines of the diffs. Also returns the number of omitted lines.
    fn render_diffs(&self, max_lines: usize, colors: ColorMode) -> (Vec<StyledLine>, usize) {
        let mut all_lines = Vec::new();
        let mut omitted_count = 0;
        for diff in &self.diffs {
            if diff.path != self.summary && all_lines.len() < max_lines {
                all_lines.push(StyledLine::new(&diff.path, theme::STRONG));
            }
            let (lines, diff_omitted_count) = render_diff(diff, max_lines.saturating_sub(all_lines.len()), colors);
            all_lines.extend(lines);
            omitted_count += diff_omitted_count;
        }
        (all_lines.into_iter().map(|line| line.with_prefix(&create_indent())).collect(), omitted_count)
    }
}
