//! The macOS sandbox, implemented as `sandbox-exec` profiles. `sandbox-exec` cannot intercept connections, so the auto
//! sandbox is unsupported.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use tempfile::TempDir;

use super::{CommandPolicy, FilesystemPolicy, SandboxKind};
use crate::os::{Command, session_socket};

const SANDBOX_EXEC_PATH: &str = "/usr/bin/sandbox-exec";
/// Matches the hooks and configuration of a repository, its submodules and its worktrees.
const GIT_EXECUTABLE_CONFIG_REGEX: &str =
    r#"/\.git(/(modules|worktrees)/.+)?/(hooks(/|$)|(config|config\.worktree|commondir)$)"#;
/// Denies the interfaces through which another process would act for a command, as with `open`, `osascript`,
/// `launchctl` and `defaults write`. `/bin/ps` is setuid, which no sandboxed program may be.
const PROCESS_RULES: &str = r#"(deny signal)(allow signal (target same-sandbox))
    (deny appleevent-send lsopen job-creation mach-lookup user-preference-write file-mount file-unmount)
    (deny mach-priv-task-port)(allow mach-priv-task-port (target same-sandbox))
    (allow process-exec (literal "/bin/ps") (with no-sandbox))"#;
/// Permits only the pseudo-terminals that a command opened itself, and the here-document files of bash 3.2.
const BASE_FILE_RULES: &str = r#"(deny file-write*)(deny file-read-data (regex #"^/dev/ttys"))
    (allow file-read-data file-write* (require-all (regex #"^/dev/ttys") (extension "com.apple.sandbox.pty")))
    (allow file-write* (regex #"^/dev/(fd/|std|dtracehelper)") (regex #"^/private(/var)?/tmp/sh-thd[^/]*$"))"#;
/// The Mach services for user lookup, logging, preferences, file events and fonts, without `com.apple.`.
#[rustfmt::skip]
const LOCAL_SERVICES: &[&str] = &[
    "system.opendirectoryd.libinfo", "system.opendirectoryd.membership", "system.notification_center", "system.logger",
    "logd", "bsd.dirhelper", "cfprefsd.agent", "cfprefsd.daemon", "FSEvents", "fonts", "PowerManagement.control",
];
/// The Mach services for name resolution and certificate validation, without `com.apple.`.
#[rustfmt::skip]
const NETWORK_SERVICES: &[&str] = &[
    "SystemConfiguration.configd", "SystemConfiguration.DNSConfiguration", "dnssd.service", "networkd", "ocspd",
    "trustd.agent", "SecurityServer",
];
/// A shell script that succeeds only if a workspace write succeeds and if a write outside the workspace, a write to a
/// protected path and a read of a hidden path all fail.
const PROBE_SCRIPT: &str = r#"echo >"$0/in/a" && ! (echo >"$0/a") && ! (echo >"$0/in/later") && ! cat "$0/secret""#;

/// Creates the sandboxes of one session.
#[derive(Default)]
pub struct SandboxManager {
    probe_result: OnceLock<Result<(), String>>,
    /// The commands' `TMPDIR`. The user's `TMPDIR` contains the sockets of editors and container engines.
    temporary_directory: OnceLock<TempDir>,
}

/// A `FilesystemPolicy` compiled into `sandbox-exec` arguments.
pub struct SandboxProfile {
    pub policy: FilesystemPolicy,
    arguments: Vec<OsString>,
}

impl SandboxManager {
    /// Checks that this machine can fully enforce `kind`. The error names the missing feature.
    pub fn check_support(&self, kind: SandboxKind) -> Result<(), String> {
        self.probe_result.get_or_init(probe_sandbox_exec).clone()?;
        if kind == SandboxKind::Auto {
            return Err("sandbox-exec cannot intercept a connection to request approval".into());
        }
        Ok(())
    }

    /// Returns `None`, because the open sandbox has no reduced form on macOS.
    pub fn find_partial_support_cause(&self) -> Option<String> {
        None
    }

    /// Returns the name of the enforcement mechanism, or `None` if none is available.
    pub fn describe_mechanism(&self) -> Option<&'static str> {
        self.check_support(SandboxKind::ReadOnly).ok().map(|()| "sandbox-exec")
    }

    /// Returns descriptions of the restrictions that this machine cannot enforce.
    pub fn list_limitations(&self) -> Vec<&'static str> {
        vec!["a daemon's socket is denied without a prompt, and violations are not reported to the model"]
    }

    pub fn build_profile(&self, policy: FilesystemPolicy) -> io::Result<SandboxProfile> {
        Ok(SandboxProfile { arguments: build_arguments(&policy, &self.get_or_create_temporary_directory()?), policy })
    }

    fn get_or_create_temporary_directory(&self) -> io::Result<PathBuf> {
        if let Some(directory) = self.temporary_directory.get() {
            return directory.path().canonicalize();
        }
        // The user's `TMPDIR` is long, and a socket path is limited to 104 bytes.
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let directory = tempfile::Builder::new().prefix("hame-").permissions(permissions).tempdir_in("/tmp")?;
        self.temporary_directory.get_or_init(|| directory).path().canonicalize()
    }

    pub fn build_command(
        &self,
        program: &OsStr,
        profile: &Arc<SandboxProfile>,
        _command_policy: CommandPolicy,
    ) -> io::Result<Command> {
        if self.describe_mechanism().is_none() {
            return Ok(Command::new(program));
        }
        let mut command = Command::new(SANDBOX_EXEC_PATH);
        command.set_env_variable("TMPDIR", self.get_or_create_temporary_directory()?);
        command.add_arguments(&profile.arguments).add_argument("--").add_argument(program);
        Ok(command)
    }
}

/// Verifies that `sandbox-exec`, which Apple has deprecated, still allows and denies operations correctly.
fn probe_sandbox_exec() -> Result<(), String> {
    let run_probe = || -> io::Result<bool> {
        let directory = tempfile::tempdir()?;
        let root = directory.path().canonicalize()?;
        std::fs::create_dir(root.join("in"))?;
        std::fs::write(root.join("secret"), "")?;
        let policy = FilesystemPolicy {
            kind: SandboxKind::Open,
            workspace: vec![root.join("in")],
            git_directory: None,
            scratch_directories: Vec::new(),
            shared_directories: Default::default(),
            temporary_prefixes: Vec::new(),
            read_only_paths: Vec::new(),
            executable_config: vec![root.join("in/later")],
            hidden_paths: vec![root.join("secret")],
            readable_paths: Vec::new(),
            gnupg_home: None,
        };
        let mut command = std::process::Command::new(SANDBOX_EXEC_PATH);
        command.args(build_arguments(&policy, &root.join("in"))).args(["--", "/bin/sh", "-c", PROBE_SCRIPT]).arg(&root);
        Ok(command.stdin(Stdio::null()).output()?.status.success())
    };
    match run_probe() {
        Ok(true) => Ok(()),
        Ok(false) => Err("sandbox-exec did not confine a test command".into()),
        Err(cause) => Err(format!("sandbox-exec could not be tried: {cause}")),
    }
}

/// Builds a `sandbox-exec` profile. Paths are passed as `-D` parameters to prevent injection of profile syntax.
struct ProfileBuilder {
    text: String,
    arguments: Vec<OsString>,
}

impl ProfileBuilder {
    fn add_path_parameter(&mut self, path: &Path) -> String {
        let name = format!("P{}", self.arguments.len() / 2);
        let mut definition = OsString::from(format!("{name}="));
        definition.push(path);
        self.arguments.extend(["-D".into(), definition]);
        format!(r#"(param "{name}")"#)
    }

    /// Appends `rules` in a stable sort by path length, because the last matching rule takes precedence.
    fn add_rules_by_depth(&mut self, mut rules: Vec<(&str, &PathBuf)>) {
        rules.sort_by_key(|(_, path)| path.as_os_str().len());
        for (rule, path) in rules {
            let path = self.add_path_parameter(path);
            self.text += &format!("({rule} (subpath {path}))");
        }
    }

    fn add_path_rule(&mut self, rule: &str, filter: &str, path: &Path) {
        let path = self.add_path_parameter(path);
        self.text += &format!("({rule} ({filter} {path}))");
    }

    fn allow_services(&mut self, services: &[&str]) {
        for service in services {
            self.text += &format!(r#"(allow mach-lookup (global-name "com.apple.{service}"))"#);
        }
    }

    /// Protects the ancestors of protected paths. Rules match by path, so renaming an ancestor would defeat them.
    fn protect_ancestors(&mut self, policy: &FilesystemPolicy) {
        let writable = policy.list_writable_directories();
        let protected = policy.executable_config.iter().chain(&policy.hidden_paths).chain(&policy.read_only_paths);
        let ancestors = protected.flat_map(|path| path.ancestors().skip(1));
        let ancestors: BTreeSet<_> =
            ancestors.filter(|ancestor| writable.iter().any(|directory| ancestor.starts_with(directory))).collect();
        for ancestor in ancestors {
            self.add_path_rule("deny file-write-create file-write-unlink", "literal", ancestor);
        }
    }
}

fn build_arguments(policy: &FilesystemPolicy, temporary_directory: &Path) -> Vec<OsString> {
    let text = format!("(version 1)(allow default){PROCESS_RULES}{BASE_FILE_RULES}");
    let mut builder = ProfileBuilder { text, arguments: Vec::new() };
    builder.allow_services(LOCAL_SERVICES);
    if policy.kind == SandboxKind::Open {
        builder.allow_services(NETWORK_SERVICES);
    }
    // Even a read-only `git` writes the `xcrun_db` cache.
    builder.add_path_rule("allow file-write*", "subpath", temporary_directory);

    let devices = policy.list_writable_devices();
    let mut writes: Vec<_> = policy.read_only_paths.iter().map(|path| ("deny file-write*", path)).collect();
    writes
        .extend(policy.list_writable_directories().into_iter().chain(&devices).map(|path| ("allow file-write*", path)));
    writes.extend(
        policy.executable_config.iter().chain(&policy.hidden_paths).map(|path| ("deny file-write* file-link", path)),
    );
    builder.add_rules_by_depth(writes);
    for prefix in &policy.temporary_prefixes {
        builder.add_path_rule("allow file-write*", "prefix", prefix);
    }
    builder.protect_ancestors(policy);
    if let Some(git_directory) = &policy.git_directory {
        let git_directory = builder.add_path_parameter(git_directory);
        builder.text += &format!(
            r#"(deny file-write* (require-all (subpath {git_directory}) (regex #"{GIT_EXECUTABLE_CONFIG_REGEX}")))"#
        );
        builder.text += &format!("(deny file-write-unlink (literal {git_directory}))");
        builder.text += &format!(
            r#"(deny file-write-unlink (require-all (subpath {git_directory}) (regex #"/(modules|worktrees)(/[^/]+)?$")))"#
        );
    }
    if let Some(git_directory) = &policy.git_directory {
        // Git LFS stages each file that `git status` compares.
        builder.add_path_rule("allow file-write*", "subpath", &git_directory.join("lfs/tmp"));
        builder.add_path_rule("allow file-write-create", "subpath", &git_directory.join("lfs/objects"));
    }

    let mut reads: Vec<_> = policy.hidden_paths.iter().map(|path| ("deny file-read-data", path)).collect();
    reads.extend(policy.readable_paths.iter().map(|path| ("allow file-read-data", path)));
    builder.add_rules_by_depth(reads);

    if policy.kind == SandboxKind::Open {
        builder.text += "(deny network-outbound (remote unix-socket))";
        let mut sockets = vec![PathBuf::from("/private/var/run/mDNSResponder"), temporary_directory.into()];
        sockets.extend(std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from));
        sockets.extend(policy.workspace.iter().cloned());
        for socket in sockets {
            let socket = builder.add_path_parameter(&socket.canonicalize().unwrap_or(socket));
            builder.text += &format!("(allow network-outbound (remote unix-socket (subpath {socket})))");
        }
        // The state directory may be inside an allowed directory.
        builder.text +=
            &format!(r#"(deny network-outbound (remote unix-socket (path-regex #"\{}$")))"#, session_socket::SUFFIX);
    } else {
        builder.text += "(deny network*)";
    }
    builder.arguments.extend(["-p".into(), builder.text.into()]);
    builder.arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profile_protects_ancestors_and_excludes_shared_temporary_sockets() {
        let policy = FilesystemPolicy {
            kind: SandboxKind::Open,
            workspace: vec!["/w".into()],
            git_directory: None,
            scratch_directories: vec!["/shared".into()],
            shared_directories: Default::default(),
            temporary_prefixes: Vec::new(),
            read_only_paths: Vec::new(),
            executable_config: vec!["/w/tools/hooks".into()],
            hidden_paths: Vec::new(),
            readable_paths: Vec::new(),
            gnupg_home: None,
        };
        let arguments = build_arguments(&policy, Path::new("/own"));
        let mut profile = arguments.last().unwrap().to_str().unwrap().to_owned();
        for (name, path) in arguments.iter().filter_map(|argument| argument.to_str()?.split_once('=')) {
            profile = profile.replace(&format!(r#"(param "{name}")"#), path);
        }
        assert!(profile.contains("(deny file-write-create file-write-unlink (literal /w/tools))"));
        assert!(profile.contains("(remote unix-socket (subpath /own))"));
        assert!(!profile.contains("(remote unix-socket (subpath /shared))"));
    }

    #[test]
    fn profile_passes_paths_as_parameters_and_orders_rules_by_depth() {
        let policy = FilesystemPolicy {
            kind: SandboxKind::Open,
            workspace: vec![r#"/w") (allow default"#.into()],
            git_directory: None,
            scratch_directories: Vec::new(),
            shared_directories: Default::default(),
            temporary_prefixes: Vec::new(),
            read_only_paths: Vec::new(),
            executable_config: Vec::new(),
            hidden_paths: vec!["/home/.ssh".into()],
            readable_paths: vec!["/home/.ssh/config".into()],
            gnupg_home: None,
        };
        let arguments = build_arguments(&policy, Path::new("/t"));
        let profile = arguments.last().unwrap().to_str().unwrap();
        assert_eq!(profile.matches("(allow default").count(), 1);
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
        assert!(profile.ends_with(r#"(deny network-outbound (remote unix-socket (path-regex #"\.hame-session$")))"#));
        assert!(profile.find("(deny file-read-data").unwrap() < profile.find("(allow file-read-data").unwrap());
    }
}
