//! Creates a transport from a server's settings. Variables are expanded at server startup.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::headers::{Headers, is_header_name};
use super::http::{HttpEndpoint, HttpTransport, HttpVariant};
use super::messages::{Root, Roots};
use super::stdio::StdioTransport;
use super::transport::Transport;
use crate::auth::oauth::StoredGrant;
use crate::config::settings::mcp::OAuthSettings;
use crate::config::settings::{CommandLine, McpServer};
use crate::config::variables::expand_variables;
use crate::config::{AppDirectories, Workspace, is_relative_path};
use crate::context::{Error, Result, text};
use crate::http;
use crate::os::{LineSubprocess, file};
use crate::secrets::Secrets;
use crate::shell::Shell;

/// The prefix of a server's name in `login` and `logout`.
pub const LOGIN_PREFIX: &str = "mcp:";
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

/// The dependencies needed to spawn or connect to a server.
pub struct McpLauncher {
    pub directories: AppDirectories,
    pub workspace: Workspace,
    /// The project directory, against which relative paths in the settings resolve.
    pub project: PathBuf,
    /// Whether the user has explicitly trusted the project. `false` for a project that has no configuration that
    /// requires trust.
    pub is_trusted: bool,
    pub shell: Arc<Shell>,
    pub secrets: Arc<Secrets>,
}

/// A server's transport type and target.
enum TransportKind<'a> {
    Stdio { program: &'a str },
    Http { url: &'a str, variant: HttpVariant },
}

fn parse_transport_kind(server: &McpServer) -> Result<TransportKind<'_>> {
    let configured_type = server.transport.as_ref().map(|kind| kind.trim().to_lowercase().replace(['-', '_'], ""));
    let usage_error = |message: &str| Err(Error::usage(message));
    match (configured_type.as_deref(), &server.command, &server.url) {
        (None, Some(_), Some(_)) => usage_error("its settings have both a `command` and a `url`; keep one"),
        (None | Some("stdio"), Some(program), _) => Ok(TransportKind::Stdio { program }),
        (None, _, Some(url)) => Ok(TransportKind::Http { url, variant: HttpVariant::Detect }),
        (Some("http" | "streamablehttp"), _, Some(url)) => {
            Ok(TransportKind::Http { url, variant: HttpVariant::Streamable })
        }
        (Some("sse"), _, Some(url)) => Ok(TransportKind::Http { url, variant: HttpVariant::Sse }),
        (None, ..) => usage_error("its settings need a `command` or a `url`"),
        (Some("stdio"), ..) => usage_error("its settings need a `command`"),
        (Some("http" | "streamablehttp" | "sse"), ..) => usage_error("its settings need a `url`"),
        (Some(other), ..) => usage_error(&format!("its `type` is `{other}`, and must be `stdio`, `http` or `sse`")),
    }
}

/// Validates the settings of `server` without starting it.
pub(super) fn validate_settings(server: &McpServer) -> Result<()> {
    parse_transport_kind(server)?;
    for raw_value in server.list_expandable_values() {
        expand_variables(raw_value)?;
    }
    Ok(())
}

/// Returns the credential store key for `server`. The key includes a digest of `url`, so that a same-named server in
/// another project cannot use the credential.
fn format_credential_key(server: &str, url: &str) -> String {
    format!("{LOGIN_PREFIX}{server}@{}", &text::compute_sha256(url.as_bytes())[..32])
}

/// Returns the user-facing name for `credential_key`.
pub fn get_login_name(credential_key: &str) -> &str {
    match credential_key.rsplit_once('@') {
        Some((name, _)) if name.starts_with(LOGIN_PREFIX) => name,
        _ => credential_key,
    }
}

impl McpLauncher {
    pub(super) fn create_transport(&self, name: &str, server: &McpServer) -> Result<Box<dyn Transport>> {
        match parse_transport_kind(server)? {
            TransportKind::Stdio { program } => Ok(Box::new(self.spawn_server(program, server)?)),
            TransportKind::Http { .. } => Ok(Box::new(HttpTransport::new(self.build_endpoint(name, server)?))),
        }
    }

    /// Returns whether `server` must start in the home directory. `npx` and `python -m` load code from their working
    /// directory, so a user-level server starts in the project directory only if the project is trusted or referenced
    /// in the settings. Project-level servers always have a `cwd`.
    pub(super) fn should_start_in_home_directory(&self, server: &McpServer) -> bool {
        let mut words = server.command.iter().chain(&server.args).filter_map(|word| expand_variables(word).ok());
        let references_project = server.cwd.is_some() || words.any(|word| is_relative_path(&word));
        server.command.is_some() && !self.is_trusted && !references_project && self.directories.home.is_dir()
    }

