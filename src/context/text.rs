//! Text utilities shared by several layers.

use std::borrow::Cow;

/// Estimates the token count of `bytes` at 3.5 bytes per token, which is typical for code and JSON and overestimates
/// the count for prose.
pub(crate) fn estimate_token_count(bytes: usize) -> u64 {
    (bytes as u64 * 2).div_ceil(7)
}

pub(crate) fn estimate_byte_count(tokens: u64) -> usize {
    (tokens.saturating_mul(7) / 2) as usize
}

/// Escapes untrusted `text` for a terminal: bidirectional overrides and all control characters except newline and tab
/// become visible sequences. CRLF becomes LF.
pub fn inert(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\r' if chars.peek() == Some(&'\n') => {}
            c if !needs_escape(c) => escaped.push(c),
            c if c.is_ascii() => escaped.extend(['^', (c as u8 ^ 0x40) as char]),
            c => escaped.extend(c.escape_unicode()),
        }
    }
    escaped.into()
}

/// Appends `chunk`, the content of an `Event::ToolOutput`, to `output`. A leading `\r` replaces the unterminated last
/// line.
pub(crate) fn append_output_chunk(output: &mut String, chunk: &str) {
    match chunk.strip_prefix('\r') {
        Some(replacement) => {
            output.truncate(output.rfind('\n').map_or(0, |offset| offset + 1));
            output.push_str(replacement);
        }
        None => output.push_str(chunk),
    }
}

/// Returns the first non-blank line of `text`, truncated to `max_chars`, with an ellipsis if any text was omitted.
pub(crate) fn truncate_line(text: &str, max_chars: usize) -> String {
    let text = text.trim();
    let line = text.lines().next().unwrap_or_default();
    let end = line.char_indices().nth(max_chars).map_or(line.len(), |(offset, _)| offset);
    format!("{}{}", &line[..end], if end < text.len() { "…" } else { "" })
}

/// Truncates `text` to approximately `max_bytes` by removing the middle section.
pub(crate) fn truncate_middle(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(max_bytes / 2), text.ceil_char_boundary(text.len() - max_bytes / 2));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

/// Returns " Did you mean `x`?" for the entry of `names` most similar to `unknown_name`, or "" if none is similar.
pub(crate) fn suggest_name<'a>(unknown_name: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let unknown_name = truncate_line(unknown_name, 80).to_lowercase();
    let is_near = |name: &&str| {
        let name = name.to_lowercase();
        let is_typo = strsim::osa_distance(&unknown_name, &name) <= (name.len().max(unknown_name.len()) / 3).max(1);
        let similarity = strsim::jaro_winkler(&unknown_name, &name);
        similarity > 0.85 || (is_typo && similarity > 0.75)
    };
    let candidates = names.into_iter().filter(is_near);
    // Break ties by length difference: a transposition is more likely than an omitted letter.
    let distance = |name: &&str| {
        (strsim::osa_distance(&unknown_name, &name.to_lowercase()), name.len().abs_diff(unknown_name.len()))
    };
    candidates.min_by_key(distance).map(|name| format!(" Did you mean `{name}`?")).unwrap_or_default()
}

/// Returns whether `byte` is a UTF-8 continuation byte, and so not a character boundary.
pub(crate) fn is_continuation_byte(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// Formats `number` with the singular or plural of `noun`: "1 line", "2 lines".
pub(crate) fn format_count(number: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{number} {stem}ies"),
        _ => format!("{number} {noun}s"),
    }
}

/// Formats `number` with a magnitude suffix: 950, 12.3k, 1.2M.
pub fn abbreviate_number(number: u64) -> String {
    let (value, unit) = match number {
        0..1000 => return number.to_string(),
        1000..1_000_000 => (number as f64 / 1e3, "k"),
        _ => (number as f64 / 1e6, "M"),
    };
    format!("{}{unit}", format!("{value:.1}").trim_end_matches(".0"))
}

pub(crate) fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns the SHA-256 digest of `bytes` in hexadecimal.
pub(crate) fn compute_sha256(bytes: &[u8]) -> String {
    encode_hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

/// Matches `text` against `pattern`, where `*` matches any text and `\*` a literal asterisk.
pub(crate) fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let pattern = pattern.replace("\\*", "\0");
    let mut segments = pattern.split('*').map(|segment| segment.replace('\0', "*"));
    let Some(mut rest) = text.strip_prefix(&segments.next().unwrap_or_default()) else { return false };
    let Some(last) = segments.next_back() else { return rest.is_empty() };
    for segment in segments {
        match rest.split_once(&segment) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    rest.ends_with(&last)
}

/// Decodes `bytes` according to any byte order mark, strips the mark, and converts CRLF to LF. The returned flag is
/// true if invalid sequences were replaced.
pub(crate) fn decode_bytes(bytes: &[u8]) -> (String, bool) {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    (text.replace("\r\n", "\n"), had_errors)
}
