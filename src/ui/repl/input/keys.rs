//! Decodes terminal input bytes into keys. Unknown escape sequences are discarded.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The maximum interval between bytes of one write. An ESC with no following byte within this timeout decodes as the
/// Esc key.
const ESCAPE_TIMEOUT: Duration = Duration::from_millis(25);
/// The burst size, in bytes, for `LONG_BURST_TIMEOUT`. A long paste arrives in chunks of the terminal's buffer size,
/// and Emacs sleeps between chunks.
const LONG_BURST_BYTES: usize = 512;
const LONG_BURST_TIMEOUT: Duration = Duration::from_millis(250);
const ESC: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";

/// The bits of a CSI sequence's modifier parameter, after subtracting 1.
const SHIFT: u32 = 1;
const ALT: u32 = 2;
const CTRL: u32 = 4;
const LOCK_KEYS: u32 = 64 | 128;

/// A key press, a paste or a mouse wheel event.
#[derive(Clone, Debug, PartialEq)]
pub enum Key {
    Char(char),
    /// Ctrl with a letter, which is always lowercase.
    Ctrl(char),
    Alt(char),
    Paste(String),
    Enter,
    /// Shift-Enter, Alt-Enter or Ctrl-J.
    Newline,
    Tab,
    BackTab,
    Backspace,
    AltBackspace,
    Delete,
    Esc,
    Up,
    Down,
    Left,
    Right,
    Home,
    End,
    PageUp,
    PageDown,
    WheelUp,
    WheelDown,
}

/// The decoded key, or `None` for ignored input, and the number of bytes consumed.
struct DecodedKey(Option<Key>, usize);

/// An incremental decoder from input bytes to keys.
#[derive(Default)]
pub struct KeyDecoder {
    /// Whether a line feed decodes as Enter instead of Ctrl-J.
    pub line_feed_is_enter: bool,
    /// Whether lines in one input burst are treated as a paste, for terminals without bracketed paste, such as Emacs.
    pub detects_pastes: bool,
    decoded_keys: VecDeque<Key>,
    /// The bytes of an incomplete key sequence.
    partial: Vec<u8>,
    /// Bytes of a possible unbracketed paste, buffered until input pauses.
    burst: Vec<u8>,
    /// The number of bytes of an incomplete paste already searched for `PASTE_END`.
    paste_search_offset: usize,
    last_arrival: Option<Instant>,
    after_carriage_return: bool,
}

impl KeyDecoder {
    pub fn feed_bytes(&mut self, bytes: &[u8]) {
        self.last_arrival = Some(Instant::now());
        let has_line_end = bytes.contains(&b'\n') || bytes.contains(&b'\r');
        if self.detects_pastes && (has_line_end || !self.burst.is_empty()) {
            self.burst.extend_from_slice(bytes);
        } else {
            self.decode_all_keys(bytes);
        }
    }

