//! Which paths a checkpoint covers or excludes, and how changes are attributed.

use serde_json::json;

use super::*;

#[test]
fn diff_undo_and_redo_cover_every_change_type_without_git() {
    let mut env = TestEnvironment::new();
    run_command_as_user(
        &env,
        "rm -r .git; mkdir empty deep; echo old > a; echo moved > b; echo x > run; ln -s a link; echo y > deep/c",
    );
    env.write_file("data.db", b"\0one");
    let original = snapshot_tree(&env);
    let command = "echo new > a; mv b renamed; chmod 755 run; ln -sf run link; rmdir empty; mkdir made; rm -r deep; \
                   printf '\\0three' > data.db; echo odd > \"$(printf 'caf\\303\\251 \\033')\"";
    let (run, _) = env.run_scripted_turn(
        &[UNRESTRICTED_FLAGS, &["--jsonl"]].concat(),
        [build_write_tool_call("sub/new", "text\n"), build_bash_tool_call(command)],
    );
    let end_events: Vec<_> = run.parse_events().into_iter().filter(|event| event["type"] == "tool_end").collect();
    assert_eq!(end_events[1]["changed_files"], 8);
    let changed = snapshot_tree(&env);
    let output = run_slash_commands(&env, &["/diff"]);
    for expected in [
        "a +1 -1",
        "sub/new +1",
        "renamed renamed from b",
        "run mode 644 to 755",
        "link was a link to a, is now a link to run",
        "empty deleted directory",
        "made new directory",
        "deep/c +0 -1 deleted file",
        "data.db was a file of 4 bytes, is now a file of 6 bytes",
    ] {
        assert_contains(&output, expected);
    }
    assert_tree_eq(&env, &changed, "/diff changes nothing");
    assert_tree_after_command(&env, "/undo", &original);
    assert_contains(&run_slash_commands(&env, &["/diff"]), "changed nothing");
    assert_tree_after_command(&env, "/redo", &changed);
}

#[track_caller]
fn assert_tree_after_command(env: &TestEnvironment, command: &str, expected: &FileTree) {
    let output = run_slash_commands(env, &[command]);
    assert_tree_eq(env, expected, &output);
}

#[test]
fn undo_restores_untracked_and_ignored_files_without_modifying_git() {
    let mut env = create_repository();
    run_command_as_user(&env, "echo mine >> tracked; echo draft > untracked; echo SECRET=1 > .env");
    let original = snapshot_tree(&env);
    env.run_scripted_turn(
        UNRESTRICTED_FLAGS,
        [build_bash_tool_call("git checkout . && git clean -fdx && git gc -q --prune=now")],
    );
    assert!(!env.has_path(".env"));
    let checksum_command = "find .git -type f | sort | xargs cksum";
    let before = run_command_as_user(&env, checksum_command);
    assert_tree_after_command(&env, "/undo", &original);
    assert_eq!(run_command_as_user(&env, checksum_command), before);
}

#[test]
fn undo_reports_and_preserves_excluded_paths() {
    let mut env = TestEnvironment::new();
    run_command_as_user(
        &env,
        "mkdir -p node_modules/x cache target src/target clone/.git lib; touch Cargo.toml cache/CACHEDIR.TAG",
    );
    run_command_as_user(
        &env,
        "for f in node_modules/x cache target src/target clone/.git lib; do echo kept > $f/file; done",
    );
    fs::File::create(env.project.join("huge")).unwrap().set_len(129 << 20).unwrap();
    let commands = [
        "echo built | tee cache/file target/file src/target/file; rm -r node_modules; echo more >> huge",
        "mv clone/.git clone/old-git; touch lib/CACHEDIR.TAG",
        "echo hidden > lib/file",
    ];
    env.run_scripted_turn(UNRESTRICTED_FLAGS, commands.map(build_bash_tool_call));
    let output = run_slash_commands(&env, &["/undo"]);
    for expected in [
        "node_modules/: checkpoints do not cover build output directories",
        "huge: it is too large",
        "clone/.git/: checkpoints do not",
    ] {
        assert_contains(&output, expected);
    }
    let files = ["cache", "target", "src/target", "clone/old-git", "lib"]
        .map(|directory| env.read_file(&format!("{directory}/file")));
    assert_eq!(files, ["built\n", "built\n", "kept\n", "kept\n", "kept\n"]);
    assert_eq!(env.project.join("huge").metadata().unwrap().len(), (129 << 20) + 5);
}

#[test]
fn undo_restores_paths_with_restrictive_permissions() {
    let mut env = TestEnvironment::new();
    run_command_as_user(
        &env,
        "mkdir closed fixed; echo a > closed/a; echo b > fixed/b; echo c > c; echo d > d; chmod 444 d; chmod 555 fixed",
    );
    let original = snapshot_tree(&env);
    let command = "chmod 755 fixed; rm fixed/b; chmod 555 fixed; chmod 0 c; rm -f d; echo e > d; chmod 400 d";
    env.run_scripted_turn(
        UNRESTRICTED_FLAGS,
        [
            build_bash_tool_call("echo changed > closed/a"),
            build_bash_tool_call(command),
            build_bash_tool_call("chmod 0 closed"),
        ],
    );
    assert_eq!(env.project.join("closed").metadata().unwrap().mode() & 0o777, 0);
    assert_tree_after_command(&env, "/undo", &original);
    run_command_as_user(&env, "chmod 755 fixed");
}

