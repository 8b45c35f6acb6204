//! Prompts the user through the ACP client: approval requests, model questions and command pick lists.

use super::incoming::{FormResult, FormValues, PermissionOutcome, PermissionResult};
use super::markdown;
use super::session::AcpSession;
use super::update::{
    CallContent, CallHeading, CallLocation, CallState, CallUpdate, FormChoice, FormField, FormFields, FormRequest,
    FormSchema, PermissionKind, PermissionOption, PermissionRequest, SessionUpdate,
};
use crate::context::{ApprovalRequest, ApprovalResponse, ModelQuestion, ToolKind, text};
use crate::frontend::{PickerItem, PickerList, question};
use crate::os::{self, CancellationToken};

/// The ID of the option that declines every picker item.
const DECLINE_OPTION_ID: &str = "none";

/// A tool call as reported to the client.
#[derive(Clone)]
pub struct AnnouncedCall {
    /// The `toolCallId` that the client received.
    pub id: String,
    pub tool: String,
    pub kind: ToolKind,
    pub summary: String,
}

impl AnnouncedCall {
    pub fn with_heading(&self, status: CallState) -> CallUpdate {
        let heading = Some(CallHeading::new(&self.tool, self.kind, &self.summary));
        CallUpdate { heading, ..CallUpdate::new(&self.id, status) }
    }
}

/// Prompts the user for approval. `announced` is `None` for a mentioned file or a sub-agent's call, which the client
/// has not received as a tool call.
pub fn request_approval(
    session: &AcpSession,
    request: &ApprovalRequest,
    announced: Option<AnnouncedCall>,
) -> ApprovalResponse {
    let options = build_permission_options(request, session.client_info.displays_only_titles());
    let parse_answer = |selected: Option<String>| {
        selected.and_then(|id| question::find_response_by_id(request, &id, "")).unwrap_or(ApprovalResponse::Unattended)
    };
    let Some(announced) = announced else {
        let kind = if request.diffs.is_empty() { ToolKind::Other } else { ToolKind::Edit };
        return parse_answer(request_standalone_permission(
            session,
            &mut build_approval_call(session, request, kind),
            &options,
        ));
    };
    let call =
        CallUpdate { tool_call_id: announced.id.clone(), ..build_approval_call(session, request, announced.kind) };
    let answer = parse_answer(request_permission(session, &call, &options));
    // Restore the call's title, which the permission request may have replaced with a network host name.
    let is_denied = matches!(answer, ApprovalResponse::Deny(_) | ApprovalResponse::Unattended);
    let status = if is_denied { CallState::Pending } else { CallState::InProgress };
    session.send_update(SessionUpdate::ToolCallChange(&announced.with_heading(status)));
    answer
}

fn build_approval_call(session: &AcpSession, request: &ApprovalRequest, kind: ToolKind) -> CallUpdate {
    let handle = &session.handle;
    let reason = format!("Asked because {}.", request.reason);
    let mut heading = CallHeading::new(&request.tool, kind, &request.subject);
    if session.client_info.displays_only_titles() {
        // Put the complete command in the title, so that the user never approves a truncated command.
        heading.title = text::inert(&format!("{} {}\n{reason}", request.tool, request.subject)).into();
    }
    let mut call = CallUpdate { heading: Some(heading), ..CallUpdate::default() };
    call.locations = CallLocation::from_diffs(&request.diffs, handle);
    // Neovim renders a diff only if it is the first content item, so diffs come first, one per file.
    call.content = request.diffs.iter().map(|diff| CallContent::from_hunks(&diff.path, &diff.hunks, handle)).collect();
    call.content.push(CallContent::from_markdown(markdown::escape_markdown(&reason)));
    call.content.push(CallContent::from_verbatim_text(&request.subject));
    call
}

/// Builds the permission options for `request`. If `needs_unique_kinds` is true, the client labels each option by its
/// kind, so only the option that saves a project rule is persistent. The client's mode selector changes the level.
fn build_permission_options(request: &ApprovalRequest, needs_unique_kinds: bool) -> Vec<PermissionOption> {
    let mut options = Vec::new();
    for option in question::list_approval_options(request) {
        let kind = match option.response {
            ApprovalResponse::AllowOnce => PermissionKind::AllowOnce,
            ApprovalResponse::SaveRules => PermissionKind::AllowAlways,
            ApprovalResponse::AddSessionRules | ApprovalResponse::SaveUserRules if !needs_unique_kinds => {
                PermissionKind::AllowAlways
            }
            ApprovalResponse::Deny(_) => PermissionKind::RejectOnce,
            _ => continue,
        };
        options.push(build_permission_option(option.id, &option.label, kind));
    }
    options
}

fn build_permission_option(id: &str, name: &str, kind: PermissionKind) -> PermissionOption {
    PermissionOption { option_id: id.into(), name: text::inert(name).into(), kind }
}

