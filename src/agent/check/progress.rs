//! Detects that the model makes no progress on a failing check.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::agent::hooks::CheckRun;
use crate::context::{Error, ErrorKind, Result};
use crate::os::file;
use crate::store::checkpoints::ContentHash;

/// The number of consecutive failed runs without a file change that ends the turn.
const MAX_UNCHANGED_RUNS: u32 = 3;

/// The mode and content hash of each file that the turn has changed. The value is `None` for a deleted file.
type FileStates = BTreeMap<PathBuf, Option<(u32, ContentHash)>>;

/// The file states after each failed run of one check.
#[derive(Default)]
pub(super) struct ProgressTracker {
    states: Vec<FileStates>,
    /// The paths that every run has written, or `None` before the first run.
    always_written_paths: Option<BTreeSet<PathBuf>>,
    unchanged_run_count: u32,
}

impl ProgressTracker {
    /// Records `run` and the state of `changed_paths`. Fails if `run` failed and the turn should end.
    pub fn record_run(
        &mut self,
        run: &CheckRun,
        changed_paths: &[PathBuf],
        edited_paths: &BTreeSet<PathBuf>,
    ) -> Result<()> {
        self.always_written_paths
            .get_or_insert_with(|| run.written_paths.clone())
            .retain(|path| run.written_paths.contains(path));
        let Some(failure) = &run.failure else { return Ok(()) };
        let current: FileStates = changed_paths.iter().map(|path| (path.clone(), read_file_state(path))).collect();
        let equals_current = |state: &FileStates| {
            let mut paths = state.keys().chain(current.keys());
            paths.all(|path| state.get(path) == current.get(path) || self.is_check_output(path, edited_paths))
        };
        let matching_index = self.states.iter().rposition(equals_current);
        let build_error = |reason: &str| Error::new(ErrorKind::TurnLimit, format!("stopped {reason}. {failure}"));
        match matching_index {
            Some(index) if index + 1 == self.states.len() => self.unchanged_run_count += 1,
            Some(_) => return Err(build_error("because the files returned to a state that already failed")),
            None => {
                self.unchanged_run_count = 0;
                self.states.push(current);
            }
        }
        if self.unchanged_run_count >= MAX_UNCHANGED_RUNS {
            return Err(build_error(&format!("after {MAX_UNCHANGED_RUNS} more tries with no file change")));
        }
        Ok(())
    }

    /// Returns whether `path` is an output of the check, such as a coverage report, whose changes are not progress.
    pub fn is_check_output(&self, path: &Path, edited_paths: &BTreeSet<PathBuf>) -> bool {
        self.always_written_paths.as_ref().is_some_and(|paths| paths.contains(path)) && !edited_paths.contains(path)
    }
}

fn read_file_state(path: &Path) -> Option<(u32, ContentHash)> {
    let content = match std::fs::read_link(path) {
        Ok(target) => ContentHash::from_bytes(target.as_os_str().as_encoded_bytes()),
        Err(_) => ContentHash::from_reader(file::open_regular_file(path).ok()?.0).ok()?,
    };
    Some((path.symlink_metadata().ok()?.mode(), content))
}
