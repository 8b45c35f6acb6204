//! Kills hame at random times during commands, patches, undo and redo, for each protocol.
//! `HAME_TEST_KILLS=1000` runs more iterations, and `HAME_TEST_SEED` sets the seed.

use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;

use super::*;

const PATCHED_FILE_COUNT: usize = 12;

/// Starts a mock model that never ends its turn. The model alternates between a command that changes many files and a
/// multi-file patch.
fn start_infinite_loop_model() -> MockServer {
    let request_counter = AtomicUsize::new(0);
    let server = MockServer::with_script(move |request, _| {
        let n = request_counter.fetch_add(1, Ordering::Relaxed);
        let reply = if request.get_text_by_role("user").contains("finish")
            && !request.get_text_by_role("user").contains("work")
        {
            build_text_reply("finished")
        } else if n.is_multiple_of(2) {
            let swap_command =
                "if test -d swap; then rm -r swap; echo file > swap; else rm swap; mkdir swap; echo in > swap/in; fi";
            build_bash_tool_call(&format!(
                "for f in many/*; do echo {n} >> $f; done; mkdir -p new/{n}; mv many/{} new/{n}; {swap_command}",
                n % 30
            ))
        } else {
            let sections: String =
                (0..PATCHED_FILE_COUNT).map(|file| format!("*** Update File: patched/{file}\n+{n}\n")).collect();
            call_tool("apply_patch", json!({"patch": format!("*** Begin Patch\n{sections}*** End Patch")}))
        };
        ScriptedReply { delta_chars: 1000, ..reply }
    });
    server.retain_last_request_only();
    server
}

fn kill_after_random_delay(mut child: Child, rng: &mut Rng) {
    let max_delay_micros = 1 << rng.u32(8..16);
    std::thread::sleep(Duration::from_micros(rng.u64(0..max_delay_micros)));
    send_signal(&child, Signal::KILL);
    child.wait().unwrap();
}

/// Waits until no process runs in the project directory; child processes briefly outlive a killed hame.
fn wait_for_commands(env: &TestEnvironment) {
    let is_in_project =
        |entry: fs::DirEntry| fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == env.project);
    wait_until("the child processes exit", || {
        !fs::read_dir("/proc").into_iter().flatten().flatten().any(is_in_project)
    });
}

