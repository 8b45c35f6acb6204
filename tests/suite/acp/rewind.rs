//! `/diff`, `/rewind` and `/redo` over ACP.

use super::*;

#[test]
fn command_changes_can_be_diffed_rewound_and_redone() {
    let (env, _server) =
        TestEnvironment::with_model([build_bash_tool_call("echo new > a; mkdir empty"), build_text_reply("Done.")]);
    let mut client = AcpClient::start(&env, &["acp", "--yolo"]);
    let session = client.create_session();
    client.run_prompt(&session, "make a");
    client.wait_for_message(|message| message.to_string().contains("1 file changed"));
    let diff = client.run_prompt(&session, "/diff");
    assert_contains(&diff, "+new");
    assert_contains(&diff, "new directory");
    assert_contains(&client.run_prompt(&session, "/rewind"), "/rewind 1  make a  +1 -0  a");
    assert_contains(&client.run_prompt(&session, "/rewind 1"), "/rewind 1 conversation");
    assert_contains(&client.run_prompt(&session, "/rewind 1 both"), "Your message was:");
    assert!(!env.has_path("a") && !env.has_path("empty"));
    assert_contains(&client.run_prompt(&session, "/redo"), "Redid 1 turn");
    assert_eq!(env.read_file("a"), "new\n");
}

#[test]
fn undo_conflict_lists_choices() {
    let (env, _server) = TestEnvironment::with_model([build_write_tool_call("a", "new\n"), build_text_reply("Done.")]);
    let mut client = AcpClient::start(&env, &["acp", "--yolo"]);
    let session = client.create_session();
    client.run_prompt(&session, "make a");
    env.write_file("a", "mine\n");
    assert_contains(&client.run_prompt(&session, "/undo"), "/undo overwrite");
    assert!(env.has_path("a"));
    assert_contains(&client.run_prompt(&session, "/undo overwrite"), "Undid 1 turn");
    assert!(!env.has_path("a"));
}
