//! Deletes a session with all its data and reclaims the space, even on a full disk.

use std::path::Path;

use super::checkpoints::CheckpointStore;
use super::preferences::{add_fact, load_facts, set_fact};
use super::{Store, search, session_extras};
use crate::context::Result;
use crate::os::file;

/// The size of the reserve file in bytes. A deletion requires disk space for its WAL, so the reserve file is removed
/// first.
const RESERVE_BYTES: u64 = 2 << 20;
const RESERVE_FILE: &str = "reserve";
const CHILD_SESSION_KIND: &str = "child";
const OUTPUT_FILE_KIND: &str = "output file";

/// Preallocates the reserve file in `directory`. Errors are ignored, because the reserve file is optional.
pub(super) fn allocate_reserve_file(directory: &Path) {
    if let Ok(reserve) = file::open_private_file(&directory.join(RESERVE_FILE)) {
        let _ = rustix::fs::fallocate(&reserve, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES);
    }
}

/// Removes the registered output files of `session`, or of all sessions if `session` is `None`.
pub(super) fn remove_output_files(db: &rusqlite::Connection, session: Option<&str>) -> rusqlite::Result<()> {
    let mut query = db.prepare("SELECT value FROM facts WHERE kind = ?1 AND (?2 IS NULL OR key = ?2)")?;
    let mut rows = query.query((OUTPUT_FILE_KIND, session.map(str::as_bytes)))?;
    while let Some(row) = rows.next()? {
        // The file may already have been removed from the temporary directory.
        let _ = std::fs::remove_file(row.get_ref(0)?.as_str()?);
    }
    Ok(())
}

impl Store {
    /// Registers the sub-agent session `child` for deletion with `parent`.
    pub fn register_child_session(&self, parent: &str, child: &str) -> Result<()> {
        self.run_write_transaction(|db| add_fact(db, CHILD_SESSION_KIND, parent.as_bytes(), child))
    }

    /// Registers the output file at `path` for deletion with `session`, or on drop for an in-memory store.
    pub fn register_output_file(&self, session: &str, path: &Path) -> Result<()> {
        self.run_write_transaction(|db| add_fact(db, OUTPUT_FILE_KIND, session.as_bytes(), &path.to_string_lossy()))
    }

    /// Deletes session `id`. If the deletion is interrupted, the session remains listed and the deletion can be
    /// retried.
    pub fn delete_session(&self, id: &str) -> Result<()> {
        let _lock = self.lock_session(id)?;
        if let Some(directory) = self.get_directory() {
            let _ = std::fs::remove_file(directory.join(RESERVE_FILE));
        }
        let result = self.delete_session_data(id);
        if let Some(directory) = self.get_directory() {
            allocate_reserve_file(directory);
        }
        result
    }

    fn delete_session_data(&self, id: &str) -> Result<()> {
        // Overwriting freed pages would require WAL space. `vacuum` erases the freed pages by truncating the file.
        self.0.sessions.execute_sql("PRAGMA secure_delete = FAST")?;
        self.run_query(|db| remove_output_files(db, Some(id)))?;
        if self.has_checkpoints() {
            let directory = self.find_session(id).ok().filter(|info| info.id == id).map(|info| info.directory);
            CheckpointStore::open(self.get_directory())?.delete_session(id, &directory.unwrap_or_default())?;
        }
        self.delete_history(id)?;
        let mut sessions = self.run_query(|db| load_facts(db, CHILD_SESSION_KIND, id.as_bytes()))?;
        sessions.push(id.into());
        for session in &sessions {
            self.delete_entries(session)?;
        }
        self.0.sessions.vacuum_database()?;
        self.run_write_transaction(|db| {
            for session in &sessions {
                db.execute("DELETE FROM sessions WHERE id = ?", [session])?;
            }
            set_fact(db, CHILD_SESSION_KIND, id.as_bytes(), None)?;
            set_fact(db, OUTPUT_FILE_KIND, id.as_bytes(), None)?;
            session_extras::delete_session_extras(db, id)
        })?;
        // The full-text index retains deleted terms until `optimize` runs. Optimization requires disk space, so it runs
        // last.
        self.0.sessions.execute_sql("INSERT INTO words (words) VALUES ('optimize')")?;
        self.0.sessions.vacuum_database()
    }

    /// Deletes the input history of `session`. Format 1 rows have no session ID, so history lines are also matched
    /// against the session's user messages.
    fn delete_history(&self, session: &str) -> Result<()> {
        let sql = "DELETE FROM history WHERE session = ?1 OR trim(line) IN (
                       SELECT trim(body ->> '$.message.content') FROM entries
                       WHERE session = ?1 AND json_valid(body) AND body ->> '$.message.role' = 'user')";
        self.run_write_transaction(|db| db.execute(sql, [session]))?;
        Ok(())
    }

    /// Deletes the log entries of `session` in batches, which keeps the WAL small.
    fn delete_entries(&self, session: &str) -> Result<()> {
        const BATCH_QUERY: &str = "SELECT id FROM entries WHERE session = ? ORDER BY seq DESC LIMIT 100";
        loop {
            let deleted_count = self.run_write_transaction(|db| {
                db.prepare_cached(&format!("DELETE FROM words WHERE rowid IN ({BATCH_QUERY})"))?.execute([session])?;
                let deleted_count = db
                    .prepare_cached(&format!("DELETE FROM entries WHERE id IN ({BATCH_QUERY})"))?
                    .execute([session])?;
                search::clamp_index_progress(db)?;
                Ok(deleted_count)
            })?;
            if deleted_count == 0 {
                return Ok(());
            }
            self.0.sessions.checkpoint_wal();
        }
    }
}