    fn spawn_server(&self, program: &str, server: &McpServer) -> Result<StdioTransport> {
        let mut words = vec![expand_variables(program)?];
        for word in &server.args {
            words.push(expand_variables(word)?);
        }
        // Fails if a script that the server executes has changed since startup.
        self.shell.build_configured_command(&server.to_project_relative_command(), None)?;
        let mut command = self.shell.build_configured_command(&CommandLine::Words(words), None)?.command;
        self.secrets.remove_key_variables(&mut command);
        for (name, value) in &server.env {
            command.set_env_variable(name, expand_variables(value)?);
        }
        let directory = self.resolve_working_directory(server)?;
        if !directory.is_dir() {
            return Err(Error::usage(format!("its `cwd`, {}, is not a directory", directory.display())));
        }
        command.set_working_directory(directory);
        let advice =
            if program.contains(' ') { "Its arguments belong in `args`" } else { "Check that it is installed" };
        let to_spawn_error = |error| Error::failure(format!("cannot start `{program}`: {error}. {advice}."));
        LineSubprocess::spawn(command).map(StdioTransport::new).map_err(to_spawn_error)
    }

    fn resolve_working_directory(&self, server: &McpServer) -> Result<PathBuf> {
        match &server.cwd {
            Some(raw_cwd) => Ok(self.directories.expand_path(&expand_variables(raw_cwd)?, &self.project)),
            None if self.should_start_in_home_directory(server) => Ok(self.directories.home.clone()),
            None => Ok(self.project.clone()),
        }
    }

    pub(super) fn build_endpoint(&self, name: &str, server: &McpServer) -> Result<HttpEndpoint> {
        let TransportKind::Http { url: raw_url, variant } = parse_transport_kind(server)? else {
            return Err(Error::usage("it is a program on this machine, and only a server with a `url` has a sign-in"));
        };
        let url = expand_variables(raw_url)?;
        let display_url = http::redact_url(raw_url);
        if http::parse_url(&url).is_err() {
            return Err(Error::usage(format!("its `url`, {display_url}, is not an http:// or https:// address")));
        }
        let mut headers = Headers::new();
        for (name, value) in &server.headers {
            let value = expand_variables(value)?;
            if !is_header_name(name) || value.contains(char::is_control) {
                let problem = "contains a character that is invalid in a header, such as a newline";
                return Err(Error::usage(format!("its header `{name}` {problem}")));
            }
            headers.push((name.clone(), value));
        }
        let has_token = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let grant = if has_token {
            None
        } else {
            Some(StoredGrant::new(&self.directories, &format_credential_key(name, &url)))
        };
        Ok(HttpEndpoint { variant, url, display_url, headers, grant })
    }

    pub(super) fn expand_oauth_settings(&self, server: &McpServer) -> Result<OAuthSettings> {
        let mut settings = server.oauth.clone();
        for value in [&mut settings.client_id, &mut settings.client_secret].into_iter().flatten() {
            *value = expand_variables(value)?;
        }
        Ok(settings)
    }

    /// Returns the directories to advertise as roots. The result is empty for a remote `server`.
    pub(super) fn build_roots(&self, server: &McpServer) -> Roots {
        let mut directories = self.find_directory_arguments(server);
        if directories.is_empty() && is_local_server(server) {
            directories = self.workspace.writable.clone();
        }
        Roots { roots: directories.iter().map(|directory| to_mcp_root(directory)).collect() }
    }

    /// Returns the trailing arguments of `server` that are directories. The filesystem server replaces its directory
    /// arguments with the advertised roots, so advertising the workspace would override the user's settings.
    fn find_directory_arguments(&self, server: &McpServer) -> Vec<PathBuf> {
        let Ok(base) = self.resolve_working_directory(server) else { return Vec::new() };
        let mut directories = Vec::new();
        for word in server.args.iter().rev().filter_map(|word| expand_variables(word).ok()) {
            let path = self.directories.expand_path(&word, &base);
            if word.starts_with("--") {
                // The argument after an option is the option's value, not a directory operand.
                directories.pop();
            }
            if word.is_empty() || !path.is_dir() {
                break;
            }
            directories.push(file::resolve_path(&path));
        }
        directories.reverse();
        directories
    }
}

fn is_local_server(server: &McpServer) -> bool {
    let Ok(TransportKind::Http { url, .. }) = parse_transport_kind(server) else { return true };
    let uri = expand_variables(url).ok().and_then(|url| http::parse_url(&url).ok());
    uri.is_some_and(|uri| http::is_loopback(uri.host().unwrap_or_default()))
}

fn to_mcp_root(directory: &Path) -> Root {
    let uri = format!("file://{}", percent_encode(directory.as_os_str().as_encoded_bytes(), ESCAPED_IN_PATH));
    Root { uri, name: directory.file_name().unwrap_or_default().to_string_lossy().into_owned() }
}
