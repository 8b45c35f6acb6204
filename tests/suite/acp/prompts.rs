//! Refusals, embedded blobs and `$/cancel_request`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

#[test]
fn refused_prompt_is_removed_from_history_and_its_edit_is_kept() {
    let refusal = ScriptedReply { stop_reason: Some("refusal"), ..build_text_reply("No") };
    let replies = [build_text_reply("one"), build_write_tool_call("a.txt", "new"), refusal, build_text_reply("three")];
    let (env, server) = TestEnvironment::with_model(replies);
    let mut client = AcpClient::start(&env, &["acp", "--edits"]);
    let session = client.create_session();
    client.run_prompt(&session, "first");
    let id = client.start_prompt(&session, "forbidden");
    assert_eq!(client.wait_for_stop_reason(id), "refusal");
    client.run_prompt(&session, "third");
    let history = server.get_last_request().get_text_by_role("user");
    assert!(history.contains("first") && !history.contains("forbidden"), "{history}");
    assert_eq!(env.read_file("a.txt"), "new");
}

#[test]
fn embedded_blobs_of_any_type_are_accepted() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    let blobs: [(&str, &[u8]); 3] =
        [("a.pdf", b"%PDF-1.4 /Type /Page "), ("b.txt", b"plain text"), ("c.bin", b"\0\x01\x02")];
    let prompt = blobs.map(|(name, bytes)| {
        json!({"type": "resource", "resource": {"uri": format!("file:///{name}"), "blob": STANDARD.encode(bytes)}})
    });
    let id = client.send_request("session/prompt", json!({"sessionId": session, "prompt": prompt}));
    assert_eq!(client.wait_for_stop_reason(id), "end_turn");
    for expected in ["application/pdf", "plain text", "binary content, left out"] {
        assert_contains(&server.get_last_request().body.to_string(), expected);
    }
}

#[test]
fn cancel_request_notification_cancels_prompt() {
    let (env, server) =
        TestEnvironment::with_model([ScriptedReply { stall_after: Some(2), ..build_text_reply("slow") }]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    let id = client.start_prompt(&session, "go");
    wait_until("the request arrives", || server.count_requests() == 1);
    client.write_line(json!({"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": id}}));
    assert_eq!(client.wait_for_stop_reason(id), "cancelled");
}
