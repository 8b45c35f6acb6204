//! Classifies each file change as made by a command, made by the user, or uncertain.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::baseline::Baseline;
use super::database;
use super::git::GitRepository;
use crate::NAME;
use crate::context::{Result, text};
use crate::sandbox::{AuditLog, ChangeAuthor, WriteLogRegistry};
use crate::store::checkpoints::{CheckpointStore, MovedRef, Node, NodeChange, StepKind, UntrackedReason};

/// The longest command to which a change is attributed without proof. The user has just submitted a prompt or an
/// approval, so a save in a shorter interval is improbable.
const MAX_BRIEF_DURATION: Duration = Duration::from_secs(2);

/// A running command, task or hook that may modify any file.
#[derive(Clone)]
pub struct Activity {
    pub kind: ActivityKind,
    /// The display name, such as "bash make test" or "task 1".
    pub name: String,
    /// Whether the activity runs in a sandbox that records its writes.
    pub is_supervised: bool,
}

impl Activity {
    /// Creates the activity of the sandboxed processes that have outlived their commands.
    pub(super) fn new_daemon() -> Activity {
        Activity { kind: ActivityKind::Task, name: "a command's daemon".into(), is_supervised: true }
    }
}

/// The kind of an activity, which determines how likely concurrent edits by the user are.
#[derive(Clone, Copy, PartialEq)]
pub enum ActivityKind {
    /// A foreground command that blocks the turn.
    Command,
    /// A background task, which runs concurrently with the user's edits.
    Task,
    /// A hook that may reformat files. The hook runs immediately after an edit is displayed, so the user may edit the
    /// file concurrently.
    Formatter,
}

/// The writes that the sandbox recorded between two snapshots.
pub(super) struct ObservedWrites<'a> {
    write_logs: &'a WriteLogRegistry,
    finished_logs: Vec<AuditLog>,
    last_snapshot_time: SystemTime,
    /// The files that had multiple hard links at the earlier snapshot.
    hard_linked_paths: HashSet<PathBuf>,
}

impl ObservedWrites<'_> {
    /// Collects the writes recorded since `last_snapshot_time`. Must be called at the start of the next snapshot.
    pub fn new(
        last_snapshot_time: SystemTime,
        hard_linked_paths: HashSet<PathBuf>,
        write_logs: &WriteLogRegistry,
    ) -> ObservedWrites<'_> {
        ObservedWrites {
            write_logs,
            finished_logs: write_logs.take_finished_logs(),
            last_snapshot_time,
            hard_linked_paths,
        }
    }

    /// Returns the author of `change`, or `None` for a change that the sandbox cannot observe: a write through another
    /// hard link, or a new FIFO or socket.
    fn determine_author(&self, change: &NodeChange) -> Option<ChangeAuthor> {
        let author = self.determine_path_author(&change.path);
        let may_be_unobserved =
            self.hard_linked_paths.contains(&change.path) || change.after == Node::Untracked(UntrackedReason::Special);
        if matches!(author, ChangeAuthor::External | ChangeAuthor::Unknown) && may_be_unobserved {
            None
        } else {
            Some(author)
        }
    }

    fn determine_path_author(&self, path: &Path) -> ChangeAuthor {
        self.write_logs.determine_author(path, self.last_snapshot_time, &self.finished_logs)
    }
}

/// How certain it is that an activity made a change, in decreasing order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Confidence {
    Certain,
    Likely,
    /// Undo asks before it reverts the change.
    Uncertain,
    /// Another process made the change, which is not recorded.
    External,
}

/// What is known about the interval between two snapshots.
pub(super) struct Evidence<'a> {
    /// The running activities. Empty if they are unknown, as after a crash.
    pub activities: &'a [&'a Activity],
    pub observed_writes: Option<&'a ObservedWrites<'a>>,
    pub duration: Duration,
}

