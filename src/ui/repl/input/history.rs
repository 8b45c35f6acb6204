//! The input history and its navigation.

use super::Draft;

/// Submitted messages, oldest first.
#[derive(Default)]
pub struct InputHistory {
    pub entries: Vec<String>,
    /// The index of the recalled entry, and the draft text saved before the recall.
    recalled: Option<(usize, String)>,
}

impl InputHistory {
    /// Appends `entry`. Returns false, without appending, if `entry` equals the latest entry.
    pub fn add_entry(&mut self, entry: &str) -> bool {
        let is_new = self.entries.last().is_none_or(|last| last != entry);
        if is_new {
            self.entries.push(entry.into());
        }
        is_new
    }

    /// Moves the history index by `delta` and loads that entry into `draft`. Moving past the latest entry restores the
    /// saved draft.
    pub fn recall_entry(&mut self, delta: isize, draft: &mut Draft) {
        let (index, saved_draft) = self.recalled.take().unwrap_or_else(|| (self.entries.len(), draft.text().into()));
        let index = index.saturating_add_signed(delta);
        draft.set_text(self.entries.get(index).unwrap_or(&saved_draft));
        if index < self.entries.len() {
            self.recalled = Some((index, saved_draft));
        }
    }

    pub fn reset_position(&mut self) {
        self.recalled = None;
    }

    /// Returns the remainder of the latest entry that starts with `prefix`.
    pub fn find_suggestion(&self, prefix: &str) -> Option<&str> {
        if prefix.is_empty() || self.recalled.is_some() {
            return None;
        }
        self.entries.iter().rev().find_map(|entry| entry.strip_prefix(prefix)).filter(|rest| !rest.is_empty())
    }
}
