//! Imports the parts of Claude Code's and Codex's configuration that loosen permissions or add programs.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::agent::Setup;
use crate::config::claude::{self, Scope, SettingsFile, iter_entries, iter_strings};
use crate::config::settings::mcp;
use crate::config::{Settings, codex, settings_file};
use crate::context::Result;
use crate::permission::Rule;
use crate::{NAME, http};

/// Prefixes of the variables that configure Claude Code or its provider rather than commands.
const AGENT_VARIABLE_PREFIXES: [&str; 7] =
    ["ANTHROPIC_", "CLAUDE_", "AWS_BEARER_", "OTEL_", "DISABLE_", "MCP_", "BASH_"];
/// The keys of a Codex server that `convert_codex_server` translates.
#[rustfmt::skip]
const CODEX_SERVER_KEYS: [&str; 13] = [
    "command", "args", "env", "env_vars", "cwd", "url", "enabled", "http_headers", "env_http_headers",
    "bearer_token_env_var", "tool_timeout_sec", "disabled_tools", "enabled_tools",
];
const HINT_CACHE_KEY: &str = "import hint";

/// One item of another agent's configuration.
pub struct ImportItem {
    pub file: PathBuf,
    /// The item as its file names it. Values that may be secrets are omitted.
    pub source: String,
    pub action: ImportAction,
}

/// The change that importing an item makes.
#[derive(PartialEq)]
pub enum ImportAction {
    /// Appends `value` to the list at `keys` in the user's settings.
    Append { keys: &'static [&'static str], value: String },
    /// Adds the entry `name` to the object `key` in the user's settings.
    Insert { key: &'static str, name: String, value: Value },
    /// Stores an allow rule for this project.
    SaveRule(String),
    /// Makes no change, for the given reason.
    Skip(String),
}

impl ImportAction {
    pub fn describe_change(&self) -> String {
        match self {
            ImportAction::Append { keys, value } => format!("{}: {value}", keys.join(".")),
            ImportAction::Insert { key: "mcpServers", name, value } => {
                format!("mcpServers.{name}: {}", describe_server(value))
            }
            ImportAction::Insert { key, name, .. } => format!("{key}.{name}"),
            ImportAction::SaveRule(rule) => format!("allow in this project: {rule}"),
            ImportAction::Skip(reason) => format!("not imported: {reason}"),
        }
    }
}

fn describe_server(server: &Value) -> String {
    match server["url"].as_str() {
        Some(url) => http::redact_url(url),
        None => iter_strings(&server["command"]).chain(iter_strings(&server["args"])).collect::<Vec<_>>().join(" "),
    }
}

/// The items that hame's settings do not contain yet.
pub struct ImportPlan<'a> {
    setup: &'a Setup,
    user_settings: Value,
    saved_rules: Vec<String>,
    pub items: Vec<ImportItem>,
}

