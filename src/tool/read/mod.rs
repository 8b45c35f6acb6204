//! `read`: returns a page of a file with line numbers, or an image, a PDF or a notebook.

mod page;
mod similar_paths;

use std::fs::Metadata;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use page::{MAX_LINES, PageSpec, TextPage, read_page};
use serde::Deserialize;
use serde_json::Value;

use super::notebook::{self, Notebook};
use super::pdf::{self, PdfContent, PdfSelection};
use super::{Context, Need, Outcome, Tool, ToolEnv, document, image, parse, spec, writer};
use crate::context::{Error, FileFingerprint, Result, ToolKind, ToolSpec, text};
use crate::os::file;

/// Maximum number of images in one page of a notebook.
const MAX_IMAGES: usize = 8;

/// The `read` tool.
pub struct ReadTool;

#[derive(Deserialize)]
struct Arguments<'a> {
    path: &'a str,
    offset: Option<usize>,
    limit: Option<usize>,
    pages: Option<&'a str>,
}

/// The file and line range of one `read` call.
struct ReadRequest<'a> {
    path_argument: &'a str,
    path: PathBuf,
    metadata: Metadata,
    page_spec: PageSpec,
    context: &'a Context<'a>,
}

impl ReadTool {
    /// Resolves `path_argument` with `ToolEnv::locate`, and lets an ASCII space match other Unicode spaces, such as the
    /// U+202F before "PM" in macOS screenshot names.
    pub fn locate_file(path_argument: &str, tool_env: &ToolEnv) -> PathBuf {
        let path = tool_env.locate(path_argument);
        if !path_argument.contains(char::is_whitespace) || path.symlink_metadata().is_ok() {
            return path;
        }
        similar_paths::find_whitespace_variant(&path).unwrap_or(path)
    }

    /// Returns whether `path` is an image, PDF or notebook, which `read` converts instead of returning its raw text.
    pub fn needs_conversion(path: &Path) -> bool {
        let Ok((file_handle, _)) = file::open_regular_file(path) else { return false };
        let mut reader = BufReader::with_capacity(16, file_handle);
        let header = reader.fill_buf().unwrap_or_default();
        pdf::is_pdf(header) || image::detect_media_type(header).is_some() || notebook::is_notebook(path)
    }
}

impl Tool for ReadTool {
    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Read a text file, image, PDF or notebook. Gives up to {MAX_LINES} lines, each after its number and a tab."
        );
        let parameters =
            [("path", "string", ""), ("offset?", "integer", "First line"), ("limit?", "integer", "Most lines")];
        spec("read", description, &parameters)
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Read
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        Ok(vec![Need::Read(ReadTool::locate_file(parse::<Arguments>(arguments)?.path, context.tool_env))])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let Arguments { path: path_argument, offset, limit, pages } = parse(arguments)?;
        let path = file::resolve_path(&ReadTool::locate_file(path_argument, context.tool_env));
        let read_error =
            |cause: &dyn std::fmt::Display| Error::from_file_operation("read", Path::new(path_argument), cause);
        let (file_handle, metadata) = file::open_regular_file(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                read_error(&format!("there is no such file.{}", similar_paths::suggest_file_name(&path)))
            }
            _ => read_error(&error),
        })?;
        let page_spec = PageSpec {
            first_line: offset.unwrap_or(1).max(1),
            max_lines: limit.filter(|limit| *limit > 0).unwrap_or(MAX_LINES).min(MAX_LINES),
            max_bytes: context.get_output_limit(),
        };
        let request = ReadRequest { path_argument, path, metadata, page_spec, context };
        let mut reader = BufReader::with_capacity(128 << 10, file_handle);
        let header = reader.fill_buf().map_err(|error| read_error(&error))?;
        if pdf::is_pdf(header) {
            let default_selection = if page_spec.first_line > 1 { PdfSelection::Text } else { PdfSelection::Whole };
            request.read_pdf(pages.map_or(Ok(default_selection), pdf::parse_page_selection)?)
        } else if pages.is_some() {
            Err(read_error(&"`pages` is for PDFs. Use offset and limit."))
        } else if image::detect_media_type(header).is_some() {
            request.read_image()
        } else if notebook::is_notebook(&request.path) {
            request.read_notebook()
        } else {
            request.read_text(&mut reader)
        }
    }
}

