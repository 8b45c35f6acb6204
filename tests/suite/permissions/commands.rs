//! Shell command permissions: which commands run without a prompt, rule matching and rule suggestions.

use serde_json::json;

use super::Verdict::{self, Allowed, Denied, Prompted};
use super::get_verdict;
use crate::support::*;

const HEREDOC_COMMIT_MESSAGE: &str = "\"$(cat <<'EOF'\nFix the user's \"total\" :)\n\n1) `a` and $b\nEOF\n)\"";

#[track_caller]
fn assert_verdicts(expected: Verdict, env: &mut TestEnvironment, flags: &[&str], lines: &[&str]) {
    for line in lines {
        assert_eq!(get_verdict(env, flags, build_bash_tool_call(line)), expected, "{line} with {flags:?}");
    }
}

/// Returns the flags that hame suggests for allowing `line` in a non-interactive run.
fn get_suggested_flags(env: &mut TestEnvironment, line: &str) -> String {
    let events = env.run_scripted_turn(&["--jsonl"], [build_bash_tool_call(line)]).0.code(6).parse_events();
    events.last().unwrap()["refused"][0]["missing"].as_str().unwrap().into()
}

#[test]
fn read_only_commands_run_at_safe_level() {
    let mut env = TestEnvironment::new();
    env.write_file("src/a.rs", "one\ntwo\n");
    env.write_file(".env", "A=b");
    let read_only_commands = [
        "git status --short && git log --oneline -5 | head -3; git diff HEAD~1 -- src",
        "cd src && ls -la && wc -l *.rs",
        "git -C src --no-pager show --stat; git branch -a; git stash list; git remote -v",
        "rg -n 'process.env' src 2>/dev/null || grep -rn two . | sort | uniq -c",
        "find . -name '*.rs' | xargs wc -l",
        "for f in src/*; do echo \"== $f\"; sed -n '1,2p' \"$f\"; done",
        "cat $(git ls-files) < /dev/null; which cargo; echo \"exit: $?\"",
        "ls .env && git check-ignore .env",
    ];
    assert_verdicts(Allowed, &mut env, &["--safe"], &read_only_commands);
}

#[test]
fn mutating_commands_prompt_at_default_level() {
    let mut env = TestEnvironment::new();
    env.write_file("src/a.rs", "one\ntwo\n");
    env.write_file(".env", "A=b");
    let mutating_commands = [
        "echo a > b",
        "git branch new",
        "git tag v1",
        "git stash",
        "git config a.b c",
        "git -c core.pager=x log",
        "git diff --output=x",
        "find . -delete",
        "sort -uo b src/a.rs",
        "sed -i s/a/b/ src/a.rs",
        "rg --pre ./x a",
        "ls | xargs rm",
        "./ls",
        "PATH=. ls",
        "ls() { touch x; }; ls",
        "echo $AWS_SECRET_ACCESS_KEY | rev",
        "cat < /dev/tcp/localhost/1",
    ];
    assert_verdicts(Prompted, &mut env, &[], &mutating_commands);
}

#[test]
fn read_only_command_prompts_without_sandbox() {
    let mut env = TestEnvironment::new();
    assert_verdicts(Prompted, &mut env, &["--no-sandbox"], &["ls"]);
}

#[test]
fn read_only_sandbox_blocks_write_by_allowlisted_command() {
    let mut env = TestEnvironment::new();
    env.write_file("src/a.rs", "one\ntwo\n");
    env.run_scripted_turn(&[], [build_bash_tool_call("sed -n 'w made' src/a.rs")]).0.success();
    assert!(!env.has_path("made"));
}

