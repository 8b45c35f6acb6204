//! The options of an approval prompt, and parsing of typed responses to approval prompts and model questions.

use crate::context::{ApprovalRequest, ApprovalResponse, Level, ModelQuestion};

/// One selectable response to an `ApprovalRequest`.
pub struct ApprovalOption {
    /// The identifier used by the web page and by editors.
    pub id: &'static str,
    /// The shortcut to type in a terminal. `id` is also accepted.
    pub letter: char,
    /// The label in the one-line list of shortcuts.
    pub short_label: String,
    /// The label of a button or a menu row.
    pub label: String,
    pub response: ApprovalResponse,
}

/// Returns the options for `request`, in display order.
pub fn list_approval_options(request: &ApprovalRequest) -> Vec<ApprovalOption> {
    let build_option = |id, letter, short_label: &str, label: &str, response| ApprovalOption {
        id,
        letter,
        short_label: short_label.into(),
        label: label.into(),
        response,
    };
    let mut options = vec![build_option("once", 'y', "once", "Allow once", ApprovalResponse::AllowOnce)];
    if !request.rules.is_empty() {
        let rules = request.rules.join(" and ");
        let label = format!("Always allow {rules} in this project");
        options.push(build_option("remember", 'r', &format!("remember {rules}"), &label, ApprovalResponse::SaveRules));
        if request.is_connection {
            let label = format!("Allow {rules} for this session");
            options.insert(1, build_option("session", 's', "this session", &label, ApprovalResponse::AddSessionRules));
            let label = format!("Always allow {rules} in every project");
            options.push(build_option("global", 'g', "in every project", &label, ApprovalResponse::SaveUserRules));
        }
    }
    if request.is_edit {
        options.push(build_option(
            "edits",
            'e',
            "all edits",
            "Allow all edits in this session",
            ApprovalResponse::AllowEdits,
        ));
    }
    if request.level == Some(Level::Auto) {
        let label = "Go auto for this session: ask only for commits and the network";
        options.push(build_option("auto", 'a', "auto this session", label, ApprovalResponse::RaiseSessionLevel));
        options.push(build_option(
            "default",
            'd',
            "auto by default",
            "Go auto, and make it the default",
            ApprovalResponse::RaiseDefaultLevel,
        ));
    } else if request.level == Some(Level::Yolo) {
        let label = "Go yolo for this session: commands run unasked, with the network";
        options.push(build_option("yolo", 'a', "yolo this session", label, ApprovalResponse::RaiseSessionLevel));
    }
    options.push(build_option("no", 'n', "[reason]", "Reject", ApprovalResponse::Deny(String::new())));
    options
}

/// Formats the shortcuts for `request`, as in "y once, e all edits, …".
pub fn format_option_letters(request: &ApprovalRequest) -> String {
    let options: Vec<_> = list_approval_options(request)
        .iter()
        .map(|option| format!("{} {}", option.letter, option.short_label))
        .collect();
    options.join(", ")
}

/// Returns the response for the option `id`, or `None` if `request` does not offer it. `reason` applies only to a
/// denial.
pub fn find_response_by_id(request: &ApprovalRequest, id: &str, reason: &str) -> Option<ApprovalResponse> {
    match list_approval_options(request).into_iter().find(|option| option.id == id)?.response {
        ApprovalResponse::Deny(_) => Some(ApprovalResponse::Deny(reason.into())),
        approval => Some(approval),
    }
}

/// Parses `line` as a response to `request`. Returns `None` for empty or ambiguous input.
pub fn parse_approval_response(line: &str, request: &ApprovalRequest) -> Option<ApprovalResponse> {
    let (word, rest) = line.trim().split_once([' ', ',', ':']).unwrap_or((line.trim(), ""));
    let word = word.to_lowercase();
    let word = match word.as_str() {
        "yes" => "y",
        "always" => "a",
        other => other,
    };
    let option = list_approval_options(request)
        .into_iter()
        .find(|option| option.id == word || option.letter.to_string() == word)?;
    match (option.response, rest.trim()) {
        (ApprovalResponse::Deny(_), reason) => Some(ApprovalResponse::Deny(reason.into())),
        (approval, "") => Some(approval),
        _ => None,
    }
}

/// Returns the option of `question` that `line` selects by number, otherwise `line` unchanged. Returns `None` if `line`
/// is blank.
pub fn parse_question_reply(line: &str, question: &ModelQuestion) -> Option<String> {
    let line = line.trim();
    if line.is_empty() {
        return None;
    }
    let numbered_option = line.parse::<usize>().ok().and_then(|number| question.options.get(number.checked_sub(1)?));
    Some(numbered_option.map_or(line, String::as_str).into())
}
