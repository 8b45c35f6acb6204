//! Server front ends: the Agent Client Protocol for editors, and a web page.
//!
//! Both run several sessions concurrently, one thread each, and only adapt `frontend` to their protocol.

pub mod acp;
#[cfg(feature = "web")]
pub mod web;
mod worker;

use crate::agent::Session;
use crate::config::settings::Effort;
use crate::frontend::ReplayLimit;

/// The maximum number of messages replayed when a stored session is opened.
const REPLAY_EXTENT: ReplayLimit = ReplayLimit::Messages(2000);

/// Returns the effective effort level of the session's model, and the levels that the model supports.
fn get_effort_levels(session: &Session) -> (Option<Effort>, Vec<Effort>) {
    let Ok(model) = session.model.get_current_model() else { return (None, Vec::new()) };
    let current = session.model.effort().and_then(|requested| model.clamp_effort(requested));
    (current, model.efforts.clone().unwrap_or_default())
}
