//! Undo and redo of the index, `HEAD`, local refs and the stash.

use super::*;

/// Prints `HEAD`, the refs, the stashes and the status, which shows the index and an unfinished operation.
const GIT_STATE_COMMAND: &str =
    "git for-each-ref refs/heads refs/tags; git stash list --format='%H %gs'; git ls-files -v --stage; git status";

/// Asserts that `/undo` and `/redo` reproduce the files and the git state around a turn that runs `command`.
#[track_caller]
fn assert_round_trip(env: &mut TestEnvironment, level: &str, command: &str) {
    let read_state = |env: &TestEnvironment| (run_command_as_user(env, GIT_STATE_COMMAND), snapshot_tree(env));
    let before = read_state(env);
    let (run, results) = env.run_scripted_turn(&[level], [build_bash_tool_call(&format!("{command}; echo status=$?"))]);
    run.success();
    assert!(results[0].contains("status=0") && !results[0].contains("sandbox blocked"), "{command}: {}", results[0]);
    let after = read_state(env);
    assert_ne!(before, after, "{command}");
    for (line, expected) in [("/undo", &before), ("/redo", &after), ("/undo", &before)] {
        let output = run_slash_commands(env, &[line]);
        assert_eq!(read_state(env).0, expected.0, "{command}\n{output}");
        assert_tree_eq(env, &expected.1, &output);
    }
}

/// Creates a repository with the branch `other`, two stashes, and staged, unstaged, intent-to-add and untracked files.
fn create_busy_repository() -> TestEnvironment {
    let env = create_repository();
    run_command_as_user(
        &env,
        "echo 0 | tee a b c; git add .; git commit -qm more
         git switch -qc other; echo other > c; git commit -qam other; git switch -q main
         for n in 1 2; do echo $n > b; git stash -qm \"it's $n\"; done; git gc -q
         echo staged > tracked; git add tracked; echo unstaged > tracked; echo new > untracked",
    );
    env
}

