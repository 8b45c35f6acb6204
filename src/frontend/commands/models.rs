//! Commands that select the model, provider, authentication and effort.

use std::num::NonZeroU32;

use serde_json::Value;

use super::{CommandContext, build_completion_items};
use crate::agent::{Session, SessionStatus};
use crate::auth::chatgpt;
use crate::config::settings::Effort;
use crate::context::{Error, Result, text};
use crate::frontend::{CommandOutput, FrontEndAction, OutputBlock, OutputRow, PickerItem, PickerList, SessionView};
use crate::model::{Credential, Endpoint, Model, catalog};
use crate::os::Mutex;
use crate::provider::select;
use crate::{NAME, mcp};

/// The models that `/model` last fetched from the servers.
static CACHED_MODEL_ITEMS: Mutex<Vec<PickerItem>> = Mutex::new(Vec::new());

fn build_model_item(model: &Model) -> PickerItem {
    let round_price = |price: f64| (price * 1e4).round() / 1e4;
    let window = model.known_window.map(|window| format!("{} window", text::abbreviate_number(window)));
    let price =
        model.price.map(|price| format!("${} in, ${} out", round_price(price.input), round_price(price.output)));
    PickerItem::new(model.format_qualified_name(), window.into_iter().chain(price).collect::<Vec<_>>().join(", "))
}

fn describe_endpoint(endpoint: &Endpoint) -> String {
    let state = match &endpoint.credential {
        _ if endpoint.settings.disabled => "off".into(),
        Credential::Missing(_) => "needs a key".into(),
        _ if let (Some(cloud), None) = (&endpoint.cloud, &endpoint.source) => {
            format!("needs {}", cloud.selection_variable)
        }
        _ if !endpoint.is_configured() => format!("looked for at {}", endpoint.base_url),
        credential => format!("{}, from {}", credential.as_label(), endpoint.describe_source()),
    };
    match endpoint.settings.max_active {
        Some(max_active) => format!("{state}, at most {max_active} at once"),
        None => state,
    }
}

fn build_endpoint_item(endpoint: &Endpoint) -> PickerItem {
    PickerItem::new(&endpoint.id, describe_endpoint(endpoint))
}

/// Builds picker items for the enabled `endpoints`, with configured endpoints first.
fn build_provider_items(mut endpoints: Vec<Endpoint>) -> Vec<PickerItem> {
    endpoints.retain(|endpoint| !endpoint.settings.disabled);
    endpoints.sort_by_key(|endpoint| (!endpoint.is_configured(), endpoint.is_configured() == endpoint.is_probed));
    endpoints.iter().map(build_endpoint_item).collect()
}

/// Returns model completions without blocking on the network: from the cache, or else the catalog and the settings.
pub fn complete_model_name(view: &SessionView, _: &[&str]) -> Vec<PickerItem> {
    let mut items = CACHED_MODEL_ITEMS.lock().clone();
    if !items.is_empty() {
        return items;
    }
    for endpoint in view.setup.list_endpoints().unwrap_or_default() {
        if endpoint.is_configured() && !endpoint.settings.disabled {
            let ids = catalog::list_built_in_models(&endpoint.id)
                .map(String::from)
                .chain(endpoint.settings.models.keys().cloned());
            items.extend(ids.map(|id| PickerItem::new(format!("{}/{id}", endpoint.id), "")));
        }
    }
    items
}

pub fn complete_provider_name(view: &SessionView, _: &[&str]) -> Vec<PickerItem> {
    build_provider_items(view.setup.list_endpoints().unwrap_or_default())
}

pub fn complete_endpoint_argument(view: &SessionView, previous_arguments: &[&str]) -> Vec<PickerItem> {
    match previous_arguments {
        [] => view.setup.list_endpoints().unwrap_or_default().iter().map(build_endpoint_item).collect(),
        [_] => build_completion_items(&["on", "off", "max"]),
        _ => build_completion_items(&["none"]),
    }
}

pub fn select_model(context: &mut CommandContext, name: &str) -> Result<CommandOutput> {
    let session = &mut *context.session;
    if !name.is_empty() {
        return switch_model(session, None, Some(name));
    }
    let list = session.setup.list_models(None, false)?;
    if list.models.is_empty() {
        let advice = format!("no provider is set up, and no local server answers; run `{NAME} login`");
        return Err(Error::usage([list.problems, vec![advice]].concat().join("\n")));
    }
    let picker = PickerList {
        title: "Model".into(),
        command: "model",
        items: list.models.iter().map(build_model_item).collect(),
        current: session.model.get_current_model().map(Model::format_qualified_name).unwrap_or_default(),
    };
    CACHED_MODEL_ITEMS.lock().clone_from(&picker.items);
    Ok(CommandOutput {
        blocks: list.problems.into_iter().map(OutputBlock::Note).collect(),
        actions: vec![FrontEndAction::OpenPicker(picker)],
    })
}

pub fn select_provider(context: &mut CommandContext, name: &str) -> Result<CommandOutput> {
    let session = &mut *context.session;
    if !name.is_empty() {
        return switch_model(session, Some(name), None);
    }
    Ok(CommandOutput::from_action(FrontEndAction::OpenPicker(PickerList {
        title: "Provider".into(),
        command: "provider",
        items: build_provider_items(session.setup.list_endpoints()?),
        current: session.get_status().provider,
    })))
}

