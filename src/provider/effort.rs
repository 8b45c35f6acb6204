//! Changes the effort level within a conversation. The request's effort parameter is part of the cached prompt, so
//! models that support it receive a change as an item in the history instead.

use super::ModelRequest;
use super::optional_fields::OptionalField;
use crate::config::settings::{Effort, Protocol};
use crate::context::Message;

/// Where a request states its effort levels.
#[derive(Clone, Copy)]
pub(super) struct EffortPlan {
    /// The level for the new reply.
    pub current: Option<Effort>,
    /// The value of the request's effort parameter.
    pub baseline: Option<Effort>,
    /// The index of the first reply whose level differs from `baseline`, or the message count for the new reply. An
    /// update precedes this reply and every later one.
    pub first_update_index: Option<usize>,
}

impl EffortPlan {
    pub fn from_request(request: &ModelRequest, omitted: &[OptionalField]) -> EffortPlan {
        let default_effort =
            if request.model.endpoint.protocol == Protocol::Messages { Effort::High } else { Effort::Medium };
        let current = request.resolve_effort(Some(default_effort));
        let mut plan = EffortPlan { current, baseline: current, first_update_index: None };
        if !supports_updates(request, current) || omitted.contains(&OptionalField::EffortUpdates) {
            return plan;
        }
        let tag = request.build_replay_tag();
        let levels = request.messages.iter().map(|message| read_reply_effort(message, &tag)).chain([current]);
        let mut levels = levels.enumerate().filter(|(_, level)| level.is_some());
        plan.baseline = levels.next().and_then(|(_, level)| level);
        plan.first_update_index = levels.find(|(_, level)| *level != plan.baseline).map(|(index, _)| index);
        plan
    }

    /// Returns the level to store with the reply to `request`, if later requests need it.
    pub fn get_effort_to_store(&self, request: &ModelRequest) -> Option<String> {
        self.current.filter(|_| supports_updates(request, self.current)).map(|effort| effort.name().into())
    }
}

fn supports_updates(request: &ModelRequest, effort: Option<Effort>) -> bool {
    // For Claude, `none` disables thinking and is not an effort level.
    let is_thinking_disabled = request.model.endpoint.protocol == Protocol::Messages && effort == Some(Effort::None);
    request.model.supports_effort_updates && request.history_id.is_some() && effort.is_some() && !is_thinking_disabled
}

/// Returns the effort level with which the model identified by `replay_tag` generated `message`.
pub(super) fn read_reply_effort(message: &Message, replay_tag: &str) -> Option<Effort> {
    message.replay.as_ref().filter(|replay| replay.model == replay_tag)?.effort.as_ref()?.parse().ok()
}
