//! Loads a PDF as an attachment if the model supports PDF input, otherwise as text extracted by `pdftotext`.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;

use super::Context;
use crate::context::{Document, Error, Result};
use crate::os::{ExitStatus, file};
use crate::permission::SandboxSupport;
use crate::sandbox::SandboxKind;
use crate::shell;

pub const MAX_FILE_BYTES: u64 = 256 << 20;
/// The maximum page count of an attached PDF. An attached page uses several times as many tokens as its text, and is
/// resent in every later request.
const MAX_ATTACHED_PAGES: u32 = 20;
/// The providers' page limit, used when `pdftotext` is not installed.
const MAX_PROVIDER_PAGES: u32 = 100;
const MAX_ATTACHED_BYTES: usize = 10 << 20;
const MAX_TEXT_BYTES: usize = 64 << 20;
const EXTRACTION_TIMEOUT: Duration = Duration::from_secs(120);
const PROGRAM: &str = "pdftotext";

/// The form in which a PDF is sent to the model.
pub enum PdfContent {
    Attachment(Document),
    Text(String),
}

/// The page range and output format of a PDF that the caller requests.
#[derive(Clone, Copy, PartialEq)]
pub enum PdfSelection {
    Whole,
    /// Extracted text only, because the caller is paginating the text.
    Text,
    /// An inclusive range of page numbers.
    Pages(u32, u32),
}

pub fn is_pdf(header: &[u8]) -> bool {
    header.starts_with(b"%PDF-")
}

/// Parses a page number or range, such as `3` or `1-5`.
pub fn parse_page_selection(pages: &str) -> Result<PdfSelection> {
    let (first, last) = pages.split_once('-').unwrap_or((pages, pages));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(PdfSelection::Pages(first, last)),
        _ => Err(Error::failure("`pages` must be a page or a range of them, such as 3 or 1-5.")),
    }
}

pub fn load_pdf(bytes: &[u8], name: &str, selection: PdfSelection, context: &Context) -> Result<PdfContent> {
    let is_installed = is_pdftotext_installed();
    let max_pages = if is_installed { MAX_ATTACHED_PAGES } else { MAX_PROVIDER_PAGES };
    if (selection == PdfSelection::Whole || !is_installed)
        && let Some(document) = build_attachment(bytes, name, max_pages, context)
    {
        return Ok(PdfContent::Attachment(document));
    }
    extract_text(bytes, name, selection, context).map(PdfContent::Text)
}

/// Returns the text that `read` extracts from `path`, or `None` if the file is not a PDF.
pub fn extract_text_if_pdf(path: &Path, context: &Context) -> Result<Option<String>> {
    let mut header = [0; 8];
    let has_header = file::open_regular_file(path).and_then(|(mut opened, _)| opened.read_exact(&mut header)).is_ok();
    if !has_header || !is_pdf(&header) {
        return Ok(None);
    }
    let bytes = file::read_bytes(path, MAX_FILE_BYTES)?.unwrap_or_default();
    extract_text(&bytes, &context.tool_env.workspace.format_display_path(path), PdfSelection::Text, context).map(Some)
}

fn is_pdftotext_installed() -> bool {
    shell::list_path_directories().iter().any(|directory| directory.join(PROGRAM).is_file())
}

