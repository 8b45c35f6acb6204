//! Programmatic edits to job files, which neither revoke nor grant project trust.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::job::JobFile;
use crate::agent::Setup;
use crate::config::Project;
use crate::context::{Error, Result, text};
use crate::extension::front_matter::{self, matches_key};
use crate::os::{self, file};

const EXAMPLE: &str = include_str!("example.md");

/// Creates the job file `name` from the disabled example template, and returns its path.
pub fn create_job(setup: &Setup, name: &str) -> Result<PathBuf> {
    let name = name.strip_suffix(".md").unwrap_or(name);
    let is_valid_name =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    if !is_valid_name || name.len() > 100 {
        return Err(Error::usage(format!(
            "invalid job name `{}`: use up to 100 letters, digits, `-` and `_`",
            text::truncate_line(name, 100)
        )));
    }
    let path = setup.project.get_config_directory().join("jobs").join(format!("{name}.md"));
    if JobFile::find_by_name(&setup.project, name).is_ok() || path.symlink_metadata().is_ok() {
        return Err(Error::usage(format!("there is a job `{name}` already; give another name")));
    }
    write_file_preserving_trust(setup, &path, EXAMPLE)?;
    Ok(path)
}

pub fn write_enabled_flag(setup: &Setup, path: &Path, enabled: bool) -> Result<()> {
    let edit_error = |reason: &str| Error::usage(Error::from_file_operation("edit", path, reason).message);
    let source = String::from_utf8(file::read_bytes(path, 1 << 20)?.unwrap_or_default());
    let source = source.map_err(|_| edit_error("the file is not UTF-8; convert it, or set `enabled` manually"))?;
    let (mut expected, prompt) = parse_job_source(&source).map_err(|reason| edit_error(&reason))?;
    let edited = replace_enabled_value(&source, enabled).ok_or_else(|| edit_error("the file has no front matter"))?;
    let key = expected.keys().find(|key| matches_key(key, "enabled")).cloned().unwrap_or("enabled".into());
    expected.insert(key, enabled.into());
    // YAML keys can span lines. The edit preserves project trust, so verify that only `enabled` changed.
    if parse_job_source(&edited) != Ok((expected, prompt)) {
        return Err(edit_error("the front matter does not have one key per line; set `enabled` manually"));
    }
    if edited == source { Ok(()) } else { write_file_preserving_trust(setup, path, &edited) }
}

/// Parses `source` into its front matter fields and its prompt.
fn parse_job_source(source: &str) -> Result<(serde_json::Map<String, Value>, String), String> {
    front_matter::parse_front_matter(&text::decode_bytes(source.as_bytes()).0)
        .map(|(fields, prompt)| (fields, prompt.into()))
}

/// Replaces the value on the `enabled` line, or inserts that line. All other bytes are preserved.
fn replace_enabled_value(source: &str, enabled: bool) -> Option<String> {
    let mut lines: Vec<String> = source.split_inclusive('\n').map(String::from).collect();
    let opening = lines.iter().position(|line| line.trim_start_matches('\u{feff}').trim() == "---")?;
    let closing = opening + 1 + lines[opening + 1..].iter().position(|line| line.trim_end() == "---")?;
    let is_enabled_line = |line: &&mut String| line.split_once(':').is_some_and(|(key, _)| matches_key(key, "enabled"));
    if let Some(line) = lines[opening..closing].iter_mut().find(is_enabled_line) {
        let start = line.find(':')? + 1;
        let value = line[start..].split(" #").next()?.trim_end();
        let whitespace = &value[..value.len() - value.trim_start().len()];
        let whitespace = if whitespace.is_empty() { " " } else { whitespace };
        *line = format!("{}{whitespace}{enabled}{}", &line[..start], &line[start + value.len()..]);
    } else {
        let line_ending = if lines[opening].ends_with("\r\n") { "\r\n" } else { "\n" };
        lines.insert(closing, format!("enabled: {enabled}{line_ending}"));
    }
    Some(lines.concat())
}

fn write_file_preserving_trust(
    Setup { project, workspace, directories, persistent_store: saved, .. }: &Setup,
    path: &Path,
    content: &str,
) -> Result<()> {
    if !file::resolve_path(path).starts_with(&workspace.root) {
        return Err(Error::from_file_operation(
            "write",
            path,
            "a symlink resolves outside the project; edit the file manually",
        ));
    }
    // Query the store instead of `Setup::trusted`, because `--trust` applies to a single run.
    let was_trusted = match project.compute_trust_digest() {
        Some(digest) => saved.is_trusted(&project.store_key, &digest)?,
        None => false,
    };
    file::replace_file_atomically(path, content.as_bytes(), 0o666, &os::generate_random_hex(4))
        .map_err(|error| Error::from_file_operation("write", path, error))?;
    if was_trusted && let Some(digest) = Project::load_from_workspace(workspace, directories)?.compute_trust_digest() {
        saved.trust_project(&project.store_key, &digest)?;
    }
    Ok(())
}
