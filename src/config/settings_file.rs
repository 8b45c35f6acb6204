//! Settings files: validation with file and line numbers, layer merging, and comment-preserving edits.

use std::borrow::Cow;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use jsonc_parser::errors::ParseError;
use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner, ScannerOptions};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Settings;
use crate::context::{Error, Result, text};
use crate::os::{self, file};

/// The unmerged JSON content of one settings file.
pub type SettingsLayer = Map<String, Value>;

/// Keys whose lists are concatenated across layers. All other values are replaced.
const CUMULATIVE_KEYS: [&str; 6] = ["allow", "ask", "deny", "passEnv", "writable", "readable"];
/// Keys of the objects whose entries are replaced rather than merged, because merging two server or tool definitions
/// would produce an invalid definition.
const ATOMIC_ENTRY_KEYS: [&str; 2] = ["mcpServers", "tools"];
/// The largest value up to which `f64` represents every integer exactly.
const MAX_SAFE_INTEGER: f64 = (1u64 << 53) as f64;

/// Reads `path` and validates the content as a `T`. A missing or empty file yields an empty layer.
pub fn read_settings_layer<T: DeserializeOwned>(path: &Path) -> Result<SettingsLayer> {
    let Some(source) = file::read_text(path).map_err(|error| Error::usage(error.message))? else {
        return Ok(SettingsLayer::new());
    };
    let source = normalize_integers(&source);
    parse_jsonc::<T>(&source, path)?;
    Ok(parse_jsonc(&source, path)?.unwrap_or_default())
}

/// Parses `source` as JSON with comments. Returns `None` if `source` contains only comments.
pub fn parse_jsonc<T: DeserializeOwned>(source: &str, path: &Path) -> Result<Option<T>> {
    jsonc_parser::parse_to_serde_value(source, &ParseOptions::default())
        .map_err(|error| format_parse_error(&error, source, path))
}

/// Rewrites `3.0` as `3` and `2e5` as `200000`, because serde rejects float literals for integer fields. Rewriting the
/// source text preserves line numbers in errors. Array elements are unchanged, because `3.10` may be a program
/// argument.
fn normalize_integers(source: &str) -> Cow<'_, str> {
    let mut scanner = Scanner::new(source, &ScannerOptions::default());
    let mut rewritten = String::new();
    let mut copied_until = 0;
    let mut follows_key = false;
    while let Ok(Some(token)) = scanner.scan() {
        if let Token::Number(literal) = token
            && follows_key
            && literal.contains(['.', 'e', 'E'])
            && let Ok(number) = literal.parse::<f64>()
            && number.fract() == 0.0
            && number.abs() <= MAX_SAFE_INTEGER
        {
            rewritten += &source[copied_until..scanner.token_start()];
            rewritten += &number.to_string();
            copied_until = scanner.token_end();
        }
        follows_key = token == Token::Colon;
    }
    if copied_until == 0 { source.into() } else { (rewritten + &source[copied_until..]).into() }
}

fn format_parse_error(error: &ParseError, source: &str, path: &Path) -> Error {
    let message = error.kind().to_string();
    let mut line = error.line_display();
    // serde's format is: unknown field `name`, expected one of `a`, `b`
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    let description = match quoted.split_first() {
        Some((unknown_name, expected)) if message.starts_with("unknown") => {
            // The error range starts at the enclosing object, so advance to the line of the unknown key.
            let rest = source.get(error.range().start..).unwrap_or_default();
            if let Some(offset) = rest.find(&format!("\"{unknown_name}\"")) {
                line += rest[..offset].matches('\n').count();
            }
            let token_kind = if message.starts_with("unknown field") { "key" } else { "value" };
            format!("unknown {token_kind} `{unknown_name}`.{}", format_suggestion(unknown_name, expected))
        }
        _ => {
            let literal = source.lines().nth(line - 1).unwrap_or_default();
            format!("{}, in: {}", replace_rust_type_names(&message), text::truncate_line(literal, 60))
        }
    };
    Error::usage(format!("{}:{line}: {description}", path.display()))
}

/// Replaces the Rust type names in a serde error `message` with JSON terms.
fn replace_rust_type_names(message: &str) -> String {
    let replacements = [
        ("expected u16", "expected a whole number"),
        ("expected u32", "expected a whole number"),
        ("expected u64", "expected a whole number"),
        ("a nonzero u16", "a whole number from 1 to 65535"),
        ("a nonzero u32", "a whole number above 0"),
        ("a nonzero u64", "a whole number above 0"),
        ("expected f64", "expected a number"),
        ("unit value", "null"),
        ("a sequence", "a list"),
    ];
    let mut message = message.to_owned();
    for (serde_text, replacement) in replacements {
        message = message.replace(serde_text, replacement);
    }
    message
}

