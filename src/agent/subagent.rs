//! `agent`: runs a task in a new conversation with the parent session's permissions, and returns the sub-agent's
//! report.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::history::History;
use super::tool_registry::ToolAccess;
use super::{Agent, Handler, Session, Setup};
use crate::config::relocate_paths;
use crate::context::{
    ApprovalRequest, ApprovalResponse, ChangeSize, Diff, Error, ErrorKind, Event, Level, Message, Output, Result,
    ToolKind, ToolSpec, text,
};
use crate::extension::library::{Definition, DefinitionRegistry};
use crate::model::Endpoint;
use crate::os;
use crate::store::{SessionInfo, SessionLog, SessionOrigin};
use crate::tool::{Context, Need, Outcome, Tool, parse, spec};
use crate::worktree::{ConflictMarkers, Worktree, WorktreeLease};

/// The tool that starts a sub-agent.
pub(super) struct SubAgentTool(pub Arc<Setup>);

#[derive(Deserialize)]
struct SubAgentArguments<'a> {
    task: &'a str,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    worktree: bool,
    model: Option<&'a str>,
    role: Option<&'a str>,
}

impl SubAgentArguments<'_> {
    fn find_role_definition<'a>(&self, agents: &'a DefinitionRegistry) -> Result<Option<&'a Definition>> {
        let Some(name) = self.role.filter(|name| !name.is_empty()) else { return Ok(None) };
        if let Some(definition) = agents.get(name) {
            return Ok(Some(definition));
        }
        let names: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
        let name = text::truncate_line(name, 64);
        Err(Error::failure(format!("There is no role `{name}`. Leave it out, or use one of: {}.", names.join(", "))))
    }
}

/// Adds the user-defined roles in `agents`, if any, to the tool's description and schema.
pub(super) fn add_roles_to_spec(spec: &mut ToolSpec, agents: &DefinitionRegistry) {
    if agents.iter().next().is_none() {
        return;
    }
    spec.description += " Roles:";
    for agent in agents.iter() {
        spec.description += &format!("\n- {}: {}", agent.name, text::truncate_line(&agent.description, 400));
    }
    spec.schema["properties"]["role"] = serde_json::json!({"type": "string", "description": "If one fits the task"});
}

impl SubAgentTool {
    /// Creates the sub-agent's session, in a new worktree if `uses_worktree` is true and the sub-agent can write.
    fn create_child_session(&self, arguments: &Value, uses_worktree: bool, context: &Context) -> Result<Session> {
        let arguments: SubAgentArguments = parse(arguments)?;
        let definition = arguments.find_role_definition(context.tool_env.get_agents())?;
        let role = definition.map(|definition| definition.role.clone()).unwrap_or_default();
        let read_only = arguments.read_only || role.is_read_only;
        let (mut setup, mut tool_env, mut lease) = (self.0.clone(), context.tool_env.clone(), None);
        if uses_worktree && !read_only && tool_env.permissions.get_level() != Level::Safe {
            let name = format!("agent-{}", os::generate_random_hex(3));
            let lease = lease.insert(WorktreeLease::open_or_create(Some(&name), &setup.workspace, &setup.directories)?);
            setup = setup.load_for_worktree(&lease.worktree, setup.options.clone())?;
            tool_env = setup.create_related_tool_env(&tool_env)?;
        }
        let info = SessionInfo::new(&setup.workspace.cwd, SessionOrigin::SubAgent);
        let log = SessionLog::new(setup.store.clone(), info, tool_env.secrets.clone());
        let access = if read_only { ToolAccess::ReadOnlySubAgent } else { ToolAccess::SubAgent };
        let mut child = Session::from_parts(tool_env, setup, History::new(log), access);
        // The parent's journal records a worktree's changes only when they are merged.
        child.parent_journal = Some(if lease.is_some() { child.get_journal() } else { context.journal.clone() });
        child.worktree = lease;
        match context.model {
            Some(parent_model) => child.model.inherit_parent_model(parent_model, context.effort),
            None => child.model.resolve_model_if_missing(),
        }
        if let Some(name) = arguments.model.filter(|name| !name.is_empty()).or(role.model.as_deref()) {
            child.model.select_model(None, Some(name))?;
        }
        child.tools.role = role;
        Ok(child)
    }
}

impl Tool for SubAgentTool {
    fn spec(&self) -> ToolSpec {
        spec(
            "agent",
            "Hand a large, self-contained task to a sub-agent that receives only `task`, and get its report.",
            &[
                ("description?", "string", "3-6 words, shown to the user"),
                ("task", "string", ""),
                ("read_only?", "boolean", ""),
                ("worktree?", "boolean", "Work in a copy, merged on return"),
                ("model?", "string", "Only if the user names one"),
            ],
        )
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Agent
    }

