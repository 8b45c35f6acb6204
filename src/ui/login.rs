//! Login and logout from a terminal or a pipe, shared by `hame login` and `/login`.

use std::process::{Command, Stdio};

use super::{print_notice, print_output, print_progress};
use crate::agent::SessionHandle;
use crate::auth::chatgpt;
use crate::auth::credentials::{CredentialEditor, CredentialStore, StoredCredential};
use crate::auth::oauth::Browser;
use crate::config::settings::Auth;
use crate::config::{AppDirectories, read_env_variable};
use crate::context::{Error, ErrorKind, Result, text};
use crate::model::{Credential, Endpoint};
use crate::os::stdio;
use crate::os::terminal::{collect_variables, read_variable};
use crate::provider::{discover, select};
use crate::{NAME, mcp};

/// Logs in to `name`: a provider, `chatgpt` or `mcp:SERVER`. Prompts for the name if `name` is `None`. Returns the
/// provider id, or `None` for an MCP server.
pub fn log_in(handle: &SessionHandle, name: Option<&str>) -> Result<Option<String>> {
    let endpoints = Endpoint::load_endpoints(&handle.settings(), handle.directories(), Some(Auth::Api));
    let name = match name {
        Some(name) => name.to_owned(),
        None => prompt_for_provider(&endpoints, handle)?,
    };
    if name.eq_ignore_ascii_case(chatgpt::LOGIN_NAME) {
        return log_in_to_chatgpt(handle).map(Some);
    }
    if let Some(server) = name.strip_prefix(mcp::LOGIN_PREFIX) {
        return log_in_to_mcp_server(server, handle).map(|()| None);
    }
    match select::find_endpoint(&name, &endpoints) {
        Ok(endpoint) => log_in_with_key(endpoint, handle).map(Some),
        Err(_) if handle.list_remote_mcp_servers().any(|server| server == name) => {
            log_in_to_mcp_server(&name, handle).map(|()| None)
        }
        Err(error) => Err(error),
    }
}

fn prompt_for_provider(endpoints: &[Endpoint], handle: &SessionHandle) -> Result<String> {
    if !stdio::is_terminal(stdio::stdin()) {
        return Err(Error::usage(format!("name the provider, as in `{NAME} login anthropic`")));
    }
    let key_providers: Vec<_> =
        endpoints.iter().filter(|endpoint| !endpoint.is_probed).map(|endpoint| endpoint.id.as_str()).collect();
    print_progress(&format!("With an API key: {}", key_providers.join(", ")));
    print_progress(&format!("With a ChatGPT plan: {}", chatgpt::LOGIN_NAME));
    let servers: Vec<_> = handle.list_remote_mcp_servers().map(|name| format!("{}{name}", mcp::LOGIN_PREFIX)).collect();
    if !servers.is_empty() {
        print_progress(&format!("MCP servers: {}", servers.join(", ")));
    }
    let input = stdio::prompt_line(stdio::stderr(), &format!("Sign in to [{}]: ", key_providers[0]), true)?;
    let input = input.ok_or_else(Error::interrupted)?;
    Ok(if input.is_empty() { key_providers[0].into() } else { input })
}

fn log_in_with_key(mut endpoint: Endpoint, handle: &SessionHandle) -> Result<String> {
    endpoint.credential = Credential::Anonymous;
    endpoint.source = Some("your input".into());
    endpoint.validate_configuration()?;
    let key = read_api_key(&endpoint.id)?;
    if key.is_empty() {
        return Err(Error::new(ErrorKind::Auth, "no key was given, so nothing was stored"));
    }
    endpoint.credential = Credential::Key(key.clone());
    if let Err(error) = discover::verify_endpoint(&endpoint) {
        let cause = error.message.replace(&key, "the key");
        return Err(Error::new(error.kind, format!("the key was not stored. {cause}")));
    }
    let path = CredentialStore::locate_file(handle.directories());
    CredentialEditor::open(&path)?
        .set_credential(&endpoint.id, StoredCredential::Key { key, base_url: endpoint.base_url })?;
    if endpoint.settings.api_key_command.is_some() {
        print_notice("`apiKeyCommand` is set, and is used instead for as long as it is");
    } else if let Some(name) = endpoint.settings.api_key_env.filter(|name| read_env_variable(name).is_some()) {
        print_notice(&format!("{name} is set, and is used instead for as long as it is"));
    }
    print_output(&format!("The key works. It is stored in {}.\n", path.display()))?;
    Ok(endpoint.id)
}

