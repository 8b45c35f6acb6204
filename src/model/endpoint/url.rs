//! Builds request URLs from an endpoint's configured base URL.

use super::{Dialect, Endpoint};
use crate::config::settings::Protocol;
use crate::http;

/// Request paths to strip from a base URL, since users paste complete URLs from vendor documentation.
const REQUEST_PATHS: [&str; 4] = ["/chat/completions", "/responses", "/messages", "/api/chat"];

impl Endpoint {
    /// Returns `base_url` without its query string and request path.
    fn normalize_base_url(&self) -> &str {
        let base = self.base_url.split('?').next().unwrap_or_default().trim_end_matches('/');
        let trimmed = REQUEST_PATHS.iter().find_map(|path| base.strip_suffix(path));
        // Do not strip a host that is named `messages`.
        trimmed.filter(|rest| !rest.ends_with(":/")).unwrap_or(base)
    }

    /// Returns the base URL without `/v1`, which is the root of a server's native API.
    pub fn get_root_url(&self) -> &str {
        let base = self.normalize_base_url();
        base.strip_suffix("/v1").unwrap_or(base)
    }

    /// Builds the URL for `path`, which may include a query string. `base_url` may include or omit the API version.
    pub fn build_url(&self, path: &str) -> String {
        let (base, root) = (self.normalize_base_url(), self.get_root_url());
        let is_bare_host = http::parse_url(base).is_ok_and(|uri| uri.path() == "/");
        let mut url = match self.protocol {
            _ if self.get_body_api_version().is_some() => format!("{base}/{path}"),
            Protocol::Messages if self.cloud.is_some() && root.ends_with(".azure.com") => {
                format!("{root}/anthropic/v1/{path}")
            }
            Protocol::Ollama => format!("{root}/api/{path}"),
            Protocol::Messages => format!("{root}/v1/{path}"),
            _ if self.dialect == Dialect::Azure => {
                let resource = root.split("/openai/deployments/").next().unwrap_or(root);
                format!("{}/openai/v1/{path}", resource.trim_end_matches("/openai"))
            }
            _ if is_bare_host => format!("{base}/v1/{path}"),
            _ => format!("{base}/{path}"),
        };
        let query = self.base_url.split_once('?').map_or("", |(_, query)| query);
        for pair in query.split('&') {
            // A dated `api-version` belongs to Azure's legacy API, and the v1 API rejects it.
            let is_dated = self.dialect == Dialect::Azure && pair.starts_with("api-version=20");
            if !pair.is_empty() && !is_dated {
                url.push(if url.contains('?') { '&' } else { '?' });
                url.push_str(pair);
            }
        }
        url
    }

    /// Builds the URL of a completion request to `model_id`. `default_path` is the protocol's request path.
    pub fn build_completion_url(&self, default_path: &str, model_id: &str, is_streaming: bool) -> String {
        let cloud_path = self.cloud.as_ref().and_then(|cloud| cloud.build_model_path(model_id, is_streaming));
        self.build_url(cloud_path.as_deref().unwrap_or(default_path))
    }

    /// Returns the deployment name in a legacy Azure URL.
    pub(super) fn parse_azure_deployment(&self) -> Option<&str> {
        self.normalize_base_url().split_once("/openai/deployments/")?.1.split('/').next()
    }

    /// Returns whether the endpoint is on this machine.
    pub fn is_local(&self) -> bool {
        self.is_probed || parse_host(&self.base_url).is_some_and(|host| http::is_loopback(&host))
    }
}

pub(super) fn parse_host(url: &str) -> Option<String> {
    Some(http::parse_url(url).ok()?.host()?.to_ascii_lowercase())
}

/// Completes `host` with `http://` and the port of `default_url`. `OLLAMA_HOST` is often only a host or a port.
pub(super) fn add_scheme_and_port(host: &str, default_url: &str) -> String {
    let mut url = format!("http://{}{host}", if host.starts_with(':') { "127.0.0.1" } else { "" });
    let has_port = host.contains(':') && !host.ends_with(']');
    if !has_port && let Some(port) = http::parse_url(default_url).ok().and_then(|uri| uri.port_u16()) {
        url.push_str(&format!(":{port}"));
    }
    url
}
