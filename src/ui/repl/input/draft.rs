//! The editable text buffer and its Emacs key bindings.

use std::collections::VecDeque;

use unicode_segmentation::UnicodeSegmentation;

use super::{Key, RowLayout, find_label_ranges};
use crate::context::text;

const MAX_UNDO_STEPS: usize = 100;

/// A text buffer with a cursor. Cursor movement and deletion treat a paste or image label as a single character.
#[derive(Clone, Default)]
pub struct Draft {
    /// The draft text, always escaped so that it contains no terminal control sequences.
    text: String,
    cursor: usize,
    /// The text removed by the last kill command, which Ctrl-Y yanks.
    kill_buffer: String,
    /// The text and the cursor before each recent change, oldest first.
    undo_stack: VecDeque<(String, usize)>,
    /// Whether the last key inserted a character. Consecutive insertions form one undo step.
    is_typing: bool,
}

impl Draft {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn cursor(&self) -> usize {
        self.cursor
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn get_text_before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    pub fn get_text_after_cursor(&self) -> &str {
        &self.text[self.cursor..]
    }

    pub fn has_label(&self) -> bool {
        find_label_ranges(&self.text).next().is_some()
    }

    /// Replaces the draft with `text` and moves the cursor to the end.
    pub fn set_text(&mut self, text: &str) {
        self.set_text_around_cursor(text, "");
    }

    pub fn set_text_around_cursor(&mut self, before: &str, after: &str) {
        let before = text::inert(before);
        let new_text = format!("{before}{}", text::inert(after));
        if new_text != self.text {
            self.push_undo_state();
            self.text = new_text;
        }
        self.cursor = before.len();
    }

    /// Clears the draft and returns the removed text. The change is recorded on the undo stack.
    pub fn take_text(&mut self) -> String {
        let text = self.text.clone();
        self.set_text("");
        text
    }

    pub fn insert(&mut self, text: &str) {
        self.replace_text_to_offset(self.cursor, text);
    }

    /// Replaces the range between the cursor and `offset` with `text`, and returns the removed text.
    pub fn replace_text_to_offset(&mut self, offset: usize, text: &str) -> String {
        let offset = self.snap_to_label_boundary(offset);
        let range = self.cursor.min(offset)..self.cursor.max(offset);
        let removed = self.text[range.clone()].to_owned();
        if !(removed.is_empty() && text.is_empty()) {
            self.push_undo_state();
        }
        let text = text::inert(text);
        self.cursor = range.start + text.len();
        self.text.replace_range(range, &text);
        removed
    }

    /// Applies `key` for rows of `width` columns. Returns false if `key` is not an editing key, or if Up or Down has no
    /// target row.
    pub fn apply_key(&mut self, key: &Key, width: usize) -> bool {
        if let Key::Char(c) = key {
            self.insert_character(*c);
            return true;
        }
        self.is_typing = false;
        if let Some(target) = self.find_cursor_target(key, width) {
            self.cursor = self.snap_to_label_boundary(target);
            return true;
        }
        match key {
            Key::Paste(text) => self.insert(text),
            Key::Backspace => self.delete_text_to_offset(self.find_previous_boundary()),
            Key::Delete | Key::Ctrl('d') => self.delete_text_to_offset(self.find_next_boundary()),
            Key::Ctrl('u') => self.kill_text_to_offset(self.find_line_start().min(self.find_previous_boundary())),
            Key::Ctrl('k') => self.kill_text_to_offset(self.find_line_end().max(self.find_next_boundary())),
            Key::Ctrl('w') => self.kill_text_to_offset(self.find_word_start(|c| !c.is_whitespace())),
            Key::AltBackspace => self.kill_text_to_offset(self.find_word_start(char::is_alphanumeric)),
            Key::Alt('d') => self.kill_text_to_offset(self.find_word_end()),
            Key::Ctrl('y') => self.insert(&self.kill_buffer.clone()),
            Key::Ctrl('t') => self.transpose_characters(),
            Key::Alt('u') => self.transform_word(str::to_uppercase),
            Key::Alt('l') => self.transform_word(str::to_lowercase),
            Key::Alt('c') => self.transform_word(capitalize_word),
            Key::Ctrl('_') => self.undo_edit(),
            _ => return false,
        }
        true
    }

