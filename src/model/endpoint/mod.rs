//! Model endpoints: the built-in table, combined with environment variables and settings.

mod built_in;
mod claude;
mod cloud;
mod credential;
mod url;

pub use built_in::Dialect;
use built_in::{BUILT_IN_ENDPOINTS, BuiltInEndpoint};
use claude::ClaudeVariables;
use cloud::CLOUDS;
pub use cloud::{Cloud, CloudKind};
pub use credential::{Credential, Headers};

use super::catalog;
use crate::auth::credentials::CredentialStore;
use crate::config::settings::{Auth, Protocol, ProviderSettings};
use crate::config::{AppDirectories, ClaudeEnvironment, Settings, read_env_variable, variables};
use crate::context::{Error, ErrorKind, Result};
use crate::http;

/// A model server, with its protocol and credential.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub id: String,
    pub protocol: Protocol,
    pub dialect: Dialect,
    /// The configured base URL, from which `build_url` derives request URLs.
    pub base_url: String,
    pub credential: Credential,
    /// The source of the configuration, such as a variable name. `None` if the endpoint is unconfigured.
    pub source: Option<String>,
    /// The source of a cloud's credential, which exists even if the endpoint is unconfigured.
    pub credential_source: Option<String>,
    pub default_model: Option<String>,
    /// Whether the endpoint is a local server that is probed at its default port.
    pub is_probed: bool,
    pub settings: ProviderSettings,
    pub cloud: Option<Cloud>,
    pub claude: ClaudeVariables,
}

impl Endpoint {
    pub const AD_HOC: &str = "custom";
    pub const SCRIPTED: &str = "scripted";

    /// Returns all endpoints in order of preference, configured or not: a selected cloud, the built-in endpoints, the
    /// endpoints in `settings`, and the other clouds.
    pub fn load_endpoints(settings: &Settings, directories: &AppDirectories, auth: Option<Auth>) -> Vec<Endpoint> {
        let mut endpoints: Vec<_> = BUILT_IN_ENDPOINTS
            .iter()
            .map(|built_in| Endpoint::from_built_in(built_in, settings.providers.get(built_in.id)))
            .collect();
        let clouds = || CLOUDS.iter().filter(|cloud| !cloud.is_replaced(settings));
        for (id, provider_settings) in &settings.providers {
            if !BUILT_IN_ENDPOINTS.iter().any(|built_in| built_in.id == id) && !clouds().any(|cloud| cloud.id == id) {
                endpoints.push(Endpoint::from_settings(id, provider_settings));
            }
        }
        let stored = CredentialStore::load_credentials(directories);
        for endpoint in &mut endpoints {
            endpoint.resolve_credential(&stored, directories, auth);
        }
        let variables = ClaudeEnvironment::load(directories);
        endpoints.extend(clouds().map(|cloud| cloud.build_endpoint(settings, &variables, &stored, directories)));
        endpoints.sort_by_key(|endpoint| !endpoint.is_selected_cloud());
        endpoints
    }

    /// Creates the endpoint for `--base-url`, which has no credential.
    pub fn from_base_url(base_url: &str, protocol: Option<Protocol>) -> Endpoint {
        let settings = ProviderSettings { protocol, base_url: Some(base_url.into()), ..ProviderSettings::default() };
        Endpoint { source: Some("--base-url".into()), ..Endpoint::from_settings(Endpoint::AD_HOC, &settings) }
    }

    /// Creates the endpoint of the scripted provider, which reads replies from a file.
    pub fn new_scripted() -> Endpoint {
        Endpoint::from_settings(Endpoint::SCRIPTED, &ProviderSettings::default())
    }

    /// Returns the names of the environment variables that hold model credentials.
    pub fn list_key_variables(settings: &Settings) -> impl Iterator<Item = &str> {
        let mut names = vec![credential::ANTHROPIC_TOKEN, credential::ANTHROPIC_HEADERS, "CLAUDE_CODE_OAUTH_TOKEN"];
        names.extend(BUILT_IN_ENDPOINTS.iter().filter_map(|built_in| built_in.key_variable));
        names.extend(CLOUDS.iter().filter_map(|cloud| cloud.key_variable).chain([cloud::FOUNDRY_TOKEN]));
        for provider_settings in settings.providers.values() {
            names.extend(provider_settings.api_key_env.as_deref());
            // Filter by name, since a header may also reference a variable that commands need, such as `USER`.
            let header_variables =
                provider_settings.headers.values().flat_map(|value| variables::list_variable_names(value));
            let words = ["KEY", "TOKEN", "SECRET", "AUTH", "PASS"];
            names.extend(header_variables.filter(|name| words.iter().any(|word| name.to_uppercase().contains(word))));
        }
        names.into_iter()
    }

