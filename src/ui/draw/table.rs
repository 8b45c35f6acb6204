//! Markdown tables: a grid if the width allows, otherwise `label: value` records.

use nu_ansi_term::Style;
use termimad::minimad::{Alignment, Composite, Compound};
use termimad::wrap::hard_wrap_composite;
use termimad::{FmtComposite, MadSkin, Spacing};

use super::line::measure_spans_width;
use super::{ColorMode, Span, StyledLine, WrapMode, markup, measure_width, theme};

/// The minimum column width at which a grid is used instead of records.
const MIN_READABLE_WIDTH: usize = 12;
/// The minimum wrap width that termimad supports.
const MIN_COLUMN_WIDTH: usize = 3;
const COLUMN_GAP: &str = "  ";

type Cell = Vec<Span>;

/// A parsed table, which can be laid out for any width.
#[derive(Debug)]
pub struct Table {
    alignments: Vec<Alignment>,
    /// The cells by row, starting with the header row. All rows have the same cell count.
    rows: Vec<Vec<Cell>>,
}

/// Splits `row` at `|`. Unlike GitHub, ignores a `|` inside inline code, which models leave unescaped.
fn split_cells(row: &str) -> Vec<&str> {
    let row = row.strip_prefix('|').unwrap_or(row);
    let code_is_closed = row.matches('`').count().is_multiple_of(2);
    let mut cells = Vec::new();
    let mut start = 0;
    let mut in_code = false;
    for (index, c) in row.char_indices() {
        if c == '`' && code_is_closed {
            in_code = !in_code;
        } else if c == '|' && !in_code && !row[..index].ends_with('\\') {
            cells.push(row[start..index].trim());
            start = index + 1;
        }
    }
    if !row[start..].trim().is_empty() {
        cells.push(row[start..].trim());
    }
    cells
}

fn parse_cells(row: &str, style: Style, colors: ColorMode) -> Vec<Cell> {
    split_cells(row)
        .iter()
        .map(|cell| markup::render_inline_markup(&cell.replace('\t', " "), false, style, colors))
        .collect()
}

/// Parses a cell of the delimiter row, such as `--:`.
fn parse_alignment(rule: &str) -> Option<Alignment> {
    let dashes = rule.trim_matches(':');
    if dashes.is_empty() || dashes.contains(|c| c != '-') {
        return None;
    }
    Some(match (rule.starts_with(':'), rule.ends_with(':')) {
        (true, true) => Alignment::Center,
        (false, true) => Alignment::Right,
        (_, false) => Alignment::Left,
    })
}

impl Table {
    pub(super) fn parse(lines: &[String], colors: ColorMode) -> Option<Table> {
        let rules = split_cells(lines.get(1)?);
        let mut alignments: Vec<_> = rules.into_iter().map(parse_alignment).collect::<Option<_>>()?;
        let mut rows = vec![parse_cells(&lines[0], theme::STRONG, colors)];
        rows.extend(lines[2..].iter().map(|line| parse_cells(line, theme::TEXT, colors)));
        let column_count = rows.iter().map(Vec::len).max().filter(|column_count| *column_count > 0)?;
        for row in &mut rows {
            row.resize(column_count, Cell::new());
        }
        alignments.resize(column_count, Alignment::Left);
        Some(Table { alignments, rows })
    }

    pub fn render_lines(&self, width: usize, colors: ColorMode) -> Vec<StyledLine> {
        let max_widths = self.measure_columns(measure_spans_width);
        let min_total_width: usize =
            max_widths.iter().map(|max_width| MIN_READABLE_WIDTH.min(*max_width) + COLUMN_GAP.len()).sum();
        if colors.is_plain() || min_total_width >= width {
            return self.render_as_records();
        }
        self.render_grid(
            &self.fit_column_widths(max_widths, width - 1 - COLUMN_GAP.len() * (self.alignments.len() - 1)),
        )
    }

    /// Returns the maximum of `measure` over the cells of each column.
    fn measure_columns(&self, measure: fn(&[Span]) -> usize) -> Vec<usize> {
        let column = |index: usize| self.rows.iter().map(|row| measure(&row[index])).fold(MIN_COLUMN_WIDTH, usize::max);
        (0..self.alignments.len()).map(column).collect()
    }

