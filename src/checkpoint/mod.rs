//! Records file changes made by the model's tools, commands, hooks and tasks, for diffs and undo.
//!
//! An editing tool declares its writes in advance ([`Journal::write_files`]). All other changes are captured
//! ([`Journal::begin_capture`]) by comparing the workspace with a baseline before and after the activity. Changes in
//! the first snapshot are attributed to the user and only update the baseline. Changes in the second snapshot are
//! stored as a step, unless the sandbox's write log shows that no command wrote the path.

// Change detection.
mod append;
mod attribution;
mod baseline;
mod capture;
mod coverage;
mod dirty_paths;
mod fingerprint;
mod moves;
mod oversized;
mod parallel;
mod reader;
mod scanner;
mod temporary;
mod tracker;

// Writing, diffing and restoring files.
mod database;
mod diff;
mod diff_groups;
mod file_diff;
mod git;
mod merge;
mod plan;
mod probe;
mod recovery;
mod renames;
mod restore;
mod reversal;
mod rewind;
mod write;

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

pub use attribution::{Activity, ActivityKind};
pub use capture::{CapturedChanges, ChangeCapture};
pub use coverage::describe_untracked_reason;
pub use diff::{DiffReport, DiffRequest, DiffStat};
pub use file_diff::FileDiff;
pub use git::GitChange;
pub use merge::merge_contents;
pub use plan::{Obstacle, Resolution, RestoreOutcome, RestoredPath};
pub use rewind::{RewindReport, RewindRequest};
pub use write::FileWrite;

use crate::config::Workspace;
use crate::context::Result;
use crate::os::{self, Interest, Mutex, Waker};
use crate::sandbox::{TemporaryFiles, WriteLogRegistry};
use crate::store::Store;
use crate::store::checkpoints::{ChangeOwner, StepKind};
use tracker::ChangeTracker;

const PRELOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// The checkpoints of one workspace, shared by a session and its sub-agents. Initialized lazily and cheap to clone.
#[derive(Clone)]
pub struct CheckpointManager {
    store: Store,
    tracker: Arc<Mutex<ChangeTracker>>,
    /// The waker that is signaled when the thread spawned by `start_preload` exits.
    preload_waker: Arc<OnceLock<Waker>>,
    /// The registry of write logs. Each supervised command's log is registered before the command starts.
    pub write_logs: WriteLogRegistry,
    pub temporary_files: TemporaryFiles,
    /// The sessions whose stored claims have been added to `temporary_files`.
    sessions_with_loaded_files: Arc<Mutex<HashSet<String>>>,
}

/// Records changes for one session at one sequence number of its log.
#[derive(Clone)]
pub struct Journal {
    checkpoints: CheckpointManager,
    pub session: String,
    seq: i64,
}

impl CheckpointManager {
    pub fn new(store: Store, workspace: Workspace) -> CheckpointManager {
        let write_logs = WriteLogRegistry::default();
        let temporary_files = TemporaryFiles::default();
        let tracker = Arc::new(Mutex::new(ChangeTracker::new(
            store.clone(),
            workspace,
            write_logs.clone(),
            temporary_files.clone(),
        )));
        CheckpointManager {
            store,
            tracker,
            preload_waker: Arc::default(),
            write_logs,
            temporary_files,
            sessions_with_loaded_files: Arc::default(),
        }
    }

    /// Creates a journal for `session`. `seq` is the sequence number of the session's next log entry.
    pub fn create_journal(&self, session: &str, seq: i64) -> Journal {
        Journal { checkpoints: self.clone(), session: session.into(), seq }
    }

    /// Returns the paths that undo cannot restore, as of the last snapshot: oversized or unreadable files, and each
    /// nested `.git`. Build output is not included. An error means that no path is tracked.
    pub fn list_untracked_paths(&self) -> Result<Vec<PathBuf>> {
        self.acquire_tracker().list_untracked_paths()
    }

