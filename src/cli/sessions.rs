//! `hame sessions`: lists, searches, exports and deletes stored sessions.

use std::ops::ControlFlow;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Args;
use super::format::{format_columns, format_json_lines};
use crate::agent::{Options, Setup};
use crate::context::{Error, Result, text};
use crate::frontend::export::{self, ExportDetail};
use crate::secrets::Secrets;
use crate::store::{LogEntry, Redacted, Redactor, SessionInfo, SessionOrigin, Store};
use crate::{NAME, ui};

const MAX_SEARCH_HITS: usize = 50;

pub fn run_sessions_command(args: &Args) -> Result<()> {
    let setup = Setup::load(Options { no_save: false, ..args.parse_options()? })?;
    let store = &setup.store;
    let arguments: Vec<_> = args.positionals.iter().map(String::as_str).collect();
    match arguments[..] {
        [] | ["list"] => list_sessions(&setup, args),
        ["search", _, ..] => search_sessions(store, &arguments[1..].join(" "), args),
        ["show", id] => print_markdown(&setup, id, ExportDetail::Brief),
        ["export", id] => export_session(&setup, id, args),
        ["delete", _, ..] => delete_sessions(store, &arguments[1..]),
        _ => Err(args.build_usage_error()),
    }
}

fn list_sessions(setup: &Setup, args: &Args) -> Result<()> {
    let is_all = args.has_flag("all");
    let sessions = if is_all {
        setup.store.list_sessions(None, &SessionOrigin::ALL, u32::MAX)?
    } else {
        setup.store.list_sessions(Some(&setup.workspace.cwd), &SessionOrigin::ALL[..2], u32::MAX)?
    };
    if sessions.is_empty() && is_all {
        ui::print_notice("no sessions yet");
    } else if sessions.is_empty() {
        ui::print_notice(&format!("no sessions in this directory; `{NAME} sessions --all` lists all"));
    }
    if args.has_flag("json") {
        return ui::print_output(&format_json_lines(sessions.iter().map(format_session_json)));
    }
    let directory = |info: &SessionInfo| if is_all { info.directory.display().to_string() } else { String::new() };
    ui::print_output(&format_columns("", sessions.iter().map(|info| format_session_row(info, directory(info)))))
}

fn search_sessions(store: &Store, query: &str, args: &Args) -> Result<()> {
    let hits = store.search_sessions(query, MAX_SEARCH_HITS)?;
    if hits.is_empty() {
        ui::print_notice("no session has a message with all of those words");
    }
    if !args.has_flag("json") {
        return ui::print_output(&format_columns(
            "",
            hits.into_iter().map(|hit| format_session_row(&hit.session, hit.excerpt)),
        ));
    }
    let mut objects = Vec::new();
    for hit in hits {
        let mut object = format_session_json(&hit.session);
        object["excerpt"] = hit.excerpt.into();
        objects.push(object);
    }
    ui::print_output(&format_json_lines(objects))
}

fn load_secrets(setup: &Setup) -> Arc<Secrets> {
    let secrets = setup.create_secrets();
    secrets.scan_workspace();
    secrets
}

fn print_markdown(setup: &Setup, id: &str, detail: ExportDetail) -> Result<()> {
    let info = setup.store.find_session(id)?;
    ui::print_output(&export::render_markdown(&setup.store, &info, detail, &*load_secrets(setup))?)
}

fn export_session(setup: &Setup, id: &str, args: &Args) -> Result<()> {
    let default_format = if args.has_flag("jsonl") { "jsonl" } else { "markdown" };
    match args.parse_flag_value::<String>("format")?.as_deref().unwrap_or(default_format) {
        "markdown" | "md" => print_markdown(setup, id, ExportDetail::Full),
        "jsonl" => export_log(&setup.store, setup.store.find_session(id)?, &*load_secrets(setup)),
        other => Err(Error::usage(format!("--format {other}: use markdown or jsonl"))),
    }
}

/// Deletes the sessions identified by `ids`. No session is deleted if any id is unknown.
fn delete_sessions(store: &Store, ids: &[&str]) -> Result<()> {
    let sessions: Vec<_> = ids.iter().map(|id| store.find_session(id)).collect::<Result<_>>()?;
    for info in sessions {
        store.delete_session(&info.id)?;
        ui::print_output(&format!("Deleted {}.\n", info.id))?;
    }
    Ok(())
}

fn format_session_row(info: &SessionInfo, last_cell: String) -> [String; 5] {
    [
        info.id.clone(),
        info.format_updated_time(),
        info.origin.as_str().into(),
        text::truncate_line(&info.title, 60),
        last_cell,
    ]
}

fn format_session_json(info: &SessionInfo) -> Value {
    json!({
        "id": info.id,
        "title": info.title,
        "folder": info.directory.to_string_lossy(),
        "origin": info.origin.as_str(),
        "provider": info.provider,
        "model": info.model,
        "updated": jiff::Timestamp::from_millisecond(info.updated_ms).unwrap_or_default().to_string(),
        "usage": info.usage,
    })
}

/// Prints the session metadata and then each log entry, as JSON Lines.
fn export_log(store: &Store, mut info: SessionInfo, redactor: &dyn Redactor) -> Result<()> {
    redactor.redact_text(&mut info.title);
    print_tagged_json("session", format_session_json(&info))?;
    let mut print_result = Ok(());
    store.visit_all_entries(&info.id, |entry: LogEntry| {
        // An entry is stored as `{KIND: FIELDS}`.
        if let Value::Object(stored) = json!(*Redacted::new(entry, redactor))
            && let Some((kind, fields)) = stored.into_iter().next()
        {
            print_result = print_tagged_json(&kind, fields);
        }
        if print_result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    print_result
}

fn print_tagged_json(kind: &str, fields: Value) -> Result<()> {
    let mut line = Map::from_iter([("type".to_owned(), kind.into())]);
    if let Value::Object(fields) = fields {
        line.extend(fields);
    }
    ui::print_output(&format_json_lines([line.into()]))
}
