//! `hame import`: shows what another agent's configuration would add to the settings, and applies it if confirmed.

use super::Args;
use super::format::format_columns;
use crate::agent::{Options, Setup};
use crate::context::{Result, text};
use crate::frontend::import::{ImportItem, ImportPlan};
use crate::os::stdio;
use crate::{NAME, ui};

pub fn run_import_command(args: &Args) -> Result<()> {
    if !args.positionals.is_empty() {
        return Err(args.build_usage_error());
    }
    let setup = Setup::load(Options { no_save: false, ..args.parse_options()? })?;
    let plan = ImportPlan::build_plan(&setup)?;
    let mut report = String::new();
    for items in plan.items.chunk_by(|a, b| a.file == b.file) {
        // A newline in an untrusted rule must not start a row of its own.
        let format_row = |item: &ImportItem| {
            [text::truncate_line(&item.source, 48), item.action.describe_change().replace('\n', "\\n")]
        };
        report += &format!("{}\n{}", items[0].file.display(), format_columns("  ", items.iter().map(format_row)));
    }
    setup.create_secrets().redact_text(&mut report);
    ui::print_output(&text::inert(&report))?;
    if plan.count_changes() == 0 {
        return ui::print_output("There is nothing to import.\n");
    }
    let changes = text::format_count(plan.count_changes(), "change");
    if !args.has_flag("yes") && !confirm_changes(&changes)? {
        return ui::print_output(&format!("Nothing was changed. `{NAME} import --yes` applies {changes}.\n"));
    }
    plan.apply_changes()?;
    ui::print_output(&format!(
        "Applied {changes}. Your settings are in {}.\n",
        setup.directories.locate_settings_file().display()
    ))
}

fn confirm_changes(changes: &str) -> Result<bool> {
    if !stdio::is_interactive() {
        return Ok(false);
    }
    let answer = stdio::prompt_line(stdio::stdout(), &format!("Apply {changes}? [y/N] "), true)?;
    Ok(matches!(answer.map(|answer| answer.to_lowercase()).as_deref(), Some("y" | "yes")))
}
