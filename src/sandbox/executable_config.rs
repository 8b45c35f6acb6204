//! Executable configuration: files whose content later runs outside the sandbox. Commands cannot write these files, and
//! writes by the file tools require approval.

use std::path::{Path, PathBuf};

use crate::NAME;
use crate::config::{AppDirectories, Project, Settings, Workspace, read_env_variable};
use crate::git::{self, Repository};
use crate::os::file;

/// Returns the absolute paths of executable configuration, including missing paths, since creating such a file has the
/// same risk as modifying it. Hooks and config files in the git directories of worktrees and submodules are omitted,
/// because they are matched by name.
pub fn list_executable_config(
    directories: &AppDirectories,
    workspace: &Workspace,
    project: &Project,
    settings: &Settings,
) -> Vec<PathBuf> {
    let mut paths = vec![directories.settings.clone()];
    for directory in workspace.iter_directories_to_root() {
        paths.push(directory.join(format!(".{NAME}")));
        paths.extend(
            [".mcp.json", ".claude/settings.json", ".claude/settings.local.json"].map(|name| directory.join(name)),
        );
        paths.extend(Some(directory.join(".codex/rules")).filter(|rules| rules.exists()));
    }
    // Hook scripts commonly load other files of their directory.
    if project.has_claude_hooks() {
        paths.push(project.directory.join(".claude/hooks"));
    }
    for command in settings.list_commands() {
        let scripts = command.find_scripts(directories, &project.directory);
        paths.extend(scripts.into_iter().filter(|script| project.is_covered_by_trust(script)));
    }
    for command in settings.list_unsandboxed_commands() {
        paths.extend(command.find_scripts(directories, &project.directory));
    }
    // In a worktree or submodule, `.git` is a file that selects the git directory.
    if !workspace.root.join(".git").is_dir() {
        paths.push(workspace.root.join(".git"));
    }
    for repository in find_repositories(workspace) {
        paths.extend(list_external_executable_config(&repository, directories));
    }
    if let Some(git) = &workspace.git {
        paths.extend(["hooks", "config"].map(|name| git.join(name)));
    }
    // Protect both a symlink and its target.
    let targets: Vec<_> = paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
    paths.extend(targets);
    paths.sort();
    paths.dedup();
    paths
}

/// Returns the workspace's repository, its worktrees and submodules, and the repository of each `--add-dir` directory.
fn find_repositories(workspace: &Workspace) -> Vec<Repository> {
    let mut repositories = Vec::new();
    if let Some(git) = &workspace.git {
        repositories.push(Repository { git_directory: git.clone(), work_tree: workspace.root.clone() });
    }
    for directory in workspace.writable.iter().filter(|directory| **directory != workspace.root) {
        if directory.join(".git").is_dir() {
            repositories.push(Repository { git_directory: directory.join(".git"), work_tree: directory.clone() });
        }
    }
    let nested: Vec<_> = repositories
        .iter()
        .flat_map(|outer| git::list_nested_repositories(&outer.git_directory, &workspace.root))
        .collect();
    repositories.extend(nested);
    repositories
}

/// Returns the hooks and config files that `repository` loads from outside its git directory.
fn list_external_executable_config(repository: &Repository, directories: &AppDirectories) -> Vec<PathBuf> {
    let Repository { git_directory, work_tree } = repository;
    let mut paths = Vec::new();
    let mut hook_directories = vec![git_directory.join("hooks")];
    for config_file in list_config_files(git_directory, directories) {
        for hooks_path in git::read_hooks_paths(&config_file) {
            let hooks = file::resolve_path(&directories.expand_path(&hooks_path, work_tree));
            // Husky's hooks in `.husky/_` only call the scripts in `.husky`.
            let hooks = if hooks.ends_with("_") { hooks.parent().unwrap_or(&hooks).to_owned() } else { hooks };
            if !hooks.starts_with("/dev") && !work_tree.starts_with(&hooks) {
                hook_directories.push(hooks);
            }
        }
        paths.push(config_file);
    }
    for directory in hook_directories {
        let entries = std::fs::read_dir(&directory).into_iter().flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        paths.extend(links.map(|link| file::resolve_path(&link.path())));
        paths.push(directory);
    }
    paths.retain(|path| !path.starts_with(git_directory));
    paths
}

/// Returns the repository's and the user's git config files, and the files that they include.
fn list_config_files(git_directory: &Path, directories: &AppDirectories) -> Vec<PathBuf> {
    let xdg_directory = read_env_variable("XDG_CONFIG_HOME").map_or(directories.home.join(".config"), PathBuf::from);
    let top_level_files = vec![
        git_directory.join("config"),
        git_directory.join("config.worktree"),
        directories.home.join(".gitconfig"),
        xdg_directory.join("git/config"),
    ];
    git::list_config_files(top_level_files, |path, base| directories.expand_path(path, base))
}
