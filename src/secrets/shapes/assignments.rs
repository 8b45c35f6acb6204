//! Recognizes a value that is assigned to a secret's name, and the password of a URL.
//!
//! Source code assigns variables, examples and test vectors to such names, so a value must look generated unless its
//! context is a connection string or a line of a dotenv file.

use std::ops::Range;

use crate::secrets::names::{self, NameClass};
use crate::secrets::values::{self, count_leading, count_trailing, is_word_byte};

const MAX_NAME_LENGTH: usize = 64;
const MAX_VALUE_LENGTH: usize = 2048;
/// The minimum length of a generated password. Other secrets require `values::MIN_TOKEN_LENGTH`.
const MIN_PASSWORD_LENGTH: usize = 12;
/// The last two letters of the words that can end a secret's name. Most names are rejected by this test alone.
const NAME_ENDINGS: [&[u8; 2]; 11] = [b"rd", b"wd", b"pw", b"ss", b"se", b"et", b"en", b"ey", b"on", b"th", b"ig"];
const PASSWORD_WORDS: [&str; 6] = ["password", "passwd", "pwd", "pw", "pass", "passphrase"];
/// Words that make a following `token` a credential, as opposed to a pagination cursor or a lexer's token.
const TOKEN_QUALIFIERS: [&str; 9] = ["access", "api", "auth", "bearer", "bot", "oauth", "private", "refresh", "secret"];
const AUTHORIZATION_SCHEMES: [&str; 3] = ["bearer ", "basic ", "token "];

/// The syntax that surrounds an assignment.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    /// `-NAME=value` or `+NAME=value` at the start of a line.
    DotenvDiff,
    /// `NAME=value` at the start of a line.
    Dotenv,
    /// `;name=value`, `?name=value` or `&name=value`.
    Parameter,
    /// `name: value` in a line of a diff.
    YamlDiff,
    Other,
}

pub(super) fn find_spans(text: &[u8], spans: &mut Vec<Range<usize>>) {
    let mut scanned_end = 0;
    for offset in memchr::memchr2_iter(b'=', b':', text) {
        if offset < scanned_end {
            continue;
        }
        let span = match text[offset..] {
            [b':', b'/', b'/', ..] => match_url_password(text, offset + 3),
            [b':', b':', ..] | [b'=', b'=', ..] => None,
            _ => match_assignment(text, offset, &mut scanned_end),
        };
        spans.extend(span);
    }
    // A data source name of Go's MySQL driver.
    for offset in memchr::memmem::find_iter(text, "@tcp(") {
        let window = &text[offset.saturating_sub(MAX_NAME_LENGTH * 2)..offset];
        spans.extend(match_userinfo(text, offset - count_trailing(window, is_unquoted_value_byte)..offset));
    }
}

fn is_unquoted_value_byte(byte: u8) -> bool {
    byte.is_ascii_graphic() && !b"\"'`\\<>".contains(&byte)
}

fn match_url_password(text: &[u8], start: usize) -> Option<Range<usize>> {
    let window = &text[start..text.len().min(start + 256)];
    let authority = &window[..count_leading(window, |byte| is_unquoted_value_byte(byte) && byte != b'/')];
    let userinfo_length = memchr::memrchr(b'@', authority)?;
    let span = match_userinfo(text, start..start + userinfo_length)?;
    let host = String::from_utf8_lossy(&authority[userinfo_length..]);
    (!host.contains("example.") || values::is_random(&text[span.clone()])).then_some(span)
}

/// Matches the password in `user:password`, or a token in place of both.
fn match_userinfo(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let userinfo = str::from_utf8(&text[range.clone()]).ok()?;
    let is_secret = match userinfo.split_once(':') {
        Some((_, password)) => is_password(password),
        None => values::is_random_token(userinfo),
    };
    is_secret.then(|| range.start + userinfo.find(':').map_or(0, |offset| offset + 1)..range.end)
}

