//! A session's file changes, grouped into steps: one step per edit, command or rewind that changed a file.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use super::{CheckpointStore, NodeChange};
use crate::context::Result;
use crate::store::{decode_path, encode_json, encode_path};

/// A group of changes made by one operation.
#[derive(Clone, Debug)]
pub struct CheckpointStep {
    pub id: i64,
    /// The sequence number of the session's next log entry when the step was recorded. The step belongs to the last
    /// turn that started before `seq`.
    pub seq: i64,
    pub kind: StepKind,
}

/// The origin of a step. The JSON form is persisted: add variants, but never rename or remove serialized names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// The exact writes of an editing tool.
    Edit,
    /// The difference between the snapshots before and after a command, which may include concurrent edits by the user.
    Command,
    /// The changes between the snapshots before and after a command that the sandbox recorded as the command's writes.
    #[serde(rename = "seen_writes")]
    ObservedWrites,
    /// Changes by either the model or the user. `during` describes the interval, such as "while task 1 ran".
    #[serde(rename = "unsure")]
    Uncertain { during: String },
    /// Git refs were updated by an unknown author. Only format 2 wrote this kind.
    Refs(Vec<MovedRef>),
    /// The git state changed. The step has no file changes. A turn's first step has `HEAD` with equal values, to record
    /// the branch. `during` is set as for `Uncertain` if the user may have made the changes.
    Git { moves: Vec<MovedRef>, during: Option<String> },
    /// An activity whose changes were not captured.
    #[serde(rename = "unwatched")]
    Untracked {
        #[serde(rename = "what")]
        activity_name: String,
        #[serde(rename = "why")]
        reason: String,
    },
    /// The step's changes were deleted to enforce the store's size limit.
    Expired,
    /// The changes made by a rewind.
    Rewind(Rewind),
}

/// A change to one part of the git state. The value of a ref is an object ID, or `ref: ` followed by a ref name. The
/// value of a file, such as the index, is a [`super::ContentHash::to_reference`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MovedRef {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// The data that `/redo` needs to revert an `/undo` or `/rewind`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rewind {
    /// The sequence number of the first undone turn.
    pub from: i64,
    /// The sequence number of the preceding turn, or of the start of the conversation.
    pub base: i64,
    /// `/redo` reverts the rewind with the highest rank first.
    pub rank: i64,
    /// The changes that the rewind made to the git state.
    #[serde(default)]
    pub git: Vec<MovedRef>,
    /// The path that the rewind is restricted to. Such a rewind marks no step as undone.
    #[serde(default)]
    pub path: Option<String>,
    /// Whether a rewind with a `path` has been applied.
    #[serde(default)]
    pub is_complete: bool,
}

impl ToSql for StepKind {
    fn to_sql(&self, output: Assign) -> rusqlite::Result<()> {
        encode_json(self)?.to_sql(output)
    }
}

impl FromSql for StepKind {
    fn column_result(value: ValueRef) -> FromSqlResult<StepKind> {
        serde_json::from_str(value.as_str()?).map_err(|error| FromSqlError::Other(error.into()))
    }
}

fn parse_step_row(row: &Row) -> rusqlite::Result<CheckpointStep> {
    Ok(CheckpointStep { id: row.get(0)?, seq: row.get(1)?, kind: row.get(2)? })
}

fn query_step_root(db: &Connection, step_id: i64) -> rusqlite::Result<PathBuf> {
    let root = db.prepare_cached("SELECT root FROM steps WHERE id = ?")?.query_row([step_id], |row| row.get(0));
    Ok(decode_path(root.optional()?.unwrap_or_default()))
}

impl CheckpointStore {
    pub(super) fn insert_step(
        &self,
        db: &Connection,
        session: &str,
        seq: i64,
        kind: &StepKind,
    ) -> rusqlite::Result<i64> {
        let mut insert = db.prepare_cached("INSERT INTO steps (session, seq, kind, root) VALUES (?, ?, ?, ?)")?;
        insert.insert(params![session, seq, kind, encode_path(&self.root)])
    }

    pub(super) fn insert_changes(&self, db: &Connection, step_id: i64, changes: &[NodeChange]) -> rusqlite::Result<()> {
        // A retried rewind adds changes to a step that may have been recorded in another root.
        let root = self.resolve_root(query_step_root(db, step_id)?);
        let mut insert = db.prepare_cached("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?)")?;
        for NodeChange { path, before, after, affects_hard_links } in changes {
            let path = path.strip_prefix(&root).unwrap_or(path);
            insert.execute(params![step_id, encode_path(path), before, after, affects_hard_links])?;
        }
        Ok(())
    }

    pub fn add_step(&self, session: &str, seq: i64, kind: &StepKind) -> Result<i64> {
        self.database.run_write_transaction(|db| self.insert_step(db, session, seq, kind))
    }

    /// Adds `changes` to the step. For changes not yet applied, `tag` identifies their temporary files.
    pub fn add_changes(&self, step_id: i64, changes: &[NodeChange], tag: Option<&str>) -> Result<()> {
        self.database.run_write_transaction(|db| {
            db.prepare_cached("UPDATE steps SET tag = ? WHERE id = ?")?.execute(params![tag, step_id])?;
            self.insert_changes(db, step_id, changes)
        })
    }

