//! One word of a command: its text after quote removal, and which parts are known before execution.

use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use super::limits;
use super::visitor::{ScriptVisitor, build_parser_options};

/// Placeholder in `Word::text` for the result of an expansion.
pub const UNKNOWN: char = '\0';

/// Environment variables that contain no secret. A lowercase name is assumed to be a local shell variable.
const PUBLIC_VARIABLES: [&str; 14] = [
    "HOME",
    "PWD",
    "OLDPWD",
    "PATH",
    "USER",
    "SHELL",
    "TMPDIR",
    "LANG",
    "TERM",
    "OSTYPE",
    "VIRTUAL_ENV",
    "GOPATH",
    "JAVA_HOME",
    "CARGO_HOME",
];

/// A shell word after quote removal.
#[derive(Clone, Debug, Default)]
pub struct Word {
    pub text: String,
    /// Byte offset of the first unquoted `*`, `?`, `[…]` or `{a,b}`.
    wildcard_offset: Option<usize>,
    /// Whether the word has an unquoted expansion, which may split into any number of words.
    pub may_split: bool,
    /// `~` if the word starts with `$HOME`, `.` if it starts with `$PWD`.
    path_prefix: Option<char>,
}

impl Word {
    pub fn from_literal(text: &str) -> Word {
        Word { text: text.into(), ..Word::default() }
    }

    /// Creates a placeholder for any number of words with unknown text.
    pub fn new_unknown() -> Word {
        Word { text: UNKNOWN.into(), may_split: true, ..Word::default() }
    }

    pub fn has_expansion(&self) -> bool {
        self.text.contains(UNKNOWN)
    }

    pub fn has_wildcard(&self) -> bool {
        self.wildcard_offset.is_some()
    }

    /// Returns whether the program receives exactly `text`.
    pub fn is_literal(&self) -> bool {
        !self.has_expansion() && !self.has_wildcard()
    }

    /// Returns the text before the first expansion or wildcard.
    pub fn get_literal_prefix(&self) -> &str {
        let end = self.text.find(UNKNOWN).into_iter().chain(self.wildcard_offset).min();
        &self.text[..end.unwrap_or(self.text.len())]
    }

    /// Returns the word as a path or glob, possibly starting with `~`, or `None` if it has an unknown expansion.
    pub fn to_path(&self) -> Option<String> {
        let path = match self.path_prefix {
            Some(prefix) => format!("{prefix}{}", &self.text[UNKNOWN.len_utf8()..]),
            None => self.text.clone(),
        };
        (!path.contains(UNKNOWN)).then_some(path)
    }

    /// Sets `wildcard_offset` to the first of `unquoted_offsets` that starts a wildcard. An unmatched `[` and an empty
    /// `{}` are not wildcards.
    fn record_wildcard_offset(&mut self, unquoted_offsets: &[usize]) {
        let find_last = |pattern: &str| self.text.rfind(pattern);
        let (bracket, brace, separator) = (find_last("]"), find_last("}"), find_last(",").max(find_last("..")));
        self.wildcard_offset = unquoted_offsets.iter().copied().find(|offset| match self.text.as_bytes()[*offset] {
            b'[' => bracket > Some(*offset),
            b'{' => brace > Some(*offset) && separator > Some(*offset),
            _ => true,
        });
    }
}

impl ScriptVisitor {
    /// Parses `source` into a `Word`, and collects the commands of its substitutions.
    pub(super) fn visit_word(&mut self, source: &str) -> Word {
        if let Some(text) = parse_quoted_here_document(source) {
            return Word::from_literal(text);
        }
        if !source.contains(['$', '`', '"', '\'', '\\', '*', '?', '[', '{']) {
            return Word::from_literal(source);
        }
        if !limits::can_parse_word(source) {
            return self.mark_word_unknown();
        }
        let Ok(pieces) = word::parse(source, &build_parser_options()) else { return self.mark_word_unknown() };
        let mut word = Word::default();
        let mut unquoted_offsets = Vec::new();
        for piece in &pieces {
            if let WordPiece::Text(text) = &piece.piece {
                // The tokenizer and the word parser computed different end positions for a substitution.
                if text.contains([' ', '\t', '\n', ';', '|', '&', '(', ')', '<', '>']) {
                    self.script.is_incomplete = true;
                }
                unquoted_offsets
                    .extend(text.match_indices(['*', '?', '[', '{']).map(|(offset, _)| word.text.len() + offset));
            }
            self.add_word_piece(&mut word, piece, source, false);
        }
        word.record_wildcard_offset(&unquoted_offsets);
        // Bash executes a substitution in an array subscript wherever it evaluates text as a name or as arithmetic.
        if word.text.contains("[$(") || word.text.contains("[`") {
            self.script.is_incomplete = true;
        }
        word
    }

    /// Parses text in which only `$`, backquotes and backslashes are special: a here-document body or arithmetic.
    pub(super) fn visit_expandable_text(&mut self, source: &str) -> Word {
        if !source.contains(['$', '`', '\\']) {
            return Word::from_literal(source);
        }
        if !limits::can_parse_word(source) {
            return self.mark_word_unknown();
        }
        let Ok(pieces) = word::parse_heredoc(source, &build_parser_options()) else { return self.mark_word_unknown() };
        let mut word = Word::default();
        for piece in &pieces {
            self.add_word_piece(&mut word, piece, source, true);
        }
        word
    }

