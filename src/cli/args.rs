//! Parses the command line against the command and flag tables. Performs no I/O.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use lexopt::{Arg, Parser, ValueExt};

use super::table::{COMMANDS, FLAGS, Flag, FlagValue, Subcommand};
use crate::agent::{Attempts, Options, Start, WorktreeSelection};
use crate::context::{Error, Level, Result, text};
use crate::provider::select::ModelSelection;
use crate::{NAME, jobs};

const MAX_ATTEMPTS: usize = 16;
const LEVEL_FLAGS: [(&str, Level); 4] =
    [("safe", Level::Safe), ("edits", Level::Edits), ("auto", Level::Auto), ("yolo", Level::Yolo)];

/// Subcommands of other agents, each with the equivalent here.
const FOREIGN_SUBCOMMANDS: [(&[&str], &str); 6] = [
    (&["update", "upgrade"], "to upgrade, install the new version as you installed this one"),
    (
        &["config", "settings"],
        "`hame help settings` describes the settings file, and `hame doctor` shows what is in effect",
    ),
    (&["resume", "continue"], "`hame --resume` picks a session, and `hame -c` continues the latest"),
    (&["exec", "run"], "`hame -p PROMPT` runs one turn"),
    (&["auth"], "`hame login` and `hame logout` manage credentials"),
    (&["version"], "`hame --version` prints the version"),
];

/// The parsed command line.
#[derive(Default)]
pub struct Args {
    pub command: Option<&'static Subcommand>,
    /// The words of the prompt, or the subcommand's arguments.
    pub positionals: Vec<String>,
    flags: Vec<(&'static str, Option<OsString>)>,
}

impl From<lexopt::Error> for Error {
    fn from(error: lexopt::Error) -> Error {
        Error::usage(format!("{error}; see `{NAME} --help`"))
    }
}

impl Args {
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Args> {
        let arguments: Vec<_> = arguments.collect();
        if let [word] = &arguments[..]
            && let Some(word) = word.to_str()
            && let Some((_, advice)) = FOREIGN_SUBCOMMANDS.iter().find(|(names, _)| names.contains(&word))
        {
            return Err(Error::usage(format!(
                "there is no command `{word}`; {advice}. To send the word as a prompt, run `{NAME} -- {word}`."
            )));
        }
        let mut arguments = arguments.into_iter().peekable();
        let command = arguments.peek().and_then(|first| COMMANDS.iter().find(|command| first == command.name));
        let mut parser = Parser::from_args(arguments.skip(usize::from(command.is_some())));
        let mut args = Args { command, ..Args::default() };
        let valid_flags: Vec<_> = FLAGS.iter().filter(|flag| flag.applies_to(command)).collect();
        while let Some(arg) = parser.next()? {
            let flag: &Flag = match arg {
                Arg::Value(positional) => {
                    args.positionals.push(positional.string()?);
                    continue;
                }
                Arg::Short(short) => find_short_flag(short, &valid_flags)?,
                Arg::Long(long) => find_long_flag(long, &valid_flags)?,
            };
            let mut value = match flag.value {
                FlagValue::Switch => None,
                FlagValue::Optional(_) => parser.values().ok().and_then(|mut values| values.next()),
                FlagValue::Required(_) | FlagValue::Directory => Some(parser.value()?),
            };
            // In `--worktree "fix the build"`, the text is the prompt, because a name has no spaces.
            if flag.long == "worktree"
                && let Some(prompt) =
                    value.take_if(|value| value.as_encoded_bytes().iter().any(u8::is_ascii_whitespace))
            {
                args.positionals.push(prompt.string()?);
            }
            args.flags.push((flag.long, value));
        }
        Ok(args)
    }

    pub fn has_flag(&self, long: &str) -> bool {
        self.flags.iter().any(|(name, _)| *name == long)
    }

    pub fn find_disallowed_flag(&self, allowed: &[&str]) -> Option<&str> {
        self.iter_flag_names().find(|name| !allowed.contains(name))
    }

