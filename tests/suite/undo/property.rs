//! Applies random commands, edits, user saves, undos and redos to a random tree, and compares the tree with reference
//! snapshots. `HAME_TEST_TREES=200` runs more iterations, and `HAME_TEST_SEED` sets the seed.

use fastrand::Rng;

use super::*;

const ACTIONS_PER_TREE: usize = 40;

/// A snapshot of the project, and the number of user saves made before the snapshot.
struct ReferenceState {
    tree: FileTree,
    save_count: usize,
}

/// The files that the user saved, oldest first.
type SaveLog = Arc<Mutex<Vec<(PathBuf, TreeEntry)>>>;

/// Returns a random path from a small set of names, so that the same path is reused as a file, a directory and a
/// symlink.
fn generate_path(rng: &mut Rng) -> String {
    let names = ["a", "b", "c", ".d", "e f"];
    (0..rng.usize(1..=3)).map(|_| names[rng.usize(..names.len())]).collect::<Vec<_>>().join("/")
}

/// Returns the path of a file that both the user and the model modify.
fn generate_shared_path(rng: &mut Rng) -> String {
    format!("shared{}", rng.u8(..3))
}

fn generate_command(rng: &mut Rng) -> String {
    let [path, other_path] = [generate_path(rng), generate_path(rng)].map(|path| format!("'./{path}'"));
    let shared = generate_shared_path(rng);
    let number = rng.u32(..);
    let create_parent = format!("mkdir -p \"$(dirname {path})\"");
    match rng.u8(..19) {
        0 | 1 => format!("{create_parent}; echo {number} > {path}"),
        2 => format!("echo {number} >> {path}"),
        3 => format!("{create_parent}; seq {number} {} > {path}", u64::from(number) + 9000),
        4 => format!("rm -rf {path}"),
        5 | 6 => format!("mv {path} {other_path}"),
        7 => format!("cp -RP {path} ../tmp/{number} && mv ../tmp/{number} {other_path}"),
        8 => format!("mkdir -p {path}"),
        9 => format!("chmod {} {path}", ["700", "755", "775"][rng.usize(..3)]),
        10 => format!("{create_parent}; ln -s {} {path}", ["a", "b/c", "nowhere"][rng.usize(..3)]),
        11 => format!("test -f {path} && ln {path} {other_path}"),
        12 => format!("rm -rf {path}; mkdir -p {path}; printf '\\0\\377{number}' > {path}/a"),
        13 => format!("rm -rf {path}; : > {path}"),
        // Change the content without changing the size or mtime.
        14 => format!(
            "test -s {path} && touch -r {path} ../tmp/t && printf {} 1<> {path} && touch -r ../tmp/t {path}",
            number % 10
        ),
        15 => format!("echo {number} >> {shared}"),
        16 => format!("rm -f {shared}"),
        17 => format!("mv {shared} {path}"),
        _ => format!(
            "find . -name .git -prune -o -name pad -prune -o -type f -exec sed -i.old s/1/{number}/ {{}} +; find . -name '*.old' -delete"
        ),
    }
}

fn generate_user_save_action(rng: &mut Rng, env: &TestEnvironment, saves: &SaveLog) -> Box<dyn FnOnce() + Send> {
    let name = PathBuf::from(generate_shared_path(rng));
    let content = format!("saved {}\n", rng.u64(..));
    let path = env.project.join(&name);
    let temporary_path = env.root.join("draft");
    let saves = saves.clone();
    Box::new(move || {
        fs::write(&temporary_path, content).unwrap();
        fs::rename(temporary_path, &path).unwrap();
        saves.lock().unwrap().push((name, read_tree_entry(&path)));
    })
}

