//! Applies the hunks of one file to its text.

use std::ops::Range;

use super::indent;
use super::lines::{FileLines, FuzzLevel};
use super::parse::{HunkLineKind, PatchHunk, collect_old_lines};
use super::placement::{Placement, locate_hunk};
use crate::os;

/// The maximum number of hunk failures explained. Each explanation searches and quotes the file.
const MAX_FAILURES: usize = 30;

/// The edits that a file's hunks produce.
pub struct AppliedHunks {
    /// Sorted byte ranges of the text, each with its replacement.
    pub edits: Vec<(Range<usize>, String)>,
    /// Notes for the model on hunks that matched inexactly or ambiguously.
    pub notes: Vec<String>,
}

/// A range of file lines and the complete replacement lines.
struct LineReplacement {
    lines: Range<usize>,
    text: String,
    hunk_number: usize,
}

/// Locates `hunks` in `text` and returns the edits. The error contains one message per failed hunk.
pub fn apply_hunks(text: &str, hunks: &[PatchHunk], path: &str) -> Result<AppliedHunks, Vec<String>> {
    let file = FileLines::new(text, hunks);
    let (mut replacements, mut notes, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    let mut cursor = 0;
    for (hunk, number) in hunks.iter().zip(1..) {
        if failures.len() == MAX_FAILURES || os::check_cancellation().is_err() {
            failures.push(format!("Hunks {number} to {} of {path} were not tried.", hunks.len()));
            break;
        }
        let result = locate_hunk(hunk, &file, cursor)
            .and_then(|placement| Ok((build_replacements(&placement, &file, number)?, placement)));
        match result {
            Ok((hunk_replacements, placement)) => {
                replacements.extend(hunk_replacements);
                notes.extend(format_placement_note(&placement).map(|note| format!("Hunk {number} of {path} {note}.")));
                let old_count = collect_old_lines(placement.lines).len();
                // A hunk that only appends to the file does not advance `cursor`.
                if old_count > 0 || !hunk.anchors.is_empty() {
                    cursor = placement.position.start + old_count;
                }
            }
            Err(reason) => failures.push(format!("Hunk {number} of {path} {reason}")),
        }
    }
    replacements.sort_by_key(|replacement| (replacement.lines.start, replacement.lines.end));
    for pair in replacements.windows(2) {
        if pair[1].lines.start < pair[0].lines.end {
            let (first, second, line) = (pair[0].hunk_number, pair[1].hunk_number, pair[1].lines.start + 1);
            failures.push(format!("Hunks {first} and {second} of {path} both change line {line}. Make them one hunk."));
        }
    }
    if failures.is_empty() {
        Ok(AppliedHunks { edits: to_text_edits(replacements, &file), notes })
    } else {
        Err(failures)
    }
}

/// Builds the replacements for `placement`. Context lines are excluded, so that a fuzzy match does not modify the
/// file's context lines.
fn build_replacements(
    placement: &Placement,
    file: &FileLines,
    hunk_number: usize,
) -> Result<Vec<LineReplacement>, String> {
    let mut line_index = placement.position.start;
    let added = indent::reindent_added_lines(placement.lines, &file.lines[line_index..]).ok_or_else(|| {
        let excerpt: String = (line_index..line_index + collect_old_lines(placement.lines).len().min(10))
            .map(|index| {
                format!("\n{}\t{}", index + 1, &file.lines[index][..file.lines[index].floor_char_boundary(300)])
            })
            .collect();
        format!("is indented unlike the file, so its new lines have no clear place. Indent it all as here:{excerpt}")
    })?;
    let mut added = added.into_iter();
    let mut replacements = Vec::new();
    for run in placement.lines.chunk_by(|a, b| (a.kind == HunkLineKind::Context) == (b.kind == HunkLineKind::Context)) {
        let old_count = collect_old_lines(run).len();
        if run[0].kind != HunkLineKind::Context {
            let text = added.by_ref().take(run.len() - old_count).map(|line| line + "\n").collect();
            replacements.push(LineReplacement { lines: line_index..line_index + old_count, text, hunk_number });
        }
        line_index += old_count;
    }
    Ok(replacements)
}

fn format_placement_note(placement: &Placement) -> Option<String> {
    let fuzz_note = match placement.position.fuzz {
        FuzzLevel::Exact if placement.warning.is_none() => return None,
        FuzzLevel::Exact => "",
        FuzzLevel::TrailingSpace => ". It matched only without the spaces at line ends",
        FuzzLevel::Indentation => ". It matched only without its indentation; the file's was kept",
        FuzzLevel::Confusables => ". It matched only with look-alike characters, such as curly quotes, taken as plain",
    };
    Some(format!(
        "went to line {}{}{fuzz_note}",
        placement.position.start + 1,
        placement.warning.as_deref().unwrap_or("")
    ))
}

fn to_text_edits(replacements: Vec<LineReplacement>, file: &FileLines) -> Vec<(Range<usize>, String)> {
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for LineReplacement { lines, text, .. } in replacements {
        let range = file.line_offsets[lines.start]..file.line_offsets[lines.end];
        match edits.last_mut() {
            Some((previous_range, previous_text)) if previous_range.end == range.start => {
                previous_range.end = range.end;
                previous_text.push_str(&text);
            }
            _ => edits.push((range, text)),
        }
    }
    // Preserve a missing trailing newline.
    if let Some((range, text)) = edits.last_mut()
        && range.end == file.text.len()
        && !file.text.is_empty()
        && !file.text.ends_with('\n')
    {
        if text.pop().is_none() {
            range.start = range.start.saturating_sub(1);
        } else if range.start == range.end {
            text.insert(0, '\n');
        }
    }
    edits
}
