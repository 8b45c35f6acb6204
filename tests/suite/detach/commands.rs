//! `--detach`, `ps`, `send`, `wait` and `stop`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::support::manual::find_example;

#[test]
fn manual_example_runs() {
    let (env, server) = TestEnvironment::with_model([build_blocking_call(), build_text_reply("Ported.")]);
    let example = find_example("detach", "hame --detach").replace("--auto", "--yolo --no-sandbox");
    let lines: Vec<_> =
        example.lines().map(|line| if line.contains("hame attach") { "touch go" } else { line }).collect();
    assert_contains(&env.run_shell(&lines.join("\n")).success().get_stdout(), "Ported.\n");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "keep the old fixtures");
}

#[test]
fn ps_shows_directory_title_state_step_and_cost() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_call()]);
    let id = env.start_detached_session(&[UNRESTRICTED_FLAGS, &["port the tests"]].concat());
    wait_until("the call runs", || env.list_live_sessions()[0]["step"].as_str().unwrap().starts_with("bash echo"));
    let row = wait_for_session(&env, "state", "working");
    assert_eq!([&row["id"], &row["title"], &row["attached"]], [&json!(id), &json!("port the tests"), &json!(false)]);
    assert_eq!(row["directory"], env.project.to_str().unwrap());
    let table = env.run_hame(&["ps"]).success().get_stdout();
    let pattern = format!(r"^{id}  \S+/project  port the tests  working  bash echo started.*  \d+s  \S*\$\S+\n$");
    assert!(regex::Regex::new(&pattern).unwrap().is_match(&table), "{table}");
}

#[test]
fn ps_lists_waiting_sessions_first() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_call()]);
    let _idle_terminal = env.start_repl("inline", &[]);
    env.start_detached_session(&[UNRESTRICTED_FLAGS, &["runs"]].concat());
    let id = env.start_detached_session(&["--no-sandbox", "asks"]);
    env.run_hame(&["wait", &id]).code(6);
    let states: Vec<_> = env.list_live_sessions().iter().map(|row| row["state"].clone()).collect();
    assert_eq!(states, ["waiting", "working", "idle"]);
}

#[test]
fn wait_answers_before_and_after_process_exits() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("The answer.")]);
    let id = env.start_detached_session(&["go"]);
    env.run_hame(&["wait", &id]).success().stdout_eq("The answer.\n");
    assert!(env.list_live_sessions().is_empty());
    env.run_hame(&["wait", &id[..4]]).success().stdout_eq("The answer.\n");
    env.run_hame(&["-p", "-c", "the lock is free"]).success();
}

#[test]
fn wait_returns_exit_code_of_failed_turn_until_next_turn() {
    let (env, _server) = TestEnvironment::with_model([
        ScriptedReply::from_error(401, "authentication_error", "bad key"),
        build_text_reply("Later."),
    ]);
    let id = env.start_detached_session(&["go"]);
    for _ in 0..2 {
        env.run_hame(&["wait", &id]).code(3).stdout_eq("").assert_stderr_contains("bad key");
    }
    env.run_hame(&["-p", "-c", "again"]).success();
    env.run_hame(&["wait", &id]).success().stdout_eq("Later.\n");
}

#[test]
fn wait_reports_turn_that_failed_before_its_message_was_stored() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("unused")]);
    let id = env.start_detached_session(&["--model", "anthropic/unpriced", "--max-cost", "1", "go"]);
    wait_until_no_session_is_live(&env);
    env.run_hame(&["wait", &id]).code(2).assert_stderr_contains("price");
}

#[test]
fn detach_attaches_piped_input() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Read.")]);
    let id = env.build_hame_command(&["--detach", "explain"]).stdin("a log").assert().success().get_stdout();
    env.run_hame(&["wait", id.trim()]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "<stdin>\na log\n</stdin>");
}

