//! Reads one page of text with line numbers. Memory usage is independent of the file size.

use std::fmt::Write;
use std::io::{BufRead, Read};

use crate::context::{Error, Result, text};
use crate::os;

pub const MAX_LINES: usize = 2000;
const MAX_LINE_CHARS: usize = 2000;
const MAX_LINE_BYTES: usize = 4 * MAX_LINE_CHARS;
/// Maximum number of bytes read after a page to count the remaining lines.
const MAX_LINE_COUNT_BYTES: u64 = 16 << 20;

/// The line range and byte limit of a page.
#[derive(Clone, Copy)]
pub struct PageSpec {
    pub first_line: usize,
    pub max_lines: usize,
    pub max_bytes: usize,
}

/// One page of numbered lines.
pub struct TextPage {
    pub text: String,
    /// The number of the first line after this page.
    pub next_line: usize,
    /// The first line that was omitted or truncated, if any.
    pub first_unread_line: Option<usize>,
}

pub fn read_page(reader: &mut dyn BufRead, spec: PageSpec) -> Result<TextPage> {
    let skipped = skip_lines(reader, spec.first_line - 1)?;
    let mut page = TextPage { text: String::new(), next_line: spec.first_line, first_unread_line: None };
    let mut line = Vec::new();
    while let Some(length) = read_line_prefix(reader, &mut line)? {
        let mut character_offsets = (0..line.len()).filter(|offset| !text::is_continuation_byte(line[*offset]));
        if let Some(end) = character_offsets.nth(MAX_LINE_CHARS) {
            line.truncate(end);
        }
        let number = page.next_line;
        if number - spec.first_line == spec.max_lines
            || (number > spec.first_line && page.text.len() + line.len() > spec.max_bytes)
        {
            let total = format_total_lines(reader, number)?;
            let _ = write!(page.text, "[More follows: {total} lines in all. Continue with offset={number}.]");
            page.first_unread_line.get_or_insert(number);
            return Ok(page);
        }
        let line_text = String::from_utf8_lossy(&line);
        if length == line.len() {
            let _ = writeln!(page.text, "{number}\t{}", line_text.strip_suffix('\r').unwrap_or(&line_text));
        } else {
            let omitted_bytes = length - line.len();
            let _ =
                writeln!(page.text, "{number}\t{line_text}[line cut; see its other {omitted_bytes} bytes with bash]");
            page.first_unread_line.get_or_insert(number);
        }
        page.next_line += 1;
    }
    if page.text.pop().is_none() {
        if spec.first_line > 1 {
            return Err(Error::failure(format!("The file has only {}.", text::format_count(skipped, "line"))));
        }
        page.text = "[The file is empty.]".into();
    }
    Ok(page)
}

/// Formats the total line count, given `lines_read`. If more than `MAX_LINE_COUNT_BYTES` bytes remain, the count is a
/// lower bound.
fn format_total_lines(reader: &mut dyn BufRead, lines_read: usize) -> Result<String> {
    let total = lines_read + skip_lines(&mut reader.take(MAX_LINE_COUNT_BYTES), usize::MAX)?;
    Ok(if reader.fill_buf()?.is_empty() { total.to_string() } else { format!("over {}", total - 1) })
}

/// Skips up to `max_lines` lines and returns the number skipped, including an unterminated last line.
fn skip_lines(reader: &mut dyn BufRead, max_lines: usize) -> Result<usize> {
    let mut skipped = 0;
    let mut is_mid_line = false;
    while skipped < max_lines {
        os::check_cancellation()?;
        let buffer = reader.fill_buf()?;
        let Some(&last) = buffer.last() else { return Ok(skipped + usize::from(is_mid_line)) };
        let mut ends = memchr::memchr_iter(b'\n', buffer);
        let count = ends.clone().count().min(max_lines - skipped);
        skipped += count;
        is_mid_line = last != b'\n';
        let consumed_bytes =
            if skipped == max_lines { ends.nth(count - 1).map_or(0, |offset| offset + 1) } else { buffer.len() };
        reader.consume(consumed_bytes);
    }
    Ok(skipped)
}

/// Reads up to `MAX_LINE_BYTES` of the next line into `line`, and returns the line's full length.
fn read_line_prefix(reader: &mut dyn BufRead, line: &mut Vec<u8>) -> Result<Option<usize>> {
    line.clear();
    let mut length = 0;
    loop {
        os::check_cancellation()?;
        let buffer = reader.fill_buf()?;
        if buffer.is_empty() {
            return Ok(Some(length).filter(|length| *length > 0));
        }
        let end = memchr::memchr(b'\n', buffer);
        let chunk = &buffer[..end.unwrap_or(buffer.len())];
        line.extend_from_slice(&chunk[..chunk.len().min(MAX_LINE_BYTES - line.len())]);
        length += chunk.len();
        let consumed_bytes = chunk.len() + usize::from(end.is_some());
        reader.consume(consumed_bytes);
        if end.is_some() {
            return Ok(Some(length));
        }
    }
}
