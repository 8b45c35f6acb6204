//! Converts user input to a stored message, expanding `/NAME` to a prompt or skill and `@path` to an attachment.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::authorization::{self, PendingCall};
use super::{Session, SlashDefinition, answer, calls};
use crate::context::{Document, Error, ErrorKind, Event, Image, Message, NullOutput, Output, Result, ToolCall, text};
use crate::extension::library::RenderedTemplate;
use crate::os::file;
use crate::tool::pdf::{self, PdfContent, PdfSelection};
use crate::tool::{Context, LsTool, Need, ReadTool, Tool, ToolEnv, writer};

const MAX_ATTACHMENT_BYTES: u64 = 4 << 20;
/// The maximum total size, in bytes, of one message's attachments. The value exceeds every model's context window.
const MAX_TOTAL_ATTACHMENT_BYTES: usize = 16 << 20;
const TASK_COMPLETION_PROMPT: &str = "A task that you started has ended, and the user has said nothing new. If the result \
                             matters, read it and go on with the work. Otherwise say in one line how it ended.";
const MAX_MENTIONS: usize = 200;
const MAX_REPORTED_UNMATCHED: usize = 3;

/// The input that starts a turn.
#[derive(Clone, Debug, Default)]
pub struct TurnInput {
    pub text: String,
    /// Text sent to the model verbatim after `text`, without expansion.
    pub attached: String,
    pub images: Vec<Image>,
    /// PDFs, for a model that accepts them.
    pub documents: Vec<Document>,
    /// Whether the turn has no user message and only notifies the model that a background task has exited.
    pub is_task_notification: bool,
}

