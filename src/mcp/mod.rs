//! The Model Context Protocol client. A server starts on first use and stops with the session.
//!
//! Layers: `server` leases a `connection` to one call at a time, `rpc` matches responses to requests, and `stdio` and
//! `http` transport the `messages`. `launch` creates transports from the settings.

mod connection;
mod elicitation;
mod headers;
mod http;
mod launch;
pub mod messages;
mod rpc;
mod schema;
mod server;
mod stdio;
mod transport;

use std::sync::Arc;

pub use launch::{LOGIN_PREFIX, McpLauncher, get_login_name};
pub use rpc::CallObserver;
pub use server::ManagedServer;

use crate::auth::oauth::Browser;
use crate::config::Settings;
use crate::context::{Error, NullOutput, Result, text};

/// The configured servers, shared by a session and its sub-agents.
pub struct McpClient {
    servers: Vec<ManagedServer>,
}

impl McpClient {
    pub fn new(settings: &Settings, launcher: McpLauncher) -> McpClient {
        let launcher = Arc::new(launcher);
        let mut servers = Vec::new();
        for (name, server) in &settings.mcp_servers {
            servers.push(ManagedServer::new(name, server, settings.timeouts.command, launcher.clone()));
        }
        McpClient { servers }
    }

    /// Returns each server's name and one-line status, which may contain untrusted text. Never starts or waits for a
    /// server.
    pub fn list_server_statuses(&self) -> Vec<(String, String)> {
        self.servers.iter().map(|server| (server.name.clone(), server.format_status())).collect()
    }

    /// Returns one error message per enabled server with invalid settings.
    pub fn find_config_errors(&self) -> Vec<String> {
        let mut errors = Vec::new();
        for server in self.iter_enabled_servers() {
            if let Err(error) = launch::validate_settings(&server.settings) {
                errors.push(format!("MCP server `{}`: {error}", server.name));
            }
        }
        errors
    }

    /// Iterates over the names of enabled HTTP servers, which may support OAuth.
    pub fn iter_remote_server_names(&self) -> impl Iterator<Item = &str> {
        self.iter_enabled_servers().filter(|server| server.settings.url.is_some()).map(|server| server.name.as_str())
    }

    /// Runs the OAuth flow for the server `name`, and returns the server's tool count after sign-in.
    pub fn sign_in_to_server(&self, name: &str, browser: &dyn Browser) -> Result<usize> {
        let server = self.find_server(name).map_err(|error| Error::usage(error.message))?;
        server.sign_in(browser)?;
        server.with_connection(&NullOutput, |connection| Ok(connection.list_tools()?.len()))
    }

    pub fn iter_enabled_servers(&self) -> impl Iterator<Item = &ManagedServer> {
        self.servers.iter().filter(|server| !server.settings.disabled)
    }

    pub fn find_server(&self, name: &str) -> Result<&ManagedServer> {
        self.iter_enabled_servers().find(|server| server.name == name).ok_or_else(|| {
            let names: Vec<_> = self.iter_enabled_servers().map(|server| server.name.as_str()).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            let name = text::truncate_line(name, 64);
            Error::failure(format!("There is no MCP server `{name}`. The servers are: {names}."))
        })
    }
}
