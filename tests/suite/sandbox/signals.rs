//! Signals do not make intercepted calls fail with `EINTR`, and the tracer that ensures this stays invisible.
#![cfg(target_arch = "x86_64")]

use super::syscalls::run_python;
use super::*;

/// Defines `make_calls`, which makes intercepted calls that Python does not retry until 200 signals have arrived.
const CALL_LOOP: &str = "import os, signal, socket, threading, time
received_signals = []
def handle_signal(number, _): received_signals.append(number)
def make_calls(name):
    while len(received_signals) < 200:
        os.mkdir(name); os.chmod(name, 0o700); os.rmdir(name); os.kill(os.getpid(), 0); socket.socket().close()
    print('finished', flush=True)
";

#[test]
#[ignore = "needs Python"]
fn timer_signal_does_not_interrupt_calls_of_process_or_forked_child() {
    let program = "signal.signal(signal.SIGALRM, handle_signal)
child = os.fork()
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
try: make_calls(f'directory{child}')
finally: signal.setitimer(signal.ITIMER_REAL, 0)
if child: os.wait()";
    assert_eq!(run_python(&format!("{CALL_LOOP}{program}")).matches("finished").count(), 2);
}

#[test]
#[ignore = "needs Python"]
fn signal_from_other_process_does_not_interrupt_calls() {
    let program = "signal.signal(signal.SIGUSR1, handle_signal)
parent, child = os.getpid(), os.fork()
while not child: os.kill(parent, signal.SIGUSR1); time.sleep(0.002)
try: make_calls('directory')
finally: os.kill(child, signal.SIGKILL); os.wait()";
    assert_eq!(run_python(&format!("{CALL_LOOP}{program}")), "finished");
}

#[test]
#[ignore = "needs Python"]
fn traced_process_can_start_its_own_debugger() {
    let program = "import ctypes, os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
PTRACE_TRACEME = 0
if not os.fork(): os._exit(ctypes.CDLL(None).ptrace(PTRACE_TRACEME, 0, 0, 0))
print(os.wait()[1])";
    assert_eq!(run_python(program), "0");
}

#[test]
#[ignore = "needs Python"]
fn traced_process_stops_and_continues() {
    let program = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
child = os.fork()
if not child: signal.raise_signal(signal.SIGSTOP); os._exit(7)
print(os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]))
os.kill(child, signal.SIGCONT)
print(os.WEXITSTATUS(os.wait()[1]))";
    assert_eq!(run_python(program), "True\n7");
}

#[test]
fn traced_session_leader_reports_its_exit_code() {
    let call =
        build_bash_tool_call("trap : ALRM; grep -c 'TracerPid:.0$' /proc/$$/status /proc/self/status -h; exit 7");
    let (_, results) = create_sandbox_env().run_scripted_turn(&["--auto"], [call]);
    assert!(results[0].starts_with("0\n1\n") && results[0].contains("exit code 7"), "{}", results[0]);
}
