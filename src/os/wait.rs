//! The program's single blocking primitive.
//!
//! `wait` polls the caller's descriptors together with the thread's cancellation token and, if the thread has a
//! `WaitHook`, the terminal input and the signal pipe. One thread can therefore stream a response, handle key presses
//! and be cancelled immediately.

use std::cell::{OnceCell, RefCell};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::signal::{self, Signal};
use super::{Mutex, Waker};
use crate::context::{Error, Result};

/// The maximum timeout of one `poll` call. On macOS, the timeout is a 32-bit number of milliseconds.
const MAX_POLL_TIMEOUT: Duration = Duration::from_secs(86_400);

thread_local! {
    static CANCEL: OnceCell<CancellationToken> = const { OnceCell::new() };
    static WAIT_HOOK: RefCell<Option<Rc<dyn WaitHook>>> = const { RefCell::new(None) };
}

/// A cancellation token. Between `cancel` and `reset`, `wait` returns an interrupt error on every thread bound to the
/// token.
#[derive(Clone)]
pub struct CancellationToken(Arc<CancellationState>);

#[derive(Default)]
struct CancellationState {
    is_cancelled: AtomicBool,
    /// The time from which the token counts as cancelled.
    deadline: Mutex<Option<Instant>>,
    /// The waker that `cancel` signals. A thread's implicit token creates the waker in the first `wait`, which can
    /// report file descriptor exhaustion.
    waker: OnceLock<Waker>,
}

impl CancellationToken {
    pub fn new() -> std::io::Result<CancellationToken> {
        Ok(CancellationToken(Arc::new(CancellationState { waker: Waker::new()?.into(), ..Default::default() })))
    }

    /// Returns the token bound to this thread, creating one if necessary.
    pub fn get_current_token() -> CancellationToken {
        CANCEL.with(|cell| cell.get_or_init(|| CancellationToken(Arc::default())).clone())
    }

    /// Binds this token to the current thread, which must not have called `wait` yet.
    pub fn bind_to_thread(&self) {
        CANCEL.with(|cell| assert!(cell.set(self.clone()).is_ok(), "the thread already has a token"));
    }

    /// Cancels the token. Async-signal-safe.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::SeqCst);
        // Pairs with the fence in `get_or_create_waker`: either `cancel` observes `waker`, or the waiting thread
        // observes `is_cancelled`.
        fence(Ordering::SeqCst);
        if let Some(waker) = self.0.waker.get() {
            waker.wake_poller();
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::SeqCst) || self.get_deadline().is_some_and(|end| Instant::now() >= end)
    }

    /// Sets the time from which the token counts as cancelled. Removing the deadline does not revert `cancel`.
    pub(crate) fn set_deadline(&self, deadline: Option<Instant>) {
        *self.0.deadline.lock() = deadline;
    }

    /// Removes the deadline if it has expired. Returns whether the deadline was the only cause of cancellation.
    pub(crate) fn clear_expired_deadline(&self) -> bool {
        let expired_deadline = self.0.deadline.lock().take_if(|deadline| Instant::now() >= *deadline);
        expired_deadline.is_some() && !self.is_cancelled()
    }

    fn get_deadline(&self) -> Option<Instant> {
        *self.0.deadline.lock()
    }

    pub fn reset(&self) {
        self.0.is_cancelled.store(false, Ordering::SeqCst);
        if let Some(waker) = self.0.waker.get() {
            waker.clear();
        }
    }

    /// Returns the waker that `cancel` signals. The caller must check `is_cancelled` before polling the waker.
    fn get_or_create_waker(&self) -> Result<&Waker> {
        let waker = match self.0.waker.get() {
            Some(waker) => waker,
            None => {
                let waker = Waker::new().map_err(|error| Error::failure(format!("cannot create a pipe: {error}")))?;
                self.0.waker.get_or_init(|| waker)
            }
        };
        fence(Ordering::SeqCst);
        Ok(waker)
    }
}

/// Returns an error if this thread's token is cancelled. CPU-bound code calls this function periodically.
pub fn check_cancellation() -> Result<()> {
    let cancelled = CANCEL.with(|cell| cell.get().is_some_and(CancellationToken::is_cancelled));
    if cancelled { Err(Error::interrupted()) } else { Ok(()) }
}

/// Callbacks that run on a thread that is blocked in `wait`. A callback must not call `wait`.
pub trait WaitHook {
    /// Runs before each poll, to flush and render. Returns the deadline for the next call, if any.
    fn prepare_wait(&self) -> Option<Instant> {
        None
    }

