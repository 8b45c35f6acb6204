//! Commands that change the permission level.

use crate::context::{Level, Result};
use crate::frontend::{CommandOutput, SessionView, level};

/// Switches to the level `requested`, or to `Level::Default` if `requested` is already active.
pub fn toggle_permission_level(view: &SessionView, requested: Level) -> Result<CommandOutput> {
    let next = if view.handle.get_stored_permission_level() == requested { Level::Default } else { requested };
    Ok(CommandOutput::from_text(level::set_permission_level(&view.handle, next)?))
}
