//! Resolves path arguments relative to the calling process's root, working directory and descriptors.
//!
//! The kernel performs each lookup, from a descriptor, and reports the resulting path. This module only follows
//! symlinks, because `/proc/self` and the root directory differ between the caller and the supervisor.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::path::DecInt;

use super::identity::run_as_caller;
use super::notification::SeccompNotification;

/// The kernel's `MAXSYMLINKS`.
const MAX_SYMLINKS: usize = 40;
const PATH_FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const DIRECTORY_FLAGS: OFlags = PATH_FLAGS.union(OFlags::DIRECTORY);
/// The suffix that the kernel appends to the path of an unlinked file.
const DELETED_SUFFIX: &[u8] = b" (deleted)";
/// Replaces the directories of a path that lie beyond `PATH_MAX`. No protected path is that long.
const TRUNCATED_COMPONENTS: &str = "...";

thread_local! {
    /// `/proc/self/fd`, whose lookup would otherwise take most of the time of each `readlink`.
    static DESCRIPTOR_DIRECTORY: OnceCell<OwnedFd> = const { OnceCell::new() };
}

/// The form of a system call's path argument, with its index.
#[derive(Clone, Copy)]
pub enum PathArgument {
    /// A path relative to the working directory.
    Plain(usize),
    /// A directory descriptor followed by a path relative to that directory.
    At(usize),
    /// Like `At`, but a null path refers to the descriptor.
    AtOrDescriptor(usize),
    /// An open file's descriptor.
    Descriptor(usize),
}

/// A path argument copied from the caller's memory. An empty `path` refers to `base_fd` itself.
pub struct RawPath {
    pub base_fd: i32,
    pub path: PathBuf,
}

/// A resolved path argument. The file need not exist.
pub struct ResolvedPath {
    /// A path in which only the last component may be a symlink. It is absolute, unless the file is a pipe, socket or
    /// memfd.
    pub path: PathBuf,
    /// The type of the file without following a symlink, or the error of its lookup.
    pub file_type: Result<FileType>,
    /// The parent directory, or the file itself if `name` is `None`.
    descriptor: OwnedFd,
    /// The last component, or `None` if it was `.` or `..`, or if a descriptor identified the file.
    name: Option<OsString>,
    /// Whether the argument ended with `/`, which requires a directory.
    pub has_trailing_slash: bool,
}

enum SymlinkTarget {
    Path(PathBuf),
    /// The target of a magic link such as `/proc/self/fd/3`, which need not have a path.
    File(OwnedFd),
}

/// The state of one path resolution.
struct PathWalker<'a> {
    call: &'a SeccompNotification,
    symlink_count: usize,
}

impl RawPath {
    /// Reads `argument`. `flags` are the call's `AT_*` flags.
    pub fn from_argument(call: &SeccompNotification, argument: PathArgument, flags: i32) -> Result<RawPath> {
        let allows_empty_path = flags & libc::AT_EMPTY_PATH != 0;
        let (base_fd, path) = match argument {
            PathArgument::Plain(index) => (libc::AT_FDCWD, call.read_path_argument(index)?),
            PathArgument::Descriptor(index) => return RawPath::from_descriptor(call.get_int_argument(index)),
            PathArgument::AtOrDescriptor(index) if call.arguments[index + 1] == 0 => {
                return RawPath::from_descriptor(call.get_int_argument(index));
            }
            PathArgument::At(index) | PathArgument::AtOrDescriptor(index) => {
                (call.get_int_argument(index), call.read_path_argument(index + 1)?)
            }
        };
        if path.as_os_str().is_empty() && !allows_empty_path {
            Err(Errno::NOENT)
        } else {
            Ok(RawPath { base_fd, path })
        }
    }

    fn from_descriptor(base_fd: i32) -> Result<RawPath> {
        if base_fd < 0 { Err(Errno::BADF) } else { Ok(RawPath { base_fd, path: PathBuf::new() }) }
    }

