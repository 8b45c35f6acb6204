//! DOM construction steps: the wire format for Markdown and highlighted code, so that the page never parses markup.

use serde::Serialize;

use crate::frontend::highlight::{Highlighter, TokenClass};

/// Serialized as a string (text), an object (open element) or `null` (close element).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum MarkupStep {
    Text(String),
    Open(HtmlElement),
    Close,
}

/// An HTML element and its attributes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HtmlElement {
    pub tag: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub href: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<&'static str>,
    /// The syntax token class, which selects the color.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<&'static str>,
}

impl HtmlElement {
    pub fn new(tag: &'static str) -> HtmlElement {
        HtmlElement { tag, ..HtmlElement::default() }
    }

    pub fn with_class(tag: &'static str, class: &'static str) -> HtmlElement {
        HtmlElement { class: Some(class), ..HtmlElement::new(tag) }
    }
}

/// A sequence of DOM construction steps.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Markup(pub Vec<MarkupStep>);

impl Markup {
    /// Highlights `code`, continuing from the current state of `highlighter`.
    pub fn from_code(code: &str, highlighter: Option<&mut Highlighter>) -> Markup {
        let mut markup = Markup::default();
        markup.add_code(code, highlighter);
        markup
    }

    pub fn add_text(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(MarkupStep::Text(existing_text)) => existing_text.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(MarkupStep::Text(text.into())),
        }
    }

    pub fn add_element(&mut self, element: HtmlElement, text: &str) {
        self.0.push(MarkupStep::Open(element));
        self.add_text(text);
        self.0.push(MarkupStep::Close);
    }

    pub fn add_code(&mut self, code: &str, highlighter: Option<&mut Highlighter>) {
        let Some(highlighter) = highlighter else { return self.add_text(code) };
        for (index, line) in code.split('\n').enumerate() {
            if index > 0 {
                self.add_text("\n");
            }
            for token in highlighter.tokenize_line(line) {
                match token.class {
                    TokenClass::Plain => self.add_text(token.text),
                    class => {
                        self.add_element(
                            HtmlElement { token: Some(class.name()), ..HtmlElement::new("span") },
                            token.text,
                        );
                    }
                }
            }
        }
    }
}
