//! Emulates a terminal for a command's output: removes escape sequences and retains only the final state of redrawn
//! lines.

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
const BACKSPACE: u8 = 0x08;
/// The maximum distance in bytes of the cursor from the end of the text. Earlier text is immutable.
pub const MAX_CURSOR_REACH_BYTES: usize = 16 << 10;
/// The maximum cursor movement of one escape sequence, in lines or columns.
const MAX_CURSOR_MOVE: usize = 500;

/// A text buffer with a cursor. Input may be pushed in chunks of any size.
#[derive(Default)]
pub struct TerminalText {
    text: Vec<u8>,
    cursor: usize,
    state: EscapeState,
    /// The number of newlines, including those in dropped text.
    newline_count: usize,
    /// The offset of the first change since `mark_read`.
    unread_offset: usize,
}

/// The state of the escape sequence parser.
#[derive(Clone, Copy, Default, PartialEq)]
enum EscapeState {
    #[default]
    Text,
    Escape,
    /// After `ESC [`, accumulating the first numeric parameter.
    Csi(usize),
    /// After the first parameter of a CSI sequence.
    CsiRest(usize),
    /// Inside a string sequence, such as an OSC title or hyperlink.
    Payload,
}

impl TerminalText {
    pub fn push(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            if self.state == EscapeState::Text && !matches!(byte, ESCAPE | b'\r' | BACKSPACE) {
                let end = memchr::memchr3(ESCAPE, b'\r', BACKSPACE, bytes).unwrap_or(bytes.len());
                self.write_without_bel_characters(&bytes[..end]);
                bytes = &bytes[end..];
            } else {
                self.state = self.process_byte(byte);
                bytes = rest;
            }
        }
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn newline_count(&self) -> usize {
        self.newline_count
    }

    /// Returns the offset of the first change since the last `mark_read`.
    pub fn unread_offset(&self) -> usize {
        self.unread_offset
    }

    pub fn mark_text_read(&mut self) {
        self.unread_offset = self.text.len();
    }

    /// Removes the first `count` bytes.
    pub fn drop_prefix(&mut self, count: usize) {
        self.text.drain(..count);
        self.cursor = self.cursor.saturating_sub(count);
        self.unread_offset = self.unread_offset.saturating_sub(count);
    }

    fn process_byte(&mut self, byte: u8) -> EscapeState {
        match (self.state, byte) {
            (_, ESCAPE) => return EscapeState::Escape,
            // A newline terminates any escape sequence, so an unterminated sequence discards at most one line.
            (_, b'\n') => self.write_bytes(b"\n"),
            (EscapeState::Text, b'\r') => self.cursor = self.find_line_start(),
            (EscapeState::Text, _) => self.move_cursor_to_column(self.get_column().saturating_sub(1)),
            (EscapeState::Escape, b'[') => return EscapeState::Csi(0),
            (EscapeState::Escape, b']' | b'P' | b'_' | b'^') => return EscapeState::Payload,
            (EscapeState::Escape, b' '..=b'/') => return EscapeState::Escape,
            (EscapeState::Escape, _) | (EscapeState::Payload, BELL) => {}
            (EscapeState::Payload, _) => return EscapeState::Payload,
            (EscapeState::Csi(number), b'0'..=b'9') => {
                return EscapeState::Csi((number * 10 + usize::from(byte - b'0')).min(MAX_CURSOR_MOVE));
            }
            (EscapeState::Csi(number) | EscapeState::CsiRest(number), b' '..=b'?') => {
                return EscapeState::CsiRest(number);
            }
            (EscapeState::Csi(number) | EscapeState::CsiRest(number), _) => self.execute_csi(byte, number),
        }
        EscapeState::Text
    }

    /// Executes the CSI sequences that progress bars use. Clear-screen is ignored, so that earlier output is retained.
    fn execute_csi(&mut self, code: u8, number: usize) {
        let count = number.max(1);
        match (code, number) {
            (b'A', _) => self.move_cursor_up(count, self.get_column()),
            (b'F', _) => self.move_cursor_up(count, 0),
            (b'B', _) => self.move_cursor_down(count, self.get_column()),
            (b'E', _) => self.move_cursor_down(count, 0),
            (b'C', _) => self.move_cursor_to_column(self.get_column() + count),
            (b'D', _) => self.move_cursor_to_column(self.get_column().saturating_sub(count)),
            (b'G', _) => self.move_cursor_to_column(count - 1),
            (b'K', 0) => self.erase_to_offset(self.find_line_end()),
            (b'K', 2) => {
                self.cursor = self.find_line_start();
                self.erase_to_offset(self.find_line_end());
            }
            (b'J', 0) => self.erase_to_offset(self.text.len()),
            _ => {}
        }
    }

    fn write_without_bel_characters(&mut self, bytes: &[u8]) {
        let mut start = 0;
        for bell in memchr::memchr_iter(BELL, bytes) {
            self.write_bytes(&bytes[start..bell]);
            start = bell + 1;
        }
        self.write_bytes(&bytes[start..]);
    }

    fn write_bytes(&mut self, mut bytes: &[u8]) {
        while self.cursor < self.text.len() && !bytes.is_empty() {
            let length = memchr::memchr(b'\n', bytes).unwrap_or(bytes.len());
            self.overwrite_at_cursor(&bytes[..length]);
            bytes = &bytes[length..];
            if let Some(rest) = bytes.strip_prefix(b"\n") {
                self.cursor = self.find_line_end();
                if self.cursor < self.text.len() {
                    self.cursor += 1;
                    bytes = rest;
                }
            }
        }
        self.newline_count += memchr::memchr_iter(b'\n', bytes).count();
        self.text.extend_from_slice(bytes);
        self.cursor += bytes.len();
    }

