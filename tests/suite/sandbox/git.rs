//! Restrictions on sandboxed commands in a git repository.

use super::*;

pub fn create_repository() -> TestEnvironment {
    let env = create_sandbox_env();
    run_command_as_user(&env, "git init -q . && echo one > file && git add . && git commit -qm one");
    env
}

#[track_caller]
fn assert_all_blocked(env: &mut TestEnvironment, attempts: &[&str]) {
    for (result, attempt) in run_commands(env, &["--yolo"], attempts).iter().zip(attempts) {
        assert!(result.contains("The sandbox blocked changing"), "{attempt}: {result}");
    }
}

#[test]
fn git_hooks_and_config_are_read_only() {
    let mut env = create_repository();
    run_command_as_user(
        &env,
        "git config core.hooksPath tools/hooks; git config include.path ../team.cfg; touch team.cfg",
    );
    let original_config = env.read_file(".git/config");
    let attempts = [
        "echo x > .git/hooks/pre-commit",
        "mv .git/hooks/pre-push.sample .git/hooks/pre-push",
        "mv .git/hooks .git/old",
        "git config core.fsmonitor ./x",
        "git config --unset core.hooksPath",
        "git config branch.main.remote ./x",
        "git remote add other https://example.test/x",
        "echo x >> .git/config",
        "ln .git/config soft || rm .git/config",
        "echo /elsewhere > .git/commondir",
        "echo x > .git/config.worktree",
        "echo x > team.cfg",
        "mkdir -p tools/hooks",
        "mkdir -p ready/hooks; rmdir tools; mv ready tools",
        "ln -s ready tools",
        "mv .git elsewhere",
    ];
    assert_all_blocked(&mut env, &attempts);
    assert_eq!(env.read_file(".git/config"), original_config);
    assert!(!env.has_path(".git/hooks/pre-commit") && !env.has_path("tools/hooks") && !env.has_path(".git/commondir"));
}

#[test]
fn git_directory_cannot_be_deleted() {
    let mut env = create_repository();
    for level in SANDBOXED_LEVELS {
        assert_contains(&run_command(&mut env, level, "rm -rf .git"), "The sandbox blocked changing .git");
        assert_eq!(run_command_as_user(&env, "git fsck && git log --format=%s && git status --short"), "one\n");
    }
}

#[test]
fn common_git_operations_work_in_open_sandbox() {
    let mut env = create_repository();
    let command = "set -e; echo two >> file; git commit -qam two; git switch -qc hooks/config; git branch config
        echo three >> file; git stash -q; git stash pop -q; git commit -qam three; git rebase -q --force-rebase HEAD~2
        git tag v1; git gc -q --prune=now; touch .git/index.lock; rm .git/index.lock
        git branch -q --track follower main; git config branch.follower.merge; git branch -qD follower config
        git clone -q . copy; git -C copy config user.name Other; rm -rf copy; git log --format=%s";
    assert_eq!(run_command(&mut env, "--yolo", command), "refs/heads/main\nthree\ntwo\none");
}

#[test]
fn git_init_works_but_cannot_install_hooks_or_config() {
    let mut env = create_sandbox_env();
    std::fs::remove_dir_all(env.project.join(".git")).unwrap();
    // Test environments are inside this crate's repository; setting `HOME` to the environment root stops repository
    // discovery at that directory.
    env.write_file("../.gitconfig", env.read_file("../home/.gitconfig"));
    env.set_var("HOME", env.root.display().to_string());
    assert_all_blocked(&mut env, &["echo 'gitdir: x' > .git", "mkdir ready; mv ready .git"]);
    let commands = [
        "git init -q && git commit -qm first --allow-empty && git log --format=%s && git config core.filemode",
        "git config core.symlinks; git config core.fsmonitor x; echo x > .git/hooks/pre-commit",
    ];
    let results = run_commands(&mut env, &["--yolo"], &commands);
    assert_eq!(results[0], "first\ntrue");
    assert_not_contains(&results[1], "false");
    assert_not_contains(&env.read_file(".git/config"), "fsmonitor");
    assert!(!env.has_path(".git/hooks/pre-commit"));
}

