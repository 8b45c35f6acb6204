//! Pre-spawns shells for subsequent commands while the model generates its response.
//!
//! The pool assumes that the next command in a sandbox has the same `ShellSpec` as the previous command. A shell
//! receives its command line only after authorization, the checkpoint and the store write. A shell whose spec differs
//! is terminated without running a command.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use super::launcher::{CommandLauncher, SandboxConfig};
use super::{ShellCommand, StartedCommand, ViolationReporter};
use crate::os::{Mutex, PrestartedShell};
use crate::sandbox::SandboxKind;

/// The number of pooled shells per sandbox kind. A model response often contains a second command, which would
/// otherwise wait for a process spawn.
const POOL_SIZE: usize = 2;

/// All parameters that can differ between two shells of a session.
#[derive(Clone, PartialEq)]
pub struct ShellSpec {
    program: PathBuf,
    sandbox_config: Option<SandboxConfig>,
    pub directory: PathBuf,
    /// The device and inode numbers of `directory`, used to detect that a command has replaced the directory.
    directory_identity: Option<(u64, u64)>,
}

impl ShellSpec {
    pub fn new(program: &Path, sandbox_config: Option<SandboxConfig>, directory: PathBuf) -> ShellSpec {
        let directory_identity = directory.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        ShellSpec { program: program.into(), sandbox_config, directory, directory_identity }
    }

    fn get_sandbox_kind(&self) -> Option<SandboxKind> {
        self.sandbox_config.as_ref().map(|sandbox_config| sandbox_config.profile.policy.kind)
    }

    pub fn build_command(&self, launcher: &CommandLauncher) -> io::Result<ShellCommand> {
        let mut prepared = launcher.build_command(self.program.as_ref(), self.sandbox_config.clone())?;
        prepared.command.set_working_directory(&self.directory);
        Ok(prepared)
    }

    pub fn spawn_shell(&self, launcher: &CommandLauncher) -> io::Result<ReadyShell> {
        let ShellCommand { command, violations } = self.build_command(launcher)?;
        Ok(ReadyShell { shell: PrestartedShell::spawn(command)?, violations })
    }
}

/// A spawned shell that awaits its command line, with its violation reporter.
pub struct ReadyShell {
    shell: PrestartedShell,
    violations: Option<Arc<ViolationReporter>>,
}

impl ReadyShell {
    pub fn run_command(self, line: &str) -> io::Result<StartedCommand> {
        if let Some(violations) = &self.violations {
            violations.set_command_line(line);
        }
        Ok(StartedCommand { process: self.shell.run_command(line)?, violations: self.violations })
    }
}

/// A shell that a background thread is spawning or has spawned.
struct PooledShell {
    spec: ShellSpec,
    spawn_thread: JoinHandle<io::Result<ReadyShell>>,
}

impl PooledShell {
    fn spawn(spec: ShellSpec, launcher: Arc<CommandLauncher>) -> io::Result<PooledShell> {
        let thread_spec = spec.clone();
        let spawn_thread = std::thread::Builder::new().spawn(move || {
            // Yield so that the model request is sent first if both threads share a core.
            std::thread::yield_now();
            thread_spec.spawn_shell(&launcher)
        })?;
        Ok(PooledShell { spec, spawn_thread })
    }

    fn terminate_shell(self) {
        drop(self.wait_until_ready());
    }

    fn wait_until_ready(self) -> Option<ReadyShell> {
        self.spawn_thread.join().ok()?.ok()
    }
}

/// A session's pre-spawned shells. Each shell is retained until a command requests its sandbox kind or the turn ends.
#[derive(Default)]
pub struct ShellPool {
    shells: Mutex<Vec<PooledShell>>,
    /// The spec of the latest command, retained until `refill` spawns shells with that spec.
    requested_spec: Mutex<Option<ShellSpec>>,
}

impl ShellPool {
    /// Takes the oldest shell that matches `spec`, and terminates mismatched shells of the same sandbox kind.
    pub fn take_shell(&self, spec: &ShellSpec) -> Option<ReadyShell> {
        *self.requested_spec.lock() = Some(spec.clone());
        let mut shells = self.shells.lock();
        let is_outdated = |pooled_shell: &mut PooledShell| {
            pooled_shell.spec.get_sandbox_kind() == spec.get_sandbox_kind() && pooled_shell.spec != *spec
        };
        let outdated: Vec<_> = shells.extract_if(.., is_outdated).collect();
        let matching = shells.extract_if(.., |pooled_shell| pooled_shell.spec == *spec).next();
        drop(shells);
        for pooled_shell in outdated {
            pooled_shell.terminate_shell();
        }
        matching?.wait_until_ready()
    }

    pub fn refill_pool(&self, launcher: &Arc<CommandLauncher>) {
        let Some(spec) = self.requested_spec.lock().take() else { return };
        let mut shells = self.shells.lock();
        for _ in shells.iter().filter(|pooled_shell| pooled_shell.spec == spec).count()..POOL_SIZE {
            // If the thread cannot be spawned, the command spawns its shell on demand.
            shells.extend(PooledShell::spawn(spec.clone(), launcher.clone()));
        }
    }

    pub fn drain_pool(&self) {
        *self.requested_spec.lock() = None;
        let shells = std::mem::take(&mut *self.shells.lock());
        for pooled_shell in shells {
            pooled_shell.terminate_shell();
        }
    }
}

impl Drop for ShellPool {
    fn drop(&mut self) {
        self.drain_pool();
    }
}
