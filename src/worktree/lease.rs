//! Creates a worktree or opens an existing one, and marks it as in use.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::base::{BASE_FILE, MergeBase};
use super::copy::TreeCopier;
use super::git_command::{list_ignored_paths, resolve_revision, run_git};
use super::{LOCK_FILE, READY_FILE, Worktree, locate_parent_directory, remove_path, validate_name};
use crate::config::{AppDirectories, Workspace, WorktreeOrigin};
use crate::context::{Error, Result, text};
use crate::os::{self, CancellationToken, DirectoryLocks, Interest, Mutex, Waker, file};
use crate::{NAME, git};

const COPY_TIMEOUT: Duration = Duration::from_secs(3600);
const CONFIG_DIRECTORIES: [&str; 5] = [".hame", ".claude", ".agents", ".codex", ".cursor"];
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// A session's use of a worktree, which prevents its removal.
pub struct WorktreeLease {
    pub worktree: Worktree,
    /// Whether dropping the lease removes the worktree if it is unchanged.
    pub removes_unchanged: bool,
    lock_file: File,
    copy: Option<(Arc<BackgroundCopy>, JoinHandle<()>)>,
}

/// The state of the thread that records the merge base and copies the ignored directories.
struct BackgroundCopy {
    cancel: CancellationToken,
    /// Becomes readable when `result` is set.
    waker: Waker,
    result: OnceLock<Result<()>>,
    unreadable_paths: Mutex<Vec<PathBuf>>,
}

impl WorktreeLease {
    /// Opens the worktree `name`, or creates it from `workspace`. Without `name`, creates one with a random name.
    pub fn open_or_create(name: Option<&str>, workspace: &Workspace, directories: &AppDirectories) -> Result<Self> {
        let name = name.map_or_else(|| os::generate_random_hex(3), String::from);
        validate_name(&name)?;
        let root = locate_parent_directory(workspace, directories)?.join(name);
        if root.starts_with(&workspace.root) && workspace.worktree.is_none() {
            return Err(Error::usage("a worktree needs a state directory outside the repository; set HAME_STATE_DIR"));
        }
        if let Some(origin) = WorktreeOrigin::from_root(&root, directories) {
            let worktree = Worktree::new(root.clone(), origin);
            if worktree.is_complete() {
                let mut lease = WorktreeLease::open_worktree(worktree)?;
                lease.removes_unchanged = true;
                return Ok(lease);
            }
            worktree.remove_worktree(false)?;
        }
        WorktreeLease::create_worktree(root, workspace)
    }

    /// Opens `worktree`, and resumes a copy that was interrupted.
    pub fn open_worktree(worktree: Worktree) -> Result<WorktreeLease> {
        let lock_file = file::open_private_file(&worktree.locate_metadata_file(LOCK_FILE))?;
        lock_file.lock_shared()?;
        let mut lease = WorktreeLease { worktree, removes_unchanged: false, lock_file, copy: None };
        if !lease.worktree.is_complete() {
            let name = &lease.worktree.name;
            return Err(Error::failure(format!(
                "worktree {name} is incomplete; `{NAME} --worktree {name}` creates it"
            )));
        }
        if !lease.worktree.locate_metadata_file(READY_FILE).exists() {
            let directories = list_deferred_directories(&lease.worktree.origin.original_root)?;
            lease.start_background_copy(directories, Vec::new())?;
        }
        Ok(lease)
    }

