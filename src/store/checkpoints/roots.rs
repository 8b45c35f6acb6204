//! Step paths are stored relative to the workspace root, so that undo follows a workspace that was copied or renamed.
//! A path outside the root is stored as an absolute path.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rusqlite::params;

use super::CheckpointStore;
use crate::context::Result;
use crate::store::database::Database;
use crate::store::{decode_path, encode_path};

impl CheckpointStore {
    /// Returns the directory against which to resolve the paths of a step that was recorded in `recorded_root`.
    pub(super) fn resolve_root(&self, recorded_root: PathBuf) -> PathBuf {
        if recorded_root == self.root {
            return recorded_root;
        }
        // Cached, because a restore changes the directory listings that the result depends on.
        let mut resolved_roots = self.resolved_roots.lock();
        let resolve = |recorded_root: &PathBuf| {
            if is_copy_or_rename(&self.root, recorded_root) { self.root.clone() } else { recorded_root.clone() }
        };
        resolved_roots.entry(recorded_root).or_insert_with_key(resolve).clone()
    }

    /// Converts the absolute paths of formats 1 and 2, which stored no root. The root is derived from the session's
    /// directory in `sessions`. Can be repeated after an interruption.
    pub(in crate::store) fn make_paths_relative(&self, sessions: &Database) -> Result<()> {
        let directories: Vec<(String, Vec<u8>)> = sessions.run_query(|db| {
            db.prepare("SELECT id, folder FROM sessions")?.query_map([], |row| row.try_into())?.collect()
        })?;
        for (session, directory) in directories {
            let directory = decode_path(directory);
            let root = self.infer_root(&directory)?;
            self.database.run_write_transaction(|db| {
                db.prepare_cached(
                    "UPDATE changes SET path = substr(path, length(?2) + 1) WHERE substr(path, 1, length(?2)) = ?2
                     AND step IN (SELECT id FROM steps WHERE session = ?1 AND root = X'')",
                )?
                .execute(params![session, encode_path(&root.join(""))])?;
                db.prepare_cached("UPDATE steps SET root = ? WHERE session = ? AND root = X''")?
                    .execute(params![encode_path(root), session])
            })?;
        }
        Ok(())
    }

    /// Returns the repository that contains `directory`. If there is none, as after a rename, returns the outermost
    /// ancestor of `directory` that a baseline contains.
    fn infer_root<'a>(&self, directory: &'a Path) -> Result<&'a Path> {
        if directory.exists()
            && let Some(repository) = crate::git::find_work_tree(directory.ancestors())
        {
            return Ok(repository);
        }
        let sql = "SELECT 1 FROM folders WHERE baseline IN (SELECT name FROM baselines) AND path = ?";
        let mut root = directory;
        for ancestor in directory.ancestors() {
            if self.database.run_query(|db| db.prepare_cached(sql)?.exists([encode_path(ancestor)]))? {
                root = ancestor;
            }
        }
        Ok(root)
    }
}

/// Returns whether `root` replaces `recorded_root`: `recorded_root` no longer exists, or the two share at least half of
/// the entry names of the smaller one. Otherwise the session was resumed in an unrelated directory or a subdirectory.
fn is_copy_or_rename(root: &Path, recorded_root: &Path) -> bool {
    let list_names = |directory: &Path| -> HashSet<OsString> {
        let entries = directory.read_dir().into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name()).filter(|name| name != ".git").collect()
    };
    let (names, recorded_names) = (list_names(root), list_names(recorded_root));
    names.intersection(&recorded_names).count() * 2 >= recorded_names.len().min(names.len().max(1))
}
