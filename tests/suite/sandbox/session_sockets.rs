//! A sandboxed command cannot connect to a live session, through which it could answer its own questions.

use super::*;

/// Prints whether a connection to the socket at the absolute path `$1` succeeds.
const CONNECT_SCRIPT: &str = "import os, socket, sys
try:
    directory = os.open(os.path.dirname(sys.argv[1]), os.O_PATH)
    socket.socket(socket.AF_UNIX).connect(f'/proc/self/fd/{directory}/{os.path.basename(sys.argv[1])}')
    print('connected')
except PermissionError:
    print('denied')";

#[test]
fn no_level_or_rule_allows_connection_to_session_socket() {
    let mut env = create_sandbox_env();
    let server = MockServer::start([build_write_tool_call("a.txt", "new")]);
    env.connect_server(&server);
    // No sandbox hides the state directory of this session, which is inside the workspace.
    let other_state = env.project.join("other-state");
    let id = env.set_var("HAME_STATE_DIR", other_state.display()).start_detached_session(&["go"]);
    env.run_hame(&["wait", &id]).code(6);
    let socket = other_state.join("live").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::hard_link(&socket, env.project.join("renamed.sock")).unwrap();
    env.write_file("connect.py", CONNECT_SCRIPT);
    let commands =
        [socket, env.project.join("renamed.sock")].map(|path| format!("python3 connect.py {}", path.display()));
    assert_eq!(run_command_as_user(&env, &commands.join(";")), "connected\nconnected\n");

    env.set_var("HAME_STATE_DIR", env.home.join("state").display().to_string());
    let results =
        SANDBOXED_LEVELS.map(|level| run_commands(&mut env, &[level, "--allow", "net:*"], &[&commands.join(";")]));
    // Dropping `env` stops the sessions of its current state directory.
    env.set_var("HAME_STATE_DIR", other_state.display());
    for result in results {
        assert!(result[0].starts_with("denied\ndenied"), "{result:?}");
    }
}
