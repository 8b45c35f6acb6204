//! The schema of the session database and its migrations. A released migration never changes.

use super::checkpoints::{self, CheckpointStore};
use super::database::Database;
use super::delete;
use crate::context::Result;

/// `MIGRATIONS[n]` converts version `n` to `n + 1`.
const MIGRATIONS: [&str; 3] = [VERSION_1, VERSION_2, VERSION_3];

const VERSION_1: &str = "
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY, folder BLOB NOT NULL, origin TEXT NOT NULL, title TEXT NOT NULL,
        provider TEXT NOT NULL, model TEXT NOT NULL, usage TEXT NOT NULL, updated INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY, session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        seq INTEGER NOT NULL, time INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (session, seq)
    );
    CREATE TABLE backups (
        id INTEGER PRIMARY KEY, session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        seq INTEGER NOT NULL, path BLOB NOT NULL, mode INTEGER NOT NULL, after TEXT, before BLOB
    );
    CREATE INDEX backups_by_session ON backups (session, seq);
    CREATE VIRTUAL TABLE words USING fts5 (text, content = '', contentless_delete = 1);
    CREATE TABLE facts (
        kind TEXT NOT NULL, key BLOB NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key, value)
    ) WITHOUT ROWID;
    CREATE TABLE history (id INTEGER PRIMARY KEY, line TEXT NOT NULL);
    CREATE TABLE job_runs (
        id INTEGER PRIMARY KEY, project BLOB NOT NULL, job TEXT NOT NULL, due INTEGER NOT NULL,
        started INTEGER NOT NULL, ended INTEGER, session TEXT, outcome TEXT, detail TEXT, cost REAL
    );
    CREATE INDEX job_runs_by_job ON job_runs (project, job, id);
";

const VERSION_2: &str = "
    ALTER TABLE sessions ADD COLUMN address TEXT;
    ALTER TABLE sessions ADD COLUMN effort TEXT;
    ALTER TABLE sessions ADD COLUMN level TEXT;
    ALTER TABLE history ADD COLUMN session TEXT;
    DROP TABLE backups;
";

/// Format 3 changes only the checkpoint database, whose conversion needs the sessions' directories.
const VERSION_3: &str = "";

pub(super) fn migrate_schema(sessions: &mut Database) -> Result<()> {
    sessions.migrate_schema(&MIGRATIONS, |sessions, stored_version| {
        if let Some(directory) = sessions.get_directory() {
            delete::allocate_reserve_file(directory);
        }
        if stored_version == 1 {
            CheckpointStore::open(sessions.get_directory())?.import_backups(sessions)?;
        }
        let has_checkpoints = |directory| checkpoints::get_database_path(directory).exists();
        if stored_version > 0 && sessions.get_directory().is_some_and(has_checkpoints) {
            // An unusable checkpoint database must not prevent opening sessions. Absolute paths remain valid.
            let _ = CheckpointStore::open(sessions.get_directory()).and_then(|db| db.make_paths_relative(sessions));
        }
        Ok(())
    })
}
