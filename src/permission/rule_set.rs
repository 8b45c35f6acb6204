//! The allow, ask and deny rules of a session, including those persisted in the store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::denied_paths::DeniedPathCache;
use super::{Rule, RuleEffect};
use crate::context::{Error, Result};
use crate::os::{Mutex, RwLock};
use crate::store::Store;

/// The source that defines a rule, from which the user must remove the rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleSource {
    Settings,
    Flag,
    /// A project settings file or a Claude Code settings file.
    File(Arc<Path>),
    /// A rule persisted for this project from an approval prompt.
    Persisted,
    /// A rule that an approval prompt added until the session ends.
    Session,
}

/// One rule in the output of `/permissions`.
pub struct ListedRule {
    pub effect: RuleEffect,
    pub rule: String,
    pub source: RuleSource,
}

/// All permission rules of a session.
pub struct RuleSet {
    allow: RwLock<Vec<(Rule, RuleSource)>>,
    ask: Vec<(Rule, RuleSource)>,
    deny: Vec<(Rule, RuleSource)>,
    store: Store,
    project: PathBuf,
    /// Cached search result for the paths that `read` deny rules match.
    pub(super) denied_path_cache: Mutex<Option<DeniedPathCache>>,
}

impl RuleSet {
    /// Combines `configured_rules` with the rules persisted for `project`.
    pub fn new(configured_rules: Vec<(Rule, RuleSource)>, store: Store, project: PathBuf) -> Result<RuleSet> {
        let (deny, others): (Vec<_>, Vec<_>) =
            configured_rules.into_iter().partition(|(rule, _)| rule.effect == RuleEffect::Deny);
        let (ask, mut allow): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|(rule, _)| rule.effect == RuleEffect::Ask);
        allow.extend(parse_allow_rules(&store.load_rules(&project)?, RuleSource::Persisted));
        Ok(RuleSet { allow: RwLock::new(allow), ask, deny, store, project, denied_path_cache: Mutex::new(None) })
    }

    pub(super) fn has_allow_rule(&self, tool: &str, predicate: impl Fn(&Rule) -> bool) -> bool {
        self.allow.read().iter().any(|(rule, _)| rule.is_for_tool(tool) && predicate(rule))
    }

    /// Returns the first deny rule for one of `tools` that satisfies `predicate`.
    pub(super) fn find_deny_rule(&self, tools: &[&str], predicate: impl Fn(&Rule) -> bool) -> Option<&Rule> {
        self.iter_deny_rules().find(|rule| tools.iter().any(|tool| rule.is_for_tool(tool)) && predicate(rule))
    }

    pub(super) fn iter_deny_rules(&self) -> impl Iterator<Item = &Rule> {
        self.deny.iter().map(|(rule, _)| rule)
    }

    pub(super) fn iter_ask_rules(&self) -> impl Iterator<Item = &Rule> {
        self.ask.iter().map(|(rule, _)| rule)
    }

    pub(super) fn persist_allow_rules(&self, rules: &[String]) -> Result<()> {
        self.store.save_rules(&self.project, rules)?;
        self.add_allow_rules(rules, RuleSource::Persisted);
        Ok(())
    }

    pub(super) fn add_allow_rules(&self, rules: &[String], source: RuleSource) {
        self.allow.write().extend(parse_allow_rules(rules, source));
    }

    pub fn remove_session_rules(&self) {
        self.allow.write().retain(|(_, source)| *source != RuleSource::Session);
    }

    /// Lists all rules, deny rules first.
    pub fn list_rules(&self) -> Vec<ListedRule> {
        let allow = self.allow.read();
        let to_listed_rule = |(rule, source): &(Rule, RuleSource)| ListedRule {
            effect: rule.effect,
            rule: rule.to_string(),
            source: source.clone(),
        };
        self.deny.iter().chain(&self.ask).chain(allow.iter()).map(to_listed_rule).collect()
    }

    /// Removes the allow rule `rule_text` from this session and, if the rule is persisted, from the store.
    pub fn remove_allow_rule(&self, rule_text: &str) -> Result<()> {
        let mut allow = self.allow.write();
        if !allow.iter().any(|(rule, _)| rule.to_string() == rule_text) {
            return Err(Error::usage(format!("there is no allow rule `{rule_text}`")));
        }
        self.store.remove_rule(&self.project, rule_text)?;
        allow.retain(|(rule, _)| rule.to_string() != rule_text);
        Ok(())
    }
}

fn parse_allow_rules(rule_texts: &[String], source: RuleSource) -> impl Iterator<Item = (Rule, RuleSource)> {
    rule_texts.iter().filter_map(|rule| Rule::parse_allow(rule).ok()).map(move |rule| (rule, source.clone()))
}
