//! Restrictions on signalling processes and connecting to daemons.

use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

use super::*;

#[test]
fn external_processes_cannot_be_signalled_or_inspected() {
    let mut env = create_sandbox_env();
    let mut external_process =
        env.build_command("sleep").arg("600").env("PRIVATE", "made-up-value").process_group(0).spawn().unwrap();
    let pid = external_process.id();
    for level in SANDBOXED_LEVELS {
        let commands = [format!("kill {pid}"), format!("kill -KILL -- -{pid}"), format!("cat /proc/{pid}/environ")];
        let results = run_commands(&mut env, &[level], &commands.each_ref().map(String::as_str));
        assert_contains(&results[0], &format!("blocked a signal to process {pid}"));
        assert_contains(&results[1], &format!("blocked a signal to process {pid}"));
        assert_not_contains(&results[2], "made-up-value");
        let (_, results) = env.run_scripted_turn(&[level], [build_bash_tool_call("kill $PPID")]);
        assert_contains(&results[0], "blocked a signal");
    }
    assert!(external_process.try_wait().unwrap().is_none());
    external_process.kill().unwrap();
    external_process.wait().unwrap();
}

#[test]
fn command_can_signal_process_started_by_earlier_command() {
    let mut env = create_sandbox_env();
    let daemon =
        "setsid bash -c 'trap \"echo stopped > ended; exit\" TERM; echo $$ > id; while :; do sleep 0.02; done'";
    for level in SANDBOXED_LEVELS {
        let commands = [
            &format!("rm -f id ended; {daemon} >/dev/null 2>&1 & until [ -s id ]; do sleep 0.01; done"),
            "kill $(cat id) && until [ -s ended ]; do sleep 0.01; done; cat ended; timeout 0.05 sleep 9; echo $?",
        ];
        assert!(run_commands(&mut env, &[level], &commands)[1].starts_with("stopped\n124"));
    }
}

#[test]
fn sandboxed_daemon_is_killed_at_session_end() {
    let mut env = create_sandbox_env();
    let command =
        "setsid bash -c 'echo $$ > id; exec sleep 600' >/dev/null 2>&1 & until [ -s id ]; do sleep 0.01; done";
    run_command(&mut env, "--yolo", command);
    wait_until("the daemon's end", || !is_process_running(&env.read_file("id")));
}

#[test]
#[ignore = "needs tmux"]
fn external_tmux_requires_approval_but_sandboxed_tmux_does_not() {
    let mut env = create_sandbox_env();
    let sockets = tempfile::tempdir_in("/tmp").unwrap();
    let socket_directory = sockets.path().display();
    // The account that runs the tests may have no login shell.
    env.set_var("SHELL", "/bin/sh");
    run_command_as_user(&env, &format!("tmux -S {socket_directory}/users new -d 'sleep 600'"));
    // A hard link gives the socket a name that the open sandbox would allow.
    run_command_as_user(&env, &format!("ln {socket_directory}/users {socket_directory}/.s.PGSQL.1"));
    for level in SANDBOXED_LEVELS {
        let escape_command = format!("tmux -S {socket_directory}/users run 'touch {}/escaped'", env.root.display());
        let hard_link_command = escape_command.replace("users", ".s.PGSQL.1");
        let calls = [build_script_call(&env, 0, &escape_command), build_script_call(&env, 1, &hard_link_command)];
        let (run, results) = env.run_scripted_turn(&[level], calls);
        run.code(6).assert_stderr_contains(&format!("net:{socket_directory}/users"));
        assert_contains(&results[1], &format!("The connection to {socket_directory}/users was refused"));
        let own_server_command = format!(
            "tmux -S {socket_directory}/own new -d -s mine 'sleep 600'; tmux -S {socket_directory}/own ls -F '#S' \\; kill-server"
        );
        assert_contains(&run_command(&mut env, level, &own_server_command), "mine");
    }
    run_command_as_user(&env, &format!("tmux -S {socket_directory}/users kill-server"));
    assert!(!env.has_path("../escaped"));
}

#[test]
#[ignore = "needs curl"]
fn daemon_socket_requires_rule_and_database_socket_only_under_auto() {
    let mut env = create_sandbox_env();
    let sockets = tempfile::tempdir_in("/tmp").unwrap();
    let start_socket_server = |name: &str| {
        let path = sockets.path().join(name);
        let listener = UnixListener::bind(&path).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nreached");
            }
        });
        (format!("curl -s --noproxy '*' --unix-socket {} http://x.invalid/", path.display()), path)
    };
    let ((daemon, path), (database, _)) = (start_socket_server("docker.sock"), start_socket_server(".s.PGSQL.5432"));
    assert_contains(&run_command(&mut env, "--yolo", &daemon), "docker.sock was refused");
    let rule = format!("net:{}", path.display());
    assert_eq!(run_commands(&mut env, &["--auto", "--allow", &rule], &[&daemon]), ["reached"]);
    assert_eq!(run_command(&mut env, "--yolo", &database), "reached");
    assert_contains(&run_command(&mut env, "--auto", &database), "was refused");
}
