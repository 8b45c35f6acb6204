//! Reports a command's sandbox violations to the model, with a recommended action.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ShellConfig;
use super::connections::CommandConnectionPolicy;
use crate::context::text;
use crate::os::file;
use crate::sandbox::{AuditLog, Protection, SandboxKind, SandboxProfile, SandboxViolation};

const MAX_LISTED_VIOLATIONS: usize = 3;
/// The recovery hint for a denied git write. Git continues after a failed file write, so rerunning the command would
/// have no effect or create a second stash.
const GIT_RECOVERY_HINT: &str = " But if git was updating that path, it may have done the rest already, whatever its exit code. \
    Then do not repeat the command: see `git status`, and finish only that path, with unsandboxed: true. \
    After a checkout that is `git restore -- PATH`, or `rm PATH` if it is now untracked. \
    After `git stash`, which has saved the stash, it is `git restore --staged --worktree -- PATH`.";
const CORE_DUMP_NOTE: &str = "The sandbox keeps the kernel from writing a core file in the workspace. \
    To get one, run the program with a temporary directory as its working directory.";
const EINTR_NOTE: &str = "The sandbox may have caused this EINTR: it pauses file, socket and signal calls, \
    and a signal can interrupt that pause. The call had no effect. Run the command again before changing the program.";
/// Substrings of permission error messages. The first letter is omitted because its case varies.
const DENIAL_MARKERS: [&str; 4] = ["ermission denied", "ermissionError", "EACCES", "peration not permitted"];
/// Paths that programs update opportunistically. A denied write to these paths does not affect the command.
const OPTIONAL_WRITE_PATHS: [&str; 8] = [
    "/__pycache__",
    "/gnupg/d.",
    "/go/telemetry",
    "/.config/go",
    "/Crash Reports",
    "/.config/chromium",
    "/.pki",
    "/.rustup/",
];
/// Commands that read credentials. Most of these commands ignore an unreadable credential file, then fail with a
/// misleading error.
#[rustfmt::skip]
const CREDENTIAL_COMMANDS: &[&str] = &[
    "push", "pull", "fetch", "clone", "ls-remote", "ssh", "scp", "sftp", "rsync", "gpg", "gh", "glab", "aws", "az",
    "gcloud", "gsutil", "kubectl", "helm", "docker", "podman", "terraform", "tofu", "pulumi", "vault", "rclone", "sops",
    "psql", "mysql", "fly", "vercel", "netlify", "wrangler", "firebase",
];

/// The errors that ssh and git report if a private key is unreadable.
const SSH_KEY_ERRORS: [&str; 4] =
    ["Permission denied (publickey", "No private key found", "Couldn't load public key", "Couldn't get agent socket"];
const SSH_KEY_NOTE: &str = "The sandbox hides the private keys in ~/.ssh, which is a likely cause. Ask the user to load \
    the key into their agent with ssh-add, or run this again with unsandboxed: true, which asks the user.";

/// Collects and reports the sandbox violations of one command.
pub struct ViolationReporter {
    pub(super) profile: Arc<SandboxProfile>,
    pub(super) audit_log: AuditLog,
    pub(super) connections: Arc<CommandConnectionPolicy>,
    pub(super) config: Arc<ShellConfig>,
}

/// Returns whether `line` may read credentials, which justifies the overhead of auditing each file open.
pub fn may_read_credentials(line: &str) -> bool {
    let mut words = line.split(|character: char| !character.is_alphanumeric() && character != '-');
    words.any(|word| CREDENTIAL_COMMANDS.contains(&word)) || line.contains("~/.") || line.contains("HOME/.")
}

impl ViolationReporter {
    /// Records `line` for connection approval prompts. Call before the command runs.
    pub(super) fn set_command_line(&self, line: &str) {
        self.connections.command_line.get_or_init(|| line.into());
    }

    /// Appends to `output` a report of the sandbox violations since the last call, if any.
    pub fn append_report(&self, output: &mut String, has_failed: bool) {
        let mut violations = self.audit_log.take_violations();
        for path in self.find_hidden_paths(output) {
            if !violations.contains(&SandboxViolation::Read(path.clone())) {
                violations.push(SandboxViolation::Read(path));
            }
        }
        let has_denial_message = DENIAL_MARKERS.iter().any(|marker| output.contains(marker));
        violations.retain(|violation| is_relevant_violation(violation, output, has_failed || has_denial_message));
        let mut notes = self.connections.take_notes();
        if !violations.is_empty() {
            notes.push(self.format_report(&violations));
        }
        if cfg!(target_os = "linux") {
            notes.extend(self.explain_side_effect(output).map(String::from));
        }
        if SSH_KEY_ERRORS.iter().any(|error| output.contains(error))
            && !violations.iter().any(|violation| matches!(violation, SandboxViolation::Read(_)))
            && self.profile.policy.is_hidden(&file::resolve_path(&self.config.directories.home.join(".ssh")))
        {
            notes.push(SSH_KEY_NOTE.into());
        }
        for note in notes {
            let separator = if output.is_empty() { "" } else { "\n" };
            *output += &format!("{separator}[{note}]");
        }
    }

