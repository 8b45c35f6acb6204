//! Merges a worktree's changes into its original's files: plans the whole merge, then applies it through the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use similar::TextMerge;

use super::base::MergeBase;
use super::changes::{Change, build_diff, format_paths, get_text_content};
use super::entry::{Entry, EntryKind, compute_digest};
use super::{Worktree, remove_path};
use crate::checkpoint::{Activity, ActivityKind, FileWrite, Journal, merge_contents};
use crate::context::{Diff, Error, Result};
use crate::os::DirectoryLocks;

const CONFLICT_MARKER: &[u8] = b"<<<<<<< original";

/// The result of merging one change. Symlink targets are as they would be in the worktree.
struct MergedChange {
    change: Change,
    original: Option<Entry>,
    merged: Option<Entry>,
}

/// A merge that has been computed and has not changed any file yet.
pub struct MergePlan<'a> {
    worktree: &'a Worktree,
    merged_changes: Vec<MergedChange>,
    /// The changes that conflict, with `merged` unset.
    conflicts: Vec<MergedChange>,
    ignored_paths: Vec<PathBuf>,
    /// Serializes the merges of one repository.
    _locks: DirectoryLocks,
}

/// For each relative path into which conflict markers were written, the original's entry that they include.
#[derive(Default)]
pub struct ConflictMarkers(BTreeMap<PathBuf, Option<Entry>>);

impl Worktree {
    /// Returns the root of the original workspace, or fails if that directory no longer exists.
    pub fn require_original_root(&self) -> Result<&PathBuf> {
        let original_root = &self.origin.original_root;
        if !original_root.is_dir() {
            return Err(Error::failure(format!("the original, {}, no longer exists", original_root.display())));
        }
        Ok(original_root)
    }

    /// Plans the merge. A file in `resolved` already includes the original's version, unless that has changed again.
    pub fn plan_merge(&self, resolved: &ConflictMarkers) -> Result<MergePlan<'_>> {
        let original_root = self.require_original_root()?;
        let _locks = DirectoryLocks::acquire_locks([self.root.as_path()])?;
        let work = self.find_unmerged_work()?;
        let deleted_paths: BTreeSet<_> =
            work.changes.iter().filter(|change| change.current.is_none()).map(|change| change.path.clone()).collect();
        let (merged_changes, conflicts) = (Vec::new(), Vec::new());
        let mut plan =
            MergePlan { worktree: self, merged_changes, conflicts, ignored_paths: work.ignored_paths, _locks };
        for mut change in work.changes {
            if let Some(included_entry) = resolved.0.get(&change.path) {
                change.base = included_entry.clone();
                change.base_digest = compute_digest(change.base.as_ref());
            }
            let original = self.read_original_entry(&change.path)?;
            let is_blocked = change.current.is_some() && is_path_blocked(original_root, &change.path, &deleted_paths);
            match merge_entries(&change, original.as_ref()).filter(|_| !is_blocked) {
                Some(merged) => plan.merged_changes.push(MergedChange { change, original, merged }),
                None => plan.conflicts.push(MergedChange { change, original, merged: None }),
            }
        }
        Ok(plan)
    }
}

/// Returns the merged entry, which may be a deletion, or `None` on a conflict.
pub(super) fn merge_entries(change: &Change, original: Option<&Entry>) -> Option<Option<Entry>> {
    let Change { base, base_digest, current, .. } = change;
    if current.as_ref().is_some_and(has_conflict_marker) && !base.as_ref().is_some_and(has_conflict_marker) {
        return None;
    }
    if compute_digest(original) == *base_digest || original == current.as_ref() {
        return Some(current.clone());
    }
    let (base, original, current) = (base.as_ref()?, original?, current.as_ref()?);
    if [base, original, current].iter().any(|entry| entry.kind == EntryKind::Symlink) {
        return None;
    }
    let kind = if current.kind == base.kind { original.kind } else { current.kind };
    Some(Some(Entry { kind, content: merge_contents(&base.content, &original.content, &current.content)? }))
}

fn has_conflict_marker(entry: &Entry) -> bool {
    entry.content.split(|byte| *byte == b'\n').any(|line| line.trim_ascii_end() == CONFLICT_MARKER)
}

