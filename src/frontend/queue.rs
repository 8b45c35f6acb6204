//! The queue of input lines that have not run yet.

use crate::agent::SessionHandle;
use std::collections::VecDeque;

use super::FrontEnd;
use super::line::{LineKind, classify_line, get_command_prefix_length};

/// A FIFO queue of input lines. Leading messages may be added to the running turn; any other line blocks the queue
/// until the turn ends.
#[derive(Default)]
pub struct InputQueue {
    lines: VecDeque<QueuedLine>,
    last_id: u64,
}

/// A line in the queue.
pub struct QueuedLine {
    /// A unique line ID. IDs are never reused, so a removal request with a stale ID cannot remove a different line.
    #[cfg_attr(not(feature = "web"), expect(dead_code, reason = "only the page refers to a line by its id"))]
    pub id: u64,
    pub text: String,
}

impl InputQueue {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &QueuedLine> {
        self.lines.iter()
    }

    /// Appends `text` and returns its id.
    pub fn push(&mut self, text: String) -> u64 {
        self.last_id += 1;
        self.lines.push_back(QueuedLine { id: self.last_id, text });
        self.last_id
    }

    /// Prepends `text`, such as a picker selection, as the next line to run. Returns the line ID.
    pub fn push_front(&mut self, text: String) -> u64 {
        self.last_id += 1;
        self.lines.push_front(QueuedLine { id: self.last_id, text });
        self.last_id
    }

    pub fn pop(&mut self) -> Option<String> {
        self.lines.pop_front().map(|queued| queued.text)
    }

    /// Removes the line with the given `id`. Returns `None` if the line has already been dequeued.
    #[cfg(feature = "web")]
    pub fn remove(&mut self, id: u64) -> Option<String> {
        let index = self.lines.iter().position(|queued| queued.id == id)?;
        self.lines.remove(index).map(|queued| queued.text)
    }

    /// Removes and returns the messages at the front of the queue, for `Output::take_queued_messages`.
    pub fn take_leading_messages(&mut self, front_end: FrontEnd, handle: &SessionHandle) -> Vec<String> {
        let is_message =
            |queued: &&QueuedLine| matches!(classify_line(&queued.text, front_end, handle), Ok(LineKind::Message));
        let count = self.lines.iter().take_while(is_message).count();
        self.lines.drain(..count).map(|queued| queued.text).collect()
    }

    /// Drains the queue and returns its lines followed by `draft`. Called after an interrupt, because the queued lines
    /// were input for the interrupted turn.
    pub fn drain_into_draft(&mut self, draft: &str) -> String {
        let text = self.join_with_draft(draft);
        self.lines.clear();
        text
    }

    /// Returns the queued lines followed by `draft`, as the text of one draft.
    pub fn join_with_draft(&self, draft: &str) -> String {
        let mut lines: Vec<_> = self.lines.iter().map(|queued| queued.text.as_str()).collect();
        if !draft.is_empty() {
            lines.push(draft);
        }
        // With a leading space the text is classified as a message, so later lines are not parsed as arguments of a
        // leading command.
        let space = if lines.len() > 1 && get_command_prefix_length(lines[0]) > 0 { " " } else { "" };
        format!("{space}{}", lines.join("\n"))
    }

    /// Returns a value that changes whenever the queue does.
    pub fn get_revision(&self) -> (u64, usize) {
        (self.last_id, self.lines.len())
    }
}
