//! The built-in models, as of January 2027.
//!
//! The values come from pi-ai 1.11 and 1.12 (MIT) and from LiteLLM 1.115 and 1.117 (MIT), and were not checked against
//! vendor documentation.

use super::family::Family;
use super::{LongPromptPricing, Rates};
use crate::config::settings::Effort::{self, High, Low, Max, Medium, XHigh};

/// One built-in model.
pub(super) struct CatalogRow {
    pub provider: &'static str,
    pub family: Family,
    pub id: &'static str,
    /// The maximum prompt size in tokens.
    pub window: u64,
    pub max_output: u64,
    /// The supported effort levels; empty if the model has none.
    pub efforts: &'static [Effort],
    /// The effort level for requests without an explicit level. Equal to the default of the vendor's client, if known.
    pub default_effort: Option<Effort>,
    /// Whether the vendor's client requests low verbosity for this model.
    pub is_terse: bool,
    pub images: bool,
    pub pdfs: bool,
    pub rates: Rates,
    pub long_prompt: Option<LongPromptPricing>,
}

impl CatalogRow {
    /// Returns whether the vendor's API accepts a change of the effort level as a history item.
    pub fn supports_effort_updates(&self) -> bool {
        ["gpt-6", "claude-opus-5", "claude-sonnet-5-", "claude-haiku-5-", "claude-fable-5-"]
            .iter()
            .any(|prefix| self.id.starts_with(prefix))
    }
}

pub(super) const LOW_TO_HIGH: &[Effort] = &[Low, Medium, High];
const LOW_TO_XHIGH: &[Effort] = &[Low, Medium, High, XHigh];
const LOW_TO_MAX: &[Effort] = &[Low, Medium, High, XHigh, Max];
const NONE_TO_XHIGH: &[Effort] = &[Effort::None, Low, Medium, High, XHigh];
const NONE_TO_MAX: &[Effort] = &[Effort::None, Low, Medium, High, XHigh, Max];

const HAIKU_LONG_PROMPT: LongPromptPricing =
    LongPromptPricing { threshold_tokens: 100_000, prompt_factor: 5.0, output_factor: 5.0 };
const GPT_LONG_PROMPT: LongPromptPricing =
    LongPromptPricing { threshold_tokens: 272_000, prompt_factor: 2.0, output_factor: 1.5 };
const GROK_LONG_PROMPT: LongPromptPricing =
    LongPromptPricing { threshold_tokens: 200_000, prompt_factor: 2.0, output_factor: 2.0 };
const GEMINI_LONG_PROMPT: LongPromptPricing =
    LongPromptPricing { threshold_tokens: 200_000, prompt_factor: 2.0, output_factor: 1.5 };

// Default field values per family. Each row overrides only the fields that differ.
const CLAUDE: CatalogRow = CatalogRow {
    provider: "anthropic",
    family: Family::Claude,
    id: "",
    window: 1_000_000,
    max_output: 128_000,
    efforts: LOW_TO_MAX,
    default_effort: Some(High),
    is_terse: false,
    images: true,
    pdfs: true,
    rates: Rates::FREE,
    long_prompt: None,
};
const GPT: CatalogRow =
    CatalogRow { provider: "openai", family: Family::Gpt, window: 922_000, default_effort: Some(Medium), ..CLAUDE };
const GROK: CatalogRow =
    CatalogRow { provider: "xai", family: Family::Grok, window: 500_000, efforts: LOW_TO_XHIGH, pdfs: false, ..GPT };
const KIMI: CatalogRow = CatalogRow {
    provider: "moonshot",
    family: Family::Kimi,
    window: 1_048_576,
    efforts: &[Low, High, Max],
    default_effort: None,
    ..GROK
};
const DEEPSEEK: CatalogRow = CatalogRow {
    provider: "deepseek",
    family: Family::DeepSeek,
    window: 1_000_000,
    max_output: 384_000,
    efforts: &[Effort::None, High, Max],
    images: false,
    ..KIMI
};
const GEMINI: CatalogRow =
    CatalogRow { provider: "gemini", family: Family::Gemini, max_output: 65_536, efforts: LOW_TO_HIGH, ..KIMI };

/// The fallback row for a GPT model of unknown version. Every current GPT model supports at least this row's limits.
pub(super) const GENERIC_GPT: CatalogRow =
    CatalogRow { id: "a recent GPT", window: 272_000, efforts: LOW_TO_HIGH, ..GPT };

