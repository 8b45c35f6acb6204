//! Recovers writes interrupted by a crash. Each write holds a lock file in the state directory, so the next run detects
//! an interrupted write by its unlocked lock file.

use std::path::PathBuf;

use super::plan::{RecordedChange, RestorePlan};
use super::{CheckpointManager, probe};
use crate::context::Result;
use crate::os::{self, staged};
use crate::store::checkpoints::{CheckpointStore, StepKind};
use crate::store::{NamedLock, Store};

const LOCK_NAME_PREFIX: &str = "writing-";

/// A guard that marks a write as in progress.
pub(super) struct WriteGuard {
    /// The identifier shared by the write's temporary files and its checkpoint step.
    pub tag: String,
    _lock: NamedLock,
}

impl WriteGuard {
    pub fn acquire_lock(store: &Store) -> Result<WriteGuard> {
        loop {
            let tag = os::generate_random_hex(6);
            // Retry if another process classifies the new lock file as stale and acquires the lock first.
            if let Some(lock) = store.try_acquire_lock(&format!("{LOCK_NAME_PREFIX}{tag}"))? {
                return Ok(WriteGuard { tag, _lock: lock });
            }
        }
    }
}

impl CheckpointManager {
    /// Recovers all interrupted writes. Must be called when a session is opened. Without a prior crash, the only I/O is
    /// listing the state directory.
    pub fn recover_interrupted_writes(&self) -> Result<()> {
        if self.store.list_lock_names(LOCK_NAME_PREFIX).is_empty() {
            return Ok(());
        }
        let mut tracker = self.acquire_tracker();
        let db = tracker.open_database()?;
        recover_interrupted_writes(&tracker.store, &db, &tracker.roots)
    }
}

pub(super) fn recover_interrupted_writes(store: &Store, db: &CheckpointStore, roots: &[PathBuf]) -> Result<()> {
    for name in store.list_lock_names(LOCK_NAME_PREFIX) {
        let Some(_lock) = store.try_acquire_lock(&name)? else { continue };
        let tag = &name[LOCK_NAME_PREFIX.len()..];
        let Some(step) = db.find_step_by_tag(tag)? else { continue };
        let changes = db.list_changes_as_recorded(step.id)?;
        for change in &changes {
            // If recovery fails, the old and new versions remain in their temporary files.
            let _ = staged::recover_interrupted_write(&change.path, tag);
        }
        // Roll back an incomplete edit, because edits must be atomic. An incomplete rewind is completed by retrying the
        // rewind.
        let is_incomplete =
            changes.iter().any(|change| probe::read_node(&change.path).is_equal_ignoring_mode(change.before));
        if step.kind == StepKind::Edit && is_incomplete {
            let _content_lock = db.acquire_content_lock()?;
            let to_recorded = |change| RecordedChange { change, step_id: step.id, uncertain_during: None };
            RestorePlan::from_changes(db, roots, changes.into_iter().map(to_recorded).collect(), &[], None)?
                .restore_targets(tag);
        }
    }
    Ok(())
}
