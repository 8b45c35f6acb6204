//! Codex's configuration. hame only reads these files.

pub mod rules;

use std::path::Path;

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::context::{Error, Result};
use crate::os::file;

/// Reads the TOML file at `path` as a JSON object, which is empty if the file is missing.
pub fn read_config_file(path: &Path) -> Result<Value> {
    let source = file::read_text(path)?.unwrap_or_default();
    // The error's `Display` form quotes the source line, which may contain a secret.
    let table = DeTable::parse(&source).map_err(|error| Error::from_file_operation("parse", path, error.message()))?;
    Ok(convert_toml_to_json(&DeValue::Table(table.into_inner())))
}

fn convert_toml_to_json(value: &DeValue) -> Value {
    match value {
        DeValue::String(text) => text.to_string().into(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().into(),
        DeValue::Float(number) => number.as_str().parse::<f64>().ok().into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => items.iter().map(|item| convert_toml_to_json(item.get_ref())).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, item)| (key.get_ref().to_string(), convert_toml_to_json(item.get_ref()))).collect()
        }
    }
}
