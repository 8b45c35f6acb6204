//! Data-loss scenarios for file writes: concurrent writers, hooks, crashes and size limits.

use rustix::process::Signal;
use serde_json::json;

use super::*;

fn build_apply_patch_call(sections: &str) -> ScriptedReply {
    call_tool("apply_patch", json!({"patch": format!("*** Begin Patch\n{sections}*** End Patch")}))
}

/// Starts a mock model that returns `replies`, and configures the server as the default provider with `applyPatch`
/// enabled.
fn start_patch_model(env: &TestEnvironment, replies: impl IntoIterator<Item = ScriptedReply>) -> MockServer {
    let server = MockServer::start(
        replies
            .into_iter()
            .map(|reply| ScriptedReply { delta_chars: 100_000, ..reply })
            .chain([build_text_reply("done")]),
    );
    let provider = json!({"protocol": "responses", "baseUrl": server.url, "models": {"m": {"applyPatch": true}}});
    env.write_settings(&json!({"provider": "p", "providers": {"p": provider}}));
    server
}

const WRITERS: [&str; 4] = ["w", "x", "y", "z"];
const EDITS_PER_WRITER: usize = 30;

/// Returns the next edit for the writer named in the user message of `request`, one edit per round.
fn build_next_edit_call(request: &RecordedRequest) -> ScriptedReply {
    let user_text = request.get_text_by_role("user");
    let writer = WRITERS.iter().find(|writer| user_text.contains(&format!("writer {writer}"))).unwrap();
    match request.get_tool_results().len() {
        EDITS_PER_WRITER => build_text_reply("done"),
        n => ScriptedReply {
            delta_chars: 1000,
            ..build_edit_tool_call("file", &format!("<{writer}{n}>"), &format!("[{writer}{n}]"))
        },
    }
}

fn generate_marker_lines(open: char, close: char) -> String {
    WRITERS
        .iter()
        .flat_map(|writer| (0..EDITS_PER_WRITER).map(move |n| format!("{open}{writer}{n}{close}\n")))
        .collect()
}

#[test]
fn concurrent_processes_lose_no_edits() {
    let (mut env, server) =
        (TestEnvironment::new(), MockServer::with_script(|request, _| build_next_edit_call(request)));
    env.connect_server(&server);
    env.write_file("file", generate_marker_lines('<', '>'));
    let children = WRITERS.map(|writer| env.spawn_hame(&["-p", &format!("writer {writer}"), "--edits", "--no-stdin"]));
    for child in children {
        assert!(child.wait_with_output().unwrap().status.success());
    }
    assert_eq!(env.read_file("file"), generate_marker_lines('[', ']'));
}

#[test]
fn concurrent_sub_agent_edits_are_applied_and_undone() {
    let server = MockServer::with_script(|request, _| {
        match (request.get_tool_names().contains(&"agent"), request.get_tool_results().len()) {
            (true, 0) => WRITERS.iter().fold(build_text_reply(""), |reply, writer| {
                reply.with_call("agent", json!({"task": format!("writer {writer}")}))
            }),
            (true, _) => build_text_reply("done"),
            (false, _) => build_next_edit_call(request),
        }
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    env.write_file("file", generate_marker_lines('<', '>'));
    env.run_hame(&["-p", "go", "--edits"]).success();
    assert_eq!(env.read_file("file"), generate_marker_lines('[', ']'));
    run_slash_commands(&env, &["/undo"]);
    assert_eq!(env.read_file("file"), generate_marker_lines('<', '>'));
}

/// Runs a turn in which the user writes `saved_path` while the `afterEdit` hook runs for the file `edited`.
fn save_file_during_hook(saved_path: &str, flags: &[&str]) -> (TestEnvironment, Vec<String>) {
    let replies = [
        build_read_tool_call("edited"),
        build_read_tool_call("other"),
        build_edit_tool_call("edited", "old", "new"),
        build_write_tool_call(saved_path, "overwritten\n"),
        build_text_reply("ok"),
    ];
    let (env, server) = TestEnvironment::with_model(replies);
    let hook = "touch $TMPDIR/started; until test -e $TMPDIR/go; do sleep 0.02; done";
    env.write_settings(&json!({"hooks": {"afterEdit": hook}}));
    run_command_as_user(&env, "echo old | tee edited other");
    let child = env.spawn_hame(&[&["-p", "go", "--no-stdin"], flags].concat());
    wait_until("the hook runs", || env.has_path("../tmp/started"));
    env.write_file(saved_path, "mine\n");
    env.write_file("../tmp/go", "");
    assert!(child.wait_with_output().unwrap().status.success());
    (env, server.get_last_request().get_tool_results())
}

#[test]
fn user_save_during_after_edit_hook_is_preserved_and_reported() {
    for saved_path in ["edited", "other"] {
        let (env, results) = save_file_during_hook(saved_path, UNRESTRICTED_FLAGS);
        assert_contains(&results[3], "has changed since you read it");
        assert_eq!(env.read_file(saved_path), "mine\n");
        let output = run_slash_commands(&env, &["/undo"]);
        assert_contains(&output, &format!("uncertain {saved_path}: it changed while the afterEdit hook ran"));
        assert_eq!(env.read_file(saved_path), "mine\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn sandbox_attributes_save_during_after_edit_hook_to_user() {
    for saved_path in ["edited", "other"] {
        let (env, results) = save_file_during_hook(saved_path, &["--edits"]);
        assert_contains(&results[3], "has changed since you read it");
        assert_not_contains(&run_slash_commands(&env, &["/undo"]), "the author is unknown");
        assert_eq!(env.read_file(saved_path), "mine\n");
    }
}

#[test]
fn formatter_changes_are_attributed_to_hook_and_need_no_reread() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"hooks": {"afterEdit": "echo >> \"$HAME_FILE\"; echo ';' >> other"}}));
    env.write_file("other", "x\n");
    let (_, results) = env.run_scripted_turn(
        UNRESTRICTED_FLAGS,
        [
            build_read_tool_call("other"),
            build_write_tool_call("a", "1\n"),
            build_write_tool_call("a", "2\n"),
            build_write_tool_call("other", "y\n"),
        ],
    );
    assert_contains(&results[2], "Edited a");
    assert_contains(&results[3], "Edited other");
    assert_not_contains(&run_slash_commands(&env, &["/undo"]), "uncertain");
    assert_eq!((env.has_path("a"), env.read_file("other").as_str()), (false, "x\n"));
}

