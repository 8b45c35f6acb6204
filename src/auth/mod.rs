//! Credentials for model hosts and MCP servers: stored API keys, key commands, AWS signatures, OAuth and the ChatGPT login.

pub mod aws;
pub mod chatgpt;
pub mod credentials;
mod key_command;
pub mod oauth;

pub use key_command::{KeyCommand, KeyFormat};
