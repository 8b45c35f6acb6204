//! A streaming Markdown renderer. Text is emitted once later input cannot change its rendering, and is never retracted.
//!
//! A CommonMark parser requires the whole document to identify blocks, so this module parses blocks line by line.

use nu_ansi_term::Style;

use super::fence::{CodeFence, measure_indent_width, strip_quote_marker};
use super::wrapper::is_wide_character;
use super::{ColorMode, DrawOp, Span, StyledLine, Table, WrapMode, markup, theme};
use crate::context::text;

/// The maximum number of bytes buffered while waiting for a closing marker or the end of a word.
const MAX_PENDING_BYTES: usize = 600;
const RULE_WIDTH: usize = 40;

/// Converts the streamed text of one reply to `DrawOp`s.
pub(super) struct MarkdownStream {
    colors: ColorMode,
    /// The received part of the current line that is not yet emitted.
    pending: String,
    /// The current line, once its block type is known.
    current: Option<CurrentLine>,
    fence: Option<CodeFence>,
    /// The source rows of the current table, buffered until the table ends.
    table: Vec<String>,
    in_list: bool,
    has_pending_blank: bool,
}

/// A partially emitted line.
struct CurrentLine {
    /// The prefix with which the line resumes after an interruption.
    continuation: StyledLine,
    style: Style,
    is_interrupted: bool,
    mid_word: bool,
}

fn is_horizontal_rule(text: &str) -> bool {
    let consists_of = |marker| text.chars().all(|c| c == marker || c == ' ') && text.matches(marker).count() >= 3;
    consists_of('-') || consists_of('*') || consists_of('_')
}

/// Returns the byte length of a leading list marker such as `- ` or `12. `.
fn measure_list_marker(text: &str) -> Option<usize> {
    let digit_count = text.bytes().take_while(u8::is_ascii_digit).count();
    let markers: &[&str] = if digit_count == 0 { &["- ", "* ", "+ "] } else { &[". ", ") "] };
    let is_item = digit_count < 10 && markers.iter().any(|marker| text[digit_count..].starts_with(marker));
    is_item.then_some(digit_count + 2)
}

fn render_fence_delimiter(delimiter: &str) -> StyledLine {
    StyledLine::new(delimiter.trim(), theme::DIM).with_wrap_mode(WrapMode::Verbatim)
}

impl MarkdownStream {
    pub fn new(colors: ColorMode) -> MarkdownStream {
        MarkdownStream {
            colors,
            pending: String::new(),
            current: None,
            fence: None,
            table: Vec::new(),
            in_list: false,
            has_pending_blank: false,
        }
    }

    /// Appends `chunk` and emits each completed line. The remainder is buffered for `flush_words`.
    pub fn push_chunk(&mut self, chunk: &str, ops: &mut Vec<DrawOp>) {
        for part in chunk.split_inclusive('\n') {
            self.pending.push_str(part.strip_suffix('\n').unwrap_or(part));
            if part.ends_with('\n') {
                self.end_line(ops);
            }
        }
    }

