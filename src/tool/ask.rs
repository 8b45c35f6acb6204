//! `ask`: prompts the user with a question from the model.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, Need, Outcome, Tool, parse, spec};
use crate::context::{Error, ModelQuestion, Result, ToolSpec};
use crate::os;

const MAX_OPTIONS: usize = 9;

/// The `ask` tool.
pub struct AskTool;

#[derive(Deserialize)]
struct Arguments {
    question: String,
    #[serde(default)]
    options: Vec<String>,
}

impl Tool for AskTool {
    fn spec(&self) -> ToolSpec {
        let description = "Ask the user, only for a decision that you cannot make or look up.";
        let mut spec = spec("ask", description, &[("question", "string", ""), ("options?", "array", "")]);
        spec.schema["properties"]["options"]["items"] = json!({"type": "string"});
        spec
    }

    fn requires_user(&self) -> bool {
        true
    }

    fn needs(&self, _: &Value, _: &Context) -> Result<Vec<Need>> {
        Ok(vec![Need::Use { detail: String::new(), read_only: true }])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let Arguments { question, options } = parse(arguments)?;
        if question.trim().is_empty() || options.len() > MAX_OPTIONS {
            return Err(Error::failure(format!("Give a question, and at most {MAX_OPTIONS} options.")));
        }
        let reply = context.output.ask_question(&ModelQuestion { call_id: context.call_id.into(), question, options });
        os::check_cancellation()?;
        Ok(match reply {
            Some(reply) => format!("The user answered: {reply}").into(),
            None => "No answer came. Decide yourself and say what you assumed, or end your turn with the question."
                .to_owned()
                .into(),
        })
    }
}