/// Runs the slash `command` and kills hame shortly after file writes begin, unless hame exits first.
fn kill_during_slash_command(env: &TestEnvironment, command: &str, rng: &mut Rng) {
    let mut child = env.spawn_hame(&["-c", "--mode", "line"]);
    writeln!(child.stdin.take().unwrap(), "{command}").unwrap();
    let is_writing = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with("writing-");
    while !fs::read_dir(env.home.join("state")).unwrap().flatten().any(is_writing) {
        if child.try_wait().unwrap().is_some() {
            return;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    kill_after_random_delay(child, rng);
}

fn is_turn_undone(env: &TestEnvironment) -> bool {
    !env.run_hame(&["sessions", "show", &get_latest_session_id(env)]).get_stdout().contains("work")
}

fn run_sigkill_iterations(protocol: &str, rounds: u64, rng: &mut Rng) {
    let (env, server) = (TestEnvironment::new(), start_infinite_loop_model());
    let models = json!({"m": {"contextWindow": 1_000_000, "applyPatch": true}});
    let provider = json!({"protocol": protocol, "baseUrl": server.url, "models": models});
    env.write_settings(&json!({"provider": "p", "providers": {"p": provider}}));
    run_command_as_user(
        &env,
        "mkdir many patched; echo file > swap; for n in $(seq 0 29); do seq $n 5000 > many/$n; done",
    );
    run_command_as_user(&env, "for n in $(seq 0 11); do seq 3000 > patched/$n; done; ln patched/3 ../other-name");
    env.run_hame(&["-p", "finish"]).success();
    let original = snapshot_tree(&env);
    for _ in 0..rounds {
        let mut child = env.spawn_hame(&[&["--jsonl", "-c", "--no-stdin", "work"], UNRESTRICTED_FLAGS].concat());
        let mut events = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        events.by_ref().filter(|event| event.contains("tool_start")).nth(rng.usize(..4)).unwrap();
        kill_after_random_delay(child, rng);
        wait_for_commands(&env);

        // Any hame process recovers an interrupted patch, even in a different session.
        env.run_hame(&["tool", "ls", "{}"]).success();
        let first_content = env.read_file("patched/0");
        assert!(
            (0..PATCHED_FILE_COUNT).all(|file| env.read_file(&format!("patched/{file}")) == first_content),
            "the patch was partially applied"
        );
        let modified = snapshot_tree(&env);

        kill_during_slash_command(&env, "/undo overwrite", rng);
        if !is_turn_undone(&env) {
            run_slash_commands(&env, &["/undo overwrite"]);
        }
        assert_tree_eq(&env, &original, "after /undo");
        kill_during_slash_command(&env, "/redo", rng);
        if is_turn_undone(&env) {
            run_slash_commands(&env, &["/redo"]);
        }
        assert_tree_eq(&env, &modified, "after /redo");
        let output = run_slash_commands(&env, &["/undo overwrite"]);
        assert_tree_eq(&env, &original, &output);
        assert_eq!(env.read_file("../other-name"), env.read_file("patched/3"));
    }
}

#[test]
fn undo_and_redo_recover_from_sigkill_at_random_times() {
    const KILLS_PER_ROUND: u64 = 3;
    let mut rng = create_seeded_rng();
    let rounds = read_env_override("HAME_TEST_KILLS", 48) / KILLS_PER_ROUND / PROTOCOLS.len() as u64;
    for protocol in PROTOCOLS {
        run_sigkill_iterations(protocol, rounds.max(1), &mut rng);
    }
}

/// Kills hame after `command` has run, but before the call ends.
fn kill_during_command(env: &mut TestEnvironment, command: &str) {
    let server = MockServer::start([build_bash_tool_call(&format!("{command}; {PAUSE_COMMAND}"))]);
    env.connect_server(&server);
    let mut child = env.spawn_hame(&["-p", "go", "--no-stdin", "--yolo", "--allow", "unsandboxed"]);
    wait_until("the command runs", || env.has_path("../tmp/started"));
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn undo_after_crash_asks_before_reverting_later_saves() {
    let mut env = TestEnvironment::new();
    run_command_as_user(&env, "mkdir src; echo old | tee src/deleted src/saved");
    kill_during_command(&mut env, "rm src/deleted");
    env.write_file("src/saved", "mine\n");
    let before = snapshot_tree(&env);
    let plan = run_slash_commands(&env, &["/undo"]);
    assert_contains(&plan, "uncertain src/saved");
    assert_contains(&plan, "recover");
    assert_tree_eq(&env, &before, &plan);
    run_slash_commands(&env, &["/undo recover"]);
    assert_eq!([env.read_file("src/deleted"), env.read_file("src/saved")], ["old\n", "mine\n"]);
}

#[test]
fn undo_recovers_deleted_file_when_directory_changed_hours_after_crash() {
    let mut env = TestEnvironment::new();
    env.write_file("deleted", "old\n");
    kill_during_command(&mut env, "rm deleted");
    let database = rusqlite::Connection::open(env.home.join("state/checkpoints.db")).unwrap();
    database.execute("UPDATE baselines SET used = used - 3 * 3600000", []).unwrap();
    env.write_file("saved", "mine\n");
    run_slash_commands(&env, &["/undo recover"]);
    assert_eq!([env.read_file("deleted"), env.read_file("saved")], ["old\n", "mine\n"]);
}

#[test]
fn undo_after_crash_never_reverts_edits_of_running_session() {
    let mut env = TestEnvironment::new();
    let mut other_session = PipedRepl::start(&mut env, &["--edits"]);
    other_session.run_turn([TurnStep::from_reply(build_write_tool_call("earlier", ""))]);
    kill_during_command(&mut env, "touch made");
    let crashed_id = get_latest_session_id(&env);
    other_session.run_turn([TurnStep::from_reply(build_write_tool_call("later", ""))]);
    env.build_hame_command(&["--resume", &crashed_id, "--mode", "line"]).stdin("/undo overwrite\n").assert().success();
    assert_eq!(["made", "earlier", "later"].map(|path| env.has_path(path)), [false, true, true]);
}

#[test]
fn undo_after_crash_restores_git_state() {
    let mut env = create_repository();
    env.write_file("tracked", "mine\n");
    kill_during_command(&mut env, "git stash; git switch -c other");
    run_slash_commands(&env, &["/undo overwrite"]);
    assert_eq!(run_command_as_user(&env, "git branch; git stash list; cat tracked"), "* main\nmine\n");
}
