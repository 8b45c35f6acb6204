//! The permission engine: decides whether a tool call is allowed, denied or needs approval, and selects its sandbox.

mod approval;
mod ask;
pub mod candidates;
mod command;
mod denied_paths;
mod git;
mod git_layout;
mod host;
mod level;
mod operands;
mod path_pattern;
mod path_policy;
#[cfg(test)]
mod properties;
mod read_only;
mod rule;
mod rule_set;
pub mod shell;
mod suggestion;
mod verdict;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;

pub use approval::Rejection;
use command::CommandEvaluator;
pub use host::Host;
pub use level::SessionLevel;
pub(super) use path_pattern::{escape_brackets, split_at_wildcard};
pub use path_policy::PathPolicy;
pub use read_only::list_read_only_programs;
pub use rule::{Rule, RuleEffect};
pub use rule_set::{ListedRule, RuleSet, RuleSource};
pub use verdict::{ApprovalReason, Decision, Need, Verdict};

use crate::context::{Level, Refusal};
use crate::os::{Mutex, file};
use crate::sandbox::SandboxKind;

/// The maximum path length in bytes (`PATH_MAX`). The kernel rejects longer paths.
const MAX_PATH_BYTES: usize = 4096;

/// Evaluates the tool calls of one session and its sub-agents.
pub struct PermissionEngine {
    path_policy: PathPolicy,
    pub session_level: SessionLevel,
    pub rules: RuleSet,
    refusals: Mutex<Vec<Refusal>>,
    decline_count: AtomicUsize,
}

impl PermissionEngine {
    pub fn new(path_policy: PathPolicy, session_level: SessionLevel, rules: RuleSet) -> PermissionEngine {
        PermissionEngine {
            path_policy,
            session_level,
            rules,
            refusals: Mutex::default(),
            decline_count: AtomicUsize::new(0),
        }
    }

    pub fn get_level(&self) -> Level {
        match self.session_level.get_effective_level() {
            Level::Yolo if self.path_policy.project.is_yolo_disabled() => Level::Auto,
            level => level,
        }
    }

    /// Sets the level for subsequent calls, also during a turn, and returns the effective level.
    pub fn set_level(&self, level: Level) -> Level {
        // A store write error is reported when the next message fails to save.
        let _ = self.session_level.select_level(level);
        self.get_level()
    }

    pub fn is_locked(&self) -> bool {
        self.session_level.is_locked()
    }

    /// Returns whether the path policy is enforced, which is `false` under `--no-sandbox`.
    pub fn is_path_policy_enforced(&self) -> bool {
        self.path_policy.is_enforced
    }

    /// Evaluates each of `needs` and returns the strictest verdict.
    pub fn evaluate_call(&self, tool: &str, needs: &[Need], shell: &dyn SandboxSupport) -> Decision {
        let level = self.get_level();
        let mut combined = Decision { is_read_only: true, ..Decision::new(Verdict::Allow) };
        for need in needs {
            let decision = self.evaluate_requirement(tool, need, shell, level);
            combined.is_read_only &= decision.is_read_only;
            if matches!(need, Need::Command { .. } | Need::CustomTool) {
                combined.sandbox = decision.sandbox;
            }
            match (&mut combined.verdict, decision.verdict) {
                (_, Verdict::Allow) => {}
                (_, Verdict::Deny(reason)) => return Decision::new(Verdict::Deny(reason)),
                (Verdict::Prompt(approval), Verdict::Prompt(additional)) => approval.merge_reason(additional),
                (_, approval) => combined.verdict = approval,
            }
        }
        if let Some(reason) = needs.iter().find_map(|need| self.find_ask_reason(tool, need)) {
            combined.verdict.require_approval(reason);
        }
        if level == Level::Safe && combined.verdict != Verdict::Allow {
            combined.verdict = Verdict::new_safe_level_denial();
        }
        combined
    }

