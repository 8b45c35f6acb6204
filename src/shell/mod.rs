//! Builds the commands that the model runs: sandboxed, and without credentials, pager or editor.

mod caches;
pub mod capture;
mod connections;
mod launcher;
mod pool;
mod profiles;
pub mod tasks;
mod telemetry;
pub mod terminal_text;
mod violations;

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use launcher::{CommandLauncher, NON_INTERACTIVE_ENV, SandboxConfig};
use pool::{ShellPool, ShellSpec};
use profiles::ProfileCache;
pub use violations::ViolationReporter;

use crate::checkpoint::CheckpointManager;
use crate::config::settings::CommandLine;
use crate::config::{AppDirectories, Project, Settings, Workspace};
use crate::context::{Error, Level, Output, Result};
use crate::os::{self, ChildProcess, Command, Countdown, ExitStatus, Interest, PrestartedShell, file};
use crate::permission::{PermissionEngine, SandboxSupport, list_read_only_programs};
pub use crate::sandbox::SandboxKind;
use crate::sandbox::{PathSet, mark_programs_read_only};
use crate::secrets::Secrets;
use crate::shell::capture::OutputCapture;

const SANDBOX_GUARANTEES: [(&str, SandboxKind, &str); 3] = [
    ("  look", SandboxKind::ReadOnly, "no writes, no network, secret stores hidden"),
    ("  auto", SandboxKind::Auto, "only writes that can be undone; hosts and local services ask"),
    ("  open", SandboxKind::Open, "git's hooks and settings, other processes and daemons are out of reach"),
];

/// What the open sandbox enforces without a supervisor.
const PARTIAL_GUARANTEE: &str = "commands cannot write outside the workspace or read secret stores, but can change git's \
    hooks and settings, and reach daemons";

/// The directories of a session and its settings at startup.
pub struct ShellConfig {
    pub directories: AppDirectories,
    pub workspace: Workspace,
    pub project: Project,
    pub settings: Arc<Settings>,
}

/// Builds and spawns the commands of one session.
pub struct Shell {
    pool: ShellPool,
    launcher: Arc<CommandLauncher>,
    checkpoints: CheckpointManager,
    program: OnceLock<PathBuf>,
    profiles: ProfileCache,
    /// Startup fingerprints of the project scripts that configured commands execute.
    script_fingerprints: Vec<(PathBuf, Option<String>)>,
}

/// A command that is ready to spawn.
pub struct ShellCommand {
    pub command: Command,
    /// The sandbox violation reporter, or `None` if the command is unsandboxed.
    pub violations: Option<Arc<ViolationReporter>>,
}

/// A spawned command.
pub struct StartedCommand {
    pub process: ChildProcess,
    /// The sandbox violation reporter, or `None` if the command is unsandboxed.
    pub violations: Option<Arc<ViolationReporter>>,
}

/// The tool call in which a command runs. Approval requests for the command's connections are sent to `output`.
#[derive(Clone, Copy)]
pub struct CallScope<'a> {
    pub shell: &'a Shell,
    pub call_id: &'a str,
    pub output: &'a dyn Output,
}

impl ShellCommand {
    /// Runs the command within a tool call, prompting for connection approvals. Returns the exit status and the output,
    /// with sandbox violations appended.
    pub fn capture_output(
        self,
        input: &[u8],
        timeout: Duration,
        mut capture: OutputCapture,
        scope: CallScope,
    ) -> Result<(ExitStatus, String)> {
        let status = stream_output(&mut spawn_process(self.command, input)?, timeout, None, scope, &mut |bytes| {
            capture.push(bytes)
        })?;
        let status = status.unwrap_or(ExitStatus::TimedOut);
        let mut output = capture.finish_capture();
        if let Some(violations) = self.violations {
            violations.append_report(&mut output, status != ExitStatus::Exited(0));
        }
        Ok((status, output))
    }
}

impl SandboxSupport for Shell {
    fn check_enforceable(&self, kind: SandboxKind) -> Result<(), String> {
        self.check_sandbox_enabled()?;
        let CommandLauncher { sandboxes, permissions, config, .. } = &*self.launcher;
        sandboxes.check_support(kind)?;
        let is_in_workspace = |path: &PathBuf| config.workspace.writable.iter().any(|root| path.starts_with(root));
        if kind == SandboxKind::Open
            && let Some(cause) = sandboxes.find_partial_support_cause()
            && permissions.find_read_denied_paths().iter().any(is_in_workspace)
        {
            return Err(format!("a `read` denial in the workspace cannot be enforced, because {cause}"));
        }
        Ok(())
    }

