//! Long-running, interactive and background commands.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn build_task_tool_call(arguments: Value) -> ScriptedReply {
    call_tool("task", arguments)
}

fn build_background_bash_call(command: &str) -> ScriptedReply {
    call_tool("bash", json!({"command": command, "background": true}))
}

#[test]
fn carriage_returns_and_ansi_sequences_are_resolved_in_output() {
    let mut env = TestEnvironment::new();
    let progress_command =
        r"printf '\033[32mok\033[0m\n'; for n in $(seq 20000); do printf '\r%s/20000' $n; done; printf '\ndone'";
    let (_, results) = env.run_scripted_turn(
        &["--yolo"],
        [
            build_bash_tool_call(progress_command),
            build_background_bash_call(progress_command),
            build_task_tool_call(json!({"action": "wait", "id": 1})),
        ],
    );
    assert_eq!(results[0], "ok\n20000/20000\ndone");
    assert_contains(&results[1..].concat(), "20000/20000\ndone");
    assert!(results.concat().len() < 500 && !results.concat().contains(['\r', '\x1b']), "{results:?}");
}

#[test]
fn background_start_returns_initial_output_or_exit_status() {
    let replies = [
        build_background_bash_call("echo listening; sleep 100"),
        build_background_bash_call("echo no such port; exit 3"),
    ];
    let (_, results) = TestEnvironment::new().run_scripted_turn(&["--yolo"], replies);
    assert_eq!(results[0], "Started as task 1.\nlistening");
    assert_eq!(results[1], "Started as task 2, which has already ended (exit code 3).\nno such port");
}

#[test]
fn task_wait_returns_on_pattern_in_new_output() {
    let wait_for_pattern = |pattern: &str, seconds: f64| {
        build_task_tool_call(json!({"action": "wait", "id": 1, "until": pattern, "timeout": seconds}))
    };
    let replies = [
        build_background_bash_call("echo built 1; until [ -e go ]; do sleep 0.01; done; echo 'built (2)'; sleep 100"),
        wait_for_pattern(r"built \d", 60.0),
        wait_for_pattern("built", 0.2),
        build_bash_tool_call("touch go"),
        wait_for_pattern("built (2)", 60.0),
    ];
    let (_, results) = TestEnvironment::new().run_scripted_turn(&["--yolo"], replies);
    assert_contains(&results[1], "is in the output that you have seen");
    assert_contains(&results[2], "No new output.\n[`built` did not appear within 200ms]");
    assert!(results[4].starts_with("[task 1 is running") && results[4].ends_with("]\nbuilt (2)"), "{}", results[4]);
}

#[test]
#[ignore = "needs Python"]
fn python_task_output_is_unbuffered() {
    let replies = [
        build_background_bash_call("python3 -c 'import time; print(\"Serving\"); time.sleep(100)'"),
        build_task_tool_call(json!({"action": "wait", "id": 1, "until": "(?m)^Serving", "timeout": 60})),
    ];
    assert_contains(&TestEnvironment::new().run_scripted_turn(&["--yolo"], replies).1.concat(), "\nServing");
}

#[test]
fn tty_task_accepts_input_and_control_keys() {
    let program =
        "trap 'echo caught; exit 7' INT; test -t 0 && while printf '(db) '; read line; do echo \"<$line>\"; done";
    let send = |id: u32, input: &str| build_task_tool_call(json!({"action": "send", "id": id, "input": input}));
    let replies = [
        call_tool("bash", json!({"command": program, "tty": true})),
        send(1, "next"),
        build_task_tool_call(json!({"action": "send", "id": 1, "input": "", "until": "(db) "})),
        build_task_tool_call(json!({"action": "send", "id": 1, "input": "\u{3}", "until": "never"})),
        send(1, "more"),
    ];
    let (_, results) = TestEnvironment::new().run_scripted_turn(&["--yolo"], replies);
    assert_eq!(results[0], "Started as task 1.\n(db)");
    assert!(results[1].ends_with("]\n(db) next\n<next>\n(db)"), "{}", results[1]);
    assert!(results[2].ends_with("]\n(db) \n<>\n(db)"), "{}", results[2]);
    assert!(results[3].contains("has ended (exit code 7)") && results[3].ends_with("caught"), "{}", results[3]);
    assert_contains(&results[4], "Task 1 has ended");
}

