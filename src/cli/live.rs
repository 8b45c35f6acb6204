//! The commands for live sessions: `ps`, `attach`, `send`, `wait` and `stop`, and the start of a session process.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::format::{format_columns, format_json_lines};
use super::{Args, run};
use crate::agent::{Options, Setup, TurnInput};
use crate::config::settings::Mode;
use crate::context::{Error, Level, Result, text};
use crate::frontend::live::{
    self, AttachRequest, Connection, JoinOptions, LiveSession, LiveStatus, Request, SendRequest,
};
use crate::os::session_process::ProcessRole;
use crate::os::{session_socket, stdio, terminal};
use crate::ui::client::{self, RequestResult};
use crate::{NAME, ui};

/// The time that a session has to end its commands and run its `notify` hook.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// The flags that select a session, describe the client or set the level. Every other flag applies only at startup.
const JOIN_FLAGS: &[&str] =
    &["continue", "resume", "cwd", "mode", "detach", "no-stdin", "safe", "edits", "auto", "yolo"];

/// Returns whether `args` start a session that can outlive its terminal.
pub fn starts_live_session(args: &Args) -> bool {
    let has_any_flag = |flags: &[&str]| flags.iter().any(|flag| args.has_flag(flag));
    let is_terminal_repl = !has_any_flag(&["print", "jsonl", "demo", "schema"]) && stdio::is_terminal(stdio::stdin());
    args.command.is_none() && !has_any_flag(&["help", "version"]) && (args.has_flag("detach") || is_terminal_repl)
}

/// Runs this process's part of the REPL or of `--detach`.
pub fn run_live_session(args: &Args, role: ProcessRole) -> Result<()> {
    let (connection, process) = match role {
        ProcessRole::Client(stream, process) => (Connection::new(stream), process),
        ProcessRole::Session(stream) => {
            return ui::repl::run_session_process(stream, || {
                let options = Options { is_interactive: true, ..args.parse_options()? };
                Ok((Setup::load(options)?, args.parse_session_start()?))
            });
        }
    };
    let request = if args.has_flag("detach") {
        build_detach_request(args)?
    } else {
        build_attach_request(args, Some(args.positionals.join(" ")).filter(|prompt| !prompt.trim().is_empty()))?
    };
    match client::send_request(connection, request, Some(process))? {
        RequestResult::Accepted(id) => ui::print_output(&format!("{id}\n")),
        RequestResult::Finished(outcome) => client::report_outcome(outcome),
        // The live session that the arguments selected has just exited, so it can be opened now.
        RequestResult::Unanswered if args.has_flag("detach") => {
            Err(Error::failure("the session exited before it received the message; run the command again"))
        }
        RequestResult::Unanswered => Err(restart_program(std::env::args_os().skip(1))),
    }
}

/// Replaces this process with a new run that has `arguments`. Returns only on failure.
fn restart_program(arguments: impl IntoIterator<Item = OsString>) -> Error {
    match std::env::current_exe() {
        Ok(program) => std::process::Command::new(program).args(arguments).exec().into(),
        Err(error) => error.into(),
    }
}

fn build_detach_request(args: &Args) -> Result<Request> {
    if let Some(flag) = ["print", "jsonl", "demo", "schema", "no-save"].iter().find(|flag| args.has_flag(flag)) {
        return Err(Error::usage(format!("--detach and --{flag} are mutually exclusive; choose one")));
    }
    if args.parse_session_start()?.is_none() {
        return Err(Error::usage("--resume needs an id with --detach"));
    }
    build_send_request(args, run::read_prompt_input(args)?)
}

fn build_send_request(args: &Args, input: TurnInput) -> Result<Request> {
    Ok(Request::Send(SendRequest { text: input.text, attached: input.attached, options: parse_join_options(args)? }))
}

fn build_attach_request(args: &Args, prompt: Option<String>) -> Result<Request> {
    Ok(Request::Attach(AttachRequest {
        mode: args.parse_flag_value::<Mode>("mode")?.map(|mode| mode.name().into()),
        variables: terminal::collect_variables(),
        prompt,
        options: parse_join_options(args)?,
    }))
}

fn parse_join_options(args: &Args) -> Result<JoinOptions> {
    Ok(JoinOptions {
        level: Some(args.parse_options()?.level).filter(|level| *level != Level::Default),
        startup_flags: args.iter_flag_names().filter(|name| !JOIN_FLAGS.contains(name)).map(String::from).collect(),
    })
}

