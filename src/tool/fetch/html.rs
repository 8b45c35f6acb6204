//! Converts HTML to Markdown in a single pass, separating the main content from navigation.

use html5gum::emitters::callback::{CallbackEmitter, CallbackEvent};
use html5gum::{Span, Tokenizer};

use super::WebPage;
use super::markdown::MarkdownWriter;
use super::tag::{PageRegion, Tag, classify_region, detect_code_language};
use super::url::PageUrl;
use crate::context::Result;
use crate::os;

/// The maximum element nesting depth. Only the text of deeper elements is converted.
const MAX_DEPTH: usize = 200;
const MAX_MARGIN: usize = 40;
/// The total link size in bytes after which relative links are no longer resolved. Limits the output size, because each
/// resolved link repeats the page URL.
const MAX_LINK_BYTES: usize = 16 << 20;
/// Temporarily marks the position of the element that the URL fragment identifies.
const FRAGMENT_MARKER: &str = "\0";
const HEADINGS: [&str; 6] = ["# ", "## ", "### ", "#### ", "##### ", "###### "];
const VOID_ELEMENTS: [&str; 13] =
    ["area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"];

/// An element on the stack of open elements.
struct OpenElement {
    name: String,
    role: ElementRole,
    /// The region and margin length to restore when the element closes.
    outer_region: PageRegion,
    outer_margin: usize,
}

/// An element's rendering role, with the state required to close the element.
enum ElementRole {
    Plain,
    Hidden,
    Title,
    /// A block element; contains the number of newlines before and after the block.
    Block(usize),
    Heading,
    /// Inline text between delimiters; contains the closing delimiter.
    Delimited(String),
    /// A link to a fragment of this page.
    LocalLink,
    /// A list element; contains the last item number if the list is ordered.
    List(Option<usize>),
    Item,
    CodeBlock,
    Row {
        cells: usize,
        is_header: bool,
    },
    Cell,
}

/// The state of one conversion.
struct HtmlConverter<'a> {
    url: &'a PageUrl,
    writer: MarkdownWriter,
    open_elements: Vec<OpenElement>,
    region: PageRegion,
    finished_regions: Vec<(PageRegion, String)>,
    title: String,
    /// The text of the open `<pre>` element.
    code: Option<String>,
    language: String,
    link_bytes: usize,
    has_fragment_at_start: bool,
}

pub(super) fn convert_html_to_markdown(html: &str, url: &PageUrl) -> Result<WebPage> {
    let mut converter = HtmlConverter {
        url,
        writer: MarkdownWriter::default(),
        open_elements: Vec::new(),
        region: PageRegion::Body,
        finished_regions: Vec::new(),
        title: String::new(),
        code: None,
        language: String::new(),
        link_bytes: 0,
        has_fragment_at_start: false,
    };
    let mut tag = Tag::default();
    let mut emitter = CallbackEmitter::new(|event: CallbackEvent<'_>, _: Span<()>| {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        match event {
            CallbackEvent::OpenStartTag { name } => tag = Tag { name: text(name), attributes: Vec::new() },
            CallbackEvent::AttributeName { name } => tag.attributes.push((text(name), String::new())),
            CallbackEvent::AttributeValue { value } => tag.attributes.last_mut()?.1 = text(value),
            CallbackEvent::CloseStartTag { self_closing } => converter.handle_start_tag(&tag, self_closing),
            CallbackEvent::EndTag { name } => converter.handle_end_tag(&String::from_utf8_lossy(name)),
            CallbackEvent::String { value } => {
                converter.handle_text(&String::from_utf8_lossy(value).replace(FRAGMENT_MARKER, ""))
            }
            _ => {}
        }
        os::check_cancellation().err()
    });
    emitter.naively_switch_states(true);
    let interrupted = Tokenizer::new_with_emitter(html, emitter).flatten().next();
    interrupted.map_or_else(|| Ok(converter.finish_conversion()), Err)
}

