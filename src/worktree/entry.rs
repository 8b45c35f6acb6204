//! The state of one file or symlink, as a merge reads and writes it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use crate::config::relocate_path;
use crate::context::{Error, Result, text};
use crate::os::file;

/// The maximum size of a file that can be merged.
pub(super) const MAX_FILE_BYTES: u64 = 128 << 20;

/// The file type and mode that a merge distinguishes, as git does. The discriminants are persisted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EntryKind {
    File = 0,
    Executable = 1,
    Symlink = 2,
}

/// A file and its content, or a symlink and its target.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub kind: EntryKind,
    pub content: Vec<u8>,
}

impl Entry {
    /// Reads `path`. Returns `None` if it is neither a file nor a symlink, or if it lies behind a symlink.
    pub fn from_path(path: &Path) -> Result<Option<Entry>> {
        let metadata = match path.symlink_metadata() {
            Ok(metadata) if is_parent_canonical(path) => metadata,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(Error::from_file_operation("read", path, error));
            }
            _ => return Ok(None),
        };
        if metadata.is_symlink() {
            let content = fs::read_link(path)?.into_os_string().into_vec();
            return Ok(Some(Entry { kind: EntryKind::Symlink, content }));
        }
        let kind = if metadata.mode() & 0o100 == 0 { EntryKind::File } else { EntryKind::Executable };
        let content = if metadata.is_file() { file::read_bytes(path, MAX_FILE_BYTES)? } else { None };
        Ok(content.map(|content| Entry { kind, content }))
    }

    /// Returns the entry with a symlink target under `old_root` moved to `new_root`.
    pub fn relocate_entry(mut self, old_root: &Path, new_root: &Path) -> Entry {
        if self.kind == EntryKind::Symlink {
            let target = relocate_path(OsStr::from_bytes(&self.content).as_ref(), old_root, new_root);
            self.content = target.into_os_string().into_vec();
        }
        self
    }

    pub fn is_text(&self) -> bool {
        self.kind != EntryKind::Symlink && !self.content.contains(&0)
    }

    pub fn get_default_mode(&self) -> u32 {
        if self.kind == EntryKind::Executable { 0o777 } else { 0o666 }
    }

    /// Creates the entry at `path` if nothing is there, and sets or clears the execute permission of a file.
    pub fn apply_to_path(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        if self.kind == EntryKind::Symlink {
            return symlink(OsStr::from_bytes(&self.content), path);
        }
        if path.symlink_metadata().is_err() {
            fs::write(path, &self.content)?;
        }
        let mode = path.metadata()?.mode();
        let mode = if self.kind == EntryKind::Executable { mode | (mode & 0o444) >> 2 } else { mode & !0o111 };
        fs::set_permissions(path, Permissions::from_mode(mode))
    }
}

/// Returns a digest that identifies `entry`, which is empty for a missing entry.
pub(super) fn compute_digest(entry: Option<&Entry>) -> String {
    entry.map(|entry| format!("{}{}", entry.kind as u8, text::compute_sha256(&entry.content))).unwrap_or_default()
}

fn is_parent_canonical(path: &Path) -> bool {
    path.parent().is_none_or(|parent| file::resolve_path(parent) == parent)
}
