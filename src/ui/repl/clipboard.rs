//! `/copy` and Ctrl-V.

use std::path::PathBuf;

use base64::Engine;
use tempfile::TempDir;

use super::input::Key;
use super::screen;
use super::state::ReplState;
use crate::context::{Error, Result, text};
use crate::os::clipboard;
use crate::tool::image;

/// Clipboard access through a system program, with OSC 52 as the fallback.
#[derive(Default)]
pub struct Clipboard {
    /// The temporary directory that stores pasted images until the REPL exits. A sent message embeds a copy of the
    /// image.
    directory: Option<TempDir>,
    image_count: usize,
}

impl Clipboard {
    /// Copies `content` and returns a status message. Appends the OSC 52 sequence to `output` if there is no clipboard
    /// program.
    pub fn copy_text(&self, content: &str, terminal_is_capable: bool, output: &mut String) -> Result<String> {
        // Escape control characters, since the text may be pasted into a terminal.
        let content = text::inert(content);
        let line_count = text::format_count(content.lines().count(), "line");
        if let Some(program) = clipboard::write_text(&content) {
            return Ok(format!("Copied the last answer ({line_count}) with {program}."));
        }
        if !terminal_is_capable {
            let advice = "or a program such as wl-copy or xclip; /export saves the session as a file";
            return Err(Error::usage(format!("copying needs a terminal that understands escape sequences, {advice}")));
        }
        let encoded = base64::engine::general_purpose::STANDARD.encode(content.as_bytes());
        output.extend(["\x1b]52;c;", &encoded, "\x1b\\"]);
        Ok(format!(
            "Asked the terminal to copy the last answer ({line_count}). Not every terminal does, and none says so."
        ))
    }

    /// Attaches the clipboard image to the draft, or pastes the clipboard text if there is no image.
    pub fn paste_into_draft(&mut self, state: &mut ReplState) {
        if let Some(bytes) = clipboard::read_image().filter(|bytes| image::detect_media_type(bytes).is_some()) {
            match self.save_image(&bytes) {
                Ok(path) => state.composer.attach_image(&path),
                Err(error) => state.hint = Some(format!("cannot save the pasted image: {error}")),
            }
        } else if let Some(pasted) = clipboard::read_text() {
            let width = screen::compute_draft_width(state);
            state.composer.apply_key(Key::Paste(pasted), width);
        } else if clipboard::can_read_image() {
            state.hint = Some("the clipboard has no image or text".into());
        } else {
            state.hint = Some("no wl-paste or xclip can reach a clipboard here; attach the image with @".into());
        }
    }

    fn save_image(&mut self, bytes: &[u8]) -> std::io::Result<PathBuf> {
        let directory = match &mut self.directory {
            Some(directory) => directory,
            none => none.insert(
                tempfile::Builder::new().prefix("pasted-").permissions(create_private_permissions()).tempdir()?,
            ),
        };
        self.image_count += 1;
        let path = directory.path().join(format!("screenshot-{}.png", self.image_count));
        std::fs::write(&path, bytes)?;
        Ok(path)
    }
}

fn create_private_permissions() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
