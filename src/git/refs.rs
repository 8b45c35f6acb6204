//! Reads `HEAD`, loose refs, `packed-refs` and the stash reflog.

use std::collections::BTreeMap;
use std::path::Path;

use super::repository::find_git_directory;
use crate::os::file;

/// The table list file of the reftable format, whose content changes on every ref update. The tables are not decoded.
pub const REFTABLE: &str = "reftable/tables.list";
/// The files and directories in which git keeps an unfinished operation.
#[rustfmt::skip]
pub const OPERATION_ENTRIES: [&str; 11] = [
    "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_AUTOSTASH", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD",
    "REBASE_HEAD", "rebase-apply", "rebase-merge", "sequencer",
];
/// The ref of the newest stash. Older stashes are recorded only in the ref's reflog.
const STASH_REF: &str = "refs/stash";
const MAX_REF_FILE_BYTES: u64 = 256 << 20;
const ABBREVIATED_ID_LENGTH: usize = 8;

/// The branch or commit that `HEAD` refers to.
pub enum Head {
    /// The branch name, without `refs/heads/`. Untrusted text.
    Branch(String),
    /// The abbreviated commit id.
    Detached(String),
}

/// Reads the `HEAD` of `work_tree`. Returns `None` if it is missing, malformed or in the reftable format.
pub fn read_head(work_tree: &Path) -> Option<Head> {
    let content = file::read_text(&find_git_directory(work_tree).join("HEAD")).ok()??;
    match parse_symbolic_ref(content.trim()) {
        // The reftable format writes this placeholder ref to `HEAD`.
        Some("refs/heads/.invalid") => None,
        Some(target) => Some(Head::Branch(target.strip_prefix("refs/heads/")?.into())),
        None => {
            let id = content.get(..ABBREVIATED_ID_LENGTH)?;
            if id.bytes().all(|byte| byte.is_ascii_hexdigit()) { Some(Head::Detached(id.into())) } else { None }
        }
    }
}

/// Returns the target of a symbolic ref whose content is `value`, or `None` if `value` is an object id.
pub fn parse_symbolic_ref(value: &str) -> Option<&str> {
    value.strip_prefix("ref: ")
}

/// Returns whether the ref `name` exists, loose or packed. Always `false` for the reftable format.
pub fn has_ref(common_directory: &Path, name: &str) -> bool {
    let is_packed =
        |packed: String| packed.lines().any(|line| line.split_once(' ').is_some_and(|(_, other)| other == name));
    common_directory.join(name).is_file() || read_ref_file(&common_directory.join("packed-refs")).is_some_and(is_packed)
}

/// Returns whether `git switch NAME` would use a remote-tracking branch: `name` is one, or is no local branch and
/// exists on a remote.
pub fn is_remote_branch(common_directory: &Path, name: &str) -> bool {
    let remotes = std::fs::read_dir(common_directory.join("refs/remotes")).into_iter().flatten().flatten();
    let remotes = remotes.map(|remote| format!("{}/", remote.file_name().to_string_lossy()));
    !has_ref(common_directory, &format!("refs/heads/{name}"))
        && remotes
            .chain(["origin/".into(), String::new()])
            .any(|prefix| has_ref(common_directory, &format!("refs/remotes/{prefix}{name}")))
}

/// The local refs and stashes of a repository.
#[derive(Default)]
pub struct RefSnapshot {
    /// The value of each local ref, by name.
    pub refs: BTreeMap<String, String>,
    /// The stashes as `ID MESSAGE`, oldest first.
    pub stashes: Vec<String>,
}

impl RefSnapshot {
    /// Reads all local refs, calling `before_read` with each path whose modification would make the snapshot stale. The
    /// result is empty for the reftable format.
    pub fn from_repository(common_directory: &Path, before_read: &mut dyn FnMut(&Path)) -> RefSnapshot {
        let mut snapshot = RefSnapshot::default();
        let packed_refs = common_directory.join("packed-refs");
        before_read(&packed_refs);
        snapshot.add_packed_refs(&packed_refs);
        // A loose ref overrides a packed ref of the same name.
        snapshot.add_loose_refs(common_directory, "refs", before_read);
        let stash_log = common_directory.join("logs").join(STASH_REF);
        before_read(&stash_log);
        snapshot.add_stashes(&stash_log);
        snapshot
    }

    fn add_packed_refs(&mut self, path: &Path) {
        for line in read_ref_file(path).unwrap_or_default().lines() {
            if let Some((value, name)) = line.split_once(' ').filter(|(_, name)| is_local_ref(name)) {
                self.refs.insert(name.into(), value.into());
            }
        }
    }

    fn add_loose_refs(&mut self, common_directory: &Path, prefix: &str, before_read: &mut dyn FnMut(&Path)) {
        let directory = common_directory.join(prefix);
        before_read(&directory);
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            let name = format!("{prefix}/{}", entry.file_name().to_string_lossy());
            if !is_local_ref(&name) {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.add_loose_refs(common_directory, &name, before_read);
            } else if let Some(value) = read_ref_file(&entry.path()) {
                self.refs.insert(name, value);
            }
        }
    }

    fn add_stashes(&mut self, stash_log: &Path) {
        for line in read_ref_file(stash_log).unwrap_or_default().lines() {
            let (fields, message) = line.split_once('\t').unwrap_or((line, ""));
            self.stashes.extend(fields.split(' ').nth(1).map(|id| format!("{id} {message}")));
        }
    }
}

/// Returns `false` for remote-tracking refs and lock files.
fn is_local_ref(name: &str) -> bool {
    name.starts_with("refs/") && !name.starts_with("refs/remotes") && !name.ends_with(".lock")
}

fn read_ref_file(path: &Path) -> Option<String> {
    let bytes = file::read_bytes(path, MAX_REF_FILE_BYTES).ok()??;
    Some(String::from_utf8_lossy(&bytes).trim().into())
}