    /// Overwrites one character of the current line per character in `bytes`.
    fn overwrite_at_cursor(&mut self, bytes: &[u8]) {
        let end = self.advance_by_characters(self.cursor, count_characters(bytes));
        if self.text[self.cursor..end] != *bytes {
            self.unread_offset = self.unread_offset.min(self.cursor);
            self.text.splice(self.cursor..end, bytes.iter().copied());
        }
        self.cursor += bytes.len();
    }

    fn erase_to_offset(&mut self, end: usize) {
        if end > self.cursor {
            self.newline_count -= memchr::memchr_iter(b'\n', &self.text[self.cursor..end]).count();
            self.text.drain(self.cursor..end);
            self.unread_offset = self.unread_offset.min(self.cursor);
        }
    }

    fn move_cursor_up(&mut self, line_count: usize, column: usize) {
        self.cursor = self.find_line_start();
        for _ in 0..line_count {
            if self.cursor > self.get_min_cursor_offset() {
                self.cursor -= 1;
                self.cursor = self.find_line_start();
            }
        }
        self.cursor = self.advance_by_characters(self.cursor, column);
    }

    fn move_cursor_down(&mut self, line_count: usize, column: usize) {
        for _ in 0..line_count {
            self.cursor = self.text.len().min(self.find_line_end() + 1);
        }
        self.cursor = self.advance_by_characters(self.find_line_start(), column);
    }

    /// Moves the cursor to `column`, padding a shorter line with spaces.
    fn move_cursor_to_column(&mut self, column: usize) {
        self.cursor = self.advance_by_characters(self.find_line_start(), column);
        self.overwrite_at_cursor(&b" ".repeat(column.saturating_sub(self.get_column()).min(MAX_CURSOR_MOVE)));
    }

    fn get_min_cursor_offset(&self) -> usize {
        self.text.len().saturating_sub(MAX_CURSOR_REACH_BYTES).min(self.cursor)
    }

    fn find_line_start(&self) -> usize {
        let min_cursor = self.get_min_cursor_offset();
        min_cursor + memchr::memrchr(b'\n', &self.text[min_cursor..self.cursor]).map_or(0, |offset| offset + 1)
    }

    fn find_line_end(&self) -> usize {
        memchr::memchr(b'\n', &self.text[self.cursor..]).map_or(self.text.len(), |offset| self.cursor + offset)
    }

    fn get_column(&self) -> usize {
        count_characters(&self.text[self.find_line_start()..self.cursor])
    }

    /// Returns the offset `count` characters after `start`, clamped to the end of the line.
    fn advance_by_characters(&self, start: usize, mut count: usize) -> usize {
        for (offset, &byte) in self.text[start..].iter().enumerate() {
            if is_utf8_start_byte(byte) {
                if count == 0 || byte == b'\n' {
                    return start + offset;
                }
                count -= 1;
            }
        }
        self.text.len()
    }
}

fn is_utf8_start_byte(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

fn count_characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| is_utf8_start_byte(**byte)).count()
}

#[cfg(test)]
mod tests {
    use super::TerminalText;

    #[test]
    fn emulates_terminal_for_any_chunk_size() {
        let cases = [
            ("\x1b[1;31mred\x1b[0m plain\r\nnext\x07\r\n", "red plain\nnext\n"),
            ("10% ░░\r55% █░\r100% ██\ndone", "100% ██\ndone"),
            ("a long line\r\x1b[Kshort\n", "short\n"),
            ("abcdef\rXY\n", "XYcdef\n"),
            ("a: 0%\nb: 0%\n\x1b[2A\x1b[2Ka: done\n\x1b[2Kb: done\nend", "a: done\nb: done\nend"),
            ("one\ntwo\nthree\n\x1b[2F\x1b[Jlast\n", "one\nlast\n"),
            ("N\x08NA\x08A |\x08/\x08-", "NA -"),
            ("\x1b]8;;http://example.com\x1b\\link\x1b]8;;\x07 \x1b(B\x1b[?25lx", "link x"),
            ("kept\n\x1b[2J\x1b[Ha\x1b[5Gb", "kept\na   b"),
            ("\x1b]never ended\nnext", "\nnext"),
        ];
        for (input, expected) in cases {
            for chunk_size in 1..=input.len() {
                let mut terminal = TerminalText::default();
                for bytes in input.as_bytes().chunks(chunk_size) {
                    terminal.push(bytes);
                }
                assert_eq!(String::from_utf8_lossy(terminal.text()), expected, "{input:?} in pieces of {chunk_size}");
                assert_eq!(terminal.newline_count(), expected.matches('\n').count());
            }
        }
    }

    #[test]
    fn does_not_panic_on_random_input() {
        let tokens = ["\x1b[", "\r", "\n", "\x08", "A", "B", "C", "D", "G", "J", "K", "2", "999", "é", "x", "\x1b]"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut terminal = TerminalText::default();
        for round in 0..50_000 {
            terminal.push(random.choice(tokens).unwrap().as_bytes());
            if round % 500 == 0 {
                terminal.drop_prefix(terminal.text().len() / 2);
                terminal.mark_text_read();
            }
            assert!(terminal.unread_offset() <= terminal.text().len());
        }
    }
}