impl ReadRequest<'_> {
    fn read_text(&self, reader: &mut dyn BufRead) -> Result<Outcome> {
        let header = reader.fill_buf()?;
        let is_utf16 =
            matches!(header, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) && !header.starts_with(&[0xff, 0xfe, 0, 0]);
        if is_utf16 {
            // Do not record the file as read, because `write` would overwrite the file in a different encoding.
            let page = read_page(&mut BufReader::new(DecodeReaderBytes::new(reader)), self.page_spec)?;
            return Ok(format!("{}\n[The file is UTF-16. To edit it, convert it with iconv.]", page.text).into());
        }
        document::require_text(header.strip_prefix(&[0xff, 0xfe]).unwrap_or(header), self.path_argument)?;
        if header.starts_with("\u{feff}".as_bytes()) {
            reader.consume(3);
        }
        Ok(self.to_tracked_outcome(read_page(reader, self.page_spec)?))
    }

    /// Converts `page` to an `Outcome` that records which lines the model has read.
    fn to_tracked_outcome(&self, page: TextPage) -> Outcome {
        let is_fully_read = self.page_spec.first_line == 1 && page.first_unread_line.is_none();
        let read_record = FileFingerprint {
            path: self.path.to_string_lossy().into(),
            fingerprint: file::compute_fingerprint(&self.metadata),
            lines: if is_fully_read { None } else { Some((self.page_spec.first_line, page.first_unread_line)) },
        };
        Outcome { read_files: vec![read_record], ..page.text.into() }
    }

    fn read_bytes(&self, limit: u64) -> Result<Vec<u8>> {
        Ok(file::read_bytes(&self.path, limit)?.unwrap_or_default())
    }

    fn read_image(&self) -> Result<Outcome> {
        let prepared = image::prepare_image(&self.read_bytes(image::MAX_FILE_BYTES)?, self.context.model)
            .map_err(|reason| Error::from_file_operation("show", Path::new(self.path_argument), reason))?;
        Ok(Outcome {
            images: vec![prepared.image],
            ..format!("The image {}{}.", self.path_argument, prepared.scaling_note).into()
        })
    }

    fn read_pdf(&self, selection: PdfSelection) -> Result<Outcome> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        match pdf::load_pdf(&self.read_bytes(pdf::MAX_FILE_BYTES)?, &name, selection, self.context)? {
            PdfContent::Text(text) => Ok(read_page(&mut text.as_bytes(), self.page_spec)?.text.into()),
            PdfContent::Attachment(document) => {
                let content = format!(
                    "The PDF {}, of {}.",
                    self.path_argument,
                    text::format_count(document.pages as usize, "page")
                );
                Ok(Outcome { documents: vec![document], ..content.into() })
            }
        }
    }

    fn read_notebook(&self) -> Result<Outcome> {
        let bytes = self.read_bytes(writer::MAX_FILE_BYTES)?;
        let notebook = match Notebook::parse(&bytes) {
            Ok(notebook) => notebook,
            Err(reason) => {
                let mut outcome = self.read_text(&mut bytes.as_slice())?;
                outcome.content += &format!("\n[Shown as plain text, since {reason}.]");
                return Ok(outcome);
            }
        };
        let first = self.page_spec.first_line;
        let images = notebook.images.iter().zip(1..).filter(|(image, _)| image.line >= first);
        let lines_within_image_limit =
            images.clone().nth(MAX_IMAGES).map_or(usize::MAX, |(image, _)| image.line - first);
        let page_spec =
            PageSpec { max_lines: self.page_spec.max_lines.min(lines_within_image_limit), ..self.page_spec };
        let page = read_page(&mut notebook.text.as_bytes(), page_spec)?;
        let next_line = page.next_line;
        let mut outcome = self.to_tracked_outcome(page);
        for (image, number) in images.take_while(|(image, _)| image.line < next_line) {
            match image::prepare_base64_image(&image.base64, self.context.model) {
                Ok(image) => outcome.images.push(image),
                Err(reason) => outcome.content += &format!("\n[Image {number} is left out: {reason}.]"),
            }
        }
        Ok(outcome)
    }
}