    /// Returns the deadline until which an idle `wait` defers polling the caller's descriptors, to coalesce small reads
    /// into one wake-up.
    fn get_coalescing_deadline(&self) -> Option<Instant> {
        None
    }

    /// Returns additional descriptors to poll for reading, such as the terminal input.
    fn list_watched_fds(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Returns a descriptor that has unwritten output. `prepare_wait` runs again once it is writable.
    fn get_blocked_output_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Handles data or a hang-up on the descriptor at `index` in `list_watched_fds`.
    fn handle_readable(&self, _index: usize) {}

    /// Handles a signal. Called only on the thread that called `signal::install_handlers`.
    fn handle_signal(&self, _signal: Signal) {}
}

/// Installs `hook` on this thread until the returned guard is dropped.
pub fn set_wait_hook(hook: Rc<dyn WaitHook>) -> impl Drop {
    struct HookGuard(Option<Rc<dyn WaitHook>>);
    impl Drop for HookGuard {
        fn drop(&mut self) {
            WAIT_HOOK.set(self.0.take());
        }
    }
    HookGuard(WAIT_HOOK.replace(Some(hook)))
}

/// A file descriptor and the readiness to poll for.
#[derive(Clone, Copy)]
pub enum Interest<'a> {
    Read(BorrowedFd<'a>),
    Write(BorrowedFd<'a>),
}

/// Blocks until one of `interests` is ready and returns the lowest ready index, or `None` at `deadline`. Only a wait
/// for user input may omit `deadline`.
pub fn wait_for_readiness(interests: &[Interest], deadline: Option<Instant>) -> Result<Option<usize>> {
    let cancel = CancellationToken::get_current_token();
    let cancel_waker = cancel.get_or_create_waker()?;
    let hook = WAIT_HOOK.with_borrow(Clone::clone).unwrap_or_else(|| Rc::new(NoopHook));
    loop {
        let hook_deadline = hook.prepare_wait();
        check_cancellation()?;
        let watched_fds = hook.list_watched_fds();
        let signal_waker = signal::get_thread_waker();

        // The descriptor order is `interests`, `watched_fds`, the cancellation token's waker, the signal pipe, and the
        // blocked output.
        let cancel_index = interests.len() + watched_fds.len();
        let mut poll_fds: Vec<PollFd> = interests.iter().map(|interest| interest.to_poll_fd()).collect();
        let internal_fds =
            watched_fds.iter().copied().chain([cancel_waker.as_fd()]).chain(signal_waker.map(AsFd::as_fd));
        poll_fds.extend(internal_fds.map(|descriptor| Interest::Read(descriptor).to_poll_fd()));
        poll_fds.extend(hook.get_blocked_output_fd().map(|descriptor| Interest::Write(descriptor).to_poll_fd()));

        let poll_deadline = [deadline, hook_deadline, cancel.get_deadline()].into_iter().flatten().min();
        let coalescing_deadline =
            hook.get_coalescing_deadline().filter(|_| poll_nonblocking(&mut poll_fds[..interests.len()]) == Ok(0));
        if let Some(coalescing_end) = coalescing_deadline {
            poll_until_deadline(
                &mut poll_fds[interests.len()..],
                Some(poll_deadline.map_or(coalescing_end, |poll_deadline| poll_deadline.min(coalescing_end))),
            )?;
        } else {
            poll_until_deadline(&mut poll_fds, poll_deadline)?;
        }

        if is_ready(&poll_fds, cancel_index) && !cancel.is_cancelled() {
            // `cancel` raced with `reset` and left a stale wake-up.
            cancel_waker.clear();
        }
        if signal_waker.is_some() && is_ready(&poll_fds, cancel_index + 1) {
            for signal in signal::take_pending_signals() {
                hook.handle_signal(signal);
            }
        }
        let mut read_by_hook = Vec::new();
        for (index, descriptor) in watched_fds.iter().enumerate() {
            if is_ready(&poll_fds, interests.len() + index) {
                hook.handle_readable(index);
                read_by_hook.push(descriptor.as_raw_fd());
            }
        }
        check_cancellation()?;

        if coalescing_deadline.is_some() {
            // Poll again so that the caller reads the coalesced data before the hook renders the next frame.
            let _ = poll_nonblocking(&mut poll_fds[..interests.len()]);
        }
        for (index, interest) in interests.iter().enumerate() {
            // If the caller and the hook poll the same descriptor, input can arrive between the two checks. The hook
            // then consumes the input, and the caller must still be notified.
            let was_consumed_by_hook =
                matches!(interest, Interest::Read(descriptor) if read_by_hook.contains(&descriptor.as_raw_fd()));
            if is_ready(&poll_fds, index) || was_consumed_by_hook {
                return Ok(Some(index));
            }
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(None);
        }
    }
}

pub fn sleep(duration: Duration) -> Result<()> {
    wait_for_readiness(&[], Some(Instant::now() + duration))?;
    Ok(())
}

/// The default no-op `WaitHook`.
struct NoopHook;

impl WaitHook for NoopHook {}

impl<'a> Interest<'a> {
    /// Returns whether the descriptor becomes ready within `timeout`. Ignores cancellation and calls no hook.
    pub fn is_ready_within(self, timeout: Duration) -> bool {
        poll(&mut [self.to_poll_fd()], Timespec::try_from(timeout).ok().as_ref()) == Ok(1)
    }

    fn to_poll_fd(self) -> PollFd<'a> {
        match self {
            Interest::Read(descriptor) => PollFd::from_borrowed_fd(descriptor, PollFlags::IN),
            Interest::Write(descriptor) => PollFd::from_borrowed_fd(descriptor, PollFlags::OUT),
        }
    }
}

fn is_ready(poll_fds: &[PollFd], index: usize) -> bool {
    poll_fds.get(index).is_some_and(|descriptor| !descriptor.revents().is_empty())
}

/// Returns the number of ready `descriptors` without blocking.
fn poll_nonblocking(descriptors: &mut [PollFd]) -> rustix::io::Result<usize> {
    poll(descriptors, Some(&Timespec::default()))
}

/// Polls `descriptors` until `poll_deadline`. May return early on `EINTR`.
fn poll_until_deadline(descriptors: &mut [PollFd], poll_deadline: Option<Instant>) -> Result<()> {
    let timeout = poll_deadline
        .map(|poll_deadline| poll_deadline.saturating_duration_since(Instant::now()).min(MAX_POLL_TIMEOUT));
    match poll(descriptors, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(Error::failure(format!("cannot wait for input: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct ConsumingHook(Arc<Waker>);

    impl WaitHook for ConsumingHook {
        /// Excludes the caller's descriptor from the poll, to reproduce the race deterministically.
        fn get_coalescing_deadline(&self) -> Option<Instant> {
            Some(Instant::now() + Duration::from_secs(1))
        }

        fn list_watched_fds(&self) -> Vec<BorrowedFd<'_>> {
            vec![self.0.as_fd()]
        }

        fn handle_readable(&self, _: usize) {
            self.0.clear();
        }
    }

    /// Counts frames, and makes `stream` readable during the first coalescing interval.
    struct CoalescingHook {
        frame_count: std::cell::Cell<u32>,
        stream: Arc<Waker>,
        keyboard: Waker,
    }

    impl WaitHook for CoalescingHook {
        fn prepare_wait(&self) -> Option<Instant> {
            self.frame_count.set(self.frame_count.get() + 1);
            None
        }

        fn get_coalescing_deadline(&self) -> Option<Instant> {
            Some(Instant::now() + Duration::from_secs(20))
        }

        fn list_watched_fds(&self) -> Vec<BorrowedFd<'_>> {
            vec![self.keyboard.as_fd()]
        }

        fn handle_readable(&self, _: usize) {
            self.stream.wake_poller();
        }
    }

    #[test]
    fn coalesced_input_is_read_before_next_frame() {
        let stream = Arc::new(Waker::new().unwrap());
        let hook =
            Rc::new(CoalescingHook { frame_count: 0.into(), stream: stream.clone(), keyboard: Waker::new().unwrap() });
        hook.keyboard.wake_poller();
        let _hook_guard = set_wait_hook(hook.clone());
        assert_eq!(wait_for_readiness(&[Interest::Read(stream.as_fd())], None), Ok(Some(0)));
        assert_eq!(hook.frame_count.get(), 1);
    }

    #[test]
    fn wait_returns_when_hook_consumes_awaited_input() {
        let keyboard = Arc::new(Waker::new().unwrap());
        let _hook_guard = set_wait_hook(Rc::new(ConsumingHook(keyboard.clone())));
        let keyboard_clone = keyboard.clone();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(50));
            keyboard_clone.wake_poller();
        });
        let deadline = Instant::now() + Duration::from_secs(20);
        assert_eq!(wait_for_readiness(&[Interest::Read(keyboard.as_fd())], Some(deadline)), Ok(Some(0)));
    }
}
