//! The content, isolation and removal of a worktree.

use super::*;

#[test]
fn worktree_starts_as_workspace_is() {
    let mut env = create_repository();
    run_script(&env, "echo staged > s; git add s; echo 10 >> a.txt; echo u > untracked; echo A=1 > .env; mkdir empty");
    env.write_file("node_modules/lib/index.js", "dependency\n");
    let command = "git status --short; cat node_modules/lib/index.js; ls -d .env empty";
    assert_eq!(run_in_worktree(&mut env, "w", command).trim(), run_script(&env, command).trim());
}

#[test]
fn writes_never_reach_original() {
    let mut env = create_repository();
    env.write_file("node_modules/lib/index.js", "dependency\n");
    run_script(&env, "ln -s \"$PWD/a.txt\" node_modules/link; ln -s \"$PWD\" absolute");
    let before = snapshot_project(&env);
    let project = env.project.display().to_string();
    let paths = format!("a.txt node_modules/lib/index.js node_modules/link absolute/a.txt {project}/a.txt");
    let output =
        run_in_worktree(&mut env, "w", &format!("for path in {paths}; do echo x >> $path; done; grep -c x a.txt"));
    assert_contains(&output, "\n3");
    assert_eq!(snapshot_project(&env), before);
}

#[test]
fn submodule_has_its_own_repository() {
    let mut env = create_repository();
    run_script(
        &env,
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib",
    );
    let output = run_in_worktree(&mut env, "w", "cd lib; echo 10 >> a.txt; git commit -qam ten; git log --format=%s");
    assert_eq!(output.trim(), "ten\nfirst");
    assert_eq!(run_script(&env, "git status --short; git -C lib log --format=%s"), "first\n");
    env.run_hame(&["worktree", "merge", "w"]).success();
    assert!(env.read_file("lib/a.txt").ends_with("10\n"));
}

#[test]
fn repository_without_commits_is_copied() {
    let mut env = create_repository();
    run_script(&env, "rm -rf .git; git init -q");
    assert_eq!(run_in_worktree(&mut env, "w", "head -n 1 a.txt").trim(), "1");
    assert!(list_worktrees(&env).is_empty());
}

#[test]
fn unchanged_worktree_is_removed_with_its_branch() {
    let mut env = create_repository();
    run_in_worktree(&mut env, "w", "mkdir node_modules; touch node_modules/new");
    assert!(list_worktrees(&env).is_empty());
    assert_eq!(run_script(&env, "git branch; git worktree list | wc -l | tr -d ' '"), "* main\n1\n");
}

#[test]
fn unmerged_work_is_removed_only_with_force() {
    let mut env = create_repository();
    run_in_worktree(&mut env, "w", "echo 10 >> a.txt");
    assert!(list_worktrees(&env)[0]["disk_bytes"].as_u64().unwrap() > 0);
    assert_contains(&env.run_hame(&["worktree", "diff", "w"]).success().get_stdout(), " 9\n+10\n");
    env.run_hame(&["worktree", "remove", "w"]).code(1).assert_stderr_contains("unmerged work: 1 file +1 -0");
    env.run_hame(&["worktree", "remove", "w", "--force"]).success();
    assert!(list_worktrees(&env).is_empty());
}

#[test]
fn ignored_file_counts_as_unmerged_work() {
    let mut env = create_repository();
    env.write_file("local/old.md", "old\n");
    run_in_worktree(&mut env, "w", "echo plan > local/plan.md");
    env.run_hame(&["worktree", "remove", "w"]).code(1).assert_stderr_contains("work: ignored local/plan.md.");
}

#[test]
fn commits_survive_removal() {
    let mut env = create_repository();
    run_in_worktree(&mut env, "w", "git commit -q --allow-empty -m second");
    assert_contains(&env.run_hame(&["worktree", "remove", "w"]).success().get_stdout(), "stay on hame/w");
    assert_eq!(run_script(&env, "git log --format=%s hame/w"), "second\nfirst\n");
}

#[test]
fn resumed_session_returns_to_its_worktree() {
    let mut env = create_repository();
    let (run, _) = env.run_scripted_turn(&["--jsonl", "--edits", "--worktree"], [build_write_tool_call("b", "new")]);
    let id = run.parse_events()[0]["id"].as_str().unwrap().to_owned();
    let (_, results) = env.run_scripted_turn(&["--resume", &id], [build_bash_tool_call("cat b")]);
    assert_eq!(results.last().unwrap(), "new");
}

