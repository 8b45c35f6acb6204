//! Undo and redo of a session's steps.
//!
//! The whole restore is planned first. If a part of the plan needs the user's decision, nothing is modified. Otherwise
//! the rewind is stored as a step and then applied. `/redo` reverts that step.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;

use super::git::{self, GitChange, GitPlan, RecordedMove};
use super::plan::{RecordedChange, Resolution, RestoreOutcome, RestorePlan, RestoredPath};
use super::recovery::WriteGuard;
use super::tracker::ChangeTracker;
use super::{Journal, database};
use crate::context::Result;
use crate::store::checkpoints::{CheckpointStep, CheckpointStore, MovedRef, NodeChange, Rewind, StepKind};

/// The parameters of an undo.
pub struct RewindRequest<'a> {
    /// The sequence number of the first turn to revert.
    pub from: i64,
    /// The sequence number of the preceding turn, or of the start of the conversation.
    pub base: i64,
    /// The step sequence numbers of each turn that changed files according to the conversation.
    pub turns_with_changes: Vec<RangeInclusive<i64>>,
    /// If `false`, the rewind is only recorded, so that `/redo` can find it.
    pub restores_files: bool,
    /// Restricts the rewind to one file or directory.
    pub path: Option<&'a Path>,
    pub resolution: Option<Resolution>,
}

/// The effect of an undo or redo on the workspace, or its plan if `needs_resolution` is set.
#[derive(Debug, Default)]
pub struct RewindReport {
    /// Whether nothing was modified, because the user must choose a `Resolution` first.
    pub needs_resolution: bool,
    pub paths: Vec<RestoredPath>,
    /// The changes to the git state, which share one outcome.
    pub git: Option<(Vec<GitChange>, RestoreOutcome)>,
    /// The branch that the changes were made on and the current branch, if they differ and the files do too.
    pub branch_switch: Option<(String, String)>,
    /// A description of each effect that checkpoints do not cover.
    pub uncovered_effects: Vec<String>,
    /// A description of each group of changes whose checkpoints no longer exist.
    pub lost_changes: Vec<&'static str>,
    /// Whether any change was made during a command and may therefore include concurrent edits by the user.
    pub has_commands: bool,
}

impl RewindReport {
    pub fn iter_outcomes(&self) -> impl Iterator<Item = &RestoreOutcome> {
        self.paths.iter().map(|path| &path.result).chain(self.git.as_ref().map(|(_, outcome)| outcome))
    }

    /// Returns whether the plan was applied without a failure. Otherwise the steps remain active, and the rewind can be
    /// retried.
    pub fn is_complete(&self) -> bool {
        !self.needs_resolution && !self.iter_outcomes().any(|outcome| matches!(outcome, RestoreOutcome::Failed(_)))
    }

    /// Returns whether a change is not reverted because of an obstacle or a lost checkpoint.
    pub fn has_skipped_changes(&self) -> bool {
        let is_skipped = |outcome| matches!(outcome, &RestoreOutcome::Skipped(_) | &RestoreOutcome::Partial);
        !self.lost_changes.is_empty() || self.iter_outcomes().any(is_skipped)
    }
}

/// The changes to revert, oldest first.
#[derive(Default)]
struct RecordedState {
    changes: Vec<RecordedChange>,
    moves: Vec<RecordedMove>,
    /// The changes that an interrupted attempt at the same rewind planned.
    attempted: Vec<NodeChange>,
}

impl RecordedState {
    fn add_step(&mut self, db: &CheckpointStore, step: &CheckpointStep) -> Result<()> {
        let (moves, uncertain_during) = match &step.kind {
            StepKind::Uncertain { during } => (&[][..], Some(during.clone())),
            StepKind::Git { moves, during } => (&moves[..], during.clone()),
            StepKind::Rewind(rewind) => (&rewind.git[..], None),
            _ => (&[][..], None),
        };
        for moved in moves {
            self.moves.push(RecordedMove { moved: moved.clone(), uncertain_during: uncertain_during.clone() });
        }
        for change in db.list_changes(step.id)? {
            self.changes.push(RecordedChange { change, step_id: step.id, uncertain_during: uncertain_during.clone() });
        }
        Ok(())
    }

