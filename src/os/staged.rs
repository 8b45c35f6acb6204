//! Atomic file replacement: the new content is written to a temporary file in the same directory and then renamed over
//! the target.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::context::text;

/// Selects the permission bits of the new file.
#[derive(Clone, Copy)]
pub enum ModePolicy {
    /// Preserves the mode of the existing file, which must be writable. A new file is created with the given mode,
    /// masked by the umask.
    PreserveOr(u32),
    Exact(u32),
}

/// Selects how a replacement affects the file's other hard links.
#[derive(Clone, Copy, PartialEq)]
pub enum HardLinkPolicy {
    /// All hard links refer to the new content.
    Preserve,
    /// The other hard links retain the old content.
    Break,
}

/// The temporary files used to replace one file. The paths are derived from the target path and a tag, so crash
/// recovery can find them.
pub struct TemporaryPaths {
    /// The path of the temporary file that contains the new content.
    pub new: PathBuf,
    /// The path of the backup of the old content during an in-place write.
    old: PathBuf,
    /// The path of a file pending deletion, retained until a rollback is no longer possible.
    pub deleted: PathBuf,
}

impl TemporaryPaths {
    pub fn new(path: &Path, tag: &str) -> TemporaryPaths {
        let path_hash = &text::compute_sha256(path.as_os_str().as_encoded_bytes())[..12];
        let build_path = |extension| path.with_file_name(format!(".{}-{tag}-{path_hash}.{extension}", crate::NAME));
        TemporaryPaths { new: build_path("new"), old: build_path("old"), deleted: build_path("deleted") }
    }
}

/// New content in a temporary file in the directory of `path`. Dropping a `StagedFile` without `commit` leaves `path`
/// unchanged.
pub struct StagedFile {
    pub path: PathBuf,
    temporary_paths: TemporaryPaths,
    mode: ModePolicy,
    /// Whether to overwrite in place, because a rename would break hard links or change the owner.
    pub in_place: bool,
}

impl StagedFile {
    /// Stages the output of `write_content`, preserving the owner and extended attributes of `path`. Does not follow a
    /// symlink at `path`.
    pub fn new(
        path: &Path,
        mode: ModePolicy,
        hard_links: HardLinkPolicy,
        tag: &str,
        write_content: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<StagedFile> {
        let old = path.symlink_metadata().ok().filter(Metadata::is_file);
        if old.is_some() && matches!(mode, ModePolicy::PreserveOr(_)) {
            // `rename` ignores the target's permissions, so check write access explicitly.
            OpenOptions::new().write(true).open(path)?;
        }
        let initial_mode = match (&old, mode) {
            (None, ModePolicy::PreserveOr(mode)) => mode,
            _ => 0o600,
        };
        let temporary_paths = TemporaryPaths::new(path, tag);
        let mut file = OpenOptions::new().write(true).create_new(true).mode(initial_mode).open(&temporary_paths.new)?;
        let effective_uid = rustix::process::geteuid();
        let must_preserve_links =
            old.as_ref().is_some_and(|old| old.nlink() > 1) && hard_links == HardLinkPolicy::Preserve;
        let must_preserve_owner =
            old.as_ref().is_some_and(|old| old.uid() != effective_uid.as_raw()) && !effective_uid.is_root();
        let in_place = must_preserve_links || must_preserve_owner;
        let staged = StagedFile { path: path.into(), temporary_paths, mode, in_place };
        write_content(&mut file)?;
        if !in_place {
            if let Some(old) = &old {
                copy_attributes(path, old, &file)?;
            }
            if let ModePolicy::Exact(mode) = mode {
                file.set_permissions(Permissions::from_mode(mode))?;
            }
        }
        Ok(staged)
    }

    /// Replaces the file with the staged content. Call [`sync_files`] first.
    pub fn commit_content(self) -> io::Result<()> {
        if !self.in_place {
            match fs::rename(&self.temporary_paths.new, &self.path) {
                // `rename` fails with `EBUSY` on a bind-mounted file, as in a container.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
                renamed => return renamed,
            }
        }
        let ModePolicy::Exact(mode) = self.mode else { return self.write_in_place() };
        // `chmod` fails on another user's file, whose mode this process cannot have changed either.
        let _ = fs::set_permissions(&self.path, Permissions::from_mode(mode | 0o600));
        let written = self.write_in_place();
        let _ = fs::set_permissions(&self.path, Permissions::from_mode(mode));
        written
    }

    fn write_in_place(&self) -> io::Result<()> {
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&self.temporary_paths.old)?;
        let mut written = overwrite_file(&self.temporary_paths.old, &self.path);
        if written.is_ok() {
            written = overwrite_file(&self.path, &self.temporary_paths.new);
            if written.is_err() {
                overwrite_file(&self.path, &self.temporary_paths.old)?;
            }
        }
        fs::remove_file(&self.temporary_paths.old).and(written)
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.temporary_paths.new);
    }
}

