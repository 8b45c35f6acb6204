//! Pairs new files with the deleted files that they were renamed from.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use super::file_diff::FileContent;
use crate::context::Result;
use crate::store::checkpoints::{CheckpointStore, ContentHash, Node, NodeChange, UntrackedReason};

/// The maximum number of unpaired new or deleted files to compare by content, since every pair is compared.
const MAX_COMPARED_FILES: usize = 200;
/// The maximum number of lines of a file that are compared.
const MAX_COMPARED_LINES: usize = 2000;
const MIN_SIMILARITY_PERCENT: usize = 50;

/// The deletion that each renamed file came from, by the file's new path.
pub(super) type Renames<'a> = HashMap<&'a Path, &'a NodeChange>;

/// Pairs files with equal content, then the remaining files whose lines are mostly equal.
pub(super) fn detect_renames<'a>(db: &CheckpointStore, changes: &'a [NodeChange]) -> Result<Renames<'a>> {
    let mut renames = detect_exact_renames(changes.iter());
    let mut paired_sources: HashSet<&Path> = renames.values().map(|source| &*source.path).collect();
    let mut deleted = Vec::new();
    let mut created = Vec::new();
    for change in changes {
        match (change.before, change.after) {
            (Node::File { .. }, Node::Absent) if !paired_sources.contains(&*change.path) => deleted.push(change),
            (Node::Absent, Node::File { .. }) if !renames.contains_key(&*change.path) => created.push(change),
            _ => {}
        }
    }
    if deleted.is_empty() || created.is_empty() || deleted.len().max(created.len()) > MAX_COMPARED_FILES {
        return Ok(renames);
    }
    let source_lines: Vec<_> = deleted.iter().map(|source| hash_lines(db, source.before, &source.path)).collect();
    let mut candidates = Vec::new();
    for destination in created {
        crate::os::check_cancellation()?;
        let lines = hash_lines(db, destination.after, &destination.path);
        for (source, source_lines) in deleted.iter().zip(&source_lines) {
            let similarity =
                lines.intersection(source_lines).count() * 100 / lines.len().max(source_lines.len()).max(1);
            if similarity >= MIN_SIMILARITY_PERCENT {
                candidates.push((similarity, *source, destination));
            }
        }
    }
    candidates.sort_by_key(|(similarity, ..)| std::cmp::Reverse(*similarity));
    for (_, source, destination) in candidates {
        if !renames.contains_key(&*destination.path) && paired_sources.insert(&source.path) {
            renames.insert(&destination.path, source);
        }
    }
    Ok(renames)
}

/// Pairs each new file with a deleted file that has the same content. Empty files are not paired.
pub(super) fn detect_exact_renames<'a>(
    changes: impl DoubleEndedIterator<Item = &'a NodeChange> + Clone,
) -> Renames<'a> {
    let empty_content = ContentHash::from_bytes(b"");
    let mut deleted = HashMap::<Node, Vec<&NodeChange>>::new();
    for change in changes.clone().rev().filter(|change| change.after == Node::Absent) {
        let is_moved = matches!(change.before, Node::Untracked(UntrackedReason::Moved { .. }));
        if is_moved || change.before.get_content_hash().is_some_and(|content| content != empty_content) {
            deleted.entry(change.before.with_mode(0)).or_default().push(change);
        }
    }
    let mut renames = Renames::new();
    for change in changes.filter(|change| change.before == Node::Absent) {
        if let Some(source) = deleted.get_mut(&change.after.with_mode(0)).and_then(Vec::pop) {
            renames.insert(&change.path, source);
        }
    }
    renames
}

/// Returns the hashes of the distinct non-blank lines of `node`, without indentation. Empty for a binary file.
fn hash_lines(db: &CheckpointStore, node: Node, path: &Path) -> HashSet<u64> {
    let Some(content) = FileContent::load_node(db, node, path).filter(FileContent::is_text) else {
        return HashSet::new();
    };
    let lines = content.bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let hash_line = |line: &[u8]| {
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        hasher.finish()
    };
    lines.take(MAX_COMPARED_LINES).map(hash_line).collect()
}
