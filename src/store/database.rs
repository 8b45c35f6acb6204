//! One SQLite database file: opening, schema migration and error conversion.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::NAME;
use crate::context::{Error, Result};
use crate::os::{Mutex, file, file_system};

/// The WAL size in bytes above which the WAL is checkpointed on close. A checkpoint requires fsync calls, but a large
/// WAL is scanned at every startup.
const MAX_WAL_BYTES_AT_CLOSE: u64 = 512 << 10;

/// With `synchronous = NORMAL`, a commit is durable across a process crash without an fsync; a power failure can lose
/// recent commits but not corrupt the file. `secure_delete = FAST` overwrites deleted data if no extra I/O is required,
/// and `vacuum` erases the remaining deleted data. The WAL limits keep the WAL within the space reserved for a full
/// disk.
const CONNECTION_PRAGMAS: &str = "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024; PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = FAST; PRAGMA wal_autocheckpoint = 400; PRAGMA journal_size_limit = 2000000";

/// A thread-safe SQLite connection.
pub(super) struct Database {
    connection: Mutex<Connection>,
    /// The database file path, or `None` for an in-memory or temporary database.
    pub path: Option<PathBuf>,
    /// The schema version, set after a successful `migrate`.
    version: Option<usize>,
    is_on_network: bool,
}

impl Database {
    /// Opens the database at `path`, creating the file with mode 0600 if it does not exist.
    pub fn open(path: PathBuf) -> Result<Database> {
        // SQLite creates the WAL and shared-memory files with the database file's mode. Do not open an existing file:
        // closing any descriptor releases all of this process's POSIX locks on that file.
        if !path.exists() {
            let directory = path.parent().unwrap_or(&path);
            file::create_private_directory(directory).and_then(|()| file::open_private_file(&path)).map_err(
                |cause| {
                    let hint =
                        format!("Point {}_STATE_DIR at a writable directory, or pass --no-save", NAME.to_uppercase());
                    Error::from_file_operation("create", &path, format!("{cause}. {hint}."))
                },
            )?;
        }
        let is_on_network = file_system::is_network_file_system(&path);
        Database::configure_connection(Connection::open(&path), Some(path), is_on_network)
    }

    pub fn open_in_memory() -> Result<Database> {
        Database::configure_connection(Connection::open_in_memory(), None, false)
    }

    /// Opens a temporary database, which is held in memory while small and then spills to an unlinked file.
    pub fn open_temporary() -> Result<Database> {
        Database::configure_connection(Connection::open(""), None, false)
    }

    fn configure_connection(
        opened: rusqlite::Result<Connection>,
        path: Option<PathBuf>,
        is_on_network: bool,
    ) -> Result<Database> {
        let connection = opened.map_err(|error| convert_sqlite_error_to_app_error(error, path.as_deref()))?;
        let database = Database { connection: Mutex::new(connection), path, version: None, is_on_network };
        database.run_query(|db| {
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            db.busy_timeout(Duration::from_secs(20))?;
            db.execute_batch(CONNECTION_PRAGMAS)
        })?;
        Ok(database)
    }

    /// Migrates the schema. `migrations[n]` converts version `n` to `n + 1`. If any migration is pending, `prepare` is
    /// first called with the stored version, while holding the migration lock.
    pub fn migrate_schema(
        &mut self,
        migrations: &[&str],
        prepare: impl FnOnce(&Database, usize) -> Result<()>,
    ) -> Result<()> {
        let stored_version = self.run_query(read_schema_version)?;
        if stored_version > migrations.len() {
            let cause =
                format!("a newer {NAME} wrote it (format {stored_version}; this one reads {})", migrations.len());
            let path = self.path.clone().unwrap_or_default();
            return Err(Error::from_file_operation(
                "use",
                &path,
                format!("{cause}. Upgrade, or pass --no-save. It has not been touched."),
            ));
        }
        if stored_version < migrations.len() {
            // Changing the journal mode fails immediately if another process is changing the mode concurrently.
            let _migration_lock = self.lock_for_migration()?;
            let stored_version = self.run_query(read_schema_version)?;
            if stored_version < migrations.len() {
                self.apply_migrations(stored_version, migrations, prepare)?;
            }
        }
        if self.is_on_network {
            // WAL mode needs shared memory between all clients, whereas the rollback journal needs only locks. WAL is
            // never re-enabled, because the same file is local on the file server.
            self.execute_sql("PRAGMA journal_mode = TRUNCATE")?;
        }
        self.version = Some(migrations.len());
        Ok(())
    }

    fn apply_migrations(
        &self,
        stored_version: usize,
        migrations: &[&str],
        prepare: impl FnOnce(&Database, usize) -> Result<()>,
    ) -> Result<()> {
        if stored_version == 0 {
            self.execute_sql("PRAGMA auto_vacuum = INCREMENTAL")?;
            if !self.is_on_network {
                self.execute_sql("PRAGMA journal_mode = WAL")?;
            }
        }
        prepare(self, stored_version)?;
        self.run_write_transaction(|db| {
            for migration in &migrations[stored_version..] {
                db.execute_batch(migration)?;
            }
            db.pragma_update(None, "user_version", migrations.len() as u32)
        })?;
        if stored_version > 0 {
            // `VACUUM` requires disk space for a copy of the database. Ignore a failure, because the next deletion
            // retries the vacuum.
            let _ = self.vacuum_database();
        }
        Ok(())
    }