    /// Removes the changes that an `/undo PATH` in `steps` has reverted.
    fn exclude_reverted_paths(&mut self, db: &CheckpointStore, steps: &[CheckpointStep]) -> Result<()> {
        let seqs: HashMap<_, _> = steps.iter().map(|step| (step.id, step.seq)).collect();
        for step in steps {
            let StepKind::Rewind(Rewind { from, path: Some(_), is_complete: true, .. }) = step.kind else { continue };
            let mut reverted_paths: Vec<_> = db.list_changes(step.id)?.into_iter().map(|change| change.path).collect();
            reverted_paths.sort();
            self.changes.retain(|RecordedChange { change, step_id, .. }| {
                let is_reverted =
                    |path: &Path| reverted_paths.binary_search_by(|other| other.as_path().cmp(path)).is_ok();
                let is_covered = *step_id < step.id && seqs.get(step_id).is_some_and(|seq| *seq > from);
                !(is_covered && (is_reverted(&change.path) || is_reverted(database::get_main_path(&change.path))))
            });
        }
        Ok(())
    }

    fn retain_path(&mut self, path: &Path) {
        self.changes.retain(|RecordedChange { change, .. }| {
            change.path.starts_with(path) || database::get_main_path(&change.path) == path
        });
    }
}

/// The step that records a restore.
enum RewindRecord<'a> {
    /// The rewind to store. `step_id` is `None` until the step exists.
    Undo { step_id: &'a mut Option<i64>, rewind: &'a mut Rewind },
    /// The ID of the rewind step that is being reverted.
    Redo(i64),
}

impl Journal {
    /// Records a rewind to the state before the turn `request.from`, and reverts all later steps.
    pub fn rewind_to_turn(&self, request: &RewindRequest) -> Result<RewindReport> {
        let mut tracker = self.checkpoints.acquire_tracker();
        let db = tracker.open_database()?;
        tracker.flush_changes(&[]);
        let all_steps = db.list_steps(&self.session)?;
        let is_reverted = |step: &&CheckpointStep| {
            request.restores_files && step.seq > request.from && !matches!(step.kind, StepKind::Rewind(_))
        };
        let steps: Vec<_> = all_steps.iter().filter(is_reverted).cloned().collect();
        let mut report = describe_limitations(&steps);
        for seqs in request.turns_with_changes.iter().filter(|_| request.restores_files) {
            if !db.has_steps_in_range(&self.session, seqs)? {
                report.lost_changes.push("changes whose checkpoints are missing from checkpoints.db");
                break;
            }
        }
        let mut recorded = RecordedState::default();
        for step in &steps {
            recorded.add_step(&db, step)?;
        }
        recorded.exclude_reverted_paths(&db, &all_steps)?;
        if let Some(path) = request.path {
            recorded.retain_path(path);
            report.uncovered_effects.clear();
            if recorded.changes.is_empty() {
                return Ok(report);
            }
        }
        let (mut step_id, mut rewind) = self.find_or_build_rewind(&all_steps, request);
        if let Some(step_id) = step_id {
            recorded.attempted = db.list_changes(step_id)?;
        }
        let record = RewindRecord::Undo { step_id: &mut step_id, rewind: &mut rewind };
        self.revert_state(&mut tracker, recorded, record, request.path.is_none(), request.resolution, &mut report)?;
        match step_id.filter(|_| report.is_complete()) {
            Some(step_id) if request.path.is_some() => {
                db.set_step_kind(step_id, &StepKind::Rewind(Rewind { is_complete: true, ..rewind }))?
            }
            Some(step_id) => db.mark_steps_undone(&steps, step_id)?,
            None => {}
        }
        Ok(report)
    }

