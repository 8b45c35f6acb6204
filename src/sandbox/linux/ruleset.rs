//! Builds a Landlock ruleset from a `FilesystemPolicy`.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{Mode, OFlags};

use super::write_rules::WriteRules;
use crate::sandbox::{FilesystemPolicy, SandboxKind};

/// Builds the ruleset for `policy`. If `is_supervised` is false, the ruleset makes the entire workspace writable and,
/// if the kernel supports signal scoping, scopes signals.
pub fn build_ruleset(policy: &FilesystemPolicy, write_rules: &WriteRules, is_supervised: bool) -> io::Result<OwnedFd> {
    let ruleset = create_ruleset(policy, write_rules, is_supervised).map_err(io::Error::other)?;
    Option::<OwnedFd>::from(ruleset).ok_or_else(|| io::Error::other("Landlock returned no ruleset descriptor"))
}

fn create_ruleset(
    policy: &FilesystemPolicy,
    write_rules: &WriteRules,
    is_supervised: bool,
) -> Result<RulesetCreated, RulesetError> {
    // ABI version 3 adds truncation, the newest write-related access right.
    let all_writes = AccessFs::from_write(ABI::V3);
    let non_device_writes = all_writes & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    let mut ruleset = Ruleset::default().handle_access(all_writes | AccessFs::ReadFile)?;
    if !is_supervised {
        ruleset = ruleset.scope(Scope::Signal)?;
    }
    let mut ruleset = ruleset.create()?;
    for directory in policy.list_writable_directories() {
        let rights = if !is_supervised || write_rules.is_unprotected(directory) {
            non_device_writes
        } else {
            // The supervisor checks `bind`, but cannot execute it.
            AccessFs::MakeSock.into()
        };
        add_path_rule(&mut ruleset, directory, rights)?;
        // Allow reading the whole directory so that new files are readable. The supervisor denies access to its hidden
        // paths; without a supervisor, only a workspace is exempt from the per-entry rules.
        let is_workspace = policy.workspace.contains(directory);
        let has_hidden_path = || policy.hidden_paths.iter().any(|path| path.starts_with(directory));
        if !policy.is_hidden(directory) && (is_supervised || is_workspace || !has_hidden_path()) {
            add_path_rule(&mut ruleset, directory, AccessFs::ReadFile.into())?;
        }
    }
    for device in policy.list_writable_devices() {
        // `/dev/shm` and `/dev/ptmx` are symlinks on some systems.
        let device = device.canonicalize().unwrap_or(device);
        if !policy.workspace.iter().any(|root| root.starts_with(&device)) {
            add_path_rule(&mut ruleset, &device, non_device_writes)?;
        }
    }
    // Chromium's sandbox writes `/proc/self/uid_map`. For root, this rule would also make `/proc/sys` writable.
    if policy.kind != SandboxKind::ReadOnly && !rustix::process::geteuid().is_root() {
        add_path_rule(&mut ruleset, Path::new("/proc"), AccessFs::WriteFile | AccessFs::Truncate)?;
    }
    let hidden: Vec<_> = policy.hidden_paths.iter().collect();
    allow_reads_except(&mut ruleset, Path::new("/"), &hidden)?;
    for path in &policy.readable_paths {
        let hidden_descendants: Vec<_> =
            policy.hidden_paths.iter().filter(|hidden| hidden.starts_with(path) && *hidden != path).collect();
        allow_reads_except(&mut ruleset, path, &hidden_descendants)?;
    }
    Ok(ruleset)
}

/// Allows reads under `path` except for `hidden`. Landlock has no deny rules, so allow rules are added for the siblings
/// of each hidden path and of its ancestors.
fn allow_reads_except(ruleset: &mut RulesetCreated, path: &Path, hidden: &[&PathBuf]) -> Result<(), RulesetError> {
    if hidden.is_empty() {
        return add_path_rule(ruleset, path, AccessFs::ReadFile.into());
    }
    if hidden.iter().any(|hidden| *hidden == path) {
        return Ok(());
    }
    for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|file_type| !file_type.is_symlink()) {
            let entry = entry.path();
            let hidden_descendants: Vec<_> =
                hidden.iter().copied().filter(|hidden| hidden.starts_with(&entry)).collect();
            allow_reads_except(ruleset, &entry, &hidden_descendants)?;
        }
    }
    Ok(())
}

/// Grants `rights` under `path` if `path` exists. A symlink is not followed, because its target may be hidden.
fn add_path_rule(ruleset: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
    if let Ok(file) = rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
        let is_directory = rights == AccessFs::ReadFile || path.is_dir();
        let rights = if is_directory { rights } else { rights & AccessFs::from_file(ABI::V3) };
        if !rights.is_empty() {
            ruleset.add_rule(PathBeneath::new(file, rights))?;
        }
    }
    Ok(())
}