    /// Returns the path of `base_fd` if this argument refers to that descriptor, and the file is still linked. Needs a
    /// quarter of the system calls of `resolve_file`.
    pub fn read_linked_path(&self, call: &SeccompNotification) -> Option<PathBuf> {
        if !self.path.as_os_str().is_empty() {
            return None;
        }
        let path = read_link(&call.build_proc_path(format_args!("fd/{}", self.base_fd))).ok()?;
        (!path.as_os_str().as_bytes().ends_with(DELETED_SUFFIX)).then_some(path)
    }

    pub fn has_trailing_slash(&self) -> bool {
        self.path.as_os_str().as_bytes().ends_with(b"/")
    }

    /// Resolves the path as the kernel does for a call on an existing file, where a trailing slash forces
    /// `follow_symlink`.
    pub fn resolve_file(&self, call: &SeccompNotification, follow_symlink: bool) -> Result<ResolvedPath> {
        ResolvedPath::resolve_path(call, self.base_fd, &self.path, follow_symlink || self.has_trailing_slash())
    }
}

impl ResolvedPath {
    /// Resolves `argument` as a directory entry to create, rename or remove.
    pub fn resolve_entry(call: &SeccompNotification, argument: PathArgument) -> Result<ResolvedPath> {
        let RawPath { base_fd, path } = RawPath::from_argument(call, argument, 0)?;
        ResolvedPath::resolve_path(call, base_fd, &path, false)
    }