/// Flushes the `staged` files to disk, so that a power failure after the renames leaves no empty files.
pub fn sync_files<'a>(staged: impl ExactSizeIterator<Item = &'a StagedFile>) -> io::Result<()> {
    // The maximum number of files to sync individually. `fdatasync` takes about 1 ms per file, so for more files one
    // `syncfs` per file system is faster.
    const MAX_INDIVIDUAL_SYNCS: usize = 16;
    let sync_individually = staged.len() <= MAX_INDIVIDUAL_SYNCS;
    let mut synced_devices = HashSet::new();
    for staged in staged {
        let device = staged.temporary_paths.new.metadata()?.dev();
        if synced_devices.contains(&device) {
            continue;
        }
        let file = match File::open(&staged.temporary_paths.new) {
            // The file already has its final mode, which may deny read access.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => continue,
            opened => opened?,
        };
        if sync_individually {
            file.sync_data()?;
        } else {
            sync_file_system(&file)?;
            synced_devices.insert(device);
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn sync_file_system(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

#[cfg(not(target_os = "linux"))]
fn sync_file_system(file: &File) -> io::Result<()> {
    rustix::fs::sync();
    file.sync_data()
}

/// Removes the temporary files of an interrupted replacement of `path`. Completes a partial in-place write unless the
/// file was modified since.
pub fn recover_interrupted_write(path: &Path, tag: &str) -> io::Result<()> {
    let temporary_paths = TemporaryPaths::new(path, tag);
    if let (Ok(old), Ok(new)) = (fs::read(&temporary_paths.old), fs::read(&temporary_paths.new))
        && path.symlink_metadata().is_ok_and(|metadata| metadata.is_file())
        && is_partially_written(&fs::read(path)?, &old, &new)
    {
        overwrite_file(path, &temporary_paths.new)?;
    }
    for leftover in [temporary_paths.old, temporary_paths.new, temporary_paths.deleted] {
        let _ = fs::remove_file(leftover);
    }
    Ok(())
}

/// Returns whether `current` is a prefix of `new` followed by the remainder of `old`. SIGKILL interrupts a write at a
/// page boundary.
fn is_partially_written(current: &[u8], old: &[u8], new: &[u8]) -> bool {
    const PAGE_SIZE: usize = 4096;
    let common_prefix_length = current.iter().zip(new).take_while(|(a, b)| a == b).count();
    let written = if common_prefix_length == new.len() {
        common_prefix_length
    } else {
        common_prefix_length / PAGE_SIZE * PAGE_SIZE
    };
    current != old && written > 0 && current[written..] == *old.get(written..).unwrap_or_default()
}

fn overwrite_file(target: &Path, source: &Path) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(target)?;
    let length = io::copy(&mut File::open(source)?, &mut file)?;
    file.set_len(length)?;
    file.sync_data()
}

fn copy_attributes(old_path: &Path, old: &Metadata, new: &File) -> io::Result<()> {
    // ACLs and security labels are extended attributes. Setting an attribute or the group may be denied, so errors are
    // ignored.
    let _ = std::os::unix::fs::fchown(new, Some(old.uid()), Some(old.gid()));
    let mut names = [0u8; 4096];
    let list_length = rustix::fs::listxattr(old_path, &mut names[..]).unwrap_or(0);
    for name in names[..list_length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let mut value = vec![0u8; 64 << 10];
        if let Ok(length) = rustix::fs::getxattr(old_path, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(new, name, &value[..length], rustix::fs::XattrFlags::empty());
        }
    }
    new.set_permissions(old.permissions())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recovery_completes_partial_write_and_preserves_user_edits() {
        let (old, new) = (vec![b'o'; 10_000], vec![b'n'; 9000]);
        let splice_at = |offset: usize| [&new[..offset], &old[offset..]].concat();
        let cases = [
            (splice_at(4096), new.clone()),
            (splice_at(9000), new.clone()),
            (old.clone(), old.clone()),
            (splice_at(100), splice_at(100)),
            (b"mine".to_vec(), b"mine".to_vec()),
            (Vec::new(), Vec::new()),
            ([&new[..], b"and mine"].concat(), [&new[..], b"and mine"].concat()),
        ];
        for (current, expected) in cases {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("file");
            let temporary_paths = TemporaryPaths::new(&path, "tag");
            fs::write(&temporary_paths.old, &old).unwrap();
            fs::write(&temporary_paths.new, &new).unwrap();
            fs::write(&path, current).unwrap();
            recover_interrupted_write(&path, "tag").unwrap();
            assert!(fs::read(&path).unwrap() == expected);
            assert_eq!(directory.path().read_dir().unwrap().count(), 1);
        }
    }
}
