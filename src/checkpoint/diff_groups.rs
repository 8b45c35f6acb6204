//! Groups ignored and bulk changes by directory, so that an install or a build takes one entry of a diff report.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::renames;
use crate::config::Workspace;
use crate::context::text;
use crate::git::PathStatusCache;
use crate::store::checkpoints::{Node, NodeChange};

/// The maximum number of changed files under a directory that are listed individually.
const MAX_LISTED_FILES: usize = 100;
const MAX_LISTED_IGNORED_FILES: usize = 5;
/// The number of files that a group counts as in its parent directory, so that many sibling groups are merged.
const GROUP_WEIGHT: usize = 20;

/// The changed files under one directory that are reported as one entry.
pub(super) struct ChangeGroup {
    pub directory: PathBuf,
    pub files: Vec<NodeChange>,
    is_ignored: bool,
    /// The number of new `files` that were renamed from a file of any group.
    renamed_count: usize,
}

/// The result of `group_changes`.
#[derive(Default)]
pub(super) struct GroupedChanges {
    pub groups: Vec<ChangeGroup>,
    /// The remaining changes, sorted by path.
    pub ungrouped: Vec<NodeChange>,
    /// The paths in `ungrouped` that git ignores.
    pub ignored_paths: HashSet<PathBuf>,
}

impl ChangeGroup {
    /// Returns a description such as "120 ignored files: 100 new, 20 deleted".
    pub fn describe_changes(&self) -> String {
        let created_count = self.files.iter().filter(|change| change.before == Node::Absent).count();
        let deleted_count = self.files.iter().filter(|change| change.after == Node::Absent).count();
        let counts = [
            (created_count - self.renamed_count, "new"),
            (self.files.len() - created_count - deleted_count, "changed"),
            (self.renamed_count, "renamed"),
            (deleted_count, "deleted"),
        ];
        let parts: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}")).collect();
        let noun = if self.is_ignored { "ignored file" } else { "file" };
        format!("{}: {}", text::format_count(self.files.len(), noun), parts.join(", "))
    }
}

/// Groups `changes`, which are sorted by path. `edited_paths`, `requested_path` and its ancestors are never grouped.
pub(super) fn group_changes(
    changes: Vec<NodeChange>,
    edited_paths: &HashSet<PathBuf>,
    workspace: &Workspace,
    requested_path: Option<&Path>,
) -> GroupedChanges {
    let is_expanded = |path: &Path| requested_path.is_some_and(|requested| requested.starts_with(path));
    let mut grouped = GroupedChanges::default();
    let mut status_cache = PathStatusCache::default();
    let mut ignored = BTreeMap::<PathBuf, Vec<NodeChange>>::new();
    let mut candidates = Vec::new();
    for change in changes {
        let is_directory = !change.is_file_change();
        let ignored_root = find_ignored_root(&mut status_cache, &change.path, is_directory);
        match ignored_root.filter(|root| !is_expanded(root)) {
            Some(_) if edited_paths.contains(&change.path) => grouped.add_ignored_change(change),
            Some(root) => {
                let is_single_file = root == change.path && !is_directory;
                let directory = if is_single_file { root.parent().unwrap_or(root) } else { root };
                ignored.entry(directory.into()).or_default().push(change);
            }
            None if edited_paths.contains(&change.path) => grouped.ungrouped.push(change),
            None => candidates.push(change),
        }
    }
    for (directory, changes) in ignored {
        let file_count = changes.iter().filter(|change| change.is_file_change()).count();
        if file_count > MAX_LISTED_IGNORED_FILES && !is_expanded(&directory) {
            grouped.add_group(directory, changes, true);
            continue;
        }
        for change in changes {
            grouped.add_ignored_change(change);
        }
    }

    let is_root =
        |directory: &Path| workspace.writable.iter().chain([&workspace.root]).any(|root| root.starts_with(directory));
    let bulk_directories =
        find_bulk_directories(&candidates, |directory| !is_expanded(directory) && !is_root(directory));
    let mut bulk = BTreeMap::<PathBuf, Vec<NodeChange>>::new();
    for change in candidates {
        match change.path.ancestors().filter(|ancestor| bulk_directories.contains(*ancestor)).last() {
            Some(directory) => bulk.entry(directory.into()).or_default().push(change),
            None => grouped.ungrouped.push(change),
        }
    }
    for (directory, changes) in bulk {
        grouped.add_group(directory, changes, false);
    }
    // A created or deleted directory is implied by a group under it.
    let group_ancestors: HashSet<_> = grouped.groups.iter().flat_map(|group| group.directory.ancestors()).collect();
    grouped
        .ungrouped
        .retain(|change| !(is_created_or_deleted_directory(change) && group_ancestors.contains(&*change.path)));
    grouped.ungrouped.sort_by(|left, right| left.path.cmp(&right.path));
    grouped
}

