//! The merge base: each source file as it was when the worktree was created, and as each merge delivered it.
//!
//! The base is not a git tree, because git's filters change content, and git's objects would retain secrets.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, params};

use super::Worktree;
use super::entry::{Entry, EntryKind, MAX_FILE_BYTES, compute_digest};
use super::git_command::list_source_paths;
use crate::context::{Error, Result};
use crate::os::{self, file};

pub(super) const BASE_FILE: &str = "base.db";

/// `content` is compressed, and is empty for a binary file, whose changes cannot be combined.
const SCHEMA: &str = "
    CREATE TABLE versions (id INTEGER PRIMARY KEY, path BLOB NOT NULL, digest TEXT NOT NULL, fingerprint TEXT,
                           replaced_digest TEXT);
    CREATE TABLE contents (id INTEGER PRIMARY KEY, kind INTEGER NOT NULL, content BLOB NOT NULL);";

/// One recorded state of a path in the worktree.
#[derive(Clone, Debug, Default)]
pub(super) struct BaseVersion {
    id: i64,
    /// The digest of the entry, or an empty string if there was none.
    pub digest: String,
    /// The file's fingerprint at creation. `None` for a version that a merge recorded.
    pub fingerprint: Option<String>,
    /// The digest of the entry in the original that the merge replaced, if the merge changed it.
    pub replaced_digest: Option<String>,
}

pub(super) struct MergeBase(Connection);

impl MergeBase {
    /// Records the worktree's source files. The base appears atomically.
    pub fn create_base(worktree: &Worktree) -> Result<()> {
        let staging_path = worktree.locate_metadata_file("base.new");
        let base = MergeBase(Connection::open(&staging_path).map_err(to_base_error)?);
        base.0.execute_batch(&format!("PRAGMA journal_mode = OFF; BEGIN; {SCHEMA}")).map_err(to_base_error)?;
        for path in list_source_paths(&worktree.root)? {
            os::check_cancellation()?;
            let absolute_path = worktree.root.join(&path);
            let Ok(metadata) = absolute_path.symlink_metadata() else { continue };
            // A file that is too large to merge is recorded by its fingerprint alone.
            let entry = if metadata.len() > MAX_FILE_BYTES { None } else { Entry::from_path(&absolute_path)? };
            base.insert_version(&path, entry.as_ref(), Some(&file::compute_fingerprint(&metadata)), None)?;
        }
        base.0.execute_batch("COMMIT").map_err(to_base_error)?;
        drop(base);
        Ok(std::fs::rename(staging_path, worktree.locate_metadata_file(BASE_FILE))?)
    }

    pub fn open_base(worktree: &Worktree) -> Result<MergeBase> {
        if !worktree.is_complete() {
            return Err(Error::failure(format!("worktree {} is incomplete, so it has no changes", worktree.name)));
        }
        let path = worktree.locate_metadata_file(BASE_FILE);
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).map(MergeBase).map_err(to_base_error)
    }

    /// Returns the versions of each path, oldest first.
    pub fn load_versions(&self) -> Result<BTreeMap<PathBuf, Vec<BaseVersion>>> {
        let mut versions = BTreeMap::<PathBuf, Vec<BaseVersion>>::new();
        let mut load_rows = || {
            let sql = "SELECT path, id, digest, fingerprint, replaced_digest FROM versions ORDER BY id";
            let mut query = self.0.prepare(sql)?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                versions.entry(OsStr::from_bytes(row.get_ref(0)?.as_blob()?).into()).or_default().push(BaseVersion {
                    id: row.get(1)?,
                    digest: row.get(2)?,
                    fingerprint: row.get(3)?,
                    replaced_digest: row.get(4)?,
                });
            }
            Ok(())
        };
        load_rows().map_err(to_base_error)?;
        Ok(versions)
    }

    /// Loads the entry of `version`. The content of a binary file is replaced by a NUL byte and its digest, so it is
    /// still binary, and differs from the content of any real file.
    pub fn load_entry(&self, version: &BaseVersion) -> Result<Option<Entry>> {
        if version.digest.is_empty() {
            return Ok(None);
        }
        let (kind, compressed): (u8, Vec<u8>) = self
            .0
            .query_row("SELECT kind, content FROM contents WHERE id = ?", [version.id], |row| row.try_into())
            .map_err(to_base_error)?;
        let content = if compressed.is_empty() {
            format!("\0{}", version.digest).into_bytes()
        } else {
            lz4_flex::block::decompress_size_prepended(&compressed)
                .map_err(|error| Error::failure(error.to_string()))?
        };
        let kinds = [EntryKind::Executable, EntryKind::Symlink];
        let kind = kinds.into_iter().find(|candidate| *candidate as u8 == kind).unwrap_or(EntryKind::File);
        Ok(Some(Entry { kind, content }))
    }

    /// Atomically records `(path, entry, replaced_digest)` for each merged path.
    pub fn record_merge<'a>(
        &self,
        versions: impl Iterator<Item = (&'a Path, Option<&'a Entry>, Option<String>)>,
    ) -> Result<()> {
        let transaction = self.0.unchecked_transaction().map_err(to_base_error)?;
        for (path, entry, replaced_digest) in versions {
            self.insert_version(path, entry, None, replaced_digest.as_deref())?;
        }
        transaction.commit().map_err(to_base_error)
    }

    fn insert_version(
        &self,
        path: &Path,
        entry: Option<&Entry>,
        fingerprint: Option<&str>,
        replaced_digest: Option<&str>,
    ) -> Result<()> {
        let insert_rows = || {
            let values = params![path.as_os_str().as_bytes(), compute_digest(entry), fingerprint, replaced_digest];
            let id = self.0.prepare_cached("INSERT INTO versions VALUES (NULL, ?, ?, ?, ?)")?.insert(values)?;
            let Some(Entry { kind, content }) = entry else { return Ok(()) };
            let compressed =
                if content.contains(&0) { Vec::new() } else { lz4_flex::block::compress_prepend_size(content) };
            let values = params![id, *kind as u8, compressed];
            self.0.prepare_cached("INSERT INTO contents VALUES (?, ?, ?)")?.execute(values).map(drop)
        };
        insert_rows().map_err(to_base_error)
    }
}

fn to_base_error(error: rusqlite::Error) -> Error {
    Error::failure(format!("cannot access the worktree's merge base: {error}"))
}
