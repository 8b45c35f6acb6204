//! Builds the report of a session's or a turn's changes: one entry per file or group, and the lines worth reviewing.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::diff_groups::{self, ChangeGroup};
use super::file_diff::{self, FileDiff};
use super::{CheckpointManager, Journal, probe, renames};
use crate::config::Workspace;
use crate::context::Result;
use crate::os::file;
use crate::secrets::Secrets;
use crate::store::Redact;
use crate::store::checkpoints::{CheckpointStep, CheckpointStore, Node, NodeChange, StepKind, UntrackedReason};

/// The budgets for displayed lines, in the unit of `Diff::from_contents_within_budget`: for the whole report or an
/// explicitly requested file, and for any other file.
const REPORT_BUDGET_BYTES: usize = 1 << 20;
const FILE_BUDGET_BYTES: usize = 128 << 10;

/// The changes to report.
#[derive(Clone, Default)]
pub struct DiffRequest {
    /// Restricts the report to this path and its descendants. Neither the path nor its ancestors are summarized.
    pub path: Option<PathBuf>,
    /// The log sequence numbers of one turn. `None` compares the session's original state with the current state.
    pub turn: Option<Range<i64>>,
    pub is_stat_only: bool,
}

/// The changes that match a `DiffRequest`.
#[derive(Default)]
pub struct DiffReport {
    /// The entries for single paths, followed by those for groups.
    pub entries: Vec<FileDiff>,
    /// The changed files, including those in groups.
    pub files: Vec<PathBuf>,
}

impl DiffReport {
    pub fn redact_secrets(&mut self, secrets: &Secrets) {
        secrets.scan_workspace_once();
        for entry in &mut self.entries {
            entry.diff.redact_fields(secrets);
            entry.remarks.redact_fields(secrets);
        }
    }

    /// Returns the number of added lines and of removed lines. Groups are not counted, because they are not read.
    pub fn count_changed_lines(&self) -> (usize, usize) {
        self.entries.iter().fold((0, 0), |(added, removed), entry| (added + entry.added, removed + entry.removed))
    }
}

/// The changed files and line counts of one turn.
#[derive(Clone, Debug, Default)]
pub struct DiffStat {
    pub files: Vec<PathBuf>,
    pub added: usize,
    pub removed: usize,
}

impl CheckpointManager {
    /// Reports the steps already recorded for `session`, for use during a turn. Unlike [`Journal::compute_diff`], takes
    /// no snapshot, so paths changed only by a running command are omitted. Returns `None` if the call would block.
    pub fn try_compute_recorded_diff(&self, session: &str, request: &DiffRequest) -> Option<Result<DiffReport>> {
        let tracker = self.tracker.try_lock()?;
        match tracker.get_open_database() {
            Some(db) => {
                Some(db.list_steps(session).and_then(|steps| build_report(db, &steps, &tracker.workspace, request)))
            }
            // Opening the checkpoint store may run crash recovery, which blocks.
            None if self.store.has_checkpoints() => None,
            None => Some(Ok(DiffReport::default())),
        }
    }
}

impl Journal {
    /// Reports the session's changes that match `request`. Secrets are not redacted.
    pub fn compute_diff(&self, request: &DiffRequest) -> Result<DiffReport> {
        let mut tracker = self.checkpoints.acquire_tracker();
        let Some(db) = tracker.open_existing_database()? else { return Ok(DiffReport::default()) };
        tracker.flush_changes(&[]);
        build_report(&db, &db.list_steps(&self.session)?, &tracker.workspace, request)
    }

    /// Returns a `DiffStat` for each range of log sequence numbers in `turns`.
    pub fn compute_diff_stats(&self, turns: &[Range<i64>]) -> Result<Vec<DiffStat>> {
        let mut tracker = self.checkpoints.acquire_tracker();
        let Some(db) = tracker.open_existing_database()? else { return Ok(vec![DiffStat::default(); turns.len()]) };
        tracker.flush_changes(&[]);
        let steps = db.list_steps(&self.session)?;
        let mut stats = Vec::new();
        for turn in turns {
            let request = DiffRequest { path: None, turn: Some(turn.clone()), is_stat_only: true };
            let report = build_report(&db, &steps, &tracker.workspace, &request)?;
            let (added, removed) = report.count_changed_lines();
            stats.push(DiffStat { files: report.files, added, removed });
        }
        Ok(stats)
    }
}

