//! Splits a byte stream into lines, independent of chunk boundaries.

use super::{Error, Result};

/// An incremental line splitter that accepts LF, CRLF and CR, and scans each byte once.
pub struct LineSplitter {
    buffer: Vec<u8>,
    line_start: usize,
    scan_offset: usize,
    after_cr: bool,
    max_line_bytes: usize,
}

impl LineSplitter {
    /// Creates a splitter that rejects lines longer than `max_line_bytes`.
    pub fn new(max_line_bytes: usize) -> LineSplitter {
        LineSplitter { buffer: Vec::new(), line_start: 0, scan_offset: 0, after_cr: false, max_line_bytes }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.line_start);
        self.scan_offset -= self.line_start;
        self.line_start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// Marks the end of input, terminating a final line that has no line ending.
    pub fn mark_end_of_input(&mut self) {
        if self.line_start < self.buffer.len() {
            self.push(b"\n");
        }
    }

    /// Returns the next complete line without its line ending.
    pub fn read_next_line(&mut self) -> Result<Option<&[u8]>> {
        if self.after_cr && self.line_start < self.buffer.len() {
            self.after_cr = false;
            self.line_start += usize::from(self.buffer[self.line_start] == b'\n');
            self.scan_offset = self.line_start;
        }
        let terminator =
            memchr::memchr2(b'\n', b'\r', &self.buffer[self.scan_offset..]).map(|offset| self.scan_offset + offset);
        self.scan_offset = terminator.unwrap_or(self.buffer.len());
        if self.scan_offset - self.line_start > self.max_line_bytes {
            return Err(Error::failure(format!(
                "a line is longer than the limit of {} MiB",
                self.max_line_bytes >> 20
            )));
        }
        let Some(end) = terminator else { return Ok(None) };
        let line = self.line_start..end;
        self.after_cr = self.buffer[end] == b'\r';
        self.line_start = end + 1;
        self.scan_offset = self.line_start;
        Ok(Some(&self.buffer[line]))
    }
}