impl Evidence<'_> {
    /// Groups `changes` into steps by confidence, omitting those of other processes. `baseline` is the state after
    /// the changes.
    pub fn classify_changes(
        &self,
        db: &CheckpointStore,
        baseline: Option<&Baseline>,
        changes: Vec<NodeChange>,
    ) -> Result<Vec<(StepKind, Vec<NodeChange>)>> {
        let observed_writes = self.get_complete_observations();
        let has_formatter = self.activities.iter().any(|activity| activity.kind == ActivityKind::Formatter);
        let mut classified = Vec::new();
        for change in changes {
            let author = observed_writes.and_then(|observed_writes| observed_writes.determine_author(&change));
            let confidence = match self.assess_author(author) {
                Confidence::Uncertain if has_formatter && is_formatting_only(db, &change) => Confidence::Likely,
                confidence => confidence,
            };
            classified.push((confidence, change));
        }
        if let Some(baseline) = baseline {
            subtract_other_sessions(db, baseline, &mut classified)?;
            unify_databases(baseline, &mut classified);
        }
        let mut steps = vec![
            (StepKind::ObservedWrites, Vec::new()),
            (StepKind::Command, Vec::new()),
            (StepKind::Uncertain { during: self.describe_interval() }, Vec::new()),
        ];
        for (confidence, change) in classified {
            if let Some((_, changes)) = steps.get_mut(confidence as usize) {
                changes.push(change);
            }
        }
        steps.retain(|(_, changes)| !changes.is_empty());
        Ok(steps)
    }

    /// Groups the changes to the git state into steps, omitting those of other processes.
    pub fn classify_moves(&self, repository: &GitRepository, moves: Vec<MovedRef>) -> Vec<(StepKind, Vec<NodeChange>)> {
        if moves.is_empty() {
            return Vec::new();
        }
        let observed_writes = self.get_complete_observations();
        let other_branches = repository.list_branches_of_other_worktrees();
        let mentions_git = self.activities.iter().any(|activity| activity.name.contains("git"));
        let (mut attributed, mut uncertain) = (Vec::new(), Vec::new());
        for moved in moves {
            let author =
                observed_writes.map(|writes| writes.determine_path_author(&repository.get_written_path(&moved)));
            match self.assess_author(author) {
                Confidence::Certain => attributed.push(moved),
                Confidence::External => {}
                _ if other_branches.contains(&moved.name) => {}
                Confidence::Likely if mentions_git => attributed.push(moved),
                _ => uncertain.push(moved),
            }
        }
        let groups = [(attributed, None), (uncertain, Some(self.describe_interval()))];
        let groups = groups.into_iter().filter(|(moves, _)| !moves.is_empty());
        groups.map(|(moves, during)| (StepKind::Git { moves, during }, Vec::new())).collect()
    }

    /// Returns the observed writes if the sandbox observed every activity.
    fn get_complete_observations(&self) -> Option<&ObservedWrites<'_>> {
        let is_complete = !self.activities.is_empty() && self.activities.iter().all(|activity| activity.is_supervised);
        self.observed_writes.filter(|_| is_complete)
    }

    fn has_only_commands(&self) -> bool {
        !self.activities.is_empty() && self.activities.iter().all(|activity| activity.kind == ActivityKind::Command)
    }

    fn assess_author(&self, author: Option<ChangeAuthor>) -> Confidence {
        match author {
            Some(ChangeAuthor::External) => Confidence::External,
            Some(ChangeAuthor::Command) => Confidence::Certain,
            Some(ChangeAuthor::PossiblyCommand) | None
                if self.has_only_commands() && self.duration <= MAX_BRIEF_DURATION =>
            {
                Confidence::Likely
            }
            _ => Confidence::Uncertain,
        }
    }

    fn describe_interval(&self) -> String {
        if self.activities.is_empty() {
            return format!("during or after a command that {NAME} could not track to its end");
        }
        let is_ambiguous = |activity: &&&Activity| self.has_only_commands() || activity.kind != ActivityKind::Command;
        let names: Vec<_> =
            self.activities.iter().filter(is_ambiguous).map(|activity| activity.name.as_str()).collect();
        format!("while {} ran", text::truncate_line(&names.join(" and "), 100))
    }
}

