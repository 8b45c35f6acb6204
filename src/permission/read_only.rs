//! Classifies commands as read-only. The classification only determines whether to prompt; the sandbox enforces
//! read-only access.

use std::collections::BTreeSet;

use super::git::GitInvocation;
use super::shell::{Script, SimpleCommand, StdinSource, Word};

/// Programs that neither write a file nor execute a program, with any arguments.
#[rustfmt::skip]
const CONTENT_READERS: &[&str] = &[
    "cat", "cksum", "cmp", "column", "comm", "cut", "diff", "egrep", "expand", "fgrep", "fold", "grep", "head",
    "hexdump", "join", "md5sum", "nl", "od", "paste", "rev", "sha1sum", "sha256sum", "shasum", "strings", "tac", "tail",
    "wc",
];
/// Programs that write no file, execute no program and print no file content, with any arguments.
#[rustfmt::skip]
const METADATA_PROGRAMS: &[&str] = &[
    ":", "basename", "cd", "df", "dirname", "du", "echo", "false", "id", "ls", "nproc", "pwd", "readlink", "realpath",
    "seq", "sleep", "stat", "tr", "true", "type", "uname", "which", "whoami",
];
/// The read-only commands that the shell executes itself.
const SHELL_BUILTINS: [&str; 11] =
    [":", "[", "cd", "command", "echo", "false", "printf", "pwd", "test", "true", "type"];
/// Programs that are read-only unless given one of the listed options.
const UNSAFE_OPTIONS: [(&str, &[&str]); 10] = [
    ("[", &["-v", "-R"]),
    ("fd", &["-x", "-X", "--exec", "--exec-batch"]),
    ("file", &["-C", "--compile"]),
    ("find", &["-exec", "-execdir", "-ok", "-okdir", "-delete", "-fls", "-fprint", "-fprint0", "-fprintf"]),
    ("git", &["-O", "--output", "--ext-diff", "--open-files-in-pager"]),
    ("printf", &["-v"]),
    ("rg", &["--pre", "--hostname-bin"]),
    ("sort", &["-o", "--output", "--compress-program", "-T", "--temporary-directory"]),
    ("test", &["-v", "-R"]),
    ("tree", &["-o", "-R"]),
];
/// Programs that are read-only when their only argument is a version flag.
#[rustfmt::skip]
const VERSIONED_PROGRAMS: &[&str] = &[
    "bash", "bun", "cargo", "clang", "cmake", "deno", "gcc", "go", "java", "make", "node", "npm", "php", "pip", "python",
    "python3", "ruby", "rustc", "uv",
];

/// Environment variables that affect verbosity or the build target, but not which code runs.
#[rustfmt::skip]
const SAFE_VARIABLES: &[&str] = &[
    "APP_ENV", "CARGO_INCREMENTAL", "CARGO_TERM_COLOR", "CGO_ENABLED", "CI", "CLICOLOR", "COLUMNS", "DEBUG",
    "FORCE_COLOR", "GOARCH", "GOMAXPROCS", "GOOS", "LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LOG_LEVEL",
    "MIX_ENV", "NODE_ENV", "NODE_NO_WARNINGS", "NO_COLOR", "PORT", "PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED",
    "PYTHONUNBUFFERED", "PYTHONUTF8", "RACK_ENV", "RAILS_ENV", "RUST_BACKTRACE", "RUST_LOG", "RUST_TEST_THREADS", "TERM",
    "TZ", "VERBOSE",
];

/// The confidence that a command is read-only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ReadOnly {
    No,
    /// Some arguments are unknown or contain a script, so the command requires the read-only sandbox.
    Probably,
    /// The command is read-only in any sandbox, so it may be combined with a command that a rule allows.
    Definitely,
}

pub(super) fn classify_command(command: &SimpleCommand) -> ReadOnly {
    // Bash opens a network connection for `/dev/tcp/HOST/PORT`.
    let has_unsafe_input = match &command.input {
        StdinSource::File(file) => file.to_path().is_none_or(|path| path.starts_with("/dev/") && path != "/dev/null"),
        _ => false,
    };
    if command.writes_file || has_unsafe_input {
        return ReadOnly::No;
    }
    let is_safe = |(name, value): &(String, Word)| is_safe_assignment(name, value);
    if command.assignments.iter().all(is_safe) {
        return classify_words(&command.words);
    }
    // Lowercase names are local shell variables, such as a loop variable.
    let is_local_variable = command.assignments.iter().all(|(name, _)| !name.contains(char::is_uppercase));
    if is_local_variable && command.words.is_empty() { ReadOnly::Probably } else { ReadOnly::No }
}

/// Returns the external programs that `line` runs only as read-only commands. They need no allow rule, so the sandbox
/// must confine them even if the rest of `line` may write.
pub fn list_read_only_programs(line: &str) -> BTreeSet<String> {
    let script = Script::parse(line);
    if !script.is_fully_analyzed() {
        return BTreeSet::new();
    }
    let (read_only, others): (Vec<_>, Vec<_>) =
        script.commands.iter().partition(|command| classify_command(command) == ReadOnly::Definitely);
    let excluded: BTreeSet<_> = others.into_iter().map(SimpleCommand::get_program).chain(SHELL_BUILTINS).collect();
    let programs = read_only.into_iter().map(SimpleCommand::get_program);
    programs.filter(|program| !program.is_empty() && !excluded.contains(program)).map(String::from).collect()
}

