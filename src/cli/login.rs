//! `hame login` and `hame logout`: store and remove credentials.

use super::Args;
use crate::agent::{SessionHandle, Setup};
use crate::context::Result;
use crate::ui;

pub fn run_login_command(args: &Args) -> Result<()> {
    let setup = Setup::load(args.parse_no_save_options()?)?;
    let name = args.get_single_positional_argument()?.or(setup.options.choice.provider.as_deref());
    // The ignored project settings may define the requested server or provider.
    if let Some(notice) = setup.format_untrusted_notice() {
        ui::print_notice(&notice);
    }
    ui::login::log_in(&SessionHandle::from_setup(&setup)?, name)?;
    Ok(())
}

pub fn run_logout_command(args: &Args) -> Result<()> {
    let setup = Setup::load(args.parse_no_save_options()?)?;
    let name = args.get_single_positional_argument()?.or(setup.options.choice.provider.as_deref());
    ui::login::log_out(&setup.directories, name)
}
