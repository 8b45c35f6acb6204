//! Model metadata: context window, price and capabilities. Settings override the server's values, which override the
//! built-in catalog.

mod family;
mod rows;

use serde::{Deserialize, Serialize};

use family::MatchKind;
pub use family::{Family, resolve_claude_alias};
use rows::{CatalogRow, GENERIC_GPT, HOSTED_ROWS, ROWS};

use super::{CloudKind, Dialect, Endpoint};
use crate::config::settings::{Effort, Price, Protocol};
use crate::context::{Usage, text};

/// The context window, in tokens, assumed for an unknown model until a context overflow error corrects the value.
const DEFAULT_CONTEXT_WINDOW: u64 = 128_000;
const DEFAULT_MAX_OUTPUT: u64 = 16_384;
const MAX_REPLY_TOKENS: u64 = 64_000;
const BEDROCK_REGIONAL_PRICE_FACTOR: f64 = 1.1;

/// USD per million tokens of each kind. `read` and `write` are the prompt cache rates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    pub read: f64,
    pub write: f64,
}

impl Rates {
    pub const FREE: Rates = Rates { input: 0.0, output: 0.0, read: 0.0, write: 0.0 };

    fn scale_rates(self, prompt_factor: f64, output_factor: f64) -> Rates {
        Rates {
            input: self.input * prompt_factor,
            output: self.output * output_factor,
            read: self.read * prompt_factor,
            write: self.write * prompt_factor,
        }
    }
}

impl From<Price> for Rates {
    /// Defaults missing cache prices to the input price.
    fn from(Price { input, output, cache_read, cache_write }: Price) -> Rates {
        Rates { input, output, read: cache_read.unwrap_or(input), write: cache_write.unwrap_or(input) }
    }
}

/// Price multipliers for an entire request whose prompt exceeds `threshold_tokens`.
#[derive(Clone, Copy, Debug)]
struct LongPromptPricing {
    threshold_tokens: u64,
    /// The price multiplier for cached and uncached input tokens.
    prompt_factor: f64,
    output_factor: f64,
}

/// Metadata that a server reports for one model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelMetadata {
    pub id: String,
    pub window: Option<u64>,
    pub max_output: Option<u64>,
    pub images: Option<bool>,
    pub thinks: Option<bool>,
    pub rates: Option<Rates>,
}

impl ModelMetadata {
    /// Creates metadata with only `id` set.
    pub fn from_id(id: impl Into<String>) -> ModelMetadata {
        ModelMetadata { id: id.into(), ..ModelMetadata::default() }
    }
}

/// A model at an endpoint, with its known or assumed limits, price and capabilities.
#[derive(Clone, Debug)]
pub struct Model {
    pub endpoint: Endpoint,
    pub id: String,
    pub family: Option<Family>,
    /// The context window in tokens, or `None` if the settings, the server and the catalog all omit the value.
    pub known_window: Option<u64>,
    /// The context window in tokens that applies when `known_window` is `None`.
    pub assumed_window: u64,
    known_output: Option<u64>,
    assumed_output: u64,
    /// The output token limit that the server stated in an error. Overrides the settings and the catalog.
    pub enforced_output_limit: Option<u64>,
    pub price: Option<Rates>,
    long_prompt: Option<LongPromptPricing>,
    /// The supported effort levels. If `None` (unknown), the requested level is sent unchanged.
    pub efforts: Option<Vec<Effort>>,
    /// The catalog's effort level for requests without an explicit effort level.
    pub default_effort: Option<Effort>,
    /// Whether a history item can change the effort level.
    pub supports_effort_updates: bool,
    /// Whether requests set low verbosity.
    pub is_terse: bool,
    pub images: bool,
    /// Whether the model accepts PDF input.
    pub pdfs: bool,
    pub apply_patch: bool,
    /// Whether the server silently truncates the start of a prompt that exceeds the context window.
    pub truncates_prompt: bool,
    /// The id of the catalog row used as a fallback, if the model has no exact match.
    fallback_row_id: Option<&'static str>,
}

