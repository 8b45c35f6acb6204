//! Tokenizes one line of code.

use super::languages::{KeySyntax, Language, StringSyntax, Syntax};
use super::{Token, TokenClass};

/// A construct that is still open at the end of a line.
#[derive(Clone, Copy)]
pub enum OpenConstruct {
    Comment { end: &'static str },
    String(&'static StringSyntax),
    Tag,
}

/// A cursor in a line, with the tokens scanned so far.
pub struct Scanner<'line, 'state> {
    language: &'static Language,
    line: &'line str,
    position: usize,
    unclosed: &'state mut Option<OpenConstruct>,
    tokens: Vec<Token<'line>>,
}

impl<'line, 'state> Scanner<'line, 'state> {
    pub fn new(language: &'static Language, line: &'line str, unclosed: &'state mut Option<OpenConstruct>) -> Self {
        Scanner { language, line, position: 0, unclosed, tokens: Vec::new() }
    }

    pub fn into_tokens(mut self) -> Vec<Token<'line>> {
        while self.position < self.line.len() {
            match (*self.unclosed, self.language.syntax) {
                (Some(OpenConstruct::Comment { end }), _) => self.scan_comment(0, end),
                (Some(OpenConstruct::String(quote)), _) => self.scan_string(0, quote),
                (Some(OpenConstruct::Tag), _) => self.scan_tag_content(),
                (None, Syntax::Code) => self.scan_code(),
                (None, Syntax::Markup) => self.scan_markup(),
                (None, Syntax::Diff) => self.push_token(self.line.len(), classify_diff_line(self.line)),
            }
        }
        self.tokens
    }

    fn get_scanned_text(&self) -> &'line str {
        &self.line[..self.position]
    }

