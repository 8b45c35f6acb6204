//! Expands environment variables in settings values.

use super::read_env_variable;
use crate::context::{Error, Result, text};

/// One `${NAME}` or `${NAME:-default}` reference, with the preceding and following text.
struct VariableReference<'a> {
    before: &'a str,
    /// The text between the braces.
    expression: &'a str,
    after: &'a str,
}

impl<'a> VariableReference<'a> {
    fn find_first_reference(text: &'a str) -> Option<VariableReference<'a>> {
        let (before, rest) = text.split_once("${")?;
        let (expression, after) = rest.split_once('}')?;
        Some(VariableReference { before, expression, after })
    }

    /// Returns the variable name, or `None` if `expression` is not a valid name.
    fn parse_name(&self) -> Option<&'a str> {
        let name = self.expression.split(":-").next()?;
        // Some editors write `${env:NAME}`.
        let name = name.strip_prefix("env:").unwrap_or(name);
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_name.then_some(name)
    }

    fn resolve_value(&self) -> Result<String> {
        let Some(name) = self.parse_name() else { return Ok(format!("${{{}}}", self.expression)) };
        let default = self.expression.split_once(":-").map(|(_, default)| default.to_owned());
        match read_env_variable(name).or(default) {
            Some(value) => Ok(value),
            None if std::env::var_os(name).is_some() => Ok(String::new()),
            None => {
                let name = text::truncate_line(name, 80);
                let hint = format!("Set it, or write ${{{name}:-default}}");
                Err(Error::usage(format!("its settings use the variable {name}, which is not set. {hint}.")))
            }
        }
    }
}

/// Expands `${NAME}` and `${NAME:-default}` in `text`, non-recursively. Other `$` characters are preserved.
pub fn expand_variables(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some(reference) = VariableReference::find_first_reference(text) {
        expanded.push_str(reference.before);
        expanded.push_str(&reference.resolve_value()?);
        text = reference.after;
    }
    Ok(expanded + text)
}

/// Returns the names of the variables that `text` references.
pub fn list_variable_names(mut text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    while let Some(reference) = VariableReference::find_first_reference(text) {
        names.extend(reference.parse_name());
        text = reference.after;
    }
    names
}
