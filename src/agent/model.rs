//! The model and reasoning effort of a session. A session's provider changes only through an explicit selection in that
//! session, or for one turn through the `fallback` setting.

use std::sync::Arc;

use super::handler::HANDLER_PROVIDER_ID;
use super::{FlagRole, Setup};
use crate::config::settings::{Auth, Effort};
use crate::context::{Error, Result, text};
use crate::model::{Endpoint, Model, catalog};
use crate::provider::select::{self, ModelSelection};
use crate::provider::{CapabilityCache, discover};
use crate::store::SessionInfo;

/// The model and reasoning effort that a session uses.
pub struct SessionModel {
    setup: Arc<Setup>,
    /// The model selection for new sessions: from the flags, or the latest selection in this run.
    default_choice: ModelSelection,
    default_effort: Option<Effort>,
    /// The model selection for this session, or an error if the selection cannot be satisfied.
    requested: Result<ModelSelection>,
    /// The resolved model. The error is deferred until a model is needed, because the REPL can start without one.
    current: Result<Model>,
    /// Whether `requested` was restored from a stored session.
    is_resumed: bool,
    /// Whether the model's metadata has been fetched from the server.
    has_metadata: bool,
    effort: Option<Effort>,
    /// The selected model, while `current` is a model from the `fallback` setting.
    primary: Option<Model>,
    /// Whether every fallback model has failed for the current request.
    pub(super) is_fallback_exhausted: bool,
}

impl SessionModel {
    /// Creates an instance that has no model until `restore_model_from_session` is called.
    pub(super) fn new(setup: Arc<Setup>) -> SessionModel {
        let effort = setup.options.effort.or(setup.get_settings().effort);
        SessionModel {
            default_choice: setup.options.choice.clone(),
            default_effort: effort,
            requested: Ok(setup.options.choice.clone()),
            current: Err(Error::usage("no model has been chosen")),
            is_resumed: false,
            has_metadata: false,
            effort,
            primary: None,
            is_fallback_exhausted: false,
            setup,
        }
    }

    pub(super) fn set_setup(&mut self, setup: Arc<Setup>) {
        self.setup = setup;
    }

    /// Copies the parent session's `model` and `effort`, for a sub-agent.
    pub(super) fn inherit_parent_model(&mut self, model: &Model, effort: Option<Effort>) {
        self.current = Ok(model.clone());
        self.has_metadata = true;
        self.effort = effort;
    }

    pub fn get_current_model(&self) -> Result<&Model> {
        self.current.as_ref().map_err(Clone::clone)
    }

    pub fn effort(&self) -> Option<Effort> {
        self.effort
    }

    /// Restores the model and effort stored in `info`, or applies the run's defaults if none are stored.
    pub(super) fn restore_model_from_session(&mut self, info: &SessionInfo, flag_role: FlagRole, has_handler: bool) {
        let options = &self.setup.options;
        // `level` and `effort` are stored together, so a session without `level` is new or was stored before both
        // fields were added.
        self.effort = match (flag_role, info.level) {
            (_, None) => self.default_effort,
            (FlagRole::Override, Some(_)) => options.effort.or(info.effort),
            (FlagRole::Defaults, Some(_)) => info.effort,
        };
        let flags_override_model = flag_role == FlagRole::Override && overrides_stored_model(&options.choice, info);
        self.is_resumed = !info.provider.is_empty() && !flags_override_model;
        self.requested = if self.is_resumed {
            self.build_stored_selection(info, flag_role)
        } else if flags_override_model {
            Ok(options.choice.clone())
        } else {
            Ok(self.default_choice.clone())
        };
        if has_handler && (self.is_resumed || !self.requested.as_ref().is_ok_and(ModelSelection::has_explicit_model)) {
            // Do not select a default model: the user has not selected a provider for this handler session.
            self.requested = Err(Error::usage("a handler answers this session, and no model was named"));
        }
        self.resolve_requested_model();
    }

