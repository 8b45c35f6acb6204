//! Finds the changes in a worktree that its original does not have yet.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::base::{BaseVersion, MergeBase};
use super::entry::{Entry, EntryKind, compute_digest};
use super::git_command::{list_ignored_paths, list_source_paths};
use super::merge::merge_entries;
use super::{READY_FILE, Worktree};
use crate::context::{ChangeSize, Diff, Result, text};
use crate::os::{self, file};

const MAX_LISTED_PATHS: usize = 5;
/// Glob patterns for the names of ignored paths that tools regenerate, and that are therefore not work.
const GENERATED_NAME_PATTERNS: [&str; 3] = [
    "{node_modules,__pycache__,target,dist,build,_build,out,obj,coverage,htmlcov,*.egg-info,.git}",
    ".{venv,tox,nox,next,nuxt,svelte-kit,turbo,gradle,dart_tool,nyc_output,hypothesis,*cache,coverage*,DS_Store}",
    "*.{pyc,o,a,so,class,log,tsbuildinfo}",
];

/// A source path whose entry in the worktree differs from the merge base.
pub(super) struct Change {
    /// The path, relative to the root.
    pub path: PathBuf,
    pub base_digest: String,
    pub base: Option<Entry>,
    pub current: Option<Entry>,
}

/// The work in a worktree that removing it would lose.
pub struct UnmergedWork {
    pub(super) changes: Vec<Change>,
    /// The ignored files that were written in the worktree and are not build output. A merge does not include them.
    pub ignored_paths: Vec<PathBuf>,
}

impl Worktree {
    pub fn find_unmerged_work(&self) -> Result<UnmergedWork> {
        let base = MergeBase::open_base(self)?;
        let mut versions = base.load_versions()?;
        for path in list_source_paths(&self.root)? {
            versions.entry(path).or_default();
        }
        let ready_marker = self.locate_metadata_file(READY_FILE).metadata().ok();
        let mut changes = Vec::new();
        for (path, path_versions) in &versions {
            os::check_cancellation()?;
            let version = self.select_base_version(&base, path, path_versions)?;
            let absolute_path = self.root.join(path);
            let fingerprint = absolute_path.symlink_metadata().ok().as_ref().map(file::compute_fingerprint);
            if fingerprint.is_some() && fingerprint == version.fingerprint {
                continue;
            }
            let current = Entry::from_path(&absolute_path)?;
            if compute_digest(current.as_ref()) != version.digest {
                let base = base.load_entry(&version)?;
                changes.push(Change { path: path.clone(), base_digest: version.digest, base, current });
            }
        }
        // Without the marker, no tool has run.
        let mut ignored_paths =
            ready_marker.map_or(Ok(Vec::new()), |marker| self.list_written_ignored_files(&marker))?;
        ignored_paths.retain(|path| !versions.contains_key(path));
        Ok(UnmergedWork { changes, ignored_paths })
    }

    /// Returns the latest of `versions` that is in effect. The changes of a merge that was undone are unmerged again.
    fn select_base_version(&self, base: &MergeBase, path: &Path, versions: &[BaseVersion]) -> Result<BaseVersion> {
        let latest = versions.last().cloned().unwrap_or_default();
        if !versions.iter().any(|version| version.replaced_digest.is_some()) {
            return Ok(latest);
        }
        let original = self.read_original_entry(path)?;
        let original_digest = Some(compute_digest(original.as_ref()));
        let latest_entry = base.load_entry(&latest)?;
        for (index, version) in versions.iter().enumerate().rev().filter(|(_, version)| version.fingerprint.is_none()) {
            let previous = versions[..index].last().cloned().unwrap_or_default();
            // If reverting the merges since `previous` would leave the original as it is, it lacks all their changes.
            let reversal = Change {
                path: path.into(),
                base_digest: latest.digest.clone(),
                base: latest_entry.clone(),
                current: base.load_entry(&previous)?,
            };
            if version.replaced_digest == original_digest
                || merge_entries(&reversal, original.as_ref()).is_some_and(|reverted| reverted == original)
            {
                return Ok(previous);
            }
        }
        Ok(latest)
    }

    /// Reads `path` in the original, with a symlink's target as it would be in the worktree.
    pub(super) fn read_original_entry(&self, path: &Path) -> Result<Option<Entry>> {
        let original_root = &self.origin.original_root;
        Ok(Entry::from_path(&original_root.join(path))?.map(|entry| entry.relocate_entry(original_root, &self.root)))
    }

