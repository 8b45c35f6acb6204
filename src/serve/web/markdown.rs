//! Converts Markdown to DOM construction steps.

use std::borrow::Cow;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};

use super::markup::{HtmlElement, Markup, MarkupStep};
use crate::frontend::highlight::Highlighter;

/// The maximum element nesting depth. Deeper elements are omitted, but their text is retained.
const MAX_DEPTH: usize = 40;

pub fn create_parser(source: &str) -> Parser<'_> {
    Parser::new_ext(source, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS)
}

pub fn render_markdown(source: &str) -> Markup {
    let source = mark_bare_urls(source);
    let mut renderer = MarkupRenderer::default();
    for event in create_parser(&source) {
        renderer.handle_event(event);
    }
    renderer.markup
}

/// Wraps each bare URL in angle brackets, so that the URL parses as an autolink and `_` or `*` in it is not parsed as
/// emphasis.
fn mark_bare_urls(source: &str) -> Cow<'_, str> {
    if !source.contains("://") {
        return source.into();
    }
    let mut marked = String::new();
    let mut copied_bytes = 0;
    let mut link_or_code_depth = 0;
    for (event, range) in create_parser(source).into_offset_iter() {
        match event {
            Event::Start(Tag::Link { .. } | Tag::Image { .. } | Tag::CodeBlock(_)) => link_or_code_depth += 1,
            Event::End(TagEnd::Link | TagEnd::Image | TagEnd::CodeBlock) => link_or_code_depth -= 1,
            Event::Text(_) if link_or_code_depth == 0 => {
                for (offset, _) in source[range.clone()].match_indices("http") {
                    let start = range.start + offset;
                    if start >= copied_bytes
                        && let Some(url) = extract_leading_url(&source[start..])
                    {
                        marked.extend([&source[copied_bytes..start], "<", url, ">"]);
                        copied_bytes = start + url.len();
                    }
                }
            }
            _ => {}
        }
    }
    marked.push_str(&source[copied_bytes..]);
    marked.into()
}

/// Returns the URL at the start of `text`, without trailing sentence punctuation.
fn extract_leading_url(text: &str) -> Option<&str> {
    if !text.starts_with("https://") && !text.starts_with("http://") {
        return None;
    }
    let ends_url = |c: char| c.is_whitespace() || c.is_control() || "<>\"`|。，、）".contains(c);
    let mut url = text.split(ends_url).next()?;
    let mut unmatched_brackets = url.matches([')', ']']).count().saturating_sub(url.matches(['(', '[']).count());
    loop {
        url = url.trim_end_matches(['.', ',', ';', ':', '!', '?', '\'', '*', '_', '~']);
        match url.strip_suffix([')', ']']) {
            Some(shorter) if unmatched_brackets > 0 => {
                url = shorter;
                unmatched_brackets -= 1;
            }
            _ if url == "https://" || url == "http://" => return None,
            _ => return Some(url),
        }
    }
}

fn has_safe_scheme(url: &str) -> bool {
    let has_scheme = |scheme: &str| url.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    has_scheme("https://") || has_scheme("http://") || has_scheme("mailto:")
}

/// Converts parser events to `MarkupStep`s.
#[derive(Default)]
struct MarkupRenderer {
    markup: Markup,
    depth: usize,
    table: TablePosition,
    /// The accumulated text and the highlighter of the open code block.
    code: Option<(String, Option<Highlighter>)>,
    /// The stack of open links; an image inside a link adds a second entry.
    links: Vec<OpenLink>,
}

/// The position of the next table cell.
#[derive(Default)]
struct TablePosition {
    alignments: Vec<Alignment>,
    column: usize,
    in_head: bool,
}

/// A link or image whose end tag is pending.
struct OpenLink {
    url: String,
    text: String,
}