impl GroupedChanges {
    fn add_ignored_change(&mut self, change: NodeChange) {
        self.ignored_paths.insert(change.path.clone());
        self.ungrouped.push(change);
    }

    fn add_group(&mut self, directory: PathBuf, mut files: Vec<NodeChange>, is_ignored: bool) {
        files.retain(|change| change.is_file_change() && change.before != change.after);
        if !files.is_empty() {
            self.groups.push(ChangeGroup { directory, files, is_ignored, renamed_count: 0 });
        }
    }
}

/// Returns the outermost of `path` and its ancestors that is ignored, or `None` if `path` is not ignored.
fn find_ignored_root<'a>(cache: &mut PathStatusCache, path: &'a Path, is_directory: bool) -> Option<&'a Path> {
    path.ancestors().take_while(|ancestor| cache.is_ignored(ancestor, is_directory || *ancestor != path)).last()
}

fn is_created_or_deleted_directory(change: &NodeChange) -> bool {
    matches!(
        (change.before, change.after),
        (Node::Absent, Node::Directory { .. }) | (Node::Directory { .. }, Node::Absent)
    )
}

/// Returns the directories with too many changed files to list. In a directory that existed before and after, the files
/// of a bulk subdirectory do not count, so that its few changed siblings are still listed.
fn find_bulk_directories(changes: &[NodeChange], is_eligible: impl Fn(&Path) -> bool) -> HashSet<PathBuf> {
    let replaced_directories: HashSet<&Path> =
        changes.iter().filter(|change| is_created_or_deleted_directory(change)).map(|change| &*change.path).collect();
    let mut weights = BTreeMap::<&Path, usize>::new();
    for change in changes.iter().filter(|change| change.is_file_change()) {
        *weights.entry(change.path.parent().unwrap_or(&change.path)).or_default() += 1;
    }
    let mut bulk_directories = HashSet::new();
    // A directory sorts before its descendants, so its weight is complete when it is the last entry.
    while let Some((directory, mut weight)) = weights.pop_last() {
        let Some(parent) = directory.parent().filter(|_| is_eligible(directory)) else { continue };
        if weight > MAX_LISTED_FILES {
            bulk_directories.insert(directory.to_owned());
            if !replaced_directories.contains(parent) {
                weight = GROUP_WEIGHT;
            }
        }
        *weights.entry(parent).or_default() += weight;
    }
    bulk_directories
}

/// Counts each new file of `groups` that equals a deleted one as renamed, and removes the deleted file. A file outside
/// the groups is never paired, so that a group cannot hide its deletion.
pub(super) fn pair_renames(groups: &mut Vec<ChangeGroup>) {
    let exact_renames = renames::detect_exact_renames(groups.iter().flat_map(|group| &group.files));
    let sources: HashMap<PathBuf, PathBuf> =
        exact_renames.into_iter().map(|(destination, source)| (source.path.clone(), destination.into())).collect();
    let destinations: HashSet<_> = sources.values().collect();
    for group in groups.iter_mut() {
        group.files.retain(|change| !sources.contains_key(&change.path));
        group.renamed_count = group.files.iter().filter(|change| destinations.contains(&change.path)).count();
    }
    groups.retain(|group| !group.files.is_empty());
}
