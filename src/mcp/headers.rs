//! Headers that duplicate fields of a stateless request, so that gateways can route the request without parsing the
//! body.

use base64::Engine;
use serde_json::Value;

use super::messages::McpRequest;

/// `(name, value)` pairs.
pub type Headers = Vec<(String, String)>;

pub fn is_header_name(name: &str) -> bool {
    ureq::http::HeaderName::try_from(name).is_ok()
}

pub fn build_routing_headers(request: &McpRequest) -> Headers {
    let mut headers = vec![("mcp-method".into(), request.get_method().into())];
    if let McpRequest::CallTool(call) = request {
        headers.push(("mcp-name".into(), encode_header_value(call.name)));
        add_argument_headers(&call.schema, &call.arguments, &mut headers);
    } else if let McpRequest::ReadResource { uri } = request {
        headers.push(("mcp-name".into(), encode_header_value(uri)));
    }
    headers
}

fn add_argument_headers(schema: &Value, arguments: &Value, headers: &mut Headers) {
    let Some(properties) = schema["properties"].as_object() else { return };
    for (key, property) in properties {
        let argument = &arguments[key];
        if let Some(name) = property["x-mcp-header"].as_str().filter(|name| is_header_name(name)) {
            let name = format!("mcp-param-{name}");
            match argument {
                Value::String(text) => headers.push((name, encode_header_value(text))),
                Value::Bool(_) | Value::Number(_) => headers.push((name, argument.to_string())),
                _ => {}
            }
        }
        add_argument_headers(property, argument, headers);
    }
}

/// Returns `text` unchanged if it is a valid header value, otherwise base64-encoded.
fn encode_header_value(text: &str) -> String {
    let is_plain = !text.is_empty() && text == text.trim() && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_plain && !text.starts_with("=?base64?") {
        return text.into();
    }
    format!("=?base64?{}?=", base64::engine::general_purpose::STANDARD.encode(text))
}
