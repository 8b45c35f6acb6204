//! Claude on Amazon Bedrock, Google Vertex AI and Microsoft Foundry, configured by Claude Code's variables.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::claude::ClaudeVariables;
use super::credential::ANTHROPIC_TOKEN;
use super::{Credential, Dialect, Endpoint};
use crate::NAME;
use crate::auth::aws::{self, AwsProfile, AwsSigner};
use crate::auth::credentials::CredentialStore;
use crate::auth::{KeyCommand, KeyFormat};
use crate::config::settings::{Protocol, ProviderSettings};
use crate::config::{AppDirectories, ClaudeEnvironment, Settings};
use crate::context::{Error, Result, text};
use crate::model::catalog;

pub(super) const FOUNDRY_TOKEN: &str = "ANTHROPIC_FOUNDRY_AUTH_TOKEN";
/// The non-secret variables that are not listed in `CLOUDS`.
const LOCATION_VARIABLES: [&str; 9] = [
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    "CLOUD_ML_REGION",
    "ANTHROPIC_VERTEX_PROJECT_ID",
    "GOOGLE_CLOUD_PROJECT",
    "GCLOUD_PROJECT",
    "ANTHROPIC_FOUNDRY_RESOURCE",
];
/// The characters that are percent-encoded in a path segment.
const SEGMENT_ESCAPE_SET: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'@');
/// The catalog models whose cloud ids have a suffix: the id, the suffix on Bedrock, and the suffix on Vertex.
const MODEL_ID_SUFFIXES: [(&str, &str, &str); 3] = [
    ("claude-haiku-4-5", "-20251001-v1:0", "@20251001"),
    ("claude-opus-4-5", "-20251101-v1:0", "@20251101"),
    ("claude-opus-4-6", "-v1", ""),
];

/// A cloud that serves Claude.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CloudKind {
    Bedrock,
    Vertex,
    Foundry,
}

/// The provider id and variable names of one cloud.
pub(super) struct CloudDefinition {
    kind: CloudKind,
    pub id: &'static str,
    /// The variable that makes this cloud the host of Claude models.
    selection_variable: &'static str,
    /// The variable that disables authentication, for a gateway that adds the credentials.
    skip_auth_variable: &'static str,
    url_variable: &'static str,
    pub key_variable: Option<&'static str>,
}

pub(super) const CLOUDS: [CloudDefinition; 3] = [
    CloudDefinition {
        kind: CloudKind::Bedrock,
        id: "bedrock",
        selection_variable: "CLAUDE_CODE_USE_BEDROCK",
        skip_auth_variable: "CLAUDE_CODE_SKIP_BEDROCK_AUTH",
        url_variable: "ANTHROPIC_BEDROCK_BASE_URL",
        key_variable: Some("AWS_BEARER_TOKEN_BEDROCK"),
    },
    CloudDefinition {
        kind: CloudKind::Vertex,
        id: "vertex",
        selection_variable: "CLAUDE_CODE_USE_VERTEX",
        skip_auth_variable: "CLAUDE_CODE_SKIP_VERTEX_AUTH",
        url_variable: "ANTHROPIC_VERTEX_BASE_URL",
        key_variable: None,
    },
    CloudDefinition {
        kind: CloudKind::Foundry,
        id: "foundry",
        selection_variable: "CLAUDE_CODE_USE_FOUNDRY",
        skip_auth_variable: "CLAUDE_CODE_SKIP_FOUNDRY_AUTH",
        url_variable: "ANTHROPIC_FOUNDRY_BASE_URL",
        key_variable: Some("ANTHROPIC_FOUNDRY_API_KEY"),
    },
];

/// The cloud-specific configuration of an endpoint.
#[derive(Clone, Debug)]
pub struct Cloud {
    pub kind: CloudKind,
    pub selection_variable: &'static str,
    /// Whether `selection_variable` is set. Claude models then go to this cloud unless another provider is named.
    pub is_selected: bool,
    region: String,
    /// The Google Cloud project id; empty if unset.
    project: String,
}

impl CloudDefinition {
    /// Returns whether the user has chosen this cloud, by its variable or in `settings`.
    fn is_in_use(&self, settings: &Settings, variables: &ClaudeEnvironment) -> bool {
        let names = [&settings.provider, &settings.model, &settings.session.compact_model].into_iter().flatten();
        let mut names = names.chain(&settings.fallback).chain(settings.providers.keys());
        variables.is_enabled(self.selection_variable) || names.any(|name| name.split('/').next() == Some(self.id))
    }

    /// Returns whether `settings` define an unrelated endpoint that has this cloud's id.
    pub fn is_replaced(&self, settings: &Settings) -> bool {
        settings
            .providers
            .get(self.id)
            .is_some_and(|provider| provider.protocol.is_some() && provider.base_url.is_some())
    }

