//! `/permissions`: shows the level and the rules, and removes a rule.

use crate::context::{Error, Result};
use crate::frontend::{CommandOutput, OutputBlock, OutputRow, PickerItem, SessionView};
use crate::permission::{ListedRule, RuleEffect, RuleSource};

pub fn run_permissions_command(view: &SessionView, arguments: &str) -> Result<CommandOutput> {
    match arguments.split_once(' ') {
        None if arguments.is_empty() => Ok(list_rules(view)),
        Some(("remove", selector)) => remove_rule(view, selector.trim()),
        _ => Err(Error::usage("/permissions lists the rules, and /permissions remove N removes one")),
    }
}

fn list_rules(view: &SessionView) -> CommandOutput {
    let handle = &view.handle;
    let level = CommandOutput::from_text(format!(
        "{}: {}",
        handle.get_permission_level().name(),
        handle.get_permission_level().description()
    ));
    let rules = handle.list_permission_rules();
    if rules.is_empty() {
        return level.with_block(OutputBlock::Note("There are no rules.".into()));
    }
    let row = |(index, listed): (usize, &ListedRule)| OutputRow {
        label: format!("{} {}", index + 1, listed.effect.name()),
        text: format!("{}  ({})", listed.rule, describe_rule_source(listed, view)),
    };
    let rows = rules.iter().enumerate().map(row).collect();
    level
        .with_block(OutputBlock::Rows(rows))
        .with_block(OutputBlock::Note("/permissions remove N removes an allow rule.".into()))
}

fn describe_rule_source(listed: &ListedRule, view: &SessionView) -> String {
    match &listed.source {
        RuleSource::Settings => "settings".into(),
        RuleSource::Flag => "flag".into(),
        RuleSource::Persisted => "remembered for this project".into(),
        RuleSource::Session => "for this session".into(),
        RuleSource::File(path) => view.handle.workspace().format_display_path(path),
    }
}

/// Removes the allow rule identified by `selector`, which is a 1-based list index or the rule text.
fn remove_rule(view: &SessionView, selector: &str) -> Result<CommandOutput> {
    let rules = view.handle.list_permission_rules();
    let matched_rule = match selector.parse::<usize>() {
        Ok(number) => number.checked_sub(1).and_then(|index| rules.get(index)),
        Err(_) => rules.iter().rfind(|listed| listed.rule == selector),
    };
    let Some(listed) = matched_rule else {
        return Err(Error::usage(format!("there is no rule `{selector}`; /permissions lists them")));
    };
    if listed.effect != RuleEffect::Allow {
        let source = describe_rule_source(listed, view);
        return Err(Error::usage(format!(
            "{} rule applies for the whole run; remove it where it is written ({source})",
            if listed.effect == RuleEffect::Ask { "an ask" } else { "a deny" }
        )));
    }
    view.handle.remove_allow_rule(&listed.rule)?;
    let is_in_settings = |other: &ListedRule| other.rule == listed.rule && other.source == RuleSource::Settings;
    let suffix = if rules.iter().any(is_in_settings) { " for this run; it is still in the settings" } else { "" };
    Ok(CommandOutput::from_text(format!("Removed {}{suffix}.", listed.rule)))
}

pub fn complete_permissions_argument(view: &SessionView, previous_arguments: &[&str]) -> Vec<PickerItem> {
    match previous_arguments {
        [] => super::build_completion_items(&["remove"]),
        ["remove"] => {
            let allow_rules = view
                .handle
                .list_permission_rules()
                .into_iter()
                .enumerate()
                .filter(|(_, listed)| listed.effect == RuleEffect::Allow);
            let item = |(index, listed): (usize, ListedRule)| {
                let number = (index + 1).to_string();
                PickerItem { value: number.clone(), label: number, about: listed.rule }
            };
            allow_rules.map(item).collect()
        }
        _ => Vec::new(),
    }
}
