//! The routes by which text reaches the model, the store, a long-output file or an export.

use super::*;

/// An environment in which `app.log` contains a known value, its URL encoding, a token and a private key.
struct LeakingProject {
    env: TestEnvironment,
    log: String,
    secrets: Vec<String>,
}

impl LeakingProject {
    fn new() -> LeakingProject {
        let env = TestEnvironment::new();
        let password = format!("{}@9", generate_password(0));
        env.write_file("api/.env", format!("DB_PASSWORD={password}\n"));
        let (token, key_lines) = (generate_token(9, 36), generate_key_lines(0));
        let key = format_private_key(&key_lines, "\n");
        let log = format!("begin {password} {} ghp_{token}\n{key}\n", password.replace('@', "%40"));
        env.write_file("app.log", &log);
        LeakingProject { env, log, secrets: [vec![generate_password(0), token], key_lines].concat() }
    }

    /// Runs hame, and asserts that the log reached the model, and
    /// that no secret is in a request, the output, the debug log, the session store or an export.
    #[track_caller]
    fn assert_route_redacts(
        mut self,
        arguments: &[&str],
        stdin: &str,
        replies: impl IntoIterator<Item = ScriptedReply>,
    ) {
        let server = MockServer::start(replies.into_iter().chain([build_text_reply("done")]));
        let env = &mut self.env;
        env.connect_server(&server);
        let log_path = env.home.join("debug.log");
        env.set_var("HAME_LOG", log_path.display());
        let run = env.build_hame_command(arguments).stdin(stdin.to_owned()).assert();
        let requests: String = server.get_requests().iter().map(|request| request.body.to_string()).collect();
        assert_contains(&requests, &format!("begin {PLACEHOLDER} {PLACEHOLDER} {PLACEHOLDER}"));
        let mut outputs = vec![requests, run.get_stdout(), run.get_stderr(), env.read_file("../home/debug.log")];
        // `checkpoints.db` has the files' real contents, which undo requires.
        env.run_shell("rm -f \"$HAME_STATE_DIR\"/checkpoints.db*").success();
        outputs.extend([read_directory_files(&env.home.join("state")), read_directory_files(&env.home.join("../tmp"))]);
        for session in env.run_hame(&["sessions", "--all", "--json"]).parse_events() {
            for format in ["markdown", "jsonl"] {
                let id = session["id"].as_str().unwrap();
                outputs.push(env.run_hame(&["sessions", "export", id, "--format", format]).success().get_stdout());
            }
        }
        assert_redacted(&outputs.concat(), &self.secrets);
    }

    #[track_caller]
    fn assert_calls_redact(self, replies: impl IntoIterator<Item = ScriptedReply>) {
        self.assert_route_redacts(&["-p", "go", "--yolo", "--jsonl"], "", replies);
    }
}

#[test]
fn read_is_redacted() {
    LeakingProject::new().assert_calls_redact([build_read_tool_call("app.log")]);
}

#[test]
fn grep_is_redacted() {
    LeakingProject::new().assert_calls_redact([call_tool("grep", json!({"pattern": ".", "path": "app.log"}))]);
}

#[test]
fn command_output_is_redacted_after_control_sequences() {
    let call = build_bash_tool_call(r"sed 's/./&\x1b[0m/g; s/con/X\x08con/' app.log");
    LeakingProject::new().assert_calls_redact([call]);
}

#[test]
fn long_output_and_its_file_are_redacted() {
    let call = build_bash_tool_call("yes \"$(cat app.log)\" | head -n 14000");
    LeakingProject::new().assert_calls_redact([call]);
}

#[test]
fn background_task_is_redacted() {
    LeakingProject::new().assert_calls_redact([
        call_tool("bash", json!({"command": "cat app.log", "background": true})),
        call_tool("task", json!({"action": "wait", "id": 1})),
    ]);
}

#[test]
fn edit_errors_and_diffs_are_redacted() {
    let patch = "*** Begin Patch\n*** Update File: app.log\n-begin Falcon ghp_\n+other\n*** End Patch";
    LeakingProject::new().assert_calls_redact([
        build_read_tool_call("app.log"),
        build_edit_tool_call("app.log", "begin Falcon ghp_", "other"),
        call_tool("apply_patch", json!({"patch": patch})),
        build_edit_tool_call("app.log", "begin", "start"),
        build_write_tool_call("app.log", "empty"),
    ]);
}

#[test]
fn file_names_are_redacted() {
    let project = LeakingProject::new();
    project.env.write_file(&format!("api/{}", project.log.lines().next().unwrap()), "");
    project.assert_calls_redact([call_tool("ls", json!({"path": "api"})), call_tool("glob", json!({"pattern": "**"}))]);
}

