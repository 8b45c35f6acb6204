//! Determines whether git tracks or ignores a path, in whichever repository contains the path.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{IgnoreRules, IgnoreSources, Index, is_work_tree};

/// A cache of indexes and ignore files, which does not observe later changes to them.
#[derive(Default)]
pub struct PathStatusCache {
    /// The sorted index paths of each work tree.
    indexes: HashMap<PathBuf, Vec<Vec<u8>>>,
    directories: HashMap<PathBuf, Arc<DirectoryStatus>>,
}

/// What a directory's entries inherit from the directory and its ancestors.
#[derive(Default)]
struct DirectoryStatus {
    work_tree: Option<PathBuf>,
    rules: IgnoreRules,
    is_ignored: bool,
}

impl PathStatusCache {
    /// Returns whether the index contains `path` or a descendant of `path`.
    pub fn is_tracked(&mut self, path: &Path) -> bool {
        let parent = self.get_parent_status(path);
        let Some(work_tree) = &parent.work_tree else { return false };
        let relative_path = path.strip_prefix(work_tree).unwrap_or(path).as_os_str().as_bytes();
        let load_paths = || Index::from_work_tree(work_tree).list_paths();
        let paths = self.indexes.entry(work_tree.clone()).or_insert_with(load_paths);
        let find_successor = |key: &[u8]| paths.get(paths.partition_point(|path| path.as_slice() < key));
        let prefix = [relative_path, b"/"].concat();
        find_successor(relative_path).is_some_and(|path| path == relative_path)
            || find_successor(&prefix).is_some_and(|path| path.starts_with(&prefix))
    }

    /// Returns whether an ignore rule matches `path` or an ancestor, and `path` is not tracked.
    pub fn is_ignored(&mut self, path: &Path, is_directory: bool) -> bool {
        let parent = self.get_parent_status(path);
        (parent.is_ignored || parent.rules.is_ignored(path, is_directory)) && !self.is_tracked(path)
    }

    fn get_parent_status(&mut self, path: &Path) -> Arc<DirectoryStatus> {
        let Some(directory) = path.parent() else { return Arc::default() };
        if let Some(status) = self.directories.get(directory) {
            return status.clone();
        }
        let parent = self.get_parent_status(directory);
        // A repository at or above the home directory tracks dotfiles; its rules do not apply to the projects under it.
        let is_repository =
            is_work_tree(directory) && !dirs::home_dir().is_some_and(|home| home.starts_with(directory));
        let work_tree = if is_repository { Some(directory.into()) } else { parent.work_tree.clone() };
        let sources = IgnoreSources { dot_ignore: false, git_ignore: work_tree.is_some(), git: is_repository };
        let status = Arc::new(DirectoryStatus {
            work_tree,
            rules: parent.rules.extend_for_directory(directory, sources, &mut Vec::new()),
            is_ignored: !is_repository && (parent.is_ignored || parent.rules.is_ignored(directory, true)),
        });
        self.directories.insert(directory.into(), status.clone());
        status
    }
}
