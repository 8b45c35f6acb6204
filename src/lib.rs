//! A coding agent for the terminal. To embed it, start with [`agent`].
//!
//! Each module imports only the modules declared before it; a test checks the order.
// A panic aborts every session in the process.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the Linux supervisor uses parts of the policy"))]

pub mod context;

mod os;

mod http;

mod git;

mod config;

mod store;

mod auth;

mod model;

mod secrets;

mod extension;

mod provider;

mod sandbox;

mod checkpoint;

mod worktree;

mod permission;

mod shell;

mod mcp;

pub mod tool;

pub mod agent;

mod jobs;

mod frontend;

mod ui;

mod serve;

mod cli;

pub use cli::run_cli;

/// The program name, as used in directory names, messages and requests.
pub const NAME: &str = env!("CARGO_PKG_NAME");
/// The package version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
