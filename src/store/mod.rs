//! Persistent storage. One SQLite file stores sessions, input history, project trust and saved rules; a second file
//! stores checkpoints.

pub mod checkpoints;
mod database;
mod delete;
mod entry;
mod job_runs;
mod lock;
mod preferences;
mod redaction;
mod schema;
mod search;
mod session_extras;
mod session_log;
mod sessions;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rusqlite::Connection;

pub use entry::{Compaction, LogEntry, PromptPrefix};
pub use job_runs::{JobClaim, JobRun, JobRunState, JobRuns};
pub use lock::NamedLock;
pub use redaction::{Redact, Redacted, Redactor};
pub use session_extras::{TERMINAL_DRAFT_PREFIX, TurnFailure};
pub use session_log::{Conversation, SessionLog};
pub use sessions::{SessionInfo, SessionOrigin};

use crate::context::Result;
use database::Database;

/// The session store. Cheap to clone and thread-safe.
#[derive(Clone)]
pub struct Store(Arc<StoreState>);

/// The state shared by clones of a `Store`.
struct StoreState {
    sessions: Database,
    has_batch_to_index: AtomicBool,
}

impl Store {
    pub fn get_database_path(directory: &Path) -> PathBuf {
        directory.join("sessions.db")
    }

    pub fn open(directory: &Path) -> Result<Store> {
        Store::from_database(Database::open(Store::get_database_path(directory))?)
    }

    /// Opens an in-memory store, for `--no-save`.
    pub fn open_in_memory() -> Result<Store> {
        Store::from_database(Database::open_in_memory()?)
    }

    fn from_database(mut sessions: Database) -> Result<Store> {
        schema::migrate_schema(&mut sessions)?;
        Ok(Store(Arc::new(StoreState { sessions, has_batch_to_index: AtomicBool::new(false) })))
    }

    pub fn is_persistent(&self) -> bool {
        self.get_directory().is_some()
    }

    /// Returns the state directory, or `None` for an in-memory store.
    pub fn get_directory(&self) -> Option<&Path> {
        self.0.sessions.get_directory()
    }

    fn run_query<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.0.sessions.run_query(query)
    }

    /// Runs `operation` in a transaction.
    fn run_write_transaction<T>(&self, operation: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.0.sessions.run_write_transaction(operation)
    }
}

impl Drop for StoreState {
    fn drop(&mut self) {
        if self.sessions.path.is_none() {
            let _ = self.sessions.run_query(|db| delete::remove_output_files(db, None));
        }
    }
}

/// Serializes `value` for a JSON column.
fn encode_json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

/// Returns the current time in Unix milliseconds.
fn get_unix_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Returns the raw bytes of `path` for storage. The bytes may be invalid UTF-8.
fn encode_path(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn decode_path(bytes: Vec<u8>) -> PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
}
