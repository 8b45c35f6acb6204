//! Checkpoint tests: `/diff`, `/undo` and `/redo` show and revert the model's changes without losing data.

#[cfg(target_os = "linux")]
mod attribution;
mod build_output;
mod conflicts;
mod coverage;
mod crashes;
#[cfg(target_os = "linux")]
mod daemons;
mod databases;
mod git;
mod property;
#[cfg(target_os = "linux")]
mod property_concurrent;
mod relocation;
mod reports;
mod review;
mod rewind;
mod storage;
mod unstored;
mod writers;

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::support::*;

/// Flags that allow every call without approval, whether or not the host supports a sandbox.
const UNRESTRICTED_FLAGS: &[&str] = &["--yolo", "--no-sandbox"];

/// A command that waits until the test creates `../tmp/go`.
const PAUSE_COMMAND: &str = "touch $TMPDIR/started; until test -e $TMPDIR/go; do sleep 0.02; done";
/// The first line of a plan that waits for a choice.
const PLAN_HEADING: &str = "has changed nothing yet";

/// The type, mode and content of one path, read directly from the file system.
#[derive(Clone, Debug, PartialEq)]
enum TreeEntry {
    File { mode: u32, bytes: Vec<u8> },
    Link(PathBuf),
    Directory { mode: u32 },
}

/// Every path in a project except `.git`.
type FileTree = BTreeMap<PathBuf, TreeEntry>;

fn snapshot_tree(env: &TestEnvironment) -> FileTree {
    let mut tree = FileTree::new();
    let mut directories = vec![env.project.clone()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            if path.ends_with(".git") {
                continue;
            }
            tree.insert(path.strip_prefix(&env.project).unwrap().into(), read_tree_entry(&path));
            if path.symlink_metadata().unwrap().is_dir() {
                directories.push(path);
            }
        }
    }
    tree
}

fn read_tree_entry(path: &Path) -> TreeEntry {
    let metadata = path.symlink_metadata().unwrap();
    let mode = metadata.mode() & 0o7777;
    if metadata.is_dir() {
        TreeEntry::Directory { mode }
    } else if metadata.is_symlink() {
        TreeEntry::Link(fs::read_link(path).unwrap())
    } else {
        TreeEntry::File { mode, bytes: fs::read(path).unwrap() }
    }
}

#[track_caller]
fn assert_tree_eq(env: &TestEnvironment, expected: &FileTree, context: &str) {
    let actual = snapshot_tree(env);
    for path in actual.keys().chain(expected.keys()) {
        let describe_entry = |tree: &FileTree| format!("{:?}", tree.get(path)).chars().take(200).collect::<String>();
        assert!(
            actual.get(path) == expected.get(path),
            "{path:?} is {}, not {}\n{context}",
            describe_entry(&actual),
            describe_entry(expected)
        );
    }
}

/// Runs `command` outside hame, asserts that it succeeds, and returns its stdout.
#[track_caller]
fn run_command_as_user(env: &TestEnvironment, command: &str) -> String {
    let output = env.build_command("sh").args(["-ec", command]).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Resumes the latest session in a new process and submits `lines`. Returns the output with consecutive spaces
/// collapsed.
fn run_slash_commands(env: &TestEnvironment, lines: &[&str]) -> String {
    let run = env.build_hame_command(&["-c", "--mode", "line"]).stdin(lines.join("\n") + "\n").assert();
    collapse_spaces(&(run.get_stdout() + &run.get_stderr()))
}

/// Creates the database `name` from `sql`. The fixture's absolute paths become relative to the project's parent.
fn install_database_fixture(env: &TestEnvironment, name: &str, sql: &str) {
    let database = rusqlite::Connection::open(env.write_file(&format!("../home/state/{name}"), "")).unwrap();
    let parent = env.project.parent().unwrap();
    database.execute_batch(&sql.replace("CAST('/", &format!("CAST('{}/", parent.display()))).unwrap();
}

/// Runs `command`, which must contain `PAUSE_COMMAND`, and runs `user_command` outside hame during the pause.
fn run_with_concurrent_user_command(env: &mut TestEnvironment, level: &str, command: &str, user_command: &str) {
    let server = MockServer::start([build_bash_tool_call(command), build_text_reply("done")]);
    env.connect_server(&server);
    let child = env.spawn_hame(&["-p", "go", "--no-stdin", level]);
    wait_until("the command runs", || env.has_path("../tmp/started"));
    // Sleep for longer than the file timestamp granularity.
    run_command_as_user(env, &format!("sleep 0.05; {user_command}; touch ../tmp/go"));
    assert!(child.wait_with_output().unwrap().status.success());
}

/// Runs one turn of `commands` in the sandbox, where there is one.
fn run_commands_in_turn(env: &mut TestEnvironment, commands: &[&str]) {
    env.run_scripted_turn(
        &["--yolo", "--allow", "unsandboxed"],
        commands.iter().map(|command| build_bash_tool_call(command)),
    )
    .0
    .success();
}

/// Creates a repository on the branch `main`, with one commit that contains the file `tracked`.
fn create_repository() -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_file("../home/.gitconfig", "[user]\nname = A Test\nemail = test@example.test\n");
    run_command_as_user(&env, "rm -r .git; git init -q -b main; echo one > tracked; echo .env > .gitignore");
    run_command_as_user(&env, "git add .; git commit -qm start");
    env
}

