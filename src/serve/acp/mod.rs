//! The Agent Client Protocol, version 1: dispatches the methods that a client calls.

mod incoming;
mod markdown;
mod options;
mod outgoing;
mod prompt;
mod reporter;
mod rpc;
mod session;
mod update;
mod user_input;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::worker::Worker;
use crate::NAME;
use crate::agent::{Options, Session, Setup, Start};
use crate::context::json_rpc::{METHOD_NOT_FOUND, RpcError};
use crate::context::{Error, ErrorKind, Result, text};
use crate::os::file;
use crate::store::SessionOrigin;
use incoming::{
    CancelRequest, ClientInfo, ClientMcpServer, ListSessions, OpenSession, PromptParameters, SessionTarget, SetMode,
    SetModel, SetOption,
};
use outgoing::{AgentInfo, Empty, ListedSession, OptionId, SessionPage};
use rpc::{ClientHandle, Connection, Responder, RpcRequest};
use session::AcpSession;

const SESSIONS_PER_PAGE: u32 = 100;

/// Serves a client on standard input and output until end of file. `options` are the defaults for every session.
pub fn serve_client(options: Options) -> Result<()> {
    let mut connection = Connection::new()?;
    let mut server = AcpServer {
        options,
        client: connection.create_client_handle(),
        client_info: ClientInfo::default(),
        open_sessions: HashMap::new(),
    };
    let result = connection.serve_requests(|request| {
        if let Err(error) = server.handle_request(&request) {
            request.responder.send_error(error);
        }
    });
    // Dropping the server cancels running turns; flush afterwards so that the client receives their responses.
    drop(server);
    result.and(connection.flush())
}

/// The server state, owned by the main thread.
struct AcpServer {
    options: Options,
    client: ClientHandle,
    client_info: ClientInfo,
    /// The open sessions, keyed by the session id that the client uses.
    open_sessions: HashMap<String, RunningSession>,
}

/// A session's worker thread and its ACP state.
struct RunningSession {
    worker: Worker,
    acp: Arc<AcpSession>,
    /// The JSON-RPC id of the latest `session/prompt` request.
    prompt_request_id: RefCell<Option<serde_json::Value>>,
}

/// The method that opens a session.
#[derive(Clone, Copy, PartialEq)]
enum OpenMode {
    New,
    /// Opens a stored session and replays its history.
    Load,
    /// Opens a stored session without replaying its history.
    Resume,
}

impl AcpServer {
    /// Responds to `request`, or dispatches it to the session's worker. The caller sends any returned error.
    fn handle_request(&mut self, request: &RpcRequest) -> Result<(), RpcError> {
        let responder = &request.responder;
        match request.method.as_str() {
            "initialize" => {
                self.client_info = request.parse_params()?;
                responder.send_result(AgentInfo::from_client_info(&self.client_info));
            }
            // Some clients call `authenticate` after a terminal login. No action is required, since each turn reloads
            // credentials.
            "authenticate" => responder.send_result(Empty {}),
            "session/list" => responder.send_result(self.list_sessions(request.parse_params()?)?),
            "session/new" => self.open_session(request, OpenMode::New)?,
            "session/load" => self.open_session(request, OpenMode::Load)?,
            "session/resume" => self.open_session(request, OpenMode::Resume)?,
            "session/prompt" => {
                let PromptParameters { prompt } = request.parse_params()?;
                self.find_session(request)?.prompt_request_id.replace(responder.id.clone());
                self.dispatch_to_worker(request, |acp, session, responder| {
                    responder.send_outcome(acp.run_prompt(session, prompt))
                })?;
            }
            "session/set_config_option" => self.set_option(request)?,
            "session/set_mode" => {
                let SetMode { mode_id } = request.parse_params()?;
                self.find_session(request)?.acp.set_level(&mode_id)?;
                responder.send_result(Empty {});
            }
            "session/set_model" => {
                let SetModel { model_id } = request.parse_params()?;
                self.dispatch_to_worker(request, move |acp, session, responder| {
                    responder.send_outcome(acp.set_model(session, &model_id).map(|()| Empty {}));
                })?;
            }
            "session/cancel" => {
                self.find_session(request)?.worker.interrupt_operation();
                responder.send_result(Empty {});
            }
            // Only a prompt runs long enough to be cancelled.
            "$/cancel_request" => {
                let CancelRequest { request_id } = request.parse_params()?;
                let is_target =
                    |running: &&RunningSession| running.prompt_request_id.borrow().as_ref() == Some(&request_id);
                if let Some(running) = self.open_sessions.values().find(is_target) {
                    running.worker.interrupt_operation();
                }
            }
            "session/close" => {
                let id = self.find_session(request)?.acp.id.clone();
                self.open_sessions.remove(&id);
                responder.send_result(Empty {});
            }
            "session/delete" => {
                let SessionTarget { session_id } = request.parse_params()?;
                self.open_sessions.remove(&session_id);
                // The store rejects a `session_id` that is not a well-formed id.
                Setup::load(self.options.clone())?.store.delete_session(&session_id)?;
                responder.send_result(Empty {});
            }
            method => {
                let message = format!("{NAME} has no method `{}`", text::truncate_line(method, 80));
                return Err(RpcError::new(METHOD_NOT_FOUND, message));
            }
        }
        Ok(())
    }

