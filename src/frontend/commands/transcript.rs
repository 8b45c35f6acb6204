//! The `/show`, `/copy` and `/export` commands.

use std::io::Write;

use super::parse_positive_number;
use crate::NAME;
use crate::context::{Error, Result, Role};
use crate::frontend::export::{self, ExportDetail};
use crate::frontend::{CommandOutput, FrontEndAction, SessionView};

/// The number of recent messages that `/copy` searches for an answer.
const MAX_SEARCHED_MESSAGES: usize = 200;

pub fn show_tool_call(_: &SessionView, argument: &str) -> Result<CommandOutput> {
    let call = if argument.is_empty() { None } else { Some(parse_positive_number(argument, "show")?) };
    Ok(CommandOutput::from_action(FrontEndAction::ShowCall(call)))
}

pub fn copy_last_answer(view: &SessionView, _: &str) -> Result<CommandOutput> {
    let mut messages = view.setup.store.load_transcript(&view.id, MAX_SEARCHED_MESSAGES)?.into_iter().rev();
    let answer = messages.find(|message| message.role == Role::Assistant && !message.content.trim().is_empty());
    let answer = answer.ok_or_else(|| Error::failure("there is no answer yet"))?;
    Ok(CommandOutput::from_action(FrontEndAction::Copy(answer.content)))
}

pub fn export_session(view: &SessionView, file: &str) -> Result<CommandOutput> {
    let store = &view.setup.store;
    if store.load_transcript(&view.id, 1)?.is_empty() {
        return Err(Error::usage("there is nothing to export yet"));
    }
    view.handle.scan_secret_files();
    let markdown =
        export::render_markdown(store, &store.find_session(&view.id)?, ExportDetail::Full, view.handle.get_redactor())?;
    let name = match shlex::split(file).as_deref() {
        Some([]) => format!("{NAME}-{}.md", view.id),
        Some([quoted]) => quoted.clone(),
        _ => file.into(),
    };
    let path = view.handle.expand_path(&name);
    let mut output_file = std::fs::File::create_new(&path).map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => {
            Error::usage(format!("{name} exists; name another file, as in /export notes.md"))
        }
        _ => Error::from_file_operation("create", &path, error),
    })?;
    output_file.write_all(markdown.as_bytes()).map_err(|error| Error::from_file_operation("write", &path, error))?;
    Ok(CommandOutput::from_text(format!(
        "Saved this session as {}.",
        view.handle.workspace().format_display_path(&path)
    )))
}
