//! Collects every command that a command line might run, for matching against deny rules. Unwraps `sudo`, `xargs`, `sh
//! -c`, `eval` and similar wrappers, and sets `has_unknown` where static analysis fails.

use super::shell::{Script, StdinSource, UNKNOWN, Word, get_program_name, join_words};

/// Programs that run the command in their arguments.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "!", "builtin", "bunx", "busybox", "caffeinate", "chronic", "command", "doas", "env", "exec", "ionice", "ltrace",
    "nice", "nohup", "npx", "parallel", "setsid", "stdbuf", "strace", "sudo", "time", "timeout", "unbuffer", "unshare",
    "uvx", "watch", "xargs", "xvfb-run",
];
/// Wrappers that take one operand before the command: `flock FILE COMMAND`.
const WRAPPERS_WITH_OPERAND: [&str; 6] = ["chroot", "flock", "ssh", "su", "taskset", "script"];
/// Wrappers that take the command after `run` or `exec`: `uv run COMMAND`.
const WRAPPERS_WITH_SUBCOMMAND: [&str; 10] =
    ["bundle", "conda", "mise", "npm", "pdm", "pipenv", "pnpm", "poetry", "uv", "yarn"];
/// Wrappers that may pass an argument to a shell.
const SHELL_INVOKING_WRAPPERS: [&str; 7] = ["env", "flock", "parallel", "script", "ssh", "su", "watch"];
const SHELLS: [&str; 7] = ["sh", "bash", "zsh", "dash", "ksh", "ash", "fish"];
/// Variables whose value a shell executes.
const EXECUTED_VARIABLES: [&str; 3] = ["BASH_ENV", "PROMPT_COMMAND", "PS4"];

/// The maximum nesting depth of wrappers and inner command lines.
const MAX_DEPTH: usize = 8;
const MAX_LEADING_OPTIONS: usize = 32;
/// The maximum total number of bytes to process. Without the limit, the run time is at least quadratic in the line
/// length.
const MAX_TOTAL_BYTES: usize = 8 << 20;

/// One command that might run.
#[derive(Debug)]
pub struct CandidateCommand {
    /// The command's words, joined by spaces.
    pub text: String,
    /// The text before the first expansion or wildcard; `None` if the command is fully literal.
    pub literal_prefix: Option<String>,
}

/// All commands that a command line might run.
#[derive(Debug, Default)]
pub struct CandidateCommands {
    pub commands: Vec<CandidateCommand>,
    /// Whether the command line may also run commands that static analysis cannot determine.
    pub has_unknown: bool,
    total_bytes: usize,
}

impl CandidateCommands {
    pub fn from_script(script: &Script) -> CandidateCommands {
        let mut candidates = CandidateCommands::default();
        candidates.add_script(script, 0);
        candidates
    }

    fn add_script(&mut self, script: &Script, depth: usize) {
        self.has_unknown |= script.is_incomplete;
        for command in &script.commands {
            self.has_unknown |= command.assignments.iter().any(|(name, _)| EXECUTED_VARIABLES.contains(&name.as_str()));
            self.add_command(&command.words, &command.input, depth);
        }
    }

    /// Adds the commands of `line`, a word that a shell parses as a command line.
    fn add_line(&mut self, line: &Word, depth: usize) {
        self.has_unknown |= !line.is_literal();
        if self.consume_budget(line.text.len(), depth) {
            self.add_script(&Script::parse(&line.text.replace(UNKNOWN, "$unknown")), depth + 1);
        }
    }

    fn consume_budget(&mut self, bytes: usize, depth: usize) -> bool {
        self.total_bytes += bytes + 100;
        let is_within_budget = depth < MAX_DEPTH && self.total_bytes < MAX_TOTAL_BYTES;
        self.has_unknown |= !is_within_budget;
        is_within_budget
    }

    fn add_command(&mut self, words: &[Word], input: &StdinSource, depth: usize) {
        let [program, arguments @ ..] = words else { return };
        let name = get_program_name(&program.text);
        if name.contains(UNKNOWN) || program.has_wildcard() || (program.may_split && program.to_path().is_none()) {
            self.has_unknown = true;
            return;
        }
        for start in find_argument_starts(name, arguments) {
            if !self.consume_budget(words.iter().map(|word| word.text.len() + 1).sum(), depth) {
                return;
            }
            self.add_candidate(name, &arguments[start..]);
            if program.text != name && program.is_literal() {
                self.add_candidate(&program.text, &arguments[start..]);
            }
        }
        self.has_unknown |=
            arguments.len() > MAX_LEADING_OPTIONS && count_leading_options(arguments) >= MAX_LEADING_OPTIONS;
        self.add_wrapped_commands(name, arguments, input, depth);
    }