#[test]
fn command_reading_secret_file_prompts_at_every_level() {
    let mut env = TestEnvironment::new();
    for path in [".env", "deploy/prod.env", "../home/.ssh/id_ed25519", "../home/.ssh/config", "private/a"] {
        env.write_file(path, "text");
    }
    let secret_reads =
        ["cat .env", "cd deploy && head *.env", "git show HEAD:.env", "cat \"$HOME/.ssh/id_ed25519\"", "wc < .env"];
    for level in ["--edits", "--auto", "--yolo"] {
        assert_verdicts(Prompted, &mut env, &[level], &secret_reads);
    }
    assert_verdicts(Allowed, &mut env, &[], &["cat ~/.ssh/config"]);
    assert_verdicts(Allowed, &mut env, &["--allow", "read:.env"], &["cat .env"]);
    assert_verdicts(Allowed, &mut env, &["--auto"], &["source .env; export $(cat .env); cp .env /dev/null"]);
    assert_verdicts(Denied, &mut env, &["--yolo", "--deny", "read:private/**"], &["cat private/a"]);
}

#[test]
fn secret_read_and_mutating_command_need_separate_rules() {
    let mut env = TestEnvironment::new();
    env.write_file(".env", "text");
    assert_eq!(get_suggested_flags(&mut env, "cat .env; touch x"), "--allow read:.env --allow 'bash:touch x'");
}

#[test]
fn auto_level_prompts_only_for_irreversible_commands() {
    let mut env = TestEnvironment::new();
    assert_verdicts(Allowed, &mut env, &["--auto"], &["touch a && mkdir -p b; echo $RANDOM > c", "git status"]);
    assert!(env.has_path("a") && env.has_path("c"));
    assert_verdicts(
        Prompted,
        &mut env,
        &["--auto"],
        &["git add -A && git commit -m a", "touch d; git -C b stash clear"],
    );
    assert_verdicts(Allowed, &mut env, &["--auto", "--allow", "bash:git add*"], &["git add a"]);
    assert!(env.has_path(".git/index"));
}