    /// Requires approval only if the task is sent to a different provider. The sub-agent's tool calls are authorized
    /// individually.
    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        let child = self.create_child_session(arguments, false, context)?;
        let model = child.model.get_current_model()?;
        let is_same_provider = context.model.is_none_or(|parent_model| parent_model.endpoint.id == model.endpoint.id);
        let mut needs = vec![Need::Use { detail: model.format_qualified_name(), read_only: is_same_provider }];
        if model.endpoint.id == Endpoint::SCRIPTED {
            needs.push(Need::Read(model.id.clone().into()));
        }
        Ok(needs)
    }

    fn is_concurrent(&self) -> bool {
        true
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let mut child =
            self.create_child_session(arguments, parse::<SubAgentArguments>(arguments)?.worktree, context)?;
        child.prepare_model()?;
        self.0.store.register_child_session(&context.journal.session, &child.get_session_info().id)?;
        let arguments: SubAgentArguments = parse(arguments)?;
        if let Some(definition) = arguments.find_role_definition(context.tool_env.get_agents())? {
            let window = context.tool_env.get_context_window(child.model.get_current_model().ok());
            let instructions = definition.render_body("", &self.0.workspace.root, window as u64)?.text;
            child.history.append_message(Message { pinned: true, ..Message::note(instructions) })?;
        }
        let task = relocate_paths(arguments.task.as_bytes(), &self.0.workspace.root, &child.setup.workspace.root);
        child.history.append_message(Message::user(String::from_utf8_lossy(&task)))?;
        let report =
            Agent.turn(&mut child, &ProgressOutput::new(context.output, context.call_id, "a sub-agent".into()));
        let diffs = child
            .load_transcript(usize::MAX)
            .unwrap_or_default()
            .into_iter()
            .flat_map(|message| message.diffs)
            .collect();
        let describe_failure = |error: Error| match error.kind {
            ErrorKind::Interrupted => "The sub-agent was interrupted.".to_owned(),
            _ => format!("The sub-agent stopped: {error}"),
        };
        let mut outcome = Outcome {
            is_error: report.is_err(),
            usage: child.usage_tracker.turn_usage,
            diffs,
            ..report.unwrap_or_else(describe_failure).into()
        };
        if let Some(lease) = child.worktree.take() {
            for refusal in child.tool_env.permissions.take_refusals() {
                context.tool_env.permissions.record_refusal(refusal);
            }
            // End the sub-agent's tasks, which could still write.
            drop(child);
            merge_child_worktree(&lease.worktree, &mut outcome, context);
        }
        Ok(outcome)
    }
}

/// Merges the `worktree` of a sub-agent that succeeded into the parent's workspace, and adds the result to `outcome`.
fn merge_child_worktree(worktree: &Worktree, outcome: &mut Outcome, context: &Context) {
    let workspace = &context.tool_env.workspace;
    let content = relocate_paths(outcome.content.as_bytes(), &worktree.root, &workspace.root);
    outcome.content = String::from_utf8_lossy(&content).into();
    outcome.diffs.clear();
    let location = format!("Any changes stay in {}.", worktree.root.display());
    if outcome.is_error {
        outcome.content += &format!("\n\nNothing was merged. {location}");
        return;
    }
    let merge_result = worktree.plan_merge(&ConflictMarkers::default()).and_then(|plan| {
        plan.require_no_conflicts(&location)?;
        let (diffs, ignored_note) = (plan.compute_diffs(), plan.describe_ignored_files());
        plan.apply_merge(context.journal).map(|()| (diffs, ignored_note))
    });
    match merge_result {
        Ok((diffs, ignored_note)) => {
            let summary =
                format!("\n\nMerged {}. {}", ChangeSize::from_diffs(&diffs), ignored_note.unwrap_or_default());
            outcome.content += summary.trim_end();
            let paths: Vec<_> = diffs.iter().map(|diff| workspace.root.join(&diff.path)).collect();
            context.tool_env.secrets.track_files(paths.iter().map(PathBuf::as_path));
            let relocate_diff =
                |(diff, path): (Diff, &PathBuf)| Diff { path: workspace.format_display_path(path), ..diff };
            outcome.diffs = diffs.into_iter().zip(&paths).map(relocate_diff).collect();
        }
        Err(error) => {
            outcome.is_error = true;
            outcome.content += &format!("\n\n{error}");
        }
    }
}

/// An `Output` that converts a child session's events into progress events of the parent's call `call_id`.
pub(super) struct ProgressOutput<'a> {
    output: &'a dyn Output,
    call_id: &'a str,
    /// The name of the child in messages, such as "a sub-agent".
    label: String,
    progress: RefCell<SubAgentProgress>,
}

impl<'a> ProgressOutput<'a> {
    pub fn new(output: &'a dyn Output, call_id: &'a str, label: String) -> ProgressOutput<'a> {
        ProgressOutput { output, call_id, label, progress: RefCell::default() }
    }
}

#[derive(Clone, Default)]
struct SubAgentProgress {
    call_count: usize,
    latest_call: String,
    tokens: u64,
}

impl Output for ProgressOutput<'_> {
    fn emit(&self, event: Event) {
        let ProgressOutput { output, call_id, label, .. } = self;
        let mut progress = self.progress.borrow_mut();
        match event {
            Event::ToolStart { name, summary, .. } => {
                progress.call_count += 1;
                progress.latest_call = format!("{name} {}", text::truncate_line(&summary, 100));
                output.emit(Event::ToolOutput {
                    id: call_id.to_string(),
                    content: format!("{}\n", progress.latest_call),
                });
            }
            Event::Usage(usage) => {
                progress.tokens += usage.sum_total_tokens();
                output.emit(event);
            }
            Event::Retry { message, .. } => {
                return output.emit(Event::new_status(format!("{label} is retrying: {message}")));
            }
            Event::Status { .. } => return output.emit(event),
            _ => return,
        }
        let SubAgentProgress { call_count, latest_call, tokens } = progress.clone();
        output.emit(Event::AgentProgress { id: call_id.to_string(), calls: call_count, step: latest_call, tokens });
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        let reason = format!("{} (asked by {})", request.reason, self.label);
        self.output.request_approval(&ApprovalRequest { call_id: self.call_id.into(), reason, ..request.clone() })
    }
}