    fn add_candidate(&mut self, program: &str, arguments: &[Word]) {
        let with_program = |rest: &[Word]| match rest {
            [] => program.to_owned(),
            _ => format!("{program} {}", join_words(rest)),
        };
        let first_unknown = arguments.iter().position(|word| !word.is_literal());
        let literal_prefix = first_unknown
            .map(|index| format!("{} {}", with_program(&arguments[..index]), arguments[index].get_literal_prefix()));
        self.commands.push(CandidateCommand { text: with_program(arguments), literal_prefix });
    }

    /// Adds the commands that the program `name` executes.
    fn add_wrapped_commands(&mut self, name: &str, arguments: &[Word], input: &StdinSource, depth: usize) {
        let has_argument = |expected: &str| arguments.iter().any(|word| word.text == expected);
        let first = arguments.first().map_or("", |word| word.text.as_str());
        match name {
            "eval" => {
                self.has_unknown |= arguments.iter().any(Word::has_wildcard);
                self.add_line(&Word::from_literal(&join_words(&arguments[usize::from(first == "--")..])), depth);
            }
            "trap" => {
                if let Some(action) = arguments.iter().find(|word| word.text != "--") {
                    self.add_line(action, depth);
                }
            }
            // These builtins rebind a command name or run a callback.
            "alias" | "enable" => self.has_unknown |= !arguments.is_empty(),
            "hash" => self.has_unknown |= has_argument("-p"),
            "mapfile" | "readarray" | "compgen" => self.has_unknown |= has_argument("-C"),
            "git" => {
                self.has_unknown |= has_argument("-c") && arguments.iter().any(|word| word.text.starts_with("alias."))
            }
            "command" if first == "-v" || first == "-V" => {}
            "source" | "." => self.add_script_file(arguments.first(), input, depth),
            "find" | "fd" => self.add_find_exec_commands(arguments, depth),
            "xargs" | "parallel" => {
                self.add_command_after_options(name, &expand_xargs_arguments(arguments), 0, input, depth)
            }
            _ if SHELLS.contains(&name) => self.add_shell_commands(arguments, input, depth),
            _ if WRAPPERS.contains(&name) => self.add_command_after_options(name, arguments, 0, input, depth),
            _ if WRAPPERS_WITH_OPERAND.contains(&name) => {
                self.add_command_after_options(name, arguments, 1, input, depth)
            }
            _ if WRAPPERS_WITH_SUBCOMMAND.contains(&name) && (has_argument("run") || has_argument("exec")) => {
                self.add_command_after_options(name, arguments, 1, input, depth);
            }
            _ => {}
        }
    }

    /// Adds the command after a wrapper's options. Any option may take a value, so the word after an option is treated
    /// both as a value and as a program.
    fn add_command_after_options(
        &mut self,
        name: &str,
        words: &[Word],
        mut operand_count: usize,
        input: &StdinSource,
        depth: usize,
    ) {
        let mut follows_option = false;
        for (index, word) in words.iter().enumerate() {
            let prefix = word.get_literal_prefix();
            self.has_unknown |= word.may_split && word.to_path().is_none();
            if prefix.starts_with('-') {
                // An option that contains a space may embed a command line, as in `env -S'a b'`.
                self.has_unknown |= SHELL_INVOKING_WRAPPERS.contains(&name) && word.text.contains(' ');
                follows_option = true;
                continue;
            }
            let is_assignment = prefix.split_once('=').is_some_and(|(variable, _)| !variable.contains(' '));
            let is_number = prefix.starts_with(|first: char| first.is_ascii_digit());
            if operand_count > 0 && !follows_option {
                operand_count -= 1;
            } else if !is_assignment {
                self.add_command(&words[index..], input, depth + 1);
                if SHELL_INVOKING_WRAPPERS.contains(&name) && word.text.contains([' ', ';', '\n']) {
                    self.add_line(&Word::from_literal(&join_words(&words[index..])), depth);
                }
                if !follows_option && !is_number {
                    return;
                }
            }
            follows_option = false;
        }
    }

