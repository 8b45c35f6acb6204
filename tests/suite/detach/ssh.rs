//! A real SSH connection on loopback, with the test's own keys and configuration, whose client is killed or frozen.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::time::Duration;

use super::*;

/// Starts an `sshd` that serves one connection, and returns a terminal in which `ssh` runs hame with `arguments`.
fn start_repl_over_ssh(env: &TestEnvironment, arguments: &str) -> TestTerminal {
    let keys = env.root.join("ssh");
    let keys = keys.to_str().unwrap();
    env.run_shell(&format!(
        "mkdir {keys}; for name in host user; do ssh-keygen -q -t ed25519 -N '' -f {keys}/$name; done"
    ))
    .success();
    let command = env.build_command(HAME_BINARY);
    let variables = command.get_envs().map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display()));
    let variables = shlex::try_join(variables.collect::<Vec<_>>().iter().map(String::as_str)).unwrap();
    let project = env.project.display();
    let script = format!("cd '{project}'; exec env -i TERM=xterm {variables} '{HAME_BINARY}' {arguments}");
    env.write_file("../ssh/run.sh", script);
    let config = format!(
        "HostKey {keys}/host\nAuthorizedKeysFile {keys}/user.pub\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n\
         PermitUserRC no\nPrintLastLog no\nSetEnv HOME={keys} ZDOTDIR={keys}\nForceCommand exec sh {keys}/run.sh\n"
    );
    let config = env.write_file("../ssh/sshd_config", config);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let mut sshd = env.build_command("/usr/sbin/sshd");
    std::thread::spawn(move || {
        let socket = OwnedFd::from(listener.accept().unwrap().0);
        sshd.args(["-i", "-e", "-q", "-f"]).arg(config).stdin(socket.try_clone().unwrap()).stdout(socket).status()
    });
    let host_key = std::fs::read_to_string(format!("{keys}/host.pub")).unwrap();
    env.write_file("../ssh/known_hosts", format!("[127.0.0.1]:{port} {host_key}"));
    let options = format!(
        "ssh -t -F none -i {keys}/user -o IdentitiesOnly=yes -o IdentityAgent=none -o BatchMode=yes \
         -o UserKnownHostsFile={keys}/known_hosts -o GlobalKnownHostsFile=none -p {port} 127.0.0.1"
    );
    env.spawn_in_terminal("xterm", (100, 30), &options.split(' ').collect::<Vec<_>>())
}

/// Pairs each way to lose the SSH client with a mode. The next mode attaches.
const FAILURES: [(Signal, &str); 2] = [(Signal::KILL, "inline"), (Signal::STOP, "alt")];

/// Sends `signal` to the SSH client in `terminal`, and returns a new terminal that attaches in another mode.
fn replace_terminal(env: &TestEnvironment, terminal: &TestTerminal, (signal, mode): (Signal, &str)) -> TestTerminal {
    terminal.process.send_signal(signal);
    if signal == Signal::KILL {
        wait_for_session(env, "attached", false);
    }
    spawn_client(env, &["-c", "--mode", get_next_mode(mode)])
}

#[test]
#[ignore = "needs sshd"]
fn stream_survives_killed_and_frozen_client() {
    for failure in FAILURES {
        let words: String = (0..200).map(|number| format!("w{number:03} ")).collect();
        let reply = ScriptedReply { delta_chars: 5, event_delay: Duration::from_millis(5), ..build_text_reply(&words) };
        // The call keeps the session live however early the stream ends.
        let (env, server) = TestEnvironment::with_model([reply.with_call("ask", json!({"question": "Next?"}))]);
        let ssh = start_repl_over_ssh(&env, &format!("--mode {} go", failure.1));
        let terminal = replace_terminal(&env, ssh.wait_for_text("w001"), failure);
        let text = terminal.wait_for_text("Next?").get_text().replace(['\n', ' '], "");
        assert_contains(&text, &words.replace(' ', ""));
        assert_eq!(server.count_requests(), 1);
    }
}

#[test]
#[ignore = "needs sshd"]
fn command_survives_killed_and_frozen_client() {
    for failure in FAILURES {
        let (env, server) = TestEnvironment::with_model([build_blocking_call(), build_text_reply("Done.")]);
        let ssh = start_repl_over_ssh(&env, &format!("--mode {} --yolo --no-sandbox go", failure.1));
        ssh.wait_for_text("started 2").send_keys("in the queue\r").wait_for_text("queued");
        let terminal = replace_terminal(&env, &ssh, failure);
        terminal.wait_for_text("started 2");
        env.write_file("go", "");
        terminal.wait_for_text("ended 3").wait_for_text("Done.");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "in the queue");
    }
}

#[test]
#[ignore = "needs sshd"]
fn question_survives_killed_and_frozen_client() {
    for failure in FAILURES {
        let (env, _server) =
            TestEnvironment::with_model([build_write_tool_call("a.txt", "new"), build_text_reply("Done.")]);
        let ssh = start_repl_over_ssh(&env, &format!("--mode {} go", failure.1));
        let terminal = replace_terminal(&env, ssh.wait_for_text("Allow"), failure);
        terminal.wait_for_text("Allow").send_keys("y\r").wait_for_text("Done.");
        assert_eq!(env.read_file("a.txt"), "new");
    }
}

#[test]
#[ignore = "needs sshd"]
fn reply_larger_than_ssh_window_ends_behind_frozen_client() {
    let long_reply = format!("{}The last line.", format!("{}\n\n", "word ".repeat(200)).repeat(4000));
    let replies = [build_blocking_call(), ScriptedReply { delta_chars: 10_000, ..build_text_reply(long_reply) }];
    let (env, _server) = TestEnvironment::with_model(replies);
    let ssh = start_repl_over_ssh(&env, "--mode line --yolo --no-sandbox go");
    ssh.wait_for_text("started 2").process.send_signal(Signal::STOP);
    env.write_file("go", "");
    assert!(env.run_hame(&["wait", "go"]).success().get_stdout().ends_with("The last line.\n"));
    spawn_client(&env, &["attach", "--mode", "alt"]).wait_for_text("The last line.");
}
