//! Inline Markdown: emphasis, code and links.
//!
//! Text is copied from the source, never from the parser's decoded output, so only markers can be removed. Markers that
//! are probably code are preserved: `2*3*4`, `__init__`, `**/*.rs`, `C:\.cache`.

use std::ops::Range;

use nu_ansi_term::Style;
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};

use super::{ColorMode, Span, theme};

const MARKERS: [char; 7] = ['*', '_', '`', '[', '<', '~', '\\'];

/// Returns a prefix that prevents a fragment from being parsed as a heading or a list.
fn get_parser_prefix(mid_word: bool) -> &'static str {
    if mid_word { "x" } else { "x " }
}

/// Returns the inline events of `source`, which must be a single paragraph.
fn parse_inline_events(source: &str) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    let events = Parser::new_ext(source, Options::ENABLE_STRIKETHROUGH).into_offset_iter();
    events.skip(1).filter(|(event, _)| !matches!(event, Event::End(pulldown_cmark::TagEnd::Paragraph)))
}

/// Returns the offset of the first marker that later text could close. Text before that offset is final.
pub(super) fn find_unclosed_marker(fragment: &str, mid_word: bool) -> Option<usize> {
    if !fragment.contains(MARKERS) {
        return None;
    }
    let source = format!("{}{fragment}", get_parser_prefix(mid_word));
    let to_fragment_offset = |offset: usize| Some(offset.saturating_sub(get_parser_prefix(mid_word).len()));
    // The end offset of the last closed element; markers inside it are ignored.
    let mut closed_until = 0;
    for (event, range) in parse_inline_events(&source) {
        if range.start < closed_until {
            continue;
        }
        if let Event::Text(_) = event {
            for (offset, c) in source[range.clone()].char_indices() {
                if can_open_element(&source, range.start + offset, c) {
                    return to_fragment_offset(range.start + offset);
                }
            }
        } else if range.end == source.len() && source.ends_with(['*', '_', '~']) {
            // The next chunk may extend the closing marker, which would change the parsed element.
            return to_fragment_offset(range.start);
        } else {
            closed_until = range.end;
        }
    }
    None
}

/// Returns whether the character `c` at `offset` could open an inline element.
fn can_open_element(source: &str, offset: usize, c: char) -> bool {
    if !MARKERS.contains(&c) {
        return false;
    }
    let follows_letter = source[..offset].ends_with(|c: char| c.is_ascii_alphanumeric());
    let after = source[offset..].trim_start_matches(c);
    match c {
        '*' | '_' | '~' => !follows_letter && !after.starts_with(' '),
        '[' => after.split_once(']').is_none_or(|(_, rest)| rest.is_empty() || rest.starts_with('(')),
        '\\' => after.is_empty(),
        _ => c == '`',
    }
}

/// Renders `fragment`, which must be escaped and have no newline. `mid_word` is true if `fragment` follows a letter or
/// digit.
pub(super) fn render_inline_markup(fragment: &str, mid_word: bool, base_style: Style, colors: ColorMode) -> Vec<Span> {
    if !fragment.contains(MARKERS) {
        return vec![Span::new(fragment, base_style)];
    }
    let source = format!("{}{fragment}", get_parser_prefix(mid_word));
    let mut builder = SpanBuilder {
        source: &source,
        consumed_bytes: get_parser_prefix(mid_word).len(),
        style: base_style,
        spans: Vec::new(),
    };
    // A stack with the enclosing style and the marker to remove for each open element.
    let mut open_elements = Vec::new();
    for (event, range) in parse_inline_events(&source) {
        match event {
            Event::Start(tag) => {
                builder.copy_source_until(range.start);
                let (style, marker) = classify_element(&tag, &source, &range, builder.style, colors);
                open_elements.push((std::mem::replace(&mut builder.style, style), marker));
                builder.consumed_bytes += marker.get_opening_length();
            }
            Event::End(_) => {
                let Some((outer_style, marker)) = open_elements.pop() else { continue };
                builder.close_element(marker, range);
                builder.style = outer_style;
            }
            Event::Code(_) => {
                builder.copy_source_until(range.start);
                let element_source = &source[range.clone()];
                let code = if colors == ColorMode::Color { element_source.trim_matches('`') } else { element_source };
                builder.spans.push(Span::new(code, Style { foreground: theme::ACCENT.foreground, ..builder.style }));
                builder.consumed_bytes = range.end;
            }
            Event::Text(_) => {
                let escapes = source[range.start..].starts_with(['*', '_', '`', '|']);
                if escapes && source.get(builder.consumed_bytes..range.start) == Some("\\") {
                    builder.consumed_bytes = range.start;
                }
                builder.copy_source_until(range.end);
            }
            _ => {}
        }
    }
    builder.copy_source_until(source.len());
    builder.spans
}

