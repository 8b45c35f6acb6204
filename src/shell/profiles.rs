//! Computes and caches the path policy of each sandbox. Building a policy takes about 1 ms.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{ShellConfig, caches, list_path_directories};
use crate::config::read_env_variable;
use crate::os::{Mutex, file};
use crate::sandbox::{FilesystemPolicy, SandboxKind, SandboxManager, SandboxProfile, SharedDirectories};
use crate::secrets::protected;

/// The sandbox profiles that a session has used, one per `SandboxKind`.
#[derive(Default)]
pub struct ProfileCache(Mutex<Vec<CachedProfile>>);

/// A sandbox profile and its build inputs.
struct CachedProfile {
    profile: Arc<SandboxProfile>,
    denied_paths: Vec<PathBuf>,
    dependencies: Vec<(PathBuf, Option<FileVersion>)>,
}

/// File metadata that changes when a file is written or replaced, or a directory entry is added or removed.
#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    ctime: (i64, i64),
}

impl ProfileCache {
    /// Returns the profile for `kind`, rebuilt if `denied_paths` or a dependency has changed.
    pub fn get_or_build_profile(
        &self,
        kind: SandboxKind,
        denied_paths: Vec<PathBuf>,
        config: &ShellConfig,
        sandboxes: &SandboxManager,
    ) -> std::io::Result<Arc<SandboxProfile>> {
        let mut entries = self.0.lock();
        if let Some(index) = entries.iter().position(|entry| entry.profile.policy.kind == kind) {
            let CachedProfile { profile, denied_paths: cached_denied_paths, dependencies } = &entries[index];
            if *cached_denied_paths == denied_paths
                && dependencies.iter().all(|(path, version)| read_file_version(path) == *version)
            {
                return Ok(profile.clone());
            }
            entries.remove(index);
        }
        let (policy, dependencies) = build_filesystem_policy(kind, &denied_paths, config);
        let dependencies = dependencies.into_iter().map(|path| (path.clone(), read_file_version(&path))).collect();
        let profile = Arc::new(sandboxes.build_profile(policy)?);
        entries.push(CachedProfile { profile: profile.clone(), denied_paths, dependencies });
        Ok(profile)
    }
}

/// Returns the policy for `kind`, and the paths whose modification invalidates the policy.
fn build_filesystem_policy(
    kind: SandboxKind,
    denied_paths: &[PathBuf],
    config: &ShellConfig,
) -> (FilesystemPolicy, BTreeSet<PathBuf>) {
    let ShellConfig { directories, workspace, project, settings } = config;
    let mut policy = FilesystemPolicy {
        kind,
        workspace: workspace.writable.clone(),
        git_directory: workspace.git.clone(),
        scratch_directories: Vec::new(),
        shared_directories: Default::default(),
        temporary_prefixes: Vec::new(),
        read_only_paths: Vec::new(),
        executable_config: Vec::new(),
        hidden_paths: denied_paths.to_vec(),
        readable_paths: collect_readable_paths(denied_paths, config),
        gnupg_home: None,
    };
    let mut dependencies = BTreeSet::from([directories.home.join(".ssh")]);
    if kind != SandboxKind::ReadOnly {
        add_scratch_directories(&mut policy, config);
        policy.executable_config = crate::sandbox::list_executable_config(directories, workspace, project, settings);
        dependencies.extend(policy.executable_config.iter().cloned());
        dependencies.extend(caches::list_marker_files(workspace));
        for root in &workspace.writable {
            dependencies.insert(root.join(".gitmodules"));
            policy.executable_config.extend(find_submodule_git_files(root));
        }
    }
    for store in protected::list_secret_stores(directories, workspace) {
        if store.exists() {
            policy.hidden_paths.push(store);
        } else {
            // A login may create `store` during the session, so add its nearest existing ancestor to `dependencies`.
            dependencies.extend(store.ancestors().skip(1).find(|ancestor| ancestor.exists()).map(Path::to_owned));
        }
    }
    if kind == SandboxKind::Open {
        let gnupg_home = read_env_variable("GNUPGHOME").map_or(directories.home.join(".gnupg"), PathBuf::from);
        let is_denied =
            |home: &PathBuf| denied_paths.iter().any(|path| path.starts_with(home) || home.starts_with(path));
        policy.gnupg_home = gnupg_home.canonicalize().ok().filter(|home| policy.is_hidden(home) && !is_denied(home));
    }
    // Read access is granted per entry in each ancestor of a hidden path, so new entries invalidate the policy.
    for path in &policy.hidden_paths {
        dependencies.extend(path.ancestors().skip(1).map(Path::to_owned));
    }
    (policy, dependencies)
}

