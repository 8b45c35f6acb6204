//! What the auto sandbox permits in the temporary and cache directories, which no checkpoint covers.

use super::*;

fn create_env_with_existing_files() -> TestEnvironment {
    let env = create_sandbox_env();
    for path in ["../tmp/notes", "../tmp/work/draft", "../home/.cache/browser/profile", "../home/.cache/pip/wheel"] {
        env.write_file(path, "mine\n");
    }
    env
}

#[test]
fn auto_sandbox_protects_existing_temporary_and_cache_files() {
    let mut env = create_env_with_existing_files();
    let commands = [
        "rm -rf $TMPDIR/* ~/.cache/*",
        "echo changed > $TMPDIR/notes",
        "mv $TMPDIR/notes .",
        "mv $TMPDIR/work $TMPDIR/other",
        "echo new > $TMPDIR/new; mv -f $TMPDIR/new $TMPDIR/notes",
        "ln $TMPDIR/notes $TMPDIR/link; echo changed > $TMPDIR/link; truncate -s 0 $TMPDIR/notes",
    ];
    for result in run_commands(&mut env, &["--auto"], &commands) {
        assert_contains(&result, "which this session did not create");
    }
    for path in ["../tmp/notes", "../tmp/work/draft", "../home/.cache/browser/profile"] {
        assert_eq!(env.read_file(path), "mine\n");
    }
}

#[test]
fn auto_sandbox_permits_own_files_and_tool_caches() {
    let mut env = create_env_with_existing_files();
    env.write_file("../tmp/tool.lock", "");
    let commands = [
        "set -e; mkdir -p $TMPDIR/work/a/b ~/.cache/tool; echo 1 | tee $TMPDIR/own $TMPDIR/work/a/b/c ~/.cache/tool/x; echo ok",
        "set -e; sed -i s/1/2/ $TMPDIR/own; chmod 600 $TMPDIR/own; mv $TMPDIR/work/a $TMPDIR/moved; : > $TMPDIR/tool.lock; echo ok",
        "set -e; rm -r $TMPDIR/own $TMPDIR/moved ~/.cache/tool ~/.cache/pip/wheel; echo ok",
    ];
    let results = run_commands(&mut env, &["--auto"], &commands);
    assert_eq!(
        results.iter().map(|result| result.lines().last().unwrap()).collect::<Vec<_>>(),
        ["ok"; 3],
        "{results:?}"
    );
}

#[test]
fn resumed_session_owns_its_temporary_files() {
    let mut env = create_sandbox_env();
    let calls = [build_write_tool_call("../tmp/written", "text"), build_bash_tool_call("echo text > $TMPDIR/created")];
    env.run_scripted_turn(&["--auto"], calls).0.success();
    env.run_scripted_turn(&["--auto", "-c"], [build_bash_tool_call("rm ../tmp/written ../tmp/created")]).0.success();
    assert!(!env.has_path("../tmp/written") && !env.has_path("../tmp/created"));
}

#[test]
fn new_session_does_not_own_earlier_temporary_files() {
    let mut env = create_sandbox_env();
    run_command(&mut env, "--auto", "echo text > $TMPDIR/created");
    assert_contains(&run_command(&mut env, "--auto", "rm $TMPDIR/created"), "which this session did not create");
}

#[test]
fn undo_moves_files_back_to_temporary_directory() {
    let mut env = create_env_with_existing_files();
    run_command(
        &mut env,
        "--yolo",
        "mv $TMPDIR/notes $TMPDIR/work .; sleep 0.02; echo new > $TMPDIR/own; mv $TMPDIR/own .",
    );
    env.build_hame_command(&["-c", "--mode", "line"]).stdin("/undo\n").assert().success();
    assert_eq!(run_command_as_user(&env, "ls; cd ../tmp; grep -r . | sort"), "notes:mine\nwork/draft:mine\n");
}

#[test]
fn auto_sandbox_keeps_nested_repository_in_workspace() {
    let mut env = create_sandbox_env();
    run_command_as_user(&env, "git init -q vendor/library");
    assert_contains(&run_command(&mut env, "--auto", "mv vendor $TMPDIR"), "The sandbox blocked changing vendor");
    assert!(env.has_path("vendor/library/.git/HEAD"));
}
