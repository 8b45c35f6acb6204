//! Styled text that is safe to display. All screen text passes through `Span::new`, which escapes control characters.

use nu_ansi_term::Style;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::wrapper::LineWrapper;
use super::{ColorMode, theme};
use crate::context::text;

/// A width, in columns, at which no line wraps. The value is below `usize::MAX` so that additions cannot overflow.
pub const UNLIMITED_WIDTH: usize = usize::MAX / 4;

/// Text in one style, with no control character except tab.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    text: String,
    pub style: Style,
}

impl Span {
    pub fn new(content: &str, style: Style) -> Span {
        let content = text::inert(content);
        let text = if content.contains('\n') { content.replace('\n', "↵") } else { content.into_owned() };
        Span { text, style }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

/// The overflow policy for a line wider than the screen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WrapMode {
    #[default]
    Words,
    /// Wrapped at any character, preserving all spaces.
    Characters,
    /// Soft-wrapped by the terminal where possible, so that copied text is exact.
    Verbatim,
    /// Truncated with an ellipsis.
    Truncate,
}

/// A line of styled text, which may wrap over several screen rows.
#[derive(Clone, Debug, Default)]
pub struct StyledLine {
    pub spans: Vec<Span>,
    /// The prefix of each continuation row.
    pub indent: Vec<Span>,
    pub wrap_mode: WrapMode,
}

/// Returns the display width of `text` in columns.
pub fn measure_width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.graphemes(true).map(UnicodeWidthStr::width).sum() }
}

pub(super) fn measure_spans_width(spans: &[Span]) -> usize {
    spans.iter().map(|span| measure_width(&span.text)).sum()
}

impl StyledLine {
    pub fn new(content: impl AsRef<str>, style: Style) -> StyledLine {
        StyledLine::default().with_text(content, style)
    }

    pub fn with_text(mut self, content: impl AsRef<str>, style: Style) -> StyledLine {
        if !content.as_ref().is_empty() {
            self.spans.push(Span::new(content.as_ref(), style));
        }
        self
    }

    pub fn with_spans(mut self, spans: impl IntoIterator<Item = Span>) -> StyledLine {
        self.spans.extend(spans);
        self
    }

    /// Indents continuation rows by the line's current width.
    pub fn with_hanging_indent(self) -> StyledLine {
        StyledLine { indent: vec![Span::new(&" ".repeat(self.width()), theme::TEXT)], ..self }
    }

    /// Returns an empty line that starts with this line's continuation indent.
    pub fn create_continuation_line(&self) -> StyledLine {
        StyledLine { spans: self.indent.clone(), indent: self.indent.clone(), wrap_mode: self.wrap_mode }
    }

    pub fn with_wrap_mode(self, mode: WrapMode) -> StyledLine {
        StyledLine { wrap_mode: mode, ..self }
    }

    /// Prepends `prefix` to every row of the line.
    pub fn with_prefix(self, prefix: &StyledLine) -> StyledLine {
        let join = |spans: Vec<Span>| prefix.spans.iter().cloned().chain(spans).collect();
        StyledLine { spans: join(self.spans), indent: join(self.indent), wrap_mode: self.wrap_mode }
    }

    pub fn width(&self) -> usize {
        measure_spans_width(&self.spans)
    }

    /// Returns a copy that is at most `width` columns wide, ending in an ellipsis if truncated.
    pub fn truncate_to_width(&self, width: usize) -> StyledLine {
        let mut expanded = StyledLine::default().with_wrap_mode(WrapMode::Characters);
        for span in &self.spans {
            expanded = expanded.with_text(span.text.replace('\t', "    "), span.style);
        }
        if expanded.width() <= width {
            return expanded;
        }
        let ellipsis = if width > 0 { "…" } else { "" };
        let mut line = StyledLine::default().with_wrap_mode(WrapMode::Characters);
        let mut used_columns = 0;
        for span in expanded.spans {
            for (offset, grapheme) in span.text.grapheme_indices(true) {
                used_columns += grapheme.width();
                if used_columns >= width {
                    return line.with_text(&span.text[..offset], span.style).with_text(ellipsis, span.style);
                }
            }
            line.spans.push(span);
        }
        line
    }

    /// Renders the line as terminal rows of at most `width` columns, each ending with styles reset.
    pub fn render_rows(&self, width: usize, colors: ColorMode) -> Vec<String> {
        let mut rendered = String::new();
        LineWrapper::new(width, colors).start_line(self, &mut rendered);
        rendered.split('\n').map(String::from).collect()
    }

    /// Renders the line as one terminal row, truncated to `width`.
    pub fn render_row(&self, width: usize, colors: ColorMode) -> String {
        self.truncate_to_width(width).render_rows(width, colors).swap_remove(0)
    }
}

/// Renders name and description pairs in two aligned columns.
pub fn render_definition_list<A: AsRef<str>, B: AsRef<str>>(rows: impl IntoIterator<Item = (A, B)>) -> Vec<StyledLine> {
    const MAX_NAME_WIDTH: usize = 32;
    let rows: Vec<_> = rows.into_iter().collect();
    let widths = rows.iter().map(|(name, _)| measure_width(name.as_ref()));
    let column = widths.filter(|width| *width <= MAX_NAME_WIDTH).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (name, description) in rows {
        let gap = " ".repeat(column.saturating_sub(measure_width(name.as_ref())) + 2);
        let name = StyledLine::new("  ", theme::TEXT).with_text(name, theme::ACCENT).with_text(gap, theme::TEXT);
        lines.push(name.with_hanging_indent().with_text(description, theme::TEXT));
    }
    lines
}
