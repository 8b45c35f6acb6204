//! Sandbox tests. Each test targets only files, processes and servers that the test created.
//!
//! `.ci/run` runs the tests as root and as an unprivileged user, with and without user namespaces, and with
//! `HAME_TEST_MACHINE=docker`, which denies the same system calls as Docker's default seccomp profile.

mod approvals;
mod datagrams;
mod files;
mod git;
mod network;
mod processes;
mod projects;
mod restricted_hosts;
mod session_sockets;
mod signals;
mod syscalls;
mod temporary_files;
mod tools;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::support::*;

/// The levels that run commands without approval: `--auto` in the auto sandbox, and `--yolo` in the open sandbox.
const SANDBOXED_LEVELS: [&str; 2] = ["--auto", "--yolo"];

fn create_sandbox_env() -> TestEnvironment {
    if std::env::var("HAME_TEST_MACHINE").is_ok_and(|machine| machine == "docker") {
        restricted_hosts::simulate_docker();
    }
    let env = TestEnvironment::new();
    env.write_file(
        "../home/.gitconfig",
        "[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n",
    );
    env
}

/// Runs `command` outside any sandbox, asserts that it succeeds, and returns its stdout.
#[track_caller]
fn run_command_as_user(env: &TestEnvironment, command: &str) -> String {
    let output = env.build_command("bash").args(["-ec", command]).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Returns the tool result of each of `commands`. Each command runs from a script file, so that only the sandbox, not a
/// permission rule, can deny the command.
#[track_caller]
fn run_commands(env: &mut TestEnvironment, flags: &[&str], commands: &[&str]) -> Vec<String> {
    let calls: Vec<_> =
        commands.iter().enumerate().map(|(index, command)| build_script_call(env, index, command)).collect();
    let (_, results) = env.run_scripted_turn(flags, calls);
    assert_eq!(results.len(), commands.len(), "expected one result per command: {results:?}");
    results
}

#[track_caller]
fn run_command(env: &mut TestEnvironment, level: &str, command: &str) -> String {
    run_commands(env, &[level], &[command]).remove(0)
}

fn build_script_call(env: &TestEnvironment, index: usize, command: &str) -> ScriptedReply {
    env.write_file(&format!("../step{index}.sh"), command);
    build_bash_tool_call(&format!("bash ../step{index}.sh"))
}

/// An HTTP server that simulates a local service, records each request head, and acts as a proxy for any host.
struct LocalService {
    port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl LocalService {
    /// Starts a server that calls `get_body` with each request target; `None` produces a 404 response.
    fn with_handler(get_body: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static) -> LocalService {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = LocalService { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let (requests, get_body) = (service.requests.clone(), Arc::new(get_body));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, get_body) = (requests.clone(), get_body.clone());
                std::thread::spawn(move || {
                    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    loop {
                        let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
                        requests.lock().unwrap().push(head.join("\n"));
                        let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { return };
                        if head[0].starts_with("CONNECT") {
                            let _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                            continue;
                        }
                        let (status, body) = get_body(target).map_or((404, Vec::new()), |body| (200, body));
                        let content_type = if target.ends_with('/') { "text/html" } else { "application/json" };
                        let head = format!(
                            "HTTP/1.1 {status} X\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                            body.len()
                        );
                        let _ = (&stream).write_all(&[head.as_bytes(), &body].concat());
                        return;
                    }
                });
            }
        });
        service
    }

    fn start() -> LocalService {
        LocalService::with_handler(|_| Some(b"the user's data\n".into()))
    }

    fn get_requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    /// Returns a command that fetches `/` from this server using only bash builtins.
    fn format_fetch_command(&self) -> String {
        format!("exec 3<>/dev/tcp/127.0.0.1/{} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3", self.port)
    }
}
