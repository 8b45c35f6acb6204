//! The `Tool` trait and the built-in tools, one module each.
//!
//! To define a tool, implement [`Tool`]: describe it with [`spec`], read its arguments with [`parse`], declare what a
//! call accesses as [`Need`]s, and return an [`Outcome`]. [`Context`] and [`ToolEnv`] give a call its environment.

pub(crate) mod arguments;
mod ask;
mod bash;
mod custom;
mod document;
mod edit;
mod fetch;
mod foreground;
mod glob;
mod grep;
pub(crate) mod image;
mod ls;
mod mcp;
mod mismatch;
mod notebook;
pub(crate) mod output_budget;
pub(crate) mod patch;
pub(crate) mod pdf;
mod read;
mod read_tracker;
mod skill;
mod task;
mod tool_env;
pub(crate) mod walk;
mod write;
pub(crate) mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

pub use crate::permission::Need;
pub(crate) use foreground::run_user_command;
pub(crate) use ls::LsTool;
pub(crate) use read::ReadTool;
pub(crate) use read_tracker::ReadTracker;
pub use tool_env::ToolEnv;
pub use writer::PendingChange;

use crate::checkpoint::Journal;
use crate::config::Settings;
use crate::config::settings::Effort;
use crate::context::{Diff, Document, Error, FileFingerprint, Image, Output, Result, ToolKind, ToolSpec, Usage};
use crate::model::Model;
use crate::shell::CallScope;
use crate::shell::capture::OutputCapture;

/// Creates every built-in tool except `agent`, which depends on the `agent` module. Register a new tool here.
pub(crate) fn create_builtin_tools(settings: &Settings) -> Vec<Arc<dyn Tool>> {
    vec![
        Arc::new(read::ReadTool),
        Arc::new(write::WriteTool),
        Arc::new(edit::EditTool),
        Arc::new(patch::ApplyPatchTool),
        Arc::new(bash::BashTool(settings.timeouts.command)),
        Arc::new(glob::GlobTool),
        Arc::new(grep::GrepTool),
        Arc::new(ls::LsTool),
        Arc::new(fetch::FetchTool::default()),
        Arc::new(task::TaskTool),
        Arc::new(ask::AskTool),
        Arc::new(skill::SkillTool),
        Arc::new(mcp::McpTool::new(&settings.mcp_servers)),
    ]
}

/// Creates the tools defined in `settings`.
pub(crate) fn create_custom_tools(settings: &Settings) -> Vec<Arc<dyn Tool>> {
    let mut tools: Vec<Arc<dyn Tool>> = Vec::new();
    for (name, tool) in &settings.tools {
        tools.push(Arc::new(custom::ConfiguredTool { name: name.clone(), settings: tool.clone() }));
    }
    tools
}

/// The maximum size of one tool result in bytes, reached with a large context window.
const MAX_RESULT_BYTES: usize = 40_000;
/// The minimum size limit of each tool result in bytes, regardless of the number of calls in a response.
const MIN_RESULT_BYTES: usize = 300;

/// A tool that the model can call. An `Err` from any method becomes the call's result, so the error message should
/// state how to correct the call.
pub trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    fn kind(&self) -> ToolKind {
        ToolKind::Other
    }

    /// Returns false if the tool is unusable in this session, such as `skill` without skills. An unavailable tool is
    /// omitted from requests.
    fn is_available(&self, _tool_env: &ToolEnv) -> bool {
        true
    }

    /// Returns whether the tool requires an interactive user. Such a tool is not offered in scripts or to sub-agents.
    fn requires_user(&self) -> bool {
        false
    }

    /// Returns whether the call only waits for another operation to complete. Loop detection ignores polling calls.
    fn is_polling(&self, _arguments: &Value, _tool_env: &ToolEnv) -> bool {
        false
    }

    /// Returns whether the tool is offered to read-only sub-agents.
    fn is_read_only(&self) -> bool {
        self.kind().is_read_only()
    }

    /// Returns the permissions that the call requires. By default the call is treated as having side effects and
    /// requires approval.
    fn needs(&self, _arguments: &Value, _context: &Context) -> Result<Vec<Need>> {
        Ok(vec![Need::Use { detail: String::new(), read_only: false }])
    }

    /// Returns the file changes that the call would make, for display in the approval prompt.
    fn preview_changes(&self, _arguments: &Value, _context: &Context) -> Result<Vec<PendingChange>> {
        Ok(Vec::new())
    }

    /// Returns whether calls to this tool may run concurrently, each on its own thread.
    fn is_concurrent(&self) -> bool {
        self.is_read_only()
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome>;
}

