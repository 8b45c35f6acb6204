//! Claude Code's model aliases and header variable, which apply to every host of Claude models.

use super::credential::ANTHROPIC_HEADERS;
use super::{Dialect, Endpoint};
use crate::config::ClaudeEnvironment;
use crate::config::settings::Protocol;
use crate::model::catalog;

pub(super) const MODEL_VARIABLE: &str = "ANTHROPIC_MODEL";
/// Each alias, and the variable that overrides its model id.
pub(super) const ALIAS_VARIABLES: [(&str, &str); 4] = [
    ("opus", "ANTHROPIC_DEFAULT_OPUS_MODEL"),
    ("sonnet", "ANTHROPIC_DEFAULT_SONNET_MODEL"),
    ("haiku", "ANTHROPIC_DEFAULT_HAIKU_MODEL"),
    ("fable", "ANTHROPIC_DEFAULT_FABLE_MODEL"),
];

/// The values of Claude Code's variables for one endpoint.
#[derive(Clone, Debug, Default)]
pub struct ClaudeVariables {
    default_model: Option<String>,
    /// The model id for each entry of `ALIAS_VARIABLES`.
    alias_models: [Option<String>; 4],
    /// The `Name: value` lines of `ANTHROPIC_CUSTOM_HEADERS`.
    pub(super) header_lines: Vec<String>,
}

impl ClaudeVariables {
    pub fn load(variables: &ClaudeEnvironment) -> ClaudeVariables {
        let read_model = |name: &str| variables.get(name).map(|id| id.trim_end_matches("[1m]").to_owned());
        // In most shells and `.env` files, a line break can only be written as `\n`.
        let headers = variables.get(ANTHROPIC_HEADERS).unwrap_or_default().replace("\\n", "\n");
        ClaudeVariables {
            default_model: read_model(MODEL_VARIABLE)
                .filter(|id| !["default", "best", "opusplan"].contains(&id.as_str())),
            alias_models: ALIAS_VARIABLES.map(|(_, name)| read_model(name)),
            header_lines: headers.lines().filter(|line| !line.trim().is_empty()).map(String::from).collect(),
        }
    }
}

impl Endpoint {
    pub(super) fn set_default_claude_model(&mut self) {
        let name = self.default_model.as_ref().or(self.claude.default_model.as_ref()).map_or("opus", String::as_str);
        self.default_model = Some(self.resolve_model_id(name));
    }

    /// Returns this endpoint's id for the model `name`, which may be an alias such as `sonnet`.
    pub fn resolve_model_id(&self, name: &str) -> String {
        if self.settings.models.contains_key(name) {
            return name.into();
        }
        let alias = name.trim_end_matches("[1m]").to_lowercase();
        let id = match ALIAS_VARIABLES.iter().position(|(known_alias, _)| *known_alias == alias) {
            Some(_) if self.dialect == Dialect::OpenRouter => return format!("~anthropic/claude-{alias}-latest"),
            Some(index) if self.protocol == Protocol::Messages => match &self.claude.alias_models[index] {
                Some(id) => id,
                None => catalog::resolve_claude_alias(name).unwrap_or(name),
            },
            _ => name,
        };
        self.cloud.as_ref().map_or_else(|| id.into(), |cloud| cloud.convert_model_id(id))
    }
}
