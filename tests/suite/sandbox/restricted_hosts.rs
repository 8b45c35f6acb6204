//! Hosts with limited sandbox support, simulated by a seccomp filter on the test thread that hame inherits.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::*;

fn deny_syscalls(syscalls: &[libc::c_long], errno: i32) {
    let rules = syscalls.iter().map(|syscall| (*syscall, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Denies the sandbox-related system calls that Docker's default seccomp profile denies.
pub fn simulate_docker() {
    deny_syscalls(&[libc::SYS_unshare, libc::SYS_mount, libc::SYS_pidfd_getfd, libc::SYS_kcmp], libc::EPERM);
}

pub fn disable_supervisor() {
    deny_syscalls(&[libc::SYS_process_vm_readv], libc::EPERM);
}

#[test]
fn doctor_reports_enforced_sandboxes() {
    let report = create_sandbox_env().run_hame(&["doctor"]).success().get_stdout();
    assert_contains(&report, "Landlock and seccomp");
    assert_eq!(report.matches("holds: ").count(), 3);
}

#[test]
fn auto_sandbox_works_in_docker_and_doctor_reports_limitation() {
    simulate_docker();
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    assert_contains(&env.run_hame(&["doctor"]).get_stdout(), "--cap-add SYS_PTRACE");
    assert_contains(&run_command(&mut env, "--auto", &service.format_fetch_command()), "was refused");
    assert_contains(&run_command(&mut env, "--yolo", &service.format_fetch_command()), "the user's data");
}

#[test]
fn missing_supervisor_makes_auto_require_approval() {
    disable_supervisor();
    let mut env = create_sandbox_env();
    let report = env.run_hame(&["doctor"]).get_stdout();
    assert_contains(&report, "so its commands ask: another sandbox around this one blocks process_vm_readv");
    assert_contains(&report, "partly holds");
    env.run_scripted_turn(&["--auto"], [build_bash_tool_call("touch made")]).0.code(6);
    assert!(!env.has_path("made"));
}

#[test]
fn missing_supervisor_retains_landlock_rules_under_yolo_with_notice() {
    disable_supervisor();
    let mut env = create_sandbox_env();
    env.write_file("../home/.aws/credentials", "made-up private words");
    env.write_file("../home/.cache/huggingface/token", "made-up private words");
    let call = build_script_call(&env, 0, "touch made ../outside; cat ~/.aws/credentials ~/.cache/huggingface/token");
    let (run, results) = env.run_scripted_turn(&["--yolo"], [call]);
    run.success().assert_stderr_contains("the sandbox is partial here");
    assert_eq!(results[0].matches("Permission denied").count(), 3, "{}", results[0]);
    assert!(env.has_path("made") && !env.has_path("../outside"));
}

#[test]
fn missing_supervisor_requires_approval_if_workspace_has_read_denial() {
    disable_supervisor();
    let mut env = create_sandbox_env();
    env.write_file("private", "");
    env.run_scripted_turn(&["--yolo", "--deny", "read:private"], [build_bash_tool_call("touch made")]).0.code(6);
    assert!(!env.has_path("made"));
}

#[test]
fn doctor_names_existing_seccomp_listener() {
    let mut env = create_sandbox_env();
    let command = format!("HAME_STATE_DIR=$TMPDIR/inner {HAME_BINARY} doctor");
    assert_contains(&run_command(&mut env, "--yolo", &command), "holds the only seccomp listener");
}

#[test]
fn missing_landlock_requires_approval_for_every_command() {
    deny_syscalls(&[libc::SYS_landlock_create_ruleset], libc::ENOSYS);
    let mut env = create_sandbox_env();
    assert_contains(&env.run_hame(&["doctor"]).get_stdout(), "none: Landlock is missing here; it needs Linux 5.13");
    for level in SANDBOXED_LEVELS {
        env.run_scripted_turn(&[level], [build_bash_tool_call("ls"), build_bash_tool_call("touch made")]).0.code(6);
    }
    assert!(!env.has_path("made"));
}
