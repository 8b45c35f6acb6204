//! Repeats a request with the models of the `fallback` setting while the session's model is unavailable.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{build_retry_event, request_current_model};
use crate::agent::Session;
use crate::context::{Error, ErrorKind, Event, Output, Result};
use crate::model::Model;
use crate::provider::{ModelReply, RequestError, discover};

/// A model that failed for the current request.
struct FailedModel {
    model: Model,
    /// The minimum time until `model` is usable, or `None` if waiting does not help.
    recovery_delay: Option<Duration>,
}

/// Requests the next reply. The caller must store the reply. A fallback model stays in use for the rest of the turn.
pub(in crate::agent) fn request_reply(
    session: &mut Session,
    compaction_failed: &mut bool,
    output: &dyn Output,
) -> Result<ModelReply> {
    let mut failed_models = Vec::new();
    let result = loop {
        let error = match request_current_model(session, compaction_failed, output) {
            Ok(reply) => break Ok(reply),
            Err(error) => error,
        };
        let recovery_delay = match &error {
            _ if !session.model.can_fall_back() => break Err(error.into()),
            RequestError::Unavailable { recovery_delay, .. } => *recovery_delay,
            // A misconfigured fallback model must not end a turn that another model can continue.
            RequestError::Fatal(Error { kind: ErrorKind::Auth | ErrorKind::Provider, .. })
            | RequestError::Rejected { .. }
                if !failed_models.is_empty() =>
            {
                None
            }
            _ => break Err(error.into()),
        };
        let error = Error::from(error);
        failed_models.push(FailedModel { model: session.model.get_current_model()?.clone(), recovery_delay });
        let next_model = match find_untried_model(session, &failed_models, output)? {
            Some(model) => model,
            None => {
                let Some(model) = select_model_to_wait_for(session, &failed_models) else { break Err(error) };
                session.model.is_fallback_exhausted = true;
                model
            }
        };
        output.emit(build_retry_event(&format!("{error}; continuing with {}", next_model.format_qualified_name())));
        session.model.use_fallback_model(next_model);
        *compaction_failed = false;
    };
    session.model.is_fallback_exhausted = false;
    result
}

/// Returns the first usable model that is not in `failed_models`: the primary model, or an entry of `fallback`.
fn find_untried_model(
    session: &mut Session,
    failed_models: &[FailedModel],
    output: &dyn Output,
) -> Result<Option<Model>> {
    let is_untried = |model: &Model| {
        failed_models.iter().all(|failed| failed.model.format_qualified_name() != model.format_qualified_name())
    };
    // An entry without a provider is resolved relative to the primary model.
    session.model.restore_primary_model();
    let primary = session.model.get_current_model()?;
    if is_untried(primary) {
        return Ok(Some(primary.clone()));
    }
    for name in &session.setup.get_settings().fallback {
        let resolved = session.model.resolve_model(None, Some(name)).and_then(|model| {
            if !is_untried(&model) {
                return Ok(None);
            }
            let model = discover::describe_model(&model, &session.setup.store)?;
            session.usage_tracker.require_price(&model)?;
            Ok(Some(model))
        });
        match resolved {
            Ok(None) => {}
            Err(error) if error.kind != ErrorKind::Interrupted => {
                output.emit(Event::new_status(format!("skipping the fallback model {name}: {error}")));
            }
            result => return result,
        }
    }
    Ok(None)
}

/// Returns the model that recovers first, if the session is unattended and `maxRetries` permits another attempt.
fn select_model_to_wait_for(session: &Session, failed_models: &[FailedModel]) -> Option<Model> {
    let recoverable = failed_models.iter().filter_map(|failed| Some((failed.recovery_delay?, &failed.model)));
    let (recovery_delay, model) = recoverable.min_by_key(|(delay, _)| *delay)?;
    // Without a known reset time, the request has already used all of `maxRetries`.
    let has_retries =
        session.setup.get_settings().max_retries.is_none_or(|limit| limit > 0 && !recovery_delay.is_zero());
    (has_retries && session.tool_env.get_unattended_flag().load(Ordering::Relaxed)).then(|| model.clone())
}
