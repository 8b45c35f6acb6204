//! A builder for child processes.
//!
//! `std::process::Command` forks whenever the child needs a pre-exec hook, such as entering a sandbox. The cost of
//! `fork` is proportional to the parent's memory, so this type uses `vfork` where possible.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

/// A closure that runs in the child before `exec`.
pub(super) type PreExecHook = Box<dyn Fn() -> io::Result<()> + Send + Sync>;

/// A program with its arguments, environment and streams. Unset attributes are inherited. Spawned by
/// [`super::Process`].
pub struct Command {
    pub(super) program: OsString,
    pub(super) arguments: Vec<OsString>,
    /// Overrides of the parent's environment. `None` removes the variable.
    env_overrides: BTreeMap<OsString, Option<OsString>>,
    pub(super) directory: Option<PathBuf>,
    /// The child's stdin, stdout and stderr.
    pub(super) streams: [Option<OwnedFd>; 3],
    pub(super) pre_exec_hooks: Vec<PreExecHook>,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>) -> Command {
        Command {
            program: program.as_ref().into(),
            arguments: Vec::new(),
            env_overrides: BTreeMap::new(),
            directory: None,
            streams: [None, None, None],
            pre_exec_hooks: Vec::new(),
        }
    }

    pub fn program(&self) -> &OsStr {
        &self.program
    }

    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    pub fn add_argument(&mut self, argument: impl AsRef<OsStr>) -> &mut Command {
        self.add_arguments([argument])
    }

    pub fn add_arguments(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Command {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    pub fn set_env_variable(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Command {
        self.env_overrides.insert(name.as_ref().into(), Some(value.as_ref().into()));
        self
    }

    pub fn set_env_variables(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Command {
        for (name, value) in pairs {
            self.set_env_variable(name, value);
        }
        self
    }

    /// Sets the variable `name`, unless this command already sets or removes it.
    pub fn set_default_env_variable(&mut self, name: &str, value: &str) -> &mut Command {
        self.env_overrides.entry(name.into()).or_insert_with(|| Some(value.into()));
        self
    }

    pub fn remove_env_variable(&mut self, name: impl AsRef<OsStr>) -> &mut Command {
        self.env_overrides.insert(name.as_ref().into(), None);
        self
    }

    pub fn set_working_directory(&mut self, directory: impl AsRef<Path>) -> &mut Command {
        self.directory = Some(directory.as_ref().into());
        self
    }

    pub fn set_stdin(&mut self, stream: impl Into<OwnedFd>) -> &mut Command {
        self.streams[0] = Some(stream.into());
        self
    }

    /// Connects stdin to `/dev/null`.
    pub fn set_null_stdin(&mut self) -> io::Result<&mut Command> {
        Ok(self.set_stdin(std::fs::File::open("/dev/null")?))
    }

    pub fn set_stdout(&mut self, stream: impl Into<OwnedFd>) -> &mut Command {
        self.streams[1] = Some(stream.into());
        self
    }

    pub fn set_stderr(&mut self, stream: impl Into<OwnedFd>) -> &mut Command {
        self.streams[2] = Some(stream.into());
        self
    }

    /// Adds a `hook` that runs in the child after its streams and working directory are set. An error aborts the spawn.
    ///
    /// # Safety
    ///
    /// The child may share the parent's address space and has only one thread. `hook` may only make system calls and
    /// write to its own stack: it must not allocate, take a lock or panic.
    pub(crate) unsafe fn add_pre_exec_hook(&mut self, hook: impl Fn() -> io::Result<()> + Send + Sync + 'static) {
        self.pre_exec_hooks.push(Box::new(hook));
    }

    /// Returns the parent's environment with `env_overrides` applied.
    #[cfg(target_os = "linux")]
    pub(super) fn resolve_environment(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let inherited = std::env::vars_os().filter(|(name, _)| !self.env_overrides.contains_key(name));
        inherited.chain(self.env_overrides.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))))
    }

    /// Spawns the child and returns its PID after `exec` succeeds. The caller must reap the child.
    pub(super) fn spawn(self) -> io::Result<Pid> {
        // `execvpe` searches the parent's `PATH`, so overriding `PATH` requires a fork.
        #[cfg(target_os = "linux")]
        if !self.env_overrides.contains_key(OsStr::new("PATH")) {
            return super::vfork::spawn(&self);
        }
        self.spawn_with_fork()
    }

    fn spawn_with_fork(self) -> io::Result<Pid> {
        let mut command = std::process::Command::new(self.program);
        command.args(self.arguments);
        for (name, value) in self.env_overrides {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(directory) = self.directory {
            command.current_dir(directory);
        }
        let [input, output, errors] =
            self.streams.map(|stream| stream.map_or_else(std::process::Stdio::inherit, Into::into));
        command.stdin(input).stdout(output).stderr(errors);
        for hook in self.pre_exec_hooks {
            // SAFETY: the safety contract of `add_pre_exec_hook` implies the safety contract of `pre_exec`.
            unsafe { command.pre_exec(hook) };
        }
        Ok(Pid::from_child(&command.spawn()?))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    type SpawnFn = fn(Command) -> io::Result<Pid>;
    /// Both spawn implementations, which differ on Linux and must behave identically.
    const SPAWN_FUNCTIONS: [SpawnFn; 2] = [Command::spawn, Command::spawn_with_fork];

    fn capture_output(spawn: SpawnFn, mut command: Command) -> io::Result<String> {
        let (mut reader, writer) = io::pipe()?;
        command.set_null_stdin()?.set_stdout(writer.try_clone()?).set_stderr(writer);
        let child = spawn(command)?;
        let mut output = String::new();
        reader.read_to_string(&mut output)?;
        rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty())?;
        Ok(output)
    }

    fn build_shell_command(command_line: &str) -> Command {
        let mut command = Command::new("sh");
        command.add_arguments(["-c", command_line]);
        command
    }

    #[test]
    fn spawn_passes_arguments_environment_directory_and_streams() {
        for spawn in SPAWN_FUNCTIONS {
            let mut command =
                build_shell_command(r#"echo "$0|$1|$NEW|${CARGO_PKG_NAME-gone}|$CARGO_PKG_VERSION"; cat; pwd >&2"#);
            command
                .add_arguments(["a b", ""])
                .set_env_variable("NEW", "x=y")
                .remove_env_variable("CARGO_PKG_NAME")
                .set_working_directory("/");
            let inherited = std::env::var("CARGO_PKG_VERSION").unwrap_or_default();
            assert_eq!(capture_output(spawn, command).unwrap(), format!("a b||x=y|gone|{inherited}\n/\n"));
        }
    }

    #[test]
    fn failed_spawn_reports_error_kind() {
        for spawn in SPAWN_FUNCTIONS {
            let get_error_kind = |command| capture_output(spawn, command).unwrap_err().kind();
            assert_eq!(get_error_kind(Command::new("no-such-program-anywhere")), ErrorKind::NotFound);
            assert_eq!(get_error_kind(Command::new("/etc/passwd")), ErrorKind::PermissionDenied);
            assert_eq!(get_error_kind(build_shell_command("echo \0")), ErrorKind::InvalidInput);
            assert_eq!(get_error_kind(build_shell_command(&"x".repeat(4 << 20))), ErrorKind::ArgumentListTooLong);
            let mut command = build_shell_command("true");
            command.set_working_directory("/no/such/directory");
            assert_eq!(get_error_kind(command), ErrorKind::NotFound);
        }
    }

    #[test]
    fn failed_pre_exec_hook_prevents_exec() {
        let directory = tempfile::tempdir().unwrap();
        for spawn in SPAWN_FUNCTIONS {
            let mut command = build_shell_command("touch ran");
            // SAFETY: the hook only returns an error code.
            unsafe {
                command
                    .set_working_directory(&directory)
                    .add_pre_exec_hook(|| Err(io::Error::from_raw_os_error(libc::EPERM)))
            };
            assert_eq!(capture_output(spawn, command).unwrap_err().raw_os_error(), Some(libc::EPERM));
            assert!(!directory.path().join("ran").exists());
        }
    }

    #[test]
    fn spawn_resets_ignored_sigpipe() {
        // The Rust runtime ignores `SIGPIPE` in this process.
        for spawn in SPAWN_FUNCTIONS {
            assert_eq!(capture_output(spawn, build_shell_command("echo a; kill -s PIPE $$; echo b")).unwrap(), "a\n");
        }
    }

    #[test]
    fn child_inherits_signal_mask_of_calling_thread() {
        // A signal mask is per thread, so other tests are unaffected.
        let check_spawn_functions = || {
            // SAFETY: `signals` is initialized by `sigemptyset` and is valid for each call.
            let status = unsafe {
                let mut signals = std::mem::zeroed();
                libc::sigemptyset(&mut signals);
                libc::sigaddset(&mut signals, libc::SIGUSR1);
                libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut())
            };
            assert_eq!(status, 0);
            for (index, spawn) in SPAWN_FUNCTIONS.into_iter().enumerate() {
                // Run `sleep` directly, because a shell may reset the signal mask.
                let mut command = Command::new("sleep");
                command.add_argument("10");
                let child = spawn(command).unwrap();
                // `SIGUSR1` must stay pending. `SIGTERM`, which is blocked only during `vfork`, must be delivered.
                for signal in [rustix::process::Signal::USR1, rustix::process::Signal::TERM] {
                    rustix::process::kill_process(child, signal).unwrap();
                }
                let (_, status) =
                    rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty()).unwrap().unwrap();
                assert_eq!(status.terminating_signal(), Some(libc::SIGTERM), "SPAWN_FUNCTIONS[{index}]");
            }
        };
        std::thread::spawn(check_spawn_functions).join().unwrap();
    }

    #[test]
    fn spawn_runs_script_without_shebang_by_path_and_by_name() {
        let directory = tempfile::tempdir().unwrap();
        // Write the script from a subprocess: `exec` fails with `ETXTBSY` if a concurrent child inherits a writable
        // descriptor for the script.
        let mut writer = build_shell_command("echo 'echo $#' > count");
        writer.set_working_directory(&directory);
        capture_output(Command::spawn, writer).unwrap();
        let script = directory.path().join("count");
        std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
        let (by_path, mut by_name) = (Command::new(script), Command::new("count"));
        by_name.set_env_variable("PATH", directory.path());
        for mut command in [by_path, by_name] {
            command.add_arguments(vec!["a"; 20_000]);
            assert_eq!(capture_output(Command::spawn, command).unwrap(), "20000\n");
        }
    }
}
