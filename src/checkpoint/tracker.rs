//! Synchronizes the baseline with the file system and attributes each change.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use super::attribution::{Activity, Evidence, ObservedWrites};
use super::baseline::Baseline;
use super::git::{self, GitRepository, GitTracker};
use super::oversized::OversizedFiles;
use super::scanner::SnapshotError;
use super::{coverage, recovery, temporary};
use crate::config::Workspace;
use crate::context::{Error, Result};
use crate::sandbox::{TemporaryFiles, WriteLogRegistry};
use crate::store::Store;
use crate::store::checkpoints::{BaselineSlot, ChangeOwner, CheckpointStore, MovedRef, NodeChange, StepKind};

/// The mutable state of [`super::CheckpointManager`].
pub(super) struct ChangeTracker {
    pub store: Store,
    pub workspace: Workspace,
    /// The tracked root directories. No root is an ancestor of another root.
    pub roots: Vec<PathBuf>,
    db: Option<Arc<CheckpointStore>>,
    baseline: Option<Baseline>,
    git: Option<GitTracker>,
    /// Whether the current turn has a step that records `HEAD`.
    has_recorded_head: bool,
    /// The activities being captured, each with its capture ID. The captured changes are assigned to `owner`.
    activities: Vec<(u64, Activity)>,
    owner: Option<ChangeOwner>,
    /// The owner of the changes that daemons make while no activity is running.
    daemon_owner: Option<ChangeOwner>,
    oversized_files: OversizedFiles,
    capture_count: u64,
    write_logs: WriteLogRegistry,
    temporary_files: TemporaryFiles,
    /// The start time of the last snapshot.
    last_snapshot_time: SystemTime,
    /// The end time of the last snapshot.
    interval_start: Instant,
    /// The first step ID of the current turn. Steps with an equal or higher ID never expire.
    first_protected_step_id: i64,
    /// The store size, in bytes, after old checkpoints were last expired.
    size_after_trim: u64,
    /// Whether the workspace exceeds `coverage::MAX_ENTRIES`. Cached because the check requires a long scan.
    has_exceeded_entry_limit: bool,
}

/// The options of one snapshot.
#[derive(Default)]
struct SnapshotOptions<'a> {
    /// The owner of the changes made after the snapshot. `None` attributes the changes to the user.
    next_owner: Option<ChangeOwner>,
    /// Changes that a tool has already recorded, whose paths are skipped.
    recorded: &'a [NodeChange],
    /// Whether cancellation aborts the snapshot. `false` after a command, so that a cancelled command's changes are
    /// still recorded.
    interruptible: bool,
}

impl ChangeTracker {
    pub fn new(
        store: Store,
        workspace: Workspace,
        write_logs: WriteLogRegistry,
        temporary_files: TemporaryFiles,
    ) -> ChangeTracker {
        let mut roots = workspace.writable.clone();
        roots.sort();
        roots.dedup_by(|inner, outer| inner.starts_with(outer));
        ChangeTracker {
            store,
            git: GitRepository::from_workspace(&workspace).map(GitTracker::new),
            workspace,
            roots,
            db: None,
            baseline: None,
            has_recorded_head: false,
            activities: Vec::new(),
            owner: None,
            daemon_owner: None,
            oversized_files: OversizedFiles::default(),
            capture_count: 0,
            write_logs,
            temporary_files,
            last_snapshot_time: UNIX_EPOCH,
            interval_start: Instant::now(),
            first_protected_step_id: 0,
            size_after_trim: 0,
            has_exceeded_entry_limit: false,
        }
    }

    pub fn is_unloaded(&self) -> bool {
        self.baseline.is_none() && !self.roots.is_empty()
    }

    /// Returns the checkpoint store. The first call records the changes of crashed runs in the workspace, to preserve
    /// the chronological order of steps.
    pub fn open_database(&mut self) -> Result<Arc<CheckpointStore>> {
        if let Some(db) = &self.db {
            return Ok(db.clone());
        }
        let db = Arc::new(self.store.open_checkpoints(&self.workspace.root)?);
        self.first_protected_step_id = db.get_next_step_id()?;
        recovery::recover_interrupted_writes(&self.store, &db, &self.roots)?;
        if !self.roots.is_empty() {
            for slot in db.claim_abandoned_slots(&self.roots)? {
                // If recovery of a baseline slot fails, the slot retains its owner and a later run retries the
                // recovery.
                self.baseline = self.load_baseline(&db, slot).ok();
                if self.baseline.is_some() {
                    let _ = self.record_snapshot(&db, SnapshotOptions::default());
                }
            }
        }
        self.db = Some(db.clone());
        Ok(db)
    }

    pub fn get_open_database(&self) -> Option<&CheckpointStore> {
        self.db.as_deref()
    }

    /// Returns the checkpoint store, or `None` if the store has not been created.
    pub fn open_existing_database(&mut self) -> Result<Option<Arc<CheckpointStore>>> {
        if self.db.is_some() || self.store.has_checkpoints() { self.open_database().map(Some) } else { Ok(None) }
    }

