//! Repository discovery: work trees, the `gitdir:` and `commondir` pointers, linked worktrees and submodules.

use std::path::{Path, PathBuf};

use super::config;
use crate::os::file;

/// A git directory, and the work tree that its relative `core.hooksPath` is resolved against.
pub struct Repository {
    pub git_directory: PathBuf,
    pub work_tree: PathBuf,
}

/// Returns whether `directory` has a `.git` entry of any type.
pub fn is_work_tree(directory: &Path) -> bool {
    directory.join(".git").exists()
}

/// Returns whether `directory` is a linked worktree, as opposed to a repository or a submodule.
pub fn is_linked_worktree(directory: &Path) -> bool {
    read_gitdir_pointer(directory).is_some_and(|git_directory| read_commondir_pointer(&git_directory).is_some())
}

/// Returns the first of `candidates` that is the root of a work tree.
pub fn find_work_tree<'a>(mut candidates: impl Iterator<Item = &'a Path>) -> Option<&'a Path> {
    candidates.find(|directory| is_work_tree(directory))
}

/// Returns the directory that contains the `HEAD` and index of `work_tree`: the target of the `gitdir:` pointer,
/// otherwise `.git`. The pointer is not verified, so callers must treat the directory as read-only.
pub fn find_git_directory(work_tree: &Path) -> PathBuf {
    read_gitdir_pointer(work_tree).unwrap_or_else(|| work_tree.join(".git"))
}

/// Returns the path of `info/exclude`, which all worktrees of a repository share.
pub(super) fn find_exclude_file(work_tree: &Path) -> PathBuf {
    let common_directory = match read_gitdir_pointer(work_tree) {
        Some(git_directory) => read_commondir_pointer(&git_directory).unwrap_or(git_directory),
        None => work_tree.join(".git"),
    };
    common_directory.join("info/exclude")
}

/// Returns the directory that contains the objects, refs and config of the canonical path `work_tree`.
///
/// The sandbox makes that directory writable, so a `gitdir:` pointer is accepted only if its target has a
/// back-reference to `work_tree`.
pub fn find_verified_common_directory(work_tree: &Path) -> Option<PathBuf> {
    let dot_git = work_tree.join(".git");
    if dot_git.symlink_metadata().ok()?.is_dir() {
        return Some(dot_git);
    }
    let git_directory = read_gitdir_pointer(work_tree)?.canonicalize().ok()?;
    let back_pointer = read_pointer_file(&git_directory, "gitdir", "").and_then(|path| path.canonicalize().ok());
    if back_pointer == Some(dot_git) {
        let common_directory = read_commondir_pointer(&git_directory)?.canonicalize().ok()?;
        let is_valid = git_directory.starts_with(&common_directory) && common_directory.join("objects").is_dir();
        return is_valid.then_some(common_directory);
    }
    // A submodule's back-reference is `core.worktree`.
    (config::read_work_tree(&git_directory)?.canonicalize().ok()? == work_tree).then_some(git_directory)
}

/// Returns the submodules and linked worktrees stored under `git_directory`, recursively. `default_work_tree` applies
/// to a repository without `core.worktree`.
pub fn list_nested_repositories(git_directory: &Path, default_work_tree: &Path) -> Vec<Repository> {
    let mut repositories = Vec::new();
    let mut pending = list_nested_directories(git_directory);
    while let Some(directory) = pending.pop() {
        if directory.join("HEAD").exists() {
            pending.extend(list_nested_directories(&directory));
            let work_tree = config::read_work_tree(&directory).map(|path| file::resolve_path(&path));
            let work_tree = work_tree.unwrap_or_else(|| default_work_tree.to_owned());
            repositories.push(Repository { git_directory: directory, work_tree });
        } else {
            // A submodule name with slashes creates intermediate directories.
            pending.extend(list_subdirectories(&directory));
        }
    }
    repositories
}

/// Reads the `gitdir:` pointer in the `.git` file of a linked worktree or submodule.
fn read_gitdir_pointer(work_tree: &Path) -> Option<PathBuf> {
    read_pointer_file(work_tree, ".git", "gitdir:")
}

fn read_commondir_pointer(git_directory: &Path) -> Option<PathBuf> {
    read_pointer_file(git_directory, "commondir", "")
}

/// Returns the path that follows `prefix` in the file `directory/file_name`, resolved against `directory`.
fn read_pointer_file(directory: &Path, file_name: &str, prefix: &str) -> Option<PathBuf> {
    let content = file::read_text(&directory.join(file_name)).ok()??;
    Some(directory.join(content.strip_prefix(prefix)?.trim()))
}

fn list_nested_directories(git_directory: &Path) -> Vec<PathBuf> {
    ["modules", "worktrees"].iter().flat_map(|name| list_subdirectories(&git_directory.join(name))).collect()
}

fn list_subdirectories(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}
