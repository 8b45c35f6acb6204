//! The diff of one file, independent of any front end.

use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use similar::DiffOp;
use similar::algorithms::{Capture, Compact, Replace, myers};

const CONTEXT_LINES: usize = 3;
/// The cost of a line in a budget, in addition to its length, so that a budget also limits the number of lines.
const LINE_OVERHEAD_BYTES: usize = 64;

/// A line diff of one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diff {
    /// The file path, relative to the working directory if the file is inside that directory.
    pub path: String,
    pub hunks: Vec<Hunk>,
}

/// A contiguous range of changed lines, with up to `CONTEXT_LINES` unchanged lines on each side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hunk {
    /// The 1-based number of the first line, in the old and in the new version.
    pub old_start: usize,
    pub new_start: usize,
    /// The lines of the hunk. Each line starts with a space, `-` or `+`, and has no line ending.
    pub lines: Vec<String>,
}

impl Diff {
    pub fn from_contents(path: impl Into<String>, before: &[u8], after: &[u8]) -> Diff {
        Diff::from_contents_within_budget(path.into(), before, after, usize::MAX).0
    }

    /// Builds a diff with the leading lines that fit in `budget_bytes`. Also returns the numbers of added and removed
    /// lines in the complete diff.
    pub(crate) fn from_contents_within_budget(
        path: String,
        before: &[u8],
        after: &[u8],
        mut budget_bytes: usize,
    ) -> (Diff, (usize, usize)) {
        let (skipped_line_count, before, after) = trim_common_lines(before, after);
        let (before, after) = (String::from_utf8_lossy(before), String::from_utf8_lossy(after));
        let (before, after): (Vec<_>, Vec<_>) =
            (before.split_inclusive('\n').collect(), after.split_inclusive('\n').collect());
        let operations = Diff::compute_diff_operations(&before, &after);
        let changes = operations.iter().filter(|operation| !matches!(operation, DiffOp::Equal { .. }));
        let line_counts = changes.fold((0, 0), |(added, removed), change| {
            (added + change.new_range().len(), removed + change.old_range().len())
        });
        let mut hunks = Vec::new();
        for group in similar::group_diff_ops(operations, CONTEXT_LINES) {
            let mut lines = Vec::new();
            for change in group.iter().flat_map(|operation| operation.iter_changes(&before, &after)) {
                let line = change.value().trim_end_matches(['\r', '\n']);
                budget_bytes = budget_bytes.saturating_sub(line.len() + LINE_OVERHEAD_BYTES);
                if budget_bytes == 0 {
                    break;
                }
                lines.push(format!("{}{line}", change.tag()));
            }
            if lines.is_empty() {
                break;
            }
            hunks.push(Hunk {
                old_start: skipped_line_count + group[0].old_range().start + 1,
                new_start: skipped_line_count + group[0].new_range().start + 1,
                lines,
            });
        }
        (Diff { path, hunks }, line_counts)
    }

    /// Returns the part of a budget that the lines take.
    pub(crate) fn compute_budget_usage(&self) -> usize {
        self.hunks.iter().flat_map(|hunk| &hunk.lines).map(|line| line.len() + LINE_OVERHEAD_BYTES).sum()
    }

    /// Computes the edit script from `old` to `new`. If the 500 ms deadline expires, the script is correct but may not
    /// be minimal.
    pub fn compute_diff_operations(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
        // Calling `myers` directly lets the linker drop the other diff algorithms.
        let mut diff_hook = Compact::new(Replace::new(Capture::new()), old, new);
        let deadline = Instant::now() + Duration::from_millis(500);
        let Ok(()) = myers::diff_deadline(&mut diff_hook, old, 0..old.len(), new, 0..new.len(), Some(deadline));
        diff_hook.into_inner().into_inner().into_ops()
    }

    /// Returns the number of added lines and the number of removed lines.
    pub fn count_changed_lines(&self) -> (usize, usize) {
        let count = |sign| self.hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| line.starts_with(sign)).count();
        (count('+'), count('-'))
    }
}

/// Strips the common leading and trailing lines of `before` and `after`, retaining `CONTEXT_LINES` on each side, and
/// also returns the number of leading lines stripped. The unchanged part of a large file then requires only a byte
/// comparison.
fn trim_common_lines<'a>(before: &'a [u8], after: &'a [u8]) -> (usize, &'a [u8], &'a [u8]) {
    let common_prefix_len = before.iter().zip(after).take_while(|(a, b)| a == b).count();
    let (rest_before, rest_after) = (&before[common_prefix_len..], &after[common_prefix_len..]);
    let common_suffix_len = rest_before.iter().rev().zip(rest_after.iter().rev()).take_while(|(a, b)| a == b).count();
    let start =
        memchr::memrchr_iter(b'\n', &before[..common_prefix_len]).nth(CONTEXT_LINES).map_or(0, |offset| offset + 1);
    let tail = &before[before.len() - common_suffix_len..];
    let end = memchr::memchr_iter(b'\n', tail).nth(CONTEXT_LINES).map_or(0, |offset| common_suffix_len - offset - 1);
    let skipped_line_count = memchr::memchr_iter(b'\n', &before[..start]).count();
    (skipped_line_count, &before[start..before.len() - end], &after[start..after.len() - end])
}

/// Formats the diff in unified format.
impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "--- {0}\n+++ {0}", self.path)?;
        for hunk in &self.hunks {
            let count_lines_except = |sign| hunk.lines.iter().filter(|line| !line.starts_with(sign)).count();
            writeln!(
                f,
                "@@ -{},{} +{},{} @@",
                hunk.old_start,
                count_lines_except('+'),
                hunk.new_start,
                count_lines_except('-')
            )?;
            for line in &hunk.lines {
                writeln!(f, "{line}")?;
            }
        }
        Ok(())
    }
}
