//! Classifies a value as generated, as words, or as a placeholder.

use super::names;

/// Words of which placeholders consist, as in `change-me` or `test-api-key`.
#[rustfmt::skip]
const PLACEHOLDER_WORDS: &[&str] = &[
    "a", "access", "admin", "api", "app", "bad", "bar", "baz", "bearer", "change", "changeit", "changeme", "client",
    "db", "default", "demo", "dev", "development", "disabled", "dummy", "enabled", "example", "fake", "false", "foo",
    "foobar", "guest", "here", "in", "insecure", "invalid", "jwt", "key", "local", "localhost", "me", "minioadmin",
    "mock", "my", "mypassword", "mysecret", "mysecretpassword", "mysql", "new", "none", "not", "null", "old", "ollama",
    "pass", "passwd", "password", "placeholder", "postgres", "production", "pwd", "real", "redacted", "redis",
    "replace", "required", "root", "sample", "secret", "sk", "some", "string", "super", "test", "testing", "todo",
    "token", "true", "undefined", "user", "value", "wrong",
];
/// Substrings that mark a generated-looking value as an example.
const EXAMPLE_MARKERS: [&str; 6] = ["example", "sample", "dummy", "fake", "test", "xxxx"];
/// The maximum length of a natural-language word.
const MAX_WORD_LENGTH: usize = 15;
/// The minimum length of a generated value that is recognized without a name.
pub(super) const MIN_TOKEN_LENGTH: usize = 20;
/// The number of equal or consecutive characters, such as `123456`, that indicates a value typed by a person.
const MIN_SEQUENCE_LENGTH: usize = 6;

/// Returns whether `value` has the character statistics of a generated value.
pub(super) fn is_random(value: &[u8]) -> bool {
    let is_hexadecimal = value.len() >= 16 && value.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    let min_percentage = match value.len() {
        _ if is_hexadecimal => 10,
        MIN_TOKEN_LENGTH.. if value.iter().filter(|byte| byte.is_ascii_digit()).count() >= 2 => 30,
        _ => 40,
    };
    measure_irregularity(value) >= min_percentage
}

/// Returns the percentage of the characters of `value` that change between letter and digit, change from lower to upper
/// case, or continue a consonant cluster. Base62 averages 65, and an identifier 25. Returns 0 for a typed sequence.
pub(super) fn measure_irregularity(value: &[u8]) -> usize {
    let (mut unusual_count, mut consonant_count, mut sequence_length) = (0, 0, 1);
    for (&previous, &byte) in value.iter().zip(value.iter().skip(1)) {
        let step = byte.to_ascii_lowercase().wrapping_sub(previous.to_ascii_lowercase());
        sequence_length = if step <= 1 { sequence_length + 1 } else { 1 };
        // Base64 encodes zero bytes as `A`.
        if sequence_length == MIN_SEQUENCE_LENGTH && byte != b'A' {
            return 0;
        }
        let is_consonant = byte.is_ascii_alphabetic() && !b"aeiouy".contains(&byte.to_ascii_lowercase());
        consonant_count = if is_consonant { consonant_count + 1 } else { 0 };
        let changes_class = (previous.is_ascii_digit() && byte.is_ascii_alphabetic())
            || (previous.is_ascii_alphabetic() && byte.is_ascii_digit())
            || (previous.is_ascii_lowercase() && byte.is_ascii_uppercase());
        unusual_count += usize::from(changes_class || consonant_count >= 3);
    }
    unusual_count * 100 / value.len().max(1)
}

/// Returns whether `value` is one long generated word, optionally with a prefix such as `tok_live_`.
pub(super) fn is_random_token(value: &str) -> bool {
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-.:~".contains(&byte));
    let has_random_part =
        || value.split(['_', '-', '.', ':']).any(|part| part.len() >= 16 && is_random(part.as_bytes()));
    value.len() >= MIN_TOKEN_LENGTH
        && is_one_word
        && !value.contains("://")
        && (is_random(value.as_bytes()) || has_random_part())
}

