//! Makes a blocking call that the supervisor executes as interruptible as the caller's own call would be.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::io::{Errno, Result};

use super::identity::{find_status_field, read_status};
use super::notification::{SeccompNotification, to_errno};

/// The polling interval for the caller's pending signals, for which the kernel raises no event.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The kernel's internal error that becomes `EINTR` or a restart, depending on the handler's `SA_RESTART` flag. It is
/// valid only for a thread with a pending signal.
pub const ERESTARTSYS: Errno = Errno::from_raw_os_error(512);

/// Runs the system call in `action` until it returns, or until the caller of `call` exits or receives a signal.
pub fn run_interruptibly<T>(call: &SeccompNotification, mut action: impl FnMut() -> Result<T>) -> Result<T> {
    let (sender, receiver) = mpsc::channel::<()>();
    let blocked_thread = make_thread_interruptible();
    let watch_caller = move || {
        while receiver.recv_timeout(SIGNAL_POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if is_interrupted(call) {
                interrupt_thread(blocked_thread);
            }
        }
    };
    std::thread::scope(|scope| {
        let _sender = sender;
        std::thread::Builder::new().spawn_scoped(scope, watch_caller).map_err(|error| to_errno(&error))?;
        loop {
            match action() {
                Err(Errno::INTR) if is_interrupted(call) => return Err(ERESTARTSYS),
                Err(Errno::INTR) => {}
                result => return result,
            }
        }
    })
}

/// Returns whether the caller has exited, or has a pending signal that the kernel would deliver to its thread.
fn is_interrupted(call: &SeccompNotification) -> bool {
    let (Ok(status), Ok(())) = (read_status(&call.build_proc_path("status")), call.check_id_valid()) else {
        return true;
    };
    let parse_mask = |name| find_status_field(&status, name).and_then(|mask| u64::from_str_radix(mask, 16).ok());
    let [thread_signals, process_signals, blocked_signals] =
        ["SigPnd:", "ShdPnd:", "SigBlk:"].map(|name| parse_mask(name).unwrap_or(0));
    // The kernel prefers the main thread for a signal that is sent to the process.
    let is_main_thread = find_status_field(&status, "Tgid:") == find_status_field(&status, "Pid:");
    (thread_signals | if is_main_thread { process_signals } else { 0 }) & !blocked_signals != 0
}

/// Lets `interrupt_thread` make a system call of the current thread fail with `EINTR`. Returns the thread's ID.
pub fn make_thread_interruptible() -> i32 {
    extern "C" fn ignore_signal(_: libc::c_int) {}
    // SAFETY: a zeroed `sigaction` is valid, and the handler does nothing. `SIGURG` is otherwise ignored.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore_signal as *const () as usize;
        libc::sigaddset(&mut action.sa_mask, libc::SIGURG);
        libc::sigaction(libc::SIGURG, &action, std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, std::ptr::null_mut());
    }
    rustix::thread::gettid().as_raw_pid()
}

/// Interrupts this process's thread `thread_id`. Returns `false` if the thread has exited.
pub fn interrupt_thread(thread_id: i32) -> bool {
    // SAFETY: the call takes only integers.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread_id, libc::SIGURG) == 0 }
}