/// Returns whether a file at `path` would replace a directory that retains files, or lie under a file or a symlink.
fn is_path_blocked(root: &Path, path: &Path, deleted_paths: &BTreeSet<PathBuf>) -> bool {
    let is_retained_file = |path: &Path| {
        root.join(path).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) && !deleted_paths.contains(path)
    };
    let absolute_path = root.join(path);
    if absolute_path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        let mut entries = ignore::WalkBuilder::new(absolute_path).standard_filters(false).build().flatten();
        return entries.any(|entry| entry.path().strip_prefix(root).is_ok_and(is_retained_file));
    }
    path.ancestors().skip(1).any(is_retained_file)
}

impl MergePlan<'_> {
    /// Fails if there is a conflict. The message ends with `advice`.
    pub fn require_no_conflicts(&self, advice: &str) -> Result<()> {
        if self.conflicts.is_empty() {
            return Ok(());
        }
        let paths: Vec<_> = self.conflicts.iter().map(|conflict| conflict.change.path.clone()).collect();
        let (name, paths) = (&self.worktree.name, format_paths(&paths));
        Err(Error::failure(format!(
            "nothing was merged: worktree {name} conflicts with its original in {paths}. {advice}"
        )))
    }

    /// Returns the diffs that the merge applies to the original. Paths are relative to the root.
    pub fn compute_diffs(&self) -> Vec<Diff> {
        let effective_changes = self.merged_changes.iter().filter(|merge| merge.original != merge.merged);
        effective_changes
            .map(|merge| build_diff(&merge.change.path, merge.original.as_ref(), merge.merged.as_ref()))
            .collect()
    }

    /// Describes the ignored files that the merge does not include, if any.
    pub fn describe_ignored_files(&self) -> Option<String> {
        let paths = format_paths(&self.ignored_paths);
        (!paths.is_empty()).then(|| format!("Ignored files stay in {}: {paths}", self.worktree.root.display()))
    }

    /// Applies the merge to the original through its `journal`, and advances the merge base.
    pub fn apply_merge(self, journal: &Journal) -> Result<()> {
        self.require_no_conflicts("")?;
        let Worktree { root, origin, .. } = self.worktree;
        let relocate =
            |entry: &Option<Entry>| entry.clone().map(|entry| entry.relocate_entry(root, &origin.original_root));
        let updates = self.merged_changes.iter().map(|merge| EntryUpdate {
            path: origin.original_root.join(&merge.change.path),
            before: relocate(&merge.original),
            after: relocate(&merge.merged),
        });
        apply_updates(updates.collect(), &origin.original_root, journal)?;
        // After a kill here, the next merge finds the changes already applied.
        MergeBase::open_base(self.worktree)?.record_merge(self.merged_changes.iter().map(|merge| {
            let replaced_digest = (merge.original != merge.merged).then(|| compute_digest(merge.original.as_ref()));
            (merge.change.path.as_path(), merge.change.current.as_ref(), replaced_digest)
        }))
    }

    /// Rewrites each conflicting file in the worktree with conflict markers, through the worktree's `journal`. Fails
    /// without a change if a conflict is not between text files.
    pub fn write_conflict_markers(self, journal: &Journal) -> Result<ConflictMarkers> {
        let mut markers = ConflictMarkers::default();
        let mut updates = Vec::new();
        for conflict in self.conflicts {
            let Change { path, base, current, .. } = &conflict.change;
            if current.as_ref().is_some_and(has_conflict_marker) {
                // Markers from an earlier try may lack the original's latest changes, so its file is merged as usual.
                continue;
            }
            let [Some(base_text), Some(original_text), Some(current_text)] =
                [base, &conflict.original, current].map(|entry| get_text_content(entry.as_ref()))
            else {
                let advice = "Make it the same on both sides, then merge again";
                return Err(Error::failure(format!("the conflict in {} is not in text. {advice}.", path.display())));
            };
            let mut content = Vec::new();
            TextMerge::from_lines(base_text, original_text, current_text)
                .labels("base", "original", "worktree")
                .to_writer(&mut content)?;
            let kind = current.as_ref().or(conflict.original.as_ref()).map_or(EntryKind::File, |entry| entry.kind);
            let after = Some(Entry { kind, content });
            updates.push(EntryUpdate { path: self.worktree.root.join(path), before: current.clone(), after });
            markers.0.insert(path.clone(), conflict.original);
        }
        apply_updates(updates, &self.worktree.root, journal)?;
        Ok(markers)
    }

    /// Returns the conflicting paths, relative to the root.
    pub fn iter_conflict_paths(&self) -> impl Iterator<Item = &Path> {
        self.conflicts.iter().map(|conflict| conflict.change.path.as_path())
    }
}

