//! Answers a server's `elicitation/create` request by asking the user one question per form field.

use serde_json::{Map, Value, json};

use super::rpc::CallObserver;
use super::schema::{as_slice, convert_strings};
use crate::context::text;

const MAX_FIELDS: usize = 32;
const MAX_OPTIONS: usize = 32;
/// The number of times that a field's question is asked while the answer has the wrong type.
const MAX_ATTEMPTS: usize = 3;
const BOOLEAN_OPTIONS: [&str; 2] = ["Yes", "No"];

/// Returns the result for the request `params`. The action is `decline` if there is no user, or no answer to the first
/// question or to a required field.
pub fn elicit_input(params: &Value, observer: &dyn CallObserver) -> Value {
    match fill_form(params, observer) {
        Some(content) => json!({"action": "accept", "content": content}),
        None => json!({"action": "decline"}),
    }
}

fn fill_form(params: &Value, observer: &dyn CallObserver) -> Option<Map<String, Value>> {
    let schema = &params["requestedSchema"];
    let fields = schema["properties"].as_object().filter(|fields| fields.len() <= MAX_FIELDS)?;
    let message = text::truncate_line(params["message"].as_str().unwrap_or_default(), 1000);
    let mut content = Map::new();
    if fields.is_empty() {
        return (ask_field(&message, &json!({"type": "boolean"}), observer)? == true).then_some(content);
    }
    for (index, (name, field)) in fields.iter().enumerate() {
        let is_required = as_slice(&schema["required"]).iter().any(|required| required == name);
        let label = [field["title"].as_str().or(Some(name)), field["description"].as_str()];
        let label = text::truncate_line(&label.into_iter().flatten().collect::<Vec<_>>().join(": "), 300);
        let question = format!("{message}\n{label}{}", if is_required { "" } else { " (optional)" });
        match ask_field(&question, field, observer) {
            Some(value) => drop(content.insert(name.clone(), value)),
            None if is_required || index == 0 => return None,
            None => {}
        }
    }
    Some(content)
}

/// Asks `question` and converts the answer to the type in the schema `field`.
fn ask_field(question: &str, field: &Value, observer: &dyn CallObserver) -> Option<Value> {
    let choice_schema = field.get("items").unwrap_or(field);
    let constants =
        ["oneOf", "anyOf"].iter().flat_map(|key| as_slice(&choice_schema[key])).map(|choice| &choice["const"]);
    let mut options: Vec<_> =
        as_slice(&choice_schema["enum"]).iter().chain(constants).filter_map(Value::as_str).collect();
    let kind = field["type"].as_str().unwrap_or("string");
    if kind == "boolean" {
        options = BOOLEAN_OPTIONS.into();
    }
    for _ in 0..MAX_ATTEMPTS {
        let answer = observer.ask_user(question, &options[..options.len().min(MAX_OPTIONS)])?;
        let answer = Some(answer.trim()).filter(|answer| !answer.is_empty())?;
        let mut value: Value = match (kind, answer.to_lowercase().as_str()) {
            ("boolean", "yes" | "y") => true.into(),
            ("boolean", "no" | "n") => false.into(),
            ("array", _) => answer.split(',').map(str::trim).collect(),
            _ => answer.into(),
        };
        convert_strings(&mut value, field);
        if !value.is_string() || (kind == "string" && (options.is_empty() || options.contains(&answer))) {
            return Some(value);
        }
    }
    None
}
