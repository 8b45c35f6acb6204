//! The table of all flags and subcommands, from which the parser, help text, man page and completions are derived.

use self::FlagValue::{Directory, Optional, Required, Switch};
use super::{Args, completions, doctor, help, io, jobs, live, login, models, sessions, skills, tool, trust};
use crate::config::settings::{Auth, Effort, Mode, Protocol};
use crate::context::Result;

/// A subcommand, such as `hame doctor`.
pub struct Subcommand {
    pub name: &'static str,
    pub usage: &'static str,
    pub description: &'static str,
    /// Shell completions for the first argument.
    pub completions: &'static [&'static str],
    pub run: fn(&Args) -> Result<()>,
}

/// A flag definition, used by the parser, help and completions.
pub struct Flag {
    pub long: &'static str,
    pub short: Option<char>,
    pub value: FlagValue,
    pub choices: &'static [&'static str],
    /// The subcommands that accept the flag. Empty for a global flag.
    pub subcommands: &'static [&'static str],
    pub description: &'static str,
}

/// The type of value that a flag accepts. A `&str` field is the value's placeholder in the help text.
#[derive(Clone, Copy)]
pub enum FlagValue {
    /// A boolean flag, without a value.
    Switch,
    Required(&'static str),
    Optional(&'static str),
    /// A required value for which the shell completes directory names.
    Directory,
}

const fn define_command(
    name: &'static str,
    usage: &'static str,
    run: fn(&Args) -> Result<()>,
    description: &'static str,
) -> Subcommand {
    Subcommand { name, usage, description, completions: &[], run }
}

const fn define_flag(long: &'static str, value: FlagValue, description: &'static str) -> Flag {
    Flag { long, short: None, value, choices: &[], subcommands: &[], description }
}

#[rustfmt::skip]
pub const COMMANDS: &[Subcommand] = &[
    Subcommand { completions: &["list", "show", "search", "export", "delete"], ..define_command("sessions", "[list | show ID | search WORDS | export ID | delete ID...]", sessions::run_sessions_command, "List, search, export or delete sessions") },
    define_command("ps", "", live::run_ps_command, "List the live sessions, those that need you first"),
    define_command("attach", "[ID]", live::run_attach_command, "Open a live session in this terminal"),
    define_command("send", "ID [MESSAGE]", live::run_send_command, "Queue a message in a live session"),
    define_command("wait", "ID", live::run_wait_command, "Wait for a session's turn, print the answer and exit as --print would"),
    define_command("stop", "ID...", live::run_stop_command, "Interrupt a live session and end its process"),
    Subcommand { completions: &["list", "diff", "merge", "remove"], ..define_command("worktree", "[list | diff NAME | merge NAME | remove NAME]", super::worktree::run_worktree_command, "List, show, merge or remove this repository's worktrees") },
    define_command("models", "[PROVIDER]", models::run_models_command, "List the models that can be used, with windows and prices"),
    define_command("login", "[PROVIDER | chatgpt | mcp:SERVER]", login::run_login_command, "Store an API key, or sign in to ChatGPT or an MCP server"),
    define_command("logout", "[NAME]", login::run_logout_command, "Remove a stored key or sign-in"),
    define_command("trust", "", trust::run_trust_command, "Trust this project's settings, as they are now"),
    define_command("import", "", super::import::run_import_command, "Copy allow rules, variables and MCP servers from Claude Code and Codex"),
    Subcommand { completions: &["list", "add", "remove"], ..define_command("mcp", "[list | add NAME URL | add NAME COMMAND... | remove NAME]", super::mcp::run_mcp_command, "List, add or remove MCP servers") },
    define_command("doctor", "", doctor::run_doctor_command, "Show what was detected, whether it answers, the sandbox and the directories"),
    define_command("skills", "[NAME]", skills::run_skills_command, "List the skills, or print one"),
    Subcommand { completions: &["status", "run", "log", "enable", "disable", "init", "schedule"], ..define_command("jobs", "[status | run [NAME] | log NAME | enable NAME | disable NAME | init [NAME] | schedule [cron|systemd|launchd]]", jobs::run_jobs_command, "Run and manage this project's scheduled prompts") },
    define_command("io", "[PROMPT]", io::run_io_command, "Make one request: a context in, events out, no tools run"),
    define_command("tool", "NAME [JSON | KEY=VALUE...]", tool::run_tool_command, "Call one tool directly"),
    define_command("tools2bash", "DIR", tool::write_tool_scripts, "Write a shell command for each tool"),
    define_command("acp", "", super::acp::run_acp_command, "Be an editor's agent, over the Agent Client Protocol"),
    #[cfg(feature = "web")]
    define_command("web", "", super::web::run_web_command, "Serve a page for this directory's sessions, on this machine only"),
    Subcommand { completions: &["bash", "zsh", "fish"], ..define_command("completions", "bash|zsh|fish", completions::run_completions_command, "Print a shell's completion script") },
    define_command("help", "[TOPIC]", help::run_help_command, "Show a page of the manual"),
];

#[rustfmt::skip]
pub const FLAGS: &[Flag] = &[
    Flag { short: Some('p'), ..define_flag("print", Switch, "Run one turn, print the answer and exit") },
    define_flag("jsonl", Switch, "Like --print, with every event as a line of JSON"),
    define_flag("detach", Switch, "Run the prompt with no terminal, print the session's id and exit"),
    Flag { choices: Mode::WORDS, ..define_flag("mode", Required("MODE"), "How the REPL draws") },
    define_flag("provider", Required("ID"), "The endpoint to use"),
    define_flag("model", Required("ID"), "The model, as ID or PROVIDER/ID"),
    Flag { choices: Auth::WORDS, ..define_flag("auth", Required("KIND"), "How to sign in") },
    Flag { choices: Effort::WORDS, ..define_flag("effort", Required("LEVEL"), "Reasoning") },
    define_flag("base-url", Required("URL"), "Use this server; it is sent no key"),
    Flag { choices: Protocol::WORDS, ..define_flag("protocol", Required("NAME"), "What the server speaks") },
    define_flag("cwd", Directory, "Work in this directory"),
    define_flag("worktree", Optional("NAME"), "Work in a copy of the workspace, and merge it later"),
    Flag { short: Some('c'), ..define_flag("continue", Switch, "Continue the newest session of this directory") },
    define_flag("resume", Optional("ID"), "Resume a session by the start of its id, or pick one"),
    define_flag("no-save", Switch, "Do not store the session"),
    define_flag("safe", Switch, "Only read; refuse edits and commands"),
    define_flag("edits", Switch, "Edit the workspace without asking"),
    define_flag("auto", Switch, "Edit and run commands; ask for commits and the network"),
    define_flag("yolo", Switch, "Edit and run sandboxed commands without asking"),
    define_flag("allow", Required("RULE"), "Run this without asking, as in 'bash:cargo test*'"),
    define_flag("deny", Required("RULE"), "Never run this, as in 'read:secrets/**'"),
    define_flag("add-dir", Directory, "Add a directory to the workspace"),
    define_flag("no-sandbox", Switch, "Remove the sandbox and the workspace boundary"),
    define_flag("trust", Switch, "Trust this project's settings for one run"),
    define_flag("system", Required("TEXT"), "Add to the system prompt"),
    define_flag("tools", Required("LIST"), "Offer only these tools, separated by commas"),
    define_flag("until", Required("COMMAND"), "Work until this command passes"),
    define_flag("attempts", Required("N"), "Make N attempts at the --until command at once, and merge the best"),
    define_flag("max-turns", Required("N"), "Stop a turn after N replies of the model"),
    define_flag("max-cost", Required("USD"), "Stop once this much is spent"),
    define_flag("max-time", Required("TIME"), "Stop a turn after this long, as in 90s or 1h30m"),
    define_flag("schema", Required("FILE"), "With -p: answer in JSON that fits this JSON Schema, or fail"),
    define_flag("no-stdin", Switch, "Do not read standard input"),
    define_flag("demo", Switch, "Show a scripted turn; needs no key or network"),
    Flag { short: Some('h'), ..define_flag("help", Switch, "Show this help") },
    Flag { short: Some('V'), ..define_flag("version", Switch, "Show the version") },
    Flag { subcommands: &["sessions"], ..define_flag("all", Switch, "List every directory's sessions, and those of jobs and sub-agents") },
    Flag { subcommands: &["sessions"], choices: &["markdown", "jsonl"], ..define_flag("format", Required("FORMAT"), "What to export as") },
    Flag { subcommands: &["sessions", "ps", "models", "tool", "worktree", "jobs"], ..define_flag("json", Switch, "Print JSON") },
    Flag { subcommands: &["worktree"], ..define_flag("resolve", Switch, "With merge: have the model resolve conflicts first") },
    Flag { subcommands: &["worktree"], ..define_flag("force", Switch, "With remove: discard unmerged work") },
    Flag { subcommands: &["models"], ..define_flag("refresh", Switch, "Ask the servers even if their lists are cached") },
    Flag { subcommands: &["trust"], ..define_flag("revoke", Switch, "Drop the trust, and the rules remembered for this project") },
    Flag { subcommands: &["import"], ..define_flag("yes", Switch, "Apply the changes without asking") },
    Flag { subcommands: &["mcp"], ..define_flag("env", Required("NAME=VALUE"), "Set a variable for the added command") },
    Flag { subcommands: &["mcp"], ..define_flag("header", Required("NAME:VALUE"), "Send a header to the added URL") },
    Flag { subcommands: &["tool"], ..define_flag("list", Switch, "List the tools") },
    Flag { subcommands: &["acp"], ..define_flag("login", Switch, "Store an API key, as the login command does") },
    #[cfg(feature = "web")]
    Flag { subcommands: &["web"], ..define_flag("port", Required("N"), "Listen on this port instead of any free one") },
    Flag { subcommands: &["help"], ..define_flag("roff", Switch, "Print the man page") },
];

impl Flag {
    pub fn applies_to(&self, command: Option<&Subcommand>) -> bool {
        self.subcommands.is_empty() || command.is_some_and(|command| self.subcommands.contains(&command.name))
    }

    /// Formats the flag as `-p, --print` or `--model ID`.
    pub fn format_usage(&self) -> String {
        let short = self.short.map(|short| format!("-{short}, ")).unwrap_or_default();
        let long = self.long;
        match self.value {
            Switch => format!("{short}--{long}"),
            Required(placeholder) => format!("{short}--{long} {placeholder}"),
            Optional(placeholder) => format!("{short}--{long} [{placeholder}]"),
            Directory => format!("{short}--{long} DIR"),
        }
    }

    pub fn format_description(&self) -> String {
        if self.choices.is_empty() {
            self.description.into()
        } else {
            format!("{}: {}", self.description, self.choices.join(", "))
        }
    }
}
