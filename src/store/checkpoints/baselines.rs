//! Stored baselines: the state of each workspace at its last snapshot. A command's changes are computed against the
//! baseline, which also lets the next run skip unchanged files.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::types::FromSqlError;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::node::take_bytes;
use super::{CheckpointStore, Node, NodeChange, StepKind};
use crate::context::{Result, text};
use crate::store::{NamedLock, decode_path, encode_json, encode_path, get_unix_millis};

/// The state of one directory entry at the last snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileState {
    pub node: Node,
    /// The entry's fingerprint; an unchanged value implies an unchanged `node`. Zero means unknown.
    pub fingerprint: u64,
    /// A fingerprint that detects the same changes as `fingerprint`, except mode changes.
    pub content_fingerprint: u64,
    /// The file size in bytes if its content is stored, otherwise zero.
    pub size: u32,
    /// The inode number of a file with multiple hard links, which can be modified through another path.
    pub shared_inode: Option<NonZeroU64>,
}

/// The entries of one directory, by name.
pub type DirectoryEntries = BTreeMap<OsString, FileState>;

/// The session and sequence number to which changes are attributed while an activity runs. Stored for crash recovery.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeOwner {
    pub session: String,
    pub seq: i64,
    /// The lowest ID of a step that any session recorded after the snapshot.
    #[serde(default)]
    pub first_step_id: Option<i64>,
    /// The git state at the snapshot, as content references.
    #[serde(default)]
    pub git_state: BTreeMap<String, String>,
}

/// An exclusive lock on one stored baseline. Each process in a workspace has a separate slot.
pub struct BaselineSlot {
    name: String,
    root: PathBuf,
    _lock: NamedLock,
    /// The owner of unrecorded changes, set if the previous lock holder exited while an activity was running.
    pub owner: Option<ChangeOwner>,
    /// The time of the last save, in Unix milliseconds.
    pub last_used_ms: i64,
}

fn encode_entries(entries: &DirectoryEntries) -> Vec<u8> {
    let mut output = Vec::with_capacity(entries.len() * 80);
    for (name, state) in entries {
        output.extend((name.len() as u16).to_le_bytes());
        output.extend(name.as_bytes());
        state.node.encode_node(&mut output);
        output.extend(state.fingerprint.to_le_bytes());
        output.extend(state.content_fingerprint.to_le_bytes());
        output.extend(state.size.to_le_bytes());
        output.extend(state.shared_inode.map_or(0, u64::from).to_le_bytes());
    }
    output
}

fn decode_entry(input: &mut &[u8]) -> Option<(OsString, FileState)> {
    let length = u16::from_le_bytes(take_bytes(input)?);
    let name = OsStr::from_bytes(input.split_off(..usize::from(length))?).into();
    let state = FileState {
        node: Node::decode_node(input)?,
        fingerprint: u64::from_le_bytes(take_bytes(input)?),
        content_fingerprint: u64::from_le_bytes(take_bytes(input)?),
        size: u32::from_le_bytes(take_bytes(input)?),
        shared_inode: NonZeroU64::new(u64::from_le_bytes(take_bytes(input)?)),
    };
    Some((name, state))
}

pub(super) fn decode_entries(row: &Row, column: usize) -> rusqlite::Result<DirectoryEntries> {
    let mut input = row.get_ref(column)?.as_blob()?;
    let mut entries = Vec::new();
    while !input.is_empty() {
        entries.push(decode_entry(&mut input).ok_or(FromSqlError::InvalidType)?);
    }
    Ok(entries.into_iter().collect())
}

/// Returns the name prefix shared by all slots for `roots`.
fn build_slot_prefix(roots: &[PathBuf]) -> String {
    let roots: Vec<_> = roots.iter().map(|root| encode_path(root)).collect();
    format!("baseline-{}-", &text::compute_sha256(&roots.join(&0))[..16])
}

