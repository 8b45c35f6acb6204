//! Notice text shared by all front ends.

use std::cell::LazyCell;

use super::level;
use super::live::{self, SessionState};
use crate::agent::{Session, Setup};
use crate::context::{Event, Level, text};
use crate::store::SessionOrigin;

/// Formats a status, retry, compaction or artifact `event` as one line. Returns `None` for other events.
pub fn format_event_notice(event: &Event) -> Option<String> {
    Some(match event {
        Event::Status { message } => message.clone(),
        Event::Retry { attempt, delay_ms, message } => {
            format!("{message}; retry {attempt} in {:.1} s", *delay_ms as f64 / 1e3)
        }
        Event::Compacted { before_tokens, after_tokens } => {
            let [before, after] = [*before_tokens, *after_tokens].map(text::abbreviate_number);
            format!("compacted the conversation from {before} to {after} tokens")
        }
        Event::Artifact { path, title } => format!("made {path} {title}").trim_end().into(),
        _ => return None,
    })
}

/// Returns notices about requested settings that are not in effect, to display when `session` opens.
pub fn collect_startup_notices(session: &Session) -> Vec<String> {
    let setup = &session.setup;
    let handle = session.handle();
    let mut notices = setup.project.notices.clone();
    notices.extend(setup.format_untrusted_notice());
    notices.extend(super::import::take_import_hint(setup));
    notices.extend(format_worktree_notice(session));
    notices.extend(format_concurrent_session_notice(session));
    if setup.get_initial_level() == crate::context::Level::Yolo && setup.project.is_yolo_disabled() {
        notices.push("the level is auto, because Claude Code's settings have `disableBypassPermissionsMode`".into());
    }
    if handle.is_level_locked() && setup.options.level != handle.get_permission_level() {
        notices.push(level::format_lock_reason());
    }
    if !handle.is_level_locked() && handle.is_level_restricted() {
        notices.push(format!("this session keeps its permission level, {}", handle.get_permission_level().name()));
    }
    notices
}

/// Returns the name and location of the worktree that `session` works in, if any.
pub fn format_worktree_notice(session: &Session) -> Option<String> {
    let worktree = session.get_worktree()?;
    Some(format!("working in worktree {}, at {}", worktree.name, worktree.root.display()))
}

/// Returns a notice if another session is working in the workspace of `session`, and both can change its files.
fn format_concurrent_session_notice(session: &Session) -> Option<String> {
    let Setup { workspace, directories, persistent_store: store, .. } = &*session.setup;
    if workspace.git.is_none() || session.handle().get_permission_level() == Level::Safe {
        return None;
    }
    let open_sessions = store.list_lock_names("").into_iter().filter_map(|id| store.find_session(&id).ok());
    let mut neighbors = open_sessions.filter(|info| {
        info.id != session.get_session_info().id
            && info.directory.starts_with(&workspace.root)
            && info.level != Some(Level::Safe)
            && store.is_session_locked(&info.id)
    });
    // A script's session is open only while it works. A REPL reports its state.
    let live_sessions = LazyCell::new(|| live::list_live_sessions(&directories.state));
    let working = neighbors.find(|info| match info.origin {
        SessionOrigin::Interactive => {
            live_sessions.iter().any(|live| live.status.id == info.id && live.status.state != SessionState::Idle)
        }
        origin => origin != SessionOrigin::SubAgent,
    })?;
    let (id, title) = (working.id, text::truncate_line(&working.title, 40));
    Some(format!(
        "session {id} ({title}) is working in this directory; --worktree or /worktree gives this one its own copy"
    ))
}

/// Returns the model resolution error if `session` has neither a model nor a handler.
pub fn get_missing_model_error(session: &Session) -> Option<String> {
    if session.has_handler() { None } else { session.model.get_current_model().err().map(|error| error.message) }
}
