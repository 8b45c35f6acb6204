//! Decodes AWS's binary event stream (`application/vnd.amazon.eventstream`).

use crate::context::{Error, Result};

/// The size of a frame's total length, header length and prelude checksum.
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const MAX_FRAME_BYTES: usize = 32 << 20;
const STRING_HEADER_TYPE: u8 = 7;

/// An incremental decoder that accepts body chunks and yields each complete frame.
#[derive(Default)]
pub struct EventStreamDecoder {
    buffer: Vec<u8>,
    /// The length of the prefix of `buffer` that has been decoded.
    decoded_byte_count: usize,
}

/// One message of an event stream.
pub struct EventFrame<'a> {
    headers: &'a [u8],
    pub payload: &'a [u8],
}

impl EventStreamDecoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.decoded_byte_count));
        self.buffer.extend_from_slice(bytes);
    }

    pub fn decode_next_frame(&mut self) -> Result<Option<EventFrame<'_>>> {
        let bytes = &self.buffer[self.decoded_byte_count..];
        let Some(prelude) = bytes.get(..PRELUDE_BYTES) else { return Ok(None) };
        let frame_length = read_u32(prelude) as usize;
        let payload_offset = PRELUDE_BYTES.saturating_add(read_u32(&prelude[4..]) as usize);
        if frame_length > MAX_FRAME_BYTES || payload_offset.saturating_add(CHECKSUM_BYTES) > frame_length {
            return Err(Error::failure(format!("an event stream frame has an invalid length of {frame_length} bytes")));
        }
        let Some(frame) = bytes.get(..frame_length) else { return Ok(None) };
        let (content, checksum) = frame.split_at(frame_length - CHECKSUM_BYTES);
        let mut crc = flate2::Crc::new();
        crc.update(content);
        if crc.sum() != read_u32(checksum) {
            return Err(Error::failure("an event stream frame has an invalid checksum"));
        }
        self.decoded_byte_count += frame_length;
        Ok(Some(EventFrame { headers: &content[PRELUDE_BYTES..payload_offset], payload: &content[payload_offset..] }))
    }
}

impl EventFrame<'_> {
    /// Returns the value of the string header `name`.
    pub fn find_header(&self, name: &str) -> Option<&str> {
        let mut rest = self.headers;
        loop {
            let (name_length, after_length) = rest.split_first()?;
            let (header_name, after_name) = after_length.split_at_checked(usize::from(*name_length))?;
            let (value_type, after_type) = after_name.split_first()?;
            // The sizes of true, false, byte, short, integer, long, byte array, string, timestamp and UUID values.
            let sizes = [Some(0), Some(0), Some(1), Some(2), Some(4), Some(8), None, None, Some(8), Some(16)];
            let (value, after_value) = match sizes.get(usize::from(*value_type))? {
                Some(size) => after_type.split_at_checked(*size)?,
                None => {
                    let (size, after_size) = after_type.split_first_chunk()?;
                    after_size.split_at_checked(u16::from_be_bytes(*size).into())?
                }
            };
            if header_name == name.as_bytes() && *value_type == STRING_HEADER_TYPE {
                return str::from_utf8(value).ok();
            }
            rest = after_value;
        }
    }
}

fn read_u32(bytes: &[u8]) -> u32 {
    bytes.first_chunk().map_or(0, |chunk| u32::from_be_bytes(*chunk))
}
