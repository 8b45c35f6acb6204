//! Renders the body of a prompt or skill: substitutes arguments and variables, and extracts inline commands.

use std::path::Path;

use crate::context::{Error, Result};

const MAX_COMMANDS: usize = 50;
const MAX_RENDERED_BYTES: usize = 16 << 20;

/// A template body after placeholder substitution.
pub struct RenderedTemplate {
    pub text: String,
    /// The commands written as `` !`command` ``. Each command also remains in `text`, and the caller appends its
    /// output.
    pub commands: Vec<String>,
    pub(super) has_substituted_arguments: bool,
}

/// The values of the placeholders.
pub(super) struct TemplateValues<'a> {
    pub arguments: &'a str,
    /// The argument names for `$name` placeholders, in positional order.
    pub names: &'a [String],
    /// The directory that contains the definition file.
    pub directory: Option<&'a Path>,
    pub project_root: &'a Path,
}

/// Renders `body` with `values`. Commands are extracted before substitution, so an argument cannot inject one.
pub(super) fn render_template(body: &str, values: &TemplateValues) -> Result<RenderedTemplate> {
    let mut renderer = TemplateRenderer::new(body, values);
    let mut text = String::new();
    let mut commands = Vec::new();
    let mut rest = body;
    while let Some((before, command, after)) = find_next_command(rest) {
        if commands.len() == MAX_COMMANDS {
            return Err(Error::usage(format!("it has over {MAX_COMMANDS} commands to run; put them in a script")));
        }
        let command = renderer.substitute_placeholders(command.trim(), Some(QuoteState::None))?;
        text += &renderer.substitute_placeholders(before, None)?;
        text += &format!("!`{command}`");
        commands.push(command);
        rest = after;
    }
    text += &renderer.substitute_placeholders(rest, None)?;
    Ok(RenderedTemplate { text, commands, has_substituted_arguments: renderer.has_substituted_arguments })
}

/// Splits `text` into the part before the first command, the command, and the remainder. A command is `` !`line` `` at
/// the start of a word, or a fenced code block with the language `!`.
fn find_next_command(text: &str) -> Option<(&str, &str, &str)> {
    for (offset, _) in text.match_indices('!') {
        let (before, after) = (&text[..offset], &text[offset + 1..]);
        if let Some(before) = before.strip_suffix("```")
            && let Some(block) = after.trim_start_matches([' ', '\t']).strip_prefix('\n')
        {
            let (command, after) = block.split_once("```")?;
            return Some((before, command, after));
        }
        if before.chars().next_back().is_none_or(char::is_whitespace)
            && let Some((command, after)) = after.strip_prefix('`').and_then(|rest| rest.split_once('`'))
            && !command.trim().is_empty()
            && !command.contains('\n')
        {
            return Some((before, command, after));
        }
    }
    None
}

/// The shell quoting state at a position in a command.
#[derive(Clone, Copy, PartialEq)]
enum QuoteState {
    None,
    Single,
    Double,
}

impl QuoteState {
    fn advance_quote_state(mut self, shell_text: &str) -> QuoteState {
        let mut chars = shell_text.chars();
        while let Some(c) = chars.next() {
            match (self, c) {
                (QuoteState::None | QuoteState::Double, '\\') => {
                    chars.next();
                }
                (QuoteState::None, '\'') => self = QuoteState::Single,
                (QuoteState::None, '"') => self = QuoteState::Double,
                (QuoteState::Single, '\'') | (QuoteState::Double, '"') => self = QuoteState::None,
                _ => {}
            }
        }
        self
    }