impl Model {
    pub fn new(endpoint: Endpoint, metadata: ModelMetadata) -> Model {
        let overrides = endpoint.settings.models.get(&metadata.id).cloned().unwrap_or_default();
        let name = overrides.like.as_deref().unwrap_or(&metadata.id);
        let row_match = find_catalog_row(name, &endpoint);
        let row = row_match.map(|(row, _)| row);
        let (exact, same_model) = match row_match {
            Some((_, MatchKind::Exact)) => (row, row),
            Some((_, MatchKind::Alias)) => (None, row),
            _ => (None, None),
        };
        let is_subscription = endpoint.credential.is_subscription();
        let get_window =
            |row: &CatalogRow| if is_subscription { get_subscription_context_window(row) } else { row.window };
        let explicit_price = overrides.price.map(Rates::from).or(metadata.rates);
        // A subscription has no per-token price.
        let pricing_row = if is_subscription || explicit_price.is_some() { None } else { same_model };
        let is_regional = endpoint.get_cloud_kind() == Some(CloudKind::Bedrock) && !metadata.id.contains("global.");
        let price_factor = if is_regional { BEDROCK_REGIONAL_PRICE_FACTOR } else { 1.0 };
        let efforts = match (exact, metadata.thinks) {
            (None, Some(false)) => Some(Vec::new()),
            _ => row.map(|row| row.efforts.to_vec()),
        };
        let images = overrides.images.or(metadata.images).or(row.map(|row| row.images));
        let images = images.unwrap_or(endpoint.dialect == Dialect::Gemini);
        let family = row.map(|row| row.family);
        let unprefixed_name = name.rsplit('/').next().unwrap_or(name);
        let is_gpt = family == Some(Family::Gpt)
            || (unprefixed_name.starts_with("gpt-") && !unprefixed_name.starts_with("gpt-oss"));
        Model {
            family,
            known_window: overrides.context_window.map(u64::from).or(metadata.window).or(exact.map(get_window)),
            assumed_window: row.map_or(DEFAULT_CONTEXT_WINDOW, get_window),
            known_output: overrides
                .max_output
                .map(u64::from)
                .or(metadata.max_output)
                .or(exact.map(|row| row.max_output)),
            // Claude 4 and later support at least 32,000 output tokens.
            assumed_output: same_model
                .map_or(if row.is_some() { 32_000 } else { DEFAULT_MAX_OUTPUT }, |row| row.max_output),
            price: explicit_price.or(pricing_row.map(|row| row.rates.scale_rates(price_factor, price_factor))),
            long_prompt: pricing_row.and_then(|row| row.long_prompt),
            efforts: overrides.efforts.or(efforts),
            default_effort: row.and_then(|row| row.default_effort),
            supports_effort_updates: !is_subscription
                && exact.is_some_and(|row| row.supports_effort_updates())
                && matches!(
                    (endpoint.dialect, endpoint.protocol),
                    (Dialect::Anthropic, Protocol::Messages) | (Dialect::OpenAi, Protocol::Responses)
                ),
            is_terse: row.is_some_and(|row| row.is_terse),
            images,
            pdfs: endpoint.protocol != Protocol::Ollama
                && overrides.pdfs.unwrap_or(images && row.is_some_and(|row| row.pdfs)),
            apply_patch: overrides.apply_patch.unwrap_or(is_gpt),
            truncates_prompt: false,
            enforced_output_limit: None,
            fallback_row_id: if exact.is_none() && overrides.like.is_none() { row.map(|row| row.id) } else { None },
            id: metadata.id,
            endpoint,
        }
    }

    /// Returns `provider/id`.
    pub fn format_qualified_name(&self) -> String {
        format!("{}/{}", self.endpoint.id, self.id)
    }

    /// Returns the JSON object that represents this model in model listings.
    pub fn to_json(&self) -> serde_json::Value {
        let price = self.price.map(|price| serde_json::json!({"input": price.input, "output": price.output}));
        serde_json::json!({"provider": self.endpoint.id, "id": self.id, "context_window": self.known_window, "price": price})
    }

    /// Returns a notice that lists the assumed properties of this model, or `None` if none was assumed.
    pub fn describe_assumptions(&self) -> Option<String> {
        let assumption = match self.fallback_row_id {
            Some(row_id) => format!("is taken to be like {row_id}, with"),
            None if self.known_window.is_none() => "is taken to have".into(),
            None => return None,
        };
        let supports_reasoning =
            self.uses_thinking_budget() || self.efforts.as_ref().is_some_and(|levels| !levels.is_empty());
        Some(format!(
            "{} is not in the catalog, and {assumption} a window of {}{} and {}. If that is wrong, set `like` or \
             `contextWindow` for it (`{} help providers`)",
            self.format_qualified_name(),
            text::abbreviate_number(self.get_context_window()),
            if supports_reasoning { ", reasoning" } else { "" },
            if self.images { "images" } else { "no images" },
            crate::NAME,
        ))
    }

    pub fn get_context_window(&self) -> u64 {
        self.known_window.unwrap_or(self.assumed_window)
    }