    fn lock_for_migration(&self) -> Result<Option<std::fs::File>> {
        let Some(path) = &self.path else { return Ok(None) };
        let build_error = |error| Error::from_file_operation("lock", path, error);
        let lock = file::open_private_file(&path.with_extension("lock")).map_err(build_error)?;
        lock.lock().map_err(build_error)?;
        Ok(Some(lock))
    }

    pub fn get_directory(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }

    pub fn run_query<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        query(&self.connection.lock()).map_err(|error| convert_sqlite_error_to_app_error(error, self.path.as_deref()))
    }

    /// Runs `operation` in an immediate transaction.
    pub fn run_write_transaction<T>(&self, operation: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.run_query(|db| {
            let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
            let result = operation(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    pub fn execute_sql(&self, sql: &str) -> Result<()> {
        self.run_query(|db| db.execute_batch(sql))
    }

    /// Returns the size of the database in bytes, excluding free pages.
    pub fn get_used_bytes(&self) -> Result<u64> {
        self.run_query(|db| {
            Ok((query_pragma(db, "page_count")? - query_pragma(db, "freelist_count")?) * query_pragma(db, "page_size")?)
        })
    }

    /// Repeats the bounded `DELETE` in `sql` until no rows match. Small transactions limit the WAL size, so that
    /// deletion succeeds on a full disk.
    pub fn delete_rows_in_batches(&self, sql: &str, values: &[&dyn rusqlite::ToSql]) -> Result<()> {
        while self.run_write_transaction(|db| db.prepare_cached(sql)?.execute(values))? > 0 {
            self.checkpoint_wal();
        }
        Ok(())
    }

    /// Checkpoints the WAL if it exceeds 100 pages, so that the next write restarts the WAL. Errors are ignored,
    /// because their only effect is a larger WAL.
    pub fn checkpoint_wal(&self) {
        let _ = self.run_query(|db| {
            let wal_page_count: i64 = db.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1))?;
            if wal_page_count > 100 { db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)") } else { Ok(()) }
        });
    }

    /// Returns free pages to the file system and truncates the WAL, which erases all deleted data.
    pub fn vacuum_database(&self) -> Result<()> {
        const INCREMENTAL: u64 = 2;
        if self.run_query(|db| query_pragma(db, "auto_vacuum"))? != INCREMENTAL {
            self.execute_sql("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
        }
        while self.run_query(|db| query_pragma(db, "freelist_count"))? > 0 {
            // `incremental_vacuum` frees one page per fetched row.
            self.run_write_transaction(|db| {
                db.prepare("PRAGMA incremental_vacuum(128)")?
                    .query([])?
                    .mapped(|_| Ok(()))
                    .collect::<rusqlite::Result<()>>()
            })?;
            self.checkpoint_wal();
        }
        self.execute_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let (Some(path), Some(expected_version)) = (&self.path, self.version) else { return };
        let db = self.connection.get_mut();
        let is_wal_large = path.with_extension("db-wal").metadata().is_ok_and(|wal| wal.len() > MAX_WAL_BYTES_AT_CLOSE);
        if is_wal_large && read_schema_version(db) == Ok(expected_version) {
            // Skip the checkpoint if another process holds a lock. The first write to an empty WAL requires an fsync,
            // so perform that write on close instead of at the next startup.
            let _ = db.busy_timeout(Duration::ZERO);
            let _ = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA application_id = 0");
        }
    }
}

fn query_pragma(db: &Connection, name: &str) -> rusqlite::Result<u64> {
    db.pragma_query_value(None, name, |row| row.get::<_, i64>(0)).map(|value| value as u64)
}

fn read_schema_version(db: &Connection) -> rusqlite::Result<usize> {
    query_pragma(db, "user_version").map(|version| version as usize)
}

fn convert_sqlite_error_to_app_error(error: rusqlite::Error, path: Option<&Path>) -> Error {
    let hint = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            "It is damaged and has been left as it is. Move it aside to start afresh; `sqlite3 FILE .recover` may rescue it"
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => "Free some disk space; what was stored is safe",
        Some(ErrorCode::DatabaseBusy) => "Another process has locked the database; close that process",
        _ => "Check that it can be written, or pass --no-save",
    };
    Error::from_file_operation("use", path.unwrap_or(Path::new("the session store")), format!("{error}. {hint}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_and_read_journal_mode(path: &Path, is_on_network: bool) -> (String, i64) {
        let mut database =
            Database::configure_connection(Connection::open(path), Some(path.into()), is_on_network).unwrap();
        database.migrate_schema(&["CREATE TABLE t (a)"], |_, _| Ok(())).unwrap();
        database.execute_sql("INSERT INTO t VALUES (1)").unwrap();
        let row_count = database.run_query(|db| db.query_row("SELECT count(*) FROM t", [], |row| row.get(0))).unwrap();
        (database.run_query(|db| db.pragma_query_value(None, "journal_mode", |row| row.get(0))).unwrap(), row_count)
    }

    #[test]
    fn network_database_never_uses_wal() {
        let directory = tempfile::tempdir().unwrap();
        let moved = directory.path().join("moved.db");
        assert_eq!(open_and_read_journal_mode(&moved, false), ("wal".into(), 1));
        assert_eq!(open_and_read_journal_mode(&moved, true), ("truncate".into(), 2));
        assert_eq!(open_and_read_journal_mode(&moved, false), ("delete".into(), 3));
        let new = directory.path().join("new.db");
        assert_eq!(open_and_read_journal_mode(&new, true), ("truncate".into(), 1));
        assert!(!new.with_extension("db-shm").exists() && !moved.with_extension("db-wal").exists());
    }
}