    /// Escapes `words` for this quoting state, so that the shell parses each word as a literal.
    fn escape_words(self, words: &[String]) -> String {
        let quote = |word: &String| shlex::try_quote(word).unwrap_or_default().into_owned();
        let quoted: Vec<_> = words.iter().map(quote).collect();
        let text = words.join(" ");
        match self {
            QuoteState::None => quoted.join(" "),
            QuoteState::Single => text.replace('\'', r"'\''"),
            QuoteState::Double => {
                text.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$").replace('`', r"\`")
            }
        }
    }
}

/// A parsed `$` placeholder.
enum Placeholder {
    AllArguments,
    Argument(String),
    Directory(String),
}

/// The substitution state for one template body.
struct TemplateRenderer<'a> {
    values: &'a TemplateValues<'a>,
    words: Vec<String>,
    /// The index of the first positional argument: 0, as in Claude Code, if the body uses `$0` or `$ARGUMENTS[`;
    /// otherwise 1.
    first_index: usize,
    has_substituted_arguments: bool,
    substituted_bytes: usize,
}

impl<'a> TemplateRenderer<'a> {
    fn new(body: &str, values: &'a TemplateValues<'a>) -> TemplateRenderer<'a> {
        let arguments = values.arguments;
        // Replace `#` with NUL, because `shlex` would parse `#123` as a comment.
        let words = match shlex::split(&arguments.replace('#', "\0")) {
            Some(words) => words.iter().map(|word| word.replace('\0', "#")).collect(),
            None => arguments.split_whitespace().map(String::from).collect(),
        };
        let has_zero = body.split('$').skip(1).any(|after| parse_positional_index(after) == Some(0));
        let first_index = if has_zero || body.contains("$ARGUMENTS[") { 0 } else { 1 };
        TemplateRenderer { values, words, first_index, has_substituted_arguments: false, substituted_bytes: 0 }
    }

    /// Substitutes the placeholders in `text`. `quotes` is the initial state for a command, and `None` for prose.
    fn substitute_placeholders(&mut self, text: &str, mut quotes: Option<QuoteState>) -> Result<String> {
        let mut output = String::new();
        // The byte offset in `text` of the first byte not yet copied to `output`.
        let mut copied_until = 0;
        for (offset, _) in text.match_indices('$') {
            let Some((placeholder, length)) = self.parse_placeholder(&text[offset + 1..]) else { continue };
            let before = &text[copied_until..offset];
            if quotes.is_some() && before.ends_with('\\') {
                continue;
            }
            quotes = quotes.map(|quotes| quotes.advance_quote_state(before));
            self.has_substituted_arguments |= !matches!(placeholder, Placeholder::Directory(_));
            let value = match (placeholder, quotes) {
                (Placeholder::AllArguments, None) => self.values.arguments.to_owned(),
                (Placeholder::AllArguments, Some(quotes)) => quotes.escape_words(&self.words),
                (Placeholder::Argument(word) | Placeholder::Directory(word), None) => word,
                (Placeholder::Argument(word) | Placeholder::Directory(word), Some(quotes)) => {
                    quotes.escape_words(&[word])
                }
            };
            self.substituted_bytes += value.len();
            if self.substituted_bytes > MAX_RENDERED_BYTES {
                return Err(Error::usage(format!("with its arguments it is over {} MiB", MAX_RENDERED_BYTES >> 20)));
            }
            output += before;
            output += &value;
            copied_until = offset + 1 + length;
        }
        Ok(output + &text[copied_until..])
    }

    /// Parses the placeholder at the start of `text`, which follows a `$`. Returns the placeholder and its length in
    /// bytes, or `None` for literal text such as awk's `$2`.
    fn parse_placeholder(&self, text: &str) -> Option<(Placeholder, usize)> {
        let get_argument = |index: usize| self.words.get(index).cloned().map(Placeholder::Argument);
        if let Some(number) = parse_positional_index(text) {
            return Some((get_argument(number.checked_sub(self.first_index)?)?, 1));
        }
        if let Some(rest) = text.strip_prefix("ARGUMENTS[") {
            let digits = take_prefix(rest, |c| c.is_ascii_digit());
            if rest[digits.len()..].starts_with(']') {
                return Some((get_argument(digits.parse().ok()?)?, "ARGUMENTS[]".len() + digits.len()));
            }
        }
        let is_braced = text.starts_with('{');
        let name = take_prefix(&text[usize::from(is_braced)..], |c| c.is_ascii_alphanumeric() || c == '_');
        if is_braced && !text[1 + name.len()..].starts_with('}') {
            return None;
        }
        let placeholder = match self.values.names.iter().position(|argument_name| argument_name == name) {
            Some(index) => get_argument(index).unwrap_or(Placeholder::Argument(String::new())),
            None if name == "ARGUMENTS" => Placeholder::AllArguments,
            None => Placeholder::Directory(self.resolve_directory_variable(name)?.to_string_lossy().into_owned()),
        };
        Some((placeholder, name.len() + if is_braced { 2 } else { 0 }))
    }

    fn resolve_directory_variable(&self, variable: &str) -> Option<&Path> {
        match variable {
            "HAME_SKILL_DIR" | "CLAUDE_SKILL_DIR" => self.values.directory,
            "HAME_PROJECT_DIR" | "CLAUDE_PROJECT_DIR" => Some(self.values.project_root),
            "CLAUDE_PLUGIN_ROOT" => {
                let is_plugin_subdirectory =
                    |directory: &&Path| ["skills", "commands", "agents"].iter().any(|name| directory.ends_with(name));
                self.values.directory?.ancestors().find(is_plugin_subdirectory)?.parent()
            }
            _ => None,
        }
    }
}

fn take_prefix(text: &str, predicate: impl Fn(char) -> bool) -> &str {
    &text[..text.find(|c| !predicate(c)).unwrap_or(text.len())]
}

/// Parses a single leading digit. Returns `None` for prices such as `$20` and `$0.50`.
fn parse_positional_index(text: &str) -> Option<usize> {
    match text.as_bytes() {
        [_, b'0'..=b'9', ..] | [_, b'.' | b',', b'0'..=b'9', ..] => None,
        [digit @ b'0'..=b'9', ..] => Some(usize::from(digit - b'0')),
        _ => None,
    }
}
