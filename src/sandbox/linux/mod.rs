//! The Linux sandbox. It uses no namespaces, so its behavior is identical on Ubuntu 24.04 and in Docker.
//!
//! Landlock denies reads of secret stores and all writes except in directories without protected paths. Landlock cannot
//! exclude a subtree of a writable directory, so the command has no direct write access to the workspace: a seccomp
//! filter intercepts each modification, and a supervisor thread checks and executes the system call. The supervisor
//! uses its own copy of the arguments, and continued calls are still subject to Landlock, so modifying arguments after
//! the check cannot bypass the policy. The supervisor also checks and executes `connect` calls.

mod blocking;
mod connect;
mod datagrams;
mod exemptions;
mod file_syscalls;
mod files;
mod filter;
mod git;
mod git_config;
mod gnupg;
mod identity;
mod launch;
mod listeners;
mod notification;
mod paths;
mod processes;
mod proxy;
mod relay;
mod revertible_git;
mod ruleset;
mod services;
mod sockets;
mod stub_resolver;
mod supervisor;
mod support;
mod temporary_rules;
mod tracer;
mod write_rules;

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use super::{CommandPolicy, FilesystemPolicy, SandboxKind};
use crate::os::Command;
use supervisor::SharedState;
use support::KernelSupport;
use write_rules::WriteRules;

/// Creates the sandboxes of one session. Dropping this value kills the remaining sandboxed processes, which could no
/// longer write or connect.
#[derive(Default)]
pub struct SandboxManager {
    shared: OnceLock<Arc<SharedState>>,
    gnupg_home: OnceLock<Option<tempfile::TempDir>>,
}

/// A `FilesystemPolicy` compiled into a Landlock ruleset and the supervisor's write rules.
pub struct SandboxProfile {
    pub policy: FilesystemPolicy,
    write_rules: WriteRules,
    /// The Landlock ruleset descriptor, or `None` on a machine without Landlock.
    ruleset: Option<OwnedFd>,
}

impl SandboxProfile {
    /// Returns whether the supervisor intercepts read-only `open` calls of a command with `command_policy`.
    fn checks_reads(&self, command_policy: &CommandPolicy) -> bool {
        command_policy.audits_reads || self.write_rules.has_hidden_in_writable
    }
}

impl SandboxManager {
    /// Checks that this machine can enforce `kind`. The error names the missing feature and how to enable it.
    pub fn check_support(&self, kind: SandboxKind) -> Result<(), String> {
        let support = KernelSupport::get_cached_support();
        support.landlock.clone()?;
        match kind {
            SandboxKind::ReadOnly => support.seccomp.clone(),
            SandboxKind::Auto => support.supervision.clone(),
            SandboxKind::Open => Ok(()),
        }
    }

    /// Returns the reason that the open sandbox has no supervisor and enforces only its Landlock rules, if so.
    pub fn find_partial_support_cause(&self) -> Option<String> {
        KernelSupport::get_cached_support().supervision.clone().err()
    }

    /// Returns the name of the enforcement mechanism, or `None` if none is available.
    pub fn describe_mechanism(&self) -> Option<&'static str> {
        let support = KernelSupport::get_cached_support();
        match (&support.landlock, &support.seccomp) {
            (Ok(()), Ok(())) => Some("Landlock and seccomp"),
            (Ok(()), Err(_)) => Some("Landlock"),
            (Err(_), _) => None,
        }
    }

    /// Returns descriptions of the restrictions that this machine cannot enforce.
    pub fn list_limitations(&self) -> Vec<&'static str> {
        let mut limitations = Vec::new();
        if self.check_support(SandboxKind::Auto).is_ok() && !KernelSupport::get_cached_support().has_pidfd_getfd {
            limitations.push(
                "a command's server that listens on all addresses can be reached from outside, \
                 as pidfd_getfd is blocked (in Docker, --cap-add SYS_PTRACE allows it)",
            );
        }
        if KernelSupport::get_cached_support().landlock_version == 1 {
            limitations.push("moving a file to another directory fails with EXDEV; `mv` then copies it");
        }
        limitations
    }

    pub fn build_profile(&self, policy: FilesystemPolicy) -> io::Result<SandboxProfile> {
        let support = KernelSupport::get_cached_support();
        let write_rules = WriteRules::new(&policy);
        let mut ruleset = None;
        if support.landlock.is_ok() {
            ruleset = Some(ruleset::build_ruleset(&policy, &write_rules, support.supervision.is_ok())?);
        }
        Ok(SandboxProfile { policy, write_rules, ruleset })
    }

    /// Builds a single-use command for `program`, confined by the parts of `profile` that this machine can enforce.
    pub fn build_command(
        &self,
        program: &OsStr,
        profile: &Arc<SandboxProfile>,
        command_policy: CommandPolicy,
    ) -> io::Result<Command> {
        let mut command = Command::new(program);
        if profile.ruleset.is_none() {
            return Ok(command);
        }
        // Even headless Chromium requires a writable configuration directory, and the sandbox hides the user's Chromium
        // configuration directory.
        let chromium_home = format!("{}-chromium-{}", crate::NAME, std::process::id());
        command.set_env_variable("CHROME_CONFIG_HOME", std::env::temp_dir().join(chromium_home));
        if KernelSupport::get_cached_support().supervision.is_err() {
            launch::configure_unsupervised_command(&mut command, profile);
            return Ok(command);
        }
        if profile.policy.kind == SandboxKind::Auto {
            command.set_env_variables(proxy::build_proxy_environment());
        }
        if let Some(user_home) = &profile.policy.gnupg_home
            && let Some(copy) = self.gnupg_home.get_or_init(|| gnupg::copy_public_files(user_home).ok())
        {
            command.set_env_variable("GNUPGHOME", copy.path());
        }
        launch::configure_supervised_command(
            &mut command,
            profile,
            command_policy,
            self.shared.get_or_init(Arc::default),
        )?;
        Ok(command)
    }
}

impl Drop for SandboxManager {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.get() {
            shared.processes.terminate_all_processes();
        }
    }
}
