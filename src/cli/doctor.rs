//! `hame doctor`: prints the detected configuration and its sources, with secrets redacted.

use super::Args;
use super::format::format_columns;
use crate::agent::{SessionHandle, Setup};
use crate::config::unapplied;
use crate::context::{Result, text};
use crate::extension::instructions::Instructions;
use crate::model::{Credential, Endpoint};
use crate::provider::discover;
use crate::store::Store;
use crate::{NAME, VERSION, http, ui};

pub fn run_doctor_command(args: &Args) -> Result<()> {
    if !args.positionals.is_empty() {
        return Err(args.build_usage_error());
    }
    let setup = Setup::load(args.parse_no_save_options()?)?;
    let (handle, directories) = (SessionHandle::from_setup(&setup)?, &setup.directories);
    let (settings_file, database) = (directories.locate_settings_file(), Store::get_database_path(&directories.state));
    let describe_path =
        |path: &std::path::Path| format!("{}{}", path.display(), if path.exists() { "" } else { " (none yet)" });
    let sessions = if database.exists()
        && let Err(error) = Store::open(&directories.state)
    {
        error.message
    } else {
        describe_path(&database)
    };
    let trust = match setup.project.compute_trust_digest() {
        None => "nothing to trust",
        Some(_) if setup.trusted => "trusted",
        Some(_) => "not trusted",
    };
    let sandboxes = if handle.is_level_locked() {
        vec![("sandbox", "turned off by the environment, so the level is always safe".into())]
    } else {
        handle.describe_sandboxes()
    };
    let instructions = handle.load_instructions();
    let files: Vec<_> = instructions.files.iter().map(|file| file.path.display().to_string()).collect();
    let model = setup.options.choice.resolve_model(&setup.get_settings(), directories);
    let rows = [
        ("settings", describe_path(&settings_file)),
        ("sessions", sessions),
        ("workspace", setup.workspace.root.display().to_string()),
        ("project", format!("{} ({trust})", setup.project.directory.display())),
        ("instructions", if files.is_empty() { "none".into() } else { files.join(", ") }),
        (
            "rules kept",
            Some(setup.persistent_store.load_rules(&setup.project.store_key)?.join(", "))
                .filter(|rules| !rules.is_empty())
                .unwrap_or("none".into()),
        ),
        ("shell", handle.get_shell_path().display().to_string()),
        (
            "model",
            model.map_or_else(|error| text::truncate_line(&error.message, 300), |model| model.format_qualified_name()),
        ),
    ];
    let rows = rows
        .into_iter()
        .chain(sandboxes)
        .chain(collect_diagnostics(&setup, &handle, &instructions))
        .map(|(name, value)| [name.into(), value]);
    ui::print_output(&format!("{NAME} {VERSION}\n{}\nEndpoints\n", format_columns("  ", rows)))?;
    let endpoints = setup.list_endpoints()?;
    let width = endpoints.iter().map(|endpoint| endpoint.id.len()).max().unwrap_or(0);
    for endpoint in &endpoints {
        let mut line = format!("  {:width$}  {}\n", endpoint.id, check_endpoint(endpoint));
        crate::os::check_cancellation()?;
        handle.get_redactor().redact_text(&mut line);
        ui::print_output(&line)?;
    }
    Ok(())
}

/// Returns a labelled message for each ignored or invalid item in the user's and the project's configuration.
fn collect_diagnostics(
    setup: &Setup,
    handle: &SessionHandle,
    instructions: &Instructions,
) -> Vec<(&'static str, String)> {
    let mut problems = [setup.project.notices.clone(), instructions.warnings.clone()].concat();
    let mut remarks = instructions.diagnostics.clone();
    for definitions in [handle.get_skill_registry(), handle.get_prompt_registry(), handle.get_agent_roles()] {
        problems.extend(definitions.warnings.iter().cloned());
        remarks.extend(definitions.diagnostics.iter().cloned());
    }
    remarks.extend(unapplied::describe_unapplied_items(&setup.project, &setup.workspace, &setup.directories));
    problems.extend(handle.list_mcp_config_errors());
    let problems = problems.into_iter().map(|problem| ("problem", problem));
    problems.chain(remarks.into_iter().map(|remark| ("note", remark))).collect()
}

fn check_endpoint(endpoint: &Endpoint) -> String {
    let (url, source) = (http::redact_url(&endpoint.base_url), &endpoint.source);
    match (&endpoint.credential, &endpoint.settings.api_key_env) {
        _ if endpoint.settings.disabled => return "disabled".into(),
        _ if let (Some(cloud), None) = (&endpoint.cloud, source) => {
            return format!("not set up ({})", cloud.selection_variable);
        }
        (Credential::Missing(_), Some(name)) => return format!("not set up ({name})"),
        _ => {}
    }
    match endpoint.validate_configuration().and_then(|()| discover::verify_endpoint(endpoint)) {
        Err(_) if !endpoint.is_configured() && endpoint.is_probed => format!("not running at {url}"),
        outcome => {
            let status = outcome.map_or_else(
                |error| format!("FAILS: {}", text::truncate_line(&error.message, 300)),
                |()| "answers".into(),
            );
            let origin = source.as_ref().map_or("found running".into(), |source| format!("from {source}"));
            format!("{url} ({}, {}, {origin}): {status}", endpoint.protocol.name(), endpoint.credential.as_label())
        }
    }
}