    fn find_cursor_target(&self, key: &Key, width: usize) -> Option<usize> {
        match key {
            Key::Left | Key::Ctrl('b') => Some(self.find_previous_boundary()),
            Key::Right | Key::Ctrl('f') => Some(self.find_next_boundary()),
            Key::Home | Key::Ctrl('a') => Some(self.find_line_start()),
            Key::End | Key::Ctrl('e') => Some(self.find_line_end()),
            Key::Alt('b') => Some(self.find_word_start(char::is_alphanumeric)),
            Key::Alt('f') => Some(self.find_word_end()),
            Key::Up | Key::Ctrl('p') => self.find_offset_in_row(-1, width),
            Key::Down | Key::Ctrl('n') => self.find_offset_in_row(1, width),
            _ => None,
        }
    }

    pub fn insert_character(&mut self, c: char) {
        if !self.is_typing {
            self.push_undo_state();
            self.is_typing = true;
        }
        let mut buffer = [0; 4];
        let escaped = text::inert(c.encode_utf8(&mut buffer));
        self.text.insert_str(self.cursor, &escaped);
        self.cursor += escaped.len();
    }

    fn delete_text_to_offset(&mut self, offset: usize) {
        self.replace_text_to_offset(offset, "");
    }

    fn kill_text_to_offset(&mut self, offset: usize) {
        if offset != self.cursor {
            self.kill_buffer = self.replace_text_to_offset(offset, "");
        }
    }

    /// Swaps the characters on either side of the cursor, or the last two of a line.
    fn transpose_characters(&mut self) {
        let end = if self.cursor == self.find_line_end() { self.cursor } else { self.find_next_boundary() };
        let mut graphemes = self.text[self.find_line_start()..end].graphemes(true).rev();
        let (Some(second), Some(first)) = (graphemes.next(), graphemes.next()) else { return };
        let swapped = format!("{second}{first}");
        let start = end - swapped.len();
        if !self.overlaps_label(start, end) {
            self.cursor = end;
            self.replace_text_to_offset(start, &swapped);
        }
    }

    fn transform_word(&mut self, transform: fn(&str) -> String) {
        let end = self.find_word_end();
        if !self.overlaps_label(self.cursor, end) {
            self.replace_text_to_offset(end, &transform(&self.text[self.cursor..end]));
        }
    }

    fn push_undo_state(&mut self) {
        if self.undo_stack.len() == MAX_UNDO_STEPS {
            self.undo_stack.pop_front();
        }
        self.undo_stack.push_back((self.text.clone(), self.cursor));
        self.is_typing = false;
    }

    fn undo_edit(&mut self) {
        if let Some((text, cursor)) = self.undo_stack.pop_back() {
            self.text = text;
            self.cursor = cursor;
        }
    }

    fn overlaps_label(&self, start: usize, end: usize) -> bool {
        find_label_ranges(&self.text).any(|label| label.start < end && start < label.end)
    }

    /// Moves an `offset` inside a label to the label boundary farther from the cursor.
    fn snap_to_label_boundary(&self, offset: usize) -> usize {
        match find_label_ranges(&self.text).find(|label| label.start < offset && offset < label.end) {
            Some(label) if offset < self.cursor => label.start,
            Some(label) => label.end,
            None => offset,
        }
    }

    fn find_previous_boundary(&self) -> usize {
        self.cursor - self.get_text_before_cursor().graphemes(true).next_back().map_or(0, str::len)
    }

    fn find_next_boundary(&self) -> usize {
        self.cursor + self.get_text_after_cursor().graphemes(true).next().map_or(0, str::len)
    }

    fn find_line_start(&self) -> usize {
        self.get_text_before_cursor().rfind('\n').map_or(0, |index| index + 1)
    }

    fn find_line_end(&self) -> usize {
        self.get_text_after_cursor().find('\n').map_or(self.text.len(), |index| self.cursor + index)
    }

    fn find_word_start(&self, is_in_word: fn(char) -> bool) -> usize {
        self.get_text_before_cursor().trim_end_matches(|c| !is_in_word(c)).trim_end_matches(is_in_word).len()
    }

    fn find_word_end(&self) -> usize {
        let from_word = self.get_text_after_cursor().trim_start_matches(|c: char| !c.is_alphanumeric());
        self.text.len() - from_word.trim_start_matches(char::is_alphanumeric).len()
    }

    /// Returns the offset `row_delta` rows from the cursor, at the nearest column.
    fn find_offset_in_row(&self, row_delta: isize, width: usize) -> Option<usize> {
        let rows = RowLayout::new(&self.text, width);
        let (row, column) = rows.convert_offset_to_position(self.cursor);
        rows.convert_position_to_offset(row.checked_add_signed(row_delta)?, column)
    }
}

fn capitalize_word(text: &str) -> String {
    let start = text.find(char::is_alphanumeric).unwrap_or(text.len());
    let (first, rest) = text.split_at(text.ceil_char_boundary(start + 1));
    first.to_uppercase() + &rest.to_lowercase()
}
