//! Sends a model request, retrying until it succeeds or fails permanently.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use super::codec::create_codec;
use super::error_patterns::parse_output_limit;
use super::optional_fields::OptionalField;
use super::reply_writer::ReplyWriter;
use super::retry::{RetryState, format_time_after};
use super::{
    CacheRefresh, CapabilityCache, ModelReply, ModelRequest, RequestError, body, concurrency, scripted, stream,
};
use crate::config::Settings;
use crate::context::{Event, Output};
use crate::model::Endpoint;
use crate::os;
use crate::secrets::Secrets;
use crate::store::Store;

/// The minimum retry delay for which the time of the retry is displayed.
const LONG_DELAY: Duration = Duration::from_secs(60);

/// The dependencies shared by all model requests.
#[derive(Clone, Copy)]
pub struct ModelClient<'a> {
    pub settings: &'a Settings,
    pub secrets: &'a Secrets,
    /// The store that persists the `CapabilityCache`.
    pub store: &'a Store,
    /// The session's `unattended` flag, read at each retry. While it is set, an outage is retried until it ends. `None`
    /// selects the attended limits.
    pub unattended: Option<&'a AtomicBool>,
}

impl ModelClient<'_> {
    /// Streams the response to `request` into `reply`, retrying transient errors.
    pub fn request_completion(
        &self,
        request: &ModelRequest,
        output: &dyn Output,
        reply: &mut ModelReply,
    ) -> Result<(), RequestError> {
        let _permit = concurrency::acquire_permit(request.model)?;
        let endpoint = &request.model.endpoint;
        if endpoint.id == Endpoint::SCRIPTED {
            reply.reset_for_retry();
            scripted::stream_reply(request, &mut ReplyWriter::new(reply, output))?;
            reply.compute_cost(request);
            return Ok(());
        }
        let mut omitted = OptionalField::list_default_omissions(request);
        let capabilities = CapabilityCache::load_capabilities(request.model, self.store);
        omitted.extend(capabilities.list_rejected_fields(request));
        let limit_output = |limit: u64| {
            let mut model = request.model.clone();
            model.enforced_output_limit = Some(limit);
            model
        };
        let mut limited_model = capabilities.output_limit.map(limit_output);
        let initial_omitted_count = omitted.len();
        let mut retries = RetryState::new(self.settings.max_retries);
        let mut has_refreshed_credential = false;
        loop {
            let request = &ModelRequest { model: limited_model.as_ref().unwrap_or(request.model), ..*request };
            let body = body::encode_request(request, &*create_codec(request.model), &omitted);
            let sent_at = SystemTime::now();
            let Err(error) = self.send_attempt(request, &body, &omitted, output, reply) else {
                // Record the rejected fields only after a successful retry, which confirms that the fields caused the
                // error.
                if omitted.len() > initial_omitted_count
                    || request.model.enforced_output_limit != capabilities.output_limit
                {
                    CapabilityCache::record_rejections(&omitted[initial_omitted_count..], request, self.store);
                }
                reply.cache_refresh = CacheRefresh::from_request(request, &omitted, &reply.usage, body, sent_at);
                return Ok(());
            };
            let mut delay = Duration::ZERO;
            let message = if let RequestError::Transient { cause, retry_after, retry_policy } = &error {
                let message = format!("{}: {cause}", endpoint.id);
                // A credential can expire again during a long outage.
                has_refreshed_credential = false;
                let is_unattended = self.unattended.is_some_and(|flag| flag.load(Ordering::Relaxed));
                delay = retries.record_failure(*retry_policy, *retry_after, is_unattended).map_err(|reason| {
                    RequestError::Unavailable {
                        cause: format!("{message} ({reason})"),
                        recovery_delay: retry_policy.is_outage().then(|| retry_after.unwrap_or_default()),
                    }
                })?;
                if delay < LONG_DELAY {
                    message
                } else {
                    format!("{message}; waiting until {}", format_time_after(delay))
                }
            } else if let RequestError::Rejected { cause, .. } = &error
                && let Some(limit) = parse_output_limit(cause, request.model.get_max_output_tokens())
            {
                limited_model = Some(limit_output(limit));
                format!("{} limits replies to {limit} tokens; requesting that many", endpoint.id)
            } else if let Some(field) = OptionalField::find_rejected_field(&error, request, &body, &omitted) {
                omitted.push(field);
                format!("{} refused `{}`; going on without it", endpoint.id, field.as_str())
            } else if matches!(error, RequestError::Unauthorized(_))
                && !has_refreshed_credential
                && endpoint.credential.refresh_credential()
            {
                has_refreshed_credential = true;
                format!("{} refused the key; getting a new one", endpoint.id)
            } else {
                return Err(error.with_endpoint_context(endpoint));
            };
            reply.message.content.clear();
            log::debug!(
                "model retry: attempt={} delay_ms={} reason={message}",
                retries.failure_count.max(1),
                delay.as_millis()
            );
            output.emit(Event::Retry {
                attempt: retries.failure_count.max(1),
                delay_ms: delay.as_millis() as u64,
                message,
            });
            os::sleep(delay)?;
        }
    }

    fn send_attempt(
        &self,
        request: &ModelRequest,
        body: &[u8],
        omitted: &[OptionalField],
        output: &dyn Output,
        reply: &mut ModelReply,
    ) -> Result<(), RequestError> {
        reply.reset_for_retry();
        let mut result = stream::stream_request(
            request,
            body,
            omitted,
            &self.settings.timeouts,
            &mut ReplyWriter::new(reply, output),
        );
        // Estimate missing usage; otherwise the cost would remain zero and never reach `--max-cost`.
        if result.is_ok() && reply.usage.sum_total_tokens() == 0 {
            reply.estimate_usage(request);
            reply.is_estimated = true;
        }
        reply.compute_cost(request);
        // Some servers include the API key in their error messages.
        if let Err(error) = &mut result {
            self.secrets.redact_text(error.message_mut());
        }
        result
    }
}
