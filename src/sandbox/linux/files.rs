//! Handlers for system calls that modify files. The supervisor executes the permitted calls in directories where
//! Landlock denies writes.
//!
//! A handler returns `Continue` only if Landlock permits the call, or if the call fails regardless of the directory
//! tree. Otherwise it returns the errno that it observed: the tree can change before a continued call runs, and Landlock
//! would then deny a call that the policy permits.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use super::blocking::run_interruptibly;
use super::file_syscalls::FileSyscall;
use super::filter::WRITE_FLAGS;
use super::git;
use super::identity::{create_as_caller, run_as_caller};
use super::notification::{SeccompNotification, SyscallResponse, get_last_errno};
use super::paths::{PathArgument, RawPath, ResolvedPath, format_descriptor_link, read_link};
use super::supervisor::Supervisor;
use super::write_rules::WriteOperation;
use crate::os::Mutex;
use crate::sandbox::read_only_marker::is_marked_read_only;
use crate::sandbox::{Protection, SandboxKind, SandboxViolation};

/// The flags that `open` accepts. It ignores other bits, which `openat2` would reject.
const VALID_OPEN_FLAGS: u32 = 0o37777703;
/// The name under which an `O_TMPFILE` file is authorized.
const UNNAMED_FILE: &str = "#unnamed";

/// The lock held from the check of a rename until its completion, so that no other command can replace the source path
/// during that interval.
static RENAME_LOCK: Mutex<()> = Mutex::new(());

/// An intercepted file system call and its supervisor.
pub struct FileRequest<'a> {
    pub call: &'a SeccompNotification,
    pub supervisor: &'a Supervisor,
}

