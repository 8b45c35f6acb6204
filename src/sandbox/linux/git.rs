//! Write rules for git directories. The rules match by name, so their cost does not depend on the number of submodules.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::write_rules::WriteOperation;
use crate::os::Mutex;
use crate::sandbox::filesystem_policy::find_longest_prefix;
use crate::sandbox::{FilesystemPolicy, Protection, SandboxKind};

/// The temporary file in which the supervisor stages a new `config`.
pub const STAGED_CONFIG: &str = "config.new";
/// Files that contain git configuration or point to another configuration location.
const CONFIG_FILES: [&str; 4] = ["config", "config.worktree", "commondir", STAGED_CONFIG];
const HISTORY_ENTRIES: [&str; 8] = ["objects", "refs", "logs", "reftable", "HEAD", "index", "packed-refs", "lfs"];

/// The device and inode numbers of `.git` directories created by the session's commands (`git init`, `git clone`).
/// These directories are not write-protected.
#[derive(Default)]
pub struct NewRepositories(Mutex<HashSet<(u64, u64)>>);

impl NewRepositories {
    pub fn register_directory(&self, git_directory: &Path) {
        if let Ok(metadata) = git_directory.symlink_metadata() {
            self.0.lock().insert((metadata.dev(), metadata.ino()));
        }
    }

    fn is_preexisting(&self, git_directory: &Path) -> bool {
        git_directory
            .symlink_metadata()
            .is_ok_and(|metadata| !self.0.lock().contains(&(metadata.dev(), metadata.ino())))
    }
}

/// Returns the outermost protected git directory that is `path` or an ancestor of `path`.
pub fn find_git_directory<'a>(
    path: &'a Path,
    policy: &FilesystemPolicy,
    new_repositories: &NewRepositories,
) -> Option<&'a Path> {
    let in_workspace = find_longest_prefix(&policy.workspace, path).is_some();
    let is_git_directory = |directory: &&Path| {
        Some(*directory) == policy.git_directory.as_deref()
            || (in_workspace
                && matches_any_name(directory.file_name(), &[".git"])
                && (is_root_git_directory(directory, policy) || new_repositories.is_preexisting(directory)))
    };
    path.ancestors().filter(is_git_directory).last()
}

/// Returns whether `path` is `.git` directly under a workspace root, whether or not `path` exists.
pub fn is_root_git_directory(path: &Path, policy: &FilesystemPolicy) -> bool {
    matches_any_name(path.file_name(), &[".git"]) && policy.workspace.iter().any(|root| path.parent() == Some(root))
}

/// Checks `operation` on `path`, which is `git_directory` or a descendant of `git_directory`.
pub fn check_write_operation(
    git_directory: &Path,
    path: &Path,
    operation: WriteOperation,
    kind: SandboxKind,
) -> Result<(), Protection> {
    if kind == SandboxKind::Open && is_git_init_operation(git_directory, path, operation) {
        return Ok(());
    }
    // In a linked worktree or submodule, `.git` is a file containing a `gitdir:` pointer.
    if is_executable_config(git_directory, path) || (path == git_directory && git_directory.is_file()) {
        return Err(Protection::ExecutableConfig);
    }
    let relative_path = path.strip_prefix(git_directory).unwrap_or(path);
    let is_history = relative_path.iter().any(|component| matches_any_name(Some(component), &HISTORY_ENTRIES))
        && !is_lock_or_temporary_file(path);
    match operation {
        // Setting a key to its current value, as husky does, needs the lock file.
        WriteOperation::Write | WriteOperation::SetMetadata | WriteOperation::Remove { .. }
            if kind == SandboxKind::Auto && relative_path == Path::new("config.lock") =>
        {
            Ok(())
        }
        _ if kind != SandboxKind::Open => Err(Protection::GitDirectory),
        WriteOperation::Relocate => Err(Protection::GitDirectory),
        WriteOperation::Write | WriteOperation::Remove { .. } if path == git_directory => Err(Protection::GitDirectory),
        WriteOperation::Remove { by_git: false } if is_history => Err(Protection::GitDirectory),
        WriteOperation::Write
        | WriteOperation::CreateDirectory
        | WriteOperation::SetMetadata
        | WriteOperation::Remove { .. } => Ok(()),
    }
}

/// Returns whether `git init` requires `operation`: copying sample hooks, which never execute, or probing file mode and
/// symlink support.
fn is_git_init_operation(git_directory: &Path, path: &Path, operation: WriteOperation) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let is_top_level = path.parent() == Some(git_directory);
    match operation {
        WriteOperation::CreateDirectory => is_top_level && name == b"hooks",
        WriteOperation::Write => path.parent() == Some(&git_directory.join("hooks")) && name.ends_with(b".sample"),
        WriteOperation::SetMetadata => is_top_level && name == b"config",
        WriteOperation::Relocate => {
            is_top_level && ((name.len() == 7 && name[0] == b't') || name.starts_with(b"_git2_"))
        }
        WriteOperation::Remove { .. } => false,
    }
}

fn is_executable_config(git_directory: &Path, path: &Path) -> bool {
    let mut current_path = git_directory.to_owned();
    let mut is_in_repository_root = true;
    for component in path.strip_prefix(git_directory).unwrap_or(path) {
        // A branch may be named `config` or `hooks/x`.
        if is_in_repository_root && matches_any_name(Some(component), &["refs", "logs", "objects"]) {
            return false;
        }
        current_path.push(component);
        let is_repository = current_path.join("config").is_file() || current_path.join("commondir").is_file();
        // A submodule may also have a protected name; its directory is then a repository.
        let is_protected_name =
            matches_any_name(Some(component), &["hooks"]) || matches_any_name(Some(component), &CONFIG_FILES);
        if is_protected_name && (is_in_repository_root || !is_repository) {
            return true;
        }
        is_in_repository_root = is_repository;
    }
    false
}

/// Returns whether `path` is a lock or temporary file, which any program may remove.
fn is_lock_or_temporary_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.ends_with(b".lock") || name.starts_with(b"tmp")
}

fn matches_any_name(name: Option<&OsStr>, names: &[&str]) -> bool {
    name.is_some_and(|name| names.iter().any(|candidate| name.eq_ignore_ascii_case(candidate)))
}