    pub fn build_endpoint(
        &self,
        settings: &Settings,
        variables: &ClaudeEnvironment,
        stored: &CredentialStore,
        directories: &AppDirectories,
    ) -> Endpoint {
        let find_variable = |names: &[&str]| names.iter().find_map(|name| variables.get(name));
        let profile = AwsProfile::new(variables, directories);
        let region = match self.kind {
            CloudKind::Bedrock => find_variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])
                .or_else(|| profile.read_region())
                .unwrap_or("us-east-1".into()),
            CloudKind::Vertex | CloudKind::Foundry => variables.get("CLOUD_ML_REGION").unwrap_or("global".into()),
        };
        let cloud = Cloud {
            kind: self.kind,
            selection_variable: self.selection_variable,
            is_selected: variables.is_enabled(self.selection_variable),
            project: find_variable(&["ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"])
                .unwrap_or_default(),
            region,
        };
        let mut provider_settings: ProviderSettings = settings.providers.get(self.id).cloned().unwrap_or_default();
        provider_settings.api_key_env = provider_settings.api_key_env.or(self.key_variable.map(String::from));
        let mut endpoint = Endpoint::from_settings(self.id, &provider_settings);
        if endpoint.base_url.is_empty() {
            let url = variables.get(self.url_variable).unwrap_or_else(|| cloud.build_default_url(variables));
            endpoint.base_url = url.trim_end_matches('/').into();
        }
        endpoint.protocol = Protocol::Messages;
        endpoint.dialect = Dialect::Generic;
        // Without the selection, these variables are meant for Anthropic's API or for another cloud.
        if cloud.is_selected {
            endpoint.claude = ClaudeVariables::load(variables);
        }
        let is_in_use = self.is_in_use(settings, variables);
        let explicit_credential = endpoint
            .find_key_credential(stored, directories)
            .or_else(|| self.find_variable_credential(variables, cloud.is_selected));
        // Most cloud users have a signed-in CLI, so that alone must not make this the default provider.
        let is_configured = is_in_use || explicit_credential.is_some();
        let (credential, source) = explicit_credential.unwrap_or_else(|| match self.kind {
            CloudKind::Bedrock => build_aws_credential(AwsSigner::new(&cloud.region, profile, variables), is_in_use),
            CloudKind::Vertex => build_cli_credential("gcloud auth application-default print-access-token", directories),
            CloudKind::Foundry => build_cli_credential(
                "az account get-access-token --resource https://cognitiveservices.azure.com --query accessToken --output tsv",
                directories,
            ),
        });
        endpoint.credential = credential;
        endpoint.credential_source = Some(source.clone());
        endpoint.source = is_configured.then_some(source);
        endpoint.cloud = Some(cloud);
        endpoint.set_default_claude_model();
        endpoint
    }

    /// Returns the credential that `variables` specify, other than AWS keys, and the name of its variable.
    fn find_variable_credential(
        &self,
        variables: &ClaudeEnvironment,
        is_selected: bool,
    ) -> Option<(Credential, String)> {
        let read_secret = |name: &str, create_credential: fn(String) -> Credential| {
            let secret = variables.get(name)?;
            KeyCommand::register_secrets([secret.clone()]);
            Some((create_credential(secret), name.to_owned()))
        };
        if let Some(credential) = self.key_variable.and_then(|name| read_secret(name, Credential::Key)) {
            return Some(credential);
        }
        if self.kind == CloudKind::Foundry
            && let Some(credential) = read_secret(FOUNDRY_TOKEN, Credential::Token)
        {
            return Some(credential);
        }
        if !variables.is_enabled(self.skip_auth_variable) {
            return None;
        }
        let gateway_token = if is_selected { read_secret(ANTHROPIC_TOKEN, Credential::Token) } else { None };
        gateway_token.or_else(|| Some((Credential::Anonymous, self.skip_auth_variable.into())))
    }
}

fn build_aws_credential(signer: AwsSigner, is_in_use: bool) -> (Credential, String) {
    let source = signer.describe_source();
    // `list_aws_key_variables` hides these keys from commands only if Bedrock is in use from the start.
    if signer.has_environment_credentials() && !is_in_use {
        let hint =
            format!("bedrock uses {source} only if CLAUDE_CODE_USE_BEDROCK=1 is set or the settings name bedrock");
        return (Credential::Missing(hint), source);
    }
    (Credential::Aws(signer.into()), source)
}

fn build_cli_credential(command_line: &str, directories: &AppDirectories) -> (Credential, String) {
    let words: Vec<_> = command_line.split(' ').collect();
    let command = KeyCommand::from_cloud_cli(&words, &directories.home, KeyFormat::AccessToken);
    (Credential::Command(command), words[0].into())
}

/// Returns the non-secret variables that configure the clouds.
pub(super) fn list_configuration_variables() -> impl Iterator<Item = &'static str> {
    let names =
        CLOUDS.iter().flat_map(|cloud| [cloud.selection_variable, cloud.skip_auth_variable, cloud.url_variable]);
    names.chain(LOCATION_VARIABLES)
}

