//! Compares directories with the baseline by metadata fingerprint, without reading or modifying files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use super::coverage::DirectoryClassifier;
use super::{coverage, fingerprint, parallel};
use crate::context::{Error, Result};
use crate::os::watcher::{DirectoryWatcher, WatchId};
use crate::store::checkpoints::{DirectoryEntries, FileState, Node, UntrackedReason};

const MAX_DIRECTORIES_WITHOUT_POLL: usize = 50;

/// The entries of a directory to scan.
pub(super) enum ScanScope {
    /// Only the named entries. Subdirectories among the entries are scanned recursively.
    Names(BTreeSet<OsString>),
    Recursive,
}

/// A directory entry that differs, or may differ, from the baseline.
pub(super) struct EntryUpdate {
    pub path: PathBuf,
    pub old: Option<FileState>,
    /// The current state of the entry, or `None` if the entry was deleted.
    pub new: Option<FileState>,
    /// The metadata of the unread content. `Some` until the content of `new` is read.
    pub pending: Option<PendingContent>,
}

/// The metadata of a file or symlink whose content has not been read yet.
#[derive(Clone, Copy)]
pub(super) struct PendingContent {
    pub is_link: bool,
    pub mode: u32,
    pub size: u64,
}

/// The reason that a snapshot failed.
pub(super) enum SnapshotError {
    /// The workspace has more than `coverage::MAX_ENTRIES` entries.
    TooManyEntries,
    Other(Error),
}

impl From<Error> for SnapshotError {
    fn from(error: Error) -> SnapshotError {
        SnapshotError::Other(error)
    }
}

/// The result of a scan.
#[derive(Default)]
pub(super) struct ScanResult {
    /// The entry updates, ordered so that a directory precedes its descendants.
    pub updates: Vec<EntryUpdate>,
    /// The fully listed directories, each with its inotify watch, if any.
    pub listed_directories: Vec<(PathBuf, Option<WatchId>)>,
}

/// The result of scanning one directory.
#[derive(Default)]
struct DirectoryScan {
    updates: Vec<EntryUpdate>,
    subdirectories: Vec<PathBuf>,
    watch_id: Option<WatchId>,
}

/// The parameters of one workspace scan.
pub(super) struct DirectoryScanner<'a> {
    pub baseline: &'a HashMap<PathBuf, DirectoryEntries>,
    pub watcher: Option<&'a DirectoryWatcher>,
    /// The store's directory, which may be inside the workspace.
    pub state_directory: Option<&'a Path>,
    pub start_time: SystemTime,
    pub interruptible: bool,
    pub entry_count: AtomicUsize,
    pub classifier: DirectoryClassifier,
}

