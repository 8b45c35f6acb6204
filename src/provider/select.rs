//! Selects the endpoint and model from the flags, settings and environment.

use super::discover;
use crate::NAME;
use crate::config::settings::{Auth, Protocol};
use crate::config::{AppDirectories, Settings};
use crate::context::{Error, ErrorKind, Result, text};
use crate::model::catalog::{self, ModelMetadata, Rates};
use crate::model::{Credential, Endpoint, Model};

/// The model options from the command line. Unset fields default to the settings.
#[derive(Clone, Debug, Default)]
pub struct ModelSelection {
    pub provider: Option<String>,
    /// An id, or `provider/id`.
    pub model: Option<String>,
    pub auth: Option<Auth>,
    pub base_url: Option<String>,
    pub protocol: Option<Protocol>,
}

/// An optional provider and an optional model id.
#[derive(Clone, Copy)]
struct ModelReference<'a> {
    provider: Option<&'a str>,
    model: Option<&'a str>,
}

impl<'a> ModelReference<'a> {
    /// Splits `model` of the form `provider/id`, unless the slash is part of the id.
    fn new(provider: Option<&'a str>, model: Option<&'a str>, endpoints: &[Endpoint]) -> ModelReference<'a> {
        let is_provider = |prefix: &str| match provider {
            Some(explicit) => explicit == prefix,
            None => is_provider_prefix(prefix, endpoints),
        };
        match model.and_then(|model| model.split_once('/')) {
            Some((prefix, id)) if is_provider(prefix) => {
                // In OpenRouter's own model ids, such as `openrouter/auto`, the prefix is part of the id.
                let is_complete_id = prefix == "openrouter" && !id.contains('/');
                ModelReference { provider: Some(prefix), model: if is_complete_id { model } else { Some(id) } }
            }
            _ => ModelReference { provider, model },
        }
    }
}

/// Returns whether `prefix` in the model name `prefix/id` names a provider rather than being part of the id.
pub fn is_provider_prefix(prefix: &str, endpoints: &[Endpoint]) -> bool {
    // OpenRouter and LM Studio have model ids such as `qwen/qwen3-coder`.
    let is_ambiguous = ["qwen", "minimax"].contains(&prefix);
    endpoints.iter().any(|endpoint| endpoint.id == prefix && (!is_ambiguous || endpoint.is_configured()))
}

/// Returns whether the model catalog has built-in models for `provider`.
fn is_vendor(provider: &str) -> bool {
    catalog::list_built_in_models(provider).next().is_some()
}

/// Returns the provider of the built-in model `id`. A selected cloud replaces Anthropic.
pub fn find_vendor<'a>(id: &str, endpoints: &'a [Endpoint]) -> Option<&'a str> {
    let vendor = catalog::find_provider(id)?;
    let cloud = endpoints.iter().find(|endpoint| vendor == "anthropic" && endpoint.is_selected_cloud());
    Some(cloud.map_or(vendor, |endpoint| &endpoint.id))
}

impl ModelSelection {
    pub fn has_explicit_model(&self) -> bool {
        self.provider.is_some() || self.model.is_some() || self.base_url.is_some()
    }

    /// Returns the candidate endpoints in order of preference.
    pub fn list_endpoints(&self, settings: &Settings, directories: &AppDirectories) -> Vec<Endpoint> {
        let ad_hoc = self.base_url.as_deref().map(|url| Endpoint::from_base_url(url, self.protocol));
        ad_hoc.into_iter().chain(Endpoint::load_endpoints(settings, directories, self.auth.or(settings.auth))).collect()
    }

    /// Resolves the model. Uses the network only if no endpoint is configured or the endpoint has no default model.
    pub fn resolve_model(&self, settings: &Settings, directories: &AppDirectories) -> Result<Model> {
        let mut endpoints = self.list_endpoints(settings, directories);
        endpoints.push(Endpoint::new_scripted());
        let ModelReference { provider, model: id } = self.resolve_reference(settings, &endpoints);
        let mut endpoint = match provider {
            Some(name) => find_endpoint(name, &endpoints)?,
            None => self.find_usable_endpoint(id, settings, directories, &endpoints)?,
        };
        endpoint.validate_configuration()?;
        if let Some(protocol) = self.protocol.filter(|_| endpoint.cloud.is_none()) {
            endpoint.protocol = protocol;
            endpoint.settings.protocol = Some(protocol);
        }
        let first_configured_model = || endpoint.settings.models.keys().next().cloned();
        let id = id
            .map(|id| endpoint.resolve_model_id(id))
            .or(endpoint.default_model.clone())
            .or_else(first_configured_model);
        if endpoint.id == Endpoint::SCRIPTED {
            let file =
                id.ok_or_else(|| Error::usage("the scripted provider needs a file of replies: add --model FILE"))?;
            let id = std::path::absolute(file)?.to_string_lossy().into_owned();
            let metadata = ModelMetadata {
                window: Some(200_000),
                images: Some(true),
                rates: Some(Rates::FREE),
                ..ModelMetadata::from_id(id)
            };
            return Ok(Model::new(endpoint, metadata));
        }
        let id = id.map_or_else(|| fetch_first_model(&endpoint), Ok)?;
        Ok(Model::new(endpoint, ModelMetadata::from_id(id)))
    }

