//! `hame trust`: grants or revokes trust in the project's settings.

use super::Args;
use crate::agent::{Options, Setup};
use crate::context::Result;
use crate::ui;

pub fn run_trust_command(args: &Args) -> Result<()> {
    if !args.positionals.is_empty() {
        return Err(args.build_usage_error());
    }
    let setup = Setup::load(Options { no_save: false, ..args.parse_options()? })?;
    let directory = setup.project.directory.display();
    if args.has_flag("revoke") {
        setup.persistent_store.revoke_trust_and_rules(&setup.project.store_key)?;
        return ui::print_output(&format!("{directory} is no longer trusted, and its remembered rules are gone.\n"));
    }
    for notice in &setup.project.notices {
        ui::print_notice(notice);
    }
    setup.trust_project()?;
    if setup.project.compute_trust_digest().is_none() {
        return ui::print_output(&format!(
            "Nothing in {directory} needs trust. Your own MCP servers will now start there.\n"
        ));
    }
    let lines: String = setup.project.describe_restricted_settings().iter().map(|line| format!("  {line}\n")).collect();
    ui::print_output(&format!("Trusted {directory}, until any of this changes:\n{lines}"))
}
