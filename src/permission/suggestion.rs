//! The command text that `allow` rules are matched against, and the rule to suggest for a command.

use super::git::GitInvocation;
use super::read_only::is_safe_assignment;
use super::rule::escape_pattern;
use super::shell::{SimpleCommand, Word, get_program_name, join_words};

/// Programs whose subcommand determines their action, so a rule can end after it: `cargo test*`.
#[rustfmt::skip]
const SUBCOMMAND_PROGRAMS: &[&str] = &[
    "bun", "bundle", "cabal", "cargo", "composer", "dart", "deno", "dotnet", "flutter", "git", "go", "gradle", "gradlew",
    "just", "make", "mix", "mvn", "mvnw", "npm", "pdm", "pip", "pnpm", "poetry", "rails", "rake", "sbt", "stack",
    "swift", "task", "uv", "yarn", "zig",
];
/// Test runners, linters and build tools, whose arguments only select targets: `pytest*`.
#[rustfmt::skip]
const PROJECT_TOOLS: &[&str] = &[
    "biome", "black", "cmake", "ctest", "eslint", "flake8", "gofmt", "golangci-lint", "isort", "jest", "mocha", "mypy",
    "ninja", "nox", "phpunit", "playwright", "prettier", "pylint", "pyright", "pytest", "rspec", "rubocop", "ruff",
    "rustfmt", "shellcheck", "tox", "tsc", "vite", "vitest",
];
/// Programs that run the script in their first argument: `python manage.py*`.
const INTERPRETERS: [&str; 10] = ["bash", "sh", "node", "perl", "php", "python", "python3", "ruby", "tsx", "zsh"];
/// Programs that download and run the package in their first argument.
const PACKAGE_EXECUTORS: [&str; 3] = ["npx", "bunx", "uvx"];
/// Subcommands that are followed by a complete command: `uv run pytest*`.
const RUN_SUBCOMMANDS: [&str; 4] = ["run", "exec", "dlx", "x"];
const RUNNERS: [&str; 8] = ["bun", "bundle", "npm", "pdm", "pnpm", "poetry", "uv", "yarn"];
const MAX_RULE_BYTES: usize = 300;

/// A command in the form that allow rules are matched against.
pub(super) struct RuleSubject {
    /// The original text after quote removal.
    full_text: String,
    /// The variable assignments that a rule must include.
    assignments: String,
    /// The words without a `timeout 60` prefix, and without `git -C` if its directory is in the workspace.
    words: Vec<Word>,
}

impl RuleSubject {
    /// Creates the rule subject of `command`. Returns `None` if no pattern can match, because `command` has an
    /// expansion or writes to a file.
    pub fn from_command(command: &SimpleCommand, is_confined_to_workspace: bool) -> Option<RuleSubject> {
        let values = command.assignments.iter().map(|(_, value)| value);
        let has_unknown = command.words.iter().chain(values).any(Word::has_expansion);
        // After joining, a program name with a space is indistinguishable from another program with arguments.
        let has_whitespace = command.get_program().contains(char::is_whitespace)
            || command.assignments.iter().any(|(_, value)| value.text.contains(char::is_whitespace));
        let is_program_known = command.words.first().is_none_or(|word| word.is_literal() && !word.text.is_empty());
        if command.writes_file || has_unknown || has_whitespace || !is_program_known {
            return None;
        }
        let (mut full_text, mut assignments) = (String::new(), String::new());
        for (name, value) in &command.assignments {
            full_text += &format!("{name}={} ", value.text);
            if !is_safe_assignment(name, value) {
                assignments += &format!("{name}={} ", value.text);
            }
        }
        full_text += &join_words(&command.words);
        Some(RuleSubject { full_text, assignments, words: normalize_words(&command.words, is_confined_to_workspace) })
    }

    /// Returns the original text and the normalized text. A rule that matches either text matches the command.
    pub fn get_match_texts(&self) -> [String; 2] {
        [self.full_text.clone(), format!("{}{}", self.assignments, join_words(&self.words))]
    }

