//! The working directory and its enclosing repository.

use std::path::{Path, PathBuf};

use super::{AppDirectories, WorktreeOrigin, relocate_path};
use crate::context::{Error, Result};
use crate::git::{self, Head};

/// The directories in which a session works and may write.
#[derive(Clone, Debug)]
pub struct Workspace {
    pub cwd: PathBuf,
    /// The git repository root, or the working directory outside a repository.
    pub root: PathBuf,
    /// The repository's common git directory, which for a worktree is outside `root`.
    pub git: Option<PathBuf>,
    /// Whether `root` is the home directory or one of its ancestors, which are never writable as a workspace.
    pub is_too_broad: bool,
    /// The writable directories: `root` unless `is_too_broad`, and each `--add-dir`.
    pub writable: Vec<PathBuf>,
    /// The origin, if `root` is a worktree that hame created.
    pub worktree: Option<WorktreeOrigin>,
}

impl Workspace {
    pub fn discover_workspace(
        cwd: Option<&Path>,
        additional_directories: &[PathBuf],
        directories: &AppDirectories,
    ) -> Result<Workspace> {
        let to_missing_cwd_error =
            |_| Error::usage("the working directory no longer exists; change to another, or name one with --cwd");
        let cwd = match cwd {
            Some(path) => canonicalize_directory(path)?,
            None => std::env::current_dir().map_err(to_missing_cwd_error)?,
        };
        let contains_home = |path: &Path| directories.home.starts_with(path);
        // Ignore a dotfiles repository in the home directory, because all subdirectories would otherwise be treated as
        // one project.
        let git_root = git::find_work_tree(cwd.ancestors().take_while(|path| !contains_home(path)));
        let root = git_root.unwrap_or(&cwd).to_owned();
        let is_too_broad = contains_home(&root);
        let mut writable = if is_too_broad { Vec::new() } else { vec![root.clone()] };
        for path in additional_directories {
            let path = canonicalize_directory(path)?;
            if contains_home(&path) {
                let problem = "contains the home directory, so it cannot be a workspace; add a subdirectory";
                return Err(Error::usage(format!("--add-dir {} {problem}", path.display())));
            }
            writable.push(path);
        }
        let git = git_root.and_then(git::find_verified_common_directory);
        Ok(Workspace {
            worktree: WorktreeOrigin::from_root(&root, directories),
            git,
            cwd,
            root,
            is_too_broad,
            writable,
        })
    }

    /// Returns the equivalent of `path` in the user's own checkout, under which trust and rules are stored.
    pub fn to_primary_path(&self, path: &Path) -> PathBuf {
        self.worktree
            .as_ref()
            .map_or_else(|| path.into(), |origin| relocate_path(path, &self.root, &origin.primary_root))
    }

    /// Iterates over the working directory and its ancestors, up to `root`.
    pub fn iter_directories_to_root(&self) -> impl Iterator<Item = &Path> {
        self.cwd.ancestors().take_while(|path| path.starts_with(&self.root))
    }

    /// Iterates over the working directory and its ancestors, beyond `root` but excluding the home directory and its
    /// ancestors. Beyond a worktree, the ancestors are those of the user's own checkout.
    pub fn walk_ancestors<'a>(&'a self, directories: &'a AppDirectories) -> impl Iterator<Item = &'a Path> {
        let primary_root = self.worktree.as_ref().map_or(&self.root, |origin| &origin.primary_root);
        let ancestors = self.iter_directories_to_root().chain(primary_root.ancestors().skip(1));
        ancestors.take_while(|path| *path == self.cwd || !directories.home.starts_with(path))
    }

    /// Returns the current git branch, or the abbreviated commit id if `HEAD` is detached. The text is untrusted.
    pub fn read_branch_name(&self) -> Option<String> {
        self.git.as_ref()?;
        match git::read_head(&self.root)? {
            Head::Branch(name) => Some(crate::context::text::truncate_line(&name, 80)),
            Head::Detached(commit_id) => Some(commit_id),
        }
    }

    /// Formats `path` for display. A path inside the working directory is shown as a relative path.
    pub fn format_display_path(&self, path: &Path) -> String {
        match path.strip_prefix(&self.cwd) {
            Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
            relative => relative.unwrap_or(path).to_string_lossy().into_owned(),
        }
    }
}

fn canonicalize_directory(path: &Path) -> Result<PathBuf> {
    match path.canonicalize() {
        Ok(path) if path.is_dir() => Ok(path),
        Ok(_) => Err(Error::usage(format!("{} is not a directory", path.display()))),
        Err(error) => Err(Error::usage(format!("cannot work in {}: {error}", path.display()))),
    }
}
