//! The environment variables of a scheduler entry. Schedulers provide a minimal environment by default.

use std::collections::BTreeSet;
use std::ffi::OsString;

use crate::NAME;
use crate::config::{Settings, read_env_variable, variables};
use crate::model::Endpoint;

/// Suffixes of the program's own variables whose values are a path or a path list.
const PROGRAM_PATH_SUFFIXES: [&str; 6] =
    ["CLAUDE_MANAGED_DIR", "SETTINGS_DIR", "STATE_DIR", "SKILLS_DIR", "PROMPTS_DIR", "AGENTS_DIR"];
/// Directory and CA certificate variables used by the program and by the commands that a job runs.
const EXTERNAL_PATH_VARIABLES: [&str; 10] = [
    "CLAUDE_CONFIG_DIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "CODEX_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
];
const PROXY_VARIABLES: [&str; 8] =
    ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"];

/// The subset of the current environment that the runner needs.
#[derive(Default)]
pub struct RunnerEnvironment {
    pub included: Vec<(String, OsString)>,
    /// Names of variables that are set but omitted because they may contain a secret. Other local users can read a
    /// scheduler entry's command line.
    pub omitted: BTreeSet<String>,
}

impl RunnerEnvironment {
    pub fn from_current_process(settings: &Settings) -> RunnerEnvironment {
        let add_program_prefix = |suffix: &str| format!("{}_{suffix}", NAME.to_uppercase());
        let mut environment = RunnerEnvironment::default();
        environment.included.push(("PATH".into(), normalize_search_path()));
        for name in
            PROGRAM_PATH_SUFFIXES.map(add_program_prefix).into_iter().chain(EXTERNAL_PATH_VARIABLES.map(String::from))
        {
            environment.add_path_variable(name);
        }
        environment.add_variable_unless_secret("TZ");
        environment.add_variable_unless_secret(&add_program_prefix("OS_SANDBOX"));
        for name in PROXY_VARIABLES.into_iter().chain(Endpoint::list_url_variables()) {
            environment.add_variable_unless_secret(name);
        }
        for name in Endpoint::list_key_variables(settings).chain(find_referenced_variables(settings)) {
            if read_env_variable(name).is_some() && !["HOME", "USER"].contains(&name) && !environment.contains(name) {
                environment.omitted.insert(name.into());
            }
        }
        environment
    }

    fn contains(&self, name: &str) -> bool {
        self.included.iter().any(|(included_name, _)| included_name == name)
    }

    /// Includes the variable `name` with its paths made absolute, because the runner starts in a different directory.
    fn add_path_variable(&mut self, name: String) {
        let Some(value) = std::env::var_os(&name).filter(|value| !value.is_empty()) else { return };
        let paths = std::env::split_paths(&value).filter_map(|path| std::path::absolute(path).ok());
        self.included.push((name, std::env::join_paths(paths).unwrap_or(value.clone())));
    }

    fn add_variable_unless_secret(&mut self, name: &str) {
        let Some(value) = read_env_variable(name) else { return };
        let may_contain_secret = value.contains('@') || value.to_lowercase().contains("key=");
        if may_contain_secret {
            self.omitted.insert(name.into());
        } else if !self.contains(name) {
            self.included.push((name.into(), value.into()));
        }
    }
}

/// Returns the names of the environment variables that `settings` interpolates.
fn find_referenced_variables(settings: &Settings) -> Vec<&str> {
    let mut templates: Vec<&String> =
        settings.providers.values().flat_map(|provider| provider.headers.values()).collect();
    for server in settings.mcp_servers.values().filter(|server| !server.disabled) {
        templates.extend(server.list_expandable_values());
    }
    templates.into_iter().flat_map(|value| variables::list_variable_names(value)).collect()
}

/// Returns `PATH` without duplicate, relative or nonexistent directories.
fn normalize_search_path() -> OsString {
    let mut directories = Vec::new();
    for directory in std::env::split_paths(&std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into())) {
        if directory.is_absolute() && directory.is_dir() && !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    std::env::join_paths(directories).unwrap_or_default()
}