impl DirectoryScanner<'_> {
    /// Scans `scopes` breadth-first, so that a directory replaced by a symlink is never entered.
    pub fn scan_scopes(&self, scopes: HashMap<PathBuf, ScanScope>) -> std::result::Result<ScanResult, SnapshotError> {
        let mut by_depth = BTreeMap::<usize, HashMap<PathBuf, ScanScope>>::new();
        for (directory, scope) in scopes {
            by_depth.entry(directory.components().count()).or_default().insert(directory, scope);
        }
        let mut result = ScanResult::default();
        let mut removed = HashSet::<PathBuf>::new();
        while let Some((depth, directories)) = by_depth.pop_first() {
            if self.interruptible && directories.len() > MAX_DIRECTORIES_WITHOUT_POLL {
                poll_cancellation()?;
            }
            let is_removed = |directory: &Path| {
                !removed.is_empty() && directory.ancestors().any(|ancestor| removed.contains(ancestor))
            };
            let directories: Vec<_> = directories.into_iter().filter(|(directory, _)| !is_removed(directory)).collect();
            let listings = parallel::map_inputs_in_parallel(&directories, |(directory, scope)| {
                self.scan_directory(directory, scope)
            });
            for ((directory, scope), listing) in directories.into_iter().zip(listings) {
                for update in &listing.updates {
                    if is_directory(update.old) && !is_directory(update.new) {
                        removed.insert(update.path.clone());
                    }
                }
                for subdirectory in listing.subdirectories {
                    by_depth.entry(depth + 1).or_default().insert(subdirectory, ScanScope::Recursive);
                }
                result.updates.extend(listing.updates);
                if matches!(scope, ScanScope::Recursive) {
                    result.listed_directories.push((directory, listing.watch_id));
                }
            }
            if self.has_exceeded_entry_limit() {
                return Err(SnapshotError::TooManyEntries);
            }
        }
        Ok(result)
    }

    fn has_exceeded_entry_limit(&self) -> bool {
        self.entry_count.load(Ordering::Relaxed) > coverage::MAX_ENTRIES
    }

    fn scan_directory(&self, directory: &Path, scope: &ScanScope) -> DirectoryScan {
        let empty_entries = DirectoryEntries::new();
        let baseline_entries = self.baseline.get(directory).unwrap_or(&empty_entries);
        let mut listing = DirectoryScan::default();
        match scope {
            ScanScope::Names(names) => {
                for name in names {
                    self.compare_entry(
                        directory,
                        name,
                        baseline_entries.get(name),
                        directory.join(name).symlink_metadata(),
                        &mut listing,
                    );
                }
            }
            ScanScope::Recursive if self.has_exceeded_entry_limit() => {}
            ScanScope::Recursive => {
                // Add the inotify watch before listing the directory, so that a concurrent change is not missed.
                listing.watch_id = self.watcher.and_then(|watcher| watcher.add_watch(directory));
                if self.scan_all_entries(directory, baseline_entries, &mut listing).is_err() {
                    // An unreadable directory is treated as unchanged and retried in the next scan.
                    listing.watch_id = None;
                }
            }
        }
        listing
    }

    fn scan_all_entries(
        &self,
        directory: &Path,
        baseline_entries: &DirectoryEntries,
        listing: &mut DirectoryScan,
    ) -> io::Result<()> {
        let mut names = Vec::with_capacity(baseline_entries.len());
        let mut surviving_count = 0;
        match fs::read_dir(directory) {
            Ok(entries) => {
                for entry in entries.take(coverage::MAX_ENTRIES + 1) {
                    let entry = entry?;
                    let name = entry.file_name();
                    let old = baseline_entries.get(&name);
                    surviving_count += usize::from(old.is_some());
                    self.compare_entry(directory, &name, old, entry.metadata(), listing);
                    names.push(name);
                }
            }
            Err(error) if is_missing_path_error(&error) => {}
            Err(error) => return Err(error),
        }
        self.entry_count.fetch_add(names.len(), Ordering::Relaxed);
        if surviving_count != baseline_entries.len() {
            let names: HashSet<_> = names.into_iter().collect();
            for (name, old) in baseline_entries.iter().filter(|(name, _)| !names.contains(*name)) {
                listing.updates.push(EntryUpdate {
                    path: directory.join(name),
                    old: Some(*old),
                    new: None,
                    pending: None,
                });
            }
        }
        Ok(())
    }

    fn compare_entry(
        &self,
        directory: &Path,
        name: &OsStr,
        old: Option<&FileState>,
        metadata_result: io::Result<Metadata>,
        listing: &mut DirectoryScan,
    ) {
        let old = old.copied();
        let mut pending = None;
        let new = match metadata_result {
            Ok(metadata) if name == ".git" => {
                Some(build_identity_state(Node::Untracked(UntrackedReason::GitDirectory), &metadata))
            }
            Ok(metadata) if metadata.is_dir() => {
                let path = directory.join(name);
                let state = self.build_directory_state(&path, old, &metadata);
                if state.node.is_directory() {
                    listing.subdirectories.push(path);
                }
                Some(state)
            }
            Ok(metadata) if metadata.is_file() || metadata.is_symlink() => {
                let fingerprint = fingerprint::hash_file_metadata(&metadata, self.start_time);
                if fingerprint != fingerprint::UNKNOWN && old.is_some_and(|old| old.fingerprint == fingerprint) {
                    return;
                }
                pending = Some(PendingContent {
                    is_link: metadata.is_symlink(),
                    mode: metadata.mode() & 0o7777,
                    size: metadata.len(),
                });
                let content_fingerprint = fingerprint::hash_content_metadata(&metadata);
                let node = Node::Untracked(UntrackedReason::Unreadable);
                let shared_inode = if metadata.nlink() > 1 { NonZeroU64::new(metadata.ino()) } else { None };
                Some(FileState { node, fingerprint, content_fingerprint, size: 0, shared_inode })
            }
            // Special files have no content, so all special files compare equal.
            Ok(metadata) => Some(FileState {
                fingerprint: fingerprint::UNKNOWN,
                ..build_identity_state(Node::Untracked(UntrackedReason::Special), &metadata)
            }),
            Err(error) if is_missing_path_error(&error) => None,
            Err(_) => return,
        };
        if new != old || pending.is_some() {
            listing.updates.push(EntryUpdate { path: directory.join(name), old, new, pending });
        }
    }

    fn build_directory_state(&self, path: &Path, old: Option<FileState>, metadata: &Metadata) -> FileState {
        let tracked_state = build_identity_state(Node::Directory { mode: metadata.mode() & 0o7777 }, metadata);
        // A tracked directory remains tracked. Otherwise a command could exclude the directory from undo by adding a
        // marker file.
        if old.is_some_and(|old| old.node.is_directory() && old.fingerprint == tracked_state.fingerprint) {
            return tracked_state;
        }
        let reason = if self.state_directory == Some(path) {
            Some(UntrackedReason::BuildOutput)
        } else {
            self.classifier.find_untracked_reason(path)
        };
        reason.map_or(tracked_state, |reason| build_identity_state(Node::Untracked(reason), metadata))
    }
}

/// Runs the wait hook and checks for cancellation, so that the UI stays responsive during a long scan.
pub(super) fn poll_cancellation() -> Result<()> {
    crate::os::sleep(Duration::ZERO)
}

fn build_identity_state(node: Node, metadata: &Metadata) -> FileState {
    FileState {
        node,
        fingerprint: fingerprint::hash_identity(metadata),
        content_fingerprint: fingerprint::UNKNOWN,
        size: 0,
        shared_inode: None,
    }
}

pub(super) fn is_directory(state: Option<FileState>) -> bool {
    state.is_some_and(|state| state.node.is_directory())
}

pub(super) fn is_missing_path_error(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
