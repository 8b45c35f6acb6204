//! Reads the files that are added to a prompt automatically, subject to the read rules.

use std::path::Path;

use crate::config::markdown_files::DANGLING_LINK_REASON;
use crate::config::{AppDirectories, Workspace};
use crate::os::file;

/// The permission engine's rules for reading a file.
pub trait ReadRules {
    /// Returns whether `path` is neither a secret file nor matched by a deny rule.
    fn can_read(&self, path: &Path) -> bool;

    /// Returns whether an `allow` rule matches `path`.
    fn is_allowed(&self, path: &Path) -> bool;
}

/// Whether a file comes from the user's configuration or from the project.
#[derive(Clone, Copy, PartialEq)]
pub enum FileOrigin {
    User,
    /// Untrusted: a project file must not expose the user's files through a symlink or an import.
    Project,
}

/// The locations of instructions, skills, prompts and sub-agents, and the rules for reading them.
#[derive(Clone, Copy)]
pub struct DefinitionSources<'a> {
    pub directories: &'a AppDirectories,
    pub workspace: &'a Workspace,
    pub rules: &'a dyn ReadRules,
}

impl<'a> DefinitionSources<'a> {
    /// Returns the directories from the workspace root down to the working directory.
    pub fn list_project_directories(&self) -> Vec<&'a Path> {
        let mut directories: Vec<_> = self.workspace.iter_directories_to_root().collect();
        directories.reverse();
        directories
    }

    /// Reads `path` if the read rules permit access. The error message contains the reason, but not `path`.
    pub fn read_file(&self, path: &Path, origin: FileOrigin) -> Result<String, String> {
        if !self.rules.can_read(path) {
            return Err("it is, or links to, a file that may not be read".into());
        }
        let resolved_path = file::resolve_path(path);
        if origin == FileOrigin::Project
            && !self.is_in_workspace(&resolved_path)
            && !self.rules.is_allowed(&resolved_path)
        {
            let resolved_path = resolved_path.display();
            return Err(format!("it leads out of the workspace. If you want it, allow `read:{resolved_path}`"));
        }
        let prefix = format!("cannot read {}: ", path.display());
        match file::read_text(path) {
            Ok(Some(text)) => Ok(text),
            Ok(None) => Err(DANGLING_LINK_REASON.into()),
            Err(error) => Err(error.message.strip_prefix(&prefix).unwrap_or(&error.message).into()),
        }
    }

    fn is_in_workspace(&self, path: &Path) -> bool {
        path.starts_with(&self.workspace.root)
            || self.workspace.writable.iter().any(|directory| path.starts_with(directory))
    }
}