#[test]
fn detach_reports_startup_errors_and_leaves_no_session() {
    let env = TestEnvironment::new();
    env.run_hame(&["--detach", "go"]).code(3).stdout_eq("");
    env.run_hame(&["--detach"]).code(2).assert_stderr_contains("there is no prompt");
    env.run_hame(&["--detach", "--no-save", "go"]).code(2).assert_stderr_contains("mutually exclusive");
    env.run_hame(&["--detach", "--tools", "nothing", "go"]).code(2).assert_stderr_contains("there is no tool");
    assert!(env.list_live_sessions().is_empty());
}

#[test]
fn send_queues_message_and_never_answers_question() {
    let (env, server) = TestEnvironment::with_model([build_write_tool_call("a.txt", "new"), build_text_reply("Done.")]);
    let id = env.start_detached_session(&["write it"]);
    env.run_hame(&["wait", &id]).code(6).assert_stderr_contains("Allow write a.txt?");
    env.run_hame(&["send", "write it", "y"]).success().assert_stderr_contains("queued behind an open question");
    env.run_hame(&["send", &id, "!touch b.txt"]).success();
    env.run_hame(&["send", &id, "/yolo"]).code(2).assert_stderr_contains("is a command of the REPL");
    env.run_hame(&["wait", &id]).code(6);
    spawn_client(&env, &["attach", &id]).wait_for_text("Allow").send_keys("n\r").wait_for_text("Done.");
    assert!(!env.has_path("a.txt") && !env.has_path("b.txt"));
    assert_contains(&server.get_last_request().get_text_by_role("user"), "!touch b.txt");
}

#[test]
fn send_starts_turn_in_idle_terminal_and_keeps_draft() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("my draft").wait_for_text("my draft");
        let id = get_id(&wait_for_session(&env, "state", "idle"));
        env.build_hame_command(&["send", &id]).stdin("from a pipe").assert().success();
        env.run_hame(&["wait", &id]).success().stdout_eq("Heard.\n");
        terminal.wait_for_text("from a pipe").wait_for_text("Heard.").send_keys(" two").wait_for_text("my draft two");
    }
}

#[test]
fn send_to_ended_session_names_the_command_that_continues_it() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("One."), build_text_reply("Two.")]);
    let id = env.start_detached_session(&["go"]);
    env.run_hame(&["wait", &id]).success();
    env.run_hame(&["send", &id, "more"]).code(1).assert_stderr_contains(&format!("hame --detach --resume {id}"));
    assert_eq!(env.start_detached_session(&["--resume", &id, "more"]), id);
    env.run_hame(&["wait", &id]).success().stdout_eq("Two.\n");
    assert_eq!(server.count_requests(), 2);
}

#[test]
fn detach_with_continue_queues_message_in_live_session() {
    let (env, server) = TestEnvironment::with_model([build_blocking_call(), build_text_reply("Done.")]);
    let id = env.start_detached_session(&[UNRESTRICTED_FLAGS, &["go"]].concat());
    let run = env.run_hame(&["--detach", "-c", "--deny", "write", "also this"]).success();
    run.stdout_eq(format!("{id}\n")).assert_stderr_contains("ignoring --deny");
    env.write_file("go", "");
    env.run_hame(&["wait", &id]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "also this");
}

#[test]
fn stop_ends_command_and_process() {
    let (env, _server) = TestEnvironment::with_model([build_bash_tool_call("echo $$ > tmp; mv tmp pid; sleep 600")]);
    let id = env.start_detached_session(&[UNRESTRICTED_FLAGS, &["go"]].concat());
    wait_until("the command runs", || env.has_path("pid"));
    env.run_hame(&["stop", &id]).success();
    assert!(env.list_live_sessions().is_empty() && !is_process_running(&env.read_file("pid")));
    env.run_hame(&["wait", &id]).code(130);
    env.run_hame(&["stop", &id]).success().assert_stderr_contains("already ended");
}

#[test]
fn prompt_that_starts_with_new_subcommand_gets_hint() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Sent.")]);
    for word in ["ps", "attach", "send", "wait", "stop"] {
        env.run_hame(&[word, "the", "server"]).code(2).assert_stderr_contains("put `--` before them");
    }
    env.run_hame(&["--", "stop", "the", "server"]).success().stdout_eq("Sent.\n");
}