    fn list_written_ignored_files(&self, ready_marker: &Metadata) -> Result<Vec<PathBuf>> {
        // A copy retains its modification time, and a moved file only gets a new change time.
        let ready_time = (ready_marker.ctime(), ready_marker.ctime_nsec());
        let is_written = |file: Metadata| !file.is_dir() && (file.ctime(), file.ctime_nsec()) > ready_time;
        let mut paths = Vec::new();
        for path in list_ignored_paths(&self.root)?.iter().map(|path| self.root.join(path)) {
            if is_generated(&path) || path.is_symlink() {
                continue;
            }
            let mut walker = ignore::WalkBuilder::new(path);
            walker.standard_filters(false).filter_entry(|entry| !is_generated(entry.path()));
            let files = walker.build().flatten().filter(|entry| entry.metadata().is_ok_and(is_written));
            paths.extend(files.filter_map(|entry| Some(entry.path().strip_prefix(&self.root).ok()?.to_owned())));
        }
        Ok(paths)
    }
}

fn is_generated(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    GENERATED_NAME_PATTERNS.iter().any(|pattern| fast_glob::glob_match(pattern, name))
        || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|marker| path.join(marker).exists())
}

impl UnmergedWork {
    pub fn measure_size(&self) -> ChangeSize {
        let mut size = ChangeSize::default();
        for Change { path, base, current, .. } in &self.changes {
            size.add_file(build_diff(path, base.as_ref(), current.as_ref()).count_changed_lines());
        }
        size
    }

    /// Formats the changes in unified format, with a line for each change that hunks do not show. Paths are relative to
    /// the root, and secrets are not redacted.
    pub fn format_diff(&self) -> String {
        let mut text = String::new();
        for Change { path, base, current, .. } in &self.changes {
            if let Some(summary) = summarize_change(base.as_ref(), current.as_ref()) {
                text += &format!("{}: {summary}\n", path.display());
            }
            let diff = build_diff(path, base.as_ref(), current.as_ref());
            if !diff.hunks.is_empty() {
                text += &diff.to_string();
            }
        }
        text.extend(self.ignored_paths.iter().map(|path| format!("{}: ignored, so not merged\n", path.display())));
        text
    }

    /// Describes the work, such as "2 files +5 -1". Returns `None` if there is none.
    pub fn describe_work(&self) -> Option<String> {
        let size = (!self.changes.is_empty()).then(|| self.measure_size().to_string());
        let ignored =
            (!self.ignored_paths.is_empty()).then(|| format!("ignored {}", format_paths(&self.ignored_paths)));
        size.into_iter().chain(ignored).reduce(|size, ignored| format!("{size}, and {ignored}"))
    }
}

/// Formats the first few of `paths` as a list.
pub(super) fn format_paths(paths: &[PathBuf]) -> String {
    let mut names: Vec<_> =
        paths.iter().take(MAX_LISTED_PATHS).map(|path| text::truncate_line(&path.to_string_lossy(), 120)).collect();
    if paths.len() > MAX_LISTED_PATHS {
        names.push(format!("and {} more", paths.len() - MAX_LISTED_PATHS));
    }
    names.join(", ")
}

pub(super) fn build_diff(path: &Path, before: Option<&Entry>, after: Option<&Entry>) -> Diff {
    let path = path.to_string_lossy().into_owned();
    match (get_text_content(before), get_text_content(after)) {
        (Some(before), Some(after)) => Diff::from_contents(path, before, after),
        _ => Diff { path, hunks: Vec::new() },
    }
}

/// Describes a change other than to the lines of a text file.
fn summarize_change(before: Option<&Entry>, after: Option<&Entry>) -> Option<String> {
    let describe_entry = |entry: &Entry| match entry.kind {
        EntryKind::Symlink => format!("link to {}", String::from_utf8_lossy(&entry.content)),
        _ if !entry.is_text() => "binary file".into(),
        EntryKind::Executable => "executable file".into(),
        EntryKind::File => "file".into(),
    };
    match (before, after) {
        (Some(before), Some(after)) if before.kind == after.kind && before.is_text() && after.is_text() => None,
        (Some(_), Some(after)) => Some(format!("changed {}", describe_entry(after))),
        (None, after) => after.map(|after| format!("new {}", describe_entry(after))),
        (Some(before), None) => Some(format!("deleted {}", describe_entry(before))),
    }
}

/// Returns the content of a text file, which is empty for a missing `entry`. Returns `None` for any other entry.
pub(super) fn get_text_content(entry: Option<&Entry>) -> Option<&[u8]> {
    entry.map_or(Some(&[]), |entry| entry.is_text().then_some(&entry.content))
}