/// Loads the directories and the persistent store, without creating either.
fn load_setup(args: &Args) -> Result<Arc<Setup>> {
    Setup::load(Options { no_save: true, cwd: args.parse_options()?.cwd, ..Options::default() })
}

pub fn run_ps_command(args: &Args) -> Result<()> {
    if !args.positionals.is_empty() {
        return Err(args.build_usage_error());
    }
    let setup = load_setup(args)?;
    let sessions = live::list_live_sessions(&setup.directories.state);
    if args.has_flag("json") {
        return ui::print_output(&format_json_lines(
            sessions.iter().map(|session| format_status_json(&session.status)),
        ));
    }
    if sessions.is_empty() {
        ui::print_notice(&format!("no live sessions; `{NAME} sessions` lists the stored ones"));
    }
    ui::print_output(&format_session_table(&sessions, &setup.directories.home))
}

fn count_seconds_in_state(status: &LiveStatus) -> i64 {
    (jiff::Timestamp::now().as_millisecond() - status.state_changed_ms).max(0) / 1000
}

fn format_status_json(status: &LiveStatus) -> Value {
    json!({
        "id": status.id,
        "directory": status.directory,
        "title": status.title,
        "state": status.state,
        "step": status.step,
        "seconds": count_seconds_in_state(status),
        "usage": status.usage,
        "attached": status.is_attached,
        "pid": status.pid,
        "version": status.version,
    })
}

fn format_session_table(sessions: &[LiveSession], home: &Path) -> String {
    let format_row = |LiveSession { status, .. }: &LiveSession| {
        let directory = match Path::new(&status.directory).strip_prefix(home) {
            Ok(relative_path) => format!("~/{}", relative_path.display()),
            Err(_) => status.directory.clone(),
        };
        let time = match count_seconds_in_state(status) {
            seconds @ ..60 => format!("{seconds}s"),
            seconds @ ..3600 => format!("{}m", seconds / 60),
            seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        };
        [
            status.id.clone(),
            text::truncate_line(&directory, 200),
            text::truncate_line(&status.title, 40),
            status.state.as_str().into(),
            text::truncate_line(&status.step, 60),
            time,
            if status.usage.sum_total_tokens() > 0 { status.usage.format_cost() } else { String::new() },
        ]
    };
    format_columns("", sessions.iter().map(format_row))
}

pub fn run_attach_command(args: &Args) -> Result<()> {
    let key = args.get_single_positional_argument()?;
    if !stdio::is_terminal(stdio::stdin()) {
        return Err(Error::usage(format!(
            "attach needs a terminal on standard input; use `ssh -t`, or `{NAME} send` and `{NAME} wait`"
        )));
    }
    let setup = load_setup(args)?;
    let session = match key {
        Some(key) => live::find_live_session(&setup.directories.state, key)?,
        None => Some(select_live_session(&setup)?),
    };
    if let Some(session) = &session {
        session.check_protocol_version()?;
        let request = build_attach_request(args, None)?;
        if let RequestResult::Finished(outcome) = client::send_request_to_socket(&session.socket, request)? {
            return client::report_outcome(outcome);
        }
    }
    // The session has ended, so resume it in its own directory.
    let key = session.as_ref().map(|session| session.status.id.as_str()).or(key).unwrap_or_default();
    let info = setup.persistent_store.find_session(key)?;
    let flags = args.format_flags().into_iter();
    Err(restart_program(flags.chain(["--cwd".into(), info.directory.into(), "--resume".into(), info.id.into()])))
}

/// Returns the only live session, or prompts for one of several.
fn select_live_session(setup: &Setup) -> Result<LiveSession> {
    let mut sessions = live::list_live_sessions(&setup.directories.state);
    match sessions.len() {
        0 => return Err(Error::usage(format!("there is no live session; `{NAME} --resume` picks a stored one"))),
        1 => return Ok(sessions.remove(0)),
        _ => {}
    }
    let table = format_session_table(&sessions, &setup.directories.home);
    let mut prompt: String = table.lines().zip(1..).map(|(row, number)| format!("{number:>2}. {row}\n")).collect();
    loop {
        prompt += &format!("Attach to which session? [1-{}, Enter for 1] ", sessions.len());
        let answer = stdio::prompt_line(stdio::stderr(), &text::inert(&std::mem::take(&mut prompt)), true)?;
        let answer = answer.ok_or_else(Error::interrupted)?;
        let number = if answer.is_empty() { 1 } else { answer.parse().unwrap_or(0) };
        if (1..=sessions.len()).contains(&number) {
            return Ok(sessions.remove(number - 1));
        }
    }
}

