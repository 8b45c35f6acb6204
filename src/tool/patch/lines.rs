//! Indexes the lines of a file being patched and searches the index for a hunk's lines.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use super::parse::PatchHunk;
use crate::tool::mismatch::normalize_confusables;

/// The differences ignored in a match, ordered from most to least strict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FuzzLevel {
    Exact,
    TrailingSpace,
    Indentation,
    Confusables,
}

/// The position and fuzz level of a match.
#[derive(Clone, Copy)]
pub struct LineMatch {
    /// The index of the first matched line.
    pub start: usize,
    pub fuzz: FuzzLevel,
}

/// A file split into lines, with an index of the lines that occur in the patch.
pub struct FileLines<'a> {
    pub text: &'a str,
    /// The lines without their terminators.
    pub lines: Vec<&'a str>,
    /// The byte offset of each line in `text`, followed by `text.len()`.
    pub line_offsets: Vec<usize>,
    line_indexes: HashMap<Cow<'a, str>, Vec<usize>>,
}

/// Returns the index key of `line`: trimmed, with confusable characters normalized.
fn normalize_line(line: &str) -> Cow<'_, str> {
    normalize_confusables(line.trim())
}

pub fn get_indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

impl<'a> FileLines<'a> {
    pub fn new(text: &'a str, hunks: &[PatchHunk<'a>]) -> FileLines<'a> {
        let mut file = FileLines { text, lines: Vec::new(), line_offsets: vec![0], line_indexes: HashMap::new() };
        for hunk in hunks {
            for line in hunk.lines.iter().map(|line| line.text).chain(hunk.anchors.iter().copied()) {
                file.line_indexes.entry(normalize_line(line)).or_default();
            }
        }
        for (index, line) in text.split_inclusive('\n').enumerate() {
            file.lines.push(line.strip_suffix('\n').unwrap_or(line));
            file.line_offsets.push(file.line_offsets[index] + line.len());
            if let Some(indexes) = file.line_indexes.get_mut(&*normalize_line(line)) {
                indexes.push(index);
            }
        }
        file
    }

    fn find_occurrences(&self, line: &str) -> &[usize] {
        self.line_indexes.get(&*normalize_line(line)).map_or(&[], Vec::as_slice)
    }

    /// Returns every position where the patch lines `expected` occur consecutively.
    pub fn find_matches(&self, expected: &[&str]) -> Vec<LineMatch> {
        let occurrences = expected.iter().map(|line| self.find_occurrences(line)).enumerate();
        let Some((offset, rarest)) = occurrences.min_by_key(|(_, indexes)| indexes.len()) else { return Vec::new() };
        let starts = rarest.iter().filter_map(|index| index.checked_sub(offset));
        starts.filter_map(|start| Some(LineMatch { start, fuzz: self.compute_fuzz_level(start, expected)? })).collect()
    }

    fn compute_fuzz_level(&self, start: usize, expected: &[&str]) -> Option<FuzzLevel> {
        let mut max_fuzz = FuzzLevel::Exact;
        for (line, expected) in self.lines.get(start..start + expected.len())?.iter().zip(expected) {
            let fuzz = if line == expected {
                FuzzLevel::Exact
            } else if line.trim_end() == expected.trim_end() {
                FuzzLevel::TrailingSpace
            } else if line.trim() == expected.trim() {
                FuzzLevel::Indentation
            } else if normalize_line(line) == normalize_line(expected) {
                FuzzLevel::Confusables
            } else {
                return None;
            };
            max_fuzz = max_fuzz.max(fuzz);
        }
        Some(max_fuzz)
    }

    /// Returns the indexes of lines that contain `needle` at word boundaries: `def parse` matches `def parse(x):` but
    /// not `def parse_all(x):`.
    pub fn find_lines_containing(&self, needle: &str) -> Vec<usize> {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut indexes = Vec::new();
        for offset in memchr::memmem::find_iter(self.text.as_bytes(), needle) {
            let joins_before = needle.starts_with(is_word) && self.text[..offset].ends_with(is_word);
            let joins_after = needle.ends_with(is_word) && self.text[offset + needle.len()..].starts_with(is_word);
            if !joins_before && !joins_after {
                indexes.push(self.line_offsets.partition_point(|start| *start <= offset) - 1);
            }
        }
        indexes.dedup();
        indexes
    }

    /// Returns the range of line `header_index` and the following lines with greater indentation, including a closing
    /// bracket.
    pub fn find_block(&self, header_index: usize) -> Range<usize> {
        let depth = get_indentation(self.lines[header_index]).len();
        let is_in_block = |line: &&&str| {
            let is_bracket = line.trim_start().starts_with([')', ']', '{', '}']);
            let line_depth = get_indentation(line).len();
            line.trim().is_empty() || line_depth > depth || (line_depth == depth && is_bracket)
        };
        header_index..header_index + 1 + self.lines[header_index + 1..].iter().take_while(is_in_block).count()
    }
}