fn generate_turn(rng: &mut Rng, env: &TestEnvironment, saves: &SaveLog, action_log: &mut String) -> Vec<TurnStep> {
    let mut steps = Vec::new();
    for _ in 0..rng.usize(1..6) {
        let reply = match rng.u8(..10) {
            0 => {
                *action_log += "  save\n";
                steps.push(TurnStep::User(generate_user_save_action(rng, env, saves)));
                continue;
            }
            1 => build_write_tool_call(&generate_path(rng), &format!("written {}\n", rng.u32(..))),
            2 => {
                let path = if rng.bool() { generate_path(rng) } else { generate_shared_path(rng) };
                let new_string = format!(" {}\n", rng.u32(..));
                call_tool(
                    "edit",
                    serde_json::json!({"path": path, "old_string": "\n", "new_string": new_string, "replace_all": true}),
                )
            }
            _ => build_bash_tool_call(&format!("{}; {}; true", generate_command(rng), generate_command(rng))),
        };
        *action_log += &format!("  {:?}\n", reply.calls[0]);
        steps.push(TurnStep::from_reply(reply));
    }
    steps
}

fn check_random_tree(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut env = TestEnvironment::new();
    if seed.is_multiple_of(2) {
        create_padding_files(&env);
    }
    let setup_commands: Vec<_> = (0..40).map(|_| generate_command(&mut rng)).collect();
    env.build_command("sh").args(["-c", &setup_commands.join("\n")]).output().unwrap();
    let saves = SaveLog::default();
    let capture_state =
        |env: &TestEnvironment| ReferenceState { tree: snapshot_tree(env), save_count: saves.lock().unwrap().len() };
    // Both undo and redo must preserve user saves made after the snapshot.
    let build_expected_tree = |state: ReferenceState| {
        let later_saves = saves.lock().unwrap()[state.save_count..].to_vec();
        state.tree.into_iter().chain(later_saves).collect::<FileTree>()
    };
    let mut action_log = format!("HAME_TEST_SEED={seed} HAME_TEST_TREES=1\n");
    // In the sandbox, a change is attributed to a command only if the supervisor observed the change.
    let flags = if seed % 4 < 2 && cfg!(target_os = "linux") { &["--yolo"] } else { UNRESTRICTED_FLAGS };
    let mut repl = PipedRepl::start(&mut env, flags);
    let mut before_turns = Vec::new();
    let mut before_undos = Vec::new();
    for _ in 0..ACTIONS_PER_TREE {
        match rng.u8(..12) {
            0..4 if !before_turns.is_empty() => {
                let count = rng.usize(1..=before_turns.len().min(3));
                let mut undone = before_turns.split_off(before_turns.len() - count);
                let before = capture_state(&env);
                action_log += &repl.submit_line(&format!("/undo {count} keep"), "/redo reverses");
                let ReferenceState { tree, save_count: saves } = &mut undone[0];
                assert_tree_eq(
                    &env,
                    &build_expected_tree(ReferenceState { tree: tree.clone(), save_count: *saves }),
                    &action_log,
                );
                before_undos.push((before, undone));
            }
            4..7 if let Some((before, undone)) = before_undos.pop() => {
                action_log += &repl.submit_line("/redo keep", "Redid");
                assert_tree_eq(&env, &build_expected_tree(before), &action_log);
                before_turns.extend(undone);
            }
            7 => {
                action_log += "save\n";
                generate_user_save_action(&mut rng, &env, &saves)();
            }
            8 if repl.turn_count > 0 => {
                action_log += "restart\n";
                drop(repl);
                repl = PipedRepl::start(&mut env, &[flags, &["-c"]].concat());
                repl.turn_count = action_log.len();
            }
            _ => {
                action_log += "turn\n";
                before_undos.clear();
                before_turns.push(capture_state(&env));
                repl.run_turn(generate_turn(&mut rng, &env, &saves, &mut action_log));
            }
        }
    }
    assert!(action_log.contains("/redo reverses"), "no undo was checked:\n{action_log}");
}

#[test]
fn undo_and_redo_match_reference_snapshots() {
    let first_seed = read_env_override("HAME_TEST_SEED", 1);
    for seed in first_seed..first_seed + read_env_override("HAME_TEST_TREES", 6) {
        check_random_tree(seed);
    }
}