    fn mark_word_unknown(&mut self) -> Word {
        self.script.is_incomplete = true;
        Word::new_unknown()
    }

    fn add_word_piece(&mut self, word: &mut Word, piece: &WordPieceWithSource, source: &str, is_quoted: bool) {
        let source_text = &source[piece.start_index..piece.end_index];
        match &piece.piece {
            WordPiece::Text(text) => {
                // The parser returns an expansion that it cannot parse as literal text.
                let is_expansion = text == "$" && source[piece.end_index..].starts_with(['(', '{', '[']);
                if is_expansion || text.contains('`') || (is_quoted && text.contains("$(")) {
                    self.script.is_incomplete = true;
                }
                return word.text.push_str(text);
            }
            WordPiece::SingleQuotedText(text) => return word.text.push_str(text),
            WordPiece::EscapeSequence(text) => return word.text.push_str(&text[1..]),
            WordPiece::AnsiCQuotedText(text) => return word.text.push_str(&unescape_ansi_c_string(text)),
            WordPiece::TildeExpansion(_) => return word.text.push_str(source_text),
            WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                for piece in inner {
                    self.add_word_piece(word, piece, source, true);
                }
                return;
            }
            WordPiece::ParameterExpansion(_) => self.visit_parameter(word, source_text),
            WordPiece::CommandSubstitution(line) => self.visit_substitution(line),
            WordPiece::BackquotedCommandSubstitution(_) => {
                // Backslashes in backquotes are processed twice, with rules that depend on the enclosing quotes.
                if source_text.contains('\\') {
                    self.script.is_incomplete = true;
                }
                self.visit_substitution(&source_text[1..source_text.len() - 1]);
            }
            WordPiece::ArithmeticExpression(expression) => self.visit_arithmetic(&expression.value),
        }
        word.text.push(UNKNOWN);
        word.may_split |= !is_quoted || source_text.contains('@');
    }

    fn visit_parameter(&mut self, word: &mut Word, source_text: &str) {
        let braced_name = source_text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let name = braced_name.unwrap_or(&source_text[1..]);
        if name.len() > 1 && !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            self.script.has_dynamic_syntax = true;
            // `@P` executes the substitutions in a variable's value, and quoting rules differ inside `${…}`.
            let has_command = name.contains(['(', '`']);
            if name.ends_with("@P") || (has_command && name.contains(['<', '>', '\'', '\\'])) {
                self.script.is_incomplete = true;
            }
            self.visit_expandable_text(name);
        } else if name.contains(char::is_uppercase) && !PUBLIC_VARIABLES.contains(&name) {
            self.script.reads_environment = true;
        }
        if word.text.is_empty() {
            word.path_prefix = [("HOME", '~'), ("PWD", '.')].iter().find(|alias| alias.0 == name).map(|alias| alias.1);
        }
    }

    pub(super) fn visit_arithmetic(&mut self, expression: &str) {
        self.script.has_dynamic_syntax = true;
        // `$((a); (b))` is two subshells, not an arithmetic expression.
        let mut depth = 0;
        for byte in expression.bytes() {
            depth += i32::from(byte == b'(') - i32::from(byte == b')');
            if depth < 0 {
                self.script.is_incomplete = true;
            }
        }
        self.visit_expandable_text(expression);
    }
}

/// Returns the body of `"$(cat <<'TAG' … TAG)"`, the form that models use for commit messages.
fn parse_quoted_here_document(source: &str) -> Option<&str> {
    let (opening, rest) = source.strip_prefix("\"$(cat <<")?.strip_suffix(")\"")?.split_once('\n')?;
    let tag = opening.trim().trim_matches(['\'', '"']);
    let body = rest.trim_end().strip_suffix(tag)?.strip_suffix('\n')?;
    let is_quoted = [format!("'{tag}'"), format!("\"{tag}\"")].iter().any(|quoted| quoted == opening.trim());
    let is_plain_tag = !tag.is_empty() && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_literal_body = is_quoted || (tag == opening.trim() && !body.contains(['$', '`', '\\']));
    let ends_once = !body.lines().any(|line| line == tag) && !limits::may_here_document_end_early(body, tag);
    if is_plain_tag && is_literal_body && ends_once { Some(body.trim_end_matches('\n')) } else { None }
}

/// Decodes the content of `$'…'`. An unsupported escape sequence yields `UNKNOWN`.
fn unescape_ansi_c_string(text: &str) -> String {
    let mut unescaped = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            unescaped.push(character);
            continue;
        }
        match characters.next() {
            Some('n') => unescaped.push('\n'),
            Some('t') => unescaped.push('\t'),
            Some('r') => unescaped.push('\r'),
            Some(quoted @ ('\\' | '\'' | '"')) => unescaped.push(quoted),
            _ => {
                unescaped.push(UNKNOWN);
                break;
            }
        }
    }
    unescaped
}
