//! The workspace state at the last snapshot. The content of every tracked file is in the store.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::append::AppendCache;
use super::dirty_paths::{self, DirtyPaths};
use super::scanner::{DirectoryScanner, EntryUpdate, ScanScope, SnapshotError, is_directory};
use super::{coverage, moves, reader};
use crate::context::Result;
use crate::git::Index;
use crate::store::checkpoints::{
    BaselineSlot, ChangeOwner, CheckpointStore, DirectoryEntries, FileState, Node, NodeChange, StepKind,
    UntrackedReason,
};

/// The in-memory baseline. After an error, the baseline may be newer than the stored rows and must be dropped and
/// reloaded.
pub(super) struct Baseline {
    pub slot: BaselineSlot,
    roots: Vec<PathBuf>,
    state_directory: Option<PathBuf>,
    directories: HashMap<PathBuf, DirectoryEntries>,
    /// Directories whose entries differ from their stored rows.
    unsaved_directories: HashSet<PathBuf>,
    dirty_paths: DirtyPaths,
    append_cache: AppendCache,
    /// The fingerprint of each root's git index at the last snapshot.
    index_fingerprints: Vec<Option<String>>,
    totals: BaselineTotals,
    is_newly_loaded: bool,
}

/// Aggregates over all entries of the baseline.
#[derive(Default)]
struct BaselineTotals {
    entry_count: usize,
    total_bytes: u64,
    hard_linked_paths: HashSet<PathBuf>,
    /// Untracked paths, which undo cannot restore after deletion by a command.
    untracked_paths: BTreeSet<PathBuf>,
    build_output_paths: HashSet<PathBuf>,
}

impl BaselineTotals {
    fn add_entry(&mut self, state: FileState, build_path: impl Fn() -> PathBuf) {
        self.entry_count += 1;
        self.total_bytes += u64::from(state.size);
        if state.shared_inode.is_some() {
            self.hard_linked_paths.insert(build_path());
        }
        if state.node == Node::Untracked(UntrackedReason::BuildOutput) {
            self.build_output_paths.insert(build_path());
        }
        if matches!(
            state.node,
            Node::Untracked(UntrackedReason::GitDirectory | UntrackedReason::TooLarge | UntrackedReason::Unreadable)
        ) {
            self.untracked_paths.insert(build_path());
        }
    }

    fn remove_entry(&mut self, state: FileState, path: &Path) {
        self.entry_count -= 1;
        self.total_bytes -= u64::from(state.size);
        self.hard_linked_paths.remove(path);
        self.untracked_paths.remove(path);
        self.build_output_paths.remove(path);
    }
}

impl Baseline {
    pub fn load_from_store(
        db: &CheckpointStore,
        slot: BaselineSlot,
        roots: &[PathBuf],
        state_directory: Option<&Path>,
    ) -> Result<Baseline> {
        let mut stored: HashMap<_, _> = db.load_baseline(&slot)?.into_iter().collect();
        let mut directories = HashMap::with_capacity(stored.len());
        let mut totals = BaselineTotals::default();
        let mut pending = roots.to_vec();
        while let Some(directory) = pending.pop() {
            let entries = stored.remove(&directory).unwrap_or_default();
            for (name, state) in &entries {
                totals.add_entry(*state, || directory.join(name));
                if state.node.is_directory() {
                    pending.push(directory.join(name));
                }
            }
            directories.insert(directory, entries);
        }
        // Rows unreachable from `roots` remain from an interrupted deletion.
        let unsaved_directories = stored.into_keys().collect();
        let state_directory = state_directory.map(crate::os::file::resolve_path);
        Ok(Baseline {
            slot,
            roots: roots.to_vec(),
            state_directory,
            directories,
            unsaved_directories,
            dirty_paths: DirtyPaths::default(),
            append_cache: AppendCache::default(),
            index_fingerprints: Vec::new(),
            totals,
            is_newly_loaded: true,
        })
    }

    /// Returns whether `refresh` has not run since loading, in which case the baseline reflects an earlier run or a
    /// failed snapshot.
    pub fn is_newly_loaded(&self) -> bool {
        self.is_newly_loaded
    }

    pub fn needs_watcher(&self) -> bool {
        self.dirty_paths.needs_watcher(self.totals.entry_count)
    }

    pub fn contains_path(&self, path: &Path) -> bool {
        self.get_node(path) != Node::Absent
    }

    pub fn get_node(&self, path: &Path) -> Node {
        get_node(self.get_state(path))
    }