fn get_latest_session_id(env: &TestEnvironment) -> String {
    env.run_hame(&["sessions", "--json"]).parse_events()[0]["id"].as_str().unwrap().into()
}

fn collapse_spaces(text: &str) -> String {
    text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Creates enough files for checkpoints to use inotify, where available.
fn create_padding_files(env: &TestEnvironment) {
    for n in 0..400 {
        env.write_file(&format!("pad/{}/{n}", n % 7), n.to_string());
    }
}

/// One step of a scripted turn.
enum TurnStep {
    Model(Box<ScriptedReply>),
    /// A user action that runs between two tool calls.
    User(Box<dyn FnOnce() + Send>),
}

impl TurnStep {
    fn from_reply(reply: ScriptedReply) -> TurnStep {
        TurnStep::Model(Box::new(reply))
    }
}

/// A long-running REPL on a pipe, whose mock model executes the `TurnStep`s queued for each turn.
struct PipedRepl {
    child: Child,
    output: Receiver<String>,
    steps: Arc<Mutex<VecDeque<TurnStep>>>,
    server: MockServer,
    turn_count: usize,
}

impl PipedRepl {
    fn start(env: &mut TestEnvironment, flags: &[&str]) -> PipedRepl {
        let steps = Arc::new(Mutex::new(VecDeque::new()));
        let shared = steps.clone();
        let server = MockServer::with_script(move |_, _| {
            loop {
                let step = shared.lock().unwrap().pop_front();
                match step.expect("the turn has a remaining step") {
                    TurnStep::Model(reply) => return ScriptedReply { delta_chars: 10_000, ..*reply },
                    TurnStep::User(action) => action(),
                }
            }
        });
        env.connect_server(&server);
        // Redirect stderr to stdout, so that tests can wait for error messages.
        let mut command = env.build_command("sh");
        command.args(["-c", r#"exec "$@" 2>&1"#, "-", HAME_BINARY, "--mode", "line"]).args(flags);
        let mut child =
            command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap();
        let (sender, output) = mpsc::channel();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        std::thread::spawn(move || {
            for line in lines {
                let _ = sender.send(line);
            }
        });
        PipedRepl { child, output, steps, server, turn_count: 0 }
    }

    /// Runs one turn that consists of `steps`, and returns the REPL's output.
    fn run_turn(&mut self, steps: impl IntoIterator<Item = TurnStep>) -> String {
        self.turn_count += 1;
        let answer = format!("answer-{}-given", self.turn_count);
        self.steps.lock().unwrap().extend(steps.into_iter().chain([TurnStep::from_reply(build_text_reply(&answer))]));
        self.submit_line(&format!("request {}", self.turn_count), &answer)
    }

    fn run_commands(&mut self, commands: &[&str]) -> String {
        self.run_turn(commands.iter().map(|line| TurnStep::from_reply(build_bash_tool_call(line))))
    }

    fn undo_turn(&mut self) -> String {
        self.submit_line("/undo", "/redo reverses")
    }

    /// Submits `line` and returns the output up to the first line that contains `terminator`.
    fn submit_line(&mut self, line: &str, terminator: &str) -> String {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        let mut output = String::new();
        // The timeout only prevents a failing test from hanging.
        while let Ok(line) = self.output.recv_timeout(Duration::from_secs(60)) {
            output += &format!("{line}\n");
            if line.contains(terminator) {
                return collapse_spaces(&output);
            }
        }
        panic!("the REPL exited or timed out before printing {terminator:?}:\n{output}");
    }
}

impl Drop for PipedRepl {
    fn drop(&mut self) {
        self.child.stdin.take();
        if std::thread::panicking() {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}
