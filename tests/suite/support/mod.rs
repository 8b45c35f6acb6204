//! Test support: an isolated environment for each test, and a mock model server.

mod live_sessions;
pub mod manual;
pub mod request_validator;
pub mod server;
pub mod session_leader;
pub mod streams;
pub mod terminal;
pub mod tls;

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
pub use server::{MockServer, RecordedRequest, ScriptedReply, build_text_reply, call_tool};
use snapbox::cmd::OutputAssert;
use tempfile::TempDir;

pub const HAME_BINARY: &str = env!("CARGO_BIN_EXE_hame");
pub const PROTOCOLS: [&str; 4] = ["messages", "responses", "chat", "ollama"];
pub const FAKE_API_KEY: &str = "made-up-key-0123456789abcdef";

/// The target of hame's local-server probes: a loopback port that closes every connection.
static DISCONNECTING_SERVER_URL: LazyLock<String> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    url
});

/// An isolated home directory, git project and temporary directory. Only `PATH` is inherited from the real environment.
pub struct TestEnvironment {
    _directory: TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    variables: Vec<(String, String)>,
}

/// Creates the parent directory of all test environments. The directory is outside the system's temporary directories,
/// which the sandbox makes writable, so that tests can check writes outside the workspace.
fn create_base_directory() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let is_temporary = [PathBuf::from("/tmp"), PathBuf::from("/var/tmp"), std::env::temp_dir()]
        .iter()
        .any(|directory| directory.canonicalize().is_ok_and(|directory| target.starts_with(directory)));
    let base = if is_temporary { dirs::cache_dir().unwrap().join("hame-tests") } else { target.into() };
    fs::create_dir_all(&base).unwrap();
    base.canonicalize().unwrap()
}

impl TestEnvironment {
    pub fn new() -> TestEnvironment {
        let directory = tempfile::Builder::new().prefix("env").tempdir_in(create_base_directory()).unwrap();
        let root = directory.path().to_owned();
        let (home, project) = (root.join("home"), root.join("project"));
        for path in ["home", "tmp", "project/.git/hooks", "project/.git/objects", "project/.git/refs"] {
            fs::create_dir_all(root.join(path)).unwrap();
        }
        fs::write(project.join(".git/HEAD"), "ref: refs/heads/main\n").unwrap();
        let resolve_path = |path: &str| root.join(path).display().to_string();
        let variables = [
            ("PATH", std::env::var("PATH").unwrap()),
            ("HOME", resolve_path("home")),
            ("TMPDIR", resolve_path("tmp")),
            ("HAME_SETTINGS_DIR", resolve_path("home/settings")),
            ("HAME_STATE_DIR", resolve_path("home/state")),
            ("HAME_CLAUDE_MANAGED_DIR", resolve_path("managed")),
            ("OLLAMA_HOST", DISCONNECTING_SERVER_URL.clone()),
            ("LM_STUDIO_BASE_URL", DISCONNECTING_SERVER_URL.clone()),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value)).into();
        TestEnvironment { _directory: directory, root, home, project, variables }
    }

    /// Creates an environment whose Anthropic endpoint is a mock server that returns `replies`.
    pub fn with_model(replies: impl IntoIterator<Item = ScriptedReply>) -> (TestEnvironment, MockServer) {
        let (mut env, server) = (TestEnvironment::new(), MockServer::start(replies));
        env.connect_server(&server);
        (env, server)
    }

    pub fn connect_server(&mut self, server: &MockServer) {
        self.set_var("ANTHROPIC_BASE_URL", &server.url).set_var("ANTHROPIC_API_KEY", FAKE_API_KEY);
    }

    /// Writes `settings` with `server` added as the default provider, using `protocol` and `context_window`.
    pub fn connect_with_protocol(&self, server: &MockServer, protocol: &str, context_window: u64, mut settings: Value) {
        let model = json!({"contextWindow": context_window, "images": true, "efforts": ["low", "medium", "high"]});
        settings["providers"] = json!({"local": {"protocol": protocol, "baseUrl": server.url, "models": {"m": model}}});
        settings["provider"] = "local".into();
        self.write_settings(&settings);
    }

    pub fn set_var(&mut self, name: &str, value: impl ToString) -> &mut TestEnvironment {
        self.remove_var(name).variables.push((name.into(), value.to_string()));
        self
    }

    pub fn remove_var(&mut self, name: &str) -> &mut TestEnvironment {
        self.variables.retain(|(existing_name, _)| existing_name != name);
        self
    }

    /// Overwrites the user's `settings.json`.
    pub fn write_settings(&self, settings: &Value) {
        self.write_file("../home/settings/settings.json", format!("{settings:#}"));
    }

    /// Writes `content` to `path`, relative to the project directory, and returns the absolute path.
    pub fn write_file(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read_file(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has_path(&self, path: &str) -> bool {
        self.project.join(path).exists()
    }

    /// Builds a command that runs `program` in the project directory with this environment's variables.
    pub fn build_command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned()).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    pub fn build_hame_command(&self, arguments: &[&str]) -> snapbox::cmd::Command {
        snapbox::cmd::Command::from_std(self.build_command(HAME_BINARY))
            .args(arguments)
            .stdin("")
            .timeout(Duration::from_secs(120))
    }

    #[track_caller]
    pub fn run_hame(&self, arguments: &[&str]) -> OutputAssert {
        self.build_hame_command(arguments).assert()
    }

    /// Runs `tests/node/{script}`, which prints `ok` if all its assertions pass.
    #[track_caller]
    pub fn run_node_script(&self, script: &str, arguments: &[&str]) {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node").join(script);
        let command = snapbox::cmd::Command::from_std(self.build_command("node")).arg(script).args(arguments);
        command.timeout(Duration::from_secs(240)).assert().success().stdout_eq("ok\n");
    }

    /// Spawns hame with `arguments`, with stdin, stdout and stderr piped.
    pub fn spawn_hame(&self, arguments: &[&str]) -> Child {
        let mut command = self.build_command(HAME_BINARY);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }
}

