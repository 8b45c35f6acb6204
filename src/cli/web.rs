//! `hame web`: serves the web front end on the loopback interface.

use super::{Args, demo};
use crate::agent::{FlagRole, Options, Setup, Start};
use crate::context::{ErrorKind, Result};
use crate::os::Mutex;
use crate::serve::web::{DemoConfig, SessionManager, WebServer};
use crate::ui;

pub fn run_web_command(args: &Args) -> Result<()> {
    if !args.positionals.is_empty() {
        return Err(args.build_usage_error());
    }
    let port = args.parse_flag_value("port")?.unwrap_or(0);
    let sessions = if args.has_flag("demo") {
        create_demo_sessions()?
    } else {
        let options = Options { flag_role: FlagRole::Defaults, is_interactive: true, ..args.parse_options()? };
        SessionManager::new(Setup::load(options)?, None)
    };
    let fragment = match args.parse_session_start()? {
        // `--resume` without an id opens the session list in the web front end.
        None | Some(Start::New) => String::new(),
        Some(start) => format!("#{}", sessions.resume_session(start)?),
    };
    let server = WebServer::bind_port(port, sessions)?;
    ui::print_output(&format!("{}{fragment}\n", server.format_url()?))?;
    ui::print_notice(
        "open that address, and keep it to yourself: whoever has it can run commands as you. Ctrl-C stops.",
    );
    match server.serve_connections() {
        // An interrupt is the expected shutdown signal for the server, so return success.
        Err(error) if error.kind == ErrorKind::Interrupted => Ok(()),
        outcome => outcome,
    }
}

/// Creates a `SessionManager` that gives each session a separate demo project and script, because a run modifies the
/// project and consumes the script.
fn create_demo_sessions() -> Result<SessionManager> {
    let (directory, options) = demo::create_demo_project()?;
    let shared_directories = options.directories.clone();
    // The directories are removed when the server stops.
    let temporary_directories = Mutex::new(vec![directory]);
    let new_setup = move || {
        let (directory, options) = demo::create_demo_project()?;
        temporary_directories.lock().push(directory);
        Setup::load(Options { directories: shared_directories.clone(), ..options })
    };
    Ok(SessionManager::new(
        Setup::load(options)?,
        Some(DemoConfig { prompt: demo::PROMPT, new_setup: Box::new(new_setup) }),
    ))
}
