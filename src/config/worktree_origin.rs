//! The location of hame's worktrees, and the record that links each one to its original.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::AppDirectories;
use crate::NAME;
use crate::context::text;
use crate::os::file;

/// The source of a worktree that hame created. The JSON form is persisted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorktreeOrigin {
    /// The root of the workspace that the worktree was copied from, and into which it merges.
    pub original_root: PathBuf,
    /// The root of the user's own checkout. Differs from `original_root` if the original is also a worktree.
    pub primary_root: PathBuf,
    pub branch: String,
    /// The commit at which `branch` started, or `None` in a repository without commits.
    pub start_commit: Option<String>,
}

impl WorktreeOrigin {
    pub const FILE_NAME: &str = "origin.json";

    /// Reads the origin of the worktree at `root`. Returns `None` for any other directory.
    pub fn from_root(root: &Path, directories: &AppDirectories) -> Option<WorktreeOrigin> {
        let parent_name = root.ancestors().nth(2)?.file_name()?;
        // Compare the name first, so that an ordinary workspace costs no system call.
        if !parent_name.as_bytes().ends_with(b"-worktrees")
            || root.ancestors().nth(2)? != directories.locate_worktrees_directory()
        {
            return None;
        }
        let path = WorktreeOrigin::locate_metadata_directory(root).join(WorktreeOrigin::FILE_NAME);
        serde_json::from_str(&file::read_text(&path).ok()??).ok()
    }

    /// Returns the directory that has hame's data about the worktree at `root`. Commands cannot write there.
    pub fn locate_metadata_directory(root: &Path) -> PathBuf {
        root.with_file_name(format!(".{}", root.file_name().unwrap_or_default().display()))
    }
}

impl AppDirectories {
    /// Returns the directory of all worktrees. It is a sibling of the state directory, which commands cannot read.
    pub fn locate_worktrees_directory(&self) -> PathBuf {
        let mut path = file::resolve_path(&self.state).into_os_string();
        // The interpreter path in a virtualenv's `#!` lines cannot contain a space, as `Application Support` does.
        if path.as_bytes().contains(&b' ') {
            return self.home.join(format!(".{NAME}-worktrees"));
        }
        path.push("-worktrees");
        path.into()
    }

    /// Returns the directory of the worktrees of the repository whose common git directory is `git_directory`.
    pub fn locate_repository_worktrees(&self, git_directory: &Path) -> PathBuf {
        let named_directory = git_directory.ancestors().find(|path| !path.ends_with(".git")).unwrap_or(git_directory);
        let name = named_directory.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(32).collect();
        let digest = text::compute_sha256(git_directory.as_os_str().as_bytes());
        self.locate_worktrees_directory().join(format!("{name}-{}", &digest[..8]))
    }
}

/// Replaces `old_root` with `new_root` in each absolute path in `text`.
pub fn relocate_paths(text: &[u8], old_root: &Path, new_root: &Path) -> Vec<u8> {
    let old_root = old_root.as_os_str().as_bytes();
    let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+~@".contains(byte) || !byte.is_ascii();
    let mut relocated = Vec::with_capacity(text.len());
    let mut copied_length = 0;
    for start in memchr::memmem::find_iter(text, old_root) {
        let end = start + old_root.len();
        if !text[..start].last().is_some_and(is_name_byte) && !text.get(end).is_some_and(is_name_byte) {
            relocated.extend(&text[copied_length..start]);
            relocated.extend(new_root.as_os_str().as_bytes());
            copied_length = end;
        }
    }
    relocated.extend(&text[copied_length..]);
    relocated
}

/// Returns the equivalent of `path` under `new_root` if `path` is under `old_root`, and otherwise `path`.
pub fn relocate_path(path: &Path, old_root: &Path, new_root: &Path) -> PathBuf {
    path.strip_prefix(old_root).map_or_else(|_| path.into(), |rest| new_root.iter().chain(rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_relocated() {
        let text = b"#!/app/bin:/app-old:/usr/app/x '/app' file:///app/src";
        let expected = b"#!/new/bin:/app-old:/usr/app/x '/new' file:///new/src";
        assert_eq!(relocate_paths(text, "/app".as_ref(), "/new".as_ref()), expected);
    }
}