    fn evaluate_requirement(&self, tool: &str, need: &Need, shell: &dyn SandboxSupport, level: Level) -> Decision {
        let read_only_decision = |verdict| Decision { is_read_only: true, ..Decision::new(verdict) };
        match need {
            Need::Read(path) | Need::List(path) | Need::Write(path) | Need::Command { cwd: path, .. }
                if path.as_os_str().len() > MAX_PATH_BYTES =>
            {
                Decision::new(Verdict::Deny(format!("its path is longer than the limit of {MAX_PATH_BYTES} bytes")))
            }
            Need::Read(path) => read_only_decision(self.evaluate_read(tool, path)),
            Need::List(path) => read_only_decision(
                self.find_path_deny_rule(&[tool], path).map_or(Verdict::Allow, Verdict::from_deny_rule),
            ),
            Need::Write(path) => Decision::new(self.evaluate_write(tool, path, level)),
            Need::Command { line, cwd, unsandboxed } => {
                CommandEvaluator::new(line, cwd, self, shell, level).evaluate_command(*unsandboxed)
            }
            Need::CustomTool => self.evaluate_custom_tool(tool, shell, level),
            Need::TaskInput { text, sandbox } => Decision::new(self.evaluate_task_input(tool, text, *sandbox, level)),
            Need::TaskStop => Decision::new(self.evaluate_tool_use(tool, "kill", level, Level::Auto)),
            Need::Host(host) => match self.rules.find_deny_rule(&[tool], |rule| rule.matches_text(&host.name)) {
                Some(rule) => Decision::new(Verdict::from_deny_rule(rule)),
                None => Decision::new(self.evaluate_host(host, level)),
            },
            Need::WebSearch(query) => Decision::new(self.evaluate_web_search(query, level)),
            Need::Use { detail, read_only: true } => {
                read_only_decision(self.evaluate_tool_use(tool, detail, level, Level::Safe))
            }
            Need::Use { detail, .. } => Decision::new(self.evaluate_tool_use(tool, detail, level, Level::Yolo)),
        }
    }

    /// Returns whether `path` may be read without approval.
    pub fn can_read(&self, path: &Path) -> bool {
        self.can_read_resolved("read", path) && self.can_read_resolved("read", &file::resolve_path(path))
    }

    /// Returns whether `tool` may read `path` without approval. `path` must contain no symlinks.
    pub(super) fn can_read_resolved(&self, tool: &str, path: &Path) -> bool {
        if self.rules.find_deny_rule(&["read", tool], |rule| rule.matches_path(path, &self.path_policy)).is_some() {
            return false;
        }
        if self.has_read_ask_rule(tool, path) {
            return false;
        }
        !self.path_policy.is_enforced
            || !self.path_policy.is_secret(path)
            || self.is_path_allowed("read", path, |rule_path| self.path_policy.is_secret(rule_path))
    }

    fn evaluate_read(&self, tool: &str, path: &Path) -> Verdict {
        if let Some(rule) = self.find_path_deny_rule(&["read", tool], path) {
            return Verdict::from_deny_rule(rule);
        }
        if self.can_read(path) {
            return Verdict::Allow;
        }
        let rule = self.path_policy.format_path_rule("read", &self.resolve_secret_path(path));
        Verdict::Prompt(ApprovalReason::new("it reads a file that may hold secrets".into(), Some(rule)))
    }

    /// Returns the symlink target of `path` if that target is a secret file, otherwise the normalized `path`.
    fn resolve_secret_path(&self, path: &Path) -> PathBuf {
        let resolved = file::resolve_path(path);
        if self.path_policy.is_secret(&resolved) { resolved } else { path.components().collect() }
    }

