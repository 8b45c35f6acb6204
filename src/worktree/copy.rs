//! Copies directory trees into a worktree, so that no copy refers to the original.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder, WalkState};

use super::git_command::run_git;
use crate::config::{relocate_path, relocate_paths};
use crate::context::{Error, Result};
use crate::git;
use crate::os::{self, CancellationToken, Mutex, file};

const MAX_RELOCATED_FILE_BYTES: u64 = 1 << 20;
/// Files that mark a build directory whose generated rules name the original's sources. Such a directory is not copied.
const CONFIGURED_BUILD_MARKERS: [&str; 2] = ["CMakeCache.txt", "meson-info"];

/// Copies parts of the workspace at `original_root` for the worktree at `root`.
pub(super) struct TreeCopier<'a> {
    original_root: &'a Path,
    root: &'a Path,
    /// Whether copies retain their modification time. Build output must, or it would be rebuilt. Sources must not, or
    /// output with the original's paths compiled into it would count as current.
    preserves_times: bool,
    /// The paths that were skipped because the user cannot read them.
    pub unreadable_paths: Mutex<Vec<PathBuf>>,
}

impl<'a> TreeCopier<'a> {
    pub fn new(original_root: &'a Path, root: &'a Path, preserves_times: bool) -> TreeCopier<'a> {
        TreeCopier { original_root, root, preserves_times, unreadable_paths: Mutex::default() }
    }

    /// Copies `source` to `target` on several threads, except for the paths that `is_excluded` accepts.
    pub fn copy_tree(&self, source: &Path, target: &Path, is_excluded: &(dyn Fn(&Path) -> bool + Sync)) -> Result<()> {
        let cancel = CancellationToken::get_current_token();
        let first_error = Mutex::new(None);
        let git_files = Mutex::new(Vec::new());
        let visit_entry = |entry: std::result::Result<DirEntry, ignore::Error>| {
            if cancel.is_cancelled() {
                return WalkState::Quit;
            }
            // `copy_entry` has already recorded a directory that cannot be listed.
            let Ok(entry) = entry else { return WalkState::Continue };
            if is_excluded(entry.path()) {
                return WalkState::Skip;
            }
            let target = relocate_path(entry.path(), source, target);
            if entry.file_name() == ".git" && !entry.file_type().is_some_and(|kind| kind.is_dir()) {
                git_files.lock().push((entry.into_path(), target));
                return WalkState::Skip;
            }
            match self.copy_entry(&entry, &target) {
                Ok(state) => return state,
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.unreadable_paths.lock().push(entry.into_path());
                }
                Err(error) => {
                    first_error.lock().get_or_insert(Error::from_file_operation("copy", entry.path(), error));
                    return WalkState::Quit;
                }
            }
            WalkState::Skip
        };
        WalkBuilder::new(source).standard_filters(false).build_parallel().run(|| Box::new(&visit_entry));
        os::check_cancellation()?;
        first_error.lock().take().map_or(Ok(()), Err)?;
        for (git_file, target) in std::mem::take(&mut *git_files.lock()) {
            self.copy_submodule_repository(&git_file, &target)?;
        }
        Ok(())
    }

    fn copy_entry(&self, entry: &DirEntry, target: &Path) -> io::Result<WalkState> {
        let source = entry.path();
        match entry.file_type() {
            Some(kind) if kind.is_dir() && source == self.original_root => {}
            Some(kind) if kind.is_dir() => {
                let is_configured_build = || CONFIGURED_BUILD_MARKERS.iter().any(|name| source.join(name).exists());
                if git::is_linked_worktree(source) || (self.preserves_times && is_configured_build()) {
                    return Ok(WalkState::Skip);
                }
                rustix::fs::access(source, rustix::fs::Access::READ_OK | rustix::fs::Access::EXEC_OK)?;
                DirBuilder::new().mode(source.metadata()?.mode() | 0o700).create(target)?;
            }
            Some(kind) if kind.is_symlink() => symlink(self.relocate_link_target(source)?, target)?,
            Some(kind) if kind.is_file() => self.copy_file(source, target)?,
            _ => {}
        }
        Ok(WalkState::Continue)
    }

    fn copy_file(&self, source: &Path, target: &Path) -> io::Result<()> {
        // `fs::copy` creates a reflink where the file system supports one.
        fs::copy(source, target)?;
        if may_name_project_directory(source)
            && let Ok(Some(content)) = file::read_bytes(source, MAX_RELOCATED_FILE_BYTES)
            && !content.contains(&0)
            && let relocated = relocate_paths(&content, self.original_root, self.root)
            && relocated != content
        {
            return fs::write(target, relocated);
        }
        if self.preserves_times {
            fs::File::open(target)?.set_modified(source.metadata()?.modified()?)?;
        }
        Ok(())
    }

    /// Returns the target for the copy of the symlink `source`. A target in the original moves to the worktree. An
    /// installed dependency's relative target outside the original becomes absolute.
    fn relocate_link_target(&self, source: &Path) -> io::Result<PathBuf> {
        let link_target = fs::read_link(source)?;
        if link_target.is_absolute() {
            return Ok(relocate_path(&link_target, self.original_root, self.root));
        }
        let destination = file::resolve_path(source);
        let parent_depth = source.strip_prefix(self.original_root).map_or(0, |path| path.components().count() - 1);
        let leaves_root = link_target.iter().take_while(|name| *name == "..").count() > parent_depth;
        let is_relocated = self.preserves_times && leaves_root;
        Ok(if is_relocated { relocate_path(&destination, self.original_root, self.root) } else { link_target })
    }

    /// Copies the repository that a submodule's `git_file` points to into the directory `target`. A copy of the pointer
    /// would let git in the worktree change the original submodule.
    fn copy_submodule_repository(&self, git_file: &Path, target: &Path) -> Result<()> {
        let Some(repository) = git_file.parent().and_then(git::find_verified_common_directory) else { return Ok(()) };
        let nested_repositories = [repository.join("modules"), repository.join("worktrees")];
        self.copy_tree(&repository, target, &|path| nested_repositories.iter().any(|nested| nested == path))?;
        let config = target.join("config");
        run_git(Path::new("/"), &["config", "--file", &config.to_string_lossy(), "--unset", "core.worktree"])?;
        Ok(())
    }
}

/// Returns whether an installer may have written the project's absolute path into `path`: a virtualenv's script, the
/// record of an editable install, or pnpm's shims and state.
fn may_name_project_directory(path: &Path) -> bool {
    const NAME_PATTERN: &str = "{*.pth,*.egg-link,__editable__*.py,_editable_*.py,*_editable*.py,pyvenv.cfg,\
                                direct_url.json,.modules.yaml,.pnpm-workspace-state*.json}";
    let directory = path.parent().unwrap_or(path);
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    directory.ends_with(".bin")
        || (directory.ends_with("bin") && directory.with_file_name("pyvenv.cfg").exists())
        || fast_glob::glob_match(NAME_PATTERN, name)
}