impl CheckpointStore {
    /// Claims the first unlocked slot for `roots`. A new slot is initialized as a copy of the most recently used slot.
    pub fn claim_slot(&self, roots: &[PathBuf]) -> Result<BaselineSlot> {
        let prefix = build_slot_prefix(roots);
        let mut index = 0;
        let slot = loop {
            if let Some(slot) = self.try_claim_slot(format!("{prefix}{index}"), &roots[0])? {
                break slot;
            }
            index += 1;
        };
        if slot.last_used_ms == 0 {
            self.database.run_write_transaction(|db| {
                db.execute(
                    "INSERT OR REPLACE INTO folders (baseline, path, items)
                     SELECT ?1, path, items FROM folders WHERE baseline =
                     (SELECT name FROM baselines WHERE name GLOB ?2 || '*' ORDER BY used DESC LIMIT 1)",
                    [&slot.name, &prefix],
                )?;
                db.execute(
                    "INSERT INTO baselines VALUES (?, ?, ?, NULL)",
                    params![slot.name, encode_path(&slot.root), get_unix_millis()],
                )
            })?;
        }
        Ok(slot)
    }

    /// Claims the slots for `roots` whose process terminated while an activity was running.
    pub fn claim_abandoned_slots(&self, roots: &[PathBuf]) -> Result<Vec<BaselineSlot>> {
        let sql = "SELECT name FROM baselines WHERE owner IS NOT NULL AND name GLOB ? || '*'";
        let names: Vec<String> = self.database.run_query(|db| {
            db.prepare_cached(sql)?.query_map([build_slot_prefix(roots)], |row| row.get(0))?.collect()
        })?;
        let mut slots = Vec::new();
        for name in names {
            slots.extend(self.try_claim_slot(name, &roots[0])?);
        }
        Ok(slots)
    }

    fn try_claim_slot(&self, name: String, root: &Path) -> Result<Option<BaselineSlot>> {
        let Some(lock) = self.try_acquire_lock(&name)? else { return Ok(None) };
        let mut slot = BaselineSlot { name, root: root.into(), _lock: lock, owner: None, last_used_ms: 0 };
        self.database.run_query(|db| {
            let mut query = db.prepare_cached("SELECT used, owner FROM baselines WHERE name = ?")?;
            if let Some(row) = query.query([&slot.name])?.next()? {
                slot.last_used_ms = row.get(0)?;
                slot.owner = row.get_ref(1)?.as_str_or_null()?.and_then(|owner| serde_json::from_str(owner).ok());
            }
            Ok(())
        })?;
        Ok(Some(slot))
    }

    pub fn load_baseline(&self, slot: &BaselineSlot) -> Result<Vec<(PathBuf, DirectoryEntries)>> {
        let sql = "SELECT path, items FROM folders WHERE baseline = ?";
        let parse_row = |row: &Row| Ok((decode_path(row.get(0)?), decode_entries(row, 1)?));
        self.database.run_query(|db| db.prepare(sql)?.query_map([&slot.name], parse_row)?.collect())
    }

    /// In one transaction, saves `directories` (a `None` value deletes that directory's row), inserts `steps` for the
    /// slot's current owner and sets the new `owner`.
    pub fn save_baseline(
        &self,
        slot: &mut BaselineSlot,
        directories: &[(&Path, Option<&DirectoryEntries>)],
        steps: &[(StepKind, Vec<NodeChange>)],
        owner: Option<ChangeOwner>,
    ) -> Result<()> {
        if directories.is_empty() && steps.is_empty() && owner == slot.owner {
            return Ok(());
        }
        self.database.run_write_transaction(|db| {
            for (path, entries) in directories {
                match entries {
                    Some(entries) => db
                        .prepare_cached(
                            "INSERT INTO folders (baseline, path, items) VALUES (?1, ?2, ?3)
                             ON CONFLICT DO UPDATE SET items = ?3",
                        )?
                        .execute(params![slot.name, encode_path(path), encode_entries(entries)])?,
                    None => db
                        .prepare_cached("DELETE FROM folders WHERE baseline = ? AND path = ?")?
                        .execute(params![slot.name, encode_path(path)])?,
                };
            }
            if let Some(ChangeOwner { session, seq, .. }) = &slot.owner {
                for (kind, changes) in steps {
                    self.insert_changes(db, self.insert_step(db, session, *seq, kind)?, changes)?;
                }
            }
            let owner = owner.as_ref().map(encode_json).transpose()?;
            let mut update = db.prepare_cached("UPDATE baselines SET used = ?, owner = ? WHERE name = ?")?;
            update.execute(params![get_unix_millis(), owner, slot.name])
        })?;
        slot.owner = owner;
        Ok(())
    }
}
