//! Line-based REPL input from a pipe or file.

use crate::context::{Error, Result, text};
use crate::os::{stdio, terminal};

/// Standard input, when it is not a terminal.
#[derive(Default)]
pub struct PipeInput {
    buffer: Vec<u8>,
    is_eof: bool,
}

impl PipeInput {
    /// Reads the next line, including backslash continuations. Returns `None` at EOF.
    pub fn read_message(&mut self) -> Result<Option<String>> {
        let mut message = String::new();
        while let Some(line) = self.take_line_at_offset(0)? {
            match line.strip_suffix('\\') {
                Some(part) => message.extend([part, "\n"]),
                None => return Ok(Some(message + &line)),
            }
        }
        Ok(if message.is_empty() { None } else { Some(message) })
    }

    /// Buffers all available input and returns the buffered byte count; those bytes cannot answer a later prompt.
    /// Returns `None` if the buffer reaches `MAX_INPUT_BYTES`.
    pub fn buffer_available_input(&mut self) -> Option<usize> {
        if !terminal::read_available_input(&mut self.buffer) {
            self.is_eof = true;
        }
        if self.buffer.len() < stdio::MAX_INPUT_BYTES { Some(self.buffer.len()) } else { None }
    }

    /// Removes and returns the first line that starts at or after `offset`. Earlier lines stay buffered as messages.
    pub fn take_line_after_offset(&mut self, offset: usize) -> Result<Option<String>> {
        if offset == 0 {
            return self.take_line_at_offset(0);
        }
        match self.read_to_newline(offset - 1)? {
            Some(end) => self.take_line_at_offset(end + 1),
            None => Ok(None),
        }
    }

    fn take_line_at_offset(&mut self, start: usize) -> Result<Option<String>> {
        let end = self.read_to_newline(start)?.map_or(self.buffer.len(), |end| end + 1);
        let line: Vec<_> = self.buffer.drain(start..end).collect();
        if line.is_empty() {
            return Ok(None);
        }
        Ok(Some(text::decode_bytes(&line).0.trim_end_matches('\n').into()))
    }

    /// Reads until the buffer has a newline at or after `search_start`. Returns the newline's offset, or `None` at EOF.
    fn read_to_newline(&mut self, mut search_start: usize) -> Result<Option<usize>> {
        let mut chunk = vec![0; 16 << 10];
        loop {
            let newline_offset = memchr::memchr(b'\n', &self.buffer[search_start..]).map(|index| search_start + index);
            if newline_offset.is_some() || self.is_eof {
                return Ok(newline_offset);
            }
            search_start = self.buffer.len();
            if search_start > stdio::MAX_INPUT_BYTES {
                return Err(Error::usage(format!(
                    "a line of standard input is over {} MiB",
                    stdio::MAX_INPUT_BYTES >> 20
                )));
            }
            let byte_count = stdio::read_stdin(&mut chunk, None)?.unwrap_or(0);
            self.buffer.extend_from_slice(&chunk[..byte_count]);
            self.is_eof = byte_count == 0;
        }
    }
}