pub(super) fn is_safe_assignment(name: &str, value: &Word) -> bool {
    SAFE_VARIABLES.contains(&name) && !value.has_expansion()
}

/// Returns whether the output of `command` may include the content of its file operands.
pub(super) fn may_print_file_content(command: &SimpleCommand) -> bool {
    let prints_only_metadata = match command.get_program() {
        "git" => ["check-ignore", "ls-files", "status"]
            .contains(&GitInvocation::parse(command.get_arguments()).get_subcommand()),
        "[" | "test" | "find" | "fd" | "tree" | "printf" | "command" => true,
        other => METADATA_PROGRAMS.contains(&other),
    };
    !prints_only_metadata
}

fn classify_words(words: &[Word]) -> ReadOnly {
    let [program, arguments @ ..] = words else { return ReadOnly::Definitely };
    let program = program.text.as_str();
    if CONTENT_READERS.contains(&program) || METADATA_PROGRAMS.contains(&program) {
        return ReadOnly::Definitely;
    }
    let texts: Vec<&str> = arguments.iter().map(|word| word.text.as_str()).collect();
    let has_option = |options: &[&str]| texts.iter().any(|text| options.iter().any(|option| is_option(text, option)));
    // `-` is an operand. So is every word after `--` or, on BSD and with `POSIXLY_CORRECT`, after the first operand.
    let operands = || texts.iter().skip_while(|text| text.starts_with('-') && !matches!(**text, "-" | "--"));
    let unsafe_options = UNSAFE_OPTIONS.iter().find(|(name, _)| *name == program).map(|(_, options)| *options);
    let classification = match program {
        _ if unsafe_options.is_some_and(has_option) => ReadOnly::No,
        "git" => {
            let invocation = GitInvocation::parse(arguments);
            to_read_only_classification(!invocation.has_config_override && invocation.is_read_only())
        }
        // `%n` assigns to the variable that an argument names.
        "printf" if texts.iter().any(|text| has_count_conversion(text)) => ReadOnly::No,
        _ if unsafe_options.is_some() => ReadOnly::Definitely,
        "command" => to_read_only_classification(matches!(texts[..], ["-v" | "-V", ..])),
        "date" => to_read_only_classification(
            texts.iter().all(|text| text.starts_with('+') || ["-u", "-I", "-R"].contains(text)),
        ),
        "jq" => to_read_only_classification(
            !texts.iter().any(|text| text.contains("$ENV") || text.replace(".env", "").contains("env")),
        ),
        // A second operand is an output file.
        "uniq" | "xxd" => to_read_only_classification(operands().skip_while(|text| **text == "--").count() <= 1),
        "sed" if has_option(&["-i", "-I", "-f", "--in-place", "--file"]) => ReadOnly::No,
        "sed" if is_line_selection(&texts) => ReadOnly::Definitely,
        "sed" => ReadOnly::Probably,
        "awk" if has_option(&["-i", "-f"]) || texts.iter().any(|text| has_awk_side_effects(text)) => ReadOnly::No,
        "awk" => ReadOnly::Probably,
        "xargs" => {
            let command_index =
                arguments.iter().position(|word| !word.text.starts_with('-')).unwrap_or(arguments.len());
            let is_nested = texts.get(command_index) == Some(&"xargs");
            if is_nested { ReadOnly::No } else { classify_words(&arguments[command_index..]).min(ReadOnly::Probably) }
        }
        _ if VERSIONED_PROGRAMS.contains(&program) && matches!(texts[..], ["--version" | "-V" | "-version"]) => {
            ReadOnly::Probably
        }
        "go" if texts == ["version"] => ReadOnly::Probably,
        _ => ReadOnly::No,
    };
    // A non-literal word could expand to an unsafe option.
    if arguments.iter().all(Word::is_literal) { classification } else { classification.min(ReadOnly::Probably) }
}

fn to_read_only_classification(is_read_only: bool) -> ReadOnly {
    if is_read_only { ReadOnly::Definitely } else { ReadOnly::No }
}

/// Matches `argument` against `option`, allowing combined short options, abbreviated long options and `=value`.
fn is_option(argument: &str, option: &str) -> bool {
    if option.starts_with("--") {
        let name = argument.split('=').next().unwrap_or(argument);
        name.len() > 2 && name.starts_with("--") && option.starts_with(name)
    } else if option.len() == 2 {
        argument.starts_with('-') && !argument.starts_with("--") && argument.contains(&option[1..])
    } else {
        argument == option
    }
}

/// Returns whether sed `arguments` only select lines, as in `sed -n '10,20p' FILE`.
fn is_line_selection(arguments: &[&str]) -> bool {
    let (script, files) = match arguments {
        ["-n", script, files @ ..] | [script, files @ ..] => (script, files),
        [] => return false,
    };
    script.chars().all(|character| character.is_ascii_digit() || ",;$pqd ".contains(character))
        && !files.iter().any(|file| file.starts_with('-'))
}

fn has_count_conversion(format: &str) -> bool {
    let is_modifier = |character: char| character.is_ascii_digit() || "#'-+ .*hjlLtz".contains(character);
    format.split('%').skip(1).any(|conversion| conversion.trim_start_matches(is_modifier).starts_with('n'))
}

fn has_awk_side_effects(script: &str) -> bool {
    let without_spaces = script.replace(' ', "");
    ["system", "ENVIRON", "getline", ">\"", "|\""].iter().any(|marker| without_spaces.contains(marker))
}
