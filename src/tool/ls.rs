//! `ls`: lists the entries of one directory.

use serde::Deserialize;
use serde_json::Value;

use super::walk::{self, DirectoryEntry, DirectoryListing, SearchOutput, TopResults};
use super::{Context, Need, Outcome, Tool, parse, spec};
use crate::context::{Error, Result, ToolKind, ToolSpec};

/// The `ls` tool.
pub struct LsTool;

#[derive(Deserialize)]
struct Arguments<'a> {
    path: Option<&'a str>,
    #[serde(default)]
    limit: usize,
}

impl Tool for LsTool {
    fn spec(&self) -> ToolSpec {
        spec("ls", "List a directory, marking what git ignores.", &[("path?", "string", "")])
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Search
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        Ok(vec![Need::List(walk::resolve_root_path(parse::<Arguments>(arguments)?.path, context.tool_env))])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let Arguments { path, limit } = parse(arguments)?;
        let root = walk::resolve_existing_root(&walk::resolve_root_path(path, context.tool_env), context)?;
        let listing =
            DirectoryListing::read_root(&root).map_err(|error| Error::from_file_operation("list", &root, error))?;
        let results = TopResults::new(context.get_search_output_limit());
        for entry in &listing.entries {
            if results.can_accept(&entry.path) {
                results.add_result(&entry.path, format_entry(entry, &listing));
            }
        }
        let content = match results.into_output(limit) {
            SearchOutput { text, is_truncated: true } => {
                let (listed_count, total) = (text.lines().count(), listing.entries.len());
                format!("{text}\n[{listed_count} of {total} entries. Use glob to find the others.]")
            }
            SearchOutput { text, .. } if text.is_empty() => "The directory is empty.".into(),
            SearchOutput { text, .. } => text,
        };
        Ok(content.into())
    }
}

fn format_entry(entry: &DirectoryEntry, listing: &DirectoryListing) -> String {
    let is_directory = entry.is_directory_or_link_to_one();
    let is_ignored = entry.is_ignored || (entry.file_type.is_dir() && listing.ignores_all_entries(&entry.path));
    let name = entry.path.file_name().unwrap_or_default().display();
    format!("{name}{}{}\n", if is_directory { "/" } else { "" }, if is_ignored { " (ignored)" } else { "" })
}
