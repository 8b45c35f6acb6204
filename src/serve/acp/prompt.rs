//! Converts ACP prompt content blocks to a `TurnInput`.

use super::incoming::{PromptBlock, Resource};
use crate::agent::{Session, TurnInput};
use crate::context::{Error, Image, Result, text};
use crate::tool::image;
use crate::tool::pdf::{self, PdfContent};

pub fn build_turn_input(blocks: Vec<PromptBlock>, session: &Session) -> Result<TurnInput> {
    let mut input = TurnInput::default();
    let mut attached = Vec::new();
    for block in blocks {
        match block {
            PromptBlock::Text { text } => append_text(&mut input, &text),
            // Convert the link to an `@` mention, so that the permission engine applies the same checks as to a mention
            // in the REPL.
            PromptBlock::ResourceLink { uri } => match parse_file_uri(&uri, session) {
                Some(path) => append_text(&mut input, &format!("@{}", path.replace(' ', "\\ "))),
                None => append_text(&mut input, &uri),
            },
            // Use the embedded text instead of the file, since the editor's buffer may have unsaved changes.
            PromptBlock::Resource { resource: Resource::Text { uri, text } } => {
                let name = parse_file_uri(&uri, session).unwrap_or_else(|| uri.clone());
                attached.push(format_file_attachment(&name, &uri, &text));
                append_text(&mut input, &name);
            }
            PromptBlock::Resource { resource: Resource::Blob { uri, blob } } => {
                let name = parse_file_uri(&uri, session).unwrap_or_else(|| uri.clone());
                let text = attach_blob(&name, &blob, &mut input, session)?;
                attached.extend(text.map(|text| format_file_attachment(&name, &uri, &text)));
                append_text(&mut input, &name);
            }
            PromptBlock::Image { data } => input.images.push(decode_image("the pasted image", &data, session)?),
        }
    }
    input.attached = attached.join("\n\n");
    Ok(input)
}

fn format_file_attachment(name: &str, uri: &str, text: &str) -> String {
    format!("<file path=\"{name}\" uri=\"{uri}\">\n{}\n</file>", text.trim_end_matches('\n'))
}

/// Adds the `base64` blob to `input` if it is an image, or a PDF that the model accepts. Otherwise returns its text, or
/// the reason that it has none.
fn attach_blob(name: &str, base64: &str, input: &mut TurnInput, session: &Session) -> Result<Option<String>> {
    let bytes =
        image::decode_base64(base64).ok_or_else(|| Error::usage(format!("cannot attach {name}: it is not base64")))?;
    if pdf::is_pdf(&bytes) {
        return Ok(match session.load_pdf(&bytes, name) {
            Ok(PdfContent::Attachment(document)) => {
                input.documents.push(document);
                None
            }
            Ok(PdfContent::Text(text)) => Some(text),
            Err(error) => Some(format!("[left out: {error}]")),
        });
    }
    let reason = match image::prepare_base64_image(base64, session.model.get_current_model().ok()) {
        Ok(image) => {
            input.images.push(image);
            return Ok(None);
        }
        Err(reason) => reason,
    };
    let text = text::decode_bytes(&bytes).0;
    Ok(Some(if text.contains('\0') { format!("[binary content, left out: {reason}]") } else { text }))
}

/// Appends `text` to `input`, inserting a space if the client sent no whitespace between blocks.
fn append_text(input: &mut TurnInput, text: &str) {
    if input.text.ends_with(|c: char| !c.is_whitespace()) && !text.starts_with(char::is_whitespace) {
        input.text.push(' ');
    }
    input.text.push_str(text);
}

/// Returns the display path for a `file://` `uri`.
fn parse_file_uri(uri: &str, session: &Session) -> Option<String> {
    let path = uri.strip_prefix("file://")?.trim_start_matches("localhost");
    // A selection is marked by a fragment, as in `#L3:9`.
    let path = percent_encoding::percent_decode_str(path.split(['#', '?']).next()?).decode_utf8_lossy();
    Some(session.setup.workspace.format_display_path(path.as_ref().as_ref()))
}

fn decode_image(name: &str, base64: &str, session: &Session) -> Result<Image> {
    let decoded = image::prepare_base64_image(base64, session.model.get_current_model().ok());
    decoded.map_err(|reason| Error::usage(format!("cannot attach {name}: {reason}")))
}
