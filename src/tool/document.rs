//! A normalized view of a file (no BOM, LF line endings, U+FFFD for invalid UTF-8) with a mapping to the original
//! bytes. Edits are computed on the normalized text and spliced into the original bytes, so all unedited bytes are
//! preserved.

use std::ops::Range;

use similar::DiffOp;

use crate::context::{Diff, Error, Result};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// A file's bytes and their normalized text view.
pub struct TextDocument<'a> {
    bytes: &'a [u8],
    pub view: String,
    /// `(view offset, byte offset)` pairs, recorded after each sequence whose normalized length differs from its
    /// original length.
    offset_map: Vec<(usize, usize)>,
    /// Whether the file contains invalid UTF-8.
    has_invalid_utf8: bool,
}

/// The end offset and terminator type of a line.
#[derive(Default)]
struct LineEnding {
    end: usize,
    is_crlf: bool,
}

impl<'a> TextDocument<'a> {
    pub fn new(bytes: &'a [u8]) -> TextDocument<'a> {
        let mut offset = if bytes.starts_with(BOM) { BOM.len() } else { 0 };
        let mut document = TextDocument {
            bytes,
            view: String::with_capacity(bytes.len()),
            offset_map: vec![(0, offset)],
            has_invalid_utf8: false,
        };
        for chunk in bytes[offset..].utf8_chunks() {
            for segment in chunk.valid().split_inclusive("\r\n") {
                offset += segment.len();
                match segment.strip_suffix("\r\n") {
                    Some(line) => document.push_substitute(line, '\n', offset),
                    None => document.view.push_str(segment),
                }
            }
            if !chunk.invalid().is_empty() {
                offset += chunk.invalid().len();
                document.push_substitute("", char::REPLACEMENT_CHARACTER, offset);
                document.has_invalid_utf8 = true;
            }
        }
        document
    }

    fn push_substitute(&mut self, before: &str, substitute: char, end_in_bytes: usize) {
        self.view.push_str(before);
        self.view.push(substitute);
        self.offset_map.push((self.view.len(), end_in_bytes));
    }

    fn to_byte_offset(&self, position: usize) -> usize {
        let (view_start, byte_start) =
            self.offset_map[self.offset_map.partition_point(|(view_offset, _)| *view_offset <= position) - 1];
        byte_start + position - view_start
    }

    /// Returns the file's bytes with `edits` applied. The view ranges must be sorted and disjoint.
    pub fn apply_edits(&self, edits: &[(Range<usize>, &str)]) -> Result<Vec<u8>> {
        let mut result = Vec::with_capacity(self.bytes.len());
        let mut copied = 0;
        let mut line = LineEnding::default();
        let mut adds_non_ascii = false;
        let mut keeps_other_encoding = false;
        for (range, text) in edits.iter().flat_map(|(range, text)| self.minimize_edit(range.clone(), text)) {
            if self.has_invalid_utf8 && text.contains(char::REPLACEMENT_CHARACTER) {
                let advice = "Leave those out of what you change, by editing the text on either side of them";
                return Err(Error::failure(format!(
                    "The file has bytes that are not UTF-8, shown as \u{fffd}. {advice}."
                )));
            }
            let start = self.to_byte_offset(range.start);
            if start >= line.end {
                line = self.detect_line_ending(start);
            }
            adds_non_ascii |= !text.is_ascii();
            keeps_other_encoding |= self.has_invalid_utf8 && str::from_utf8(&self.bytes[copied..start]).is_err();
            result.extend_from_slice(&self.bytes[copied..start]);
            result.extend_from_slice(if line.is_crlf { text.replace('\n', "\r\n") } else { text.into() }.as_bytes());
            copied = self.to_byte_offset(range.end);
        }
        keeps_other_encoding |= self.has_invalid_utf8 && str::from_utf8(&self.bytes[copied..]).is_err();
        if adds_non_ascii && keeps_other_encoding {
            return Err(Error::failure(
                "The file is not UTF-8, and the new text has characters beyond ASCII, which would leave it in two \
                 encodings. Use only ASCII, or first convert the whole file with iconv.",
            ));
        }
        result.extend_from_slice(&self.bytes[copied..]);
        Ok(result)
    }

    /// Returns the ending of the line at byte `offset`. An unterminated last line inherits the previous line's style.
    fn detect_line_ending(&self, offset: usize) -> LineEnding {
        let next_newline = memchr::memchr(b'\n', &self.bytes[offset..]).map(|distance| offset + distance);
        let newline = next_newline.or_else(|| memchr::memrchr(b'\n', self.bytes));
        let is_crlf = newline.is_some_and(|newline_offset| self.bytes[..newline_offset].ends_with(b"\r"));
        LineEnding { end: next_newline.map_or(usize::MAX, |end| end + 1), is_crlf }
    }

    /// Splits the replacement of `range` with `text` into the minimal differing ranges. Required only if the normalized
    /// text differs from the original bytes.
    fn minimize_edit<'t>(&self, range: Range<usize>, text: &'t str) -> Vec<(Range<usize>, &'t str)> {
        if self.offset_map.len() == 1 {
            return vec![(range, text)];
        }
        let old = &self.view[range.clone()];
        let old_lines: Vec<_> = old.split_inclusive('\n').collect();
        let new_lines: Vec<_> = text.split_inclusive('\n').collect();
        let mut edits = Vec::new();
        let mut old_offset = range.start;
        let mut new_offset = 0;
        for op in Diff::compute_diff_operations(&old_lines, &new_lines) {
            let old = &old_lines[op.old_range()];
            let new = &new_lines[op.new_range()];
            let length = |lines: &[&str]| lines.iter().map(|line| line.len()).sum::<usize>();
            // Pair old and new lines one to one where possible, so that each line retains its line ending.
            let pairs: Vec<_> = match op {
                DiffOp::Replace { .. } if old.len() == new.len() => {
                    old.iter().zip(new).map(|(a, b)| (a.len(), b.len())).collect()
                }
                _ => vec![(length(old), length(new))],
            };
            for (old_length, new_length) in pairs {
                if !matches!(op, DiffOp::Equal { .. }) {
                    edits.push(trim_common_affixes(
                        old_offset,
                        &self.view[old_offset..old_offset + old_length],
                        &text[new_offset..new_offset + new_length],
                    ));
                }
                old_offset += old_length;
                new_offset += new_length;
            }
        }
        edits
    }
}