impl Endpoint {
    /// Returns the names of the AWS key variables if they are model credentials. Without Bedrock they are ordinary
    /// variables that commands may need.
    pub fn list_aws_key_variables(settings: &Settings, directories: &AppDirectories) -> &'static [&'static str] {
        let [bedrock, ..] = &CLOUDS;
        let has_keys = aws::KEY_VARIABLES.iter().any(|name| std::env::var_os(name).is_some());
        if has_keys && bedrock.is_in_use(settings, &ClaudeEnvironment::load(directories)) {
            &aws::KEY_VARIABLES
        } else {
            &[]
        }
    }

    pub fn get_cloud_kind(&self) -> Option<CloudKind> {
        self.cloud.as_ref().map(|cloud| cloud.kind)
    }

    pub fn is_selected_cloud(&self) -> bool {
        self.cloud.as_ref().is_some_and(|cloud| cloud.is_selected)
    }

    /// Returns the value of the body's `anthropic_version` field, for a cloud that takes the version in the body and
    /// the model in the path.
    pub fn get_body_api_version(&self) -> Option<&'static str> {
        match self.get_cloud_kind()? {
            CloudKind::Bedrock => Some("bedrock-2023-05-31"),
            CloudKind::Vertex => Some("vertex-2023-10-16"),
            CloudKind::Foundry => None,
        }
    }
}

impl Cloud {
    /// Builds the base URL, which is empty for Foundry without a resource name.
    fn build_default_url(&self, variables: &ClaudeEnvironment) -> String {
        match (self.kind, self.region.as_str()) {
            (CloudKind::Bedrock, region) => format!("https://bedrock-runtime.{region}.amazonaws.com"),
            (CloudKind::Vertex, "global") => "https://aiplatform.googleapis.com/v1".into(),
            (CloudKind::Vertex, region @ ("us" | "eu")) => format!("https://aiplatform.{region}.rep.googleapis.com/v1"),
            (CloudKind::Vertex, region) => format!("https://{region}-aiplatform.googleapis.com/v1"),
            (CloudKind::Foundry, _) => variables
                .get("ANTHROPIC_FOUNDRY_RESOURCE")
                .filter(|resource| is_host_label(resource))
                .map(|resource| format!("https://{resource}.services.ai.azure.com/anthropic"))
                .unwrap_or_default(),
        }
    }

    pub(super) fn validate_configuration(&self, endpoint: &Endpoint) -> Result<()> {
        let problem = match self.kind {
            CloudKind::Foundry if endpoint.base_url.is_empty() => {
                "has no address: set ANTHROPIC_FOUNDRY_RESOURCE to the resource's name, or ANTHROPIC_FOUNDRY_BASE_URL"
                    .into()
            }
            CloudKind::Vertex if self.project.is_empty() => "has no project: set ANTHROPIC_VERTEX_PROJECT_ID".into(),
            CloudKind::Bedrock | CloudKind::Vertex if !is_host_label(&self.region) => {
                format!("has the invalid region `{}`", text::truncate_line(&self.region, 60))
            }
            _ => return Ok(()),
        };
        Err(Error::usage(format!("{} {problem} (`{NAME} help providers`)", endpoint.id)))
    }

    /// Returns the path of a request to `model_id`, or `None` if the cloud uses Anthropic's path.
    pub(super) fn build_model_path(&self, model_id: &str, is_streaming: bool) -> Option<String> {
        let [model, project] =
            [model_id, &self.project].map(|segment| utf8_percent_encode(segment, SEGMENT_ESCAPE_SET));
        match self.kind {
            CloudKind::Bedrock => {
                Some(format!("model/{model}/{}", if is_streaming { "invoke-with-response-stream" } else { "invoke" }))
            }
            CloudKind::Vertex => Some(format!(
                "projects/{project}/locations/{}/publishers/anthropic/models/{model}:{}",
                self.region,
                if is_streaming { "streamRawPredict" } else { "rawPredict" }
            )),
            CloudKind::Foundry => None,
        }
    }

    /// Converts the catalog's `id` for a Claude model to this cloud's id. Any other `id` is returned unchanged.
    pub(super) fn convert_model_id(&self, id: &str) -> String {
        if !catalog::list_built_in_models("anthropic").any(|known_id| known_id == id) {
            return id.into();
        }
        let suffixes = MODEL_ID_SUFFIXES.into_iter().find(|(known_id, ..)| *known_id == id);
        let (_, bedrock_suffix, vertex_suffix) = suffixes.unwrap_or_default();
        match self.kind {
            CloudKind::Bedrock => {
                let geographies = [("us-gov-", "us-gov"), ("us-", "us"), ("eu-", "eu"), ("ap-", "apac")];
                let geography = geographies.iter().find(|(prefix, _)| self.region.starts_with(prefix));
                format!("{}.anthropic.{id}{bedrock_suffix}", geography.map_or("global", |(_, name)| name))
            }
            CloudKind::Vertex => format!("{id}{vertex_suffix}"),
            CloudKind::Foundry => id.into(),
        }
    }
}

/// Returns whether `name` can be inserted in a host name without changing the domain.
fn is_host_label(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