    fn create_worktree(root: PathBuf, workspace: &Workspace) -> Result<WorktreeLease> {
        let original_root = &workspace.root;
        let mut branch = format!("{NAME}/{}", root.file_name().unwrap_or_default().display());
        if resolve_revision(original_root, &format!("refs/heads/{branch}")).is_some() {
            branch += &format!("-{}", os::generate_random_hex(2));
        }
        let origin = WorktreeOrigin {
            original_root: original_root.clone(),
            primary_root: workspace.to_primary_path(original_root),
            branch,
            start_commit: resolve_revision(original_root, "HEAD"),
        };
        let worktree = Worktree::new(root, origin);
        let lock_file = create_metadata_directory(&worktree)?;
        // From here, dropping `lease` after an error removes the incomplete worktree.
        let mut lease = WorktreeLease { worktree, removes_unchanged: true, lock_file, copy: None };
        add_git_worktree(&lease.worktree)?;
        let deferred_directories = list_deferred_directories(original_root)?;
        let copier = TreeCopier::new(original_root, &lease.worktree.root, false);
        let git_path = original_root.join(".git");
        copier.copy_tree(original_root, &lease.worktree.root, &|path| {
            path == git_path || deferred_directories.contains(path)
        })?;
        let unreadable_paths = std::mem::take(&mut *copier.unreadable_paths.lock());
        lease.start_background_copy(deferred_directories, unreadable_paths)?;
        Ok(lease)
    }

    fn start_background_copy(&mut self, directories: BTreeSet<PathBuf>, unreadable_paths: Vec<PathBuf>) -> Result<()> {
        let copy = Arc::new(BackgroundCopy {
            cancel: CancellationToken::new()?,
            waker: Waker::new()?,
            result: OnceLock::new(),
            unreadable_paths: Mutex::new(unreadable_paths),
        });
        let (thread_copy, worktree) = (copy.clone(), self.worktree.clone());
        let thread = std::thread::Builder::new().spawn(move || {
            thread_copy.cancel.bind_to_thread();
            thread_copy.result.get_or_init(|| thread_copy.finish_creation(&worktree, &directories));
            thread_copy.waker.wake_poller();
        })?;
        self.copy = Some((copy, thread));
        Ok(())
    }

    /// Blocks until the worktree has its merge base and its dependencies. The first call returns a notice if some paths
    /// could not be copied.
    pub fn wait_until_ready(&self) -> Result<Option<String>> {
        let Some((copy, _)) = &self.copy else { return Ok(None) };
        os::wait_for_readiness(&[Interest::Read(copy.waker.as_fd())], Some(Instant::now() + COPY_TIMEOUT))?;
        copy.result.get().cloned().unwrap_or_else(|| Err(Error::failure("copying the worktree timed out")))?;
        let paths = std::mem::take(&mut *copy.unreadable_paths.lock());
        let count = text::format_count(paths.len(), "unreadable path");
        Ok(paths.first().map(|path| format!("the worktree lacks {count}, such as {}", path.display())))
    }

    /// Ends the lease and removes the worktree with its unmerged work, unless another session has opened it.
    pub fn discard_worktree(mut self) {
        self.removes_unchanged = false;
        let worktree = self.worktree.clone();
        drop(self);
        // On failure the worktree remains listed, and the user can remove it.
        let _ = worktree.remove_worktree(true);
    }
}

impl Drop for WorktreeLease {
    fn drop(&mut self) {
        if let Some((copy, thread)) = self.copy.take() {
            copy.cancel.cancel();
            let _ = thread.join();
        }
        // Unlock explicitly: a child being spawned by another thread may hold a duplicate of the descriptor.
        let _ = self.lock_file.unlock();
        if self.removes_unchanged {
            // A new thread has its own cancellation token, so the removal also runs after an interrupt.
            std::thread::scope(|scope| {
                let _ = std::thread::Builder::new().spawn_scoped(scope, || self.worktree.remove_if_unchanged());
            });
        }
    }
}

