//! Captures the workspace changes made while a command, task or hook runs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::attribution::{Activity, ActivityKind, Evidence};
use super::{Journal, probe};
use crate::context::{ErrorKind, Result};
use crate::store::checkpoints::{Node, NodeChange, StepKind};

/// An active change capture, which ends on `finish` or on drop.
pub struct ChangeCapture {
    journal: Journal,
    activity: Activity,
    /// The capture ID, or `None` if the capture failed to start or has ended.
    capture_id: Option<u64>,
    /// Additional files to capture, including files excluded from checkpoints, each with its initial node.
    extra_files: Vec<(PathBuf, Node)>,
    error_message: Option<String>,
}

/// The changes recorded by a `ChangeCapture`.
#[derive(Default)]
pub struct CapturedChanges {
    /// The number of changed files and symlinks.
    pub file_count: usize,
    /// The changed paths attributed to the activity. All other changed paths are in `uncertain_paths`.
    attributed_paths: HashSet<PathBuf>,
    uncertain_paths: Vec<PathBuf>,
    /// The message of an error that may have left changes unrecorded.
    pub error_message: Option<String>,
}

impl CapturedChanges {
    /// Returns whether `path` changed and the change is attributed to the activity rather than the user.
    pub fn is_attributed(&self, path: &Path) -> bool {
        self.attributed_paths.contains(path)
    }

    pub fn iter_paths(&self) -> impl Iterator<Item = &Path> {
        self.attributed_paths.iter().chain(&self.uncertain_paths).map(PathBuf::as_path)
    }
}

impl Journal {
    /// Starts capturing the changes of `activity`. Fails only on cancellation; a snapshot error is recorded for undo to
    /// report.
    pub fn begin_capture(&self, activity: Activity) -> Result<ChangeCapture> {
        self.load_temporary_files();
        let mut capture = self.create_capture(activity.clone());
        let result = self.checkpoints.acquire_tracker().begin_capture(activity, self.to_owner());
        match result {
            Ok(capture_id) => capture.capture_id = Some(capture_id),
            Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                self.record_untracked_activity(&capture.activity.name, &error.message);
                capture.error_message = Some(error.message);
            }
        }
        Ok(capture)
    }

    fn create_capture(&self, activity: Activity) -> ChangeCapture {
        ChangeCapture {
            journal: self.clone(),
            activity,
            capture_id: None,
            extra_files: Vec::new(),
            error_message: None,
        }
    }
}

impl ChangeCapture {
    /// Starts a capture for the background task `name`, which this capture's command spawned.
    pub fn begin_task_capture(&self, name: String) -> ChangeCapture {
        let mut capture = self.journal.create_capture(Activity { kind: ActivityKind::Task, name, ..self.activity });
        if self.capture_id.is_some() {
            capture.capture_id =
                Some(self.journal.checkpoints.acquire_tracker().add_activity(capture.activity.clone()));
        }
        capture
    }

    /// Adds `files` to the capture, including files outside the workspace.
    pub fn include_files(&mut self, files: &[PathBuf]) {
        self.extra_files.extend(files.iter().map(|path| (path.clone(), probe::read_node(path))));
    }

    pub fn finish_capture(mut self) -> CapturedChanges {
        let mut captured = CapturedChanges { error_message: self.error_message.take(), ..CapturedChanges::default() };
        match self.record_steps() {
            Ok(steps) => {
                for (kind, changes) in steps {
                    captured.file_count += changes.iter().filter(|change| change.is_file_change()).count();
                    let paths = changes.into_iter().map(|change| change.path);
                    if matches!(kind, StepKind::Command | StepKind::ObservedWrites) {
                        captured.attributed_paths.extend(paths);
                    } else {
                        captured.uncertain_paths.extend(paths);
                    }
                }
            }
            Err(error) => {
                self.journal.record_untracked_activity(&self.activity.name, &error.message);
                captured.error_message = Some(error.message);
            }
        }
        captured
    }

    fn record_steps(&mut self) -> Result<Vec<(StepKind, Vec<NodeChange>)>> {
        if self.capture_id.is_none() && self.extra_files.is_empty() {
            return Ok(Vec::new());
        }
        self.journal.save_temporary_files();
        let mut tracker = self.journal.checkpoints.acquire_tracker();
        let mut steps = match self.capture_id.take() {
            Some(capture_id) => tracker.end_capture(capture_id)?,
            None => Vec::new(),
        };
        let mut extra_changes = Vec::new();
        for (path, before) in std::mem::take(&mut self.extra_files) {
            let is_tracked = steps.iter().flat_map(|(_, changes)| changes).any(|change| change.path == path)
                || tracker.contains_path(&path);
            let after = probe::read_node(&path);
            if !is_tracked && after != before {
                extra_changes.push(NodeChange { path, before, after, affects_hard_links: true });
            }
        }
        if extra_changes.is_empty() {
            return Ok(steps);
        }
        let db = tracker.open_database()?;
        let _content_lock = db.acquire_content_lock()?;
        for change in &extra_changes {
            probe::store_content(&db, &change.path, change.after)?;
        }
        // The sandbox may not record writes outside the workspace.
        let evidence = Evidence { activities: &[&self.activity], observed_writes: None, duration: Duration::ZERO };
        for (kind, changes) in evidence.classify_changes(&db, None, extra_changes)? {
            db.add_changes(db.add_step(&self.journal.session, self.journal.seq, &kind)?, &changes, None)?;
            steps.push((kind, changes));
        }
        Ok(steps)
    }
}

impl Drop for ChangeCapture {
    fn drop(&mut self) {
        // On failure, the next snapshot records the changes.
        let _ = self.record_steps();
    }
}