/// Sends `session/request_permission`. Returns the selected option ID, or `None` if that ID is not in `options`.
fn request_permission(session: &AcpSession, call: &CallUpdate, options: &[PermissionOption]) -> Option<String> {
    let request = PermissionRequest { session_id: &session.id, tool_call: call, options };
    let result: PermissionResult = session.client.send_request("session/request_permission", request)?;
    match result.outcome {
        PermissionOutcome::Selected { option_id } => {
            Some(option_id).filter(|id| options.iter().any(|option| option.option_id == *id))
        }
        PermissionOutcome::Cancelled => {
            CancellationToken::get_current_token().cancel();
            None
        }
    }
}

/// Wraps the permission request in a synthetic tool call, since clients prompt only for calls that they have received.
fn request_standalone_permission(
    session: &AcpSession,
    call: &mut CallUpdate,
    options: &[PermissionOption],
) -> Option<String> {
    call.tool_call_id = format!("ask_{}", os::generate_random_hex(8));
    session.send_update(SessionUpdate::ToolCall(call));
    let selected = request_permission(session, call, options);
    let is_selected_approval = |option: &PermissionOption| {
        option.kind != PermissionKind::RejectOnce && Some(&option.option_id) == selected.as_ref()
    };
    let state = if options.iter().any(is_selected_approval) { CallState::Completed } else { CallState::Failed };
    session.send_update(SessionUpdate::ToolCallChange(&CallUpdate::new(&call.tool_call_id, state)));
    selected
}

/// Presents a model `question` to the user, and returns the answer.
pub fn ask_model_question(session: &AcpSession, question: &ModelQuestion) -> Option<String> {
    let items: Vec<_> = question.options.iter().map(|option| PickerItem::new(option, "")).collect();
    if session.client_info.supports_forms() {
        let title = if items.is_empty() { "Your answer" } else { "Or something else" };
        let text_field = FormField { title, one_of: Vec::new() };
        let values = show_form(session, &question.question, &items, Some(text_field))?;
        return values.text.filter(|text| !text.trim().is_empty()).or(values.choice);
    }
    if !items.is_empty() && !session.client_info.displays_only_titles() {
        let selected = show_permission_options(session, &question.question, "other", &items, "Skip")?;
        return Some(selected.value.clone());
    }
    // Report no answer to the model. The user can still answer in the next prompt.
    let options: String = question.options.iter().map(|option| format!("\n- {option}")).collect();
    session.send_reply_text(markdown::render_blockquote(&format!("{}{options}", question.question)));
    None
}

/// Returns the command line for the item that the user selects from `list`. If the client cannot prompt, prints the
/// command lines and returns `None`.
pub fn prompt_for_selection(session: &AcpSession, list: &PickerList) -> Option<String> {
    let item = if session.client_info.supports_forms() {
        let value = show_form(session, &list.title, &list.items, None)?.choice?;
        list.items.iter().find(|item| item.value == value)?
    } else if list.command == "go" && !session.client_info.displays_only_titles() {
        // Clients expect a permission request for exiting plan mode. Other pickers must not use a permission request,
        // because a client may approve it automatically.
        show_permission_options(session, &list.title, "switch_mode", &list.items, "Not now")?
    } else {
        session.send_reply_text(format!("\n\n{}", markdown::render_picker_list(list)));
        return None;
    };
    Some(list.format_command_line(item))
}

fn show_form(session: &AcpSession, message: &str, items: &[PickerItem], text: Option<FormField>) -> Option<FormValues> {
    let to_choice = |item: &PickerItem| FormChoice {
        value: item.value.clone(),
        title: text::inert(&item.label).into(),
        description: text::inert(&item.about).into(),
    };
    let list = FormField { title: "Choose", one_of: items.iter().map(to_choice).collect() };
    let properties = FormFields { choice: if items.is_empty() { None } else { Some(list) }, text };
    let message = &text::inert(message);
    let request = FormRequest { session_id: &session.id, message, requested_schema: FormSchema { properties } };
    match session.client.send_request("elicitation/create", request)? {
        FormResult::Accept { content } => Some(content),
        FormResult::Dismissed => None,
    }
}

/// Presents `items` as the options of a permission request. `kind` is the ACP tool kind.
fn show_permission_options<'a>(
    session: &AcpSession,
    title: &str,
    kind: &'static str,
    items: &'a [PickerItem],
    decline_label: &str,
) -> Option<&'a PickerItem> {
    let mut options = Vec::new();
    for (index, item) in items.iter().enumerate() {
        options.push(build_permission_option(&index.to_string(), &item.label, PermissionKind::AllowOnce));
    }
    options.push(build_permission_option(DECLINE_OPTION_ID, decline_label, PermissionKind::RejectOnce));
    let heading = CallHeading { title: text::inert(title).into(), name: "ask".into(), kind };
    let mut call = CallUpdate { heading: Some(heading), ..CallUpdate::default() };
    items.get(request_standalone_permission(session, &mut call, &options)?.parse::<usize>().ok()?)
}
