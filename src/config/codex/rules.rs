//! Translates the `prefix_rule` calls in Codex's `.rules` files. The files are Starlark programs, which hame does not
//! execute, so only literal arguments are supported.

use std::iter::Peekable;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::config::claude::{iter_strings, list_files_with_extension};
use crate::context::Result;
use crate::os::file;

const MAX_LIST_DEPTH: usize = 4;
/// The maximum number of commands to which the alternatives of one pattern may expand.
const MAX_EXPANSIONS: usize = 1000;

/// The rules of one file, as `bash` rules.
#[derive(Default)]
pub struct CodexRules {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
    /// The number of calls that could not be translated.
    pub skipped_count: usize,
}

#[derive(PartialEq)]
enum Token {
    Identifier(String),
    Text(String),
    Symbol(char),
}

type Tokens = Peekable<std::vec::IntoIter<Token>>;

pub fn list_rule_files(codex_directory: &Path) -> Vec<PathBuf> {
    list_files_with_extension(&codex_directory.join("rules"), "rules")
}

pub fn read_rule_file(path: &Path) -> Result<CodexRules> {
    let mut tokens = tokenize_source(&file::read_text(path)?.unwrap_or_default()).into_iter().peekable();
    let mut rules = CodexRules::default();
    while let Some(token) = tokens.next() {
        let Token::Identifier(name) = token else { continue };
        if !name.ends_with("_rule") || !consume_symbol(&mut tokens, '(') {
            continue;
        }
        let arguments = parse_arguments(&mut tokens).filter(|_| name == "prefix_rule").unwrap_or_default();
        match (expand_pattern(&arguments["pattern"]), arguments["decision"].as_str()) {
            (Some(patterns), Some("forbidden")) => rules.deny.extend(patterns),
            (Some(patterns), Some("prompt")) => rules.ask.extend(patterns),
            (Some(patterns), Some("allow") | None) => {
                rules.allow.extend(patterns.iter().map(|pattern| format!("{pattern} *")));
            }
            _ => rules.skipped_count += 1,
        }
    }
    Ok(rules)
}

/// Returns one rule per combination of the alternatives in `pattern`.
fn expand_pattern(pattern: &Value) -> Option<Vec<String>> {
    let mut commands = vec![String::new()];
    for element in pattern.as_array().filter(|elements| !elements.is_empty())? {
        let words: Vec<_> = iter_strings(element).map(|word| word.replace('*', "\\*")).collect();
        if words.is_empty() || words.len() * commands.len() > MAX_EXPANSIONS {
            return None;
        }
        commands =
            commands.iter().flat_map(|prefix| words.iter().map(move |word| format!("{prefix} {word}"))).collect();
    }
    commands.iter().map(|command| (!command.trim().is_empty()).then(|| format!("bash:{}", command.trim()))).collect()
}

fn consume_symbol(tokens: &mut Tokens, symbol: char) -> bool {
    tokens.next_if_eq(&Token::Symbol(symbol)).is_some()
}

/// Parses the arguments up to the closing parenthesis into an object.
fn parse_arguments(tokens: &mut Tokens) -> Option<Value> {
    let mut positional_names = ["pattern", "decision"].into_iter();
    let mut arguments = Map::new();
    while !consume_symbol(tokens, ')') {
        let name = match tokens.next_if(|token| matches!(token, Token::Identifier(_))) {
            Some(Token::Identifier(name)) => consume_symbol(tokens, '=').then_some(name)?,
            _ => positional_names.next()?.to_owned(),
        };
        arguments.insert(name, parse_literal(tokens, 0)?);
        consume_symbol(tokens, ',');
    }
    Some(arguments.into())
}

fn parse_literal(tokens: &mut Tokens, depth: usize) -> Option<Value> {
    match tokens.next()? {
        Token::Text(text) => Some(text.into()),
        Token::Symbol('[') if depth < MAX_LIST_DEPTH => {
            let mut items = Vec::new();
            while !consume_symbol(tokens, ']') {
                items.push(parse_literal(tokens, depth + 1)?);
                consume_symbol(tokens, ',');
            }
            Some(items.into())
        }
        _ => None,
    }
}

fn tokenize_source(mut source: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let identifier_length = source.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(source.len());
        if first == '#' {
            source = source.split_once('\n').map_or("", |(_, rest)| rest);
        } else if first == '"' || first == '\'' {
            let (text, rest) = split_string_literal(source);
            tokens.push(Token::Text(text));
            source = rest;
        } else if identifier_length > 0 {
            tokens.push(Token::Identifier(source[..identifier_length].into()));
            source = &source[identifier_length..];
        } else {
            tokens.extend((!first.is_whitespace()).then_some(Token::Symbol(first)));
            source = &source[first.len_utf8()..];
        }
    }
    tokens
}

/// Returns the value of the string literal at the start of `source`, and the remaining source.
fn split_string_literal(source: &str) -> (String, &str) {
    let is_triple_quoted = source.starts_with("\"\"\"") || source.starts_with("'''");
    let (delimiter, body) = source.split_at(if is_triple_quoted { 3 } else { 1 });
    let mut text = String::new();
    let mut characters = body.char_indices();
    while let Some((offset, character)) = characters.next() {
        if let Some(rest) = body[offset..].strip_prefix(delimiter) {
            return (text, rest);
        }
        match character {
            '\\' => text.extend(characters.next().map(|(_, escaped)| if escaped == 'n' { '\n' } else { escaped })),
            _ => text.push(character),
        }
    }
    (text, "")
}