impl FileRequest<'_> {
    /// Checks and executes `syscall`. Returns `None` if it would block on another process and `may_block` is false.
    pub fn handle_syscall(&self, syscall: FileSyscall, may_block: bool) -> Option<SyscallResponse> {
        let call = self.call;
        let response = match syscall {
            FileSyscall::Open { path, flags, .. } if flags.get_value(call) & WRITE_FLAGS == 0 => {
                self.handle_read(path, flags.get_value(call))
            }
            FileSyscall::Open { path, flags, mode } => {
                self.handle_open(path, flags.get_value(call), mode, may_block).transpose()?
            }
            FileSyscall::CreateDirectory { path, mode } => self.handle_mkdir(path, mode),
            FileSyscall::CreateNode { path, mode } => self.handle_mknod(path, mode),
            FileSyscall::Remove { path, flags } => self.handle_unlink(path, flags.get_value(call)),
            FileSyscall::Rename { from, to, flags } => self.handle_rename(from, to, flags.get_value(call)),
            FileSyscall::Link { from, to, flags } => self.handle_link(from, to, flags.get_value(call)),
            FileSyscall::Symlink { path } => self.handle_symlink(path),
            FileSyscall::Truncate => self.handle_truncate(),
            FileSyscall::SetMetadata { path, flags } => self.handle_set_metadata(path, flags.get_value(call)),
        };
        let is_only_enforced_here = syscall.can_bypass_landlock()
            || (matches!(syscall, FileSyscall::Open { .. })
                && self.supervisor.profile.write_rules.has_hidden_in_writable);
        Some(match response {
            Ok(response) => response,
            // The supervisor may not inspect the caller or a process in the path, so only Landlock can decide.
            Err(Errno::PERM) if !is_only_enforced_here => SyscallResponse::Continue,
            Err(error) => SyscallResponse::Failed(error),
        })
    }

    /// Authorizes the socket file that an intercepted `bind` creates, if any. The kernel must execute the call, because
    /// the socket's address is the caller's unresolved path.
    pub fn authorize_socket_file(&self) -> Result<()> {
        let length = (self.call.get_int_argument(2) as usize).min(size_of::<libc::sockaddr_un>());
        let address = self.call.read_bytes_argument(1, length).unwrap_or_default();
        let path = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).unwrap_or_default();
        let path = Path::new(OsStr::from_bytes(path.split(|byte| *byte == 0).next().unwrap_or_default()));
        if path.as_os_str().is_empty() {
            return Ok(());
        }
        let target = ResolvedPath::resolve_path(self.call, libc::AT_FDCWD, path, false)?;
        if self.is_delegated_to_landlock(&target) {
            return Ok(());
        }
        target.check_missing().map_err(|error| if error == Errno::EXIST { Errno::ADDRINUSE } else { error })?;
        self.authorize_write_operation(&target.path, WriteOperation::Write).map_err(|protection| {
            self.deny_write(target, protection);
            Errno::ACCESS
        })
    }

    fn handle_read(&self, path: PathArgument, flags: i32) -> Result<SyscallResponse> {
        if flags & (libc::O_DIRECTORY | libc::O_PATH) != 0 {
            return Ok(SyscallResponse::Continue);
        }
        let target =
            self.resolve_file(path, if flags & libc::O_NOFOLLOW == 0 { 0 } else { libc::AT_SYMLINK_NOFOLLOW })?;
        self.record_if_fifo(&target);
        if self.supervisor.profile.policy.is_hidden(&target.path) && target.file_type == Ok(FileType::RegularFile) {
            self.supervisor.command_policy.audit_log.record_violation(SandboxViolation::Read(target.path));
            return Err(Errno::ACCESS);
        }
        Ok(SyscallResponse::Continue)
    }

    fn handle_open(
        &self,
        path: PathArgument,
        flags: i32,
        mode: usize,
        may_block: bool,
    ) -> Result<Option<SyscallResponse>> {
        let flags = OFlags::from_bits_retain(flags as u32 & VALID_OPEN_FLAGS);
        if flags.contains(OFlags::PATH) || flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
            return Ok(Some(SyscallResponse::Continue));
        }
        let raw_path = RawPath::from_argument(self.call, path, 0)?;
        if flags.contains(OFlags::CREATE) && raw_path.has_trailing_slash() {
            return Ok(Some(SyscallResponse::Continue));
        }
        let (is_exclusive, is_unnamed) =
            (flags.contains(OFlags::CREATE | OFlags::EXCL), flags.contains(OFlags::TMPFILE));
        let follows_symlink = !is_exclusive && !flags.contains(OFlags::NOFOLLOW);
        loop {
            let mut target = raw_path.resolve_file(self.call, follows_symlink)?;
            self.record_if_fifo(&target);
            if self.is_delegated_to_landlock(&target) {
                return Ok(Some(SyscallResponse::Continue));
            }
            match target.file_type {
                Ok(_) if is_exclusive => return Err(Errno::EXIST),
                Ok(FileType::Directory) if is_unnamed => target.path.push(UNNAMED_FILE),
                Ok(FileType::Directory) => return Err(Errno::ISDIR),
                Ok(_) if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
                Ok(FileType::Symlink) => return Err(Errno::LOOP),
                Ok(FileType::Fifo) if !may_block => return Ok(None),
                Ok(_) => {}
                Err(Errno::NOENT) if flags.contains(OFlags::CREATE) => {}
                Err(error) => return Err(error),
            }
            if let Err(protection) = self.authorize_write_operation(&target.path, WriteOperation::Write) {
                let is_read_only = !flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
                return Ok(Some(match target.file_type {
                    Ok(_) if is_read_only && protection != Protection::Hidden => SyscallResponse::Continue,
                    Err(_) if self.is_git_config(&target) => self.create_git_config(&target)?,
                    _ => self
                        .stage_rewrite(&target, flags, protection)
                        .unwrap_or_else(|| self.deny_write(target, protection)),
                }));
            }
            match self.open_for_caller(&target, flags, mode) {
                // Another command replaced the file with a symlink after the lookup.
                Err(Errno::LOOP) if follows_symlink => {}
                result => return Ok(Some(result.map_or_else(SyscallResponse::Failed, SyscallResponse::Returned))),
            }
        }
    }

    fn record_if_fifo(&self, target: &ResolvedPath) {
        if target.file_type == Ok(FileType::Fifo) {
            self.supervisor.tracers.record_fifo_open(self.call);
        }
    }

    /// Opens `target` and returns the number of the caller's new descriptor.
    fn open_for_caller(&self, target: &ResolvedPath, flags: OFlags, mode: usize) -> Result<i32> {
        let file = if target.file_type == Ok(FileType::Fifo) {
            let open_fifo = || target.open_file(flags - OFlags::CREATE, Mode::empty());
            run_interruptibly(self.call, || run_as_caller(self.call, open_fifo))?
        } else if flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE) {
            let mode = self.get_mode_argument(mode);
            create_as_caller(self.call, mode, || target.open_file(flags, mode))?
        } else {
            run_as_caller(self.call, || target.open_file(flags, Mode::empty()))?
        };
        // `file` is closed before the caller resumes, because `exec` fails with `ETXTBSY` while a writable descriptor
        // is open.
        let result = self.call.inject_fd(file, None, flags.contains(OFlags::CLOEXEC));
        // The kernel would have reported `EMFILE` without creating the file, so a retry with `O_EXCL` must succeed.
        if result == Err(Errno::MFILE) && flags.contains(OFlags::CREATE | OFlags::EXCL) {
            let (directory, name) = target.get_lookup_arguments();
            rustix::fs::unlinkat(directory, name, AtFlags::empty())?;
        }
        result
    }

    fn handle_mkdir(&self, path: PathArgument, mode: usize) -> Result<SyscallResponse> {
        let mode = self.get_mode_argument(mode);
        self.create_entry(path, WriteOperation::CreateDirectory, |target| {
            let (directory, name) = target.get_lookup_arguments();
            create_as_caller(self.call, mode, || rustix::fs::mkdirat(directory, name, mode))?;
            if target.path.ends_with(".git") {
                self.supervisor.shared.new_repositories.register_directory(&target.path);
            }
            Ok(())
        })
    }

    fn handle_mknod(&self, path: PathArgument, mode: usize) -> Result<SyscallResponse> {
        let file_type = match self.call.arguments[mode] as u32 & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            libc::S_IFSOCK => FileType::Socket,
            // No command has `CAP_MKNOD`, though the supervisor may.
            libc::S_IFCHR | libc::S_IFBLK => {
                ResolvedPath::resolve_entry(self.call, path)?.check_missing()?;
                return Ok(SyscallResponse::Failed(Errno::PERM));
            }
            _ => return Ok(SyscallResponse::Continue),
        };
        // A FIFO blocks its readers, so it must not take the name of a protected path's ancestor or of a git file.
        let operation = if file_type == FileType::Fifo { WriteOperation::Relocate } else { WriteOperation::Write };
        let mode = self.get_mode_argument(mode);
        self.create_entry(path, operation, |target| {
            let (directory, name) = target.get_lookup_arguments();
            create_as_caller(self.call, mode, || rustix::fs::mknodat(directory, name, file_type, mode, 0))
        })
    }

    fn handle_symlink(&self, path: PathArgument) -> Result<SyscallResponse> {
        let content = RawPath::from_argument(self.call, PathArgument::Plain(0), 0)?.path;
        self.create_entry(path, WriteOperation::Relocate, |target| {
            let (directory, name) = target.get_lookup_arguments();
            run_as_caller(self.call, || rustix::fs::symlinkat(content, directory, name))
        })
    }

    /// Authorizes `operation` on the missing entry `path`, and calls `create` if Landlock would deny the call.
    fn create_entry(
        &self,
        path: PathArgument,
        operation: WriteOperation,
        create: impl FnOnce(&ResolvedPath) -> Result<()>,
    ) -> Result<SyscallResponse> {
        let target = ResolvedPath::resolve_entry(self.call, path)?;
        if self.is_delegated_to_landlock(&target) {
            return Ok(SyscallResponse::Continue);
        }
        target.check_missing()?;
        if let Err(protection) = self.authorize_write_operation(&target.path, operation) {
            return Ok(self.deny_write(target, protection));
        }
        let _rename_guard = RENAME_LOCK.lock();
        Ok(create(&target).into())
    }

    fn handle_unlink(&self, path: PathArgument, flags: i32) -> Result<SyscallResponse> {
        let target = ResolvedPath::resolve_entry(self.call, path)?;
        if self.is_delegated_to_landlock(&target) || !target.is_entry() {
            return Ok(SyscallResponse::Continue);
        }
        let operation = self.classify_removal(&target, target.file_type? == FileType::Symlink);
        if let Err(protection) = self.authorize_write_operation(&target.path, operation) {
            if self.stage_removal(&target, protection) {
                return Ok(Ok(()).into());
            }
            // Git calls `rmdir` on each ancestor of a file that it deletes, so a non-empty directory is not a
            // violation.
            if std::fs::read_dir(&target.path).is_ok_and(|mut entries| entries.next().is_some())
                && operation != WriteOperation::Relocate
            {
                return Ok(SyscallResponse::Failed(Errno::NOTEMPTY));
            }
            return Ok(self.deny_write(target, protection));
        }
        let ((directory, name), flags) = (target.get_lookup_arguments(), AtFlags::from_bits_retain(flags as u32));
        Ok(run_as_caller(self.call, || rustix::fs::unlinkat(directory, name, flags)).into())
    }

    fn handle_rename(&self, from: PathArgument, to: PathArgument, flags: i32) -> Result<SyscallResponse> {
        let _rename_guard = RENAME_LOCK.lock();
        let (from, to) = (ResolvedPath::resolve_entry(self.call, from)?, ResolvedPath::resolve_entry(self.call, to)?);
        if !from.is_entry()
            || !to.is_entry()
            || (self.is_delegated_to_landlock(&from) && self.is_delegated_to_landlock(&to))
        {
            return Ok(SyscallResponse::Continue);
        }
        let (flags, file_type) = (RenameFlags::from_bits_retain(flags as u32), from.file_type?);
        if let Some(response) = self.check_copy_fallback(&from, &to) {
            return Ok(response);
        }
        let relocates = file_type != FileType::RegularFile || flags.contains(RenameFlags::EXCHANGE);
        if let Err(protection) = self.authorize_write_operation(&from.path, self.classify_removal(&from, relocates)) {
            return Ok(self.deny_write(from, protection));
        }
        if let Err(protection) = self.check_workspace_crossing(&from.path, &to.path) {
            return Ok(self.deny_write(from, protection));
        }
        if self.is_git_config(&to) && from.path == to.path.with_extension("lock") && !relocates {
            return Ok(self.replace_git_config(&from, to));
        }
        // In an unprotected directory, the command can replace `from` with a directory after the check.
        let relocates = relocates || self.is_delegated_to_landlock(&from);
        if let Err(protection) = self.authorize_write_operation(
            &to.path,
            if relocates { WriteOperation::Relocate } else { WriteOperation::Write },
        ) {
            return Ok(self.deny_write(to, protection));
        }
        self.supervisor.command_policy.audit_log.lock_write_log().record_rename(&from.path, &to.path);
        let ((from_directory, from_name), (to_directory, to_name)) =
            (from.get_lookup_arguments(), to.get_lookup_arguments());
        let rename = || rustix::fs::renameat_with(from_directory, from_name, to_directory, to_name, flags);
        Ok(run_as_caller(self.call, rename).into())
    }

    fn handle_link(&self, from: PathArgument, to: PathArgument, flags: i32) -> Result<SyscallResponse> {
        if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let _rename_guard = RENAME_LOCK.lock();
        let from = RawPath::from_argument(self.call, from, flags)?;
        let from = from.resolve_file(self.call, flags & libc::AT_SYMLINK_FOLLOW != 0)?;
        let (file_type, to) = (from.file_type?, ResolvedPath::resolve_entry(self.call, to)?);
        // libgit2 tries `link` first and falls back to `rename`.
        if self.is_git_config(&to) {
            return Ok(SyscallResponse::Failed(Errno::XDEV));
        }
        if to.has_trailing_slash || (self.is_delegated_to_landlock(&from) && self.is_delegated_to_landlock(&to)) {
            return Ok(SyscallResponse::Continue);
        }
        to.check_missing()?;
        if let Some(response) = self.check_copy_fallback(&from, &to) {
            return Ok(response);
        }
        let relocates = file_type != FileType::RegularFile || self.is_delegated_to_landlock(&from);
        if let Err(protection) = self.authorize_write_operation(
            &to.path,
            if relocates { WriteOperation::Relocate } else { WriteOperation::Write },
        ) {
            return Ok(self.deny_write(to, protection));
        }
        // A hard link would make a protected file writable. On `EXDEV`, programs fall back to copying.
        if self.authorize_write_operation(&from.path, WriteOperation::Write).is_err() {
            return Ok(SyscallResponse::Failed(Errno::XDEV));
        }
        self.supervisor.command_policy.audit_log.lock_write_log().record_rename(&from.path, &to.path);
        let ((from_directory, from_name), (to_directory, to_name)) =
            (from.get_lookup_arguments(), to.get_lookup_arguments());
        let flags = if from.is_entry() { AtFlags::empty() } else { AtFlags::SYMLINK_FOLLOW };
        let link = || rustix::fs::linkat(from_directory, from_name, to_directory, to_name, flags);
        Ok(run_as_caller(self.call, link).into())
    }

    /// Executes `truncate` even where Landlock grants writes, because Landlock restricts it only since Linux 6.2.
    fn handle_truncate(&self) -> Result<SyscallResponse> {
        let length = self.call.arguments[1] as libc::off_t;
        if length < 0 {
            return Err(Errno::INVAL);
        }
        let target = self.resolve_file(PathArgument::Plain(0), 0)?;
        target.file_type?;
        if let Err(protection) = self.authorize_inode_change(&target.path, WriteOperation::Write) {
            return Ok(self.deny_write(target, protection));
        }
        let truncate = || {
            let file = target.open_file(OFlags::PATH, Mode::empty())?;
            format_descriptor_link(&file).into_with_c_str(|link| {
                // SAFETY: `link` is a valid C string.
                if unsafe { libc::truncate(link.as_ptr(), length) } == 0 { Ok(()) } else { Err(get_last_errno()) }
            })
        };
        Ok(run_as_caller(self.call, truncate).into())
    }

    fn handle_set_metadata(&self, path: PathArgument, flags: i32) -> Result<SyscallResponse> {
        let raw_path = RawPath::from_argument(self.call, path, flags)?;
        let is_authorized = |path: PathBuf| self.authorize_inode_change(&path, WriteOperation::SetMetadata).is_ok();
        if raw_path.read_linked_path(self.call).is_some_and(is_authorized) {
            return Ok(SyscallResponse::Continue);
        }
        let target = match raw_path.resolve_file(self.call, flags & libc::AT_SYMLINK_NOFOLLOW == 0) {
            // The descriptor's path exceeds `PATH_MAX`. A writable descriptor was authorized when it was opened.
            Err(Errno::NAMETOOLONG) if self.is_writable_descriptor(&raw_path) => return Ok(SyscallResponse::Continue),
            result => result?,
        };
        target.file_type?;
        Ok(match self.authorize_inode_change(&target.path, WriteOperation::SetMetadata) {
            Ok(()) => SyscallResponse::Continue,
            Err(_) if self.is_redundant_chmod(&target) => Ok(()).into(),
            Err(protection) => self.deny_write(target, protection),
        })
    }

    /// Resolves the existing file that `path` refers to. `flags` are `AT_*` flags.
    fn resolve_file(&self, path: PathArgument, flags: i32) -> Result<ResolvedPath> {
        RawPath::from_argument(self.call, path, flags)?.resolve_file(self.call, flags & libc::AT_SYMLINK_NOFOLLOW == 0)
    }

    fn is_writable_descriptor(&self, raw_path: &RawPath) -> bool {
        // The mode of the link reflects the descriptor's access mode.
        let link = self.call.build_proc_path(format_args!("fd/{}", raw_path.base_fd));
        raw_path.path.as_os_str().is_empty()
            && rustix::fs::lstat(link).is_ok_and(|stat| stat.st_mode & libc::S_IWUSR != 0)
    }

    /// Authorizes a call that Landlock does not restrict. Pipes, memfds, shared memory and terminals are exempt from
    /// the write rules.
    fn authorize_inode_change(&self, path: &Path, operation: WriteOperation) -> std::result::Result<(), Protection> {
        let profile = &self.supervisor.profile;
        let is_exempt_device = ["/dev/shm", "/dev/pts"].iter().any(|prefix| path.starts_with(prefix))
            && profile.policy.kind != SandboxKind::ReadOnly
            && !profile.write_rules.is_writable(path);
        if path.is_relative() || is_exempt_device {
            return Ok(());
        }
        self.authorize_write_operation(path, operation)
    }

    pub fn authorize_write_operation(
        &self,
        path: &Path,
        operation: WriteOperation,
    ) -> std::result::Result<(), Protection> {
        let Supervisor { profile, command_policy: terms, .. } = self.supervisor;
        if self.is_lfs_write(path, operation) {
            return Ok(());
        }
        if profile.policy.kind == SandboxKind::Open && is_marked_read_only(self.call.caller) {
            return Err(Protection::ReadOnlyProgram);
        }
        if let Some(git_directory) = self.find_git_directory(path)
            && !(profile.policy.kind == SandboxKind::Auto
                && super::revertible_git::is_revertible_operation(&profile.policy, path, operation)
                && self.is_called_by_git())
        {
            git::check_write_operation(git_directory, path, operation, profile.policy.kind)?;
        }
        profile.write_rules.check_operation(path, operation)?;
        if !self.claim_temporary_path(path) {
            return Err(Protection::Preexisting);
        }
        if terms.untracked_paths.find_longest_prefix(path).is_some()
            || (operation == WriteOperation::Relocate && terms.untracked_paths.has_path_under(path))
        {
            return Err(Protection::Untracked);
        }
        terms.audit_log.lock_write_log().record_write(path, operation == WriteOperation::Relocate);
        Ok(())
    }

    pub fn find_git_directory<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        git::find_git_directory(path, &self.supervisor.profile.policy, &self.supervisor.shared.new_repositories)
    }

    fn classify_removal(&self, target: &ResolvedPath, relocates: bool) -> WriteOperation {
        if relocates {
            return WriteOperation::Relocate;
        }
        WriteOperation::Remove { by_git: self.find_git_directory(&target.path).is_some() && self.is_called_by_git() }
    }

    fn is_called_by_git(&self) -> bool {
        let is_git =
            |program: &Path| program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"git"));
        read_link(&self.call.build_proc_path("exe")).is_ok_and(|program| is_git(&program))
    }

    /// Returns `EXDEV` if the supervisor must not rename or link `from` to `to`. On `EXDEV`, programs such as `mv` fall
    /// back to copying.
    fn check_copy_fallback(&self, from: &ResolvedPath, to: &ResolvedPath) -> Option<SyscallResponse> {
        let writes = &self.supervisor.profile.write_rules;
        let is_device =
            [from, to].iter().any(|target| target.path.starts_with("/dev/shm") && !writes.is_writable(&target.path));
        let enters_git = self.is_delegated_to_landlock(from) && self.find_git_directory(&to.path).is_some();
        (is_device || enters_git).then_some(SyscallResponse::Failed(Errno::XDEV))
    }

    fn is_delegated_to_landlock(&self, target: &ResolvedPath) -> bool {
        let Supervisor { profile, .. } = self.supervisor;
        let is_special = ["/dev", "/proc", "/sys"].iter().any(|directory| target.path.starts_with(directory));
        target.path.is_relative()
            || (profile.write_rules.is_unprotected(&target.path) && self.claim_temporary_path(&target.path))
            || (is_special && !profile.write_rules.is_writable(&target.path))
    }

    pub fn deny_write(&self, target: ResolvedPath, protection: Protection) -> SyscallResponse {
        // Report no violation if `access(W_OK)` also fails outside the sandbox.
        let modified_path = if target.file_type.is_ok() { Some(target.path.as_path()) } else { target.path.parent() };
        let is_violation = protection != Protection::OutsideWritable
            || modified_path.is_some_and(|modified_path| rustix::fs::access(modified_path, Access::WRITE_OK).is_ok());
        if is_violation {
            self.supervisor.command_policy.audit_log.record_violation(SandboxViolation::Write(target.path, protection));
        }
        SyscallResponse::Failed(Errno::ACCESS)
    }

    fn get_mode_argument(&self, index: usize) -> Mode {
        Mode::from_bits_truncate(self.call.arguments[index] as u32 & 0o7777)
    }
}
