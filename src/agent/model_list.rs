//! Lists the available endpoints and models, and saves a selection in the user's settings.

use serde_json::Value;

use super::Setup;
use crate::config::{Settings, settings_file};
use crate::context::Result;
use crate::model::{Endpoint, Model};
use crate::os::{self, CancellationToken, PollableChannel};
use crate::provider::{discover, select};

/// The models shown in a model picker.
pub struct ModelList {
    pub models: Vec<Model>,
    /// One message for each endpoint whose model list could not be fetched.
    pub problems: Vec<String>,
}

impl Setup {
    /// Returns all endpoints, configured or not, from the current settings.
    pub fn list_endpoints(&self) -> Result<Vec<Endpoint>> {
        Ok(self.options.choice.list_endpoints(&*self.reload_settings()?, &self.directories))
    }

    /// Lists the models of `provider`, or of all configured and local endpoints. Queries the servers concurrently.
    pub fn list_models(&self, provider: Option<&str>, refresh: bool) -> Result<ModelList> {
        let mut endpoints = self.list_endpoints()?;
        match provider {
            Some(name) => endpoints = vec![select::find_endpoint(name, &endpoints)?],
            None => endpoints
                .retain(|endpoint| !endpoint.settings.disabled && (endpoint.is_configured() || endpoint.is_probed)),
        }
        let cancel = CancellationToken::get_current_token();
        let finished = PollableChannel::new()?;
        let lists: Vec<_> = std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for endpoint in &endpoints {
                let (cancel, finished) = (&cancel, finished.sender());
                threads.push(scope.spawn(move || {
                    cancel.bind_to_thread();
                    let list = discover::list_models(endpoint, &self.store, refresh);
                    finished.send(());
                    list
                }));
            }
            // Wait on the channel because `join` would block keyboard input handling. Each request has a separate
            // timeout.
            for _ in &threads {
                if finished.receive_message(None).is_err() {
                    break;
                }
            }
            threads.into_iter().map(|thread| thread.join().unwrap_or_default()).collect()
        });
        os::check_cancellation()?;
        let mut model_list = ModelList { models: Vec::new(), problems: Vec::new() };
        for (endpoint, (listed, list_error)) in endpoints.iter().zip(lists) {
            if let Some(error) = list_error {
                // Do not report an unconfigured local server that was only probed.
                if provider.is_none() && !endpoint.is_configured() {
                    continue;
                }
                let cause = error.message.trim_start_matches(&format!("{}: ", endpoint.id));
                model_list.problems.push(format!("{}'s list is not live: {cause}", endpoint.id));
            }
            model_list.models.extend(listed.into_iter().map(|listed| Model::new(endpoint.clone(), listed)));
        }
        Ok(model_list)
    }

    /// Sets the key at the path `keys` in the user's settings file, or removes it if `value` is `null`.
    pub fn save_setting(&self, keys: &[&str], value: impl Into<Value>) -> Result<()> {
        settings_file::write_setting_value(&self.directories.locate_settings_file(), keys, &value.into())
    }

    /// Saves `model` as the user's default, unless its endpoint is reachable only through flags.
    pub fn save_default_model(&self, model: &Model) -> Result<()> {
        if [Endpoint::AD_HOC, Endpoint::SCRIPTED].contains(&model.endpoint.id.as_str()) {
            return Ok(());
        }
        // Store `provider/id` under the `model` key, unless the file has a conflicting `provider` key.
        if settings_file::read_settings_layer::<Settings>(&self.directories.locate_settings_file())?
            .contains_key("provider")
        {
            self.save_setting(&["provider"], model.endpoint.id.as_str())?;
            return self.save_setting(&["model"], model.id.as_str());
        }
        self.save_setting(&["model"], model.format_qualified_name())
    }
}