fn read_api_key(provider: &str) -> Result<String> {
    if stdio::is_terminal(stdio::stdin()) {
        let prompt = format!("API key for {provider} (not shown): ");
        return Ok(stdio::prompt_line(stdio::stderr(), &text::inert(&prompt), false)?.unwrap_or_default());
    }
    let input = stdio::read_stdin_to_end(|| print_notice("waiting for the key on standard input"))?;
    Ok(text::decode_bytes(&input).0.trim().into())
}

fn log_in_to_chatgpt(handle: &SessionHandle) -> Result<String> {
    chatgpt::sign_in(handle.directories(), &SystemBrowser)?;
    print_output("You are signed in to ChatGPT.\n")?;
    let settings = handle.settings();
    let openai =
        select::find_endpoint("openai", &Endpoint::load_endpoints(&settings, handle.directories(), settings.auth))?;
    if !openai.credential.is_subscription() {
        print_notice("OpenAI has a key or an address set, which comes first; `--auth subscription` uses your plan");
    }
    Ok(openai.id)
}

fn log_in_to_mcp_server(name: &str, handle: &SessionHandle) -> Result<()> {
    let tool_count = handle.sign_in_to_mcp_server(name, &SystemBrowser)?;
    print_output(&format!("You are signed in to {name}. It has {}.\n", text::format_count(tool_count, "tool")))
}

/// Removes the stored key or OAuth token for `name`. If `name` is `None`, exactly one credential must be stored.
pub fn log_out(directories: &AppDirectories, name: Option<&str>) -> Result<()> {
    let stored = CredentialStore::load_credentials(directories);
    let mut login_names: Vec<_> = stored.list_credential_names().map(mcp::get_login_name).collect();
    login_names.dedup();
    let selected = match (name, login_names.as_slice()) {
        (_, []) => return print_output("No key is stored.\n"),
        (None, [only_name]) => *only_name,
        (None, names) => return Err(Error::usage(format!("say which to remove: {}", names.join(", ")))),
        (Some(name), _) => {
            let candidates = [name.to_owned(), name.to_lowercase(), format!("{}{name}", mcp::LOGIN_PREFIX)];
            match candidates.iter().find_map(|candidate| login_names.iter().find(|login_name| *login_name == candidate))
            {
                Some(login_name) => *login_name,
                None => {
                    return print_output(&format!(
                        "Nothing is stored for {name}, only for {}.\n",
                        login_names.join(", ")
                    ));
                }
            }
        }
    };
    let mut editor = CredentialEditor::open(&CredentialStore::locate_file(directories))?;
    for name in stored.list_credential_names().filter(|name| mcp::get_login_name(name) == selected) {
        editor.remove_credential(name)?;
    }
    let credential_kind = if stored.find_base_url(selected).is_some() { "key" } else { "sign-in" };
    print_output(&format!("Removed the {credential_kind} for {selected}.\n"))
}

/// Opens the local browser if there is a display, and prints the URL for use on another machine.
struct SystemBrowser;

impl Browser for SystemBrowser {
    fn open_url(&self, url: &str) {
        print_progress(&format!("To sign in, open this address in a browser:\n\n{url}\n"));
        print_progress(
            "A browser on another machine ends on a page that does not load. Paste that page's address here.",
        );
        let Some(mut command) = find_browser_command() else { return };
        // The URL is already printed, so a spawn failure is not an error.
        if let Ok(mut child) = command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        {
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }

    fn report_error(&self, message: &str) {
        print_notice(message);
    }
}

fn find_browser_command() -> Option<Command> {
    let program = match read_variable("BROWSER") {
        Some(browser) => browser,
        None if read_variable("SSH_CONNECTION").is_some() => return None,
        None if cfg!(target_os = "macos") => "open".into(),
        None if read_variable("WSL_DISTRO_NAME").is_some() => "wslview".into(),
        None if read_variable("DISPLAY").or_else(|| read_variable("WAYLAND_DISPLAY")).is_some() => "xdg-open".into(),
        None => return None,
    };
    let mut command = Command::new(program);
    command.envs(collect_variables());
    // Use a separate process group, so that Ctrl-C in hame does not terminate the browser.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    Some(command)
}
