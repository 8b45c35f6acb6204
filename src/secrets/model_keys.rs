//! The environment variables that hold API keys of model hosts.

use crate::config::{AppDirectories, Settings};
use crate::model::Endpoint;

/// The variables of hosts that have no built-in endpoint. A variable that builds also use, such as `HF_TOKEN` or
/// `GOOGLE_API_KEY`, is not listed.
#[rustfmt::skip]
const OTHER_HOST_VARIABLES: &[&str] = &[
    "AI21_API_KEY", "AI_GATEWAY_API_KEY", "AZURE_API_KEY", "AZURE_OPENAI_AD_TOKEN", "BASETEN_API_KEY",
    "CODESTRAL_API_KEY", "CODEX_API_KEY", "COHERE_API_KEY", "CO_API_KEY", "DEEPINFRA_API_KEY", "FIREWORKS_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY", "GROK_API_KEY", "HYPERBOLIC_API_KEY", "LITELLM_API_KEY", "LLAMA_API_KEY",
    "NEBIUS_API_KEY", "NOVITA_API_KEY", "NVIDIA_API_KEY", "OLLAMA_API_KEY", "PERPLEXITY_API_KEY", "REPLICATE_API_TOKEN",
    "SAMBANOVA_API_KEY", "SILICONFLOW_API_KEY", "TOGETHERAI_API_KEY", "VOYAGE_API_KEY", "ZHIPU_API_KEY",
];

pub(super) fn list_key_variables(settings: &Settings, directories: &AppDirectories) -> Vec<String> {
    let other_names = OTHER_HOST_VARIABLES.iter().chain(Endpoint::list_aws_key_variables(settings, directories));
    Endpoint::list_key_variables(settings).chain(other_names.copied()).map(String::from).collect()
}
