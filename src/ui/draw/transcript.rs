//! Converts a turn's events to an ordered list of `DrawOp`s, with blank lines between sections.

use std::time::{Duration, Instant};

use super::markdown::MarkdownStream;
use super::{CallView, ColorMode, QuestionView, Reasoning, Span, StyledLine, Table, theme};
use crate::context::{CallStatus, Diff, ErrorKind, Event, ToolKind, text};
use crate::frontend::notices;

/// The idle time after which the stream is treated as paused and the incomplete last word is displayed.
const STREAM_PAUSE_TIMEOUT: Duration = Duration::from_millis(150);
const MAX_MESSAGE_LINES: usize = 30;

/// One drawing operation of a transcript.
pub enum DrawOp {
    StartLine(StyledLine),
    ExtendLine(Vec<Span>),
    EndLine,
    Table(Table),
    /// An index into `Transcript::reasoning`.
    Reasoning(usize),
    /// An index into `Transcript::calls`.
    CallStarted(usize),
    CallEnded(usize),
    Question(QuestionView),
    QuestionAnswered,
}

/// The kind of content being written. A blank line separates different sections.
#[derive(Clone, Copy, PartialEq)]
enum SectionKind {
    /// The transcript is empty or ends with a blank line.
    None,
    Message,
    Reasoning,
    Reply,
    Calls,
    Notes,
}

/// The display model of a conversation, independent of the screen.
pub struct Transcript {
    pub colors: ColorMode,
    pub calls: Vec<CallView>,
    pub reasoning: Vec<Reasoning>,
    /// Whether Ctrl-O has disabled folding.
    pub shows_all: bool,
    /// Whether the front end supports `/show`.
    pub has_show_command: bool,
    /// The arrival time of the latest reply text.
    pub last_text_time: Instant,
    /// Operations that are not yet drawn.
    ops: Vec<DrawOp>,
    /// The indices into `calls` of the running calls.
    running_indices: Vec<usize>,
    /// The reasoning sections and calls since the latest user message, in order.
    turn_parts: Vec<TurnPart>,
    markdown: MarkdownStream,
    section: SectionKind,
    /// The text streamed in the current turn, used to detect a handler that returns a non-streamed answer.
    streamed_text: String,
}

/// A foldable part of a turn, as an index into `reasoning` or `calls`.
enum TurnPart {
    Reasoning(usize),
    Call(usize),
}

impl Transcript {
    pub fn new(colors: ColorMode) -> Transcript {
        Transcript {
            colors,
            calls: Vec::new(),
            reasoning: Vec::new(),
            shows_all: false,
            has_show_command: true,
            last_text_time: Instant::now(),
            ops: Vec::new(),
            running_indices: Vec::new(),
            turn_parts: Vec::new(),
            markdown: MarkdownStream::new(colors),
            section: SectionKind::None,
            streamed_text: String::new(),
        }
    }

    pub fn take_draw_ops(&mut self) -> Vec<DrawOp> {
        std::mem::take(&mut self.ops)
    }

    pub fn iter_running_calls(&self) -> impl Iterator<Item = &CallView> {
        self.running_indices.iter().map(|index| &self.calls[*index])
    }

    /// Returns whether the last line is blank.
    pub fn ends_with_blank_line(&self) -> bool {
        self.section == SectionKind::None || self.get_live_reasoning().is_some()
    }

    pub fn is_replying(&self) -> bool {
        self.section == SectionKind::Reply
    }

    /// Returns the reasoning that is still streaming. Always `None` in plain mode, which prints reasoning as reply
    /// text.
    pub fn get_live_reasoning(&self) -> Option<&Reasoning> {
        if self.section == SectionKind::Reasoning && !self.colors.is_plain() { self.reasoning.last() } else { None }
    }

    pub fn add_event(&mut self, event: Event) {
        match event {
            Event::CallProgress { .. } => self.end_text_stream(),
            Event::AgentProgress { id, step, tokens, .. } => {
                if let Some(call) = self.find_running_call(&id) {
                    call.progress = Some((step, tokens));
                }
            }
            Event::Text { content } => {
                self.streamed_text.push_str(&content);
                self.append_stream_content(SectionKind::Reply, &content);
            }
            Event::Thinking { content } => self.append_stream_content(SectionKind::Reasoning, &content),
            Event::ToolStart { id, name, kind, arguments, summary } => {
                let call = self.start_call(id, name, kind);
                call.arguments = arguments;
                call.summary = summary;
            }
            Event::ToolOutput { id, content } => {
                if let Some(call) = self.find_running_call(&id) {
                    call.add_output(&content);
                }
            }
            Event::ToolEnd { id, status, content, diffs, changed_files, .. } => {
                if let Some(call) = self.find_running_call(&id) {
                    call.changed_file_count = changed_files;
                }
                self.end_call(&id, status, content, diffs);
            }
            Event::Retry { .. } => {
                let suffix = if self.is_streaming() { "; the reply starts over" } else { "" };
                self.streamed_text.clear();
                self.add_note(&(notices::format_event_notice(&event).unwrap_or_default() + suffix));
            }
            Event::Final(result) => {
                if !self.streamed_text.contains(result.content.trim()) {
                    self.end_text_stream();
                    self.append_stream_content(SectionKind::Reply, &result.content);
                }
                self.end_turn();
            }
            Event::Error(error) => {
                self.end_turn();
                match error.kind {
                    ErrorKind::Interrupted => self.add_lines([StyledLine::new("Interrupted.", theme::WARNING)]),
                    _ => self.add_error(&error.message),
                }
            }
            _ => {
                if let Some(notice) = notices::format_event_notice(&event) {
                    self.add_note(&notice);
                }
            }
        }
    }