#[test]
fn killed_session_leaves_no_row_or_socket() {
    let (env, server) = TestEnvironment::with_model([build_stalled_reply("Half")]);
    let id = env.start_detached_session(&["go"]);
    wait_until("the request arrives", || server.count_requests() == 1);
    kill_session(&wait_for_session(&env, "state", "working"));
    env.run_hame(&["ps"]).success().stdout_eq("");
    assert_eq!(env.home.join("state/live").read_dir().unwrap().count(), 0);
    env.run_hame(&["wait", &id]).code(1).assert_stderr_contains("ended before its turn did");
}

#[test]
fn background_task_does_not_keep_detached_run_alive() {
    let start_task = call_tool("bash", json!({"command": "sleep 600", "background": true}));
    let (env, server) = TestEnvironment::with_model([start_task, build_text_reply("Started.")]);
    let id = env.start_detached_session(&[UNRESTRICTED_FLAGS, &["go"]].concat());
    env.run_hame(&["wait", &id]).success();
    assert_contains(&server.get_last_request().get_tool_results()[0], "task 1");
    assert!(env.list_live_sessions().is_empty());
}

#[test]
fn notify_hook_fires_for_model_question() {
    let (env, _server) = TestEnvironment::with_model([call_tool("ask", json!({"question": "Which colour?"}))]);
    env.write_settings(&json!({"hooks": {"notify": "cat > tmp; mv tmp notified"}}));
    let id = env.start_detached_session(&["go"]);
    env.run_hame(&["wait", &id]).code(6).assert_stderr_contains("Which colour?");
    wait_until("the hook runs", || env.has_path("notified"));
    assert_contains(&env.read_file("notified"), r#""event":"approval","message":"ask: Which colour?""#);
}

#[test]
fn detached_session_retries_past_the_attended_limit() {
    let failure = ScriptedReply::from_error(500, "api_error", "down").with_header("retry-after", "0");
    let (env, _server) = TestEnvironment::with_model([failure]);
    env.start_detached_session(&["go"]);
    wait_until("the sixth retry is due", || env.list_live_sessions()[0]["step"].as_str().unwrap().contains("retry 6"));
}

#[test]
fn socket_in_long_state_directory_is_reachable_and_private() {
    let (mut env, _server) = TestEnvironment::with_model([build_write_tool_call("a.txt", "new")]);
    let state_directory = env.home.join("s".repeat(200));
    env.set_var("HAME_STATE_DIR", state_directory.display());
    let id = env.start_detached_session(&["go"]);
    env.run_hame(&["wait", &id]).code(6);
    let directory = state_directory.join("live");
    let socket = directory.read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!([directory, socket].map(|path| path.metadata().unwrap().permissions().mode() & 0o777), [0o700, 0o600]);
}

#[test]
fn session_with_other_protocol_is_listed_and_refuses_attach() {
    let env = TestEnvironment::new();
    let directory = env.home.join("state/live");
    std::fs::create_dir_all(&directory).unwrap();
    // A link keeps the address within the length limit.
    let link_directory = tempfile::tempdir_in("/tmp").unwrap();
    std::os::unix::fs::symlink(directory, link_directory.path().join("live")).unwrap();
    let listener = std::os::unix::net::UnixListener::bind(link_directory.path().join("live/a.hame-session")).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).read_line(&mut String::new()).unwrap();
            let status =
                json!({"id": "abc123", "state": "working", "version": "9.0.0", "protocol_version": 99, "new": 1});
            writeln!(stream, "{status}").unwrap();
        }
    });
    wait_for_session(&env, "version", "9.0.0");
    let terminal = env.spawn_in_terminal("xterm", (300, 30), &[HAME_BINARY, "attach", "abc"]);
    assert_eq!(terminal.wait_for_text("runs hame 9.0.0").wait_for_text("hame stop abc123").wait_for_exit(), 1);
}

#[test]
fn write_only_stdin_counts_as_empty() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Fine.")]);
    env.run_shell("hame -p go 0>/dev/null").success().stdout_eq("Fine.\n");
}
