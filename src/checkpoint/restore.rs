//! Applies a `RestorePlan`. A path is modified only if it still matches the plan, so no unstored content is lost and
//! retrying after a failure or crash is safe.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::plan::{Obstacle, RestoreOutcome, RestorePlan, RestoreTarget, RestoredPath, read_content_fingerprint};
use super::{moves, probe};
use crate::os::staged::{self, HardLinkPolicy, ModePolicy, StagedFile, TemporaryPaths};
use crate::store::checkpoints::{ContentHash, Node, NodeChange};

impl RestoreTarget {
    /// Returns whether the path is unmodified since the plan was built. The user may have saved the file while other
    /// files were being staged.
    fn is_unmodified(&self) -> bool {
        let NodeChange { path, before, after, .. } = &self.change;
        read_content_fingerprint(path) == self.fingerprint
            || [*before, *after, Node::Absent].contains(&probe::read_node(path))
    }

    /// Removes the journal files of a database, which must not be applied to the restored main file. Returns `false` if
    /// the database was modified after the plan was built.
    fn remove_journals(&self) -> io::Result<bool> {
        let is_unmodified =
            |journal: &NodeChange| [journal.before, Node::Absent].contains(&probe::read_node(&journal.path));
        if !self.is_unmodified() || !self.journal_removals.iter().all(is_unmodified) {
            return Ok(false);
        }
        for journal in self.journal_removals.iter().filter(|journal| journal.path.exists()) {
            fs::remove_file(&journal.path)?;
        }
        Ok(true)
    }

    fn record_result(&mut self, result: io::Result<bool>) {
        match result {
            Ok(true) => {}
            Ok(false) => self.result = RestoreOutcome::Skipped(Obstacle::Conflict),
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => self.result = RestoreOutcome::NotEmpty,
            Err(error) => self.result = RestoreOutcome::Failed(error.to_string()),
        }
    }
}

fn has_multiple_hard_links(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.nlink() > 1)
}

impl RestorePlan<'_> {
    /// Restores every target, continuing after failures. `tag` is included in the temporary file names.
    pub fn restore_targets(mut self, tag: &str) -> Vec<RestoredPath> {
        let mut targets = std::mem::take(&mut self.targets);
        moves::apply_moves(&mut targets, &mut self.directories);
        for target in targets.iter_mut().rev().filter(|target| target.is_pending()) {
            let removal_result = self.remove_obsolete_node(target);
            target.record_result(removal_result);
        }
        let mut staged = Vec::new();
        for (index, target) in targets.iter_mut().enumerate().filter(|(_, target)| target.is_pending()) {
            let mut file = None;
            let restore_result = self.restore_node(target, tag, &mut file);
            target.record_result(restore_result);
            staged.extend(file.map(|file| (index, file)));
        }
        // An in-place write also changes the file's other hard links, so first commit the renames that break those
        // links.
        staged.sort_by_key(|(_, file)| file.in_place);
        let synced = staged::sync_files(staged.iter().map(|(_, file)| file));
        for (index, file) in staged {
            let target = &mut targets[index];
            let committed = match &synced {
                Ok(()) => match target.remove_journals() {
                    Ok(true) => file.commit_content().map(|()| true),
                    result => result,
                },
                Err(error) => Err(io::Error::other(error.to_string())),
            };
            target.record_result(committed);
        }
        targets.iter().map(RestoreTarget::to_restored_path).collect()
    }

    /// Removes the current node if a rename cannot replace the node. Returns `false` if the path was modified after the
    /// plan was built.
    fn remove_obsolete_node(&mut self, target: &RestoreTarget) -> io::Result<bool> {
        let NodeChange { path, before, after, .. } = &target.change;
        // The journals of a file that is staged are removed when it is committed, because staging can fail.
        let is_staged = matches!(after, Node::File { .. }) && !before.is_equal_ignoring_mode(*after);
        if !is_staged && !target.journal_removals.is_empty() && !target.remove_journals()? {
            return Ok(false);
        }
        match (before, after) {
            (Node::Absent | Node::Untracked(_), _) | (Node::Directory { .. }, Node::Directory { .. }) => {}
            (Node::Directory { .. }, _) => self.directories.remove_directory(path)?,
            (_, Node::Absent | Node::Directory { .. }) if !target.is_unmodified() => return Ok(false),
            (_, Node::Absent | Node::Directory { .. }) => fs::remove_file(path)?,
            _ => {}
        }
        Ok(true)
    }

    /// Restores the target node, or stages its new content in `file`. Returns `false` if an ancestor is not a
    /// directory.
    fn restore_node(&mut self, target: &RestoreTarget, tag: &str, file: &mut Option<StagedFile>) -> io::Result<bool> {
        let NodeChange { path, before, after, affects_hard_links: shared_with_links } = &target.change;
        if *after == Node::Absent {
            return Ok(true);
        }
        let directory = if after.is_directory() { path } else { path.parent().unwrap_or(path) };
        if !self.directories.create_directory(directory)? {
            return Ok(false);
        }
        match *after {
            Node::Directory { mode } => self.directories.set_deferred_mode(path, mode)?,
            Node::File { mode, .. }
                if before.is_equal_ignoring_mode(*after) && (*shared_with_links || !has_multiple_hard_links(path)) =>
            {
                probe::set_file_mode(path, mode)?
            }
            Node::File { mode, content } => {
                let hard_links = if *shared_with_links { HardLinkPolicy::Preserve } else { HardLinkPolicy::Break };
                let write_content =
                    |output: &mut fs::File| self.db.copy_content(content, output).map_err(io::Error::other);
                *file = Some(StagedFile::new(path, ModePolicy::Exact(mode), hard_links, tag, write_content)?);
            }
            Node::Symlink { target } => self.restore_symlink(path, target, tag)?,
            Node::Absent | Node::Untracked(_) => {}
        }
        Ok(true)
    }

    fn restore_symlink(&self, path: &Path, target: ContentHash, tag: &str) -> io::Result<()> {
        let target = self.db.read_content(target).map_err(io::Error::other)?;
        let temporary_path = TemporaryPaths::new(path, tag).new;
        std::os::unix::fs::symlink(OsStr::from_bytes(&target), &temporary_path)?;
        let renamed = fs::rename(&temporary_path, path);
        if renamed.is_err() {
            let _ = fs::remove_file(temporary_path);
        }
        renamed
    }
}
