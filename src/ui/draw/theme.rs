//! The palette: the terminal's ANSI colors, excluding colors that are unreadable on a light or dark background.

use nu_ansi_term::{Color, Style};

use crate::frontend::highlight::TokenClass;
use crate::os::terminal;

/// The terminal's default style. Every field is listed because `Style::new` is not `const`.
pub const TEXT: Style = Style {
    foreground: None,
    background: None,
    is_bold: false,
    is_dimmed: false,
    is_italic: false,
    is_underline: false,
    is_blink: false,
    is_reverse: false,
    is_hidden: false,
    is_strikethrough: false,
    prefix_with_reset: false,
};
pub const STRONG: Style = TEXT.bold();
pub const DIM: Style = TEXT.dimmed();
pub const ACCENT: Style = TEXT.fg(Color::Cyan);
/// The style of prompts and warnings that require user action.
pub const WARNING: Style = TEXT.fg(Color::Magenta);
pub const SUCCESS: Style = TEXT.fg(Color::Green);
pub const ERROR: Style = TEXT.fg(Color::Red);
/// The style of the user message marker. No other transcript element uses this style, so user messages are easy to
/// locate.
pub const MESSAGE_MARKER: Style = ACCENT.bold().reverse();

/// The level of styling that the output supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColorMode {
    /// No escape sequences or box-drawing characters.
    Plain,
    /// Text attributes such as bold and dim, but no color.
    Mono,
    Color,
}

impl ColorMode {
    /// Returns the mode for a terminal with escape sequences: `Mono` if `NO_COLOR` is set, otherwise `Color`.
    pub fn detect_from_env() -> ColorMode {
        if terminal::read_variable("NO_COLOR").is_some() { ColorMode::Mono } else { ColorMode::Color }
    }

    pub fn is_plain(self) -> bool {
        self == ColorMode::Plain
    }

    /// Returns `plain` in plain mode, which is intended for screen readers and logs, and otherwise `symbol`.
    pub fn select_symbol<T>(self, symbol: T, plain: T) -> T {
        if self.is_plain() { plain } else { symbol }
    }

    /// Returns the separator between the fields of a line.
    pub fn get_separator(self) -> &'static str {
        self.select_symbol(" · ", ", ")
    }

    /// Removes the attributes of `style` that this mode does not support.
    pub(super) fn restrict_style(self, style: Style) -> Style {
        match self {
            ColorMode::Plain => TEXT,
            ColorMode::Mono => Style { foreground: None, ..style },
            ColorMode::Color => style,
        }
    }
}

/// Returns the style for a syntax token of `class`, derived from `base_style`.
pub fn get_token_style(class: TokenClass, base_style: Style) -> Style {
    match class {
        TokenClass::Plain => base_style,
        TokenClass::Comment => base_style.dimmed(),
        TokenClass::String | TokenClass::Added => base_style.fg(Color::Green),
        TokenClass::Function => base_style.fg(Color::LightBlue),
        TokenClass::Keyword => base_style.fg(Color::Magenta),
        TokenClass::Name | TokenClass::Constant => base_style.fg(Color::Cyan),
        TokenClass::Removed => base_style.fg(Color::Red),
    }
}
