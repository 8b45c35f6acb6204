//! Detects changes to the git state between snapshots.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{GitRepository, GitState, is_file_name};
use crate::checkpoint::fingerprint;
use crate::context::{Error, Result};
use crate::store::checkpoints::{CheckpointStore, ContentHash, MovedRef};

/// The fingerprint of a missing file.
const MISSING_FINGERPRINT: u64 = u64::MAX;
/// The entry of a compact state that refers to the stored map of all refs.
const REFS_ENTRY: &str = "refs";

/// A repository's state at the last snapshot.
pub struct GitTracker {
    pub repository: GitRepository,
    /// `None` before the first snapshot, and after an error.
    state: Option<GitState>,
    /// `state` with its refs, which can be thousands, replaced by one content reference. Stored for crash recovery.
    pub compact_state: GitState,
    /// Git updates a ref by renaming a file, which changes the fingerprint of the parent directory.
    fingerprints: Vec<(PathBuf, u64)>,
}

impl GitTracker {
    pub fn new(repository: GitRepository) -> GitTracker {
        GitTracker { repository, state: None, compact_state: GitState::new(), fingerprints: Vec::new() }
    }

    /// Sets the previous state to `compact_state`, which an interrupted run stored.
    pub fn load_state(&mut self, db: &CheckpointStore, compact_state: &GitState) {
        let mut files = compact_state.clone();
        let content = files.remove(REFS_ENTRY).and_then(|reference| db.read_referenced_content(&reference).ok());
        let refs = content.and_then(|content| serde_json::from_slice::<GitState>(&content).ok());
        self.state = refs.map(|refs| refs.into_iter().chain(files).collect());
        self.fingerprints.clear();
    }

    /// Discards the previous state, so that the next snapshot reports no changes.
    pub fn discard_state(&mut self) {
        self.state = None;
    }

    /// Returns the changes since the previous call.
    pub fn take_moves(&mut self, db: &CheckpointStore) -> Result<Vec<MovedRef>> {
        if self.is_current(db) {
            return Ok(Vec::new());
        }
        let before = self.state.take();
        self.compact_state.clear();
        self.fingerprints.clear();
        let after = self.repository.read_state(db, &mut |path| {
            self.fingerprints.push((path.into(), read_fingerprint(path, SystemTime::now())));
        })?;
        let (files, refs): (GitState, GitState) = after.clone().into_iter().partition(|(name, _)| is_file_name(name));
        let encoded_refs = serde_json::to_vec(&refs).map_err(|error| Error::failure(error.to_string()))?;
        self.compact_state = files;
        self.compact_state.insert(REFS_ENTRY.into(), db.store_bytes(&encoded_refs)?.to_reference());
        let moves = before.map(|before| compare_states(&before, &after)).unwrap_or_default();
        self.state = Some(after);
        Ok(moves)
    }

    fn is_current(&self, db: &CheckpointStore) -> bool {
        let now = SystemTime::now();
        let is_unchanged = |(path, previous): &(PathBuf, u64)| {
            *previous != fingerprint::UNKNOWN && read_fingerprint(path, now) == *previous
        };
        // Between commands, no row references the contents, so garbage collection may have deleted them.
        let is_stored = |reference: &String| {
            ContentHash::from_reference(reference).is_some_and(|hash| db.has_content(hash).unwrap_or(false))
        };
        self.state.is_some()
            && !self.fingerprints.is_empty()
            && self.fingerprints.iter().all(is_unchanged)
            && self.compact_state.values().all(is_stored)
    }
}

pub(super) fn compare_states(before: &GitState, after: &GitState) -> Vec<MovedRef> {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let build_move = |name: &String| MovedRef {
        name: name.clone(),
        before: before.get(name).cloned(),
        after: after.get(name).cloned(),
    };
    names.into_iter().filter(|name| before.get(*name) != after.get(*name)).map(build_move).collect()
}

fn read_fingerprint(path: &Path, now: SystemTime) -> u64 {
    path.metadata().map_or(MISSING_FINGERPRINT, |metadata| fingerprint::hash_file_metadata(&metadata, now))
}