    /// Returns a pattern that matches every command with the same program and subcommand prefix. For an unknown
    /// program, the pattern matches only the exact command.
    pub fn suggest_pattern(&self) -> Option<String> {
        let pattern = match count_prefix_words(&self.words, 0) {
            Some(count) => {
                format!("{}*", escape_pattern(&format!("{}{}", self.assignments, join_words(&self.words[..count]))))
            }
            None => escape_pattern(&format!("{}{}", self.assignments, join_words(&self.words))),
        };
        let is_usable = pattern.len() <= MAX_RULE_BYTES && !pattern.contains('\n') && !pattern.trim().is_empty();
        if is_usable { Some(pattern.trim_end().to_owned()) } else { None }
    }
}

fn normalize_words(mut words: &[Word], is_confined_to_workspace: bool) -> Vec<Word> {
    if let [timeout, duration, rest @ ..] = words
        && timeout.text == "timeout"
        && duration.text.trim_end_matches(['s', 'm']).parse::<u32>().is_ok()
        && rest.first().is_some_and(|program| program.is_literal() && !program.text.contains(char::is_whitespace))
    {
        words = rest;
    }
    if let [git, arguments @ ..] = words
        && git.text == "git"
    {
        let invocation = GitInvocation::parse(arguments);
        if !invocation.has_config_override && (invocation.directories.is_empty() || is_confined_to_workspace) {
            return [git].into_iter().chain(invocation.rest).cloned().collect();
        }
    }
    words.to_vec()
}

/// Returns the number of leading `words` that determine the command's action, or `None` if every word affects the
/// action.
fn count_prefix_words(words: &[Word], depth: usize) -> Option<usize> {
    let program = get_program_name(&words.first()?.text);
    let word_at = |index: usize| words.get(index).map_or("", |word| word.text.as_str());
    let is_name = |index: usize| {
        let word = word_at(index);
        !word.is_empty() && !word.starts_with('-') && !word.contains(char::is_whitespace)
    };
    // A program started by a runner counts as a project tool, unless it is an interpreter or another runner.
    let count_with_nested_command = |index: usize| {
        let is_open_ended = INTERPRETERS.contains(&word_at(index)) || RUNNERS.contains(&word_at(index));
        let inner = if depth < 2 && is_name(index) { count_prefix_words(&words[index..], depth + 1) } else { None };
        inner.or((is_name(index) && !is_open_ended).then_some(1)).map(|count| index + count)
    };
    let runs_third_word = (RUNNERS.contains(&program) && RUN_SUBCOMMANDS.contains(&word_at(1)))
        || (INTERPRETERS.contains(&program) && word_at(1) == "-m");
    if PACKAGE_EXECUTORS.contains(&program) {
        count_with_nested_command(if ["-y", "--yes"].contains(&word_at(1)) { 2 } else { 1 })
    } else if runs_third_word {
        count_with_nested_command(2)
    } else if INTERPRETERS.contains(&program) {
        (is_name(1) || word_at(1) == "--test").then_some(2)
    } else if SUBCOMMAND_PROGRAMS.contains(&program) {
        (is_name(1) && word_at(1).starts_with(char::is_alphabetic)).then_some(2)
    } else {
        (PROJECT_TOOLS.contains(&program) || word_at(0).starts_with("./")).then_some(1)
    }
}

/// Returns whether the trailing `*` of `pattern` would select a different program in `text`: `pytest*` must not match
/// `pytest/../other`, nor `npx vitest*` the package `vitest-other`.
pub(super) fn is_program_name_extended(pattern: &str, text: &str) -> bool {
    let Some(stem) = pattern.strip_suffix('*') else { return false };
    let Some(rest) = text.strip_prefix(stem) else { return false };
    if !stem.ends_with(char::is_alphanumeric) {
        return false;
    }
    let name_suffix = rest.split(' ').next().unwrap_or_default();
    let is_downloaded =
        stem.split(' ').any(|word| PACKAGE_EXECUTORS.contains(&word) || ["dlx", "exec", "x"].contains(&word));
    name_suffix.contains("..") || (is_downloaded && !name_suffix.is_empty())
}
