//! Per-session data outside the log: the unsent draft, the latest turn's failure, the additional workspace
//! directories and the temporary files.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::preferences::{load_facts, set_fact};
use super::{Store, encode_json};
use crate::context::{Error, Result};

/// Precedes the session ID in the key of a terminal's draft until the session has a message, to distinguish the draft
/// from a page's.
pub const TERMINAL_DRAFT_PREFIX: &str = "terminal-";
const TURN_FAILURE_KIND: &str = "turn failure";
const TEMPORARY_FILES_KIND: &str = "temporary files";
const DRAFT_KIND: &str = "draft";
const ADDITIONAL_DIRECTORIES_KIND: &str = "additional folders";

/// An unsent message and its working directory. The directory is stored here because the session row does not exist
/// before the first message.
#[derive(Serialize, Deserialize)]
struct StoredDraft {
    #[serde(rename = "folder")]
    directory: String,
    text: String,
}

/// The error of a live session's latest turn.
#[derive(Serialize, Deserialize)]
pub struct TurnFailure {
    /// A turn that starts at or after this sequence number supersedes the failure.
    pub next_seq: i64,
    pub error: Error,
}

/// Deletes the draft, turn failure, additional directories and list of temporary files of `session`.
pub(super) fn delete_session_extras(db: &Connection, session: &str) -> rusqlite::Result<()> {
    set_fact(db, DRAFT_KIND, session.as_bytes(), None)?;
    set_fact(db, TURN_FAILURE_KIND, session.as_bytes(), None)?;
    set_fact(db, TEMPORARY_FILES_KIND, session.as_bytes(), None)?;
    set_fact(db, ADDITIONAL_DIRECTORIES_KIND, session.as_bytes(), None)
}

impl Store {
    /// Loads the temporary files that `session` created, each with the time of its last claim.
    pub fn load_temporary_files(&self, session: &str) -> Result<Vec<(PathBuf, SystemTime)>> {
        let stored = self.run_query(|db| load_facts(db, TEMPORARY_FILES_KIND, session.as_bytes()))?.pop();
        Ok(stored.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
    }

    /// Replaces the temporary files of `session`. Paths that are not UTF-8 are omitted.
    pub fn save_temporary_files(&self, session: &str, files: &[(PathBuf, SystemTime)]) -> Result<()> {
        let files: Vec<_> = files.iter().filter(|(path, _)| path.to_str().is_some()).collect();
        self.run_write_transaction(|db| {
            let json = if files.is_empty() { None } else { Some(encode_json(&files)?) };
            set_fact(db, TEMPORARY_FILES_KIND, session.as_bytes(), json.as_deref())
        })
    }

    /// Loads the unsent draft of `session`, or an empty string.
    pub fn load_draft(&self, session: &str) -> Result<String> {
        let stored = self.run_query(|db| load_facts(db, DRAFT_KIND, session.as_bytes()))?.pop().unwrap_or_default();
        Ok(serde_json::from_str::<StoredDraft>(&stored).map(|draft| draft.text).unwrap_or_default())
    }

    pub fn set_draft(&self, session: &str, directory: &Path, text: &str) -> Result<()> {
        let draft = StoredDraft { directory: directory.to_string_lossy().into(), text: text.into() };
        // Without `secure_delete`, earlier drafts would remain in free pages after the session is deleted.
        self.run_query(|db| db.execute_batch("PRAGMA secure_delete = ON"))?;
        self.run_write_transaction(|db| {
            let json = if text.is_empty() { None } else { Some(encode_json(&draft)?) };
            set_fact(db, DRAFT_KIND, session.as_bytes(), json.as_deref())
        })
    }

    /// Returns the IDs of the sessions in `directory` that have a draft but no message.
    pub fn list_draft_only_sessions(&self, directory: &Path) -> Result<Vec<String>> {
        const QUERY: &str = "SELECT CAST(key AS TEXT) AS session FROM facts WHERE kind = ?
                             AND value ->> 'folder' = ? AND session NOT IN (SELECT id FROM sessions)";
        let directory = directory.to_string_lossy();
        self.run_query(|db| db.prepare(QUERY)?.query_map([DRAFT_KIND, &directory], |row| row.get(0))?.collect())
    }

    pub fn load_turn_failure(&self, session: &str) -> Result<Option<TurnFailure>> {
        let stored = self.run_query(|db| load_facts(db, TURN_FAILURE_KIND, session.as_bytes()))?.pop();
        Ok(stored.and_then(|json| serde_json::from_str(&json).ok()))
    }

    pub fn set_turn_failure(&self, session: &str, failure: Option<&TurnFailure>) -> Result<()> {
        self.run_write_transaction(|db| {
            set_fact(db, TURN_FAILURE_KIND, session.as_bytes(), failure.map(encode_json).transpose()?.as_deref())
        })
    }

    /// Loads the additional directories that an editor last set for `session`, in order.
    pub fn load_additional_directories(&self, session: &str) -> Result<Vec<String>> {
        let stored = self
            .run_query(|db| load_facts(db, ADDITIONAL_DIRECTORIES_KIND, session.as_bytes()))?
            .pop()
            .unwrap_or_default();
        Ok(serde_json::from_str(&stored).unwrap_or_default())
    }

    pub fn set_additional_directories(&self, session: &str, directories: &[PathBuf]) -> Result<()> {
        let directories: Vec<_> = directories.iter().map(|directory| directory.to_string_lossy()).collect();
        if self.load_additional_directories(session)? == directories {
            return Ok(());
        }
        self.run_write_transaction(|db| {
            set_fact(db, ADDITIONAL_DIRECTORIES_KIND, session.as_bytes(), Some(&encode_json(&directories)?))
        })
    }
}