impl TurnInput {
    /// Creates the input for a turn that a front end starts after a background task exits.
    pub fn for_task_notification() -> TurnInput {
        TurnInput { is_task_notification: true, ..TurnInput::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.trim().is_empty() && self.attached.is_empty() && self.images.is_empty()
    }
}

impl From<String> for TurnInput {
    fn from(text: String) -> TurnInput {
        TurnInput { text, ..TurnInput::default() }
    }
}

impl From<&str> for TurnInput {
    fn from(text: &str) -> TurnInput {
        text.to_owned().into()
    }
}

impl Session {
    /// Converts the PDF `bytes` to the form that the session's model accepts, for use in a `TurnInput`.
    pub(crate) fn load_pdf(&self, bytes: &[u8], name: &str) -> Result<PdfContent> {
        let journal = self.get_journal();
        pdf::load_pdf(bytes, name, PdfSelection::Whole, &self.build_tool_context("attachment", &journal, &NullOutput))
    }
}

/// Expands `input` and appends it as the message that starts a turn.
pub(super) fn append_turn_input(session: &mut Session, input: TurnInput, output: &dyn Output) -> Result<()> {
    if input.is_task_notification {
        return session.history.append_message(Message::note(TASK_COMPLETION_PROMPT));
    }
    expand_and_append_input(session, input, false, output)
}

/// Expands `text` and appends the message to the running turn. Attachment errors are reported instead of returned,
/// because `text` is no longer in the input editor.
pub(super) fn append_queued_input(session: &mut Session, text: String, output: &dyn Output) -> Result<()> {
    expand_and_append_input(session, text.into(), true, output)
}

fn expand_and_append_input(
    session: &mut Session,
    input: TurnInput,
    is_queued: bool,
    output: &dyn Output,
) -> Result<()> {
    if input.is_empty() {
        return Err(Error::usage("the message is empty; say what you want done"));
    }
    let secrets = session.tool_env.secrets.clone();
    secrets.reset_scan_throttle();
    let mut message =
        Message { queued: is_queued, images: input.images, documents: input.documents, ..Message::user(&input.text) };
    let journal = session.get_journal();
    let context = session.build_tool_context("attachment", &journal, output);
    let expansion = match expand_slash_name(session, &mut message, &context) {
        Err(error) if is_queued => {
            output.emit(Event::new_status(error.message));
            SlashExpansion::default()
        }
        expansion => expansion?,
    };
    let mentions = parse_mentions(&message.to_model_text(), &session.tool_env);
    // Report only mentions in `input.text`: an `@` in a saved prompt may not be a file mention.
    let is_in_input = |word: &&String| input.text.contains(&format!("@{word}"));
    let unmatched: Vec<_> = mentions.unmatched.iter().filter(is_in_input).take(MAX_REPORTED_UNMATCHED).collect();
    if !unmatched.is_empty() {
        let names: Vec<_> = unmatched.iter().map(|word| format!("@{}", text::truncate_line(word, 80))).collect();
        output.emit(Event::new_status(format!("nothing was attached for {}: there is no such file", names.join(", "))));
    }
    for path in mentions.paths {
        match attach_path(session, &path, &mut message, &context) {
            Err(error) if is_queued => output.emit(Event::new_status(error.message)),
            attached => attached?,
        }
    }
    if !input.attached.is_empty() {
        message.attach_text(&input.attached);
    }
    if let Some(schema) = &session.setup.options.schema
        && !is_queued
    {
        message.attach_text(&answer::format_schema_instruction(schema));
    }
    // Piped or pasted text may contain a value of any secret file.
    if !input.attached.is_empty() || input.text.trim().contains('\n') {
        secrets.request_scan();
    }
    secrets.scan_workspace_if_requested();
    secrets.redact_text(&mut message.content);
    if message.content != input.text {
        output.emit(Event::new_status("a credential in your message is hidden from the model; put it in .env instead"));
    }
    session.history.append_message(message)?;
    if let Some(skill) = expansion.skill {
        session.history.append_message(skill)?;
    }
    calls::run_embedded_commands(session, &expansion.commands, output)
}

/// The entries to append after a message that starts with `/NAME`.
#[derive(Default)]
struct SlashExpansion {
    skill: Option<Message>,
    commands: Vec<String>,
}

/// Expands a leading `/NAME` in `message`: attaches a saved prompt, or returns a skill as a separate note.
fn expand_slash_name(session: &Session, message: &mut Message, context: &Context) -> Result<SlashExpansion> {
    let Some(line) = message.content.strip_prefix('/') else { return Ok(SlashExpansion::default()) };
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    for problem in &session.tool_env.get_prompts().warnings {
        session.notices.emit_notice_once(problem.clone(), context.output);
    }
    let Some(resolved) = SlashDefinition::find_by_name(name, &session.tool_env) else {
        return Ok(SlashExpansion::default());
    };
    let (SlashDefinition::Prompt(definition) | SlashDefinition::Skill(definition)) = resolved;
    let RenderedTemplate { text, commands, .. } = definition.render_body(
        arguments.trim(),
        &session.tool_env.workspace.root,
        context.get_context_window() as u64,
    )?;
    if matches!(resolved, SlashDefinition::Skill(_)) {
        let skill = Message { pinned: true, ..Message::note(text) };
        return Ok(SlashExpansion { skill: Some(skill), commands });
    }
    message.attach_text(text.trim_end());
    Ok(SlashExpansion { skill: None, commands })
}

/// The `@path` mentions in a message.
#[derive(Default)]
struct Mentions {
    /// Mentioned paths that exist.
    paths: Vec<String>,
    unmatched: Vec<String>,
}

/// Parses the mentions in `text`. A path with spaces is quoted or backslash-escaped.
fn parse_mentions(text: &str, tool_env: &ToolEnv) -> Mentions {
    let is_word_start =
        |offset: &usize| text[..*offset].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '(');
    let mut mentions = Mentions::default();
    // Deduplicate by device and inode, because different paths and links can name the same file.
    let mut seen_inodes = HashSet::new();
    for offset in text.match_indices('@').map(|(offset, _)| offset).filter(is_word_start).take(MAX_MENTIONS) {
        let word = parse_mention_path(&text[offset + 1..]);
        let candidates = [word.as_str(), word.trim_end_matches(['.', ',', ';', ':', '!', '?', ')'])];
        let path_exists = |path: &&str| !path.is_empty() && ReadTool::locate_file(path, tool_env).exists();
        if let Some(path) = candidates.into_iter().find(path_exists) {
            if ReadTool::locate_file(path, tool_env)
                .metadata()
                .is_ok_and(|file| seen_inodes.insert((file.dev(), file.ino())))
            {
                mentions.paths.push(path.into());
            }
        } else if candidates[1].contains(char::is_alphanumeric)
            && !mentions.unmatched.iter().any(|unmatched| unmatched == candidates[1])
        {
            mentions.unmatched.push(candidates[1].into());
        }
    }
    mentions
}

