//! The page's transcript, built from a session replay and then from turn events.

use serde_json::Value;

use super::diff::DiffView;
use super::markup::Markup;
use super::protocol::{BlockView, LevelOption, PageUpdate, allocate_unique_id};
use crate::agent::Session;
use crate::context::{Error, Event, Level, Result, ToolKind, text};
use crate::frontend::highlight::Highlighter;
use crate::frontend::{self, FrontEnd, OutputBlock, ReplayStep, commands, notices};
use crate::serve::REPLAY_EXTENT;

/// The maximum length in bytes of a call summary that fits in the card heading on a phone screen.
const MAX_SHORT_SUMMARY_BYTES: usize = 28;

/// A transcript entry. Only the last entry is mutable, and only by appending.
pub enum TranscriptEntry {
    Text(String),
    Thinking(String),
    /// A serialized `PageUpdate`.
    Serialized(String),
}

/// A list of entries that each tab reads from index 0, so that a page reload requires no special handling.
pub struct PageTranscript {
    /// The transcript's identifier. Removing entries assigns a new number, which makes each tab reload the transcript.
    pub number: u64,
    pub entries: Vec<TranscriptEntry>,
}

impl PageTranscript {
    /// Builds the transcript from the stored history of `session`, excluding undone turns.
    pub fn from_session(session: &Session) -> Result<PageTranscript> {
        let mut transcript = PageTranscript { number: allocate_unique_id(), entries: Vec::new() };
        transcript.add_update(PageUpdate::Menus {
            commands: commands::list_menu_entries(FrontEnd::Server, &session.handle()),
            levels: Level::ALL.map(|level| LevelOption { name: level.name(), meaning: level.description() }).into(),
        });
        for step in frontend::replay_session(session, REPLAY_EXTENT)? {
            match step {
                ReplayStep::UserMessage { text, .. } => transcript.add_user_message(&text),
                ReplayStep::Event(event) => transcript.add_event(event),
            }
        }
        transcript.end_turn();
        Ok(transcript)
    }

    fn add_update(&mut self, update: PageUpdate) {
        self.entries.push(TranscriptEntry::Serialized(update.to_escaped_json()));
    }

    pub fn add_user_message(&mut self, content: &str) {
        self.add_update(PageUpdate::User { content });
    }

    pub fn add_notice(&mut self, message: &str) {
        self.add_update(PageUpdate::Notice { message, voids_reply: false });
    }

    pub fn add_error(&mut self, error: &Error) {
        self.add_update(PageUpdate::Error { kind: error.kind, message: &error.message });
    }

    pub fn add_report(&mut self, blocks: &[OutputBlock]) {
        if !blocks.is_empty() {
            self.add_update(PageUpdate::Report { blocks: BlockView::from_blocks(blocks) });
        }
    }

    /// Keeps only the first `count` entries.
    pub fn truncate(&mut self, count: usize) {
        self.entries.truncate(count);
        self.number = allocate_unique_id();
    }

    pub fn end_turn(&mut self) {
        self.add_update(PageUpdate::End);
    }

    pub fn add_event(&mut self, event: Event) {
        if let Some(message) = notices::format_event_notice(&event) {
            return self.add_update(PageUpdate::Notice {
                message: &message,
                voids_reply: matches!(event, Event::Retry { .. }),
            });
        }
        match event {
            Event::Text { content } => match self.entries.last_mut() {
                Some(TranscriptEntry::Text(existing_text)) => existing_text.push_str(&content),
                _ => self.entries.push(TranscriptEntry::Text(content)),
            },
            Event::Thinking { content } => match self.entries.last_mut() {
                Some(TranscriptEntry::Thinking(existing_text)) => existing_text.push_str(&content),
                _ => self.entries.push(TranscriptEntry::Thinking(content)),
            },
            Event::ToolStart { id, name, kind, arguments, summary } => {
                let input = render_call_input(kind, &arguments, &summary);
                self.add_update(PageUpdate::ToolStart {
                    id: &id,
                    name: &name,
                    kind,
                    summary: text::truncate_line(&summary, 300),
                    input,
                });
            }
            Event::ToolEnd { id, status, content, diffs, changed_files, .. } => {
                let diffs = DiffView::from_diffs(&diffs);
                self.add_update(PageUpdate::ToolEnd { id: &id, status, content: &content, diffs, changed_files });
            }
            Event::Usage(_) => self.add_update(PageUpdate::End),
            Event::Error(error) => self.add_error(&error),
            _ => {}
        }
    }
}

/// Renders the full command or `arguments`. Returns empty markup if `summary` already contains the full input.
fn render_call_input(kind: ToolKind, arguments: &Value, summary: &str) -> Markup {
    let is_short = summary.len() <= MAX_SHORT_SUMMARY_BYTES && !summary.contains('\n');
    match arguments["command"].as_str() {
        _ if is_short && arguments.as_object().is_none_or(|fields| fields.len() <= 1) => Markup::default(),
        Some(command) if matches!(kind, ToolKind::Command | ToolKind::UserCommand) => {
            Markup::from_code(command, Highlighter::for_fence("sh").as_mut())
        }
        // Truncate edit arguments, which can contain an entire file. The diff replaces the arguments later.
        _ if kind == ToolKind::Edit => Markup::from_code(&text::truncate_middle(&format!("{arguments:#}"), 4000), None),
        _ => Markup::from_code(&format!("{arguments:#}"), Highlighter::for_fence("json").as_mut()),
    }
}
