//! Downloads a page. A redirect to another host requires separate authorization.

use std::borrow::Cow;
use std::io::Read;
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8};

use super::url::PageUrl;
use crate::context::{Error, Result};
use crate::http::{self, HttpError, HttpResponse};
use crate::tool::Context;

const MAX_BODY_BYTES: u64 = 32 << 20;
const MAX_REDIRECTS: usize = 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The number of leading body bytes searched for a `<meta>` charset. Browsers use the same limit.
const HEAD_BYTES: usize = 1024;

/// The final response, after any redirects.
pub struct Download {
    pub url: PageUrl,
    pub status: u16,
    /// The `content-type` header value, in lowercase.
    pub content_type: String,
    pub body: Vec<u8>,
}

pub fn authorize_url(url: &PageUrl, context: &Context) -> Result<()> {
    context.tool_env.permissions.authorize_host(
        &url.host,
        "fetch",
        url.host.to_string(),
        context.call_id,
        context.output,
    )
}

/// Downloads `initial_url`, whose host the caller has already authorized.
pub fn download_page(initial_url: &PageUrl, context: &Context) -> Result<Download> {
    let headers = [("accept", "text/markdown, text/html;q=0.9, */*;q=0.8"), ("accept-encoding", "gzip")];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut authorized_hosts = vec![initial_url.host.clone()];
    let mut url = initial_url.clone();
    for _ in 0..=MAX_REDIRECTS {
        if !authorized_hosts.contains(&url.host) {
            let add_context = |error: Error| Error::new(error.kind, format!("It redirects to {}. {error}", url.url));
            authorize_url(&url, context).map_err(add_context)?;
            authorized_hosts.push(url.host.clone());
        }
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut response = http::send_request("GET", &url.url, &headers, &[], deadline)
            .map_err(|failure| to_fetch_error(&url, failure))?;
        let (301..=303 | 307 | 308, Some(location)) = (response.status, response.get_header("location")) else {
            let content_type = response.get_header("content-type").unwrap_or_default().to_lowercase();
            let body = read_body(&mut response, deadline).map_err(|failure| to_fetch_error(&url, failure))?;
            return Ok(Download { url, status: response.status, content_type, body });
        };
        let next = PageUrl::parse(&url.resolve_reference(location))?;
        url = PageUrl { fragment: next.fragment.clone().or(url.fragment), ..next };
        response.release_connection();
    }
    Err(Error::failure(format!("{} redirects more than {MAX_REDIRECTS} times.", initial_url.url)))
}

fn read_body(response: &mut HttpResponse, deadline: Instant) -> Result<Vec<u8>, HttpError> {
    let too_large = || HttpError::Invalid(format!("it is over the limit of {} MiB", MAX_BODY_BYTES >> 20));
    if response.get_header("content-length").and_then(|length| length.parse().ok()) > Some(MAX_BODY_BYTES) {
        return Err(too_large());
    }
    let mut body = response.read_body(MAX_BODY_BYTES + 1, deadline)?;
    if response.get_header("content-encoding").is_some_and(|encoding| encoding.eq_ignore_ascii_case("gzip")) {
        let compressed = std::mem::take(&mut body);
        let result =
            flate2::bufread::MultiGzDecoder::new(&compressed[..]).take(MAX_BODY_BYTES + 1).read_to_end(&mut body);
        result.map_err(|error| HttpError::Transport(format!("its compressed body is damaged: {error}")))?;
    }
    if body.len() as u64 > MAX_BODY_BYTES { Err(too_large()) } else { Ok(body) }
}

fn to_fetch_error(url: &PageUrl, failure: HttpError) -> Error {
    match failure {
        HttpError::Interrupted => Error::interrupted(),
        other => Error::failure(format!("cannot fetch {}: {}", url.url, Error::from(other))),
    }
}

impl Download {
    pub fn is_html(&self) -> bool {
        let is_unlabelled = self.content_type.is_empty();
        // Development servers may send any text with an HTML content type, so also require a `<` in the body.
        let has_tags = self.body.contains(&b'<');
        (self.content_type.contains("html") && has_tags) || (is_unlabelled && self.decode_head().contains("<html"))
    }

    /// Decodes the body using its BOM, `content-type` header or `<meta>` charset, defaulting to UTF-8.
    pub fn decode_text(&self) -> Cow<'_, str> {
        let mut encoding = find_charset(&self.content_type);
        if encoding.is_none() && self.is_html() {
            encoding = find_charset(&self.decode_head()).map(Encoding::output_encoding);
        }
        encoding.unwrap_or(UTF_8).decode(&self.body).0
    }

    fn decode_head(&self) -> String {
        String::from_utf8_lossy(&self.body[..self.body.len().min(HEAD_BYTES)]).to_lowercase()
    }
}

fn find_charset(text: &str) -> Option<&'static Encoding> {
    let (_, rest) = text.split_once("charset=")?;
    let label = rest.trim_start_matches(['"', '\'']).split(['"', '\'', ';', ' ', '>', '/']).next()?;
    Encoding::for_label(label.as_bytes())
}
