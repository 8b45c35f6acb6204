//! The report on a turn's `--until` command.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Diff, text};

/// The outcome of a turn's `--until` command, computed from its exit statuses and the recorded file changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckReport {
    pub command: String,
    /// Whether the command exited with status 0 on the turn's final files.
    pub passed: bool,
    /// Whether the command exited with status 0 before the model's first reply.
    pub passed_before: bool,
    /// The number of runs, including the run before the model's first reply.
    pub runs: u32,
    /// The changed tests, and the changed scripts and configuration of the command.
    pub changed_tests: Vec<String>,
    #[serde(flatten)]
    pub size: ChangeSize,
    /// The outcome of each attempt, under `--attempts`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<AttemptReport>,
    /// The report as text, as front ends display it.
    #[serde(skip)]
    pub lines: Vec<String>,
}

/// The outcome of one of a turn's concurrent attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AttemptReport {
    pub worktree: String,
    pub model: String,
    pub passed: bool,
    pub merged: bool,
    /// The start of the error that ended an attempt that did not pass.
    pub error: Option<String>,
    pub changed_tests: Vec<String>,
    #[serde(flatten)]
    pub size: ChangeSize,
    pub cost_usd: Option<f64>,
}

/// The size of a set of file changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeSize {
    pub changed_files: usize,
    pub added_lines: usize,
    pub removed_lines: usize,
}

impl ChangeSize {
    pub(crate) fn from_diffs<'a>(diffs: impl IntoIterator<Item = &'a Diff>) -> ChangeSize {
        let mut size = ChangeSize::default();
        for diff in diffs {
            size.add_file(diff.count_changed_lines());
        }
        size
    }

    pub(crate) fn add_file(&mut self, (added_lines, removed_lines): (usize, usize)) {
        self.changed_files += 1;
        self.added_lines += added_lines;
        self.removed_lines += removed_lines;
    }
}

/// Formats the size as "4 files +52 -9".
impl fmt::Display for ChangeSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} +{} -{}", text::format_count(self.changed_files, "file"), self.added_lines, self.removed_lines)
    }
}
