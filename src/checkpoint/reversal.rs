//! Computes the node that a path has once its recorded changes are reverted.

use std::collections::HashMap;
use std::path::Path;

use super::plan::{Obstacle, RecordedChange, RestoreOutcome, RestoreTarget};
use super::{merge_contents, probe, renames};
use crate::context::Result;
use crate::store::checkpoints::{CheckpointStore, Node, NodeChange};

/// The result of reverting the changes of one path.
pub(super) struct Reversal {
    pub node: Node,
    pub outcome: RestoreOutcome,
    /// The nodes before the first and after the last recorded change.
    pub recorded: (Node, Node),
    pub uncertain_during: Option<String>,
    pub affects_hard_links: bool,
}

impl Reversal {
    pub fn from_outcome(node: Node, outcome: RestoreOutcome) -> Reversal {
        Reversal { node, outcome, recorded: (node, node), uncertain_during: None, affects_hard_links: true }
    }
}

/// Reverts `changes`, newest first, starting from `current`. Returns `None` if the changes have no net effect.
pub(super) fn revert_changes(
    db: &CheckpointStore,
    path: &Path,
    current: Node,
    changes: &[RecordedChange],
) -> Option<Reversal> {
    let changes = coalesce_changes(changes);
    let (original, latest) = (changes.first()?.change.before, changes.last()?.change.after);
    let mut reversal =
        Reversal { recorded: (original, latest), ..Reversal::from_outcome(current, RestoreOutcome::Complete) };
    let (mut untracked_reason, mut has_conflict, mut has_merge) = (None, false, false);
    for RecordedChange { change, uncertain_during, .. } in changes.iter().rev() {
        let node = reversal.node;
        if let (Node::Untracked(reason), _) | (_, Node::Untracked(reason)) = (change.before, change.after) {
            untracked_reason = Some(reason);
            continue;
        }
        if node.is_equal_ignoring_mode(change.after) || is_interrupted_type_change(node, change) {
            reversal.node = revert_mode(change.before, node, change);
        } else if node.is_equal_ignoring_mode(change.before) {
            continue;
        } else if let Some(merged) = merge_nodes(db, path, change.after, node, change.before) {
            reversal.node = revert_mode(merged, node, change);
            has_merge = true;
        } else {
            has_conflict = true;
        }
        reversal.affects_hard_links &= change.affects_hard_links;
        reversal.uncertain_during = reversal.uncertain_during.or(uncertain_during.clone());
    }
    let is_original = reversal.node.is_equal_ignoring_mode(original) && !matches!(original, Node::Untracked(_));
    reversal.outcome = match untracked_reason {
        _ if is_original && reversal.node == current && original == latest => return None,
        Some(reason) if !is_original => RestoreOutcome::Untracked(reason),
        _ if has_conflict && !is_original && reversal.node == current => RestoreOutcome::Skipped(Obstacle::Conflict),
        _ if has_conflict && !is_original => RestoreOutcome::Partial,
        _ if reversal.node == current => RestoreOutcome::Unchanged,
        _ if has_merge => RestoreOutcome::Merged,
        _ => RestoreOutcome::Complete,
    };
    Some(reversal)
}

/// Joins consecutive changes, and drops those without a net effect.
fn coalesce_changes(changes: &[RecordedChange]) -> Vec<RecordedChange> {
    let is_tracked =
        |change: &NodeChange| ![change.before, change.after].iter().any(|node| matches!(node, Node::Untracked(_)));
    let mut changes = changes.to_vec();
    changes.dedup_by(|next, previous| {
        let is_consecutive =
            previous.change.after == next.change.before && is_tracked(&previous.change) && is_tracked(&next.change);
        if is_consecutive {
            previous.change.after = next.change.after;
            previous.change.affects_hard_links &= next.change.affects_hard_links;
            previous.uncertain_during = previous.uncertain_during.take().or(next.uncertain_during.take());
        }
        is_consecutive
    });
    changes.retain(|recorded| recorded.change.before != recorded.change.after || !is_tracked(&recorded.change));
    changes
}

/// Returns `reverted` with the mode from before `change`, unless another process has set the mode of `current` since.
fn revert_mode(reverted: Node, current: Node, change: &NodeChange) -> Node {
    let external_mode = current.get_mode().filter(|mode| Some(*mode) != change.after.get_mode());
    let is_same_type = change.before.is_directory() == change.after.is_directory();
    external_mode
        .filter(|_| is_same_type)
        .or(change.before.get_mode())
        .map_or(reverted, |mode| reverted.with_mode(mode))
}

/// Returns whether a restore between file and directory was interrupted after its removal step.
fn is_interrupted_type_change(current: Node, change: &NodeChange) -> bool {
    let both_exist = change.before != Node::Absent && change.after != Node::Absent;
    current == Node::Absent && both_exist && change.before.is_directory() != change.after.is_directory()
}

/// Merges three regular files and stores the result. `ours` is either stored or the current node of `path`.
fn merge_nodes(db: &CheckpointStore, path: &Path, base: Node, ours: Node, theirs: Node) -> Option<Node> {
    let [Node::File { content: base, .. }, Node::File { content, mode }, Node::File { content: theirs, .. }] =
        [base, ours, theirs]
    else {
        return None;
    };
    probe::store_content(db, path, ours).ok()?;
    let [base, ours, theirs] = [base, content, theirs].map(|hash| db.read_content(hash).ok());
    Some(Node::File { mode, content: db.store_bytes(&merge_contents(&base?, &ours?, &theirs?)?).ok()? })
}

/// Resolves the conflict of each file that was renamed and then edited by the user, by merging the user's edit into
/// the file that is restored under the previous name.
pub(super) fn merge_renamed_files(db: &CheckpointStore, targets: &mut [RestoreTarget]) -> Result<()> {
    let is_edited_new_file = |target: &RestoreTarget| {
        target.result == RestoreOutcome::Skipped(Obstacle::Conflict) && target.recorded.0 == Node::Absent
    };
    if !targets.iter().any(is_edited_new_file) {
        return Ok(());
    }
    let mut indexes = HashMap::new();
    let mut changes = Vec::new();
    for (index, target) in targets.iter().enumerate().filter(|(_, target)| target.uncertain_during.is_none()) {
        let (before, after) = target.recorded;
        indexes.insert(target.change.path.clone(), index);
        changes.push(NodeChange { before, after, ..target.change.clone() });
    }
    for (new_path, source) in renames::detect_renames(db, &changes)? {
        let Ok([old, new]) = targets.get_disjoint_mut([indexes[&source.path], indexes[new_path]]) else { continue };
        if is_edited_new_file(new)
            && old.result == RestoreOutcome::Complete
            && let Some(merged) = merge_nodes(db, new_path, new.recorded.1, new.change.before, old.change.after)
        {
            old.change.after = merged.with_mode(source.before.get_mode().unwrap_or_default());
            new.change.after = Node::Absent;
            (old.result, new.result) = (RestoreOutcome::Merged, RestoreOutcome::Complete);
        }
    }
    Ok(())
}
