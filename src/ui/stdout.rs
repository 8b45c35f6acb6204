//! Buffered stdout for streamed chunks, flushed before each wait.

use std::cell::RefCell;
use std::time::Instant;

use crate::context::{Error, Result};
use crate::os::{CancellationToken, WaitHook, stdio};

/// The unwritten bytes, and the first write error.
#[derive(Default)]
pub struct BufferedStdout {
    buffer: RefCell<Vec<u8>>,
    write_error: RefCell<Option<Error>>,
}

impl BufferedStdout {
    pub fn append_to_buffer(&self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.buffer.borrow_mut());
    }

    /// Writes the buffer to stdout. The first write error cancels the turn, and is returned by every later call.
    pub fn flush(&self) -> Result<()> {
        let mut buffer = self.buffer.borrow_mut();
        let mut write_error = self.write_error.borrow_mut();
        if write_error.is_none()
            && let Err(error) = stdio::write_all(stdio::stdout(), &buffer)
        {
            CancellationToken::get_current_token().cancel();
            *write_error = Some(error);
        }
        buffer.clear();
        write_error.clone().map_or(Ok(()), Err)
    }
}

impl WaitHook for BufferedStdout {
    fn prepare_wait(&self) -> Option<Instant> {
        let _ = self.flush();
        None
    }
}
