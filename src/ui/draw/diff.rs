//! Renders a diff with line numbers, syntax highlighting and word-level change markers.

use std::ops::Range;

use nu_ansi_term::Style;
use similar::DiffTag;
use unicode_segmentation::UnicodeSegmentation;

use super::{ColorMode, Span, StyledLine, WrapMode, theme};
use crate::context::{Diff, Hunk, text};
use crate::frontend::highlight::{Highlighter, Token, TokenClass};

/// The maximum line length, in bytes, for a word diff, which takes quadratic time.
const MAX_WORD_DIFF_BYTES: usize = 600;

/// The change type of a diff line.
#[derive(Clone, Copy, PartialEq)]
enum LineChange {
    Unchanged,
    Removed,
    Added,
}

/// One line of a hunk.
struct DiffRow<'a> {
    change: LineChange,
    code: &'a str,
    /// The byte ranges that differ from the paired removed or added line.
    changed_ranges: Vec<Range<usize>>,
    /// The replaced text, for an added line with exactly one changed range.
    replaced: Option<&'a str>,
}

/// Renders approximately `max_lines` lines of `diff`. Also returns the number of omitted lines.
pub fn render_diff(diff: &Diff, max_lines: usize, colors: ColorMode) -> (Vec<StyledLine>, usize) {
    let max_line_number =
        diff.hunks.last().map_or(0, |hunk| hunk.old_start.max(hunk.new_start).saturating_add(hunk.lines.len()));
    let number_width = max_line_number.to_string().len();
    let highlighter = if colors == ColorMode::Color { Highlighter::for_path(&diff.path) } else { None };
    let mut lines = Vec::new();
    let mut omitted_count = 0;
    for hunk in &diff.hunks {
        let visible_count = hunk.lines.len().min(max_lines.saturating_sub(lines.len()));
        omitted_count += hunk.lines.len() - visible_count;
        if visible_count == 0 {
            continue;
        }
        if !lines.is_empty() {
            lines.push(StyledLine::new(format!("{:>number_width$}", colors.select_symbol("⋮", "...")), theme::DIM));
        }
        lines.extend(render_hunk(hunk, visible_count, number_width, highlighter.clone(), colors));
    }
    (lines, omitted_count)
}

fn render_hunk(
    hunk: &Hunk,
    visible_count: usize,
    number_width: usize,
    mut highlighter: Option<Highlighter>,
    colors: ColorMode,
) -> Vec<StyledLine> {
    let mut rows: Vec<_> = hunk.lines[..visible_count].iter().map(|line| DiffRow::parse(line)).collect();
    mark_replaced_lines(&mut rows);
    let mut old_number = hunk.old_start;
    let mut new_number = hunk.new_start;
    let mut lines = Vec::new();
    for row in rows {
        let (number, sign, style) = match row.change {
            LineChange::Unchanged => (new_number, ' ', theme::DIM),
            LineChange::Removed => (old_number, '-', theme::ERROR),
            LineChange::Added => (new_number, '+', theme::SUCCESS),
        };
        if row.change != LineChange::Added {
            old_number = old_number.saturating_add(1);
        }
        if row.change != LineChange::Removed {
            new_number = new_number.saturating_add(1);
        }
        // Removed lines are not highlighted, so the highlighter's state corresponds to the new file content.
        let tokens = match &mut highlighter {
            Some(highlighter) if row.change != LineChange::Removed => highlighter.tokenize_line(row.code),
            _ => vec![Token { text: row.code, class: TokenClass::Plain }],
        };
        let gutter = StyledLine::new(format!("{number:>number_width$} {sign} "), style).with_hanging_indent();
        lines.push(
            gutter
                .with_spans(render_code_spans(&tokens, &row.changed_ranges, style))
                .with_wrap_mode(WrapMode::Characters),
        );
        if colors.is_plain()
            && let Some(old_text) = row.replaced
        {
            let old_text = text::truncate_line(old_text, 40);
            let new_text = text::truncate_line(&row.code[row.changed_ranges[0].clone()], 40);
            lines.push(StyledLine::new(
                format!("{:number_width$}   (\"{old_text}\" became \"{new_text}\")", ""),
                theme::TEXT,
            ));
        }
    }
    lines
}

/// Converts `tokens` to styled spans, split at the boundaries of `changed_ranges`.
fn render_code_spans(tokens: &[Token], changed_ranges: &[Range<usize>], base_style: Style) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut position = 0;
    for token in tokens {
        let mut rest = token.text;
        while !rest.is_empty() {
            let (length, style) = match changed_ranges.iter().find(|range| range.end > position) {
                Some(range) if range.start <= position => (range.end - position, base_style.reverse()),
                Some(range) => (range.start - position, theme::get_token_style(token.class, base_style)),
                None => (rest.len(), theme::get_token_style(token.class, base_style)),
            };
            let (part, after) = rest.split_at(length.min(rest.len()));
            spans.push(Span::new(part, style));
            position += part.len();
            rest = after;
        }
    }
    spans
}

impl DiffRow<'_> {
    fn parse(line: &str) -> DiffRow<'_> {
        let (sign, code) = line.split_at_checked(1).unwrap_or((" ", line));
        let change = match sign {
            "-" => LineChange::Removed,
            "+" => LineChange::Added,
            _ => LineChange::Unchanged,
        };
        DiffRow { change, code, changed_ranges: Vec::new(), replaced: None }
    }
}

/// Pairs each run of removed lines with the following added lines, and marks their changed words.
fn mark_replaced_lines(rows: &mut [DiffRow]) {
    let mut runs = rows.chunk_by_mut(|a, b| a.change == b.change).peekable();
    while let Some(run) = runs.next() {
        if run[0].change == LineChange::Removed
            && let Some(added) = runs.next_if(|next| next[0].change == LineChange::Added)
        {
            for (old, new) in run.iter_mut().zip(added) {
                mark_changed_words(old, new);
            }
        }
    }
}

/// Marks the words that differ between `old` and `new`, unless more than 60% of the bytes changed.
fn mark_changed_words<'a>(old: &mut DiffRow<'a>, new: &mut DiffRow<'a>) {
    if old.code.is_empty() || new.code.is_empty() || old.code.len().max(new.code.len()) > MAX_WORD_DIFF_BYTES {
        return;
    }
    let old_words: Vec<_> = old.code.split_word_bounds().collect();
    let new_words: Vec<_> = new.code.split_word_bounds().collect();
    for step in Diff::compute_diff_operations(&old_words, &new_words) {
        if step.tag() != DiffTag::Equal {
            old.changed_ranges.extend(compute_byte_range(&old_words, step.old_range()));
            new.changed_ranges.extend(compute_byte_range(&new_words, step.new_range()));
        }
    }
    let changed: usize = old.changed_ranges.iter().chain(&new.changed_ranges).map(Range::len).sum();
    if changed * 10 > (old.code.trim().len() + new.code.trim().len()) * 6 {
        old.changed_ranges.clear();
        new.changed_ranges.clear();
    }
    if let ([old_range], [_]) = (&old.changed_ranges[..], &new.changed_ranges[..]) {
        new.replaced = Some(&old.code[old_range.clone()]);
    }
}

/// Converts `word_range`, a range of indices into `words`, to a byte range. Returns `None` if `word_range` is empty.
fn compute_byte_range(words: &[&str], word_range: Range<usize>) -> Option<Range<usize>> {
    let offset = |index: usize| words[..index].iter().map(|word| word.len()).sum::<usize>();
    if word_range.is_empty() { None } else { Some(offset(word_range.start)..offset(word_range.end)) }
}
