//! Describes for the model why its quoted text does not match a file.

use std::borrow::Cow;

use super::document;

const MAX_LISTED_CHARACTERS: usize = 5;

/// Returns the cause of the mismatch, if detected, followed by the lines of `text` most similar to `expected`.
pub fn explain_mismatch(text: &str, expected: &str) -> String {
    if let Some(stripped) =
        strip_line_numbers(expected).filter(|stripped| remove_whitespace(text).contains(&remove_whitespace(stripped)))
    {
        let cause = "It has the line numbers that read shows, which are not in the file. Leave them out.";
        return if text.contains(&stripped) {
            cause.into()
        } else {
            format!("{cause} {}", document::describe_nearest_match(text, &stripped))
        };
    }
    let nearest = document::describe_nearest_match(text, expected);
    match diagnose_confusables(text, expected).or_else(|| diagnose_whitespace(text, expected)) {
        Some(cause) => format!("{cause} {nearest}"),
        None => nearest,
    }
}

/// Strips line number prefixes such as `12<tab>` from `expected`. Returns `None` if a non-empty line other than the
/// first has no such prefix.
fn strip_line_numbers(expected: &str) -> Option<String> {
    let mut stripped = Vec::new();
    let mut numbered_line_count = 0;
    for (index, line) in expected.lines().enumerate() {
        let after_digits = line.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
        let has_digits = after_digits.len() < line.trim_start().len();
        match after_digits.strip_prefix(['\t', '→', ':', '|']).or(after_digits.is_empty().then_some("")) {
            Some(rest) if has_digits => {
                numbered_line_count += 1;
                stripped.push(rest);
            }
            _ if index == 0 || line.is_empty() => stripped.push(line),
            _ => return None,
        }
    }
    Some(stripped.join("\n")).filter(|stripped| numbered_line_count > 0 && !stripped.trim().is_empty())
}

fn remove_whitespace(text: &str) -> String {
    text.split_ascii_whitespace().collect()
}

fn diagnose_whitespace(text: &str, expected: &str) -> Option<String> {
    if expected.trim().is_empty()
        || text.contains(expected)
        || !remove_whitespace(text).contains(&remove_whitespace(expected))
    {
        return None;
    }
    let matches_after = |trim: fn(&str) -> &str| {
        let trim_lines = |text: &str| text.lines().map(trim).collect::<Vec<_>>().join("\n");
        trim_lines(text).contains(&trim_lines(expected))
    };
    let indents_with = |text: &str, indent_character: char| text.lines().any(|line| line.starts_with(indent_character));
    let difference = if matches_after(str::trim_end) {
        "spaces at the ends of lines"
    } else if !matches_after(str::trim) {
        "spaces, line breaks or blank lines"
    } else if indents_with(text, '\t') && !indents_with(expected, '\t') {
        "indentation, for which the file has tabs"
    } else if indents_with(expected, '\t') && !indents_with(text, '\t') {
        "indentation, for which the file has spaces"
    } else {
        "indentation"
    };
    Some(format!("Only whitespace differs: {difference}."))
}

fn diagnose_confusables(text: &str, expected: &str) -> Option<String> {
    if (text.is_ascii() && expected.is_ascii()) || expected.trim().is_empty() || text.contains(expected) {
        return None;
    }
    let normalized_text = normalize_confusables(text);
    let offset = normalized_text.find(&*normalize_confusables(expected))?;
    let first_line = normalized_text[..offset].matches('\n').count();
    let in_file: String = text.split('\n').skip(first_line).take(expected.lines().count()).collect();
    let mut descriptions = Vec::new();
    for (label, source, other) in [("the file", in_file.as_str(), expected), ("your text", expected, &in_file)] {
        for character in source.chars().filter(|character| to_ascii_equivalent(*character).is_some()) {
            let name = format!("{label} has `{character}` (U+{:04X})", character as u32);
            if descriptions.len() < MAX_LISTED_CHARACTERS && !descriptions.contains(&name) && !other.contains(character)
            {
                descriptions.push(name);
            }
        }
    }
    let details = if descriptions.is_empty() { String::new() } else { format!(": {}", descriptions.join(", ")) };
    Some(format!("Only look-alike characters differ, from line {}{details}.", first_line + 1))
}

/// Returns the ASCII equivalent of a confusable `character`, or an empty string if `character` is invisible.
fn to_ascii_equivalent(character: char) -> Option<&'static str> {
    Some(match character {
        '\u{2018}'..='\u{201b}' | '\u{2032}' | '\u{2bc}' => "'",
        '\u{201c}'..='\u{201f}' | '\u{2033}' => "\"",
        '\u{2010}'..='\u{2015}' | '\u{2212}' => "-",
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => " ",
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{fe0f}' | '\u{feff}' => "",
        '\u{2026}' => "...",
        _ => return None,
    })
}

/// Replaces typographic quotes, dashes and spaces with ASCII, and removes invisible characters.
pub fn normalize_confusables(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let mut normalized = String::with_capacity(text.len());
    for character in text.chars() {
        match to_ascii_equivalent(character) {
            Some(replacement) => normalized.push_str(replacement),
            None => normalized.push(character),
        }
    }
    normalized.into()
}
