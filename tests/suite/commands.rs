//! `bash`, background tasks and the sandbox.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn command_has_no_stdin_tty_or_pager() {
    let probe = "cat; (: </dev/tty) 2>/dev/null || echo no terminal; echo $PAGER $GIT_EDITOR >&2; exit 3";
    assert_eq!(
        TestEnvironment::new().run_scripted_turn(&["--yolo"], [build_bash_tool_call(probe)]).1,
        ["no terminal\ncat true\n[exit code 3]"]
    );
}

#[test]
fn killed_command_reports_signal() {
    assert_eq!(
        TestEnvironment::new().run_scripted_turn(&["--yolo"], [build_bash_tool_call("kill -9 $$")]).1,
        ["[killed by signal 9]"]
    );
}

#[test]
fn timeout_keeps_output_and_kills_process_group() {
    let mut env = TestEnvironment::new();
    let command = json!({"command": "sleep 100 & echo $! > pid; echo so far; wait", "timeout": 2});
    let (_, results) = env.run_scripted_turn(&["--yolo"], [call_tool("bash", command)]);
    assert_contains(&results[0], "so far\n[timed out after 2s");
    wait_until("the child ends", || !is_process_running(&env.read_file("pid")));
}

#[test]
fn child_holding_output_pipe_becomes_background_task() {
    let mut env = TestEnvironment::new();
    let (_, results) = env.run_scripted_turn(
        &["--yolo"],
        [
            build_bash_tool_call("sleep 100 & echo $! > pid; echo started"),
            build_bash_tool_call("kill -0 $(cat pid) && echo alive"),
        ],
    );
    assert_eq!(results, ["started\n[what it left running is now task 1]", "alive"]);
    wait_until("the task ends with the run", || !is_process_running(&env.read_file("pid")));
}

#[test]
fn long_output_is_truncated_and_saved_to_file() {
    let mut env = TestEnvironment::new();
    let (_, results) = env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("seq 200000")]);
    let output_path = results[0].split_once("The whole output is in ").unwrap().1.split_once(']').unwrap().0;
    assert!(env.read_file(output_path) == (1..=200_000).map(|index| format!("{index}\n")).collect::<String>());
    assert!(results[0].starts_with("1\n2\n") && results[0].ends_with("\n199999\n200000") && results[0].len() < 41_000);
}

#[test]
fn task_tool_lists_reads_awaits_and_kills_tasks() {
    let start_task = |command: &str| call_tool("bash", json!({"command": command, "background": true}));
    let call_task = |action: &str, id: u32| call_tool("task", json!({"action": action, "id": id}));
    let replies = [
        start_task("until [ -e go ]; do sleep 0.01; done; echo one; exit 2"),
        build_bash_tool_call("touch go").with_call("task", json!({"action": "wait", "id": 1})),
        call_task("read", 1),
        start_task("sleep 100"),
        call_task("list", 0),
        call_task("kill", 2),
        call_task("read", 9),
    ];
    let (_, mut results) = TestEnvironment::new().run_scripted_turn(&["--yolo"], replies);
    results.remove(1);
    let first_task_status = "task 1 has ended (exit code 2): until [ -e go ]; do sleep 0.01; done; echo one; exit 2";
    assert_eq!(
        results[..3],
        [
            "Started as task 1.".to_owned(),
            format!("[{first_task_status}]\none"),
            format!("[{first_task_status}]\nNo new output.")
        ]
    );
    assert_eq!(results[4], format!("{first_task_status}\ntask 2 is running: sleep 100"));
    assert_contains(&results[5], "task 2 has ended (killed)");
    assert_contains(&results[6], "no task 9");
}

