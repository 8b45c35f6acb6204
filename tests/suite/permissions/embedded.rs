//! Permission rules for tools registered by a program that embeds the library.

use std::sync::Arc;

use hame::agent::{AppDirectories, Options, Session, Setup};
use hame::context::{NullOutput, Result, ToolCall, ToolSpec};
use hame::tool::{self, Context, Need, Outcome, Tool};
use serde_json::{Value, json};

use crate::support::*;

/// A tool that declares a write to its `path` argument.
struct TouchTool;

impl Tool for TouchTool {
    fn spec(&self) -> ToolSpec {
        tool::spec("touch", "Touch a file.", &[("path", "string", "")])
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        Ok(vec![Need::Write(context.tool_env.locate(arguments["path"].as_str().unwrap()))])
    }

    fn run(&self, _: &Value, _: &Context) -> Result<Outcome> {
        Ok("touched".to_owned().into())
    }
}

#[test]
fn custom_tool_rule_applies_to_tool_writes() {
    let env = TestEnvironment::new();
    let [home, settings, state] = ["", "settings", "state"].map(|directory| env.home.join(directory));
    let options = Options {
        cwd: Some(env.project.clone()),
        directories: Some(AppDirectories { home, settings, state }),
        allow: vec!["touch:docs/**".into()],
        deny: vec!["touch:docs/final.md".into()],
        extra_tools: vec![Arc::new(TouchTool)],
        ..Options::default()
    };
    let mut session = Session::open_without_model(Setup::load(options).unwrap()).unwrap();
    for (path, expected) in [("docs/a.md", "touched"), ("docs/final.md", "touch:docs/final.md"), ("b.md", "approval")] {
        let call = ToolCall { id: "call".into(), name: "touch".into(), arguments: json!({"path": path}).to_string() };
        assert_contains(&session.call_tool(&call, &NullOutput).unwrap().0.content, expected);
    }
}
