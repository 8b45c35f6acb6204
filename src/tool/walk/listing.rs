//! Lists a directory, or iterates over a tree, and marks ignored entries.

use std::collections::VecDeque;
use std::fs::FileType;
use std::io;
use std::path::{Path, PathBuf};

use crate::git::{IgnoreRules, IgnoreSources};

/// A file, directory or symlink found by a walk.
pub struct DirectoryEntry {
    pub path: PathBuf,
    /// The type of the entry itself; symlinks are not followed.
    pub file_type: FileType,
    pub is_ignored: bool,
}

impl DirectoryEntry {
    pub fn is_directory_or_link_to_one(&self) -> bool {
        self.file_type.is_dir() || (self.file_type.is_symlink() && self.path.is_dir())
    }
}

/// A directory's entries except `.git`, and the ignore rules for those entries.
pub struct DirectoryListing {
    pub entries: Vec<DirectoryEntry>,
    pub rules: IgnoreRules,
    /// Ignore files that are not regular files, or cannot be read.
    pub unreadable_ignore_files: Vec<PathBuf>,
}

impl DirectoryListing {
    /// Lists an explicitly requested `directory`. If `directory` itself is ignored, its entries are not marked as
    /// ignored.
    pub fn read_root(directory: &Path) -> io::Result<DirectoryListing> {
        let (entries, _) = read_entries(directory)?;
        let mut unreadable_ignore_files = Vec::new();
        let rules = IgnoreRules::load_root_rules(directory, &mut unreadable_ignore_files);
        Ok(DirectoryListing::from_entries(entries, rules, unreadable_ignore_files))
    }

    /// Lists a `directory` found during a walk, extending `parent_rules` with its ignore files.
    pub fn read_subdirectory(directory: &Path, parent_rules: &IgnoreRules) -> io::Result<DirectoryListing> {
        let (entries, files) = read_entries(directory)?;
        let mut unreadable_ignore_files = Vec::new();
        let rules = parent_rules.extend_for_directory(directory, files, &mut unreadable_ignore_files);
        Ok(DirectoryListing::from_entries(entries, rules, unreadable_ignore_files))
    }

    /// Returns whether all entries of the child `directory` are ignored, possibly by its own `.gitignore`.
    pub fn ignores_all_entries(&self, directory: &Path) -> bool {
        let files = IgnoreSources { git_ignore: true, ..IgnoreSources::default() };
        self.rules.extend_for_directory(directory, files, &mut Vec::new()).ignores_all_entries(directory)
            && !crate::git::is_work_tree(directory)
    }

    fn from_entries(
        mut entries: Vec<DirectoryEntry>,
        rules: IgnoreRules,
        unreadable_ignore_files: Vec<PathBuf>,
    ) -> DirectoryListing {
        for entry in &mut entries {
            entry.is_ignored = rules.is_ignored(&entry.path, entry.file_type.is_dir());
        }
        DirectoryListing { entries, rules, unreadable_ignore_files }
    }
}

fn read_entries(directory: &Path) -> io::Result<(Vec<DirectoryEntry>, IgnoreSources)> {
    let mut entries = Vec::new();
    let mut files = IgnoreSources::default();
    for entry in directory.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        let name = get_file_name(&path);
        files.git |= name == b".git";
        files.git_ignore |= name == b".gitignore";
        files.dot_ignore |= name == b".ignore";
        // `file_type` fails if the entry was removed concurrently.
        if name != b".git"
            && let Ok(file_type) = entry.file_type()
        {
            entries.push(DirectoryEntry { path, file_type, is_ignored: false });
        }
    }
    Ok((entries, files))
}

/// Returns the last component of `path`. `Path::file_name` parses the path, which is measurably slower in large trees.
pub fn get_file_name(path: &Path) -> &[u8] {
    let bytes = path.as_os_str().as_encoded_bytes();
    &bytes[memchr::memrchr(b'/', bytes).map_or(0, |offset| offset + 1)..]
}

/// A breadth-first iterator over the non-ignored entries of a tree. Directories are read lazily.
pub struct TreeEntries {
    pending_entries: Vec<DirectoryEntry>,
    pending_directories: VecDeque<(PathBuf, IgnoreRules)>,
}

impl TreeEntries {
    pub fn new(root: &Path) -> TreeEntries {
        let mut tree = TreeEntries { pending_entries: Vec::new(), pending_directories: VecDeque::new() };
        tree.enqueue_listing(DirectoryListing::read_root(root));
        tree
    }

    fn enqueue_listing(&mut self, listing: io::Result<DirectoryListing>) {
        let Ok(DirectoryListing { mut entries, rules, .. }) = listing else { return };
        entries.retain(|entry| !entry.is_ignored);
        for directory in entries.iter().filter(|entry| entry.file_type.is_dir()) {
            self.pending_directories.push_back((directory.path.clone(), rules.clone()));
        }
        self.pending_entries = entries;
    }
}

impl Iterator for TreeEntries {
    type Item = DirectoryEntry;

    fn next(&mut self) -> Option<DirectoryEntry> {
        while self.pending_entries.is_empty() {
            let (directory, rules) = self.pending_directories.pop_front()?;
            self.enqueue_listing(DirectoryListing::read_subdirectory(&directory, &rules));
        }
        self.pending_entries.pop()
    }
}
