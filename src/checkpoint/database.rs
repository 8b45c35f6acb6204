//! Treats a SQLite database and its journal files as one unit.
//!
//! A transaction may be in the `-wal` file or in the main file, depending on when SQLite last ran a checkpoint. Versions
//! of a database are therefore compared and restored in consolidated form: one file with the journals applied.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::plan::RecordedChange;
use super::reader;
use crate::context::{Error, Result};
use crate::store::checkpoints::{CheckpointStore, Node, NodeChange};

const HEADER: &[u8; 16] = b"SQLite format 3\0";
/// The suffixes of the files that hold a database's data, starting with the main file.
const DATA_SUFFIXES: [&str; 3] = ["", "-wal", "-journal"];
/// The suffix of the WAL index, which SQLite rebuilds.
const INDEX_SUFFIX: &str = "-shm";

/// One version of a database: a node for each of `DATA_SUFFIXES`.
pub(super) type DatabaseNodes = [Node; 3];

fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Returns the paths of the main file `main_path`, its WAL and its rollback journal.
pub(super) fn list_data_paths(main_path: &Path) -> [PathBuf; 3] {
    DATA_SUFFIXES.map(|suffix| append_suffix(main_path, suffix))
}

pub(super) fn get_index_path(main_path: &Path) -> PathBuf {
    append_suffix(main_path, INDEX_SUFFIX)
}

/// Returns `path` without the suffix of a journal or a WAL index.
pub(super) fn get_main_path(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    let mut suffixes = DATA_SUFFIXES[1..].iter().chain(&[INDEX_SUFFIX]);
    suffixes
        .find_map(|suffix| bytes.strip_suffix(suffix.as_bytes()))
        .map_or(path, |main| Path::new(std::ffi::OsStr::from_bytes(main)))
}

/// Returns whether the file at `main_path`, or a version of it in `changes`, is a SQLite database.
pub(super) fn is_database(db: &CheckpointStore, main_path: &Path, changes: &[RecordedChange]) -> bool {
    let mut header = [0; HEADER.len()];
    let is_database_node = |node: Node| {
        // The copy fails once the buffer is full.
        let mut header = [0; HEADER.len()];
        let _ = node.get_content_hash().map(|hash| db.copy_content(hash, &mut &mut header[..]));
        header == *HEADER
    };
    (reader::open_no_follow(main_path).and_then(|mut file| file.read_exact(&mut header)).is_ok() && header == *HEADER)
        || changes.iter().any(|recorded| is_database_node(recorded.change.before))
}

/// Converts the `changes` of each of the database's data paths into changes of the consolidated main file.
pub(super) fn consolidate_changes(
    db: &CheckpointStore,
    changes: [Vec<RecordedChange>; 3],
) -> Result<Vec<RecordedChange>> {
    let mut step_ids: Vec<_> = changes.iter().flatten().map(|recorded| recorded.step_id).collect();
    step_ids.sort_unstable();
    step_ids.dedup();
    let mut runs: Vec<(RecordedChange, DatabaseNodes, DatabaseNodes)> = Vec::new();
    for step_id in step_ids {
        let is_in_step = |recorded: &&RecordedChange| recorded.step_id == step_id;
        let main = changes[0].iter().find(is_in_step);
        let main = main.ok_or_else(|| Error::failure("the checkpoint has its journal but not the database"))?;
        let before = changes
            .each_ref()
            .map(|list| list.iter().find(is_in_step).map_or(Node::Absent, |first| first.change.before));
        let after =
            changes.each_ref().map(|list| list.iter().rfind(is_in_step).map_or(Node::Absent, |last| last.change.after));
        match runs.last_mut() {
            Some((first, _, run_after)) if *run_after == before && first.uncertain_during == main.uncertain_during => {
                *run_after = after
            }
            _ => runs.push((main.clone(), before, after)),
        }
    }
    let mut consolidated = Vec::new();
    for (recorded, before, after) in runs {
        let (before, after) = (consolidate_nodes(db, before)?, consolidate_nodes(db, after)?);
        consolidated.push(RecordedChange { change: NodeChange { before, after, ..recorded.change }, ..recorded });
    }
    Ok(consolidated)
}

/// Applies the journals of `nodes`, whose contents are stored, to a copy of the main file, and stores the result.
pub(super) fn consolidate_nodes(db: &CheckpointStore, nodes: DatabaseNodes) -> Result<Node> {
    let [Node::File { mode, .. }, wal, journal] = nodes else { return Ok(nodes[0]) };
    if wal == Node::Absent && journal == Node::Absent {
        return Ok(nodes[0]);
    }
    let directory = tempfile::tempdir()?;
    let main_path = directory.path().join("database");
    for (path, node) in list_data_paths(&main_path).iter().zip(nodes) {
        match node {
            Node::File { content, .. } => db.copy_content(content, &mut File::create(path)?)?,
            Node::Absent => {}
            _ => return Err(Error::failure("checkpoints do not cover its journal")),
        }
    }
    apply_journals(&main_path).map_err(|error| Error::failure(format!("its stored copy is inconsistent: {error}")))?;
    Ok(Node::File { mode, content: db.store_stream(File::open(&main_path)?)?? })
}

fn apply_journals(main_path: &Path) -> std::result::Result<(), String> {
    let connection = rusqlite::Connection::open(main_path).map_err(|error| error.to_string())?;
    let run_pragma = |sql| connection.query_row(sql, [], |row| row.get::<_, String>(0));
    // The first read rolls back a hot journal. The check detects files that were copied during a checkpoint. It cannot
    // run on a schema that needs an extension, which is not a sign of corruption.
    match connection
        .execute_batch("PRAGMA trusted_schema = OFF; PRAGMA synchronous = OFF")
        .and_then(|()| run_pragma("PRAGMA quick_check(1)"))
    {
        Ok(result) if result != "ok" => return Err(result),
        Err(error) if error.sqlite_error_code() != Some(rusqlite::ErrorCode::Unknown) => return Err(error.to_string()),
        _ => {}
    }
    // Closing the last connection moves the WAL into the main file.
    connection.close().map_err(|(_, error)| error.to_string())
}