    fn check_auto_sandbox(&self) -> Result<(), String> {
        self.check_enforceable(SandboxKind::Auto)?;
        self.checkpoints
            .list_untracked_paths()
            .map_err(|error| format!("there is no checkpoint: {}", error.message))?;
        Ok(())
    }
}

impl Shell {
    pub fn new(
        config: ShellConfig,
        permissions: Arc<PermissionEngine>,
        secrets: Arc<Secrets>,
        checkpoints: CheckpointManager,
    ) -> Shell {
        let mut script_fingerprints = Vec::new();
        for command in config.settings.list_commands() {
            for path in command.find_scripts(&config.directories, &config.project.directory) {
                let fingerprint = read_fingerprint(&path);
                script_fingerprints.push((path, fingerprint));
            }
        }
        Shell {
            pool: ShellPool::default(),
            launcher: Arc::new(CommandLauncher::new(config, permissions, secrets, checkpoints.clone())),
            checkpoints,
            program: OnceLock::new(),
            profiles: ProfileCache::default(),
            script_fingerprints,
        }
    }

    /// Returns the path of bash, or `/bin/sh` if bash is not installed.
    pub fn get_program(&self) -> &Path {
        self.program.get_or_init(|| {
            let mut candidates =
                list_path_directories().into_iter().chain(["/bin".into()]).map(|directory| directory.join("bash"));
            candidates.find(|path| path.is_file()).unwrap_or("/bin/sh".into())
        })
    }

    /// Returns whether every write of a sandboxed command is audited.
    pub fn can_audit_writes(&self) -> bool {
        self.check_enforceable(SandboxKind::Auto).is_ok()
    }

    /// Returns the paths that no checkpoint covers, except `.git` directories, which have a separate policy.
    fn get_untracked_paths(&self) -> Result<PathSet> {
        Ok(PathSet::new(self.checkpoints.list_untracked_paths()?.iter().filter(|path| !path.ends_with(".git"))))
    }

    fn check_sandbox_enabled(&self) -> Result<(), String> {
        if !self.launcher.permissions.is_path_policy_enforced() {
            return Err("--no-sandbox was given".into());
        }
        if self.launcher.config.workspace.is_too_broad {
            return Err("neither the home directory nor / is a workspace".into());
        }
        Ok(())
    }

    /// Returns the notice that this machine enforces the open sandbox only partly or not at all.
    pub fn format_sandbox_notice(&self) -> Option<String> {
        if let Err(reason) = self.check_enforceable(SandboxKind::Open) {
            return Some(format!("commands have no sandbox here, so each needs approval: {reason}"));
        }
        let cause = self.launcher.sandboxes.find_partial_support_cause()?;
        Some(format!("the sandbox is partial here: {PARTIAL_GUARANTEE}. The cause: {cause}"))
    }

    /// Returns `(label, description)` rows that describe each sandbox on this machine.
    pub fn describe_sandboxes(&self) -> Vec<(&'static str, String)> {
        let mechanism = match self.launcher.sandboxes.describe_mechanism() {
            Some(mechanism) if self.check_sandbox_enabled().is_ok() => mechanism,
            _ => {
                return vec![(
                    "sandbox",
                    format!("none: {}", self.check_enforceable(SandboxKind::ReadOnly).err().unwrap_or_default()),
                )];
            }
        };
        let mut rows = vec![("sandbox", mechanism.to_owned())];
        for (name, kind, guarantee) in SANDBOX_GUARANTEES {
            rows.push(match self.check_enforceable(kind) {
                Ok(())
                    if kind == SandboxKind::Open && self.launcher.sandboxes.find_partial_support_cause().is_some() =>
                {
                    (name, format!("partly holds: {PARTIAL_GUARANTEE}"))
                }
                Ok(()) => (name, format!("holds: {guarantee}")),
                Err(reason) => (name, format!("does not fully hold, so its commands ask: {reason}")),
            });
        }
        rows.extend(self.launcher.sandboxes.list_limitations().into_iter().map(|limit| ("  limit", limit.to_owned())));
        rows
    }

    /// Builds the command for the model's `line`, which the permission engine has already authorized.
    pub fn build_command(&self, line: &str, sandbox: Option<SandboxKind>, directory: PathBuf) -> Result<ShellCommand> {
        let mut prepared =
            self.build_shell_spec(line, sandbox, directory)?.build_command(&self.launcher).map_err(to_sandbox_error)?;
        prepared.command.add_argument("-c").add_argument(self.confine_read_only_programs(line, sandbox));
        if let Some(violations) = &prepared.violations {
            violations.set_command_line(line);
        }
        Ok(prepared)
    }

