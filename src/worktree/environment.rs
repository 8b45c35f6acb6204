//! The environment variables that make a worktree's commands run its code instead of the original's.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::config::{AppDirectories, Workspace, read_env_variable, relocate_path, relocate_paths};
use crate::os::file;

/// Returns the variables to set for the commands of `workspace`, which are none unless it is a worktree. Paths in the
/// original, such as an activated virtualenv in `PATH`, move to the worktree.
pub fn list_relocated_variables(workspace: &Workspace, directories: &AppDirectories) -> Vec<(OsString, OsString)> {
    let Some(origin) = &workspace.worktree else { return Vec::new() };
    let mut variables = Vec::new();
    // Git's variables select the repository, which the worktree shares with the original.
    for (name, value) in std::env::vars_os().filter(|(name, _)| !name.as_bytes().starts_with(b"GIT_")) {
        let relocate = |value: Vec<u8>, old_root: &PathBuf| relocate_paths(&value, old_root, &workspace.root);
        let relocated =
            [&origin.primary_root, &origin.original_root].into_iter().fold(value.as_bytes().to_vec(), relocate);
        if relocated != value.as_bytes() {
            variables.push((name, OsString::from_vec(relocated)));
        }
    }
    let editable_paths = list_external_editable_paths(&origin.primary_root, directories);
    let mut import_paths: Vec<_> =
        editable_paths.iter().map(|path| relocate_path(path, &origin.primary_root, &workspace.root)).collect();
    if !import_paths.is_empty() {
        let relocated_value = variables.iter().find(|(name, _)| name == "PYTHONPATH").map(|(_, value)| value.clone());
        import_paths.extend(relocated_value.or(std::env::var_os("PYTHONPATH")).iter().flat_map(std::env::split_paths));
        variables.extend(std::env::join_paths(import_paths).map(|value| ("PYTHONPATH".into(), value)));
    }
    variables
}

/// Returns the import paths under `root` of the editable installs in Python environments outside `root`. Those
/// environments are not copied, and `PYTHONPATH` takes precedence over their installs.
fn list_external_editable_paths(root: &Path, directories: &AppDirectories) -> Vec<PathBuf> {
    let active_prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(read_env_variable).map(PathBuf::from);
    let prefixes = active_prefixes.chain([directories.home.join(".local")]).filter(|prefix| !prefix.starts_with(root));
    let list_entries =
        |directory: PathBuf| std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let libraries = prefixes.flat_map(|prefix| list_entries(prefix.join("lib")));
    let mut import_paths = Vec::new();
    for path in libraries.flat_map(|library| list_entries(library.join("site-packages"))) {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let is_finder = name.starts_with(b"__editable__") && name.ends_with(b".py");
        if !is_finder && !name.ends_with(b".pth") {
            continue;
        }
        // A `.pth` file has one import path per line. A finder maps each package to its quoted directory.
        let text = file::read_text(&path).ok().flatten().unwrap_or_default();
        let paths = text.split(['\n', '\'']).map(Path::new).filter(|path| path.starts_with(root));
        import_paths
            .extend(paths.filter_map(|path| if is_finder { path.parent() } else { Some(path) }).map(Path::to_owned));
    }
    import_paths.retain(|path| path.starts_with(root));
    import_paths.dedup();
    import_paths
}