#[test]
fn undo_preserves_user_changes_between_commands() {
    for is_large in [false, true] {
        let mut env = TestEnvironment::new();
        if is_large {
            create_padding_files(&env);
        }
        run_command_as_user(&env, "echo start | tee both models users");
        let project = env.project.clone();
        let save = move || {
            for name in ["both", "users", "new"] {
                fs::write(project.join(name), "saved\n").unwrap();
            }
        };
        let append = || TurnStep::from_reply(build_bash_tool_call("echo more | tee -a both models"));
        let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
        repl.run_turn([append(), append(), TurnStep::User(Box::new(save)), append()]);
        let output = repl.submit_line("/undo keep", "/redo reverses");
        assert_contains(&output, "partly restored both: to the version that was saved");
        assert_not_contains(&output, "users");
        assert_eq!(
            ["both", "users", "new", "models"].map(|name| env.read_file(name)),
            ["saved\n", "saved\n", "saved\n", "start\n"]
        );
    }
}

#[test]
fn undo_covers_changes_after_inotify_queue_overflow() {
    let mut env = TestEnvironment::new();
    create_padding_files(&env);
    let original = snapshot_tree(&env);
    let overflow_command =
        "for n in $(seq 6000); do echo > pad/0/x; echo > pad/0/y; done; rm pad/0/[xy]; echo last > pad/1/1";
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    repl.run_commands(&[
        "touch a",
        "touch b",
        overflow_command,
        "mv pad moved; echo later > moved/2/2",
        "echo again > moved/3/3",
    ]);
    assert_eq!(env.read_file("moved/3/3"), "again\n");
    let output = repl.submit_line("/undo overwrite", "/redo reverses");
    assert_tree_eq(&env, &original, &output);
}

#[test]
fn undo_reports_changes_during_unsandboxed_task_as_uncertain() {
    let mut env = TestEnvironment::new();
    let task_command = "echo up; until test -e ../go; do sleep 0.02; done; echo built > output";
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    let project = env.project.clone();
    let save = |name: &'static str| {
        let path = project.join(name);
        TurnStep::User(Box::new(move || fs::write(path, "mine").unwrap()))
    };
    repl.run_turn([
        TurnStep::from_reply(call_tool("bash", json!({"command": task_command, "background": true}))),
        save("during"),
        save("../go"),
        TurnStep::from_reply(call_tool("task", json!({"action": "wait", "id": 1}))),
        save("after"),
    ]);
    assert_contains(&repl.submit_line("/undo", "overwrite"), "uncertain during: it changed while task 1 ran");
    repl.submit_line("/undo overwrite", "/redo reverses");
    assert_eq!([env.has_path("output"), env.has_path("during"), env.has_path("after")], [false, false, true]);
    repl.submit_line("/redo during", "restored");
    assert_eq!([env.has_path("output"), env.has_path("during")], [false, true]);
}

#[test]
fn undo_reverts_hook_and_custom_tool_changes() {
    let mut env = TestEnvironment::new();
    env.write_file("other", "x\n");
    let original = snapshot_tree(&env);
    let hooks = json!({"afterEdit": "echo formatted >> other", "beforeFinish": "echo report > report"});
    env.write_settings(
        &json!({"hooks": hooks, "tools": {"generate": {"command": "echo made > made", "description": "d"}}}),
    );
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_write_tool_call("a", "a"), call_tool("generate", json!({}))])
        .0
        .success();
    assert!(env.has_path("report") && env.has_path("made"));
    assert_tree_after_command(&env, "/undo overwrite", &original);
}

#[test]
fn undo_in_home_directory_reverts_edits_and_reports_commands() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"hooks": {"afterEdit": "echo formatted >> \"$HAME_FILE\""}}));
    let home = env.home.display().to_string();
    let flags = [UNRESTRICTED_FLAGS, &["--cwd", &home]].concat();
    env.run_scripted_turn(&flags, [build_write_tool_call("note", "a\n"), build_bash_tool_call("touch made")])
        .0
        .success()
        .assert_stderr_contains("cannot be undone");
    let run = env.build_hame_command(&["-c", "--mode", "line", "--cwd", &home]).stdin("/undo overwrite\n").assert();
    assert_contains(&run.get_stdout(), "the effects of bash touch made: neither the home directory");
    assert_eq!([env.has_path("../home/note"), env.has_path("../home/made")], [false, true]);
}

#[test]
fn read_only_turn_creates_no_checkpoint() {
    let mut env = TestEnvironment::new();
    env.write_file("a", "text");
    env.run_scripted_turn(&["--edits"], [build_read_tool_call("a"), call_tool("ls", json!({}))]).0.success();
    assert!(!env.has_path("../home/state/checkpoints.db"));
}

#[test]
fn first_snapshot_is_taken_while_model_replies() {
    let mut env = TestEnvironment::new();
    let log_path = env.home.join("debug.log");
    let polled_path = log_path.clone();
    let server = MockServer::with_script(move |_, _| {
        wait_until("the snapshot is logged", || {
            fs::read_to_string(&polled_path).is_ok_and(|log| log.contains("snapshot:"))
        });
        build_text_reply("done")
    });
    env.connect_server(&server);
    env.build_hame_command(&[&["-p", "go"], UNRESTRICTED_FLAGS].concat()).env("HAME_LOG", log_path).assert().success();
}

#[test]
fn diff_redacts_credentials() {
    let mut env = TestEnvironment::new();
    env.write_file("config", format!("key = {FAKE_API_KEY}\n"));
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_bash_tool_call("echo debug >> config")]);
    let output = run_slash_commands(&env, &["/diff"]);
    assert_contains(&output, "debug");
    assert_not_contains(&output, FAKE_API_KEY);
}

#[test]
fn state_files_are_owner_only() {
    let mut env = TestEnvironment::new();
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_bash_tool_call("echo debug >> config")]).0.success();
    assert!(env.has_path("../home/state/checkpoints.db"));
    for entry in fs::read_dir(env.home.join("state")).unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().mode() & 0o077, 0);
    }
}
