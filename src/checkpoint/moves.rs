//! Records and reverts the rename of an entry whose content is not stored, such as the `.git` of a nested repository.
//! A move is a pair of changes with the same `UntrackedReason::Moved` node: its removal, and its creation elsewhere.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::plan::{Obstacle, RecordedChange, Resolution, RestoreOutcome, RestoreTarget};
use super::probe::DirectoryAccess;
use super::scanner::EntryUpdate;
use crate::store::checkpoints::{FileState, Node, NodeChange, UntrackedReason};

/// One entry's path before and after one or more renames.
pub(super) struct Move {
    identity: u64,
    source: PathBuf,
    destination: PathBuf,
    uncertain_during: Option<String>,
}

/// Returns a value that a rename of the untracked entry `state` preserves.
fn get_identity(state: FileState) -> Option<u64> {
    match state.node {
        Node::Untracked(UntrackedReason::TooLarge) => Some(state.content_fingerprint),
        Node::Untracked(UntrackedReason::GitDirectory | UntrackedReason::BuildOutput) => Some(state.fingerprint),
        _ => None,
    }
}

fn get_moved_identity(node: Node) -> Option<u64> {
    if let Node::Untracked(UntrackedReason::Moved { identity }) = node { Some(identity) } else { None }
}

fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Finds the baseline's `untracked_entries` that `updates` contain under a new path.
pub(super) fn detect_moves<'a>(
    updates: &[EntryUpdate],
    untracked_entries: impl Iterator<Item = (&'a PathBuf, FileState)>,
) -> Vec<Move> {
    let created = updates.iter().filter(|update| update.old.is_none());
    let destinations: HashMap<_, _> =
        created.filter_map(|update| Some((get_identity(update.new?)?, &update.path))).collect();
    if destinations.is_empty() {
        return Vec::new();
    }
    let find_move = |(source, state): (&PathBuf, FileState)| {
        let identity = get_identity(state)?;
        let destination = destinations.get(&identity).filter(|_| !is_present(source))?;
        Some(Move { identity, source: source.clone(), destination: destination.to_path_buf(), uncertain_during: None })
    };
    untracked_entries.filter_map(find_move).collect()
}

/// Replaces the deletion and creation of each of `moves` in `changes` with the pair that represents the move.
pub(super) fn record_moves(changes: &mut Vec<NodeChange>, moves: &[Move]) {
    if moves.is_empty() {
        return;
    }
    let mut pairs = BTreeMap::new();
    for Move { identity, source, destination, .. } in moves {
        let node = Node::Untracked(UntrackedReason::Moved { identity: *identity });
        pairs.extend([(source, (node, Node::Absent)), (destination, (Node::Absent, node))]);
    }
    changes.retain(|change| !pairs.contains_key(&change.path));
    for (path, (before, after)) in pairs {
        changes.push(NodeChange { path: path.clone(), before, after, affects_hard_links: false });
    }
}

/// Removes the moves from `changes`, which are ordered oldest first, and joins the successive moves of each entry. An
/// unpaired change remains, and is reported as not restorable.
pub(super) fn take_moves(changes: &mut Vec<RecordedChange>) -> Vec<Move> {
    let mut sources = HashMap::new();
    let mut moves = BTreeMap::new();
    for RecordedChange { change, .. } in changes.iter().rev() {
        sources.extend(get_moved_identity(change.before).map(|identity| (identity, &change.path)));
    }
    for RecordedChange { change, uncertain_during, .. } in changes.iter() {
        if let Some((&identity, source)) =
            get_moved_identity(change.after).and_then(|identity| sources.get_key_value(&identity))
        {
            let earlier_uncertainty = moves.remove(&identity).and_then(|earlier: Move| earlier.uncertain_during);
            let uncertain_during = earlier_uncertainty.or(uncertain_during.clone());
            moves.insert(
                identity,
                Move { identity, source: source.to_path_buf(), destination: change.path.clone(), uncertain_during },
            );
        }
    }
    changes.retain(|RecordedChange { change, .. }| {
        let identity = get_moved_identity(change.before).or(get_moved_identity(change.after));
        !identity.is_some_and(|identity| moves.contains_key(&identity))
    });
    moves.into_values().collect()
}

impl Move {
    /// Returns the targets that revert the move: none if the entry is no longer at its destination.
    pub fn to_targets(&self, resolution: Option<Resolution>) -> Vec<RestoreTarget> {
        let metadata = self.destination.symlink_metadata().ok().filter(|_| self.source != self.destination);
        let Some(metadata) = metadata else { return Vec::new() };
        let result = match &self.uncertain_during {
            _ if is_present(&self.source) => {
                RestoreOutcome::Skipped(Obstacle::Blocked("it was moved, and its previous path is in use".into()))
            }
            Some(during) if resolution != Some(Resolution::Overwrite) => {
                RestoreOutcome::Skipped(Obstacle::Uncertain(during.clone()))
            }
            _ => RestoreOutcome::Complete,
        };
        let node = Node::Untracked(UntrackedReason::Moved { identity: self.identity });
        let build_target = |path: &Path, before, after| RestoreTarget {
            result: result.clone(),
            ..RestoreTarget::from_change(
                NodeChange { path: path.into(), before, after, affects_hard_links: false },
                metadata.is_dir(),
            )
        };
        vec![build_target(&self.source, Node::Absent, node), build_target(&self.destination, node, Node::Absent)]
    }
}

/// Renames the entry of each pair of move targets, and sets the result of both.
pub(super) fn apply_moves(targets: &mut [RestoreTarget], directories: &mut DirectoryAccess) {
    let mut pairs = BTreeMap::<u64, [usize; 2]>::new();
    for (index, RestoreTarget { change, .. }) in targets.iter().enumerate() {
        for (side, node) in [change.before, change.after].into_iter().enumerate() {
            if let Some(identity) = get_moved_identity(node) {
                pairs.entry(identity).or_default()[side] = index;
            }
        }
    }
    for [from, to] in pairs.into_values() {
        targets[from].result = match (targets[from].is_pending(), targets[to].is_pending()) {
            (true, true) => match rename_entry(&targets[from].change.path, &targets[to].change.path, directories) {
                Ok(()) => continue,
                Err(error) => RestoreOutcome::Failed(error.to_string()),
            },
            (true, false) => targets[to].result.clone(),
            (false, _) => targets[from].result.clone(),
        };
        targets[to].result = targets[from].result.clone();
    }
}

fn rename_entry(from: &Path, to: &Path, directories: &mut DirectoryAccess) -> io::Result<()> {
    let (Some(from_directory), Some(to_directory)) = (from.parent(), to.parent()) else { return Ok(()) };
    if !directories.ensure_directory_accessible(from_directory) || !directories.create_directory(to_directory)? {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    if is_present(to) { Err(io::ErrorKind::AlreadyExists.into()) } else { std::fs::rename(from, to) }
}