    /// Returns the steps of `session` that have not been undone, oldest first.
    pub fn list_steps(&self, session: &str) -> Result<Vec<CheckpointStep>> {
        let sql = "SELECT id, seq, kind FROM steps WHERE session = ? AND undone_by IS NULL ORDER BY id";
        self.database.run_query(|db| db.prepare_cached(sql)?.query_map([session], parse_step_row)?.collect())
    }

    /// Returns whether `session` has a step other than a rewind, undone or not, with a sequence number in `seqs`.
    pub fn has_steps_in_range(&self, session: &str, seqs: &RangeInclusive<i64>) -> Result<bool> {
        let sql = r#"SELECT 1 FROM steps WHERE session = ? AND seq BETWEEN ? AND ? AND kind NOT LIKE '{"rewind"%'"#;
        self.database.run_query(|db| db.prepare_cached(sql)?.exists(params![session, seqs.start(), seqs.end()]))
    }

    /// Returns the steps of sessions other than `session` with an ID of at least `first_step_id`, oldest first.
    pub fn list_steps_of_other_sessions(&self, session: &str, first_step_id: i64) -> Result<Vec<CheckpointStep>> {
        let sql = "SELECT id, seq, kind FROM steps WHERE id >= ? AND session != ? ORDER BY id";
        self.database.run_query(|db| {
            db.prepare_cached(sql)?.query_map(params![first_step_id, session], parse_step_row)?.collect()
        })
    }

    pub fn find_step_by_tag(&self, tag: &str) -> Result<Option<CheckpointStep>> {
        self.database.run_query(|db| {
            db.query_row("SELECT id, seq, kind FROM steps WHERE tag = ?", [tag], parse_step_row).optional()
        })
    }

    /// Returns the changes of `step_id`, oldest first. In a copied or renamed workspace, the paths are in that
    /// workspace.
    pub fn list_changes(&self, step_id: i64) -> Result<Vec<NodeChange>> {
        let recorded_root = self.database.run_query(|db| query_step_root(db, step_id))?;
        self.list_changes_in_root(step_id, &self.resolve_root(recorded_root))
    }

    /// Returns the changes of `step_id` with the paths at which they were made, for crash recovery from any workspace.
    pub fn list_changes_as_recorded(&self, step_id: i64) -> Result<Vec<NodeChange>> {
        self.list_changes_in_root(step_id, &self.database.run_query(|db| query_step_root(db, step_id))?)
    }

    fn list_changes_in_root(&self, step_id: i64, root: &Path) -> Result<Vec<NodeChange>> {
        let sql = "SELECT path, before, after, shared_with_links FROM changes WHERE step = ? ORDER BY id";
        let parse_row = |row: &Row| {
            Ok(NodeChange {
                path: root.join(decode_path(row.get(0)?)),
                before: row.get(1)?,
                after: row.get(2)?,
                affects_hard_links: row.get(3)?,
            })
        };
        self.database.run_query(|db| db.prepare_cached(sql)?.query_map([step_id], parse_row)?.collect())
    }

    pub fn set_step_kind(&self, step_id: i64, kind: &StepKind) -> Result<()> {
        self.database
            .run_write_transaction(|db| db.execute("UPDATE steps SET kind = ? WHERE id = ?", params![kind, step_id]))?;
        Ok(())
    }

    pub fn mark_steps_undone(&self, steps: &[CheckpointStep], rewind_step_id: i64) -> Result<()> {
        self.database.run_write_transaction(|db| {
            let mut update = db.prepare("UPDATE steps SET undone_by = ? WHERE id = ?")?;
            for step in steps {
                update.execute([rewind_step_id, step.id])?;
            }
            Ok(())
        })
    }

    /// Deletes step `step_id`, a failed edit or a reverted rewind, and reactivates the steps that it marked as undone.
    pub fn remove_step(&self, step_id: i64) -> Result<()> {
        self.database.run_write_transaction(|db| {
            db.execute(
                "UPDATE steps SET undone_by = NULL
                 WHERE undone_by = ?1 AND session = (SELECT session FROM steps WHERE id = ?1)",
                [step_id],
            )?;
            db.execute("DELETE FROM steps WHERE id = ?", [step_id])?;
            Ok(())
        })
    }

    /// Copies `steps` to `session`. The copies reference the same contents.
    pub fn copy_steps(&self, steps: &[CheckpointStep], session: &str) -> Result<()> {
        self.database.run_write_transaction(|db| {
            let mut copy_step = db.prepare(
                "INSERT INTO steps (session, seq, kind, root) SELECT ?, seq, kind, root FROM steps WHERE id = ?",
            )?;
            let mut copy_changes = db.prepare(
                "INSERT INTO changes
                 SELECT NULL, ?, path, before, after, shared_with_links FROM changes WHERE step = ? ORDER BY id",
            )?;
            for step in steps {
                copy_changes.execute([copy_step.insert(params![session, step.id])?, step.id])?;
            }
            Ok(())
        })
    }
}
