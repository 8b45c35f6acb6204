//! File system type detection.

use std::path::Path;

/// Returns whether `path` is on a network file system, where SQLite's write-ahead log is unsafe because its shared
/// memory is not visible to other hosts.
#[cfg(target_os = "linux")]
pub fn is_network_file_system(path: &Path) -> bool {
    const NETWORK_MAGIC_NUMBERS: [u32; 15] = [
        0x6969,      // NFS
        0x517b,      // SMB
        0xff53_4d42, // CIFS
        0xfe53_4d42, // SMB 2
        0x6573_5546, // FUSE, such as sshfs and virtiofs
        0x0102_1997, // 9p
        0x5346_414f, // OpenAFS
        0x6b41_4653, // the kernel's AFS
        0x00c3_6400, // Ceph
        0x0bd0_0bd0, // Lustre
        0x4750_4653, // GPFS
        0x1983_0326, // BeeGFS
        0x0116_1970, // GFS2
        0x7461_636f, // OCFS2
        0x786f_4256, // vboxsf
    ];
    read_magic_number(path).is_some_and(|magic| NETWORK_MAGIC_NUMBERS.contains(&magic))
}

#[cfg(not(target_os = "linux"))]
pub fn is_network_file_system(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|info| info.f_flags as u64 & libc::MNT_LOCAL as u64 == 0)
}

/// Returns whether `path` is on a local file system, where inotify reports every change.
#[cfg(target_os = "linux")]
pub(super) fn supports_inotify(path: &Path) -> bool {
    const LOCAL_MAGIC_NUMBERS: [u32; 8] = [
        0xef53,      // ext2 to ext4
        0x5846_5342, // XFS
        0x9123_683e, // Btrfs
        0x0102_1994, // tmpfs
        0x794c_7630, // overlayfs
        0x2fc1_2fc1, // ZFS
        0xf2f5_2010, // F2FS
        0xca45_1a4e, // bcachefs
    ];
    read_magic_number(path).is_some_and(|magic| LOCAL_MAGIC_NUMBERS.contains(&magic))
}

#[cfg(target_os = "linux")]
fn read_magic_number(path: &Path) -> Option<u32> {
    rustix::fs::statfs(path).ok().map(|info| info.f_type as u32)
}
