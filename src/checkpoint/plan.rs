//! Computes the restore of a set of files before any of them is modified.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::probe::{self, DirectoryAccess};
use super::reversal::{self, Reversal};
use super::{database, fingerprint, moves, oversized};
use crate::context::Result;
use crate::os::{DirectoryLocks, open_files};
use crate::store::checkpoints::{CheckpointStore, Node, NodeChange, UntrackedReason};

/// A change from a step.
#[derive(Clone)]
pub(super) struct RecordedChange {
    pub change: NodeChange,
    pub step_id: i64,
    /// The interval in which the change happened, if the user may have made the change.
    pub uncertain_during: Option<String>,
}

/// The user's decision for the paths that have an `Obstacle`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resolution {
    /// Skips those paths.
    Keep,
    /// Like `Keep`, but recreates deleted files, which overwrites nothing.
    Recover,
    /// Restores those paths, unless they are `Obstacle::Blocked`.
    Overwrite,
}

/// The reason why a path is not restored without a `Resolution`.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// A later change overlaps the recorded change.
    Conflict,
    /// The user may have made the change, during the described interval.
    Uncertain(String),
    /// The restore would damage data or cannot succeed, for the given reason.
    Blocked(String),
}

/// The planned or actual outcome of restoring one path.
#[derive(Clone, Debug, PartialEq)]
pub enum RestoreOutcome {
    Complete,
    /// Restored by a three-way merge that preserves other changes.
    Merged,
    /// The path did not contain the recorded change.
    Unchanged,
    /// Restored to a conflicting version that another process saved between two recorded changes.
    Partial,
    Skipped(Obstacle),
    /// Not restored, because the directory to remove contains other files.
    NotEmpty,
    Untracked(UntrackedReason),
    Failed(String),
}

impl RestoreOutcome {
    pub fn is_restored(&self) -> bool {
        matches!(self, RestoreOutcome::Complete | RestoreOutcome::Merged | RestoreOutcome::Partial)
    }
}

/// The planned or actual result of restoring one path.
#[derive(Debug)]
pub struct RestoredPath {
    pub path: PathBuf,
    pub is_directory: bool,
    /// Whether the path did not exist before the restore.
    pub was_absent: bool,
    /// Whether the restore deletes the path.
    pub is_removal: bool,
    pub result: RestoreOutcome,
}

/// The state of one path during a restore.
pub(super) struct RestoreTarget {
    /// The change from the current node to the target node.
    pub change: NodeChange,
    /// The removals of a database's journal files, which are applied together with `change`.
    pub journal_removals: Vec<NodeChange>,
    pub fingerprint: Option<u64>,
    pub result: RestoreOutcome,
    /// The nodes before the first and after the last recorded change.
    pub recorded: (Node, Node),
    pub uncertain_during: Option<String>,
    pub is_directory: bool,
}

impl RestoreTarget {
    pub fn from_change(change: NodeChange, is_directory: bool) -> RestoreTarget {
        RestoreTarget {
            recorded: (change.after, change.before),
            change,
            journal_removals: Vec::new(),
            fingerprint: None,
            result: RestoreOutcome::Complete,
            uncertain_during: None,
            is_directory,
        }
    }

    pub fn is_pending(&self) -> bool {
        (self.change.before != self.change.after || !self.journal_removals.is_empty()) && self.result.is_restored()
    }

    pub fn iter_changes(&self) -> impl Iterator<Item = &NodeChange> {
        std::iter::once(&self.change).chain(&self.journal_removals)
    }

    pub fn to_restored_path(&self) -> RestoredPath {
        RestoredPath {
            path: self.change.path.clone(),
            is_directory: self.is_directory,
            was_absent: self.change.before == Node::Absent,
            is_removal: self.change.after == Node::Absent,
            result: self.result.clone(),
        }
    }

    fn apply_resolution(&mut self, resolution: Option<Resolution>) {
        let has_conflict = matches!(self.result, RestoreOutcome::Partial | RestoreOutcome::Skipped(Obstacle::Conflict));
        let is_deleted = self.change.before == Node::Absent;
        match (resolution, &self.uncertain_during) {
            (Some(Resolution::Overwrite), _) if has_conflict => {
                self.change.after = self.recorded.0;
                self.result = RestoreOutcome::Complete;
            }
            (Some(Resolution::Overwrite), _) => {}
            (Some(Resolution::Recover), _) if is_deleted && !has_conflict => {}
            (_, Some(during)) if has_conflict || self.is_pending() => {
                self.result = RestoreOutcome::Skipped(Obstacle::Uncertain(during.clone()))
            }
            (None, _) if has_conflict => self.result = RestoreOutcome::Skipped(Obstacle::Conflict),
            _ => {}
        }
    }

    fn mark_blocked(&mut self, reason: impl Into<String>) {
        self.result = RestoreOutcome::Skipped(Obstacle::Blocked(reason.into()));
    }
}

pub(super) fn read_content_fingerprint(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().as_ref().map(fingerprint::hash_content_metadata)
}