impl BackgroundCopy {
    fn finish_creation(&self, worktree: &Worktree, deferred_directories: &BTreeSet<PathBuf>) -> Result<()> {
        // Another session that opened the worktree may be running the same copy.
        let copy_lock = file::open_private_file(&worktree.locate_metadata_file("copy-lock"))?;
        while matches!(copy_lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            os::sleep(LOCK_RETRY_INTERVAL)?;
        }
        if !worktree.locate_metadata_file(BASE_FILE).exists() {
            MergeBase::create_base(worktree)?;
        }
        let original_root = &worktree.origin.original_root;
        let copier = TreeCopier::new(original_root, &worktree.root, true);
        // Each directory is renamed into place when it is whole, so an existing one needs no copy after a kill.
        let staging_path = worktree.locate_metadata_file("staging");
        for source in deferred_directories {
            let target = crate::config::relocate_path(source, original_root, &worktree.root);
            if target.symlink_metadata().is_err() && target.parent().is_some_and(Path::is_dir) {
                remove_path(&staging_path)?;
                copier.copy_tree(source, &staging_path, &|_| false)?;
                if staging_path.exists() {
                    fs::rename(&staging_path, &target)?;
                }
            }
        }
        self.unreadable_paths.lock().append(&mut copier.unreadable_paths.lock());
        // Sandboxed commands cannot update the index, so each `git status` would otherwise hash every file. The exit
        // status only reports modified files.
        let _ = run_git(&worktree.root, &["update-index", "-q", "--ignore-submodules", "--refresh"]);
        os::check_cancellation()?;
        let ready_time = file::open_private_file(&worktree.locate_metadata_file(READY_FILE))?.metadata()?.modified()?;
        // File times are coarse. Once they have advanced, every later write is distinguishable from the copy.
        while tempfile::tempfile_in(worktree.locate_metadata_file(""))?.metadata()?.modified()? == ready_time {
            os::sleep(Duration::from_millis(1))?;
        }
        Ok(())
    }
}

/// Creates the metadata directory and returns its locked lock file. The directory appears atomically, so another
/// process never finds it unlocked and removes it as incomplete.
fn create_metadata_directory(worktree: &Worktree) -> Result<File> {
    let directory = WorktreeOrigin::locate_metadata_directory(&worktree.root);
    let create_directory = || {
        let parent = directory.parent().unwrap_or(&directory);
        file::create_private_directory(parent)?;
        let staging_directory = tempfile::Builder::new().prefix("new.").tempdir_in(parent)?;
        let lock_file = file::open_private_file(&staging_directory.path().join(LOCK_FILE))?;
        lock_file.lock_shared()?;
        fs::write(staging_directory.path().join(WorktreeOrigin::FILE_NAME), serde_json::to_vec(&worktree.origin)?)?;
        if worktree.root.symlink_metadata().is_ok() {
            return Err(std::io::ErrorKind::AlreadyExists.into());
        }
        fs::rename(staging_directory.path(), &directory)?;
        std::io::Result::Ok(lock_file)
    };
    create_directory().map_err(|error| Error::from_file_operation("create", &worktree.root, error))
}

/// Registers the worktree with git, without files and with the original's index, so that staged changes stay staged.
fn add_git_worktree(worktree: &Worktree) -> Result<()> {
    let WorktreeOrigin { original_root, branch, start_commit, .. } = &worktree.origin;
    // `git worktree add` fails if it reads the half-written record of another worktree.
    let _locks = DirectoryLocks::acquire_locks([worktree.root.as_path()])?;
    let root = worktree.root.to_string_lossy();
    let start_options = start_commit.as_deref().map_or(vec!["--orphan"], |commit| vec!["--no-checkout", commit]);
    run_git(original_root, &[&["worktree", "add", "--quiet", "-b", branch, &root], &start_options[..]].concat())?;
    for entry in fs::read_dir(git::find_git_directory(original_root))?.flatten() {
        let name = entry.file_name();
        if name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex.") {
            fs::copy(entry.path(), git::find_git_directory(&worktree.root).join(name))?;
        }
    }
    Ok(())
}

/// Returns the absolute paths of the outermost ignored directories under `root`, except those with configuration, which
/// a session reads at startup.
fn list_deferred_directories(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let is_configuration =
        |path: &PathBuf| path.iter().any(|name| CONFIG_DIRECTORIES.iter().any(|config| name == *config));
    let paths =
        list_ignored_paths(root)?.into_iter().filter(|path| !is_configuration(path)).map(|path| root.join(path));
    Ok(paths.filter(|path| path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())).collect())
}