    /// Builds the `ModelSelection` stored in `info`. Never falls back to the default model, which could send a local
    /// model's conversation to a remote provider.
    fn build_stored_selection(&self, info: &SessionInfo, flag_role: FlagRole) -> Result<ModelSelection> {
        if info.provider == HANDLER_PROVIDER_ID && info.model.is_empty() {
            let advice = "Set it up or trust it again, or name a model to send the conversation to";
            return Err(Error::usage(format!("this session ran on a handler, and there is none now. {advice}.")));
        }
        let flag_choice = &self.setup.options.choice;
        let is_same_base_url = flag_role == FlagRole::Override || hash_base_url(flag_choice) == info.address;
        if info.provider == Endpoint::AD_HOC && (flag_choice.base_url.is_none() || !is_same_base_url) {
            let cause = Error::usage("that needs its --base-url, and any --protocol");
            return Err(build_resume_error(&info.provider, &info.model, cause));
        }
        let mut stored = ModelSelection {
            provider: Some(info.provider.clone()),
            model: Some(info.model.clone()),
            ..flag_choice.clone()
        };
        if get_explicit_provider(flag_choice).is_some_and(|provider| provider != info.provider) {
            // `--protocol` and `--auth` apply only to the provider named by the flags.
            stored.protocol = None;
            stored.auth = None;
        }
        Ok(stored)
    }

    /// Retries model resolution if no model is resolved: the user may have signed in or started a server since the last
    /// attempt.
    pub fn resolve_model_if_missing(&mut self) {
        if self.current.is_err() {
            self.resolve_requested_model();
        }
    }

    fn resolve_requested_model(&mut self) {
        self.has_metadata = false;
        self.current = self.requested.clone().and_then(|requested| {
            let resolved = requested.resolve_model(&*self.setup.reload_settings()?, &self.setup.directories);
            match (resolved, &requested.provider, &requested.model) {
                (Err(error), Some(provider), Some(model)) if self.is_resumed => {
                    Err(build_resume_error(provider, model, error))
                }
                (resolved, ..) => resolved,
            }
        });
    }

    /// Returns the model, fetching its metadata from the server on first use.
    pub(super) fn load_metadata(&mut self) -> Result<&Model> {
        if !self.has_metadata {
            self.current = Ok(discover::describe_model(self.get_current_model()?, &self.setup.store)?);
            self.has_metadata = true;
        }
        self.get_current_model()
    }

    /// Returns whether a request that exhausts its retries is repeated with another model.
    pub(super) fn can_fall_back(&self) -> bool {
        !self.is_fallback_exhausted && !self.setup.get_settings().fallback.is_empty()
    }

    /// Replaces the current model with `model` until `restore_primary_model` is called. `model` is not stored with the
    /// session.
    pub(super) fn use_fallback_model(&mut self, model: Model) {
        let previous = std::mem::replace(&mut self.current, Ok(model));
        self.primary = self.primary.take().or(previous.ok());
    }

    pub(super) fn restore_primary_model(&mut self) {
        if let Some(primary) = self.primary.take() {
            self.current = Ok(primary);
        }
    }

    /// Reduces the context window to `window`, the size in tokens reported by the server.
    pub(super) fn set_reported_context_window(&mut self, window: u64) {
        if let Ok(model) = &mut self.current
            && window < model.get_context_window()
        {
            let was_assumed = model.known_window.is_none();
            model.known_window = Some(window);
            if was_assumed {
                CapabilityCache::record_context_window(model, &self.setup.store);
            }
        }
    }

    /// Sets the fallback context window to `window` tokens. The fallback applies while the actual size is unknown.
    pub(super) fn set_assumed_context_window(&mut self, window: u64) {
        if let Ok(model) = &mut self.current {
            model.assumed_window = window;
        }
    }

    /// Disables PDF input after the server has rejected a PDF, so that subsequent PDFs are converted to text.
    pub(super) fn disable_pdf_input(&mut self) {
        if let Ok(model) = &mut self.current {
            model.pdfs = false;
        }
    }

    /// Writes the model and effort into `info`. The caller must persist `info`.
    pub(super) fn write_session_info(&self, info: &mut SessionInfo) {
        info.effort = self.effort;
        if let Some(model) = self.primary.as_ref().or(self.current.as_ref().ok()) {
            info.provider = model.endpoint.id.clone();
            info.model = model.id.clone();
            let is_ad_hoc = model.endpoint.id == Endpoint::AD_HOC;
            info.address = if is_ad_hoc { hash_base_url(&self.setup.options.choice) } else { None };
        }
    }

    /// Resolves `name`, which is `provider/id` or a model id of the current provider or of the model's vendor.
    pub(super) fn resolve_model(&self, provider: Option<&str>, name: Option<&str>) -> Result<Model> {
        self.build_model_selection(provider, name)?.resolve_model(&self.setup.get_settings(), &self.setup.directories)
    }