#[test]
fn fetched_page_is_redacted() {
    let (project, site) = (LeakingProject::new(), MockServer::start([]));
    site.add_route("/log", ScriptedReply::from_body(200, &*project.log).with_header("content-type", "text/plain"));
    project.assert_calls_redact([call_tool("fetch", json!({"url": format!("{}/log", site.url)}))]);
}

#[test]
fn skill_is_redacted() {
    let project = LeakingProject::new();
    let skill = format!("---\nname: deploy\ndescription: Deploy\n---\n{}", project.log);
    project.env.write_file(".hame/skills/deploy/SKILL.md", skill);
    project.assert_calls_redact([call_tool("skill", json!({"name": "deploy"}))]);
}

#[test]
fn custom_tool_is_redacted() {
    let project = LeakingProject::new();
    project.env.write_settings(&json!({"tools": {"logs": {"description": "Logs", "command": "cat app.log"}}}));
    project.assert_calls_redact([call_tool("logs", json!({}))]);
}

#[test]
fn hook_output_is_redacted() {
    for hook in ["beforeTool", "afterEdit", "beforeFinish"] {
        let project = LeakingProject::new();
        project.env.write_settings(&json!({"hooks": {hook: "cat app.log; exit 1"}}));
        project.assert_calls_redact([build_write_tool_call("a", "")]);
    }
}

#[test]
fn mcp_result_is_redacted() {
    let project = LeakingProject::new();
    let script = project.env.write_file("../server.sh", include_str!("../mcp/server.sh"));
    let server = json!({"command": "sh", "args": [script, "s", ""], "cwd": "."});
    project.env.write_settings(&json!({"mcpServers": {"s": server}}));
    project
        .env
        .write_file("s.result", json!({"content": [{"type": "text", "text": project.log.repeat(300)}]}).to_string());
    project.assert_calls_redact([call_tool("mcp", json!({"server": "s", "tool": "canned"}))]);
}

#[test]
fn sub_agent_is_redacted() {
    let replies =
        [call_tool("agent", json!({"task": "look"})), build_read_tool_call("app.log"), build_text_reply("seen")];
    LeakingProject::new().assert_calls_redact(replies);
}

#[test]
fn mention_is_redacted() {
    LeakingProject::new().assert_route_redacts(&["-p", "see @app.log"], "", []);
}

#[test]
fn stdin_is_redacted() {
    for arguments in [&["-p", "explain"][..], &["-p"], &["io"]] {
        let project = LeakingProject::new();
        let stdin = project.log.clone();
        project.assert_route_redacts(arguments, &stdin, []);
    }
}

#[test]
fn user_command_is_redacted() {
    LeakingProject::new().assert_route_redacts(&["--mode", "line"], "!cat app.log\nexplain\n", []);
}

#[test]
fn system_text_is_redacted_and_sent_once() {
    let (mut env, token) = (TestEnvironment::new(), generate_token(0, 36));
    let server = MockServer::start([call_tool("ls", json!({})), build_text_reply("done")]);
    env.connect_server(&server);
    env.run_hame(&["-p", "go", "--system", &format!("use ghp_{token}")]).success();
    assert_eq!(server.get_last_request().body.to_string().matches(PLACEHOLDER).count(), 1);
    assert_redacted(&read_directory_files(&env.home.join("state")), &[token]);
}

#[test]
fn redaction_of_a_typed_message_is_reported() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p", &format!("use ghp_{}", generate_token(0, 36))])
        .assert_stderr_contains("hidden from the model");
    assert_eq!(server.get_last_request().get_text_by_role("user"), format!("use {PLACEHOLDER}"));
}

#[test]
fn export_redacts_a_value_that_became_secret_later() {
    let (mut env, secret) = (TestEnvironment::new(), generate_password(0));
    assert_contains(&read_as_model(&mut env, &format!("got {secret}")), &secret);
    env.write_file("api/.env", format!("DB_PASSWORD={secret}"));
    let id = env.run_hame(&["sessions", "--json"]).parse_events()[0]["id"].as_str().unwrap().to_owned();
    env.build_hame_command(&["-c", "--mode", "line"]).stdin("/export notes.md\n").assert().success();
    let exports = ["markdown", "jsonl"].map(|format| env.run_hame(&["sessions", "export", &id, "--format", format]));
    for export in exports.iter().map(CapturedOutput::get_stdout).chain([env.read_file("notes.md")]) {
        assert_contains(&export, &format!("got {PLACEHOLDER}"));
    }
}
