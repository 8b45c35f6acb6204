//! The scope of the answers to a connection's approval prompt.

use super::*;

/// Returns an environment whose model runs `command` once in each of two turns.
fn script_two_turns(command: &str) -> (TestEnvironment, MockServer) {
    let mut env = create_sandbox_env();
    let turns =
        ["first turn", "second turn"].map(|reply| [build_script_call(&env, 0, command), build_text_reply(reply)]);
    let server = MockServer::start(turns.into_iter().flatten());
    env.connect_server(&server);
    (env, server)
}

#[test]
fn session_answer_applies_to_later_commands_and_is_not_stored() {
    let service = LocalService::start();
    let (mut env, _server) = script_two_turns(&service.format_fetch_command());
    let terminal = env.start_repl("line", &["--auto"]);
    terminal.wait_until_idle().send_keys("go\r").wait_for_text("s this session");
    terminal.send_keys("s\r").wait_for_text("first turn").wait_until_idle().submit_line("go", "second turn");
    assert_eq!(service.get_requests().len(), 2);
    assert_contains(&run_command(&mut env, "--auto", &service.format_fetch_command()), "was refused");
}

#[test]
fn session_answer_ends_with_session() {
    let service = LocalService::start();
    let (env, _server) = script_two_turns(&service.format_fetch_command());
    let terminal = env.start_repl("line", &["--auto"]);
    terminal.wait_until_idle().send_keys("go\r").wait_for_text("s this session");
    terminal.send_keys("s\r").wait_for_text("first turn").wait_until_idle().submit_line("/new", "ew session");
    let offset = terminal.wait_until_idle().count_output_bytes();
    terminal.send_keys("go\r").wait_for_bytes(offset, "s this session");
    assert_eq!(service.get_requests().len(), 1);
}

#[test]
fn global_answer_appends_rule_to_user_settings() {
    let service = LocalService::start();
    let (mut env, _server) = script_two_turns(&service.format_fetch_command());
    let settings_path = "../home/settings/settings.json";
    env.write_file(settings_path, "// Mine.\n{ \"allow\": [\"net:example.com\"] }\n");
    let terminal = env.start_repl("inline", &["--auto"]);
    terminal.wait_until_idle().send_keys("go\r").wait_for_text("in every project");
    terminal.send_keys("g\r").wait_for_text("first turn");
    let expected = format!("// Mine.\n{{ \"allow\": [\"net:example.com\", \"net:localhost:{}\"] }}\n", service.port);
    assert_eq!(env.read_file(settings_path), expected);
    env.project = env.root.join("other");
    env.write_file(".git/HEAD", "ref: refs/heads/main\n");
    assert_contains(&run_command(&mut env, "--auto", &service.format_fetch_command()), "the user's data");
}

#[test]
fn approval_after_client_exit_is_reported_and_applies_to_rerun() {
    let service = LocalService::start();
    let fetch_command = service.format_fetch_command();
    let (env, server) = script_two_turns(&format!(
        "if [ -e ended ]; then {fetch_command}; exit; fi
         ({fetch_command}) & until [ -e expired ]; do sleep 0.01; done; kill -9 $!; wait; touch ended; exit 1"
    ));
    let terminal = env.start_repl("line", &["--auto"]);
    terminal.wait_until_idle().send_keys("go\r").wait_for_text("s this session");
    env.write_file("expired", "");
    wait_until("the client to exit", || env.has_path("ended"));
    terminal.send_keys("y\r").wait_for_text("first turn").wait_until_idle().submit_line("go", "second turn");
    let results = server.get_last_request().get_tool_results();
    assert_contains(&results[0], &format!("gave up on localhost:{} while the user was being asked", service.port));
    assert_contains(&results[1], "the user's data");
}