    /// Returns an earlier attempt at the rewind `request` with its step ID, or a new rewind.
    fn find_or_build_rewind(&self, steps: &[CheckpointStep], request: &RewindRequest) -> (Option<i64>, Rewind) {
        let path = request.path.map(|path| path.to_string_lossy().into_owned());
        let mut rank = 0;
        for step in steps {
            if let StepKind::Rewind(earlier) = &step.kind {
                if step.seq == self.seq && earlier.from == request.from && earlier.path == path && !earlier.is_complete
                {
                    return (Some(step.id), earlier.clone());
                }
                rank = rank.max(earlier.rank + 1);
            }
        }
        (None, Rewind { from: request.from, base: request.base, rank, git: Vec::new(), path, is_complete: false })
    }

    /// Returns the rewinds that `/redo` can revert, in redo order.
    pub fn list_rewinds(&self) -> Result<Vec<(CheckpointStep, Rewind)>> {
        let Some(db) = self.checkpoints.acquire_tracker().open_existing_database()? else { return Ok(Vec::new()) };
        let mut rewinds = Vec::new();
        for step in db.list_steps(&self.session)? {
            if let StepKind::Rewind(rewind) = step.kind.clone() {
                rewinds.push((step, rewind));
            }
        }
        rewinds.sort_by_key(|(_, rewind)| std::cmp::Reverse(rewind.rank));
        Ok(rewinds)
    }

    /// Assigns the lowest rank to the latest rewind, so that `/redo` reverts that rewind last.
    pub fn demote_latest_rewind(&self) -> Result<()> {
        let rewinds = self.list_rewinds()?;
        let (Some((step, latest)), Some((_, last))) = (rewinds.first(), rewinds.last()) else { return Ok(()) };
        let kind = StepKind::Rewind(Rewind { rank: last.rank - 1, ..latest.clone() });
        self.checkpoints.acquire_tracker().open_database()?.set_step_kind(step.id, &kind)
    }

    /// Reverts the changes of `rewind`, restricted to `path` and its descendants if given.
    pub fn redo_rewind(
        &self,
        rewind: &CheckpointStep,
        path: Option<&Path>,
        resolution: Option<Resolution>,
    ) -> Result<RewindReport> {
        let mut tracker = self.checkpoints.acquire_tracker();
        tracker.flush_changes(&[]);
        let mut recorded = RecordedState::default();
        recorded.add_step(&*tracker.open_database()?, rewind)?;
        if let Some(path) = path {
            recorded.retain_path(path);
        }
        let mut report = RewindReport::default();
        self.revert_state(
            &mut tracker,
            recorded,
            RewindRecord::Redo(rewind.id),
            path.is_none(),
            resolution,
            &mut report,
        )?;
        Ok(report)
    }

    /// Deletes `rewind` and reactivates the steps undone by `rewind`. Must be called after a complete redo.
    pub fn remove_rewind(&self, rewind: &CheckpointStep) -> Result<()> {
        self.checkpoints.acquire_tracker().open_database()?.remove_step(rewind.id)
    }

