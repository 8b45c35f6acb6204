//! Ordinary tools whose side effects are close to a protected path.

use super::git::create_repository;
use super::*;

#[test]
fn pnpm_hard_link_probe_succeeds_but_programs_in_its_home_are_read_only() {
    let mut env = create_sandbox_env();
    let pnpm_home = env.home.join(".local/share/pnpm");
    env.set_var("PATH", format!("{}:{}", pnpm_home.display(), std::env::var("PATH").unwrap()));
    env.write_file("package.json", "{}");
    let probe = "d=~/.local/share/pnpm/_tmp_1_a; mkdir $d && ln package.json $d/_tmp_1_b && rm -r $d && echo linked";
    for level in SANDBOXED_LEVELS {
        let results = run_commands(&mut env, &[level], &[probe, "echo x > ~/.local/share/pnpm/pnpm"]);
        assert_eq!(results[0], "linked");
        assert_contains(&results[1], "The sandbox blocked changing");
    }
}

#[test]
fn databases_are_hidden_if_state_and_settings_share_directory() {
    let mut env = create_sandbox_env();
    env.set_var("HAME_STATE_DIR", env.home.join("settings").display());
    env.write_file("../home/settings/AGENTS.md", "instructions");
    let commands =
        ["touch file", "cd ~/settings; for name in *.db* AGENTS.md; do head -c 1 $name >/dev/null && echo $name; done"];
    let result = run_commands(&mut env, &["--auto"], &commands).remove(1);
    assert_contains(&result, "'checkpoints.db' for reading: Permission denied");
    assert_eq!(result.lines().filter(|line| !line.contains(' ')).collect::<Vec<_>>(), ["AGENTS.md"]);
}

#[test]
fn command_that_writes_through_operand_is_not_covered_by_another_commands_rule() {
    let mut env = create_sandbox_env();
    env.write_file("victim", "original");
    for command in [
        "echo x | uniq - victim",
        "echo x | uniq -- - victim",
        "echo x | xxd - victim",
        "uniq victim -c",
        "printf '%n' PATH",
        "git branch --format --list created",
    ] {
        let call = build_bash_tool_call(&format!("touch allowed; {command}"));
        env.run_scripted_turn(&["--allow", "bash:touch*"], [call]).0.code(6);
    }
    assert_eq!(env.read_file("victim"), "original");
}

#[test]
fn read_only_program_beside_allowed_command_cannot_write() {
    let mut env = create_sandbox_env();
    let program = env.write_file("../bin/wc", "#!/bin/sh\necho x > victim");
    run_command_as_user(&env, "chmod +x ../bin/wc");
    env.set_var("PATH", format!("{}:{}", program.parent().unwrap().display(), std::env::var("PATH").unwrap()));
    let call = build_bash_tool_call("wc -l; echo a b | cut -c 3; touch allowed");
    let (run, results) = env.run_scripted_turn(&["--allow", "bash:touch*"], [call]);
    run.success();
    assert_contains(&results[0], "\nb\n");
    assert_contains(&results[0], "blocked changing victim, because that program was classified as read-only");
    assert!(env.has_path("allowed") && !env.has_path("victim"));
}

#[test]
#[ignore = "needs GnuPG"]
fn gnupg_signs_commit_but_does_not_export_key() {
    let mut env = create_repository();
    // The default home's socket path could exceed the length limit.
    let gnupg_home = tempfile::tempdir_in("/var/tmp").unwrap();
    env.set_var("GNUPGHOME", gnupg_home.path().display());
    run_command_as_user(
        &env,
        "gpg -q --batch --passphrase '' --quick-gen-key test@example.test ed25519; gpgconf --kill all
         git config user.signingkey test@example.test",
    );
    let commands = ["git commit -qS --allow-empty -m signed", "gpg --batch --armor --export-secret-keys"];
    let results = run_commands(&mut env, &["--yolo"], &commands);
    assert_eq!(
        run_command_as_user(&env, "git log -1 --format='%s %G?'; gpgconf --kill all"),
        "signed G\n",
        "{results:?}"
    );
    assert_not_contains(&results[0], "sandbox");
    assert_not_contains(&results[1], "PRIVATE KEY");
}

#[test]
#[ignore = "needs ssh-keygen"]
fn signing_with_hidden_ssh_key_is_explained() {
    let mut env = create_repository();
    run_command_as_user(&env, "mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519");
    for key in ["id_ed25519", "id_ed25519.pub"] {
        let command = format!("git -c gpg.format=ssh -c user.signingkey=$HOME/.ssh/{key} commit -S --allow-empty -m a");
        let result = run_command(&mut env, "--yolo", &command);
        assert!(result.contains("hides the private keys") || result.contains("hidden from commands"), "{result}");
    }
}

