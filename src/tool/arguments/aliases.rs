//! Maps the tool and argument names of other agents (Claude Code, Codex, pi), which models also send, to the built-in
//! names.

use serde_json::{Value, json};

use super::{ArgumentMap, coercion, normalize_name};

/// Each built-in tool and its aliases. Matching ignores case, `_` and `-`.
const TOOL_ALIASES: &[(&str, &[&str])] = &[
    ("bash", &["shell", "shell_command", "exec_command", "local_shell", "run_shell_command", "run_terminal_cmd"]),
    ("read", &["read_file", "view", "view_image", "notebook_read"]),
    ("write", &["write_file", "create_file"]),
    ("edit", &["edit_file", "str_replace", "multi_edit"]),
    ("glob", &["find"]),
    ("ls", &["list_dir", "list_directory"]),
    ("fetch", &["web_fetch"]),
    ("search", &["web_search"]),
];

/// Tool aliases that map to an action of `task`.
const TASK_ACTIONS: &[(&str, &[&str])] =
    &[("read", &["bash_output"]), ("wait", &["task_output"]), ("kill", &["kill_shell", "kill_bash", "task_stop"])];

/// Returns the canonical argument name and value, or an error message fragment to append to the argument's name.
type Conversion = fn(&Value) -> Result<(&'static str, Value), String>;

/// How to interpret an argument that is not in the schema.
#[derive(Clone, Copy)]
pub enum ArgumentAlias {
    Renamed(&'static str),
    Converted(Conversion),
    /// The argument is a comment or requests the default behavior.
    Ignored,
}

use ArgumentAlias::{Converted, Ignored, Renamed};

/// `(tool, argument names, alias)` rows. The tool `*` matches any tool.
const ARGUMENT_ALIASES: &[(&str, &[&str], ArgumentAlias)] = &[
    ("bash", &["cmd"], Renamed("command")),
    ("bash", &["workdir", "working_directory", "working_dir", "directory", "dir"], Renamed("cwd")),
    ("bash", &["run_in_background", "is_background"], Renamed("background")),
    ("bash", &["dangerously_disable_sandbox", "with_escalated_permissions"], Renamed("unsandboxed")),
    ("bash", &["sandbox_permissions"], Converted(convert_sandbox_permissions_to_unsandboxed)),
    ("bash", &["justification", "prefix_rule", "login", "yield_time_ms", "max_output_tokens"], Ignored),
    ("task", &["task_id", "bash_id", "shell_id", "session_id"], Renamed("id")),
    ("task", &["chars", "text"], Renamed("input")),
    ("task", &["pattern"], Renamed("until")),
    ("task", &["yield_time_ms"], Converted(convert_timeout_ms_to_seconds)),
    ("task", &["max_output_tokens"], Ignored),
    ("read", &["start_line", "line_start"], Renamed("offset")),
    ("read", &["line_end"], Renamed("end_line")),
    ("write", &["contents", "file_text", "text"], Renamed("content")),
    ("edit", &["old_str", "old_text"], Renamed("old_string")),
    ("edit", &["new_str", "new_text"], Renamed("new_string")),
    ("apply_patch", &["input", "patch_text"], Renamed("patch")),
    ("glob", &["glob", "glob_pattern"], Renamed("pattern")),
    ("glob", &["head_limit"], Renamed("limit")),
    ("grep", &["query", "regex"], Renamed("pattern")),
    ("grep", &["include"], Renamed("glob")),
    ("grep", &["type"], Converted(convert_file_type_to_glob)),
    ("grep", &["-i", "case_insensitive"], Renamed("ignore_case")),
    ("grep", &["case_sensitive"], Converted(convert_case_sensitive_to_ignore_case)),
    ("grep", &["-C"], Renamed("context")),
    ("grep", &["-A"], Renamed("after")),
    ("grep", &["-B"], Renamed("before")),
    ("grep", &["-l", "files_with_matches"], Renamed("files_only")),
    ("grep", &["-F", "fixed_strings"], Renamed("literal")),
    ("grep", &["output_mode"], Converted(convert_output_mode_to_files_only)),
    ("grep", &["head_limit", "max_results"], Renamed("limit")),
    ("grep", &["-n"], Ignored),
    ("fetch", &["prompt"], Ignored),
    ("skill", &["skill"], Renamed("name")),
    ("skill", &["args"], Renamed("arguments")),
    ("skill", &["args"], Renamed("arguments")),
    ("agent", &["prompt"], Renamed("task")),
    ("agent", &["subagent_type"], Converted(convert_subagent_type_to_read_only)),
    ("*", &["file_path", "file", "filename", "target_file", "notebook_path"], Renamed("path")),
    ("*", &["dir_path", "directory", "dir"], Renamed("path")),
    ("*", &["timeout_ms"], Converted(convert_timeout_ms_to_seconds)),
    ("*", &["timeout_seconds"], Renamed("timeout")),
    ("*", &["description", "explanation"], Ignored),
];

/// `(tool, name, type)` of supported arguments that are omitted from the schema to keep requests small.
const HIDDEN_ARGUMENTS: &[(&str, &str, &str)] = &[
    ("read", "end_line", "integer"),
    ("read", "view_range", "array"),
    ("read", "pages", "string"),
    ("edit", "edits", "array"),
    ("glob", "limit", "integer"),
    ("ls", "limit", "integer"),
    ("grep", "before", "integer"),
    ("grep", "after", "integer"),
    ("grep", "limit", "integer"),
    ("grep", "literal", "boolean"),
    ("grep", "multiline", "boolean"),
    ("grep", "count", "boolean"),
];

/// Returns the tool in `offered` that the alias `name` refers to, and adds the arguments that the alias implies to
/// `fields`.
pub fn resolve_tool_alias<'a>(name: &str, fields: &mut ArgumentMap, offered: &[&'a str]) -> Option<&'a str> {
    let name = normalize_name(name);
    let find = |table: &[(&'static str, &[&str])]| {
        table
            .iter()
            .find(|(_, names)| names.iter().any(|alias| normalize_name(alias) == name))
            .map(|(canonical_name, _)| *canonical_name)
    };
    let action = match find(TASK_ACTIONS) {
        Some("wait") if fields.remove("block").as_ref().and_then(coercion::coerce_boolean) == Some(false) => {
            Some("read")
        }
        None if name == "writestdin" => match fields.get("chars").and_then(Value::as_str) {
            None | Some("") => Some("wait"),
            Some(_) => Some("send"),
        },
        action => action,
    };
    let canonical_name = if let Some(action) = action {
        fields.entry("action").or_insert(action.into());
        "task"
    } else if name == "task" && fields.contains_key("prompt") {
        // In Claude Code, `Task` starts a sub-agent.
        "agent"
    } else {
        find(TOOL_ALIASES).unwrap_or(&name)
    };
    offered.iter().copied().find(|offered| normalize_name(offered) == normalize_name(canonical_name))
}

