//! Runs Claude Code's `PreToolUse` hooks with its payload, and interprets their results. A hook can deny a call or
//! require approval, but cannot allow a call.

use std::io::{Read, Seek};
use std::time::Instant;

use serde_json::{Value, json};

use super::authorization::PendingCall;
use super::{hooks, tracked_call};
use crate::checkpoint::{Activity, ActivityKind};
use crate::config::claude::ToolHook;
use crate::context::{ErrorKind, Event, Level, Result, text};
use crate::os::ExitStatus;
use crate::permission::{Rule, Verdict};
use crate::shell;
use crate::tool::patch::parse::{self, FileAction, HunkLineKind, PatchHunk};
use crate::tool::{Context, Need, ToolEnv};

const ACTIVITY_NAME: &str = "a PreToolUse hook";
const MAX_OUTPUT_BYTES: usize = 16 << 20;
const MAX_REASON_BYTES: usize = 4000;

/// A call in terms of Claude Code's tools.
struct ClaudeCall {
    name: String,
    input: Value,
}

/// The result of one hook process.
struct HookOutput {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

enum HookDecision {
    Continue,
    Ask(String),
    Deny(String),
    Failure(String),
}

/// Runs the hooks that match `pending`, and restricts `verdict` according to their decisions.
pub(super) fn apply_tool_hooks(
    pending: &PendingCall,
    session_id: &str,
    verdict: &mut Verdict,
    context: &Context,
) -> Result<()> {
    let tool_env = &**context.tool_env;
    let settings = tool_env.get_settings();
    if settings.claude_hooks.is_empty() || pending.tool.is_none() {
        return Ok(());
    }
    let calls = translate_call(&pending.call.name, pending.arguments, tool_env);
    let mut invocations = Vec::new();
    for call in &calls {
        let mut matched: Vec<&ToolHook> = Vec::new();
        for hook in settings.claude_hooks.iter().filter(|hook| matches_call(hook, call, pending, tool_env)) {
            let is_duplicate = |other: &&ToolHook| {
                other.command.to_argv() == hook.command.to_argv() && other.plugin_root == hook.plugin_root
            };
            if !matched.iter().any(is_duplicate) {
                matched.push(hook);
            }
        }
        invocations.extend(matched.into_iter().map(|hook| (hook, call)));
    }
    if invocations.is_empty() {
        return Ok(());
    }
    let activity = Activity { kind: ActivityKind::Command, name: ACTIVITY_NAME.into(), is_supervised: false };
    let capture = context.journal.begin_capture(activity)?;
    let result = invocations.into_iter().try_for_each(|(hook, call)| -> Result<()> {
        if !matches!(verdict, Verdict::Deny(_)) {
            let payload = build_payload(call, pending, session_id, tool_env);
            apply_decision(decide_call(hook, &payload, tool_env)?, hook, verdict, context);
        }
        Ok(())
    });
    tracked_call::finish_capture(capture, ACTIVITY_NAME, context);
    result
}

fn matches_call(hook: &ToolHook, call: &ClaudeCall, pending: &PendingCall, tool_env: &ToolEnv) -> bool {
    // `Task` is the former name of `Agent`.
    if !(hook.matches_tool(&call.name) || (call.name == "Agent" && hook.matches_tool("Task"))) {
        return false;
    }
    let conditions: Vec<_> = hook.conditions.iter().filter_map(|rule| Rule::parse_deny(rule).ok()).collect();
    let rules: Vec<_> = conditions.iter().collect();
    let matches_need =
        |need: &Need| tool_env.permissions.find_matching_rule(&rules, &pending.call.name, need).is_some();
    rules.is_empty() || pending.needs.iter().any(matches_need)
}

fn apply_decision(decision: HookDecision, hook: &ToolHook, verdict: &mut Verdict, context: &Context) {
    let format_message = |action: &str, mut detail: String| {
        context.tool_env.secrets.redact_text(&mut detail);
        let message = format!("{ACTIVITY_NAME} {action}: {}", text::truncate_middle(detail.trim(), MAX_REASON_BYTES));
        message.trim_end_matches([':', ' ']).to_owned()
    };
    match decision {
        HookDecision::Continue => {}
        HookDecision::Ask(reason) => verdict.require_approval(format_message("requires approval", reason)),
        HookDecision::Deny(reason) => *verdict = Verdict::Deny(format_message("denied it", reason)),
        HookDecision::Failure(cause) if hook.blocks_on_failure => {
            *verdict = Verdict::Deny(format_message("failed", cause))
        }
        HookDecision::Failure(cause) => {
            let message = format_message("failed, which does not block the call", cause);
            context.output.emit(Event::new_status(text::truncate_line(&message, 300)));
        }
    }
}

fn decide_call(hook: &ToolHook, payload: &Value, tool_env: &ToolEnv) -> Result<HookDecision> {
    let start_time = Instant::now();
    let result = run_hook(hook, payload, tool_env);
    hooks::log_hook_result("PreToolUse", start_time, result.as_ref().map(|output| &output.status));
    let HookOutput { status, stdout, stderr } = match result {
        Ok(output) => output,
        Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
        // A changed script is not run, and that must not disable the guard.
        Err(error) => return Ok(HookDecision::Deny(error.message)),
    };
    let response: Value = serde_json::from_str(&stdout).unwrap_or_default();
    let specific = &response["hookSpecificOutput"];
    let reasons = [&specific["permissionDecisionReason"], &response["reason"], &response["stopReason"]];
    let reason = reasons.into_iter().find_map(Value::as_str).unwrap_or(&stderr).to_owned();
    let changes_input = specific["updatedInput"]
        .as_object()
        .into_iter()
        .flatten()
        .any(|(key, value)| payload["tool_input"][key] != *value);
    let is_denied =
        specific["permissionDecision"] == "deny" || response["decision"] == "block" || response["continue"] == false;
    Ok(if is_denied || status == ExitStatus::Exited(2) {
        HookDecision::Deny(reason)
    } else if specific["permissionDecision"] == "ask" || specific["permissionDecision"] == "defer" {
        HookDecision::Ask(reason)
    } else if changes_input {
        HookDecision::Ask(format!("its `updatedInput` is not applied: {}", specific["updatedInput"]))
    } else if status == ExitStatus::Exited(0) {
        HookDecision::Continue
    } else {
        HookDecision::Failure(format!("`{}` ({status}) {stderr}", hook.command))
    })
}

fn run_hook(hook: &ToolHook, payload: &Value, tool_env: &ToolEnv) -> Result<HookOutput> {
    let directory = &tool_env.project.directory;
    let mut command = tool_env.shell.build_configured_command(&hook.expand_command(directory), None)?.command;
    let mut stderr_file = tempfile::tempfile()?;
    command.set_env_variables(hook.list_variables(directory)).set_stderr(stderr_file.try_clone()?);
    let mut stdout = Vec::new();
    let mut child = shell::spawn_process(command, format!("{payload}\n").as_bytes())?;
    let status = child.wait_for_exit(Instant::now() + hook.timeout, &mut |bytes| {
        if stdout.len() < MAX_OUTPUT_BYTES {
            stdout.extend_from_slice(bytes);
        }
    })?;
    let mut stderr = Vec::new();
    stderr_file.rewind()?;
    stderr_file.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut stderr)?;
    Ok(HookOutput { status, stdout: text::decode_bytes(&stdout).0, stderr: text::decode_bytes(&stderr).0 })
}

