//! A session's pending prompt: the view sent to the page, and the channel for the answer.

use super::diff::DiffView;
use super::markup::Markup;
use super::protocol::{ChoiceRole, ChoiceView, PageUpdate, PromptView, QuestionKind, allocate_unique_id};
use crate::context::{ApprovalRequest, ApprovalResponse, Error, ModelQuestion, Result, text};
use crate::frontend::highlight::Highlighter;
use crate::frontend::{PickerList, question};
use crate::os::Sender;

/// The choice ids that are not list indices.
const FREE_TEXT_ID: &str = "text";
const DISMISS_ID: &str = "dismiss";

/// A prompt, with the answer channel if a turn is blocked waiting for the answer.
pub enum PendingPrompt {
    Approval(ApprovalRequest, Sender<ApprovalResponse>),
    ModelQuestion(ModelQuestion, Sender<Option<String>>),
    Pick(PickerList),
}

/// A question that has not been answered.
pub struct PagePrompt {
    pub number: u64,
    /// The serialized `PageUpdate::Question`.
    pub json: String,
    prompt: PendingPrompt,
}

impl PagePrompt {
    pub fn new(prompt: PendingPrompt) -> PagePrompt {
        let view = match &prompt {
            PendingPrompt::Approval(request, _) => build_approval_view(request),
            PendingPrompt::ModelQuestion(question, _) => build_model_question_view(question),
            PendingPrompt::Pick(list) => build_picker_view(list),
        };
        PagePrompt { number: view.number, json: PageUpdate::Question(view).to_escaped_json(), prompt }
    }

    pub fn is_blocking_turn(&self) -> bool {
        !matches!(self.prompt, PendingPrompt::Pick(_))
    }

    /// Sends the answer to the blocked turn. For a picker, returns the command line to run instead.
    pub fn submit_answer(&self, choice: &str, input: &str) -> Result<Option<String>> {
        let unknown_choice =
            || Error::usage(format!("this question has no answer `{}`", text::truncate_line(choice, 80)));
        let index = choice.parse::<usize>().map_err(|_| unknown_choice());
        match &self.prompt {
            PendingPrompt::Approval(request, sender) => {
                sender.send(question::find_response_by_id(request, choice, input).ok_or_else(unknown_choice)?);
            }
            PendingPrompt::ModelQuestion(question, sender) => {
                sender.send(match choice {
                    DISMISS_ID => None,
                    FREE_TEXT_ID if input.trim().is_empty() => return Err(Error::usage("type an answer first")),
                    FREE_TEXT_ID => Some(input.trim().into()),
                    _ => Some(question.options.get(index?).ok_or_else(unknown_choice)?.clone()),
                });
            }
            PendingPrompt::Pick(_) if choice == DISMISS_ID => {}
            PendingPrompt::Pick(list) => {
                return Ok(Some(list.format_command_line(list.items.get(index?).ok_or_else(unknown_choice)?)));
            }
        }
        Ok(None)
    }
}

fn build_prompt_view(kind: QuestionKind, title: &str, choices: Vec<ChoiceView>) -> PromptView {
    PromptView {
        number: allocate_unique_id(),
        kind,
        title: title.into(),
        reason: String::new(),
        subject: Markup::default(),
        diffs: Vec::new(),
        choices,
    }
}

fn build_choice_view(id: impl ToString, label: &str, description: &str, role: ChoiceRole) -> ChoiceView {
    ChoiceView { id: id.to_string(), label: label.into(), about: description.into(), role }
}

fn build_approval_view(request: &ApprovalRequest) -> PromptView {
    let build_button = |option: &question::ApprovalOption| match option.response {
        ApprovalResponse::AllowOnce => build_choice_view(option.id, &option.label, "", ChoiceRole::Main),
        ApprovalResponse::Deny(_) => {
            build_choice_view(option.id, &option.label, "Why not? (optional)", ChoiceRole::WithText)
        }
        _ => build_choice_view(option.id, &option.label, "", ChoiceRole::Plain),
    };
    let choices = question::list_approval_options(request).iter().map(build_button).collect();
    let mut view = build_prompt_view(QuestionKind::Approval, &format!("Allow {}?", request.tool), choices);
    view.reason = format!("Asked because {}.", request.reason);
    view.diffs = DiffView::from_diffs(&request.diffs);
    let paths: Vec<_> = request.diffs.iter().map(|diff| diff.path.as_str()).collect();
    if request.subject != paths.join(", ") {
        view.subject = Markup::from_code(&request.subject, Highlighter::for_fence(&request.tool).as_mut());
    }
    view
}

fn build_model_question_view(question: &ModelQuestion) -> PromptView {
    let mut choices = Vec::new();
    for (index, option) in question.options.iter().enumerate() {
        choices.push(build_choice_view(index, option, "", ChoiceRole::Plain));
    }
    let hint = if choices.is_empty() { "Your answer" } else { "Or something else" };
    choices.push(build_choice_view(FREE_TEXT_ID, "Answer", hint, ChoiceRole::WithText));
    choices.push(build_choice_view(DISMISS_ID, "Skip", "", ChoiceRole::Dismiss));
    build_prompt_view(QuestionKind::Inquiry, &question.question, choices)
}

fn build_picker_view(list: &PickerList) -> PromptView {
    let mut choices = Vec::new();
    for (index, item) in list.items.iter().enumerate() {
        let role = if item.value == list.current { ChoiceRole::Main } else { ChoiceRole::Plain };
        choices.push(build_choice_view(index, &item.label, &item.about, role));
    }
    choices.push(build_choice_view(DISMISS_ID, "Not now", "", ChoiceRole::Dismiss));
    build_prompt_view(QuestionKind::Pick, &list.title, choices)
}
