//! Integration tests that run the real binary and the real tools. Only the model is mocked.

// The benchmarks share this module, and neither target uses all of it.
#[allow(dead_code, unused_imports)]
mod support;

mod acp;
mod architecture;
mod choices;
mod commands;
mod compaction;
mod crashes;
mod debug_log;
mod detach;
mod endpoints;
mod extending;
mod files;
mod finishing;
mod import;
mod install;
mod jobs;
mod live;
mod manual;
mod mcp;
mod permissions;
mod project;
mod properties;
mod providers;
mod repl;
#[cfg(target_os = "linux")]
mod sandbox;
mod scripts;
mod secrets;
mod sessions;
mod tools;
mod turns;
mod undo;
mod until;
#[cfg(feature = "web")]
mod web;
mod worktrees;
