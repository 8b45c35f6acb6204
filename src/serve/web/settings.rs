//! The data and updates for the page's model picker and endpoint settings.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::Setup;
use crate::context::{Error, Result};
use crate::http;
use crate::model::{Endpoint, Model};
use crate::provider::select;

/// The available models, in the format of `hame models --json`, and any errors from refreshing the list.
#[derive(Serialize)]
pub struct ModelRows {
    models: Vec<Value>,
    problems: Vec<String>,
}

/// An endpoint and its editable settings.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointRow {
    id: String,
    address: String,
    usable: bool,
    source: String,
    disabled: bool,
    max_active: Option<NonZeroU32>,
}

/// An update to one endpoint setting.
#[derive(Deserialize)]
#[serde(tag = "set", rename_all = "camelCase")]
pub enum EndpointChange {
    Disabled { id: String, value: bool },
    MaxActive { id: String, value: Value },
}

pub fn list_models(setup: &Setup) -> Result<ModelRows> {
    let list = setup.list_models(None, false)?;
    Ok(ModelRows { models: list.models.iter().map(Model::to_json).collect(), problems: list.problems })
}

/// Returns all endpoints except the endpoint specified by a command-line flag, which has no entry in the settings.
fn list_configurable_endpoints(setup: &Setup) -> Result<Vec<Endpoint>> {
    Ok(setup.list_endpoints()?.into_iter().filter(|endpoint| endpoint.id != Endpoint::AD_HOC).collect())
}

/// Returns the endpoints with their effective settings, including project overrides.
pub fn list_endpoints(setup: &Setup) -> Result<Vec<EndpointRow>> {
    let row = |endpoint: &Endpoint| EndpointRow {
        id: endpoint.id.clone(),
        address: http::redact_url(&endpoint.base_url).to_string(),
        usable: endpoint.is_configured() || endpoint.is_probed,
        source: endpoint.source.clone().unwrap_or_default(),
        disabled: endpoint.settings.disabled,
        max_active: endpoint.settings.max_active,
    };
    Ok(list_configurable_endpoints(setup)?.iter().map(row).collect())
}

/// Applies `change` to the user's settings file. A default value removes the key.
pub fn update_endpoint(setup: &Setup, change: EndpointChange) -> Result<()> {
    let (id, key, value) = match change {
        EndpointChange::Disabled { id, value: true } => (id, "disabled", Value::Bool(true)),
        EndpointChange::Disabled { id, value: false } => (id, "disabled", Value::Null),
        EndpointChange::MaxActive { id, value } => {
            if Option::<NonZeroU32>::deserialize(&value).is_err() {
                return Err(Error::usage("the limit must be a whole number from 1 up, or empty"));
            }
            (id, "maxActive", value)
        }
    };
    let endpoint = select::find_endpoint(&id, &list_configurable_endpoints(setup)?)?;
    setup.save_setting(&["providers", &endpoint.id, key], value)
}