/// Matches the value after the `=` or `:` at `separator`. Sets `scanned_end` after a long value, so that no input takes
/// quadratic time.
fn match_assignment(text: &[u8], separator: usize, scanned_end: &mut usize) -> Option<Range<usize>> {
    let before = &text[separator.saturating_sub(MAX_NAME_LENGTH)..separator];
    let padding = count_trailing(before, |byte| matches!(byte, b' ' | b'"' | b'\'' | b'\\' | b']'));
    let before = &before[..before.len() - padding];
    let ending = before.last_chunk::<2>()?;
    let may_be_variable = padding == 0 && text[separator] == b'=' && ending[1].is_ascii_uppercase();
    if !may_be_variable && !NAME_ENDINGS.contains(&&ending.map(|byte| byte.to_ascii_lowercase())) {
        return None;
    }
    let name = &before[before.len() - count_trailing(before, is_word_byte)..];
    // In an identifier such as `arn:secret:NAME`, the colon is not an assignment.
    let is_identifier_part = before[..before.len() - name.len()].ends_with(b":")
        && matches!(text[separator - 1..], [b'a'..=b'z', b':', b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z', ..]);
    if is_identifier_part {
        return None;
    }
    let name = &name[count_leading(name, |byte| byte == b'-')..];
    let context = classify_context(text, separator - padding - name.len(), name, separator);
    let span = locate_value(text, separator, context);
    if span.len() > MAX_NAME_LENGTH * 2 {
        *scanned_end = span.end;
    }
    if span.len() < if context == Context::Other { MIN_PASSWORD_LENGTH } else { 4 } {
        return None;
    }
    let (name, value) = (str::from_utf8(name).ok()?, str::from_utf8(&text[span.clone()]).ok()?);
    is_secret_assignment(name, value, context).then_some(span)
}

fn classify_context(text: &[u8], name_start: usize, name: &[u8], separator: usize) -> Context {
    let before = &text[name_start.saturating_sub(MAX_NAME_LENGTH)..name_start];
    let is_line_start = |before: &[u8]| matches!(before, [] | [.., b'\n' | b'\t' | b':']);
    // `[-` and `{+` are the markers of `git diff --word-diff`.
    let is_diff_marker = |before: &[u8]| match before {
        [.., b'[', b'-'] | [.., b'{', b'+'] => true,
        [rest @ .., b'-' | b'+'] => is_line_start(rest),
        _ => false,
    };
    if text[separator] == b':' {
        return if is_diff_marker(before.trim_ascii_end()) { Context::YamlDiff } else { Context::Other };
    }
    if name_start + name.len() != separator {
        return Context::Other;
    }
    let is_variable = !name.iter().any(u8::is_ascii_lowercase);
    match before.strip_suffix(b"export ").unwrap_or(before) {
        [.., b';' | b'?' | b'&'] => Context::Parameter,
        before if is_variable && is_diff_marker(before) => Context::DotenvDiff,
        before if is_variable && is_line_start(before) => Context::Dotenv,
        _ => Context::Other,
    }
}

/// Returns the range of the word after `separator`, without its quotes and its authorization scheme.
fn locate_value(text: &[u8], separator: usize, context: Context) -> Range<usize> {
    let window = &text[separator + 1..text.len().min(separator + MAX_VALUE_LENGTH)];
    let mut start = count_leading(window, |byte| matches!(byte, b' ' | b'=' | b'>' | b'\\' | b'"' | b'\'' | b'`'));
    let is_delimited = !matches!(context, Context::Dotenv | Context::DotenvDiff)
        && !window[..start].iter().any(|byte| b"\"'`".contains(byte));
    let is_scheme = |scheme: &&str| {
        window.get(start..start + scheme.len()).is_some_and(|word| word.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    start += AUTHORIZATION_SCHEMES.into_iter().find(is_scheme).map_or(0, str::len);
    let is_value_byte = |byte| is_unquoted_value_byte(byte) && !(is_delimited && b";,&)".contains(&byte));
    let mut length = count_leading(&window[start..], is_value_byte);
    if context == Context::DotenvDiff {
        let is_word_diff_end = |pair: &[u8]| pair == b"-]" || pair == b"+}";
        length = window[start..start + length].windows(2).position(is_word_diff_end).unwrap_or(length);
    }
    separator + 1 + start..separator + 1 + start + length
}

fn is_secret_assignment(name: &str, value: &str, context: Context) -> bool {
    let is_token = values::is_random_token(value) || (context == Context::Parameter && is_encoded_token(value));
    // A call, a subscript or a member access.
    let is_code = value.ends_with(['(', '[']) || (value.contains('.') && values::is_word_sequence(value));
    if is_code || (context == Context::Other && !is_token && !values::is_random(value.as_bytes())) {
        return false;
    }
    let words = names::split_identifier(name);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let class = NameClass::from_name(name);
    let is_password_name = class == NameClass::Secret && words.last().is_some_and(|word| PASSWORD_WORDS.contains(word));
    let is_secret = match context {
        _ if name == "PWD" && context != Context::Parameter => false,
        Context::DotenvDiff => class == NameClass::Secret || (is_token && class != NameClass::Public),
        Context::Dotenv if class == NameClass::Secret => is_token || is_password(value),
        Context::Dotenv => is_token && class == NameClass::Ambiguous,
        Context::Parameter | Context::YamlDiff if is_password_name => is_password(value),
        Context::Parameter => is_token && (is_credential_name(name, &words) || matches!(words[..], ["key" | "sig"])),
        _ if is_password_name => is_token || is_password(value),
        _ => is_token && is_credential_name(name, &words),
    };
    is_secret && class != NameClass::Public && !values::is_non_secret_value(value) && !values::has_example_marker(value)
}

/// Returns whether `name`, which consists of `words`, names a credential even in source code.
fn is_credential_name(name: &str, words: &[&str]) -> bool {
    let is_constant = !name.bytes().any(|byte| byte.is_ascii_lowercase());
    match words {
        ["token" | "auth" | "apikey"] | [.., "authorization" | "secret"] => true,
        [.., qualifier, "token"] => is_constant || TOKEN_QUALIFIERS.contains(qualifier),
        [.., "key"] => NameClass::from_name(name) == NameClass::Secret,
        _ => false,
    }
}

fn is_encoded_token(value: &str) -> bool {
    value.contains('%') && values::is_random_token(&value.replace('%', ""))
}

/// Returns whether `value` is a plausible password: it has a letter and a digit, and is not a format string or code.
fn is_password(value: &str) -> bool {
    // The digits of a percent escape do not count.
    let mut parts = value
        .split('%')
        .enumerate()
        .map(|(index, part)| if index == 0 { part } else { part.get(2..).unwrap_or_default() });
    let is_mixed = parts.any(|part| part.contains(|c: char| c.is_ascii_digit())) && value.contains(char::is_alphabetic);
    value.len() >= 6
        && (is_mixed || (value.len() >= 16 && values::is_random(value.as_bytes())))
        && !value.contains(['(', '[', '{', ','])
        && !values::is_non_secret_value(value)
        && !values::has_example_marker(value)
}
