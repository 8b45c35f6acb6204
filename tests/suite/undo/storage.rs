//! Checkpoint storage size, space reclamation, and compatibility with earlier store formats.

use serde_json::json;

use super::*;

/// Returns `length` incompressible bytes generated from `seed`.
fn generate_random_bytes(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn list_state_files(env: &TestEnvironment) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(env.home.join("state")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file() && !path.ends_with("reserve"))
}

fn sum_stored_bytes(env: &TestEnvironment) -> u64 {
    list_state_files(env).map(|path| path.metadata().unwrap().len()).sum()
}

fn is_text_stored(env: &TestEnvironment, text: &str) -> bool {
    list_state_files(env).any(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text))
}

#[test]
fn large_file_edit_stores_only_changed_chunks() {
    const EDIT_COUNT: usize = 40;
    let mut env = TestEnvironment::new();
    let mut rng = create_seeded_rng();
    let text: String = (0..50_000).map(|n| format!("line {n}: {:x}\n", rng.u128(..))).collect();
    env.write_file("large", &text);
    env.run_scripted_turn(
        &["--edits"],
        (0..EDIT_COUNT).map(|n| build_edit_tool_call("large", &format!("line {}:", n * 1201), "a longer word:")),
    )
    .0
    .success();
    assert_eq!(env.read_file("large").matches("a longer word:").count(), EDIT_COUNT);
    run_slash_commands(&env, &["/fork"]);
    let added_bytes = sum_stored_bytes(&env) - text.len() as u64;
    assert!(added_bytes < 2 << 20, "{EDIT_COUNT} edits took {added_bytes} bytes");
    run_slash_commands(&env, &["/undo"]);
    assert!(env.read_file("large") == text);
}

#[test]
fn appended_log_is_restored_with_all_appended_lines() {
    let mut env = TestEnvironment::new();
    env.write_file("server.log", generate_random_bytes(300 << 10, 1));
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    for n in 0..3 {
        repl.run_commands(&["touch other"]);
        run_command_as_user(&env, &format!("echo line {n} >> server.log"));
    }
    let original = snapshot_tree(&env);
    repl.run_commands(&["rm server.log"]);
    let output = repl.undo_turn();
    assert_tree_eq(&env, &original, &output);
}

#[test]
fn grown_file_is_restored_with_its_in_place_change() {
    let mut env = TestEnvironment::new();
    env.write_file("data", generate_random_bytes(300 << 10, 1));
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    repl.run_commands(&["echo first >> data", "echo second >> data"]);
    run_command_as_user(&env, "echo changed | dd of=data bs=1 seek=100000 conv=notrunc; echo third >> data");
    let original = snapshot_tree(&env);
    repl.run_commands(&["rm data"]);
    let output = repl.undo_turn();
    assert_tree_eq(&env, &original, &output);
}

#[test]
fn session_deletion_erases_the_baseline_of_a_session_with_an_added_directory() {
    let mut env = TestEnvironment::new();
    env.write_file(".env", "A=Zq7-value");
    // This directory sorts before the project, and so is the baseline's first root.
    env.write_file("../added/file", "");
    env.run_scripted_turn(&["--yolo", "--add-dir", "../added"], [build_bash_tool_call("touch a")]);
    assert!(is_text_stored(&env, "Zq7-value"));
    env.run_hame(&["sessions", "delete", &get_latest_session_id(&env)]).success();
    assert!(!is_text_stored(&env, "Zq7-value"));
}

#[test]
fn session_deletion_erases_data_and_reclaims_space() {
    let mut env = TestEnvironment::new();
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_write_tool_call("kept", "first-session")]);
    let other_session_id = get_latest_session_id(&env);
    let initial_bytes = sum_stored_bytes(&env);
    env.write_file("data", generate_random_bytes(3 << 20, 1));
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    repl.run_commands(&["echo Zq7-written > file", "echo other > file; rm data", "seq 100000"]);
    repl.undo_turn();
    drop(repl);
    env.start_repl("line", &["-c"])
        .send_keys("!true Zq8-typed\r")
        .wait_for_text("Zq8-typed")
        .send_keys("/quit\r")
        .wait_for_exit();
    assert!(is_text_stored(&env, "Zq7-written") && is_text_stored(&env, "!true Zq8-typed"));
    assert_eq!(run_command_as_user(&env, "ls ../tmp | grep -c log"), "1\n");

    env.run_hame(&["sessions", "delete", &get_latest_session_id(&env)]).success();
    assert!(!is_text_stored(&env, "Zq7") && !is_text_stored(&env, "Zq8"));
    assert!(sum_stored_bytes(&env) <= initial_bytes);
    assert_eq!(run_command_as_user(&env, "ls ../tmp"), "");
    assert_eq!(get_latest_session_id(&env), other_session_id);
    run_slash_commands(&env, &["/undo", "/redo"]);
    assert_eq!(env.read_file("kept"), "first-session");
}

#[test]
fn no_save_supports_undo_and_leaves_no_files() {
    let mut env = TestEnvironment::new();
    env.write_file("data", generate_random_bytes(6 << 20, 1));
    let original = snapshot_tree(&env);
    let mut repl = PipedRepl::start(&mut env, &[UNRESTRICTED_FLAGS, &["--no-save"]].concat());
    repl.run_commands(&["rm data; seq 100000"]);
    assert!(!env.has_path("data"));
    assert_eq!(run_command_as_user(&env, "ls ../tmp | grep -c log"), "1\n");
    let output = repl.undo_turn();
    assert_tree_eq(&env, &original, &output);
    drop(repl);
    assert_eq!(run_command_as_user(&env, "find ../tmp ../home -type f"), "");
}

