//! A session's permission level, model and effort, as ACP configuration options.

use super::outgoing::{ConfigOption, ConfigValue, ListedModel, OptionId, SessionMode, SessionModels, SessionModes};
use crate::agent::Session;
use crate::config::settings::Effort;
use crate::context::Level;
use crate::model::Model;
use crate::serve::get_effort_levels;

/// The option value that selects the provider's default effort.
pub const DEFAULT_EFFORT: &str = "default";
/// The option value for a session without a model.
const NO_MODEL: &str = "none";

/// The current and available option values. Models are named `provider/id`.
#[derive(Clone, Default, PartialEq)]
pub struct SessionConfig {
    pub level: Level,
    model: Option<String>,
    pub models: Vec<String>,
    effort: Option<Effort>,
    efforts: Vec<Effort>,
}

impl SessionConfig {
    /// Copies the model and effort from `session`.
    pub fn sync_with_session(&mut self, session: &Session) {
        let (effort, efforts) = get_effort_levels(session);
        self.model = session.model.get_current_model().ok().map(Model::format_qualified_name);
        self.effort = effort;
        self.efforts = efforts;
    }

    pub fn build_modes(&self) -> SessionModes {
        let mode =
            |level: Level| SessionMode { id: level.name(), name: level.name(), description: level.description() };
        SessionModes { current_mode_id: self.level.name(), available_modes: Level::ALL.map(mode).into() }
    }

    pub fn build_models(&self) -> Option<SessionModels> {
        let option = self.build_model_option()?;
        let available = option.options.into_iter().map(|entry| ListedModel { model_id: entry.value, name: entry.name });
        Some(SessionModels { current_model_id: option.current_value, available_models: available.collect() })
    }

    pub fn build_config_options(&self) -> Vec<ConfigOption> {
        let levels = Level::ALL
            .map(|level| ConfigValue { description: Some(level.description()), ..build_config_value(level.name()) });
        let mut options = vec![build_config_option(OptionId::Mode, self.level.name(), levels.into())];
        options.extend(self.build_model_option());
        if !self.efforts.is_empty() {
            let mut values = vec![build_config_value(DEFAULT_EFFORT)];
            values.extend(self.efforts.iter().map(|effort| build_config_value(effort.name())));
            options.push(build_config_option(
                OptionId::Effort,
                self.effort.map_or(DEFAULT_EFFORT, Effort::name),
                values,
            ));
        }
        options
    }

    /// Builds the model option. The option is also offered when the session has no model, so that the user can select a
    /// model.
    fn build_model_option(&self) -> Option<ConfigOption> {
        if self.model.is_none() && self.models.is_empty() {
            return None;
        }
        let values = self.models.iter().map(|name| build_config_value(name)).collect();
        Some(build_config_option(OptionId::Model, self.model.as_deref().unwrap_or(NO_MODEL), values))
    }
}

fn build_config_value(value: &str) -> ConfigValue {
    ConfigValue { value: value.into(), name: value.into(), description: None }
}

fn build_config_option(id: OptionId, current: &str, mut values: Vec<ConfigValue>) -> ConfigOption {
    let (name, category) = match id {
        OptionId::Mode => ("Permissions", "mode"),
        OptionId::Model => ("Model", "model"),
        OptionId::Effort => ("Effort", "thought_level"),
    };
    if !values.iter().any(|entry| entry.value == current) {
        values.insert(0, build_config_value(current));
    }
    ConfigOption { id, name, category, current_value: current.into(), options: values }
}
