//! Classifies the paths that require approval at every permission level, including `yolo`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::NAME;
use crate::config::{AppDirectories, Project, Settings, Workspace};
use crate::os::file;
use crate::secrets::protected;

/// Classifies paths against the workspace and the protected paths.
pub struct PathPolicy {
    /// Whether the path policy is enforced; false under `--no-sandbox`.
    pub(super) is_enforced: bool,
    pub(super) project: Project,
    pub(super) directories: AppDirectories,
    pub(super) workspace: Workspace,
    pub(super) settings: Arc<Settings>,
    secret_stores: OnceLock<Vec<PathBuf>>,
    build_credentials: OnceLock<Vec<PathBuf>>,
}

/// The reason why a write violates the path policy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteViolation {
    GitDirectory,
    AppSettings,
    ExecutableConfig,
    NoWorkspace,
    OutsideWorkspace,
}

impl WriteViolation {
    pub fn describe_violation(self) -> &'static str {
        match self {
            WriteViolation::GitDirectory => "it writes into .git, whose hooks and settings can run programs",
            WriteViolation::AppSettings => concat!("it changes ", env!("CARGO_PKG_NAME"), "'s own settings"),
            WriteViolation::ExecutableConfig => "it changes a file that runs later, outside the sandbox",
            WriteViolation::NoWorkspace => "it writes a file, and neither the home directory nor / is a workspace",
            WriteViolation::OutsideWorkspace => "it writes outside the workspace",
        }
    }
}

impl PathPolicy {
    pub fn new(
        directories: &AppDirectories,
        workspace: &Workspace,
        project: &Project,
        settings: Arc<Settings>,
        is_enforced: bool,
    ) -> PathPolicy {
        PathPolicy {
            is_enforced,
            project: project.clone(),
            directories: directories.clone(),
            workspace: workspace.clone(),
            settings,
            secret_stores: OnceLock::new(),
            build_credentials: OnceLock::new(),
        }
    }

    /// Returns whether `path` is secret. Performs no I/O, because grep calls this method for every visited file.
    pub(super) fn is_secret(&self, path: &Path) -> bool {
        let credentials = self
            .build_credentials
            .get_or_init(|| protected::resolve_paths(protected::list_build_credentials(&self.directories)));
        let is_listed =
            protected::is_secret_path(path) || credentials.iter().any(|file| path.as_os_str() == file.as_os_str());
        (is_listed && !protected::is_public_file(path)) || self.is_in_secret_store(path)
    }

    /// Returns whether `path` is in a secret store, which the sandbox hides from commands.
    pub(super) fn is_in_secret_store(&self, path: &Path) -> bool {
        let secret_stores =
            self.secret_stores.get_or_init(|| protected::list_secret_stores(&self.directories, &self.workspace));
        secret_stores.iter().any(|store| is_within_directory(path, store)) && !protected::is_public_file(path)
    }

    /// Returns whether `path` is under an entry of `sandbox.readable`.
    pub(super) fn is_sandbox_readable(&self, path: &Path) -> bool {
        let path = file::resolve_path(path);
        let mut readable = self.settings.sandbox.readable.iter();
        readable.any(|entry| {
            path.starts_with(file::resolve_path(&self.directories.expand_path(entry, &self.project.directory)))
        })
    }

    /// Returns the violation that a write to the resolved `path` would cause, if any.
    pub(super) fn find_write_violation(&self, path: &Path) -> Option<WriteViolation> {
        let relative_path = self.workspace.writable.iter().find_map(|root| path.strip_prefix(root).ok());
        let has_component =
            |name: &str| relative_path.unwrap_or(path).iter().any(|component| component.eq_ignore_ascii_case(name));
        if has_component(".git") || self.workspace.git.as_ref().is_some_and(|git| path.starts_with(git)) {
            Some(WriteViolation::GitDirectory)
        } else if has_component(&format!(".{NAME}")) || self.is_in_app_directory(path) {
            Some(WriteViolation::AppSettings)
        } else if relative_path.is_none() && self.workspace.is_too_broad {
            Some(WriteViolation::NoWorkspace)
        } else if relative_path.is_none() && !self.is_temporary(path) {
            Some(WriteViolation::OutsideWorkspace)
        } else if has_component(".mcp.json") || self.is_executable_config(path) {
            Some(WriteViolation::ExecutableConfig)
        } else {
            None
        }
    }

    fn is_in_app_directory(&self, path: &Path) -> bool {
        let app_directories =
            [&self.directories.settings, &self.directories.state].map(|directory| file::resolve_path(directory));
        app_directories
            .iter()
            .any(|directory| path.starts_with(directory) && !self.workspace.root.starts_with(directory))
    }

    fn is_temporary(&self, path: &Path) -> bool {
        let home = &self.directories.home;
        // A home directory located inside a temporary directory does not count as temporary.
        let contains_path = |directory: &PathBuf| {
            path.starts_with(directory) && !(path.starts_with(home) && home.starts_with(directory))
        };
        self.directories.list_temporary_directories().iter().any(contains_path)
    }

    /// Returns whether `path` is executable configuration. Ignores case, because some file systems are
    /// case-insensitive.
    fn is_executable_config(&self, path: &Path) -> bool {
        // `config_paths` is not cached, because installing a tool such as husky changes the list.
        let config_paths =
            crate::sandbox::list_executable_config(&self.directories, &self.workspace, &self.project, &self.settings);
        let to_lowercase = |path: &Path| PathBuf::from(path.as_os_str().to_ascii_lowercase());
        let path = to_lowercase(path);
        config_paths.iter().any(|config_path| {
            !self.workspace.root.starts_with(config_path) && path.starts_with(to_lowercase(config_path))
        })
    }

    /// Returns the directories that a rule's relative pattern is resolved against.
    pub(super) fn list_base_directories(&self, is_deny: bool) -> Vec<&Path> {
        let mut bases = vec![&self.workspace.root, &self.project.directory, &self.workspace.cwd];
        if is_deny {
            bases.extend(&self.workspace.writable);
            bases.extend(self.project.deny_rules.iter().chain(&self.project.ask_rules).map(|rules| &rules.directory));
        }
        bases.sort();
        bases.dedup();
        bases.into_iter().map(PathBuf::as_path).collect()
    }

    /// Returns the rule that allows `tool` on exactly `path`.
    pub(super) fn format_path_rule(&self, tool: &str, path: &Path) -> String {
        let rule_path = match path.strip_prefix(&self.workspace.root) {
            Ok(relative_path) if !self.workspace.is_too_broad => relative_path,
            _ => path,
        };
        format!("{tool}:{}", globset::escape(&rule_path.to_string_lossy().replace('\\', "\\\\")))
    }
}

/// Returns whether `path` is `directory` or a descendant. Equivalent to `Path::starts_with` for normalized paths, but
/// faster.
fn is_within_directory(path: &Path, directory: &Path) -> bool {
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(directory.as_os_str().as_encoded_bytes());
    rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}