pub(super) fn has_example_marker(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    EXAMPLE_MARKERS.iter().any(|marker| value.contains(marker))
}

/// Returns whether `value` is a number or a short sequence of words, such as `passport-jwt`, `cl100k_base` or
/// `userProfile`.
pub(super) fn is_word_sequence(value: &str) -> bool {
    let parts: Vec<_> = value.split(['-', '_', '.', ':', '/', ',', ' ']).collect();
    let is_word_or_number = |part: &&str| {
        let letters = part.trim_matches(|character: char| character.is_ascii_digit());
        let uppercase_count = letters.bytes().filter(u8::is_ascii_uppercase).count();
        let is_short = part.len() < 8;
        let has_valid_character =
            |byte: u8| byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && is_short && parts.len() > 1);
        part.len() <= MAX_WORD_LENGTH
            && letters.bytes().all(has_valid_character)
            && (letters.len() == part.len() || letters.len() <= 2 || is_short)
            && (uppercase_count <= 2 || uppercase_count == letters.len())
    };
    parts.len() <= 4 && parts.iter().all(is_word_or_number)
}

/// Returns whether `value` is a placeholder, a reference to another value, a path, or too short to be a secret.
pub(super) fn is_non_secret_value(value: &str) -> bool {
    let is_enclosed = |(open, close): &(char, char)| value.starts_with(*open) && value.ends_with(*close);
    let is_variable = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    let is_reference = ["${", "$(", "{{"].iter().any(|marker| value.contains(marker))
        || value.strip_prefix('$').is_some_and(is_variable)
        || [('<', '>'), ('[', ']'), ('{', '}'), ('%', '%')].iter().any(is_enclosed);
    value.len() < 4 || is_reference || is_path(value) || is_placeholder(value)
}

fn is_placeholder(value: &str) -> bool {
    let is_placeholder_word = |word: &String| PLACEHOLDER_WORDS.contains(&word.as_str());
    let is_counting = |digits: &str| "1234567890".starts_with(digits) || digits.bytes().all(|byte| byte == b'0');
    let words = names::split_identifier(value);
    let has_only_separators = value.chars().all(|character| character.is_alphanumeric() || "-_. ".contains(character));
    value.bytes().all(|byte| b"xX*.-_#".contains(&byte))
        || value.ends_with("...")
        || (has_only_separators && words.len() > 1 && words[0] == "your")
        || (has_only_separators
            && words.iter().all(is_placeholder_word)
            && value.split(|character: char| !character.is_ascii_digit()).all(is_counting))
}

/// Returns whether `value` is a file path, as opposed to a generated secret that starts with a slash.
fn is_path(value: &str) -> bool {
    let Some((first, rest)) = value.split_once('/') else { return false };
    let is_lower =
        |name: &str| name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"._-".contains(&b));
    let top_directory = rest.split('/').next().unwrap_or(rest);
    let starts_as_path = match first {
        "" => {
            is_lower(top_directory)
                || ["Applications", "Library", "System", "Users", "Volumes"].contains(&top_directory)
        }
        "~" => true,
        _ => first.starts_with('.') && is_lower(first),
    };
    let uppercase_count = value.bytes().filter(u8::is_ascii_uppercase).count();
    let is_encoded = is_base64(value) && (value.contains(['+', '=']) || uppercase_count * 4 > value.len());
    starts_as_path && !is_encoded
}

pub(super) fn is_base64(text: &str) -> bool {
    text.trim_end_matches('=').bytes().all(is_base64_byte)
}

pub(super) fn is_base64_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// Returns the number of leading bytes of `bytes` that satisfy `predicate`.
pub(super) fn count_leading(bytes: &[u8], predicate: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|byte| predicate(**byte)).count()
}

/// Returns the number of trailing bytes of `bytes` that satisfy `predicate`.
pub(super) fn count_trailing(bytes: &[u8], predicate: impl Fn(u8) -> bool) -> usize {
    bytes.iter().rev().take_while(|byte| predicate(**byte)).count()
}