    /// Decodes input typed in canonical mode, in which the terminal translated each Enter to a line feed.
    pub fn feed_typeahead(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.last_arrival = Some(Instant::now());
        }
        let previous_value = std::mem::replace(&mut self.line_feed_is_enter, true);
        self.decode_all_keys(bytes);
        self.line_feed_is_enter = previous_value;
    }

    pub fn pop_key(&mut self) -> Option<Key> {
        if self.get_deadline().is_some_and(|deadline| Instant::now() >= deadline) {
            self.flush_burst();
            if self.has_unfinished_escape() {
                if self.partial == [ESC] {
                    self.decoded_keys.push_back(Key::Esc);
                }
                self.partial.clear();
            }
        }
        self.decoded_keys.pop_front()
    }

    /// Returns the deadline at which buffered bytes are decoded without further input.
    pub fn get_deadline(&self) -> Option<Instant> {
        let has_pending_bytes = self.has_unfinished_escape() || !self.burst.is_empty();
        let timeout = if self.burst.len() >= LONG_BURST_BYTES { LONG_BURST_TIMEOUT } else { ESCAPE_TIMEOUT };
        if has_pending_bytes { Some(self.last_arrival? + timeout) } else { None }
    }

    pub fn get_last_arrival_time(&self) -> Option<Instant> {
        self.last_arrival
    }

    /// Returns the number of decoded keys in the queue.
    pub fn count_pending_keys(&self) -> usize {
        self.decoded_keys.len()
    }

    pub fn has_partial_input(&self) -> bool {
        !self.partial.is_empty() || !self.burst.is_empty()
    }

    /// Returns whether `partial` is a sequence prefix that is also a key, such as Alt-], and must therefore time out.
    fn has_unfinished_escape(&self) -> bool {
        matches!(self.partial[..], [ESC] | [ESC, b'[' | b'O'] | [ESC, b']' | b'P' | b'_' | b'^', ..])
    }

    fn flush_burst(&mut self) {
        let burst = std::mem::take(&mut self.burst);
        let text = decode_paste(&burst);
        let lines = text.strip_suffix('\n').unwrap_or(&text);
        // Keys coalesced by a slow connection, or scripted commands, are not a paste.
        let has_keys = lines.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
        let starts_with_command = crate::frontend::line::split_command(lines).is_some();
        if !lines.trim().contains('\n') || has_keys || starts_with_command {
            return self.decode_all_keys(&burst);
        }
        self.decoded_keys.push_back(Key::Paste(lines.into()));
        if text.ends_with('\n') {
            self.decoded_keys.push_back(Key::Enter);
        }
    }

    fn decode_all_keys(&mut self, bytes: &[u8]) {
        let mut buffer = std::mem::take(&mut self.partial);
        buffer.extend_from_slice(bytes);
        let mut offset = 0;
        while let Some(DecodedKey(key, length)) = self.decode_next_key(&buffer[offset..]) {
            let ends_crlf = self.after_carriage_return && buffer[offset] == b'\n';
            if !ends_crlf {
                self.decoded_keys.extend(key);
            }
            self.after_carriage_return = buffer[offset] == b'\r';
            offset += length;
        }
        buffer.drain(..offset);
        self.partial = buffer;
    }

    /// Decodes the first key of `bytes`. Returns `None` if the key sequence is incomplete.
    fn decode_next_key(&mut self, bytes: &[u8]) -> Option<DecodedKey> {
        if let Some(pasted) = bytes.strip_prefix(PASTE_START) {
            let search_start =
                std::mem::replace(&mut self.paste_search_offset, pasted.len().saturating_sub(PASTE_END.len()));
            let end = search_start + memchr::memmem::find(&pasted[search_start..], PASTE_END)?;
            self.paste_search_offset = 0;
            let paste = Key::Paste(decode_paste(&pasted[..end]));
            return Some(DecodedKey(Some(paste), PASTE_START.len() + end + PASTE_END.len()));
        }
        let key = match *bytes.first()? {
            ESC => return decode_escape_sequence(bytes),
            b'\n' if !self.line_feed_is_enter => Key::Newline,
            b'\r' | b'\n' => Key::Enter,
            b'\t' => Key::Tab,
            0x7f | 0x08 => Key::Backspace,
            control @ ..0x20 => Key::Ctrl(char::from(control | 0x40).to_ascii_lowercase()),
            _ => return decode_character(bytes),
        };
        Some(DecodedKey(Some(key), 1))
    }
}

fn decode_paste(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n")
}

fn decode_character(bytes: &[u8]) -> Option<DecodedKey> {
    let start = &bytes[..bytes.len().min(4)];
    match start.utf8_chunks().next()?.valid().chars().next() {
        Some(c) if c.is_control() => Some(DecodedKey(None, c.len_utf8())),
        Some(c) => Some(DecodedKey(Some(Key::Char(c)), c.len_utf8())),
        None => Some(DecodedKey(None, str::from_utf8(start).err()?.error_len()?)),
    }
}

fn decode_escape_sequence(bytes: &[u8]) -> Option<DecodedKey> {
    let key = match bytes[1..] {
        [] => return None,
        // The Linux console's function keys.
        [b'[', b'[', ..] => return bytes.get(3).map(|_| DecodedKey(None, 4)),
        // An X10 mouse report has three more bytes, which are not key input.
        [b'[', b'M', ..] => {
            return bytes.get(3..6).map(|report| DecodedKey(decode_wheel_button(report[0].wrapping_sub(32).into()), 6));
        }
        [b'[' | b'O', ..] => return decode_control_sequence(bytes),
        [b']' | b'P' | b'_' | b'^', ..] => return skip_control_string(bytes),
        [b'\r' | b'\n', ..] => Key::Newline,
        [0x7f | 0x08, ..] => Key::AltBackspace,
        [letter @ (b'b' | b'd' | b'f'), ..] | [letter @ b'!'..=b'~'] => Key::Alt(letter.into()),
        // ESC with further bytes is most likely the Esc key and typed text, coalesced by a slow connection.
        _ => return Some(DecodedKey(Some(Key::Esc), 1)),
    };
    Some(DecodedKey(Some(key), 2))
}

/// Skips a control string terminated by BEL or `ESC \`, such as a late response to another program's query.
fn skip_control_string(bytes: &[u8]) -> Option<DecodedKey> {
    let end = 2 + bytes[2..].iter().position(|byte| *byte < 0x20)?;
    let length = match bytes[end..] {
        [ESC] => return None,
        [ESC, b'\\', ..] => end + 2,
        [0x07, ..] => end + 1,
        _ => end,
    };
    Some(DecodedKey(None, length))
}