/// The catalog rows. Each vendor's first row is its default model.
#[rustfmt::skip]
pub(super) const ROWS: &[CatalogRow] = &[
    CatalogRow { id: "claude-opus-5-6", rates: Rates { input: 4.0, output: 20.0, read: 0.2, write: 5.0 },
          default_effort: Some(Medium), ..CLAUDE },
    CatalogRow { id: "claude-sonnet-5-6", rates: Rates { input: 2.0, output: 10.0, read: 0.1, write: 2.5 },
          default_effort: Some(Medium), ..CLAUDE },
    CatalogRow { id: "claude-fable-5-2", rates: Rates { input: 8.0, output: 40.0, read: 0.2, write: 10.0 },
          default_effort: Some(Medium), ..CLAUDE },
    CatalogRow { id: "claude-haiku-5-5", rates: Rates { input: 0.1, output: 0.5, read: 0.01, write: 0.125 },
          long_prompt: Some(HAIKU_LONG_PROMPT), efforts: NONE_TO_MAX, default_effort: Some(Medium), ..CLAUDE },
    CatalogRow { id: "claude-opus-5-5", rates: Rates { input: 4.0, output: 20.0, read: 0.2, write: 5.0 },
          default_effort: Some(Medium), ..CLAUDE },
    CatalogRow { id: "claude-sonnet-5-5", rates: Rates { input: 2.0, output: 10.0, read: 0.1, write: 2.5 }, ..CLAUDE },
    CatalogRow { id: "claude-fable-5-1", rates: Rates { input: 10.0, output: 50.0, read: 0.25, write: 12.5 }, ..CLAUDE },
    CatalogRow { id: "claude-fable-5", rates: Rates { input: 10.0, output: 50.0, read: 1.0, write: 12.5 }, ..CLAUDE },
    CatalogRow { id: "claude-opus-5", rates: Rates { input: 5.0, output: 25.0, read: 0.5, write: 6.25 },
          efforts: NONE_TO_MAX, ..CLAUDE },
    CatalogRow { id: "claude-sonnet-5", rates: Rates { input: 2.0, output: 10.0, read: 0.2, write: 2.5 },
          efforts: NONE_TO_MAX, ..CLAUDE },
    CatalogRow { id: "claude-opus-4-8", rates: Rates { input: 5.0, output: 25.0, read: 0.5, write: 6.25 },
          efforts: NONE_TO_MAX, ..CLAUDE },
    CatalogRow { id: "claude-opus-4-7", rates: Rates { input: 5.0, output: 25.0, read: 0.5, write: 6.25 },
          efforts: NONE_TO_MAX, ..CLAUDE },
    CatalogRow { id: "claude-opus-4-6", rates: Rates { input: 5.0, output: 25.0, read: 0.5, write: 6.25 },
          efforts: &[Effort::None, Low, Medium, High, Max], ..CLAUDE },
    CatalogRow { id: "claude-sonnet-4-6", rates: Rates { input: 3.0, output: 15.0, read: 0.3, write: 3.75 },
          efforts: &[Effort::None, Low, Medium, High, Max], ..CLAUDE },
    CatalogRow { id: "claude-haiku-4-5", rates: Rates { input: 1.0, output: 5.0, read: 0.1, write: 1.25 },
          window: 200_000, max_output: 64_000, efforts: &[], ..CLAUDE },
    CatalogRow { id: "claude-opus-4-5", rates: Rates { input: 5.0, output: 25.0, read: 0.5, write: 6.25 },
          window: 200_000, max_output: 64_000, efforts: &[], ..CLAUDE },
    CatalogRow { id: "gpt-6.2-sol", rates: Rates { input: 2.0, output: 10.0, read: 0.1, write: 2.5 },
          long_prompt: Some(GPT_LONG_PROMPT), default_effort: Some(Low), is_terse: true, ..GPT },
    CatalogRow { id: "gpt-6.3-astra", rates: Rates { input: 8.0, output: 40.0, read: 0.4, write: 10.0 },
          long_prompt: Some(GPT_LONG_PROMPT), ..GPT },
    CatalogRow { id: "gpt-6.2-astra", rates: Rates { input: 8.0, output: 40.0, read: 0.4, write: 10.0 },
          long_prompt: Some(GPT_LONG_PROMPT), ..GPT },
    CatalogRow { id: "gpt-6.1-sol", rates: Rates { input: 2.0, output: 10.0, read: 0.1, write: 2.5 },
          long_prompt: Some(GPT_LONG_PROMPT), ..GPT },
    CatalogRow { id: "gpt-6.1-terra", rates: Rates { input: 1.0, output: 5.0, read: 0.05, write: 1.25 },
          long_prompt: Some(GPT_LONG_PROMPT), efforts: NONE_TO_MAX, ..GPT },
    CatalogRow { id: "gpt-6-astra", rates: Rates { input: 10.0, output: 50.0, read: 1.0, write: 12.5 },
          long_prompt: Some(GPT_LONG_PROMPT), ..GPT },
    CatalogRow { id: "gpt-6-sol", rates: Rates { input: 2.0, output: 10.0, read: 0.2, write: 2.5 },
          long_prompt: Some(GPT_LONG_PROMPT), efforts: NONE_TO_MAX, ..GPT },
    CatalogRow { id: "gpt-6-luna", rates: Rates { input: 0.1, output: 0.5, read: 0.01, write: 0.125 },
          long_prompt: Some(GPT_LONG_PROMPT), efforts: NONE_TO_MAX, ..GPT },
    CatalogRow { id: "gpt-5.6-sol", rates: Rates { input: 4.0, output: 20.0, read: 0.4, write: 5.0 },
          long_prompt: Some(GPT_LONG_PROMPT), efforts: NONE_TO_MAX, ..GPT },
    CatalogRow { id: "gpt-5.6-terra", rates: Rates { input: 2.0, output: 12.0, read: 0.2, write: 2.5 },
          long_prompt: Some(GPT_LONG_PROMPT), efforts: NONE_TO_MAX, ..GPT },
    CatalogRow { id: "gpt-5.6-luna", rates: Rates { input: 0.2, output: 1.2, read: 0.02, write: 0.25 },
          long_prompt: Some(GPT_LONG_PROMPT), efforts: NONE_TO_MAX, ..GPT },
    CatalogRow { id: "gpt-5.5", rates: Rates { input: 5.0, output: 30.0, read: 0.5, write: 5.0 },
          long_prompt: Some(GPT_LONG_PROMPT), window: 1_050_000, efforts: NONE_TO_XHIGH, ..GPT },
    CatalogRow { id: "gpt-5.4", rates: Rates { input: 2.5, output: 15.0, read: 0.25, write: 2.5 },
          long_prompt: Some(GPT_LONG_PROMPT), window: 1_050_000, efforts: NONE_TO_XHIGH, ..GPT },
    CatalogRow { id: "gpt-5.4-mini", rates: Rates { input: 0.75, output: 4.5, read: 0.075, write: 0.75 },
          window: 272_000, efforts: NONE_TO_XHIGH, ..GPT },
    CatalogRow { id: "gpt-5.3-codex", rates: Rates { input: 1.75, output: 14.0, read: 0.175, write: 1.75 },
          window: 272_000, efforts: NONE_TO_XHIGH, ..GPT },
    CatalogRow { id: "grok-4.7", rates: Rates { input: 2.0, output: 6.0, read: 0.5, write: 2.0 },
          long_prompt: Some(GROK_LONG_PROMPT), ..GROK },
    CatalogRow { id: "grok-4.6", rates: Rates { input: 2.0, output: 6.0, read: 0.5, write: 2.0 },
          long_prompt: Some(GROK_LONG_PROMPT), ..GROK },
    CatalogRow { id: "grok-4.5", rates: Rates { input: 2.0, output: 6.0, read: 0.3, write: 2.0 },
          long_prompt: Some(GROK_LONG_PROMPT), ..GROK },
    CatalogRow { id: "grok-4.3", rates: Rates { input: 1.25, output: 2.5, read: 0.2, write: 1.25 },
          long_prompt: Some(GROK_LONG_PROMPT), window: 1_000_000, max_output: 30_000, efforts: NONE_TO_XHIGH, ..GROK },
    CatalogRow { id: "kimi-k3.1-pro", rates: Rates { input: 2.0, output: 10.0, read: 0.2, write: 2.0 }, ..KIMI },
    CatalogRow { id: "kimi-k3.1-pro-highspeed", rates: Rates { input: 4.0, output: 20.0, read: 0.2, write: 4.0 }, ..KIMI },
    CatalogRow { id: "kimi-k3", rates: Rates { input: 3.0, output: 15.0, read: 0.3, write: 3.0 }, ..KIMI },
    CatalogRow { id: "kimi-k2.7-code", rates: Rates { input: 0.95, output: 4.0, read: 0.19, write: 0.95 },
          window: 262_144, efforts: &[], ..KIMI },
    CatalogRow { id: "kimi-k2.7-code-highspeed", rates: Rates { input: 1.9, output: 8.0, read: 0.38, write: 1.9 },
          window: 262_144, efforts: &[], ..KIMI },
    CatalogRow { id: "kimi-k2.6", rates: Rates { input: 0.95, output: 4.0, read: 0.16, write: 0.95 },
          window: 262_144, efforts: &[Effort::None], ..KIMI },
    CatalogRow { id: "kimi-for-coding", rates: Rates { input: 0.95, output: 4.0, read: 0.19, write: 0.95 },
          provider: "kimi", max_output: 32_768, ..KIMI },
    CatalogRow { id: "k3.1-pro", rates: Rates { input: 2.0, output: 10.0, read: 0.2, write: 2.0 }, provider: "kimi", ..KIMI },
    CatalogRow { id: "k3", rates: Rates { input: 3.0, output: 15.0, read: 0.3, write: 3.0 }, provider: "kimi", ..KIMI },
    CatalogRow { id: "deepseek-v4-pro", rates: Rates { input: 1.32, output: 3.96, read: 0.044, write: 1.32 }, ..DEEPSEEK },
    CatalogRow { id: "deepseek-flash", rates: Rates { input: 0.3, output: 1.2, read: 0.006, write: 0.3 },
          efforts: &[Effort::None, Low, High, Max], images: true, ..DEEPSEEK },
    CatalogRow { id: "gemini-pro-latest", rates: Rates { input: 2.0, output: 12.0, read: 0.2, write: 2.0 },
          long_prompt: Some(GEMINI_LONG_PROMPT), ..GEMINI },
    CatalogRow { id: "gemini-flash-latest", rates: Rates { input: 1.5, output: 7.5, read: 0.15, write: 1.5 }, ..GEMINI },
    CatalogRow { id: "gemini-4-carbon", rates: Rates { input: 4.0, output: 20.0, read: 0.2, write: 4.0 }, ..GEMINI },
    CatalogRow { id: "gemini-4-neon", rates: Rates { input: 3.0, output: 15.0, read: 0.15, write: 3.0 },
          efforts: LOW_TO_XHIGH, ..GEMINI },
    CatalogRow { id: "gemini-4-hydrogen", rates: Rates { input: 1.5, output: 7.5, read: 0.075, write: 1.5 },
          efforts: LOW_TO_XHIGH, ..GEMINI },
    CatalogRow { id: "gemini-helium", rates: Rates { input: 1.5, output: 7.5, read: 0.075, write: 1.5 },
          efforts: LOW_TO_XHIGH, ..GEMINI },
];

