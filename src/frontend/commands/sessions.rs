//! Commands that rename, fork and switch sessions.

use super::CommandContext;
use crate::NAME;
use crate::agent::{FlagRole, Session, Setup, Start};
use crate::context::{Error, Result, text};
use crate::frontend::live::{self, LiveSession};
use crate::frontend::{CommandOutput, FrontEndAction, OutputBlock, OutputRow, PickerItem, PickerList, SessionView};
use crate::store::{SessionInfo, SessionOrigin};

const MAX_PICKER_SESSIONS: u32 = 200;
/// The maximum number of script sessions in the picker, newest first. Scripts can create hundreds of sessions.
const MAX_PICKER_SCRIPT_SESSIONS: u32 = 3;
const MAX_LISTED_SESSIONS: usize = 20;

/// Builds picker items for the working directory: interactive sessions, newest first, then recent script sessions.
/// `current_id` identifies the open session.
fn build_session_items(setup: &Setup, current_id: &str) -> Result<Vec<PickerItem>> {
    let directory = Some(setup.workspace.cwd.as_path());
    let mut sessions =
        setup.persistent_store.list_sessions(directory, &[SessionOrigin::Interactive], MAX_PICKER_SESSIONS)?;
    sessions.extend(setup.persistent_store.list_sessions(
        directory,
        &[SessionOrigin::Script],
        MAX_PICKER_SCRIPT_SESSIONS,
    )?);
    let live_sessions = std::cell::LazyCell::new(|| live::list_live_sessions(&setup.directories.state));
    let item = |info: SessionInfo| {
        let mut about = format!("{}  {}", info.format_updated_time(), info.id);
        if info.origin == SessionOrigin::Script {
            about += "  script";
        }
        if info.id != current_id && setup.persistent_store.is_session_locked(&info.id) {
            about += &match live_sessions.iter().find(|session| session.status.id == info.id) {
                Some(LiveSession { status, .. }) => format!("  live, {}", status.state.as_str()),
                None => "  open elsewhere".into(),
            };
        }
        PickerItem { label: text::truncate_line(&info.title, 60), value: info.id, about }
    };
    Ok(sessions.into_iter().map(item).collect())
}

pub fn complete_session_argument(view: &SessionView, _: &[&str]) -> Vec<PickerItem> {
    build_session_items(&view.setup, &view.id).unwrap_or_default()
}

/// Builds a picker of the other sessions in the working directory. For `--resume` without an id, pass the selection to
/// `Session::switch_session` with `FlagRole::Override`.
pub fn build_resume_picker(session: &Session) -> Result<PickerList> {
    let current_id = &session.get_session_info().id;
    let mut items = build_session_items(&session.setup, current_id)?;
    items.retain(|item| item.value != *current_id);
    if items.is_empty() {
        let advice = format!("`{NAME} sessions --all` lists every directory's");
        return Err(Error::usage(format!("this directory has no other session; {advice}")));
    }
    Ok(PickerList { title: "Session".into(), command: "resume", items, current: String::new() })
}

pub fn resume_session(context: &mut CommandContext, key: &str) -> Result<CommandOutput> {
    if key.is_empty() {
        return Ok(CommandOutput::from_action(FrontEndAction::OpenPicker(build_resume_picker(context.session)?)));
    }
    let start = Start::Resume(key.into());
    if let Some(other) = live::find_session_to_join(&context.session.setup, &start)?
        && other.status.id != context.session.get_session_info().id
    {
        return Ok(CommandOutput::from_action(FrontEndAction::JoinSession(other.socket)));
    }
    context.session.switch_session(&start, FlagRole::Defaults)?;
    Ok(CommandOutput::from_action(FrontEndAction::ShowSession))
}

pub fn list_sessions(view: &SessionView, _: &str) -> Result<CommandOutput> {
    let items = build_session_items(&view.setup, &view.id)?;
    if items.is_empty() {
        return Ok(CommandOutput::from_text("This directory has no sessions yet."));
    }
    let row = |item: &PickerItem| {
        let marker = if item.value == view.id { " (this one)" } else { "" };
        OutputRow::new(&item.about, format!("{}{marker}", item.label))
    };
    let output = CommandOutput::from_rows(items.iter().take(MAX_LISTED_SESSIONS).map(row));
    if items.len() > MAX_LISTED_SESSIONS {
        return Ok(output.with_block(OutputBlock::Text("/resume searches the older ones too.".into())));
    }
    Ok(output)
}

pub fn rename_session(context: &mut CommandContext, name: &str) -> Result<CommandOutput> {
    let name = text::truncate_line(name, 200);
    context.session.rename_session(&name)?;
    Ok(CommandOutput::from_text(format!("This session is now called {name}.")))
}

pub fn fork_session(context: &mut CommandContext, _: &str) -> Result<CommandOutput> {
    let original = context.session.get_session_info().id.clone();
    context.session.fork_session()?;
    let copy = &context.session.get_session_info().id;
    Ok(CommandOutput::from_text(format!("This is now a copy, {copy}. /resume {original} goes back.")))
}

pub fn start_new_session(context: &mut CommandContext, _: &str) -> Result<CommandOutput> {
    let mut message = "This is a new session.".to_owned();
    if context.session.is_stored() {
        message += &format!(" /resume {} goes back.", context.session.get_session_info().id);
    }
    context.session.switch_session(&Start::New, FlagRole::Defaults)?;
    Ok(CommandOutput::from_text(message))
}

pub fn detach_terminal(_: &SessionView, _: &str) -> Result<CommandOutput> {
    Ok(CommandOutput::from_action(FrontEndAction::Detach))
}

pub fn quit_repl(_: &mut CommandContext, _: &str) -> Result<CommandOutput> {
    Ok(CommandOutput::from_action(FrontEndAction::Quit))
}
