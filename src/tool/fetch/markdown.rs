//! An incremental Markdown writer. Newlines and opening delimiters are deferred until text follows, so empty elements
//! produce no output.

/// The Markdown written so far, and the deferred whitespace and delimiters.
#[derive(Default)]
pub struct MarkdownWriter {
    text: String,
    /// The line prefix inside lists and block quotes.
    pub margin: String,
    pending_newlines: usize,
    has_pending_space: bool,
    /// The prefix of the next line, including `margin`, if that line starts a list item.
    bullet: Option<String>,
    /// Deferred opening delimiters, such as `[` or `## `.
    pending_delimiters: Vec<&'static str>,
}

impl MarkdownWriter {
    /// Returns the accumulated text and clears the buffer.
    pub fn take_text(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    /// Requests `count` newlines: 1 for a line, 2 for a paragraph. Ignored directly after a list bullet.
    pub fn request_newlines(&mut self, count: usize) {
        if self.bullet.is_none() {
            self.pending_newlines = self.pending_newlines.max(count);
        }
    }

    /// Returns whether the previous line is a table row.
    pub fn is_after_row(&self) -> bool {
        self.pending_newlines < 2 && self.text.ends_with('|')
    }

    /// Appends `marker` without affecting the layout; the caller removes `marker` later. Returns false and appends
    /// nothing if the output text is empty.
    pub fn insert_marker(&mut self, marker: &str) -> bool {
        if self.text.is_empty() {
            return false;
        }
        self.text += marker;
        true
    }

    pub fn request_space(&mut self) {
        self.has_pending_space = true;
    }

    pub fn start_list_item(&mut self, bullet: &str) {
        self.pending_newlines = if self.text.is_empty() { 0 } else { self.pending_newlines.max(1) };
        self.bullet = Some(format!("{}{bullet}", self.margin));
        self.margin += &" ".repeat(bullet.len());
    }

    /// Ends a list item with a single newline, which produces a tight list (no blank lines between items).
    pub fn end_list_item(&mut self) {
        self.bullet = None;
        self.pending_newlines = 1;
    }

    pub fn open_delimiter(&mut self, delimiter: &'static str) {
        self.pending_delimiters.push(delimiter);
    }

    /// Writes the closing `delimiter`, or discards the pending opening delimiter if the delimited text is empty.
    pub fn close_delimiter(&mut self, delimiter: &str) {
        if self.pending_delimiters.pop().is_none() {
            self.text += delimiter;
        }
    }

    /// Writes `text` with each run of whitespace collapsed to one space.
    pub fn write_words(&mut self, text: &str) {
        self.has_pending_space |= text.starts_with(char::is_whitespace);
        for (index, word) in text.split_whitespace().enumerate() {
            self.has_pending_space |= index > 0;
            self.write_verbatim(word);
        }
        self.has_pending_space |= text.ends_with(char::is_whitespace);
    }

    /// Writes single-line `text` unchanged, after any deferred whitespace and delimiters.
    pub fn write_verbatim(&mut self, text: &str) {
        if self.pending_newlines > 0 || self.text.is_empty() {
            if !self.text.is_empty() {
                self.text += &"\n\n"[..self.pending_newlines];
            }
            self.text += self.bullet.take().as_deref().unwrap_or(&self.margin);
        } else if self.has_pending_space {
            self.text.push(' ');
        }
        self.pending_newlines = 0;
        self.has_pending_space = false;
        self.text.extend(self.pending_delimiters.drain(..));
        self.text += text;
    }

    pub fn write_code_block(&mut self, language: &str, code: &str) {
        if code.trim().is_empty() {
            return;
        }
        let longest_run = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run.max(2) + 1);
        self.request_newlines(2);
        self.write_verbatim(&format!("{fence}{language}"));
        for line in code.trim_start_matches('\n').trim_end().lines().chain([fence.as_str()]) {
            self.request_newlines(1);
            self.write_verbatim(line);
        }
        self.request_newlines(2);
    }
}