    fn evaluate_write(&self, tool: &str, path: &Path, level: Level) -> Verdict {
        let tools = ["write", tool];
        if let Some(rule) = self.find_path_deny_rule(&tools, path) {
            return Verdict::from_deny_rule(rule);
        }
        if level == Level::Safe {
            return Verdict::new_safe_level_denial();
        }
        let path = file::resolve_path(path);
        let rule = Some(self.path_policy.format_path_rule("write", &path));
        let violation = if self.path_policy.is_enforced { self.path_policy.find_write_violation(&path) } else { None };
        let is_allowed = |accepts_rule_path: &dyn Fn(&Path) -> bool| {
            tools.iter().any(|tool| self.is_path_allowed(tool, &path, accepts_rule_path))
        };
        match violation {
            None if level >= Level::Edits || is_allowed(&|_| true) => Verdict::Allow,
            None => Verdict::Prompt(ApprovalReason {
                is_allowed_by_higher_level: true,
                is_edit: true,
                ..ApprovalReason::new("it changes a file".into(), rule)
            }),
            Some(_) if is_allowed(&|rule_path| self.path_policy.find_write_violation(rule_path) == violation) => {
                Verdict::Allow
            }
            Some(violation) => Verdict::Prompt(ApprovalReason::new(violation.describe_violation().into(), rule)),
        }
    }

    fn evaluate_custom_tool(&self, tool: &str, shell: &dyn SandboxSupport, level: Level) -> Decision {
        let mut verdict = self.evaluate_tool_use(tool, "", level, Level::Yolo);
        let missing_sandbox =
            if self.path_policy.is_enforced { shell.check_enforceable(SandboxKind::Open).err() } else { None };
        match (&mut verdict, missing_sandbox) {
            (Verdict::Deny(_), _) => {}
            (_, Some(reason)) if !self.rules.has_allow_rule(tool, Rule::is_unconditional) => {
                verdict = Verdict::Prompt(ApprovalReason::new(
                    format!("it runs outside any sandbox: {reason}"),
                    Some(tool.into()),
                ));
            }
            (Verdict::Prompt(_), _) if level == Level::Auto && shell.check_auto_sandbox().is_ok() => {
                return Decision { sandbox: Some(SandboxKind::Auto), ..Decision::new(Verdict::Allow) };
            }
            (Verdict::Prompt(approval), _) => approval.is_allowed_by_higher_level = true,
            (Verdict::Allow, _) => {}
        }
        Decision::new(verdict)
    }

    /// Evaluates `text` sent to a task. The task may be a shell, so `text` is evaluated as a command in the task's
    /// `sandbox`.
    fn evaluate_task_input(&self, tool: &str, text: &str, sandbox: Option<SandboxKind>, level: Level) -> Verdict {
        let is_unsandboxed = sandbox.is_none() && self.path_policy.is_enforced;
        // Most task input is not a shell command, so only a `Verdict::Deny` from the deny rules applies.
        if let Some(refusal @ Verdict::Deny(_)) =
            command::apply_deny_rules(self, &shell::Script::parse(text), is_unsandboxed)
        {
            return refusal;
        }
        let auto_approve_level =
            if matches!(sandbox, Some(SandboxKind::ReadOnly | SandboxKind::Auto)) { Level::Auto } else { Level::Yolo };
        match self.evaluate_tool_use(tool, "send", level, auto_approve_level) {
            refusal @ Verdict::Deny(_) => refusal,
            _ if is_unsandboxed && !self.rules.has_allow_rule("unsandboxed", Rule::is_unconditional) => {
                let approval =
                    ApprovalReason::new("it sends input to a task that runs outside the sandbox".into(), None);
                Verdict::Prompt(ApprovalReason { fallback_rule: Some("unsandboxed".into()), ..approval })
            }
            verdict => verdict,
        }
    }

    fn evaluate_host(&self, host: &Host, level: Level) -> Verdict {
        if let Some(rule) = self.rules.find_deny_rule(&["net"], |rule| rule.matches_host(host)) {
            Verdict::from_deny_rule(rule)
        } else if level == Level::Safe {
            Verdict::new_safe_level_denial()
        } else if let Some(reason) = self.find_ask_reason("net", &Need::Host(host.clone())) {
            Verdict::Prompt(ApprovalReason { is_connection: true, ..ApprovalReason::new(reason, None) })
        } else if (level == Level::Yolo && !host.is_socket())
            || self.rules.has_allow_rule("net", |rule| rule.matches_host(host))
        {
            Verdict::Allow
        } else {
            let suffix = if host.is_local() { ", a service on this machine" } else { "" };
            let approval = ApprovalReason::new(format!("it connects to {host}{suffix}"), Some(host.suggest_rule()));
            Verdict::Prompt(ApprovalReason { is_connection: true, ..approval })
        }
    }

