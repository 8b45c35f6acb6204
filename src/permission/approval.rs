//! Requests the user's approval and applies the response.

use std::sync::atomic::Ordering;

use super::{ApprovalReason, Host, PermissionEngine, RuleSource, SandboxSupport, Verdict};
use crate::config::settings_file;
use crate::context::{ApprovalRequest, ApprovalResponse, Error, ErrorKind, Level, Output, Refusal, Result};
use crate::os;
use crate::sandbox::SandboxKind;

/// The reason that an approval request was rejected.
pub struct Rejection {
    pub reason: String,
    /// The command-line flags that would have allowed the call in a non-interactive run.
    pub required_flags: Option<String>,
}

impl PermissionEngine {
    /// Returns the level to offer in a prompt: auto, or yolo if this machine cannot enforce auto.
    pub fn suggest_permission_level(&self, approval: &ApprovalReason, shell: &dyn SandboxSupport) -> Option<Level> {
        if !approval.is_allowed_by_higher_level {
            return None;
        }
        let level = if shell.check_enforceable(SandboxKind::Auto).is_ok() { Level::Auto } else { Level::Yolo };
        (level > self.get_level()).then_some(level)
    }

    /// Prompts the user and applies the response. Returns `None` if the call is approved.
    pub fn request_approval(
        &self,
        request: &ApprovalRequest,
        approval: &ApprovalReason,
        output: &dyn Output,
    ) -> Result<Option<Rejection>> {
        let answer = output.request_approval(request);
        let answer_name = match answer {
            ApprovalResponse::Deny(_) => "denied",
            ApprovalResponse::Unattended => "unattended",
            _ => "approved",
        };
        log::debug!("approval: call={} tool={} answer={answer_name}", request.call_id, request.tool);
        os::check_cancellation()?;
        match answer {
            ApprovalResponse::AllowOnce => {}
            ApprovalResponse::SaveRules => self.rules.persist_allow_rules(&request.rules)?,
            ApprovalResponse::AddSessionRules => self.rules.add_allow_rules(&request.rules, RuleSource::Session),
            ApprovalResponse::SaveUserRules => {
                let path = self.path_policy.directories.locate_settings_file();
                settings_file::append_setting_values(&path, "allow", &request.rules)?;
                self.rules.add_allow_rules(&request.rules, RuleSource::Settings);
            }
            ApprovalResponse::AllowEdits => self.raise_permission_level(request.is_edit.then_some(Level::Edits)),
            ApprovalResponse::RaiseSessionLevel => self.raise_permission_level(request.level),
            ApprovalResponse::RaiseDefaultLevel => {
                self.raise_permission_level(request.level);
                if request.level == Some(Level::Auto) {
                    settings_file::write_setting_value(
                        &self.path_policy.directories.locate_settings_file(),
                        &["level"],
                        &"auto".into(),
                    )?;
                }
            }
            ApprovalResponse::Deny(feedback) => {
                self.decline_count.fetch_add(1, Ordering::Relaxed);
                let reason = if feedback.is_empty() {
                    "the user said no".into()
                } else {
                    format!("the user said no: {feedback}")
                };
                return Ok(Some(Rejection { reason, required_flags: None }));
            }
            ApprovalResponse::Unattended => {
                let format_flag = |rule: &String| format!("--allow {}", shlex::try_quote(rule).unwrap_or_default());
                let flags: Vec<_> = approval.rules.iter().chain(&approval.fallback_rule).map(format_flag).collect();
                let reason = format!("it needs approval ({}), and nobody is here to give it", approval.reason);
                return Ok(Some(Rejection { reason, required_flags: Some(flags.join(" ")) }));
            }
        }
        Ok(None)
    }

    /// Writes the `verdict` on a tool call to the debug log.
    pub fn log_verdict(&self, call_id: &str, tool: &str, verdict: &Verdict) {
        let (verdict_name, reason) = match verdict {
            Verdict::Allow => ("allow", None),
            Verdict::Deny(reason) => ("deny", Some(reason)),
            Verdict::Prompt(prompt) => ("prompt", Some(&prompt.reason)),
        };
        log::debug!(
            "permission: call={call_id} tool={tool} level={} verdict={verdict_name}{}",
            self.get_level().name(),
            reason.map(|reason| format!(" reason={reason}")).unwrap_or_default()
        );
    }

    fn raise_permission_level(&self, level: Option<Level>) {
        if let Some(level) = level {
            self.set_level(level.max(self.get_level()));
        }
    }

    /// Returns the number of approval requests that the user declined in this session.
    pub fn get_decline_count(&self) -> usize {
        self.decline_count.load(Ordering::Relaxed)
    }

    /// Returns whether a connection to `host` is allowed, or `None` if it needs approval.
    pub fn check_host_without_prompt(&self, host: &Host) -> Option<bool> {
        match self.evaluate_host(host, self.get_level()) {
            Verdict::Allow => Some(true),
            Verdict::Deny(_) => Some(false),
            Verdict::Prompt(_) => None,
        }
    }

    /// Authorizes a running call's connection to `host`, prompting with `subject` if approval is required. The error
    /// message is sent to the model.
    pub fn authorize_host(
        &self,
        host: &Host,
        tool: &str,
        subject: String,
        call_id: &str,
        output: &dyn Output,
    ) -> Result<()> {
        let verdict = self.evaluate_host(host, self.get_level());
        self.log_verdict(call_id, tool, &verdict);
        let rejection = match verdict {
            Verdict::Allow => None,
            Verdict::Deny(reason) => Some(Rejection { reason, required_flags: None }),
            Verdict::Prompt(approval) => {
                self.request_approval(&approval.to_request(call_id, tool, subject), &approval, output)?
            }
        };
        let Some(Rejection { reason, required_flags }) = rejection else { return Ok(()) };
        let mut message = format!("The connection to {host} was refused: {}.", reason.trim_end_matches('.'));
        if required_flags.is_some() {
            message += &format!(" The rule `{}` would allow it.", host.suggest_rule());
        }
        self.record_refusal(Refusal {
            tool: tool.into(),
            subject: host.to_string(),
            reason,
            missing_flags: required_flags,
        });
        Err(Error::new(ErrorKind::Refused, message))
    }
}

impl ApprovalReason {
    /// Builds the approval request, with `diffs` and `level` left empty.
    pub fn to_request(&self, call_id: &str, tool: &str, subject: String) -> ApprovalRequest {
        ApprovalRequest {
            call_id: call_id.into(),
            tool: tool.into(),
            subject,
            diffs: Vec::new(),
            reason: self.reason.clone(),
            rules: self.rules.clone(),
            is_edit: self.is_edit,
            is_connection: self.is_connection,
            level: None,
        }
    }
}
