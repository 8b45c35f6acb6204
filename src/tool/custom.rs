//! A tool defined in the settings: a sandboxed program that receives its arguments as JSON on stdin.

use serde_json::{Value, json};

use super::{Context, Need, Outcome, Tool, writer};
use crate::config::settings::CustomTool;
use crate::context::{Error, Result, ToolSpec};
use crate::os::ExitStatus;

/// A user-defined tool.
pub struct ConfiguredTool {
    pub name: String,
    pub settings: CustomTool,
}

impl Tool for ConfiguredTool {
    fn spec(&self) -> ToolSpec {
        let mut schema = self.settings.schema.clone().unwrap_or_default();
        schema.entry("type").or_insert("object".into());
        schema.entry("properties").or_insert(json!({}));
        ToolSpec { name: self.name.clone(), description: self.settings.description.clone(), schema: schema.into() }
    }

    fn needs(&self, arguments: &Value, _context: &Context) -> Result<Vec<Need>> {
        let schema = self.spec().schema;
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(missing) = required.into_iter().find(|name| arguments.get(name).is_none()) {
            return Err(Error::failure(format!("Wrong arguments: `{missing}` is missing. Follow the tool's schema.")));
        }
        writer::reject_redaction_placeholder(arguments.to_string().as_bytes(), b"")?;
        Ok(vec![if self.settings.read_only {
            Need::Use { detail: String::new(), read_only: true }
        } else {
            Need::CustomTool
        }])
    }

    fn is_read_only(&self) -> bool {
        self.settings.read_only
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let timeout = self.settings.timeout.unwrap_or(context.tool_env.get_settings().timeouts.command);
        let command = context.tool_env.shell.build_configured_command(&self.settings.command, context.sandbox)?;
        context.tool_env.secrets.scan_workspace_once();
        Ok(
            match command.capture_output(
                format!("{arguments}\n").as_bytes(),
                timeout,
                context.start_capture(context.get_output_limit()),
                context.get_call_scope(),
            )? {
                (ExitStatus::Exited(0), output) => output.trim_end().to_owned().into(),
                (exit_status, output) => {
                    Outcome { is_error: true, ..format!("{}\n[{exit_status}]", output.trim_end()).into() }
                }
            },
        )
    }
}
