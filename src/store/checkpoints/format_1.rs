//! Migrates the `backups` table of format 1, which stored the complete previous file content for each edit, into the
//! checkpoint store.

use rusqlite::OptionalExtension;

use super::{CheckpointStore, ContentHash, Node, NodeChange, StepKind};
use crate::context::Result;
use crate::store::database::Database;
use crate::store::decode_path;

/// A row of `backups`: ID, session, sequence number, path, mode, digest of the new content, and the old content.
type BackupRow = (i64, String, i64, Vec<u8>, u32, Option<String>, Option<Vec<u8>>);

impl CheckpointStore {
    pub(in crate::store) fn import_backups(&self, sessions: &Database) -> Result<()> {
        let _content_lock = self.acquire_content_lock()?;
        // Delete the rows of an earlier, interrupted migration.
        let session_ids: Vec<String> = sessions.run_query(|db| {
            db.prepare("SELECT DISTINCT session FROM backups")?.query_map([], |row| row.get(0))?.collect()
        })?;
        for session in session_ids {
            self.database.run_write_transaction(|db| db.execute("DELETE FROM steps WHERE session = ?", [session]))?;
        }
        let next_row_sql =
            "SELECT id, session, seq, path, mode, after, before FROM backups WHERE id > ? ORDER BY id LIMIT 1";
        let mut last_id = 0;
        while let Some(backup) =
            sessions.run_query(|db| db.query_row(next_row_sql, [last_id], |row| BackupRow::try_from(row)).optional())?
        {
            let (id, session, seq, path, mode, after, before) = backup;
            let build_file_node = |content| Node::File { mode: mode & 0o7777, content };
            let before = match before {
                Some(bytes) => build_file_node(self.store_bytes(&bytes)?),
                None => Node::Absent,
            };
            // Format 1 stored only the digest of the new content. Undo stores that content before replacing the file.
            let after = after.as_deref().and_then(ContentHash::from_hex).map_or(Node::Absent, build_file_node);
            let change = NodeChange { path: decode_path(path), before, after, affects_hard_links: true };
            self.database.run_write_transaction(|db| {
                self.insert_changes(db, self.insert_step(db, &session, seq, &StepKind::Edit)?, &[change])
            })?;
            last_id = id;
        }
        // `backups` is dropped next, so sync the copy to survive a power failure.
        self.database.execute_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    }
}
