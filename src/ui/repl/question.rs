//! A pending prompt: an approval request or a question from the model.

use super::input::{Draft, Key};
use crate::context::{ApprovalRequest, ModelQuestion, text};
use crate::frontend::question;
use crate::ui::draw::{ColorMode, QuestionView};

/// An open prompt and its partial answer.
pub struct OpenQuestion {
    pub kind: PromptKind,
    /// The answer text, initially empty so that Enter alone selects nothing. The arrow keys set the text to a
    /// `Choice::key`.
    pub answer: Draft,
}

/// The request that a prompt displays.
#[derive(Clone)]
pub enum PromptKind {
    Approval(ApprovalRequest),
    ModelQuestion(ModelQuestion),
}

/// One selectable answer to a prompt.
pub struct Choice {
    /// The text that selects this choice.
    pub key: String,
    pub label: String,
}

impl PromptKind {
    pub fn render_question(&self, colors: ColorMode) -> QuestionView {
        match self {
            PromptKind::Approval(request) => QuestionView::new(request, colors),
            PromptKind::ModelQuestion(question) => QuestionView::from_model_question(question, colors),
        }
    }

    /// Describes the question in one line, for `hame ps`.
    pub fn summarize_question(&self) -> String {
        match self {
            PromptKind::Approval(request) => {
                format!("Allow {} {}?", request.tool, text::truncate_line(&request.subject, 120))
            }
            PromptKind::ModelQuestion(question) => text::truncate_line(&question.question, 120),
        }
    }

    pub fn list_choices(&self) -> Vec<Choice> {
        match self {
            PromptKind::Approval(request) => {
                let options = question::list_approval_options(request).into_iter();
                options.map(|option| Choice { key: option.letter.into(), label: option.label }).collect()
            }
            PromptKind::ModelQuestion(question) => {
                let numbered = question.options.iter().zip(1..);
                numbered.map(|(option, number)| Choice { key: number.to_string(), label: option.clone() }).collect()
            }
        }
    }

    /// Formats the choices on one line, for line mode.
    pub fn format_choices(&self) -> String {
        match self {
            PromptKind::Approval(request) => question::format_option_letters(request),
            PromptKind::ModelQuestion(question) if question.options.is_empty() => "your answer".into(),
            PromptKind::ModelQuestion(_) => {
                let choices =
                    self.list_choices().into_iter().map(|choice| format!("{} {}, ", choice.key, choice.label));
                choices.collect::<String>() + "or your own words"
            }
        }
    }

    pub fn is_answered_by(&self, line: &str) -> bool {
        match self {
            PromptKind::Approval(request) => question::parse_approval_response(line, request).is_some(),
            PromptKind::ModelQuestion(question) => question::parse_question_reply(line, question).is_some(),
        }
    }
}

impl OpenQuestion {
    pub fn new(kind: PromptKind) -> OpenQuestion {
        OpenQuestion { kind, answer: Draft::default() }
    }

    /// Returns the index of the choice whose key is the first word of the answer.
    pub fn find_highlighted_index(&self) -> Option<usize> {
        let first_word = self.answer.text().split_whitespace().next()?;
        self.kind.list_choices().iter().position(|choice| choice.key.eq_ignore_ascii_case(first_word))
    }

    pub fn apply_key(&mut self, key: &Key, width: usize) {
        let choices = self.kind.list_choices();
        let highlighted_index = self.find_highlighted_index();
        // The arrow keys must not overwrite free text, such as a denial reason.
        let can_choose = self.answer.is_empty() || choices.iter().any(|choice| choice.key == self.answer.text());
        let next_index = match key {
            Key::Down if can_choose => {
                highlighted_index.map_or(0, |index| index + 1).min(choices.len().saturating_sub(1))
            }
            Key::Up if can_choose => highlighted_index.unwrap_or(choices.len()).saturating_sub(1),
            Key::Newline => return self.answer.insert("\n"),
            _ => {
                self.answer.apply_key(key, width);
                return;
            }
        };
        if let Some(choice) = choices.get(next_index) {
            self.answer.set_text(&choice.key);
        }
    }
}
