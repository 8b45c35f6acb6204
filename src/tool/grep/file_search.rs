//! Searches one file and formats the matches.

use std::borrow::Cow;
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::path::Path;

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};

use crate::os::CancellationToken;
use crate::tool::ToolEnv;
use crate::tool::walk::SkipReason;

const MAX_EXCERPT_BYTES: usize = 400;
/// The number of bytes before the match to include in the excerpt of a long line.
const EXCERPT_PREFIX_BYTES: usize = 100;
/// The maximum line length in bytes; the search of a file stops at a longer line. In multiline mode the limit applies
/// to the entire file.
const MAX_LINE_BYTES: usize = 64 << 20;

/// The output format for a matching file.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputMode {
    Lines { before: usize, after: usize },
    FileName,
    Count,
}

/// The search state of one thread.
pub struct FileSearcher<'a> {
    searcher: Searcher,
    query: SearchQuery<'a>,
}

/// The pattern and output options of a search.
struct SearchQuery<'a> {
    matcher: RegexMatcher,
    output_mode: OutputMode,
    max_bytes: usize,
    tool_env: &'a ToolEnv,
}

impl<'a> FileSearcher<'a> {
    pub fn new(
        matcher: RegexMatcher,
        output_mode: OutputMode,
        multiline: bool,
        max_bytes: usize,
        tool_env: &'a ToolEnv,
    ) -> Self {
        let mut builder = SearcherBuilder::new();
        if let OutputMode::Lines { before, after } = output_mode {
            builder.before_context(before).after_context(after);
        }
        let searcher = builder.multi_line(multiline).build();
        FileSearcher { searcher, query: SearchQuery { matcher, output_mode, max_bytes, tool_env } }
    }

    /// Searches `path` and returns the output lines, plus a reason if the search was incomplete. If `is_explicit` is
    /// true, a binary file is also searched.
    pub fn search_file(
        &mut self,
        path: &Path,
        is_explicit: bool,
        cancel: &CancellationToken,
    ) -> (String, Option<SkipReason>) {
        let Ok(mut file) = File::open(path) else { return (String::new(), Some(SkipReason::UnreadableFile)) };
        self.search_reader(path, &mut file, is_explicit, cancel)
    }

    /// Searches `file`, which may contain text extracted from `path`. Returns the output lines, plus a reason if the
    /// search was incomplete.
    pub fn search_reader(
        &mut self,
        path: &Path,
        file: &mut dyn io::Read,
        is_explicit: bool,
        cancel: &CancellationToken,
    ) -> (String, Option<SkipReason>) {
        self.searcher.set_binary_detection(if is_explicit {
            BinaryDetection::none()
        } else {
            BinaryDetection::quit(0)
        });
        let mut reader =
            BoundedReader { file, cancel, buffered_bytes: 0, buffers_whole_file: self.searcher.multi_line() };
        let mut sink =
            MatchSink { query: &self.query, path, lines: String::new(), match_count: 0, binary_offset: None };
        let result = self.searcher.search_reader(&self.query.matcher, &mut reader, &mut sink);
        let skip_reason = match (result, sink.binary_offset) {
            (Err(_), _) => Some(SkipReason::UnreadableFile),
            (_, Some(offset)) if sink.match_count == 0 && offset < 8192 => Some(SkipReason::Binary),
            (_, Some(_)) => Some(SkipReason::PartlyBinary),
            _ if reader.buffered_bytes > MAX_LINE_BYTES => Some(SkipReason::LineTooLong),
            _ => None,
        };
        let workspace = &self.query.tool_env.workspace;
        let lines = match self.query.output_mode {
            OutputMode::FileName if sink.match_count > 0 => format!("{}\n", workspace.format_display_path(path)),
            OutputMode::Count if sink.match_count > 0 => {
                format!("{}:{}\n", workspace.format_display_path(path), sink.match_count)
            }
            _ => sink.lines,
        };
        (lines, skip_reason)
    }
}

/// A reader that returns EOF on cancellation or when the searcher would buffer more than `MAX_LINE_BYTES`.
struct BoundedReader<'a> {
    file: &'a mut dyn io::Read,
    cancel: &'a CancellationToken,
    buffered_bytes: usize,
    buffers_whole_file: bool,
}

impl io::Read for BoundedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancel.is_cancelled() || self.buffered_bytes > MAX_LINE_BYTES {
            return Ok(0);
        }
        let byte_count = self.file.read(buffer)?;
        self.buffered_bytes = match memchr::memrchr(b'\n', &buffer[..byte_count]) {
            Some(offset) if !self.buffers_whole_file => byte_count - offset,
            _ => self.buffered_bytes + byte_count,
        };
        Ok(byte_count)
    }
}

/// Collects the matches in one file.
struct MatchSink<'a> {
    query: &'a SearchQuery<'a>,
    path: &'a Path,
    lines: String,
    match_count: usize,
    binary_offset: Option<u64>,
}

impl MatchSink<'_> {
    /// Appends `bytes` as numbered lines. Returns false once the output exceeds `max_bytes`.
    fn append_lines(&mut self, separator: char, first_number: Option<u64>, bytes: &[u8]) -> bool {
        let path = self.query.tool_env.workspace.format_display_path(self.path);
        for (line, number) in bytes.split_inclusive(|byte| *byte == b'\n').zip(first_number.unwrap_or(1)..) {
            let excerpt = self.query.extract_excerpt(line.trim_ascii_end());
            let _ = writeln!(self.lines, "{path}{separator}{number}{separator}{excerpt}");
            if self.lines.len() > self.query.max_bytes {
                return false;
            }
        }
        true
    }
}

impl SearchQuery<'_> {
    /// Returns `line`, truncated to the text around the match if it exceeds `MAX_EXCERPT_BYTES`.
    fn extract_excerpt<'l>(&self, line: &'l [u8]) -> Cow<'l, str> {
        if line.len() <= MAX_EXCERPT_BYTES {
            return String::from_utf8_lossy(line);
        }
        // Redact before truncating, because a partial credential would not be detected.
        let mut line = String::from_utf8_lossy(line).into_owned();
        self.tool_env.secrets.scan_workspace_if_requested();
        self.tool_env.secrets.redact_text(&mut line);
        let offset = self.matcher.find(line.as_bytes()).ok().flatten().map_or(0, |matched| matched.start());
        let start = if offset < MAX_EXCERPT_BYTES - EXCERPT_PREFIX_BYTES {
            0
        } else {
            line.floor_char_boundary(offset - EXCERPT_PREFIX_BYTES)
        };
        let end = line.floor_char_boundary(start + MAX_EXCERPT_BYTES);
        let ellipsis = |is_truncated: bool| if is_truncated { "…" } else { "" };
        format!("{}{}{}", ellipsis(start > 0), &line[start..end], ellipsis(end < line.len())).into()
    }
}

impl Sink for MatchSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, matched: &SinkMatch) -> io::Result<bool> {
        self.match_count += 1;
        Ok(match self.query.output_mode {
            OutputMode::Lines { .. } => self.append_lines(':', matched.line_number(), matched.bytes()),
            OutputMode::FileName => false,
            OutputMode::Count => true,
        })
    }

    fn context(&mut self, _: &Searcher, context_lines: &SinkContext) -> io::Result<bool> {
        Ok(self.append_lines('-', context_lines.line_number(), context_lines.bytes()))
    }

    fn binary_data(&mut self, _: &Searcher, offset: u64) -> io::Result<bool> {
        self.binary_offset = Some(offset);
        Ok(false)
    }
}
