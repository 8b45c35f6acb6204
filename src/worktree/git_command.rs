//! Runs git outside the sandbox, without the hooks and monitors that a repository configures.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::context::{Error, Result, text};
use crate::os::{self, Command, ExitStatus, Interest, Process};

const GIT_TIMEOUT: Duration = Duration::from_secs(600);
/// Variables that would redirect git to another repository, as when hame runs in a git hook.
const REPOSITORY_VARIABLES: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

/// Overrides of the ignore rules for untracked paths; the last match applies. `.env` files are sources. Dependency
/// directories are not, even if no rule ignores them.
#[rustfmt::skip]
const EXCLUDE_OPTIONS: [&str; 8] = [
    "--exclude-standard", "--exclude=!.env", "--exclude=!.env.*", "--exclude=.env/", "--exclude=.venv/",
    "--exclude=venv/", "--exclude=node_modules/", "--exclude=__pycache__/",
];

/// Runs git in `directory` and returns its stdout.
pub(super) fn run_git(directory: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let (mut stdout, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut command = Command::new("git");
    command.add_arguments(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]).add_arguments(arguments);
    command.set_working_directory(directory).set_null_stdin()?;
    command.set_stdout(stdout.try_clone()?).set_stderr(stderr.try_clone()?);
    for name in REPOSITORY_VARIABLES {
        command.remove_env_variable(name);
    }
    let process = Process::spawn(command)
        .map_err(|error| Error::failure(format!("cannot run git in {}: {error}", directory.display())))?;
    os::wait_for_readiness(&[Interest::Read(process.exit_fd())], Some(Instant::now() + GIT_TIMEOUT))?;
    let exit_status = process.poll_exit_status().unwrap_or(ExitStatus::TimedOut);
    let succeeded = exit_status == ExitStatus::Exited(0);
    let output_file = if succeeded { &mut stdout } else { &mut stderr };
    let mut output = Vec::new();
    output_file.rewind()?;
    output_file.read_to_end(&mut output)?;
    if succeeded {
        return Ok(output);
    }
    let message = String::from_utf8_lossy(&output);
    let message = text::truncate_middle(message.trim(), 2000);
    Err(Error::failure(format!("git {} failed in {} ({exit_status}): {message}", arguments[0], directory.display())))
}

/// Returns the object id of `revision`, or `None` if it does not exist.
pub(super) fn resolve_revision(directory: &Path, revision: &str) -> Option<String> {
    let output = run_git(directory, &["rev-parse", "--quiet", "--verify", revision]).ok()?;
    Some(String::from_utf8_lossy(&output).trim().into())
}

fn list_files(root: &Path, options: &[&str]) -> Result<BTreeSet<PathBuf>> {
    let output = run_git(root, &[&["ls-files", "-z"], options, &EXCLUDE_OPTIONS].concat())?;
    let names = output.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name.strip_suffix(b"/").unwrap_or(name)).into()).collect())
}

/// Returns the ignored files and outermost ignored directories, relative to `root`.
pub(super) fn list_ignored_paths(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut paths = list_files(root, &["--others", "--ignored", "--directory"])?;
    // Git also lists the entries of a directory that contains only ignored paths.
    let listed_paths = paths.clone();
    paths.retain(|path| !path.ancestors().skip(1).any(|ancestor| listed_paths.contains(ancestor)));
    Ok(paths)
}

/// Returns the tracked and unignored paths, relative to `root`, including those of nested repositories. A tracked path
/// may not exist.
pub(super) fn list_source_paths(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut paths = BTreeSet::new();
    for path in list_files(root, &["--cached", "--others"])? {
        let absolute_path = root.join(&path);
        if absolute_path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
            && crate::git::is_work_tree(&absolute_path)
        {
            paths.extend(list_source_paths(&absolute_path)?.iter().map(|nested_path| path.join(nested_path)));
        } else {
            paths.insert(path);
        }
    }
    Ok(paths)
}
