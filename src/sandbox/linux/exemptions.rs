//! Writes to protected paths that ordinary tools make, and that change nothing that the protection covers.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;

use rustix::fs::{FileType, MemfdFlags, Mode, OFlags};
use rustix::io::Result;

use super::files::FileRequest;
use super::identity::create_as_caller;
use super::notification::{SyscallResponse, to_errno};
use super::paths::{ResolvedPath, read_link};
use super::write_rules::WriteOperation;
use crate::sandbox::{Protection, SandboxKind};

/// The content of `commondir` in the git directory of every linked worktree.
const COMMON_DIRECTORY_POINTER: &[u8] = b"../..\n";

impl FileRequest<'_> {
    /// Returns whether Git LFS is staging a file or adding an object, which it does even for `git status`.
    pub fn is_lfs_write(&self, path: &Path, operation: WriteOperation) -> bool {
        let git_directory = path.iter().any(|name| name == "lfs").then(|| self.find_git_directory(path)).flatten();
        let Some(relative_path) = git_directory.and_then(|directory| path.strip_prefix(directory).ok()) else {
            return false;
        };
        if !relative_path.starts_with("lfs") && !relative_path.starts_with("modules") {
            return false;
        }
        let mut components = relative_path.iter().skip_while(|name| *name != "lfs");
        let is_permitted = match (components.next(), components.next().and_then(|name| name.to_str()), operation) {
            (None, ..) | (.., WriteOperation::Relocate) => false,
            (_, _, WriteOperation::CreateDirectory) | (_, Some("tmp"), _) => true,
            (_, Some("objects"), WriteOperation::Write) => path.symlink_metadata().is_err(),
            _ => false,
        };
        let is_installed_lfs =
            |program: &Path| program.ends_with("git-lfs") && !self.supervisor.profile.write_rules.is_writable(program);
        is_permitted && read_link(&self.call.build_proc_path("exe")).is_ok_and(|program| is_installed_lfs(&program))
    }

    /// Handles the denied `open` of a generated file, which its tool usually rewrites with the same content. The caller
    /// receives an anonymous copy, and a copy that differs at the end is a violation. Returns `None` for other files.
    pub fn stage_rewrite(
        &self,
        target: &ResolvedPath,
        flags: OFlags,
        protection: Protection,
    ) -> Option<SyscallResponse> {
        if protection != Protection::ExecutableConfig
            || flags.contains(OFlags::APPEND)
            || self.supervisor.profile.policy.is_hidden(&target.path)
        {
            return None;
        }
        if self.is_new_worktree_pointer(target) {
            self.create_worktree_pointer(target).ok()?;
        } else if target.file_type != Ok(FileType::RegularFile) || !is_generated_hook(&target.path) {
            return None;
        }
        let mut copy = File::from(rustix::fs::memfd_create("rewrite", MemfdFlags::CLOEXEC).ok()?);
        if !flags.contains(OFlags::TRUNC) {
            std::io::copy(&mut File::from(target.open_file(OFlags::RDONLY, Mode::empty()).ok()?), &mut copy).ok()?;
            copy.rewind().ok()?;
        }
        let audit_log = &self.supervisor.command_policy.audit_log;
        audit_log.record_rewrite(&target.path, Some(copy.try_clone().ok()?)).then(|| {
            let descriptor = self.call.inject_fd(copy, None, flags.contains(OFlags::CLOEXEC));
            descriptor.map_or_else(SyscallResponse::Failed, SyscallResponse::Returned)
        })
    }

    /// Returns whether the denied removal of `target` is deferred, because husky recreates the file that it removes.
    pub fn stage_removal(&self, target: &ResolvedPath, protection: Protection) -> bool {
        protection == Protection::ExecutableConfig
            && target.path.ends_with("_/husky.sh")
            && self.supervisor.command_policy.audit_log.record_rewrite(&target.path, None)
    }

    /// Returns whether the intercepted call is a `chmod` to the mode that `target` already has.
    pub fn is_redundant_chmod(&self, target: &ResolvedPath) -> bool {
        let mode = match self.call.syscall_number {
            libc::SYS_fchmodat => self.call.arguments[2],
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => self.call.arguments[1],
            _ => return false,
        };
        is_generated_hook(&target.path)
            && rustix::fs::stat(&target.path).is_ok_and(|stat| (stat.st_mode ^ mode as u32) & 0o7777 == 0)
    }

    fn is_new_worktree_pointer(&self, target: &ResolvedPath) -> bool {
        let worktrees = self.find_git_directory(&target.path).map(|directory| directory.join("worktrees"));
        self.supervisor.profile.policy.kind == SandboxKind::Open
            && target.file_type.is_err()
            && target.path.ends_with("commondir")
            && target.path.ancestors().nth(2) == worktrees.as_deref()
    }

    fn create_worktree_pointer(&self, target: &ResolvedPath) -> Result<()> {
        let (flags, mode) = (OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, Mode::from_raw_mode(0o666));
        let file = create_as_caller(self.call, mode, || target.open_file(flags, mode))?;
        File::from(file).write_all(COMMON_DIRECTORY_POINTER).map_err(|error| to_errno(&error))
    }
}

/// Returns whether `path` is in a directory that hook managers generate: git's `hooks` or husky's `_`.
fn is_generated_hook(path: &Path) -> bool {
    path.parent().is_some_and(|directory| directory.ends_with(".git/hooks") || directory.ends_with("_"))
}