    fn build_model_selection(&self, provider: Option<&str>, name: Option<&str>) -> Result<ModelSelection> {
        let previous = self.requested.as_ref().unwrap_or(&self.default_choice);
        let endpoints = previous.list_endpoints(&*self.setup.reload_settings()?, &self.setup.directories);
        let current = self.current.as_ref().ok().map(|model| model.endpoint.id.as_str());
        let is_provider =
            |prefix: &&str| *prefix == Endpoint::SCRIPTED || select::is_provider_prefix(prefix, &endpoints);
        let prefix = name.and_then(|name| name.split_once('/')).map(|(prefix, _)| prefix).filter(is_provider);
        // A gateway or local server may also serve a vendor's model, so infer the vendor only on a vendor endpoint.
        let is_vendor_endpoint = current.is_none_or(|id| catalog::list_built_in_models(id).next().is_some());
        let vendor =
            if is_vendor_endpoint { name.and_then(|name| select::find_vendor(name, &endpoints)) } else { None };
        let provider = provider.or(prefix).or(vendor).or(current);
        let is_same_provider = provider == Some(Endpoint::AD_HOC) || provider == current;
        Ok(ModelSelection {
            provider: provider.map(String::from),
            model: name.map(String::from),
            protocol: if is_same_provider { previous.protocol } else { None },
            auth: if is_same_provider || provider == Some("openai") { previous.auth } else { None },
            base_url: previous.base_url.clone(),
        })
    }

    /// Selects the default model of `provider`, the model `name`, or `name` from `provider`. The selection is unchanged
    /// on failure.
    pub(super) fn select_model(&mut self, provider: Option<&str>, name: Option<&str>) -> Result<()> {
        self.apply_model_selection(self.build_model_selection(provider, name)?)?;
        self.default_choice = self.requested.clone()?;
        Ok(())
    }

    pub(super) fn select_effort(&mut self, effort: Option<Effort>) {
        self.effort = effort;
        self.default_effort = effort;
    }

    /// Selects API key or subscription authentication. The selection is unchanged on failure.
    pub fn select_auth(&mut self, auth: Auth) -> Result<()> {
        self.apply_model_selection(ModelSelection { auth: Some(auth), ..self.build_current_selection()? })?;
        self.default_choice.auth = Some(auth);
        Ok(())
    }

    /// Resolves the model again after the settings or credentials have changed. The current model is unchanged on
    /// failure.
    pub fn reload_model(&mut self) -> Result<()> {
        self.apply_model_selection(self.build_current_selection()?)
    }

    /// Returns `requested` with `provider` and `model` overridden by the resolved model, if any.
    fn build_current_selection(&self) -> Result<ModelSelection> {
        let mut choice = self.requested.clone()?;
        if let Ok(model) = &self.current {
            choice.provider = Some(model.endpoint.id.clone());
            choice.model = Some(model.id.clone());
        }
        Ok(choice)
    }

    fn apply_model_selection(&mut self, choice: ModelSelection) -> Result<()> {
        let model = choice.resolve_model(&*self.setup.reload_settings()?, &self.setup.directories)?;
        self.requested =
            Ok(ModelSelection { provider: Some(model.endpoint.id.clone()), model: Some(model.id.clone()), ..choice });
        self.current = Ok(model);
        self.is_resumed = false;
        self.has_metadata = false;
        Ok(())
    }
}

fn get_explicit_provider(choice: &ModelSelection) -> Option<&str> {
    choice.provider.as_deref().or(choice.base_url.as_ref().map(|_| Endpoint::AD_HOC))
}

/// Returns whether `flags` specify a model, or a provider different from the provider stored in `info`.
fn overrides_stored_model(flags: &ModelSelection, info: &SessionInfo) -> bool {
    flags.model.is_some() || get_explicit_provider(flags).is_some_and(|provider| provider != info.provider)
}

fn hash_base_url(choice: &ModelSelection) -> Option<String> {
    choice.base_url.as_ref().map(|base_url| text::compute_sha256(base_url.as_bytes()))
}

fn build_resume_error(provider: &str, model: &str, cause: Error) -> Error {
    let message = format!("this session ran on {provider}/{model}: {cause}\nTo move it, name another model.");
    Error::new(cause.kind, message)
}
