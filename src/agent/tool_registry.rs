//! The tools available to one session.

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Setup;
use super::search::SearchTool;
use super::subagent::{self, SubAgentTool};
use crate::context::{Error, Result, ToolCall, ToolKind, ToolSpec, UserCommand, text};
use crate::extension::library::AgentRole;
use crate::model::Model;
use crate::tool::arguments::{self, ArgumentMap};
use crate::tool::{self, Tool, ToolEnv};

/// Built-in tools that a custom tool of the same name overrides, because user configurations commonly define tools with
/// these names.
const OVERRIDABLE_TOOLS: [&str; 3] = ["ask", "fetch", "search"];

/// The subset of tools available to a session.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ToolAccess {
    Full,
    SubAgent,
    ReadOnlySubAgent,
}

/// A tool with its cached `ToolSpec`.
#[derive(Clone)]
pub(super) struct RegisteredTool {
    pub spec: Arc<ToolSpec>,
    pub tool: Arc<dyn Tool>,
    pub is_built_in: bool,
}

/// The tool that a call refers to, with the call's normalized arguments or a validation error.
pub(super) struct ResolvedCall {
    pub registered: RegisteredTool,
    pub arguments: Result<Value>,
}

/// The tools of a session, independent of its model. The list is built lazily.
pub struct ToolRegistry {
    setup: Arc<Setup>,
    tool_env: Arc<ToolEnv>,
    access: ToolAccess,
    /// The tool restrictions from a sub-agent's role definition.
    pub(super) role: AgentRole,
    tools: OnceCell<Vec<RegisteredTool>>,
}

/// Creates every built-in, custom and embedder tool, including those unavailable to a given session.
pub(super) fn create_all_tools(setup: &Arc<Setup>) -> Vec<RegisteredTool> {
    let settings = setup.get_settings();
    let register = |tool: Arc<dyn Tool>, is_built_in| RegisteredTool { spec: Arc::new(tool.spec()), tool, is_built_in };
    let mut tools: Vec<_> =
        tool::create_builtin_tools(&settings).into_iter().map(|tool| register(tool, true)).collect();
    tools.extend(tool::create_custom_tools(&settings).into_iter().map(|tool| register(tool, false)));
    tools.push(register(Arc::new(SubAgentTool(setup.clone())), true));
    tools.extend(setup.options.extra_tools.iter().map(|tool| register(tool.clone(), false)));
    tools.push(register(Arc::new(SearchTool(setup.clone())), true));
    let custom_names: Vec<_> = tools
        .iter()
        .filter(|registered| !registered.is_built_in)
        .map(|registered| registered.spec.name.clone())
        .collect();
    tools.retain(|registered| {
        !(registered.is_built_in
            && OVERRIDABLE_TOOLS.contains(&&*registered.spec.name)
            && custom_names.contains(&registered.spec.name))
    });
    tools
}

impl Setup {
    /// Returns a function that maps the name of any tool of this run to its kind.
    pub(crate) fn build_kind_lookup(self: &Arc<Setup>) -> impl Fn(&str) -> ToolKind + use<> {
        let kinds: Vec<_> =
            create_all_tools(self).iter().map(|registered| (registered.spec.clone(), registered.tool.kind())).collect();
        move |name| match kinds.iter().find(|(spec, _)| spec.name == name) {
            Some((_, kind)) => *kind,
            None if name == UserCommand::TOOL => ToolKind::UserCommand,
            None => ToolKind::Other,
        }
    }
}

impl ToolRegistry {
    pub(super) fn new(setup: Arc<Setup>, tool_env: Arc<ToolEnv>, access: ToolAccess) -> ToolRegistry {
        ToolRegistry { setup, tool_env, access, role: AgentRole::default(), tools: OnceCell::new() }
    }

    pub fn iter_specs(&self) -> impl DoubleEndedIterator<Item = &Arc<ToolSpec>> {
        let is_interactive = self.setup.options.is_interactive;
        self.get_registered_tools()
            .iter()
            .filter(move |registered| is_interactive || !registered.tool.requires_user())
            .map(|registered| &registered.spec)
    }

    /// Returns a function that maps a tool name to its `ToolKind`. Includes disabled tools, because a stored call may
    /// refer to a disabled tool.
    pub fn build_kind_lookup(&self) -> impl Fn(&str) -> ToolKind + use<> {
        self.setup.build_kind_lookup()
    }

