//! Named inter-process locks, such as the lock of each open session. The kernel releases a lock when the holding
//! process terminates.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Store;
use crate::NAME;
use crate::context::{Error, Result, text};
use crate::os::file;

/// An exclusive named lock, released on drop. An in-memory store has no lock file.
pub struct NamedLock(Option<(File, PathBuf)>);

impl Drop for NamedLock {
    fn drop(&mut self) {
        if let Some((_, path)) = &self.0 {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl NamedLock {
    /// Tries to acquire the lock `name` in `directory`. Returns `None` if the lock is already held.
    pub(super) fn try_acquire_lock(directory: Option<&Path>, name: &str) -> Result<Option<NamedLock>> {
        validate_lock_name(name)?;
        let Some(directory) = directory else { return Ok(Some(NamedLock(None))) };
        let path = directory.join(format!("{name}.lock"));
        let build_error = |error| Error::from_file_operation("lock", &path, error);
        loop {
            let lock_file = file::open_private_file(&path).map_err(build_error)?;
            match lock_file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(build_error(error)),
                // The previous holder may have unlinked the file between `open` and `flock`, so retry.
                Ok(()) if lock_file.metadata().map_err(build_error)?.nlink() == 0 => {}
                Ok(()) => return Ok(Some(NamedLock(Some((lock_file, path))))),
            }
        }
    }
}

impl Store {
    /// Returns whether session `id` is locked by any process, including the current process.
    pub fn is_session_locked(&self, id: &str) -> bool {
        let Some(directory) = self.get_directory() else { return false };
        // The lock file exists only while the session is open or after the holding process was killed.
        directory.join(format!("{id}.lock")).exists() && self.try_acquire_lock(id).is_ok_and(|lock| lock.is_none())
    }

    /// Tries to acquire the lock `name`. Returns `None` if the lock is already held.
    pub fn try_acquire_lock(&self, name: &str) -> Result<Option<NamedLock>> {
        NamedLock::try_acquire_lock(self.get_directory(), name)
    }

    /// Returns the names of the held or stale locks that start with `prefix`.
    pub fn list_lock_names(&self, prefix: &str) -> Vec<String> {
        let entries = self.get_directory().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        let files = entries.filter_map(|entry| entry.file_name().into_string().ok());
        files
            .filter(|file| file.starts_with(prefix))
            .filter_map(|file| Some(file.strip_suffix(".lock")?.into()))
            .collect()
    }

    pub(super) fn lock_session(&self, id: &str) -> Result<NamedLock> {
        let hint =
            format!("If `{NAME} ps` lists it, use `{NAME} attach` or `{NAME} send`; otherwise wait for it to end");
        self.try_acquire_lock(id)?
            .ok_or_else(|| Error::failure(format!("session {id} is open in another process. {hint}.")))
    }
}

/// Rejects a `name` that could refer to another file, because the lock file is deleted on release.
fn validate_lock_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let is_reserved = ["sessions", "checkpoints"].contains(&name);
    if is_plain && !is_reserved && (1..=64).contains(&name.len()) { Ok(()) } else { Err(build_invalid_id_error(name)) }
}

fn build_invalid_id_error(name: &str) -> Error {
    Error::usage(format!("`{}` is not the id of a session", text::truncate_line(name, 80)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delete_session_rejects_path_traversal_and_reserved_names() {
        let directory = tempfile::tempdir().unwrap();
        let state = directory.path().join("state");
        let store = Store::open(&state).unwrap();
        let other = directory.path().join("Cargo.lock");
        std::fs::write(&other, "").unwrap();
        let upgrade_lock = Store::get_database_path(&state).with_extension("");
        let absolute = other.with_extension("");
        for name in [absolute.to_str().unwrap(), "../Cargo", "", upgrade_lock.file_name().unwrap().to_str().unwrap()] {
            assert!(store.delete_session(name).is_err(), "{name}");
        }
        assert!(other.exists());
    }
}