/// Returns the edit that replaces `old` at `start` with `new`, without their common prefix and suffix.
fn trim_common_affixes<'t>(start: usize, old: &str, new: &'t str) -> (Range<usize>, &'t str) {
    let common_length = |pairs: &mut dyn Iterator<Item = (char, char)>| -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
    };
    let prefix_length = common_length(&mut old.chars().zip(new.chars()));
    let suffix_length = common_length(&mut old[prefix_length..].chars().rev().zip(new[prefix_length..].chars().rev()));
    (start + prefix_length..start + old.len() - suffix_length, &new[prefix_length..new.len() - suffix_length])
}

/// Returns an error for a UTF-16 or binary file. Inspects only a prefix of `bytes`, as git does.
pub fn require_text(bytes: &[u8], path: &str) -> Result<()> {
    match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(Error::failure(format!("{path} is UTF-16. Convert it with iconv."))),
        _ if bytes[..bytes.len().min(8192)].contains(&0) => Err(Error::failure(format!("{path} is a binary file."))),
        _ => Ok(()),
    }
}

/// Removes a BOM from `text` and converts CRLF to LF.
pub fn normalize_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// Formats the numbered lines of `view` that are most similar to `expected`, for a failed match.
pub fn describe_nearest_match(view: &str, expected: &str) -> String {
    const MAX_DISPLAYED_LINES: usize = 30;
    let expected: Vec<_> = expected.lines().map(str::trim).take(MAX_DISPLAYED_LINES).collect();
    // Add each matching line's length to the score of the candidate start index, `index - offset`.
    let mut scores = std::collections::BTreeMap::<usize, usize>::new();
    for (index, line) in view.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty()) {
        for offset in (0..expected.len().min(index + 1)).filter(|offset| expected[*offset] == line) {
            *scores.entry(index - offset).or_default() += line.len();
        }
    }
    let find_by_similarity = || {
        let (offset, longest) = expected.iter().enumerate().max_by_key(|(_, line)| line.len())?;
        let truncate = |line: &str| line[..line.floor_char_boundary(200)].to_owned();
        let scored = view.lines().take(50_000).map(|line| strsim::sorensen_dice(&truncate(line), &truncate(longest)));
        let (index, _) = scored.enumerate().filter(|(_, score)| *score > 0.2).max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(index.saturating_sub(offset))
    };
    match scores.into_iter().rev().max_by_key(|(_, weight)| *weight).map(|(index, _)| index).or_else(find_by_similarity)
    {
        Some(start) => {
            let lines = view.lines().enumerate().skip(start).take(expected.len());
            let lines =
                lines.map(|(index, line)| format!("\n{}\t{}", index + 1, &line[..line.floor_char_boundary(300)]));
            format!("The nearest text, which you must copy exactly, spaces and tabs too:{}", lines.collect::<String>())
        }
        None => "Nothing like it is there. Read the file again.".into(),
    }
}
