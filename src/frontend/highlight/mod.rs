//! Tokenizes code line by line, so that streamed code can be highlighted incrementally.
//!
//! The table-driven lexer recognizes comments, strings and keywords, and never modifies the text.

mod languages;
mod scanner;
#[cfg(test)]
mod tests;

use languages::{LANGUAGES, Language};
use scanner::{OpenConstruct, Scanner};

/// The maximum length of a highlighted line, in bytes. Longer lines are assumed to be generated or minified.
pub const MAX_LINE_BYTES: usize = 4096;

/// The highlighting class of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenClass {
    Plain,
    Comment,
    String,
    /// A number, or a literal such as `true`.
    Constant,
    Keyword,
    /// A type, a tag's attribute, a key in a data file or a shell variable.
    Name,
    /// A function name in a call or a definition.
    Function,
    /// An added line of a diff.
    Added,
    Removed,
}

impl TokenClass {
    /// Returns the lowercase name, which is also the CSS class.
    #[cfg(any(feature = "web", test))]
    pub fn name(self) -> &'static str {
        match self {
            TokenClass::Plain => "plain",
            TokenClass::Comment => "comment",
            TokenClass::String => "string",
            TokenClass::Constant => "constant",
            TokenClass::Keyword => "keyword",
            TokenClass::Name => "name",
            TokenClass::Function => "function",
            TokenClass::Added => "added",
            TokenClass::Removed => "removed",
        }
    }
}

/// A span of a line. Concatenating a line's tokens reproduces the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub text: &'a str,
    pub class: TokenClass,
}

/// A stateful tokenizer for one code block, which must receive the lines in order from the first. Use a clone to
/// tokenize an incomplete line.
#[derive(Clone)]
pub struct Highlighter {
    language: &'static Language,
    /// The comment, string or tag left open by the previous line.
    unclosed: Option<OpenConstruct>,
}

impl Highlighter {
    /// Creates a highlighter from a code fence's `info` string, such as `rust`, `py title="a"` or `src/main.go`.
    pub fn for_fence(info: &str) -> Option<Highlighter> {
        let mut words = info.split([' ', '\t', ',', ':', '{', '}']);
        Highlighter::for_path(words.find(|word| !word.is_empty())?)
    }

    /// Creates a highlighter from the extension of `path`, or from a file name such as `Makefile`.
    pub fn for_path(path: &str) -> Option<Highlighter> {
        let name = path.rsplit(['/', '.']).next()?;
        let language = LANGUAGES.iter().find(|language| language.has_name(name))?;
        Some(Highlighter { language, unclosed: None })
    }

    /// Tokenizes the next `line`, given without its line ending. Adjacent tokens have different classes.
    pub fn tokenize_line<'a>(&mut self, line: &'a str) -> Vec<Token<'a>> {
        if line.len() > MAX_LINE_BYTES {
            return vec![Token { text: line, class: TokenClass::Plain }];
        }
        Scanner::new(self.language, line, &mut self.unclosed).into_tokens()
    }
}
