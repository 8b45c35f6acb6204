//! Records the operations that a sandbox denied.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard};

use super::Protection;
use super::write_log::WriteLog;
use crate::os::Mutex;

/// The maximum number of recorded violations, which bounds memory use when a command fails in a loop.
const MAX_VIOLATIONS: usize = 64;

/// The destination of a connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    /// A host name, an IP address, a Unix socket path, or `@` followed by an abstract socket name.
    pub name: String,
    pub port: Option<u16>,
}

/// An operation that the sandbox denied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SandboxViolation {
    Write(PathBuf, Protection),
    Read(PathBuf),
    /// A signal to a process. The field is the target PID, or a process group if negative.
    Signal(i32),
    /// A connection that was denied without prompting the user.
    Connection(Destination),
    /// A relayed connection beyond the limit, which is the field.
    ConnectionLimit(u64),
    /// A UDP packet.
    Datagram,
}

/// One command's sandbox violations and write log. Clones share the state.
#[derive(Clone, Default)]
pub struct AuditLog(Arc<AuditState>);

#[derive(Default)]
struct AuditState {
    violations: Mutex<Vec<SandboxViolation>>,
    /// The content that the command wrote instead of each protected file, or `None` if the command removed the file.
    rewrites: Mutex<BTreeMap<PathBuf, Option<File>>>,
    write_log: Mutex<WriteLog>,
}

impl AuditLog {
    pub fn record_violation(&self, violation: SandboxViolation) {
        let mut violations = self.0.violations.lock();
        if violations.len() < MAX_VIOLATIONS && !violations.contains(&violation) {
            log_violation(&violation);
            violations.push(violation);
        }
    }

    /// Records a write that is a violation unless `copy` finally equals the file at `path`. Returns `false` if too many
    /// are recorded.
    #[cfg(target_os = "linux")]
    pub(super) fn record_rewrite(&self, path: &Path, copy: Option<File>) -> bool {
        let mut rewrites = self.0.rewrites.lock();
        let has_capacity = rewrites.len() < MAX_VIOLATIONS;
        if has_capacity {
            rewrites.insert(path.into(), copy);
        }
        has_capacity
    }

    /// Returns the violations recorded since the previous call.
    pub fn take_violations(&self) -> Vec<SandboxViolation> {
        for (path, copy) in std::mem::take(&mut *self.0.rewrites.lock()) {
            if !copy.is_some_and(|copy| has_same_content(&path, &copy).unwrap_or(false)) {
                self.record_violation(SandboxViolation::Write(path, Protection::ExecutableConfig));
            }
        }
        std::mem::take(&mut self.0.violations.lock())
    }

    /// Returns whether the command and all its descendants have exited.
    pub fn is_finished(&self) -> bool {
        self.lock_write_log().exit_time.is_some()
    }

    pub(super) fn lock_write_log(&self) -> MutexGuard<'_, WriteLog> {
        self.0.write_log.lock()
    }

    #[cfg(target_os = "linux")]
    pub(super) fn mark_finished(&self) {
        self.lock_write_log().exit_time = Some(std::time::SystemTime::now());
    }
}

fn has_same_content(path: &Path, copy: &File) -> std::io::Result<bool> {
    let expected = std::fs::read(path)?;
    let mut actual = vec![0; expected.len()];
    copy.read_exact_at(&mut actual, 0)?;
    Ok(actual == expected && copy.metadata()?.len() == expected.len() as u64)
}

fn log_violation(violation: &SandboxViolation) {
    match violation {
        SandboxViolation::Write(path, protection) => {
            log::debug!("sandbox violation: write {} protection={protection:?}", path.display());
        }
        SandboxViolation::Read(path) => log::debug!("sandbox violation: read {}", path.display()),
        SandboxViolation::Signal(target) => log::debug!("sandbox violation: signal target={target}"),
        SandboxViolation::Connection(Destination { name, port }) => {
            log::debug!("sandbox violation: connect {name}{}", port.map(|port| format!(":{port}")).unwrap_or_default());
        }
        SandboxViolation::ConnectionLimit(limit) => log::debug!("sandbox violation: connection limit={limit}"),
        SandboxViolation::Datagram => log::debug!("sandbox violation: UDP datagram"),
    }
}
