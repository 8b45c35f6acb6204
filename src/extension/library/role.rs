//! The tool and model restrictions of a sub-agent. Definitions use Claude Code's tool names.

use crate::extension::front_matter::FrontMatter;

/// Maps a lowercase Claude Code tool name to the equivalent hame tools.
const TOOL_NAME_MAP: [(&str, &[&str]); 10] = [
    ("read", &["read", "ls"]),
    ("edit", &["edit", "apply_patch"]),
    ("multiedit", &["edit", "apply_patch"]),
    ("notebookedit", &["edit", "apply_patch"]),
    ("notebookread", &["read"]),
    ("bash", &["bash", "task"]),
    ("glob", &["glob", "ls"]),
    ("webfetch", &["fetch"]),
    ("websearch", &["search"]),
    // In Claude Code, `Task` starts a sub-agent, and sub-agents cannot be nested.
    ("task", &[]),
];

/// Claude Code tools that have no equivalent for a sub-agent.
const UNSUPPORTED_TOOLS: [&str; 3] = ["TodoWrite", "Task", "AskUserQuestion"];

/// Model aliases that only Claude Code resolves.
const MODEL_ALIASES: [&str; 3] = ["sonnet", "opus", "haiku"];

/// The tools and the model of a sub-agent.
#[derive(Clone, Debug, Default)]
pub struct AgentRole {
    /// The allowed tools; `None` allows all.
    tools: Option<Vec<String>>,
    denied_tools: Vec<String>,
    pub is_read_only: bool,
    /// The sub-agent's model, or `None` to inherit the parent's model.
    pub model: Option<String>,
}

impl AgentRole {
    /// Parses the role from front matter `fields`, and appends unsupported settings to `ignored_keys`.
    pub(super) fn parse(fields: &FrontMatter, ignored_keys: &mut Vec<String>) -> AgentRole {
        let mut role = AgentRole {
            denied_tools: translate_tool_names(&fields.get_list("disallowedTools")),
            ..AgentRole::default()
        };
        let tool_names = fields.get_list("tools");
        if fields.get("tools").is_some() && !tool_names.iter().any(|name| name == "*") {
            role.tools = Some(translate_tool_names(&tool_names));
        }
        for name in tool_names.iter().filter(|name| name.contains('(') || name.starts_with("mcp__")) {
            ignored_keys.push(format!("the limit in `{name}` (it gets the whole tool, under your rules)"));
        }
        for name in tool_names.iter().filter(|name| UNSUPPORTED_TOOLS.contains(&name.as_str())) {
            ignored_keys.push(format!("`{name}` (a sub-agent has no such tool here)"));
        }
        match fields.get_text("model") {
            Some(alias) if MODEL_ALIASES.contains(&alias.to_lowercase().as_str()) => {
                ignored_keys.push(format!("`model: {alias}` (the session's is used; write PROVIDER/ID for another)"));
            }
            model => role.model = model.filter(|model| !model.eq_ignore_ascii_case("inherit")),
        }
        match fields.get_text("permissionMode").map(|mode| mode.to_lowercase()).as_deref() {
            Some("plan") => role.is_read_only = true,
            None | Some("default") => {}
            Some(_) => ignored_keys.push("`permissionMode` (the session's level holds)".into()),
        }
        role
    }

    pub fn can_use_tool(&self, tool: &str) -> bool {
        let contains_tool = |names: &Vec<String>| names.iter().any(|name| name.eq_ignore_ascii_case(tool));
        self.tools.as_ref().is_none_or(contains_tool) && !contains_tool(&self.denied_tools)
    }
}

fn translate_tool_names(claude_names: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    for name in claude_names {
        let name = name.split('(').next().unwrap_or(name).trim();
        match TOOL_NAME_MAP.iter().find(|(claude_name, _)| claude_name.eq_ignore_ascii_case(name)) {
            Some((_, native_names)) => names.extend(native_names.iter().map(ToString::to_string)),
            None if name.starts_with("mcp__") => names.push("mcp".into()),
            None => names.push(name.into()),
        }
    }
    names
}
