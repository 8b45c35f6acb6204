//! Connects the session's temporary files to its checkpoints.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use super::Journal;
use crate::sandbox::Import;
use crate::store::checkpoints::{Node, NodeChange, StepKind};

impl Journal {
    /// Loads the temporary files that earlier runs of the session created. Has no effect after the first call.
    pub(super) fn load_temporary_files(&self) {
        if self.checkpoints.sessions_with_loaded_files.lock().insert(self.session.clone()) {
            // Without the stored claims, the auto sandbox treats the files as pre-existing.
            let claims = self.checkpoints.store.load_temporary_files(&self.session).unwrap_or_default();
            self.checkpoints.temporary_files.add_claims(claims);
        }
    }

    pub(super) fn save_temporary_files(&self) {
        self.load_temporary_files();
        if let Some(claims) = self.checkpoints.temporary_files.take_unsaved_claims() {
            let _ = self.checkpoints.store.save_temporary_files(&self.session, &claims);
        }
    }
}

/// Adds to `steps` the deletion of each file that was moved into the workspace, so that undo moves the file back instead
/// of deleting the only copy. A source born since `last_snapshot_time` was the command's own intermediate file.
pub(super) fn add_import_sources(
    steps: &mut [(StepKind, Vec<NodeChange>)],
    imports: &[Import],
    last_snapshot_time: SystemTime,
) {
    let is_moved =
        |import: &&Import| import.birth_time < last_snapshot_time && import.source.symlink_metadata().is_err();
    let sources: HashMap<&Path, &Path> =
        imports.iter().filter(is_moved).map(|import| (&*import.destination, &*import.source)).collect();
    if sources.is_empty() {
        return;
    }
    let build_deletion = |change: &NodeChange| {
        let (destination, source) = change.path.ancestors().find_map(|ancestor| sources.get_key_value(ancestor))?;
        let path = source.components().chain(change.path.strip_prefix(destination).ok()?.components()).collect();
        let is_stored = !matches!(change.after, Node::Absent | Node::Untracked(_));
        is_stored.then_some(NodeChange { path, before: change.after, after: Node::Absent, affects_hard_links: false })
    };
    for (_, changes) in steps {
        let deletions: Vec<_> = changes.iter().filter_map(build_deletion).collect();
        changes.extend(deletions);
    }
}
