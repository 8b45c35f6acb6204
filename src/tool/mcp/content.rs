//! Converts server responses to text and images for the model.

use serde::Deserialize;
use serde_json::Value;

use crate::context::{Image, text};
use crate::mcp::messages::{EmbeddedResource, McpContentBlock, RemoteTool, ToolResult};
use crate::model::Model;
use crate::shell::capture::OutputCapture;
use crate::tool::{Outcome, image};

const MAX_IMAGES: usize = 8;

/// Formats the `tools` that match `query` (all tools if `query` is empty) at the highest detail level that fits in
/// `max_bytes`.
pub fn format_tool_list(tools: &[RemoteTool], instructions: &str, query: &str, max_bytes: usize) -> String {
    let words: Vec<_> = query.split([' ', ',']).filter(|word| !word.is_empty()).map(str::to_lowercase).collect();
    let matches = filter_tools(tools, &words);
    let total = text::format_count(tools.len(), "tool");
    let header = if words.is_empty() {
        format!("{}\n\n{total}.", text::truncate_middle(instructions, max_bytes / 4)).trim_start().to_owned()
    } else {
        format!("{} of {total}.", matches.len())
    };
    let with_schemas: String = matches.iter().map(|tool| format_tool_with_schema(tool)).collect();
    if header.len() + with_schemas.len() <= max_bytes || matches.len() == 1 {
        return header + &with_schemas;
    }
    let header = format!(
        r#"{header} For their schemas, call again without `tool`, with arguments {{"find": "NAMES OR WORDS"}}."#
    );
    let with_descriptions: String = matches
        .iter()
        .map(|tool| format!("\n{}: {}", tool.name, text::truncate_line(&tool.description, 100)))
        .collect();
    if header.len() + with_descriptions.len() <= max_bytes {
        return header + &with_descriptions;
    }
    let names: String = matches.iter().map(|tool| format!("\n{}", tool.name)).collect();
    header + &names
}

/// Returns the `tools` whose name equals an item of `words`, or else the tools whose name or description contains an
/// item of `words`.
fn filter_tools<'a>(tools: &'a [RemoteTool], words: &[String]) -> Vec<&'a RemoteTool> {
    let exact_matches: Vec<_> = tools.iter().filter(|tool| words.contains(&tool.name.to_lowercase())).collect();
    if !exact_matches.is_empty() {
        return exact_matches;
    }
    let contains_any_word = |tool: &&RemoteTool| {
        let searchable_text = format!("{} {}", tool.name, tool.description).to_lowercase();
        words.is_empty() || words.iter().any(|word| searchable_text.contains(word))
    };
    tools.iter().filter(contains_any_word).collect()
}

fn format_tool_with_schema(tool: &RemoteTool) -> String {
    let mut schema = tool.input_schema.clone();
    schema.shift_remove("$schema");
    format!("\n\n{}: {}\n{}", tool.name, tool.description.trim(), Value::from(schema))
}

pub fn to_outcome(result: &ToolResult, model: Option<&Model>, mut capture: OutputCapture) -> Outcome {
    let mut collector = ImageCollector { model, images: Vec::new() };
    let mut parts: Vec<_> = result.content.iter().map(|block| format_block(block, &mut collector)).collect();
    if !result.structured_content.is_null() && !is_duplicated_in_blocks(&result.structured_content, &result.content) {
        parts.push(result.structured_content.to_string());
    }
    if result.content.iter().any(|block| matches!(block, McpContentBlock::ResourceLink { .. })) {
        parts.push(format!(r#"To open a link, call the tool `{}` with {{"uri": URI}}."#, super::READ_RESOURCE));
    }
    capture.push(parts.join("\n").as_bytes());
    Outcome { is_error: result.is_error, images: collector.images, ..capture.finish_capture().into() }
}

/// Returns whether `blocks` contain all of `structured`. The MCP specification recommends this duplication, but many
/// servers send only a summary.
fn is_duplicated_in_blocks(structured: &Value, blocks: &[McpContentBlock]) -> bool {
    let is_in_a_block = |value: &Value| blocks.iter().any(|block| is_block_equivalent(block, value));
    if is_in_a_block(structured) {
        return true;
    }
    // Structured content must be an object, so SDKs wrap other values in an object, and emit one block per list item.
    let mut fields = structured.as_object().into_iter().flatten();
    let (Some((name, wrapped)), None) = (fields.next(), fields.next()) else { return false };
    match wrapped {
        _ if name != "result" && name != "content" => false,
        _ if is_in_a_block(wrapped) => true,
        Value::Array(items) if !items.is_empty() && items.len() == blocks.len() => {
            blocks.iter().zip(items).all(|(block, item)| is_block_equivalent(block, item))
        }
        _ => false,
    }
}

fn is_block_equivalent(block: &McpContentBlock, value: &Value) -> bool {
    if let McpContentBlock::Text { text } = block
        && (value == text || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value))
    {
        return true;
    }
    McpContentBlock::deserialize(value).is_ok_and(|parsed| parsed == *block)
}

/// Collects the images of one result.
struct ImageCollector<'a> {
    model: Option<&'a Model>,
    images: Vec<Image>,
}

impl ImageCollector<'_> {
    /// Decodes and stores an image, and returns its text placeholder.
    fn add_image(&mut self, base64: &str) -> String {
        if self.images.len() == MAX_IMAGES {
            return format!("[an image, left out: a result shows at most {MAX_IMAGES}]");
        }
        match image::prepare_base64_image(base64, self.model) {
            Ok(decoded) => {
                self.images.push(decoded);
                format!("[image {}]", self.images.len())
            }
            Err(reason) => format!("[an image, left out: {reason}]"),
        }
    }
}

fn format_block(block: &McpContentBlock, collector: &mut ImageCollector) -> String {
    match block {
        McpContentBlock::Text { text } => text.clone(),
        McpContentBlock::Image { data } => collector.add_image(data),
        McpContentBlock::Resource { resource } => format_resource(resource, collector),
        McpContentBlock::ResourceLink { uri, name, description } => {
            let [name, description] = [name, description].map(|text| text.as_deref().unwrap_or_default());
            format!("[link to {name}: {uri}] {description}").trim_end().into()
        }
        McpContentBlock::Audio => "[`audio` content, left out: it cannot be shown]".into(),
        McpContentBlock::Unknown => "[content of an unknown kind, left out]".into(),
    }
}

fn format_resource(
    EmbeddedResource { uri, mime_type, text, blob }: &EmbeddedResource,
    collector: &mut ImageCollector,
) -> String {
    if let Some(text) = text {
        return format!("[{uri}]\n{text}");
    }
    let mime_type = mime_type.as_deref().unwrap_or_default();
    let blob = blob.as_deref().unwrap_or_default();
    if mime_type.starts_with("image/") {
        return format!("[{uri}]\n{}", collector.add_image(blob));
    }
    match image::decode_base64(blob).map(String::from_utf8) {
        Some(Ok(content)) if !content.contains('\0') => format!("[{uri}]\n{content}"),
        _ => format!("[{uri}, left out: it is binary ({mime_type})]"),
    }
}