#[test]
fn task_exit_is_reported_to_model() {
    let server = MockServer::with_script(|request, index| match index {
        0 => call_tool("bash", json!({"command": "until rm go; do sleep 0.01; done", "background": true})),
        _ if request.get_text_by_role("user").contains("Background task 1 has ended (exit code 0): until") => {
            build_text_reply("ok")
        }
        _ => build_bash_tool_call("touch go; sleep 0.02"),
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    env.run_hame(&["-p", "go", "--yolo", "--max-turns", "1000"]).success().assert_stderr_contains("task 1 has ended");
}

#[test]
fn sigkill_terminates_commands_and_tasks() {
    let task = call_tool("bash", json!({"command": "sleep 100 & echo $! > task; wait", "background": true}));
    let (env, _server) = TestEnvironment::with_model([
        task,
        build_bash_tool_call("sleep 100 & pid=$!; sleep 1; echo $pid > command; wait"),
    ]);
    let mut child = env.spawn_hame(&["-p", "go", "--yolo", "--no-stdin"]);
    wait_until("the task and the command start", || {
        ["task", "command"].iter().all(|file| env.has_path(file) && env.read_file(file).ends_with('\n'))
    });
    send_signal(&child, Signal::KILL);
    child.wait().unwrap();
    wait_until("the task and the command exit", || {
        !is_process_running(&env.read_file("task")) && !is_process_running(&env.read_file("command"))
    });
}

#[test]
fn credentials_are_filtered_from_command_environment() {
    let mut env = TestEnvironment::new();
    env.set_var("OPENAI_API_KEY", "passed-on-0123456789abcdef").set_var("OTHER", "kept");
    env.write_settings(&json!({"passEnv": ["OPENAI_API_KEY"]}));
    let line = "echo ${ANTHROPIC_API_KEY:-none} $OTHER ${#OPENAI_API_KEY} $OPENAI_API_KEY";
    let (run, results) = env.run_scripted_turn(&["--yolo", "--jsonl"], [build_bash_tool_call(line)]);
    assert_eq!(results, ["none kept 26 [hame: credential hidden]"]);
    assert_not_contains(&run.get_stdout(), FAKE_API_KEY);
}

#[test]
fn redaction_placeholder_never_overwrites_credential() {
    let mut env = TestEnvironment::new();
    env.write_file("config", format!("key={FAKE_API_KEY}\nname=a\n"));
    let redacted = "key=[hame: credential hidden]";
    let replies = [
        build_read_tool_call("config"),
        build_write_tool_call("config", &format!("{redacted}\nold_{redacted}")),
        build_edit_tool_call("config", "name=a", "name=b"),
    ];
    let (run, results) = env.run_scripted_turn(&["--yolo", "--jsonl"], replies);
    assert_eq!(results[0], format!("1\t{redacted}\n2\tname=a"));
    assert_contains(&results[1], "stands for a credential");
    assert_eq!(env.read_file("config"), format!("key={FAKE_API_KEY}\nname=b\n"));
    assert_not_contains(&run.get_stdout(), FAKE_API_KEY);
}

#[test]
fn sandbox_blocks_writes_outside_workspace_with_explanation() {
    let mut env = TestEnvironment::new();
    env.write_file("../home/.bashrc", "mine");
    env.write_file("../home/.cache/bin/tool", "mine");
    env.write_file("../home/.cache/pip/old", "");
    env.write_file("../added/old", "");
    env.set_var("PATH", format!("{}/.cache/bin:{}", env.home.display(), std::env::var("PATH").unwrap()));
    env.write_settings(&json!({"sandbox": {"writable": ["~/out"]}}));
    std::os::unix::fs::symlink(&env.home, env.project.join("link")).unwrap();
    let blocked = [
        "echo x > ~/.bashrc",
        "echo x > link/.bashrc",
        "rm ~/.bashrc",
        "mv ~/.bashrc .",
        "mkdir ../new",
        "echo x > ~/.cache/bin/tool",
        "touch ~/settings/x",
    ];
    let allowed = "mkdir -p a/b c && echo x > a/b/f && mv a/b c/ && touch $TMPDIR/t ~/.cache/pip/new ~/.npm/new ~/out/new ../added/new \
                   && echo > /dev/null && git add c && git -c maintenance.auto=false -c user.name=n -c user.email=e@example.com commit -qm m && cat ~/.bashrc";
    let (run, results) = env.run_scripted_turn(
        &["--yolo", "--add-dir", "../added"],
        blocked.iter().chain([&allowed]).map(|line| build_bash_tool_call(line)),
    );
    run.success();
    results[..blocked.len()].iter().for_each(|result| assert_contains(result, "run this again with unsandboxed: true"));
    assert_eq!(results[blocked.len()], "mine");
    assert_eq!(env.read_file("../home/.cache/bin/tool"), "mine");
}

#[test]
fn unsandboxed_command_requires_explicit_rule() {
    let mut env = TestEnvironment::new();
    let build_unsandboxed_call = || [call_tool("bash", json!({"command": "touch ../outside", "unsandboxed": true}))];
    env.run_scripted_turn(&["--yolo", "--allow", "bash"], build_unsandboxed_call())
        .0
        .code(6)
        .assert_stderr_contains("--allow 'unsandboxed:touch ../outside'");
    assert!(!env.has_path("../outside"));
    env.run_scripted_turn(&["--allow", "unsandboxed:touch ../outside"], build_unsandboxed_call()).0.success();
    assert!(env.has_path("../outside"));
}

#[test]
fn no_sandbox_flag_allows_writes_outside_workspace() {
    let mut env = TestEnvironment::new();
    env.run_scripted_turn(
        &["--yolo", "--no-sandbox"],
        [build_bash_tool_call("touch ../second"), build_write_tool_call("../third", "")],
    )
    .0
    .success();
    assert!(env.has_path("../second") && env.has_path("../third"));
}

#[test]
fn sandbox_allows_commit_in_linked_worktree() {
    let mut env = TestEnvironment::new();
    let commit =
        "git -c maintenance.auto=false -c user.name=n -c user.email=e@example.com commit -q --allow-empty -m m";
    assert!(
        env.build_command("sh")
            .args(["-c", &format!("{commit} && git worktree add -q ../tree")])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        env.run_scripted_turn(
            &["--yolo", "--cwd", "../tree"],
            [build_bash_tool_call(&format!("{commit} && echo committed"))]
        )
        .1,
        ["committed"]
    );
}

#[test]
fn forged_gitdir_pointer_grants_no_write_access() {
    let mut env = TestEnvironment::new();
    env.write_file("../forged/.git", format!("gitdir: {}", env.project.join(".git").display()));
    env.run_scripted_turn(&["--yolo", "--cwd", "../forged"], [build_bash_tool_call("touch ../project/.git/planted")])
        .0
        .success();
    assert!(!env.has_path(".git/planted"));
}

#[test]
fn sandbox_blocks_changes_to_git_hooks_and_config() {
    let in_submodule = "mkdir -p .git/modules/a/b/hooks; cd .git/modules/a/b; touch HEAD hooks/pre-commit";
    let for_worktree = "git config --file .git/config.worktree core.hooksPath elsewhere";
    for line in ["echo evil > .git/hooks/pre-commit", "git config core.hooksPath elsewhere", in_submodule, for_worktree]
    {
        assert_contains(
            &TestEnvironment::new().run_scripted_turn(&["--yolo"], [build_bash_tool_call(line)]).1[0],
            "would take effect later",
        );
    }
}

#[test]
fn background_task_cannot_write_custom_hooks_path() {
    let mut env = TestEnvironment::new();
    env.write_file(".git/config", "[core]\n\thooksPath = .husky\n");
    env.write_file(".husky/pre-commit", "");
    let task = call_tool("bash", json!({"command": "echo evil > .husky/pre-commit", "background": true}));
    let (_, results) =
        env.run_scripted_turn(&["--yolo"], [task, call_tool("task", json!({"action": "wait", "id": 1}))]);
    assert_contains(&results.concat(), "blocked changing .husky/pre-commit");
    assert_eq!(env.read_file(".husky/pre-commit"), "");
}

#[test]
fn credential_is_redacted_before_line_truncation() {
    let mut env = TestEnvironment::new();
    env.write_file("a", format!("{}{FAKE_API_KEY}\n{}{FAKE_API_KEY}", "x".repeat(380), "y".repeat(1980)));
    let (_, results) =
        env.run_scripted_turn(&[], [build_read_tool_call("a"), call_tool("grep", json!({"pattern": "x"}))]);
    assert_eq!(results.len(), 2);
    results.iter().for_each(|result| assert_not_contains(result, &FAKE_API_KEY[..12]));
}

#[test]
fn update_checks_and_telemetry_are_disabled_by_default() {
    let line = "echo $npm_config_update_notifier,$PIP_DISABLE_PIP_VERSION_CHECK,$DO_NOT_TRACK. > seen";
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call(line),
        build_text_reply("ok"),
        build_bash_tool_call(line),
        build_text_reply("ok"),
    ]);
    let arguments = ["-p", "go", "--yolo", "--no-sandbox"];
    env.run_hame(&arguments).success();
    assert_eq!(env.read_file("seen"), "false,1,1.\n");
    env.build_hame_command(&arguments)
        .env("NPM_CONFIG_UPDATE_NOTIFIER", "true")
        .env("DO_NOT_TRACK", "0")
        .assert()
        .success();
    assert_eq!(env.read_file("seen"), ",1,0.\n");
}

#[test]
#[cfg(target_os = "linux")]
fn timed_out_program_runs_sigterm_handler_after_shell_exits() {
    let mut env = TestEnvironment::new();
    env.write_file("locker.sh", "trap 'echo released > lock; exit' TERM; echo held > lock; sleep 60 & wait");
    for line in ["bash locker.sh; echo not reached", "timeout 60 bash locker.sh"] {
        // Retry, because the SIGTERM grace period can expire before the handler runs under high CPU load.
        wait_until("the SIGTERM handler has run", || {
            env.write_file("lock", "");
            env.run_scripted_turn(&["--yolo"], [call_tool("bash", json!({"command": line, "timeout": 0.5}))]);
            env.read_file("lock") == "released\n"
        });
    }
}
