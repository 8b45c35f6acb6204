//! Git worktrees that start as a copy of a workspace, and whose changes are merged back into its files.
//!
//! Creation copies the source files at once. A background thread then records them as the merge base, and copies the
//! ignored directories. Nothing may write to the worktree before [`WorktreeLease::wait_until_ready`] returns.

mod base;
mod changes;
mod copy;
mod entry;
pub mod environment;
mod git_command;
mod lease;
mod merge;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use git_command::run_git;
pub use lease::WorktreeLease;
pub use merge::ConflictMarkers;

use crate::NAME;
use crate::config::{AppDirectories, Workspace, WorktreeOrigin};
use crate::context::{Error, Result, text};
use crate::os::{DirectoryLocks, file};

const MAX_NAME_BYTES: usize = 40;
/// The file on which each session in the worktree holds a shared lock.
const LOCK_FILE: &str = "lock";
/// The file whose creation marks the end of the copy.
const READY_FILE: &str = "ready";

/// A worktree that hame created.
#[derive(Clone, Debug)]
pub struct Worktree {
    pub name: String,
    pub root: PathBuf,
    pub origin: WorktreeOrigin,
}

impl Worktree {
    /// Returns the worktree that `workspace` is, or `None` for an ordinary workspace.
    pub fn from_workspace(workspace: &Workspace) -> Option<Worktree> {
        Some(Worktree::new(workspace.root.clone(), workspace.worktree.clone()?))
    }

    fn new(root: PathBuf, origin: WorktreeOrigin) -> Worktree {
        Worktree { name: root.file_name().unwrap_or_default().to_string_lossy().into(), root, origin }
    }

    /// Returns the worktrees of the repository of `workspace`, sorted by name.
    pub fn list_worktrees(workspace: &Workspace, directories: &AppDirectories) -> Result<Vec<Worktree>> {
        let parent = locate_parent_directory(workspace, directories)?;
        let mut worktrees = Vec::new();
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            let Some(root) = entry.file_name().to_string_lossy().strip_prefix('.').map(|name| parent.join(name)) else {
                continue;
            };
            worktrees.extend(WorktreeOrigin::from_root(&root, directories).map(|origin| Worktree::new(root, origin)));
        }
        worktrees.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(worktrees)
    }

    pub fn find_by_name(name: &str, workspace: &Workspace, directories: &AppDirectories) -> Result<Worktree> {
        let worktrees = Worktree::list_worktrees(workspace, directories)?;
        let suggestion = text::suggest_name(name, worktrees.iter().map(|worktree| worktree.name.as_str()));
        worktrees.into_iter().find(|worktree| worktree.name == name).ok_or_else(|| {
            let name = text::truncate_line(name, 80);
            Error::usage(format!("there is no worktree `{name}`.{suggestion} `{NAME} worktree list` lists them."))
        })
    }

    /// Returns the equivalent of the working directory of `workspace` in this worktree, or the root if there is none.
    pub fn locate_equivalent_directory(&self, workspace: &Workspace) -> PathBuf {
        let path = crate::config::relocate_path(&workspace.cwd, &workspace.root, &self.root);
        if path.is_dir() { path } else { self.root.clone() }
    }

    fn locate_metadata_file(&self, name: &str) -> PathBuf {
        WorktreeOrigin::locate_metadata_directory(&self.root).join(name)
    }

    /// Returns whether creation has reached the point from which the worktree can contain work.
    pub fn is_complete(&self) -> bool {
        self.locate_metadata_file(base::BASE_FILE).exists() && self.root.exists()
    }

    /// Returns whether a session has the worktree open.
    pub fn is_in_use(&self) -> bool {
        self.try_lock_exclusively().is_none()
    }

    fn try_lock_exclusively(&self) -> Option<File> {
        let lock_file = file::open_private_file(&self.locate_metadata_file(LOCK_FILE)).ok()?;
        lock_file.try_lock().ok().map(|()| lock_file)
    }

    /// Returns the allocated size in bytes, including blocks that are shared through reflinks.
    pub fn measure_disk_usage(&self) -> u64 {
        let mut walker = ignore::WalkBuilder::new(&self.root);
        walker.add(WorktreeOrigin::locate_metadata_directory(&self.root)).standard_filters(false);
        walker.build().flatten().filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.blocks() * 512).sum()
    }

    /// Removes the worktree. Fails if a session has it open, or if it has unmerged work and `force` is false. Returns
    /// whether its branch was retained, which happens if the branch has new commits.
    pub fn remove_worktree(&self, force: bool) -> Result<bool> {
        let name = &self.name;
        let _lock = self
            .try_lock_exclusively()
            .ok_or_else(|| Error::failure(format!("a session is using worktree {name}; end that session first")))?;
        if !force
            && self.is_complete()
            && let Some(work) = self.find_unmerged_work()?.describe_work()
        {
            let advice = format!("`{NAME} worktree diff {name}` shows it, and --force discards it");
            return Err(Error::failure(format!("worktree {name} has unmerged work: {work}. {advice}.")));
        }
        // Delete the base first, so that a partly deleted worktree is incomplete and its deletions cannot be merged.
        for path in [self.locate_metadata_file(base::BASE_FILE), self.root.clone()] {
            remove_path(&path)?;
        }
        let has_branch = self.remove_from_git();
        remove_path(&WorktreeOrigin::locate_metadata_directory(&self.root))?;
        Ok(has_branch)
    }

    /// Removes git's record of the worktree, and its branch unless that has moved. Returns whether the branch remains.
    fn remove_from_git(&self) -> bool {
        let WorktreeOrigin { primary_root, branch, start_commit, .. } = &self.origin;
        let _locks = DirectoryLocks::acquire_locks([self.root.as_path()]);
        // Ignore errors: after a kill during creation, the record or the branch may not exist.
        let _ = run_git(primary_root, &["worktree", "remove", "--force", "--force", &self.root.to_string_lossy()]);
        let reference = format!("refs/heads/{branch}");
        if let Some(start_commit) = start_commit {
            let _ = run_git(primary_root, &["update-ref", "-d", &reference, start_commit]);
        }
        git_command::resolve_revision(primary_root, &reference).is_some()
    }

    /// Returns whether `HEAD` has moved since the worktree was created.
    pub fn has_new_commits(&self) -> bool {
        git_command::resolve_revision(&self.root, "HEAD") != self.origin.start_commit
    }

    /// Removes the worktree if it is not in use and has neither unmerged work nor new commits. Returns whether it did.
    pub fn remove_if_unchanged(&self) -> bool {
        !(self.is_complete() && self.has_new_commits()) && self.remove_worktree(false).is_ok()
    }
}

fn locate_parent_directory(workspace: &Workspace, directories: &AppDirectories) -> Result<PathBuf> {
    let git_directory = workspace.git.as_ref().ok_or_else(|| {
        Error::usage(format!("a worktree needs a git repository; run `git init` in {}", workspace.root.display()))
    })?;
    Ok(directories.locate_repository_worktrees(git_directory))
}

fn validate_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain && !name.starts_with('-') && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let rule = format!("use up to {MAX_NAME_BYTES} letters, digits, `_` or `-`");
    Err(Error::usage(format!("a worktree cannot be named `{}`: {rule}", text::truncate_line(name, 80))))
}

/// Removes the file, symlink or directory tree at `path`, if it exists.
fn remove_path(path: &Path) -> Result<()> {
    let result = match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    result.map_err(|error| Error::from_file_operation("delete", path, error))
}
