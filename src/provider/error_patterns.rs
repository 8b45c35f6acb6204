//! Lowercase substrings of provider error codes and messages, grouped by error class.

use std::time::Duration;

pub(super) const QUOTA_EXHAUSTED: &[&str] = &[
    "insufficient_quota",
    "credit_balance",
    "credit balance is too low",
    "spend_limit",
    "usage_limit",
    "usage_not_included",
    "billing_error",
    "billing_not_active",
    "organization_on_hold",
    "exceeded_current_quota",
    "usage limit reached", // Z.ai
    "limit: 0,",           // Gemini, for a model that the plan does not include
    "perday",              // Gemini, in a `quotaId`
];

/// Rate limit patterns. They are matched before `CONTEXT_OVERFLOW`, because rate limit errors can also report too many
/// tokens.
pub(super) const RATE_LIMITED: &[&str] =
    &["rate_limit", "rate limit", "slow_down", "too many requests", "throttling", "please wait before trying"];

pub(super) const OVERLOADED: &[&str] =
    &["overloaded", "subscription_sharing_usage_unavailable", "subscription_sharing_user_unavailable"];

/// Patterns of errors for a user or request that the ChatGPT subscription does not cover.
pub(super) const NOT_IN_SUBSCRIPTION: &[&str] =
    &["subscription_sharing_user_not_eligible", "subscription_sharing_unsupported_capability"];

pub(super) const CONTEXT_OVERFLOW: &[&str] = &[
    "prompt is too long",                 // Anthropic
    "exceed context limit",               // older Claude models
    "context_length_exceeded",            // OpenAI
    "exceeds the context",                // OpenAI, Ollama
    "maximum context length",             // vLLM, OpenRouter, Mistral
    "maximum prompt length",              // xAI
    "exceeded model token limit",         // Kimi
    "input token count",                  // Gemini
    "prompt token count",                 // Copilot
    "reduce the length of the messages",  // Groq, Cerebras
    "the model's context length",         // Together
    "`inputs` tokens + `max_new_tokens`", // Together, Text Generation Inference
    "input is too long",                  // Bedrock
    "too many input tokens",              // Bedrock
    "range of input length",              // DashScope
    "maximum allowed input length",       // hosts behind OpenRouter
    "context window exceed",              // LiteLLM, MiniMax
    "context_window_exceeded",            // Z.ai
    "prompt exceeds max length",          // Z.ai
    "prompt too long",                    // Z.ai, Ollama
    "exceed_context_size",                // llama.cpp
    "exceeds the available context size", // llama.cpp
    "than the context length",            // LM Studio, Ollama
    ">= n_ctx",                           // LM Studio
    "loaded with context length of only", // LM Studio
    "configured context size",
    "context size has been exceeded",
    "context length exceeded",
    "token limit exceeded",
    "too many tokens",
];

/// The text that precedes the context window size in overflow messages.
const WINDOW_SIZE_PREFIXES: &[&str] = &[
    "tokens > ",
    "maximum context length is ",
    "maximum context length of ",
    "maximum prompt length is ",
    "context length (",
    "model token limit: ",
    "number of tokens allowed (",
    "exceeds the limit of ",
    "`max_new_tokens` must be <= ",
    "input length should be [1, ",
    "allowed input length of ",
    ">= n_ctx (",
    ">= n_ctx: ",
    "context length of only ",
    "context size is ",
    "too large for model with ",
    "(tpm): limit ",
];

pub(super) const STALE_REASONING: &[&str] =
    &["invalid `signature`", "invalid_encrypted_content", "encrypted content", "`redacted_thinking`"];

/// OpenAI's error codes for an unusable image, which arrive inside a stream.
pub(super) const INVALID_IMAGE: &[&str] = &[
    "invalid_image",
    "invalid_base64_image",
    "unsupported_image",
    "empty_image",
    "image_too_",
    "image_parse",
    "image_file_",
    "download_image",
    "image_content_policy",
];

/// The names of the output token limit in error messages.
const OUTPUT_LIMIT_NAMES: &[&str] =
    &["max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens", "maximum tokens"];

/// Errors from chat templates, which servers return as HTTP 400 or 500.
pub(super) const ROLES_NOT_ALTERNATING: &[&str] =
    &["must alternate", "should alternate", "unexpected role 'user' after", "successive user"];

pub(super) const TOOLS_UNSUPPORTED: &[&str] =
    &["does not support tools", "--enable-auto-tool-choice", "requires --jinja"];

pub(super) const INVALID_KEY: &[&str] = &[
    "authentication_error",
    "invalid_api_key",
    "api key not valid",
    "incorrect api key",
    "subscription_sharing_invalid_user",
];

pub(super) const POLICY_VIOLATION: &[&str] = &["invalid_prompt", "_policy", "content_filter"];

/// Errors that are not retried when they arrive inside a stream, without an HTTP status.
pub(super) const PERMANENT_STREAM_ERRORS: &[&str] = &["not_found", "permission_error", "unknownoperation"];

/// Parses the context window size from an overflow error `message`.
pub(super) fn parse_context_window(message: &str) -> Option<u64> {
    let (window, _) = WINDOW_SIZE_PREFIXES.iter().find_map(|prefix| parse_number_after(message, prefix))?;
    // A value below 256 tokens is not a valid context window size.
    if window >= 256.0 { Some(window as u64) } else { None }
}

/// Parses the maximum output token count from a `message` that rejects `requested_tokens`: the largest smaller number.
pub(super) fn parse_output_limit(message: &str, requested_tokens: u64) -> Option<u64> {
    /// The minimum plausible limit, which excludes HTTP status codes.
    const MIN_OUTPUT_LIMIT: u64 = 1000;
    let message = message.to_lowercase();
    if !OUTPUT_LIMIT_NAMES.iter().any(|name| message.contains(name)) {
        return None;
    }
    // Keep model ids such as `codestral-2508` in one word, so that their digits are not parsed as a limit.
    let words = message.split(|c: char| !c.is_alphanumeric() && !"-_.,".contains(c));
    let numbers = words.filter_map(|word| word.trim_end_matches('.').replace(',', "").parse().ok());
    let limit: u64 = numbers.filter(|number| (MIN_OUTPUT_LIMIT..requested_tokens).contains(number)).max()?;
    // Gemini reports an exclusive upper bound.
    Some(limit - u64::from(message.contains("exclusive")))
}

/// Parses a retry delay from `message`: "try again in 1.5s", "in 20ms", "in 6m0s", or Gemini's "retry in 41.2s".
pub(super) fn parse_retry_delay(message: &str) -> Option<Duration> {
    let prefixes = ["try again in ", "retry in ", "retry after "];
    let (number, unit) = prefixes.iter().find_map(|prefix| parse_number_after(message, prefix))?;
    let units = [("ms", 1e-3), ("mil", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let (_, seconds) = units.iter().find(|(name, _)| unit.trim_start().starts_with(name))?;
    to_duration(number * seconds)
}

pub(super) fn to_duration(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.clamp(0.0, 1e9)).ok()
}

/// Returns the number that follows `prefix` in `message`, and the remaining text.
fn parse_number_after<'a>(message: &'a str, prefix: &str) -> Option<(f64, &'a str)> {
    let rest = message.split_once(prefix)?.1;
    let end = rest.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ',').unwrap_or(rest.len());
    let number = rest[..end].replace(',', "").trim_end_matches('.').parse().ok()?;
    Some((number, &rest[end..]))
}
