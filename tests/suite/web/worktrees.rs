//! Worktrees in the web front end.

use super::*;
use crate::worktrees::create_repository;

#[test]
fn page_session_works_in_worktree_and_merges() {
    let mut env = create_repository();
    let server = MockServer::start([build_bash_tool_call("echo new > b.txt"), build_text_reply("Done.")]);
    env.connect_server(&server);
    let web = WebServer::start(&env, &["web", "--yolo", "--worktree"]);
    let session = web.create_session();
    web.submit_line_and_wait_until_idle(&session, "make b");
    assert!(!env.has_path("b.txt"));
    assert_contains(&web.request_json("sessions", Value::Null).to_string(), "make b");
    web.submit_line_and_wait_until_idle(&session, "/merge");
    assert_eq!(env.read_file("b.txt"), "new\n");
}
