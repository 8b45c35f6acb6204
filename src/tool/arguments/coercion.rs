//! Coerces a value to the type in its schema, where the conversion is unambiguous.

use serde_json::Value;

use crate::context::text;

/// Coerces `value` to the type of `property`. The error is a message fragment to append to the argument's name.
pub fn coerce_value(value: Value, property: &Value) -> Result<Value, String> {
    let (expected, converted) = match property["type"].as_str() {
        Some("string") if value.is_string() => return coerce_enum(value, property),
        Some("string") => ("a string", value.as_i64().map(|number| number.to_string().into())),
        Some("integer") => ("a whole number, 0 or more", coerce_integer(&value).map(Value::from)),
        Some("number") if value.as_f64().is_some_and(|number| number >= 0.0) => return Ok(value),
        Some("number") => ("a number, 0 or more", coerce_number(&value).map(Value::from)),
        Some("boolean") => ("true or false", coerce_boolean(&value).map(Value::from)),
        Some("array") => ("a list", Some(parse_embedded_json(&value)).filter(Value::is_array)),
        Some("object") => ("an object", Some(parse_embedded_json(&value)).filter(Value::is_object)),
        _ => return Ok(value),
    };
    let converted = converted.ok_or_else(|| format!("must be {expected}, not {}", describe_value(&value)))?;
    match converted {
        Value::Array(items) => {
            let items = items.into_iter().map(|item| coerce_value(item, &property["items"]));
            items.collect::<Result<Value, _>>().map_err(|reason| format!("has an item that {reason}"))
        }
        other => coerce_enum(other, property),
    }
}

/// Matches `value` case-insensitively against the `enum` of `property`, if `property` defines an `enum`.
fn coerce_enum(value: Value, property: &Value) -> Result<Value, String> {
    let (Some(choices), Some(text)) = (property["enum"].as_array(), value.as_str()) else { return Ok(value) };
    let choices: Vec<&str> = choices.iter().filter_map(Value::as_str).collect();
    match choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim())) {
        Some(choice) => Ok(Value::from(*choice)),
        None => Err(format!("must be one of {}, not {}", choices.join(", "), describe_value(&value))),
    }
}

pub fn coerce_number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    Some(number).filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

pub fn coerce_integer(value: &Value) -> Option<u64> {
    coerce_number(value).filter(|number| number.fract() == 0.0).map(|number| number as u64)
}

pub fn coerce_boolean(value: &Value) -> Option<bool> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    match text.trim() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

/// Parses `value` if it is a string containing JSON, which models sometimes send for an array or object.
pub fn parse_embedded_json(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

pub fn describe_value(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        other => text::truncate_line(&other.to_string(), 60),
    }
}