    /// Returns the output token limit of one reply, which is also reserved in the context window.
    pub fn get_max_output_tokens(&self) -> u64 {
        let configured_limit = self.endpoint.settings.models.get(&self.id).and_then(|overrides| overrides.max_output);
        let cap = match configured_limit {
            Some(configured_limit) => configured_limit.get().min(self.get_context_window() / 2),
            None => self
                .known_output
                .unwrap_or(self.assumed_output)
                .min(MAX_REPLY_TOKENS)
                .min(self.get_context_window() / 4),
        };
        cap.min(self.enforced_output_limit.unwrap_or(u64::MAX)).max(16)
    }

    /// Returns whether the output token limit is known. The server might reject a request with an assumed limit.
    pub fn has_known_output_limit(&self) -> bool {
        self.known_output.is_some() || self.get_context_window() <= 32_768
    }

    /// Returns the supported effort level closest to `requested`, preferring a lower level.
    pub fn clamp_effort(&self, requested: Effort) -> Option<Effort> {
        let Some(levels) = &self.efforts else { return Some(requested) };
        let levels = levels.iter().copied().filter(|level| *level != Effort::None || requested == Effort::None);
        levels.clone().filter(|level| *level <= requested).max().or(levels.min())
    }

    /// Returns whether the model takes a thinking token budget (Claude 4.5) instead of an effort level.
    pub fn uses_thinking_budget(&self) -> bool {
        self.family == Some(Family::Claude) && self.efforts.as_ref().is_some_and(Vec::is_empty)
    }

    /// Returns the rates for a request with the prompt size in `usage`.
    pub fn select_rates(&self, usage: &Usage) -> Option<Rates> {
        match self.long_prompt {
            Some(pricing) if usage.sum_prompt_tokens() > pricing.threshold_tokens => {
                self.price.map(|base_rates| base_rates.scale_rates(pricing.prompt_factor, pricing.output_factor))
            }
            _ => self.price,
        }
    }

    pub fn compute_cost(&self, usage: &Usage) -> Option<f64> {
        let rates = self.select_rates(usage)?;
        let cost = usage.input_tokens as f64 * rates.input
            + usage.cache_read_tokens as f64 * rates.read
            + usage.cache_write_tokens as f64 * rates.write
            + usage.output_tokens as f64 * rates.output;
        Some(cost / 1e6)
    }
}

fn find_catalog_row(id: &str, endpoint: &Endpoint) -> Option<(&'static CatalogRow, MatchKind)> {
    if let Some(row) = HOSTED_ROWS.iter().find(|row| row.provider == endpoint.id && row.id == id) {
        return Some((row, MatchKind::Exact));
    }
    // A local model may reuse a well-known name, and its server reports its capabilities, so require an exact match.
    if endpoint.is_probed || endpoint.protocol == Protocol::Ollama {
        return Some((family::find_exact_match(id)?, MatchKind::Exact));
    }
    match family::find_nearest_match(id) {
        Some((row, MatchKind::Alias)) if endpoint.cloud.is_some() => Some((row, MatchKind::Exact)),
        // An inference profile ARN or a Foundry deployment name does not identify its Claude model.
        None if endpoint.cloud.is_some() && !id.contains("claude") => family::find_nearest_match("claude-sonnet"),
        // An Azure deployment name is arbitrary, and nearly always refers to a GPT model.
        None if endpoint.dialect == Dialect::Azure && !id.contains("gpt") => {
            Some((&GENERIC_GPT, MatchKind::SameFamily))
        }
        row_match => row_match,
    }
}

/// Returns the context window of `row`, in tokens, under a ChatGPT subscription, which is smaller than the API's
/// context window.
fn get_subscription_context_window(row: &CatalogRow) -> u64 {
    let is_large = ["gpt-6.2-sol", "gpt-6.1-sol", "gpt-6.1-terra"].contains(&row.id);
    row.window.min(if is_large { 500_000 } else { 272_000 })
}

/// Returns the provider of the built-in model or Claude alias `id`.
pub fn find_provider(id: &str) -> Option<&'static str> {
    family::find_exact_match(resolve_claude_alias(id).unwrap_or(id)).map(|row| row.provider)
}

/// Returns the ids of the built-in models of `provider`.
pub fn list_built_in_models(provider: &str) -> impl Iterator<Item = &'static str> {
    ROWS.iter().filter(move |row| row.provider == provider).map(|row| row.id).chain(list_hosted_models(provider))
}

/// Returns the ids of the built-in models whose rows apply only at `provider`.
pub fn list_hosted_models(provider: &str) -> impl Iterator<Item = &'static str> {
    HOSTED_ROWS.iter().filter(move |row| row.provider == provider).map(|row| row.id)
}