/// The result of an executed tool call.
#[derive(Debug, Default)]
pub struct Outcome {
    pub content: String,
    pub is_error: bool,
    pub images: Vec<Image>,
    /// PDF attachments; empty unless the model supports `pdfs`.
    pub documents: Vec<Document>,
    pub diffs: Vec<Diff>,
    pub read_files: Vec<FileFingerprint>,
    /// The files that the call wrote.
    pub written_paths: Vec<PathBuf>,
    /// The number of files that a command changed. Set by the agent loop.
    pub changed_file_count: usize,
    /// Whether to preserve `content` verbatim across compaction.
    pub pinned: bool,
    /// A skill's `` !`commands` ``. Each command is authorized as a `bash` call, and its output is appended to the
    /// result.
    pub commands: Vec<String>,
    /// The model usage incurred by the call itself.
    pub usage: Usage,
}

impl From<String> for Outcome {
    fn from(content: String) -> Outcome {
        Outcome { content, ..Outcome::default() }
    }
}

/// The execution context of one tool call.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Context<'a> {
    pub tool_env: &'a Arc<ToolEnv>,
    pub call_id: &'a str,
    pub output: &'a dyn Output,
    pub(crate) journal: &'a Journal,
    pub(crate) read_tracker: &'a ReadTracker,
    /// The sandbox that the permission engine selected for the call's command; `None` means unsandboxed.
    pub(crate) sandbox: Option<crate::sandbox::SandboxKind>,
    /// The model that requested the call, or `None` when a tool is called directly.
    pub(crate) model: Option<&'a Model>,
    pub(crate) effort: Option<Effort>,
    /// The maximum output size of this call, in bytes, allocated from the response's `OutputBudget`.
    pub(crate) budget_bytes: usize,
}

impl Context<'_> {
    pub(crate) fn get_call_scope(&self) -> CallScope<'_> {
        CallScope { shell: &self.tool_env.shell, call_id: self.call_id, output: self.output }
    }

    /// Starts an output capture that holds `max_bytes` bytes in memory and spills the remaining output to a session
    /// output file.
    pub(crate) fn start_capture(&self, max_bytes: usize) -> OutputCapture {
        OutputCapture::new(max_bytes, self.journal, self.tool_env.secrets.clone())
    }

    /// Returns the maximum result size in bytes. For a small context window, the limit is approximately one sixth of
    /// the window.
    pub fn get_output_limit(&self) -> usize {
        self.get_single_result_output_limit().min(self.budget_bytes.max(MIN_RESULT_BYTES))
    }

    /// Returns the maximum search result size in bytes: at most half the single-result limit, because narrowing a query
    /// is preferable to pagination.
    pub fn get_search_output_limit(&self) -> usize {
        self.get_output_limit().min(self.get_single_result_output_limit() / 2)
    }

    fn get_single_result_output_limit(&self) -> usize {
        (self.get_context_window() / 5 * 3).clamp(1000, MAX_RESULT_BYTES)
    }

    /// Returns the effective context window in tokens.
    pub fn get_context_window(&self) -> usize {
        self.tool_env.get_context_window(self.model)
    }
}

impl ToolEnv {
    /// Returns the lower of `model`'s context window and `session.contextBudgetTokens`.
    pub(crate) fn get_context_window(&self, model: Option<&Model>) -> usize {
        let budget = self.get_settings().session.context_budget_tokens.get();
        model.map_or(budget, |model| model.get_context_window().min(budget)) as usize
    }
}

/// Builds a `ToolSpec` from `(name, type, description)` parameters. A name that ends in `?` is optional.
pub fn spec(name: &str, description: impl Into<String>, parameters: &[(&str, &str, &str)]) -> ToolSpec {
    let property = |&(name, kind, description): &(&str, &str, &str)| {
        let schema = if description.is_empty() {
            json!({"type": kind})
        } else {
            json!({"type": kind, "description": description})
        };
        (name.trim_end_matches('?').to_owned(), schema)
    };
    let properties: serde_json::Map<_, _> = parameters.iter().map(property).collect();
    let required: Vec<_> = parameters.iter().map(|parameter| parameter.0).filter(|name| !name.ends_with('?')).collect();
    // Set the properties separately, because `json!` would clone them.
    let mut schema = json!({"type": "object", "properties": null, "required": required});
    schema["properties"] = properties.into();
    ToolSpec { name: name.into(), description: description.into(), schema }
}

/// Deserializes a call's `arguments`. For a built-in tool, `arguments` has already been validated against the tool's
/// schema.
pub fn parse<'a, T: Deserialize<'a>>(arguments: &'a Value) -> Result<T> {
    T::deserialize(arguments).map_err(|error| {
        let cause = crate::context::text::truncate_line(&error.to_string(), 200);
        Error::failure(format!("Wrong arguments: {cause}. Follow the tool's schema."))
    })
}