fn build_payload(call: &ClaudeCall, pending: &PendingCall, session_id: &str, tool_env: &ToolEnv) -> Value {
    let cwd = match pending.needs.first() {
        Some(Need::Command { cwd, .. }) => cwd,
        _ => &tool_env.workspace.cwd,
    };
    let permission_mode = match tool_env.permissions.get_level() {
        Level::Safe => "plan",
        Level::Default => "default",
        Level::Edits => "acceptEdits",
        Level::Auto => "auto",
        Level::Yolo => "bypassPermissions",
    };
    json!({
        "session_id": session_id,
        // Sessions are stored in a database, so there is no transcript file.
        "transcript_path": "/dev/null",
        "cwd": cwd.to_string_lossy(),
        "permission_mode": permission_mode,
        "hook_event_name": "PreToolUse",
        "tool_name": call.name,
        "tool_input": call.input,
        "tool_use_id": pending.call.id,
    })
}

/// Returns the equivalent calls of Claude Code's tools. A call with several edits yields one call per edit.
fn translate_call(tool: &str, arguments: &Value, tool_env: &ToolEnv) -> Vec<ClaudeCall> {
    let get_text = |key: &str| arguments[key].as_str().unwrap_or_default();
    let path = format_absolute_path(get_text("path"), tool_env);
    let (name, input) = match tool {
        "bash" => (
            "Bash",
            json!({"command": get_text("command"), "run_in_background": arguments["background"], "dangerouslyDisableSandbox": arguments["unsandboxed"]}),
        ),
        // The task may be a shell.
        "task" if arguments["input"].is_string() => ("Bash", json!({"command": get_text("input")})),
        "read" => ("Read", json!({"file_path": path, "offset": arguments["offset"], "limit": arguments["limit"]})),
        "write" => ("Write", json!({"file_path": path, "content": get_text("content")})),
        "edit" => {
            let edits = arguments["edits"].as_array().map_or(std::slice::from_ref(arguments), Vec::as_slice);
            let translate_edit = |edit: &Value| {
                let [old, new, all] = ["old_string", "new_string", "replace_all"].map(|key| &edit[key]);
                build_call("Edit", json!({"file_path": path, "old_string": old, "new_string": new, "replace_all": all}))
            };
            return edits.iter().map(translate_edit).collect();
        }
        "apply_patch" => return translate_patch(get_text("patch"), tool_env),
        "glob" => ("Glob", json!({"pattern": get_text("pattern"), "path": path})),
        "grep" => ("Grep", json!({"pattern": get_text("pattern"), "path": path, "glob": arguments["glob"]})),
        "ls" => ("LS", json!({"path": path})),
        "fetch" => ("WebFetch", json!({"url": get_text("url"), "prompt": ""})),
        "search" => ("WebSearch", json!({"query": get_text("query")})),
        "skill" => ("Skill", json!({"skill": get_text("name"), "args": arguments["arguments"]})),
        "agent" => {
            let role = arguments["role"].as_str().unwrap_or("general-purpose");
            (
                "Agent",
                json!({"description": get_text("description"), "prompt": get_text("task"), "subagent_type": role}),
            )
        }
        "mcp" if !get_text("tool").is_empty() => {
            let input = match &arguments["arguments"] {
                Value::String(source) => serde_json::from_str(source).unwrap_or_default(),
                Value::Null => json!({}),
                input => input.clone(),
            };
            return vec![build_call(&format!("mcp__{}__{}", get_text("server"), get_text("tool")), input)];
        }
        _ => (tool, arguments.clone()),
    };
    vec![build_call(name, input)]
}

