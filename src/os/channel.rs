//! A multi-producer channel whose receiver has a file descriptor that `wait` can poll.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::{Interest, Waker, wait_for_readiness};
use crate::context::Result;

/// The receiver of a pollable channel.
pub struct PollableChannel<T> {
    receiver: mpsc::Receiver<T>,
    sender: Sender<T>,
}

/// A cloneable sender for a [`PollableChannel`].
pub struct Sender<T> {
    channel: mpsc::Sender<T>,
    waker: Arc<Waker>,
}

impl<T> PollableChannel<T> {
    pub fn new() -> io::Result<PollableChannel<T>> {
        let (channel, receiver) = mpsc::channel();
        Ok(PollableChannel { receiver, sender: Sender { channel, waker: Arc::new(Waker::new()?) } })
    }

    pub fn sender(&self) -> Sender<T> {
        self.sender.clone()
    }

    /// Receives a message without blocking. After the descriptor becomes readable, call `try_receive` until it returns
    /// `None`.
    pub fn try_receive_message(&self) -> Option<T> {
        if let Ok(message) = self.receiver.try_recv() {
            return Some(message);
        }
        // Clearing the waker can discard the wake-up of a concurrent send, so check the queue again.
        self.sender.waker.clear();
        self.receiver.try_recv().ok()
    }

    /// Blocks until the descriptor is readable or a signal arrives. Unlike a `wait`, a `WaitHook` may call it.
    pub fn block_until_readable(&self) {
        Interest::Read(self.as_fd()).is_ready_within(Duration::from_secs(86_400));
    }

    /// Blocks until a message arrives. Returns `None` if `deadline` expires first.
    pub fn receive_message(&self, deadline: Option<Instant>) -> Result<Option<T>> {
        loop {
            if let Some(message) = self.try_receive_message() {
                return Ok(Some(message));
            }
            if wait_for_readiness(&[Interest::Read(self.as_fd())], deadline)?.is_none() {
                return Ok(None);
            }
        }
    }

    /// Blocks until a message arrives, ignoring cancellation. Used during cleanup, when `receive` would fail
    /// immediately.
    #[expect(clippy::expect_used, reason = "`self.sender` keeps the channel connected")]
    pub fn receive_message_ignoring_cancellation(&self) -> T {
        self.receiver.recv().expect("the channel owns a sender")
    }
}

impl<T> AsFd for PollableChannel<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.waker.as_fd()
    }
}

impl<T> Sender<T> {
    /// Sends `message`. Returns `false` if the receiver was dropped.
    pub fn send(&self, message: T) -> bool {
        let is_sent = self.channel.send(message).is_ok();
        self.waker.wake_poller();
        is_sent
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Sender<T> {
        Sender { channel: self.channel.clone(), waker: self.waker.clone() }
    }
}