fn format_suggestion(unknown_name: &str, expected: &[&str]) -> String {
    let names: Vec<_> = expected.iter().copied().filter(|name| !name.starts_with('$')).collect();
    let suggestion = text::suggest_name(unknown_name, names.iter().copied());
    if suggestion.is_empty() { format!(" Expected one of: {}.", names.join(", ")) } else { suggestion }
}

/// Merges `layers` into `Settings`. Later layers take precedence.
pub fn merge_layers(layers: impl IntoIterator<Item = SettingsLayer>) -> Result<Settings> {
    let mut merged = SettingsLayer::new();
    for layer in layers {
        // A `model` applies only to the `provider` of the same layer.
        if layer.contains_key("provider") && layer.get("provider") != merged.get("provider") {
            merged.remove("model");
        } else if layer.get("model").and_then(Value::as_str).is_some_and(|model| model.contains('/')) {
            merged.remove("provider");
        }
        merge_layer(&mut merged, layer);
    }
    serde_json::from_value(merged.into())
        .map_err(|error| Error::usage(format!("the merged settings are invalid: {error}")))
}

fn merge_layer(base: &mut SettingsLayer, overlay: SettingsLayer) {
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(overlay)) if ATOMIC_ENTRY_KEYS.contains(&key.as_str()) => {
                base.extend(overlay);
            }
            (Some(Value::Object(base)), Value::Object(overlay)) => merge_layer(base, overlay),
            (Some(Value::Array(base)), Value::Array(overlay)) if CUMULATIVE_KEYS.contains(&key.as_str()) => {
                base.extend(overlay)
            }
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

/// Sets the value at the key path `keys`, or removes it if `value` is null. The rest of the file is preserved.
pub fn write_setting_value(path: &Path, keys: &[&str], value: &Value) -> Result<()> {
    let (last, parents) =
        keys.split_last().ok_or_else(|| Error::from_file_operation("edit", path, "the key path is empty"))?;
    let value = (!value.is_null()).then(|| convert_json_to_cst(value));
    edit_settings_file(path, |mut object| {
        for key in parents {
            object = object.object_value_or_set(key);
        }
        match (object.get(last), value) {
            (Some(property), Some(value)) => property.set_value(value),
            (Some(property), None) => property.remove(),
            (None, Some(value)) => drop(object.append(last, value)),
            (None, None) => return false,
        }
        true
    })
}

/// Appends `values` to the top-level list `key`. The rest of the file is preserved.
pub fn append_setting_values(path: &Path, key: &str, values: &[String]) -> Result<()> {
    let keys = [key];
    let list_items: Vec<_> = values.iter().map(|value| (&keys[..], value.as_str())).collect();
    add_settings(path, &list_items, &[])
}

/// Appends each `(key path, value)` of `list_items`, and adds each `(key, name, value)` of `entries` to the object `key`,
/// in one write. An entry may contain a credential, so adding one makes the file private.
pub fn add_settings(path: &Path, list_items: &[(&[&str], &str)], entries: &[(&str, &str, &Value)]) -> Result<()> {
    if !entries.is_empty() {
        edit_settings_file(path, |_| !path.exists())?;
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600))
            .map_err(|error| Error::from_file_operation("write", path, error))?;
    }
    edit_settings_file(path, |root| {
        for (keys, value) in list_items {
            let Some((last, parents)) = keys.split_last() else { continue };
            let parent = parents.iter().fold(root.clone(), |object, key| object.object_value_or_set(key));
            parent.array_value_or_set(last).append(CstInputValue::String(value.to_string()));
        }
        for (key, name, value) in entries {
            root.object_value_or_set(key).append(name, convert_json_to_cst(value));
        }
        !list_items.is_empty() || !entries.is_empty()
    })
}

fn convert_json_to_cst(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(convert_json_to_cst).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), convert_json_to_cst(value))).collect())
        }
    }
}

/// Applies `edit` to the top-level object, and saves the file if `edit` returns true.
fn edit_settings_file(path: &Path, edit: impl FnOnce(CstObject) -> bool) -> Result<()> {
    let bytes = file::read_bytes(path, 1 << 20)?.unwrap_or_default();
    let file_text =
        String::from_utf8(bytes).map_err(|_| Error::from_file_operation("edit", path, "it is not saved as UTF-8"))?;
    let source = file_text.trim_start_matches('\u{feff}');
    let byte_order_mark = &file_text[..file_text.len() - source.len()];
    let root = CstRootNode::parse(source, &ParseOptions::default())
        .map_err(|error| format_parse_error(&error, source, path))?;
    if !edit(root.object_value_or_set()) {
        return Ok(());
    }
    let edited = root.to_string();
    parse_jsonc::<Settings>(&normalize_integers(&edited), path)?;
    let content = format!("{byte_order_mark}{edited}");
    file::replace_file_atomically(path, content.as_bytes(), 0o666, &os::generate_random_hex(4))
        .map_err(|error| Error::from_file_operation("write", path, error))
}
