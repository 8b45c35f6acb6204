//! Tracks which entries of the temporary and cache directories the session created. No checkpoint covers those
//! directories, so the auto sandbox protects their other entries.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux supervises commands"))]

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::filesystem_policy::find_longest_prefix;
use crate::os::Mutex;

/// The maximum delay between a claim and the creation of the entry. An entry born later belongs to another process.
const CREATION_WINDOW: Duration = Duration::from_secs(10);
const MAX_IMPORTS: usize = 10_000;

/// The entries that tools keep in a temporary or user cache directory, and update in later sessions. A trailing `*`
/// matches any suffix.
#[rustfmt::skip]
const TOOL_CACHE_NAMES: &[&str] = &[
    // Python
    "pip", "pip-tools", "pipenv", "pipx", "pypoetry", "pdm", "hatch", "uv", "virtualenv", "black", "ruff", "pylint",
    "pre-commit", "pyright-python", "matplotlib", "conda", "rattler", "pytest-of-*",
    // JavaScript
    "yarn", "pnpm", "node", "node-gyp", "bun", ".bun", "bunx-*", "deno", "typescript", "prisma*", "checkpoint-nodejs",
    "Cypress", "ms-playwright", "playwright-transform-cache*", "puppeteer", "electron*", "next-swc", "nx-native-*",
    "pnpm-store-operation-locks-*",
    "node-compile-cache", "v8-compile-cache*", "jest", "jest_*", "tsx-*", "metro-*", "haste-map-*", "node-jiti",
    // Go, Rust, C and Zig
    "go", "go-build", "gopls", "goimports", "golangci-lint", "staticcheck", "cargo-*", "sccache", "ccache", "clang",
    "vcpkg", "bazel", "bazelisk", "zig",
    // Other languages and shared libraries
    "coursier", "JNA", "hsperfdata_*", ".dotnet", "NuGetScratch*", "MSBuildTemp*", "composer", "phpstan", "gem",
    "rubocop_cache", "cabal", "dune", "mix", "rebar3", "elixir_make", "nim", "crystal", "org.swift.*", "R", "helm",
    "mise", "fontconfig", "mesa_shader_cache*",
];

/// Directories in which the auto sandbox permits changes only to the session's own entries and to tool caches.
#[derive(Clone, Debug, Default)]
pub struct SharedDirectories {
    /// The temporary directories and the user's cache directory.
    pub directories: Vec<PathBuf>,
    /// The workspace, package caches and configured directories, which may be inside one of `directories`.
    pub exempt_directories: Vec<PathBuf>,
}

impl SharedDirectories {
    /// Returns the shared directory that contains `path`, unless `path` is exempt or in a tool cache.
    fn find_directory<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let length = find_longest_prefix(&self.directories, path)?;
        if find_longest_prefix(&self.exempt_directories, path) >= Some(length) {
            return None;
        }
        let entry = path.ancestors().take_while(|ancestor| ancestor.as_os_str().len() > length).last()?;
        let name = entry.file_name()?.to_string_lossy();
        let matches_name =
            |pattern: &&str| pattern.strip_suffix('*').map_or(name == *pattern, |prefix| name.starts_with(prefix));
        if TOOL_CACHE_NAMES.iter().any(matches_name) { None } else { entry.parent() }
    }
}

/// A rename from outside the workspace into the workspace.
pub struct Import {
    pub source: PathBuf,
    pub destination: PathBuf,
    /// The birth time of `source`.
    pub birth_time: SystemTime,
}

/// The session's entries in the shared directories, and its renames out of them. Clones share the state.
#[derive(Clone, Default)]
pub struct TemporaryFiles(Arc<Mutex<TemporaryState>>);

#[derive(Default)]
struct TemporaryState {
    /// The time of the last claim of each entry. The descendants of an entry are not listed.
    claims: HashMap<PathBuf, SystemTime>,
    has_unsaved_claims: bool,
    imports: Vec<Import>,
}

impl TemporaryFiles {
    /// Returns whether a command may modify `path` without destroying data from outside the session. Call before each
    /// modification, because a missing `path` is recorded as the session's.
    pub fn claim_path(&self, shared: &SharedDirectories, path: &Path) -> bool {
        let Some(directory) = shared.find_directory(path) else { return true };
        let mut state = self.0.lock();
        let mut ancestors = path.ancestors().take_while(|ancestor| *ancestor != directory);
        let owned_entry =
            ancestors.find(|ancestor| state.claims.get(*ancestor).is_some_and(|time| is_still_owned(ancestor, *time)));
        match owned_entry {
            Some(entry) if entry != path => return true,
            // The claim is renewed, because the command may replace the entry.
            Some(_) => {}
            None => match path.symlink_metadata() {
                // An empty file holds no data, and is usually a lock that later sessions open again.
                Ok(metadata) if metadata.is_file() && metadata.len() == 0 => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // The call fails with the same error.
                Err(_) => return true,
                Ok(_) => return false,
            },
        }
        state.claims.insert(path.into(), SystemTime::now());
        state.has_unsaved_claims = true;
        true
    }

    /// Adds the claims of an earlier run, or of files that the session created without a command.
    pub fn add_claims(&self, claims: impl IntoIterator<Item = (PathBuf, SystemTime)>) {
        let mut state = self.0.lock();
        for (path, time) in claims {
            let latest = state.claims.entry(path).or_insert(time);
            *latest = time.max(*latest);
            state.has_unsaved_claims = true;
        }
    }

    /// Returns the claims of existing entries if any claim has changed since the previous call.
    pub fn take_unsaved_claims(&self) -> Option<Vec<(PathBuf, SystemTime)>> {
        let mut state = self.0.lock();
        if !std::mem::take(&mut state.has_unsaved_claims) {
            return None;
        }
        let mut existing = Vec::new();
        state.claims.retain(|path, time| {
            let exists = path.symlink_metadata().is_ok();
            existing.extend(exists.then(|| (path.clone(), *time)));
            // A background task may be about to create the entry.
            exists || time.elapsed().is_ok_and(|age| age < CREATION_WINDOW)
        });
        Some(existing)
    }

    /// Records that a command is about to rename `source` to `destination`. After `EXDEV`, `mv` copies and deletes
    /// instead, with the same effect.
    pub fn record_import(&self, source: &Path, destination: &Path) {
        let birth_time = source.symlink_metadata().and_then(|metadata| metadata.created().or(metadata.modified()));
        let mut state = self.0.lock();
        if let Ok(birth_time) = birth_time
            && state.imports.len() < MAX_IMPORTS
        {
            state.imports.push(Import { source: source.into(), destination: destination.into(), birth_time });
        }
    }

    pub fn take_imports(&self) -> Vec<Import> {
        std::mem::take(&mut self.0.lock().imports)
    }
}

/// Returns `false` if another process has recreated `path` since `claim_time`.
fn is_still_owned(path: &Path, claim_time: SystemTime) -> bool {
    let birth_time = path.symlink_metadata().and_then(|metadata| metadata.created());
    !birth_time.is_ok_and(|birth_time| birth_time > claim_time + CREATION_WINDOW)
}
