//! `skill`: loads the instructions of a skill that the system prompt lists.

use serde::Deserialize;
use serde_json::Value;

use super::{Context, Need, Outcome, Tool, ToolEnv, parse, spec};
use crate::context::{Error, Result, ToolKind, ToolSpec, text};

/// The `skill` tool.
pub struct SkillTool;

#[derive(Deserialize)]
struct Arguments<'a> {
    name: &'a str,
    #[serde(default)]
    arguments: &'a str,
}

impl Tool for SkillTool {
    fn spec(&self) -> ToolSpec {
        spec("skill", "Load a skill's instructions.", &[("name", "string", ""), ("arguments?", "string", "")])
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Read
    }

    fn is_available(&self, tool_env: &ToolEnv) -> bool {
        tool_env.get_skills().iter().any(|skill| !skill.user_only)
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        let Arguments { name, .. } = parse(arguments)?;
        // Match rules against the canonical skill name, regardless of the call's spelling.
        let name = context.tool_env.get_skills().get(name).map_or(name, |skill| &skill.name);
        Ok(vec![Need::Use { detail: name.to_lowercase(), read_only: true }])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let Arguments { name, arguments } = parse(arguments)?;
        let skills = context.tool_env.get_skills();
        let skill = skills.get(name).filter(|skill| !skill.user_only).ok_or_else(|| {
            let names = skills.iter().filter(|skill| !skill.user_only).map(|skill| skill.name.as_str());
            Error::failure(format!("There is no skill `{name}`.{}", text::suggest_name(name, names)))
        })?;
        let expanded =
            skill.render_body(arguments, &context.tool_env.workspace.root, context.get_context_window() as u64)?;
        Ok(Outcome { pinned: true, commands: expanded.commands, ..expanded.text.into() })
    }
}
