//! `ask` rules, which require approval at every level and regardless of allow rules.

use super::{ApprovalReason, Need, PermissionEngine, Rule, Verdict, command, shell};
use crate::os::file;

impl Verdict {
    /// Requires approval for `reason`, unless the call is denied. No rule or level can suppress the prompt, so the
    /// prompt offers none.
    pub fn require_approval(&mut self, mut reason: String) {
        match self {
            Verdict::Deny(_) => return,
            Verdict::Prompt(approval) if approval.reason == reason => {}
            Verdict::Prompt(approval) => reason += &format!("; {}", approval.reason),
            Verdict::Allow => {}
        }
        *self = Verdict::Prompt(ApprovalReason::new(reason, None));
    }
}

impl PermissionEngine {
    /// Returns the approval reason if an `ask` rule matches `need`.
    pub(super) fn find_ask_reason(&self, tool: &str, need: &Need) -> Option<String> {
        let rules: Vec<_> = self.rules.iter_ask_rules().collect();
        self.find_matching_rule(&rules, tool, need).map(|rule| format!("the rule `ask {rule}` requires approval"))
    }

    /// Returns the first of `rules` that matches `need`, or that might match it after shell expansion.
    pub fn find_matching_rule<'a>(&self, rules: &[&'a Rule], tool: &str, need: &Need) -> Option<&'a Rule> {
        if rules.is_empty() {
            return None;
        }
        let find_rule = |tools: &[&str], predicate: &dyn Fn(&Rule) -> bool| {
            rules.iter().copied().find(|rule| tools.iter().any(|tool| rule.is_for_tool(tool)) && predicate(rule))
        };
        let find_text_rule = |text: &str| find_rule(&[tool], &|rule| rule.matches_text(text));
        let find_path_rule = |access: &str, path: &std::path::Path| {
            let resolved = file::resolve_path(path);
            find_rule(&[access, tool], &|rule| {
                rule.matches_path(path, &self.path_policy) || rule.matches_path(&resolved, &self.path_policy)
            })
        };
        let find_command_rule = |line: &str, is_unsandboxed: bool| {
            command::match_command_rules(rules.iter().copied(), &shell::Script::parse(line), is_unsandboxed)
        };
        match need {
            Need::Read(path) => find_path_rule("read", path),
            Need::List(path) => find_path_rule(tool, path),
            Need::Write(path) => find_path_rule("write", path),
            Need::Command { line, unsandboxed, .. } => find_command_rule(line, *unsandboxed).map(|found| found.rule),
            // Most task input is not a shell command, so a possible match is insufficient.
            Need::TaskInput { text, sandbox } => find_command_rule(text, sandbox.is_none())
                .filter(|found| found.is_certain)
                .map(|found| found.rule)
                .or_else(|| find_text_rule("send")),
            Need::CustomTool => find_text_rule(""),
            Need::TaskStop => find_text_rule("kill"),
            Need::Host(host) => {
                find_text_rule(&host.name).or_else(|| find_rule(&["net"], &|rule| rule.matches_host(host)))
            }
            Need::WebSearch(detail) | Need::Use { detail, .. } => find_text_rule(detail),
        }
    }

    /// Returns whether an `ask` rule covers reading `path` with `tool`. Performs no I/O.
    pub(super) fn has_read_ask_rule(&self, tool: &str, path: &std::path::Path) -> bool {
        let mut rules = self.rules.iter_ask_rules();
        rules.any(|rule| {
            (rule.is_for_tool("read") || rule.is_for_tool(tool)) && rule.matches_path(path, &self.path_policy)
        })
    }
}
