//! `glob`: finds files by name.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Deserialize;
use serde_json::Value;

use super::walk::{self, DirectoryEntry, GlobFilter, ParallelWalker, SearchOutput, SkipLog, TopResults};
use super::{Context, Need, Outcome, Tool, parse, spec};
use crate::context::{Result, ToolKind, ToolSpec};
use crate::permission::split_at_wildcard;

/// The `glob` tool.
pub struct GlobTool;

#[derive(Deserialize)]
struct Arguments<'a> {
    pattern: &'a str,
    path: Option<&'a str>,
    #[serde(default)]
    limit: usize,
}

impl Arguments<'_> {
    /// Returns the search root and the pattern relative to that root. An absolute or `../` pattern determines its own
    /// root.
    fn resolve_root_and_pattern(&self, context: &Context) -> (PathBuf, String) {
        let root = walk::resolve_root_path(self.path, context.tool_env);
        if !self.pattern.starts_with(['/', '~']) && !self.pattern.starts_with("../") {
            return (root, self.pattern.into());
        }
        let (directory, rest) = split_at_wildcard(self.pattern);
        (
            context.tool_env.directories.expand_path(directory, &root),
            format!("./{}", if rest.is_empty() { "**" } else { rest }),
        )
    }
}

impl Tool for GlobTool {
    fn spec(&self) -> ToolSpec {
        let description =
            "Find files by a glob such as src/**/*.rs, or *.rs at any depth. Skips what git ignores unless named.";
        spec("glob", description, &[("pattern", "string", ""), ("path?", "string", "")])
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Search
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        Ok(vec![Need::List(parse::<Arguments>(arguments)?.resolve_root_and_pattern(context).0)])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let arguments: Arguments = parse(arguments)?;
        let workspace = &context.tool_env.workspace;
        let (root, pattern) = arguments.resolve_root_and_pattern(context);
        let root = walk::resolve_existing_root(&root, context)?;
        let filter = GlobFilter::new(&pattern, &root, workspace)?;
        let results = TopResults::new(context.get_search_output_limit());
        let total = AtomicUsize::new(0);
        let skipped = SkipLog::default();
        let visit = |entry: &DirectoryEntry| {
            total.fetch_add(1, Ordering::Relaxed);
            if results.can_accept(&entry.path) {
                let suffix = if entry.file_type.is_dir() { "/\n" } else { "\n" };
                results.add_result(&entry.path, workspace.format_display_path(&entry.path) + suffix);
            }
        };
        ParallelWalker::new(Some(&filter), &skipped).visit_tree(&root, || visit)?;
        let total = total.into_inner();
        let content = match results.into_output(arguments.limit) {
            _ if total == 0 => "No files match.".into(),
            SearchOutput { text, is_truncated: false } => text,
            SearchOutput { text, .. } => {
                format!("{text}\n[{} of {total} files. Narrow the pattern.]", text.lines().count())
            }
        };
        Ok((content + &skipped.format_notes(total == 0, workspace)).into())
    }
}
