//! Bounded file reads, path resolution and atomic file replacement.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use super::staged::{self, HardLinkPolicy, ModePolicy, StagedFile};
use crate::context::{Error, Result, text};

/// The maximum size of a settings, instruction or skill file, in bytes.
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Returns the absolute form of `path` with all symlinks resolved, even if the target does not exist.
pub fn resolve_path(path: &Path) -> PathBuf {
    // The maximum number of symlinks to follow. If exceeded, the result is still a symlink, which `replace_atomically`
    // rejects.
    const MAX_SYMLINKS: u32 = 40;
    if is_known_canonical(path) {
        return path.components().collect();
    }
    let mut remaining_symlinks = MAX_SYMLINKS;
    path.canonicalize().unwrap_or_else(|_| {
        resolve_components(path, std::env::current_dir().unwrap_or_default(), &mut remaining_symlinks)
    })
}

/// Returns whether `path` is absolute and contains no symlink and no `..`. On Linux the check takes one system call,
/// whereas canonicalization takes one call per component.
#[cfg(target_os = "linux")]
fn is_known_canonical(path: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

    if path.is_relative() || path.components().any(|component| component == Component::ParentDir) {
        return false;
    }
    let opened = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    // `ENOENT` also qualifies: a path has no symlink after a nonexistent component.
    matches!(opened, Ok(_) | Err(rustix::io::Errno::NOENT))
}

#[cfg(not(target_os = "linux"))]
fn is_known_canonical(_: &Path) -> bool {
    false
}

/// Resolves `path` one component at a time, starting at the directory `resolved`.
fn resolve_components(path: &Path, mut resolved: PathBuf, remaining_symlinks: &mut u32) -> PathBuf {
    // The maximum path length in bytes. The kernel rejects longer paths, and calling `readlink` on each prefix would
    // take quadratic time.
    const MAX_PATH_BYTES: usize = 4096;
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                resolved.pop();
            }
            component => {
                resolved.push(component);
                if *remaining_symlinks > 0
                    && resolved.as_os_str().len() <= MAX_PATH_BYTES
                    && let Ok(target) = fs::read_link(&resolved)
                {
                    *remaining_symlinks -= 1;
                    resolved.pop();
                    resolved = resolve_components(&target, resolved, remaining_symlinks);
                }
            }
        }
    }
    resolved
}

/// Opens `path` if it is a regular file. Otherwise returns an error naming the file type, because opening a FIFO would
/// block.
pub fn open_regular_file(path: &Path) -> io::Result<(File, Metadata)> {
    let file_type = fs::metadata(path)?.file_type();
    if !file_type.is_file() {
        let type_names =
            [(file_type.is_dir(), "a directory"), (file_type.is_fifo(), "a FIFO"), (file_type.is_socket(), "a socket")];
        let type_name = type_names.into_iter().find(|(is_match, _)| *is_match).map_or("a device", |(_, name)| name);
        return Err(io::Error::new(ErrorKind::InvalidInput, format!("it is {type_name}, not a regular file")));
    }
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    Ok((file, metadata))
}

/// Reads the regular file at `path`, or returns `None` if the file does not exist. Fails if the file size exceeds
/// `max_bytes`.
pub fn read_bytes(path: &Path, max_bytes: u64) -> Result<Option<Vec<u8>>> {
    let (file, metadata) = match open_regular_file(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        opened => opened.map_err(|error| Error::from_file_operation("read", path, error))?,
    };
    if metadata.len() > max_bytes {
        return Err(Error::from_file_operation(
            "read",
            path,
            format!("it is over the limit of {} MiB", max_bytes >> 20),
        ));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(max_bytes).read_to_end(&mut bytes).map_err(|error| Error::from_file_operation("read", path, error))?;
    Ok(Some(bytes))
}

/// Reads the text file at `path` and normalizes line endings to LF. Returns `None` if the file does not exist.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    let Some(bytes) = read_bytes(path, MAX_TEXT_BYTES)? else { return Ok(None) };
    match text::decode_bytes(&bytes) {
        (text, false) if !text.contains('\0') => Ok(Some(text.replace('\r', "\n"))),
        _ => Err(Error::from_file_operation("read", path, "it is not UTF-8 text; save it as UTF-8")),
    }
}

/// Returns a fingerprint (inode, size and ctime) that changes whenever the file's content may have changed.
pub fn compute_fingerprint(metadata: &Metadata) -> String {
    format!("{:x}-{:x}-{:x}.{:x}", metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec())
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens `path` for reading and writing, and creates it with mode 0600 if it is missing.
pub fn open_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Atomically replaces the content of `path`, preserving its mode, owner, extended attributes and hard links. `mode`
/// applies only to a new file. `tag` is included in the temporary file names.
pub fn replace_file_atomically(path: &Path, content: &[u8], mode: u32, tag: &str) -> io::Result<()> {
    let path = resolve_path(path);
    // A symlink cycle resolves to a symlink, which must not be replaced.
    match fs::metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => fs::create_dir_all(path.parent().unwrap_or(&path))?,
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    let staged = StagedFile::new(&path, ModePolicy::PreserveOr(mode), HardLinkPolicy::Preserve, tag, |file| {
        file.write_all(content)
    })?;
    staged::sync_files([&staged].into_iter())?;
    staged.commit_content()
}

/// Returns the path of the first of `names` that exists in `directory`, ignoring ASCII case.
pub fn find_file_case_insensitive(directory: &Path, names: &[&str]) -> Option<PathBuf> {
    let list_entries =
        || fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
    let mut entries: Option<Vec<_>> = None;
    for name in names {
        let exact_path = directory.join(name);
        if exact_path.exists() {
            return Some(exact_path);
        }
        if let Some(entry_name) =
            entries.get_or_insert_with(list_entries).iter().find(|entry_name| entry_name.eq_ignore_ascii_case(name))
        {
            return Some(directory.join(entry_name));
        }
    }
    None
}