    /// Takes the initial snapshot, unless the baseline is loaded.
    fn ensure_baseline(&mut self) -> Result<()> {
        if self.baseline.is_none() { self.take_idle_snapshot() } else { Ok(()) }
    }

    /// Takes the snapshots after which a command's first snapshot needs no full scan.
    pub fn preload_baseline(&mut self) -> Result<()> {
        self.ensure_baseline()?;
        if self.baseline.as_ref().is_some_and(Baseline::needs_watcher) { self.take_idle_snapshot() } else { Ok(()) }
    }

    fn take_idle_snapshot(&mut self) -> Result<()> {
        let options =
            SnapshotOptions { next_owner: self.owner.clone(), interruptible: true, ..SnapshotOptions::default() };
        self.take_snapshot(options).map(drop)
    }

    pub fn list_untracked_paths(&mut self) -> Result<Vec<PathBuf>> {
        self.ensure_baseline()?;
        let root_git_directory = self.workspace.root.join(".git");
        Ok(self
            .baseline
            .iter()
            .flat_map(Baseline::iter_untracked_paths)
            .filter(|path| **path != root_git_directory)
            .cloned()
            .collect())
    }

    /// Returns whether the last snapshot contains `path`.
    pub fn contains_path(&self, path: &Path) -> bool {
        self.baseline.as_ref().is_some_and(|baseline| baseline.contains_path(path))
    }

    /// Takes a snapshot, registers `activity` and returns its capture ID.
    pub fn begin_capture(&mut self, activity: Activity, owner: ChangeOwner) -> Result<u64> {
        self.take_snapshot(SnapshotOptions {
            next_owner: Some(owner.clone()),
            interruptible: true,
            ..SnapshotOptions::default()
        })?;
        self.record_head(&owner)?;
        self.daemon_owner = Some(owner.clone());
        self.owner = Some(owner);
        Ok(self.add_activity(activity))
    }

    pub fn get_repository(&self) -> Option<&GitRepository> {
        self.git.as_ref().map(|git| &git.repository)
    }

    /// Records the current branch once per turn, so that undo can detect a branch switch.
    pub fn record_head(&mut self, owner: &ChangeOwner) -> Result<()> {
        if !self.has_recorded_head
            && let Some(head) = self.get_repository().and_then(GitRepository::read_head)
        {
            let moves = vec![MovedRef { name: git::HEAD.into(), before: Some(head.clone()), after: Some(head) }];
            self.open_database()?.add_step(&owner.session, owner.seq, &StepKind::Git { moves, during: None })?;
        }
        self.has_recorded_head = true;
        Ok(())
    }

    /// Registers `activity` without a snapshot and returns its capture ID. Another capture must be active.
    pub fn add_activity(&mut self, activity: Activity) -> u64 {
        self.capture_count += 1;
        self.activities.push((self.capture_count, activity));
        self.capture_count
    }

    /// Takes a snapshot, unregisters `capture_id` and returns the recorded steps.
    pub fn end_capture(&mut self, capture_id: u64) -> Result<Vec<(StepKind, Vec<NodeChange>)>> {
        if self.activities.len() == 1 {
            self.owner = None;
        }
        let steps =
            self.take_snapshot(SnapshotOptions { next_owner: self.owner.clone(), ..SnapshotOptions::default() });
        self.activities.retain(|(id, _)| *id != capture_id);
        steps
    }

    /// Records the pending changes of running commands and tasks, except for the paths in `recorded`.
    pub fn flush_changes(&mut self, recorded: &[NodeChange]) {
        let failed_earlier = self.baseline.is_none() && self.capture_count > 0;
        if !self.activities.is_empty() || failed_earlier || self.has_daemon_writes() {
            // Ignore snapshot errors: edits and restores do not require a snapshot, and the active captures report the
            // error.
            let _ =
                self.take_snapshot(SnapshotOptions { next_owner: self.owner.clone(), recorded, interruptible: false });
        }
    }

    /// Updates the baseline after a restore, so that neither `restored` nor the restored git state is attributed to a
    /// running task.
    pub fn skip_restored_changes(&mut self, restored: &[NodeChange]) {
        if let Some(git) = &mut self.git {
            git.discard_state();
        }
        self.flush_changes(restored);
    }

    pub fn transfer_ownership(&mut self, owner: ChangeOwner) {
        self.has_recorded_head = false;
        if !self.activities.is_empty() {
            self.owner = Some(owner.clone());
        }
        if !self.activities.is_empty() || self.has_daemon_writes() {
            self.flush_changes(&[]);
        }
        self.daemon_owner = Some(owner);
    }

    /// Returns whether a process that outlived its command may have written since the last snapshot.
    fn has_daemon_writes(&self) -> bool {
        self.activities.is_empty() && self.write_logs.has_daemon_writes(self.last_snapshot_time)
    }

    pub fn enforce_size_limit(&mut self, max_bytes: u64) -> Result<()> {
        let Some(db) = &self.db else { return Ok(()) };
        let first_protected_step_id = std::mem::replace(&mut self.first_protected_step_id, db.get_next_step_id()?);
        self.size_after_trim = db.trim_to_size(max_bytes, self.size_after_trim, first_protected_step_id)?;
        Ok(())
    }