pub fn run_send_command(args: &Args) -> Result<()> {
    let Some((key, words)) = args.positionals.split_first() else { return Err(args.build_usage_error()) };
    let setup = load_setup(args)?;
    let input = run::read_prompt_with_stdin(words.join(" "), words.is_empty() && !args.has_flag("no-stdin"))?;
    if let Some(session) = live::find_live_session(&setup.directories.state, key)? {
        session.check_protocol_version()?;
        match client::send_request_to_socket(&session.socket, build_send_request(args, input)?)? {
            RequestResult::Accepted(_) => return Ok(()),
            RequestResult::Finished(outcome) => return client::report_outcome(outcome),
            RequestResult::Unanswered => {}
        }
    }
    // Resuming the session here would run it without the rules and limits that its flags had set.
    let id = setup.persistent_store.find_session(key).map_err(|error| add_prompt_hint(error, args))?.id;
    Err(Error::failure(format!(
        "session {id} is not live, so the message was not sent. Continue it with: {NAME} --detach --resume {id} MESSAGE"
    )))
}

/// Extends the `error` for an unknown session, whose id may be the second word of a prompt.
fn add_prompt_hint(error: Error, args: &Args) -> Error {
    if args.positionals.len() < 2 {
        return error;
    }
    Error::new(error.kind, format!("{error}\nTo send those words as a prompt, put `--` before them."))
}

pub fn run_wait_command(args: &Args) -> Result<()> {
    let key = args.get_single_positional_argument()?.ok_or_else(|| args.build_usage_error())?;
    let setup = load_setup(args)?;
    let session = live::find_live_session(&setup.directories.state, key)?;
    if let Some(session) = &session {
        session.check_protocol_version()?;
        if let RequestResult::Finished(outcome) = client::send_request_to_socket(&session.socket, Request::Wait)? {
            return client::report_outcome(outcome);
        }
    }
    let store = &setup.persistent_store;
    let id = match store.find_session(session.as_ref().map_or(key, |session| &session.status.id)) {
        Ok(info) => info.id,
        // A session whose first turn failed before its message was stored has only the failure.
        Err(error) => return Err(store.load_turn_failure(key)?.map_or(error, |failure| failure.error)),
    };
    if session.is_none() && store.is_session_locked(&id) {
        return Err(Error::failure(format!(
            "session {id} is open in a process that cannot be waited for, such as `{NAME} -p`, the page or an editor"
        )));
    }
    client::report_outcome(live::load_outcome(store, &id)?)
}

pub fn run_stop_command(args: &Args) -> Result<()> {
    if args.positionals.is_empty() {
        return Err(args.build_usage_error());
    }
    let setup = load_setup(args)?;
    // Resolve every key first, so that a prompt that starts with "stop" stops nothing.
    let mut sessions = Vec::new();
    for key in &args.positionals {
        if let Some(session) = live::find_live_session(&setup.directories.state, key)? {
            sessions.push(session);
            continue;
        }
        let id = setup.persistent_store.find_session(key).map_err(|error| add_prompt_hint(error, args))?.id;
        if setup.persistent_store.is_session_locked(&id) {
            return Err(Error::failure(format!(
                "session {id} is open in a process that cannot be stopped from here, such as `{NAME} -p`, the page or \
                 an editor"
            )));
        }
        ui::print_notice(&format!("session {id} has already ended"));
    }
    sessions.iter().try_for_each(stop_session)
}

fn stop_session(session: &LiveSession) -> Result<()> {
    let Ok(stream) = session_socket::connect_to_socket(&session.socket) else { return Ok(()) };
    let mut connection = Connection::new(stream);
    let deadline = Instant::now() + STOP_TIMEOUT;
    if connection.send_message(&Request::Stop).is_ok() {
        connection.receive_message::<Value>(Some(deadline))?;
    }
    if Instant::now() >= deadline {
        let LiveStatus { id, pid, .. } = &session.status;
        let seconds = STOP_TIMEOUT.as_secs();
        return Err(Error::failure(format!("session {id} did not exit within {seconds} s; `kill -9 {pid}` ends it")));
    }
    Ok(())
}