#[test]
#[cfg(target_os = "linux")]
fn local_git_commands_run_unasked_and_are_undone() {
    let mut env = create_busy_repository();
    for command in [
        "git add -A",
        "git add -N untracked",
        "git mv a moved",
        "git rm -q b",
        "git restore --staged --worktree tracked",
        "git stash -u",
        "git stash pop && git restore b && git stash pop",
        "git switch other",
        "git switch -c feature/new",
        "git checkout --detach other",
        "git checkout other -- c",
    ] {
        assert_round_trip(&mut env, "--auto", command);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn local_git_commands_run_unasked_in_linked_worktree() {
    let mut env = create_repository();
    run_command_as_user(&env, "git worktree add -q ../tree; echo two > ../tree/tracked");
    env.project = env.root.join("tree");
    assert_round_trip(&mut env, "--auto", "git add . && git stash && git switch -c new");
}

#[test]
#[cfg(target_os = "linux")]
fn commits_remotes_and_destructive_git_commands_still_ask() {
    let mut env = create_busy_repository();
    run_command_as_user(&env, "git update-ref refs/remotes/origin/topic HEAD; git init -q nested");
    for command in [
        "git commit -m x",
        "git push",
        "git gc",
        "git stash drop",
        "git switch -C other",
        "git checkout -qB other",
        "git switch topic",
        "git -C nested add .",
    ] {
        let (run, _) = env.run_scripted_turn(&["--auto"], [build_bash_tool_call(command)]);
        run.assert_stderr_contains("--allow");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn auto_sandbox_blocks_irreversible_git_commands_in_script() {
    let mut env = create_busy_repository();
    let state_command = "git for-each-ref; git reflog main; git fsck --no-dangling";
    let before = run_command_as_user(&env, state_command);
    for command in [
        "git commit -qm x",
        "git update-ref refs/heads/main other",
        "git update-ref refs/remotes/origin/x HEAD",
        "git reflog expire --expire=now --all",
        "git repack -adf",
        "git tag v1",
        "echo x > .git/HEAD",
    ] {
        env.write_file("script", command);
        let (_, results) = env.run_scripted_turn(&["--auto"], [build_bash_tool_call("sh script")]);
        assert_contains(&results[0], "The sandbox blocked changing .git/");
        assert_eq!(run_command_as_user(&env, state_command), before, "{command}");
    }
}

#[test]
fn approved_git_commands_are_undone() {
    let mut env = create_busy_repository();
    run_command_as_user(&env, "git add -N untracked; git update-index --skip-worktree a");
    for command in [
        "git commit -qam two && git tag v1 && git branch -D other && git switch -qc 'a$b'",
        "git reset -q --hard HEAD~",
        "git stash drop 'stash@{1}'",
        "git stash clear",
        "echo x > c && git commit -qam x && ! git merge other",
        "echo x > c && git commit -qam x && ! git rebase other",
    ] {
        assert_round_trip(&mut env, "--yolo", command);
    }
}

#[test]
fn undo_restores_reftable_repository() {
    let mut env = create_repository();
    let init_command = "rm -rf .git; git init -q -b main --ref-format=reftable";
    // Git supports reftable from version 2.45.
    if env.build_command("sh").args(["-ec", init_command]).output().unwrap().status.success() {
        run_command_as_user(&env, "git add .; git commit -qm one; echo two > tracked");
        assert_round_trip(&mut env, "--yolo", "git stash && git switch -c new && git commit --allow-empty -m x");
    }
}

/// Runs a turn that changes `tracked` and commits it, and returns the commit's ID.
fn run_commit_turn(env: &mut TestEnvironment) -> String {
    run_commands_in_turn(env, &["echo two > tracked; git commit -qam two"]);
    run_command_as_user(env, "git rev-parse HEAD")
}

#[test]
fn reflog_retains_undone_commit() {
    let mut env = create_repository();
    let commit_id = run_commit_turn(&mut env);
    assert_contains(
        &run_slash_commands(&env, &["/undo"]),
        &format!("restored git branch main (was {})", &commit_id[..10]),
    );
    assert_eq!(run_command_as_user(&env, "git rev-parse 'main@{1}'"), commit_id);
}

#[test]
fn undo_never_drops_pushed_commit() {
    let mut env = create_repository();
    run_command_as_user(&env, "git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main");
    let commit_id = run_commit_turn(&mut env);
    assert_contains(&run_slash_commands(&env, &["/undo", "/redo"]), "restored git branch main");
    run_command_as_user(&env, "git push -q origin main");
    assert_contains(&run_slash_commands(&env, &["/undo", "/undo overwrite"]), "has been pushed");
    assert_eq!(run_command_as_user(&env, "git rev-parse HEAD"), commit_id);
}

#[test]
fn undo_never_drops_later_commit_of_user() {
    let mut env = create_repository();
    run_commit_turn(&mut env);
    run_command_as_user(&env, "git commit -q --allow-empty -m mine");
    assert_contains(&run_slash_commands(&env, &["/undo", "/undo overwrite"]), "git branch main has changed since");
    assert_eq!(run_command_as_user(&env, "git log --format=%s"), "mine\ntwo\nstart\n");
}

#[test]
fn undo_preserves_what_user_staged_and_stashed_since() {
    let mut env = create_repository();
    env.write_file("tracked", "two\n");
    run_commands_in_turn(&mut env, &["git stash -m model; touch made; git add made"]);
    run_command_as_user(&env, "touch stashed; git stash -qum mine -- stashed; touch staged; git add staged");
    let output = run_slash_commands(&env, &["/undo"]);
    let state = run_command_as_user(&env, "git status --short; git stash list --format=%gs");
    assert_eq!(state, "A  staged\n M tracked\nOn main: mine\n", "{output}");
}

#[test]
fn undo_does_not_attribute_concurrent_commits_to_turn() {
    for flag in ["--yolo", "--no-sandbox"] {
        let mut env = create_repository();
        env.write_settings(&serde_json::json!({"level": "yolo"}));
        run_command_as_user(&env, "git worktree add -q ../tree");
        let commit = "git commit -q --allow-empty -m mine";
        run_with_concurrent_user_command(&mut env, flag, PAUSE_COMMAND, &format!("{commit}; (cd ../tree; {commit})"));
        let before = run_command_as_user(&env, GIT_STATE_COMMAND);
        let output = run_slash_commands(&env, &["/undo"]);
        let is_supervised = flag == "--yolo" && cfg!(target_os = "linux");
        assert_contains(&output, if is_supervised { "Undid 1 turn." } else { "uncertain git branch main:" });
        assert_not_contains(&output, "branch tree");
        assert_eq!(run_command_as_user(&env, GIT_STATE_COMMAND), before);
    }
}

#[test]
fn undo_after_branch_switch_retains_turn_until_user_switches_back() {
    let mut env = create_repository();
    run_command_as_user(&env, "git switch -qc feature");
    env.run_scripted_turn(&["--edits"], [build_write_tool_call("made", "new\n")]).0.success();
    run_command_as_user(&env, "git add .; git commit -qm mine; git switch -q main");
    let output = run_slash_commands(&env, &["/undo"]);
    assert_contains(&output, "made on feature, but main is checked out");
    assert_not_contains(&output, "Undid");
    run_command_as_user(&env, "git switch -q feature");
    assert_contains(&run_slash_commands(&env, &["/undo"]), "removed made");
}

#[test]
fn undo_reverts_changes_carried_to_new_branch() {
    let mut env = create_repository();
    run_commands_in_turn(&mut env, &["echo two > tracked"]);
    run_command_as_user(&env, "git switch -qc feature");
    assert_contains(&run_slash_commands(&env, &["/undo"]), "restored tracked");
}

#[test]
fn undo_blocks_index_whose_object_was_pruned() {
    let mut env = create_repository();
    run_command_as_user(&env, "echo staged > tracked; git add tracked");
    run_commands_in_turn(&mut env, &["git reset -q && git prune --expire=now"]);
    assert_contains(&run_slash_commands(&env, &["/undo"]), "has been pruned");
}

#[test]
fn stored_index_survives_garbage_collection_of_checkpoints() {
    let mut env = create_repository();
    run_commands_in_turn(&mut env, &["touch other"]);
    let other_session_id = get_latest_session_id(&env);
    run_commands_in_turn(&mut env, &["git add other"]);
    env.run_hame(&["sessions", "delete", &other_session_id]).success();
    assert_contains(&run_slash_commands(&env, &["/undo"]), "restored git index");
}

#[test]
fn keep_retains_stash_that_holds_skipped_file() {
    let mut env = create_repository();
    env.write_file("tracked", "uncommitted\n");
    run_commands_in_turn(&mut env, &["git stash"]);
    env.write_file("tracked", "later\n");
    assert_contains(&run_slash_commands(&env, &["/undo keep"]), "cannot undo the new git stash");
    assert_eq!(run_command_as_user(&env, "git show stash:tracked; cat tracked"), "uncommitted\nlater\n");
}

#[test]
fn undo_in_copy_of_workspace_leaves_original_repository_unchanged() {
    let mut env = create_repository();
    run_commit_turn(&mut env);
    run_command_as_user(&env, "cp -RP . ../copy");
    let resume_arguments = ["--resume", &get_latest_session_id(&env), "--mode", "line"];
    env.build_hame_command(&resume_arguments).current_dir(env.root.join("copy")).stdin("/undo\n").assert().success();
    let state_command = "git log --format=%s; git status --short; cat tracked";
    assert_eq!(run_command_as_user(&env, state_command), "two\nstart\ntwo\n");
    assert_eq!(run_command_as_user(&env, &format!("cd ../copy; {state_command}")), "start\none\n");
}

#[test]
fn undo_reports_git_changes_of_deleted_repository() {
    let mut env = create_repository();
    run_commit_turn(&mut env);
    run_command_as_user(&env, "rm -rf .git");
    assert_contains(&run_slash_commands(&env, &["/undo"]), "cannot undo the changes to the git state");
}