/// Removes from each unproven change the part that another session has recorded as its own during the interval.
fn subtract_other_sessions(
    db: &CheckpointStore,
    baseline: &Baseline,
    classified: &mut Vec<(Confidence, NodeChange)>,
) -> Result<()> {
    let Some((session, Some(first_step_id))) =
        baseline.slot.owner.as_ref().map(|owner| (&owner.session, owner.first_step_id))
    else {
        return Ok(());
    };
    let is_unproven = |confidence: &Confidence| matches!(confidence, Confidence::Likely | Confidence::Uncertain);
    if !classified.iter().any(|(confidence, _)| is_unproven(confidence)) {
        return Ok(());
    }
    let mut foreign_changes = HashMap::<PathBuf, Vec<NodeChange>>::new();
    for step in db.list_steps_of_other_sessions(session, first_step_id)? {
        if matches!(step.kind, StepKind::Edit | StepKind::ObservedWrites | StepKind::Rewind(_)) {
            for change in db.list_changes_as_recorded(step.id)? {
                foreign_changes.entry(change.path.clone()).or_default().push(change);
            }
        }
    }
    classified.retain_mut(|(confidence, change)| {
        let Some(foreign_changes) = foreign_changes.get(&change.path).filter(|_| is_unproven(confidence)) else {
            return true;
        };
        for foreign in foreign_changes.iter().rev() {
            if foreign.after.is_equal_ignoring_mode(change.after) {
                change.after = foreign.before;
            }
        }
        *confidence = Confidence::Uncertain;
        change.before != change.after
    });
    Ok(())
}

/// Gives the changed files of each SQLite database one confidence, and adds its unchanged files, so that one step has
/// the whole database before and after. Candidates are found by name; undo checks the content.
fn unify_databases(baseline: &Baseline, classified: &mut Vec<(Confidence, NodeChange)>) {
    let mut units = HashMap::<PathBuf, Vec<usize>>::new();
    for (index, (_, change)) in classified.iter().enumerate() {
        let main_path = database::get_main_path(&change.path);
        if main_path != change.path
            || database::list_data_paths(main_path)[1..].iter().any(|path| baseline.contains_path(path))
        {
            units.entry(main_path.into()).or_default().push(index);
        }
    }
    for (index, (_, change)) in classified.iter().enumerate() {
        if let Some(indexes) = units.get_mut(&change.path).filter(|indexes| !indexes.contains(&index)) {
            indexes.push(index);
        }
    }
    for (main_path, mut indexes) in units {
        let data_paths = database::list_data_paths(&main_path);
        indexes.retain(|index| data_paths.contains(&classified[*index].1.path));
        let confidences = || indexes.iter().map(|index| classified[*index].0);
        let (Some(highest), Some(lowest)) = (confidences().min(), confidences().max()) else { continue };
        let confidence = if highest == Confidence::External { highest } else { lowest.min(Confidence::Uncertain) };
        for path in data_paths {
            let node = baseline.get_node(&path);
            match indexes.iter().find(|index| classified[**index].1.path == path) {
                Some(index) => classified[*index].0 = confidence,
                None if node == Node::Absent => {}
                None => classified
                    .push((confidence, NodeChange { path, before: node, after: node, affects_hard_links: true })),
            }
        }
    }
}

/// Returns whether `change` affects only whitespace and punctuation that formatters modify.
fn is_formatting_only(db: &CheckpointStore, change: &NodeChange) -> bool {
    let read_stripped_content = |node| {
        let Node::File { content, .. } = node else { return None };
        let mut bytes = db.read_content(content).ok()?;
        bytes.retain(|byte| !byte.is_ascii_whitespace() && !b",;'\"(){}".contains(byte));
        Some(bytes)
    };
    read_stripped_content(change.before).is_some_and(|before| Some(before) == read_stripped_content(change.after))
}
