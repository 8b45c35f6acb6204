//! The system calls that modify files, with the indices of their arguments.

use libc::c_long;

use super::notification::SeccompNotification;
use super::paths::PathArgument::{self, At, AtOrDescriptor, Descriptor, Plain};

/// The system call number of `fchmodat2`, which is the same on all architectures. libc does not yet define the constant
/// for every architecture.
const SYS_FCHMODAT2: c_long = 452;
#[cfg(target_arch = "aarch64")]
const SYS_RENAMEAT: c_long = 38;

/// The source of a system call's flags: an argument index or a constant.
#[derive(Clone, Copy)]
pub enum FlagsSource {
    Argument(usize),
    Fixed(i32),
}

const NO_FLAGS: FlagsSource = FlagsSource::Fixed(0);
const NO_FOLLOW_FLAGS: FlagsSource = FlagsSource::Fixed(libc::AT_SYMLINK_NOFOLLOW);

/// The operation of a file system call, with the indices of its arguments.
#[derive(Clone, Copy)]
pub enum FileSyscall {
    Open {
        path: PathArgument,
        flags: FlagsSource,
        mode: usize,
    },
    CreateDirectory {
        path: PathArgument,
        mode: usize,
    },
    CreateNode {
        path: PathArgument,
        mode: usize,
    },
    Remove {
        path: PathArgument,
        flags: FlagsSource,
    },
    Rename {
        from: PathArgument,
        to: PathArgument,
        flags: FlagsSource,
    },
    Link {
        from: PathArgument,
        to: PathArgument,
        flags: FlagsSource,
    },
    Symlink {
        path: PathArgument,
    },
    Truncate,
    /// Changes the mode, owner, timestamps or an extended attribute.
    SetMetadata {
        path: PathArgument,
        flags: FlagsSource,
    },
}

#[rustfmt::skip]
pub const FILE_SYSCALLS: &[(c_long, FileSyscall)] = &[
    (libc::SYS_openat, FileSyscall::Open { path: At(0), flags: FlagsSource::Argument(2), mode: 3 }),
    (libc::SYS_mkdirat, FileSyscall::CreateDirectory { path: At(0), mode: 2 }),
    (libc::SYS_mknodat, FileSyscall::CreateNode { path: At(0), mode: 2 }),
    (libc::SYS_unlinkat, FileSyscall::Remove { path: At(0), flags: FlagsSource::Argument(2) }),
    (libc::SYS_renameat2, FileSyscall::Rename { from: At(0), to: At(2), flags: FlagsSource::Argument(4) }),
    (libc::SYS_linkat, FileSyscall::Link { from: At(0), to: At(2), flags: FlagsSource::Argument(4) }),
    (libc::SYS_symlinkat, FileSyscall::Symlink { path: At(1) }),
    (libc::SYS_truncate, FileSyscall::Truncate),
    (libc::SYS_fchmod, FileSyscall::SetMetadata { path: Descriptor(0), flags: NO_FLAGS }),
    (libc::SYS_fchmodat, FileSyscall::SetMetadata { path: At(0), flags: NO_FLAGS }),
    (SYS_FCHMODAT2, FileSyscall::SetMetadata { path: At(0), flags: FlagsSource::Argument(3) }),
    (libc::SYS_fchown, FileSyscall::SetMetadata { path: Descriptor(0), flags: NO_FLAGS }),
    (libc::SYS_fchownat, FileSyscall::SetMetadata { path: At(0), flags: FlagsSource::Argument(4) }),
    (libc::SYS_utimensat, FileSyscall::SetMetadata { path: AtOrDescriptor(0), flags: FlagsSource::Argument(3) }),
    (libc::SYS_setxattr, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FLAGS }),
    (libc::SYS_lsetxattr, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FOLLOW_FLAGS }),
    (libc::SYS_fsetxattr, FileSyscall::SetMetadata { path: Descriptor(0), flags: NO_FLAGS }),
    (libc::SYS_removexattr, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FLAGS }),
    (libc::SYS_lremovexattr, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FOLLOW_FLAGS }),
    (libc::SYS_fremovexattr, FileSyscall::SetMetadata { path: Descriptor(0), flags: NO_FLAGS }),
    #[cfg(target_arch = "aarch64")]
    (SYS_RENAMEAT, FileSyscall::Rename { from: At(0), to: At(2), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_renameat, FileSyscall::Rename { from: At(0), to: At(2), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, FileSyscall::Open { path: Plain(0), flags: FlagsSource::Argument(1), mode: 2 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, FileSyscall::Open { path: Plain(0), flags: FlagsSource::Fixed(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC), mode: 1 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, FileSyscall::CreateDirectory { path: Plain(0), mode: 1 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, FileSyscall::CreateNode { path: Plain(0), mode: 1 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, FileSyscall::Remove { path: Plain(0), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, FileSyscall::Remove { path: Plain(0), flags: FlagsSource::Fixed(libc::AT_REMOVEDIR) }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, FileSyscall::Rename { from: Plain(0), to: Plain(1), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, FileSyscall::Link { from: Plain(0), to: Plain(1), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_symlink, FileSyscall::Symlink { path: Plain(1) }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FOLLOW_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, FileSyscall::SetMetadata { path: Plain(0), flags: NO_FLAGS }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, FileSyscall::SetMetadata { path: AtOrDescriptor(0), flags: NO_FLAGS }),
];

/// The `ioctl` requests that modify a file through a read-only descriptor: `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR`,
/// `FS_IOC_SETVERSION` and `EXT4_IOC_SETVERSION`, which `chattr` uses, `FS_IOC_ENABLE_VERITY` and
/// `FS_IOC_SET_ENCRYPTION_POLICY`.
pub const METADATA_IOCTLS: [u32; 6] = [0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4008_6604, 0x4080_6685, 0x800c_6613];
/// The operation of each request in `METADATA_IOCTLS`.
const METADATA_IOCTL: FileSyscall = FileSyscall::SetMetadata { path: Descriptor(0), flags: NO_FLAGS };

impl FileSyscall {
    /// Returns the operation of `call`, or `None` if `call` is not a file system call.
    pub fn from_notification(call: &SeccompNotification) -> Option<FileSyscall> {
        if call.syscall_number == libc::SYS_ioctl {
            return Some(METADATA_IOCTL);
        }
        FileSyscall::from_number(call.syscall_number)
    }

    pub fn from_number(syscall_number: c_long) -> Option<FileSyscall> {
        FILE_SYSCALLS.iter().find(|(number, _)| *number == syscall_number).map(|(_, syscall)| *syscall)
    }

    /// Returns the index of the `open` flags argument, which determines whether the call writes.
    pub fn get_open_flags_index(self) -> Option<u32> {
        match self {
            FileSyscall::Open { flags: FlagsSource::Argument(index), .. } => Some(index as u32),
            _ => None,
        }
    }

    /// Returns whether Landlock does not restrict this call on at least some kernel versions.
    pub fn can_bypass_landlock(self) -> bool {
        matches!(self, FileSyscall::SetMetadata { .. } | FileSyscall::Truncate)
    }
}

impl FlagsSource {
    pub fn get_value(self, call: &SeccompNotification) -> i32 {
        match self {
            FlagsSource::Argument(index) => call.get_int_argument(index),
            FlagsSource::Fixed(flags) => flags,
        }
    }
}
