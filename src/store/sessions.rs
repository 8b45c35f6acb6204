//! The `sessions` table.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, Row, params};

use super::{Store, decode_path, encode_json, encode_path};
use crate::NAME;
use crate::config::settings::Effort;
use crate::context::{Error, Level, Result, Usage};

/// The front end that started a session, which determines the session lists that include the session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionOrigin {
    /// A REPL, an editor or the web page.
    #[default]
    Interactive,
    /// A non-interactive session started with `-p` or piped input.
    Script,
    Job,
    SubAgent,
}

impl SessionOrigin {
    pub const ALL: [SessionOrigin; 4] =
        [SessionOrigin::Interactive, SessionOrigin::Script, SessionOrigin::Job, SessionOrigin::SubAgent];

    pub fn as_str(self) -> &'static str {
        match self {
            SessionOrigin::Interactive => "person",
            SessionOrigin::Script => "script",
            SessionOrigin::Job => "job",
            SessionOrigin::SubAgent => "agent",
        }
    }
}

/// A row of the `sessions` table: the metadata available without reading the log.
#[derive(Clone, Debug, Default)]
pub struct SessionInfo {
    pub id: String,
    pub directory: PathBuf,
    pub origin: SessionOrigin,
    /// The session's name or the start of its first message. Untrusted text.
    pub title: String,
    pub provider: String,
    pub model: String,
    /// A digest of the `--base-url` value, if any. The URL is not stored, because it may contain a password.
    pub address: Option<String>,
    pub effort: Option<Effort>,
    /// The permission level, stored with the first entry and afterwards changed only by [`Store::set_level`]. `None` in
    /// format 1.
    pub level: Option<Level>,
    pub usage: Usage,
    /// The time of the last update, in Unix milliseconds.
    pub updated_ms: i64,
}

pub(super) const SESSION_COLUMNS: &str =
    "sessions.id, folder, origin, title, provider, model, usage, updated, address, effort, level";

impl SessionInfo {
    pub fn new(directory: &Path, origin: SessionOrigin) -> SessionInfo {
        SessionInfo {
            id: crate::os::generate_random_hex(6),
            directory: directory.into(),
            origin,
            ..SessionInfo::default()
        }
    }

    /// Formats `updated_ms` as local time, to the minute.
    pub fn format_updated_time(&self) -> String {
        crate::os::clock::format_local_time(self.updated_ms)
    }

    pub(super) fn from_row(row: &Row) -> rusqlite::Result<SessionInfo> {
        let origin = row.get_ref(2)?.as_str()?;
        let level = row.get_ref(10)?.as_str_or_null()?;
        Ok(SessionInfo {
            id: row.get(0)?,
            directory: decode_path(row.get(1)?),
            origin: SessionOrigin::ALL.into_iter().find(|candidate| candidate.as_str() == origin).unwrap_or_default(),
            title: row.get(3)?,
            provider: row.get(4)?,
            model: row.get(5)?,
            usage: serde_json::from_str(row.get_ref(6)?.as_str()?).unwrap_or_default(),
            updated_ms: row.get(7)?,
            address: row.get(8)?,
            effort: row.get_ref(9)?.as_str_or_null()?.and_then(|name| name.parse().ok()),
            level: Level::ALL.into_iter().find(|candidate| Some(candidate.name()) == level),
        })
    }

    pub(super) fn save_row(&self, db: &Connection) -> rusqlite::Result<()> {
        let SessionInfo { id, directory, origin, title, provider, model, address, effort, level, usage, updated_ms } =
            self;
        let usage = encode_json(usage)?;
        let mut upsert = db.prepare_cached(
            "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) ON CONFLICT DO UPDATE
             SET folder = ?2, origin = ?3, title = ?4, provider = ?5, model = ?6, usage = ?7, updated = ?8,
                 address = ?9, effort = ?10, level = coalesce(level, ?11)",
        )?;
        let directory = encode_path(directory);
        let effort = effort.map(Effort::name);
        let level = level.map(Level::name);
        upsert.execute(params![
            id,
            directory,
            origin.as_str(),
            title,
            provider,
            model,
            usage,
            updated_ms,
            address,
            effort,
            level
        ])?;
        Ok(())
    }
}

impl Store {
    /// Returns up to `limit` sessions with one of `origins`, newest first, restricted to `directory` if given.
    pub fn list_sessions(
        &self,
        directory: Option<&Path>,
        origins: &[SessionOrigin],
        limit: u32,
    ) -> Result<Vec<SessionInfo>> {
        let origins = origins.iter().map(|origin| origin.as_str()).collect::<Vec<_>>().join(" ");
        let sql = format!(
            "SELECT {SESSION_COLUMNS} FROM sessions WHERE (?1 IS NULL OR folder = ?1) AND instr(?2, origin)
             ORDER BY updated DESC LIMIT ?3"
        );
        let values = params![directory.map(encode_path), origins, limit];
        self.run_query(|db| db.prepare(&sql)?.query_map(values, SessionInfo::from_row)?.collect())
    }

    /// Finds the session whose ID starts with `key`, or else whose title equals `key`.
    pub fn find_session(&self, key: &str) -> Result<SessionInfo> {
        let query = |condition: &str| -> Result<Vec<SessionInfo>> {
            let sql = format!("SELECT {SESSION_COLUMNS} FROM sessions WHERE {condition} LIMIT 5");
            self.run_query(|db| db.prepare(&sql)?.query_map([key], SessionInfo::from_row)?.collect())
        };
        let mut matches = query("?1 != '' AND id >= lower(?1) AND id < lower(?1) || '~'")?;
        if matches.is_empty() {
            matches = query("title = ?1")?;
        }
        match matches.len() {
            0 => Err(Error::usage(format!("there is no session `{key}`; `{NAME} sessions --all` lists them"))),
            1 => Ok(matches.remove(0)),
            _ => {
                let ids: Vec<_> = matches.iter().map(|info| info.id.as_str()).collect();
                Err(Error::usage(format!("`{key}` matches several sessions ({}); give more of the id", ids.join(", "))))
            }
        }
    }

    /// Sets the permission `level` of session `id`. Has no effect if the session is not stored yet.
    pub fn set_permission_level(&self, id: &str, level: Level) -> Result<()> {
        self.run_write_transaction(|db| db.execute("UPDATE sessions SET level = ? WHERE id = ?", [level.name(), id]))?;
        Ok(())
    }
}
