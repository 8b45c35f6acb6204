//! The selected, effective and stored permission level of one session.

use std::sync::Arc;

use crate::context::{Level, Result};
use crate::os::Mutex;
use crate::store::Store;

/// The permission level of a session. Any thread may change the level, even during a turn. Each change is persisted
/// immediately. Clones share the level.
#[derive(Clone)]
pub struct SessionLevel {
    state: Arc<Mutex<LevelState>>,
    /// Whether `HAME_OS_SANDBOX=none` fixes the level at `safe`.
    is_locked: bool,
    /// The level from the flags and settings.
    initial_level: Level,
    store: Store,
}

struct LevelState {
    /// The level that the user last selected in this process, which also applies to the next session that the process
    /// opens.
    selected: Level,
    /// The stricter of `selected` and the session's stored level.
    current: Level,
    /// Whether a `/plan` turn is running. Such a turn is read-only at every level.
    is_planning: bool,
    session_id: String,
}

impl SessionLevel {
    pub fn new(initial_level: Level, store: Store) -> SessionLevel {
        let is_locked =
            crate::config::read_app_env_variable("OS_SANDBOX").is_some_and(|value| value.eq_ignore_ascii_case("none"));
        let state = LevelState {
            selected: initial_level,
            current: initial_level,
            is_planning: false,
            session_id: String::new(),
        };
        SessionLevel { state: Arc::new(Mutex::new(state)), is_locked, initial_level, store }
    }

    pub fn is_locked(&self) -> bool {
        self.is_locked
    }

    /// Returns the level that calls are evaluated against.
    pub fn get_effective_level(&self) -> Level {
        let state = self.state.lock();
        if self.is_locked || state.is_planning { Level::Safe } else { state.current }
    }

    /// Returns the session's level, ignoring the temporary `is_locked` and `is_planning` restrictions.
    pub fn get_level_to_store(&self) -> Level {
        self.state.lock().current
    }

    /// Returns whether the session's stored level is stricter than the selected level.
    pub fn is_capped_by_stored_level(&self) -> bool {
        let state = self.state.lock();
        state.current < state.selected
    }

    /// Applies `level` to subsequent tool calls. If persisting fails, `level` still applies in this process.
    pub fn select_level(&self, level: Level) -> Result<()> {
        if self.is_locked {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.selected = level;
        state.current = level;
        state.is_planning = false;
        self.store.set_permission_level(&state.session_id, level)
    }

    /// Switches to the session `id`. The `stored` level can only lower the current level.
    pub fn switch_session(&self, id: &str, stored: Option<Level>) {
        let mut state = self.state.lock();
        // A level above `Level::Edits` was granted for the previous session only.
        if state.selected > Level::Edits {
            state.selected = self.initial_level;
        }
        state.current = stored.map_or(state.selected, |stored| stored.min(state.selected));
        state.session_id = id.into();
    }

    /// Switches to the forked session `id` and keeps the level.
    pub fn switch_to_fork(&self, id: &str) {
        self.state.lock().session_id = id.into();
    }

    pub fn set_planning(&self, is_planning: bool) {
        self.state.lock().is_planning = is_planning;
    }
}
