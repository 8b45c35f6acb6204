//! Incremental, append-only line wrapping and styling.

use std::fmt::Write;

use nu_ansi_term::Style;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::line::measure_spans_width;
use super::{ColorMode, Span, StyledLine, WrapMode, measure_width, theme};

const TAB_STOP: usize = 8;

/// Converts styled lines to rows of text and escape sequences, and tracks the cursor column.
pub(super) struct LineWrapper {
    pub width: usize,
    /// The cursor column, which equals `width` when the row is full.
    pub column: usize,
    /// The number of rows that the terminal has soft-wrapped.
    pub soft_wrap_count: usize,
    colors: ColorMode,
    /// Whether the terminal may soft-wrap code and long words, so that copied text has no inserted line breaks.
    allows_soft_wrap: bool,
    wrap_mode: WrapMode,
    indent: Vec<Span>,
    /// The number of buffered spaces, which are written only if a word follows on the same row.
    pending_spaces: usize,
    space_style: Style,
    /// The currently active terminal style.
    style: Style,
}

/// Returns whether `c` is double-width. CJK text may wrap between any two such characters.
pub(super) fn is_wide_character(c: char) -> bool {
    !c.is_ascii() && c.width() == Some(2)
}

/// Returns the prefix of `text` up to the first line break opportunity.
fn get_first_word(text: &str) -> &str {
    if text.starts_with(is_wide_character) {
        return text.graphemes(true).next().unwrap_or(text);
    }
    &text[..text.find(|c| c == ' ' || c == '\t' || is_wide_character(c)).unwrap_or(text.len())]
}

impl LineWrapper {
    pub fn new(width: usize, colors: ColorMode) -> LineWrapper {
        LineWrapper {
            width: width.max(1),
            column: 0,
            soft_wrap_count: 0,
            colors,
            allows_soft_wrap: false,
            wrap_mode: WrapMode::Words,
            indent: Vec::new(),
            pending_spaces: 0,
            space_style: theme::TEXT,
            style: theme::TEXT,
        }
    }

    pub fn with_soft_wrap(width: usize, colors: ColorMode) -> LineWrapper {
        LineWrapper { allows_soft_wrap: true, ..LineWrapper::new(width, colors) }
    }

    pub fn start_line(&mut self, line: &StyledLine, output: &mut String) {
        if line.wrap_mode == WrapMode::Truncate {
            return self.start_line(&line.truncate_to_width(self.width), output);
        }
        self.wrap_mode = line.wrap_mode;
        self.indent = if measure_spans_width(&line.indent) * 2 < self.width { line.indent.clone() } else { Vec::new() };
        self.extend_line(&line.spans, output);
    }

    pub fn extend_line(&mut self, spans: &[Span], output: &mut String) {
        for (index, span) in spans.iter().enumerate() {
            match self.wrap_mode {
                WrapMode::Words => self.write_words(span, spans.get(index + 1), output),
                WrapMode::Verbatim => self.write_styled_text(span.text(), span.style, self.allows_soft_wrap, output),
                WrapMode::Characters | WrapMode::Truncate => {
                    self.write_styled_text(span.text(), span.style, false, output)
                }
            }
        }
        self.set_style(theme::TEXT, output);
    }

    pub fn end_line(&mut self, output: &mut String) {
        self.set_style(theme::TEXT, output);
        output.push('\n');
        self.column = 0;
        self.pending_spaces = 0;
    }

    fn write_words(&mut self, span: &Span, next_span: Option<&Span>, output: &mut String) {
        // Terminals differ in the cursor position after the last column, so prose does not use that column.
        let margin = if self.allows_soft_wrap && self.width > 2 { self.width - 1 } else { self.width };
        let mut rest = span.text();
        while let Some(first) = rest.chars().next() {
            if first == ' ' || first == '\t' {
                self.pending_spaces += if first == ' ' { 1 } else { 4 };
                self.space_style = span.style;
                rest = &rest[1..];
                continue;
            }
            let word = get_first_word(rest);
            rest = &rest[word.len()..];
            // A word can continue in the next span, such as a bold word followed by a comma.
            let word_suffix = match next_span {
                Some(next) if rest.is_empty() => get_first_word(next.text()),
                _ => "",
            };
            let overflows =
                self.column + self.pending_spaces + measure_width(word) + measure_width(word_suffix) > margin;
            if overflows && self.column > measure_spans_width(&self.indent) {
                self.start_next_row(output);
            }
            for _ in 0..std::mem::take(&mut self.pending_spaces) {
                self.write_styled_text(" ", self.space_style, self.allows_soft_wrap, output);
            }
            self.write_styled_text(word, span.style, self.allows_soft_wrap, output);
        }
    }

    fn write_styled_text(&mut self, text: &str, style: Style, soft_wrap: bool, output: &mut String) {
        if text.is_empty() {
            return;
        }
        if text.is_ascii() && self.column + text.len() <= self.width && !text.contains('\t') {
            self.set_style(style, output);
            self.column += text.len();
            return output.push_str(text);
        }
        for grapheme in text.graphemes(true) {
            let to_tab_stop = (TAB_STOP - self.column % TAB_STOP).min(self.width.saturating_sub(self.column)).max(1);
            let width = if grapheme == "\t" { to_tab_stop } else { grapheme.width() };
            if self.column + width > self.width && self.column > 0 {
                if soft_wrap {
                    self.column = 0;
                    self.soft_wrap_count += 1;
                } else {
                    self.start_next_row(output);
                }
            }
            self.set_style(style, output);
            if grapheme == "\t" && !soft_wrap {
                output.push_str(&" ".repeat(width));
            } else {
                output.push_str(grapheme);
            }
            self.column += width;
        }
    }

    fn start_next_row(&mut self, output: &mut String) {
        self.end_line(output);
        let indent = std::mem::take(&mut self.indent);
        for span in &indent {
            self.write_styled_text(span.text(), span.style, true, output);
        }
        self.indent = indent;
    }

    fn set_style(&mut self, style: Style, output: &mut String) {
        let style = self.colors.restrict_style(style);
        if style == self.style {
            return;
        }
        if style.is_plain() {
            // `ESC[m` is one byte shorter than `ESC[0m`, and every styled word ends with a reset.
            output.push_str("\x1b[m");
        } else {
            let _ = write!(output, "{}", self.style.infix(style));
        }
        self.style = style;
    }
}