pub fn find_argument_alias(tool: &str, argument: &str) -> Option<ArgumentAlias> {
    // Flag-style names are case-sensitive: `-c` is not `-C`.
    let matches_argument = |name: &str| {
        if name.starts_with('-') { name == argument } else { normalize_name(name) == normalize_name(argument) }
    };
    if let Some((_, name, _)) =
        HIDDEN_ARGUMENTS.iter().find(|(tool_name, name, _)| *tool_name == tool && matches_argument(name))
    {
        return Some(Renamed(name));
    }
    let rows = ARGUMENT_ALIASES.iter().filter(|(tool_name, ..)| [tool, "*"].contains(tool_name));
    rows.into_iter().find(|(_, names, _)| names.iter().any(|name| matches_argument(name))).map(|(.., alias)| *alias)
}

/// Returns the schema of an argument in `HIDDEN_ARGUMENTS`.
pub fn get_hidden_property(tool: &str, argument: &str) -> Option<Value> {
    HIDDEN_ARGUMENTS
        .iter()
        .find(|(tool_name, name, _)| (*tool_name, *name) == (tool, argument))
        .map(|(.., kind)| json!({"type": kind}))
}

/// Converts a `command` given as an array of words to one shell command line.
pub fn join_command_words(command: Value) -> Value {
    let words: Option<Vec<&str>> = command.as_array().and_then(|words| words.iter().map(Value::as_str).collect());
    let is_shell = |program: &str| matches!(program.rsplit('/').next(), Some("bash" | "sh" | "zsh"));
    match words.as_deref() {
        Some([program, "-c" | "-lc", line]) if is_shell(program) => Value::from(*line),
        Some(["apply_patch", patch]) => format!("apply_patch <<'PATCH'\n{}\nPATCH", patch.trim_end()).into(),
        Some([line]) => Value::from(*line),
        Some(words @ [_, ..]) => shlex::try_join(words.iter().copied()).map_or_else(|_| command.clone(), Value::from),
        _ => command,
    }
}

