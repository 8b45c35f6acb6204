//! The `Handler` trait, implemented by the built-in agent, a configured subprocess, or an embedding program.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::Session;
use crate::config::settings::CommandLine;
use crate::context::{Error, ErrorKind, Event, Message, Output, Result, Role, text};
use crate::os::LineSubprocess;

/// The provider id recorded for a session that a subprocess handles.
pub(super) const HANDLER_PROVIDER_ID: &str = "handler";
/// The maximum time to wait for the subprocess to exit after its stdin is closed.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 64 << 20;

/// Produces the answer for each turn of a session.
pub trait Handler: Send {
    /// Runs one turn and returns the answer. On entry, the user message is stored and the conversation is within the
    /// token limit. Implementations may emit any event except `Final` and `Error`, and must store the reply with
    /// [`Session::say`].
    fn turn(&mut self, session: &mut Session, output: &dyn Output) -> Result<String>;
}

/// Runs the command in the `handler` setting. The subprocess persists for the session and restarts after a failed turn.
pub(super) struct SubprocessHandler {
    command: CommandLine,
    /// The idle subprocess and the id of the session for which the subprocess was spawned.
    subprocess: Option<(LineSubprocess, String)>,
}

/// The JSON line written to the subprocess for each turn.
#[derive(Serialize)]
struct HandlerInput<'a> {
    prompt: &'a str,
    summary: Option<&'a str>,
    messages: &'a [Message],
    cwd: &'a str,
    session: &'a str,
}

impl SubprocessHandler {
    pub fn new(command: CommandLine) -> SubprocessHandler {
        SubprocessHandler { command, subprocess: None }
    }

    fn acquire_subprocess(&mut self, session: &Session, output: &dyn Output) -> Result<LineSubprocess> {
        match self.subprocess.take() {
            Some((mut subprocess, id)) if id == session.get_session_info().id && subprocess.is_alive() => {
                if subprocess.receive_line(Instant::now()).is_ok_and(|extra_line| extra_line.is_none()) {
                    return Ok(subprocess);
                }
                output.emit(Event::new_status("the handler wrote after its `final`, so it is being restarted"));
            }
            Some((subprocess, _)) => subprocess.close(SHUTDOWN_TIMEOUT),
            None => {}
        }
        LineSubprocess::spawn(session.tool_env.shell.build_configured_command(&self.command, None)?.command)
            .map_err(|error| Error::failure(format!("cannot start the process: {error}")))
    }

    fn run_subprocess_turn(
        &mut self,
        session: &mut Session,
        streamed_text: &mut String,
        output: &dyn Output,
    ) -> Result<String> {
        let mut subprocess = self.acquire_subprocess(session, output)?;
        subprocess.send_line(&serialize_turn_input(session)?);
        let idle_timeout = session.setup.get_settings().timeouts.idle;
        loop {
            let line = subprocess
                .receive_line(Instant::now() + idle_timeout)
                .map_err(|error| Error::new(error.kind, format!("no `final` event received: {error}")))?;
            let line = line.ok_or_else(|| {
                Error::failure(format!("no `final` event received: timed out after {idle_timeout:?} without output"))
            })?;
            let event = serde_json::from_slice(&line).map_err(|error| {
                Error::failure(format!(
                    "this line is not an event ({error}): {}",
                    text::truncate_line(&String::from_utf8_lossy(&line), 120)
                ))
            })?;
            match event {
                Event::Final(turn_result) => {
                    self.subprocess = Some((subprocess, session.get_session_info().id.clone()));
                    return Ok(turn_result.content);
                }
                Event::Error(error) => return Err(error),
                Event::Usage(usage) => {
                    session.charge(usage, output);
                    session.usage_tracker.check_cost_limit()?;
                }
                Event::Text { content } if streamed_text.len() + content.len() > MAX_REPLY_BYTES => {
                    return Err(Error::failure(format!(
                        "the reply exceeds the limit of {} MiB",
                        MAX_REPLY_BYTES >> 20
                    )));
                }
                Event::Text { content } => {
                    streamed_text.push_str(&content);
                    output.emit(Event::Text { content });
                }
                event => {
                    if matches!(event, Event::ToolStart { .. } | Event::Retry { .. }) {
                        streamed_text.clear();
                    }
                    output.emit(event);
                }
            }
        }
    }
}

fn serialize_turn_input(session: &Session) -> Result<Vec<u8>> {
    let compaction = session.history.log.conversation().compaction.as_ref();
    let messages = &session.messages()[usize::from(compaction.is_some())..];
    let turn_start = messages.iter().rposition(Message::is_turn_start);
    let (earlier, current_turn) = messages.split_at(turn_start.unwrap_or(messages.len()));
    let prompt = current_turn.iter().map(Message::to_model_text).collect::<Vec<_>>().join("\n\n");
    let input = HandlerInput {
        prompt: if turn_start.is_some() { &prompt } else { compaction.map_or("", |compaction| &compaction.request) },
        summary: compaction.map(|compaction| compaction.summary.as_str()),
        messages: earlier,
        cwd: &session.tool_env.workspace.cwd.to_string_lossy(),
        session: &session.get_session_info().id,
    };
    serde_json::to_vec(&input).map_err(|error| Error::failure(format!("cannot serialize the turn input: {error}")))
}

impl Handler for SubprocessHandler {
    fn turn(&mut self, session: &mut Session, output: &dyn Output) -> Result<String> {
        let mut streamed_text = String::new();
        let answer = self.run_subprocess_turn(session, &mut streamed_text, output);
        let reply_text = answer.as_ref().unwrap_or(&streamed_text);
        if !reply_text.trim().is_empty() {
            session.say(Message::new(Role::Assistant, reply_text))?;
        }
        answer.map_err(|error| match error.kind {
            ErrorKind::Interrupted if crate::os::check_cancellation().is_err() => Error::interrupted(),
            ErrorKind::ClosedPipe => Error::failure(error.message),
            kind => Error::new(kind, format!("the handler `{}` failed: {error}", self.command)),
        })
    }
}

impl Drop for SubprocessHandler {
    fn drop(&mut self) {
        if let Some((subprocess, _)) = self.subprocess.take()
            && !crate::os::signal::is_terminating()
        {
            subprocess.close(SHUTDOWN_TIMEOUT);
        }
    }
}
