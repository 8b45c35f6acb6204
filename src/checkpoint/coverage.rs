//! The paths that checkpoints exclude. All other workspace paths are tracked, regardless of git's ignore rules.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::context::Error;
use crate::git::PathStatusCache;
use crate::os::Mutex;
use crate::store::checkpoints::UntrackedReason;

pub(super) const MAX_FILE_BYTES: u64 = 128 << 20;
/// The maximum number of files and directories in a workspace. Checkpoints are disabled for larger workspaces.
pub(super) const MAX_ENTRIES: usize = 500_000;
const MAX_TOTAL_BYTES: u64 = 2 << 30;
/// The maximum size, in bytes, of a file to which `MAX_TOTAL_BYTES_WITH_SMALL_FILES` applies. The higher total limit
/// prevents large data files from excluding source files.
const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;
const MAX_TOTAL_BYTES_WITH_SMALL_FILES: u64 = 3 << 30;

/// Build output directories, as pairs of directory name and sibling file names. If the list of siblings is non-empty,
/// at least one sibling must exist.
const BUILD_OUTPUT_DIRECTORIES: [(&str, &[&str]); 11] = [
    ("node_modules", &[]),
    ("__pycache__", &[]),
    ("target", &["Cargo.toml", "pom.xml", "build.sbt", "project.clj"]),
    (".gradle", &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"]),
    (".next", &["package.json"]),
    (".nuxt", &["package.json"]),
    (".svelte-kit", &["package.json"]),
    (".turbo", &["package.json"]),
    (".dart_tool", &["pubspec.yaml"]),
    (".zig-cache", &["build.zig"]),
    ("_build", &["mix.exs", "dune-project"]),
];
/// The entries that tools create at the top level of a virtualenv.
#[rustfmt::skip]
const VIRTUALENV_ENTRIES: [&str; 13] = [
    "pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", "man", "CACHEDIR.TAG", ".gitignore", ".lock",
    ".DS_Store", "pip-selfcheck.json",
];

/// Decides which new directories a scan excludes. Its caches are valid for one scan.
pub(super) struct DirectoryClassifier {
    git_status: Mutex<PathStatusCache>,
    /// Whether each directory or one of its ancestors is build output.
    is_in_build_output: Mutex<HashMap<PathBuf, bool>>,
}

impl DirectoryClassifier {
    /// Creates a classifier for the directories under `roots`, which are covered wherever they are located.
    pub fn new(roots: &[PathBuf]) -> DirectoryClassifier {
        let is_in_build_output = Mutex::new(roots.iter().map(|root| (root.clone(), false)).collect());
        DirectoryClassifier { git_status: Mutex::default(), is_in_build_output }
    }

    /// Returns the reason to exclude `directory` from checkpoints, or `None` if `directory` is covered. Build output
    /// that contains a file in git's index is covered, except for its ignored subdirectories that contain none.
    pub fn find_untracked_reason(&self, directory: &Path) -> Option<UntrackedReason> {
        let is_excluded = if is_build_output(directory) {
            !self.git_status.lock().is_tracked(directory)
        } else {
            self.has_build_output_ancestor(directory) && self.git_status.lock().is_ignored(directory, true)
        };
        if is_excluded {
            return Some(UntrackedReason::BuildOutput);
        }
        rustix::fs::access(directory, Access::READ_OK | Access::EXEC_OK).err().map(|_| UntrackedReason::Unreadable)
    }

    fn has_build_output_ancestor(&self, path: &Path) -> bool {
        let Some(parent) = path.parent() else { return false };
        if let Some(result) = self.is_in_build_output.lock().get(parent) {
            return *result;
        }
        let result = is_build_output(parent) || self.has_build_output_ancestor(parent);
        self.is_in_build_output.lock().insert(parent.into(), result);
        result
    }
}

fn is_build_output(directory: &Path) -> bool {
    for (name, siblings) in BUILD_OUTPUT_DIRECTORIES {
        if directory.ends_with(name)
            && (siblings.is_empty() || siblings.iter().any(|sibling| directory.with_file_name(sibling).exists()))
        {
            return true;
        }
    }
    if is_virtualenv(directory) {
        return !has_non_virtualenv_entry(directory);
    }
    is_virtualenv_library(directory) || directory.join("CACHEDIR.TAG").is_file()
}

pub(super) fn is_virtualenv(directory: &Path) -> bool {
    directory.join("pyvenv.cfg").is_file()
}

/// Returns whether `directory` holds a virtualenv's installed packages, as `lib/python3.13` does.
fn is_virtualenv_library(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().as_encoded_bytes();
    let is_versioned =
        |prefix: &[u8]| name.strip_prefix(prefix).and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit);
    (is_versioned(b"python") || is_versioned(b"pypy")) && directory.ancestors().nth(2).is_some_and(is_virtualenv)
}

pub(super) fn is_virtualenv_entry(name: &OsStr) -> bool {
    VIRTUALENV_ENTRIES.iter().any(|entry| name == *entry)
}

/// Returns whether the virtualenv `directory` also holds other files, as after `python -m venv .` in a project.
pub(super) fn has_non_virtualenv_entry(directory: &Path) -> bool {
    directory.read_dir().into_iter().flatten().flatten().any(|entry| !is_virtualenv_entry(&entry.file_name()))
}

/// Returns whether a file of `size` bytes can be tracked when the other tracked files total `total_bytes`.
pub(super) fn is_within_size_limits(size: u64, total_bytes: u64) -> bool {
    let max_total_bytes = if size <= MAX_SMALL_FILE_BYTES { MAX_TOTAL_BYTES_WITH_SMALL_FILES } else { MAX_TOTAL_BYTES };
    size <= MAX_FILE_BYTES && total_bytes + size <= max_total_bytes
}

pub(super) fn build_entry_limit_error() -> Error {
    Error::failure(format!("the workspace has over {}k files", MAX_ENTRIES / 1000))
}

/// Returns the user-facing description of `reason`, which is displayed after the path.
pub fn describe_untracked_reason(reason: UntrackedReason) -> &'static str {
    match reason {
        UntrackedReason::GitDirectory => "checkpoints do not cover git's own files",
        UntrackedReason::BuildOutput => "checkpoints do not cover build output directories",
        UntrackedReason::TooLarge => "it is too large for a checkpoint",
        UntrackedReason::Unreadable => "it could not be read for a checkpoint",
        UntrackedReason::Moved { .. } => "it was moved, and checkpoints do not cover its content",
        UntrackedReason::Special => "checkpoints do not cover a FIFO, a socket or a device",
    }
}
