//! Reclaims space when a session is deleted or the store exceeds its size limit.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::baselines::decode_entries;
use super::contents::decode_chunk_ids;
use super::node::REFERENCE_PREFIX;
use super::{ChangeOwner, CheckpointStore, ContentHash, Node, StepKind};
use crate::context::Result;
use crate::store::{decode_path, encode_path, get_unix_millis};

/// The time in milliseconds after which an unused baseline is deleted. A full scan rebuilds the baseline on demand.
const BASELINE_TTL_MS: i64 = 30 * 86_400_000;
/// The maximum number of rows per transaction, chosen so that one transaction's WAL fits in the space reserved for a
/// full disk.
const ROWS_PER_COMMIT: usize = 100;

/// A row of the `baselines` table.
struct BaselineInfo {
    name: String,
    root: PathBuf,
    last_used_ms: i64,
    owner: Option<ChangeOwner>,
}

impl CheckpointStore {
    /// Deletes the changes of `session`, and each baseline that contains `directory` and is not locked by a running
    /// process.
    pub(in crate::store) fn delete_session(&self, session: &str, directory: &Path) -> Result<()> {
        self.database.delete_rows_in_batches(
            "DELETE FROM changes WHERE id IN
             (SELECT changes.id FROM steps JOIN changes ON step = steps.id WHERE session = ? LIMIT 1000)",
            &[&session],
        )?;
        let delete_steps_sql = "DELETE FROM steps WHERE id IN (SELECT id FROM steps WHERE session = ? LIMIT 1000)";
        self.database.delete_rows_in_batches(delete_steps_sql, &[&session])?;
        for baseline in self.list_baselines()? {
            let is_unneeded = match &baseline.owner {
                Some(owner) => owner.session == session,
                None => directory.starts_with(&baseline.root) || self.has_ancestor_row(&baseline.name, directory)?,
            };
            if is_unneeded {
                self.delete_baseline(&baseline.name)?;
            }
        }
        self.collect_garbage()
    }

