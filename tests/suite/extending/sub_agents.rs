//! Sub-agents: concurrency, permissions, interrupts and undo.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use super::*;

fn build_agent_calls(tasks: &[Value]) -> ScriptedReply {
    tasks.iter().fold(ScriptedReply::default(), |reply, task| reply.with_call("agent", task.clone()))
}

#[test]
fn sub_agents_run_concurrently_in_isolated_sessions_and_count_usage() {
    // The barrier blocks both responses until both sub-agents have sent a request.
    let barrier = Barrier::new(2);
    let server = MockServer::with_script(move |request, index| {
        let reply = match (request.get_text_by_role("user").as_str(), request.get_tool_results().pop()) {
            ("go", None) => build_agent_calls(&[
                json!({"task": "look", "read_only": true}),
                json!({"task": "change", "model": "claude-haiku-4-5"}),
            ]),
            ("go", _) => build_text_reply("all done"),
            (task, Some(result)) => build_text_reply(format!("{task} with {}: {result}", request.body["model"])),
            _ => {
                (
                    barrier.wait(),
                    build_write_tool_call(&format!("f{index}"), "").with_call("agent", json!({"task": "deeper"})),
                )
                    .1
            }
        };
        ScriptedReply { input_tokens: Some(100), ..reply }
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    let events = env.run_hame(&["--jsonl", "go", "--edits"]).success().parse_events();
    let results = server.get_last_request().get_tool_results();
    assert_eq!(
        results[0],
        "look with \"claude-opus-5-6\": There is no tool `agent`. The tools are: read, glob, grep, ls."
    );
    assert_contains(&results[1], "change with \"claude-haiku-4-5\": There is no tool `agent`");
    assert!(env.has_path("f1") != env.has_path("f2"));
    assert_eq!(events.last().unwrap()["usage"]["input_tokens"], 600);
    assert_eq!(events.iter().filter(|event| event["type"] == "usage").count(), 6);
    assert_eq!(
        (
            env.run_hame(&["sessions"]).get_stdout().lines().count(),
            env.run_hame(&["sessions", "--all"]).get_stdout().lines().count()
        ),
        (1, 3)
    );
    env.run_hame(&["sessions", "delete", events[0]["id"].as_str().unwrap()]).success();
    env.run_hame(&["sessions", "--all"]).stdout_eq("");
}

#[test]
fn sub_agents_respect_max_active_and_parent_permissions() {
    for limit in [json!({"maxActive": 1}), json!({"models": {"claude-opus-5-6": {"maxActive": 1}}})] {
        let (active, max_active) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
        let shared_max_active = max_active.clone();
        let server = MockServer::with_script(move |request, index| {
            shared_max_active.fetch_max(active.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(20));
            active.fetch_sub(1, Ordering::SeqCst);
            match index {
                0 => build_agent_calls(&vec![json!({"task": "t"}); 4]),
                _ if request.get_tool_results().is_empty() => build_bash_tool_call("touch x"),
                _ => build_text_reply("ok"),
            }
        });
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        env.write_settings(&json!({"providers": {"anthropic": limit}}));
        env.run_hame(&["-p", "go"]).code(6).stdout_eq("ok\n").assert_stderr_contains("--allow 'bash:touch x'");
        assert_eq!((max_active.load(Ordering::SeqCst), server.count_requests(), env.has_path("x")), (1, 10, false));
    }
}

#[test]
fn interrupt_stops_all_sub_agents() {
    let server = MockServer::with_script(|request, index| match request.get_text_by_role("user").as_str() {
        "go" => build_agent_calls(&[json!({"task": "run"}), json!({"task": "stall"})]),
        "run" => build_bash_tool_call("echo $$ > pid; sleep 100"),
        "stall" => ScriptedReply { stall_after: Some(3), ..build_text_reply("never") },
        _ => build_text_reply(format!("resumed {index}")),
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    let child = env.spawn_hame(&["-p", "go", "--yolo", "--no-stdin"]);
    wait_until("both sub-agents are running", || {
        server.count_requests() == 3 && env.has_path("pid") && env.read_file("pid").ends_with('\n')
    });
    send_signal(&child, Signal::INT);
    assert_eq!(
        (child.wait_with_output().unwrap().status.code(), is_process_running(&env.read_file("pid"))),
        (Some(130), false)
    );
    env.run_hame(&["-p", "-c", "on"]).success().stdout_eq("resumed 3\n");
    assert_eq!(server.get_last_request().get_tool_results(), ["The sub-agent was interrupted."; 2]);
}

#[test]
fn approved_sub_agent_edit_is_undone_with_parent_turn() {
    use std::io::{BufRead, BufReader, Write};
    let (env, _server) = TestEnvironment::with_model([
        build_agent_calls(&[json!({"task": "t"})]),
        build_edit_tool_call("a", "old", "new"),
        build_text_reply("ok"),
    ]);
    env.write_settings(&json!({"hooks": {"afterEdit": "echo formatted >> a"}}));
    env.write_file("a", "old\r\n");
    let mut child = env.spawn_hame(&["--mode", "line"]);
    let (mut input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
    let mut lines = output.lines().map(Result::unwrap);
    input.write_all(b"go\n").unwrap();
    assert!(lines.any(|line| line.contains("asked by a sub-agent")) && lines.any(|line| line.starts_with("y once")));
    input.write_all(b"y\n").unwrap();
    drop(input);
    assert!(lines.count() > 0 && child.wait().unwrap().success());
    assert_eq!(env.read_file("a"), "new\r\nformatted\n");
    env.build_hame_command(&["-c", "--mode", "line"]).stdin("/undo").assert().success();
    assert_eq!(env.read_file("a"), "old\r\n");
}
