//! The writes to the workspace's git directory that undo can revert, which the auto sandbox permits to git.
//!
//! They suffice for `add`, `mv`, `rm`, `restore`, `stash`, `switch` and `checkout`. A commit fails, because it writes
//! `COMMIT_EDITMSG` and moves an existing branch. Objects and the reflogs of branches cannot be deleted.

use std::path::Path;

use super::write_rules::WriteOperation;
use crate::git;
use crate::sandbox::FilesystemPolicy;

/// The files of a work tree's git directory that may be written. Their lock files are covered too.
const WRITABLE_FILES: [&str; 4] = ["HEAD", "ORIG_HEAD", "AUTO_MERGE", "MERGE_RR"];

/// Returns whether undo can revert `operation` on `path`, which is in a git directory.
pub fn is_revertible_operation(policy: &FilesystemPolicy, path: &Path, operation: WriteOperation) -> bool {
    let (Some(common_directory), Some(work_tree)) = (&policy.git_directory, policy.workspace.first()) else {
        return false;
    };
    if operation == WriteOperation::Relocate {
        return false;
    }
    let get_name = |directory: &Path| path.strip_prefix(directory).ok().and_then(Path::to_str);
    let is_removal = matches!(operation, WriteOperation::Remove { .. });
    get_name(common_directory).is_some_and(|name| is_revertible_shared_write(common_directory, name, operation))
        || get_name(&crate::os::file::resolve_path(&git::find_git_directory(work_tree)))
            .is_some_and(|name| is_revertible_work_tree_write(name, is_removal))
}

/// Checks the file `name` of the directory that all worktrees share.
fn is_revertible_shared_write(common_directory: &Path, name: &str, operation: WriteOperation) -> bool {
    let path = common_directory.join(name);
    let is_removal = matches!(operation, WriteOperation::Remove { .. });
    let is_lock = name.ends_with(".lock");
    match name.split('/').collect::<Vec<_>>()[..] {
        ["objects", "info", ..] => false,
        ["rr-cache", ..] => true,
        ["objects", .., file_name] if file_name.starts_with("tmp") => true,
        // Git updates the mtime of an object that it would otherwise write again.
        ["objects", ..] => operation == WriteOperation::SetMetadata || !path.exists(),
        ["refs", "stash" | "stash.lock"] | ["logs", "refs", "stash" | "stash.lock"] => true,
        // Deleting the last stash rewrites `packed-refs`.
        ["packed-refs.lock" | "packed-refs.new"] => true,
        ["packed-refs"] => !is_removal,
        ["refs", "heads", ..] => is_lock || path.is_dir() || !git::has_ref(common_directory, name),
        // Only a new branch gets a reflog entry. `git reflog expire` rewrites a reflog through a lock file.
        ["logs"] | ["logs", "refs"] | ["logs", "refs", "heads", ..] => {
            !is_lock && !git::has_ref(common_directory, name.trim_start_matches("logs/"))
        }
        _ => false,
    }
}

/// Checks the file `name` of the work tree's own git directory.
fn is_revertible_work_tree_write(name: &str, is_removal: bool) -> bool {
    if name.contains('/') || name == "logs" {
        return matches!(name, "logs" | "logs/HEAD") && !is_removal;
    }
    let is_operation_file = |name| git::OPERATION_ENTRIES.contains(&name);
    match name.strip_suffix(".lock") {
        _ if name.starts_with("index") || name.starts_with("sharedindex") => true,
        Some(locked_name) => WRITABLE_FILES.contains(&locked_name) || is_operation_file(locked_name),
        // A checkout ends an unfinished merge, but must not start one.
        None => WRITABLE_FILES.contains(&name) || (is_removal && is_operation_file(name)),
    }
}
