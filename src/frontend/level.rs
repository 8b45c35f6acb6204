//! Parses and changes the permission level.

use crate::NAME;
use crate::agent::SessionHandle;
use crate::context::{Error, Level, Result, text};

/// Sets the permission level for subsequent tool calls, even during a turn. Returns the confirmation message.
pub fn set_permission_level(handle: &SessionHandle, level: Level) -> Result<String> {
    if handle.set_permission_level(level) != level {
        return Err(Error::usage(format_lock_reason()));
    }
    Ok(format!("{}: {}", level.name(), level.description()))
}

pub fn parse_level(name: &str) -> Result<Level> {
    Level::ALL.into_iter().find(|level| level.name() == name).ok_or_else(|| {
        let names = Level::ALL.map(Level::name).join(", ");
        Error::usage(format!("`{}` is not one of {names}", text::truncate_line(name, 80)))
    })
}

/// Returns the level that Shift-Tab selects after `level`, skipping `Level::Yolo`.
pub fn get_next_permission_level(level: Level) -> Level {
    Level::ALL.into_iter().find(|next| *next > level && *next != Level::Yolo).unwrap_or(Level::Safe)
}

pub(super) fn format_lock_reason() -> String {
    format!("{}_OS_SANDBOX=none is set, so the level is safe", NAME.to_uppercase())
}
