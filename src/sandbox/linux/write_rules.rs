//! Decides whether a command may modify a path.

use std::path::{Path, PathBuf};

use super::git::is_root_git_directory;
use crate::sandbox::filesystem_policy::find_longest_prefix;
use crate::sandbox::{FilesystemPolicy, PathSet, Protection};

/// The kind of modification that a system call makes to a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteOperation {
    /// Writes or creates a single file.
    Write,
    CreateDirectory,
    /// Changes the mode, owner, timestamps or extended attributes.
    SetMetadata,
    /// Removes a single file or an empty directory.
    Remove {
        by_git: bool,
    },
    /// Creates, renames or removes a symlink, or renames a directory, which changes how every descendant path resolves.
    Relocate,
}

/// The write rules of a `FilesystemPolicy`, indexed for fast lookup.
pub struct WriteRules {
    writable: Vec<PathBuf>,
    /// The writable directories without protected paths. Landlock grants the command direct write access to these
    /// directories.
    unprotected: Vec<PathBuf>,
    temporary_prefixes: Vec<PathBuf>,
    protected: [(PathSet, Protection); 3],
    /// Whether a hidden path is inside a writable directory, where Landlock cannot deny reads.
    pub has_hidden_in_writable: bool,
}

impl WriteRules {
    pub fn new(policy: &FilesystemPolicy) -> WriteRules {
        let writable: Vec<_> = policy.list_writable_directories().into_iter().cloned().collect();
        let read_only_paths = policy.read_only_paths.iter().filter(|path| !writable.contains(path));
        // `git init` may create a missing `.git` directory in a workspace root. The rules in the `git` module then
        // restrict the directory's content.
        let is_future_repository = |path: &PathBuf| is_root_git_directory(path, policy) && !path.exists();
        let executable_config = policy.executable_config.iter().filter(|path| !is_future_repository(path));
        let protected = [
            (PathSet::new(&policy.hidden_paths), Protection::Hidden),
            (PathSet::new(executable_config), Protection::ExecutableConfig),
            (PathSet::new(read_only_paths), Protection::OutsideWritable),
        ];
        let is_unprotected = |directory: &&PathBuf| {
            let overlaps = |other: &PathBuf| other.starts_with(directory) || directory.starts_with(other);
            directory.exists()
                && !policy.workspace.iter().chain(&policy.git_directory).any(overlaps)
                && !writable.iter().any(|other| other != *directory && overlaps(other))
                && !protected.iter().any(|(paths, _)| paths.has_path_under(directory))
        };
        WriteRules {
            unprotected: writable.iter().filter(is_unprotected).cloned().collect(),
            has_hidden_in_writable: policy
                .hidden_paths
                .iter()
                .any(|path| policy.is_hidden(path) && find_longest_prefix(&writable, path).is_some()),
            writable,
            temporary_prefixes: policy.temporary_prefixes.clone(),
            protected,
        }
    }

    pub fn is_unprotected(&self, path: &Path) -> bool {
        find_longest_prefix(&self.unprotected, path).is_some()
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        find_longest_prefix(&self.writable, path).is_some()
    }

    pub fn check_operation(&self, path: &Path, operation: WriteOperation) -> Result<(), Protection> {
        let is_temporary =
            |prefix: &&PathBuf| path.as_os_str().as_encoded_bytes().starts_with(prefix.as_os_str().as_encoded_bytes());
        let temporary_length = self.temporary_prefixes.iter().find(is_temporary).map(|prefix| prefix.as_os_str().len());
        let Some(writable_length) = find_longest_prefix(&self.writable, path).max(temporary_length) else {
            return Err(Protection::OutsideWritable);
        };
        for (paths, protection) in &self.protected {
            if paths.find_longest_prefix(path) >= Some(writable_length)
                || (operation == WriteOperation::Relocate && paths.has_path_under(path))
            {
                return Err(*protection);
            }
        }
        // Replacing a writable directory with a symlink would make the symlink's target writable for later commands.
        if operation == WriteOperation::Relocate && self.writable.iter().any(|directory| directory.starts_with(path)) {
            return Err(Protection::OutsideWritable);
        }
        Ok(())
    }
}
