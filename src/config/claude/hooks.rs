//! Parses `PreToolUse` hooks from Claude Code's settings and plugins.

use std::path::{Path, PathBuf};
use std::time::Duration;

use grep_matcher::Matcher as _;
use grep_regex::RegexMatcher;
use serde_json::Value;

use super::{Scope, SettingsFile, get_items, iter_strings, plugins, translate_rule};
use crate::config::AppDirectories;
use crate::config::settings::CommandLine;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

/// A `PreToolUse` hook of type `command`.
#[derive(Clone, Debug)]
pub struct ToolHook {
    pub command: CommandLine,
    pub timeout: Duration,
    /// The translated `if` rules, of which one must match the call. Empty if the hook is unconditional.
    pub conditions: Vec<String>,
    /// Whether a failure or timeout of the hook denies the call.
    pub blocks_on_failure: bool,
    pub plugin_root: Option<PathBuf>,
    pub requires_trust: bool,
    /// The matcher and the JSON definition, as shown for review and included in the trust digest.
    pub description: String,
    matcher: ToolMatcher,
}

#[derive(Clone, Debug)]
enum ToolMatcher {
    All,
    Names(Vec<String>),
    Regex(Box<RegexMatcher>),
}

impl ToolMatcher {
    fn parse(source: &str) -> Result<ToolMatcher, String> {
        if source.is_empty() || source == "*" {
            Ok(ToolMatcher::All)
        } else if source.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c)) {
            Ok(ToolMatcher::Names(source.split(['|', ',']).map(|name| name.trim().to_owned()).collect()))
        } else {
            let regex =
                RegexMatcher::new(source).map_err(|_| format!("its matcher `{source}` is not a supported regex"))?;
            Ok(ToolMatcher::Regex(Box::new(regex)))
        }
    }
}

impl ToolHook {
    /// Returns whether the hook's matcher selects Claude Code's tool `name`.
    pub fn matches_tool(&self, name: &str) -> bool {
        match &self.matcher {
            ToolMatcher::All => true,
            ToolMatcher::Names(names) => names.iter().any(|listed| listed == name),
            ToolMatcher::Regex(regex) => regex.is_match(name.as_bytes()).unwrap_or(true),
        }
    }

    fn parse(matcher: &str, definition: &Value) -> Result<ToolHook, String> {
        if let Some(kind) = definition["type"].as_str().filter(|kind| *kind != "command") {
            return Err(format!("its type is `{kind}`, and only `command` is supported"));
        }
        let line = definition["command"].as_str().ok_or("it has no `command`")?;
        if definition["async"] == true {
            return Err("it is `async`".into());
        }
        let command = if definition["args"].is_array() {
            CommandLine::Words([line].into_iter().chain(iter_strings(&definition["args"])).map(String::from).collect())
        } else if definition["shell"] == "bash" {
            CommandLine::Words(["bash", "-c", line].map(String::from).into())
        } else {
            CommandLine::Shell(line.into())
        };
        let seconds = definition["timeout"].as_f64().filter(|seconds| *seconds > 0.0);
        Ok(ToolHook {
            command,
            timeout: seconds
                .map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs_f64(seconds.min(MAX_TIMEOUT_SECONDS))),
            conditions: definition["if"].as_str().map(translate_rule).unwrap_or_default(),
            blocks_on_failure: definition["onFailure"] == "block",
            plugin_root: None,
            requires_trust: false,
            description: format!("PreToolUse {matcher}: {definition}"),
            matcher: ToolMatcher::parse(matcher)?,
        })
    }

    /// Returns the variables that the hook receives in its environment.
    pub fn list_variables<'a>(&'a self, project_directory: &'a Path) -> Vec<(&'static str, &'a Path)> {
        let mut variables = vec![("CLAUDE_PROJECT_DIR", project_directory)];
        variables.extend(self.plugin_root.as_deref().map(|root| ("CLAUDE_PLUGIN_ROOT", root)));
        variables
    }

    /// Returns the command to run. An argument vector has no shell, so its variables are expanded here.
    pub fn expand_command(&self, project_directory: &Path) -> CommandLine {
        let mut command = self.command.clone();
        if let CommandLine::Words(words) = &mut command {
            for (name, value) in self.list_variables(project_directory) {
                for word in words.iter_mut() {
                    *word = word.replace(&format!("${{{name}}}"), &value.to_string_lossy());
                }
            }
        }
        command
    }
}

/// Returns the enabled hooks of `files` and of the installed plugins. Each hook that cannot run is reported in
/// `notices`.
pub fn collect_tool_hooks(
    files: &[SettingsFile],
    project_directory: &Path,
    directories: &AppDirectories,
    notices: &mut Vec<String>,
) -> Vec<ToolHook> {
    // A file can disable only hooks of equal or lower authority, so a cloned repository cannot disable the user's.
    let is_disabled = |scope: Scope| {
        files.iter().any(|file| {
            (file.scope >= scope && file.content["disableAllHooks"] == true)
                || (file.scope == Scope::Managed
                    && scope < Scope::Managed
                    && file.content["allowManagedHooksOnly"] == true)
        })
    };
    let mut hooks = Vec::new();
    for file in files.iter().filter(|file| !is_disabled(file.scope)) {
        let file_hooks = parse_hooks(&file.content["hooks"], &file.path, notices);
        let requires_trust = file.scope == Scope::Project;
        if !requires_trust || file.directory == project_directory {
            hooks.extend(file_hooks.into_iter().map(|hook| ToolHook { requires_trust, ..hook }));
        } else if !file_hooks.is_empty() {
            notices.push(format_skip_notice(&file.path, &format!("the project is {}", project_directory.display())));
        }
    }
    if !is_disabled(Scope::User) {
        for plugin in plugins::list_plugins_with_active_hooks(files, project_directory, directories) {
            for (path, events) in plugin.read_hook_definitions(notices) {
                let plugin_hooks = parse_hooks(&events, &path, notices).into_iter();
                hooks.extend(plugin_hooks.map(|hook| ToolHook { plugin_root: Some(plugin.root.clone()), ..hook }));
            }
        }
    }
    // The user's hook would otherwise execute a script of any cloned repository.
    if !directories.home.starts_with(project_directory) {
        for hook in &mut hooks {
            let scripts = hook.command.find_scripts(directories, project_directory);
            hook.requires_trust |= scripts.iter().any(|script| script.exists());
        }
    }
    hooks
}

fn parse_hooks(events: &Value, path: &Path, notices: &mut Vec<String>) -> Vec<ToolHook> {
    let mut hooks = Vec::new();
    for group in get_items(&events["PreToolUse"]) {
        if group["hooks"].is_null() {
            notices.push(format_skip_notice(path, "its entry has no `hooks` list"));
        }
        for definition in get_items(&group["hooks"]) {
            match ToolHook::parse(group["matcher"].as_str().unwrap_or_default(), definition) {
                Ok(hook) => hooks.push(hook),
                Err(reason) => notices.push(format_skip_notice(path, &reason)),
            }
        }
    }
    hooks
}

fn format_skip_notice(path: &Path, reason: &str) -> String {
    format!("a PreToolUse hook of {} is not running: {reason}", path.display())
}
