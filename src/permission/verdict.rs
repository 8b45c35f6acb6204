//! The permissions that a tool call requires, and the result of evaluating those permissions.

use std::path::PathBuf;

use super::{Host, Rule};
use crate::sandbox::SandboxKind;

/// One permission that a tool call requires. Paths are absolute, with symlinks unresolved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Need {
    /// Read a file's content.
    Read(PathBuf),
    /// List a directory's entries.
    List(PathBuf),
    Write(PathBuf),
    /// Run the shell command `line` in `cwd`; outside the sandbox if `unsandboxed`.
    Command {
        line: String,
        cwd: PathBuf,
        unsandboxed: bool,
    },
    /// Run a custom tool's program, which may have side effects.
    CustomTool,
    /// Send `text` to a task that runs in `sandbox`, or unsandboxed if `None`.
    TaskInput {
        text: String,
        sandbox: Option<SandboxKind>,
    },
    /// Stop a task.
    TaskStop,
    /// Connect to a remote host or a local service.
    Host(Host),
    /// Send a query to a search engine.
    WebSearch(String),
    /// An operation that no other variant covers. A rule's pattern is matched against `detail`, such as `SERVER/TOOL`.
    Use {
        detail: String,
        read_only: bool,
    },
}

/// The result of evaluating a tool call.
#[derive(Debug)]
pub struct Decision {
    pub verdict: Verdict,
    /// The sandbox for the command of an allowed call; `None` means unsandboxed.
    pub sandbox: Option<SandboxKind>,
    /// Whether the call has no side effects.
    pub is_read_only: bool,
}

impl Decision {
    /// Creates a decision for a call that may have side effects and uses the open sandbox.
    pub(super) fn new(verdict: Verdict) -> Decision {
        Decision { verdict, sandbox: Some(SandboxKind::Open), is_read_only: false }
    }
}

/// Whether a call is allowed, denied or needs approval.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allow,
    /// The call is denied. The field is the denial reason.
    Deny(String),
    Prompt(ApprovalReason),
}

impl Verdict {
    pub(super) fn from_deny_rule(rule: &Rule) -> Verdict {
        Verdict::Deny(format!("the rule `deny {rule}` forbids it"))
    }

    pub(super) fn new_safe_level_denial() -> Verdict {
        Verdict::Deny("the permission level is safe, which only allows reading and read-only commands".into())
    }
}

/// The reason that a call requires approval, and the rules that would allow the call without a prompt.
#[derive(Debug, PartialEq)]
pub struct ApprovalReason {
    pub reason: String,
    /// Allow rules that together match the call.
    pub rules: Vec<String>,
    /// A broader rule, used if no exact rule exists. Reported in non-interactive runs, never offered in a prompt.
    pub fallback_rule: Option<String>,
    /// Whether the call is an edit or a command within the path policy, which a higher permission level allows without
    /// a prompt.
    pub is_allowed_by_higher_level: bool,
    pub is_edit: bool,
    pub is_connection: bool,
}

impl ApprovalReason {
    pub(super) fn new(reason: String, rule: Option<String>) -> ApprovalReason {
        ApprovalReason {
            reason,
            rules: Vec::from_iter(rule),
            fallback_rule: None,
            is_allowed_by_higher_level: false,
            is_edit: false,
            is_connection: false,
        }
    }

    pub(super) fn add_rules(&mut self, rules: impl IntoIterator<Item = String>) {
        for rule in rules {
            if !self.rules.contains(&rule) {
                self.rules.push(rule);
            }
        }
    }

    /// Merges `other` into `self`, so that one prompt covers all permissions that a call requires.
    pub(super) fn merge_reason(&mut self, other: ApprovalReason) {
        if !self.reason.contains(&other.reason) {
            self.reason += &format!("; {}", other.reason);
        }
        self.add_rules(other.rules);
        self.fallback_rule = self.fallback_rule.take().or(other.fallback_rule);
        self.is_allowed_by_higher_level &= other.is_allowed_by_higher_level;
        self.is_edit &= other.is_edit;
        self.is_connection &= other.is_connection;
    }
}