    pub fn iter_flag_names(&self) -> impl Iterator<Item = &str> {
        self.flags.iter().map(|(name, _)| *name)
    }

    /// Formats the flags as arguments for another run.
    pub fn format_flags(&self) -> Vec<OsString> {
        let format_flag = |(name, value): &(&str, Option<OsString>)| {
            let mut flag = OsString::from(format!("--{name}"));
            flag.extend(value.iter().flat_map(|value| [OsStr::new("="), value]));
            flag
        };
        self.flags.iter().map(format_flag).collect()
    }

    fn iter_raw_values(&self, long: &str) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.flags.iter().filter(move |(name, _)| *name == long).filter_map(|(_, value)| value.as_deref())
    }

    pub fn get_flag_values(&self, long: &str) -> Vec<String> {
        self.iter_raw_values(long).map(|value| value.to_string_lossy().into_owned()).collect()
    }

    /// Parses the last value of the flag `long`.
    pub fn parse_flag_value<T: FromStr<Err: Display>>(&self, long: &str) -> Result<Option<T>> {
        let parse = |value: String| value.parse().map_err(|error| Error::usage(format!("--{long} {value}: {error}")));
        self.get_flag_values(long).pop().map(parse).transpose()
    }

    /// Returns the positional argument, if any. Fails if there is more than one positional argument.
    pub fn get_single_positional_argument(&self) -> Result<Option<&str>> {
        match self.positionals.as_slice() {
            [] | [_] => Ok(self.positionals.first().map(String::as_str)),
            _ => Err(self.build_usage_error()),
        }
    }

    pub fn build_usage_error(&self) -> Error {
        let (name, usage) = self.command.map_or(("", ""), |command| (command.name, command.usage));
        Error::usage(format!("usage: {NAME} {name} {usage}\nTo send those words as a prompt, put `--` before them."))
    }

    /// Returns the value paired with the flag that is set among the mutually exclusive `flags`. Fails if more than one
    /// flag is set.
    fn select_exclusive_flag<T: Copy>(&self, flags: &[(&str, T)]) -> Result<Option<T>> {
        match flags.iter().filter(|(long, _)| self.has_flag(long)).collect::<Vec<_>>()[..] {
            [(first, _), (second, _), ..] => {
                Err(Error::usage(format!("--{first} and --{second} are mutually exclusive; choose one")))
            }
            [(_, value)] => Ok(Some(*value)),
            [] => Ok(None),
        }
    }

    /// Returns the session to open, or `None` for `--resume` without an id, which opens the session picker.
    pub fn parse_session_start(&self) -> Result<Option<Start>> {
        // Reject `--continue` combined with `--resume`.
        self.select_exclusive_flag(&[("continue", ()), ("resume", ())])?;
        if self.has_flag("resume") {
            return Ok(self.parse_flag_value("resume")?.map(Start::Resume));
        }
        Ok(Some(if self.has_flag("continue") { Start::Continue } else { Start::New }))
    }

    /// Parses `--attempts`, with the models from each `--model`.
    fn parse_attempts(&self) -> Result<Option<Attempts>> {
        let Some(count) = self.parse_flag_value::<NonZeroUsize>("attempts")? else { return Ok(None) };
        let lists = self.get_flag_values("model");
        let models: Vec<_> = lists.iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
        if !self.has_flag("until") {
            Err(Error::usage("--attempts needs --until, whose command decides which attempts pass"))
        } else if count.get() > MAX_ATTEMPTS {
            Err(Error::usage(format!("--attempts {count} exceeds the limit of {MAX_ATTEMPTS}")))
        } else if models.len() > count.get() {
            Err(Error::usage(format!("--attempts {count} is less than the {} models of --model", models.len())))
        } else {
            Ok(Some(Attempts { count, models }))
        }
    }