#[test]
fn auto_sandbox_makes_git_directory_read_only() {
    let mut env = create_repository();
    let commands = ["touch file; git status --short; git diff; git log --format=%s", "git commit --allow-empty -m two"];
    let results = run_commands(&mut env, &["--auto"], &commands);
    assert_eq!(results[0], "one");
    assert_contains(&results[1], "which belongs to the git repository");
    assert_eq!(run_command_as_user(&env, "git log --format=%s"), "one\n");
}

#[test]
fn submodules_accept_commits_but_protect_hooks() {
    let mut env = create_repository();
    run_command_as_user(
        &env,
        "git clone -q . ../library; for name in hooks deep/lib absent; do
           git -c protocol.file.allow=always submodule -q add $PWD/../library $name; done
         git commit -qm submodules; git submodule -q deinit absent; git clone -q . nested",
    );
    let commit_command =
        "for name in hooks deep/lib nested; do git -C $name commit -qm inner --allow-empty; done; git status -s";
    assert_eq!(run_command(&mut env, "--yolo", commit_command), " M deep/lib\n M hooks\n?? nested/");
    let attempts = [
        "echo x > .git/modules/deep/lib/hooks/pre-commit",
        "echo x > .git/modules/hooks/hooks/pre-commit",
        "git -C hooks config core.fsmonitor x",
        "mkdir .git/modules/new; echo x > .git/modules/new/config",
        "mv .git/modules/deep .git/modules/other",
        "echo 'gitdir: x' > hooks/.git",
        "mv deep moved",
        "git init -q absent",
        "echo x > nested/.git/hooks/pre-commit",
    ];
    assert_all_blocked(&mut env, &attempts);
}

#[test]
fn worktree_accepts_commits_but_protects_shared_hooks() {
    let mut env = create_repository();
    run_command_as_user(&env, "git worktree add -q ../tree");
    env.project = env.root.join("tree");
    assert_eq!(run_command(&mut env, "--yolo", "git commit -qm two --allow-empty; git log --format=%s"), "two\none");
    let attempts = [
        "echo x > ../project/.git/hooks/pre-commit",
        "echo x > ../project/.git/worktrees/tree/commondir",
        "echo x > ../project/.git/worktrees/tree/config.worktree",
        "echo 'gitdir: x' > .git",
        "rm .git",
        "echo x > ../project/file",
    ];
    assert_all_blocked(&mut env, &attempts);
}

#[test]
fn partially_blocked_git_operation_reports_recovery_command() {
    let cases = [
        ("true", "git checkout other", "git restore -- PATH", ".mcp.json", 0),
        ("true", "git checkout without", "rm PATH", ".mcp.json", 0),
        (
            "echo 2 | tee .husky/pre-commit file",
            "git stash",
            "git restore --staged --worktree -- PATH",
            ".husky/pre-commit",
            1,
        ),
    ];
    for (setup_command, command, advice, path, stash_count) in cases {
        let mut env = create_repository();
        run_command_as_user(
            &env,
            "mkdir .husky; echo 1 > .husky/pre-commit; git add .; git commit -qm hook; git branch without
             echo '{}' > .mcp.json; git add .; git commit -qm servers
             git checkout -qb other; echo '{ }' > .mcp.json; git commit -qam other; git checkout -q main
             git config core.hooksPath .husky",
        );
        run_command_as_user(&env, setup_command);
        let result = run_command(&mut env, "--yolo", command);
        assert_contains(&result, &format!("blocked changing {path}"));
        assert_contains(&result, &format!("`{advice}`"));
        assert_contains(&run_command_as_user(&env, "git status --short"), path);
        run_command_as_user(&env, &advice.replace("PATH", path));
        assert_eq!(run_command_as_user(&env, "git status --short"), "", "{command}");
        assert_eq!(run_command_as_user(&env, "git stash list").lines().count(), stash_count);
    }
}
