//! The checkpoint database: file contents, each session's changes, and workspace baselines. The database is a separate
//! file so that storing a large directory tree never blocks a message write.

mod baselines;
mod cleanup;
mod contents;
mod format_1;
mod node;
mod roots;
mod steps;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

pub use baselines::{BaselineSlot, ChangeOwner, DirectoryEntries, FileState};
pub use contents::{ContentChunk, StoredStream};
pub use node::{ContentHash, Node, NodeChange, UntrackedReason};
pub use steps::{CheckpointStep, MovedRef, Rewind, StepKind};

use super::database::Database;
use super::{NamedLock, Store};
use crate::context::{Error, Result};
use crate::os::{Mutex, file};

/// `MIGRATIONS[n]` converts version `n` to `n + 1`. Version 1 belongs to store format 2, and version 2 to format 3.
const MIGRATIONS: [&str; 2] = [VERSION_1, VERSION_2];

const VERSION_1: &str = "
    CREATE TABLE contents (id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, is_list INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE TABLE steps (
        id INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, seq INTEGER NOT NULL, kind TEXT NOT NULL,
        tag TEXT, undone_by INTEGER
    );
    CREATE INDEX steps_by_session ON steps (session);
    CREATE TABLE changes (
        id INTEGER PRIMARY KEY, step INTEGER NOT NULL REFERENCES steps ON DELETE CASCADE,
        path BLOB NOT NULL, before BLOB NOT NULL, after BLOB NOT NULL, shared_with_links INTEGER NOT NULL
    );
    CREATE INDEX changes_by_step ON changes (step);
    CREATE TABLE baselines (name TEXT PRIMARY KEY, root BLOB NOT NULL, used INTEGER NOT NULL, owner TEXT) WITHOUT ROWID;
    CREATE TABLE folders (
        id INTEGER PRIMARY KEY, baseline TEXT NOT NULL, path BLOB NOT NULL, items BLOB NOT NULL, UNIQUE (baseline, path)
    );
";

/// A step with an empty `root` has only absolute paths.
const VERSION_2: &str = "ALTER TABLE steps ADD COLUMN root BLOB NOT NULL DEFAULT X''";

/// A connection to the checkpoint database.
pub struct CheckpointStore {
    database: Database,
    /// The current workspace root. Empty if the connection has no workspace.
    root: PathBuf,
    /// The results of `resolve_root`, by recorded root.
    resolved_roots: Mutex<HashMap<PathBuf, PathBuf>>,
}

/// A lock that prevents other processes from garbage-collecting contents that are stored but not yet referenced.
pub struct ContentLock {
    _lock: Option<File>,
}

impl Store {
    /// Opens the checkpoint database for the workspace at `root`. With `--no-save`, each call returns a new temporary
    /// database.
    pub fn open_checkpoints(&self, root: &Path) -> Result<CheckpointStore> {
        Ok(CheckpointStore { root: root.into(), ..CheckpointStore::open(self.get_directory())? })
    }

    /// Returns whether the checkpoint database exists. The database is created on first use.
    pub fn has_checkpoints(&self) -> bool {
        self.get_directory().is_some_and(|directory| get_database_path(directory).exists())
    }
}

pub(super) fn get_database_path(directory: &Path) -> PathBuf {
    directory.join("checkpoints.db")
}

impl CheckpointStore {
    pub(super) fn open(directory: Option<&Path>) -> Result<CheckpointStore> {
        let mut database = match directory {
            Some(directory) => Database::open(get_database_path(directory))?,
            None => Database::open_temporary()?,
        };
        database.migrate_schema(&MIGRATIONS, |_, _| Ok(()))?;
        // Writes to the hash index are random, so use a larger page cache.
        database.execute_sql("PRAGMA cache_size = -4096")?;
        Ok(CheckpointStore { database, root: PathBuf::new(), resolved_roots: Mutex::default() })
    }

    /// Acquires a shared lock. Hold the lock from storing a content row until a change or baseline references that row.
    pub fn acquire_content_lock(&self) -> Result<ContentLock> {
        self.lock_contents(File::lock_shared)
    }

    fn lock_contents(&self, lock_function: fn(&File) -> std::io::Result<()>) -> Result<ContentLock> {
        let Some(path) = &self.database.path else { return Ok(ContentLock { _lock: None }) };
        let path = path.with_extension("db-use");
        let build_error = |error| Error::from_file_operation("lock", &path, error);
        let file = file::open_private_file(&path).map_err(build_error)?;
        lock_function(&file).map_err(build_error)?;
        Ok(ContentLock { _lock: Some(file) })
    }

    fn try_acquire_lock(&self, name: &str) -> Result<Option<NamedLock>> {
        NamedLock::try_acquire_lock(self.database.get_directory(), name)
    }
}
