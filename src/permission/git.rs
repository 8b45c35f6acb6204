//! Classifies git subcommands for the permission engine.

use std::path::Path;

use super::shell::Word;
use crate::git;

/// Global options that do not affect the subcommand's behavior.
const SAFE_GLOBAL_OPTIONS: [&str; 4] = ["--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs"];

#[rustfmt::skip]
const READ_ONLY_SUBCOMMANDS: &[&str] = &[
    "annotate", "blame", "cat-file", "check-attr", "check-ignore", "cherry", "count-objects", "describe", "diff",
    "diff-files", "diff-index", "diff-tree", "for-each-ref", "grep", "log", "ls-files", "ls-tree", "merge-base",
    "name-rev", "range-diff", "rev-list", "rev-parse", "shortlog", "show", "show-branch", "show-ref", "status",
    "version", "whatchanged",
];

#[rustfmt::skip]
const MUTATING_SUBCOMMANDS: &[&str] = &[
    "add", "am", "bisect", "branch", "checkout", "cherry-pick", "commit", "config", "fetch", "gc", "merge", "mv",
    "notes", "pull", "push", "rebase", "reflog", "remote", "reset", "restore", "revert", "rm", "sparse-checkout",
    "stage", "stash", "submodule", "switch", "symbolic-ref", "tag", "update-index", "update-ref", "worktree",
];

/// Subcommands that print file content unless given one of `SUMMARY_OPTIONS`.
const PATCH_SUBCOMMANDS: [&str; 3] = ["diff", "range-diff", "show"];
const SUMMARY_OPTIONS: [&str; 9] =
    ["--name-only", "--name-status", "--no-patch", "--numstat", "--quiet", "--raw", "--shortstat", "--stat", "-s"];
/// Subcommands that print file content only when given a patch option.
const SUMMARY_SUBCOMMANDS: [&str; 8] =
    ["diff-files", "diff-index", "diff-tree", "log", "reflog", "rev-list", "stash", "whatchanged"];
#[rustfmt::skip]
const PATCH_OPTIONS: &[&str] = &[
    "--binary", "--cc", "--check", "--color-words", "--dd", "--diff-merges", "--function-context", "--patch",
    "--remerge-diff", "--unified", "--word-diff",
];
/// Subcommands that always print or copy file content.
const CONTENT_SUBCOMMANDS: [&str; 9] =
    ["annotate", "archive", "blame", "cat-file", "checkout-index", "difftool", "fast-export", "format-patch", "grep"];

/// Options that make the operands of `branch` and `tag` search patterns instead of names to create.
const SEARCH_OPTIONS: [&str; 7] =
    ["--list", "-l", "--contains", "--no-contains", "--merged", "--no-merged", "--points-at"];
const LISTING_OPTIONS: [&str; 12] =
    ["-a", "-r", "-v", "-vv", "-av", "-avv", "-n", "--all", "--remotes", "--verbose", "--show-current", "--no-color"];

/// The parsed arguments of a `git` command.
pub(super) struct GitInvocation<'a> {
    /// The values of `-C`.
    pub directories: Vec<&'a Word>,
    /// Whether the command has an option such as `-c`, which can make any subcommand execute a program.
    pub has_config_override: bool,
    /// The subcommand and its arguments.
    pub rest: &'a [Word],
}

