//! Session storage, including storage failures.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::{Value, json};
use snapbox::str;

use crate::support::*;

const DATABASE: &str = "../home/state/sessions.db";

fn run_session(env: &TestEnvironment, arguments: &[&str]) -> String {
    env.run_hame(&[&["--jsonl"], arguments].concat()).success().parse_events()[0]["id"].as_str().unwrap().into()
}

#[test]
fn continue_selects_newest_saved_session_in_directory() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("sub/a", "");
    env.run_hame(&["-p", "-c", "go"]).code(2).assert_stderr_contains("no session to continue");
    run_session(&env, &["first"]);
    run_session(&env, &["second"]);
    run_session(&env, &["elsewhere", "--cwd", "sub"]);
    run_session(&env, &["unsaved", "--no-save"]);
    run_session(&env, &["aside", "--no-save", "-c"]);
    assert_eq!(server.get_last_request().get_text_by_role("user"), "second\naside");
    run_session(&env, &["more", "-c"]);
    assert_eq!(server.get_last_request().get_text_by_role("user"), "second\nmore");
}

#[test]
fn resume_accepts_session_id_prefix() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let first = run_session(&env, &["first"]);
    run_session(&env, &["second"]);
    assert_eq!(run_session(&env, &["--resume", &first[..8], "again"]), first);
    assert_eq!(server.get_last_request().get_text_by_role("user"), "first\nagain");
}

#[test]
fn resume_in_other_directory_reports_directory_change() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("sub/a", "");
    let first = run_session(&env, &["first"]);
    run_session(&env, &["--resume", &first, "moved", "--cwd", "sub"]);
    assert_contains(&server.get_last_request().get_text_by_role("user"), "/sub (changed).");
}

#[test]
fn no_save_writes_no_files() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p", "go", "--no-save"]).success();
    assert_eq!(env.home.read_dir().unwrap().count(), 0);
}

#[test]
fn state_files_are_accessible_only_to_owner() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p", "go"]).success();
    let state = env.home.join("state");
    assert!(env.has_path(DATABASE));
    for path in state.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([state]) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
}

/// Returns an environment with one stored session, and the session's id.
fn create_stored_session() -> (TestEnvironment, MockServer, String) {
    let (env, server) = TestEnvironment::with_model([
        build_text_reply("Looking.").with_call("read", json!({"path": "a"})),
        build_text_reply("It is a Zürich fence."),
    ]);
    env.write_file("a", "```\n");
    let id = run_session(&env, &["what is in a?"]);
    (env, server, id)
}

#[test]
fn sessions_command_lists_sessions() {
    let (env, _server, id) = create_stored_session();
    env.run_hame(&["sessions"]).success().stdout_eq(format!("{id}  [..]  script  what is in a?\n"));
}