    fn get_state(&self, path: &Path) -> Option<FileState> {
        self.directories.get(path.parent()?)?.get(path.file_name()?).copied()
    }

    pub fn iter_untracked_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.totals.untracked_paths.iter()
    }

    /// Returns the files that have multiple hard links.
    pub fn get_hard_linked_paths(&self) -> &HashSet<PathBuf> {
        &self.totals.hard_linked_paths
    }

    /// Updates the baseline from the file system and returns the changes.
    pub fn refresh_entries(
        &mut self,
        db: &CheckpointStore,
        interruptible: bool,
    ) -> std::result::Result<Vec<NodeChange>, SnapshotError> {
        self.is_newly_loaded = false;
        let index_fingerprints = self.roots.iter().map(|root| Index::read_fingerprint(root)).collect();
        let is_index_changed =
            std::mem::replace(&mut self.index_fingerprints, index_fingerprints) != self.index_fingerprints;
        let Some(mut scopes) = self.dirty_paths.take_scopes(self.totals.entry_count) else {
            let updates = self.scan_and_store(db, self.build_full_scopes(), interruptible)?;
            return Ok(self.apply_updates(updates));
        };
        for path in &self.totals.hard_linked_paths {
            dirty_paths::add_path(&mut scopes, path);
        }
        // Build output is not watched, so check whether it has gained sources.
        for path in &self.totals.build_output_paths {
            let is_mixed_virtualenv = || coverage::is_virtualenv(path) && coverage::has_non_virtualenv_entry(path);
            if is_index_changed || (!path.ends_with("__pycache__") && is_mixed_virtualenv()) {
                dirty_paths::add_path(&mut scopes, path);
            }
        }
        scopes.retain(|directory, _| self.directories.contains_key(directory));
        let updates = self.scan_and_store(db, scopes, interruptible)?;
        let has_new_link = updates
            .iter()
            .any(|update| get_shared_inode(update.new).is_some() && !has_same_shared_inode(update.old, update.new));
        let mut changes = self.apply_updates(updates);
        if has_new_link {
            // inotify reports no event for the file's other hard links, which can be in any directory.
            let updates = self.scan_and_store(db, self.build_full_scopes(), interruptible)?;
            changes.extend(self.apply_updates(updates));
        }
        Ok(changes)
    }

    /// Saves the modified directories and `steps` in one transaction.
    pub fn save_changes(
        &mut self,
        db: &CheckpointStore,
        steps: &[(StepKind, Vec<NodeChange>)],
        owner: Option<ChangeOwner>,
    ) -> Result<()> {
        let unsaved_directories = std::mem::take(&mut self.unsaved_directories);
        let directories: Vec<_> =
            unsaved_directories.iter().map(|path| (path.as_path(), self.directories.get(path))).collect();
        db.save_baseline(&mut self.slot, &directories, steps, owner)
    }

    fn build_full_scopes(&self) -> HashMap<PathBuf, ScanScope> {
        self.roots.iter().map(|root| (root.clone(), ScanScope::Recursive)).collect()
    }

    fn scan_and_store(
        &mut self,
        db: &CheckpointStore,
        scopes: HashMap<PathBuf, ScanScope>,
        interruptible: bool,
    ) -> std::result::Result<Vec<EntryUpdate>, SnapshotError> {
        let scanner = DirectoryScanner {
            baseline: &self.directories,
            watcher: self.dirty_paths.get_available_watcher(),
            state_directory: self.state_directory.as_deref(),
            start_time: SystemTime::now(),
            interruptible,
            entry_count: Default::default(),
            classifier: coverage::DirectoryClassifier::new(&self.roots),
        };
        let mut scan_result = scanner.scan_scopes(scopes)?;
        self.dirty_paths.register_watches(scan_result.listed_directories);
        reader::store_pending_files(
            db,
            &mut self.append_cache,
            &mut scan_result.updates,
            self.totals.total_bytes,
            interruptible,
        )?;
        Ok(scan_result.updates)
    }

    fn apply_updates(&mut self, updates: Vec<EntryUpdate>) -> Vec<NodeChange> {
        let newly_tracked = find_newly_tracked_directories(&updates);
        let untracked_paths = self.totals.untracked_paths.iter().chain(&self.totals.build_output_paths);
        let moves =
            moves::detect_moves(&updates, untracked_paths.filter_map(|path| Some((path, self.get_state(path)?))));
        let mut changes = Vec::new();
        for EntryUpdate { path, old, new, .. } in updates {
            if old == new {
                continue;
            }
            if is_directory(old) && !is_directory(new) {
                self.remove_directory(&path, &mut changes);
            } else if is_directory(new) && !is_directory(old) {
                self.directories.insert(path.clone(), DirectoryEntries::new());
                self.unsaved_directories.insert(path.clone());
            }
            self.set_entry(&path, new);
            if !newly_tracked.is_empty() && may_predate_coverage(&path, &newly_tracked) {
                continue;
            }
            let before = newly_tracked.get(&path).copied().unwrap_or(get_node(old));
            if is_recordable_change(before, old, new) {
                changes.push(NodeChange {
                    path,
                    before,
                    after: get_node(new),
                    affects_hard_links: has_same_shared_inode(old, new),
                });
            }
        }
        moves::record_moves(&mut changes, &moves);
        changes
    }

    fn set_entry(&mut self, path: &Path, state: Option<FileState>) {
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { return };
        let Some(entries) = self.directories.get_mut(directory) else { return };
        let old = match state {
            Some(state) => entries.insert(name.into(), state),
            None => entries.remove(name),
        };
        if let Some(old) = old {
            self.totals.remove_entry(old, path);
        }
        if let Some(state) = state {
            self.totals.add_entry(state, || path.into());
        }
        if !self.unsaved_directories.contains(directory) {
            self.unsaved_directories.insert(directory.into());
        }
    }

    fn remove_directory(&mut self, directory: &Path, changes: &mut Vec<NodeChange>) {
        for (name, state) in self.directories.remove(directory).unwrap_or_default() {
            let path = directory.join(name);
            self.totals.remove_entry(state, &path);
            if state.node.is_directory() {
                self.remove_directory(&path, changes);
            }
            changes.push(NodeChange { path, before: state.node, after: Node::Absent, affects_hard_links: false });
        }
        self.unsaved_directories.insert(directory.into());
    }
}

