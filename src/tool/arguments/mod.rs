//! Validates the arguments of a built-in tool call and normalizes them to the tool's schema. The permission engine,
//! hooks, front ends and tool receive only the normalized form, so an alias cannot bypass a rule.

mod aliases;
mod coercion;
mod shell_patch;

use serde_json::{Map, Value};

pub use aliases::resolve_tool_alias;
use aliases::{ArgumentAlias, find_argument_alias};
pub use shell_patch::extract_shell_patch;

use crate::context::{Error, Result, ToolSpec, text};

/// A call's arguments, keyed by name.
pub type ArgumentMap = Map<String, Value>;

/// Parses the model's raw arguments as a JSON object.
pub fn parse_object(json_text: &str) -> Result<ArgumentMap> {
    let not_an_object =
        |cause: String| Error::failure(format!("The arguments are not a JSON object: {cause}. Send the call again."));
    match serde_json::from_str(json_text) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(other) => Err(not_an_object(format!("they are {}", coercion::describe_value(&other)))),
        Err(_) if json_text.trim().is_empty() => Ok(ArgumentMap::new()),
        Err(error) => Err(not_an_object(error.to_string())),
    }
}

/// Converts `raw_arguments` to the names and types of `spec`, and rejects arguments that cannot be converted.
pub fn normalize_arguments(spec: &ToolSpec, raw_arguments: ArgumentMap) -> Result<ArgumentMap> {
    normalize_object(&spec.name, &spec.schema, raw_arguments).map_err(|cause| {
        Error::failure(format!("{cause} Nothing was run. {} takes: {}.", spec.name, format_usage(spec)))
    })
}

/// Formats the parameter list, such as `path, offset (optional), limit (optional)`.
fn format_usage(spec: &ToolSpec) -> String {
    let describe =
        |name: &str| if is_required(&spec.schema, name) { name.into() } else { format!("{name} (optional)") };
    iter_property_names(&spec.schema).map(describe).collect::<Vec<String>>().join(", ")
}

fn iter_property_names(schema: &Value) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str)
}

fn is_required(schema: &Value, name: &str) -> bool {
    schema["required"].as_array().is_some_and(|required| required.iter().any(|required| required == name))
}

/// Lowercases `name` and removes separators, so that `filePath`, `file_path` and `file-path` compare equal.
fn normalize_name(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

fn normalize_object(tool: &str, schema: &Value, raw_arguments: ArgumentMap) -> Result<ArgumentMap, String> {
    let mut fields = ArgumentMap::new();
    for (name, value) in raw_arguments {
        // Models send null for an omitted optional argument.
        if value.is_null() {
            continue;
        }
        let schema_name =
            iter_property_names(schema).find(|candidate| normalize_name(candidate) == normalize_name(&name));
        let (canonical_name, value) = match (schema_name, find_argument_alias(tool, &name)) {
            (Some(canonical_name), _) => (canonical_name, value),
            (None, Some(ArgumentAlias::Renamed(canonical_name))) => (canonical_name, value),
            (None, Some(ArgumentAlias::Converted(convert))) => {
                convert(&value).map_err(|reason| format!("`{name}` {reason}."))?
            }
            (None, Some(ArgumentAlias::Ignored)) => continue,
            (None, None) => {
                let hint = text::suggest_name(&name, iter_property_names(schema));
                return Err(format!("{tool} has no argument `{}`.{hint}", text::truncate_line(&name, 64)));
            }
        };
        // Some models send an empty string instead of null. An empty string is meaningful only for `input` (Enter) and
        // `new_string`.
        if value == "" && !is_required(schema, canonical_name) && !["input", "new_string"].contains(&canonical_name) {
            continue;
        }
        let hidden_property = aliases::get_hidden_property(tool, canonical_name);
        let property = schema["properties"].get(canonical_name).or(hidden_property.as_ref());
        let property = property.ok_or_else(|| format!("{tool} has no argument `{name}`."))?;
        let value =
            if (tool, canonical_name) == ("bash", "command") { aliases::join_command_words(value) } else { value };
        let mut value = coercion::coerce_value(value, property).map_err(|reason| format!("`{name}` {reason}."))?;
        if canonical_name == "timeout" && normalize_name(&name) == "timeout" {
            value = aliases::normalize_timeout(value);
        }
        if fields.get(canonical_name).is_some_and(|previous| *previous != value) {
            return Err(format!("`{name}` means `{canonical_name}`, which was given twice with different values."));
        }
        fields.insert(canonical_name.into(), value);
    }
    if let Some(Value::Array(edits)) = fields.get_mut("edits") {
        normalize_edits(edits)?;
    } else if let Some(missing) =
        iter_property_names(schema).find(|name| is_required(schema, name) && !fields.contains_key(*name))
    {
        return Err(format!("`{missing}` is missing."));
    }
    aliases::resolve_dependent_arguments(tool, &mut fields)?;
    Ok(fields)
}

/// Normalizes each item of the `edits` array that some models pass to `edit`.
fn normalize_edits(edits: &mut [Value]) -> Result<(), String> {
    let parameters = [("old_string", "string", ""), ("new_string", "string", ""), ("replace_all?", "boolean", "")];
    let schema = super::spec("edit", "", &parameters).schema;
    for (index, edit) in edits.iter_mut().enumerate() {
        let checked = match edit.take() {
            Value::Object(fields) if !fields.contains_key("edits") => normalize_object("edit", &schema, fields),
            _ => Err("it must be an object with old_string and new_string.".into()),
        };
        *edit = checked.map_err(|cause| format!("Edit {}: {cause}", index + 1))?.into();
    }
    Ok(())
}
