//! Loads the permission rules of a run, and prevents a project's deny rules and guard hooks from being dropped
//! silently.

use std::sync::Arc;

use super::Setup;
use crate::NAME;
use crate::config::{AppDirectories, FileRules, Project, Workspace};
use crate::context::{Error, Result};
use crate::permission::{Rule, RuleSet, RuleSource};
use crate::store::Store;

/// Loads the rules from the flags, the settings, the enclosing projects and the store.
pub(super) fn load_rules(setup: &Arc<Setup>) -> Result<RuleSet> {
    let (options, settings) = (&setup.options, setup.get_settings());
    let mut collected = Vec::new();
    let mut add_rules = |patterns: &[String], parse: fn(&str) -> Result<Rule>, source: RuleSource| {
        for rule in patterns {
            collected.push((parse(rule)?, source.clone()));
        }
        Ok::<_, Error>(())
    };
    add_rules(&settings.allow, Rule::parse_allow, RuleSource::Settings)?;
    add_rules(&options.allow, Rule::parse_allow, RuleSource::Flag)?;
    add_rules(&settings.deny, Rule::parse_deny, RuleSource::Settings)?;
    add_rules(&options.deny, Rule::parse_deny, RuleSource::Flag)?;
    add_rules(&settings.ask, Rule::parse_ask, RuleSource::Settings)?;
    let parse_deny: fn(&str) -> Result<Rule> = Rule::parse_deny;
    for (lists, parse) in [(&setup.project.deny_rules, parse_deny), (&setup.project.ask_rules, Rule::parse_ask)] {
        for FileRules { file, rules, .. } in lists {
            add_rules(rules, parse, RuleSource::File(file.as_path().into()))
                .map_err(|error| Error::usage(format!("{}: {error}", file.display())))?;
        }
    }
    if !collected.is_empty() {
        check_tool_names(setup, &collected)?;
    }
    RuleSet::new(collected, setup.persistent_store.clone(), setup.project.store_key.clone())
}

/// Rejects a rule whose tool name is probably misspelled, because a misspelled `deny` rule matches no call. Other
/// unknown names are accepted, because another project may define those tools.
fn check_tool_names(setup: &Arc<Setup>, rules: &[(Rule, RuleSource)]) -> Result<()> {
    let mut names = setup.list_tool_names();
    names.extend(Rule::PSEUDO_TOOLS.map(String::from));
    for (rule, source) in rules {
        if names.iter().any(|name| name.eq_ignore_ascii_case(rule.tool())) {
            continue;
        }
        let distance = |name: &String| strsim::damerau_levenshtein(rule.tool(), &name.to_lowercase());
        if let Some((distance, name)) = names.iter().map(|name| (distance(name), name)).min()
            && (distance == 1 || (*source == RuleSource::Flag && setup.trusted))
        {
            return Err(Error::usage(format!("the rule `{rule}` names no tool. Did you mean `{name}`?")));
        }
    }
    Ok(())
}

/// Stores each project's `deny` rules, and restores the stored rules if the project's settings file is missing, for
/// example after `git stash -u` or a branch switch.
pub(super) fn persist_deny_rules(
    project: &mut Project,
    workspace: &Workspace,
    directories: &AppDirectories,
    store: &Store,
) -> Result<()> {
    for directory in workspace.walk_ancestors(directories) {
        let file = Project::locate_settings_file(directory);
        let store_key = workspace.to_primary_path(directory);
        let stored_rules = store.load_last_deny_rules(&store_key)?;
        let current_rules =
            project.deny_rules.iter().find(|denials| denials.file == file).map_or(&[][..], |denials| &denials.rules);
        if current_rules == stored_rules {
            continue;
        }
        if file.exists() {
            // A worktree's copy of the file may be outdated.
            if store_key == directory {
                store.set_last_deny_rules(directory, current_rules)?;
            }
            continue;
        }
        let advice = format!("`{NAME} trust --revoke` in {} drops them", directory.display());
        project.notices.push(format!("{} is missing, but its deny rules still apply; {advice}", file.display()));
        project.deny_rules.push(FileRules { directory: directory.into(), file, rules: stored_rules });
    }
    Ok(())
}

/// Returns an error if a guard hook would be skipped because the project changed after trust was granted.
pub(super) fn require_trusted_guard_hooks(setup: &Setup) -> Result<()> {
    let Setup { project, persistent_store: saved, .. } = setup;
    for directory in setup.workspace.iter_directories_to_root() {
        let is_project = directory == project.directory;
        let is_settings_file_missing = |hook: &str| match hook {
            "PreToolUse" => !is_project && !project.claude_files.iter().any(|file| file.directory == directory),
            _ => !Project::locate_settings_file(directory).exists(),
        };
        let has_changed = is_project && !setup.trusted;
        let store_key = setup.workspace.to_primary_path(directory);
        let hook = match saved.load_trusted_guard_hook(&store_key)? {
            Some(hook) if has_changed || is_settings_file_missing(&hook) => Some(hook),
            Some(hook) if is_project && !setup.options.trust && project.compute_trust_digest().is_none() => Some(hook),
            None if has_changed && saved.has_trust_record(&store_key)? => project.find_guard_hook().map(String::from),
            _ => None,
        };
        if let Some(hook) = hook {
            return Err(Error::usage(format!(
                "{} has changed since you trusted it, and would run without its {hook} hook. Look at the change, then \
                 run `{NAME} trust` there; or `{NAME} trust --revoke` to go on without the hook",
                directory.display()
            )));
        }
    }
    Ok(())
}
