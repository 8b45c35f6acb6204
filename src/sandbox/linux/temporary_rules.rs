//! The rules for the temporary and cache directories, and for renames between them and the workspace.

use std::path::Path;

use super::files::FileRequest;
use crate::sandbox::filesystem_policy::find_longest_prefix;
use crate::sandbox::{Protection, SandboxKind};

impl FileRequest<'_> {
    /// Returns `false` if the auto sandbox protects `path` as an entry that the session did not create. The open
    /// sandbox only records the entries that its commands create.
    pub fn claim_temporary_path(&self, path: &Path) -> bool {
        let policy = &self.supervisor.profile.policy;
        self.supervisor.command_policy.temporary_files.claim_path(&policy.shared_directories, path)
            || policy.kind != SandboxKind::Auto
    }

    /// Records a rename into the workspace for undo. In the auto sandbox, denies a rename that takes a repository out
    /// of the workspace, where undo cannot follow it.
    pub fn check_workspace_crossing(&self, from: &Path, to: &Path) -> Result<(), Protection> {
        let policy = &self.supervisor.profile.policy;
        match [from, to].map(|path| find_longest_prefix(&policy.workspace, path).is_some()) {
            [false, true] => self.supervisor.command_policy.temporary_files.record_import(from, to),
            [true, false] if policy.kind == SandboxKind::Auto && contains_repository(from) => {
                return Err(Protection::Untracked);
            }
            _ => {}
        }
        Ok(())
    }
}

fn contains_repository(path: &Path) -> bool {
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        if path.ends_with(".git") {
            return true;
        }
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    false
}
