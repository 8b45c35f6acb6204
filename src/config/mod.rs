//! Settings, application directories, the workspace and project trust.

pub mod claude;
mod claude_environment;
pub mod codex;
mod directories;
mod live_settings;
pub mod markdown_files;
mod project;
mod scripts;
pub mod settings;
pub mod settings_file;
pub mod unapplied;
pub mod variables;
mod workspace;
mod worktree_origin;

pub use claude_environment::ClaudeEnvironment;
pub use directories::AppDirectories;
pub use live_settings::LiveSettings;
pub use project::{FileRules, Project};
pub use scripts::is_relative_path;
pub use settings::Settings;
pub use workspace::Workspace;
pub use worktree_origin::{WorktreeOrigin, relocate_path, relocate_paths};

/// Returns the environment variable `name` without surrounding whitespace (such as a CR from a `.env` file), or `None`
/// if it is unset or blank.
pub fn read_env_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Returns the environment variable `HAME_<suffix>`, or `None` if it is unset or empty.
pub fn read_app_env_variable(suffix: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(format!("{}_{suffix}", crate::NAME.to_uppercase())).filter(|value| !value.is_empty())
}
