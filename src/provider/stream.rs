//! One request attempt: sends the body, splits the response into events, and passes them to the codec.

use std::time::Instant;

use serde_json::value::to_raw_value;

use super::codec::{ProtocolCodec, StreamProgress, create_codec};
use super::effort::EffortPlan;
use super::event_decoder::EventDecoder;
use super::optional_fields::OptionalField;
use super::reply_writer::ReplyWriter;
use super::retry::RetryPolicy;
use super::{FinishReason, ModelRequest, RequestError, messages};
use crate::config::settings::{Protocol, Timeouts};
use crate::context::{Error, ErrorKind, RawReply};
use crate::http::{self, HttpError, HttpRequest, HttpResponse};
use crate::model::catalog::Family;
use crate::model::{Dialect, Endpoint, Headers};

/// The maximum size of a response stream, in bytes. Exceeds the size of a maximum-length reply, including stream
/// framing.
const MAX_STREAM_BYTES: usize = 128 << 20;
/// The multiple of `idleSeconds` during which a reasoning model may send only keep-alive events.
const KEEP_ALIVE_FACTOR: u32 = 6;

/// Builds the headers of a completion request, including session affinity headers that route requests with `cache_key`
/// to the server that stores their prompt cache.
pub(super) fn build_completion_headers(
    endpoint: &Endpoint,
    url: &str,
    body: &[u8],
    cache_key: &str,
    betas: &[&str],
) -> Result<Headers, Error> {
    let affinity_names: &[&str] = match endpoint.dialect {
        _ if endpoint.credential.is_subscription() => &["session-id", "x-client-request-id"],
        Dialect::OpenRouter => &["x-session-id"],
        Dialect::XAi => &["x-grok-conv-id"],
        _ => &[],
    };
    let mut headers: Vec<_> = affinity_names.iter().map(|name| (*name, cache_key)).collect();
    let accept = if endpoint.cloud.is_some() { "application/json" } else { "text/event-stream, application/json, */*" };
    headers.push(("accept", accept));
    headers.extend(betas.iter().map(|beta| ("anthropic-beta", *beta)));
    endpoint.build_headers(&HttpRequest { method: "POST", url, headers: &headers, body })
}

pub(super) fn stream_request(
    request: &ModelRequest,
    body: &[u8],
    omitted: &[OptionalField],
    timeouts: &Timeouts,
    writer: &mut ReplyWriter,
) -> Result<(), RequestError> {
    let endpoint = &request.model.endpoint;
    let mut codec = create_codec(request.model);
    let url = endpoint.build_completion_url(codec.get_request_path(), &request.model.id, true);
    let betas = messages::list_beta_features(request, omitted);
    let headers = build_completion_headers(endpoint, &url, body, request.cache_key, &betas)?;
    log::debug!(
        "model request: endpoint={} model={} url={} bytes={}",
        endpoint.id,
        request.model.id,
        http::redact_url(&url),
        body.len()
    );
    let timer = StallTimer::start_timer(timeouts);
    let mut response = http::send_request("POST", &url, &headers, body, timer.deadline)
        .map_err(|error| classify_transport_failure(error, &url))?;
    let content_type = response.get_header("content-type").unwrap_or_default();
    let events = EventDecoder::new(endpoint.protocol, content_type);
    if response.status != 200 || (content_type.starts_with("application/json") && endpoint.protocol != Protocol::Ollama)
    {
        let body = response
            .read_body(64 << 10, Instant::now() + timeouts.idle)
            .map_err(|error| classify_transport_failure(error, &url))?;
        return Err(RequestError::from_response(&response, &body));
    }
    read_stream(response, events, &mut *codec, timer, writer)?;
    finalize_reply(request, &mut *codec, writer)
}

/// Tracks the deadline after which a stream is considered stalled.
struct StallTimer<'a> {
    timeouts: &'a Timeouts,
    deadline: Instant,
    last_progress: Instant,
}