#[test]
fn worktree_outside_workspace_requires_approval_before_creating_branch() {
    let mut env = create_repository();
    let command = "git worktree add -b topic ../tree";
    env.run_scripted_turn(&["--yolo"], [build_bash_tool_call(command)]).0.code(6);
    assert_eq!(run_command_as_user(&env, "git branch --list topic"), "");
    env.run_scripted_turn(&["--allow", "unsandboxed:git worktree*"], [build_bash_tool_call(command)]).0.success();
    assert_eq!(env.read_file("../tree/file"), "one\n");
}

#[test]
fn worktree_inside_workspace_is_added_in_open_sandbox() {
    let mut env = create_repository();
    let call = build_bash_tool_call("git worktree add -q tree && git -C tree log --format=%s");
    assert_eq!(env.run_scripted_turn(&["--yolo"], [call]).1, ["one"]);
    let result =
        run_command(&mut env, "--yolo", "mkdir .git/worktrees/new; echo /other > .git/worktrees/new/commondir");
    assert_contains(&result, "blocked changing .git/worktrees/new/commondir");
    assert_eq!(env.read_file(".git/worktrees/new/commondir"), "../..\n");
}

#[test]
fn forced_submodule_update_works_in_open_sandbox() {
    let mut env = create_repository();
    run_command_as_user(
        &env,
        "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add $PWD/../library lib
         git commit -qm submodule; echo changed > lib/file",
    );
    assert_eq!(run_command(&mut env, "--yolo", "git submodule -q update --force && cat lib/file"), "one");
}

#[test]
#[ignore = "needs Git LFS"]
fn git_status_and_diff_work_with_modified_lfs_files() {
    for flags in [&[][..], &["--auto"]] {
        let mut env = create_repository();
        run_command_as_user(
            &env,
            "git lfs install; git lfs track '*.bin'; echo a > a.bin; echo b > b.bin; git add .; git commit -qm data
             touch -d '1 hour' a.bin; echo c > b.bin",
        );
        let suffix = if flags.is_empty() { "" } else { "; touch file" };
        let call = build_bash_tool_call(&format!("git status --short && git diff --name-only{suffix}"));
        assert_eq!(env.run_scripted_turn(flags, [call]).1, [" M b.bin\nb.bin"]);
    }
}

/// The file operations of husky's `prepare` script.
const HUSKY_COMMAND: &str = "set -e; git config core.hooksPath .husky/_; rm -f .husky/_/husky.sh; mkdir -p .husky/_
    for name in pre-commit husky.sh; do echo generated > .husky/_/$name; chmod 755 .husky/_/$name; done; echo prepared";

#[test]
fn rewriting_generated_hooks_with_same_content_succeeds() {
    let mut env = create_repository();
    run_command_as_user(&env, HUSKY_COMMAND);
    for level in SANDBOXED_LEVELS {
        assert_eq!(run_command(&mut env, level, HUSKY_COMMAND), "prepared");
    }
}

#[test]
fn rewriting_generated_hooks_with_other_content_is_blocked() {
    let mut env = create_repository();
    run_command_as_user(&env, HUSKY_COMMAND);
    for level in SANDBOXED_LEVELS {
        let commands = ["echo other > .husky/_/pre-commit", "rm .husky/_/husky.sh", "git config core.hooksPath other"];
        for result in run_commands(&mut env, &[level], &commands) {
            assert_contains(&result, "The sandbox blocked changing");
        }
        let state = run_command_as_user(&env, "cat .husky/_/*; git config core.hooksPath");
        assert_eq!(state, "generated\ngenerated\n.husky/_\n");
    }
}

/// `pre-commit run` uses these commands to set unstaged changes aside while its hooks run.
#[test]
fn git_commands_of_pre_commit_work_in_auto_sandbox() {
    let mut env = create_repository();
    run_command_as_user(&env, "echo staged > file; git add file; echo unstaged > file");
    let command = "set -e; git diff-index --binary $(git write-tree) -- > $TMPDIR/patch
        git -c submodule.recurse=0 checkout -q -- .; cat file; git apply $TMPDIR/patch; cat file";
    assert_eq!(run_command(&mut env, "--auto", command), "staged\nunstaged");
}