    /// Returns the names of the non-secret environment variables that select a base URL or a model.
    pub fn list_url_variables() -> impl Iterator<Item = &'static str> {
        BUILT_IN_ENDPOINTS
            .iter()
            .map(|built_in| built_in.url_variable)
            .chain([claude::MODEL_VARIABLE, "OLLAMA_CONTEXT_LENGTH"])
            .chain(claude::ALIAS_VARIABLES.map(|(_, name)| name))
            .chain(cloud::list_configuration_variables())
    }

    fn from_settings(id: &str, settings: &ProviderSettings) -> Endpoint {
        let mut endpoint = Endpoint {
            id: id.into(),
            protocol: settings.protocol.unwrap_or(Protocol::Chat),
            dialect: Dialect::Generic,
            base_url: String::new(),
            credential: Credential::Anonymous,
            source: None,
            credential_source: None,
            default_model: settings.model.clone(),
            is_probed: false,
            settings: settings.clone(),
            cloud: None,
            claude: ClaudeVariables::default(),
        };
        if let Some(url) = &settings.base_url {
            endpoint.set_base_url(url, "settings");
        }
        endpoint
    }

    fn from_built_in(built_in: &BuiltInEndpoint, provider_settings: Option<&ProviderSettings>) -> Endpoint {
        let mut endpoint = Endpoint::from_settings(built_in.id, &provider_settings.cloned().unwrap_or_default());
        endpoint.protocol = endpoint.settings.protocol.unwrap_or(built_in.protocol);
        if endpoint.dialect == Dialect::Generic {
            endpoint.dialect = built_in.dialect;
        }
        endpoint.is_probed = built_in.key_variable.is_none();
        if let Some(name) = built_in.key_variable {
            endpoint.settings.api_key_env.get_or_insert(name.into());
        }
        if endpoint.base_url.is_empty() {
            match read_env_variable(built_in.url_variable) {
                Some(url) => endpoint.set_base_url(&url, built_in.url_variable),
                None => endpoint.base_url = built_in.url.into(),
            }
        }
        if endpoint.is_probed && !endpoint.base_url.contains("://") {
            endpoint.base_url = url::add_scheme_and_port(&endpoint.base_url, built_in.url);
        }
        if built_in.id == "anthropic" {
            // Only the process environment applies: Claude Code's settings may describe a gateway that is not in use.
            endpoint.claude = ClaudeVariables::load(&ClaudeEnvironment::default());
            endpoint.set_default_claude_model();
        }
        // A model from the settings takes precedence at a host of many vendors' models.
        if !endpoint.settings.models.is_empty() && catalog::list_hosted_models(built_in.id).next().is_some() {
            return endpoint;
        }
        endpoint.default_model = endpoint.default_model.or(built_in.default_model.map(String::from));
        endpoint
    }

    fn set_base_url(&mut self, url: &str, source: &str) {
        self.base_url = url.trim_end_matches('/').into();
        self.source = Some(source.into());
        // A Foundry resource serves GPT under `/openai` and Claude under `/anthropic`.
        if let Some(dialect) = url::parse_host(url).and_then(|host| built_in::detect_dialect(&host))
            && !(dialect == Dialect::Azure && url.contains(".com/anthropic"))
        {
            self.dialect = dialect;
        }
        if self.default_model.is_none() {
            self.default_model = self.parse_azure_deployment().map(String::from);
        }
    }

    /// Returns `source` for use in a message.
    pub fn describe_source(&self) -> &str {
        self.source.as_deref().or(self.credential_source.as_deref()).unwrap_or("the default configuration")
    }

    /// Returns whether the base URL is Anthropic's API rather than a gateway.
    pub fn is_anthropic_api(&self) -> bool {
        self.get_root_url() == "https://api.anthropic.com"
    }

    /// Returns whether the endpoint is built in and has an overridden base URL, which may serve any model.
    pub fn is_gateway(&self) -> bool {
        let is_redirected = |built_in: &BuiltInEndpoint| built_in.id == self.id && built_in.url != self.base_url;
        !self.credential.is_subscription() && BUILT_IN_ENDPOINTS.iter().any(is_redirected)
    }

    /// Returns whether the endpoint has a source, a base URL and a credential. A probed endpoint may be usable even if
    /// the result is `false`.
    pub fn is_configured(&self) -> bool {
        self.source.is_some() && !self.base_url.is_empty() && self.credential.get_setup_hint().is_none()
    }

    /// Fails if the endpoint is disabled, or lacks a credential or a valid base URL.
    pub fn validate_configuration(&self) -> Result<()> {
        let id = &self.id;
        if self.settings.disabled {
            return Err(Error::usage(format!("{id} is disabled; remove providers.{id}.disabled from the settings")));
        }
        if let Some(hint) = self.credential.get_setup_hint() {
            return Err(Error::new(ErrorKind::Auth, hint));
        }
        if id == Endpoint::SCRIPTED {
            return Ok(());
        }
        if let Some(cloud) = &self.cloud {
            cloud.validate_configuration(self)?;
        }
        if self.base_url.is_empty() {
            let built_in = BUILT_IN_ENDPOINTS.iter().find(|built_in| built_in.id == id);
            let variable = built_in.map(|built_in| format!("{} or ", built_in.url_variable)).unwrap_or_default();
            return Err(Error::usage(format!("{id} has no base URL: set {variable}providers.{id}.baseUrl")));
        }
        http::parse_url(&self.base_url).map_err(Error::usage)?;
        Ok(())
    }
}
