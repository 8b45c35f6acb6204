//! Lists stored sessions and manages the open ones.

use std::path::Path;
use std::sync::Arc;

use super::pending_input::DraftStore;
use super::protocol::{SessionList, SessionRow};
use super::session::WebSession;
use crate::agent::{Setup, Start};
use crate::context::{Error, Result};
use crate::frontend::live;
use crate::os::Mutex;
use crate::store::{SessionInfo, SessionOrigin};
use crate::worktree::Worktree;

const MAX_OPEN_SESSIONS: usize = 16;
const MAX_LISTED_SESSIONS: u32 = 200;

/// The workspace and scripted model that `--demo` uses.
pub struct DemoConfig {
    /// The prompt that the page suggests.
    pub prompt: &'static str,
    /// Creates the project and model script for a new demo session. All demo sessions share one store.
    pub new_setup: Box<dyn Fn() -> Result<Arc<Setup>> + Sync>,
}

/// The sessions of one working directory.
pub struct SessionManager {
    pub(super) setup: Arc<Setup>,
    /// The open sessions, oldest first.
    open_sessions: Mutex<Vec<Arc<WebSession>>>,
    /// Declared last, so that the demo's temporary directories are dropped after the sessions that use them.
    demo: Option<DemoConfig>,
}

impl SessionManager {
    pub fn new(setup: Arc<Setup>, demo: Option<DemoConfig>) -> SessionManager {
        SessionManager { setup, demo, open_sessions: Mutex::default() }
    }

    pub(super) fn list_sessions(&self) -> Result<SessionList> {
        let cwd = &self.setup.workspace.cwd;
        // Each demo session has its own directory, so do not filter by directory.
        let directory = if self.demo.is_some() { None } else { Some(cwd.as_path()) };
        let list_stored = |directory: Option<&Path>| {
            self.setup.store.list_sessions(directory, &[SessionOrigin::Interactive], MAX_LISTED_SESSIONS)
        };
        let mut stored = list_stored(directory)?;
        let Setup { workspace, directories, .. } = &*self.setup;
        for worktree in Worktree::list_worktrees(workspace, directories).unwrap_or_default() {
            if worktree.origin.original_root == workspace.root {
                stored.extend(list_stored(Some(&worktree.locate_equivalent_directory(workspace)))?);
            }
        }
        stored.sort_by_key(|info| std::cmp::Reverse(info.updated_ms));
        let live_sessions = live::list_live_sessions(&self.setup.directories.state);
        let open_sessions = self.open_sessions.lock();
        let row = |info: SessionInfo| SessionRow {
            live: live_sessions.iter().find(|session| session.status.id == info.id).map(|session| session.status.state),
            activity: find_session(&open_sessions, &info.id).map(|session| session.feed.lock_state().get_activity()),
            id: info.id,
            title: info.title,
            updated: info.updated_ms,
        };
        Ok(SessionList {
            directory: cwd.to_string_lossy().into(),
            demo: self.demo.as_ref().map(|demo| demo.prompt),
            sessions: stored.into_iter().map(row).collect(),
        })
    }

    /// Opens the stored session that `start` selects, and returns its id.
    pub fn resume_session(&self, start: Start) -> Result<String> {
        Ok(self.add_session(&mut self.open_sessions.lock(), start)?.get_id().into())
    }

    /// Returns the ID of a session without messages. Drafts of other empty sessions are moved to the returned session,
    /// because empty sessions are not listed.
    pub(super) fn create_session(&self) -> Result<String> {
        let mut open_sessions = self.open_sessions.lock();
        let drafts = DraftStore::from_setup(&self.setup);
        let mut closed_ids = Vec::new();
        for id in drafts.list_draft_only_sessions()? {
            match open_sessions.iter().find(|session| session.get_id() == id) {
                Some(session) if is_in_use(session) || !session.is_idle() => {}
                Some(_) => return Ok(id),
                None => closed_ids.push(id),
            }
        }
        let session = self.add_session(&mut open_sessions, Start::New)?;
        for id in closed_ids {
            session.append_to_draft(&drafts.load_draft(&id)?)?;
            drafts.save_draft(&id, "")?;
        }
        Ok(session.get_id().into())
    }

    /// Opens the session whose id is `key`, or the stored session whose id starts with `key`.
    pub(super) fn open_session(&self, key: &str) -> Result<Arc<WebSession>> {
        let mut open_sessions = self.open_sessions.lock();
        if let Some(session) = find_session(&open_sessions, key) {
            return Ok(session);
        }
        let id = self.setup.store.find_session(key)?.id;
        match find_session(&open_sessions, &id) {
            Some(session) => Ok(session),
            None => self.add_session(&mut open_sessions, Start::Resume(id)),
        }
    }

    fn add_session(&self, open_sessions: &mut Vec<Arc<WebSession>>, start: Start) -> Result<Arc<WebSession>> {
        let setup = match &self.demo {
            Some(demo) if start == Start::New => (demo.new_setup)()?,
            _ => self.setup.clone(),
        };
        if open_sessions.len() >= MAX_OPEN_SESSIONS {
            let Some(idle_index) = open_sessions.iter().position(|session| !is_in_use(session) && session.is_idle())
            else {
                return Err(Error::failure(format!(
                    "{MAX_OPEN_SESSIONS} sessions are in use; close a tab, or stop a turn"
                )));
            };
            open_sessions.remove(idle_index);
        }
        let session = Arc::new(WebSession::open(setup, start, DraftStore::from_setup(&self.setup))?);
        open_sessions.push(session.clone());
        Ok(session)
    }

    /// Closes unmodified sessions that no tab uses, so that a terminal can resume them.
    pub(super) fn close_unused_sessions(&self) {
        self.open_sessions.lock().retain(|session| is_in_use(session) || !session.is_unmodified());
    }

    pub(super) fn reload_models(&self) {
        for session in self.open_sessions.lock().iter() {
            session.reload_model();
        }
    }

    pub(super) fn interrupt_all_sessions(&self) {
        for session in self.open_sessions.lock().iter() {
            session.interrupt_turn();
        }
    }
}

fn find_session(open_sessions: &[Arc<WebSession>], id: &str) -> Option<Arc<WebSession>> {
    open_sessions.iter().find(|session| session.get_id() == id).cloned()
}

/// Returns whether a connected tab or an active request references `session`.
fn is_in_use(session: &Arc<WebSession>) -> bool {
    Arc::strong_count(session) > 1
}