/// The replacement of the entry at an absolute path.
struct EntryUpdate {
    path: PathBuf,
    before: Option<Entry>,
    after: Option<Entry>,
}

/// Applies `updates` under `root`. File contents are written in one atomic step of `journal`. That step handles only
/// regular files, so a captured step before it removes symlinks, and one after it sets symlinks and modes.
fn apply_updates(mut updates: Vec<EntryUpdate>, root: &Path, journal: &Journal) -> Result<()> {
    updates.retain(|update| update.before != update.after);
    let is_symlink = |entry: &Option<Entry>| entry.as_ref().is_some_and(|entry| entry.kind == EntryKind::Symlink);
    let new_directories: BTreeSet<_> = updates
        .iter()
        .filter(|update| update.after.is_some())
        .flat_map(|update| update.path.ancestors().skip(1))
        .collect();
    let (mut obstacles, mut writes, mut late_updates) = (Vec::new(), Vec::new(), Vec::new());
    for update in &updates {
        let is_obstacle = is_symlink(&update.before) || new_directories.contains(update.path.as_path());
        let replaces_directory = update.before.is_none() && update.path.is_dir();
        let before = update.before.as_ref().filter(|_| !is_obstacle);
        let after = update.after.as_ref().filter(|_| !is_symlink(&update.after) && !replaces_directory);
        obstacles.extend(update.before.as_ref().filter(|_| is_obstacle).map(|entry| (&update.path, entry)));
        let changes_mode = before.zip(after).is_some_and(|(before, after)| before.kind != after.kind);
        if let Some(entry) = update.after.as_ref().filter(|_| after.is_none() || changes_mode) {
            late_updates.push((&update.path, entry, replaces_directory));
        }
        let [before_content, after_content] = [before, after].map(|entry| entry.map(|entry| entry.content.as_slice()));
        if before_content != after_content {
            let existing_mode = before.and_then(|_| update.path.metadata().ok()).map(|metadata| metadata.mode());
            let mode = existing_mode.or(after.map(Entry::get_default_mode)).unwrap_or_default();
            writes.push(FileWrite { path: &update.path, before: before_content, after: after_content, mode });
        }
    }
    journal.prepare_for_write()?;
    let _locks = DirectoryLocks::acquire_locks(writes.iter().map(|write| write.path))?;
    let result =
        run_captured(journal, !obstacles.is_empty(), || obstacles.iter().try_for_each(|(path, _)| remove_path(path)))
            .and_then(|()| journal.write_files(&writes));
    if result.is_err() {
        let mut removed = obstacles.iter().filter(|(path, _)| path.symlink_metadata().is_err());
        run_captured(journal, !obstacles.is_empty(), || {
            Ok(removed.try_for_each(|(path, entry)| entry.apply_to_path(path))?)
        })?;
        return result;
    }
    let deleted_paths = updates.iter().filter(|update| update.after.is_none()).map(|update| &update.path);
    let is_empty = |directory: &&Path| {
        *directory != root && fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none())
    };
    let emptied_directories: BTreeSet<_> = deleted_paths.filter_map(|path| path.parent()).filter(is_empty).collect();
    run_captured(journal, !late_updates.is_empty() || !emptied_directories.is_empty(), || {
        for directory in emptied_directories {
            let _ = directory.ancestors().take_while(|path| *path != root).try_for_each(fs::remove_dir);
        }
        for (path, entry, replaces_directory) in late_updates {
            if replaces_directory && path.is_dir() {
                fs::remove_dir(path).map_err(|error| Error::from_file_operation("delete", path, error))?;
            }
            entry.apply_to_path(path).map_err(|error| Error::from_file_operation("write", path, error))?;
        }
        Ok(())
    })
}

/// If `is_needed`, runs `operation` and records its file changes in `journal`.
fn run_captured(journal: &Journal, is_needed: bool, operation: impl FnOnce() -> Result<()>) -> Result<()> {
    if !is_needed {
        return Ok(());
    }
    let _capture = journal.begin_capture(Activity {
        kind: ActivityKind::Command,
        name: "the merge".into(),
        is_supervised: false,
    })?;
    operation()
}