    /// Resolves `raw_path` relative to the caller's directory descriptor `base_fd`. An empty `raw_path` refers to
    /// `base_fd` itself. Fails with `EPERM` if `raw_path` passes through a descriptor of an unrelated process.
    pub fn resolve_path(
        call: &SeccompNotification,
        base_fd: i32,
        raw_path: &Path,
        follow_symlink: bool,
    ) -> Result<ResolvedPath> {
        let flags = if raw_path.as_os_str().is_empty() { PATH_FLAGS } else { DIRECTORY_FLAGS };
        let base = match base_fd {
            _ if raw_path.is_absolute() => open_caller_link(call, "root", flags)?,
            libc::AT_FDCWD => open_caller_link(call, "cwd", flags)?,
            _ => open_caller_link(call, format_args!("fd/{base_fd}"), flags)
                .map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })?,
        };
        if raw_path.as_os_str().is_empty() {
            return ResolvedPath::from_descriptor(base, false);
        }
        let mut walker = PathWalker { call, symlink_count: 0 };
        let mut target = run_as_caller(call, || walker.walk_path(base, raw_path, follow_symlink, false))?;
        if follow_symlink && target.has_trailing_slash && target.file_type.is_ok_and(|kind| kind != FileType::Directory)
        {
            target.file_type = Err(Errno::NOTDIR);
        }
        Ok(target)
    }

    fn from_descriptor(descriptor: OwnedFd, has_trailing_slash: bool) -> Result<ResolvedPath> {
        let (path, file_type) = (read_descriptor_path(descriptor.as_fd())?, read_file_type(&descriptor, "".as_ref()));
        Ok(ResolvedPath { path, file_type, descriptor, name: None, has_trailing_slash })
    }

    /// Returns whether the argument names a directory entry. No call can create, rename or remove any other argument.
    pub fn is_entry(&self) -> bool {
        self.name.is_some()
    }

    /// Fails as a call that creates this entry would, if the entry exists or cannot be looked up.
    pub fn check_missing(&self) -> Result<()> {
        match self.file_type {
            Ok(_) => Err(Errno::EXIST),
            Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Returns the directory and path arguments with which an `*at` call of the supervisor reaches this file. Unless
    /// `is_entry` is true, the call must follow symlinks.
    pub fn get_lookup_arguments(&self) -> (BorrowedFd<'_>, OsString) {
        let (directory, mut name) = match &self.name {
            Some(name) => (self.descriptor.as_fd(), name.clone()),
            None => (CWD, format_descriptor_link(&self.descriptor).into()),
        };
        if self.has_trailing_slash {
            name.push("/");
        }
        (directory, name)
    }

    /// Opens the file. Fails with `ELOOP` if the entry is a symlink, whose target has not been checked. `flags` must be
    /// valid for `openat2`.
    pub fn open_file(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let (directory, name) = self.get_lookup_arguments();
        let flags = flags | OFlags::CLOEXEC | if flags.contains(OFlags::PATH) { flags } else { OFlags::NOCTTY };
        if self.is_entry() {
            rustix::fs::openat2(directory, name, flags, mode, ResolveFlags::NO_SYMLINKS)
        } else {
            rustix::fs::openat(directory, name, flags - OFlags::NOFOLLOW, mode)
        }
    }
}

impl PathWalker<'_> {
    /// Resolves `path` from `base`, which is the caller's root if `path` is absolute.
    fn walk_path(
        &mut self,
        base: OwnedFd,
        path: &Path,
        follow_symlink: bool,
        has_trailing_slash: bool,
    ) -> Result<ResolvedPath> {
        let bytes = path.as_os_str().as_bytes();
        let has_trailing_slash = has_trailing_slash || bytes.ends_with(b"/");
        let name_end = bytes.iter().rposition(|byte| *byte != b'/').map_or(0, |index| index + 1);
        let name_start = memchr::memrchr(b'/', &bytes[..name_end]).map_or(0, |index| index + 1);
        let name = OsStr::from_bytes(&bytes[name_start..name_end]);
        if matches!(name.as_bytes(), b"" | b"." | b"..") {
            return ResolvedPath::from_descriptor(self.open_directory(base, bytes)?, has_trailing_slash);
        }
        let directory = self.open_directory(base, &bytes[..name_start])?;
        let file_type = read_file_type(&directory, name);
        // `directory` cannot be searched.
        if file_type == Err(Errno::ACCESS) {
            return Err(Errno::ACCESS);
        }
        if follow_symlink && file_type == Ok(FileType::Symlink) {
            return match self.read_symlink(&directory, name)? {
                SymlinkTarget::File(file) => ResolvedPath::from_descriptor(file, has_trailing_slash),
                SymlinkTarget::Path(target) => {
                    let base = self.select_base(directory, &target)?;
                    self.walk_path(base, &target, true, has_trailing_slash)
                }
            };
        }
        let path = read_descriptor_path(directory.as_fd())?.join(name);
        Ok(ResolvedPath { path, file_type, descriptor: directory, name: Some(name.into()), has_trailing_slash })
    }

    /// Opens the directory `path` from `base`, which is the caller's root if `path` is absolute.
    fn open_directory(&mut self, base: OwnedFd, path: &[u8]) -> Result<OwnedFd> {
        let Some(start) = path.iter().position(|byte| *byte != b'/') else { return Ok(base) };
        let open_without_symlinks = |directory: &OwnedFd, path: &[u8], flags: ResolveFlags| {
            let flags = flags | ResolveFlags::NO_SYMLINKS;
            rustix::fs::openat2(directory, path, DIRECTORY_FLAGS, Mode::empty(), flags)
        };
        match open_without_symlinks(&base, &path[start..], ResolveFlags::BENEATH) {
            // `path` contains a symlink or `..`.
            Err(Errno::LOOP | Errno::XDEV | Errno::AGAIN) => {}
            result => return result,
        }
        let mut directory = base;
        for name in path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
            if name == b".." && is_same_file(rustix::fs::fstat(&directory)?, &self.call.build_proc_path("root")) {
                continue;
            }
            directory = match open_without_symlinks(&directory, name, ResolveFlags::empty()) {
                Err(Errno::LOOP) => match self.read_symlink(&directory, OsStr::from_bytes(name))? {
                    SymlinkTarget::File(file) => open_without_symlinks(&file, b".", ResolveFlags::empty())?,
                    SymlinkTarget::Path(target) => {
                        let base = self.select_base(directory, &target)?;
                        self.open_directory(base, target.as_os_str().as_bytes())?
                    }
                },
                result => result?,
            };
        }
        Ok(directory)
    }

    fn select_base(&self, directory: OwnedFd, path: &Path) -> Result<OwnedFd> {
        if path.is_absolute() { open_caller_link(self.call, "root", DIRECTORY_FLAGS) } else { Ok(directory) }
    }

    fn read_symlink(&mut self, directory: &OwnedFd, name: &OsStr) -> Result<SymlinkTarget> {
        self.symlink_count += 1;
        if self.symlink_count > MAX_SYMLINKS {
            return Err(Errno::LOOP);
        }
        let caller = self.call.caller.as_raw_pid();
        if let Ok(proc_path) = read_descriptor_path(directory.as_fd())?.strip_prefix("/proc") {
            match proc_path.iter().next().map(|component| component.to_string_lossy().parse::<i32>()) {
                None if name == "self" || name == "thread-self" => {
                    return Ok(SymlinkTarget::Path(caller.to_string().into()));
                }
                Some(Ok(owner)) => {
                    // SAFETY: `getsid` has no side effects.
                    let is_same_command = unsafe { libc::getsid(owner) == libc::getsid(caller) };
                    // Landlock keeps the caller, but not the supervisor, from opening another process's descriptors.
                    if !is_same_command {
                        return Err(Errno::PERM);
                    }
                    return rustix::fs::openat(directory, name, PATH_FLAGS, Mode::empty()).map(SymlinkTarget::File);
                }
                _ => {}
            }
        }
        Ok(SymlinkTarget::Path(match rustix::fs::readlinkat(directory, name, Vec::new()) {
            Ok(target) => OsString::from_vec(target.into_bytes()).into(),
            // Another process removed or replaced the symlink, so look `name` up again.
            Err(Errno::INVAL | Errno::NOENT) => name.into(),
            Err(error) => return Err(error),
        }))
    }
}

