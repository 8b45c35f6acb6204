//! The startup and exit of a session process: a REPL whose terminal, if any, is lent by a client.

use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;

use super::{Repl, trust};
use crate::agent::{Session, Setup, Start, TurnInput};
use crate::context::Result;
use crate::frontend::live::{self, AttachRequest, LiveEvent, LiveServer, LiveSession, Outcome, Reply, SendRequest};
use crate::frontend::notices;
use crate::os::{self, terminal};

/// Runs the session that `load` selects for the client on `stream`, until the session ends. A `Start` of `None` opens a
/// picker. The client that is attached at that time reports any error.
pub fn run_session_process(
    stream: UnixStream,
    load: impl FnOnce() -> Result<(Arc<Setup>, Option<Start>)>,
) -> Result<()> {
    let server = Rc::new(LiveServer::new(stream)?);
    let mut turn_outcome = None;
    let result = match server.receive_first_event()? {
        Some(LiveEvent::Attach(request, streams, client)) => {
            server.set_client(client);
            terminal::adopt_streams(&streams, request.variables.clone());
            drop(streams);
            load().and_then(|(setup, start)| run_attached_session(&server, setup, start, request, &mut turn_outcome))
        }
        Some(LiveEvent::Send(request, client)) => {
            server.set_client(client);
            terminal::close_streams();
            load().and_then(|(setup, start)| {
                run_detached_session(&server, setup, &start.unwrap_or_default(), request, &mut turn_outcome)
            })
        }
        // The client rejected its arguments, and has reported why.
        _ => return Ok(()),
    };
    // The session is closed, so a client that has its reply can open the session at once.
    server.stop_listening();
    if let Some(turn_outcome) = turn_outcome {
        server.answer_waiters(|| turn_outcome);
    }
    server.disconnect_client(&result.unwrap_or_else(|error| Reply::Exiting(error.into())));
    Ok(())
}

fn build_redirect(session: LiveSession) -> Reply {
    Reply::Redirect { socket: session.socket.into(), keeps_arguments: true }
}

/// Runs a session that starts with a terminal. Returns the last reply to the client, and sets `turn_outcome` for the
/// clients of `hame wait`.
fn run_attached_session(
    server: &Rc<LiveServer>,
    setup: Arc<Setup>,
    start: Option<Start>,
    request: AttachRequest,
    turn_outcome: &mut Option<Outcome>,
) -> Result<Reply> {
    if let Some(session) = live::find_session_to_join(&setup, start.as_ref().unwrap_or(&Start::New))? {
        return Ok(build_redirect(session));
    }
    let setup = super::live::run_until_next_event(server, || trust::prompt_for_trust(setup))?;
    let session = Session::open(setup, start.as_ref().unwrap_or(&Start::New))?;
    let mut repl = Repl::new(session, Some(server.clone()))?;
    let hook_guard = os::set_wait_hook(repl.console.clone());
    repl.open_terminal(request.mode.and_then(|name| name.parse().ok()));
    if let Err(error) = repl.console.start_listening() {
        repl.console.borrow_state().detach_error = Some(error);
    }
    if start.is_some() {
        repl.console.restore_saved_input(&repl.session);
    } else if let Some(session) = repl.select_initial_session() {
        repl.console.close_terminal();
        return Ok(build_redirect(session));
    }
    repl.enqueue_first_message(request.prompt.or_else(|| repl.session.get_until_command().map(|_| "/until".into())));
    let loop_result = repl.run_input_loop();
    drop(hook_guard);
    finish_session(&repl, loop_result, turn_outcome)
}

/// Like `run_attached_session`, for `--detach`.
fn run_detached_session(
    server: &Rc<LiveServer>,
    setup: Arc<Setup>,
    start: &Start,
    request: SendRequest,
    turn_outcome: &mut Option<Outcome>,
) -> Result<Reply> {
    if let Some(session) = live::find_session_to_join(&setup, start)? {
        return Ok(build_redirect(session));
    }
    let session = Session::open(setup, start)?;
    let text = super::live::escape_message(request.text, &session.handle())?;
    if !session.has_handler() {
        session.model.get_current_model()?;
    }
    let accepted = Reply::Accepted {
        id: session.get_session_info().id.clone(),
        notices: notices::collect_startup_notices(&session),
    };
    let mut repl = Repl::new(session, Some(server.clone()))?;
    let hook_guard = os::set_wait_hook(repl.console.clone());
    repl.session.handle().set_unattended(true);
    repl.console.borrow_state().view.set_default_title(&text);
    repl.console.start_listening()?;
    repl.console.restore_saved_input(&repl.session);
    server.disconnect_client(&accepted);
    let input = TurnInput { attached: request.attached, ..text.into() };
    repl.run_interruptible_operation(|repl| repl.dispatch_input(input));
    let loop_result = repl.run_input_loop();
    drop(hook_guard);
    finish_session(&repl, loop_result, turn_outcome)
}

fn finish_session(repl: &Repl, loop_result: Result<()>, turn_outcome: &mut Option<Outcome>) -> Result<Reply> {
    repl.console.close_terminal();
    *turn_outcome = Some(repl.console.load_turn_outcome());
    let resume_hint = repl.format_resume_hint()?;
    loop_result?;
    Ok(Reply::Exiting(resume_hint.into()))
}
