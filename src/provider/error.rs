//! Classifies request errors by recovery strategy. The response body takes precedence over the HTTP status.

use std::time::Duration;

use serde_json::Value;

use super::codec::read_items;
use super::error_patterns::{self, to_duration};
use super::retry::RetryPolicy;
use crate::NAME;
use crate::context::{Error, ErrorKind, text};
use crate::http::HttpResponse;
use crate::model::{Credential, Endpoint, Model};

/// The cause of a failed request. `ModelClient::request_completion` retries `Transient`, and converts `Unauthorized`
/// and `Permanent` to `Fatal`.
#[derive(Debug)]
pub enum RequestError {
    /// A retry may succeed. `retry_after` is the delay that the server requested.
    Transient { cause: String, retry_after: Option<Duration>, retry_policy: RetryPolicy },
    /// The model cannot be used now, but another model may be: retries are exhausted or the quota is spent.
    /// `recovery_delay` is the minimum time until the model is usable, or `None` if waiting does not help.
    Unavailable { cause: String, recovery_delay: Option<Duration> },
    /// The prompt exceeds the context window. Some servers report the `window` size.
    ContextOverflow { cause: String, window: Option<u64> },
    /// The server rejected replayed reasoning; the request is retried without it.
    StaleReasoning(String),
    /// The server rejected the request as invalid, for an unrecognized reason.
    Rejected { cause: String, is_too_large: bool },
    /// The server rejected the credential.
    Unauthorized(String),
    /// A non-retryable error: a retry would produce the same error.
    Permanent(String),
    /// An error that is formatted for display.
    Fatal(Error),
}

impl From<Error> for RequestError {
    fn from(error: Error) -> RequestError {
        RequestError::Fatal(error)
    }
}

impl From<RequestError> for Error {
    fn from(request_error: RequestError) -> Error {
        match request_error {
            RequestError::Fatal(error) => error,
            RequestError::ContextOverflow { cause, .. } => {
                Error::new(ErrorKind::ContextLimit, format!("the prompt does not fit: {cause}"))
            }
            RequestError::Unauthorized(cause) => Error::new(ErrorKind::Auth, cause),
            mut other => Error::new(ErrorKind::Provider, std::mem::take(other.message_mut())),
        }
    }
}

impl RequestError {
    pub(super) fn message_mut(&mut self) -> &mut String {
        match self {
            RequestError::Transient { cause, .. }
            | RequestError::Unavailable { cause, .. }
            | RequestError::ContextOverflow { cause, .. }
            | RequestError::Rejected { cause, .. }
            | RequestError::StaleReasoning(cause)
            | RequestError::Unauthorized(cause)
            | RequestError::Permanent(cause) => cause,
            RequestError::Fatal(error) => &mut error.message,
        }
    }

    /// Returns the error message if the server may have rejected an image or a PDF. Includes oversized requests, which
    /// attachments usually cause.
    pub fn find_attachment_rejection(&self) -> Option<&str> {
        let RequestError::Rejected { cause, is_too_large } = self else { return None };
        let message = cause.to_lowercase();
        let mentions_attachment =
            ["image", "pdf", "document", "file_data", "input_file"].iter().any(|word| message.contains(word));
        if *is_too_large || mentions_attachment { Some(cause) } else { None }
    }

    /// Returns whether this rejection of a prompt with `tokens` tokens may be a context overflow with an unrecognized
    /// message.
    pub fn is_possible_overflow(&self, model: &Model, tokens: u64) -> bool {
        /// The minimum context window, in tokens, of any model that supports tool calls.
        const MIN_CONTEXT_WINDOW: u64 = 3000;
        let RequestError::Rejected { is_too_large, .. } = self else { return false };
        tokens > MIN_CONTEXT_WINDOW && (*is_too_large || model.known_window.is_none())
    }

    pub(super) fn new_transient_error(cause: impl Into<String>) -> RequestError {
        RequestError::Transient { cause: cause.into(), retry_after: None, retry_policy: RetryPolicy::Standard }
    }

    /// Creates the error for a response that cannot be parsed. The same server is likely to repeat such a response.
    pub(super) fn new_malformed_response(cause: impl Into<String>) -> RequestError {
        RequestError::Transient { cause: cause.into(), retry_after: None, retry_policy: RetryPolicy::Once }
    }

    pub(super) fn new_context_overflow() -> RequestError {
        RequestError::ContextOverflow {
            cause: "the context window was exhausted during the reply".into(),
            window: None,
        }
    }

    /// Classifies an `error` event in a stream that started with HTTP 200.
    pub(super) fn from_stream_event(error: &Value) -> RequestError {
        ServerError::new(200, error).classify_error()
    }

