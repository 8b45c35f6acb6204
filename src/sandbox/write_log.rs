//! Records the paths that supervised commands modify, to distinguish changes by commands from concurrent changes by the
//! user.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux supervises commands"))]

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::AuditLog;
use crate::os::Mutex;

/// The interval after an `open` during which a modification is attributed to that `open`. Only `open` is intercepted,
/// not `write`.
const WRITE_WINDOW: Duration = Duration::from_millis(250);
/// The time that a command's processes may take to exit after the command has ended. A process that runs longer is a
/// daemon.
const EXIT_WINDOW: Duration = Duration::from_secs(1);
/// The maximum number of recorded paths, which limits the log to about 15 MB.
const MAX_PATHS: usize = 200_000;

/// The write requests of one command.
#[derive(Default)]
pub(super) struct WriteLog {
    write_times: HashMap<PathKey, WriteTimes>,
    /// Renamed paths. Renaming a directory affects all its descendants.
    moved_paths: HashSet<PathKey>,
    /// The previous path of each renamed directory, by its new path.
    previous_paths: HashMap<PathKey, PathBuf>,
    /// `(old, new)` pairs of renames and hard links, in order.
    renames: Vec<(PathKey, PathKey)>,
    /// Whether the log may omit writes: the command connected to a local service that can write files, or exceeded
    /// `MAX_PATHS`.
    is_incomplete: bool,
    last_request_time: Option<SystemTime>,
    /// The time at which the command's last process exited.
    pub exit_time: Option<SystemTime>,
    /// Whether a process is known to have outlived the command.
    is_daemon: bool,
}

/// The hash of a lowercased path, because some file systems are case-insensitive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PathKey(u64);

/// The timestamps of the write requests for one path.
#[derive(Clone, Copy)]
struct WriteTimes {
    /// The path's ctime before the first request.
    initial_ctime: Option<SystemTime>,
    /// The latest ctime between two write requests that is outside the `WRITE_WINDOW` of the earlier request.
    intervening_ctime: Option<SystemTime>,
    last_request_time: SystemTime,
}

/// The origin of a change to a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeAuthor {
    Command,
    /// A command created or moved the path, and the change may have come more than `WRITE_WINDOW` later. Either the
    /// command kept the file open, or another process wrote.
    PossiblyCommand,
    External,
    Unknown,
}

/// The logs of a session's commands that may have written since the last snapshot. Clones share the list.
#[derive(Clone, Default)]
pub struct WriteLogRegistry(Arc<Mutex<Vec<AuditLog>>>);

impl PathKey {
    fn from_path(path: &Path) -> PathKey {
        let mut hasher = DefaultHasher::new();
        path.to_string_lossy().to_lowercase().hash(&mut hasher);
        PathKey(hasher.finish())
    }
}

impl WriteLog {
    pub fn record_write(&mut self, path: &Path, is_move: bool) {
        if self.write_times.len() >= MAX_PATHS {
            self.is_incomplete = true;
            return;
        }
        let (key, now) = (PathKey::from_path(path), SystemTime::now());
        self.last_request_time = Some(now);
        let create_times =
            || WriteTimes { initial_ctime: read_ctime(path), intervening_ctime: None, last_request_time: now };
        let times = self.write_times.entry(key).or_insert_with(create_times);
        let window_end = times.last_request_time + WRITE_WINDOW;
        if now > window_end
            && let Some(late_ctime) = read_ctime(path).filter(|time| *time > window_end)
        {
            times.intervening_ctime = Some(late_ctime);
        }
        times.last_request_time = now;
        if is_move {
            self.moved_paths.insert(key);
        }
    }

    pub fn record_rename(&mut self, old: &Path, new: &Path) {
        if self.renames.len() < MAX_PATHS {
            let new_key = PathKey::from_path(new);
            self.renames.push((PathKey::from_path(old), new_key));
            if self.moved_paths.contains(&new_key) {
                self.previous_paths.insert(new_key, old.into());
            }
        } else {
            self.is_incomplete = true;
        }
    }

    /// Returns the times of the requests for `path`, or for its path before a directory was renamed.
    fn find_write_times(&self, path: &Path) -> Option<WriteTimes> {
        let find_before_rename = |directory: &Path| {
            let previous_directory = self.previous_paths.get(&PathKey::from_path(directory))?;
            self.write_times.get(&PathKey::from_path(&previous_directory.join(path.strip_prefix(directory).ok()?)))
        };
        match self.write_times.get(&PathKey::from_path(path)) {
            None if !self.previous_paths.is_empty() => path.ancestors().skip(1).find_map(find_before_rename).copied(),
            times => times.copied(),
        }
    }

