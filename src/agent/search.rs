//! `search`: runs a web search through the model's provider.
//!
//! The search is a separate request, so that the fetched pages are not added to the conversation.

use std::fmt::Write;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Setup;
use crate::config::settings::Effort;
use crate::context::{Error, Message, NullOutput, Result, ToolKind, ToolSpec, text};
use crate::model::Model;
use crate::provider::{ModelClient, ModelReply, ModelRequest, get_search_price};
use crate::store::Redacted;
use crate::tool::{Context, Need, Outcome, Tool, parse, spec};

const SEARCH_PROMPT: &str = "Search the web for the user's query. Report what you found, briefly and exactly, with the \
address of each source. Say so if you found nothing.";
const MAX_SOURCES: usize = 20;

/// The tool that searches the web.
pub(super) struct SearchTool(pub Arc<Setup>);

/// The arguments of a `search` call.
#[derive(Deserialize)]
struct SearchArguments<'a> {
    query: &'a str,
}

impl SearchTool {
    pub const NAME: &str = "search";

    pub fn supports_model(model: &Model) -> bool {
        get_search_price(model).is_some()
    }

    /// Returns the conversation's model, or the default model for a direct call. Fails if the model does not support
    /// web search.
    fn select_model(&self, context: &Context) -> Result<Model> {
        let model = match context.model {
            Some(model) => model.clone(),
            None => self.0.options.choice.resolve_model(&self.0.get_settings(), &self.0.directories)?,
        };
        if !SearchTool::supports_model(&model) {
            return Err(Error::failure(format!(
                "{} has no web search. Use fetch with a URL.",
                model.format_qualified_name()
            )));
        }
        Ok(model)
    }
}

impl Tool for SearchTool {
    fn spec(&self) -> ToolSpec {
        spec(SearchTool::NAME, "Search the web. Gives findings with their URLs.", &[("query", "string", "")])
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Fetch
    }

    fn needs(&self, arguments: &Value, _context: &Context) -> Result<Vec<Need>> {
        match parse::<SearchArguments>(arguments)?.query.trim() {
            "" => Err(Error::failure("`query` is empty. Say what to search for.")),
            query => Ok(vec![Need::WebSearch(query.into())]),
        }
    }

    fn is_concurrent(&self) -> bool {
        true
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let Setup { store, usage_tracker, .. } = &*self.0;
        let model = self.select_model(context)?;
        usage_tracker.check_cost_limit()?;
        let secrets = &*context.tool_env.secrets;
        let query = Redacted::new(vec![Message::user(parse::<SearchArguments>(arguments)?.query)], secrets);
        let system = Redacted::new(SEARCH_PROMPT.to_owned(), secrets);
        let request = ModelRequest {
            system: system.as_deref(),
            effort: Some(Effort::Low),
            web_search: true,
            ..ModelRequest::new(&model, query.as_deref(), "search")
        };
        let client = ModelClient { settings: &self.0.get_settings(), secrets, store, unattended: None };
        let mut reply = ModelReply::default();
        let outcome = client.request_completion(&request, &NullOutput, &mut reply);
        let usage = reply.sum_usage();
        if usage.sum_total_tokens() > 0 {
            usage_tracker.add_run_usage(usage, context.output);
        }
        crate::os::check_cancellation()?;
        let failure = match outcome {
            Ok(()) if reply.sources.is_empty() => reply.to_error(),
            Ok(()) => None,
            Err(error) => Some(error.into()),
        };
        Ok(match failure {
            Some(error) => Outcome { is_error: true, usage, ..format!("The search failed: {error}").into() },
            None => Outcome { usage, ..format_search_results(&reply).into() },
        })
    }
}

fn format_search_results(reply: &ModelReply) -> String {
    let mut findings = reply.message.content.trim().to_owned();
    if !reply.sources.is_empty() {
        findings.push_str("\n\nSources:");
    }
    for source in reply.sources.iter().take(MAX_SOURCES) {
        let _ = write!(findings, "\n- {} {}", text::truncate_line(&source.title, 100), source.url);
    }
    findings
}
