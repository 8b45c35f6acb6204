//! A system call that the policy permits behaves as it does outside the sandbox.

use super::*;

const RANDOM_SYSCALLS_SCRIPT: &str = include_str!("../../../fixtures/sandbox/random_syscalls.py");

/// Returns the output of the Python `program` under `--auto`.
pub fn run_python(program: &str) -> String {
    let mut env = create_sandbox_env();
    env.write_file("../program.py", program);
    run_command(&mut env, "--auto", "/usr/bin/python3 ../program.py")
}

#[test]
#[ignore = "needs Python"]
fn random_concurrent_syscalls_match_unsandboxed_results() {
    let round_count = read_env_override("HAME_TEST_ROUNDS", 5);
    let command = format!("/usr/bin/python3 ../syscalls.py {} {round_count}", read_env_override("HAME_TEST_SEED", 1));
    let create_env = || {
        let env = create_sandbox_env();
        env.write_file("../syscalls.py", RANDOM_SYSCALLS_SCRIPT);
        env
    };
    let reference_env = create_env();
    run_command_as_user(&reference_env, &command);
    let expected_log = reference_env.read_file("results.txt");
    assert!(expected_log.ends_with(&format!("races: {{'created': {}}}", round_count * 10)));
    for level in SANDBOXED_LEVELS {
        let mut env = create_env();
        assert_eq!(run_command(&mut env, level, &format!("{command} && echo finished")), "finished");
        let actual_log = env.read_file("results.txt");
        for (index, (actual, expected)) in actual_log.lines().zip(expected_log.lines()).enumerate() {
            assert_eq!(actual, expected, "line {} under {level}", index + 1);
        }
        assert_eq!(actual_log.len(), expected_log.len());
    }
}

#[test]
fn interrupted_call_is_explained_to_model() {
    let result = run_command(&mut create_sandbox_env(), "--auto", "echo 'mkdir: a: Interrupted system call'; false");
    assert_contains(&result, "The sandbox may have caused this EINTR");
}

#[test]
fn missing_core_file_is_explained_to_model() {
    let call = build_bash_tool_call("ulimit -c 0; bash -c 'kill -SEGV $$'; true");
    let (_, results) = create_sandbox_env().run_scripted_turn(&["--auto"], [call]);
    // A `core_pattern` that names a program receives the dump regardless of the limit and the sandbox.
    assert!(results[0].contains("core dumped") != results[0].contains("a core file in the workspace"), "{results:?}");
}

#[test]
fn deleted_file_is_reopened_through_its_descriptor() {
    let mut env = create_sandbox_env();
    assert_eq!(run_command(&mut env, "--auto", "exec 3>f; rm f; echo hi >/dev/fd/3; cat /dev/fd/3; ls"), "hi");
}

#[test]
fn descriptor_of_unrelated_process_cannot_be_reopened() {
    let mut env = create_sandbox_env();
    let file = std::fs::File::open(env.write_file("deleted", "kept")).unwrap();
    std::fs::remove_file(env.project.join("deleted")).unwrap();
    let link = format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&file));
    assert_contains(&run_command(&mut env, "--auto", &format!("echo x > {link}")), "Permission denied");
    assert_eq!(std::io::read_to_string(file).unwrap(), "kept");
}

#[test]
#[ignore = "needs Python"]
fn signal_interrupts_blocked_fifo_open() {
    let program = "import os, signal, sys
os.mkfifo('fifo')
signal.signal(signal.SIGALRM, lambda *_: sys.exit('interrupted'))
signal.setitimer(signal.ITIMER_REAL, 0.2)
open('fifo', 'w')";
    assert_contains(&run_python(program), "interrupted");
}

#[test]
#[ignore = "needs Python"]
fn exclusive_open_that_exceeds_descriptor_limit_creates_no_file() {
    let program = "import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try: open('file', 'x')
except OSError as error: print(error.errno, os.path.exists('file'))";
    assert_eq!(run_python(program), format!("{} False", libc::EMFILE));
}

#[test]
#[ignore = "needs Python"]
fn special_files_cannot_be_created_at_protected_paths() {
    let bind_command = "/usr/bin/python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\".git/commondir\")'";
    for level in SANDBOXED_LEVELS {
        let mut env = create_sandbox_env();
        for result in run_commands(&mut env, &[level], &["mkfifo .git/commondir", "mkfifo .mcp.json", bind_command]) {
            assert_contains(&result, "would take effect later");
        }
        assert!(!env.has_path(".git/commondir") && !env.has_path(".mcp.json"));
    }
}

#[test]
fn command_does_not_inherit_descriptors_of_hame() {
    let mut env = create_sandbox_env();
    let server = MockServer::start([build_script_call(&env, 0, "echo x >&7"), build_text_reply("done")]);
    env.connect_server(&server);
    run_command_as_user(&env, &format!("{HAME_BINARY} -p go --auto 7>../outside"));
    assert_contains(&server.get_last_request().get_tool_results()[0], "Bad file descriptor");
    assert_eq!(env.read_file("../outside"), "");
}

#[test]
#[ignore = "needs chattr"]
fn file_attributes_change_only_in_workspace() {
    let mut env = create_sandbox_env();
    env.write_file("../outside", "");
    let expected_output =
        run_command_as_user(&env, "touch reference; chattr +d reference 2>&1 && echo changed || true");
    let results = run_commands(
        &mut env,
        &["--auto"],
        &["chattr +d ../outside", "touch inside; chattr +d inside && echo changed"],
    );
    assert_contains(&results[0], "which is outside the workspace");
    assert_eq!(results[1].contains("changed"), expected_output.contains("changed"));
}