    /// Applies the renames of the `finished` command, because this command may still have a renamed file open.
    fn propagate_renames_from(&mut self, finished: &WriteLog) {
        if self.write_times.is_empty() {
            return;
        }
        self.moved_paths.extend(&finished.moved_paths);
        for (old, new) in &finished.renames {
            if self.write_times.contains_key(old) || self.moved_paths.contains(old) {
                self.moved_paths.insert(*new);
            }
        }
    }

    pub fn record_local_service_access(&mut self) {
        self.is_incomplete = true;
    }
}

impl WriteLogRegistry {
    pub fn register_log(&self, audit_log: AuditLog) {
        self.0.lock().push(audit_log);
    }

    /// Returns whether a command that had ended by `snapshot_time` has left a daemon that may have written since. Call
    /// only while no command is running.
    pub fn has_daemon_writes(&self, snapshot_time: SystemTime) -> bool {
        let mut has_daemon = false;
        for audit_log in self.0.lock().iter() {
            let mut log = audit_log.lock_write_log();
            let has_outlived_command = log.exit_time.unwrap_or_else(SystemTime::now) > snapshot_time + EXIT_WINDOW;
            log.is_daemon |= log.last_request_time.is_some_and(|time| time > snapshot_time || has_outlived_command);
            has_daemon |= log.is_daemon;
        }
        has_daemon
    }

    /// Removes and returns the logs of finished commands, which later snapshots do not need. Call this method at the
    /// start of a snapshot.
    pub fn take_finished_logs(&self) -> Vec<AuditLog> {
        let mut audit_logs = self.0.lock();
        let finished: Vec<_> = audit_logs.extract_if(.., |audit_log| audit_log.is_finished()).collect();
        for audit_log in audit_logs.iter() {
            for other in &finished {
                audit_log.lock_write_log().propagate_renames_from(&other.lock_write_log());
            }
        }
        finished
    }

    /// Determines the author of changes to `path` since `last_snapshot_time`. `finished` is the result of
    /// `take_finished_logs` for this snapshot.
    pub fn determine_author(&self, path: &Path, last_snapshot_time: SystemTime, finished: &[AuditLog]) -> ChangeAuthor {
        let mut all_times = Vec::new();
        let mut was_moved = false;
        let mut was_moved_recently = false;
        let mut is_incomplete = false;
        // A request may be executed shortly after it was recorded.
        let is_recent = |request_time: SystemTime| request_time + WRITE_WINDOW > last_snapshot_time;
        for audit_log in self.0.lock().iter().chain(finished) {
            let log = audit_log.lock_write_log();
            all_times.extend(log.find_write_times(path));
            if !log.moved_paths.is_empty() {
                for key in path.ancestors().map(PathKey::from_path).filter(|key| log.moved_paths.contains(key)) {
                    was_moved = true;
                    was_moved_recently |=
                        log.write_times.get(&key).is_some_and(|times| is_recent(times.last_request_time));
                }
            }
            is_incomplete |= log.is_incomplete;
        }
        // An open descriptor can modify a file without a new request, but cannot delete it.
        let ctime = read_ctime(path);
        if ctime.is_none() {
            all_times.retain(|times| is_recent(times.last_request_time));
            was_moved = was_moved_recently;
        }
        let Some(last_request_time) = all_times.iter().map(|times| times.last_request_time).max() else {
            return match (was_moved, is_incomplete) {
                // Moving a directory does not change the ctime of its descendants.
                (true, _) if was_moved_recently && ctime < Some(last_snapshot_time) => ChangeAuthor::Command,
                (true, _) => ChangeAuthor::PossiblyCommand,
                (false, true) => ChangeAuthor::Unknown,
                (false, false) => ChangeAuthor::External,
            };
        };
        if all_times.iter().all(|times| times.initial_ctime.is_some_and(|time| time > last_snapshot_time)) && !was_moved
        {
            return ChangeAuthor::Unknown;
        }
        let changed_later = ctime.is_some_and(|time| time > last_request_time + WRITE_WINDOW);
        let changed_between = all_times.iter().any(|times| times.intervening_ctime > Some(last_snapshot_time));
        // The user may have had an existing file open in an editor.
        let is_preexisting = all_times.iter().any(|times| times.initial_ctime.is_some());
        match (changed_later || changed_between, is_preexisting) {
            (false, _) => ChangeAuthor::Command,
            (true, false) => ChangeAuthor::PossiblyCommand,
            (true, true) => ChangeAuthor::Unknown,
        }
    }
}

/// Returns the epoch for a directory, whose ctime changes with its entries and so does not reveal another writer.
fn read_ctime(path: &Path) -> Option<SystemTime> {
    let metadata = path.symlink_metadata().ok()?;
    if metadata.is_dir() {
        return Some(UNIX_EPOCH);
    }
    UNIX_EPOCH.checked_add(Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32))
}
