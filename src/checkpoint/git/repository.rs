//! Reads the git state of a work tree, and runs git in it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{GitState, HEAD, INDEX, STASH, is_file_name};
use crate::config::Workspace;
use crate::context::{Error, Result, text};
use crate::git::{self, OPERATION_ENTRIES, REFTABLE, RefSnapshot};
use crate::os::{Command, ExitStatus, Process, file};
use crate::store::checkpoints::{CheckpointStore, MovedRef};

const GIT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_FILE_BYTES: u64 = 1 << 30;
/// The variables that would redirect git to another repository.
const REPOSITORY_VARIABLES: [&str; 4] = ["GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"];

/// The repository at the workspace root.
#[derive(Clone)]
pub struct GitRepository {
    work_tree: PathBuf,
    /// The directory of this work tree's `HEAD` and index.
    pub(super) git_directory: PathBuf,
    common_directory: PathBuf,
}

impl GitRepository {
    pub fn from_workspace(workspace: &Workspace) -> Option<GitRepository> {
        Some(GitRepository {
            common_directory: workspace.git.clone()?,
            git_directory: file::resolve_path(&git::find_git_directory(&workspace.root)),
            work_tree: workspace.root.clone(),
        })
    }

    /// Returns the path that git writes to make the change `moved`.
    pub fn get_written_path(&self, moved: &MovedRef) -> PathBuf {
        let name = &moved.name;
        if is_file_name(name) {
            self.git_directory.join(name)
        } else if self.uses_reftable() {
            (if name == HEAD { &self.git_directory } else { &self.common_directory }).join(REFTABLE)
        } else if name == HEAD {
            self.git_directory.join(name)
        } else if name == STASH {
            self.common_directory.join("logs").join(name)
        } else if moved.after.is_none() {
            // A packed ref has no file to delete.
            self.common_directory.join(format!("{name}.lock"))
        } else {
            self.common_directory.join(name)
        }
    }

    fn uses_reftable(&self) -> bool {
        self.common_directory.join(REFTABLE).exists()
    }

    pub fn read_head(&self) -> Option<String> {
        if !self.uses_reftable() {
            return Some(file::read_text(&self.git_directory.join(HEAD)).ok()??.trim().into());
        }
        match self.run_git(&["symbolic-ref", HEAD]) {
            Ok(target) => Some(format!("ref: {}", target.trim())),
            Err(_) => Some(self.run_git(&["rev-parse", HEAD]).ok()?.trim().into()),
        }
    }

    /// Returns the refs that other worktrees have checked out.
    pub fn list_branches_of_other_worktrees(&self) -> HashSet<String> {
        let linked = std::fs::read_dir(self.common_directory.join("worktrees")).into_iter().flatten().flatten();
        let mut branches = HashSet::new();
        for git_directory in linked.map(|entry| entry.path()).chain([self.common_directory.clone()]) {
            if git_directory != self.git_directory {
                let head = GitRepository { git_directory, ..self.clone() }.read_head().unwrap_or_default();
                branches.extend(git::parse_symbolic_ref(&head).map(String::from));
            }
        }
        branches
    }

    /// Reads the state, and stores the content of its files. Calls `before_read` with each path whose modification
    /// would make the result stale.
    pub(super) fn read_state(&self, db: &CheckpointStore, before_read: &mut dyn FnMut(&Path)) -> Result<GitState> {
        before_read(&self.git_directory);
        let mut state = self.read_refs(before_read)?;
        let mut pending: Vec<String> = OPERATION_ENTRIES.into_iter().chain([INDEX]).map(String::from).collect();
        while let Some(name) = pending.pop() {
            let path = self.git_directory.join(&name);
            let Ok(metadata) = path.symlink_metadata() else { continue };
            before_read(&path);
            if metadata.is_dir() {
                let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| format!("{name}/{}", entry.file_name().to_string_lossy())));
            } else if let Some(content) = file::read_bytes(&path, MAX_FILE_BYTES)? {
                state.insert(name, db.store_bytes(&content)?.to_reference());
            }
        }
        Ok(state)
    }

    fn read_refs(&self, before_read: &mut dyn FnMut(&Path)) -> Result<GitState> {
        let RefSnapshot { mut refs, stashes } = if self.uses_reftable() {
            before_read(&self.common_directory.join(REFTABLE));
            before_read(&self.git_directory.join(REFTABLE));
            self.query_refs()?
        } else {
            RefSnapshot::from_repository(&self.common_directory, before_read)
        };
        refs.retain(|name, _| name.starts_with("refs/heads/") || name.starts_with("refs/tags/"));
        refs.extend(self.read_head().map(|head| (HEAD.into(), head)));
        if !stashes.is_empty() {
            refs.insert(STASH.into(), stashes.join("\n"));
        }
        Ok(refs)
    }

    fn query_refs(&self) -> Result<RefSnapshot> {
        let listing =
            self.run_git(&["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags"])?;
        let refs = listing.lines().filter_map(|line| line.split_once(' '));
        let stashes = self.run_git(&["stash", "list", "--format=%H %gs"])?;
        Ok(RefSnapshot {
            refs: refs.map(|(name, id)| (name.into(), id.into())).collect(),
            stashes: stashes.lines().rev().map(String::from).collect(),
        })
    }

    pub(super) fn run_git(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run_git_with_input(arguments, b"", None)?).into())
    }

    /// Runs git without hooks and returns its stdout. `index_file` replaces the repository's index.
    pub(super) fn run_git_with_input(
        &self,
        arguments: &[&str],
        input: &[u8],
        index_file: Option<&Path>,
    ) -> Result<Vec<u8>> {
        let [mut stdin, stdout, stderr] = [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
        stdin.write_all(input)?;
        stdin.rewind()?;
        let mut command = Command::new("git");
        for name in REPOSITORY_VARIABLES {
            command.remove_env_variable(name);
        }
        command
            .add_arguments(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"])
            .add_arguments(["-c", "log.showSignature=false"])
            .add_arguments(arguments)
            .set_env_variables([("GIT_DIR", &self.git_directory), ("GIT_WORK_TREE", &self.work_tree)])
            .set_env_variables(index_file.map(|path| ("GIT_INDEX_FILE", path)))
            .set_working_directory(&self.work_tree)
            .set_stdin(stdin)
            .set_stdout(stdout.try_clone()?)
            .set_stderr(stderr.try_clone()?);
        let process = Process::spawn(command).map_err(|error| Error::failure(format!("cannot run git: {error}")))?;
        process.wait_for_exit(GIT_TIMEOUT);
        if process.poll_exit_status() == Some(ExitStatus::Exited(0)) {
            return read_output(stdout);
        }
        let message = text::truncate_line(String::from_utf8_lossy(&read_output(stderr)?).trim(), 200);
        Err(Error::failure(format!("git {} failed: {message}", arguments[0])))
    }
}

fn read_output(mut output: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    Ok(bytes)
}