impl GitInvocation<'_> {
    pub fn parse(mut arguments: &[Word]) -> GitInvocation<'_> {
        let mut invocation = GitInvocation { directories: Vec::new(), has_config_override: false, rest: &[] };
        loop {
            arguments = match arguments {
                [option, directory, rest @ ..] if option.text == "-C" && !directory.may_split => {
                    invocation.directories.push(directory);
                    rest
                }
                [option, _, rest @ ..] if option.text == "-c" => {
                    invocation.has_config_override = true;
                    rest
                }
                [option, rest @ ..] if option.text.starts_with('-') && option.text != "--version" => {
                    invocation.has_config_override |= !SAFE_GLOBAL_OPTIONS.contains(&option.text.as_str());
                    rest
                }
                rest => return GitInvocation { rest, ..invocation },
            }
        }
    }

    pub fn get_subcommand(&self) -> &str {
        self.rest.first().map_or("", |word| &word.text)
    }

    pub fn is_read_only(&self) -> bool {
        let arguments: Vec<&str> = self.rest.iter().skip(1).map(|word| word.text.as_str()).collect();
        let has_any = |options: &[&str]| arguments.iter().any(|argument| options.contains(argument));
        match self.get_subcommand() {
            "branch" | "tag" => {
                let is_listing = |argument: &&str| match argument.starts_with('-') {
                    true => is_listing_option(argument),
                    false => has_any(&SEARCH_OPTIONS),
                };
                arguments.iter().all(is_listing) && !(self.get_subcommand() == "tag" && has_any(&["-a", "-v"]))
            }
            "remote" => matches!(arguments[..], [] | ["-v" | "--verbose"] | ["get-url", ..]),
            "stash" => matches!(arguments[..], ["list" | "show", ..]),
            "worktree" => matches!(arguments[..], ["list", ..]),
            "submodule" => matches!(arguments[..], [] | ["status", ..]),
            "reflog" => !has_any(&["expire", "delete", "drop", "write"]),
            "config" => {
                let scopes = ["--global", "--local", "--system", "--show-origin"];
                match arguments.iter().skip_while(|argument| scopes.contains(argument)).collect::<Vec<_>>()[..] {
                    [&("get" | "list" | "--get" | "--get-all" | "--get-regexp" | "--list" | "-l"), ..] => true,
                    [key] => key.contains('.') && !key.starts_with('-'),
                    _ => false,
                }
            }
            "--version" => true,
            other => READ_ONLY_SUBCOMMANDS.contains(&other),
        }
    }

    /// Returns whether the command may print file content from git's object store, which no sandbox hides.
    pub fn may_print_blob_content(&self) -> bool {
        let arguments = self.rest.get(1..).unwrap_or_default();
        let has_argument = |predicate: &dyn Fn(&str) -> bool| arguments.iter().any(|word| predicate(&word.text));
        let requests_patch = has_argument(&is_patch_option) || !arguments.iter().all(Word::is_literal);
        match self.get_subcommand() {
            "status" => has_argument(&|text| text.starts_with("-v") || text == "--verbose"),
            name if PATCH_SUBCOMMANDS.contains(&name) => {
                let has_blob_operand = has_argument(&|text| !text.starts_with('-') && text.contains(':'));
                requests_patch || has_blob_operand || !has_argument(&|text| SUMMARY_OPTIONS.contains(&text))
            }
            name if SUMMARY_SUBCOMMANDS.contains(&name) => requests_patch,
            name => CONTENT_SUBCOMMANDS.contains(&name),
        }
    }

    /// Returns whether the command writes to the git directory.
    pub fn modifies_repository(&self) -> bool {
        MUTATING_SUBCOMMANDS.contains(&self.get_subcommand()) && !self.is_read_only()
    }

    /// Returns whether the auto sandbox permits the command's writes to `common_directory`, because undo reverts them.
    pub fn is_revertible(&self, common_directory: &Path) -> bool {
        let arguments: Vec<&str> = self.rest.iter().skip(1).map(|word| word.text.as_str()).collect();
        match self.get_subcommand() {
            "add" | "stage" | "mv" | "rm" | "restore" => true,
            // The sandbox cannot tell which refs a write to a reftable changes.
            _ if common_directory.join(git::REFTABLE).exists() => false,
            // Garbage collection may delete the objects of a dropped stash at any time.
            "stash" => !matches!(arguments.first(), Some(&("drop" | "clear" | "store" | "import" | "export"))),
            "switch" | "checkout" => {
                let checks_out_paths = self.get_subcommand() == "checkout" && arguments.contains(&"--");
                // These move an existing branch, or write an upstream to the repository's config.
                let needs_approval = |argument: &&str| match argument.strip_prefix('-') {
                    Some(option) if option.starts_with('-') => {
                        option.starts_with("-force-c") || option.starts_with("-track")
                    }
                    Some(flags) => flags.split(['b', 'c']).next().is_some_and(|flags| flags.contains(['B', 'C', 't'])),
                    None => !checks_out_paths && git::is_remote_branch(common_directory, argument),
                };
                !arguments.iter().any(needs_approval)
            }
            _ => false,
        }
    }
}

fn is_patch_option(option: &str) -> bool {
    if option.starts_with("--") {
        return PATCH_OPTIONS.iter().any(|name| option.starts_with(name));
    }
    option.starts_with('-') && option.contains(['p', 'u', 'c', 'U', 'L', 'W'])
}

fn is_listing_option(option: &str) -> bool {
    let name = option.split('=').next().unwrap_or(option);
    // Without `=`, these options would consume a following `--list` as their value.
    let has_inline_value = option.starts_with("--sort=") || option.starts_with("--format=");
    LISTING_OPTIONS.contains(&name) || SEARCH_OPTIONS.contains(&name) || has_inline_value
}
