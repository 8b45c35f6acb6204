//! Shared results of a parallel walk: the first matches in path order, and the skipped paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::config::Workspace;
use crate::context::text;
use crate::os::{Mutex, RwLock};

const MAX_LISTED_PATHS: usize = 8;

/// The first results in path order whose total size is at most `max_bytes`, independent of insertion order.
pub struct TopResults {
    max_bytes: usize,
    retained: RwLock<RetainedResults>,
}

/// The retained results and their total size in bytes.
#[derive(Default)]
struct RetainedResults {
    by_path: BTreeMap<Vec<u8>, String>,
    total_bytes: usize,
}

/// The result lines within the size limit.
pub struct SearchOutput {
    pub text: String,
    pub is_truncated: bool,
}

impl TopResults {
    pub fn new(max_bytes: usize) -> TopResults {
        TopResults { max_bytes, retained: RwLock::default() }
    }

    /// Returns false if results that sort before `path` already exceed `max_bytes`, so `path` can be skipped.
    pub fn can_accept(&self, path: &Path) -> bool {
        let retained = self.retained.read();
        let path = path.as_os_str().as_encoded_bytes();
        retained.total_bytes <= self.max_bytes
            || retained.by_path.last_key_value().is_none_or(|(last, _)| path < last.as_slice())
    }

    /// Adds the result for `path`. `lines` must end in a newline.
    pub fn add_result(&self, path: &Path, lines: String) {
        let RetainedResults { by_path, total_bytes } = &mut *self.retained.write();
        *total_bytes += lines.len();
        by_path.insert(path.as_os_str().as_encoded_bytes().into(), lines);
        // Retain one result past `max_bytes` so that `into_output` can detect truncation.
        while let Some(last) = by_path.last_entry().filter(|last| *total_bytes - last.get().len() > self.max_bytes) {
            *total_bytes -= last.remove().len();
        }
    }

    /// Concatenates the results, truncated to `max_bytes` and `max_lines` (0 means unlimited).
    pub fn into_output(self, max_lines: usize) -> SearchOutput {
        let mut text: String = self.retained.into_inner().by_path.into_values().collect();
        let within_limit = &text.as_bytes()[..text.len().min(self.max_bytes)];
        let last_line_end =
            max_lines.checked_sub(1).and_then(|last| memchr::memchr_iter(b'\n', within_limit).nth(last));
        let end = last_line_end.or(memchr::memrchr(b'\n', within_limit)).unwrap_or(0);
        let is_truncated = end + 1 < text.len();
        text.truncate(end);
        SearchOutput { text, is_truncated }
    }
}

/// The reason that a path was skipped. `IgnoredDirectory`, `IgnoredFile`, `Binary` and `Symlink` are reported only if
/// the search has no results.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    IgnoredDirectory,
    IgnoredFile,
    Binary,
    Symlink,
    Secret,
    UnreadableFile,
    UnreadableDirectory,
    SpecialFile,
    PartlyBinary,
    LineTooLong,
    UnreadableIgnoreFile,
}

impl SkipReason {
    fn is_routine(self) -> bool {
        self <= SkipReason::Symlink
    }

    /// Returns the outcome text and the noun for the skipped path.
    fn get_reason_labels(self) -> (&'static str, &'static str) {
        match self {
            SkipReason::IgnoredDirectory => ("Not searched unless named", "ignored directory"),
            SkipReason::IgnoredFile => ("Not searched unless named", "ignored file"),
            SkipReason::Binary => ("Not searched unless named", "binary file"),
            SkipReason::Symlink => ("Not searched unless named", "link"),
            SkipReason::Secret => ("Not searched", "secret or denied file"),
            SkipReason::UnreadableFile => ("Not searched", "unreadable file"),
            SkipReason::UnreadableDirectory => ("Not searched", "unreadable directory"),
            SkipReason::SpecialFile => ("Not searched", "special file"),
            SkipReason::PartlyBinary => ("Searched only up to binary data", "file"),
            SkipReason::LineTooLong => ("Stopped at a line longer than 64 MiB", "file"),
            SkipReason::UnreadableIgnoreFile => ("Not applied, because not readable as text", "ignore file"),
        }
    }
}

/// The paths that a walk skipped, reported so that the model does not assume a complete result.
#[derive(Default)]
pub struct SkipLog(Mutex<BTreeMap<SkipReason, SkippedPaths>>);

/// The paths skipped for one `SkipReason`.
#[derive(Default)]
struct SkippedPaths {
    count: usize,
    /// Up to `MAX_LISTED_PATHS` paths with the lowest depth, as `(depth, path)`.
    shallowest: BTreeSet<(usize, PathBuf)>,
}

impl SkipLog {
    pub fn record_skip(&self, reason: SkipReason, path: &Path) {
        let depth = memchr::memchr_iter(b'/', path.as_os_str().as_encoded_bytes()).count();
        let mut by_reason = self.0.lock();
        let paths = by_reason.entry(reason).or_default();
        paths.count += 1;
        if paths.shallowest.len() < MAX_LISTED_PATHS
            || paths.shallowest.last().is_some_and(|(max_depth, _)| depth <= *max_depth)
        {
            paths.shallowest.insert((depth, path.into()));
            if paths.shallowest.len() > MAX_LISTED_PATHS {
                paths.shallowest.pop_last();
            }
        }
    }

    /// Formats one note per skip reason, each preceded by a newline.
    pub fn format_notes(self, has_no_results: bool, workspace: &Workspace) -> String {
        let mut notes = String::new();
        for (reason, SkippedPaths { count, shallowest }) in self.0.into_inner() {
            let (outcome, noun) = reason.get_reason_labels();
            if reason == SkipReason::Secret {
                // Omit the paths, because the model would otherwise try to read each path.
                notes += &format!("\n[{outcome}: {}.]", text::format_count(count, noun));
            } else if has_no_results || !reason.is_routine() {
                let names: Vec<String> =
                    shallowest.iter().map(|(_, path)| workspace.format_display_path(path)).collect();
                let (count_text, ellipsis) =
                    (text::format_count(count, noun), if count > names.len() { ", …" } else { "" });
                notes += &format!("\n[{outcome}: {count_text} ({}{ellipsis}).]", names.join(", "));
            }
        }
        notes
    }
}