impl StallTimer<'_> {
    fn start_timer(timeouts: &Timeouts) -> StallTimer<'_> {
        let now = Instant::now();
        StallTimer { timeouts, deadline: now + timeouts.first_byte, last_progress: now }
    }

    /// Extends the deadline after data arrives. Fails if only keep-alive events arrived before the deadline expired.
    fn record_activity(&mut self, progress: StreamProgress) -> Result<(), RequestError> {
        let now = Instant::now();
        if progress == StreamProgress::KeepAlive {
            self.deadline = self.deadline.max(self.compute_keep_alive_deadline().min(now + self.timeouts.idle));
        } else {
            self.last_progress = now;
            self.deadline = now + self.timeouts.idle;
        }
        if now >= self.deadline { Err(self.build_stall_error()) } else { Ok(()) }
    }

    fn compute_keep_alive_deadline(&self) -> Instant {
        self.last_progress + self.timeouts.idle * KEEP_ALIVE_FACTOR
    }

    fn build_stall_error(&self) -> RequestError {
        // After a keep-alive timeout, retry only once: the model may have been reasoning for the entire interval, and
        // every retry is billed.
        let retry_policy =
            if self.deadline == self.compute_keep_alive_deadline() { RetryPolicy::Once } else { RetryPolicy::Standard };
        let idle_seconds = self.last_progress.elapsed().as_secs_f64();
        let cause = format!("no content for {idle_seconds:.1} s (see the `timeouts` setting): the stream stalled");
        RequestError::Transient { cause, retry_after: None, retry_policy }
    }
}

fn read_stream(
    mut response: HttpResponse,
    mut events: EventDecoder,
    codec: &mut dyn ProtocolCodec,
    mut timer: StallTimer,
    writer: &mut ReplyWriter,
) -> Result<(), RequestError> {
    let mut buffer = vec![0; 16 << 10];
    let mut total_bytes = 0;
    let mut has_events = false;
    let is_event_stream = response.get_header("content-type").is_some_and(|kind| kind.contains("stream"));
    let build_size_error = |cause: String| RequestError::Permanent(format!("{cause}; the server is faulty"));
    loop {
        let byte_count = response.read(&mut buffer, timer.deadline).map_err(|failure| match failure {
            HttpError::Interrupted => Error::interrupted().into(),
            HttpError::TimedOut => timer.build_stall_error(),
            other => RequestError::new_transient_error(format!("the stream was cut: {}", Error::from(other))),
        })?;
        total_bytes += byte_count;
        if total_bytes > MAX_STREAM_BYTES {
            return Err(build_size_error(format!(
                "the reply is longer than the limit of {} MiB",
                MAX_STREAM_BYTES >> 20
            )));
        }
        events.push(&buffer[..byte_count]);
        let mut progress = StreamProgress::KeepAlive;
        while let Some(data) = events.decode_next_event().map_err(|error| build_size_error(error.message))? {
            has_events = true;
            progress = progress.max(codec.decode_event(&data, writer)?);
            if progress == StreamProgress::End {
                response.release_connection();
                return Ok(());
            }
            // Dropping the response closes the connection, which stops generation.
            if writer.is_looping() {
                return Ok(());
            }
        }
        if byte_count == 0 {
            return if codec.can_end_stream() {
                Ok(())
            } else if !has_events && total_bytes > 0 && !is_event_stream {
                Err(RequestError::new_malformed_response(
                    "the response ended before the reply did, and is not a stream",
                ))
            } else {
                Err(RequestError::new_transient_error("the stream ended before the reply did"))
            };
        }
        timer.record_activity(progress)?;
    }
}

