//! Queries a server for its models and their effective context windows.

mod list;
mod local;

use std::time::{Duration, Instant};

use serde_json::Value;

pub use list::{fetch_models, list_models};

use super::{CapabilityCache, RequestError};
use crate::config::settings::Protocol;
use crate::context::{Error, ErrorKind, Result};
use crate::http::HttpRequest;
use crate::model::{Credential, Dialect, Endpoint, Model};
use crate::store::Store;
use crate::{http, os};

/// The timeout for a probed local server, which may not be running.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);

fn get_json(endpoint: &Endpoint, url: &str) -> Result<Value> {
    request_json(endpoint, "GET", url, "", if endpoint.is_probed { PROBE_TIMEOUT } else { REQUEST_TIMEOUT })
}

fn post_json(endpoint: &Endpoint, url: &str, body: &Value, timeout: Duration) -> Result<Value> {
    request_json(endpoint, "POST", url, &body.to_string(), timeout)
}

fn send_request(endpoint: &Endpoint, request: &HttpRequest, timeout: Duration) -> Result<Vec<u8>, RequestError> {
    // Build the headers before starting the timeout, since obtaining the credential may be slow.
    let headers = endpoint.build_headers(request)?;
    let deadline = Instant::now() + timeout;
    let mut response =
        http::send_request(request.method, request.url, &headers, request.body, deadline).map_err(Error::from)?;
    let bytes = response.read_body(32 << 20, deadline).map_err(Error::from)?;
    if response.status != 200 {
        return Err(RequestError::from_response(&response, &bytes).with_endpoint_context(endpoint));
    }
    Ok(bytes)
}

fn request_json(endpoint: &Endpoint, method: &str, url: &str, body: &str, timeout: Duration) -> Result<Value> {
    let bytes = send_request(endpoint, &HttpRequest { method, url, headers: &[], body: body.as_bytes() }, timeout)?;
    serde_json::from_slice(&bytes)
        .map_err(|_| Error::new(ErrorKind::Provider, format!("{} is not JSON", http::redact_url(url))))
}

/// Fails if `endpoint` is unreachable or rejects its credential.
pub fn verify_endpoint(endpoint: &Endpoint) -> Result<()> {
    // A cloud has no model list. An empty request is free, and is validated only after authentication.
    if endpoint.cloud.is_some() {
        let url =
            endpoint.build_completion_url("messages", endpoint.default_model.as_deref().unwrap_or_default(), false);
        let request = HttpRequest { method: "POST", url: &url, headers: &[], body: b"{}" };
        return match send_request(endpoint, &request, REQUEST_TIMEOUT) {
            Ok(_) | Err(RequestError::Rejected { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        };
    }
    // OpenRouter lists its models without authentication, so query the API key's metadata instead.
    if endpoint.dialect == Dialect::OpenRouter {
        get_json(endpoint, &endpoint.build_url("key"))?;
    } else {
        list::fetch_raw_models(endpoint)?;
    }
    Ok(())
}

/// Returns `model` updated with the server's metadata. The server is queried only if the catalog and settings do not
/// determine the context window. Query errors are ignored, since the next model request reports the same errors.
pub fn describe_model(model: &Model, store: &Store) -> Result<Model> {
    let endpoint = &model.endpoint;
    let described = match endpoint.dialect {
        _ if endpoint.protocol == Protocol::Ollama => Some(local::describe_ollama_model(endpoint.clone(), &model.id)),
        _ if endpoint.id == "ollama" => Some(local::describe_ollama_compat_model(endpoint, &model.id)),
        _ if model.known_window.is_some() || endpoint.cloud.is_some() => None,
        Dialect::LmStudio => Some(local::describe_lm_studio_model(endpoint, &model.id)),
        Dialect::Generic | Dialect::Anthropic | Dialect::XAi
            if endpoint.credential == Credential::Anonymous || endpoint.is_local() =>
        {
            local::describe_self_hosted_model(endpoint, &model.id)
        }
        _ => {
            let entry = list_models(endpoint, store, false).0.into_iter().find(|metadata| metadata.id == model.id);
            entry.map(|metadata| Model::new(endpoint.clone(), metadata))
        }
    };
    os::check_cancellation()?;
    let mut model = described.unwrap_or_else(|| model.clone());
    if model.known_window.is_none()
        && let Some(window) = CapabilityCache::load_capabilities(&model, store).window
    {
        model.assumed_window = window;
    }
    Ok(model)
}
