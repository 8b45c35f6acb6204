//! Some chat templates, such as Mistral's and Gemma's, require user and assistant messages to alternate, not counting
//! tool calls and results. Notes, interruptions and compaction summaries break that order.

use std::borrow::Cow;

use crate::context::{Message, Role};

/// The assistant message inserted between a tool result and the next user message.
pub(super) const ASSISTANT_FILLER: &str = "Understood.";
const USER_FILLER: &str = "Go on.";

fn is_from_user(role: Role) -> bool {
    matches!(role, Role::User | Role::Note)
}

fn can_follow_role(previous_role: Option<Role>, role: Role) -> bool {
    match previous_role {
        None => true,
        Some(previous_role) if is_from_user(role) => previous_role == Role::Assistant,
        Some(previous_role) => !(role == Role::Assistant && previous_role == Role::Assistant),
    }
}

/// Merges and inserts messages so that roles alternate. `previous_role` is the role of the message before `messages`,
/// which is sufficient context because every segment but the first starts with an assistant message.
pub(super) fn enforce_alternation(previous_role: Option<Role>, messages: &[Message]) -> Cow<'_, [Message]> {
    let previous_roles = [previous_role].into_iter().chain(messages.iter().map(|message| Some(message.role)));
    if previous_roles.zip(messages).all(|(previous_role, message)| can_follow_role(previous_role, message.role)) {
        return messages.into();
    }
    let mut alternating: Vec<Message> = Vec::new();
    for message in messages {
        let previous_role = alternating.last().map(|last| last.role).or(previous_role);
        match alternating.last_mut() {
            _ if can_follow_role(previous_role, message.role) => {}
            Some(last) if is_from_user(last.role) => {
                *last = merge_messages(last, message);
                continue;
            }
            _ if message.role == Role::Assistant => alternating.push(Message::user(USER_FILLER)),
            _ => alternating.push(Message::new(Role::Assistant, ASSISTANT_FILLER)),
        }
        alternating.push(message.clone());
    }
    alternating.into()
}

fn merge_messages(first: &Message, second: &Message) -> Message {
    Message {
        images: [&first.images[..], &second.images].concat(),
        documents: [&first.documents[..], &second.documents].concat(),
        ..Message::user(format!("{}\n\n{}", first.to_model_text(), second.to_model_text()))
    }
}
