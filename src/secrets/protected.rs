//! The lists of secret files, shared by the file tools, the sandboxes and redaction.
//!
//! A *secret store* is hidden from commands. A *build credential* remains readable, because package installation and
//! builds require it, and its values are redacted instead. The file tools require approval to read either kind of file.

use std::path::{Path, PathBuf};

use crate::auth::credentials;
use crate::config::{AppDirectories, Workspace, read_env_variable};
use crate::os::{file, session_socket};

/// The paths of secret stores, relative to the home directory.
#[rustfmt::skip]
const SECRET_STORES: &[&str] = &[
    // Keys and passwords
    ".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".local/share/kwalletd", "Library/Keychains",
    ".config/age", ".config/sops/age", ".config/op", ".config/Bitwarden CLI", ".vault-token", ".pgpass", ".my.cnf",
    ".mylogin.cnf", ".config/rclone/rclone.conf", ".rclone.conf", ".s3cfg", ".boto",
    // Credentials of git hosting services
    ".git-credentials", ".config/git/credentials", ".config/gh/hosts.yml", ".config/hub", ".config/glab-cli",
    // Credentials of cloud providers and container tools
    ".aws", ".azure", ".config/gcloud", ".gsutil", ".oci", ".kube", ".docker/config.json",
    ".config/containers/auth.json", ".config/helm/registry", ".config/helm/repositories.yaml", ".terraformrc",
    ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".config/doctl", ".config/hcloud",
    ".fly/config.yml", ".config/netlify", ".local/share/com.vercel.cli", ".config/.wrangler", ".wrangler/config",
    ".config/configstore/firebase-tools.json", ".config/stripe", ".databrickscfg", ".snowflake", ".kaggle",
    ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token",
    // Credentials of other coding agents
    ".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".pi/agent/auth.json",
    ".qwen/oauth_creds.json", ".local/share/opencode/auth.json", ".config/github-copilot",
    ".config/aichat/config.yaml", ".config/goose/secrets.yaml", ".config/io.datasette.llm/keys.json",
    // Browser and email client profiles
    ".mozilla", ".config/mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium", ".config/BraveSoftware",
    ".config/microsoft-edge", ".config/vivaldi", ".config/opera", "snap/firefox/common/.mozilla",
    "snap/chromium/common/chromium", ".var/app/org.mozilla.firefox", ".var/app/com.google.Chrome",
    "Library/Application Support/Google/Chrome", "Library/Application Support/Firefox",
    "Library/Application Support/BraveSoftware", "Library/Application Support/Microsoft Edge", "Library/Safari",
    "Library/Cookies",
    // Shell and REPL history
    ".bash_history", ".zsh_history", ".zhistory", ".histfile", ".sh_history", ".zsh_sessions",
    ".local/share/fish/fish_history", ".local/share/atuin", ".python_history", ".node_repl_history", ".psql_history",
    ".mysql_history", ".sqlite_history", ".rediscli_history",
];

/// Environment variables that relocate a secret store, each with the store's path relative to the variable's value.
const SECRET_STORE_OVERRIDES: &[(&str, &str)] = &[
    ("AWS_SHARED_CREDENTIALS_FILE", ""),
    ("AZURE_CONFIG_DIR", ""),
    ("CLAUDE_CONFIG_DIR", ".credentials.json"),
    ("CLOUDSDK_CONFIG", ""),
    ("DOCKER_CONFIG", "config.json"),
    ("GH_CONFIG_DIR", "hosts.yml"),
    ("GNUPGHOME", ""),
    ("HF_HOME", "token"),
    ("HISTFILE", ""),
    ("KUBECONFIG", ""),
    ("PASSWORD_STORE_DIR", ""),
];

/// The paths of build credentials, relative to the home directory.
#[rustfmt::skip]
const BUILD_CREDENTIALS: &[&str] = &[
    ".netrc", ".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".pypirc", ".pip/pip.conf",
    ".config/pip/pip.conf", ".config/uv/uv.toml", ".local/share/uv/credentials/credentials.toml",
    ".config/pypoetry/auth.toml", "Library/Application Support/pypoetry/auth.toml", ".condarc", ".cargo/credentials",
    ".cargo/credentials.toml", ".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties",
    ".sbt/.credentials", ".ivy2/.credentials", ".gem/credentials", ".local/share/gem/credentials", ".bundle/config",
    ".composer/auth.json", ".config/composer/auth.json", ".nuget/NuGet/NuGet.Config", ".config/NuGet/NuGet.Config",
    ".hex/hex.config", ".config/dart/pub-credentials.json", ".config/dart/pub-tokens.json",
];

const BUILD_CREDENTIAL_OVERRIDES: &[(&str, &str)] = &[
    ("CARGO_HOME", "credentials"),
    ("CARGO_HOME", "credentials.toml"),
    ("GOOGLE_APPLICATION_CREDENTIALS", ""),
    ("GRADLE_USER_HOME", "gradle.properties"),
    ("NETRC", ""),
    ("NPM_CONFIG_USERCONFIG", ""),
];

/// The files of the state directory that contain conversations, file contents or credentials.
const STATE_FILES: [&str; 3] = ["sessions.db", "checkpoints.db", "credentials.json"];

const KEY_FILE_PREFIXES: [&str; 4] = ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const KEY_FILE_EXTENSIONS: [&str; 7] = [".pem", ".key", ".p12", ".pfx", ".ppk", ".jks", ".keystore"];
pub(super) const EXAMPLE_WORDS: [&str; 6] = ["example", "examples", "sample", "template", "dist", "defaults"];
/// File names that are secret in any directory.
const SECRET_NAMES: [&str; 8] = [
    ".netrc",
    ".git-credentials",
    ".pgpass",
    ".pypirc",
    ".credentials.json",
    ".claude.json",
    ".vault-token",
    ".dev.vars",
];
const SECRET_DIRECTORIES: [&str; 6] = [".ssh", ".aws", ".azure", ".gnupg", ".kube", ".password-store"];

