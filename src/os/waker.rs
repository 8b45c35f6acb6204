//! A flag that `wait` can poll.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};

/// A self-pipe that is readable from `wake` until `clear`.
pub struct Waker {
    reader: PipeReader,
    writer: PipeWriter,
}

impl Waker {
    pub fn new() -> io::Result<Waker> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        Ok(Waker { reader, writer })
    }

    /// Makes the descriptor readable. Async-signal-safe.
    pub fn wake_poller(&self) {
        // Ignore `EAGAIN`: a full pipe is already readable.
        let _ = rustix::io::write(&self.writer, &[0]);
    }

    pub fn clear(&self) {
        while (&self.reader).read(&mut [0; 256]).is_ok_and(|byte_count| byte_count == 256) {}
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