/// The operations that revert a list of changes, computed from the current file system state.
pub(super) struct RestorePlan<'a> {
    pub db: &'a CheckpointStore,
    /// The restore targets, sorted so that a directory precedes its descendants.
    pub targets: Vec<RestoreTarget>,
    pub directories: DirectoryAccess<'a>,
    _locks: DirectoryLocks,
}

impl<'a> RestorePlan<'a> {
    /// Builds the plan that reverts `changes`, which are ordered oldest first. `attempted` lists the changes of an
    /// interrupted attempt at the same restore.
    pub fn from_changes(
        db: &'a CheckpointStore,
        roots: &'a [PathBuf],
        mut changes: Vec<RecordedChange>,
        attempted: &[NodeChange],
        resolution: Option<Resolution>,
    ) -> Result<RestorePlan<'a>> {
        let moves = moves::take_moves(&mut changes);
        let mut by_path = BTreeMap::<PathBuf, Vec<RecordedChange>>::new();
        for recorded in changes {
            by_path.entry(recorded.change.path.clone()).or_default().push(recorded);
        }
        let locks = DirectoryLocks::acquire_locks(by_path.keys().map(PathBuf::as_path))?;
        let mut plan = RestorePlan { db, targets: Vec::new(), directories: DirectoryAccess::new(roots), _locks: locks };
        let attempted: HashMap<_, _> = attempted.iter().map(|change| (&change.path, change.after)).collect();
        while let Some((path, changes)) = by_path.pop_first() {
            crate::os::check_cancellation()?;
            let mut target = plan.read_target(path, &changes);
            let reversal = match plan.take_database_changes(&mut target, &changes, &mut by_path) {
                Some(database_changes) => plan.revert_database(&mut target, database_changes),
                None => reversal::revert_changes(db, &target.change.path, target.change.before, &changes),
            };
            let Some(reversal) = reversal else { continue };
            let current = target.change.before;
            if target.journal_removals.is_empty() && attempted.get(&target.change.path) == Some(&current) {
                plan.targets.push(target);
                continue;
            }
            target.change.after = reversal.node;
            target.change.affects_hard_links = reversal.affects_hard_links;
            (target.result, target.recorded) = (reversal.outcome, reversal.recorded);
            target.uncertain_during = reversal.uncertain_during;
            plan.targets.push(target);
        }
        plan.targets.sort_by(|left, right| left.change.path.cmp(&right.change.path));
        reversal::merge_renamed_files(db, &mut plan.targets)?;
        for target in &mut plan.targets {
            target.apply_resolution(resolution);
        }
        plan.check_contents()?;
        plan.check_file_users();
        plan.targets.extend(moves.iter().flat_map(|entry_move| entry_move.to_targets(resolution)));
        plan.targets.sort_by(|left, right| left.change.path.cmp(&right.change.path));
        plan.check_directories();
        Ok(plan)
    }

    /// Returns a target that leaves `path` as it is.
    fn read_target(&mut self, path: PathBuf, changes: &[RecordedChange]) -> RestoreTarget {
        let was_removed = changes.iter().any(|recorded| recorded.change.after == Node::Absent);
        let is_reachable =
            path.parent().is_some_and(|directory| self.directories.ensure_directory_accessible(directory))
                && !(was_removed && self.directories.is_case_variant(&path));
        let fingerprint = if is_reachable { read_content_fingerprint(&path) } else { None };
        let current = if is_reachable { probe::read_node(&path) } else { Node::Absent };
        let current =
            oversized::resolve_current_node(&path, current, changes.last().map(|recorded| recorded.change.after));
        let change = NodeChange { path, before: current, after: current, affects_hard_links: true };
        let is_file = change.is_file_change() || changes.iter().any(|recorded| recorded.change.is_file_change());
        RestoreTarget { fingerprint, ..RestoreTarget::from_change(change, !is_file) }
    }

    /// If `target` is part of a database that has or had journal files, makes `target` the database's main file, and
    /// returns the changes of each data file, which are removed from `by_path`.
    fn take_database_changes(
        &mut self,
        target: &mut RestoreTarget,
        changes: &[RecordedChange],
        by_path: &mut BTreeMap<PathBuf, Vec<RecordedChange>>,
    ) -> Option<[Vec<RecordedChange>; 3]> {
        let path = target.change.path.clone();
        let main_path = database::get_main_path(&path);
        let data_paths = database::list_data_paths(main_path);
        let has_journal = main_path != path
            || data_paths[1..].iter().any(|journal| by_path.contains_key(journal) || journal.exists());
        if !has_journal || !database::is_database(self.db, main_path, changes) {
            return None;
        }
        if main_path != path {
            *target = self.read_target(main_path.into(), changes);
        }
        by_path.insert(path.clone(), changes.to_vec());
        by_path.remove(&database::get_index_path(main_path));
        Some(data_paths.map(|path| by_path.remove(&path).unwrap_or_default()))
    }

    fn revert_database(&mut self, target: &mut RestoreTarget, changes: [Vec<RecordedChange>; 3]) -> Option<Reversal> {
        let main_path = target.change.path.clone();
        let [_, wal_path, journal_path] = database::list_data_paths(&main_path);
        let journals = [wal_path, journal_path, database::get_index_path(&main_path)]
            .map(|path| NodeChange { after: Node::Absent, ..self.read_target(path, &[]).change });
        let nodes = [target.change.before, journals[0].before, journals[1].before];
        target.journal_removals = journals.into_iter().filter(|journal| journal.before != Node::Absent).collect();
        let revert_consolidated = || -> Result<Option<Reversal>> {
            let changes = database::consolidate_changes(self.db, changes)?;
            for change in target.iter_changes() {
                probe::store_content(self.db, &change.path, change.before)?;
            }
            Ok(reversal::revert_changes(self.db, &main_path, database::consolidate_nodes(self.db, nodes)?, &changes))
        };
        revert_consolidated().unwrap_or_else(|error| {
            // A busy database changes while it is read.
            let paths = target.iter_changes().map(|change| change.path.as_path()).collect();
            let reason = open_files::find_file_users(&paths)
                .values()
                .next()
                .map_or(error.message, |user| describe_file_user(user));
            Some(Reversal::from_outcome(nodes[0], RestoreOutcome::Skipped(Obstacle::Blocked(reason))))
        })
    }

    /// Stores the contents that the plan replaces, and verifies that the contents to restore are stored.
    fn check_contents(&mut self) -> Result<()> {
        for target in self.targets.iter_mut().filter(|target| target.is_pending()) {
            let NodeChange { path, before, after, .. } = &target.change;
            probe::store_content(self.db, path, *before)?;
            if let Node::Untracked(reason) = *before {
                target.result = RestoreOutcome::Untracked(reason);
            } else if let Some(hash) = after.get_content_hash()
                && !self.db.has_content(hash)?
            {
                target.mark_blocked("its stored copy is missing");
            }
        }
        Ok(())
    }

    /// Blocks the files that another process is using, including those that the user could choose to overwrite.
    fn check_file_users(&mut self) {
        let is_candidate = |target: &RestoreTarget| {
            target.is_pending()
                || matches!(target.result, RestoreOutcome::Skipped(Obstacle::Conflict | Obstacle::Uncertain(_)))
        };
        let changes = self.targets.iter().filter(|target| is_candidate(target)).flat_map(RestoreTarget::iter_changes);
        let files = changes.filter(|change| matches!(change.before, Node::File { .. }));
        let users = open_files::find_file_users(&files.map(|change| change.path.as_path()).collect());
        for target in self.targets.iter_mut().filter(|target| is_candidate(target)) {
            let user = target.iter_changes().find_map(|change| users.get(&change.path));
            if let Some(user) = user {
                target.mark_blocked(describe_file_user(user));
            }
        }
    }

    /// Finds the directories that cannot be removed, and the paths whose parent directory cannot be created.
    fn check_directories(&mut self) {
        let mut removed_paths = HashSet::new();
        for target in self.targets.iter_mut().rev().filter(|target| target.is_pending()) {
            let NodeChange { path, before, after, .. } = &target.change;
            let mut entries = (before.is_directory() && !after.is_directory())
                .then(|| path.read_dir().ok())
                .flatten()
                .into_iter()
                .flatten()
                .flatten();
            if entries.all(|entry| removed_paths.contains(&entry.path())) {
                let removals = target.iter_changes().filter(|change| change.after == Node::Absent);
                removed_paths.extend(removals.map(|change| change.path.clone()));
            } else if *after == Node::Absent {
                target.result = RestoreOutcome::NotEmpty;
            } else {
                target.mark_blocked("it is now a directory that contains other files");
            }
        }
        let mut restored_directories = HashSet::new();
        for target in
            self.targets.iter_mut().filter(|target| target.is_pending() && target.change.after != Node::Absent)
        {
            let mut ancestors = target.change.path.ancestors().skip(1);
            let nearest =
                ancestors.find(|path| restored_directories.contains(*path) || path.symlink_metadata().is_ok());
            let is_usable = |path: &Path| {
                path.ancestors().any(|ancestor| restored_directories.contains(ancestor))
                    || self.directories.ensure_directory_accessible(path)
            };
            if !nearest.is_some_and(is_usable) {
                target.mark_blocked("its parent is no longer a directory");
            } else if target.change.after.is_directory() && !target.change.before.is_directory() {
                restored_directories.insert(target.change.path.clone());
            }
        }
    }

    /// Returns the changes that `restore_targets` will make.
    pub fn list_pending_changes(&self) -> Vec<NodeChange> {
        self.targets
            .iter()
            .filter(|target| target.is_pending())
            .flat_map(RestoreTarget::iter_changes)
            .cloned()
            .collect()
    }

    /// Returns the pending changes that replace a version other than the recorded one without a merge.
    pub fn list_overwrites(&self) -> Vec<NodeChange> {
        let is_overwrite = |target: &&RestoreTarget| {
            target.is_pending()
                && target.result == RestoreOutcome::Complete
                && target.change.before != target.recorded.1
        };
        self.targets.iter().filter(is_overwrite).flat_map(RestoreTarget::iter_changes).cloned().collect()
    }
}

fn describe_file_user(user: &str) -> String {
    format!("{user} has it open; stop that process first")
}