    /// Registers the calls in `events` for `/show` numbering, without emitting draw operations.
    pub fn add_hidden_calls(&mut self, events: impl Iterator<Item = Event>) {
        let ops_before = self.ops.len();
        let section = self.section;
        for event in events {
            self.add_event(event);
        }
        self.ops.truncate(ops_before);
        self.section = section;
    }

    /// Emits the complete words of the streaming line. Returns the time at which the remainder can be emitted.
    pub fn flush_words(&mut self) -> Option<Instant> {
        let is_paused = self.last_text_time.elapsed() >= STREAM_PAUSE_TIMEOUT;
        self.markdown.flush_words(is_paused, &mut self.ops);
        (self.markdown.has_pending_text() && !is_paused).then_some(self.last_text_time + STREAM_PAUSE_TIMEOUT)
    }

    /// Appends the user message `content`, truncated if the line count exceeds `MAX_MESSAGE_LINES`.
    pub fn add_user_message(&mut self, content: &str) {
        self.end_section();
        self.record_echoed_message(content);
        let lines: Vec<_> = content.lines().collect();
        let visible_count = if lines.len() > MAX_MESSAGE_LINES { MAX_MESSAGE_LINES / 3 } else { lines.len() };
        let marker = |marker: &str| StyledLine::new(marker, theme::MESSAGE_MARKER).with_text(" ", theme::TEXT);
        let mut prefix = StyledLine { indent: marker(" ").spans, ..marker(self.colors.select_symbol("›", ">")) };
        for line in &lines[..visible_count] {
            let next_prefix = prefix.create_continuation_line();
            self.add_line(prefix.with_text(text::truncate_middle(line, 4000), theme::STRONG));
            prefix = next_prefix;
        }
        if visible_count < lines.len() {
            self.add_line(StyledLine::new(
                format!("  and {}", text::format_count(lines.len() - visible_count, "more line")),
                theme::DIM,
            ));
        }
    }

    /// Records a user message that the terminal has already echoed.
    pub fn record_echoed_message(&mut self, content: &str) {
        self.section = SectionKind::Message;
        if !content.starts_with('/') {
            self.turn_parts.clear();
        }
    }

    /// Appends hame's own output, such as notices and command results.
    pub fn add_lines(&mut self, lines: impl IntoIterator<Item = StyledLine>) {
        // A command's output follows the command without a blank line.
        if self.section != SectionKind::Message {
            self.switch_section(SectionKind::Notes);
        }
        self.section = SectionKind::Notes;
        for line in lines {
            self.add_line(line);
        }
    }

    pub fn add_note(&mut self, note: &str) {
        self.add_lines(note.lines().map(|line| StyledLine::new(line, theme::DIM)));
    }

    pub fn add_error(&mut self, message: &str) {
        let mut prefix =
            StyledLine::new(self.colors.select_symbol("✗ ", "error: "), theme::ERROR).with_hanging_indent();
        for line in message.lines() {
            let next_prefix = prefix.create_continuation_line();
            self.add_lines([prefix.with_text(line, theme::ERROR)]);
            prefix = next_prefix;
        }
    }

    /// Inserts `note` without ending the current section.
    pub fn insert_note(&mut self, note: &str) {
        self.interrupt_line();
        for line in note.lines() {
            self.add_line(StyledLine::new(line, theme::DIM));
        }
    }

    /// Runs `append` to insert output between blank lines, then resumes any interrupted stream.
    pub fn insert_section<T>(&mut self, append: impl FnOnce(&mut Transcript) -> T) -> T {
        if !self.is_streaming() {
            return append(self);
        }
        self.interrupt_line();
        let section = self.section;
        let markdown = std::mem::replace(&mut self.markdown, MarkdownStream::new(self.colors));
        self.section = if self.ends_with_blank_line() { SectionKind::None } else { SectionKind::Calls };
        let result = append(self);
        self.end_section();
        self.markdown = markdown;
        self.section = section;
        result
    }

    /// Ends the current section with a blank line.
    pub fn end_section(&mut self) {
        self.switch_section(SectionKind::None);
    }

