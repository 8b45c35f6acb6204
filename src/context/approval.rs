//! Permission levels, and the approval request and response exchanged between the permission engine and the user.

use serde::{Deserialize, Serialize};

use super::{Diff, Error, ErrorKind, Result, text};

/// The permission level, which determines the actions that run without approval. Variants are ordered from most to
/// least restrictive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Safe,
    #[default]
    Default,
    Edits,
    Auto,
    Yolo,
}

impl Level {
    pub const ALL: [Level; 5] = [Level::Safe, Level::Default, Level::Edits, Level::Auto, Level::Yolo];

    pub fn name(self) -> &'static str {
        match self {
            Level::Safe => "safe",
            Level::Default => "default",
            Level::Edits => "edits",
            Level::Auto => "auto",
            Level::Yolo => "yolo",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Level::Safe => "reading only, with commands such as git log too",
            Level::Default => "edits and commands need approval",
            Level::Edits => "edits run; commands need approval",
            Level::Auto => "edits and commands run; commits and the network need approval",
            Level::Yolo => "edits and sandboxed commands run without asking",
        }
    }
}

/// A prompt that asks the user to approve a tool call before it runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ApprovalRequest {
    pub call_id: String,
    pub tool: String,
    /// The full command, the paths, or the arguments. Untrusted text.
    pub subject: String,
    pub diffs: Vec<Diff>,
    /// The reason that the call requires approval.
    pub reason: String,
    /// The `allow` rules that `ApprovalResponse::SaveRules` would store. Empty if no rule can match the call.
    pub rules: Vec<String>,
    /// Whether the call edits the workspace, which enables `ApprovalResponse::AllowEdits`.
    pub is_edit: bool,
    /// Whether the request is for a connection, which enables `ApprovalResponse::AddSessionRules` and
    /// `ApprovalResponse::SaveUserRules`.
    pub is_connection: bool,
    /// The level that `ApprovalResponse::RaiseSessionLevel` selects, or `None` if no higher level is available.
    pub level: Option<Level>,
}

/// The user's response to an `ApprovalRequest`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ApprovalResponse {
    AllowOnce,
    /// Allows the call and all later edits in this session.
    AllowEdits,
    /// Allows the call and sets this session to `ApprovalRequest::level`.
    RaiseSessionLevel,
    /// Allows the call and stores `Level::Auto` as the default in the user's settings.
    RaiseDefaultLevel,
    /// Allows the call and stores `ApprovalRequest::rules` for this project.
    SaveRules,
    /// Allows the call and applies `ApprovalRequest::rules` until this session ends.
    AddSessionRules,
    /// Allows the call and appends `ApprovalRequest::rules` to `allow` in the user's settings.
    SaveUserRules,
    /// Denies the call. The string is the reason sent to the model and may be empty.
    Deny(String),
    /// The run is non-interactive, so no user can respond.
    Unattended,
}

/// A tool call that the permission engine or the user denied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub tool: String,
    pub subject: String,
    pub reason: String,
    /// The command-line flags that would allow the call. Set only if the call required approval in a non-interactive
    /// run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "missing")]
    pub missing_flags: Option<String>,
}

/// Returns an `ErrorKind::Approval` error if any of `refusals` required approval in a non-interactive run.
pub fn check_missing_approvals(refusals: &[Refusal]) -> Result<()> {
    let mut lines = Vec::new();
    for Refusal { tool, subject, missing_flags: missing, .. } in refusals {
        let Some(flags) = missing else { continue };
        let advice = if flags.is_empty() { "only a person can allow it".into() } else { format!("pass {flags}") };
        lines.push(format!("\n  {tool} {}: {advice}", text::truncate_line(subject, 80)));
    }
    lines.dedup();
    if lines.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Approval, format!("this needed approval, and nobody could give it:{}", lines.concat())))
}