impl<'a> ImportPlan<'a> {
    pub fn build_plan(setup: &'a Setup) -> Result<ImportPlan<'a>> {
        let mut plan = ImportPlan {
            setup,
            user_settings: settings_file::read_settings_layer::<Settings>(&setup.directories.locate_settings_file())?
                .into(),
            saved_rules: setup.persistent_store.load_rules(&setup.project.store_key)?,
            items: Vec::new(),
        };
        for file in &setup.project.claude_files {
            plan.add_claude_settings(file);
        }
        plan.add_claude_servers();
        plan.add_codex_configuration();
        Ok(plan)
    }

    pub fn count_changes(&self) -> usize {
        self.items.iter().filter(|item| !matches!(item.action, ImportAction::Skip(_))).count()
    }

    pub fn apply_changes(&self) -> Result<()> {
        let (mut lists, mut entries, mut rules) = (Vec::new(), Vec::new(), Vec::new());
        for item in &self.items {
            match &item.action {
                ImportAction::Append { keys, value } => lists.push((*keys, value.as_str())),
                ImportAction::Insert { key, name, value } => entries.push((*key, name.as_str(), value)),
                ImportAction::SaveRule(rule) => rules.push(rule.clone()),
                ImportAction::Skip(_) => {}
            }
        }
        settings_file::add_settings(&self.setup.directories.locate_settings_file(), &lists, &entries)?;
        self.setup.persistent_store.save_rules(&self.setup.project.store_key, &rules)
    }

    /// Adds an item, unless its change is already made or planned.
    fn add_item(&mut self, file: &Path, source: &str, mut action: ImportAction) {
        let is_planned = self.items.iter().any(|item| item.action == action);
        let is_redundant = match &action {
            ImportAction::Append { keys, value } => {
                let list = keys.iter().fold(&self.user_settings, |object, key| &object[*key]);
                is_planned || iter_strings(list).any(|existing| existing == value)
            }
            ImportAction::Insert { key, name, value } => is_planned || self.user_settings[*key][name] == *value,
            ImportAction::SaveRule(rule) => is_planned || self.saved_rules.contains(rule),
            ImportAction::Skip(_) => false,
        };
        if is_redundant {
            return;
        }
        if let ImportAction::Insert { key, name, .. } = &action {
            let has_same_name = |item: &ImportItem| matches!(&item.action, ImportAction::Insert { key: other_key, name: other_name, .. } if other_key == key && other_name == name);
            if !self.user_settings[*key][name].is_null() || self.items.iter().any(has_same_name) {
                action = ImportAction::Skip(format!("`{key}` already has an entry `{name}`"));
            }
        }
        self.items.push(ImportItem { file: file.into(), source: source.into(), action });
    }

    fn skip_item(&mut self, file: &Path, source: &str, reason: &str) {
        self.add_item(file, source, ImportAction::Skip(reason.into()));
    }

    fn add_allow_rule(&mut self, file: &Path, source: &str, rule: String, scope: Scope) {
        let action = match Rule::parse_allow(&rule) {
            Err(error) => ImportAction::Skip(error.message),
            Ok(_) if scope == Scope::Project => ImportAction::SaveRule(rule),
            Ok(_) => ImportAction::Append { keys: &["allow"], value: rule },
        };
        self.add_item(file, source, action);
    }

    fn add_claude_settings(&mut self, file: &SettingsFile) {
        let (path, is_project) = (&file.path, file.scope == Scope::Project);
        for entry in file.iter_permission_entries("allow") {
            match claude::translate_allow_rule(entry) {
                Ok(rule) => self.add_allow_rule(path, entry, rule, file.scope),
                Err(reason) => self.skip_item(path, entry, reason),
            }
        }
        for directory in file.iter_permission_entries("additionalDirectories") {
            let action = if is_project || !directory.starts_with(['/', '~']) {
                ImportAction::Skip("it belongs to one project; pass --add-dir".into())
            } else {
                ImportAction::Append { keys: &["sandbox", "writable"], value: directory.into() }
            };
            self.add_item(path, &format!("additionalDirectories {directory}"), action);
        }
        for (name, value) in iter_entries(&file.content["env"]) {
            let action = if AGENT_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                ImportAction::Skip("it configures Claude Code or its provider".into())
            } else if is_project {
                ImportAction::Skip(format!("it belongs to one project; add it to `env` in .{NAME}/settings.json"))
            } else {
                let value = value.as_str().map_or_else(|| value.to_string(), String::from);
                ImportAction::Insert { key: "env", name: name.clone(), value: value.into() }
            };
            self.add_item(path, &format!("env.{name}"), action);
        }
        for (event, _) in iter_entries(&file.content["hooks"]).filter(|(event, _)| *event != "PreToolUse") {
            let reason = match event.as_str() {
                "PostToolUse" => "port it to `hooks.afterEdit`, whose payload differs",
                "Stop" => "port it to `hooks.beforeFinish` or `hooks.notify`, whose payloads differ",
                "Notification" => "port it to `hooks.notify`, whose payload differs",
                _ => "there is no equivalent event",
            };
            self.skip_item(path, &format!("hooks.{event}"), reason);
        }
    }

    fn add_claude_servers(&mut self) {
        let Setup { directories, workspace, .. } = self.setup;
        let path = claude::locate_state_file(directories);
        let state = match claude::read_state_file(directories) {
            Ok(state) => state,
            Err(error) => return self.skip_item(&path, "mcpServers", &error.message),
        };
        let projects =
            workspace.iter_directories_to_root().map(|directory| &state["projects"][&*directory.to_string_lossy()]);
        let scopes: Vec<_> = projects.chain([&state]).collect();
        let disabled: Vec<_> = scopes.iter().flat_map(|scope| iter_strings(&scope["disabledMcpServers"])).collect();
        for (name, server) in scopes.iter().flat_map(|scope| iter_entries(&scope["mcpServers"])) {
            let action = match disabled.contains(&name.as_str()) {
                true => ImportAction::Skip("it is disabled in this project".into()),
                false => build_server_action(name, server.clone(), None),
            };
            self.add_item(&path, &format!("mcpServers.{name}"), action);
        }
    }

