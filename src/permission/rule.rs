//! A permission rule: `TOOL` or `TOOL:PATTERN`. The pattern is a glob for file tools, `HOST[:PORT]` for `net`, and text
//! with `*` wildcards for other tools.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::path_pattern::PathPattern;
use super::{Host, PathPolicy, suggestion};
use crate::context::text::matches_wildcard;
use crate::context::{Error, Result};
use crate::os::file;

const PATH_TOOLS: [&str; 5] = ["read", "write", "glob", "grep", "ls"];

/// The effect of a rule on the calls that it matches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RuleEffect {
    Allow,
    Ask,
    Deny,
}

impl RuleEffect {
    /// Returns the name of the settings list.
    pub fn name(self) -> &'static str {
        match self {
            RuleEffect::Allow => "allow",
            RuleEffect::Ask => "ask",
            RuleEffect::Deny => "deny",
        }
    }
}

/// One entry of an `allow`, `ask` or `deny` list.
#[derive(Clone, Debug)]
pub struct Rule {
    source_text: String,
    tool: String,
    pattern: Option<String>,
    pub(super) effect: RuleEffect,
    path_pattern: OnceLock<PathPattern>,
}

impl Rule {
    /// Names that are valid as a rule's `TOOL` although they are not tools.
    pub const PSEUDO_TOOLS: [&str; 2] = ["unsandboxed", "net"];

    pub fn parse_allow(source_text: &str) -> Result<Rule> {
        Rule::parse(source_text, RuleEffect::Allow)
    }

    pub fn parse_deny(source_text: &str) -> Result<Rule> {
        Rule::parse(source_text, RuleEffect::Deny)
    }

    pub fn parse_ask(source_text: &str) -> Result<Rule> {
        Rule::parse(source_text, RuleEffect::Ask)
    }

    fn parse(source_text: &str, effect: RuleEffect) -> Result<Rule> {
        let syntax_error = |problem: &str, example: &str| {
            Error::usage(format!("the rule `{source_text}` {problem}; write it like `{example}`"))
        };
        let (tool, pattern) = match source_text.split_once(':') {
            Some((tool, pattern)) => (tool, Some(pattern.trim())),
            None => (source_text, None),
        };
        let mut tool = tool.trim().to_lowercase();
        // All file-editing tools share the `write` rules, because the set of available editing tools depends on the
        // model.
        if tool == "edit" || tool == "apply_patch" {
            tool = "write".into();
        }
        if tool.is_empty() || tool.contains(['(', ' ']) || pattern == Some("") {
            return Err(syntax_error("is not TOOL or TOOL:PATTERN", "bash:cargo test*"));
        }
        if let Some(pattern) = pattern {
            if PATH_TOOLS.contains(&tool.as_str())
                && let Err(error) = fast_glob::validate(pattern)
            {
                return Err(syntax_error(&format!("has an invalid pattern: {error}"), "write:docs/**"));
            }
            if tool == "net" && Host::parse(pattern).is_none() {
                return Err(syntax_error("does not name HOST or HOST:PORT", "net:localhost:5432"));
            }
        }
        Ok(Rule {
            source_text: source_text.into(),
            tool,
            pattern: pattern.map(String::from),
            effect,
            path_pattern: OnceLock::new(),
        })
    }

    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Returns whether this is an ask or deny rule. An ambiguous case matches such a rule but not an allow rule.
    fn is_restriction(&self) -> bool {
        self.effect != RuleEffect::Allow
    }

    pub(super) fn is_for_tool(&self, tool: &str) -> bool {
        self.tool.eq_ignore_ascii_case(tool)
    }

    pub(super) fn is_unconditional(&self) -> bool {
        self.pattern.is_none()
    }

    pub(super) fn matches_text(&self, text: &str) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        if !text.starts_with(get_literal_prefix(pattern).trim_end_matches([' ', ':'])) {
            return false;
        }
        // `git push *` also matches `git push`.
        let with_space = format!("{text} ");
        if matches_wildcard(pattern, text) || matches_wildcard(pattern, &with_space) {
            return true;
        }
        // The rule syntax of other agents uses `git push:*` as the equivalent of `git push *`.
        let stem = pattern.strip_suffix(":*").unwrap_or(pattern);
        // A deny rule for `git push` or `mcp:SERVER` also matches any arguments or subpath.
        self.is_restriction()
            && (matches_wildcard(&format!("{stem} *"), &with_space) || matches_wildcard(&format!("{stem}/*"), text))
    }

    pub(super) fn matches_allowed_command(&self, text: &str) -> bool {
        self.matches_text(text)
            && !self.pattern.as_ref().is_some_and(|pattern| suggestion::is_program_name_extended(pattern, text))
    }

    /// Returns whether the rule could match some text that starts with `prefix`.
    pub(super) fn may_match_prefix(&self, prefix: &str) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        let literal_prefix = get_literal_prefix(pattern.strip_suffix(":*").unwrap_or(pattern));
        let is_open_ended = literal_prefix.len() < pattern.len() && !pattern.ends_with(":*");
        literal_prefix.starts_with(prefix)
            || prefix.trim_end() == literal_prefix
            || (is_open_ended && prefix.starts_with(literal_prefix))
    }

    /// Returns whether the rule matches `host`. An allow rule matches a Unix socket only by its path, because a socket
    /// such as Docker's permits a sandbox escape.
    pub(super) fn matches_host(&self, host: &Host) -> bool {
        let Some(rule_host) = self.pattern.as_deref().and_then(Host::parse) else {
            return self.is_restriction() || !host.is_socket();
        };
        (self.is_restriction() || rule_host.is_socket() == host.is_socket())
            && matches_wildcard(&rule_host.name, &host.name)
            && (rule_host.port.is_none() || rule_host.port == host.port)
    }

    pub(super) fn matches_path(&self, path: &Path, path_policy: &PathPolicy) -> bool {
        self.get_path_pattern(path_policy).is_none_or(|pattern| pattern.matches_path(path))
    }

    /// Returns the compiled path pattern, or `None` for a rule without a pattern, which matches every path.
    pub(super) fn get_path_pattern(&self, path_policy: &PathPolicy) -> Option<&PathPattern> {
        let pattern = self.pattern.as_ref()?;
        Some(self.path_pattern.get_or_init(|| PathPattern::new(pattern, self.is_restriction(), path_policy)))
    }

    /// Returns the pattern with its wildcards removed, as an absolute path.
    pub(super) fn resolve_literal_path(&self, path_policy: &PathPolicy) -> PathBuf {
        let pattern = self.pattern.as_deref().unwrap_or_default();
        let literal = pattern.replace(['*', '?'], "");
        let literal = if pattern.starts_with('/') { &literal } else { literal.trim_start_matches('/') };
        let path = path_policy.directories.expand_path(literal, &path_policy.workspace.root);
        if literal.starts_with(['/', '~']) || literal.contains("..") {
            file::resolve_path(&path)
        } else {
            path.components().collect()
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.source_text)
    }
}

/// Returns the part of `pattern` before its first wildcard or escape.
fn get_literal_prefix(pattern: &str) -> &str {
    &pattern[..pattern.find(['*', '\\']).unwrap_or(pattern.len())]
}

/// Returns a pattern that matches exactly `text`.
pub(super) fn escape_pattern(text: &str) -> String {
    text.replace('*', "\\*")
}
