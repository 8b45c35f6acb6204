//! Renders the output blocks of a slash command.

use super::{ColorMode, StyledLine, WrapMode, render_definition_list, render_diff, theme};
use crate::frontend::OutputBlock;

pub fn render_block(block: &OutputBlock, colors: ColorMode) -> Vec<StyledLine> {
    match block {
        OutputBlock::Text(text) => text.lines().map(|line| StyledLine::new(line, theme::TEXT)).collect(),
        OutputBlock::Note(note) => note.lines().map(|line| StyledLine::new(line, theme::DIM)).collect(),
        OutputBlock::Heading(heading) => vec![StyledLine::new(heading, theme::STRONG)],
        OutputBlock::Rows(rows) => render_definition_list(rows.iter().map(|row| (&row.label, &row.text))),
        OutputBlock::Verbatim(text) => {
            text.lines().map(|line| StyledLine::new(line, theme::DIM).with_wrap_mode(WrapMode::Verbatim)).collect()
        }
        OutputBlock::Diffs(diffs) => {
            let mut lines = Vec::new();
            for diff in diffs {
                let (added, removed) = diff.count_changed_lines();
                lines.push(
                    StyledLine::new(&diff.path, theme::STRONG).with_text(format!(" +{added} -{removed}"), theme::DIM),
                );
                lines.extend(render_diff(diff, usize::MAX, colors).0);
            }
            lines
        }
    }
}