/// Returns the paths of all secret stores, existing or not, with symlinks resolved.
pub fn list_secret_stores(directories: &AppDirectories, workspace: &Workspace) -> Vec<PathBuf> {
    let mut stores = expand_locations(directories, SECRET_STORES, SECRET_STORE_OVERRIDES);
    stores.push(credentials::locate_codex_auth_file(directories));
    stores.extend(list_state_secrets(directories, workspace));
    let mut stores = resolve_paths(stores);
    // `HISTFILE=/dev/null` is common, and hiding an ancestor of the workspace would hide the workspace too.
    stores.retain(|store| {
        !store.starts_with("/dev") && !workspace.cwd.starts_with(store) && !directories.home.starts_with(store)
    });
    stores
}

/// Returns the paths of package manager credential files, including missing files, which a login may create during a
/// session.
pub fn list_build_credentials(directories: &AppDirectories) -> Vec<PathBuf> {
    let mut paths = expand_locations(directories, BUILD_CREDENTIALS, BUILD_CREDENTIAL_OVERRIDES);
    paths.retain(|path| path.is_absolute());
    paths
}

/// Returns the non-secret files in `~/.ssh`: configuration, known hosts and public keys.
pub fn list_public_ssh_files(directories: &AppDirectories) -> Vec<PathBuf> {
    let Ok(ssh) = directories.home.join(".ssh").canonicalize() else { return Vec::new() };
    let entries = std::fs::read_dir(ssh).into_iter().flatten().flatten();
    entries.filter(|entry| is_public_ssh_name(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect()
}

fn is_public_ssh_name(name: &str) -> bool {
    name.ends_with(".pub")
        || ["config", "config.d", "conf.d", "known_hosts", "known_hosts2", "allowed_signers"].contains(&name)
}

/// Returns whether `path` is a public file, even if `path` is inside a secret store.
pub fn is_public_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".pub")
        || (is_public_ssh_name(&name) && path.parent().is_some_and(|parent| parent.ends_with(".ssh")))
}

/// Returns whether the file `name` indicates a secret: `.env`, `prod.env`, `id_rsa`, `server.key`.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    if name.ends_with(".pub") {
        return false;
    }
    if name.starts_with(".env") || name.ends_with(".env") {
        return !name.split(['.', '-', '_']).any(|word| EXAMPLE_WORDS.contains(&word));
    }
    KEY_FILE_PREFIXES.iter().any(|key| name.starts_with(key))
        || KEY_FILE_EXTENSIONS.iter().any(|extension| name.ends_with(extension))
        || SECRET_NAMES.contains(&name.as_str())
}

/// Returns whether a component of `path` indicates a secret. Does not access the filesystem.
pub fn is_secret_path(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let name = text.rsplit('/').next().unwrap_or_default();
    let is_secret_directory =
        |component: &str| SECRET_DIRECTORIES.iter().any(|secret| secret.eq_ignore_ascii_case(component));
    is_secret_name(name)
        || (name == "environ" && text.starts_with("/proc/"))
        || text.split('/').any(is_secret_directory)
}

/// Returns the state directory, or only its database, credential files and sockets if the state directory contains a directory
/// that commands require.
fn list_state_secrets(directories: &AppDirectories, workspace: &Workspace) -> Vec<PathBuf> {
    let state = file::resolve_path(&directories.state);
    let mut required_directories = directories.list_temporary_directories();
    required_directories.extend([
        file::resolve_path(&directories.settings),
        directories.home.clone(),
        workspace.cwd.clone(),
    ]);
    if !required_directories.iter().any(|directory| directory.starts_with(&state)) {
        return vec![state];
    }
    let entries = std::fs::read_dir(&state).into_iter().flatten().flatten();
    // Also match journals, backups and temporary copies, whose names contain the original name.
    let is_state_file = |name: &str| STATE_FILES.iter().any(|state_file| name.contains(state_file));
    let existing = entries.filter(|entry| is_state_file(&entry.file_name().to_string_lossy()));
    let names = STATE_FILES.into_iter().chain([session_socket::DIRECTORY_NAME]);
    existing.map(|entry| entry.path()).chain(names.map(|name| state.join(name))).collect()
}

/// Returns the candidate locations of `home_paths`: under the home directory, the XDG directories and `overrides`.
fn expand_locations(directories: &AppDirectories, home_paths: &[&str], overrides: &[(&str, &str)]) -> Vec<PathBuf> {
    let mut paths: Vec<_> = home_paths.iter().map(|path| directories.home.join(path)).collect();
    for (name, default_prefix) in [("XDG_CONFIG_HOME", ".config/"), ("XDG_DATA_HOME", ".local/share/")] {
        if let Some(base) = read_env_variable(name) {
            let relative_paths = home_paths.iter().filter_map(|path| path.strip_prefix(default_prefix));
            paths.extend(relative_paths.map(|path| Path::new(&base).join(path)));
        }
    }
    for (name, relative_path) in overrides {
        for base in read_env_variable(name).iter().flat_map(std::env::split_paths) {
            paths.push(if relative_path.is_empty() { base } else { base.join(relative_path) });
        }
    }
    paths
}

/// Returns the absolute `paths`, sorted and deduplicated, with symlinks resolved in the existing paths.
pub fn resolve_paths(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let absolute = paths.into_iter().filter(|path| path.is_absolute());
    let mut resolved: Vec<_> =
        absolute.map(|path| if path.exists() { file::resolve_path(&path) } else { path }).collect();
    resolved.sort();
    resolved.dedup();
    resolved
}
