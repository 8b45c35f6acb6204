//! `hame tool` and `hame tools2bash`: call the model's tools directly, with the same permission checks.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Args;
use super::format::{format_columns, format_json_lines};
use crate::agent::{Session, Setup};
use crate::context::{
    ApprovalRequest, ApprovalResponse, Error, Event, Output, Result, ToolCall, ToolSpec, check_missing_approvals, text,
};
use crate::frontend::notices;
use crate::os::{self, file, stdio};
use crate::{NAME, ui};

/// The `Output` of a direct call: prints notices to stderr and prompts for approval on the terminal.
struct DirectCallOutput;

impl Output for DirectCallOutput {
    fn emit(&self, event: Event) {
        if let Event::Status { message } = event {
            ui::print_notice(&message);
        }
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        ui::approval::prompt_on_terminal(request)
    }
}

fn open_tool_session(args: &Args) -> Result<(Session, Vec<Arc<ToolSpec>>)> {
    let session = Session::open_without_model(Setup::load(args.parse_no_save_options()?)?)?;
    for notice in notices::collect_startup_notices(&session) {
        ui::print_notice(&notice);
    }
    let specs = session.tools.iter_specs().cloned().collect();
    Ok((session, specs))
}

pub fn run_tool_command(args: &Args) -> Result<()> {
    let (mut session, specs) = open_tool_session(args)?;
    let (name, positionals) = match args.positionals.split_first() {
        Some(call) if !args.has_flag("list") => call,
        _ => return list_tools(&specs, args),
    };
    let spec = specs.iter().find(|spec| spec.name == *name).ok_or_else(|| {
        let suggestion = text::suggest_name(name, specs.iter().map(|spec| spec.name.as_str()));
        Error::usage(format!("there is no tool `{name}`.{suggestion} `{NAME} tool --list` lists them."))
    })?;
    if args.has_flag("help") {
        return ui::print_output(&format_tool_usage(spec));
    }
    let call = ToolCall {
        id: "direct".into(),
        name: name.clone(),
        arguments: parse_tool_arguments(positionals, spec, args)?.to_string(),
    };
    let (result, refusal) = session.call_tool(&call, &DirectCallOutput)?;
    check_missing_approvals(refusal.as_slice())?;
    if args.has_flag("json") {
        let fields = json!({"content": result.content, "is_error": result.is_error, "diffs": result.diffs});
        ui::print_output(&format_json_lines([fields]))?;
    } else if !result.is_error {
        ui::print_output(&format!("{}\n", result.content))?;
    }
    if result.is_error { Err(Error::failure(result.content)) } else { Ok(()) }
}

fn list_tools(specs: &[Arc<ToolSpec>], args: &Args) -> Result<()> {
    if args.has_flag("json") {
        return ui::print_output(&format_json_lines(specs.iter().map(|spec| json!(spec))));
    }
    ui::print_output(&format_columns(
        "",
        specs.iter().map(|spec| [spec.name.clone(), text::truncate_line(&spec.description, 100)]),
    ))
}

/// Parses `positionals` as one JSON object, `KEY=VALUE` pairs, or `-` for a JSON object on stdin. Also reads stdin if
/// `positionals` is empty and the tool has required parameters.
fn parse_tool_arguments(positionals: &[String], spec: &ToolSpec, args: &Args) -> Result<Value> {
    let is_piped = !args.has_flag("no-stdin") && !stdio::is_terminal(stdio::stdin());
    let fields = match positionals {
        [dash] if dash == "-" => parse_json_arguments(&read_stdin_text()?),
        [] if is_piped && !list_required_parameters(spec).is_empty() => parse_json_arguments(&read_stdin_text()?),
        [json] if json.trim_start().starts_with('{') => parse_json_arguments(json),
        pairs => parse_key_value_pairs(pairs, spec),
    };
    match fields {
        Ok(fields) => Ok(fields.into()),
        Err(reason) => Err(Error::usage(format!("{reason}; see `{NAME} tool {} --help`", spec.name))),
    }
}

fn read_stdin_text() -> Result<String> {
    let bytes = stdio::read_stdin_to_end(|| ui::print_notice("waiting for the arguments, as JSON, on standard input"))?;
    Ok(text::decode_bytes(&bytes).0)
}

fn parse_json_arguments(source: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(source).map_err(|error| format!("the arguments are not a JSON object ({error})"))
}

/// Parses `KEY=VALUE` pairs. A value that is valid JSON is parsed as JSON, unless the schema type is `string`.
fn parse_key_value_pairs(pairs: &[String], spec: &ToolSpec) -> Result<Map<String, Value>, String> {
    let mut fields = Map::new();
    for pair in pairs {
        let (key, raw_value) = pair.split_once('=').ok_or_else(|| format!("`{pair}` is neither JSON nor KEY=VALUE"))?;
        let value = match serde_json::from_str(raw_value) {
            Ok(value) if spec.schema["properties"][key]["type"] != "string" => value,
            _ => raw_value.into(),
        };
        fields.insert(key.into(), value);
    }
    Ok(fields)
}

fn list_required_parameters(spec: &ToolSpec) -> Vec<&str> {
    spec.schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn format_tool_usage(spec: &ToolSpec) -> String {
    let required = list_required_parameters(spec);
    let mut rows = Vec::new();
    for (name, property) in spec.schema["properties"].as_object().into_iter().flatten() {
        let [kind, description] = ["type", "description"].map(|key| property[key].as_str().unwrap_or_default());
        let requirement = if required.contains(&name.as_str()) { "required" } else { "optional" };
        rows.push([name.as_str(), kind, requirement, description].map(String::from));
    }
    let ToolSpec { name, description, .. } = spec;
    format!("Usage: {NAME} tool {name} [JSON | KEY=VALUE... | -]\n\n{description}\n\n{}", format_columns("  ", rows))
}

pub fn write_tool_scripts(args: &Args) -> Result<()> {
    let directory = Path::new(args.get_single_positional_argument()?.ok_or_else(|| args.build_usage_error())?);
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let program = shlex::try_quote(&program).unwrap_or_default();
    let (_, specs) = open_tool_session(args)?;
    for spec in specs {
        // Prefix the file name with `NAME`, so that the scripts do not shadow the system's `ls`, `grep` and `bash` when
        // `directory` is in `PATH`.
        let path = directory.join(format!("{NAME}-{}", spec.name));
        let script = format!("#!/bin/sh\nexec {program} tool {} \"$@\"\n", spec.name);
        file::replace_file_atomically(&path, script.as_bytes(), 0o777, &os::generate_random_hex(4))
            .map_err(|error| Error::from_file_operation("write", &path, error))?;
        ui::print_output(&format!("{}\n", path.display()))?;
    }
    Ok(())
}
