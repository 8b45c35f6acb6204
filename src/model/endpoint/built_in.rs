//! The built-in endpoints, which need only an API key or a running local server.

use crate::config::settings::Protocol::{self, Chat, Messages, Ollama, Responses};

/// A provider-specific variant of a protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// An unknown provider. Requests contain only the fields that all providers accept.
    #[default]
    Generic,
    Anthropic,
    OpenAi,
    Azure,
    XAi,
    Kimi,
    DeepSeek,
    OpenRouter,
    Gemini,
    LmStudio,
    Mistral,
    ZAi,
    Qwen,
    Together,
}

/// One built-in endpoint.
pub(super) struct BuiltInEndpoint {
    pub id: &'static str,
    pub protocol: Protocol,
    pub dialect: Dialect,
    /// The default base URL; empty if it differs per account.
    pub url: &'static str,
    /// The environment variable that overrides `url`.
    pub url_variable: &'static str,
    /// The environment variable that contains the API key. `None` for a local server, which is probed at its default
    /// port.
    pub key_variable: Option<&'static str>,
    pub default_model: Option<&'static str>,
}

/// The built-in endpoints, in order of preference.
pub(super) const BUILT_IN_ENDPOINTS: &[BuiltInEndpoint] = &[
    BuiltInEndpoint {
        id: "anthropic",
        protocol: Messages,
        dialect: Dialect::Anthropic,
        url: "https://api.anthropic.com",
        url_variable: "ANTHROPIC_BASE_URL",
        key_variable: Some("ANTHROPIC_API_KEY"),
        default_model: Some("claude-opus-5-6"),
    },
    BuiltInEndpoint {
        id: "openai",
        protocol: Responses,
        dialect: Dialect::OpenAi,
        url: "https://api.openai.com/v1",
        url_variable: "OPENAI_BASE_URL",
        key_variable: Some("OPENAI_API_KEY"),
        default_model: Some("gpt-6.2-sol"),
    },
    BuiltInEndpoint {
        id: "azure",
        protocol: Responses,
        dialect: Dialect::Azure,
        url: "",
        url_variable: "AZURE_OPENAI_BASE_URL",
        key_variable: Some("AZURE_OPENAI_API_KEY"),
        default_model: Some("gpt-6.2-sol"),
    },
    BuiltInEndpoint {
        id: "xai",
        protocol: Responses,
        dialect: Dialect::XAi,
        url: "https://api.x.ai/v1",
        url_variable: "XAI_BASE_URL",
        key_variable: Some("XAI_API_KEY"),
        default_model: Some("grok-4.7"),
    },
    BuiltInEndpoint {
        id: "moonshot",
        protocol: Chat,
        dialect: Dialect::Kimi,
        url: "https://api.moonshot.ai/v1",
        url_variable: "MOONSHOT_BASE_URL",
        key_variable: Some("MOONSHOT_API_KEY"),
        default_model: Some("kimi-k3.1-pro"),
    },
    BuiltInEndpoint {
        id: "kimi",
        protocol: Chat,
        dialect: Dialect::Kimi,
        url: "https://api.kimi.com/coding/v1",
        url_variable: "KIMI_BASE_URL",
        key_variable: Some("KIMI_API_KEY"),
        default_model: Some("kimi-for-coding"),
    },
    BuiltInEndpoint {
        id: "openrouter",
        protocol: Chat,
        dialect: Dialect::OpenRouter,
        url: "https://openrouter.ai/api/v1",
        url_variable: "OPENROUTER_BASE_URL",
        key_variable: Some("OPENROUTER_API_KEY"),
        default_model: Some("openrouter/auto"),
    },
    BuiltInEndpoint {
        id: "deepseek",
        protocol: Chat,
        dialect: Dialect::DeepSeek,
        url: "https://api.deepseek.com",
        url_variable: "DEEPSEEK_BASE_URL",
        key_variable: Some("DEEPSEEK_API_KEY"),
        default_model: Some("deepseek-v4-pro"),
    },
    BuiltInEndpoint {
        id: "gemini",
        protocol: Chat,
        dialect: Dialect::Gemini,
        url: "https://generativelanguage.googleapis.com/v1beta/openai",
        url_variable: "GEMINI_BASE_URL",
        key_variable: Some("GEMINI_API_KEY"),
        default_model: Some("gemini-pro-latest"),
    },
    BuiltInEndpoint {
        id: "groq",
        protocol: Chat,
        dialect: Dialect::Generic,
        url: "https://api.groq.com/openai/v1",
        url_variable: "GROQ_BASE_URL",
        key_variable: Some("GROQ_API_KEY"),
        default_model: Some("openai/gpt-oss-120b"),
    },
    BuiltInEndpoint {
        id: "mistral",
        protocol: Chat,
        dialect: Dialect::Mistral,
        url: "https://api.mistral.ai/v1",
        url_variable: "MISTRAL_BASE_URL",
        key_variable: Some("MISTRAL_API_KEY"),
        default_model: Some("mistral-large-latest"),
    },
    BuiltInEndpoint {
        id: "zai",
        protocol: Chat,
        dialect: Dialect::ZAi,
        url: "https://api.z.ai/api/paas/v4",
        url_variable: "ZAI_BASE_URL",
        key_variable: Some("ZAI_API_KEY"),
        default_model: Some("glm-5.4"),
    },
    BuiltInEndpoint {
        id: "minimax",
        protocol: Messages,
        dialect: Dialect::Generic,
        url: "https://api.minimax.io/anthropic",
        url_variable: "MINIMAX_BASE_URL",
        key_variable: Some("MINIMAX_API_KEY"),
        default_model: Some("MiniMax-M4"),
    },
    BuiltInEndpoint {
        id: "qwen",
        protocol: Chat,
        dialect: Dialect::Qwen,
        url: "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        url_variable: "DASHSCOPE_BASE_URL",
        key_variable: Some("DASHSCOPE_API_KEY"),
        default_model: Some("qwen4-max"),
    },
    BuiltInEndpoint {
        id: "cerebras",
        protocol: Chat,
        dialect: Dialect::Generic,
        url: "https://api.cerebras.ai/v1",
        url_variable: "CEREBRAS_BASE_URL",
        key_variable: Some("CEREBRAS_API_KEY"),
        default_model: Some("gpt-oss-120b"),
    },
    BuiltInEndpoint {
        id: "together",
        protocol: Chat,
        dialect: Dialect::Together,
        url: "https://api.together.ai/v1",
        url_variable: "TOGETHER_BASE_URL",
        key_variable: Some("TOGETHER_API_KEY"),
        default_model: Some("moonshotai/Kimi-K3.1-Pro"),
    },
    BuiltInEndpoint {
        id: "ollama",
        protocol: Ollama,
        dialect: Dialect::Generic,
        url: "http://127.0.0.1:11434",
        url_variable: "OLLAMA_HOST",
        key_variable: None,
        default_model: None,
    },
    BuiltInEndpoint {
        id: "lmstudio",
        protocol: Chat,
        dialect: Dialect::LmStudio,
        url: "http://127.0.0.1:1234/v1",
        url_variable: "LM_STUDIO_BASE_URL",
        key_variable: None,
        default_model: None,
    },
];

/// Returns the dialect of `host` if it belongs to a built-in provider.
pub(super) fn detect_dialect(host: &str) -> Option<Dialect> {
    if [".openai.azure.com", ".cognitiveservices.azure.com", ".ai.azure.com"]
        .iter()
        .any(|domain| host.ends_with(domain))
    {
        return Some(Dialect::Azure);
    }
    let prefix = format!("https://{host}/");
    BUILT_IN_ENDPOINTS
        .iter()
        .find(|endpoint| format!("{}/", endpoint.url).starts_with(&prefix))
        .map(|endpoint| endpoint.dialect)
}
