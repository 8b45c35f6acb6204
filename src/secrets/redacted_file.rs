//! The redacted content of a file. An edit is applied to that content, and the real values are then restored.

use std::collections::HashMap;
use std::ops::Range;

use super::spans;

/// The numbers of preceding words by which a placeholder is identified, from the most to the least specific.
const CONTEXT_WORD_COUNTS: [usize; 4] = [16, 4, 2, 1];
const MAX_CONTEXT_BYTES: usize = 512;

/// The content of a file with placeholders, and the value behind each.
pub(super) struct RedactedFile<'a> {
    pub content: Vec<u8>,
    /// The original text of each placeholder in `content`. A placeholder that is literally in the file is its own value.
    pub values: Vec<&'a [u8]>,
}

impl<'a> RedactedFile<'a> {
    pub fn new(original: &'a [u8], mut spans: Vec<Range<usize>>) -> RedactedFile<'a> {
        spans.extend(spans::find_placeholders(original));
        spans.sort_by_key(|span| span.start);
        RedactedFile {
            content: spans::replace_spans(original, 0..original.len(), &spans),
            values: spans.into_iter().map(|span| &original[span]).collect(),
        }
    }

    /// Replaces each placeholder in `edited`, a modified copy of `content`, with its value. Returns `None` if a
    /// placeholder was added or removed, or if the value of one is ambiguous.
    pub fn restore_values(&self, edited: &[u8]) -> Option<Vec<u8>> {
        let old: Vec<_> = spans::find_placeholders(&self.content).collect();
        let new: Vec<_> = spans::find_placeholders(edited).collect();
        if old.len() != new.len() || old.len() != self.values.len() {
            return None;
        }
        // The index in `old` for each placeholder in `new`.
        let mut sources: Vec<Option<usize>> = vec![None; new.len()];
        let mut is_used = vec![false; old.len()];
        for word_count in CONTEXT_WORD_COUNTS {
            let mut groups: HashMap<_, (Vec<usize>, Vec<usize>)> = HashMap::new();
            for index in (0..old.len()).filter(|index| !is_used[*index]) {
                groups.entry(extract_context(&self.content, &old[index], word_count)).or_default().0.push(index);
            }
            for index in (0..new.len()).filter(|index| sources[*index].is_none()) {
                groups.entry(extract_context(edited, &new[index], word_count)).or_default().1.push(index);
            }
            // Placeholders with an identical long context, such as the lines of a private key, keep their order.
            let max_group_size = if word_count == CONTEXT_WORD_COUNTS[0] { usize::MAX } else { 1 };
            for (old_indices, new_indices) in groups.into_values() {
                if old_indices.len() == new_indices.len() && old_indices.len() <= max_group_size {
                    for (old_index, new_index) in old_indices.into_iter().zip(new_indices) {
                        (is_used[old_index], sources[new_index]) = (true, Some(old_index));
                    }
                }
            }
        }
        // A placeholder that follows the previous one after unchanged text, as in a private key, keeps its position.
        for index in 1..new.len() {
            if let (Some(previous), None) = (sources[index - 1], sources[index])
                && is_used.get(previous + 1) == Some(&false)
                && self.content[old[previous].end..old[previous + 1].start]
                    == edited[new[index - 1].end..new[index].start]
            {
                (is_used[previous + 1], sources[index]) = (true, Some(previous + 1));
            }
        }
        let mut unused_values =
            self.values.iter().zip(is_used).filter(|(_, is_used)| !is_used).map(|(value, _)| *value);
        let remaining_value = unused_values.next();
        if unused_values.any(|value| Some(value) != remaining_value) {
            return None;
        }
        let (mut restored, mut offset) = (Vec::new(), 0);
        for (placeholder, source) in new.into_iter().zip(sources) {
            restored.extend_from_slice(&edited[offset..placeholder.start]);
            restored.extend_from_slice(source.map(|index| self.values[index]).or(remaining_value)?);
            offset = placeholder.end;
        }
        restored.extend_from_slice(&edited[offset..]);
        Some(restored)
    }
}

/// Returns up to `word_count` words before `placeholder`, in lower case.
fn extract_context(text: &[u8], placeholder: &Range<usize>, word_count: usize) -> Vec<Vec<u8>> {
    let before = &text[placeholder.start.saturating_sub(MAX_CONTEXT_BYTES)..placeholder.start];
    let words = before.rsplit(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.take(word_count).map(<[u8]>::to_ascii_lowercase).collect()
}