    pub(super) fn from_response(response: &HttpResponse, body: &[u8]) -> RequestError {
        if let (300..400, Some(location)) = (response.status, response.get_header("location")) {
            let hint = "Redirects are not followed, to keep the key safe; if that address is right, configure it";
            return RequestError::Permanent(format!("it redirects to {location}. {hint}."));
        }
        let body = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body)));
        match ServerError::new(response.status, find_error_object(&body)).classify_error() {
            RequestError::Transient { cause, .. } if response.get_header("x-should-retry") == Some("false") => {
                RequestError::Permanent(cause)
            }
            RequestError::Transient { cause, retry_policy: RetryPolicy::Standard, .. }
                if response.status == 200 && body.get("error").is_none() =>
            {
                RequestError::new_malformed_response(format!("its response is not a stream: {cause}"))
            }
            RequestError::Transient { cause, retry_after, retry_policy } => RequestError::Transient {
                cause,
                retry_after: parse_retry_after(response).or(retry_after),
                retry_policy,
            },
            request_error => request_error,
        }
    }

    /// Adds the id of `endpoint` to the error message and, for a rejected credential, the credential's source.
    pub(super) fn with_endpoint_context(self, endpoint: &Endpoint) -> RequestError {
        let id = &endpoint.id;
        match self {
            RequestError::Rejected { cause, is_too_large } => {
                RequestError::Rejected { cause: format!("{id}: {cause}"), is_too_large }
            }
            RequestError::Unavailable { cause, recovery_delay } => {
                RequestError::Unavailable { cause: format!("{id}: {cause}"), recovery_delay }
            }
            RequestError::Permanent(cause) => Error::new(ErrorKind::Provider, format!("{id}: {cause}")).into(),
            RequestError::Unauthorized(cause) => {
                let hint = match &endpoint.credential {
                    Credential::ChatGpt(login) => login.format_renewal_hint(),
                    Credential::Anonymous => {
                        format!("No key was sent: give this server an `apiKeyEnv` (`{NAME} help providers`)")
                    }
                    _ if cause.starts_with("HTTP 403") => format!(
                        "Check that the model is enabled for this account and region, and the permissions of the key from {}",
                        endpoint.describe_source()
                    ),
                    _ => format!("Check the key from {}", endpoint.describe_source()),
                };
                Error::new(ErrorKind::Auth, format!("{id}: {cause}. {hint}.")).into()
            }
            other => other,
        }
    }
}

/// Returns the error object in a response `body`.
fn find_error_object(body: &Value) -> &Value {
    // Gemini wraps the error object in a JSON array.
    let body = body.get(0).unwrap_or(body);
    body.get("error").or(body.get("detail")).unwrap_or(body)
}

/// Returns the message of `error` as one truncated line.
fn extract_error_message(error: &Value) -> String {
    let message = error["message"]
        .as_str()
        .or(error["Message"].as_str())
        .or(error.as_str())
        .map_or_else(|| error.to_string(), String::from);
    text::truncate_line(&message.split_whitespace().take(200).collect::<Vec<_>>().join(" "), 500)
}

/// A parsed error response.
struct ServerError<'a> {
    status: u16,
    error: &'a Value,
    /// The message to display.
    cause: String,
    /// The message and all error codes in lowercase, for pattern matching.
    search_text: String,
}