const HOSTED: CatalogRow = CatalogRow { family: Family::Other, max_output: 131_072, ..KIMI };
const GROQ: CatalogRow = CatalogRow { provider: "groq", window: 131_072, efforts: LOW_TO_HIGH, ..HOSTED };
const MISTRAL: CatalogRow = CatalogRow { provider: "mistral", max_output: 256_000, ..HOSTED };
const ZAI: CatalogRow = CatalogRow { provider: "zai", window: 1_000_000, ..HOSTED };
const MINIMAX: CatalogRow = CatalogRow { provider: "minimax", efforts: LOW_TO_MAX, ..ZAI };
const QWEN: CatalogRow =
    CatalogRow { provider: "qwen", window: 991_808, efforts: &[Effort::None, Low, Medium, XHigh], ..HOSTED };
const CEREBRAS: CatalogRow = CatalogRow { provider: "cerebras", max_output: 40_960, ..GROQ };
const TOGETHER: CatalogRow = CatalogRow { provider: "together", efforts: &[Effort::None, High], ..HOSTED };

/// Rows that apply only at their provider. Other hosts and local servers serve the same ids with other limits and
/// prices.
#[rustfmt::skip]
pub(super) const HOSTED_ROWS: &[CatalogRow] = &[
    CatalogRow { id: "openai/gpt-oss-120b", rates: Rates { input: 0.33, output: 0.71, read: 0.17, write: 0.33 },
          max_output: 65_536, images: false, ..GROQ },
    CatalogRow { id: "openai/gpt-oss-20b", rates: Rates { input: 0.17, output: 0.36, read: 0.09, write: 0.17 },
          max_output: 65_536, images: false, ..GROQ },
    CatalogRow { id: "qwen/qwen3.8-27b", rates: Rates { input: 0.8, output: 4.0, read: 0.8, write: 0.8 },
          max_output: 16_384, efforts: &[Effort::None, Low, Medium, High], ..GROQ },
    CatalogRow { id: "mistral-large-latest", rates: Rates { input: 0.7, output: 2.1, read: 0.07, write: 0.7 },
          efforts: LOW_TO_HIGH, ..MISTRAL },
    CatalogRow { id: "mistral-large-4", rates: Rates { input: 0.7, output: 2.1, read: 0.07, write: 0.7 },
          efforts: LOW_TO_HIGH, ..MISTRAL },
    CatalogRow { id: "mistral-5-flash", rates: Rates { input: 0.21, output: 0.6, read: 0.025, write: 0.21 }, ..MISTRAL },
    CatalogRow { id: "mistral-medium-latest", rates: Rates { input: 1.5, output: 7.5, read: 0.15, write: 1.5 },
          window: 262_144, efforts: &[Effort::None, High], ..MISTRAL },
    CatalogRow { id: "mistral-small-latest", rates: Rates { input: 0.15, output: 0.6, read: 0.015, write: 0.15 },
          window: 262_144, efforts: &[Effort::None, High], ..MISTRAL },
    CatalogRow { id: "glm-5.4", rates: Rates { input: 1.4, output: 4.4, read: 0.26, write: 1.4 }, ..ZAI },
    CatalogRow { id: "glm-5.3", rates: Rates { input: 1.4, output: 4.4, read: 0.26, write: 1.4 },
          images: false, ..ZAI },
    CatalogRow { id: "glm-5.3-flash", rates: Rates { input: 0.15, output: 0.5, read: 0.03, write: 0.15 }, ..ZAI },
    CatalogRow { id: "MiniMax-M4", rates: Rates { input: 0.8, output: 3.1, read: 0.05, write: 0.8 }, ..MINIMAX },
    CatalogRow { id: "MiniMax-M3.1-Flash", rates: Rates { input: 0.15, output: 0.6, read: 0.015, write: 0.15 }, ..MINIMAX },
    CatalogRow { id: "MiniMax-M3", rates: Rates { input: 0.3, output: 1.2, read: 0.06, write: 0.3 },
          long_prompt: Some(LongPromptPricing { threshold_tokens: 512_000, ..GROK_LONG_PROMPT }), efforts: &[], ..MINIMAX },
    CatalogRow { id: "qwen4-max", rates: Rates { input: 1.5, output: 4.5, read: 0.075, write: 1.875 },
          efforts: &[Effort::None, Low, High, XHigh], ..QWEN },
    CatalogRow { id: "qwen3.8-max", rates: Rates { input: 2.0, output: 6.0, read: 0.25, write: 2.0 }, ..QWEN },
    CatalogRow { id: "qwen3.8-flash", rates: Rates { input: 0.15, output: 0.47, read: 0.016, write: 0.2 }, ..QWEN },
    CatalogRow { id: "gpt-oss-120b", rates: Rates { input: 0.35, output: 0.75, read: 0.35, write: 0.35 },
          images: false, ..CEREBRAS },
    CatalogRow { id: "qwen-3.8-27b", rates: Rates { input: 0.99, output: 1.49, read: 0.99, write: 0.99 },
          efforts: &[Effort::None, Low, Medium, High], ..CEREBRAS },
    CatalogRow { id: "moonshotai/Kimi-K3.1-Pro", rates: Rates { input: 2.0, output: 10.0, read: 0.2, write: 2.0 }, ..TOGETHER },
    CatalogRow { id: "deepseek-ai/DeepSeek-V4.1-Flash", rates: Rates { input: 0.3, output: 1.2, read: 0.006, write: 0.3 }, ..TOGETHER },
    CatalogRow { id: "zai-org/GLM-5.3", rates: Rates { input: 1.26, output: 3.96, read: 0.234, write: 1.26 },
          window: 1_048_575, images: false, ..TOGETHER },
];