    fn evaluate_web_search(&self, query: &str, level: Level) -> Verdict {
        if let Some(rule) = self.rules.find_deny_rule(&["net"], Rule::is_unconditional) {
            return Verdict::from_deny_rule(rule);
        }
        match self.evaluate_tool_use("search", query, level, Level::Yolo) {
            Verdict::Prompt(_) => Verdict::Prompt(ApprovalReason::new(
                "it sends the query to a search engine".into(),
                Some("search".into()),
            )),
            verdict => verdict,
        }
    }

    /// Evaluates an operation that needs no approval at `auto_approve_level` and above.
    fn evaluate_tool_use(&self, tool: &str, detail: &str, level: Level, auto_approve_level: Level) -> Verdict {
        if let Some(rule) = self.rules.find_deny_rule(&[tool], |rule| rule.matches_text(detail)) {
            Verdict::from_deny_rule(rule)
        } else if level >= auto_approve_level {
            Verdict::Allow
        } else if level == Level::Safe {
            Verdict::new_safe_level_denial()
        } else if self.rules.has_allow_rule(tool, |rule| rule.matches_text(detail)) {
            Verdict::Allow
        } else {
            let rule = if detail.is_empty() { tool.into() } else { format!("{tool}:{}", rule::escape_pattern(detail)) };
            let approval = ApprovalReason::new("this tool may have side effects".into(), Some(rule));
            Verdict::Prompt(ApprovalReason {
                is_allowed_by_higher_level: auto_approve_level == Level::Auto,
                ..approval
            })
        }
    }

    /// Selects the sandbox for a hook. A hook may execute model-written code, such as a test, so at level `auto` the
    /// hook runs in the auto sandbox.
    pub fn select_hook_sandbox(&self, shell: &dyn SandboxSupport) -> SandboxKind {
        let is_auto = self.get_level() == Level::Auto && shell.check_auto_sandbox().is_ok();
        if is_auto { SandboxKind::Auto } else { SandboxKind::Open }
    }

    /// Returns whether an allow rule matches `path` and `accepts_rule_path` accepts the rule's literal path. A rule for
    /// a protected path must contain that path literally; `**` is not sufficient.
    fn is_path_allowed(&self, tool: &str, path: &Path, accepts_rule_path: impl Fn(&Path) -> bool) -> bool {
        let path_policy = &self.path_policy;
        self.rules.has_allow_rule(tool, |rule| {
            rule.matches_path(path, path_policy) && accepts_rule_path(&rule.resolve_literal_path(path_policy))
        })
    }

    fn find_path_deny_rule(&self, tools: &[&str], path: &Path) -> Option<&Rule> {
        self.rules.find_deny_rule(tools, |_| true)?;
        let resolved = file::resolve_path(path);
        self.rules.find_deny_rule(tools, |rule| {
            rule.matches_path(path, &self.path_policy) || rule.matches_path(&resolved, &self.path_policy)
        })
    }

    pub fn record_refusal(&self, refusal: Refusal) {
        self.refusals.lock().push(refusal);
    }

    pub fn take_refusals(&self) -> Vec<Refusal> {
        std::mem::take(&mut self.refusals.lock())
    }
}

impl crate::extension::library::ReadRules for PermissionEngine {
    fn can_read(&self, path: &Path) -> bool {
        PermissionEngine::can_read(self, path)
    }

    fn is_allowed(&self, path: &Path) -> bool {
        self.is_path_allowed("read", path, |_| true)
    }
}

/// Reports which sandboxes the machine and the settings provide. Each `Err` contains the reason that the sandbox is
/// unavailable.
pub trait SandboxSupport {
    fn check_enforceable(&self, kind: SandboxKind) -> Result<(), String>;

    /// Checks the preconditions for running a command without approval: the auto sandbox and a checkpoint.
    fn check_auto_sandbox(&self) -> Result<(), String>;
}