fn get_node(state: Option<FileState>) -> Node {
    state.map_or(Node::Absent, |state| state.node)
}

fn get_shared_inode(state: Option<FileState>) -> Option<NonZeroU64> {
    state?.shared_inode
}

fn has_same_shared_inode(old: Option<FileState>, new: Option<FileState>) -> bool {
    get_shared_inode(old).is_some() && get_shared_inode(old) == get_shared_inode(new)
}

fn is_recordable_change(before: Node, old: Option<FileState>, new: Option<FileState>) -> bool {
    match (before, get_node(new)) {
        (Node::Absent, Node::Untracked(UntrackedReason::BuildOutput)) => false,
        // The directory itself is unchanged; it has gained sources.
        (Node::Untracked(UntrackedReason::BuildOutput), Node::Directory { .. })
            if old.map(|old| old.fingerprint) == new.map(|new| new.fingerprint) =>
        {
            false
        }
        (Node::Untracked(_), Node::Untracked(_)) => {
            old.map(|old| old.content_fingerprint) != new.map(|new| new.content_fingerprint)
        }
        (before, after) => before != after,
    }
}

/// Maps each newly tracked directory, for example after `mv .git old-git`, to its previous node. The entries of such a
/// directory already existed, so undo must not delete the entries.
fn find_newly_tracked_directories(updates: &[EntryUpdate]) -> HashMap<PathBuf, Node> {
    let old_states = updates.iter().filter_map(|update| update.old);
    let untracked_by_fingerprint: HashMap<u64, Node> = old_states
        .filter(|old| matches!(old.node, Node::Untracked(_)))
        .map(|old| (old.fingerprint, old.node))
        .collect();
    let mut newly_tracked = HashMap::new();
    for update in updates {
        if let Some(new) = update.new.filter(|new| new.node.is_directory())
            && let Some(old_node) = untracked_by_fingerprint.get(&new.fingerprint)
        {
            newly_tracked.insert(update.path.clone(), *old_node);
        }
    }
    newly_tracked
}

/// Returns whether `path` is under a `newly_tracked` directory and may have existed at the previous snapshot. A
/// virtualenv was excluded only while it had nothing but its standard entries.
fn may_predate_coverage(path: &Path, newly_tracked: &HashMap<PathBuf, Node>) -> bool {
    path.ancestors().zip(path.ancestors().skip(1)).any(|(entry, directory)| {
        newly_tracked.get(directory).is_some_and(|old_node| {
            *old_node != Node::Untracked(UntrackedReason::BuildOutput)
                || !coverage::is_virtualenv(directory)
                || entry.file_name().is_some_and(coverage::is_virtualenv_entry)
        })
    })
}
