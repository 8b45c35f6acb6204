//! Optional request fields, and detection of the field that a provider rejected.

use memchr::memmem;
use serde_json::Value;

use super::effort::EffortPlan;
use super::{ModelRequest, RequestError};
use crate::config::settings::Protocol;
use crate::model::Dialect;

/// A request feature that can be omitted if the provider rejects it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OptionalField {
    /// A field of the request, by its dotted path.
    TopLevel(&'static str),
    /// A field that carries the effort level. A provider may reject one level and accept another.
    Effort(&'static str),
    /// A field of each tool.
    PerTool(&'static str),
    CacheMarkers,
    /// The reasoning text of earlier replies. The string is the name of the field in which the text is replayed.
    ReplayedReasoning(&'static str),
    UnsignedThinking,
    /// The beta header that enables thinking between tool calls in Claude 4.5.
    InterleavedThinking,
    /// Messages in their original order, without enforced role alternation.
    NonAlternatingRoles,
    /// `apply_patch` as a custom tool whose input is plain text, rather than as a function.
    FreeformPatch,
    /// History items that change the effort level without invalidating the prompt cache.
    EffortUpdates,
}

/// A nested field precedes its parent, so that the smallest possible part of the request is omitted.
pub(super) const OPTIONAL_FIELDS: &[OptionalField] = &[
    OptionalField::NonAlternatingRoles,
    OptionalField::EffortUpdates,
    OptionalField::CacheMarkers,
    OptionalField::FreeformPatch,
    OptionalField::InterleavedThinking,
    OptionalField::UnsignedThinking,
    OptionalField::ReplayedReasoning("reasoning_content"),
    OptionalField::PerTool("eager_input_streaming"),
    OptionalField::TopLevel("reasoning.summary"),
    OptionalField::TopLevel("text.verbosity"),
    OptionalField::TopLevel("thinking.display"),
    OptionalField::TopLevel("thinking.keep"),
    OptionalField::TopLevel("thinking.clear_thinking"),
    OptionalField::TopLevel("tool_stream"),
    OptionalField::Effort("enable_thinking"),
    OptionalField::TopLevel("prompt_cache_key"),
    OptionalField::TopLevel("stream_options"),
    OptionalField::TopLevel("max_output_tokens"),
    OptionalField::TopLevel("max_completion_tokens"),
    OptionalField::TopLevel("max_tokens"),
    OptionalField::Effort("reasoning_effort"),
    OptionalField::Effort("output_config"),
    OptionalField::Effort("reasoning"),
    OptionalField::ReplayedReasoning("reasoning"),
    OptionalField::Effort("thinking"),
    OptionalField::ReplayedReasoning("thinking"),
    OptionalField::Effort("think"),
    OptionalField::TopLevel("include"),
    OptionalField::TopLevel("plugins"),
    OptionalField::PerTool("strict"),
];

pub(super) const INTERLEAVED_THINKING: &str = "interleaved-thinking-2025-05-14";

/// Field names that also occur as ordinary words in error messages. Such a name matches only if it is formatted as an
/// identifier, or if the message contains an entry of `REJECTION_PATTERNS`.
const AMBIGUOUS_NAMES: [&str; 6] = ["include", "think", "strict", "keep", "display", "summary"];

const REJECTION_PATTERNS: &[&str] = &[
    "unsupported",
    "not support",
    "unknown",
    "unrecognized",
    "not permitted",
    "not allowed",
    "unexpected",
    "does not match",
    "input should be",
    "(parameter `",
];

impl OptionalField {
    pub fn as_str(self) -> &'static str {
        match self {
            OptionalField::TopLevel(name)
            | OptionalField::Effort(name)
            | OptionalField::PerTool(name)
            | OptionalField::ReplayedReasoning(name) => name,
            OptionalField::CacheMarkers => "cache_control",
            OptionalField::UnsignedThinking => "unsigned thinking",
            OptionalField::InterleavedThinking => INTERLEAVED_THINKING,
            OptionalField::NonAlternatingRoles => "roles that do not alternate",
            OptionalField::FreeformPatch => "freeform apply_patch",
            OptionalField::EffortUpdates => "effort updates",
        }
    }

    /// Returns the key under which `CapabilityCache` records a rejection of this field.
    pub fn build_cache_key(self, request: &ModelRequest) -> String {
        match self {
            OptionalField::Effort(name) => format!("{name}={}", request.effort.map_or("usual", |effort| effort.name())),
            other => other.as_str().into(),
        }
    }

    /// Returns the fields to omit from the first attempt. A generic server may use a chat template that requires
    /// alternating roles.
    pub fn list_default_omissions(request: &ModelRequest) -> Vec<OptionalField> {
        let endpoint = &request.model.endpoint;
        let has_any_template = matches!(endpoint.dialect, Dialect::Generic | Dialect::LmStudio | Dialect::Mistral);
        if endpoint.protocol == Protocol::Chat && has_any_template {
            vec![OptionalField::NonAlternatingRoles]
        } else {
            Vec::new()
        }
    }

    /// Returns the optional field of `body` that `error` rejects, if any.
    pub fn find_rejected_field(
        error: &RequestError,
        request: &ModelRequest,
        body: &[u8],
        omitted: &[OptionalField],
    ) -> Option<OptionalField> {
        let (error_text, candidates) = match error {
            RequestError::Rejected { cause, .. } => (cause.to_lowercase(), OPTIONAL_FIELDS),
            RequestError::StaleReasoning(cause) => {
                (cause.to_lowercase(), &[OptionalField::UnsignedThinking, OptionalField::TopLevel("include")][..])
            }
            _ => return None,
        };
        let is_rejected =
            |field: &OptionalField| field.is_mentioned_in(&error_text) && field.is_present_in(request, body);
        candidates.iter().copied().filter(|field| !omitted.contains(field)).find(is_rejected)
    }

    fn is_mentioned_in(self, error_text: &str) -> bool {
        let contains_any = |fragments: &[&str]| fragments.iter().any(|fragment| error_text.contains(fragment));
        let has_word =
            |word: &str| error_text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|w| w == word);
        match self {
            OptionalField::NonAlternatingRoles => contains_any(super::error_patterns::ROLES_NOT_ALTERNATING),
            OptionalField::UnsignedThinking => has_word("signature"),
            OptionalField::InterleavedThinking => {
                contains_any(&["anthropic-beta", "anthropic_beta", "beta flag", INTERLEAVED_THINKING])
            }
            OptionalField::TopLevel("reasoning.summary") if contains_any(&["reasoning summar"]) => true,
            OptionalField::Effort("think") if contains_any(&["does not support thinking"]) => true,
            OptionalField::FreeformPatch => {
                has_word("custom")
                    || contains_any(&["custom_tool", "grammar", "apply_patch", "tools[", "tools.", "tool type"])
            }
            OptionalField::EffortUpdates => contains_any(&[
                "configuration_update",
                "output_config",
                "effort",
                "role",
                "beta",
                "empty content",
                "input[",
            ]),
            _ => {
                let name = get_last_segment(self.as_str());
                let is_identifier = || {
                    let patterns = [format!(".{name}"), format!("{name}:"), format!(": {name} ")];
                    let quoted = ['`', '\'', '"'].map(|quote| format!("{quote}{name}{quote}"));
                    patterns.iter().chain(&quoted).any(|pattern| error_text.contains(pattern))
                };
                has_word(name)
                    && (!AMBIGUOUS_NAMES.contains(&name) || is_identifier() || contains_any(REJECTION_PATTERNS))
            }
        }
    }

    fn is_present_in(self, request: &ModelRequest, body: &[u8]) -> bool {
        let body_contains = |bytes: &str| memmem::find(body, bytes.as_bytes()).is_some();
        match self {
            OptionalField::NonAlternatingRoles => true,
            OptionalField::FreeformPatch => body_contains("\"type\":\"custom"),
            OptionalField::EffortUpdates => EffortPlan::from_request(request, &[]).first_update_index.is_some(),
            OptionalField::ReplayedReasoning("thinking") => body_contains("\"thinking\":["),
            OptionalField::Effort("thinking") => body_contains("\"thinking\":{"),
            OptionalField::UnsignedThinking => body_contains("\"signature\":\"\""),
            OptionalField::InterleavedThinking => body_contains("\"budget_tokens\":"),
            // The Messages protocol requires `max_tokens`.
            OptionalField::TopLevel("max_tokens") if request.model.endpoint.protocol == Protocol::Messages => false,
            _ => body_contains(&format!("\"{}\":", get_last_segment(self.as_str()))),
        }
    }

    /// Removes this field from the request `parameters`. Fields in the history are omitted during history encoding.
    pub fn remove_from_parameters(self, parameters: &mut Value) {
        match self {
            OptionalField::TopLevel(path) | OptionalField::Effort(path) => match path.split_once('.') {
                Some((outer, inner)) => {
                    if let Some(fields) = parameters.get_mut(outer) {
                        remove_field(fields, inner);
                        if fields.as_object().is_some_and(|rest| rest.is_empty()) {
                            remove_field(parameters, outer);
                        }
                    }
                }
                None => remove_field(parameters, path),
            },
            OptionalField::PerTool(name) => remove_field_from_items(parameters, "tools", name),
            OptionalField::CacheMarkers => remove_field_from_items(parameters, "system", self.as_str()),
            _ => {}
        }
    }
}

fn get_last_segment(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

fn remove_field(object: &mut Value, name: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.shift_remove(name);
    }
}

fn remove_field_from_items(parameters: &mut Value, list: &str, name: &str) {
    for item in parameters.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
        remove_field(item, name);
    }
}
