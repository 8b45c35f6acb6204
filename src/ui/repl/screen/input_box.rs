//! Renders the draft for the built-in editor.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::status::get_level_style;
use crate::context::Level;
use crate::ui::draw::{StyledLine, WrapMode, theme};
use crate::ui::repl::input::{RowLayout, TAB_SPACES, find_label_ranges};
use crate::ui::repl::question::{OpenQuestion, PromptKind};
use crate::ui::repl::state::{ReplActivity, ReplState};

/// The rendered rows of the draft, and the cursor position within them.
pub struct InputBox {
    pub rows: Vec<String>,
    pub cursor_row: usize,
    pub cursor_column: usize,
}

/// Whether the terminal's cursor marks the insertion point, or a reverse-video cell simulates it.
#[derive(Clone, Copy, PartialEq)]
pub enum CursorStyle {
    Native,
    Simulated,
}

/// Renders the prompt prefix that precedes the draft.
pub fn render_prompt_prefix(state: &ReplState) -> StyledLine {
    let colors = state.get_color_mode();
    let level = state.view.handle.get_permission_level();
    let (name, style) = match &state.activity {
        ReplActivity::Prompting(question) if colors.is_plain() => {
            return StyledLine::new(question.kind.format_choices() + ": ", theme::TEXT);
        }
        ReplActivity::Prompting(OpenQuestion { kind: PromptKind::Approval(_), .. }) => ("allow?", theme::WARNING),
        ReplActivity::Prompting(_) => ("answer", theme::WARNING),
        ReplActivity::PickingByNumber => ("number, or words to filter by", theme::TEXT),
        _ if let Some(picker) = state.get_active_picker() => (picker.title.as_str(), theme::ACCENT),
        _ if !state.composer.continued_lines.is_empty() => ("...", theme::TEXT),
        // The other modes display the permission level in their status row.
        _ if colors.is_plain() && level != Level::Default => (level.name(), theme::TEXT),
        _ => ("", get_level_style(level)),
    };
    StyledLine::new(format!("{name} {}", colors.select_symbol("› ", "> ")).trim_start(), style.bold())
}

fn render_truncated_prefix(state: &ReplState) -> StyledLine {
    render_prompt_prefix(state)
        .truncate_to_width(state.size.columns / 2)
        .with_wrap_mode(WrapMode::Characters)
        .with_hanging_indent()
}

/// Returns the width of a draft row, excluding one column for the cursor and the terminal's last column.
pub fn compute_draft_width(state: &ReplState) -> usize {
    state.size.columns.saturating_sub(render_truncated_prefix(state).width() + 2).max(1)
}

/// Returns the dim text displayed after a cursor at the end of the draft.
fn get_ghost_text(state: &ReplState) -> Option<&str> {
    if !state.get_focused_draft().is_empty() {
        let is_message = state.get_active_picker().is_none() && !matches!(state.activity, ReplActivity::Prompting(_));
        return if is_message { state.composer.get_ghost_text() } else { None };
    }
    state.hint.as_deref().or(match &state.activity {
        ReplActivity::Prompting(OpenQuestion { kind: PromptKind::Approval(_), .. }) => {
            Some("↑ ↓ or a letter, then Enter · n REASON says why not · Esc stops")
        }
        ReplActivity::Prompting(_) => Some("↑ ↓, a number or your own words, then Enter · Esc stops"),
        ReplActivity::Picking(_) => Some("type to filter · Enter takes · Esc closes"),
        _ => None,
    })
}

impl InputBox {
    /// Renders at most `max_rows` rows around the cursor.
    pub fn new(state: &ReplState, max_rows: usize, cursor: CursorStyle) -> InputBox {
        let draft = state.get_focused_draft();
        let prefix = render_truncated_prefix(state);
        let layout = RowLayout::new(draft.text(), compute_draft_width(state));
        let (cursor_row, column) = layout.convert_offset_to_position(draft.cursor());
        let first_row = (cursor_row + 1).saturating_sub(max_rows.max(1));
        let labels: Vec<_> = find_label_ranges(draft.text()).collect();
        let mut rows = Vec::new();
        for (row_index, range) in layout.ranges.iter().enumerate().skip(first_row).take(max_rows.max(1)) {
            let start = if row_index == 0 { prefix.clone() } else { prefix.create_continuation_line() };
            let simulated_cursor = (cursor == CursorStyle::Simulated).then_some(draft.cursor());
            let mut line = append_row(start, draft.text(), range.clone(), &labels, simulated_cursor);
            if row_index == cursor_row && draft.cursor() == range.end {
                let cursor_style = if cursor == CursorStyle::Simulated { theme::TEXT.reverse() } else { theme::TEXT };
                line = match get_ghost_text(state).filter(|ghost| !ghost.is_empty()) {
                    Some(ghost) => {
                        let (under_cursor, rest) = ghost.split_at(ghost.ceil_char_boundary(1));
                        line.with_text(under_cursor, cursor_style.dimmed()).with_text(rest, theme::DIM)
                    }
                    None => line.with_text(" ", cursor_style),
                };
            }
            rows.push(line.render_row(state.size.columns.saturating_sub(1).max(1), state.get_color_mode()));
        }
        InputBox { rows, cursor_row: cursor_row - first_row, cursor_column: prefix.width() + column }
    }
}

/// Appends the `row` range of `text` to `line`, highlighting `labels` and the character at `cursor`.
fn append_row(
    mut line: StyledLine,
    text: &str,
    row: Range<usize>,
    labels: &[Range<usize>],
    cursor: Option<usize>,
) -> StyledLine {
    for (offset, grapheme) in text[row.clone()].grapheme_indices(true) {
        let text_offset = row.start + offset;
        let mut style =
            if labels.iter().any(|label| label.contains(&text_offset)) { theme::ACCENT } else { theme::TEXT };
        style.is_reverse = cursor == Some(text_offset);
        line = line.with_text(if grapheme == "\t" { TAB_SPACES } else { grapheme }, style);
    }
    line
}
