//! Serializes the writers of a file across threads and processes without creating a lock file.
//!
//! The lock is on the parent directory, because replacing a file by rename changes its inode.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::context::Result;

/// The maximum number of locked directories. Each lock uses one file descriptor.
const MAX_DIRECTORIES: usize = 64;
/// The timeout for acquiring a lock. After the timeout, another program is assumed to own the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// A guard that holds directory locks until it is dropped.
pub struct DirectoryLocks(Vec<File>);

impl DirectoryLocks {
    /// Locks the nearest existing ancestor of each of `files`. Directories that cannot be locked are skipped, so the
    /// caller must still check for concurrent modification.
    pub fn acquire_locks<'a>(files: impl IntoIterator<Item = &'a Path>) -> Result<DirectoryLocks> {
        // Locking in sorted order prevents deadlock.
        let directories: BTreeSet<&Path> = files
            .into_iter()
            .filter_map(|file| file.ancestors().skip(1).find(|directory| directory.is_dir()))
            .collect();
        let deadline = Instant::now() + LOCK_TIMEOUT;
        let mut locks = DirectoryLocks(Vec::new());
        for directory in directories.into_iter().take(MAX_DIRECTORIES) {
            let Ok(directory) = File::open(directory) else { continue };
            // `flock` cannot be polled, and a blocking call would ignore cancellation.
            while matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
                super::sleep(RETRY_INTERVAL)?;
            }
            locks.0.push(directory);
        }
        Ok(locks)
    }
}

impl Drop for DirectoryLocks {
    fn drop(&mut self) {
        // Unlock explicitly: a child being spawned by another thread may hold a duplicate of the descriptor.
        for directory in &self.0 {
            let _ = directory.unlock();
        }
    }
}