/// Converts `timeout` to seconds if the value appears to be in milliseconds, the unit in Claude Code: 5000 and 120000
/// are converted, 3600 and 7200 are not.
pub fn normalize_timeout(timeout: Value) -> Value {
    match timeout.as_f64() {
        Some(duration) if duration > 86_400.0 || (duration >= 5000.0 && duration % 1000.0 == 0.0) => {
            (duration / 1000.0).into()
        }
        _ => timeout,
    }
}

/// Validates and rewrites arguments whose meaning depends on other arguments.
pub fn resolve_dependent_arguments(tool: &str, fields: &mut ArgumentMap) -> Result<(), String> {
    if tool == "edit" && fields.contains_key("edits") {
        if !fields.contains_key("path") {
            return Err("`path` is missing.".into());
        }
        if fields.len() > 2 {
            return Err("With `edits`, give only `path` beside it.".into());
        }
    }
    if let Some(range) = fields.remove("view_range") {
        let first = coercion::coerce_integer(&range[0]).ok_or("`view_range` must be a first and a last line.")?;
        fields.insert("offset".into(), first.into());
        // A last line of -1 means the end of the file.
        fields.extend(coercion::coerce_integer(&range[1]).map(|last| ("end_line".into(), last.into())));
    }
    if let Some(last) = fields.remove("end_line").and_then(|last| last.as_u64()) {
        let first = fields.get("offset").and_then(Value::as_u64).unwrap_or(1).max(1);
        let extra_lines = last.checked_sub(first).ok_or("The last line comes before the first.")?;
        fields.insert("limit".into(), (extra_lines + 1).into());
    }
    Ok(())
}

fn convert_timeout_ms_to_seconds(value: &Value) -> Result<(&'static str, Value), String> {
    let duration = coercion::coerce_number(value).ok_or("must be a number of milliseconds")?;
    Ok(("timeout", (duration / 1000.0).into()))
}

fn convert_sandbox_permissions_to_unsandboxed(value: &Value) -> Result<(&'static str, Value), String> {
    match value.as_str() {
        Some("require_escalated") => Ok(("unsandboxed", true.into())),
        Some("use_default" | "") => Ok(("unsandboxed", false.into())),
        _ => Err("must be use_default or require_escalated".into()),
    }
}

fn convert_case_sensitive_to_ignore_case(value: &Value) -> Result<(&'static str, Value), String> {
    let is_sensitive = coercion::coerce_boolean(value).ok_or("must be true or false")?;
    Ok(("ignore_case", (!is_sensitive).into()))
}

fn convert_output_mode_to_files_only(value: &Value) -> Result<(&'static str, Value), String> {
    match value.as_str() {
        Some("content") => Ok(("files_only", false.into())),
        Some("files_with_matches") => Ok(("files_only", true.into())),
        Some("count") => Ok(("count", true.into())),
        _ => Err("must be content, files_with_matches or count".into()),
    }
}

/// Converts a ripgrep file type, such as `py` or `rust`, to a glob.
fn convert_file_type_to_glob(value: &Value) -> Result<(&'static str, Value), String> {
    let definitions = ignore::types::TypesBuilder::new().add_defaults().definitions();
    let file_type_definition = definitions
        .iter()
        .find(|definition| value == definition.name())
        .ok_or("is not a known kind of file; use `glob`")?;
    Ok(("glob", format!("{{{}}}", file_type_definition.globs().join(",")).into()))
}

fn convert_subagent_type_to_read_only(value: &Value) -> Result<(&'static str, Value), String> {
    match value.as_str().map(str::to_lowercase).as_deref() {
        Some("explore" | "plan") => Ok(("read_only", true.into())),
        Some("general-purpose") => Ok(("read_only", false.into())),
        _ => Ok(("role", value.clone())),
    }
}