    /// Spawns the authorized `line` with empty stdin, in a pooled shell if one is available.
    pub fn spawn_command(
        &self,
        line: &str,
        sandbox: Option<SandboxKind>,
        directory: PathBuf,
    ) -> Result<StartedCommand> {
        if !self.get_program().ends_with("bash")
            || !PrestartedShell::can_run(line)
            || self.confine_read_only_programs(line, sandbox) != line
        {
            let ShellCommand { command, violations } = self.build_command(line, sandbox, directory)?;
            return Ok(StartedCommand { process: spawn_process(command, b"")?, violations });
        }
        let spec = self.build_shell_spec(line, sandbox, directory)?;
        // A command such as `pkill bash` may have killed the pooled shell.
        if let Some(Ok(started)) = self.pool.take_shell(&spec).map(|pooled_shell| pooled_shell.run_command(line)) {
            return Ok(started);
        }
        let started = spec.spawn_shell(&self.launcher).and_then(|shell| shell.run_command(line));
        started.map_err(|error| to_spawn_error(error, self.get_program().as_ref(), Some(&spec.directory)))
    }

    /// Returns `line` with its read-only programs confined, because an approval or rule covers only its other commands.
    fn confine_read_only_programs(&self, line: &str, sandbox: Option<SandboxKind>) -> String {
        let is_enforceable = || self.can_audit_writes() && self.get_program().ends_with("bash");
        if sandbox == Some(SandboxKind::Open)
            && self.launcher.permissions.get_level() != Level::Yolo
            && is_enforceable()
        {
            return mark_programs_read_only(line, list_read_only_programs(line));
        }
        line.into()
    }

    /// Pre-spawns shells for subsequent commands if at least one command has run. Call before waiting for the model
    /// response.
    pub fn refill_pool(&self) {
        self.pool.refill_pool(&self.launcher);
    }

    pub fn drain_pool(&self) {
        self.pool.drain_pool();
    }

    fn build_shell_spec(&self, line: &str, sandbox: Option<SandboxKind>, directory: PathBuf) -> Result<ShellSpec> {
        Ok(ShellSpec::new(
            self.get_program(),
            self.prepare_sandbox(sandbox, violations::may_read_credentials(line))?,
            directory,
        ))
    }

    /// Computes the sandbox configuration immediately before a command runs. Returns `None` for an unsandboxed command.
    fn prepare_sandbox(&self, sandbox: Option<SandboxKind>, audits_reads: bool) -> Result<Option<SandboxConfig>> {
        let CommandLauncher { config, permissions, secrets, sandboxes, .. } = &*self.launcher;
        if sandbox != Some(SandboxKind::ReadOnly) {
            secrets.scan_workspace_once();
        }
        let (Some(kind), Ok(())) = (sandbox, self.check_sandbox_enabled()) else { return Ok(None) };
        let untracked_paths = if kind == SandboxKind::Auto { self.get_untracked_paths()? } else { PathSet::default() };
        let profile = self
            .profiles
            .get_or_build_profile(kind, permissions.find_read_denied_paths(), config, sandboxes)
            .map_err(to_sandbox_error)?;
        Ok(Some(SandboxConfig { profile, untracked_paths, audits_reads }))
    }

