//! Tracks which lines of each file the model has read, so that the model never overwrites unread content.

use std::collections::HashMap;
use std::path::Path;

use super::writer::read_file_fingerprint;
use crate::context::FileFingerprint;
use crate::os::Mutex;

/// The read state of each file that the model has read, keyed by path.
#[derive(Default)]
pub struct ReadTracker(Mutex<HashMap<String, ReadState>>);

/// The portion of one file that the model has read.
struct ReadState {
    /// The file's fingerprint at the time of the read.
    fingerprint: String,
    /// The number of the first unread line, or `None` if the entire file has been read.
    first_unread_line: Option<usize>,
}

impl ReadTracker {
    /// Records `reads`. Contiguous line ranges with the same fingerprint are merged.
    pub fn record_reads(&self, reads: &[FileFingerprint]) {
        let mut files = self.0.lock();
        for FileFingerprint { path, fingerprint, lines } in reads {
            let previous_unread_line = match files.get(path) {
                Some(previous) if previous.fingerprint == *fingerprint => previous.first_unread_line,
                _ => Some(1),
            };
            let first_unread_line = match (previous_unread_line, *lines) {
                (Some(unread_line), Some((first, _))) if first > unread_line => previous_unread_line,
                (Some(unread_line), Some((_, end))) => end.map(|end| end.max(unread_line)),
                _ => None,
            };
            files.insert(path.clone(), ReadState { fingerprint: fingerprint.clone(), first_unread_line });
        }
    }

    /// Returns the fully read files whose fingerprint has not changed.
    pub fn list_unchanged_files(&self) -> Vec<FileFingerprint> {
        let files = self.0.lock();
        let fully_read = files.iter().filter(|(_, state)| state.first_unread_line.is_none());
        fully_read
            .filter_map(|(path, state)| {
                read_file_fingerprint(Path::new(path)).filter(|current| current.fingerprint == state.fingerprint)
            })
            .collect()
    }

    /// Returns an error message fragment if the model has not fully read the version of `path` identified by
    /// `fingerprint`.
    pub(super) fn describe_unread_content(&self, path: &Path, fingerprint: &str) -> Option<String> {
        let files = self.0.lock();
        let Some(state) = files.get(&*path.to_string_lossy()) else {
            return Some("exists and you have not read it. Read it first.".into());
        };
        if state.fingerprint != fingerprint {
            return Some("has changed since you read it. Read it again first.".into());
        }
        let line = state.first_unread_line?;
        Some(format!("has lines that you have not seen, from {line}. Read them, or edit it instead."))
    }
}
