//! Content that is folded until Ctrl-O expands it: reasoning, and consecutive reads and searches.

use super::{CallView, ColorMode, StyledLine, WrapMode, markup, theme};
use crate::context::{ToolKind, text};

const REASONING_ROWS: usize = 3;
const EXPAND_HINT: &str = " … Ctrl-O shows all";

/// One contiguous section of the model's reasoning.
#[derive(Default)]
pub struct Reasoning {
    pub text: String,
}

fn render_reasoning_line(line: &str, colors: ColorMode) -> StyledLine {
    StyledLine::default().with_spans(markup::render_inline_markup(
        &text::inert(line),
        false,
        theme::DIM.italic(),
        colors,
    ))
}

fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Reasoning {
    /// Renders the full reasoning text if `shows_all` is true, and otherwise the first `REASONING_ROWS` rows.
    pub fn render_lines(&self, shows_all: bool, width: usize, colors: ColorMode) -> Vec<StyledLine> {
        let trimmed = self.text.trim();
        if shows_all {
            return trimmed.lines().map(|line| render_reasoning_line(line, colors)).collect();
        }
        // Subtract 10% for the columns that word wrapping leaves unused.
        let max_bytes = (REASONING_ROWS * width.min(120) * 9 / 10).saturating_sub(EXPAND_HINT.len()).max(40);
        if trimmed.len() <= max_bytes {
            return vec![render_reasoning_line(&collapse_whitespace(trimmed), colors)];
        }
        let start = &trimmed[..trimmed.floor_char_boundary(max_bytes)];
        let start = start.rsplit_once(char::is_whitespace).map_or(start, |(words, _)| words);
        vec![render_reasoning_line(&collapse_whitespace(start), colors).with_text(EXPAND_HINT, theme::DIM)]
    }

    /// Renders the last `REASONING_ROWS` rows of reasoning that is still streaming.
    pub fn render_last_rows(&self, width: usize, colors: ColorMode) -> Vec<String> {
        const LAYOUT_STEP_BYTES: usize = 4096;
        // Advance the start offset in fixed steps, so that line breaks are stable between frames.
        let start = (self.text.len() / LAYOUT_STEP_BYTES).saturating_sub(1) * LAYOUT_STEP_BYTES;
        let tail = collapse_whitespace(&self.text[self.text.ceil_char_boundary(start)..]);
        let mut rows = StyledLine::new(tail, theme::DIM.italic()).render_rows(width, colors);
        rows.split_off(rows.len().saturating_sub(REASONING_ROWS))
    }
}

/// Renders read and search `calls` as one line. Returns `None` if `calls` is empty.
pub fn render_folded_calls(calls: &[&CallView], width: usize, colors: ColorMode) -> Option<StyledLine> {
    const MAX_SUBJECTS: usize = 30;
    if calls.len() < 2 {
        return calls.first().map(|call| call.render_headline(width, colors));
    }
    let read_count = calls.iter().filter(|call| call.kind == ToolKind::Read).count();
    let mut counts = Vec::new();
    if read_count > 0 {
        counts.push(text::format_count(read_count, "read"));
    }
    match calls.len() - read_count {
        0 => {}
        1 => counts.push("1 search".into()),
        search_count => counts.push(format!("{search_count} searches")),
    }
    let prefix = StyledLine::new("✓ ", theme::SUCCESS).with_text(counts.join(", "), theme::STRONG);
    let numbers = calls.iter().map(|call| call.number);
    let suffix = StyledLine::new(format!(" · #{}-{}", numbers.clone().min()?, numbers.max()?), theme::DIM);
    let mut subjects: Vec<_> =
        calls.iter().take(MAX_SUBJECTS).map(|call| text::truncate_line(&call.summary, 60)).collect();
    subjects.retain(|subject| !subject.is_empty());
    subjects.dedup();
    let available_width = width.saturating_sub(prefix.width() + suffix.width() + 1).max(8);
    let subjects =
        StyledLine::new(format!(" {}", subjects.join(", ")).trim_end(), theme::TEXT).truncate_to_width(available_width);
    Some(prefix.with_spans(subjects.spans).with_spans(suffix.spans).with_wrap_mode(WrapMode::Truncate))
}