    /// Returns a file descriptor that is readable while a connection is pending for `prompt_for_connections`.
    pub fn get_pending_connection_fd(&self) -> Option<BorrowedFd<'_>> {
        self.launcher.get_connection_queue().map(|queue| queue.as_fd())
    }

    /// Prompts for each pending connection, including those of background tasks.
    pub fn prompt_for_connections(&self, call_id: &str, output: &dyn Output) {
        if let Some(queue) = self.launcher.get_connection_queue() {
            queue.prompt_for_pending_connections(call_id, output);
        }
    }

    /// Builds the command for a `line` that the user typed: unsandboxed and with the user's credentials.
    pub fn build_user_command(&self, line: &str) -> Command {
        let mut command = Command::new(self.get_program());
        self.launcher.relocate_variables(&mut command);
        command
            .add_argument("-c")
            .add_argument(line)
            .set_working_directory(&self.launcher.config.workspace.cwd)
            .set_env_variables(NON_INTERACTIVE_ENV);
        command
    }

    /// Iterates over the configured project scripts that have changed since startup.
    pub fn iter_changed_scripts(&self) -> impl Iterator<Item = &PathBuf> {
        self.script_fingerprints
            .iter()
            .filter(|(path, initial_fingerprint)| read_fingerprint(path) != *initial_fingerprint)
            .map(|(path, _)| path)
    }

    /// Builds the command for `line` from the settings. The working directory is the project directory, against which
    /// relative paths in `line` resolve.
    pub fn build_configured_command(&self, line: &CommandLine, sandbox: Option<SandboxKind>) -> Result<ShellCommand> {
        let ShellConfig { directories, project, .. } = &*self.launcher.config;
        if sandbox.is_none() && self.launcher.permissions.is_path_policy_enforced() {
            self.check_scripts_unchanged(line)?;
        }
        let (program, arguments) = line.to_argv();
        let program =
            if program.contains('/') { directories.expand_path(program, &project.directory) } else { program.into() };
        let mut prepared = if sandbox.is_some() {
            self.launcher
                .build_command(program.as_ref(), self.prepare_sandbox(sandbox, false)?)
                .map_err(to_sandbox_error)?
        } else {
            ShellCommand { command: Command::new(program), violations: None }
        };
        // A cloned repository is untrusted, so a user-level hook that implicitly loads code runs in the home directory.
        let runs_in_home = sandbox.is_none() && line.loads_code_from_cwd(directories) && !project.defines_command(line);
        let directory = if runs_in_home && directories.home.is_dir() { &directories.home } else { &project.directory };
        prepared.command.add_arguments(arguments).set_working_directory(directory);
        if let Some(violations) = &prepared.violations {
            violations.set_command_line(&line.to_string());
        }
        Ok(prepared)
    }

    /// Fails if a script of `line` has changed, so that the model cannot escape the sandbox by editing a hook.
    fn check_scripts_unchanged(&self, line: &CommandLine) -> Result<()> {
        let script_paths =
            line.find_scripts(&self.launcher.config.directories, &self.launcher.config.project.directory);
        let Some(path) = self.iter_changed_scripts().find(|path| script_paths.contains(path)) else { return Ok(()) };
        let (display_path, name) = (self.launcher.config.workspace.format_display_path(path), crate::NAME);
        Err(Error::failure(format!(
            "{display_path} has changed, and would run outside the sandbox; review it and restart {name}"
        )))
    }
}

fn read_fingerprint(path: &Path) -> Option<String> {
    path.metadata().ok().as_ref().map(file::compute_fingerprint)
}

pub(super) fn list_path_directories() -> Vec<PathBuf> {
    std::env::var_os("PATH")
        .iter()
        .flat_map(std::env::split_paths)
        .filter(|directory| directory.is_absolute())
        .collect()
}

pub fn spawn_process(command: Command, input: &[u8]) -> Result<ChildProcess> {
    let program = command.program().to_owned();
    let directory = command.directory().map(Path::to_owned);
    ChildProcess::spawn(command, input).map_err(|error| to_spawn_error(error, &program, directory.as_deref()))
}

fn to_sandbox_error(error: std::io::Error) -> Error {
    Error::failure(format!("cannot set up the sandbox: {error}"))
}

fn to_spawn_error(error: std::io::Error, program: &OsStr, directory: Option<&Path>) -> Error {
    match directory.filter(|directory| !directory.is_dir()) {
        Some(directory) => Error::failure(format!("the working directory {} no longer exists", directory.display())),
        None if error.kind() == std::io::ErrorKind::ArgumentListTooLong => {
            Error::failure("the command is too long for the system; write it to a file and run that")
        }
        None => Error::failure(format!("cannot start {}: {error}", program.display())),
    }
}

/// Streams output as `ChildProcess::stream_output` does, and also prompts for pending connections. Time spent in
/// prompts is excluded from `timeout`.
pub fn stream_output(
    process: &mut ChildProcess,
    timeout: Duration,
    stop_fd: Option<BorrowedFd>,
    scope: CallScope,
    sink: &mut dyn FnMut(&[u8]),
) -> Result<Option<ExitStatus>> {
    let shell = scope.shell;
    let stop_fds: Vec<_> = stop_fd.into_iter().chain(shell.get_pending_connection_fd()).collect();
    let mut countdown = Countdown::new(timeout);
    loop {
        if let Some(status) = process.stream_output(&mut countdown, &stop_fds, sink)? {
            return Ok(Some(status));
        }
        if let Some(stop_fd) = stop_fd
            && os::wait_for_readiness(&[Interest::Read(stop_fd)], Some(Instant::now()))?.is_some()
        {
            return Ok(None);
        }
        shell.prompt_for_connections(scope.call_id, scope.output);
        countdown.resume_countdown();
    }
}

/// Runs `command` until it exits or `timeout` expires, and discards its output.
pub fn run_discarding_output(command: Command, input: &[u8], timeout: Duration) -> Result<ExitStatus> {
    spawn_process(command, input)?.wait_for_exit(Instant::now() + timeout, &mut |_| {})
}