#[test]
fn task_without_tty_rejects_input() {
    let replies = [
        build_background_bash_call("echo up; sleep 100"),
        build_task_tool_call(json!({"action": "send", "id": 1, "input": "x"})),
    ];
    let (_, results) = TestEnvironment::new().run_scripted_turn(&["--yolo"], replies);
    assert_contains(&results[1], "Start the command again with tty: true");
}

#[test]
fn task_input_requires_approval() {
    let mut env = TestEnvironment::new();
    let replies = [
        call_tool("bash", json!({"command": "sh", "tty": true})),
        build_task_tool_call(json!({"action": "send", "id": 1, "input": "touch typed"})),
    ];
    env.run_scripted_turn(&["--allow", "bash:sh"], replies).0.code(6);
    assert!(!env.has_path("typed"));
}

#[test]
fn command_exceeding_default_timeout_becomes_task() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"timeouts": {"commandSeconds": 2}}));
    let replies = [
        build_bash_tool_call("echo early; until [ -e go ]; do sleep 0.01; done; echo late"),
        build_write_tool_call("go", "").with_call("task", json!({"action": "wait", "id": 1, "timeout": 60})),
    ];
    let (_, results) = env.run_scripted_turn(&["--yolo"], replies);
    assert_eq!(results[0], "early\n[still running after 2s, so it is now task 1]");
    assert!(results[2].contains("has ended (exit code 0)") && results[2].ends_with("]\nlate"), "{}", results[2]);
}

#[test]
fn redirected_background_process_becomes_task_and_termination_is_reported() {
    for command in ["sleep 100 > log 2>&1 &", "nohup timeout 100 sleep 100 > /dev/null 2>&1 &"] {
        let (env, server) = TestEnvironment::with_model([
            build_bash_tool_call(&format!("{command} echo $! > pid")),
            build_text_reply("done"),
        ]);
        let run = env.run_hame(&["-p", "go", "--yolo"]).success().stdout_eq("done\n");
        assert_eq!(server.get_last_request().get_tool_results(), ["[what it left running is now task 1]"]);
        assert_eq!(server.get_last_request().get_text_by_role("user").matches("task 1 is running").count(), 1);
        assert_eq!(server.count_requests(), 3);
        run.assert_stderr_contains(&format!("ended task 1, which was still running: {command}"));
        wait_until("the background process exits", || !is_process_running(&env.read_file("pid")));
    }
}

#[test]
fn finished_tasks_release_file_descriptors() {
    let start_calls = (0..60).fold(ScriptedReply::default(), |reply, n| {
        reply.with_call("bash", json!({"command": format!(": {n}"), "tty": true}))
    });
    let (env, server) =
        TestEnvironment::with_model([start_calls, build_bash_tool_call("echo still works"), build_text_reply("done")]);
    let process_output = env
        .build_command("sh")
        .args(["-c", r#"ulimit -n 80; exec "$@""#, "-", HAME_BINARY, "-p", "go", "--yolo"])
        .output();
    assert!(process_output.unwrap().status.success());
    let results = server.get_last_request().get_tool_results();
    assert_eq!(results[59..], ["Started as task 60, which has already ended (exit code 0).", "still works"]);
}

#[test]
fn suspended_time_does_not_count_toward_timeout() {
    let command = "touch started; until [ -e go ]; do sleep 0.01; done; echo finished";
    let (env, server) = TestEnvironment::with_model([
        call_tool("bash", json!({"command": command, "timeout": 3})),
        build_text_reply("done"),
    ]);
    let mut child = env.spawn_hame(&["-p", "go", "--yolo", "--no-stdin"]);
    wait_until("the command starts", || env.has_path("started"));
    send_signal(&child, Signal::STOP);
    std::thread::sleep(std::time::Duration::from_millis(3500));
    send_signal(&child, Signal::CONT);
    std::thread::sleep(std::time::Duration::from_millis(100));
    env.write_file("go", "");
    assert!(child.wait().unwrap().success());
    assert_eq!(server.get_last_request().get_tool_results(), ["finished"]);
}

#[test]
fn command_is_killed_when_hame_receives_sigkill_immediately_after_spawn() {
    let (env, _server) =
        TestEnvironment::with_model([build_bash_tool_call("echo $$ > pid; kill -KILL $PPID; sleep 100")]);
    env.run_hame(&["-p", "go", "--yolo", "--no-sandbox"]).interrupted();
    wait_until("the command ends", || !is_process_running(&env.read_file("pid")));
}
