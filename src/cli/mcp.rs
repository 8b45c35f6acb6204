//! `hame mcp`: lists the MCP servers, and adds and removes those in the user's settings.

use serde_json::{Value, json};

use super::Args;
use super::format::format_columns;
use crate::agent::Setup;
use crate::config::settings::McpServer;
use crate::config::{Settings, settings_file};
use crate::context::{Error, Result};
use crate::{NAME, http, ui};

pub fn run_mcp_command(args: &Args) -> Result<()> {
    let setup = Setup::load(args.parse_no_save_options()?)?;
    let path = setup.directories.locate_settings_file();
    let user_settings = Value::from(settings_file::read_settings_layer::<Settings>(&path)?);
    let is_user_server = |name: &str| !user_settings["mcpServers"][name].is_null();
    let words: Vec<_> = args.positionals.iter().map(String::as_str).collect();
    match words[..] {
        [] | ["list"] => list_servers(&setup),
        ["add", name, ..] if is_user_server(name) => {
            Err(Error::usage(format!("the server `{name}` already exists; run `{NAME} mcp remove {name}` first")))
        }
        ["add", name, target, ref arguments @ ..] => {
            if name.is_empty() || name.contains(|c: char| c == '/' || c.is_whitespace()) {
                return Err(Error::usage(format!("the server name `{name}` is empty or contains `/` or whitespace")));
            }
            settings_file::add_settings(&path, &[], &[("mcpServers", name, &build_server(target, arguments, args)?)])?;
            ui::print_output(&format!(
                "Added `{name}` to {}. `{NAME} tool mcp server={name}` lists its tools.\n",
                path.display()
            ))
        }
        ["remove", name] if is_user_server(name) => {
            settings_file::write_setting_value(&path, &["mcpServers", name], &Value::Null)?;
            ui::print_output(&format!("Removed `{name}` from {}.\n", path.display()))
        }
        ["remove", name] => Err(Error::usage(format!(
            "{} has no server `{name}`; a project's server must be removed from the project's file",
            path.display()
        ))),
        _ => Err(args.build_usage_error()),
    }
}

fn list_servers(setup: &Setup) -> Result<()> {
    for notice in setup.project.notices.iter().chain(&setup.format_untrusted_notice()) {
        ui::print_notice(notice);
    }
    let settings = setup.get_settings();
    if settings.mcp_servers.is_empty() {
        return ui::print_output(&format!("There are no MCP servers. `{NAME} mcp add` adds one.\n"));
    }
    let format_row = |(name, server): (&String, &McpServer)| {
        let argv: Vec<_> = server.command.iter().chain(&server.args).map(String::as_str).collect();
        let target = server.url.as_deref().map_or_else(|| argv.join(" "), http::redact_url);
        [name.clone(), target, if server.disabled { "(disabled)".to_owned() } else { String::new() }]
    };
    let mut listing = format_columns("", settings.mcp_servers.iter().map(format_row));
    setup.create_secrets().redact_text(&mut listing);
    ui::print_output(&listing)
}

/// Builds the settings of a server from `target`, which is a URL or a program.
fn build_server(target: &str, arguments: &[&str], args: &Args) -> Result<Value> {
    let is_url = target.starts_with("http://") || target.starts_with("https://");
    if (is_url && (args.has_flag("env") || !arguments.is_empty())) || (!is_url && args.has_flag("header")) {
        return Err(Error::usage("a URL takes only --header, and a command takes only arguments and --env"));
    }
    let (mut server, flag, key, separator) = if is_url {
        (json!({"url": target}), "header", "headers", ':')
    } else {
        (json!({"command": target, "args": arguments}), "env", "env", '=')
    };
    for pair in args.get_flag_values(flag) {
        let (name, value) =
            pair.split_once(separator).ok_or_else(|| Error::usage(format!("--{flag} takes NAME{separator}VALUE")))?;
        server[key][name.trim()] = value.trim().into();
    }
    Ok(server)
}
