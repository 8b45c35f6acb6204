//! Fenced code blocks in Markdown: end detection and syntax highlighting.

use nu_ansi_term::Style;

use super::{ColorMode, Span, theme};
use crate::frontend::highlight::{Highlighter, MAX_LINE_BYTES};

/// An open fenced code block.
pub(super) struct CodeFence {
    marker: char,
    length: usize,
    pub indent: usize,
    /// Whether the fence is inside a block quote, so that its lines start with `>`.
    pub is_quoted: bool,
    highlighter: Option<Highlighter>,
    /// The already rendered part of the current line.
    line: String,
}

pub(super) fn measure_indent_width(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Returns the text after the `>` of a quoted line, or `None` if `line` is not quoted.
pub(super) fn strip_quote_marker(line: &str) -> Option<&str> {
    let quoted = line.trim_start_matches(' ').strip_prefix('>')?;
    Some(quoted.strip_prefix(' ').unwrap_or(quoted))
}

impl CodeFence {
    pub fn parse_opening_fence(line: &str, colors: ColorMode) -> Option<CodeFence> {
        let text = line.trim_start();
        let marker = text.chars().next().filter(|c| matches!(c, '`' | '~'))?;
        let info = text.trim_start_matches(marker);
        let length = text.len() - info.len();
        if length < 3 || info.contains('`') {
            return None;
        }
        let highlighter = if colors == ColorMode::Color { Highlighter::for_fence(info) } else { None };
        let indent = line.len() - text.len();
        Some(CodeFence { marker, length, indent, is_quoted: false, highlighter, line: String::new() })
    }

    /// Strips the enclosing block quote's marker from `line`, so that the code can be copied.
    pub fn strip_quote_prefix<'a>(&self, line: &'a str) -> &'a str {
        if self.is_quoted { strip_quote_marker(line).unwrap_or(line) } else { line }
    }

    /// Strips the block quote marker and the fence's indentation from `line`.
    pub fn extract_code<'a>(&self, line: &'a str) -> &'a str {
        let code = self.strip_quote_prefix(line);
        &code[measure_indent_width(code).min(self.indent)..]
    }

    pub fn is_closed_by(&self, line: &str) -> bool {
        let line = self.strip_quote_prefix(line);
        let text = line.trim();
        measure_indent_width(line) < self.indent + 4
            && text.len() >= self.length
            && text.chars().all(|c| c == self.marker)
    }

    /// Returns whether every line that starts with `prefix` is code, not a closing fence.
    pub fn is_code_prefix(&self, prefix: &str) -> bool {
        let is_inside = !self.is_quoted || prefix.trim_start().starts_with('>');
        is_inside && self.strip_quote_prefix(prefix).contains(|c: char| c != self.marker && !c.is_whitespace())
    }

    /// Highlights `chunk`, using the earlier chunks of the current line as context.
    pub fn highlight_chunk(&mut self, chunk: &str, base_style: Style) -> Vec<Span> {
        let Some(highlighter) = &self.highlighter else { return vec![Span::new(chunk, base_style)] };
        let mut rendered_bytes = self.line.len();
        if rendered_bytes > MAX_LINE_BYTES {
            return vec![Span::new(chunk, base_style)];
        }
        self.line.push_str(chunk);
        let mut spans = Vec::new();
        for token in highlighter.clone().tokenize_line(&self.line) {
            if rendered_bytes < token.text.len() {
                spans.push(Span::new(&token.text[rendered_bytes..], theme::get_token_style(token.class, base_style)));
            }
            rendered_bytes = rendered_bytes.saturating_sub(token.text.len());
        }
        spans
    }

    pub fn end_line(&mut self) {
        if let Some(highlighter) = &mut self.highlighter {
            highlighter.tokenize_line(&self.line);
        }
        self.line.clear();
    }
}