/// Finalizes the reply after the stream ends, and validates its finish reason.
fn finalize_reply(
    request: &ModelRequest,
    codec: &mut dyn ProtocolCodec,
    writer: &mut ReplyWriter,
) -> Result<(), RequestError> {
    let model = request.model;
    if let Some(reason) = &writer.unknown_finish_reason {
        let cause = format!("the reply ended with `{}`", crate::context::text::truncate_line(reason, 80));
        return Err(RequestError::Transient { cause, retry_after: None, retry_policy: RetryPolicy::Twice });
    }
    writer.flush_text();
    let items: Vec<_> = codec.finish_reply(writer.reply).iter().filter_map(|item| to_raw_value(item).ok()).collect();
    let effort = EffortPlan::from_request(request, &[OptionalField::EffortUpdates]).get_effort_to_store(request);
    if !items.is_empty() || effort.is_some() {
        writer.reply.message.replay = Some(RawReply { model: request.build_replay_tag(), items, effort });
    }
    if writer.is_looping() {
        writer.reply.estimate_usage(request);
        writer.drop_repeated_calls();
        return Ok(());
    }
    let reply = &mut *writer.reply;
    for call in reply.message.calls.iter_mut().filter(|call| call.arguments.trim().is_empty()) {
        call.arguments = "{}".into();
    }
    // llama.cpp's Responses stream reports "completed" even when it stopped at the output limit.
    if reply.finish_reason == FinishReason::Done
        && model.has_known_output_limit()
        && reply.usage.output_tokens == model.get_max_output_tokens()
    {
        reply.finish_reason = FinishReason::OutputLimit;
    }
    let window = model.get_context_window();
    if model.truncates_prompt && reply.usage.sum_prompt_tokens() >= window {
        return Err(RequestError::ContextOverflow {
            cause: format!("the server truncated it to {window} tokens"),
            window: Some(window),
        });
    }
    check_prompt_truncation(request, reply.usage.sum_prompt_tokens())
}

/// Fails with a context overflow if `reported_tokens` is too small a count for the whole prompt of `request`.
fn check_prompt_truncation(request: &ModelRequest, reported_tokens: u64) -> Result<(), RequestError> {
    /// A smaller count is a placeholder or excludes cached tokens, since no context window is this small.
    const MIN_TRUNCATED_TOKENS: u64 = 1000;
    /// An upper bound on the non-whitespace bytes per token, about twice the typical value.
    const MAX_BYTES_PER_TOKEN: u64 = 6;
    let model = request.model;
    // Hosted vendors reject an oversized prompt, as Ollama does in its own protocol. A gateway to a vendor may omit
    // cached tokens from the count.
    let can_truncate = matches!(model.endpoint.dialect, Dialect::Generic | Dialect::LmStudio)
        && model.endpoint.protocol != Protocol::Ollama
        && !matches!(model.family, Some(Family::Claude | Family::Gpt));
    if !can_truncate || reported_tokens < MIN_TRUNCATED_TOKENS {
        return Ok(());
    }
    let texts = request.messages.iter().flat_map(|message| {
        [&message.content, &message.attached].into_iter().chain(message.calls.iter().map(|call| &call.arguments))
    });
    let texts = texts.map(String::as_str).chain([*request.system]);
    let max_bytes = reported_tokens.saturating_mul(MAX_BYTES_PER_TOKEN);
    if texts.clone().map(str::len).sum::<usize>() as u64 <= max_bytes {
        return Ok(());
    }
    // Whitespace and runs of one character, such as separator lines, need almost no tokens.
    let is_significant = |pair: &&[u8]| pair[0] != pair[1] && !pair[1].is_ascii_whitespace();
    let significant_bytes: usize = texts.map(|text| text.as_bytes().windows(2).filter(is_significant).count()).sum();
    if significant_bytes as u64 <= max_bytes {
        return Ok(());
    }
    let cause = format!(
        "the server truncated it: it counted {reported_tokens} of about {} tokens; raise the server's context size",
        request.estimate_tokens()
    );
    Err(RequestError::ContextOverflow { cause, window: Some(reported_tokens) })
}

fn classify_transport_failure(failure: HttpError, url: &str) -> RequestError {
    let format_message = |cause| format!("cannot reach {}: {cause}", http::redact_url(url));
    match failure {
        HttpError::Interrupted => Error::interrupted().into(),
        HttpError::Invalid(cause) => Error::new(ErrorKind::Provider, format_message(cause)).into(),
        HttpError::Unreachable(cause) => RequestError::Transient {
            cause: format_message(cause),
            retry_after: None,
            retry_policy: RetryPolicy::Unreachable,
        },
        other => RequestError::new_transient_error(format_message(Error::from(other).message)),
    }
}
