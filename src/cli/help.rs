//! Generates `--help`, the manual pages and the roff man page.

use super::Args;
use super::format::format_columns;
use super::table::{COMMANDS, FLAGS, Flag, Subcommand};
use crate::context::{Error, Result, text};
use crate::{NAME, VERSION, ui};

macro_rules! pages {
    ($($topic:literal,)*) => { &[$(($topic, include_str!(concat!("../../man/", $topic, ".md")))),*] };
}

/// Pairs of topic name and Markdown text. Each page starts with a heading that summarizes the topic.
#[rustfmt::skip]
pub const PAGES: &[(&str, &str)] = pages![
    "guide",
    "repl",
    "scripting",
    "until",
    "worktrees",
    "providers",
    "permissions",
    "sandbox",
    "tools",
    "sessions",
    "detach",
    "undo",
    "settings",
    "extending",
    "migrating",
    "mcp",
    "jobs",
    "acp",
    "web",
    "performance",
    "architecture",
];

const EXIT_CODES: [(&str, &str); 8] = [
    ("0", "Done"),
    ("1", "Another failure"),
    ("2", "Wrong usage or settings"),
    ("3", "No or bad credentials"),
    ("4", "The provider or the network failed"),
    ("5", "A limit was reached, or the --until command did not pass"),
    ("6", "An action needed approval and nobody could give it"),
    ("130", "Interrupted"),
];

fn format_flag_rows<'a>(flags: impl Iterator<Item = &'a Flag>) -> String {
    format_columns("  ", flags.map(|flag| [flag.format_usage(), flag.format_description()]))
}

fn iter_command_flags(command: &Subcommand) -> impl Iterator<Item = &'static Flag> {
    FLAGS.iter().filter(|flag| flag.subcommands.contains(&command.name))
}

/// Returns the name and heading of each manual page.
fn list_help_topics() -> Vec<[String; 2]> {
    let extract_heading = |page: &str| page.lines().next().unwrap_or_default().trim_start_matches("# ").to_owned();
    PAGES.iter().map(|(topic, page)| [topic.to_string(), extract_heading(page)]).collect()
}

pub fn format_help_overview() -> String {
    format!(
        "{NAME} {VERSION}: a coding agent for the terminal\n\n\
         Usage:\n  {NAME} [FLAGS] [PROMPT]     Start the REPL; PROMPT is its first turn\n  \
         {NAME} -p [FLAGS] [PROMPT]  Run one turn and exit\n  {NAME} COMMAND [--help]\n\n\
         Commands:\n{}\nFlags:\n{}\nPages of the manual (`{NAME} help TOPIC`):\n{}",
        format_columns("  ", COMMANDS.iter().map(|command| [command.name.into(), command.description.into()])),
        format_flag_rows(FLAGS.iter().filter(|flag| flag.subcommands.is_empty())),
        format_columns("  ", list_help_topics()),
    )
}

pub fn format_command_help(command: &Subcommand) -> String {
    let usage = format!("{NAME} {} {}", command.name, command.usage);
    let mut text = format!("Usage: {}\n\n{}.\n", usage.trim_end(), command.description);
    let flags = format_flag_rows(iter_command_flags(command));
    if !flags.is_empty() {
        text += &format!("\n{flags}");
    }
    text
}

pub fn run_help_command(args: &Args) -> Result<()> {
    let text = match args.get_single_positional_argument()? {
        Some(topic) => format_topic_help(topic)?,
        None if args.has_flag("roff") => generate_man_page(),
        None => format_help_overview(),
    };
    ui::print_output(&text)
}

/// Returns the manual page `topic`, falling back to the help text of the subcommand named `topic`.
fn format_topic_help(topic: &str) -> Result<String> {
    if let Some((_, page)) = PAGES.iter().find(|(name, _)| name.eq_ignore_ascii_case(topic)) {
        return Ok(page.to_string());
    }
    if let Some(command) = COMMANDS.iter().find(|command| command.name == topic) {
        return Ok(format_command_help(command));
    }
    let suggestion = text::suggest_name(topic, PAGES.iter().map(|(name, _)| *name));
    Err(Error::usage(format!("there is no page `{topic}`.{suggestion} `{NAME} help` lists them.")))
}

fn generate_man_page() -> String {
    let mut page = format!(
        ".TH {} 1 \"\" \"{NAME} {VERSION}\"\n.SH NAME\n{NAME} \\- a coding agent for the terminal\n\
         .SH SYNOPSIS\n.B {NAME}\n[FLAGS] [PROMPT]\n.br\n.B {NAME}\nCOMMAND\n\
         .SH DESCRIPTION\nGives a task to a model, which reads files, edits them and runs commands, subject to permissions.\n\
         A command counts only as the first argument, and \\fB\\-\\-\\fR makes what follows a prompt.\n",
        NAME.to_uppercase(),
    );
    page += ".SH FLAGS\n";
    page += &format_roff_flags(FLAGS.iter().filter(|flag| flag.subcommands.is_empty()));
    page += ".SH COMMANDS\n";
    for command in COMMANDS {
        page += &format_roff_item(&format!("{} {}", command.name, command.usage), command.description);
        let flags = format_roff_flags(iter_command_flags(command));
        if !flags.is_empty() {
            page += &format!(".RS\n{flags}.RE\n");
        }
    }
    page += ".SH EXIT STATUS\n";
    for (code, description) in EXIT_CODES {
        page += &format_roff_item(code, description);
    }
    page += ".SH SEE ALSO\n";
    for [topic, description] in list_help_topics() {
        page += &format_roff_item(&format!("{NAME} help {topic}"), &description);
    }
    page
}

fn format_roff_flags<'a>(flags: impl Iterator<Item = &'a Flag>) -> String {
    flags.map(|flag| format_roff_item(&flag.format_usage(), &flag.format_description())).collect()
}

fn format_roff_item(term: &str, description: &str) -> String {
    let escape = |text: &str| text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq");
    format!(".TP\n\\fB{}\\fR\n{}.\n", escape(term.trim_end()), escape(description))
}
