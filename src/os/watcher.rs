//! Directory change notification through inotify, which avoids rescanning unchanged entries.
//!
//! The kernel queues an event before the system call that caused it returns, so all events of a command are available
//! when it exits.

use std::ffi::OsString;
use std::path::Path;

/// Identifies a watched directory in events.
pub type WatchId = i32;

/// A change notification for a watched directory.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum DirectoryEvent {
    /// The named entry was created, modified, renamed or deleted.
    Changed(WatchId, OsString),
    /// The directory was deleted, moved or unmounted.
    Removed(WatchId),
    /// The event queue overflowed, so any entry may have changed.
    Overflow,
}

/// A set of watched directories. Supported only on Linux.
pub struct DirectoryWatcher {
    #[cfg(target_os = "linux")]
    inotify: std::os::fd::OwnedFd,
    /// Maximum number of watches. The per-user inotify limit is shared with editors and build tools.
    pub capacity: usize,
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::*;

    impl DirectoryWatcher {
        pub fn new() -> Option<DirectoryWatcher> {
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
            let capacity = limit.trim().parse().unwrap_or(8192) / 4;
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(DirectoryWatcher { inotify, capacity })
        }

        /// Watches `directory`, reusing its ID if it is already watched. Returns `None` if inotify cannot report all
        /// its changes.
        pub fn add_watch(&self, directory: &Path) -> Option<WatchId> {
            if !crate::os::file_system::supports_inotify(directory) {
                return None;
            }
            // Writes through `mmap` are reported only by `CLOSE_WRITE`.
            let content_flags = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
            let entry_flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
            let options = WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW | WatchFlags::EXCL_UNLINK;
            inotify::add_watch(&self.inotify, directory, content_flags | entry_flags | options).ok()
        }

        /// Returns the events queued since the previous call.
        pub fn take_events(&self) -> Vec<DirectoryEvent> {
            // The maximum number of events per call, which bounds the loop when a background task writes continuously.
            const MAX_EVENTS: usize = 100_000;
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
            let mut events = Vec::new();
            while events.len() < MAX_EVENTS {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(Errno::AGAIN) => return events,
                    Err(_) => break,
                };
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    events.push(DirectoryEvent::Overflow);
                } else if let Some(name) = event.file_name() {
                    events.push(DirectoryEvent::Changed(event.wd(), OsStr::from_bytes(name.to_bytes()).into()));
                } else if event.events().intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF) {
                    events.push(DirectoryEvent::Removed(event.wd()));
                }
            }
            events.push(DirectoryEvent::Overflow);
            events
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl DirectoryWatcher {
    pub fn new() -> Option<DirectoryWatcher> {
        None
    }

    pub fn add_watch(&self, _directory: &Path) -> Option<WatchId> {
        None
    }

    pub fn take_events(&self) -> Vec<DirectoryEvent> {
        vec![DirectoryEvent::Overflow]
    }
}
