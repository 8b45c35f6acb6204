//! Makes a change undoable that replaces a stored file with one that is too large to store. The change records only the
//! large file's hash. Undo verifies that hash, and stores the content for redo.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::reader;
use crate::store::checkpoints::{ContentHash, Node, NodeChange, StepKind, UntrackedReason};

const TOO_LARGE: Node = Node::Untracked(UntrackedReason::TooLarge);

/// The recorded node of each large file that has replaced a stored file during this run.
#[derive(Default)]
pub(super) struct OversizedFiles(HashMap<PathBuf, Node>);

impl OversizedFiles {
    /// Replaces the untracked nodes of such files in `steps` with file nodes.
    pub fn resolve_nodes(&mut self, steps: &mut [(StepKind, Vec<NodeChange>)]) {
        // A large file that has disappeared may be the user's, renamed over a stored file.
        let has_removal = steps
            .iter()
            .flat_map(|(_, changes)| changes)
            .any(|change| (change.before, change.after) == (TOO_LARGE, Node::Absent));
        for change in steps.iter_mut().flat_map(|(_, changes)| changes) {
            if change.before == TOO_LARGE {
                // A file that keeps growing is not hashed again.
                change.before = self.0.remove(&change.path).filter(|_| change.after != TOO_LARGE).unwrap_or(TOO_LARGE);
            } else if change.after == TOO_LARGE
                && change.before.get_content_hash().is_some()
                && !has_removal
                && let Some(node) = hash_file(&change.path)
            {
                change.after = node;
                self.0.insert(change.path.clone(), node);
            }
        }
    }
}

/// Returns the file node of `path` if `current` is too large to store but has the content of `recorded`. Otherwise
/// returns `current`.
pub(super) fn resolve_current_node(path: &Path, current: Node, recorded: Option<Node>) -> Node {
    match recorded {
        Some(recorded @ Node::File { .. }) if current == TOO_LARGE => {
            hash_file(path).filter(|node| node.is_equal_ignoring_mode(recorded)).unwrap_or(current)
        }
        _ => current,
    }
}

fn hash_file(path: &Path) -> Option<Node> {
    let file = reader::open_no_follow(path).ok()?;
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file())?;
    Some(Node::File { mode: metadata.mode() & 0o7777, content: ContentHash::from_reader(file).ok()? })
}
