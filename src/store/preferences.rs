//! Key-value data that persists across sessions: project trust, saved rules, cached model lists and input history.

use std::path::Path;

use rusqlite::{Connection, params};

use super::{Redacted, Store, encode_path};
use crate::context::Result;

const MAX_HISTORY_LINES: i64 = 2000;

/// Loads all values stored under `kind` and `key` in the `facts` table.
pub(super) fn load_facts(db: &Connection, kind: &str, key: &[u8]) -> rusqlite::Result<Vec<String>> {
    let mut query = db.prepare_cached("SELECT value FROM facts WHERE kind = ? AND key = ?")?;
    query.query_map(params![kind, key], |row| row.get(0))?.collect()
}

/// Replaces all values under `kind` and `key` with `value`, or deletes those values if `value` is `None`.
pub(super) fn set_fact(db: &Connection, kind: &str, key: &[u8], value: Option<&str>) -> rusqlite::Result<()> {
    db.execute("DELETE FROM facts WHERE kind = ? AND key = ?", params![kind, key])?;
    value.map_or(Ok(()), |value| add_fact(db, kind, key, value))
}

pub(super) fn add_fact(db: &Connection, kind: &str, key: &[u8], value: &str) -> rusqlite::Result<()> {
    db.execute("INSERT OR IGNORE INTO facts VALUES (?, ?, ?)", params![kind, key, value])?;
    Ok(())
}

impl Store {
    pub fn is_trusted(&self, project: &Path, digest: &str) -> Result<bool> {
        Ok(self
            .run_query(|db| load_facts(db, "trust", encode_path(project)))?
            .iter()
            .any(|stored_digest| stored_digest == digest))
    }

    pub fn trust_project(&self, project: &Path, digest: &str) -> Result<()> {
        self.run_write_transaction(|db| set_fact(db, "trust", encode_path(project), Some(digest)))
    }

    pub fn set_trusted_guard_hook(&self, project: &Path, hook: Option<&str>) -> Result<()> {
        self.run_write_transaction(|db| set_fact(db, "guard", encode_path(project), hook))
    }

    /// Revokes trust in `project` and retains its saved rules.
    pub fn revoke_trust(&self, project: &Path) -> Result<()> {
        self.run_write_transaction(|db| {
            set_fact(db, "trust", encode_path(project), None)?;
            set_fact(db, "guard", encode_path(project), None)
        })
    }

    /// Returns whether `project` has a trust record, regardless of its digest.
    pub fn has_trust_record(&self, project: &Path) -> Result<bool> {
        Ok(!self.run_query(|db| load_facts(db, "trust", encode_path(project)))?.is_empty())
    }

    /// Loads the guard hook recorded when `project` was last trusted.
    pub fn load_trusted_guard_hook(&self, project: &Path) -> Result<Option<String>> {
        Ok(self.run_query(|db| load_facts(db, "guard", encode_path(project)))?.pop())
    }

    /// Revokes trust in `project` and deletes its saved rules.
    pub fn revoke_trust_and_rules(&self, project: &Path) -> Result<()> {
        self.run_write_transaction(|db| {
            for kind in ["trust", "guard", "rule", "deny"] {
                set_fact(db, kind, encode_path(project), None)?;
            }
            Ok(())
        })
    }

    /// Loads the `deny` rules recorded when the settings of `project` were last read.
    pub fn load_last_deny_rules(&self, project: &Path) -> Result<Vec<String>> {
        let json = self.run_query(|db| load_facts(db, "deny", encode_path(project)))?.pop();
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
    }

    pub fn set_last_deny_rules(&self, project: &Path, rules: &[String]) -> Result<()> {
        let json = if rules.is_empty() { None } else { Some(serde_json::Value::from(rules).to_string()) };
        self.run_write_transaction(|db| set_fact(db, "deny", encode_path(project), json.as_deref()))
    }

    pub fn remove_rule(&self, project: &Path, rule: &str) -> Result<()> {
        self.run_write_transaction(|db| {
            let delete_sql = "DELETE FROM facts WHERE kind = 'rule' AND key = ? AND value = ?";
            db.execute(delete_sql, params![encode_path(project), rule])?;
            Ok(())
        })
    }

    pub fn load_rules(&self, project: &Path) -> Result<Vec<String>> {
        self.run_query(|db| load_facts(db, "rule", encode_path(project)))
    }

    pub fn save_rules(&self, project: &Path, rules: &[String]) -> Result<()> {
        self.run_write_transaction(|db| {
            for rule in rules {
                add_fact(db, "rule", encode_path(project), rule)?;
            }
            Ok(())
        })
    }

    pub fn get_cached_value(&self, key: &str) -> Result<Option<String>> {
        Ok(self.run_query(|db| load_facts(db, "cache", key.as_bytes()))?.pop())
    }

    pub fn set_cached_value(&self, key: &str, value: &str) -> Result<()> {
        self.run_write_transaction(|db| set_fact(db, "cache", key.as_bytes(), Some(value)))
    }

    /// Loads the prompt input history, oldest first.
    pub fn load_history(&self) -> Result<Vec<String>> {
        self.run_query(|db| {
            db.prepare("SELECT line FROM history ORDER BY id")?.query_map([], |row| row.get(0))?.collect()
        })
    }

    /// Appends `line` to the input history. The history entry is deleted with the `session` in which `line` was last
    /// entered.
    pub fn add_history_entry(&self, session: &str, line: &Redacted<String>) -> Result<()> {
        let line = line.as_str();
        self.run_write_transaction(|db| {
            db.execute("DELETE FROM history WHERE line = ?", [line])?;
            let id = db.prepare("INSERT INTO history (session, line) VALUES (?, ?)")?.insert([session, line])?;
            db.execute("DELETE FROM history WHERE id <= ?", [id - MAX_HISTORY_LINES])?;
            Ok(())
        })
    }
}
