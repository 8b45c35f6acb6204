//! Reads the state of individual paths without a baseline.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::scanner::is_missing_path_error;
use super::{coverage, reader};
use crate::context::{Error, Result};
use crate::store::checkpoints::{CheckpointStore, ContentHash, Node, UntrackedReason};

pub(super) fn read_node(path: &Path) -> Node {
    match try_read_node(path) {
        Ok(node) => node,
        Err(error) if is_missing_path_error(&error) => Node::Absent,
        Err(_) => Node::Untracked(UntrackedReason::Unreadable),
    }
}

fn try_read_node(path: &Path) -> io::Result<Node> {
    let metadata = path.symlink_metadata()?;
    let mode = metadata.mode() & 0o7777;
    Ok(if metadata.is_dir() {
        Node::Directory { mode }
    } else if metadata.is_symlink() {
        Node::Symlink { target: ContentHash::from_bytes(fs::read_link(path)?.as_os_str().as_bytes()) }
    } else if !metadata.is_file() {
        Node::Untracked(UntrackedReason::Special)
    } else if metadata.len() > coverage::MAX_FILE_BYTES {
        Node::Untracked(UntrackedReason::TooLarge)
    } else {
        Node::File { mode, content: ContentHash::from_reader(open_with_temporary_read_permission(path, mode)?)? }
    })
}

fn open_with_temporary_read_permission(path: &Path, mode: u32) -> io::Result<File> {
    match reader::open_no_follow(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            set_file_mode(path, mode | 0o400)?;
            let opened = reader::open_no_follow(path);
            set_file_mode(path, mode)?;
            opened
        }
        opened => opened,
    }
}

pub(super) fn set_file_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Stores the content of `node`, which was read from `path`, unless the store already contains that content.
pub(super) fn store_content(db: &CheckpointStore, path: &Path, node: Node) -> Result<()> {
    let build_error = |error| Error::from_file_operation("read", path, error);
    match node {
        Node::File { content, mode } if !db.has_content(content)? => {
            db.store_stream(open_with_temporary_read_permission(path, mode).map_err(build_error)?)?
                .map_err(build_error)?;
        }
        Node::Symlink { target } if !db.has_content(target)? => {
            db.store_bytes(fs::read_link(path).map_err(build_error)?.as_os_str().as_bytes())?;
        }
        _ => {}
    }
    Ok(())
}

/// Tracks the parent directories of the files being restored. Never follows symlinks, and makes read-only workspace
/// directories writable until the `DirectoryAccess` is dropped.
pub(super) struct DirectoryAccess<'a> {
    roots: &'a [PathBuf],
    verified_directories: HashMap<PathBuf, bool>,
    listings: HashMap<PathBuf, HashSet<OsString>>,
    /// The permission mode to apply to each directory on drop.
    final_modes: BTreeMap<PathBuf, u32>,
}

impl<'a> DirectoryAccess<'a> {
    pub fn new(roots: &'a [PathBuf]) -> DirectoryAccess<'a> {
        DirectoryAccess {
            roots,
            verified_directories: HashMap::new(),
            listings: HashMap::new(),
            final_modes: BTreeMap::new(),
        }
    }

    /// Makes `directory` temporarily writable. Returns whether `directory` exists and has no symlink in its path.
    pub fn ensure_directory_accessible(&mut self, directory: &Path) -> bool {
        if let Some(is_directory) = self.verified_directories.get(directory) {
            return *is_directory;
        }
        let mut is_directory = false;
        if directory.parent().is_none_or(|parent| self.ensure_directory_accessible(parent))
            && let Ok(metadata) = directory.symlink_metadata()
            && metadata.is_dir()
        {
            is_directory = true;
            let mode = metadata.mode() & 0o7777;
            if mode & 0o700 != 0o700 && self.roots.iter().any(|root| directory.starts_with(root)) {
                // If `chmod` is denied, the later write fails with an error that names the file.
                let _ = self.set_deferred_mode(directory, mode);
            }
        }
        self.verified_directories.insert(directory.into(), is_directory);
        is_directory
    }

    /// Returns whether `path` exists only with different case, as `a` does after `mv a A` on a case-insensitive file
    /// system.
    pub fn is_case_variant(&mut self, path: &Path) -> bool {
        let (Some(directory), Some(name), Ok(_)) = (path.parent(), path.file_name(), path.symlink_metadata()) else {
            return false;
        };
        let list_entries =
            || fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
        if self.listings.entry(directory.into()).or_insert_with(list_entries).contains(name) {
            return false;
        }
        self.verified_directories.insert(path.into(), false);
        true
    }

    /// Creates `directory` and its missing ancestors. Returns `false` if a component is not a directory.
    pub fn create_directory(&mut self, directory: &Path) -> io::Result<bool> {
        if self.ensure_directory_accessible(directory) {
            return Ok(true);
        }
        if !self.create_directory(directory.parent().unwrap_or(Path::new("/")))? || directory.symlink_metadata().is_ok()
        {
            return Ok(false);
        }
        fs::create_dir(directory)?;
        self.verified_directories.insert(directory.into(), true);
        Ok(true)
    }

    pub fn remove_directory(&mut self, directory: &Path) -> io::Result<()> {
        fs::remove_dir(directory)?;
        self.verified_directories.insert(directory.into(), false);
        self.final_modes.remove(directory);
        Ok(())
    }

    /// Defers applying `mode` to `directory` until `self` is dropped. The directory remains writable until then.
    pub fn set_deferred_mode(&mut self, directory: &Path, mode: u32) -> io::Result<()> {
        set_file_mode(directory, mode | 0o700)?;
        self.final_modes.insert(directory.into(), mode);
        Ok(())
    }
}

impl Drop for DirectoryAccess<'_> {
    fn drop(&mut self) {
        for (directory, mode) in self.final_modes.iter().rev().filter(|(_, mode)| *mode & 0o700 != 0o700) {
            let _ = set_file_mode(directory, *mode);
        }
    }
}