fn switch_model(session: &mut Session, provider: Option<&str>, name: Option<&str>) -> Result<CommandOutput> {
    session.set_model(provider, name)?;
    let model = session.model.get_current_model()?;
    let remark = if session.has_handler() { " The handler still answers the turns." } else { "" };
    let output = CommandOutput::from_text(format!("The model is now {}.{remark}", model.format_qualified_name()));
    Ok(match session.setup.save_default_model(model) {
        Ok(()) => output,
        Err(error) => output.with_block(OutputBlock::Text(format!("It is not your default: {error}"))),
    })
}

pub fn configure_endpoints(context: &mut CommandContext, arguments: &str) -> Result<CommandOutput> {
    let session = &mut *context.session;
    let endpoints = session.setup.list_endpoints()?;
    let (name, key, value) = match arguments.split_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok(render_endpoints(&endpoints)),
        [name, "on" | "enable"] => (name, "disabled", Value::Null),
        [name, "off" | "disable"] => (name, "disabled", true.into()),
        [name, "max", "none"] => (name, "maxActive", Value::Null),
        [name, "max", max_active] if let Ok(max_active) = max_active.parse::<NonZeroU32>() => {
            (name, "maxActive", max_active.get().into())
        }
        _ => return Err(Error::usage("usage: /endpoints [ID on | ID off | ID max N | ID max none]")),
    };
    let id = select::find_endpoint(name, &endpoints)?.id;
    session.setup.save_setting(&["providers", &id, key], value)?;
    let changed = select::find_endpoint(&id, &session.setup.list_endpoints()?)?;
    let output = CommandOutput::from_text(format!("{id}: {}", describe_endpoint(&changed)));
    let is_in_use = session.model.get_current_model().is_ok_and(|model| model.endpoint.id == id);
    if is_in_use && session.model.reload_model().is_err() {
        return Ok(
            output.with_block(OutputBlock::Text("This session stays on it until /model chooses another.".into()))
        );
    }
    session.model.resolve_model_if_missing();
    Ok(output)
}

pub fn show_endpoints(view: &SessionView, arguments: &str) -> Option<Result<CommandOutput>> {
    if arguments.is_empty() {
        Some(view.setup.list_endpoints().map(|endpoints| render_endpoints(&endpoints)))
    } else {
        None
    }
}

fn render_endpoints(endpoints: &[Endpoint]) -> CommandOutput {
    CommandOutput::from_rows(endpoints.iter().map(|endpoint| OutputRow::new(&endpoint.id, describe_endpoint(endpoint))))
}

pub fn start_login(_: &mut CommandContext, name: &str) -> Result<CommandOutput> {
    let name = if name.is_empty() { None } else { Some(name.into()) };
    Ok(CommandOutput::from_action(FrontEndAction::Login(name)))
}

pub fn complete_login_argument(view: &SessionView, previous_arguments: &[&str]) -> Vec<PickerItem> {
    let mut items = complete_provider_name(view, previous_arguments);
    items.push(PickerItem::new(chatgpt::LOGIN_NAME, "a ChatGPT plan"));
    for server in view.handle.list_remote_mcp_servers() {
        items.push(PickerItem::new(format!("{}{server}", mcp::LOGIN_PREFIX), "an MCP server"));
    }
    items
}

pub fn select_auth(context: &mut CommandContext, kind: &str) -> Result<CommandOutput> {
    if !kind.is_empty() {
        let auth = kind.parse().map_err(|error| Error::usage(format!("/auth {kind}: {error}")))?;
        context.session.model.select_auth(auth)?;
    }
    Ok(describe_auth(&context.session.get_status(), kind))
}

pub fn show_auth(view: &SessionView, kind: &str) -> Option<Result<CommandOutput>> {
    if kind.is_empty() { Some(Ok(describe_auth(&view.get_status(), kind))) } else { None }
}

fn describe_auth(status: &SessionStatus, argument: &str) -> CommandOutput {
    let mut text = format!("{} uses: {}.", status.provider, status.auth);
    if argument.is_empty() {
        text += &format!(" /auth api and /auth subscription choose; `{NAME} login` stores a key.");
    }
    CommandOutput::from_text(text)
}

pub fn select_effort(context: &mut CommandContext, level: &str) -> Result<CommandOutput> {
    let session = &mut *context.session;
    match level {
        "" => {}
        "default" => session.set_effort(None)?,
        _ => session
            .set_effort(Some(level.parse().map_err(|error| Error::usage(format!("/effort {level}: {error}")))?))?,
    }
    Ok(describe_effort(session.model.effort(), session.model.get_current_model().ok(), level))
}

pub fn show_effort(view: &SessionView, level: &str) -> Option<Result<CommandOutput>> {
    if level.is_empty() {
        Some(Ok(describe_effort(view.get_status().effort, view.model.as_deref(), level)))
    } else {
        None
    }
}

fn describe_effort(requested: Option<Effort>, model: Option<&Model>, argument: &str) -> CommandOutput {
    let remark = match requested.zip(model).map(|(requested, model)| model.clamp_effort(requested)) {
        Some(None) => " This model has no such setting.".into(),
        Some(Some(nearest)) if Some(nearest) != requested => format!(" This model's nearest is {}.", nearest.name()),
        _ if argument.is_empty() => format!(" The levels are {}, and default.", Effort::WORDS.join(", ")),
        _ => String::new(),
    };
    CommandOutput::from_text(format!(
        "The effort is {}.{remark}",
        requested.map_or("the model's default", Effort::name)
    ))
}