impl MarkupRenderer {
    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Start(tag) => {
                let element = self.start_element(tag);
                if self.depth < MAX_DEPTH {
                    self.markup.0.push(MarkupStep::Open(element));
                }
                self.depth += 1;
            }
            Event::End(tag) => {
                self.end_element(tag);
                self.depth -= 1;
                if self.depth < MAX_DEPTH {
                    self.markup.0.push(MarkupStep::Close);
                }
            }
            Event::Text(text) if let Some((code, _)) = &mut self.code => code.push_str(&text),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.append_link_text(&text);
                self.markup.add_text(&text);
            }
            Event::Code(code) => {
                self.append_link_text(&code);
                self.markup.add_element(HtmlElement::new("code"), &code);
            }
            Event::SoftBreak | Event::HardBreak => self.markup.add_element(HtmlElement::new("br"), ""),
            Event::Rule => self.markup.add_element(HtmlElement::new("hr"), ""),
            Event::TaskListMarker(is_checked) => self.markup.add_text(if is_checked { "☑ " } else { "☐ " }),
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    fn append_link_text(&mut self, text: &str) {
        if let Some(link) = self.links.last_mut() {
            link.text.push_str(text);
        }
    }

    fn start_element(&mut self, tag: Tag) -> HtmlElement {
        match tag {
            Tag::Paragraph => HtmlElement::new("p"),
            Tag::HtmlBlock => HtmlElement::with_class("p", "markup"),
            Tag::Heading { level, .. } => HtmlElement::new(["h2", "h3", "h4"][(level as usize - 1).min(2)]),
            Tag::BlockQuote(_) => HtmlElement::new("blockquote"),
            Tag::CodeBlock(kind) => {
                let highlighter = match kind {
                    CodeBlockKind::Fenced(info) => Highlighter::for_fence(&info),
                    CodeBlockKind::Indented => None,
                };
                self.code = Some((String::new(), highlighter));
                HtmlElement::new("pre")
            }
            Tag::List(None) => HtmlElement::new("ul"),
            Tag::List(start) => HtmlElement { start, ..HtmlElement::new("ol") },
            Tag::Item => HtmlElement::new("li"),
            Tag::Emphasis => HtmlElement::new("em"),
            Tag::Strong => HtmlElement::new("strong"),
            Tag::Strikethrough => HtmlElement::new("del"),
            Tag::Link { link_type: LinkType::Email, dest_url, .. } => self.start_link(format!("mailto:{dest_url}")),
            Tag::Link { dest_url, .. } => self.start_link(dest_url.into()),
            // Render an image as a link, because loading the image would send any data that the model put in the URL to
            // the remote server.
            Tag::Image { dest_url, .. } => HtmlElement { class: Some("image"), ..self.start_link(dest_url.into()) },
            Tag::Table(alignments) => {
                self.table.alignments = alignments;
                HtmlElement::new("table")
            }
            Tag::TableHead | Tag::TableRow => {
                self.table.column = 0;
                self.table.in_head = tag == Tag::TableHead;
                HtmlElement::new("tr")
            }
            Tag::TableCell => {
                let class = match self.table.alignments.get(self.table.column) {
                    Some(Alignment::Right) => Some("right"),
                    Some(Alignment::Center) => Some("center"),
                    _ => None,
                };
                self.table.column += 1;
                HtmlElement { class, ..HtmlElement::new(if self.table.in_head { "th" } else { "td" }) }
            }
            _ => HtmlElement::new("span"),
        }
    }

    fn start_link(&mut self, url: String) -> HtmlElement {
        let element = if has_safe_scheme(&url) {
            HtmlElement { href: Some(url.clone()), ..HtmlElement::new("a") }
        } else {
            HtmlElement::new("span")
        };
        self.links.push(OpenLink { url, text: String::new() });
        element
    }

    fn end_element(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::CodeBlock if let Some((code, mut highlighter)) = self.code.take() => {
                self.markup.add_code(&code, highlighter.as_mut());
            }
            // Display a target that is not linkable, such as a project path, as text.
            TagEnd::Link | TagEnd::Image if let Some(OpenLink { url, text }) = self.links.pop() => {
                if text.is_empty() {
                    self.markup.add_text(&url);
                } else if !has_safe_scheme(&url) && !url.is_empty() && text != url {
                    self.markup.add_element(HtmlElement::with_class("span", "address"), &format!(" ({url})"));
                }
                self.append_link_text("image");
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the visible text and the link targets of the rendered `source`.
    fn extract_text_and_links(source: &str) -> (String, Vec<String>) {
        let mut text = String::new();
        let mut links = Vec::new();
        for step in render_markdown(source).0 {
            match step {
                MarkupStep::Text(chunk) => text += &chunk,
                MarkupStep::Open(element) => links.extend(element.href),
                MarkupStep::Close => {}
            }
        }
        (text, links)
    }

    #[test]
    fn preserves_text_of_links_urls_and_images() {
        let python = "https://a.example/__init__.py?q=*x*&y";
        let wiki = "https://a.example/Rust_(language)";
        let cases: [(&str, &str, &[&str]); 11] = [
            ("[the parser](src/parse.rs#L3)", "the parser (src/parse.rs#L3)", &[]),
            ("[`a.rs`](a.rs)", "a.rs", &[]),
            ("![](shot.png) ![a chart](out/c.svg)", "shot.png a chart (out/c.svg)", &[]),
            ("![](https://a.example/p.png)", "https://a.example/p.png", &["https://a.example/p.png"]),
            (&format!("See {python}."), &format!("See {python}."), &[python]),
            (&format!("({wiki})"), &format!("({wiki})"), &[wiki]),
            ("**https://a.example**", "https://a.example", &["https://a.example"]),
            ("<me@a.example>", "me@a.example", &["mailto:me@a.example"]),
            ("`https://a.example` or https://", "https://a.example or https://", &[]),
            ("[https://a.example](https://b.example)", "https://a.example", &["https://b.example"]),
            ("```\nhttps://a.example\n```", "https://a.example\n", &[]),
        ];
        for (source, text, links) in cases {
            assert_eq!(
                extract_text_and_links(source),
                (text.into(), links.iter().map(|link| link.to_string()).collect()),
                "{source}"
            );
        }
    }

    #[test]
    fn limits_nesting_depth_without_losing_text() {
        let steps = render_markdown(&format!("{}deep", "> ".repeat(5000))).0;
        assert_eq!((steps.len(), &steps[MAX_DEPTH]), (2 * MAX_DEPTH + 1, &MarkupStep::Text("deep".into())));
    }
}