    /// Takes the initial snapshot on a background thread. Call it before waiting for the model or the user, if a
    /// command may follow.
    pub fn start_preload(&self) {
        if self.preload_waker.get().is_some() || !self.tracker.try_lock().is_some_and(|tracker| tracker.is_unloaded()) {
            return;
        }
        let Ok(waker) = Waker::new() else { return };
        let preload_waker = self.preload_waker.get_or_init(|| waker);
        let checkpoints = self.clone();
        let cancel = os::CancellationToken::get_current_token();
        let spawned = std::thread::Builder::new().spawn(move || {
            cancel.bind_to_thread();
            // Ignore errors: the next command's snapshot repeats the scan and reports any error.
            let _ = checkpoints.tracker.lock().preload_baseline();
            if let Some(preload_waker) = checkpoints.preload_waker.get() {
                preload_waker.wake_poller();
            }
        });
        if spawned.is_err() {
            preload_waker.wake_poller();
        }
    }

    /// Returns whether the preload thread is still running, in which case no capture has started yet.
    fn is_preloading(&self) -> bool {
        let is_pending = |preload_waker: &Waker| {
            os::wait_for_readiness(&[Interest::Read(preload_waker.as_fd())], Some(Instant::now())) == Ok(None)
        };
        self.preload_waker.get().is_some_and(is_pending)
    }

    /// Records the changes of commands whose parent process was killed, so that those changes remain distinguishable
    /// from the user's later edits.
    pub fn recover_abandoned_changes(&self) -> Result<()> {
        self.acquire_tracker().open_existing_database()?;
        Ok(())
    }

    /// Expires old checkpoints if the store exceeds `max_bytes`. Call between turns.
    pub fn enforce_size_limit(&self, max_bytes: u64) -> Result<()> {
        // If a snapshot holds the tracker lock, defer size limit enforcement to the next turn.
        self.tracker.try_lock().map_or(Ok(()), |mut tracker| tracker.enforce_size_limit(max_bytes))
    }

    /// Copies the undoable steps of `source_session` to its fork `target_session`.
    pub fn copy_session_steps(&self, source_session: &str, target_session: &str) -> Result<()> {
        let Some(db) = self.acquire_tracker().open_existing_database()? else { return Ok(()) };
        let mut steps = db.list_steps(source_session)?;
        steps.retain(|step| !matches!(step.kind, StepKind::Rewind(_)));
        db.copy_steps(&steps, target_session)
    }

    fn acquire_tracker(&self) -> MutexGuard<'_, ChangeTracker> {
        if let Some(preload_waker) = self.preload_waker.get() {
            // Block in `wait` instead of on the mutex so that the UI stays responsive. Cancellation also stops the
            // preload thread.
            let _ = os::wait_for_readiness(
                &[Interest::Read(preload_waker.as_fd())],
                Some(Instant::now() + PRELOAD_TIMEOUT),
            );
        }
        self.tracker.lock()
    }
}

impl Journal {
    /// Attributes further changes by running tasks to the new turn. Call after the turn's first message is stored.
    pub fn begin_turn(&self) {
        if !self.checkpoints.is_preloading() {
            self.checkpoints.tracker.lock().transfer_ownership(self.to_owner());
        }
    }

    /// Registers the output file at `path` for deletion with the session.
    pub fn register_output_file(&self, path: &Path) {
        // If registration fails, the output file remains until the operating system cleans the temporary directory.
        let _ = self.checkpoints.store.register_output_file(&self.session, path);
    }

    /// Records that the changes of `activity_name` were not fully captured, so that undo reports the activity with
    /// `reason`.
    pub fn record_untracked_activity(&self, activity_name: &str, reason: &str) {
        let kind = StepKind::Untracked { activity_name: activity_name.into(), reason: reason.into() };
        // Ignore a store error, which has already been reported to the user.
        let _ = self
            .checkpoints
            .acquire_tracker()
            .open_database()
            .and_then(|db| db.add_step(&self.session, self.seq, &kind));
    }

    fn to_owner(&self) -> ChangeOwner {
        ChangeOwner { session: self.session.clone(), seq: self.seq, ..ChangeOwner::default() }
    }
}
