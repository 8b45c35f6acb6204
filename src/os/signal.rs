//! Signal handlers that trigger cancellation and wake a descriptor polled by `wait`.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use libc::c_int;
use serde::{Deserialize, Serialize};

use super::{CancellationToken, Waker};

/// The signals that the program handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    Interrupt,
    Terminate,
    Hangup,
    Resize,
    Continue,
}

const HANDLED_SIGNALS: [(c_int, Signal); 6] = [
    (libc::SIGINT, Signal::Interrupt),
    (libc::SIGTERM, Signal::Terminate),
    // The default action would exit without restoring the terminal.
    (libc::SIGQUIT, Signal::Terminate),
    (libc::SIGHUP, Signal::Hangup),
    (libc::SIGWINCH, Signal::Resize),
    (libc::SIGCONT, Signal::Continue),
];

static HANDLER_STATE: OnceLock<(CancellationToken, Waker)> = OnceLock::new();
/// Bitmask of pending signals, indexed like `HANDLED_SIGNALS`.
static PENDING_SIGNALS: AtomicU32 = AtomicU32::new(0);
static IS_TERMINATING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_SIGNAL_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Installs the signal handlers. `Interrupt`, `Terminate` and `Hangup` cancel this thread's token, and the thread's
/// `WaitHook` receives every signal.
pub fn install_handlers() -> std::io::Result<()> {
    let waker = Waker::new()?;
    HANDLER_STATE.get_or_init(|| (CancellationToken::get_current_token(), waker));
    IS_SIGNAL_THREAD.set(true);
    // With a SIGXFSZ handler, a write that exceeds `ulimit -f` fails with a reportable error instead of killing the
    // process.
    for number in HANDLED_SIGNALS.iter().map(|(number, _)| *number).chain([libc::SIGXFSZ]) {
        // SAFETY: a zeroed `sigaction` is valid, and `handle_signal` is async-signal-safe: it uses only atomics and
        // write(2).
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(number, std::ptr::null(), &mut action);
            // Under nohup, SIGHUP stays ignored.
            if number != libc::SIGHUP || action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = handle_signal as extern "C" fn(c_int) as usize;
                // No SA_RESTART: a write blocked on a full pipe must return `EINTR` to observe the cancellation.
                action.sa_flags = 0;
                libc::sigaction(number, &action, std::ptr::null_mut());
            }
        }
    }
    Ok(())
}

/// Returns whether SIGTERM, SIGQUIT or SIGHUP was received, as opposed to SIGINT, which cancels only the current turn.
pub fn is_terminating() -> bool {
    IS_TERMINATING.load(Ordering::SeqCst)
}

pub fn send_to_self(signal: Signal) {
    if let Some((number, _)) = HANDLED_SIGNALS.iter().find(|(_, handled)| *handled == signal) {
        // SAFETY: the calls take only integers.
        unsafe { libc::kill(libc::getpid(), *number) };
    }
}

/// Makes the system call in which `thread` is blocked return `EINTR`.
pub fn interrupt_system_call<T>(thread: &std::thread::JoinHandle<T>) {
    // SAFETY: the borrowed handle has not been joined, so its thread ID is valid. The SIGXFSZ handler does nothing.
    unsafe { libc::pthread_kill(std::os::unix::thread::JoinHandleExt::as_pthread_t(thread) as _, libc::SIGXFSZ) };
}

extern "C" fn handle_signal(number: c_int) {
    let Some((cancel, waker)) = HANDLER_STATE.get() else { return };
    let Some(index) = HANDLED_SIGNALS.iter().position(|(handled, _)| *handled == number) else { return };
    let signal = HANDLED_SIGNALS[index].1;
    PENDING_SIGNALS.fetch_or(1 << index, Ordering::SeqCst);
    IS_TERMINATING.fetch_or(matches!(signal, Signal::Terminate | Signal::Hangup), Ordering::SeqCst);
    if matches!(signal, Signal::Interrupt | Signal::Terminate | Signal::Hangup) {
        cancel.cancel();
    }
    waker.wake_poller();
}

pub(super) fn get_thread_waker() -> Option<&'static Waker> {
    if !IS_SIGNAL_THREAD.get() {
        return None;
    }
    HANDLER_STATE.get().map(|(_, waker)| waker)
}

pub(super) fn take_pending_signals() -> Vec<Signal> {
    if let Some((_, waker)) = HANDLER_STATE.get() {
        waker.clear();
    }
    let pending = PENDING_SIGNALS.swap(0, Ordering::SeqCst);
    let mut signals = Vec::new();
    for (index, (_, signal)) in HANDLED_SIGNALS.iter().enumerate() {
        if pending & (1 << index) != 0 {
            signals.push(*signal);
        }
    }
    signals
}