    /// Returns the open session identified by the `sessionId` of `request`.
    fn find_session(&self, request: &RpcRequest) -> Result<&RunningSession, RpcError> {
        let SessionTarget { session_id } = request.parse_params()?;
        self.open_sessions.get(&session_id).ok_or_else(|| {
            let id = text::truncate_line(&session_id, 80);
            build_not_found_error(format!("no session `{id}` is open; call session/new or session/load"))
        })
    }

    /// Queues `respond` on the session's worker thread, to run after the current turn.
    fn dispatch_to_worker(
        &self,
        request: &RpcRequest,
        respond: impl FnOnce(Arc<AcpSession>, &mut Session, &Responder) + Send + 'static,
    ) -> Result<(), RpcError> {
        let running = self.find_session(request)?;
        let acp = running.acp.clone();
        let responder = request.responder.clone();
        Ok(running.worker.enqueue_operation(move |session| respond(acp, session, &responder))?)
    }

    fn set_option(&self, request: &RpcRequest) -> Result<(), RpcError> {
        let SetOption { config_id, value } = request.parse_params()?;
        let setter = match config_id {
            OptionId::Model => AcpSession::set_model,
            OptionId::Effort => AcpSession::set_effort,
            OptionId::Mode => {
                let acp = &self.find_session(request)?.acp;
                acp.set_level(&value)?;
                request.responder.send_result(acp.build_config_options());
                return Ok(());
            }
        };
        self.dispatch_to_worker(request, move |acp, session, responder| {
            responder.send_outcome(setter(&acp, session, &value).map(|()| acp.build_config_options()));
        })
    }

    fn open_session(&mut self, request: &RpcRequest, open_mode: OpenMode) -> Result<(), RpcError> {
        let OpenSession { cwd, additional_directories, mcp_servers } = request.parse_params()?;
        if let Some(path) = [&cwd].into_iter().chain(&additional_directories).find(|path| path.is_relative()) {
            return Err(Error::usage(format!("`{}` must be an absolute path", path.display())).into());
        }
        let mut options = Options { cwd: Some(cwd), ..self.options.clone() };
        options.add_dirs.extend(additional_directories.clone());
        options.mcp_servers.extend(mcp_servers.into_iter().map(ClientMcpServer::into_setting));
        let setup = Setup::load(options)?;
        let (id, worker) = if open_mode == OpenMode::New {
            let worker = Worker::open(setup, Start::New)?;
            (worker.id.clone(), worker)
        } else {
            let id = resolve_stored_id(request, &setup)?;
            // If the session is open in this process, close the session first to release its lock.
            self.open_sessions.remove(&id);
            // With `--no-save` the session is a copy with a new id, but the client continues to use `id`.
            (id.clone(), Worker::open(setup, Start::Resume(id))?)
        };
        let handle_request = worker.handle.clone();
        let acp = AcpSession::new(
            id.clone(),
            self.client.clone(),
            self.client_info.clone(),
            handle_request,
            additional_directories,
        );
        let acp = Arc::new(acp);
        let opened = acp.clone();
        let responder = request.responder.clone();
        worker.enqueue_operation(move |session| {
            opened.finish_session_open(session, open_mode == OpenMode::Load, &responder)
        })?;
        self.open_sessions.insert(id, RunningSession { worker, acp, prompt_request_id: RefCell::default() });
        Ok(())
    }

    fn list_sessions(&self, ListSessions { cwd, cursor }: ListSessions) -> Result<SessionPage> {
        let offset = cursor.map_or(Ok(0), |cursor| cursor.parse::<u32>());
        let offset = offset.map_err(|_| Error::usage("the cursor is not one that session/list gave"))?;
        let directory = cwd.map(|cwd| file::resolve_path(&cwd));
        let end = offset.saturating_add(SESSIONS_PER_PAGE);
        let setup = Setup::load(Options { no_save: true, ..self.options.clone() })?;
        let stored_sessions = setup.persistent_store.list_sessions(
            directory.as_deref(),
            &[SessionOrigin::Interactive],
            end.saturating_add(1),
        )?;
        let next_cursor = if stored_sessions.len() > end as usize { Some(end.to_string()) } else { None };
        let mut sessions = Vec::new();
        for info in stored_sessions.into_iter().take(end as usize).skip(offset as usize) {
            sessions.push(ListedSession {
                additional_directories: setup.persistent_store.load_additional_directories(&info.id)?,
                session_id: info.id,
                cwd: info.directory.to_string_lossy().into(),
                title: info.title,
                updated_at: jiff::Timestamp::from_millisecond(info.updated_ms).unwrap_or_default().to_string(),
            });
        }
        Ok(SessionPage { sessions, next_cursor })
    }
}

/// Returns the `sessionId` of `request` if the value exactly matches a stored session id. Session names and id prefixes
/// from a client are rejected, since they could open an unintended session.
fn resolve_stored_id(request: &RpcRequest, setup: &Setup) -> Result<String, RpcError> {
    let SessionTarget { session_id } = request.parse_params()?;
    match setup.persistent_store.find_session(&session_id) {
        Ok(info) if info.id == session_id => Ok(session_id),
        Err(error) if error.kind != ErrorKind::Usage => Err(error.into()),
        _ => Err(build_not_found_error(format!("there is no session `{}`", text::truncate_line(&session_id, 80)))),
    }
}

fn build_not_found_error(message: String) -> RpcError {
    RpcError::new(rpc::NOT_FOUND, message)
}