fn translate_patch(patch: &str, tool_env: &ToolEnv) -> Vec<ClaudeCall> {
    let build_write_call = |path: &str, content: &str| {
        build_call("Write", json!({"file_path": format_absolute_path(path, tool_env), "content": content}))
    };
    let join_lines = |hunks: &[PatchHunk], excluded_kind: HunkLineKind| {
        let lines = hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| line.kind != excluded_kind);
        lines.map(|line| line.text).collect::<Vec<_>>().join("\n")
    };
    let mut calls = Vec::new();
    // `Tool::needs` has already rejected an invalid patch.
    for section in parse::parse_sections(patch).unwrap_or_default() {
        match section.action {
            FileAction::Add(content) => calls.push(build_write_call(section.path, &content)),
            FileAction::Delete => calls.push(build_write_call(section.path, "")),
            FileAction::Update { move_to, hunks } => {
                let [old, new] = [HunkLineKind::Add, HunkLineKind::Remove].map(|kind| join_lines(&hunks, kind));
                let path = format_absolute_path(section.path, tool_env);
                calls.push(build_call("Edit", json!({"file_path": path, "old_string": old, "new_string": new})));
                calls.extend(move_to.map(|target| build_write_call(target, &new)));
            }
        }
    }
    calls
}

/// Builds a call without the null fields of `input`, which represent omitted arguments.
fn build_call(name: &str, mut input: Value) -> ClaudeCall {
    if let Some(fields) = input.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    ClaudeCall { name: name.into(), input }
}

fn format_absolute_path(path: &str, tool_env: &ToolEnv) -> String {
    tool_env.locate(path).components().collect::<std::path::PathBuf>().to_string_lossy().into_owned()
}