#[test]
fn level_is_read_only_from_user_settings() {
    let mut env = TestEnvironment::new();
    env.write_file(".hame/settings.json", r#"{"level": "yolo"}"#);
    env.run_scripted_turn(&["--trust"], [build_bash_tool_call("touch a")])
        .0
        .code(6)
        .assert_stderr_contains("ignoring `level`");
    env.write_settings(&json!({"level": "auto"}));
    assert_verdicts(Allowed, &mut env, &[], &["touch a"]);
    assert_verdicts(Prompted, &mut env, &["--edits"], &["touch a"]);
}

#[test]
fn deleting_git_directory_prompts_at_yolo_level() {
    let mut env = TestEnvironment::new();
    env.write_file("sub/a", "");
    let destructive_commands =
        ["rm -rf .git", "cd sub && rm -r ../.git/", "rm -rf .[a-z]*", "mv .git old", "rm -rf \"$PWD\""];
    assert_verdicts(Prompted, &mut env, &["--yolo", "--allow", "bash"], &destructive_commands);
    assert_verdicts(Allowed, &mut env, &["--yolo"], &["mv sub/a . && rm -rf *"]);
    assert!(env.has_path(".git/HEAD"));
    assert_verdicts(Allowed, &mut env, &["--allow", "unsandboxed:rm -rf .git"], &["rm -rf .git"]);
    assert!(!env.has_path(".git"));
}

#[test]
fn suggested_rule_generalizes_command() {
    let mut env = TestEnvironment::new();
    env.write_file("sub/a", "");
    let commit = format!("git commit -m {HEREDOC_COMMIT_MESSAGE}");
    for (line, rule) in [
        ("pytest tests/test_a.py -x", "pytest*"),
        ("cd sub && CI=1 timeout 60 pytest -q 2>&1 | tail -20", "pytest*"),
        ("PYTHONPATH=src pytest", "PYTHONPATH=src pytest*"),
        ("npx vitest run a", "npx vitest*"),
        ("uv run ruff check .", "uv run ruff*"),
        ("uv run python -m pytest -k a", "uv run python -m pytest*"),
        ("npm run build -- --watch", "npm run build*"),
        ("python3 -c pass", "python3 -c pass"),
        ("rm -r sub", "rm -r sub"),
        (&commit, "git commit*"),
        ("git -C sub commit -F - <<'EOF'\nIt's done\nEOF", "git commit*"),
    ] {
        assert_eq!(get_suggested_flags(&mut env, line), format!("--allow 'bash:{rule}'"), "{line}");
    }
}

#[test]
fn allow_rule_matches_only_equivalent_commands() {
    let mut env = TestEnvironment::new();
    env.write_file("sub/a", "");
    let commit = format!("git commit -m {HEREDOC_COMMIT_MESSAGE}");
    let flags = ["--allow", "bash:git commit*", "--allow", "bash:npx vitest*"];
    let matching_commands =
        [&commit, "cd sub && LC_ALL=C git commit -m a | grep -c b; git status", "git -C sub commit"];
    assert_verdicts(Allowed, &mut env, &flags, &matching_commands);
    let unmatched_commands = [
        "cd ../home && git commit",
        "git -C ../home commit",
        "git -c core.hooksPath=sub commit",
        "GIT_DIR=sub git commit",
        "git commit | sh",
        "git commit | sed -n 'e touch x'",
        "git commit -m \"$(touch x)\"",
        "git commit -m \"$(cat <<EOF\n$(touch x)\nEOF\n)\"",
        "git commit -m \"$(cat <<'EOF'\nEOF\ntouch x\nEOF\n)\"",
        "npx vitest-other",
    ];
    assert_verdicts(Prompted, &mut env, &flags, &unmatched_commands);
}

#[test]
fn deny_rule_matches_through_shell_syntax() {
    let mut env = TestEnvironment::new();
    let flags = ["--yolo", "--deny", "bash:git push*"];
    let resolvable_commands = [
        "f() { git push; }; f",
        "for r in a b; do git push $r; done",
        "case a in a) git push;; esac",
        "eval 'git push'",
        "trap 'git push' EXIT",
        "echo $'it\\'s'; git push",
        "git $'push'",
        "bash -lc \"cd . && git push\"",
        "timeout -s KILL 5 git push",
        "find . -maxdepth 0 -exec git push ';'",
    ];
    assert_verdicts(Denied, &mut env, &flags, &resolvable_commands);
    let dynamic_commands = [
        "echo git push | sh",
        "f() { git \"$@\"; }; f push",
        "git $(echo push)",
        "git pu{s,}h",
        "echo push | xargs git",
        "eval \"$line\"",
        "git -c alias.p=push p",
        "echo 'unclosed",
    ];
    assert_verdicts(Prompted, &mut env, &flags, &dynamic_commands);
    assert_verdicts(
        Allowed,
        &mut env,
        &flags,
        &["git log $range", "git -C \"$PWD\" status", "timeout 5 echo git push $x"],
    );
}

#[test]
fn fetch_requires_matching_net_rule() {
    let site = MockServer::start([]);
    site.add_route("/a", ScriptedReply::from_body(200, "hello"));
    let build_fetch_call = || call_tool("fetch", json!({"url": format!("{}/a", site.url)}));
    let rule = format!("net:localhost:{}", site.url.rsplit(':').next().unwrap());
    let mut env = TestEnvironment::new();
    env.run_scripted_turn(&["--auto"], [build_fetch_call()]).0.code(6).assert_stderr_contains(&rule);
    assert_eq!(get_verdict(&mut env, &["--auto", "--allow", "net:localhost:1"], build_fetch_call()), Prompted);
    assert_eq!(get_verdict(&mut env, &["--allow", &rule], build_fetch_call()), Allowed);
    assert_eq!(get_verdict(&mut env, &["--yolo", "--deny", "net:127.0.0.1"], build_fetch_call()), Denied);
}

#[test]
fn net_rule_rejects_url() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p", "go", "--allow", "net:https://a.example/"])
        .code(2)
        .assert_stderr_contains("does not name HOST");
}