    /// Plans the reversal of `recorded`, and applies the plan unless it needs a resolution and `resolution` is `None`.
    fn revert_state(
        &self,
        tracker: &mut ChangeTracker,
        recorded: RecordedState,
        mut record: RewindRecord,
        restores_git: bool,
        resolution: Option<Resolution>,
        report: &mut RewindReport,
    ) -> Result<()> {
        let db = tracker.open_database()?;
        let (roots, repository) = (tracker.roots.clone(), tracker.get_repository().cloned());
        let content_lock = db.acquire_content_lock()?;
        let plan = RestorePlan::from_changes(&db, &roots, recorded.changes, &recorded.attempted, resolution)?;
        let branch_switch =
            repository.as_ref().and_then(|repository| git::find_branch_switch(repository, &recorded.moves));
        if repository.is_none() && restores_git && recorded.moves.iter().any(|git| git.moved.before != git.moved.after)
        {
            report.uncovered_effects.push("the changes to the git state: this directory is not in a repository".into());
        }
        let mut git_plan = repository
            .as_ref()
            .filter(|_| restores_git)
            .map(|repository| GitPlan::from_moves(&db, repository, recorded.moves, branch_switch.as_ref(), resolution));
        report.paths = plan.targets.iter().map(|target| target.to_restored_path()).collect();
        // A dropped stash has no reflog, and may be the only other copy of a skipped file's previous content.
        if resolution.is_some()
            && report.has_skipped_changes()
            && git_plan.as_mut().is_some_and(GitPlan::retain_stashes)
        {
            report.uncovered_effects.push("the new git stash, which may hold changes to the skipped files".into());
        }
        report.git = git_plan.as_ref().and_then(GitPlan::describe_changes);
        // `git switch -c` carries uncommitted changes along, and they can be reverted on the new branch.
        let differs = |outcome: &RestoreOutcome| matches!(outcome, RestoreOutcome::Merged | RestoreOutcome::Unchanged);
        report.branch_switch =
            branch_switch.filter(|_| report.has_skipped_changes() || report.iter_outcomes().any(differs));
        report.needs_resolution =
            resolution.is_none() && (report.has_skipped_changes() || report.branch_switch.is_some());
        if report.needs_resolution {
            return Ok(());
        }
        let write_guard = WriteGuard::acquire_lock(&tracker.store)?;
        let planned = plan.list_pending_changes();
        let step_id = self.record_moves(&db, &mut record, git_plan.iter().flat_map(GitPlan::list_pending_moves))?;
        let is_undo = matches!(record, RewindRecord::Undo { .. });
        db.add_changes(step_id, if is_undo { &planned } else { &[] }, Some(&write_guard.tag))?;
        if !is_undo && resolution == Some(Resolution::Overwrite) {
            // A redo deletes its rewind step, so a separate step must retain the overwritten versions.
            db.add_changes(db.add_step(&self.session, self.seq, &StepKind::Edit)?, &plan.list_overwrites(), None)?;
        }
        report.paths = plan.restore_targets(&write_guard.tag);
        if let Some(git_plan) = git_plan {
            let result = git_plan
                .restore_state(&write_guard.tag, |moved| self.record_moves(&db, &mut record, [moved]).map(drop));
            if let (Err(error), Some((_, outcome))) = (result, &mut report.git) {
                *outcome = RestoreOutcome::Failed(error.message);
            }
        }
        drop(content_lock);
        tracker.skip_restored_changes(&planned);
        Ok(())
    }

    /// Adds `moves` to the rewind of an undo, stores that rewind, and returns its step ID.
    fn record_moves(
        &self,
        db: &CheckpointStore,
        record: &mut RewindRecord,
        moves: impl IntoIterator<Item = MovedRef>,
    ) -> Result<i64> {
        let (step_id, rewind) = match record {
            RewindRecord::Undo { step_id, rewind } => (step_id, rewind),
            RewindRecord::Redo(step_id) => return Ok(*step_id),
        };
        for moved in moves {
            // A retry starts from where the earlier attempt stopped, which is not the state to return to.
            match rewind.git.iter_mut().find(|earlier| earlier.name == moved.name) {
                Some(earlier) => earlier.after = moved.after,
                None => rewind.git.push(moved),
            }
        }
        let kind = StepKind::Rewind(rewind.clone());
        match **step_id {
            Some(step_id) => db.set_step_kind(step_id, &kind).map(|()| step_id),
            None => Ok(*step_id.insert(db.add_step(&self.session, self.seq, &kind)?)),
        }
    }
}

/// Returns a report with the effects of `steps` that cannot be reverted.
fn describe_limitations(steps: &[CheckpointStep]) -> RewindReport {
    let mut report = RewindReport::default();
    for step in steps {
        match &step.kind {
            StepKind::Command => report.has_commands = true,
            StepKind::Refs(moves) => report.uncovered_effects.extend(
                moves.iter().map(|moved| format!("the change of {} during the turn; see `git reflog`", moved.name)),
            ),
            StepKind::Untracked { activity_name, reason } => {
                report.uncovered_effects.push(format!("the effects of {activity_name}: {reason}"))
            }
            StepKind::Expired => {
                report.lost_changes = vec!["changes whose checkpoints were evicted under session.checkpointBudgetMiB"]
            }
            _ => {}
        }
    }
    report.uncovered_effects.dedup();
    report
}