    pub fn parse_options(&self) -> Result<Options> {
        let attempts = self.parse_attempts()?;
        let first_attempt_model = attempts.as_ref().and_then(|attempts| attempts.models.first().cloned());
        let worktree = self.parse_flag_value("worktree")?.map_or(WorktreeSelection::New, WorktreeSelection::Named);
        // Reject `--provider` combined with `--base-url`.
        self.select_exclusive_flag(&[("provider", ()), ("base-url", ())])?;
        let max_cost: Option<f64> = self.parse_flag_value("max-cost")?;
        if max_cost.is_some_and(|cost| !(cost > 0.0 && cost.is_finite())) {
            return Err(Error::usage("--max-cost takes an amount of dollars above 0, such as 0.50"));
        }
        let max_time = self.parse_flag_value::<String>("max-time")?.map(|time| jobs::parse_timeout(&time));
        let until: Option<String> = self.parse_flag_value("until")?;
        if until.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err(Error::usage("--until takes a command, such as 'cargo test'"));
        }
        // Reject `--until` combined with `--safe`, which runs no command.
        self.select_exclusive_flag(&[("until", ()), ("safe", ())])?;
        let split_names =
            |list: String| list.split([',', ' ']).filter(|name| !name.is_empty()).map(String::from).collect();
        Ok(Options {
            choice: ModelSelection {
                provider: self.parse_flag_value("provider")?,
                model: first_attempt_model.or(self.parse_flag_value("model")?),
                auth: self.parse_flag_value("auth")?,
                base_url: self.parse_flag_value("base-url")?,
                protocol: self.parse_flag_value("protocol")?,
            },
            effort: self.parse_flag_value("effort")?,
            cwd: self.iter_raw_values("cwd").next_back().map(PathBuf::from),
            add_dirs: self.iter_raw_values("add-dir").map(PathBuf::from).collect(),
            level: self.select_exclusive_flag(&LEVEL_FLAGS)?.unwrap_or_default(),
            allow: self.get_flag_values("allow"),
            deny: self.get_flag_values("deny"),
            no_sandbox: self.has_flag("no-sandbox"),
            trust: self.has_flag("trust"),
            no_save: self.has_flag("no-save"),
            system: if self.has_flag("system") { Some(self.get_flag_values("system").join("\n\n")) } else { None },
            only_tools: self.parse_flag_value("tools")?.map(split_names),
            max_turns: self.parse_flag_value::<std::num::NonZeroU32>("max-turns")?.map(u32::from),
            max_cost,
            max_time: max_time.transpose().map_err(|reason| Error::usage(format!("--max-time: {reason}")))?,
            until,
            attempts,
            worktree: self.has_flag("worktree").then_some(worktree),
            ..Options::default()
        })
    }

    /// Parses the options with `no_save` set, for a subcommand that starts no session and must not create a store.
    pub fn parse_no_save_options(&self) -> Result<Options> {
        Ok(Options { no_save: true, ..self.parse_options()? })
    }
}

fn find_short_flag(short: char, valid_flags: &[&'static Flag]) -> Result<&'static Flag> {
    valid_flags
        .iter()
        .copied()
        .find(|flag| flag.short == Some(short))
        .ok_or_else(|| build_unknown_flag_error(&format!("-{short}"), ""))
}

fn find_long_flag(long: &str, valid_flags: &[&'static Flag]) -> Result<&'static Flag> {
    if let Some(flag) = valid_flags.iter().find(|flag| flag.long == long) {
        return Ok(flag);
    }
    let suggestion = text::suggest_name(long, valid_flags.iter().map(|flag| flag.long));
    Err(build_unknown_flag_error(&format!("--{long}"), &suggestion.replacen('`', "`--", 1)))
}

fn build_unknown_flag_error(flag: &str, suggestion: &str) -> Error {
    Error::usage(format!(
        "there is no flag `{flag}`.{suggestion} See `{NAME} --help`; `--` goes before a prompt that starts with a dash."
    ))
}
