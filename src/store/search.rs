//! Full-text search of sessions.
//!
//! The index is updated in batches, between turns and before a search, so that storing a message has low overhead.

use std::sync::atomic::Ordering;

use rusqlite::{Connection, params};

use super::preferences::{load_facts, set_fact};
use super::sessions::SESSION_COLUMNS;
use super::{LogEntry, SessionInfo, Store};
use crate::context::{Result, Role, text};

/// The number of entries per index update. A process updates the index after storing an entry whose ID is a multiple of
/// `INDEX_BATCH_SIZE`.
const INDEX_BATCH_SIZE: i64 = 256;
const MAX_INDEXED_BYTES_PER_MESSAGE: usize = 64 << 10;

/// A session that matches a search.
pub struct SearchHit {
    pub session: SessionInfo,
    /// An excerpt of the newest matching message.
    pub excerpt: String,
}

/// Returns the text and tool call summaries of a user or assistant message in `body`. Tool output is not indexed.
fn extract_searchable_text(body: &str) -> Option<String> {
    let Ok(LogEntry::Message(message)) = serde_json::from_str(body) else { return None };
    if !matches!(message.role, Role::User | Role::Assistant) {
        return None;
    }
    let mut content = message.content;
    for call in &message.calls {
        content += &format!("\n{}", call.summarize_arguments());
    }
    content.truncate(content.floor_char_boundary(MAX_INDEXED_BYTES_PER_MESSAGE));
    Some(content)
}

/// Returns the IDs of the last indexed entry and of the last stored entry.
fn read_index_progress(db: &Connection) -> rusqlite::Result<(i64, i64)> {
    let last_indexed_id = load_facts(db, "indexed", b"")?.pop().and_then(|id| id.parse().ok()).unwrap_or(0);
    Ok((last_indexed_id, db.query_row("SELECT coalesce(max(id), 0) FROM entries", [], |row| row.get(0))?))
}

/// Lowers the last indexed ID after a deletion, because SQLite reuses the IDs of deleted trailing rows.
pub(super) fn clamp_index_progress(db: &Connection) -> rusqlite::Result<()> {
    let (last_indexed_id, last_entry_id) = read_index_progress(db)?;
    set_fact(db, "indexed", b"", Some(&last_indexed_id.min(last_entry_id).to_string()))
}

impl Store {
    pub(super) fn record_new_entry(&self, id: i64) {
        if id % INDEX_BATCH_SIZE == 0 {
            self.0.has_batch_to_index.store(true, Ordering::Relaxed);
        }
    }

    pub fn update_index_if_due(&self) -> Result<()> {
        if self.0.has_batch_to_index.swap(false, Ordering::Relaxed) { self.update_index() } else { Ok(()) }
    }

    fn update_index(&self) -> Result<()> {
        if !self.is_persistent()
            || self
                .run_query(read_index_progress)
                .map(|(last_indexed_id, last_entry_id)| last_entry_id <= last_indexed_id)?
        {
            return Ok(());
        }
        self.run_write_transaction(|db| {
            let (last_indexed_id, last_entry_id) = read_index_progress(db)?;
            let mut insert = db.prepare("INSERT INTO words (rowid, text) VALUES (?, ?)")?;
            let mut query = db.prepare("SELECT id, body FROM entries WHERE id > ?")?;
            let mut rows = query.query([last_indexed_id])?;
            while let Some(row) = rows.next()? {
                if let Some(content) = extract_searchable_text(row.get_ref(1)?.as_str()?) {
                    insert.execute(params![row.get::<_, i64>(0)?, content])?;
                }
            }
            set_fact(db, "indexed", b"", Some(&last_entry_id.to_string()))
        })
    }

    /// Returns up to `limit` sessions, newest first, with a message that matches every word of `query` as a prefix.
    pub fn search_sessions(&self, query: &str, limit: usize) -> Result<Vec<SearchHit>> {
        self.update_index()?;
        // Quote each term to prevent parsing as FTS5 query syntax.
        let terms: Vec<_> =
            query.split_whitespace().map(|term| format!("\"{}\"*", term.replace('"', "\"\""))).collect();
        let first_term = query.split_whitespace().next().unwrap_or_default().to_lowercase();
        self.run_query(|db| {
            let mut match_query = db.prepare(
                "SELECT entries.id, session FROM words JOIN entries ON entries.id = words.rowid
                 WHERE words MATCH ? ORDER BY words.rowid DESC",
            )?;
            let mut detail_query = db.prepare(&format!(
                "SELECT {SESSION_COLUMNS}, body FROM entries JOIN sessions ON sessions.id = session
                 WHERE entries.id = ?"
            ))?;
            let mut rows = match_query.query([terms.join(" ")])?;
            let mut hits = Vec::<SearchHit>::new();
            while hits.len() < limit
                && let Some(row) = rows.next()?
            {
                let session = row.get_ref(1)?.as_str()?;
                if hits.iter().all(|hit| hit.session.id != session) {
                    hits.push(detail_query.query_row([row.get::<_, i64>(0)?], |row| {
                        let content = extract_searchable_text(row.get_ref("body")?.as_str()?).unwrap_or_default();
                        Ok(SearchHit {
                            session: SessionInfo::from_row(row)?,
                            excerpt: build_excerpt(&content, &first_term),
                        })
                    })?);
                }
            }
            Ok(hits)
        })
    }
}

fn build_excerpt(content: &str, term: &str) -> String {
    let line = content.lines().find(|line| line.to_lowercase().contains(term)).unwrap_or(content);
    let start = line.floor_char_boundary(line.to_lowercase().find(term).unwrap_or(0).saturating_sub(40));
    format!("{}{}", if start > 0 { "…" } else { "" }, text::truncate_line(&line[start..], 100))
}
