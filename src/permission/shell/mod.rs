//! Parses a shell command line into the simple commands that it may run. Allow rules, deny rules and the read-only
//! classification all use this parse result.

mod limits;
mod visitor;
mod word;

pub use word::{UNKNOWN, Word};

/// The parse result of one command line.
#[derive(Debug, Default)]
pub struct Script {
    /// Every simple command, including those in lists, loops, functions and substitutions.
    pub commands: Vec<SimpleCommand>,
    /// Whether part of the command line could not be parsed reliably, so that `commands` may be incomplete.
    pub is_incomplete: bool,
    /// Whether the command line has functions, arithmetic, arrays or other syntax that can change the semantics of its
    /// commands.
    pub has_dynamic_syntax: bool,
    /// Whether the command line expands an environment variable that may contain a secret.
    pub reads_environment: bool,
}

/// A program with its arguments. If `words` is empty, the command only assigns or redirects.
#[derive(Clone, Debug, Default)]
pub struct SimpleCommand {
    /// `NAME=value` assignments before the program, or a loop variable.
    pub assignments: Vec<(String, Word)>,
    pub words: Vec<Word>,
    pub input: StdinSource,
    /// Whether the command redirects output to a file other than `/dev/null`.
    pub writes_file: bool,
    /// Whether the command's output is substituted into another command, as in `$(…)`.
    pub is_substituted: bool,
}

/// The source of a command's standard input.
#[derive(Clone, Debug, Default)]
pub enum StdinSource {
    #[default]
    Inherited,
    Pipe,
    File(Word),
    /// A here-document or a here-string.
    Text(Word),
}

impl Script {
    pub fn parse(line: &str) -> Script {
        visitor::parse_script(line)
    }

    /// Returns whether `commands` fully describes the line's effects.
    pub fn is_fully_analyzed(&self) -> bool {
        !self.is_incomplete && !self.has_dynamic_syntax
    }
}

impl SimpleCommand {
    /// Returns the first word, or an empty string if there is none.
    pub fn get_program(&self) -> &str {
        self.words.first().map_or("", |word| &word.text)
    }

    pub fn get_arguments(&self) -> &[Word] {
        self.words.get(1..).unwrap_or_default()
    }
}

/// Joins `words` with spaces, giving the text that rules are matched against.
pub fn join_words(words: &[Word]) -> String {
    words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
}

/// Returns the last component of a program's `path`.
pub fn get_program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