    /// Returns the provider and model from the flags, falling back to the settings.
    fn resolve_reference<'a>(&'a self, settings: &'a Settings, endpoints: &'a [Endpoint]) -> ModelReference<'a> {
        let ad_hoc = self.base_url.is_some().then_some(Endpoint::AD_HOC);
        let in_settings = ModelReference::new(settings.provider.as_deref(), settings.model.as_deref(), endpoints);
        let explicit = ModelReference::new(self.provider.as_deref().or(ad_hoc), self.model.as_deref(), endpoints);
        match (explicit.provider, explicit.model) {
            (None, None) => in_settings,
            (Some(_), None) if explicit.provider == in_settings.provider => in_settings,
            (Some(_), _) => explicit,
            // A vendor serves only its own models, so `--model gpt-…` overrides a configured `anthropic` provider.
            (None, Some(id)) if catalog::find_provider(id).is_some() && in_settings.provider.is_some_and(is_vendor) => {
                explicit
            }
            (None, Some(_)) => ModelReference { provider: in_settings.provider, ..explicit },
        }
    }

    fn find_usable_endpoint(
        &self,
        id: Option<&str>,
        settings: &Settings,
        directories: &AppDirectories,
        endpoints: &[Endpoint],
    ) -> Result<Endpoint> {
        let enabled = || endpoints.iter().filter(|endpoint| !endpoint.settings.disabled);
        let configured = || enabled().filter(|endpoint| endpoint.is_configured() && !endpoint.is_probed);
        let has_model = |endpoint: &&Endpoint| id.is_some_and(|id| endpoint.settings.models.contains_key(id));
        let vendor = id.and_then(|id| find_vendor(id, endpoints));
        // Another vendor would reject the model, but a gateway or a self-hosted server may serve the model.
        let can_serve = |endpoint: &&Endpoint| match vendor {
            None => true,
            Some(vendor) if endpoint.cloud.is_some() => vendor == "anthropic",
            Some(_) => !is_vendor(&endpoint.id),
        };
        // A selected cloud is used even if it is misconfigured, so that its prompts never go to another host.
        let is_cloud_host =
            |endpoint: &&Endpoint| endpoint.is_selected_cloud() && vendor.is_none_or(|vendor| vendor == endpoint.id);
        let probed = || enabled().filter(|endpoint| endpoint.is_probed);
        let endpoint_match = (probed().chain(configured()).find(has_model))
            .or_else(|| {
                configured().find(|endpoint| catalog::list_hosted_models(&endpoint.id).any(|hosted| Some(hosted) == id))
            })
            .or_else(|| endpoints.iter().find(is_cloud_host))
            .or_else(|| configured().find(|endpoint| Some(endpoint.id.as_str()) == vendor))
            .or_else(|| configured().filter(can_serve).min_by_key(|endpoint| endpoint.credential.is_subscription()))
            .or_else(|| configured().find(|endpoint| endpoint.is_gateway()));
        if let Some(endpoint) = endpoint_match {
            return Ok(endpoint.clone());
        }
        if let Some(vendor) = vendor {
            return find_endpoint(vendor, endpoints);
        }
        if self.auth.or(settings.auth) == Some(Auth::Subscription) {
            // Return the default provider, whose validation error explains the missing subscription login.
            let endpoint_with_key = Endpoint::load_endpoints(settings, directories, None)
                .into_iter()
                .find(|e| e.is_configured() && !e.is_probed);
            return find_endpoint(endpoint_with_key.as_ref().map_or("openai", |endpoint| &endpoint.id), endpoints);
        }
        let is_reachable =
            |endpoint: &&Endpoint| discover::fetch_models(endpoint).is_ok_and(|models| !models.is_empty());
        let has_url_mismatch = |endpoint: &&Endpoint| matches!(endpoint.credential, Credential::UrlMismatch(_));
        // An endpoint with a URL mismatch fails `validate` with an error that explains the mismatch.
        probed()
            .find(is_reachable)
            .or_else(|| enabled().find(has_url_mismatch))
            .cloned()
            .ok_or_else(build_no_endpoint_error)
    }
}

pub fn find_endpoint(name: &str, endpoints: &[Endpoint]) -> Result<Endpoint> {
    endpoints.iter().find(|endpoint| endpoint.id.eq_ignore_ascii_case(name)).cloned().ok_or_else(|| {
        let suggestion = text::suggest_name(name, endpoints.iter().map(|endpoint| endpoint.id.as_str()));
        Error::usage(format!("there is no provider `{name}`.{suggestion} `{NAME} doctor` lists them."))
    })
}

fn fetch_first_model(endpoint: &Endpoint) -> Result<String> {
    let build_error = |kind, cause: &str| {
        let display_url = crate::http::redact_url(&endpoint.base_url);
        Error::new(kind, format!("cannot ask {display_url} for its models: {cause} (or name one with --model)"))
    };
    let models = discover::fetch_models(endpoint).map_err(|error| build_error(error.kind, &error.message))?;
    let first = models.into_iter().map(|model| model.id).find(|id| !id.contains("embed"));
    first.ok_or_else(|| build_error(ErrorKind::Provider, "the model list is empty; install a model"))
}

fn build_no_endpoint_error() -> Error {
    Error::new(
        ErrorKind::Auth,
        format!(
            "no model is connected. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or run `{NAME} login`.\n\
             For a local model, start Ollama or LM Studio, or pass --base-url http://127.0.0.1:8080/v1.\n\
             To see a turn without any model, run `{NAME} --demo`."
        ),
    )
}