    /// Returns a note if `output` shows one of the failures that the Linux sandbox causes without denying anything.
    fn explain_side_effect(&self, output: &str) -> Option<&'static str> {
        let enables_core_dumps = self.connections.command_line.get().is_some_and(|line| line.contains("ulimit -c"));
        let has_crashed = ["Segmentation fault", "Aborted"].iter().any(|message| output.contains(message));
        if enables_core_dumps && has_crashed && !output.contains("core dumped") {
            return Some(CORE_DUMP_NOTE);
        }
        [": Interrupted system call", "[Errno 4] "].iter().any(|message| output.contains(message)).then_some(EINTR_NOTE)
    }

    fn format_report(&self, violations: &[SandboxViolation]) -> String {
        let mut descriptions: Vec<_> =
            violations.iter().take(MAX_LISTED_VIOLATIONS).map(|violation| self.describe_violation(violation)).collect();
        if violations.len() > MAX_LISTED_VIOLATIONS {
            descriptions.push("more".into());
        }
        let is_auto = self.profile.policy.kind == SandboxKind::Auto;
        let next_step = match &violations[0] {
            SandboxViolation::Write(_, Protection::GitDirectory) if is_auto => {
                "Run the git command that changes the repository in a call of its own, and the user will be asked. \
                 If it already was, add unsandboxed: true."
            }
            SandboxViolation::ConnectionLimit(_) => "Run this again with fewer concurrent connections.",
            SandboxViolation::Read(_) => {
                "Do not look for another way to read it. If a program needs it for the task, \
                 run that again with unsandboxed: true, which asks the user."
            }
            _ => "If the task needs that, run this again with unsandboxed: true, which asks the user.",
        };
        let mut note = format!("The sandbox blocked {}. {next_step}", descriptions.join("; "));
        if violations.iter().any(|violation| self.may_be_tracked_file(violation)) {
            note += GIT_RECOVERY_HINT;
        }
        note
    }

    /// Returns whether `violation` is a write to a protected working-tree file that git may have been updating.
    fn may_be_tracked_file(&self, violation: &SandboxViolation) -> bool {
        let workspace = &self.config.workspace;
        let SandboxViolation::Write(path, Protection::ExecutableConfig) = violation else { return false };
        let Ok(relative_path) = path.strip_prefix(&workspace.root) else { return false };
        workspace.git.is_some() && !relative_path.iter().any(|name| name == ".git")
    }

    fn describe_violation(&self, violation: &SandboxViolation) -> String {
        let display_path = |path: &Path| text::truncate_line(&self.config.workspace.format_display_path(path), 200);
        match violation {
            SandboxViolation::Write(path, protection) => {
                let reason = match protection {
                    _ if self.profile.policy.kind == SandboxKind::ReadOnly => {
                        "because this command was classified as read-only"
                    }
                    Protection::OutsideWritable => {
                        "which is outside the workspace, temporary directories and package caches"
                    }
                    Protection::Hidden => "which is hidden from commands",
                    Protection::ExecutableConfig => "which would take effect later, outside the sandbox",
                    Protection::GitDirectory => "which belongs to the git repository",
                    Protection::ReadOnlyProgram => "because that program was classified as read-only",
                    Protection::Untracked => "which could not be undone",
                    Protection::Preexisting => "which this session did not create and could not restore",
                };
                format!("changing {}, {reason}", display_path(path))
            }
            SandboxViolation::Read(path) => format!("reading {}, which is hidden from commands", display_path(path)),
            SandboxViolation::Signal(-1) => "a signal to every process".into(),
            SandboxViolation::Signal(target) => {
                format!("a signal to process {}, which no command of yours started", target.unsigned_abs())
            }
            SandboxViolation::Connection(destination) => {
                let port = destination.port.map(|port| format!(":{port}")).unwrap_or_default();
                format!("a connection to {}{port}", text::truncate_line(&destination.name, 200))
            }
            SandboxViolation::ConnectionLimit(limit) => {
                format!("a connection, because {limit} connections to other hosts were already open")
            }
            SandboxViolation::Datagram => "a UDP packet to an address at which no command of yours receives".into(),
        }
    }

    /// Extracts hidden paths from the permission errors in `output`, because the kernel does not report denied reads.
    fn find_hidden_paths(&self, output: &str) -> Vec<PathBuf> {
        let ShellConfig { directories, workspace, .. } = &*self.config;
        let mut paths = Vec::new();
        let error_lines = output.lines().filter(|line| DENIAL_MARKERS.iter().any(|marker| line.contains(marker)));
        for line in error_lines.take(20) {
            for word in
                line.split([' ', ':', '\'', '"', '`', '‘', '’', '(', ')', ',']).filter(|word| !word.is_empty()).take(50)
            {
                let path = file::resolve_path(&directories.expand_path(word, &workspace.cwd));
                if self.profile.policy.is_hidden(&path) && path.is_file() && !paths.contains(&path) {
                    paths.push(path);
                }
            }
        }
        paths
    }
}

/// Returns whether to report `violation`. Denials that programs usually ignore are reported only if `has_failed` is
/// true.
fn is_relevant_violation(violation: &SandboxViolation, output: &str, has_failed: bool) -> bool {
    match violation {
        SandboxViolation::Write(path, protection) => {
            let path = path.to_string_lossy();
            // `git diff` refreshes the index opportunistically.
            let is_optional_write =
                path.ends_with("/index.lock") || OPTIONAL_WRITE_PATHS.iter().any(|part| path.contains(part));
            if is_optional_write {
                output.contains(&*path)
            } else {
                has_failed || *protection != Protection::OutsideWritable
            }
        }
        SandboxViolation::Read(_) | SandboxViolation::Signal(_) | SandboxViolation::ConnectionLimit(_) => true,
        SandboxViolation::Connection(_) | SandboxViolation::Datagram => has_failed,
    }
}