fn extract_text(bytes: &[u8], name: &str, selection: PdfSelection, context: &Context) -> Result<String> {
    if !is_pdftotext_installed() {
        let package = if cfg!(target_os = "macos") { "brew install poppler" } else { "the package poppler-utils" };
        return Err(Error::failure(format!("{name} is a PDF. To read its text, install {PROGRAM} ({package}).")));
    }
    let (first, last) = if let PdfSelection::Pages(first, last) = selection { (first, last) } else { (1, 0) };
    // `pdftotext` parses untrusted input, so use the read-only sandbox where available.
    let shell = &context.tool_env.shell;
    let sandbox =
        if shell.check_enforceable(SandboxKind::ReadOnly).is_ok() { Some(SandboxKind::ReadOnly) } else { None };
    let line = format!("exec {PROGRAM} -q -layout -enc UTF-8 -f {first} -l {last} - -");
    let command = shell.build_command(&line, sandbox, context.tool_env.workspace.cwd.clone())?.command;
    let mut output = Vec::new();
    let mut append = |chunk: &[u8]| output.extend_from_slice(&chunk[..chunk.len().min(MAX_TEXT_BYTES - output.len())]);
    let exit_status =
        shell::spawn_process(command, bytes)?.wait_for_exit(Instant::now() + EXTRACTION_TIMEOUT, &mut append)?;
    let text = String::from_utf8_lossy(&output);
    if exit_status != ExitStatus::Exited(0) {
        let cause = if first > 1 { "it may have fewer pages" } else { "it may be damaged, or need a password" };
        return Err(Error::failure(format!("{PROGRAM} cannot read {name} ({exit_status}): {cause}.")));
    }
    if text.trim().is_empty() {
        let advice = "Make images of its pages with `pdftoppm -png`, and read those";
        return Err(Error::failure(format!("{name} has no text in it; it may be a scan. {advice}.")));
    }
    Ok(format_pages(&text, first))
}

fn build_attachment(bytes: &[u8], name: &str, max_pages: u32, context: &Context) -> Option<Document> {
    let model = context.model.filter(|model| model.pdfs)?;
    if bytes.len() > MAX_ATTACHED_BYTES || memmem::find(bytes, b"/Encrypt").is_some() {
        return None;
    }
    let document = Document { name: name.into(), data: STANDARD.encode(bytes), pages: count_pages(bytes) };
    let fits =
        (1..=max_pages).contains(&document.pages) && document.estimate_tokens() <= model.get_context_window() / 3;
    if fits { Some(document) } else { None }
}

/// Counts page objects, including those in compressed object streams. Incremental revisions can inflate the count.
fn count_pages(bytes: &[u8]) -> u32 {
    let mut page_count = count_page_objects(bytes);
    let mut decompressed = Vec::new();
    for offset in memmem::find_iter(bytes, b"/ObjStm") {
        let header = &bytes[offset..bytes.len().min(offset + 1000)];
        let Some(keyword) = memmem::find(header, b"stream") else { continue };
        let compressed = bytes[offset + keyword + "stream".len()..].trim_ascii_start();
        let remaining_bytes = (MAX_TEXT_BYTES - decompressed.len()) as u64;
        let _ = flate2::bufread::ZlibDecoder::new(compressed).take(remaining_bytes).read_to_end(&mut decompressed);
    }
    page_count += count_page_objects(&decompressed);
    page_count as u32
}

fn count_page_objects(bytes: &[u8]) -> usize {
    let is_page = |offset: &usize| {
        let value = bytes[offset + "/Type".len()..].trim_ascii_start().strip_prefix(b"/Page");
        value.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
    };
    memmem::find_iter(bytes, b"/Type").filter(is_page).count()
}

/// Adds page headers numbered from `first`, and collapses runs of blank lines and spaces to save tokens.
fn format_pages(text: &str, first: u32) -> String {
    const MAX_COLUMN_GAP: &str = "        ";
    let mut numbered = String::with_capacity(text.len());
    for (page, number) in text.trim_end().split('\u{c}').zip(u64::from(first)..) {
        numbered += &format!("[page {number}]\n");
        for line in page.lines().map(str::trim_end) {
            if line.is_empty() && numbered.ends_with("\n\n") {
                continue;
            }
            let words = line.trim_start();
            numbered += &line[..line.len() - words.len()];
            let columns = words.split(MAX_COLUMN_GAP).map(str::trim_start).filter(|column| !column.is_empty());
            numbered += &columns.collect::<Vec<_>>().join(MAX_COLUMN_GAP);
            numbered.push('\n');
        }
    }
    numbered
}
