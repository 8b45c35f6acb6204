//! The model client: one request and one streamed reply, over any supported protocol.
//!
//! `ModelClient::request_completion` is the entry point. `body` encodes the request with the protocol's
//! `ProtocolCodec`, and `stream` sends it and passes each event to the codec, which builds the `ModelReply` through a
//! `ReplyWriter`. Transient errors are retried.

mod alternation;
mod body;
mod cache_refresh;
mod capability_cache;
mod chat;
mod client;
mod codec;
mod concurrency;
pub mod discover;
mod effort;
mod error;
mod error_patterns;
mod event_decoder;
mod messages;
mod ollama;
mod optional_fields;
mod reply;
mod reply_writer;
mod request;
mod responses;
mod retry;
mod scripted;
pub mod select;
mod stream;
mod think_tags;

pub use cache_refresh::CacheRefresh;
pub use capability_cache::CapabilityCache;
pub use client::ModelClient;
pub use error::RequestError;
pub use reply::{FinishReason, ModelReply, WebSource};
pub use request::{ModelRequest, get_search_price};
