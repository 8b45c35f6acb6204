//! Decodes a response body as server-sent events or as JSON Lines.

use std::borrow::Cow;

use crate::context::{Error, LineSplitter, Result};

const MAX_EVENT_BYTES: usize = 32 << 20;

/// An incremental decoder that accepts body chunks and yields the data of each complete event.
pub struct SseDecoder {
    lines: LineSplitter,
    is_server_sent: bool,
    data: Vec<u8>,
    /// Whether `data` holds an event that `next_event` has already returned.
    is_delivered: bool,
    is_eof: bool,
    /// The last `id:` field, used with `retry_ms` to resume a disconnected stream.
    pub last_id: Option<String>,
    pub retry_ms: Option<u64>,
}

impl SseDecoder {
    pub fn for_server_sent_events() -> SseDecoder {
        let (lines, data) = (LineSplitter::new(MAX_EVENT_BYTES), Vec::new());
        SseDecoder {
            lines,
            is_server_sent: true,
            data,
            is_delivered: false,
            is_eof: false,
            last_id: None,
            retry_ms: None,
        }
    }

    pub fn for_json_lines() -> SseDecoder {
        SseDecoder { is_server_sent: false, ..SseDecoder::for_server_sent_events() }
    }

    /// Appends a chunk of the body. An empty `bytes` marks the end of the body.
    pub fn push(&mut self, bytes: &[u8]) {
        self.is_eof = bytes.is_empty();
        if self.is_eof { self.lines.mark_end_of_input() } else { self.lines.push(bytes) }
    }

    /// Returns the data of the next complete event. `event:` fields are ignored, because every protocol repeats the
    /// event type in the data.
    pub fn decode_next_event(&mut self) -> Result<Option<Cow<'_, str>>> {
        if std::mem::take(&mut self.is_delivered) {
            self.data.clear();
        }
        loop {
            let is_complete = match self.lines.read_next_line()? {
                None if self.is_eof && !self.data.is_empty() => true,
                None => return Ok(None),
                Some([]) => true,
                Some(line) => {
                    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
                    if let Some(data) = if self.is_server_sent { line.strip_prefix(b"data:") } else { Some(line) } {
                        if !self.data.is_empty() {
                            self.data.push(b'\n');
                        }
                        self.data.extend_from_slice(data.trim_ascii_start());
                    } else if let Some(id) = line.strip_prefix(b"id:") {
                        self.last_id = Some(String::from_utf8_lossy(id.trim_ascii()).into());
                    } else if let Some(delay) = line.strip_prefix(b"retry:") {
                        self.retry_ms = String::from_utf8_lossy(delay.trim_ascii()).parse().ok();
                    }
                    !self.is_server_sent
                }
            };
            if self.data.len() > MAX_EVENT_BYTES {
                return Err(Error::failure(format!(
                    "a response stream event is longer than the limit of {} MiB",
                    MAX_EVENT_BYTES >> 20
                )));
            }
            if is_complete && !self.data.is_empty() {
                self.is_delivered = true;
                // Try `from_utf8` first, which is several times faster than `from_utf8_lossy`.
                return Ok(Some(
                    str::from_utf8(&self.data).map_or_else(|_| String::from_utf8_lossy(&self.data), Cow::from),
                ));
            }
        }
    }
}
