//! `hame skills`: lists the skills, or prints one.

use super::Args;
use super::format::format_columns;
use crate::agent::{SessionHandle, Setup};
use crate::context::{Error, Result, text};
use crate::{NAME, ui};

pub fn run_skills_command(args: &Args) -> Result<()> {
    let handle = SessionHandle::from_setup(&Setup::load(args.parse_no_save_options()?)?)?;
    let skills = handle.get_skill_registry();
    for problem in &skills.warnings {
        ui::print_notice(problem);
    }
    let Some(name) = args.get_single_positional_argument()? else {
        let rows = skills.iter().map(|skill| [skill.name.clone(), text::truncate_line(&skill.description, 100)]);
        return ui::print_output(&format_columns("", rows));
    };
    let skill = skills.get(name).ok_or_else(|| {
        let suggestion = text::suggest_name(name, skills.iter().map(|skill| skill.name.as_str()));
        Error::usage(format!("there is no skill `{name}`.{suggestion} `{NAME} skills` lists them."))
    })?;
    ui::print_output(&format!("{}\n", skill.body))
}