pub fn read_link(path: &Path) -> Result<PathBuf> {
    Ok(OsString::from_vec(rustix::fs::readlink(path, Vec::new())?.into_bytes()).into())
}

/// Returns the magic link through which the supervisor can pass its `descriptor` to a call that takes a path.
pub fn format_descriptor_link(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

fn open_caller_link(call: &SeccompNotification, name: impl std::fmt::Display, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::open(call.build_proc_path(name), flags, Mode::empty())
}

fn read_file_type(directory: &OwnedFd, name: &OsStr) -> Result<FileType> {
    let stat = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH)?;
    Ok(FileType::from_raw_mode(stat.st_mode))
}

fn read_descriptor_link(descriptor: BorrowedFd) -> Result<PathBuf> {
    let target = DESCRIPTOR_DIRECTORY.with(|cell| {
        let directory = match cell.get() {
            Some(directory) => directory,
            None => {
                let directory = rustix::fs::open("/proc/self/fd", DIRECTORY_FLAGS, Mode::empty())?;
                cell.get_or_init(|| directory)
            }
        };
        rustix::fs::readlinkat(directory, DecInt::from_fd(descriptor), Vec::new())
    })?;
    Ok(OsString::from_vec(target.into_bytes()).into())
}

/// Returns the path of `descriptor`. An unlinked file has its former path.
fn read_descriptor_path(descriptor: BorrowedFd) -> Result<PathBuf> {
    let path = match read_descriptor_link(descriptor) {
        Err(Errno::NAMETOOLONG) => return read_truncated_path(descriptor),
        result => result?,
    };
    match path.as_os_str().as_bytes().strip_suffix(DELETED_SUFFIX) {
        Some(former_path) if !is_same_file(rustix::fs::fstat(descriptor)?, &path) => {
            let is_memfd = former_path.starts_with(b"/memfd:");
            Ok(OsStr::from_bytes(if is_memfd { b"memfd" } else { former_path }).into())
        }
        _ => Ok(path),
    }
}

/// Returns the longest prefix of the path of `directory` that fits in `PATH_MAX`, followed by `TRUNCATED_COMPONENTS`.
fn read_truncated_path(directory: BorrowedFd) -> Result<PathBuf> {
    let open_parent = |directory: BorrowedFd| {
        rustix::fs::openat(directory, "..", PATH_FLAGS, Mode::empty()).map_err(|_| Errno::NAMETOOLONG)
    };
    let mut ancestor = open_parent(directory)?;
    loop {
        match read_descriptor_link(ancestor.as_fd()) {
            Err(Errno::NAMETOOLONG) => ancestor = open_parent(ancestor.as_fd())?,
            result => return Ok(result?.join(TRUNCATED_COMPONENTS)),
        }
    }
}

fn is_same_file(stat: Stat, path: &Path) -> bool {
    rustix::fs::stat(path).is_ok_and(|other| (other.st_dev, other.st_ino) == (stat.st_dev, stat.st_ino))
}