    fn get_remaining_text(&self) -> &'line str {
        &self.line[self.position..]
    }

    /// Emits the next `length` bytes as a token, or extends the previous token if its class equals `class`.
    fn push_token(&mut self, length: usize, class: TokenClass) {
        let end = self.position + length;
        match self.tokens.last_mut() {
            Some(last) if last.class == class => last.text = &self.line[self.position - last.text.len()..end],
            _ => self.tokens.push(Token { text: &self.line[self.position..end], class }),
        }
        self.position = end;
    }

    fn push_plain_character(&mut self) {
        self.push_token(self.get_remaining_text().ceil_char_boundary(1), TokenClass::Plain);
    }

    fn scan_code(&mut self) {
        let rest = self.get_remaining_text();
        let language = self.language;
        if rest.starts_with(' ') {
            self.push_token(get_prefix_length(rest, |c| c == ' '), TokenClass::Plain);
        } else if let Some((start, end)) = language.block_comment
            && rest.starts_with(start)
        {
            self.scan_comment(start.len(), end);
        } else if self.is_at_line_comment() {
            self.push_token(rest.len(), TokenClass::Comment);
        } else if let Some(quote) = language.quotes.iter().find(|quote| self.is_at_string(quote)) {
            self.scan_string(quote.start.len(), quote);
        } else if language.has_dollar_variables && rest.starts_with('$') {
            self.scan_variable();
        } else if rest.starts_with(|c: char| c.is_ascii_digit()) {
            self.scan_number();
        } else if rest.starts_with(is_word_character) || self.is_at_directive() {
            self.scan_word();
        } else {
            self.push_plain_character();
        }
    }

    fn is_at_line_comment(&self) -> bool {
        let Some(marker) =
            self.language.line_comments.iter().find(|marker| self.get_remaining_text().starts_with(**marker))
        else {
            return false;
        };
        // `$#`, `a#b` and `http://` do not start a comment.
        match (*marker, self.get_scanned_text().chars().next_back()) {
            ("#", Some(previous)) => previous.is_whitespace(),
            ("//", Some(previous)) => previous != ':' && previous != '\\',
            _ => true,
        }
    }

    /// Returns whether the cursor is at a preprocessor directive, such as `#include`.
    fn is_at_directive(&self) -> bool {
        self.language.has_directives
            && self.get_remaining_text().starts_with('#')
            && self.get_scanned_text().trim().is_empty()
    }

    fn is_at_string(&self, quote: &StringSyntax) -> bool {
        let Some(content) = self.get_remaining_text().strip_prefix(quote.start) else { return false };
        if quote.is_char_literal {
            // An apostrophe that does not start a character literal is a lifetime or a prime symbol.
            return content.starts_with('\\') || content.chars().nth(1) == Some('\'');
        }
        // An apostrophe inside a word, as in a YAML value, starts a string only after a string prefix, such as Python's
        // `f'…'` and `rb'…'`.
        let word = &self.get_scanned_text()[self.get_scanned_text().trim_end_matches(is_word_character).len()..];
        let is_prefix = word.len() <= 2 && word.chars().all(|c| "bfruBFRUEN".contains(c));
        quote.start != "'" || is_prefix
    }

    /// Scans a block comment up to `end`. `opening_len` is the length of its start marker, or 0 on a continuation line.
    fn scan_comment(&mut self, opening_len: usize, end: &'static str) {
        match self.get_remaining_text()[opening_len..].find(end) {
            Some(offset) => {
                *self.unclosed = None;
                self.push_token(opening_len + offset + end.len(), TokenClass::Comment);
            }
            None => {
                *self.unclosed = Some(OpenConstruct::Comment { end });
                self.push_token(self.get_remaining_text().len(), TokenClass::Comment);
            }
        }
    }

    fn scan_string(&mut self, opening_len: usize, quote: &'static StringSyntax) {
        let rest = self.get_remaining_text();
        match find_string_end(&rest[opening_len..], quote) {
            Some(end) => {
                *self.unclosed = None;
                let is_key = self.is_key(&rest[opening_len + end..]);
                self.push_token(opening_len + end, if is_key { TokenClass::Name } else { TokenClass::String });
            }
            None => {
                *self.unclosed = quote.is_multiline.then_some(OpenConstruct::String(quote));
                self.push_token(rest.len(), TokenClass::String);
            }
        }
    }

    /// Returns whether the token at the cursor, followed by the text `after`, is a key in a data format.
    fn is_key(&self, after: &str) -> bool {
        let starts_line = || self.get_scanned_text().trim_start_matches([' ', '\t', '-']).is_empty();
        match self.language.keys {
            KeySyntax::None => false,
            KeySyntax::BeforeAnyColon => after.trim_start().starts_with(':'),
            KeySyntax::FirstBefore(separator) => after.trim_start().starts_with(separator) && starts_line(),
        }
    }

    fn scan_variable(&mut self) {
        let name = &self.get_remaining_text()[1..];
        let length = match name.find('}') {
            Some(end) if name.starts_with('{') => end + 1,
            _ => get_prefix_length(name, is_word_character),
        };
        self.push_token(1 + length, if length > 0 { TokenClass::Name } else { TokenClass::Plain });
    }

    fn scan_number(&mut self) {
        let rest = self.get_remaining_text();
        let mut length = get_prefix_length(rest, is_word_character);
        // The dots in `1..n` and `1.max(2)` are not part of the number.
        while let Some(fraction) = rest[length..].strip_prefix('.')
            && fraction.starts_with(|c: char| c.is_ascii_digit())
        {
            length += 1 + get_prefix_length(fraction, is_word_character);
        }
        self.push_token(length, TokenClass::Constant);
    }

    fn scan_word(&mut self) {
        let rest = self.get_remaining_text();
        let first = rest.ceil_char_boundary(1);
        let punctuation = self.language.identifier_punctuation;
        let length = first + get_prefix_length(&rest[first..], |c| is_word_character(c) || punctuation.contains(c));
        let (word, after) = rest.split_at(length);
        let is_member = self.get_scanned_text().ends_with('.') && !self.get_scanned_text().ends_with("..");
        let class = if self.is_key(after) {
            TokenClass::Name
        } else if word.starts_with('#') || (!is_member && self.language.has_keyword(word)) {
            TokenClass::Keyword
        } else if !is_member && is_constant(word) {
            TokenClass::Constant
        } else if self.language.has_type(word) {
            TokenClass::Name
        } else if after.starts_with('(') || after.starts_with("!(") {
            TokenClass::Function
        } else {
            TokenClass::Plain
        };
        self.push_token(length, class);
    }

    fn scan_markup(&mut self) {
        let rest = self.get_remaining_text();
        let name = rest.strip_prefix('<').map_or("", |tag| tag.trim_start_matches(['/', '!', '?']));
        if rest.starts_with("<!--") {
            self.scan_comment(4, "-->");
        } else if name.starts_with(char::is_alphabetic) {
            self.push_token(rest.len() - name.len(), TokenClass::Plain);
            self.push_token(get_prefix_length(name, is_markup_name_character), TokenClass::Keyword);
            *self.unclosed = Some(OpenConstruct::Tag);
        } else {
            self.push_plain_character();
        }
    }

    fn scan_tag_content(&mut self) {
        let rest = self.get_remaining_text();
        if rest.starts_with(['"', '\'']) {
            let length = rest[1..].find(&rest[..1]).map_or(rest.len(), |end| end + 2);
            self.push_token(length, TokenClass::String);
        } else if rest.starts_with(is_markup_name_character) {
            self.push_token(get_prefix_length(rest, is_markup_name_character), TokenClass::Name);
        } else {
            if rest.starts_with('>') {
                *self.unclosed = None;
            }
            self.push_plain_character();
        }
    }
}

/// Returns the offset in `content` just past the closing delimiter, or `None` if the string is unterminated.
fn find_string_end(content: &str, quote: &StringSyntax) -> Option<usize> {
    let bytes = content.as_bytes();
    let mut offset = 0;
    while offset < bytes.len() {
        if bytes[offset..].starts_with(quote.end.as_bytes()) {
            return Some(offset + quote.end.len());
        }
        offset += if quote.has_escapes && bytes[offset] == b'\\' { 2 } else { 1 };
    }
    None
}

fn classify_diff_line(line: &str) -> TokenClass {
    if ["+++ ", "--- ", "diff ", "index "].iter().any(|start| line.starts_with(start)) {
        return TokenClass::Comment;
    }
    match line.as_bytes().first() {
        Some(b'+') => TokenClass::Added,
        Some(b'-') => TokenClass::Removed,
        Some(b'@') => TokenClass::Name,
        _ => TokenClass::Plain,
    }
}

fn is_constant(word: &str) -> bool {
    matches!(word, "true" | "false" | "null" | "nil" | "True" | "False" | "None" | "TRUE" | "FALSE" | "NULL")
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn is_markup_name_character(c: char) -> bool {
    is_word_character(c) || matches!(c, '-' | ':' | '.')
}

fn get_prefix_length(text: &str, predicate: impl Fn(char) -> bool) -> usize {
    text.len() - text.trim_start_matches(predicate).len()
}
