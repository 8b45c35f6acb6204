//! Permits safe edits to a repository's `config`, such as those by `git init` and `git push -u`.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::files::FileRequest;
use super::git;
use super::identity::run_as_caller;
use super::notification::{SyscallResponse, to_errno};
use super::paths::ResolvedPath;
use super::write_rules::WriteOperation;
use crate::sandbox::{Protection, SandboxKind};

const CONFIG_MODE: Mode = Mode::from_raw_mode(0o644);
const MAX_CONFIG_BYTES: u64 = 16 << 20;

impl FileRequest<'_> {
    pub fn is_git_config(&self, target: &ResolvedPath) -> bool {
        // A submodule's git directory is a descendant of the outermost one.
        let is_repository_config = |git_directory: &Path| {
            target.path == git_directory.join("config")
                || (target.path.ends_with("config")
                    && target.path.starts_with(git_directory.join("modules"))
                    && target.path.with_file_name("objects").is_dir()
                    && target.file_type.is_ok())
        };
        self.find_git_directory(&target.path).is_some_and(is_repository_config)
            && self.authorize_write_operation(&target.path.with_extension("lock"), WriteOperation::Write).is_ok()
    }

    /// Creates the empty `config` that libgit2 needs to initialize a repository. The returned descriptor is read-only.
    pub fn create_git_config(&self, config: &ResolvedPath) -> Result<SyscallResponse> {
        if self.supervisor.profile.policy.kind != SandboxKind::Open {
            return Err(Errno::ACCESS);
        }
        let file = config.open_file(OFlags::CREATE | OFlags::RDONLY, CONFIG_MODE)?;
        Ok(SyscallResponse::Opened { file, close_on_exec: true })
    }

    /// Replaces `config` with the content of `lock_file` if the edit is safe. The content is copied, because the
    /// command may still have `lock_file` open.
    pub fn replace_git_config(&self, lock_file: &ResolvedPath, config: ResolvedPath) -> SyscallResponse {
        let read_text = |target: &ResolvedPath| {
            let file = File::from(target.open_file(OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()).ok()?);
            std::io::read_to_string(file.take(MAX_CONFIG_BYTES)).ok()
        };
        let before = if config.file_type.is_ok() { read_text(&config) } else { Some(String::new()) };
        let (Some(before), Some(after)) = (before, read_text(lock_file)) else {
            return self.deny_write(config, Protection::ExecutableConfig);
        };
        let is_safe = before == after
            || (self.supervisor.profile.policy.kind == SandboxKind::Open
                && crate::git::is_safe_config_edit(&before, &after));
        if before.len() as u64 == MAX_CONFIG_BYTES || !is_safe {
            return self.deny_write(config, Protection::ExecutableConfig);
        }
        run_as_caller(self.call, || {
            let (directory, name) = config.get_lookup_arguments();
            let mode = rustix::fs::stat(&config.path).map_or(CONFIG_MODE, |old| Mode::from_raw_mode(old.st_mode));
            let flags =
                OFlags::CREATE | OFlags::TRUNC | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut staged = File::from(rustix::fs::openat(directory, git::STAGED_CONFIG, flags, mode)?);
            staged.write_all(after.as_bytes()).map_err(|error| to_errno(&error))?;
            rustix::fs::renameat(directory, git::STAGED_CONFIG, directory, name)?;
            rustix::fs::unlinkat(directory, "config.lock", AtFlags::empty())
        })
        .into()
    }
}
