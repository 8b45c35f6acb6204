//! Walks a directory tree with git's ignore rules, with or without a repository. Skips `.git` but no other dotfile.

mod filter;
mod listing;
mod results;

use std::io;
use std::path::{Path, PathBuf};

pub(super) use filter::GlobFilter;
pub use listing::{DirectoryEntry, DirectoryListing, TreeEntries};
pub(super) use results::{SearchOutput, SkipLog, SkipReason, TopResults};

use super::{Context, ToolEnv};
use crate::context::{Error, Result};
use crate::git::IgnoreRules;
use crate::os::{self, CancellationToken, Condvar, Mutex, file};

const MAX_THREADS: usize = 12;
/// The number of entries per `Visit` job, so that a large directory is distributed across threads.
const BATCH_SIZE: usize = 64;

pub(super) fn resolve_root_path(path_argument: Option<&str>, tool_env: &ToolEnv) -> PathBuf {
    tool_env.locate(path_argument.unwrap_or("."))
}

/// Resolves `root`, or returns an error if it does not exist.
pub(super) fn resolve_existing_root(root: &Path, context: &Context) -> Result<PathBuf> {
    let resolved = file::resolve_path(root);
    let display_path = context.tool_env.workspace.format_display_path(root);
    resolved.metadata().map_err(|error| Error::from_file_operation("search", Path::new(&display_path), error))?;
    Ok(resolved)
}

/// A multi-threaded directory walk.
pub(super) struct ParallelWalker<'a> {
    filter: Option<&'a GlobFilter>,
    skipped: &'a SkipLog,
    queue: Mutex<WorkQueue>,
    queue_changed: Condvar,
}

/// The pending jobs of a walk.
#[derive(Default)]
struct WorkQueue {
    jobs: Vec<WalkJob>,
    /// The number of threads running a job, each of which may enqueue more jobs.
    busy_threads: usize,
    idle_threads: usize,
}

/// A unit of work for one thread.
enum WalkJob {
    List(PathBuf, IgnoreRules),
    Visit(Vec<DirectoryEntry>),
}

impl<'a> ParallelWalker<'a> {
    pub fn new(filter: Option<&'a GlobFilter>, skipped: &'a SkipLog) -> ParallelWalker<'a> {
        ParallelWalker { filter, skipped, queue: Mutex::default(), queue_changed: Condvar::new() }
    }

    /// Creates one `visitor` per thread and calls it with each file and symlink under `root` that matches the filter,
    /// and with each directory that the filter names literally. If `root` is a file, visits only that file.
    pub fn visit_tree<V: FnMut(&DirectoryEntry)>(&self, root: &Path, visitor: impl Fn() -> V + Sync) -> Result<()> {
        let file_type = root.metadata()?.file_type();
        if !file_type.is_dir() {
            visitor()(&DirectoryEntry { path: root.into(), file_type, is_ignored: false });
            return os::check_cancellation();
        }
        let initial_jobs = self.create_jobs(root, DirectoryListing::read_root(root));
        self.queue.lock().jobs = initial_jobs;
        let cancel = CancellationToken::get_current_token();
        let thread_count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| {
            for _ in 1..thread_count {
                // If spawning fails, the calling thread runs all jobs.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || self.run_worker(&mut visitor(), &cancel));
            }
            self.run_worker(&mut visitor(), &cancel);
        });
        os::check_cancellation()
    }

    fn run_worker(&self, visit: &mut dyn FnMut(&DirectoryEntry), cancel: &CancellationToken) {
        while let Some(job) = self.take_job() {
            let new_jobs = match job {
                _ if cancel.is_cancelled() => Vec::new(),
                WalkJob::List(directory, rules) => {
                    self.create_jobs(&directory, self.list_directory(&directory, &rules))
                }
                WalkJob::Visit(entries) => {
                    for entry in &entries {
                        visit(entry);
                    }
                    Vec::new()
                }
            };
            let mut queue = self.queue.lock();
            queue.jobs.extend(new_jobs);
            queue.busy_threads -= 1;
            if queue.idle_threads > 0 {
                self.queue_changed.notify_all();
            }
        }
    }

    /// Blocks until a job is available. Returns `None` when the walk is complete.
    fn take_job(&self) -> Option<WalkJob> {
        let mut queue = self.queue.lock();
        queue.idle_threads += 1;
        queue = self.queue_changed.wait_while(queue, |queue| queue.jobs.is_empty() && queue.busy_threads > 0);
        queue.idle_threads -= 1;
        let job = queue.jobs.pop()?;
        queue.busy_threads += 1;
        Some(job)
    }

    fn list_directory(&self, directory: &Path, rules: &IgnoreRules) -> io::Result<DirectoryListing> {
        let listing = DirectoryListing::read_subdirectory(directory, rules)?;
        if self.filter.is_some_and(|filter| filter.has_literal_ancestor(directory))
            && listing.rules.ignores_all_entries(directory)
        {
            return DirectoryListing::read_subdirectory(directory, &IgnoreRules::new_disabled());
        }
        Ok(listing)
    }

    fn create_jobs(&self, directory: &Path, listing: io::Result<DirectoryListing>) -> Vec<WalkJob> {
        let Ok(DirectoryListing { entries, rules, unreadable_ignore_files }) = listing else {
            self.skipped.record_skip(SkipReason::UnreadableDirectory, directory);
            return Vec::new();
        };
        for path in &unreadable_ignore_files {
            self.skipped.record_skip(SkipReason::UnreadableIgnoreFile, path);
        }
        // Report a fully ignored directory once instead of once per entry.
        let is_all_ignored = entries.iter().all(|entry| entry.is_ignored) && rules.ignores_all_entries(directory);
        if is_all_ignored {
            self.skipped.record_skip(SkipReason::IgnoredDirectory, directory);
            return Vec::new();
        }
        let mut jobs = Vec::new();
        let mut batch = Vec::new();
        for entry in entries {
            if entry.file_type.is_dir() {
                jobs.extend(self.create_list_job(&entry, &rules));
            }
            if self.should_visit(&entry) {
                batch.push(entry);
            }
            if batch.len() == BATCH_SIZE {
                jobs.push(WalkJob::Visit(std::mem::take(&mut batch)));
            }
        }
        if !batch.is_empty() {
            jobs.push(WalkJob::Visit(batch));
        }
        jobs
    }

    fn create_list_job(&self, directory: &DirectoryEntry, rules: &IgnoreRules) -> Option<WalkJob> {
        if self.filter.is_some_and(|filter| !filter.may_match_descendant(&directory.path)) {
            None
        } else if !directory.is_ignored {
            Some(WalkJob::List(directory.path.clone(), rules.clone()))
        } else if self.filter.is_some_and(|filter| filter.has_literal_ancestor(&directory.path)) {
            Some(WalkJob::List(directory.path.clone(), IgnoreRules::new_disabled()))
        } else {
            self.skipped.record_skip(SkipReason::IgnoredDirectory, &directory.path);
            None
        }
    }

    fn should_visit(&self, entry: &DirectoryEntry) -> bool {
        let is_named = self.filter.is_some_and(|filter| filter.has_literal_name(&entry.path));
        if (entry.file_type.is_dir() && !is_named)
            || self.filter.is_some_and(|filter| !filter.matches_path(&entry.path))
        {
            return false;
        }
        if entry.is_ignored && !is_named {
            self.skipped.record_skip(SkipReason::IgnoredFile, &entry.path);
            return false;
        }
        true
    }
}
