//! The command line: dispatches the arguments to a front end and maps its result to an exit code.

mod acp;
mod args;
mod completions;
mod demo;
mod doctor;
mod format;
mod help;
mod import;
mod io;
mod jobs;
mod live;
mod login;
mod mcp;
mod models;
mod run;
mod sessions;
mod skills;
mod table;
mod tool;
mod trust;
#[cfg(feature = "web")]
mod web;
mod worktree;

use std::process::ExitCode;

use args::Args;

use crate::context::{ErrorKind, Result};
use crate::{NAME, VERSION, os, ui};

/// Runs the `hame` program. The process must not have started a thread, because the REPL forks.
pub fn run_cli() -> ExitCode {
    let result = dispatch_command();
    log::debug!("exit: code={}", result.as_ref().map_or_else(|error| error.kind.exit_code(), |()| 0));
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.kind != ErrorKind::ClosedPipe {
        ui::print_notice(&error.message);
    }
    error.kind.exit_code().into()
}

fn dispatch_command() -> Result<()> {
    os::sqlite::disable_preallocation();
    crate::secrets::debug_log::install_logger()?;
    log::debug!("start: version={VERSION}");
    let args = Args::parse(std::env::args_os().skip(1))?;
    let role = if live::starts_live_session(&args) { Some(os::session_process::split_process()?) } else { None };
    os::signal::install_handlers()?;
    if let Some(role) = role {
        return live::run_live_session(&args, role);
    }
    match args.command {
        _ if args.has_flag("version") => ui::print_output(&format!("{NAME} {VERSION}\n")),
        Some(command) if args.has_flag("help") && (command.name != "tool" || args.positionals.is_empty()) => {
            ui::print_output(&help::format_command_help(command))
        }
        Some(command) => (command.run)(&args),
        None if args.has_flag("help") => ui::print_output(&help::format_help_overview()),
        None => run::run_default_command(&args),
    }
}
