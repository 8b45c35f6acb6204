//! Converts strings to the types that a server's JSON Schema requires. Models often quote numbers, booleans and lists,
//! because the `mcp` tool's own schema does not describe them.

use serde_json::Value;

/// The maximum number of schemas examined for one value, which bounds cyclic `$ref`s.
const MAX_ALTERNATIVES: usize = 64;

/// Returns whether `value` contains a string that `convert_strings` could convert.
pub fn has_convertible_string(value: &Value) -> bool {
    match value {
        Value::String(text) => parse_literal(text).is_some(),
        Value::Array(items) => items.iter().any(has_convertible_string),
        Value::Object(fields) => fields.values().any(has_convertible_string),
        _ => false,
    }
}

/// Replaces each string in `value` with the JSON value that it contains, where `schema` permits that value's type and
/// does not permit a string.
pub fn convert_strings(value: &mut Value, schema: &Value) {
    convert_value(value, vec![schema], schema);
}

fn convert_value(value: &mut Value, schemas: Vec<&Value>, root_schema: &Value) {
    let schemas = expand_alternatives(schemas, root_schema);
    let permits = |name: &str| {
        schemas.iter().any(|schema| schema["type"] == name || as_slice(&schema["type"]).iter().any(|kind| kind == name))
    };
    if let Some(parsed) = value.as_str().filter(|_| !permits("string")).and_then(parse_literal) {
        let is_permitted = match &parsed {
            Value::Number(number) => permits("number") || (permits("integer") && !number.is_f64()),
            Value::Bool(_) => permits("boolean"),
            Value::Array(_) => permits("array"),
            Value::Object(_) => permits("object"),
            _ => permits("null"),
        };
        if is_permitted {
            *value = parsed;
        }
    }
    match value {
        Value::Array(items) => {
            for item in items {
                convert_value(item, schemas.iter().filter_map(|schema| schema.get("items")).collect(), root_schema);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let field_schemas = schemas
                    .iter()
                    .filter_map(|schema| schema["properties"].get(name).or(schema.get("additionalProperties")));
                convert_value(field, field_schemas.collect(), root_schema);
            }
        }
        _ => {}
    }
}

/// Returns `schemas` followed by the schemas that they reference or combine.
fn expand_alternatives<'a>(mut schemas: Vec<&'a Value>, root_schema: &'a Value) -> Vec<&'a Value> {
    for index in 0..MAX_ALTERNATIVES {
        let Some(&schema) = schemas.get(index) else { break };
        schemas.extend(schema["$ref"].as_str().and_then(|reference| root_schema.pointer(reference.strip_prefix('#')?)));
        schemas
            .extend(["anyOf", "oneOf", "allOf"].iter().flat_map(|key| as_slice(&schema[key])).take(MAX_ALTERNATIVES));
    }
    schemas.truncate(MAX_ALTERNATIVES);
    schemas
}

/// Parses `text` as a JSON value other than a string.
fn parse_literal(text: &str) -> Option<Value> {
    match text.trim() {
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        json => serde_json::from_str(json).ok().filter(|value: &Value| !value.is_string()),
    }
}

pub(super) fn as_slice(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