fn parse_mention_path(rest: &str) -> String {
    // A path cannot contain NUL, so NUL is a safe placeholder for an escaped space.
    let rest = rest[..rest.floor_char_boundary(4096)].replace("\\ ", "\0");
    let word = match rest.strip_prefix('"').and_then(|quoted| quoted.split_once('"')) {
        Some((quoted, _)) => quoted,
        None => rest.split(char::is_whitespace).next().unwrap_or_default(),
    };
    word.replace('\0', " ")
}

fn sum_attachment_bytes(message: &Message) -> usize {
    let images: usize = message.images.iter().map(|image| image.data.len()).sum();
    let documents: usize = message.documents.iter().map(|document| document.data.len()).sum();
    message.attached.len() + images + documents
}

fn attach_path(session: &Session, mention: &str, message: &mut Message, context: &Context) -> Result<()> {
    let absolute_path = ReadTool::locate_file(mention, &session.tool_env);
    let is_directory = absolute_path.is_dir();
    let (name, need) = if is_directory {
        ("ls", Need::List(absolute_path.clone()))
    } else {
        ("read", Need::Read(absolute_path.clone()))
    };
    let arguments = json!({"path": mention});
    let call = ToolCall { id: context.call_id.into(), name: name.into(), arguments: arguments.to_string() };
    // Piped input can also contain mentions, so authorize each mention with the same permission checks as a read by the
    // model.
    let pending = PendingCall { call: &call, tool: None, arguments: &arguments, needs: &[need] };
    match authorization::authorize_call(&pending, &session.hooks, context) {
        Err(error) if error.kind == ErrorKind::Refused => {
            context.output.emit(Event::new_status(format!("{mention} was not attached. {error}")));
            return Ok(());
        }
        result => result?,
    }
    let path = file::resolve_path(&absolute_path);
    let add_mention_hint =
        |error: Error| Error::usage(format!("{error}\nLeave out the @ to mention {mention} without attaching it."));
    if sum_attachment_bytes(message) > MAX_TOTAL_ATTACHMENT_BYTES {
        let cause =
            format!("the attachments of one message exceed the limit of {} MiB", MAX_TOTAL_ATTACHMENT_BYTES >> 20);
        return Err(add_mention_hint(Error::from_file_operation("attach", &path, cause)));
    }
    let content = if is_directory {
        LsTool.run(&arguments, context).map_err(add_mention_hint)?.content
    } else if ReadTool::needs_conversion(&path) {
        let outcome = ReadTool.run(&arguments, context).map_err(add_mention_hint)?;
        let kind = if outcome.documents.is_empty() { "an image" } else { "a PDF" };
        // Only a notebook has both text and images.
        let is_text = !outcome.read_files.is_empty() || (outcome.images.is_empty() && outcome.documents.is_empty());
        message.read_files.extend(outcome.read_files);
        message.images.extend(outcome.images);
        message.documents.extend(outcome.documents);
        if !is_text {
            context.output.emit(Event::new_status(format!("attached {mention} ({kind})")));
            return Ok(());
        }
        outcome.content
    } else {
        let fingerprint = writer::read_file_fingerprint(&path);
        let bytes = file::read_bytes(&path, MAX_ATTACHMENT_BYTES).map_err(add_mention_hint)?.unwrap_or_default();
        let (content, _) = text::decode_bytes(&bytes);
        if content.contains('\0') {
            return Err(add_mention_hint(Error::from_file_operation("attach", &path, "it is a binary file")));
        }
        message.read_files.extend(fingerprint);
        content
    };
    let size = text::format_count(content.lines().count(), if is_directory { "name" } else { "line" });
    context.output.emit(Event::new_status(format!("attached {mention} ({size})")));
    message.attach_text(&format!("<file path=\"{mention}\">\n{}\n</file>", content.trim_end_matches('\n')));
    Ok(())
}