    fn load_baseline(&self, db: &CheckpointStore, slot: BaselineSlot) -> Result<Baseline> {
        Baseline::load_from_store(db, slot, &self.roots, self.store.get_directory())
    }

    fn take_snapshot(&mut self, options: SnapshotOptions) -> Result<Vec<(StepKind, Vec<NodeChange>)>> {
        let start_time = Instant::now();
        let steps = self.try_take_snapshot(options);
        match &steps {
            Ok(steps) => log::debug!(
                "snapshot: recorded_changes={} elapsed_ms={}",
                steps.iter().map(|(_, changes)| changes.len()).sum::<usize>(),
                start_time.elapsed().as_millis()
            ),
            Err(error) => log::debug!("snapshot: elapsed_ms={} error={error}", start_time.elapsed().as_millis()),
        }
        if steps.is_err() {
            // Discard finished logs, which would otherwise accumulate while snapshots fail.
            self.write_logs.take_finished_logs();
        }
        steps
    }

    fn try_take_snapshot(&mut self, options: SnapshotOptions) -> Result<Vec<(StepKind, Vec<NodeChange>)>> {
        if self.roots.is_empty() {
            return Err(Error::failure("neither the home directory nor / is a workspace"));
        }
        if self.has_exceeded_entry_limit {
            return Err(coverage::build_entry_limit_error());
        }
        let db = self.open_database()?;
        match self.record_snapshot(&db, options) {
            Ok(steps) => Ok(steps),
            Err(SnapshotError::TooManyEntries) => {
                self.has_exceeded_entry_limit = true;
                Err(coverage::build_entry_limit_error())
            }
            Err(SnapshotError::Other(error)) => Err(error),
        }
    }

    fn record_snapshot(
        &mut self,
        db: &CheckpointStore,
        options: SnapshotOptions,
    ) -> std::result::Result<Vec<(StepKind, Vec<NodeChange>)>, SnapshotError> {
        let _content_lock = db.acquire_content_lock()?;
        // Take ownership of `self.baseline`, which is reassigned only if the snapshot succeeds.
        let mut baseline = match self.baseline.take() {
            Some(baseline) => baseline,
            None => self.load_baseline(db, db.claim_slot(&self.roots)?)?,
        };
        let is_newly_loaded = baseline.is_newly_loaded();
        let duration = self.interval_start.elapsed();
        let daemon = (!is_newly_loaded && self.has_daemon_writes()).then(Activity::new_daemon);
        if daemon.is_some() {
            baseline.slot.owner = self.daemon_owner.clone();
        }
        let last_snapshot_time = std::mem::replace(&mut self.last_snapshot_time, SystemTime::now());
        let observed_writes =
            ObservedWrites::new(last_snapshot_time, baseline.get_hard_linked_paths().clone(), &self.write_logs);
        let mut changes = baseline.refresh_entries(db, options.interruptible)?;
        let mut steps = Vec::new();
        let mut moves = Ok(Vec::new());
        if let Some(git) = &mut self.git {
            if let Some(owner) = baseline.slot.owner.as_ref().filter(|_| is_newly_loaded) {
                git.load_state(db, &owner.git_state);
            }
            moves = git.take_moves(db);
        }
        if baseline.slot.owner.is_some() {
            let recorded: HashSet<_> = options.recorded.iter().map(|change| &change.path).collect();
            changes.retain(|change| !recorded.contains(&change.path));
            // After a crash or a failed snapshot, nothing is known about the interval.
            let activities: Vec<_> = self
                .activities
                .iter()
                .map(|(_, activity)| activity)
                .chain(&daemon)
                .filter(|_| !is_newly_loaded)
                .collect();
            let evidence = Evidence { activities: &activities, observed_writes: Some(&observed_writes), duration };
            steps = evidence.classify_changes(db, Some(&baseline), changes)?;
            match (moves, self.get_repository()) {
                (Ok(moves), Some(repository)) => steps.extend(evidence.classify_moves(repository, moves)),
                (Err(error), _) => {
                    let kind = StepKind::Untracked { activity_name: "git commands".into(), reason: error.message };
                    steps.push((kind, Vec::new()));
                }
                _ => {}
            }
        }
        temporary::add_import_sources(&mut steps, &self.temporary_files.take_imports(), last_snapshot_time);
        let mut next_owner = options.next_owner;
        if let Some(owner) = &mut next_owner {
            owner.first_step_id = Some(db.get_next_step_id()?);
            owner.git_state = self.git.as_ref().map(|git| git.compact_state.clone()).unwrap_or_default();
        }
        self.oversized_files.resolve_nodes(&mut steps);
        baseline.save_changes(db, &steps, next_owner)?;
        self.baseline = Some(baseline);
        self.interval_start = Instant::now();
        Ok(steps)
    }
}

impl Drop for ChangeTracker {
    fn drop(&mut self) {
        if self.has_daemon_writes() {
            self.flush_changes(&[]);
        }
    }
}
