//! `hame io`: sends one model request, without a session and without running tools.

use std::rc::Rc;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{Args, run};
use crate::agent::Setup;
use crate::context::{Error, Event, Message, Output, Result, ToolSpec, TurnResult};
use crate::os;
use crate::provider::{ModelClient, ModelReply, ModelRequest, discover};
use crate::store::Redacted;
use crate::ui::{BufferedStdout, JsonlOutput};

/// The JSON input. Compatible with the handler protocol, so that `hame io` can serve as a handler.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestInput {
    system: String,
    summary: Option<String>,
    messages: Vec<Message>,
    prompt: Option<String>,
    tools: Vec<Arc<ToolSpec>>,
}

pub fn run_io_command(args: &Args) -> Result<()> {
    let stdout = Rc::new(BufferedStdout::default());
    let _hook_guard = os::set_wait_hook(stdout.clone());
    let output = JsonlOutput(stdout.clone());
    let outcome = send_request(args, &output);
    match &outcome {
        Ok(turn_result) => output.emit(Event::Final(turn_result.clone())),
        Err(error) => output.emit(Event::Error(error.clone())),
    }
    stdout.flush()?;
    outcome?;
    Ok(())
}

impl RequestInput {
    /// Parses `source` as an object with `messages` or `prompt`, or as an array of messages, falling back to a
    /// plain-text prompt.
    fn parse(source: String) -> Result<RequestInput> {
        let build_parse_error =
            |error| Error::usage(format!("the input looks like a JSON context but is not one: {error}"));
        let has_context_key = ["\"messages\"", "\"prompt\""].iter().any(|key| source.contains(key));
        if has_context_key && source.trim_start().starts_with('{') {
            return serde_json::from_str(&source).map_err(build_parse_error);
        }
        if serde_json::from_str::<Value>(&source).is_ok_and(|value| value[0].get("role").is_some()) {
            return Ok(RequestInput {
                messages: serde_json::from_str(&source).map_err(build_parse_error)?,
                ..RequestInput::default()
            });
        }
        Ok(RequestInput { prompt: Some(source), ..RequestInput::default() })
    }
}

/// Reads the input, and moves its `summary` and `prompt` into `messages`.
fn read_request_input(args: &Args) -> Result<RequestInput> {
    let input = run::read_prompt_input(args)?;
    let mut request_input = RequestInput::parse(input.text)?;
    if let Some(summary) = request_input.summary.take() {
        request_input.messages.insert(0, Message::note(summary));
    }
    if let Some(prompt) = request_input.prompt.take() {
        request_input.messages.push(Message { attached: input.attached, ..Message::user(prompt) });
    }
    if request_input.messages.is_empty() {
        return Err(Error::usage("the context has no messages"));
    }
    Ok(request_input)
}

fn send_request(args: &Args, output: &dyn Output) -> Result<TurnResult> {
    let RequestInput { system, messages, tools, .. } = read_request_input(args)?;
    let setup = Setup::load(args.parse_no_save_options()?)?;
    let Setup { options, directories, store, .. } = &*setup;
    let settings = &setup.get_settings();
    let model = discover::describe_model(&options.choice.resolve_model(settings, directories)?, store)?;
    let id = os::generate_random_hex(6);
    output.emit(Event::Session {
        version: 1,
        id: id.clone(),
        provider: model.endpoint.id.clone(),
        model: model.id.clone(),
    });
    let system = [system.as_str(), options.system.as_deref().unwrap_or_default()].join("\n\n");
    let effort = options.effort.or(settings.effort);
    let secrets = setup.create_secrets();
    secrets.scan_workspace();
    let (system, messages) = (Redacted::new(system.trim().to_owned(), &*secrets), Redacted::new(messages, &*secrets));
    let request = ModelRequest {
        system: system.as_deref(),
        tools: &tools,
        effort,
        ..ModelRequest::new(&model, messages.as_deref(), &id)
    };
    let mut reply = ModelReply::default();
    ModelClient { settings, secrets: &secrets, store, unattended: None }
        .request_completion(&request, output, &mut reply)?;
    output.emit(Event::Usage(reply.sum_usage()));
    if let Some(reply_error) = reply.to_error() {
        return Err(reply_error);
    }
    for call in &reply.message.calls {
        output.emit(Event::from_tool_call(call, crate::context::ToolKind::Other));
    }
    Ok(TurnResult { usage: reply.sum_usage(), content: reply.message.content, ..TurnResult::default() })
}
