//! Statically resolves the file operands of a shell command line.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::PathPolicy;
use super::git::GitInvocation;
use super::shell::{Script, SimpleCommand, StdinSource, Word, get_program_name};
use crate::os::file;
use crate::secrets::protected;

const MAX_DIRECTORIES: usize = 16;
/// The maximum number of paths that a glob expands to. Further matches are protected only by the sandbox and by
/// redaction.
const MAX_GLOB_MATCHES: usize = 2000;
const REMOVAL_PROGRAMS: [&str; 6] = ["rm", "rmdir", "unlink", "shred", "trash", "mv"];

/// Resolves the words of one command line to paths.
pub(super) struct OperandResolver<'a> {
    path_policy: &'a PathPolicy,
    /// Every possible working directory of the command line, in order, since any `cd` may fail or run in a subshell.
    directories: Vec<PathBuf>,
    /// Whether the command line may also change to a directory that is not in `directories`.
    has_unknown_directory: bool,
}

impl<'a> OperandResolver<'a> {
    pub fn new(script: &Script, cwd: &Path, path_policy: &'a PathPolicy) -> OperandResolver<'a> {
        let mut resolver =
            OperandResolver { path_policy, directories: vec![file::resolve_path(cwd)], has_unknown_directory: false };
        for command in &script.commands {
            match (command.get_program(), command.get_arguments()) {
                ("cd", [directory]) => resolver.record_directory_change(directory),
                ("cd", []) => resolver.record_directory_change(&Word::from_literal("~")),
                ("cd" | "pushd" | "popd", _) => resolver.has_unknown_directory = true,
                ("git", arguments) => {
                    for directory in GitInvocation::parse(arguments).directories {
                        resolver.record_directory_change(directory);
                    }
                }
                _ => {}
            }
        }
        resolver
    }

    fn record_directory_change(&mut self, directory: &Word) {
        let path = directory.to_path().filter(|path| !directory.has_wildcard() && !is_unknown_directory(path));
        let Some(path) = path else {
            self.has_unknown_directory = true;
            return;
        };
        let targets = self
            .directories
            .iter()
            .map(|base| file::resolve_path(&self.path_policy.directories.expand_path(&path, base)));
        let targets: Vec<_> = targets.collect();
        // Prefer the most recent base directory that contains the target, so that `cd a && cd ..` resolves inside the
        // workspace.
        let existing = targets.iter().rfind(|directory| directory.is_dir()).or(targets.last());
        if self.directories.len() < MAX_DIRECTORIES {
            self.directories.extend(existing.cloned());
        } else {
            self.has_unknown_directory = true;
        }
    }

    /// Returns whether every working directory is in the workspace and is not a bare repository, whose config is
    /// untrusted. Allow rules apply only inside the workspace.
    pub fn is_confined_to_workspace(&self) -> bool {
        let is_inside = |directory: &PathBuf| {
            *directory == self.path_policy.workspace.cwd
                || (self.is_in_workspace(directory) && !directory.join("HEAD").is_file())
        };
        !self.has_unknown_directory && self.directories.iter().all(is_inside)
    }

    /// Returns whether every working directory belongs to the workspace's own repository, and not to a nested one.
    pub fn is_confined_to_root_repository(&self) -> bool {
        let root = self.path_policy.workspace.root.as_path();
        let is_inside = |directory: &PathBuf| crate::git::find_work_tree(directory.ancestors()) == Some(root);
        !self.has_unknown_directory && self.directories.iter().all(is_inside)
    }

    /// Returns whether the final working directory is outside the workspace, such as a clone in a temporary directory.
    pub fn is_final_directory_external(&self) -> bool {
        !self.has_unknown_directory && self.directories.last().is_some_and(|directory| !self.is_in_workspace(directory))
    }

    /// Resolves `word`, which need not exist, against the final working directory.
    pub fn resolve_new_path(&self, word: &Word) -> Option<PathBuf> {
        Some(file::resolve_path(&self.path_policy.directories.expand_path(&word.to_path()?, self.directories.last()?)))
    }

    fn is_in_workspace(&self, path: &Path) -> bool {
        self.path_policy.workspace.writable.iter().any(|root| path.starts_with(root))
    }

    /// Returns the existing paths among the arguments and the input redirection of `command`.
    pub fn resolve_operands(&self, command: &SimpleCommand) -> Vec<PathBuf> {
        let mut paths: Vec<_> = command.get_arguments().iter().flat_map(|word| self.expand_word(word)).collect();
        for word in command.get_arguments() {
            if let Some((_, value)) = word.text.split_once('=') {
                paths.extend(self.expand_word(&Word::from_literal(value)));
            }
            // `git show HEAD:.env` works even if the file is absent from the working tree.
            if let Some((_, path)) = word.text.split_once(':')
                && command.get_program() == "git"
                && protected::is_secret_name(get_program_name(path))
            {
                paths.push(self.path_policy.workspace.root.join(path));
            }
        }
        if let StdinSource::File(input) = &command.input {
            paths.extend(self.expand_word(input));
        }
        paths
    }

    /// Returns whether `command` removes or moves a git directory of the workspace, or a file in one.
    pub fn removes_git_data(&self, command: &SimpleCommand) -> bool {
        let program = get_program_name(command.get_program());
        let mut operands: Vec<_> = command.get_arguments().iter().filter(|word| !word.text.starts_with('-')).collect();
        if program == "find" && command.get_arguments().iter().any(|word| word.text == "-delete") {
            let search_roots = command.get_arguments().iter().take_while(|word| !word.text.starts_with('-'));
            return search_roots
                .flat_map(|word| self.expand_word(word))
                .any(|path| self.is_in_git_directory(&resolve_parent(&path)));
        }
        if !REMOVAL_PROGRAMS.contains(&program) {
            return false;
        }
        if program == "mv" {
            operands.pop();
        }
        let contains_git_directory =
            |path: &Path| self.path_policy.workspace.git.as_ref().is_some_and(|git| git.starts_with(path));
        let mut paths = operands.into_iter().flat_map(|word| self.expand_word(word)).map(|path| resolve_parent(&path));
        paths.any(|path| self.is_in_git_directory(&path) || contains_git_directory(&path))
    }

    fn is_in_git_directory(&self, path: &Path) -> bool {
        let workspace = &self.path_policy.workspace;
        workspace.git.as_ref().is_some_and(|git| path.starts_with(git))
            || workspace.writable.iter().any(|root| path.starts_with(root.join(".git")))
    }

    fn expand_word(&self, word: &Word) -> Vec<PathBuf> {
        let Some(path) = word.to_path().filter(|path| !path.is_empty()) else { return Vec::new() };
        let mut paths = Vec::new();
        for directory in &self.directories {
            let path = self.path_policy.directories.expand_path(&path, directory);
            if word.has_wildcard() {
                paths.extend(expand_glob(&path, directory));
            }
            paths.push(path);
        }
        paths.retain(|path| path.symlink_metadata().is_ok());
        paths.dedup();
        paths
    }
}

/// Returns whether `path` is `-`, `~-` or `~user`, which cannot be resolved statically.
fn is_unknown_directory(path: &str) -> bool {
    path.starts_with('-') || (path.starts_with('~') && !Path::new(path).starts_with("~"))
}

/// Resolves symlinks in the parent of `path` only, because removing a symlink does not affect its target.
fn resolve_parent(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => file::resolve_path(parent).join(name),
        _ => file::resolve_path(path),
    }
}

/// Expands the glob `pattern` relative to `directory`. As in the shell, `*` does not match a leading dot.
fn expand_glob(pattern: &Path, directory: &Path) -> Vec<PathBuf> {
    let (base, rest) = match pattern.strip_prefix(directory) {
        Ok(rest) => (directory, rest),
        Err(_) => (Path::new("/"), pattern),
    };
    let mut matches = vec![base.to_owned()];
    for component in rest {
        let glob = component.as_bytes();
        if !glob.iter().any(|byte| b"*?[{".contains(byte)) {
            matches = matches.iter().map(|path| path.join(component)).collect();
            continue;
        }
        let is_match = |name: &[u8]| {
            (!name.starts_with(b".") || glob.starts_with(b".") || glob.starts_with(b"{"))
                && fast_glob::glob_match(glob, name)
        };
        let entries = matches.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let matching = entries.filter(|entry| is_match(entry.file_name().as_bytes()));
        matches = matching.map(|entry| entry.path()).take(MAX_GLOB_MATCHES).collect();
    }
    matches
}