fn build_report(
    db: &CheckpointStore,
    steps: &[CheckpointStep],
    workspace: &Workspace,
    request: &DiffRequest,
) -> Result<DiffReport> {
    let (mut changes, edited_paths) = compute_net_changes(db, steps, request.turn.as_ref())?;
    let is_current_state = request.turn.is_none();
    if is_current_state {
        for change in changes.iter_mut().filter(|change| change.path.symlink_metadata().is_err()) {
            change.after = Node::Absent;
        }
        changes.retain(|change| change.before != Node::Absent || change.after != Node::Absent);
    }
    let mut grouped = diff_groups::group_changes(changes, &edited_paths, workspace, request.path.as_deref());
    if is_current_state {
        read_current_nodes(&mut grouped.ungrouped)?;
    }
    grouped
        .ungrouped
        .retain(|change| change.before != change.after || change.after == Node::Untracked(UntrackedReason::TooLarge));

    let changes = &grouped.ungrouped;
    let renames = renames::detect_renames(db, changes)?;
    let rename_sources: HashSet<_> = renames.values().map(|source| &source.path).collect();
    let is_requested = |path: &Path| request.path.as_ref().is_none_or(|requested| path.starts_with(requested));
    let mut report = DiffReport::default();
    let mut remaining_budget = REPORT_BUDGET_BYTES;
    for (index, change) in changes.iter().enumerate() {
        crate::os::check_cancellation()?;
        let source = renames.get(change.path.as_path()).copied();
        let contains_next = changes.get(index + 1).is_some_and(|next| next.path.starts_with(&change.path));
        let is_created_or_deleted = change.before == Node::Absent || change.after == Node::Absent;
        let is_implied_directory = !change.is_file_change() && is_created_or_deleted && contains_next;
        if is_implied_directory
            || rename_sources.contains(&change.path)
            || !(is_requested(&change.path) || source.is_some_and(|source| is_requested(&source.path)))
        {
            continue;
        }
        let is_explicit = request.path.as_ref() == Some(&change.path);
        let is_ignored = grouped.ignored_paths.contains(&change.path);
        let budget = match is_explicit {
            _ if request.is_stat_only || is_ignored => 0,
            true => remaining_budget,
            false => remaining_budget.min(FILE_BUDGET_BYTES),
        };
        let mut entry = file_diff::build_file_diff(db, change, source, workspace, budget);
        if is_ignored {
            entry.remarks.push("ignored".into());
        } else if entry.is_generated && !is_explicit {
            entry.remarks.push("generated".into());
            entry.diff.hunks.clear();
        } else if entry.has_omitted_lines() && !request.is_stat_only {
            entry.remarks.push(if is_explicit { "too long to show in full" } else { "too long to show here" }.into());
            entry.diff.hunks.retain(|_| is_explicit);
        }
        remaining_budget = remaining_budget.saturating_sub(entry.diff.compute_budget_usage());
        report.files.extend(change.is_file_change().then(|| change.path.clone()));
        report.entries.push(entry);
    }
    append_groups(&mut report, grouped.groups, workspace, is_requested);
    Ok(report)
}

fn append_groups(
    report: &mut DiffReport,
    mut groups: Vec<ChangeGroup>,
    workspace: &Workspace,
    is_requested: impl Fn(&Path) -> bool,
) {
    diff_groups::pair_renames(&mut groups);
    for group in groups.into_iter().filter(|group| is_requested(&group.directory)) {
        let path = format!("{}/", workspace.format_display_path(&group.directory));
        report.entries.push(FileDiff { is_group: true, ..FileDiff::from_remark(path, group.describe_changes()) });
        report.files.extend(group.files.into_iter().map(|change| change.path));
    }
}

/// Merges the changes of the `steps` in `turn` into one change per path, sorted by path. Also returns the paths that an
/// editing tool changed.
fn compute_net_changes(
    db: &CheckpointStore,
    steps: &[CheckpointStep],
    turn: Option<&Range<i64>>,
) -> Result<(Vec<NodeChange>, HashSet<PathBuf>)> {
    let mut by_path = BTreeMap::<PathBuf, NodeChange>::new();
    let mut edited_paths = HashSet::new();
    for step in steps {
        if matches!(step.kind, StepKind::Rewind(_))
            || turn.is_some_and(|turn| step.seq <= turn.start || turn.end < step.seq)
        {
            continue;
        }
        for change in db.list_changes(step.id)? {
            if step.kind == StepKind::Edit {
                edited_paths.insert(change.path.clone());
            }
            let after = change.after;
            by_path.entry(change.path.clone()).or_insert(change).after = after;
        }
    }
    Ok((by_path.into_values().collect(), edited_paths))
}

/// Replaces the recorded `after` node of each change with the path's current state.
fn read_current_nodes(changes: &mut [NodeChange]) -> Result<()> {
    for change in changes.iter_mut().filter(|change| !matches!(change.after, Node::Untracked(_))) {
        crate::os::check_cancellation()?;
        let directory = change.path.parent().unwrap_or(&change.path);
        change.after =
            if file::resolve_path(directory) == directory { probe::read_node(&change.path) } else { Node::Absent };
    }
    Ok(())
}
