//! Operations on spans, the byte ranges of the secrets in a text.

use std::ops::Range;

use memchr::{memchr, memmem};

use super::Secrets;
use super::values::count_leading;

const ESCAPE: u8 = 0x1b;

/// A text without its CSI sequences, which could otherwise split a secret, as in the output of `grep --color`.
pub(super) struct StrippedText {
    pub bytes: Vec<u8>,
    /// For each removed sequence, its offset in `bytes` and the total number of bytes removed up to its end.
    removals: Vec<(usize, usize)>,
}

impl StrippedText {
    /// Returns `None` if `text` has no escape character.
    pub fn from_text(mut text: &[u8]) -> Option<StrippedText> {
        memchr(ESCAPE, text)?;
        let mut stripped = StrippedText { bytes: Vec::with_capacity(text.len()), removals: Vec::new() };
        let (finder, mut removed_count) = (memmem::Finder::new(&[ESCAPE, b'[']), 0);
        while let Some(start) = finder.find(text) {
            let mut end = start + 2 + count_leading(&text[start + 2..], |byte| matches!(byte, b' '..=b'?'));
            end += usize::from(text.get(end).is_some_and(u8::is_ascii_alphabetic));
            stripped.bytes.extend_from_slice(&text[..start]);
            removed_count += end - start;
            stripped.removals.push((stripped.bytes.len(), removed_count));
            text = &text[end..];
        }
        stripped.bytes.extend_from_slice(text);
        Some(stripped)
    }

    /// Maps the non-empty `span` of `bytes` to the original text.
    pub fn map_to_original(&self, span: &Range<usize>) -> Range<usize> {
        let map_offset = |offset: usize| {
            let preceding = &self.removals[..self.removals.partition_point(|removal| removal.0 <= offset)];
            offset + preceding.last().map_or(0, |removal| removal.1)
        };
        map_offset(span.start)..map_offset(span.end - 1) + 1
    }
}

/// Sorts `spans`, merges those that overlap, and removes those inside a placeholder, so that redaction is idempotent.
pub(super) fn normalize_spans(text: &[u8], spans: &mut Vec<Range<usize>>) {
    if spans.is_empty() {
        return;
    }
    let placeholders: Vec<_> = find_placeholders(text).collect();
    spans.retain(|span| {
        let index = placeholders.partition_point(|placeholder| placeholder.end <= span.start);
        placeholders.get(index).is_none_or(|placeholder| span.end <= placeholder.start)
    });
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, previous| {
        let overlaps = next.start <= previous.end;
        if overlaps {
            previous.end = previous.end.max(next.end);
        }
        overlaps
    });
}

pub(super) fn find_placeholders(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(text, Secrets::PLACEHOLDER).map(|start| start..start + Secrets::PLACEHOLDER.len())
}

/// Returns `range` of `text`, with the normalized `spans` replaced by placeholders. A span that starts before `range`
/// is omitted, so consecutive ranges yield one placeholder.
pub(super) fn replace_spans(text: &[u8], range: Range<usize>, spans: &[Range<usize>]) -> Vec<u8> {
    let (mut output, mut offset) = (Vec::with_capacity(range.len()), range.start);
    for span in spans.iter().filter(|span| span.end > range.start && span.start < range.end) {
        if span.start >= range.start {
            output.extend_from_slice(&text[offset..span.start]);
            output.extend_from_slice(Secrets::PLACEHOLDER.as_bytes());
        }
        offset = span.end.min(range.end);
    }
    output.extend_from_slice(&text[offset..range.end]);
    output
}