#[test]
fn sessions_show_renders_markdown() {
    let (env, _server, id) = create_stored_session();
    env.run_hame(&["sessions", "show", &id]).success().stdout_eq(str![[r#"
# what is in a?

Session [..], anthropic/claude-opus-5-6, $[..].

## User

what is in a?

## Assistant

Looking.

```
read a
```

````
1	```
````

It is a Zürich fence.

"#]]);
}

#[test]
fn sessions_search_normalizes_and_escapes_query() {
    let (env, _server, id) = create_stored_session();
    for query in ["zurich FEN", "\"fence", "fence*"] {
        env.run_hame(&["sessions", "search", query])
            .success()
            .stdout_eq(format!("{id}  [..]  It is a Zürich fence.\n"));
    }
    env.run_hame(&["sessions", "search", "fence", "OR", "(", "nothing"]).success().stdout_eq("");
}

#[test]
fn sessions_export_writes_jsonl() {
    let (env, _server, id) = create_stored_session();
    let exported = env.run_hame(&["sessions", "export", &id, "--format", "jsonl"]).success().parse_events();
    assert_eq!(
        exported.iter().map(|line| &line["type"]).collect::<Vec<_>>(),
        ["session", "message", "frame", "message", "message", "message"]
    );
}

#[test]
fn sessions_delete_erases_content_and_keeps_search_usable() {
    let (env, _server, id) = create_stored_session();
    env.run_hame(&["sessions", "delete", &id]).success();
    env.run_hame(&["sessions", "show", &id]).code(2).assert_stderr_contains("there is no session");
    assert!(env.has_path(DATABASE));
    for file in env.home.join("state").read_dir().unwrap() {
        assert_not_contains(&String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()), "fence");
    }
    let next_id = run_session(&env, &["a new fence"]);
    assert_eq!(env.run_hame(&["sessions", "search", "new", "--json"]).parse_events()[0]["id"], next_id);
}

#[test]
fn running_session_is_locked_against_other_processes() {
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("echo ran >> log; sleep 100").with_call("ls", json!({})),
        build_text_reply("ok"),
    ]);
    let mut child = env.spawn_hame(&["-p", "go", "--yolo", "--no-stdin"]);
    wait_until("the call runs", || env.has_path("log") && env.read_file("log") == "ran\n");
    env.run_hame(&["-p", "-c", "meanwhile"]).code(1).assert_stderr_contains("is open in another process");
    send_signal(&child, Signal::KILL);
    child.wait().unwrap();
}

#[test]
fn call_interrupted_by_crash_is_not_rerun() {
    let (env, server) = TestEnvironment::with_model([
        build_bash_tool_call("echo ran >> log; sleep 100").with_call("ls", json!({})),
        build_text_reply("ok"),
    ]);
    let mut child = env.spawn_hame(&["-p", "go", "--yolo", "--no-stdin"]);
    wait_until("the call runs", || env.has_path("log") && env.read_file("log") == "ran\n");
    std::thread::sleep(std::time::Duration::from_millis(300));
    send_signal(&child, Signal::KILL);
    child.wait().unwrap();
    env.run_hame(&["-p", "-c", "go on", "--yolo"]).success();
    assert_eq!((server.get_last_request().get_tool_results().len(), env.read_file("log").as_str()), (2, "ran\n"));
    assert_contains(&server.get_last_request().get_tool_results()[0], "may or may not have run");
}

#[test]
fn concurrent_runs_succeed_on_new_state_directory() {
    let server = MockServer::with_script(|request, _| {
        if request.get_tool_results().len() < 3 { call_tool("ls", json!({})) } else { build_text_reply("ok") }
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    let children: Vec<_> = (0..16).map(|_| env.spawn_hame(&["-p", "go", "--no-stdin"])).collect();
    for child in children {
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.stdout, b"ok\n", "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(env.run_hame(&["sessions"]).get_stdout().lines().count(), 16);
}

#[test]
fn newer_or_corrupt_database_is_reported_and_unmodified() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let path = env.write_file(DATABASE, "");
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch("PRAGMA user_version = 99; CREATE TABLE future (a)")
        .unwrap();
    let newer_database = fs::read(&path).unwrap();
    for (content, expected_message) in [
        (newer_database, "a newer hame wrote it"),
        (b"not a database, and longer than a header".repeat(9), "It is damaged"),
    ] {
        env.write_file(DATABASE, &content);
        env.run_hame(&["-p", "go"])
            .code(1)
            .assert_stderr_contains("state/sessions.db")
            .assert_stderr_contains(expected_message);
        env.run_hame(&["-p", "go", "--no-save"]).success().stdout_eq("ok\n");
        assert_contains(&env.run_hame(&["doctor"]).success().get_stdout(), expected_message);
        assert!(fs::read(&path).unwrap() == content);
    }
}

#[test]
fn unwritable_home_error_suggests_workaround() {
    let (mut env, _server) = TestEnvironment::with_model([build_bash_tool_call("echo works"), build_text_reply("ok")]);
    env.remove_var("HAME_STATE_DIR").remove_var("HAME_SETTINGS_DIR").set_var("HOME", "/dev/null/home");
    env.run_hame(&["-p", "go"])
        .code(1)
        .assert_stderr_contains("Point HAME_STATE_DIR at a writable directory, or pass --no-save");
    env.run_hame(&["-p", "go", "--yolo", "--no-save"]).success().stdout_eq("ok\n");
}

#[test]
fn missing_home_directory_is_created() {
    let (mut env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.remove_var("HAME_STATE_DIR").remove_var("HAME_SETTINGS_DIR");
    let missing = env.root.join("missing");
    env.set_var("HOME", missing.display()).run_hame(&["-p", "go"]).success();
}

#[test]
fn full_disk_aborts_turn_before_tool_call_without_data_loss() {
    let long_reply =
        ScriptedReply { delta_chars: 100_000, ..build_bash_tool_call(&format!("touch ran # {}", "x".repeat(100_000))) };
    let (env, server) =
        TestEnvironment::with_model([build_text_reply("first answer"), long_reply, build_text_reply("ok")]);
    env.run_hame(&["-p", "first"]).success();
    // A file size limit, in 512-byte blocks, sufficient to store the user message but not the reply.
    let blocks = (env.project.join(format!("{DATABASE}-wal")).metadata().unwrap().len() + 60_000) / 512;
    let mut limited_shell = env.build_command("sh");
    let output = limited_shell
        .args(["-c", &format!(r#"ulimit -f {blocks}; exec "$@""#), "-", HAME_BINARY, "-p", "-c", "--yolo", "second"])
        .output()
        .unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stderr), "Free some disk space");
    assert_eq!((output.status.code(), env.has_path("ran")), (Some(1), false));
    env.run_hame(&["-p", "-c", "third"]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "first\nsecond");
    assert_eq!(server.get_last_request().get_text_by_role("assistant"), "first answer");
}

#[test]
fn tools_report_deleted_working_directory() {
    let mut env = TestEnvironment::new();
    env.write_file("sub/a", "");
    let (run, results) = env.run_scripted_turn(
        &["--yolo", "--cwd", "sub"],
        [build_bash_tool_call("rm -r ../sub"), build_bash_tool_call("true"), call_tool("ls", json!({}))],
    );
    run.success();
    assert_contains(&results[1], "/sub no longer exists");
    assert_contains(&results[2], "cannot search .");
}

#[test]
fn startup_reports_deleted_working_directory() {
    let env = TestEnvironment::new();
    let output = env
        .build_command("sh")
        .args(["-c", r#"mkdir d && cd d && rmdir ../d && exec "$0" -p go"#, HAME_BINARY])
        .output()
        .unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stderr), "the working directory no longer exists");
}

/// The fixture uses storage format 1 and must never be regenerated: every later version must load the fixture without
/// data loss.
#[test]
fn format_1_session_loads() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let database = rusqlite::Connection::open(env.write_file(DATABASE, "")).unwrap();
    database.execute_batch(include_str!("../../fixtures/store-1.sql")).unwrap();
    drop(database);
    env.run_hame(&["-p", "--resume", "0123", "--model", "claude-opus-5-6", "go on"]).success();
    let request = server.get_last_request();
    ["The handover.", "Files changed: a.txt", "the kept request"]
        .iter()
        .for_each(|text| assert_contains(&request.get_text_by_role("user"), text));
    ["cleared", "undone", "summarised"]
        .iter()
        .for_each(|text| assert_not_contains(&request.get_text_by_role("user"), text));
    assert_eq!(
        (request.get_system_prompt().as_str(), request.get_tool_results()),
        ("The stored prompt.", vec!["Edited a.txt (+1 -1).".to_owned()])
    );
    let exported = env.run_hame(&["sessions", "export", "0123", "--format", "jsonl"]).parse_events();
    let diff: &Value = exported.iter().find_map(|entry| entry.get("diffs")).unwrap();
    assert_eq!(diff[0]["hunks"][0]["lines"], json!(["-old", "+new"]));
    assert_contains(&env.run_hame(&["sessions", "search", "cleared"]).get_stdout(), "0123456789ab");
}
