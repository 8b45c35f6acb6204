//! Records a tool's file changes before applying the changes atomically.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Journal;
use super::recovery::WriteGuard;
use crate::context::{Error, Result};
use crate::os::file;
use crate::os::staged::{self, HardLinkPolicy, ModePolicy, StagedFile, TemporaryPaths};
use crate::store::checkpoints::{CheckpointStore, Node, NodeChange, StepKind};

const NEW_DIRECTORY_MODE: u32 = 0o755;

/// A requested change to one file. `None` in `before` or `after` means that the file does not exist.
#[derive(Clone, Copy)]
pub struct FileWrite<'a> {
    /// The path, with symlinks resolved.
    pub path: &'a Path,
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
    /// The mode of the existing file, or the mode for a new file.
    pub mode: u32,
}

impl FileWrite<'_> {
    /// Returns whether the file content still equals `before`. Compares bytes, because two writes can have the same
    /// timestamp.
    pub fn is_current(&self) -> bool {
        let length = self.before.map_or(0, <[u8]>::len);
        file::read_bytes(self.path, length as u64).is_ok_and(|current| current.as_deref() == self.before)
    }
}

impl Journal {
    /// Records and applies `writes`. The caller should acquire the files' `DirectoryLocks` before reading the files and
    /// hold the locks through this call.
    pub fn write_files(&self, writes: &[FileWrite]) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let mut tracker = self.checkpoints.acquire_tracker();
        let db = tracker.open_database()?;
        tracker.flush_changes(&[]);
        tracker.record_head(&self.to_owner())?;
        let write_guard = WriteGuard::acquire_lock(&tracker.store)?;
        let new_directories = list_missing_directories(writes);
        let content_lock = db.acquire_content_lock()?;
        let changes = store_changes(&db, writes, &new_directories)?;
        let step_id = db.add_step(&self.session, self.seq, &StepKind::Edit)?;
        db.add_changes(step_id, &changes, Some(&write_guard.tag))?;
        drop(content_lock);
        if let Err(error) = apply_writes_atomically(writes, &new_directories, &write_guard.tag) {
            for directory in new_directories.iter().rev() {
                let _ = fs::remove_dir(directory);
            }
            // Ignore errors: a step whose changes were never applied has no effect on undo.
            let _ = db.remove_step(step_id);
            return Err(error);
        }
        tracker.flush_changes(&changes);
        let is_outside_workspace = |path: &Path| !tracker.roots.iter().any(|root| path.starts_with(root));
        let outside_changes =
            changes.iter().filter(|change| change.before == Node::Absent && is_outside_workspace(&change.path));
        self.checkpoints
            .temporary_files
            .add_claims(outside_changes.map(|change| (change.path.clone(), SystemTime::now())));
        self.save_temporary_files();
        Ok(())
    }

    /// Runs crash recovery, which may need the directory locks that the caller is about to acquire.
    pub fn prepare_for_write(&self) -> Result<()> {
        self.checkpoints.acquire_tracker().open_database()?;
        Ok(())
    }
}

/// Returns the directories that `writes` must create, parents first.
fn list_missing_directories(writes: &[FileWrite]) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    for write in writes.iter().filter(|write| write.before.is_none()) {
        let ancestors = write.path.ancestors().skip(1);
        directories.extend(ancestors.take_while(|directory| directory.symlink_metadata().is_err()).map(Path::to_owned));
    }
    directories.sort();
    directories.dedup();
    directories
}

fn store_changes(db: &CheckpointStore, writes: &[FileWrite], new_directories: &[PathBuf]) -> Result<Vec<NodeChange>> {
    let build_change =
        |path: &Path, before, after| NodeChange { path: path.into(), before, after, affects_hard_links: true };
    let mut changes = Vec::new();
    for directory in new_directories {
        changes.push(build_change(directory, Node::Absent, Node::Directory { mode: NEW_DIRECTORY_MODE }));
    }
    for write in writes {
        let store_node = |bytes: Option<&[u8]>| match bytes {
            Some(bytes) => db.store_bytes(bytes).map(|content| Node::File { mode: write.mode & 0o7777, content }),
            None => Ok(Node::Absent),
        };
        changes.push(build_change(write.path, store_node(write.before)?, store_node(write.after)?));
    }
    Ok(changes)
}

/// Applies `writes` atomically. All disk space is allocated before any file is replaced or deleted.
fn apply_writes_atomically(writes: &[FileWrite], new_directories: &[PathBuf], tag: &str) -> Result<()> {
    for directory in new_directories {
        fs::create_dir_all(directory).map_err(|error| Error::from_file_operation("create", directory, error))?;
    }
    let mut operations = Vec::new();
    for write in writes {
        let stage_content = |content| {
            stage_write(write, content, tag).map_err(|error| Error::from_file_operation("write", write.path, error))
        };
        operations.push((write, write.after.map(stage_content).transpose()?));
    }
    let staged: Vec<_> = operations.iter().filter_map(|(_, staged)| staged.as_ref()).collect();
    staged::sync_files(staged.into_iter())
        .map_err(|error| Error::from_file_operation("write", writes[0].path, error))?;
    if let Some(stale_write) = writes.iter().find(|write| !write.is_current()) {
        return Err(Error::failure(format!("{} changed just now. Read it again.", stale_write.path.display())));
    }
    // Commit in decreasing order of failure risk: in-place writes, then deletions, then renames.
    operations.sort_by_key(|(_, staged)| staged.as_ref().map_or(1, |staged| if staged.in_place { 0 } else { 2 }));
    let mut committed = Vec::new();
    let mut result = Ok(());
    for (write, staged) in operations {
        if result.is_ok() {
            result = commit_write(write, staged, tag);
            if result.is_ok() {
                committed.push(write);
            }
        }
    }
    for write in committed.into_iter().rev() {
        if result.is_err() {
            roll_back_write(write, tag).map_err(|error| Error::from_file_operation("restore", write.path, error))?;
        } else if write.after.is_none() {
            let _ = fs::remove_file(TemporaryPaths::new(write.path, tag).deleted);
        }
    }
    result
}

fn stage_write(write: &FileWrite, content: &[u8], tag: &str) -> std::io::Result<StagedFile> {
    StagedFile::new(write.path, ModePolicy::PreserveOr(write.mode & 0o7777), HardLinkPolicy::Preserve, tag, |file| {
        file.write_all(content)
    })
}

fn commit_write(write: &FileWrite, staged: Option<StagedFile>, tag: &str) -> Result<()> {
    match staged {
        Some(staged) => staged.commit_content().map_err(|error| Error::from_file_operation("write", write.path, error)),
        None => fs::rename(write.path, TemporaryPaths::new(write.path, tag).deleted)
            .map_err(|error| Error::from_file_operation("delete", write.path, error)),
    }
}

fn roll_back_write(write: &FileWrite, tag: &str) -> std::io::Result<()> {
    match (write.before, write.after) {
        (None, _) => fs::remove_file(write.path),
        (Some(_), None) => fs::rename(TemporaryPaths::new(write.path, tag).deleted, write.path),
        (Some(before), Some(_)) => file::replace_file_atomically(write.path, before, write.mode & 0o7777, tag),
    }
}