fn collect_readable_paths(denied_paths: &[PathBuf], config: &ShellConfig) -> Vec<PathBuf> {
    let ShellConfig { directories, workspace, project, settings } = config;
    let mut readable = protected::list_public_ssh_files(directories);
    for path in &settings.sandbox.readable {
        let path = file::resolve_path(&directories.expand_path(path, &project.directory));
        // A readable directory also exposes the secret stores under it.
        readable.extend(
            protected::list_secret_stores(directories, workspace).into_iter().filter(|store| store.starts_with(&path)),
        );
        readable.push(path);
    }
    readable.retain(|path| !denied_paths.iter().any(|denied_path| path.starts_with(denied_path)));
    readable
}

fn add_scratch_directories(policy: &mut FilesystemPolicy, config: &ShellConfig) {
    let ShellConfig { directories, workspace, project, settings } = config;
    let mut configured_paths = Vec::new();
    for path in &settings.sandbox.writable {
        let path = directories.expand_path(path, &project.directory);
        // Ignore a creation error, because the command that uses the directory reports the failure.
        let _ = std::fs::create_dir_all(&path);
        configured_paths.extend(path.canonicalize());
    }
    // `PATH` directories are read-only, because their programs later run unsandboxed. `PATH` directories in the
    // workspace, such as a virtualenv's, remain writable.
    let is_explicitly_writable =
        |path: &PathBuf| workspace.writable.iter().chain(&configured_paths).any(|root| path.starts_with(root));
    let on_path = list_path_directories().into_iter().map(|path| file::resolve_path(&path));
    policy.read_only_paths = on_path.filter(|path| !is_explicitly_writable(path)).collect();
    // A home directory located inside a temporary directory must not become writable.
    policy.read_only_paths.push(directories.home.clone());

    let mut candidates = directories.list_temporary_directories();
    let cache_directories = caches::prepare_cache_directories(directories, workspace);
    policy.shared_directories = build_shared_directories(config, &cache_directories, &configured_paths);
    candidates.extend(cache_directories);
    candidates.sort();
    for path in candidates {
        // Skip a path under a writable root, because a command could replace the path with a symlink, which must not be
        // followed.
        let contains_path = |writable_root: &PathBuf| {
            let is_under_nested_home =
                path.starts_with(&directories.home) && directories.home.starts_with(writable_root);
            path.starts_with(writable_root) && !is_under_nested_home
        };
        if workspace.writable.iter().chain(&policy.scratch_directories).any(contains_path) {
            continue;
        }
        let resolved = file::resolve_path(&path);
        if !policy.read_only_paths.contains(&resolved)
            && (!directories.home.starts_with(&resolved)
                || directories.list_temporary_directories().contains(&resolved))
        {
            policy.scratch_directories.push(resolved);
        }
    }
    policy.scratch_directories.extend(configured_paths);
    policy.temporary_prefixes.push(caches::locate_pnpm_probe_prefix(directories));
}

fn build_shared_directories(
    config: &ShellConfig,
    cache_directories: &[PathBuf],
    configured_paths: &[PathBuf],
) -> SharedDirectories {
    let ShellConfig { directories, workspace, .. } = config;
    let user_cache = file::resolve_path(&caches::locate_user_cache(directories));
    let package_caches =
        cache_directories.iter().map(|path| file::resolve_path(path)).filter(|path| *path != user_cache);
    let mut exempt_directories: Vec<_> =
        workspace.writable.iter().chain(&workspace.git).chain(configured_paths).cloned().collect();
    let mut shared = directories.list_temporary_directories();
    shared.push(user_cache.clone());
    shared.retain(|directory| !exempt_directories.iter().any(|exempt| directory.starts_with(exempt)));
    exempt_directories.extend(package_caches);
    SharedDirectories { directories: shared, exempt_directories }
}

/// Returns each submodule's `.git` file or config. `git status` runs git with that config, even in a submodule that is
/// not checked out.
fn find_submodule_git_files(root: &Path) -> Vec<PathBuf> {
    let mut pointers = Vec::new();
    for work_tree in crate::git::read_submodule_paths(root) {
        let git = work_tree.join(".git");
        pointers.push(if git.is_dir() { git.join("config") } else { git });
    }
    pointers
}

fn read_file_version(path: &Path) -> Option<FileVersion> {
    let metadata = path.symlink_metadata().ok()?;
    Some(FileVersion { inode: metadata.ino(), ctime: (metadata.ctime(), metadata.ctime_nsec()) })
}