    fn add_find_exec_commands(&mut self, arguments: &[Word], depth: usize) {
        let words = replace_placeholder(arguments, "{}");
        for (index, word) in words.iter().enumerate() {
            if ["-exec", "-execdir", "-ok", "-okdir", "--exec", "-x", "-X"].contains(&word.text.as_str()) {
                let rest = &words[index + 1..];
                let end = rest.iter().position(|word| word.text == ";" || word.text == "+").unwrap_or(rest.len());
                self.add_command(&rest[..end], &StdinSource::Inherited, depth + 1);
            }
        }
    }

    fn add_shell_commands(&mut self, arguments: &[Word], input: &StdinSource, depth: usize) {
        let (mut has_command_option, mut reads_stdin) = (false, false);
        let mut rest = arguments.iter();
        let operand = loop {
            let Some(word) = rest.next() else { break None };
            let Some(letters) = word.text.strip_prefix(['-', '+']) else { break Some(word) };
            self.has_unknown |= !word.is_literal();
            if letters == "-version" || letters == "-help" {
                return;
            }
            let is_long = letters.starts_with('-');
            has_command_option |= !is_long && letters.contains('c');
            reads_stdin |= !is_long && letters.contains('s');
            if (!is_long && letters.contains(['o', 'O'])) || letters == "-rcfile" || letters == "-init-file" {
                rest.next();
            }
        };
        match operand {
            Some(line) if has_command_option => self.add_line(line, depth),
            _ if reads_stdin => self.add_script_file(None, input, depth),
            _ => self.add_script_file(operand, input, depth),
        }
    }

    /// Deny rules do not apply to the content of a script file, but do apply to commands read from a pipe or
    /// descriptor.
    fn add_script_file(&mut self, file: Option<&Word>, input: &StdinSource, depth: usize) {
        let is_file =
            |word: &Word| word.to_path().is_some_and(|path| !path.starts_with("/dev/") && !path.starts_with("/proc/"));
        match (file, input) {
            (Some(file), _) | (None, StdinSource::File(file)) if is_file(file) => {}
            (None, StdinSource::Text(text)) => self.add_line(text, depth),
            _ => self.has_unknown = true,
        }
    }
}

/// Returns the indexes at which the non-option arguments may start: 0, or after leading options as in `git -C DIR
/// push`.
fn find_argument_starts(name: &str, arguments: &[Word]) -> Vec<usize> {
    let mut starts = vec![0];
    for index in 1..=count_leading_options(arguments).min(arguments.len().saturating_sub(1)) {
        let is_value = name == "git" && ["-C", "-c"].contains(&arguments[index - 1].text.as_str());
        if !is_option(&arguments[index]) && (!is_value || arguments[index].may_split) {
            starts.push(index);
        }
    }
    starts
}

/// Counts the leading `arguments` that are options or possible option values.
fn count_leading_options(arguments: &[Word]) -> usize {
    let is_option_or_value =
        |index: &usize| is_option(&arguments[*index]) || (*index > 0 && is_option(&arguments[index - 1]));
    (0..arguments.len().min(MAX_LEADING_OPTIONS)).take_while(is_option_or_value).count()
}

fn is_option(word: &Word) -> bool {
    word.text.starts_with(['-', '+'])
}

/// Returns the `arguments` of `xargs` with an unknown word, which represents the input, at each placeholder and at the
/// end.
fn expand_xargs_arguments(arguments: &[Word]) -> Vec<Word> {
    for (index, word) in arguments.iter().enumerate().take(MAX_LEADING_OPTIONS) {
        let (placeholder, next) = match word.text.strip_prefix("-I") {
            Some("") => (arguments.get(index + 1).map_or("", |word| word.text.as_str()), index + 2),
            Some(attached) => (attached, index + 1),
            None => continue,
        };
        if !placeholder.is_empty() {
            return [
                &arguments[..index],
                &replace_placeholder(&arguments[next..], placeholder),
                &[Word::new_unknown()],
            ]
            .concat();
        }
    }
    let mut words = replace_placeholder(arguments, "{}");
    // Without a command, xargs runs `echo`.
    if words.iter().any(|word| !is_option(word)) {
        words.push(Word::new_unknown());
    }
    words
}

fn replace_placeholder(words: &[Word], placeholder: &str) -> Vec<Word> {
    let mut replaced = words.to_vec();
    for word in replaced.iter_mut().filter(|word| word.text.contains(placeholder)) {
        *word = match word.is_literal() {
            true => Word::from_literal(&word.text.replace(placeholder, &UNKNOWN.to_string())),
            false => Word::new_unknown(),
        };
    }
    replaced
}