impl HtmlConverter<'_> {
    fn handle_start_tag(&mut self, tag: &Tag, is_self_closing: bool) {
        self.close_implied_elements(&tag.name);
        if self.is_inside_element(|role| matches!(role, ElementRole::Hidden)) {
            return;
        }
        let id = if tag.name == "a" {
            tag.get_attribute("id").or(tag.get_attribute("name"))
        } else {
            tag.get_attribute("id")
        };
        if id.is_some() && id == self.url.fragment.as_deref() {
            self.has_fragment_at_start = !self.writer.insert_marker(FRAGMENT_MARKER);
        }
        if let Some(language) = detect_code_language(tag) {
            self.language = language.into();
        }
        if is_self_closing || VOID_ELEMENTS.contains(&tag.name.as_str()) {
            return self.write_void_element(tag);
        }
        if self.open_elements.len() < MAX_DEPTH {
            let (outer_region, outer_margin) = (self.region, self.writer.margin.len());
            self.enter_region(classify_region(tag, self.region));
            let role = self.begin_element(tag);
            self.open_elements.push(OpenElement { name: tag.name.clone(), role, outer_region, outer_margin });
        }
    }

    /// Closes the previous item, cell, row or paragraph if the start tag `name` implies its end tag.
    fn close_implied_elements(&mut self, name: &str) {
        let (siblings, parents): (&[&str], &[&str]) = match name {
            "li" => (&["li"], &["ul", "ol"]),
            "dt" | "dd" => (&["dt", "dd"], &["dl"]),
            "td" | "th" => (&["td", "th"], &["table"]),
            "tr" => (&["tr"], &["table"]),
            "p" => (&["p"], &["td", "th", "li", "blockquote", "div"]),
            _ => return,
        };
        let is_one_of = |names: &[&str], element: &OpenElement| names.contains(&element.name.as_str());
        let nearest =
            self.open_elements.iter().rposition(|element| is_one_of(siblings, element) || is_one_of(parents, element));
        if let Some(depth) = nearest.filter(|depth| is_one_of(siblings, &self.open_elements[*depth])) {
            self.close_elements_to_depth(depth);
        }
    }

    fn write_void_element(&mut self, tag: &Tag) {
        match (tag.name.as_str(), &mut self.code) {
            ("br", Some(code)) => code.push('\n'),
            ("br", None) => self.request_newlines(1),
            ("hr", None) => self.request_newlines(2),
            ("img", None) => {
                let source = tag.get_attribute("src").filter(|source| !source.starts_with("data:"));
                if let (Some(description), Some(source)) =
                    (tag.get_attribute("alt").filter(|alt| !alt.is_empty()), source)
                {
                    let image = format!("![{description}]({})", self.resolve_link(source));
                    self.writer.write_words(&image);
                }
            }
            _ => {}
        }
    }

    /// Writes the opening Markdown of `tag` and returns the element's role.
    fn begin_element(&mut self, tag: &Tag) -> ElementRole {
        let is_in_code = self.code.is_some() || self.open_elements.iter().any(|element| element.name == "code");
        match tag.name.as_str() {
            "script" | "style" | "svg" | "template" | "noscript" | "iframe" | "select" => ElementRole::Hidden,
            "title" => ElementRole::Title,
            "div" if self.code.is_some() => ElementRole::Block(1),
            _ if self.code.is_some() => ElementRole::Plain,
            "pre" => {
                self.code = Some(String::new());
                ElementRole::CodeBlock
            }
            "a" if !is_in_code => self.begin_link(tag.get_attribute("href").unwrap_or_default()),
            "code" | "kbd" | "samp" | "tt" if !is_in_code => self.begin_delimited_element("`", "`"),
            "strong" | "b" if !is_in_code => self.begin_delimited_element("**", "**"),
            "em" | "i" if !is_in_code => self.begin_delimited_element("*", "*"),
            "del" | "s" => self.begin_delimited_element("~~", "~~"),
            "sup" => self.begin_delimited_element("^", ""),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                self.request_newlines(2);
                self.writer.open_delimiter(HEADINGS[usize::from(tag.name.as_bytes()[1] - b'1')]);
                ElementRole::Heading
            }
            "ul" | "ol" => {
                self.request_newlines(if self.writer.margin.is_empty() { 2 } else { 1 });
                let first = tag.get_attribute("start").and_then(|start| start.parse::<u32>().ok()).unwrap_or(1);
                ElementRole::List(if tag.name == "ol" { Some(first.saturating_sub(1) as usize) } else { None })
            }
            "li" if !self.is_in_cell() && self.writer.margin.len() < MAX_MARGIN => self.begin_list_item(),
            "blockquote" if self.writer.margin.len() < MAX_MARGIN => {
                self.writer.margin += "> ";
                self.begin_block(2)
            }
            "tr" if !self.is_in_cell() => {
                let is_header = !self.writer.is_after_row();
                self.writer.request_newlines(1);
                ElementRole::Row { cells: 0, is_header }
            }
            "td" | "th" => self.begin_cell(),
            "p" | "table" | "dl" | "section" | "article" | "figure" | "details" | "form" => self.begin_block(2),
            "div" | "li" | "tr" | "dt" | "dd" | "summary" | "caption" | "figcaption" | "header" | "footer" | "nav"
            | "aside" | "main" | "button" => self.begin_block(1),
            _ => ElementRole::Plain,
        }
    }

    fn begin_block(&mut self, newline_count: usize) -> ElementRole {
        self.request_newlines(newline_count);
        ElementRole::Block(newline_count)
    }

    fn begin_delimited_element(&mut self, opening: &'static str, closing: &str) -> ElementRole {
        self.writer.open_delimiter(opening);
        ElementRole::Delimited(closing.into())
    }

    fn begin_link(&mut self, target: &str) -> ElementRole {
        if target.is_empty() || target.starts_with('#') || target.starts_with("javascript:") {
            return ElementRole::LocalLink;
        }
        let closing = format!("]({})", self.resolve_link(target));
        self.begin_delimited_element("[", &closing)
    }

    fn resolve_link(&mut self, target: &str) -> String {
        let link = if self.link_bytes < MAX_LINK_BYTES { self.url.resolve_reference(target) } else { target.into() };
        self.link_bytes += link.len();
        link
    }

    fn begin_list_item(&mut self) -> ElementRole {
        let list = self
            .open_elements
            .iter_mut()
            .rev()
            .map(|element| &mut element.role)
            .find(|role| matches!(role, ElementRole::List(_)));
        match list {
            Some(ElementRole::List(Some(number))) => {
                *number += 1;
                self.writer.start_list_item(&format!("{number}. "));
            }
            _ => self.writer.start_list_item("- "),
        }
        ElementRole::Item
    }

    fn begin_cell(&mut self) -> ElementRole {
        if let Some(OpenElement { role: ElementRole::Row { cells, .. }, .. }) = self.open_elements.last_mut() {
            *cells += 1;
            self.writer.request_space();
            self.writer.write_verbatim("|");
        }
        self.writer.request_space();
        ElementRole::Cell
    }

    fn handle_text(&mut self, text: &str) {
        let is_permalink = matches!(text.trim(), "¶" | "#" | "§" | "🔗" | "\u{200b}");
        if self.is_inside_element(|role| {
            matches!(role, ElementRole::Hidden) || (is_permalink && matches!(role, ElementRole::LocalLink))
        }) {
            return;
        }
        match (self.open_elements.last().map(|element| &element.role), &mut self.code) {
            (Some(ElementRole::Title), _) => self.title += text,
            (_, Some(code)) => code.push_str(text),
            _ => self.writer.write_words(text),
        }
    }

    fn handle_end_tag(&mut self, name: &str) {
        let Some(depth) = self.open_elements.iter().rposition(|element| element.name == name) else { return };
        // Tags inside a hidden element are not tracked, so only the hidden element's own end tag closes that element.
        if !self.open_elements[depth + 1..].iter().any(|element| matches!(element.role, ElementRole::Hidden)) {
            self.close_elements_to_depth(depth);
        }
    }

    fn close_elements_to_depth(&mut self, depth: usize) {
        while self.open_elements.len() > depth
            && let Some(element) = self.open_elements.pop()
        {
            self.finish_element(element.role);
            self.writer.margin.truncate(element.outer_margin);
            self.enter_region(element.outer_region);
        }
    }

    /// Writes the closing Markdown for `role`.
    fn finish_element(&mut self, role: ElementRole) {
        match role {
            ElementRole::Plain
            | ElementRole::Hidden
            | ElementRole::Title
            | ElementRole::LocalLink
            | ElementRole::Cell
            | ElementRole::Row { cells: 0, .. } => {}
            ElementRole::Block(newline_count) => self.request_newlines(newline_count),
            ElementRole::Heading => {
                self.writer.close_delimiter("");
                self.request_newlines(2);
            }
            ElementRole::Delimited(closing) => self.writer.close_delimiter(&closing),
            ElementRole::List(_) => self.request_newlines(if self.writer.margin.is_empty() { 2 } else { 1 }),
            ElementRole::Item => self.writer.end_list_item(),
            ElementRole::CodeBlock => {
                let code = self.code.take().unwrap_or_default();
                self.writer.write_code_block(&std::mem::take(&mut self.language), &code);
            }
            ElementRole::Row { cells, is_header } => {
                self.writer.write_words(" |");
                if is_header {
                    self.writer.request_newlines(1);
                    self.writer.write_verbatim(&("|---".repeat(cells) + "|"));
                }
                self.writer.request_newlines(1);
            }
        }
    }

    /// Requests `count` newlines, or a space inside a table cell, which must stay on one line.
    fn request_newlines(&mut self, count: usize) {
        match &mut self.code {
            Some(code) if code.ends_with('\n') => {}
            Some(code) => code.push('\n'),
            None => {
                if self.is_in_cell() {
                    self.writer.request_space();
                } else {
                    self.writer.request_newlines(count);
                }
            }
        }
    }

    fn is_in_cell(&self) -> bool {
        self.is_inside_element(|role| matches!(role, ElementRole::Cell))
    }

    fn is_inside_element(&self, predicate: impl Fn(&ElementRole) -> bool) -> bool {
        self.open_elements.iter().any(|element| predicate(&element.role))
    }

    fn enter_region(&mut self, region: PageRegion) {
        if region != self.region {
            self.finished_regions.push((self.region, self.writer.take_text()));
            self.region = region;
        }
    }

    fn finish_conversion(mut self) -> WebPage {
        self.close_elements_to_depth(0);
        self.finished_regions.push((self.region, self.writer.take_text()));
        self.finished_regions.retain(|(_, text)| !text.is_empty());
        let has_region = |expected: PageRegion| self.finished_regions.iter().any(|(region, _)| *region == expected);
        let content_region = [PageRegion::Main, PageRegion::Body]
            .into_iter()
            .find(|region| has_region(*region))
            .unwrap_or(PageRegion::Navigation);
        let join_regions = |is_content: bool| -> String {
            let regions = self.finished_regions.iter().filter(|(region, _)| (*region == content_region) == is_content);
            regions.flat_map(|(_, text)| [text.as_str(), "\n\n"]).collect()
        };
        let mut content = join_regions(true);
        if !content.is_empty() && !self.title.trim().is_empty() {
            content
                .insert_str(0, &format!("Title: {}\n\n", self.title.split_whitespace().collect::<Vec<_>>().join(" ")));
        }
        let target = content.find(FRAGMENT_MARKER).or(self.has_fragment_at_start.then_some(0));
        let content = content.replace(FRAGMENT_MARKER, "");
        WebPage {
            content_end: content.len(),
            text: content + &join_regions(false).replace(FRAGMENT_MARKER, ""),
            fragment_offset: target,
        }
    }
}
