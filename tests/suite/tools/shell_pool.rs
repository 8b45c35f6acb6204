//! The shell pool starts a shell before its command is known. Only latency may differ from a newly started shell.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::*;

/// Runs `first_command` and then `command` in one turn, and returns the result of `command`.
fn get_second_command_result(env: &mut TestEnvironment, first_command: &str, command: &str) -> String {
    env.run_scripted_turn(&["--yolo"], [build_bash_tool_call(first_command), build_bash_tool_call(command)]).1.remove(1)
}

#[test]
fn pooled_shell_output_matches_bash() {
    let commands = [
        "echo \"$0 $# $LINENO\"\nno-such-program\necho $LINENO",
        "set -e; false; echo not reached",
        "trap 'echo bye' EXIT; exit 3",
        "cat; readlink /dev/fd/0; echo 'a\\b  é' \\",
        "cat <<END\n  $BASH_EXECUTION_STRING\nEND",
        "echo ${missing?is not set}\necho not reached",
        "printf '[%s]' \"$IFS\" \"$TMOUT\"",
    ];
    let long_command = format!("echo {}; no-such-program", "long ".repeat(2000));
    for command in commands.into_iter().chain([long_command.as_str()]) {
        let mut env = TestEnvironment::new();
        let reference_output = env
            .build_command("sh")
            .args(["-c", "exec \"$(command -v bash)\" -c \"$0\" 2>&1", command])
            .output()
            .unwrap();
        let mut expected = String::from_utf8_lossy(&reference_output.stdout).trim_end_matches('\n').to_owned();
        if let Some(code @ 1..) = reference_output.status.code() {
            expected = format!("{expected}\n[exit code {code}]").trim_start().into();
        }
        assert_eq!(get_second_command_result(&mut env, "touch first", command), expected);
    }
}

#[test]
fn command_with_nul_byte_is_rejected_entirely() {
    let mut env = TestEnvironment::new();
    assert_contains(&get_second_command_result(&mut env, "touch first", "touch second\0-part"), "NUL byte");
    assert!(!env.has_path("second"));
}

#[test]
fn bash_env_file_runs_once_per_command() {
    let mut env = TestEnvironment::new();
    let startup_file = env.write_file("../start.sh", "echo started >> log");
    env.set_var("BASH_ENV", startup_file.display());
    get_second_command_result(&mut env, "touch first", "touch second");
    assert_eq!(env.read_file("log"), "started\nstarted\n");
}

#[test]
fn pooled_shell_uses_replaced_working_directory() {
    let mut env = TestEnvironment::new();
    let project = env.project.clone();
    let call_in_directory = |command: &str| call_tool("bash", json!({"command": command, "cwd": "directory"}));
    let server = MockServer::with_script(move |_, request_index| match request_index {
        0 => call_in_directory("touch first"),
        1 => {
            std::fs::rename(project.join("directory"), project.join("old")).unwrap();
            std::fs::create_dir(project.join("directory")).unwrap();
            call_in_directory("touch second")
        }
        2 => build_bash_tool_call("touch third"),
        _ => build_text_reply("done"),
    });
    env.connect_server(&server);
    env.write_file("directory/file", "");
    env.run_hame(&["-p", "go", "--yolo"]).success();
    assert!(env.has_path("old/first") && env.has_path("directory/second") && env.has_path("third"));
}

#[test]
#[cfg(target_os = "linux")]
fn pooled_shell_uses_current_sandbox_policy() {
    let mut env = TestEnvironment::new();
    let (home, project) = (env.home.clone(), env.project.clone());
    let server = MockServer::with_script(move |_, request_index| match request_index {
        0 => build_bash_tool_call("touch first"),
        1 => {
            // The user creates a credential file while the model request is in flight.
            std::fs::create_dir(home.join(".aws")).unwrap();
            std::fs::write(home.join(".aws/credentials"), "made-up login").unwrap();
            build_bash_tool_call("sh print.sh")
        }
        2 => {
            // The file `large` (200 MiB) exceeds the checkpoint size limit.
            std::fs::File::create(project.join("large")).unwrap().set_len(200 << 20).unwrap();
            build_bash_tool_call("rm large")
        }
        _ => build_text_reply("done"),
    });
    env.connect_server(&server);
    env.write_file("print.sh", "cat ~/.aws/credentials");
    env.run_hame(&["-p", "go", "--auto"]);
    assert!(env.has_path("first") && env.has_path("large"));
    assert_contains(&server.get_last_request().get_tool_results()[1], "hidden from commands");
}

#[test]
#[cfg(target_os = "linux")]
fn shell_pool_replaces_killed_shells_and_drains_at_turn_end() {
    let hame_pid = Arc::new(Mutex::new(0));
    let pooled_pids = Arc::new(Mutex::new(Vec::new()));
    let (parent_pid, recorded_pids) = (hame_pid.clone(), pooled_pids.clone());
    let server = MockServer::with_script(move |_, request_index| {
        if request_index > 0 {
            let mut idle_pids = Vec::new();
            wait_until("two shells wait", || {
                let parent_pid = parent_pid.lock().unwrap().to_string();
                let pgrep_output =
                    std::process::Command::new("pgrep").args(["-x", "bash", "-P", &parent_pid]).output().unwrap();
                idle_pids = String::from_utf8_lossy(&pgrep_output.stdout).lines().map(String::from).collect();
                idle_pids.retain(|shell_pid| is_process_running(shell_pid));
                idle_pids.len() == 2
            });
            if request_index == 2 {
                for shell_pid in &idle_pids {
                    let pid = rustix::process::Pid::from_raw(shell_pid.parse().unwrap()).unwrap();
                    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
                    wait_until("the killed shell exits", || !is_process_running(shell_pid));
                }
            }
            recorded_pids.lock().unwrap().push(idle_pids);
        }
        match request_index {
            0 => build_bash_tool_call("echo $$"),
            1 | 2 => build_bash_tool_call("echo $$")
                .with_call("bash", json!({"command": format!("touch {request_index}; echo $$")})),
            _ => build_text_reply("all done"),
        }
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    // Disable the sandbox: another test creating a directory above `env.home` would change the sandbox policy and
    // invalidate the pooled shells.
    let mut child = env.spawn_hame(&["--mode", "line", "--yolo", "--no-sandbox"]);
    *hame_pid.lock().unwrap() = child.id();
    std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"go\n").unwrap();
    let have_exited = |shells: &Vec<String>| shells.iter().all(|shell| !is_process_running(shell));
    wait_until("the last spares have ended", || pooled_pids.lock().unwrap().get(2).is_some_and(have_exited));
    assert!(child.try_wait().unwrap().is_none());
    assert!(child.wait_with_output().unwrap().status.success());
    let (shells, pooled_pids) = (server.get_last_request().get_tool_results(), pooled_pids.lock().unwrap());
    assert!(shells[1..3].iter().all(|shell| pooled_pids[0].contains(shell)), "{shells:?} {pooled_pids:?}");
    assert!(
        env.has_path("2") && shells[3..5].iter().all(|shell| !pooled_pids[1].contains(shell)),
        "{shells:?} {pooled_pids:?}"
    );
}