/// Accessors for the output of a finished process.
pub trait CapturedOutput: Sized {
    fn get_stdout(&self) -> String;

    fn get_stderr(&self) -> String;

    fn parse_events(&self) -> Vec<Value> {
        self.get_stdout()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
            .collect()
    }

    /// Asserts that stderr contains `substring`.
    #[track_caller]
    fn assert_stderr_contains(self, substring: &str) -> Self {
        assert_contains(&self.get_stderr(), substring);
        self
    }
}

impl CapturedOutput for OutputAssert {
    fn get_stdout(&self) -> String {
        String::from_utf8_lossy(&self.get_output().stdout).into()
    }

    fn get_stderr(&self) -> String {
        String::from_utf8_lossy(&self.get_output().stderr).into()
    }
}

#[track_caller]
pub fn assert_contains(text: &str, substring: &str) {
    assert!(text.contains(substring), "expected {substring:?} in:\n{text}");
}

#[track_caller]
pub fn assert_not_contains(text: &str, substring: &str) {
    assert!(!text.contains(substring), "did not expect {substring:?} in:\n{text}");
}

/// Polls until `condition` returns true. The timeout only prevents a failing test from hanging.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out after 30 s waiting for: {description}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn send_signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// Returns whether process `pid` exists and is not a zombie.
pub fn is_process_running(pid: &str) -> bool {
    match fs::read_to_string(format!("/proc/{}/stat", pid.trim())) {
        Ok(stat) => !stat.contains(") Z "),
        Err(_) => {
            let pid = rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
            rustix::process::test_kill_process(pid).is_ok()
        }
    }
}

/// Builds a `cargo` command for this crate, without the variables that Cargo sets for tests, which would rebuild `ring`
/// and its dependents.
pub fn build_cargo_command() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    let is_test_variable = |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.starts_with(prefix));
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_test_variable(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo
}

pub fn build_bash_tool_call(command: &str) -> ScriptedReply {
    call_tool("bash", json!({"command": command}))
}

pub fn build_edit_tool_call(path: &str, old: &str, new: &str) -> ScriptedReply {
    call_tool("edit", json!({"path": path, "old_string": old, "new_string": new}))
}

pub fn build_write_tool_call(path: &str, content: &str) -> ScriptedReply {
    call_tool("write", json!({"path": path, "content": content}))
}

pub fn build_read_tool_call(path: &str) -> ScriptedReply {
    call_tool("read", json!({"path": path}))
}

impl TestEnvironment {
    /// Runs one `-p` turn in which the mock model returns `replies` in order. Returns the process output and each tool
    /// result.
    #[track_caller]
    pub fn run_scripted_turn(
        &mut self,
        flags: &[&str],
        replies: impl IntoIterator<Item = ScriptedReply>,
    ) -> (OutputAssert, Vec<String>) {
        let server = MockServer::start(replies.into_iter().chain([build_text_reply("done")]));
        self.connect_server(&server);
        (self.run_hame(&[&["-p", "go"], flags].concat()), server.get_last_request().get_tool_results())
    }
}

/// Returns the integer in the environment variable `name`, or `default_value` if the variable is unset. Used to
/// increase test sizes.
pub fn read_env_override(name: &str, default_value: u64) -> u64 {
    std::env::var(name).map_or(default_value, |value| value.parse().expect(name))
}

pub fn create_seeded_rng() -> fastrand::Rng {
    fastrand::Rng::with_seed(read_env_override("HAME_TEST_SEED", 1))
}
