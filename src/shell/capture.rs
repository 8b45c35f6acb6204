//! Captures the head and tail of a command's output in bounded memory, and spills long output to a file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use super::terminal_text::{MAX_CURSOR_REACH_BYTES, TerminalText};
use crate::NAME;
use crate::checkpoint::Journal;
use crate::secrets::Secrets;

const MAX_SPILL_BYTES: u64 = 64 << 20;
/// The minimum number of bytes spilled at once. Redaction also scans the context on each side of them.
const MIN_SPILL_BYTES: usize = 256 << 10;

/// A command's output, with terminal control sequences applied and secrets redacted, truncated to approximately
/// `max_bytes` bytes.
pub struct OutputCapture {
    max_bytes: usize,
    /// The most recent output. Older bytes move to `spill_file`.
    terminal: TerminalText,
    /// The first bytes of the output, retained when spilling starts.
    head: Vec<u8>,
    /// The number of leading bytes of `terminal` that are already spilled, and are retained as context for redaction.
    context_length: usize,
    /// The number of spilled bytes, after redaction.
    spilled_bytes: u64,
    spill_file: Option<SpillFile>,
    /// The journal of the session that owns and deletes `spill_file`.
    journal: Journal,
    secrets: Arc<Secrets>,
}

/// The temporary file that stores long output.
struct SpillFile {
    file: File,
    path: PathBuf,
    length: u64,
}

impl OutputCapture {
    pub fn new(max_bytes: usize, journal: &Journal, secrets: Arc<Secrets>) -> OutputCapture {
        let journal = journal.clone();
        OutputCapture {
            max_bytes,
            terminal: TerminalText::default(),
            head: Vec::new(),
            context_length: 0,
            spilled_bytes: 0,
            spill_file: None,
            journal,
            secrets,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let retained_bytes = self.max_bytes.max(MAX_CURSOR_REACH_BYTES);
        let length = self.terminal.text().len();
        if length > 2 * retained_bytes + MIN_SPILL_BYTES {
            let end = length - retained_bytes;
            self.spill_bytes(&self.secrets.redact_range(self.terminal.text(), self.context_length..end, false));
            self.terminal.drop_prefix(end - Secrets::CONTEXT_BYTES);
            self.context_length = Secrets::CONTEXT_BYTES;
        }
        self.terminal.push(bytes);
    }

    /// Returns the unredacted tail of the output, including all bytes from the last `push`.
    pub fn terminal(&self) -> &TerminalText {
        &self.terminal
    }

    /// Appends the redacted `bytes` to `spill_file`.
    fn spill_bytes(&mut self, bytes: &[u8]) {
        if self.spilled_bytes == 0 {
            self.head = bytes[..find_character_start(bytes, self.max_bytes / 3)].to_vec();
            self.spill_file = SpillFile::create_file();
            if let Some(spill_file) = &self.spill_file {
                self.journal.register_output_file(&spill_file.path);
            }
        }
        // Stop appending after a failed write, so that the file has no gaps.
        if let Some(spill_file) = &mut self.spill_file
            && spill_file.length == self.spilled_bytes
        {
            spill_file.append_bytes(bytes);
        }
        self.spilled_bytes += bytes.len() as u64;
    }

    pub fn finish_capture(mut self) -> String {
        let text = self.terminal.text();
        if !text.is_empty() {
            // The command may have printed a secret file that it created.
            self.secrets.scan_workspace();
        }
        let text = &self.secrets.redact_range(text, self.context_length..text.len(), false);
        if self.spilled_bytes == 0 && text.len() <= self.max_bytes {
            return String::from_utf8_lossy(text).into_owned();
        }
        // Allocate two thirds of `max_bytes` to the tail, because errors and summaries are at the end of the output.
        let tail = &text[find_character_start(text, text.len().saturating_sub(self.max_bytes / 3 * 2))..];
        self.spill_bytes(text);
        let head = &self.head[..find_truncation_offset(memchr::memrchr, &self.head).unwrap_or(self.head.len())];
        let tail = &tail[find_truncation_offset(memchr::memchr, tail.trim_ascii_end()).unwrap_or(0)..];
        let location = match &self.spill_file {
            Some(spill_file) if spill_file.length == self.spilled_bytes => {
                format!("The whole output is in {}", spill_file.path.display())
            }
            Some(spill_file) => {
                format!("The first {} MiB are in {}", spill_file.length >> 20, spill_file.path.display())
            }
            None => "No temporary file could be made for the rest".into(),
        };
        let omitted_bytes = self.spilled_bytes.saturating_sub((head.len() + tail.len()) as u64);
        let head = String::from_utf8_lossy(head);
        let tail = String::from_utf8_lossy(tail);
        format!("{}\n[{omitted_bytes} bytes left out. {location}]\n{tail}", head.trim_end_matches('\n'))
    }
}

impl SpillFile {
    fn create_file() -> Option<SpillFile> {
        let file = tempfile::Builder::new().prefix(&format!("{NAME}-")).suffix(".log").tempfile().ok()?;
        let (file, path) = file.keep().ok()?;
        Some(SpillFile { file, path, length: 0 })
    }

    fn append_bytes(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min((MAX_SPILL_BYTES - self.length) as usize)];
        if self.file.write_all(bytes).is_ok() {
            self.length += bytes.len() as u64;
        }
    }
}

/// Returns the offset of the UTF-8 character that contains `offset`, or `bytes.len()` if `offset` is past the end.
fn find_character_start(bytes: &[u8], offset: usize) -> usize {
    let is_start = |index: &usize| !bytes.get(*index).copied().is_some_and(crate::context::text::is_continuation_byte);
    (offset.saturating_sub(3)..=offset).rev().find(is_start).unwrap_or(offset).min(bytes.len())
}

/// Finds a line boundary, or else a word boundary.
fn find_truncation_offset(find: fn(u8, &[u8]) -> Option<usize>, bytes: &[u8]) -> Option<usize> {
    find(b'\n', bytes).or_else(|| find(b' ', bytes)).map(|offset| offset + 1)
}
