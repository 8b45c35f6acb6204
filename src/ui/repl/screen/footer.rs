//! A redrawable footer below text that is appended to the terminal's scrollback.
//!
//! The terminal cursor stays at the end of the text, so erasing below the cursor removes the footer even after a resize
//! has rewrapped the screen.

use std::fmt::Write;

use super::{BEGIN_FRAME, END_FRAME, HIDE_CURSOR, SHOW_CURSOR};

const ERASE_BELOW: &str = "\x1b[J";
/// Moves the cursor down one row, scrolling if necessary. Unlike a newline, a vertical tab preserves the column.
const VERTICAL_TAB: &str = "\x0b";

/// The footer rows currently on the screen.
#[derive(Default)]
pub struct Footer {
    /// `rows[0]` is the cursor's row, and is empty if transcript text occupies that row.
    rows: Vec<String>,
    /// Whether the screen may differ from `rows`.
    pub is_stale: bool,
}

/// Transcript text appended since the last frame.
pub struct AppendedText<'a> {
    pub text: &'a str,
    /// Whether the terminal will soft-wrap `text`, so that its newline count is not its row count.
    pub wraps: bool,
}

impl Footer {
    pub fn rows(&self) -> &[String] {
        &self.rows
    }

    /// Writes `appended`, followed by the footer `rows`, on a screen of `height` rows.
    pub fn update_rows(&mut self, appended: AppendedText, rows: Vec<String>, height: usize, output: &mut String) {
        let is_unchanged = rows == self.rows && !self.is_stale;
        if is_unchanged && (appended.text.is_empty() || rows.is_empty()) {
            return output.push_str(appended.text);
        }
        let new_row_count = appended.text.matches('\n').count();
        if is_unchanged && !appended.wraps && rows[0].is_empty() && rows.len() + new_row_count < height {
            return self.insert_text_above(appended.text, new_row_count, output);
        }
        output.push_str(BEGIN_FRAME);
        if !appended.text.is_empty() || rows.is_empty() || self.is_stale {
            self.erase_rows(output);
        }
        self.is_stale = false;
        output.push_str(appended.text);
        if !rows.is_empty() {
            self.paint_rows(rows, output);
        }
        output.push_str(END_FRAME);
    }

    pub fn erase_rows(&mut self, output: &mut String) {
        if !self.rows.is_empty() {
            output.extend([ERASE_BELOW, SHOW_CURSOR]);
            self.rows.clear();
        }
    }

    /// Inserts `text` above the footer with the insert-line sequence, which writes about 10% of the bytes of a repaint.
    fn insert_text_above(&self, text: &str, new_row_count: usize, output: &mut String) {
        let Some((first, rest)) = text.split_once('\n') else { return output.push_str(text) };
        // Scroll first, since inserting lines could otherwise push the footer off the screen.
        let down_count = self.rows.len() - 1 + new_row_count;
        let _ = write!(
            output,
            "{first}{}\x1b[{}A\r\x1b[{new_row_count}L{rest}",
            VERTICAL_TAB.repeat(down_count),
            down_count - 1
        );
    }

    /// Redraws the elements of `rows` that differ from the displayed rows.
    fn paint_rows(&mut self, rows: Vec<String>, output: &mut String) {
        if self.rows.is_empty() {
            output.push_str(HIDE_CURSOR);
        }
        let rows_below = rows.len() - 1;
        if rows.len() > self.rows.len() && rows_below > 0 {
            // Scroll before saving the cursor: a saved position does not move with the text.
            let _ = write!(output, "{}\x1b[{rows_below}A", VERTICAL_TAB.repeat(rows_below));
        }
        output.push_str("\x1b7\x1b[?7l");
        for (index, row) in rows.iter().enumerate() {
            if index > 0 {
                output.push_str("\x1b[B");
            }
            if self.rows.get(index).map_or("", String::as_str) != row {
                output.extend(["\r\x1b[K", row]);
            }
        }
        if rows.len() < self.rows.len() {
            output.extend(["\x1b[B\r", ERASE_BELOW]);
        }
        output.push_str("\x1b8\x1b[?7h");
        self.rows = rows;
    }
}