    pub fn open_question(&mut self, question: QuestionView) {
        self.switch_section(SectionKind::Calls);
        self.ops.push(DrawOp::Question(question));
    }

    /// Closes the prompt and restarts the timer of `call_id`, so that its duration excludes the user's response time.
    pub fn close_question(&mut self, call_id: &str) {
        self.ops.push(DrawOp::QuestionAnswered);
        if let Some(call) = self.find_running_call(call_id)
            && call.kind != ToolKind::Agent
            && call.output.is_empty()
        {
            call.start_time = Instant::now();
        }
    }

    /// Renders the latest turn's reasoning and calls in full, for screens that cannot redraw earlier output.
    pub fn render_unfolded_turn(&self, width: usize) -> Vec<StyledLine> {
        let mut lines = Vec::new();
        for part in &self.turn_parts {
            match *part {
                TurnPart::Reasoning(index) => {
                    lines.extend(self.reasoning[index].render_lines(true, width, self.colors))
                }
                TurnPart::Call(index) => {
                    let call = &self.calls[index];
                    lines.push(call.render_headline(width, self.colors));
                    if !call.is_foldable() {
                        lines.extend(call.render_full_output(self.colors));
                    }
                }
            }
        }
        lines
    }

    /// Ends the streaming section, so that later text starts a new reply.
    pub fn end_text_stream(&mut self) {
        if self.is_streaming() {
            self.end_section();
        }
    }

    pub fn end_turn(&mut self) {
        if self.get_live_reasoning().is_some() {
            self.end_section();
        }
        self.markdown.finish_stream(&mut self.ops);
        self.streamed_text = String::new();
        while let Some(index) = self.running_indices.first() {
            let call = &self.calls[*index];
            self.end_call(&call.id.clone(), CallStatus::Failed, format!("{}\n[unfinished]", call.output), Vec::new());
        }
    }

    fn is_streaming(&self) -> bool {
        matches!(self.section, SectionKind::Reply | SectionKind::Reasoning)
    }

    fn append_stream_content(&mut self, section: SectionKind, mut content: &str) {
        if self.section != section {
            content = content.trim_start_matches(['\n', '\r']);
            if content.trim().is_empty() {
                return;
            }
            self.start_stream(section);
        }
        if self.get_live_reasoning().is_none() {
            self.last_text_time = Instant::now();
            self.markdown.push_chunk(content, &mut self.ops);
        } else if let Some(reasoning) = self.reasoning.last_mut() {
            reasoning.text.push_str(content);
        }
    }

    fn start_stream(&mut self, section: SectionKind) {
        self.switch_section(section);
        self.markdown = MarkdownStream::new(self.colors);
        if section == SectionKind::Reasoning && self.colors.is_plain() {
            self.markdown.push_chunk("(thinking) ", &mut self.ops);
        } else if section == SectionKind::Reasoning {
            self.turn_parts.push(TurnPart::Reasoning(self.reasoning.len()));
            self.reasoning.push(Reasoning::default());
        }
    }

    fn start_call(&mut self, id: String, name: String, kind: ToolKind) -> &mut CallView {
        self.switch_section(SectionKind::Calls);
        let index = self.calls.len();
        self.ops.push(DrawOp::CallStarted(index));
        self.running_indices.push(index);
        self.calls
            .push(CallView { has_show_command: self.has_show_command, ..CallView::new(index + 1, id, name, kind) });
        &mut self.calls[index]
    }

    pub fn find_running_call(&mut self, id: &str) -> Option<&mut CallView> {
        let index = self.running_indices.iter().find(|index| self.calls[**index].id == id)?;
        self.calls.get_mut(*index)
    }

    fn end_call(&mut self, id: &str, status: CallStatus, output: String, diffs: Vec<Diff>) {
        let Some(call) = self.find_running_call(id) else { return };
        call.status = Some(status);
        call.output = output;
        call.diffs = diffs;
        call.duration = call.start_time.elapsed();
        let index = call.number - 1;
        self.running_indices.retain(|running_index| *running_index != index);
        self.switch_section(SectionKind::Calls);
        self.turn_parts.push(TurnPart::Call(index));
        self.ops.push(DrawOp::CallEnded(index));
    }

    fn interrupt_line(&mut self) {
        self.markdown.flush_words(false, &mut self.ops);
        self.markdown.interrupt_line(&mut self.ops);
    }

    fn switch_section(&mut self, section: SectionKind) {
        if self.section == section {
            return;
        }
        if self.get_live_reasoning().is_some() {
            self.ops.push(DrawOp::Reasoning(self.reasoning.len() - 1));
        }
        self.markdown.finish_stream(&mut self.ops);
        if self.section != SectionKind::None {
            self.add_line(StyledLine::default());
        }
        self.section = section;
    }

    fn add_line(&mut self, line: StyledLine) {
        self.ops.extend([DrawOp::StartLine(line), DrawOp::EndLine]);
    }
}
