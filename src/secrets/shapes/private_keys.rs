//! Recognizes the body of a PEM private key, also in a string literal or with a prefix on each line.

use std::ops::Range;

use memchr::memmem;

use crate::secrets::values::{count_leading, is_base64_byte};

const DELIMITER: &[u8] = b"-----";
const MAX_KEY_BYTES: usize = 16 << 10;
/// The minimum length of a line of the body that is surrounded by other text, except the last line.
const MIN_LINE_LENGTH: usize = 40;
/// The maximum distance between two lines of the body, which allows for PEM headers and for a path before each line.
const MAX_GAP_BYTES: usize = 400;

pub(super) fn find_spans(text: &[u8], spans: &mut Vec<Range<usize>>) {
    let mut scanned_end = 0;
    for offset in memmem::find_iter(text, "PRIVATE KEY") {
        let after_label = offset + "PRIVATE KEY".len();
        let suffixes = [&b"-----"[..], b" BLOCK-----"];
        let Some(suffix) = suffixes.into_iter().find(|suffix| text[after_label..].starts_with(suffix)) else {
            continue;
        };
        let window_start = offset.saturating_sub(32);
        let Some(start) = memmem::rfind(&text[window_start..offset], DELIMITER) else { continue };
        let (marker_start, marker_end) = (window_start + start, after_label + suffix.len());
        let label = &text[marker_start + DELIMITER.len()..];
        if label.starts_with(b"BEGIN") {
            let limit = text.len().min(marker_end + MAX_KEY_BYTES);
            scanned_end = memmem::find(&text[marker_end..limit], DELIMITER).map_or(limit, |end| marker_end + end);
            spans.extend(find_body_lines(text, marker_end..scanned_end, marker_end));
        } else if label.starts_with(b"END") && scanned_end + DELIMITER.len() < marker_start {
            // The header is missing, as in the output of `tail`.
            let limit = marker_start.saturating_sub(MAX_KEY_BYTES);
            let start = memmem::rfind(&text[limit..marker_start], DELIMITER).map_or(limit, |start| limit + start);
            let mut lines = find_body_lines(text, start..marker_start, marker_start);
            lines.retain(|line| line.start >= scanned_end);
            spans.extend(lines);
        }
    }
}

/// Returns the consecutive base64 lines in `region` that are adjacent to `anchor`, the start or end of `region`.
fn find_body_lines(text: &[u8], region: Range<usize>, anchor: usize) -> Vec<Range<usize>> {
    let mut lines: Vec<Range<usize>> = Vec::new();
    let mut offset = region.start;
    while offset < region.end {
        // Skip the letter of an escape sequence such as `\n`, and the `+` of a diff.
        let is_escape = text[offset] == b'\\' && text.get(offset + 1).is_some_and(u8::is_ascii_alphabetic);
        if is_escape || !is_base64_byte(text[offset]) || text[offset] == b'+' {
            offset += 1 + usize::from(is_escape);
            continue;
        }
        let mut end = offset + count_leading(&text[offset..region.end], is_base64_byte);
        end += count_leading(&text[end..region.end], |byte| byte == b'=');
        if offset - lines.last().map_or(region.start, |line| line.end) > MAX_GAP_BYTES {
            if anchor == region.start {
                break;
            }
            lines.clear();
        }
        let is_at_line_end = text.get(end).is_none_or(|byte| b"\r\n\\\"' ".contains(byte));
        let is_last_line = (end - offset).is_multiple_of(4)
            && region.end - end <= MAX_GAP_BYTES
            && lines.last().is_some_and(|line| line.len() >= MIN_LINE_LENGTH);
        let is_whole_line =
            matches!(text[..offset], [.., b'\n' | b'\t' | b':']) && matches!(text[end..], [b'\r' | b'\n', ..]);
        let min_length = if is_whole_line { MIN_LINE_LENGTH / 2 } else { MIN_LINE_LENGTH };
        if end - offset >= min_length || (is_at_line_end && is_last_line) {
            lines.push(offset..end);
        }
        offset = end;
    }
    if anchor == region.end && lines.last().is_some_and(|line| anchor - line.end > MAX_GAP_BYTES) {
        lines.clear();
    }
    lines
}
