//! The paths that a sandbox may read and write. All paths are absolute, and only the last component of a path may be a
//! symlink.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::{SandboxKind, SharedDirectories};

/// Writable devices: git requires `/dev/null`, and test runners need terminals and shared memory. Block devices are
/// excluded.
const DEVICES: [&str; 14] =
    ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm", "mqueue", "dri", "kvm", "kfd", "dxg"];
const NVIDIA_DEVICES: [&str; 12] = ["ctl", "-uvm", "-uvm-tools", "-modeset", "0", "1", "2", "3", "4", "5", "6", "7"];

/// The reason that a path is write-protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// The path is outside every writable directory.
    OutsideWritable,
    /// The path is a secret store or is denied by a `read:` rule.
    Hidden,
    /// The path is a hook or configuration file that is executed outside the sandbox.
    ExecutableConfig,
    /// The path is in a git directory, and undo could not revert the change.
    GitDirectory,
    /// The calling program was classified as read-only.
    ReadOnlyProgram,
    /// The path is not tracked by checkpoints.
    Untracked,
    /// The path is in a temporary or cache directory, and the session did not create it.
    Preexisting,
}

/// A set of path prefixes. Matching ignores case, because some file systems are case-insensitive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PathSet(BTreeSet<Vec<u8>>);

/// The file system policy of one sandbox kind. If several lists match a path, the longest prefix takes precedence.
#[derive(Clone, Debug)]
pub struct FilesystemPolicy {
    pub kind: SandboxKind,
    /// The workspace roots, which are writable except in the read-only sandbox.
    pub workspace: Vec<PathBuf>,
    /// The repository's common git directory, which is outside the workspace for a linked worktree.
    pub git_directory: Option<PathBuf>,
    /// Writable temporary directories, package caches and directories added by settings.
    pub scratch_directories: Vec<PathBuf>,
    pub shared_directories: SharedDirectories,
    /// Prefixes of writable temporary paths in otherwise read-only directories. The last component is a file name
    /// prefix.
    pub temporary_prefixes: Vec<PathBuf>,
    /// Paths that remain read-only even inside a writable directory: the home directory and the `PATH` entries.
    pub read_only_paths: Vec<PathBuf>,
    /// Hooks and configuration that execute outside the sandbox. The paths need not exist.
    pub executable_config: Vec<PathBuf>,
    pub hidden_paths: Vec<PathBuf>,
    /// Paths that remain readable even if they match `hidden_paths`.
    pub readable_paths: Vec<PathBuf>,
    /// The user's hidden GnuPG home, if commands may sign with its keys.
    pub gnupg_home: Option<PathBuf>,
}

impl FilesystemPolicy {
    /// Returns the directories that this sandbox kind may modify.
    pub(super) fn list_writable_directories(&self) -> Vec<&PathBuf> {
        match self.kind {
            SandboxKind::ReadOnly => Vec::new(),
            SandboxKind::Auto | SandboxKind::Open => {
                self.workspace.iter().chain(&self.scratch_directories).chain(&self.git_directory).collect()
            }
        }
    }

    pub(super) fn list_writable_devices(&self) -> Vec<PathBuf> {
        if self.kind == SandboxKind::ReadOnly {
            return vec!["/dev/null".into(), "/dev/tty".into()];
        }
        let mut devices: Vec<_> = DEVICES.iter().map(|name| Path::new("/dev").join(name)).collect();
        if Path::new("/dev/nvidiactl").exists() {
            devices.extend(NVIDIA_DEVICES.iter().map(|suffix| PathBuf::from(format!("/dev/nvidia{suffix}"))));
        }
        devices
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        let hidden_length = find_longest_prefix(&self.hidden_paths, path);
        hidden_length.is_some() && hidden_length > find_longest_prefix(&self.readable_paths, path)
    }
}

/// Returns the byte length of the longest entry of `directories` that is `path` or an ancestor of `path`.
pub(super) fn find_longest_prefix<'a>(
    directories: impl IntoIterator<Item = &'a PathBuf>,
    path: &Path,
) -> Option<usize> {
    let path = path.as_os_str().as_encoded_bytes();
    let is_prefix =
        |directory: &&[u8]| matches!(path.strip_prefix(*directory), Some([] | [b'/', ..])) || *directory == b"/";
    directories
        .into_iter()
        .map(|directory| directory.as_os_str().as_encoded_bytes())
        .filter(is_prefix)
        .map(<[u8]>::len)
        .max()
}

impl PathSet {
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> PathSet {
        PathSet(paths.into_iter().map(|path| to_lowercase_bytes(&path.components().collect::<PathBuf>())).collect())
    }

    /// Returns the byte length of the longest member that is `path` or an ancestor of `path`.
    pub fn find_longest_prefix(&self, path: &Path) -> Option<usize> {
        if self.0.is_empty() {
            return None;
        }
        // Comparing bytes is several times faster than comparing `Path` components.
        let path = to_lowercase_bytes(path);
        let ancestor_lengths = memchr::memrchr_iter(b'/', &path).map(|index| index.max(1));
        std::iter::once(path.len()).chain(ancestor_lengths).find(|length| self.0.contains(&path[..*length]))
    }

    /// Returns whether any member is `directory` or a descendant of `directory`.
    pub fn has_path_under(&self, directory: &Path) -> bool {
        let mut prefix = to_lowercase_bytes(directory);
        if self.0.contains(&prefix) {
            return true;
        }
        if !prefix.ends_with(b"/") {
            prefix.push(b'/');
        }
        let mut successors = self.0.range::<[u8], _>((Bound::Included(&*prefix), Bound::Unbounded));
        successors.next().is_some_and(|member| member.starts_with(&prefix))
    }
}

fn to_lowercase_bytes(path: &Path) -> Vec<u8> {
    path.as_os_str().as_encoded_bytes().to_ascii_lowercase()
}
