//! Collects `deny` and `ask` rules, which also apply in a project's submodules and subdirectories.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Project, join_config_directory};
use crate::config::{AppDirectories, Settings, Workspace, claude, codex, settings_file};
use crate::context::Result;

/// The `deny` or `ask` rules of one file.
#[derive(Clone, Debug)]
pub struct FileRules {
    /// The base directory of relative patterns.
    pub directory: PathBuf,
    pub file: PathBuf,
    pub rules: Vec<String>,
}

impl FileRules {
    pub(super) fn from_json(directory: &Path, file: &Path, rules: &Value) -> FileRules {
        let rules = rules.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect();
        FileRules { directory: directory.into(), file: file.into(), rules }
    }
}

impl Project {
    /// Reads the rules of every ancestor directory, even outside the repository, and those of Claude Code and Codex.
    pub(super) fn read_inherited_rules(&mut self, workspace: &Workspace, directories: &AppDirectories) -> Result<()> {
        for directory in workspace.walk_ancestors(directories) {
            let config_directory = join_config_directory(directory);
            if directory != self.directory && config_directory.is_dir() && config_directory != directories.settings {
                self.read_ancestor_project(directory)?;
            }
            if directory != directories.home {
                self.read_codex_rules(&directory.join(".codex"), directory);
            }
        }
        self.read_codex_rules(&directories.locate_codex_directory(), &workspace.root);
        self.translate_claude_rules();
        Ok(())
    }

    fn read_ancestor_project(&mut self, directory: &Path) -> Result<()> {
        let path = Project::locate_settings_file(directory);
        let mut layer = settings_file::read_settings_layer::<Settings>(&path)?;
        self.deny_rules.extend(layer.remove("deny").map(|rules| FileRules::from_json(directory, &path, &rules)));
        self.ask_rules.extend(layer.remove("ask").map(|rules| FileRules::from_json(directory, &path, &rules)));
        if !layer.is_empty() {
            let (path, project) = (path.display(), self.directory.display());
            self.notices.push(format!("of {path} only `deny` and `ask` count here, because the project is {project}"));
        }
        Ok(())
    }

    fn translate_claude_rules(&mut self) {
        for file in &self.claude_files {
            for (list, target) in [("deny", &mut self.deny_rules), ("ask", &mut self.ask_rules)] {
                let rules: Vec<_> = file.iter_permission_entries(list).flat_map(claude::translate_rule).collect();
                if !rules.is_empty() {
                    target.push(FileRules { directory: file.directory.clone(), file: file.path.clone(), rules });
                }
            }
            if file.scope == claude::Scope::Managed {
                let keys = file.list_unapplied_keys().join(", ");
                if !keys.is_empty() {
                    self.notices
                        .push(format!("these managed settings of {} are not applied: {keys}", file.path.display()));
                }
            }
        }
    }

    fn read_codex_rules(&mut self, codex_directory: &Path, directory: &Path) {
        for file in codex::rules::list_rule_files(codex_directory) {
            let rules = codex::rules::read_rule_file(&file).unwrap_or_else(|error| {
                self.notices.push(format!("its rules do not count: {error}"));
                codex::rules::CodexRules::default()
            });
            if rules.skipped_count > 0 {
                self.notices.push(format!(
                    "skipped {} of {}: only a `prefix_rule` with literal arguments is supported",
                    crate::context::text::format_count(rules.skipped_count, "rule"),
                    file.display()
                ));
            }
            self.deny_rules.push(FileRules { directory: directory.into(), file: file.clone(), rules: rules.deny });
            self.ask_rules.push(FileRules { directory: directory.into(), file, rules: rules.ask });
        }
    }
}