    /// Returns whether the baseline `name` covers `directory` or one of its ancestors. The `root` column has only the
    /// first of a baseline's roots, which may be an `--add-dir`.
    fn has_ancestor_row(&self, name: &str, directory: &Path) -> Result<bool> {
        self.database.run_query(|db| {
            let mut query = db.prepare_cached("SELECT 1 FROM folders WHERE baseline = ? AND path = ?")?;
            for ancestor in directory.ancestors() {
                if query.exists(params![name, encode_path(ancestor)])? {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    /// Shrinks the store to `max_bytes` by deleting unreferenced contents, then unused baselines, then the oldest
    /// steps. Steps with an ID of at least `first_protected_step_id` are retained. Returns the resulting size in bytes;
    /// pass that size as `last_size` in the next call to avoid repeating a trim that cannot succeed.
    pub fn trim_to_size(&self, max_bytes: u64, last_size: u64, first_protected_step_id: i64) -> Result<u64> {
        let mut has_deleted_baseline = false;
        for baseline in self.list_baselines()? {
            if baseline.last_used_ms < get_unix_millis() - BASELINE_TTL_MS {
                has_deleted_baseline |= self.delete_baseline(&baseline.name)?;
            }
        }
        if !has_deleted_baseline && self.database.get_used_bytes()? <= max_bytes.max(last_size + max_bytes / 8) {
            return Ok(last_size);
        }
        self.collect_garbage()?;
        // Trim to 75% of `max_bytes`, so that subsequent turns do not need to trim again.
        let target_bytes = max_bytes / 4 * 3;
        if self.database.get_used_bytes()? > target_bytes {
            for baseline in self.list_baselines()? {
                self.delete_baseline(&baseline.name)?;
            }
            self.collect_garbage()?;
        }
        while self.database.get_used_bytes()? > target_bytes && self.expire_oldest_steps(first_protected_step_id)? {
            self.collect_garbage()?;
        }
        self.database.get_used_bytes()
    }

    /// Returns an ID greater than every existing step ID and at most the next step's ID.
    pub fn get_next_step_id(&self) -> Result<i64> {
        self.database.run_query(|db| {
            db.prepare_cached("SELECT coalesce(max(id), 0) + 1 FROM steps")?.query_row([], |row| row.get(0))
        })
    }

    /// Deletes the changes of the oldest 25% of the steps before `first_protected_step_id`. Returns `false` if there
    /// are no such steps.
    fn expire_oldest_steps(&self, first_protected_step_id: i64) -> Result<bool> {
        self.database.run_write_transaction(|db| {
            let sql = "SELECT DISTINCT step FROM changes WHERE step < ?1 ORDER BY step LIMIT 1
                       OFFSET (SELECT count(DISTINCT step) / 4 FROM changes WHERE step < ?1)";
            let Some(last_step_id) =
                db.query_row(sql, [first_protected_step_id], |row| row.get::<_, i64>(0)).optional()?
            else {
                return Ok(false);
            };
            let expire_sql = r#"UPDATE steps SET kind = ?1 WHERE id IN (SELECT step FROM changes WHERE step <= ?2)
                                OR (id <= ?2 AND kind LIKE '{"git"%' AND instr(kind, ?3))"#;
            db.execute(expire_sql, params![StepKind::Expired, last_step_id, REFERENCE_PREFIX])?;
            db.execute("DELETE FROM changes WHERE step <= ?", [last_step_id])?;
            Ok(true)
        })
    }

    fn list_baselines(&self) -> Result<Vec<BaselineInfo>> {
        let parse_row = |row: &Row| {
            let owner = row.get_ref(3)?.as_str_or_null()?.and_then(|owner| serde_json::from_str(owner).ok());
            Ok(BaselineInfo { name: row.get(0)?, root: decode_path(row.get(1)?), last_used_ms: row.get(2)?, owner })
        };
        self.database.run_query(|db| {
            db.prepare_cached("SELECT name, root, used, owner FROM baselines")?.query_map([], parse_row)?.collect()
        })
    }

    /// Deletes the baseline `name`. Returns `false` if a process is using the baseline.
    fn delete_baseline(&self, name: &str) -> Result<bool> {
        // A temporary store has no lock files, and its only baseline belongs to this process.
        if self.database.path.is_none() {
            return Ok(false);
        }
        let Some(_lock) = self.try_acquire_lock(name)? else { return Ok(false) };
        // Clear `owner` first, so that crash recovery does not use a partially deleted baseline.
        self.database
            .run_write_transaction(|db| db.execute("UPDATE baselines SET owner = NULL WHERE name = ?", [name]))?;
        let delete_sql = "DELETE FROM folders WHERE id IN (SELECT id FROM folders WHERE baseline = ? LIMIT 100)";
        self.database.delete_rows_in_batches(delete_sql, &[&name])?;
        self.database.run_write_transaction(|db| db.execute("DELETE FROM baselines WHERE name = ?", [name]))?;
        Ok(true)
    }

    /// Deletes the contents that no change or baseline references.
    fn collect_garbage(&self) -> Result<()> {
        let _exclusive_lock = self.lock_contents(File::lock)?;
        let unreferenced_ids = self.database.run_query(find_unreferenced_contents)?;
        for batch in unreferenced_ids.chunks(ROWS_PER_COMMIT) {
            self.database.run_write_transaction(|db| {
                let mut delete = db.prepare_cached("DELETE FROM contents WHERE id = ?")?;
                for id in batch {
                    delete.execute([id])?;
                }
                Ok(())
            })?;
            self.database.checkpoint_wal();
        }
        self.database.vacuum_database()
    }
}

/// Returns the IDs of unreferenced contents, newest first, so that a chunk list is deleted before its chunks and a
/// crash leaves no dangling list.
fn find_unreferenced_contents(db: &Connection) -> rusqlite::Result<Vec<i64>> {
    let referenced_hashes = collect_referenced_hashes(db)?;
    let mut referenced_chunk_ids = HashSet::new();
    let mut unreferenced_ids = Vec::new();
    let mut list_query = db.prepare("SELECT data FROM contents WHERE id = ?")?;
    let mut query = db.prepare("SELECT id, hash, is_list FROM contents ORDER BY id DESC")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let id: i64 = row.get(0)?;
        if !referenced_chunk_ids.remove(&id) && !referenced_hashes.contains(&ContentHash(row.get(1)?)) {
            unreferenced_ids.push(id);
        } else if row.get(2)? {
            let list: Vec<u8> = list_query.query_row([id], |row| row.get(0))?;
            referenced_chunk_ids.extend(decode_chunk_ids(&list).unwrap_or_default());
        }
    }
    Ok(unreferenced_ids)
}

fn collect_referenced_hashes(db: &Connection) -> rusqlite::Result<HashSet<ContentHash>> {
    let mut referenced_hashes = HashSet::new();
    let mut change_query = db.prepare("SELECT before, after FROM changes")?;
    let mut rows = change_query.query([])?;
    while let Some(row) = rows.next()? {
        referenced_hashes.extend(row.get::<_, Node>(0)?.get_content_hash());
        referenced_hashes.extend(row.get::<_, Node>(1)?.get_content_hash());
    }
    let mut json_query = db.prepare("SELECT kind FROM steps UNION ALL SELECT coalesce(owner, '') FROM baselines")?;
    let mut rows = json_query.query([])?;
    while let Some(row) = rows.next()? {
        let references = row.get_ref(0)?.as_str()?.split(REFERENCE_PREFIX).skip(1);
        referenced_hashes.extend(references.filter_map(ContentHash::from_hex));
    }
    let mut directory_query = db.prepare("SELECT items FROM folders")?;
    let mut rows = directory_query.query([])?;
    while let Some(row) = rows.next()? {
        referenced_hashes.extend(decode_entries(row, 0)?.values().filter_map(|state| state.node.get_content_hash()));
    }
    Ok(referenced_hashes)
}
