//! The client of a live session. It lends the session its terminal, and then only forwards signals and does what
//! requires the controlling terminal. No key or frame passes through it.

use std::path::Path;
use std::rc::Rc;

use super::{external_editor, print_notice, print_output};
use crate::NAME;
use crate::context::{Error, ErrorKind, Result};
use crate::frontend::live::{ClientMessage, Connection, JoinOptions, Outcome, Reply, Request};
use crate::os::session_process::SessionProcess;
use crate::os::signal::{self, Signal};
use crate::os::terminal::{self, SavedModes};
use crate::os::{self, CancellationToken, WaitHook, session_socket, stdio};

/// Forwards the client's signals to the session, except SIGHUP, on which the client exits.
struct SignalForwarder {
    connection: Connection,
    is_hung_up: std::cell::Cell<bool>,
}

impl WaitHook for SignalForwarder {
    fn handle_signal(&self, signal: Signal) {
        match signal {
            Signal::Hangup => return self.is_hung_up.set(true),
            Signal::Continue => terminal::wait_for_foreground(),
            _ => {}
        }
        let _ = self.connection.send_message(&ClientMessage::Signal(signal));
    }
}

/// How a request to a live session ended.
pub enum RequestResult {
    /// The session queued the message, and has the contained id.
    Accepted(String),
    Finished(Outcome),
    /// The session exited before it handled the request.
    Unanswered,
}

/// Sends `request` to the session that listens on `socket`, and serves the session until its last reply.
pub fn send_request_to_socket(socket: &Path, request: Request) -> Result<RequestResult> {
    match session_socket::connect_to_socket(socket) {
        Ok(stream) => send_request(Connection::new(stream), request, None),
        Err(_) => Ok(RequestResult::Unanswered),
    }
}

/// Like `send_request_to_socket`, on `connection`. `process` is set if this client started the session's process.
pub fn send_request(
    mut connection: Connection,
    mut request: Request,
    process: Option<SessionProcess>,
) -> Result<RequestResult> {
    let last_reply = if matches!(request, Request::Attach(_)) {
        lend_terminal(&mut connection, &request)?
    } else if connection.send_message(&request).is_ok() {
        connection.receive_message(None)?
    } else {
        None
    };
    match last_reply {
        Some(Reply::Accepted { id, notices }) => {
            for notice in notices {
                print_notice(&notice);
            }
            Ok(RequestResult::Accepted(id))
        }
        Some(Reply::Redirect { socket, keeps_arguments }) => {
            if let Request::Attach(attach) = &mut request
                && !keeps_arguments
            {
                attach.prompt = None;
                attach.options = JoinOptions::default();
            }
            send_request_to_socket(socket.as_ref(), request)
        }
        Some(Reply::Exiting(outcome)) => {
            if let Some(process) = process {
                process.wait_for_exit();
            }
            Ok(RequestResult::Finished(outcome))
        }
        Some(Reply::Finished(outcome)) => Ok(RequestResult::Finished(outcome)),
        _ if process.is_some() => Err(Error::failure("the session's process was killed during startup")),
        _ => Ok(RequestResult::Unanswered),
    }
}

/// Prints the output of `outcome`, and returns its error.
pub fn report_outcome(outcome: Outcome) -> Result<()> {
    let print_result = print_output(&outcome.output);
    outcome.error.map_or(print_result, Err)
}

/// Passes the standard streams to the session with `request`. Returns the reply with which the session releases them.
fn lend_terminal(connection: &mut Connection, request: &Request) -> Result<Option<Reply>> {
    // The kernel applies job control only to a process's controlling terminal, so it would not stop the session.
    terminal::wait_for_foreground();
    let saved_modes = SavedModes::read_from_terminal();
    if connection.send_with_descriptors(request, &[stdio::stdin(), stdio::stdout(), stdio::stderr()]).is_err() {
        return Ok(None);
    }
    let forwarder = Rc::new(SignalForwarder { connection: connection.try_clone()?, is_hung_up: false.into() });
    let _hook_guard = os::set_wait_hook(forwarder.clone());
    let mut reset_sequence = None;
    while !forwarder.is_hung_up.get() {
        match connection.receive_message(None) {
            Ok(Some(Reply::Attached { reset_sequence: sequence })) => reset_sequence = Some(sequence),
            Ok(Some(Reply::Write(bytes))) => {
                let _ = stdio::write_all(stdio::stdout(), &bytes);
            }
            Ok(Some(Reply::Suspend)) => suspend_client(connection),
            Ok(Some(Reply::EditDraft(draft))) => edit_draft(connection, &draft),
            Ok(Some(last_reply)) => return Ok(Some(last_reply)),
            Ok(None) => {
                let Some(reset_sequence) = reset_sequence else { return Ok(None) };
                saved_modes.restore_if_raw(&reset_sequence);
                return Err(Error::failure(format!("the session's process was killed; `{NAME} -c` resumes it")));
            }
            // The signal that cancelled the token is for the session.
            Err(error) if error.kind == ErrorKind::Interrupted => CancellationToken::get_current_token().reset(),
            Err(error) => return Err(error),
        }
    }
    Err(Error::new(ErrorKind::Interrupted, format!("hangup. `{NAME} ps` lists the sessions that still run.")))
}

fn suspend_client(connection: &Connection) {
    let _ = connection.send_message(&ClientMessage::Suspending);
    terminal::suspend_job();
    terminal::wait_for_foreground();
    // After `kill %1`, the terminal still belongs to the shell.
    if !signal::is_terminating() {
        let _ = connection.send_message(&ClientMessage::Resumed);
    }
}

fn edit_draft(connection: &Connection, draft: &str) {
    let result = external_editor::edit_draft_in_external_editor(draft);
    if connection.send_message(&ClientMessage::DraftEdited(result.clone())).is_err()
        && let Ok(edited) = result
    {
        print_notice(&format!("the session left this terminal during the edit. Your message was:\n{edited}"));
    }
}
