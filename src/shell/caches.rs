//! The package caches that sandboxed commands may write to.

use std::path::PathBuf;

use super::list_path_directories;
use crate::config::{AppDirectories, Workspace, read_env_variable};
use crate::os::file;

/// The download cache of one package manager.
struct PackageCache {
    /// The environment variable that overrides the cache directory.
    variable: Option<&'static str>,
    /// The default cache directory, absolute or relative to the home directory.
    default_path: Option<&'static str>,
    /// The directory entries made writable; `""` denotes the directory itself. Unlisted entries contain executables and
    /// settings.
    writable_entries: &'static [&'static str],
    /// A file that identifies a project that uses this cache; `.` matches every project.
    marker_file: Option<&'static str>,
}

const fn define_cache(
    variable: Option<&'static str>,
    default_path: Option<&'static str>,
    writable_entries: &'static [&'static str],
    marker_file: Option<&'static str>,
) -> PackageCache {
    PackageCache { variable, default_path, writable_entries, marker_file }
}

/// The cache directory that all of the user's programs share.
const USER_CACHE: PackageCache = define_cache(Some("XDG_CACHE_HOME"), Some(".cache"), &[""], Some("."));

#[rustfmt::skip]
const CACHES: &[PackageCache] = &[
    USER_CACHE,
    define_cache(None, Some("Library/Caches"), &[""], None),
    define_cache(Some("CARGO_HOME"), Some(".cargo"), &["registry", "git"], Some("Cargo.toml")),
    define_cache(Some("CARGO_HOME"), Some(".cargo"), &[".package-cache", ".package-cache-mutate", ".global-cache", ".global-cache-journal"], None),
    define_cache(Some("CARGO_TARGET_DIR"), None, &[""], Some("Cargo.toml")),
    define_cache(Some("npm_config_cache"), Some(".npm"), &[""], Some(".")),
    define_cache(Some("XDG_STATE_HOME"), Some(".local/state"), &["pnpm"], None),
    define_cache(Some("YARN_CACHE_FOLDER"), None, &[""], Some(".")),
    // Yarn 1 uses this directory if it runs as root.
    define_cache(None, Some("/usr/local/share/.cache/yarn"), &[""], None),
    define_cache(None, Some(".yarn/berry"), &[""], Some(".yarnrc.yml")),
    define_cache(Some("BUN_INSTALL"), Some(".bun"), &["install/cache"], Some("bun.lock")),
    define_cache(Some("GOPATH"), Some("go"), &["pkg"], Some("go.mod")),
    define_cache(Some("GOMODCACHE"), None, &[""], Some("go.mod")),
    define_cache(Some("GOCACHE"), None, &[""], Some("go.mod")),
    define_cache(None, Some(".m2"), &["repository", "wrapper"], Some("pom.xml")),
    define_cache(Some("GRADLE_USER_HOME"), Some(".gradle"), &["caches", "wrapper", "daemon", "native", "notifications", "workers", ".tmp"], Some("gradlew")),
    define_cache(None, Some(".ivy2"), &["cache"], Some("build.sbt")),
    define_cache(None, Some(".nuget"), &["packages"], None),
    define_cache(None, Some(".pub-cache"), &["hosted", "hosted-hashes", "git", "_temp"], Some("pubspec.yaml")),
    define_cache(None, Some(".hex"), &["packages"], Some("mix.exs")),
    define_cache(None, Some(".cabal"), &["packages", "store"], None),
    define_cache(Some("CCACHE_DIR"), Some(".ccache"), &[""], None),
    define_cache(Some("PIP_CACHE_DIR"), None, &[""], Some(".")),
    define_cache(Some("UV_CACHE_DIR"), None, &[""], Some(".")),
];

/// The entries of pnpm's home that contain packages. The other entries are programs and settings.
const PNPM_CACHE_ENTRIES: [&str; 3] = ["store", ".tools", "package-manager-store"];

/// Returns the writable cache paths, with symlinks unresolved. Creates a missing cache if the project has its marker
/// file or its base directory exists, because a sandboxed command cannot create the parent directories.
pub fn prepare_cache_directories(directories: &AppDirectories, workspace: &Workspace) -> Vec<PathBuf> {
    let has_marker_file =
        |name: &str| [&workspace.root, &workspace.cwd].iter().any(|directory| directory.join(name).exists());
    let pnpm_home = locate_pnpm_home(directories);
    let mut cache_paths = Vec::new();
    // pnpm can run before a project has a lock file, or any file.
    let is_pnpm_installed = || list_path_directories().iter().any(|directory| directory.join("pnpm").exists());
    if directories.home.is_dir() && (pnpm_home.is_dir() || has_marker_file("package.json") || is_pnpm_installed()) {
        // Ignore a creation error, because pnpm then selects another store.
        let _ = std::fs::create_dir_all(pnpm_home.join("store"));
        cache_paths.extend(PNPM_CACHE_ENTRIES.map(|entry| pnpm_home.join(entry)));
    }
    for cache in CACHES {
        let Some(base) = cache.resolve_base_directory(directories) else { continue };
        let exists = base.is_dir();
        let is_required =
            cache.marker_file.is_some_and(|name| exists || has_marker_file(name)) && directories.home.is_dir();
        if !exists && !is_required {
            continue;
        }
        for entry in cache.writable_entries {
            let path = base.join(entry);
            if is_required && !path.exists() {
                // Ignore a creation error, because the package manager reports the failure.
                let _ = std::fs::create_dir_all(&path);
            }
            cache_paths.push(path.components().collect());
        }
    }
    cache_paths
}

/// Returns the prefix of the temporary directory in which pnpm tests whether it can hard-link from its home. If the test
/// fails, pnpm creates a store inside the project.
pub fn locate_pnpm_probe_prefix(directories: &AppDirectories) -> PathBuf {
    file::resolve_path(&locate_pnpm_home(directories)).join("_tmp_")
}

fn locate_pnpm_home(directories: &AppDirectories) -> PathBuf {
    let read_path = |name| std::path::absolute(read_env_variable(name)?).ok();
    let default_parent = directories.home.join(if cfg!(target_os = "macos") { "Library" } else { ".local/share" });
    read_path("PNPM_HOME").unwrap_or_else(|| read_path("XDG_DATA_HOME").unwrap_or(default_parent).join("pnpm"))
}

pub fn locate_user_cache(directories: &AppDirectories) -> PathBuf {
    USER_CACHE.resolve_base_directory(directories).unwrap_or_else(|| directories.home.join(".cache"))
}

/// Returns the marker file paths whose creation changes the set of required caches.
pub fn list_marker_files(workspace: &Workspace) -> Vec<PathBuf> {
    let names = CACHES.iter().filter_map(|cache| cache.marker_file).filter(|name| *name != ".");
    let names = names.chain(["package.json"]);
    names.flat_map(|name| [workspace.root.join(name), workspace.cwd.join(name)]).collect()
}

impl PackageCache {
    fn resolve_base_directory(&self, directories: &AppDirectories) -> Option<PathBuf> {
        if let Some(name) = self.variable
            && let Some(override_path) = read_env_variable(name)
        {
            return std::path::absolute(override_path).ok();
        }
        Some(directories.home.join(self.default_path?))
    }
}