    /// Shrinks the columns to `available_width`, starting with the column whose width most exceeds its longest word.
    fn fit_column_widths(&self, max_widths: Vec<usize>, available_width: usize) -> Vec<usize> {
        let longest_words = self.measure_columns(measure_longest_word);
        let mut widths: Vec<_> = max_widths.into_iter().map(|width| width.min(available_width)).collect();
        for _ in available_width..widths.iter().sum() {
            let slack = |index: usize| widths[index].saturating_sub(longest_words[index].max(MIN_READABLE_WIDTH));
            if let Some(index) = (0..widths.len()).max_by_key(|index| (slack(*index), widths[*index])) {
                widths[index] -= 1;
            }
        }
        widths
    }

    fn render_as_records(&self) -> Vec<StyledLine> {
        let (header, body) = (&self.rows[0], &self.rows[1..]);
        if body.is_empty() {
            return header.iter().map(|label| StyledLine::default().with_spans(label.clone())).collect();
        }
        let mut lines = Vec::new();
        for row in body {
            if !lines.is_empty() {
                lines.push(StyledLine::default());
            }
            for (label, cell) in header.iter().zip(row) {
                let colon = if measure_spans_width(label) > 0 { ": " } else { "" };
                lines.push(
                    StyledLine::default()
                        .with_spans(label.clone())
                        .with_text(colon, theme::TEXT)
                        .with_spans(cell.clone()),
                );
            }
        }
        lines
    }

    fn render_grid(&self, widths: &[usize]) -> Vec<StyledLine> {
        let skin = MadSkin::no_style();
        let mut lines = Vec::new();
        for row in &self.rows {
            let is_header = lines.is_empty();
            let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| wrap_cell(cell, *width, &skin)).collect();
            for index in 0..cells.iter().map(Vec::len).fold(1, usize::max) {
                let parts = cells.iter().map(|cell| cell.get(index).cloned().unwrap_or_default());
                lines.push(self.render_grid_line(parts, widths));
            }
            if is_header {
                let rules = widths.iter().map(|width| vec![Span::new(&"─".repeat(*width), theme::DIM)]);
                lines.push(self.render_grid_line(rules, widths));
            }
        }
        lines
    }

    /// Renders one screen row from `parts`, which yields one `Cell` per column.
    fn render_grid_line(&self, parts: impl Iterator<Item = Cell>, widths: &[usize]) -> StyledLine {
        let mut line = StyledLine::default().with_wrap_mode(WrapMode::Characters);
        for (column, part) in parts.enumerate() {
            let (left, right) =
                Spacing::completions(self.alignments[column], measure_spans_width(&part), widths[column]);
            line = line
                .with_text(" ".repeat(left), theme::TEXT)
                .with_spans(part)
                .with_text(" ".repeat(right) + COLUMN_GAP, theme::TEXT);
        }
        while line.spans.last().is_some_and(|last| last.text().trim().is_empty()) {
            line.spans.pop();
        }
        line
    }
}

fn measure_longest_word(cell: &[Span]) -> usize {
    let text: String = cell.iter().map(Span::text).collect();
    text.split(' ').map(measure_width).max().unwrap_or(0)
}

/// Wraps `cell` into rows of at most `width` columns.
fn wrap_cell(cell: &Cell, width: usize, skin: &MadSkin) -> Vec<Cell> {
    if measure_spans_width(cell) <= width {
        return vec![cell.clone()];
    }
    let compounds: Vec<_> = cell.iter().map(to_compound).collect();
    match hard_wrap_composite(&FmtComposite::from(Composite::from(compounds), skin), width, skin) {
        Ok(rows) => rows.iter().map(|row| row.compounds.iter().map(to_span).collect()).collect(),
        Err(_) => vec![cell.clone()],
    }
}

fn to_compound(span: &Span) -> Compound<'_> {
    Compound {
        src: span.text(),
        bold: span.style.is_bold,
        italic: span.style.is_italic,
        strikeout: span.style.is_strikethrough,
        code: span.style.foreground.is_some(),
    }
}

fn to_span(compound: &Compound) -> Span {
    let color = if compound.code { theme::ACCENT } else { theme::TEXT };
    let style =
        Style { is_bold: compound.bold, is_italic: compound.italic, is_strikethrough: compound.strikeout, ..color };
    Span::new(compound.src, style)
}
