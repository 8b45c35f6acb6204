//! Approval prompts and the effect of each answer.

use serde_json::json;

use super::Verdict::{Allowed, Prompted};
use crate::support::*;

#[test]
fn edit_test_commit_workflow_needs_two_approvals() {
    let commit = "git add -A && git commit -qm \"$(cat <<'EOF'\nFix the sum's sign\nEOF\n)\"";
    let (mut env, server) = TestEnvironment::with_model([
        build_bash_tool_call("git status --short && ls && grep -n total *.sh"),
        build_read_tool_call("total.sh"),
        build_edit_tool_call("total.sh", "1 - 2", "1 + 2"),
        build_bash_tool_call("sh test.sh > result 2>&1; cat result"),
        build_bash_tool_call("sh -n total.sh && git diff --stat"),
        build_bash_tool_call(commit),
        build_text_reply("Finished."),
    ]);
    env.write_file("total.sh", "echo $((1 - 2)) # total\n");
    env.write_file("test.sh", "test \"$(sh total.sh)\" = 3 && echo passed\n");
    env.write_file("../home/.gitconfig", "[user]\nname = hame\nemail = hame@example.com\n");
    let terminal = env.set_var("NO_COLOR", "1").start_repl("line", &[]);
    terminal
        .send_keys("go\r")
        .wait_for_text("Allow edit?")
        .wait_for_text("e all edits")
        .wait_for_text("a auto this session")
        .send_keys("a\r");
    terminal
        .wait_for_text("Allow bash?")
        .wait_for_text("it changes .git")
        .wait_for_text("bash:git add* and bash:git commit*")
        .send_keys("y\r");
    terminal.wait_for_text("Finished.");
    assert_eq!(terminal.get_text().matches("Allow ").count(), 2);
    assert_eq!(terminal.get_text().matches("all edits").count(), 1);
    assert_contains(&server.get_last_request().get_tool_results()[3], "passed");
    let log = env.build_command("git").args(["log", "--format=%s"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&log.stdout), "Fix the sum's sign\n");
}

#[test]
fn approval_prompt_offers_session_and_default_levels() {
    let (mut env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("touch a"),
        build_text_reply("First."),
        build_bash_tool_call("touch b"),
        build_text_reply("Second."),
    ]);
    env.start_repl("line", &["--no-sandbox"])
        .send_keys("go\r")
        .wait_for_text("a yolo this session")
        .send_keys("a\r")
        .wait_for_text("First.");
    env.start_repl("line", &[])
        .send_keys("go\r")
        .wait_for_text("d auto by default")
        .send_keys("d\r")
        .wait_for_text("Second.");
    assert_contains(&env.read_file("../home/settings/settings.json"), r#""level": "auto""#);
    env.run_scripted_turn(&[], [build_bash_tool_call("touch c")]).0.success();
    assert!(env.has_path("a") && env.has_path("b") && env.has_path("c"));
}

#[test]
fn denial_cancels_remaining_mutating_calls() {
    let calls = build_bash_tool_call("touch a")
        .with_call("write", json!({"path": "b", "content": ""}))
        .with_call("bash", json!({"command": "echo looked"}))
        .with_call("bash", json!({"command": "touch c"}));
    let (env, server) =
        TestEnvironment::with_model([calls, build_write_tool_call("d", ""), build_text_reply("Finished.")]);
    let terminal = env.start_repl("line", &["--edits"]);
    terminal.send_keys("go\r").wait_for_text("Allow bash?").send_keys("n use make\r").wait_for_text("Finished.");
    let cancelled = "Not run: the user said no to an earlier call of this reply.";
    assert_eq!(
        server.get_last_request().get_tool_results()[..4],
        ["Refused: the user said no: use make.", cancelled, "looked", cancelled]
    );
    assert_eq!(["a", "b", "c", "d"].map(|path| env.has_path(path)), [false, false, false, true]);
}

#[test]
fn permissions_command_lists_and_removes_rules() {
    let (mut env, _server) =
        TestEnvironment::with_model([build_bash_tool_call("touch a"), build_text_reply("Finished.")]);
    env.write_file(".hame/settings.json", r#"{"deny": ["bash:git push*"]}"#);
    let terminal = env.start_repl("line", &[]);
    terminal.send_keys("go\r").wait_for_text("Allow bash?").send_keys("r\r").wait_for_text("Finished.");
    assert_eq!(super::get_verdict(&mut env, &[], build_bash_tool_call("touch a")), Allowed);
    terminal.submit_line("/permissions", "bash:touch a  (remembered for this project)");
    terminal
        .wait_for_text("bash:git push*  (.hame/settings.json)")
        .submit_line("/permissions remove 1", "where it is written");
    terminal.submit_line("/permissions remove 2", "Removed bash:touch a.");
    assert_eq!(super::get_verdict(&mut env, &[], build_bash_tool_call("touch a")), Prompted);
}
