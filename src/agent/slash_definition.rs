//! Resolves a `/NAME` that is not a built-in command.

use crate::extension::library::Definition;
use crate::tool::ToolEnv;

/// A saved prompt or a skill.
pub enum SlashDefinition<'a> {
    Prompt(&'a Definition),
    Skill(&'a Definition),
}

impl<'a> SlashDefinition<'a> {
    /// Finds the prompt named `name`, falling back to a skill. `prompt:NAME` and `skill:NAME` select a shadowed
    /// definition.
    pub fn find_by_name(name: &str, tool_env: &'a ToolEnv) -> Option<SlashDefinition<'a>> {
        let find_prompt = |name: &str| tool_env.get_prompts().get(name).map(SlashDefinition::Prompt);
        let find_skill = |name: &str| tool_env.get_skills().get(name).map(SlashDefinition::Skill);
        find_prompt(name).or_else(|| find_skill(name)).or_else(|| match name.split_once(':')? {
            ("prompt", name) => find_prompt(name),
            ("skill", name) => find_skill(name),
            _ => None,
        })
    }

    pub fn kind_name(&self) -> &'static str {
        match self {
            SlashDefinition::Prompt(_) => "prompt",
            SlashDefinition::Skill(_) => "skill",
        }
    }
}
