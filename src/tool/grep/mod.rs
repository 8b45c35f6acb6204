//! `grep`: finds lines by regular expression, with ripgrep's engine.

mod file_search;

use file_search::{FileSearcher, OutputMode};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::walk::{self, DirectoryEntry, GlobFilter, ParallelWalker, SearchOutput, SkipLog, SkipReason, TopResults};
use super::{Context, Need, Outcome, Tool, parse, pdf, spec};
use crate::context::{Error, Result, ToolKind, ToolSpec};
use crate::os::CancellationToken;

const MAX_CONTEXT_LINES: usize = 100;

/// The `grep` tool.
pub struct GrepTool;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    pattern: &'a str,
    path: Option<&'a str>,
    glob: Option<&'a str>,
    ignore_case: bool,
    context: usize,
    files_only: bool,
    // `before` and the following fields are not in the schema; models send these arguments because other agents define
    // them.
    before: Option<usize>,
    after: Option<usize>,
    limit: usize,
    literal: bool,
    multiline: bool,
    count: bool,
}

impl Arguments<'_> {
    fn build_matcher(&self) -> Result<RegexMatcher> {
        let mut builder = RegexMatcherBuilder::new();
        builder.case_insensitive(self.ignore_case).fixed_strings(self.literal).multi_line(true).crlf(true);
        builder.dot_matches_new_line(self.multiline).line_terminator(if self.multiline { None } else { Some(b'\n') });
        builder.build(self.pattern).map_err(|error| {
            let advice = match error.kind() {
                grep_regex::ErrorKind::NotAllowed(_) => "To match across lines, add multiline: true.",
                _ => "Escape with \\ what you mean literally.",
            };
            Error::failure(format!("{error}\n{advice}"))
        })
    }

    fn get_output_mode(&self) -> OutputMode {
        let lines = |line_count: Option<usize>| line_count.unwrap_or(self.context).min(MAX_CONTEXT_LINES);
        if self.count {
            OutputMode::Count
        } else if self.files_only {
            OutputMode::FileName
        } else {
            OutputMode::Lines { before: lines(self.before), after: lines(self.after) }
        }
    }
}

impl Tool for GrepTool {
    fn spec(&self) -> ToolSpec {
        let parameters = [
            ("pattern", "string", ""),
            ("path?", "string", "File or directory"),
            ("glob?", "string", "Only these files, e.g. *.{ts,tsx}"),
            ("ignore_case?", "boolean", ""),
            ("context?", "integer", "Lines around a match"),
            ("files_only?", "boolean", ""),
        ];
        spec(
            "grep",
            "Find lines by a ripgrep regex, as path:line:text. Skips what git ignores unless named.",
            &parameters,
        )
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Search
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        Ok(vec![Need::Read(walk::resolve_root_path(parse::<Arguments>(arguments)?.path, context.tool_env))])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let arguments: Arguments = parse(arguments)?;
        let tool_env = &**context.tool_env;
        let root = walk::resolve_existing_root(&walk::resolve_root_path(arguments.path, tool_env), context)?;
        let matcher = arguments.build_matcher()?;
        let filter = arguments.glob.map(|glob| GlobFilter::new(glob, &root, &tool_env.workspace)).transpose()?;
        let pdf_text = pdf::extract_text_if_pdf(&root, context)?;
        let max_bytes = context.get_search_output_limit();
        let results = TopResults::new(max_bytes);
        let skipped = SkipLog::default();
        let cancel = CancellationToken::get_current_token();
        ParallelWalker::new(filter.as_ref(), &skipped).visit_tree(&root, || {
            let mut searcher = FileSearcher::new(
                matcher.clone(),
                arguments.get_output_mode(),
                arguments.multiline,
                max_bytes,
                tool_env,
            );
            let (root, pdf_text, results, skipped, cancel) = (&root, &pdf_text, &results, &skipped, &cancel);
            move |DirectoryEntry { path, file_type, .. }: &DirectoryEntry| {
                if file_type.is_dir() || !results.can_accept(path) {
                    return;
                }
                // The permission engine has already authorized an explicitly requested file.
                let is_explicit = path.as_os_str() == root.as_os_str();
                if file_type.is_symlink() {
                    skipped.record_skip(SkipReason::Symlink, path);
                } else if !file_type.is_file() {
                    skipped.record_skip(SkipReason::SpecialFile, path);
                } else if !is_explicit && !tool_env.permissions.can_read_resolved("grep", path) {
                    skipped.record_skip(SkipReason::Secret, path);
                } else {
                    let (lines, skip_reason) = match pdf_text {
                        Some(text) => searcher.search_reader(path, &mut text.as_bytes(), is_explicit, cancel),
                        None => searcher.search_file(path, is_explicit, cancel),
                    };
                    if let Some(reason) = skip_reason {
                        skipped.record_skip(reason, path);
                    }
                    if !lines.is_empty() {
                        results.add_result(path, lines);
                    }
                }
            }
        })?;
        let SearchOutput { text, is_truncated } = results.into_output(arguments.limit);
        let has_no_results = text.is_empty() && !is_truncated;
        let mut content = if has_no_results { "No matches.".into() } else { text };
        if is_truncated {
            content += "\n[There are more matches. Narrow the pattern, path or glob, or use files_only.]";
        }
        Ok((content + &skipped.format_notes(has_no_results, &tool_env.workspace)).into())
    }
}