    pub fn has_pending_text(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Emits the complete words of the unfinished line, and also the incomplete last word if `is_paused` is true.
    pub fn flush_words(&mut self, is_paused: bool, ops: &mut Vec<DrawOp>) {
        if self.pending.is_empty()
            || self.pending.ends_with('\r')
            || (self.current.is_none() && !self.is_line_type_known())
        {
            return;
        }
        let pending = text::inert(&std::mem::take(&mut self.pending)).into_owned();
        let pending = if self.current.is_none() { self.start_line(&pending, ops) } else { &pending };
        let words_end = if is_paused { pending.len() } else { find_last_word_end(pending) };
        let mut end = match &self.current {
            Some(line) if line.continuation.wrap_mode == WrapMode::Words => {
                find_closed_markup_end(&pending[..words_end], line.mid_word)
            }
            _ => words_end,
        };
        if pending.len() - end > MAX_PENDING_BYTES {
            end = if pending.len() - words_end > MAX_PENDING_BYTES { pending.len() } else { words_end };
        }
        self.emit_text(&pending[..end], ops);
        self.pending = pending[end..].into();
    }

    /// Ends the current row so that other output can be inserted. The line resumes below that output.
    pub fn interrupt_line(&mut self, ops: &mut Vec<DrawOp>) {
        if let Some(current) = &mut self.current
            && !current.is_interrupted
        {
            current.is_interrupted = true;
            ops.push(DrawOp::EndLine);
        }
    }

    pub fn finish_stream(&mut self, ops: &mut Vec<DrawOp>) {
        if self.current.is_some() || self.has_pending_text() {
            self.end_line(ops);
        }
        self.flush_table(ops);
    }

    fn is_line_type_known(&self) -> bool {
        let text = self.pending.trim_start();
        match &self.fence {
            Some(fence) => fence.is_code_prefix(text),
            None if text.starts_with('|') || text.contains("```") || text.contains("~~~") => false,
            None => text.contains(|c: char| !c.is_ascii_digit() && !" \t>#-*_+.)`~".contains(c)),
        }
    }

    fn end_line(&mut self, ops: &mut Vec<DrawOp>) {
        let pending = std::mem::take(&mut self.pending);
        let line = text::inert(pending.strip_suffix('\r').unwrap_or(&pending));
        if self.current.is_none() && self.handle_structural_line(&line, ops) {
            return;
        }
        let rest = if self.current.is_none() { self.start_line(&line, ops) } else { &line };
        self.emit_text(rest, ops);
        self.interrupt_line(ops);
        self.current = None;
        if let Some(fence) = &mut self.fence {
            fence.end_line();
        }
    }

    /// Handles a blank line, thematic break, fence delimiter or table row. Returns false for any other `line`.
    fn handle_structural_line(&mut self, line: &str, ops: &mut Vec<DrawOp>) -> bool {
        if self.fence.as_ref().is_some_and(|fence| fence.is_quoted && strip_quote_marker(line).is_none()) {
            self.fence = None;
        }
        let text = line.trim();
        let rendered = if let Some(fence) = self.fence.take_if(|fence| fence.is_closed_by(line)) {
            render_fence_delimiter(fence.strip_quote_prefix(line))
        } else if self.fence.is_some() {
            return false;
        } else if text.is_empty() {
            self.flush_table(ops);
            self.has_pending_blank = true;
            return true;
        } else if text.starts_with('|') {
            self.table.push(text.into());
            return true;
        } else if let Some(delimiter) = self.open_fence(line) {
            delimiter
        } else if is_horizontal_rule(text) {
            StyledLine::new(self.colors.select_symbol("─".repeat(RULE_WIDTH), text.into()), theme::DIM)
                .with_wrap_mode(WrapMode::Truncate)
        } else {
            return false;
        };
        self.flush_table_and_blank_line(ops);
        ops.extend([DrawOp::StartLine(rendered), DrawOp::EndLine]);
        true
    }

    /// Opens a code fence if `line` is an opening delimiter, including inside a quote or list item, and returns the
    /// rendered delimiter.
    fn open_fence(&mut self, line: &str) -> Option<StyledLine> {
        if let Some(delimiter) = strip_quote_marker(line) {
            let mut fence = CodeFence::parse_opening_fence(delimiter, self.colors)?;
            fence.is_quoted = true;
            self.fence = Some(fence);
            return Some(render_fence_delimiter(delimiter));
        }
        let item_start = measure_list_marker(line.trim()).map_or(0, |length| measure_indent_width(line) + length);
        let mut fence = CodeFence::parse_opening_fence(line.get(item_start..)?, self.colors)?;
        fence.indent += item_start;
        self.fence = Some(fence);
        Some(render_fence_delimiter(line))
    }

    /// Starts an output line from the block markers of `line`, and returns the remaining text.
    fn start_line<'a>(&mut self, line: &'a str, ops: &mut Vec<DrawOp>) -> &'a str {
        let could_be_item = !self.has_pending_blank && measure_list_marker(line.trim_start()).is_some();
        let is_indented_code = measure_indent_width(line) >= 4 && !self.in_list && !could_be_item;
        self.flush_table_and_blank_line(ops);
        let verbatim = StyledLine::default().with_wrap_mode(WrapMode::Verbatim);
        let (prefix, style, rest) = match &self.fence {
            Some(fence) => (verbatim, theme::TEXT, fence.extract_code(line)),
            None if is_indented_code => (verbatim, theme::TEXT, line),
            None => self.parse_line_markers(line),
        };
        let continuation = prefix.create_continuation_line();
        self.current = Some(CurrentLine { continuation, style, is_interrupted: false, mid_word: false });
        ops.push(DrawOp::StartLine(prefix));
        rest
    }

    /// Parses quote, list and heading markers. Returns the rendered prefix, the text style and the remaining text.
    fn parse_line_markers<'a>(&mut self, line: &'a str) -> (StyledLine, Style, &'a str) {
        let mut quote = StyledLine::default();
        let mut rest = line;
        while !rest.trim_start().starts_with(">=")
            && let Some(quoted) = strip_quote_marker(rest)
        {
            quote = quote.with_text(&rest[..measure_indent_width(rest)], theme::TEXT);
            quote = quote.with_text(self.colors.select_symbol("│ ", "> "), theme::DIM);
            rest = quoted;
        }
        let (indent, mut rest) = rest.split_at(measure_indent_width(rest));
        let mut prefix = StyledLine::new(indent, theme::TEXT);
        let mut style = theme::TEXT;
        let heading_level = rest.bytes().take_while(|byte| *byte == b'#').count();
        let is_heading = (1..=6).contains(&heading_level) && rest[heading_level..].starts_with(' ');
        if indent.is_empty() {
            self.in_list = false;
        }
        if let Some(length) = measure_list_marker(rest) {
            let marker = if length == 2 { self.colors.select_symbol("• ", "- ") } else { &rest[..length] };
            prefix = prefix.with_text(marker, theme::TEXT);
            rest = &rest[length..];
            self.in_list = true;
        } else if is_heading && !self.colors.is_plain() {
            rest = &rest[heading_level + 1..];
            style = match heading_level {
                1 => theme::ACCENT.bold().underline(),
                2 => theme::ACCENT.bold(),
                _ => theme::STRONG,
            };
        }
        (prefix.with_hanging_indent().with_prefix(&quote), style, rest)
    }

    fn emit_text(&mut self, part: &str, ops: &mut Vec<DrawOp>) {
        let Some(current) = &mut self.current else { return };
        if part.is_empty() {
            return;
        }
        if current.is_interrupted {
            current.is_interrupted = false;
            ops.push(DrawOp::StartLine(current.continuation.clone()));
        }
        let spans = match &mut self.fence {
            Some(fence) => fence.highlight_chunk(part, current.style),
            None if current.continuation.wrap_mode == WrapMode::Verbatim => vec![Span::new(part, current.style)],
            None => markup::render_inline_markup(part, current.mid_word, current.style, self.colors),
        };
        ops.push(DrawOp::ExtendLine(spans));
        current.mid_word = part.ends_with(|c: char| c.is_ascii_alphanumeric());
    }

    /// Emits any pending table and blank line before a new line starts.
    fn flush_table_and_blank_line(&mut self, ops: &mut Vec<DrawOp>) {
        self.flush_table(ops);
        self.flush_blank_line(ops);
    }

    fn flush_blank_line(&mut self, ops: &mut Vec<DrawOp>) {
        if self.has_pending_blank {
            self.has_pending_blank = false;
            ops.extend([DrawOp::StartLine(StyledLine::default()), DrawOp::EndLine]);
        }
    }

    fn flush_table(&mut self, ops: &mut Vec<DrawOp>) {
        if self.table.is_empty() {
            return;
        }
        self.flush_blank_line(ops);
        let rows = std::mem::take(&mut self.table);
        if let Some(table) = Table::parse(&rows, self.colors) {
            return ops.push(DrawOp::Table(table));
        }
        for row in rows {
            ops.extend([DrawOp::StartLine(StyledLine::new(row, theme::TEXT)), DrawOp::EndLine]);
        }
    }
}

/// Returns the end offset of the last complete word, including its trailing space.
fn find_last_word_end(text: &str) -> usize {
    let last_break = text.char_indices().rfind(|(_, c)| *c == ' ' || is_wide_character(*c));
    last_break.map_or(0, |(offset, c)| offset + c.len_utf8())
}

/// Returns the length of the prefix of `text` that has no unclosed inline marker.
fn find_closed_markup_end(text: &str, mid_word: bool) -> usize {
    let Some(marker) = markup::find_unclosed_marker(text, mid_word) else { return text.len() };
    let end = find_last_word_end(&text[..marker]);
    // The word that contains the marker may start inside an earlier, closed element.
    if markup::find_unclosed_marker(&text[..end], mid_word).is_some() { 0 } else { end }
}
