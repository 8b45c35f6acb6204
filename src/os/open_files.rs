//! Finds other processes that are using a file. Replacing such a file would corrupt it or discard their later writes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{Flock, FlockType};

/// Returns a description such as "process 412 (node)" for each of `paths` that another process has locked or, on Linux,
/// has open for writing. The paths must be canonical.
pub fn find_file_users(paths: &HashSet<&Path>) -> HashMap<PathBuf, String> {
    let mut users = HashMap::new();
    if paths.is_empty() {
        return users;
    }
    // Locks also reveal the processes of other users and of containers, whose descriptors cannot be listed.
    for path in paths {
        if let Ok((file, _)) = super::file::open_regular_file(path)
            && let Ok(Some(lock)) = rustix::process::fcntl_getlk(file, &Flock::from(FlockType::WriteLock))
        {
            let user = lock.pid.map(|pid| pid.as_raw_nonzero().get()).filter(|pid| *pid > 0);
            users
                .insert(path.into(), user.map_or("another process".into(), |pid| describe_process(pid.unsigned_abs())));
        }
    }
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        let Some(pid) = pid.filter(|pid| *pid != std::process::id()) else { continue };
        for descriptor in fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten() {
            // The mode of a descriptor's symlink is its access mode.
            if let Ok(path) = fs::read_link(descriptor.path())
                && paths.contains(path.as_path())
                && descriptor.metadata().is_ok_and(|metadata| metadata.mode() & 0o200 != 0)
            {
                users.insert(path, describe_process(pid));
            }
        }
    }
    users
}

fn describe_process(pid: u32) -> String {
    match fs::read_to_string(format!("/proc/{pid}/comm")) {
        Ok(name) => format!("process {pid} ({})", name.trim()),
        Err(_) => format!("process {pid}"),
    }
}
