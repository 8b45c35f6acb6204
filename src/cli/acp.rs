//! `hame acp`: serves the Agent Client Protocol on stdin and stdout.

use super::{Args, login};
use crate::agent::{FlagRole, Options};
use crate::context::Result;
use crate::os::stdio;
use crate::{NAME, serve, ui};

pub fn run_acp_command(args: &Args) -> Result<()> {
    // An ACP client can only append arguments to the configured command, so sign-in is exposed as a flag.
    if args.has_flag("login") {
        return login::run_login_command(args);
    }
    if !args.positionals.is_empty() {
        return Err(args.build_usage_error());
    }
    let options = Options { flag_role: FlagRole::Defaults, is_interactive: true, ..args.parse_options()? };
    if stdio::is_terminal(stdio::stdin()) {
        ui::print_notice(&format!("waiting for an editor's messages on standard input; see `{NAME} help acp`"));
    }
    serve::acp::serve_client(options)
}