    fn add_codex_configuration(&mut self) {
        let directory = self.setup.directories.locate_codex_directory();
        for path in codex::rules::list_rule_files(&directory) {
            // Loading the project reports an unreadable file.
            for rule in codex::rules::read_rule_file(&path).unwrap_or_default().allow {
                self.add_allow_rule(&path, "prefix_rule", rule, Scope::User);
            }
        }
        let path = directory.join("config.toml");
        let config = match codex::read_config_file(&path) {
            Ok(config) => config,
            Err(error) => return self.skip_item(&path, "mcp_servers", &error.message),
        };
        for (name, server) in iter_entries(&config["mcp_servers"]) {
            let source = format!("mcp_servers.{name}");
            if !server["enabled_tools"].is_null() {
                self.skip_item(&path, &source, "its `enabled_tools` restriction has no equivalent");
                continue;
            }
            let timeout = server["tool_timeout_sec"].as_f64();
            self.add_item(&path, &source, build_server_action(name, convert_codex_server(server), timeout));
            for tool in iter_strings(&server["disabled_tools"]) {
                let action = ImportAction::Append { keys: &["deny"], value: format!("mcp:{name}/{tool}") };
                self.add_item(&path, &format!("{source}.disabled_tools"), action);
            }
            for (key, _) in iter_entries(server).filter(|(key, _)| !CODEX_SERVER_KEYS.contains(&key.as_str())) {
                self.skip_item(&path, &format!("{source}.{key}"), "there is no equivalent key");
            }
        }
    }
}

fn build_server_action(name: &str, mut server: Value, timeout_seconds: Option<f64>) -> ImportAction {
    if let Err(reason) = mcp::normalize_server(&mut server) {
        return ImportAction::Skip(reason);
    }
    if let Some(seconds) = timeout_seconds {
        server["timeoutSeconds"] = (seconds.ceil().clamp(1.0, 604_800.0) as u64).into();
    }
    ImportAction::Insert { key: "mcpServers", name: name.into(), value: server }
}

/// Converts a Codex `server` to the format of `.mcp.json`. Variables become references, so their values are not copied.
fn convert_codex_server(server: &Value) -> Value {
    let copy_object = |key: &str| server[key].as_object().cloned().unwrap_or_default();
    let (mut env, mut headers) = (copy_object("env"), copy_object("http_headers"));
    for variable in iter_strings(&server["env_vars"]) {
        env.insert(variable.into(), format!("${{{variable}:-}}").into());
    }
    for (header, variable) in iter_entries(&server["env_http_headers"]) {
        headers.insert(header.clone(), format!("${{{}}}", variable.as_str().unwrap_or_default()).into());
    }
    if let Some(variable) = server["bearer_token_env_var"].as_str() {
        headers.insert("Authorization".into(), format!("Bearer ${{{variable}}}").into());
    }
    let omit_empty = |object: Map<String, Value>| (!object.is_empty()).then_some(object);
    json!({
        "command": server["command"],
        "args": server["args"],
        "cwd": server["cwd"],
        "url": server["url"],
        "env": omit_empty(env),
        "headers": omit_empty(headers),
        "disabled": (server["enabled"] == false).then_some(true),
    })
}

/// Returns a notice about `hame import` at the first interactive start that finds another agent's configuration.
pub(super) fn take_import_hint(setup: &Setup) -> Option<String> {
    let (directories, store) = (&setup.directories, &setup.persistent_store);
    if !setup.options.is_interactive || !store.is_persistent() || store.get_cached_value(HINT_CACHE_KEY).ok()?.is_some()
    {
        return None;
    }
    let paths = [
        directories.locate_claude_directory(),
        claude::locate_state_file(directories),
        directories.locate_codex_directory(),
    ];
    if !paths.iter().any(|path| path.exists()) {
        return None;
    }
    store.set_cached_value(HINT_CACHE_KEY, "shown").ok()?;
    let change_count = ImportPlan::build_plan(setup).ok()?.count_changes();
    let settings = crate::context::text::format_count(change_count, "setting");
    (change_count > 0).then(|| format!("`{NAME} import` can copy {settings} from Claude Code or Codex"))
}