impl ServerError<'_> {
    fn new(status: u16, error: &Value) -> ServerError<'_> {
        // An error inside an HTTP 200 response has its effective HTTP status in `code`.
        let status = match error["code"].as_u64() {
            Some(code @ 400..600) if status == 200 => code as u16,
            _ => status,
        };
        let mut message = extract_error_message(error);
        // OpenRouter's message is only "Provider returned error"; the upstream response is in `metadata.raw`.
        let raw = &error["metadata"]["raw"];
        let inner = raw.as_str().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_else(|| raw.clone());
        if !inner.is_null() {
            message = format!("{message}: {}", extract_error_message(find_error_object(&inner)));
        }
        if let Some(parameter) = error["param"].as_str().filter(|parameter| !parameter.is_empty()) {
            message = format!("{message} (parameter `{}`)", text::truncate_line(parameter, 80));
        }
        let mut search_text = message.clone();
        for error in [error, find_error_object(&inner)] {
            for pointer in ["/type", "/code", "/details/error_code", "/metadata/error_type"] {
                search_text.push(' ');
                search_text.push_str(error.pointer(pointer).and_then(Value::as_str).unwrap_or_default());
            }
        }
        for violation in read_items(&error["details"]).iter().flat_map(|detail| read_items(&detail["violations"])) {
            search_text.push_str(&format!(" {}", violation["quotaId"]));
        }
        let cause = match (status, message.trim_end_matches('.')) {
            (200, message) => message.into(),
            (_, "") => format!("HTTP {status}"),
            (_, message) => format!("HTTP {status}: {message}"),
        };
        ServerError { status, error, cause, search_text: search_text.to_lowercase() }
    }

    fn classify_error(self) -> RequestError {
        let ServerError { status, error, cause, search_text } = self;
        let contains_any = |fragments: &[&str]| fragments.iter().any(|fragment| search_text.contains(fragment));
        let with_hint = |hint: &str| RequestError::Permanent(format!("{cause}. {hint}."));
        // A request whose prompt alone exceeds the tokens-per-minute limit can never succeed.
        let exceeds_token_rate_limit = contains_any(&["request too large"]) && contains_any(&["tokens per min"]);
        let is_rate_limited =
            (contains_any(error_patterns::RATE_LIMITED) || status == 429) && !exceeds_token_rate_limit;
        let is_zai_usage_limit = status == 429 && (error["code"] == "1308" || error["code"] == 1308);
        match status {
            _ if contains_any(error_patterns::QUOTA_EXHAUSTED) || status == 402 || is_zai_usage_limit => {
                match parse_reset_delay(error) {
                    Some(delay) => {
                        RequestError::Transient { cause, retry_after: Some(delay), retry_policy: RetryPolicy::Extended }
                    }
                    None => RequestError::Unavailable {
                        cause: format!("{cause}. The quota or credit is spent: add to it, or choose another provider."),
                        recovery_delay: None,
                    },
                }
            }
            _ if contains_any(error_patterns::NOT_IN_SUBSCRIPTION) => {
                with_hint("The ChatGPT plan does not cover this: use an API key")
            }
            _ if is_rate_limited || contains_any(error_patterns::OVERLOADED) => RequestError::Transient {
                cause,
                retry_after: parse_retry_delay(error).or(error_patterns::parse_retry_delay(&search_text)),
                retry_policy: RetryPolicy::Extended,
            },
            _ if contains_any(error_patterns::CONTEXT_OVERFLOW) || exceeds_token_rate_limit => {
                RequestError::ContextOverflow {
                    cause,
                    window: error["n_ctx"].as_u64().or(error_patterns::parse_context_window(&search_text)),
                }
            }
            _ if contains_any(error_patterns::STALE_REASONING) => RequestError::StaleReasoning(cause),
            _ if contains_any(error_patterns::TOOLS_UNSUPPORTED) => {
                with_hint("This model cannot call tools: choose one that can, or only talk to it with `--tools \"\"`")
            }
            _ if contains_any(error_patterns::INVALID_KEY) || status == 401 || status == 403 => {
                RequestError::Unauthorized(cause)
            }
            200 if contains_any(error_patterns::INVALID_IMAGE) => {
                RequestError::Rejected { cause: format!("an image was rejected: {cause}"), is_too_large: false }
            }
            _ if contains_any(error_patterns::POLICY_VIOLATION) => RequestError::Permanent(cause),
            _ if contains_any(error_patterns::ROLES_NOT_ALTERNATING) => {
                RequestError::Rejected { cause, is_too_large: false }
            }
            400 | 413 | 422 => RequestError::Rejected { cause, is_too_large: status == 413 },
            404 => with_hint("Check the address, the protocol and the model's name"),
            503 | 529 => RequestError::Transient { cause, retry_after: None, retry_policy: RetryPolicy::Extended },
            408 | 409 | 500.. => RequestError::new_transient_error(cause),
            200 if contains_any(&["invalid_request"]) => RequestError::Rejected { cause, is_too_large: false },
            200 if !contains_any(error_patterns::PERMANENT_STREAM_ERRORS) => RequestError::new_transient_error(cause),
            _ => RequestError::Permanent(cause),
        }
    }
}

/// Returns the time until a ChatGPT plan's usage limit resets.
fn parse_reset_delay(error: &Value) -> Option<Duration> {
    let from_timestamp = || Some(error["resets_at"].as_f64()? - jiff::Timestamp::now().as_second() as f64);
    to_duration(error["resets_in_seconds"].as_f64().or_else(from_timestamp)?)
}

/// Parses Gemini's `retryDelay`, such as "41s", from the details of `error`.
fn parse_retry_delay(error: &Value) -> Option<Duration> {
    let delay = read_items(&error["details"]).iter().find_map(|detail| detail["retryDelay"].as_str())?;
    to_duration(delay.strip_suffix('s')?.parse().ok()?)
}

fn parse_retry_after(response: &HttpResponse) -> Option<Duration> {
    let parse_seconds =
        |name, units_per_second: f64| Some(response.get_header(name)?.trim().parse::<f64>().ok()? / units_per_second);
    let parse_date = || {
        let date =
            jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(response.get_header("retry-after")?).ok()?;
        Some((date.as_millisecond() - jiff::Timestamp::now().as_millisecond()) as f64 / 1e3)
    };
    to_duration(parse_seconds("retry-after-ms", 1e3).or_else(|| parse_seconds("retry-after", 1.0)).or_else(parse_date)?)
}