#[test]
fn trust_and_remembered_rules_carry_over() {
    let mut env = create_repository();
    let settings = json!({"allow": ["bash:touch trusted"], "session": {"compactPrompt": "prompt.md"}});
    env.write_file(".hame/settings.json", settings.to_string());
    env.write_file(".hame/prompt.md", "Summarize.");
    env.run_hame(&["trust"]).success();
    let server = MockServer::start([build_bash_tool_call("mkdir -p remembered"), build_text_reply("done")]);
    env.connect_server(&server);
    let terminal = env.start_repl("line", &[]);
    terminal.send_keys("go\r").wait_for_text("Allow").send_keys("r\r").wait_for_text("done");
    let calls = ["touch trusted", "mkdir -p remembered"].map(build_bash_tool_call);
    env.run_scripted_turn(&["--worktree"], calls).0.success();
}

#[test]
fn deny_rule_for_path_in_original_covers_its_copy() {
    let mut env = create_repository();
    env.write_file("private/notes", "confidential");
    for rule in [format!("read:{}/private", env.project.display()), format!("read:{}/*/priv*", env.root.display())] {
        let calls = [build_read_tool_call("private/notes"), build_bash_tool_call("cat priv*/notes")];
        let (_, results) = env.run_scripted_turn(&["--yolo", "--worktree", "--deny", &rule], calls);
        assert_not_contains(&results.concat(), "confidential");
    }
}

#[test]
fn text_after_flag_is_prompt() {
    let mut env = create_repository();
    let server = MockServer::start([build_text_reply("done")]);
    env.connect_server(&server);
    env.run_hame(&["-p", "--worktree", "fix the build"]).success().assert_stderr_contains("working in worktree");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "fix the build");
}

#[test]
fn invalid_requests_are_usage_errors() {
    let env = create_repository();
    env.run_hame(&["-p", "go", "--worktree", "../x"]).code(2).assert_stderr_contains("cannot be named");
    env.run_hame(&["worktree", "merge", "x"]).code(2).assert_stderr_contains("there is no worktree `x`");
    run_script(&env, "mkdir ../home/plain");
    env.run_hame(&["-p", "go", "--worktree", "--cwd", "../home/plain"]).code(2).assert_stderr_contains("git init");
}

#[test]
fn kill_during_creation_loses_nothing() {
    let mut env = create_repository();
    for index in 0..300 {
        env.write_file(&format!("src/{index}"), "source");
        env.write_file(&format!("node_modules/{index}"), "dependency");
    }
    let (before, mut rng) = (run_script(&env, "git status --short; cat a.txt"), create_seeded_rng());
    for _ in 0..read_env_override("HAME_TEST_KILLS", 4) {
        let server = MockServer::start([build_read_tool_call("a.txt"), build_text_reply("done")]);
        env.connect_server(&server);
        let mut child = env.spawn_hame(&["-p", "go", "--no-stdin", "--worktree", "w"]);
        std::thread::sleep(std::time::Duration::from_millis(rng.u64(..250)));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(run_in_worktree(&mut env, "w", "find src node_modules -type f -size +0 | wc -l").trim(), "600");
        assert_eq!(run_script(&env, "git status --short; cat a.txt"), before);
    }
    assert!(list_worktrees(&env).is_empty());
}

#[test]
fn detached_session_works_in_worktree() {
    let mut env = create_repository();
    let server = MockServer::start([build_write_tool_call("b", "new"), build_text_reply("done")]);
    env.connect_server(&server);
    let id = env.run_hame(&["--detach", "--edits", "--worktree", "w", "--until", "test -e b"]).success().get_stdout();
    env.run_hame(&["wait", id.trim()]).success();
    assert!(!env.has_path("b") && locate_worktree(&env, "w").join("b").exists());
}

#[test]
fn second_session_in_directory_suggests_worktree() {
    let mut env = create_repository();
    let server = MockServer::with_script(|request, _| ScriptedReply {
        stall_after: request.get_text_by_role("user").contains("first task").then_some(1),
        ..build_text_reply("done")
    });
    env.connect_server(&server);
    let id = env.run_hame(&["--detach", "first task"]).success().get_stdout();
    wait_until("the first request", || server.count_requests() == 1);
    let [shared, isolated] =
        [&["-p", "go"][..], &["-p", "go", "--worktree"]].map(|flags| env.run_hame(flags).get_stderr());
    env.run_hame(&["stop", id.trim()]).success();
    assert_contains(&shared, "(first task) is working in this directory; --worktree");
    assert_not_contains(&isolated, "first task");
}
