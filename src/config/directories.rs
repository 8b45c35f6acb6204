//! The user's home, settings and state directories.

use std::path::{Path, PathBuf};

use super::{Settings, read_app_env_variable};
use crate::NAME;
use crate::os::file;

/// The home directory and hame's two per-user directories.
#[derive(Clone, Debug)]
pub struct AppDirectories {
    pub home: PathBuf,
    /// The directory of user-edited files: settings, instructions, skills and prompts.
    pub settings: PathBuf,
    /// The directory of files that hame writes: the store and credentials.
    pub state: PathBuf,
}

impl AppDirectories {
    /// Returns the directory of the user's Claude Code configuration.
    pub(crate) fn locate_claude_directory(&self) -> PathBuf {
        super::read_env_variable("CLAUDE_CONFIG_DIR").map_or_else(|| self.home.join(".claude"), PathBuf::from)
    }

    /// Returns the directory of the user's Codex configuration.
    pub(crate) fn locate_codex_directory(&self) -> PathBuf {
        super::read_env_variable("CODEX_HOME").map_or_else(|| self.home.join(".codex"), PathBuf::from)
    }

    pub fn locate() -> AppDirectories {
        // Without a home directory, use `/nonexistent`, so that reads find no files and write errors include that path.
        let home = dirs::home_dir().map_or("/nonexistent".into(), |home| file::resolve_path(&home));
        let resolve_directory = |variable, platform_default: Option<PathBuf>| match read_app_env_variable(variable) {
            Some(configured) => std::path::absolute(&configured).unwrap_or(configured.into()),
            None => platform_default.unwrap_or_else(|| home.clone()).join(NAME),
        };
        let settings = resolve_directory("SETTINGS_DIR", dirs::config_dir());
        let state = resolve_directory("STATE_DIR", dirs::data_dir());
        AppDirectories { home, settings, state }
    }

    /// Applies the `stateDir` setting, unless `HAME_STATE_DIR` is set.
    pub fn apply_settings(&mut self, settings: &Settings) {
        if let Some(state) = &settings.state_dir
            && read_app_env_variable("STATE_DIR").is_none()
        {
            self.state = self.expand_path(state, &self.settings);
        }
    }

    pub fn locate_settings_file(&self) -> PathBuf {
        find_settings_file(&self.settings)
    }

    /// Expands a leading `~` in `path`, and resolves a relative `path` against `base`.
    pub fn expand_path(&self, path: &str, base: &Path) -> PathBuf {
        match Path::new(path).strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => base.join(path),
        }
    }

    pub fn list_temporary_directories(&self) -> Vec<PathBuf> {
        let mut directories = Vec::from(["/tmp", "/var/tmp"].map(|path| file::resolve_path(path.as_ref())));
        let configured = file::resolve_path(&std::env::temp_dir());
        // Exclude a `TMPDIR` that contains the home directory, which would make the entire home directory writable.
        if !self.home.starts_with(&configured) {
            directories.push(configured);
        }
        directories
    }
}

pub(super) fn find_settings_file(directory: &Path) -> PathBuf {
    file::find_file_case_insensitive(directory, &["settings.json", "settings.jsonc"])
        .unwrap_or_else(|| directory.join("settings.json"))
}