    /// Returns whether the tool `name` is registered. Includes interactive tools in a non-interactive run, so that a
    /// script can resume a conversation with the same prefix.
    pub(super) fn contains(&self, name: &str) -> bool {
        self.find_tool(name).is_some()
    }

    /// Returns the tool definitions to send to `model`.
    pub(super) fn list_specs_for_model(&self, model: &Model) -> Vec<Arc<ToolSpec>> {
        // Small models are biased toward the tools listed last, so reverse the order to list the most frequently used
        // tools last.
        let mut specs: Vec<_> = self.iter_specs().rev().cloned().collect();
        if self.contains("edit") {
            let unused = if model.apply_patch { "edit" } else { "apply_patch" };
            specs.retain(|spec| spec.name != unused);
        }
        if !SearchTool::supports_model(model)
            && self.find_tool(SearchTool::NAME).is_some_and(|search| search.is_built_in)
        {
            specs.retain(|spec| spec.name != SearchTool::NAME);
        }
        specs
    }

    /// Resolves `call` to a tool and normalizes the arguments. If `offered` is set, only tools in `offered` match.
    pub(super) fn resolve_call(&self, call: &ToolCall, offered: Option<&[Arc<ToolSpec>]>) -> Result<ResolvedCall> {
        let is_offered = |name: &str| offered.is_none_or(|offered| offered.iter().any(|spec| spec.name == name));
        let names = self.get_registered_tools().iter().map(|registered| registered.spec.name.as_str());
        let names: Vec<&str> = names.filter(|name| is_offered(name)).collect();
        let mut fields = arguments::parse_object(&call.arguments);
        let name = match &mut fields {
            _ if names.contains(&call.name.as_str()) => Some(call.name.as_str()),
            Ok(fields) => arguments::resolve_tool_alias(&call.name, fields, &names),
            Err(_) => arguments::resolve_tool_alias(&call.name, &mut ArgumentMap::new(), &names),
        };
        let Some(registered) = name.and_then(|name| self.find_tool(name)) else {
            let name = text::truncate_line(&call.name, 64);
            return Err(Error::failure(format!("There is no tool `{name}`. The tools are: {}.", names.join(", "))));
        };
        // Custom tools receive their arguments unmodified.
        if registered.is_built_in {
            fields = fields.and_then(|fields| arguments::normalize_arguments(&registered.spec, fields));
        }
        if let ("bash", Ok(fields)) = (registered.spec.name.as_str(), &fields)
            && let Some(patch) = arguments::extract_shell_patch(fields)
            && let Some(apply_patch) = self.find_tool("apply_patch")
        {
            return Ok(ResolvedCall { registered: apply_patch.clone(), arguments: Ok(json!({"patch": patch})) });
        }
        Ok(ResolvedCall { registered: registered.clone(), arguments: fields.map(Value::Object) })
    }

    fn find_tool(&self, name: &str) -> Option<&RegisteredTool> {
        self.get_registered_tools().iter().find(|registered| registered.spec.name == name)
    }

    fn get_registered_tools(&self) -> &[RegisteredTool] {
        self.tools.get_or_init(|| {
            let mut tools: Vec<_> =
                create_all_tools(&self.setup).into_iter().filter(|registered| self.is_enabled(registered)).collect();
            if let Some(registered) =
                tools.iter_mut().find(|registered| registered.is_built_in && registered.tool.kind() == ToolKind::Agent)
            {
                subagent::add_roles_to_spec(Arc::make_mut(&mut registered.spec), self.tool_env.get_agents());
            }
            tools
        })
    }

    fn is_enabled(&self, registered: &RegisteredTool) -> bool {
        let name = registered.spec.name.as_str();
        let matches_name = |requested: &String| requested == name || (requested == "edit" && name == "apply_patch");
        if self.setup.options.only_tools.as_ref().is_some_and(|only| !only.iter().any(matches_name)) {
            return false;
        }
        let has_access = match self.access {
            ToolAccess::Full => true,
            ToolAccess::SubAgent => registered.tool.kind() != ToolKind::Agent && !registered.tool.requires_user(),
            ToolAccess::ReadOnlySubAgent => registered.tool.is_read_only(),
        };
        has_access && self.role.can_use_tool(name) && registered.tool.is_available(&self.tool_env)
    }
}
