//! Tracks the paths that may have changed since the last snapshot, so that snapshot time depends on the number of
//! changes instead of the tree size.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::scanner::ScanScope;
use crate::os::watcher::{DirectoryEvent, DirectoryWatcher, WatchId};

/// The minimum number of workspace entries for using inotify. Scanning a smaller tree is faster than closing an inotify
/// instance.
const MIN_ENTRIES_FOR_WATCHER: usize = 300;

/// The paths that inotify reported as changed. Without a watcher, every snapshot scans the whole workspace.
#[derive(Default)]
pub(super) struct DirtyPaths {
    watcher: Option<DirectoryWatcher>,
    directories: HashMap<WatchId, PathBuf>,
    /// Directories beyond the watch limit or on a file system without inotify support.
    unwatched_directories: Vec<PathBuf>,
}

impl DirtyPaths {
    /// Returns the watcher, or `None` if no more directories can be watched.
    pub fn get_available_watcher(&self) -> Option<&DirectoryWatcher> {
        self.watcher.as_ref().filter(|watcher| self.directories.len() < watcher.capacity)
    }

    /// Returns whether the next scan of a workspace of `entry_count` entries will try to create the watcher.
    pub fn needs_watcher(&self, entry_count: usize) -> bool {
        cfg!(target_os = "linux") && self.watcher.is_none() && entry_count >= MIN_ENTRIES_FOR_WATCHER
    }

    /// Returns the scopes to scan in a workspace of `entry_count` entries, or `None` if a full scan is required.
    pub fn take_scopes(&mut self, entry_count: usize) -> Option<HashMap<PathBuf, ScanScope>> {
        let unwatched_directories = std::mem::take(&mut self.unwatched_directories);
        let Some(watcher) = &self.watcher else {
            if self.needs_watcher(entry_count) {
                self.watcher = DirectoryWatcher::new();
            }
            return None;
        };
        let mut scopes: HashMap<_, _> =
            unwatched_directories.into_iter().map(|directory| (directory, ScanScope::Recursive)).collect();
        for event in watcher.take_events() {
            match event {
                DirectoryEvent::Changed(id, name) => {
                    if let Some(directory) = self.directories.get(&id) {
                        add_path(&mut scopes, &directory.join(name));
                    }
                }
                DirectoryEvent::Removed(id) => {
                    scopes.extend(self.directories.remove(&id).map(|directory| (directory, ScanScope::Recursive)));
                }
                DirectoryEvent::Overflow => {
                    self.directories.clear();
                    return None;
                }
            }
        }
        Some(scopes)
    }

    pub fn register_watches(&mut self, listed_directories: Vec<(PathBuf, Option<WatchId>)>) {
        if self.watcher.is_none() {
            return;
        }
        for (directory, watch_id) in listed_directories {
            match watch_id {
                Some(id) => {
                    self.directories.insert(id, directory);
                }
                None => self.unwatched_directories.push(directory),
            }
        }
    }
}

pub(super) fn add_path(scopes: &mut HashMap<PathBuf, ScanScope>, path: &Path) {
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { return };
    if let ScanScope::Names(names) = scopes.entry(directory.into()).or_insert(ScanScope::Names(BTreeSet::new())) {
        names.insert(name.into());
    }
}