/// Decodes a CSI (`ESC [`) or SS3 (`ESC O`) sequence: parameters, then a final byte.
fn decode_control_sequence(bytes: &[u8]) -> Option<DecodedKey> {
    // rxvt terminates shifted keys with `$`, which is not a standard final byte.
    let is_rxvt = matches!(bytes[2..], [b'0'..=b'9', b'$', ..]);
    let end = if is_rxvt { 3 } else { 2 + bytes[2..].iter().position(|byte| !(0x20..0x40).contains(byte))? };
    if bytes[end] < 0x20 {
        // A control character aborts the sequence, and is then decoded as a key.
        return Some(DecodedKey(None, end));
    }
    let parameters = str::from_utf8(&bytes[2..end]).unwrap_or_default();
    let parse_parameter = |parameter: &str| parameter.trim_start_matches('<').split(':').next()?.parse::<u32>().ok();
    let numbers: Vec<_> = parameters.split(';').map(|parameter| parse_parameter(parameter).unwrap_or(0)).collect();
    let modifiers = numbers.get(1).map_or(0, |parameter| parameter.saturating_sub(1) & !LOCK_KEYS);
    let by_word = modifiers & (ALT | CTRL) != 0;
    let key = match (bytes[end], &numbers[..]) {
        (b'M', _) if bytes[1] == b'O' => Some(Key::Enter),
        (b'M', [button, ..]) => decode_wheel_button(*button),
        // The kitty protocol, and xterm's modifyOtherKeys.
        (b'u', [code, ..]) | (b'~', [27, _, code]) => {
            let is_shortcut = modifiers & (ALT | CTRL) != 0;
            let latin_code = if is_shortcut { find_latin_key_code(*code, parameters) } else { None };
            decode_modified_key(latin_code.unwrap_or(*code), modifiers)
        }
        (b'A', _) => Some(Key::Up),
        (b'B', _) => Some(Key::Down),
        (b'C', _) => Some(if by_word { Key::Alt('f') } else { Key::Right }),
        (b'D', _) => Some(if by_word { Key::Alt('b') } else { Key::Left }),
        (b'H', _) | (b'~', [1 | 7, ..]) => Some(Key::Home),
        (b'F', _) | (b'~', [4 | 8, ..]) => Some(Key::End),
        (b'Z', _) => Some(Key::BackTab),
        (b'~', [3, ..]) => Some(if by_word { Key::Alt('d') } else { Key::Delete }),
        (b'~', [5, ..]) => Some(Key::PageUp),
        (b'~', [6, ..]) => Some(Key::PageDown),
        _ => None,
    };
    Some(DecodedKey(key, end + 1))
}

fn decode_wheel_button(button: u32) -> Option<Key> {
    match button {
        64 => Some(Key::WheelUp),
        65 => Some(Key::WheelDown),
        _ => None,
    }
}

/// Returns the US layout's code point for the key that produced the non-ASCII `code`. The kitty protocol reports it as
/// the third subparameter, as in `1089::99`. Other terminals omit it, so the Russian layout is also mapped by table.
fn find_latin_key_code(code: u32, parameters: &str) -> Option<u32> {
    /// The letters of the Russian layout on the keys `a` to `z`.
    const RUSSIAN_LETTERS: &str = "фисвуапршолдьтщзйкыегмцчня";
    let character = char::from_u32(code).filter(|character| !character.is_ascii())?;
    if let Some(base_code) = parameters.split(';').next()?.split(':').nth(2) {
        return base_code.parse().ok();
    }
    RUSSIAN_LETTERS.chars().zip('a'..='z').find(|(letter, _)| *letter == character).map(|(_, latin)| latin.into())
}

/// Decodes a key reported as the code point `code` with `modifiers`.
fn decode_modified_key(code: u32, modifiers: u32) -> Option<Key> {
    /// The kitty protocol's first keypad code. Lower private-use codes are function keys.
    const KEYPAD_START: u32 = 57399;
    const KEYPAD_CHARACTERS: &str = "0123456789./*-+\r=,";
    const KEYPAD_NAVIGATION_KEYS: [Key; 8] =
        [Key::Left, Key::Right, Key::Up, Key::Down, Key::PageUp, Key::PageDown, Key::Home, Key::End];
    let c = match code {
        KEYPAD_START..57417 => KEYPAD_CHARACTERS.chars().nth((code - KEYPAD_START) as usize)?,
        57417..57425 => return Some(KEYPAD_NAVIGATION_KEYS[code as usize - 57417].clone()),
        57426 => return Some(Key::Delete),
        0xe000..0xf900 => return None,
        _ => char::from_u32(code)?,
    };
    Some(match (c, modifiers) {
        ('\r', 0) | ('m', CTRL) => Key::Enter,
        ('\r', _) | ('j', CTRL) => Key::Newline,
        ('\t', SHIFT) => Key::BackTab,
        ('\t', 0) | ('i', CTRL) => Key::Tab,
        ('\x1b', _) | ('[', CTRL) => Key::Esc,
        ('\x7f' | '\x08', 0 | SHIFT) | ('h', CTRL) => Key::Backspace,
        ('\x7f' | '\x08', _) => Key::AltBackspace,
        _ if c.is_control() => return None,
        ('-' | '/' | '_', _) if modifiers & !SHIFT == CTRL => Key::Ctrl('_'),
        (_, 0 | SHIFT) => Key::Char(c),
        (_, CTRL) => Key::Ctrl(c.to_ascii_lowercase()),
        (_, ALT) => Key::Alt(c),
        _ => return None,
    })
}
