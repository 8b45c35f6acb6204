//! The model catalog (context windows, prices, capabilities) and the endpoints that serve models.

pub mod catalog;
mod endpoint;

pub use catalog::Model;
pub use endpoint::{CloudKind, Credential, Dialect, Endpoint, Headers};
