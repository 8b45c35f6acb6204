//! `apply_patch` as a custom tool, whose input is the patch text instead of JSON. GPT models are trained on that form.
//! A stored call always has JSON arguments, so that a session can continue with any model.

use serde_json::{Value, json};

use crate::context::{ToolCall, ToolSpec};
use crate::model::Model;
use crate::model::catalog::Family;
use crate::provider::optional_fields::OptionalField;

pub(super) const TOOL_NAME: &str = "apply_patch";
const ARGUMENT_NAME: &str = "patch";
/// The Lark grammar of the patches that `tool::patch` parses.
const GRAMMAR: &str = r#"start: "*** Begin Patch\n" section+ "*** End Patch" "\n"?
section: "*** Add File: " TEXT "\n" added* | "*** Delete File: " TEXT "\n" | "*** Update File: " TEXT "\n" move? change*
move: "*** Move to: " TEXT "\n"
added: "+" TEXT? "\n"
change: ("@@" | " " | "-" | "+") TEXT? "\n" | "*** End of File\n"
TEXT: /.+/"#;

pub(super) fn is_enabled(model: &Model, omitted: &[OptionalField]) -> bool {
    model.family == Some(Family::Gpt) && !omitted.contains(&OptionalField::FreeformPatch)
}

pub(super) fn build_tool(spec: &ToolSpec) -> Value {
    let format = json!({"type": "grammar", "syntax": "lark", "definition": GRAMMAR});
    json!({"type": "custom", "name": spec.name, "description": spec.description, "format": format})
}

/// Converts the `input` of a custom tool call to JSON arguments.
pub(super) fn encode_arguments(input: &Value) -> String {
    json!({ARGUMENT_NAME: input}).to_string()
}

/// Returns the patch text of `call`, or `None` if `call` is not a valid `apply_patch` call.
pub(super) fn extract_input(call: &ToolCall) -> Option<String> {
    if call.name != TOOL_NAME {
        return None;
    }
    call.parse_arguments()[ARGUMENT_NAME].as_str().map(String::from)
}
