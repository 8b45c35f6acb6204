//! The `Screen` implementations of the three REPL modes, and their shared widgets.

mod alt;
mod footer;
mod inline;
mod input_box;
mod line;
mod status;
mod viewport;
mod widgets;

use std::time::Instant;

pub use input_box::{compute_draft_width, render_prompt_prefix};
pub use status::{add_exit_status_line, add_status_after_turn, render_greeting, render_status_row};

use super::input::Key;
use super::state::ReplState;
use crate::config::settings::Mode;

/// Begins synchronized output: a supporting terminal displays the frame atomically.
const BEGIN_FRAME: &str = "\x1b[?2026h";
const END_FRAME: &str = "\x1b[?2026l";
const HIDE_CURSOR: &str = "\x1b[?25l";
const SHOW_CURSOR: &str = "\x1b[?25h";

/// The renderer of one REPL mode. Each method appends its terminal output to `output`.
pub trait Screen {
    /// Applies the transcript's pending draw operations and updates the screen. Returns the next redraw time.
    fn draw_frame(&mut self, state: &mut ReplState, output: &mut String) -> Option<Instant>;

    /// Draws a frame in which only the streamed text and the time have changed. Returns the next redraw time.
    fn draw_streamed_output(&mut self, state: &mut ReplState, output: &mut String) -> Option<Instant> {
        self.draw_frame(state, output)
    }

    /// Writes only the permanent output, and positions the cursor for another writer.
    fn suspend_rendering(&mut self, state: &mut ReplState, output: &mut String);

    /// Forces the next `draw` call to repaint the entire screen.
    fn invalidate_frame(&mut self) {}

    /// Discards the displayed transcript before a new transcript starts.
    fn clear_transcript(&mut self) {}

    /// Handles screen-specific keys, such as scrolling. Returns whether `key` was consumed.
    fn handle_key(&mut self, _key: &Key, _state: &ReplState) -> bool {
        false
    }

    /// Handles Enter. Returns whether the input line remains on the screen as part of the transcript.
    fn commit_input_line(&mut self, _state: &mut ReplState, _output: &mut String) -> bool {
        false
    }
}

pub fn create_screen(state: &ReplState, has_keyboard: bool) -> Box<dyn Screen> {
    match state.mode {
        Mode::Line => Box::new(line::LineScreen::new(has_keyboard)),
        Mode::Inline => Box::new(inline::InlineScreen::new(state)),
        Mode::Alt => Box::new(alt::AltScreen::default()),
    }
}

/// Returns the escape sequences that enable and disable the terminal features that `mode` requires.
pub fn build_mode_sequences(mode: Mode) -> (String, String) {
    const BRACKETED_PASTE: (&str, &str) = ("\x1b[?2004h", "\x1b[?2004l");
    const SAVED_TITLE: (&str, &str) = ("\x1b[22;2t", "\x1b]2;\x1b\\\x1b[23;2t\x1b[0m\x1b[?7h\x1b[?25h");
    /// The alternate screen sequences, which also enable mouse wheel reports and disable auto-wrap.
    const ALTERNATE_SCREEN: (&str, &str) =
        ("\x1b[?1049h\x1b[?1000h\x1b[?1006h\x1b[?7l", "\x1b[?1006l\x1b[?1000l\x1b[?1049l");
    /// The kitty keyboard protocol and xterm's modifyOtherKeys, which distinguish Shift-Enter from Enter. An old
    /// terminal may parse modifyOtherKeys as SGR, so an SGR reset follows. Enabled last, since the setting is per
    /// screen buffer.
    const MODIFIED_KEYS: (&str, &str) = ("\x1b[>5u\x1b[>4;1m\x1b[m", "\x1b[<u\x1b[>4m\x1b[m");
    let modes: &[_] = match mode {
        Mode::Line => &[BRACKETED_PASTE, MODIFIED_KEYS],
        Mode::Inline => &[BRACKETED_PASTE, SAVED_TITLE, MODIFIED_KEYS],
        Mode::Alt => &[BRACKETED_PASTE, SAVED_TITLE, ALTERNATE_SCREEN, MODIFIED_KEYS],
    };
    (modes.iter().map(|(enable, _)| *enable).collect(), modes.iter().rev().map(|(_, disable)| *disable).collect())
}