#[test]
fn crash_recovery_preserves_later_user_changes() {
    let env = TestEnvironment::new();
    let body = "a line of the body\n".repeat(200_000);
    env.write_file("linked", format!("old\n{body}"));
    run_command_as_user(&env, "ln linked ../other-name; echo old > plain");
    let build_swap_patch = |from, to| {
        build_apply_patch_call(&format!(
            "*** Update File: linked\n-{from}\n+{to}\n*** Update File: plain\n-{from}\n+{to}\n"
        ))
    };
    let _server = start_patch_model(
        &env,
        (0..200).flat_map(|_| [build_swap_patch("old", "new"), build_swap_patch("new", "old")]),
    );
    let mut child = env.spawn_hame(&["-p", "go", "--edits", "--no-stdin"]);
    let is_writing_in_place = || run_command_as_user(&env, "ls -A").contains(".old");
    wait_until("hame is stopped during an in-place write", || {
        send_signal(&child, Signal::CONT);
        while !fs::read_dir(&env.project)
            .unwrap()
            .flatten()
            .any(|entry| entry.path().extension() == Some("old".as_ref()))
        {
            assert!(child.try_wait().unwrap().is_none());
        }
        send_signal(&child, Signal::STOP);
        is_writing_in_place()
    });
    child.kill().unwrap();
    child.wait().unwrap();
    run_command_as_user(&env, "echo mine | tee linked plain");
    run_slash_commands(&env, &["/diff"]);
    assert_eq!(run_command_as_user(&env, "ls -A; cat linked plain"), ".git\nlinked\nplain\nmine\nmine\n");
}

#[test]
fn patch_exceeding_file_size_limit_changes_nothing() {
    let env = TestEnvironment::new();
    env.write_file("doomed", "precious\n");
    env.write_file("large", format!("old\n{}", "filler\n".repeat(1_000_000)));
    let original = snapshot_tree(&env);
    let sections =
        "*** Delete File: doomed\n*** Add File: new/directory/file\n+text\n*** Update File: large\n-old\n+new\n";
    let server = start_patch_model(&env, [build_read_tool_call("doomed"), build_apply_patch_call(sections)]);
    env.build_command("sh").args(["-c", r#"ulimit -f 6000; exec "$0" -p go --edits"#, HAME_BINARY]).output().unwrap();
    assert_contains(&server.get_last_request().get_tool_results()[1], "Nothing was changed");
    assert_tree_eq(&env, &original, "");
}

#[test]
fn patch_deletes_only_files_read_since_last_change() {
    let env = TestEnvironment::new();
    env.write_file("a", "one\n");
    let delete = || build_apply_patch_call("*** Delete File: a\n");
    let server = start_patch_model(
        &env,
        [
            delete(),
            build_read_tool_call("a"),
            build_bash_tool_call("echo two >> a"),
            delete(),
            build_read_tool_call("a"),
            delete(),
        ],
    );
    env.run_hame(&[&["-p", "go"], UNRESTRICTED_FLAGS].concat()).success();
    let results = server.get_last_request().get_tool_results();
    assert_contains(&results[0], "you have not read it");
    assert_contains(&results[3], "has changed since you read it");
    assert_eq!((results[5].as_str(), env.has_path("a")), ("Deleted a.", false));
}

#[test]
fn edit_rejects_mixing_encodings() {
    let mut env = TestEnvironment::new();
    let path = env.write_file("latin", b"caf\xe9\nplain\n");
    let replies = [
        build_edit_tool_call("latin", "plain", "naïve"),
        build_edit_tool_call("latin", "plain", "simple"),
        build_edit_tool_call("latin", "caf\u{fffd}", "café"),
    ];
    let (_, results) = env.run_scripted_turn(&["--edits"], replies);
    assert_contains(&results[0], "would leave it in two encodings");
    assert_contains(&results[1], "Edited");
    // Replacing the last non-UTF-8 byte makes the whole file valid UTF-8, so the third edit is allowed.
    assert_eq!(fs::read(path).unwrap(), "café\nsimple\n".as_bytes());
}
