//! Completion scripts for bash, zsh and fish.

use super::table::{COMMANDS, FLAGS, Flag, FlagValue, Subcommand};
use super::{Args, help};
use crate::context::Result;
use crate::{NAME, ui};

pub fn run_completions_command(args: &Args) -> Result<()> {
    ui::print_output(&match args.get_single_positional_argument()? {
        Some("bash") => generate_bash_script(),
        Some("zsh") => generate_zsh_script(),
        Some("fish") => generate_fish_script(),
        _ => return Err(args.build_usage_error()),
    })
}

/// Returns the space-separated completions for the first argument of `command`.
fn list_argument_completions(command: &Subcommand) -> String {
    let mut words = command.completions.to_vec();
    if command.name == "help" {
        words.extend(help::PAGES.iter().map(|(topic, _)| topic));
    }
    words.join(" ")
}

/// Returns the flags specific to `command`, or the global flags if `command` is `None`.
fn iter_flags(command: Option<&Subcommand>) -> impl Iterator<Item = &'static Flag> {
    FLAGS.iter().filter(move |flag| match command {
        Some(command) => flag.subcommands.contains(&command.name),
        None => flag.subcommands.is_empty(),
    })
}

/// Removes shell completion metacharacters from `description`.
fn sanitize_description(description: &str) -> String {
    description.replace(['\'', '[', ']'], "").replace(':', " ")
}

fn generate_bash_script() -> String {
    let join_long_flags =
        |command| iter_flags(command).map(|flag| format!("--{}", flag.long)).collect::<Vec<_>>().join(" ");
    let names: Vec<_> = COMMANDS.iter().map(|command| command.name).collect();
    let mut script = format!("_{NAME}() {{\n");
    script += &format!("  local word=${{COMP_WORDS[COMP_CWORD]}} words='{}'\n", join_long_flags(None));
    script += &format!("  ((COMP_CWORD == 1)) && words+=' {}'\n", names.join(" "));
    script += "  ((COMP_CWORD > 1)) && case ${COMP_WORDS[1]} in\n";
    for command in COMMANDS {
        script += &format!(
            "    {}) words+=' {} {}' ;;\n",
            command.name,
            join_long_flags(Some(command)),
            list_argument_completions(command)
        );
    }
    script += "  esac\n  case ${COMP_WORDS[COMP_CWORD - 1]} in\n";
    for flag in FLAGS {
        let action = match flag.value {
            FlagValue::Switch => continue,
            FlagValue::Directory => r#"mapfile -t COMPREPLY < <(compgen -d -- "$word"); return"#.into(),
            _ => format!("words='{}'", flag.choices.join(" ")),
        };
        script += &format!("    --{}) {action} ;;\n", flag.long);
    }
    script += "  esac\n  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\n";
    script + &format!("complete -o default -F _{NAME} {NAME}\n")
}

fn generate_zsh_script() -> String {
    let mut script = format!("#compdef {NAME}\nlocal -a specs\nspecs=(\n");
    for flag in iter_flags(None) {
        script += &format!(" {}\n", format_zsh_specs(flag));
    }
    script += "  '1:command:((";
    for command in COMMANDS {
        script += &format!("{}\\:\"{}\" ", command.name, sanitize_description(command.description));
    }
    script += "))' '*:file:_files'\n)\ncase $words[2] in\n";
    for command in COMMANDS {
        let flags: String = iter_flags(Some(command)).map(format_zsh_specs).collect();
        script +=
            &format!("  {}) specs+=({flags} '2:word:({})') ;;\n", command.name, list_argument_completions(command));
    }
    script + "esac\n_arguments -S $specs\n"
}

/// Formats one `_arguments` spec for each name of `flag`, each preceded by a space.
fn format_zsh_specs(flag: &Flag) -> String {
    let value = match (flag.value, flag.choices) {
        (FlagValue::Switch, _) => String::new(),
        (FlagValue::Directory, _) => ":DIR:_files -/".into(),
        (FlagValue::Optional(name), _) => format!("::{}: ", sanitize_description(name)),
        (FlagValue::Required(name), []) => format!(":{}: ", sanitize_description(name)),
        (FlagValue::Required(name), choices) => format!(":{name}:({})", choices.join(" ")),
    };
    let description = sanitize_description(flag.description);
    let short = flag.short.map(|short| format!(" '-{short}[{description}]{value}'")).unwrap_or_default();
    format!("{short} '*--{}[{description}]{value}'", flag.long)
}

fn generate_fish_script() -> String {
    let mut script = String::new();
    for command in COMMANDS {
        let name = command.name;
        let words = list_argument_completions(command);
        script += &format!(
            "complete -c {NAME} -n __fish_is_first_arg -f -a {name} -d '{}'\n",
            sanitize_description(command.description)
        );
        script += &format!("complete -c {NAME} -n '__fish_seen_subcommand_from {name}' -f -a '{words}'\n");
    }
    for flag in FLAGS {
        script += &format!("complete -c {NAME}");
        if !flag.subcommands.is_empty() {
            script += &format!(" -n '__fish_seen_subcommand_from {}'", flag.subcommands.join(" "));
        }
        if let Some(short) = flag.short {
            script += &format!(" -s {short}");
        }
        script += &format!(" -l {}", flag.long);
        match flag.value {
            FlagValue::Switch => {}
            FlagValue::Directory => script += " -x -a '(__fish_complete_directories)'",
            _ => script += &format!(" -x -a '{}'", flag.choices.join(" ")),
        }
        script += &format!(" -d '{}'\n", sanitize_description(flag.description));
    }
    script
}