#[test]
fn checkpoint_budget_evicts_old_checkpoints_but_retains_messages() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"session": {"checkpointBudgetMiB": 4}}));
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    for n in 0..8 {
        env.write_file("../next", generate_random_bytes(1 << 20, n));
        repl.run_commands(&["cp ../next data"]);
    }
    repl.undo_turn();
    assert!(fs::read(env.project.join("data")).unwrap() == generate_random_bytes(1 << 20, 6));
    assert_contains(&repl.submit_line("/undo 7", "evicted under session.checkpointBudgetMiB"), PLAN_HEADING);
    repl.submit_line("/undo 7 keep", "/redo reverses");
    repl.submit_line("/redo", "Redid 7 turns");
    drop(repl);
    assert!(sum_stored_bytes(&env) < 6 << 20);
    assert_contains(&env.run_hame(&["sessions", "show", &get_latest_session_id(&env)]).get_stdout(), "request 1");
}

/// Requires unprivileged user namespaces, to mount a small tmpfs.
#[test]
#[ignore]
#[cfg(target_os = "linux")]
fn session_deletion_works_on_full_disk() {
    let (env, _server) = TestEnvironment::with_model([build_bash_tool_call("rm data"), build_text_reply("done")]);
    env.write_file("data", generate_random_bytes(8 << 20, 1));
    let script = r#"
        mkdir -p "$HAME_STATE_DIR"; mount -t tmpfs -o size=24m none "$HAME_STATE_DIR"
        head -c 90000 /dev/urandom | base64 | "$0" -p go --yolo --no-sandbox
        id=$("$0" sessions | cut -d ' ' -f 1)
        cat /dev/zero > "$HAME_STATE_DIR/filler" || true
        "$0" sessions delete "$id"
        "$0" sessions
        df -k --output=avail "$HAME_STATE_DIR" | tail -n 1"#;
    let output = env.build_command("unshare").args(["-rm", "sh", "-ec", script, HAME_BINARY]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let free_kib: u64 = String::from_utf8_lossy(&output.stdout).lines().last().unwrap().trim().parse().unwrap();
    assert!(free_kib > 8000, "{free_kib}");
}

#[test]
fn format_1_edit_can_be_undone_and_redone() {
    let env = TestEnvironment::new();
    install_database_fixture(&env, "sessions.db", include_str!("../../../fixtures/store-1.sql"));
    env.write_file("a.txt", "new\n");
    assert_contains(&run_slash_commands(&env, &["/diff"]), "a.txt +1 -1");
    run_slash_commands(&env, &["/undo"]);
    assert_eq!(env.read_file("a.txt"), "old\n");
    run_slash_commands(&env, &["/redo"]);
    assert_eq!(env.read_file("a.txt"), "new\n");
}

/// The fixtures use store format 2 and must never be regenerated: every later version must open the fixtures without
/// data loss.
#[test]
fn format_2_session_can_be_redone_undone_and_deleted() {
    let env = TestEnvironment::new();
    install_database_fixture(&env, "sessions.db", include_str!("../../../fixtures/store-2.sql"));
    install_database_fixture(&env, "checkpoints.db", include_str!("../../../fixtures/checkpoints-1.sql"));
    env.write_file("a.txt", "new\n");
    assert_contains(&run_slash_commands(&env, &["/redo"]), "brought back second");
    assert_eq!(env.read_file("b.txt"), "undone\n");
    run_slash_commands(&env, &["/undo 2"]);
    let expected = [
        ("a.txt", TreeEntry::File { mode: 0o644, bytes: "old\n".into() }),
        ("long", TreeEntry::File { mode: 0o755, bytes: "line\n".repeat(10_000).into() }),
        ("link", TreeEntry::Link("a.txt".into())),
        ("empty", TreeEntry::Directory { mode: 0o755 }),
    ];
    assert_tree_eq(&env, &expected.map(|(name, entry)| (name.into(), entry)).into(), "");
    env.run_hame(&["sessions", "delete", &get_latest_session_id(&env)]).success();
}

/// Ignored by default because the test is slow in a debug build.
#[test]
#[ignore]
fn five_hundred_edits_of_large_file_use_under_20_mib() {
    let mut env = TestEnvironment::new();
    let mut rng = create_seeded_rng();
    let text: String = (0..48_000).map(|n| format!("line {n}: {:032x}\n", rng.u128(..))).collect();
    assert!(text.len() >= 2 << 20);
    env.write_file("large", &text);
    for turn in 0..10 {
        let edits =
            (0..50).map(|n| build_edit_tool_call("large", &format!("line {}:", (turn * 50 + n) * 95), "changed:"));
        env.run_scripted_turn(if turn == 0 { &["--edits"] } else { &["--edits", "-c"] }, edits).0.success();
    }
    assert_eq!(env.read_file("large").matches("changed:").count(), 500);
    let store_kib: u64 = run_command_as_user(&env, "du -sk ../home/state | cut -f 1").trim().parse().unwrap();
    println!("the state directory takes {store_kib} KiB");
    assert!(store_kib < 20 << 10, "{store_kib} KiB");
}