/// The source syntax of an inline element.
#[derive(Clone, Copy)]
enum InlineMarker {
    /// A pair of delimiters. The value is the length of each delimiter in bytes.
    Pair(usize),
    Link,
}

impl InlineMarker {
    fn get_opening_length(self) -> usize {
        match self {
            InlineMarker::Pair(length) => length,
            InlineMarker::Link => 1,
        }
    }
}

/// Returns the style for the content of the element `tag`, and the marker to remove.
fn classify_element(
    tag: &Tag,
    source: &str,
    range: &Range<usize>,
    outer_style: Style,
    colors: ColorMode,
) -> (Style, InlineMarker) {
    let element_source = &source[range.clone()];
    let before = source[..range.start].trim_end_matches(['*', '_']);
    let is_literal = before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '/' || c == '.')
        || element_source.trim_start_matches('*').starts_with('/')
            && element_source.trim_end_matches('*').ends_with('/')
        || element_source.starts_with("*.")
        || element_source.starts_with("__") && !element_source.contains(' ');
    // The closing `*` may be part of code or a glob pattern, as in `f(*args) ... src/*/x`.
    let ends_in_code = element_source.ends_with("/*")
        || source[range.end..].trim_start_matches('*').starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/');
    match tag {
        Tag::Emphasis if !is_literal && !ends_in_code => (outer_style.italic(), InlineMarker::Pair(1)),
        Tag::Strong if !is_literal => (outer_style.bold(), InlineMarker::Pair(2)),
        Tag::Strikethrough if element_source.starts_with("~~") && !colors.is_plain() => {
            (outer_style.strikethrough(), InlineMarker::Pair(2))
        }
        Tag::Link { link_type: LinkType::Inline, .. } if !before.ends_with(|c: char| c.is_ascii_alphanumeric()) => {
            (outer_style.underline(), InlineMarker::Link)
        }
        Tag::Link { link_type: LinkType::Autolink, .. } => (outer_style.underline(), InlineMarker::Pair(1)),
        _ => (outer_style, InlineMarker::Pair(0)),
    }
}

/// Copies the source into spans, omitting its markers.
struct SpanBuilder<'a> {
    source: &'a str,
    /// The byte offset up to which `source` has been copied or skipped.
    consumed_bytes: usize,
    style: Style,
    spans: Vec<Span>,
}

impl SpanBuilder<'_> {
    fn copy_source_until(&mut self, end: usize) {
        if let Some(text) = self.source.get(self.consumed_bytes..end).filter(|text| !text.is_empty()) {
            self.spans.push(Span::new(text, self.style));
            self.consumed_bytes = end;
        }
    }

    fn close_element(&mut self, marker: InlineMarker, range: Range<usize>) {
        match marker {
            InlineMarker::Pair(length) => self.copy_source_until(range.end - length),
            InlineMarker::Link => {
                let rest = self.source.get(self.consumed_bytes..range.end).unwrap_or_default();
                let (label, url) = rest.split_once("](").unwrap_or((rest, ""));
                self.copy_source_until(self.consumed_bytes + label.len());
                if self.source.get(range.start + 1..self.consumed_bytes) != url.strip_suffix(')') {
                    self.spans.push(Span::new(&format!(" ({url}"), theme::DIM));
                }
            }
        }
        self.consumed_bytes = range.end;
    }
}
