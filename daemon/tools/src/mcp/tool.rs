//! A server's tools, and the one that stands in for them until the user has logged in.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use clauded_policy::{Access, McpAccess};
use clauded_proto::{mcp_alias, mcp_full_name, one_line};
use serde_json::{Value, json};

use super::catalog::TEXT_CHARS;
use super::{Caller, McpError, Server, content, cut, items, schema, text};
use crate::built_in::blocking;
use crate::{
    Arguments, Call, Control, Nature, Tool, ToolContext, ToolError, ToolOutput, ToolSpec, tool_spec,
};

/// Among a call's answers: the `inputResponses` and `requestState` with which it goes on, as JSON.
pub const RESUMPTION: &str = "mcp resumption";
const NAME_BYTES: usize = 64;
const INVALID_PARAMS: i32 = -32602;

#[derive(Clone)]
pub(super) struct McpTool {
    spec: Arc<ToolSpec>,
    server: Weak<Server>,
    /// As the server knows it.
    own_name: String,
    access: McpAccess,
}

struct McpCall {
    tool: McpTool,
    server: Arc<Server>,
    input: Value,
    context: ToolContext,
}

struct Authenticate {
    spec: ToolSpec,
    server: Arc<Server>,
}

struct Authentication {
    name: String,
    server: Arc<Server>,
    callback: Option<String>,
}

impl McpTool {
    /// `taken` holds the other tools by name, and gets this one.
    pub(super) fn new(
        server: &Arc<Server>,
        mut listed: Value,
        taken: &mut HashMap<String, McpAccess>,
    ) -> Result<Self, String> {
        let (schema, choices) = schema::adapt(listed["inputSchema"].take())?;
        let (recipe, own_name, meta) = (server.recipe(), text(&listed["name"]), &listed["_meta"]);
        let full_name = mcp_full_name(&recipe.name, own_name);
        let is_free = full_name.len() <= NAME_BYTES && !taken.contains_key(&full_name);
        let name = if is_free { full_name.clone() } else { mcp_alias(&recipe.name, own_name) };
        if taken.contains_key(&name) {
            return Err("another tool has its name".into());
        }
        let is_read_only = listed["annotations"]["readOnlyHint"].as_bool();
        let access = McpAccess::Tool { full_name, is_read_only };
        taken.insert(name.clone(), access.clone());
        let description = cut(text(&listed["description"]), TEXT_CHARS) + &cut(&choices, 500);
        let hints = [own_name, text(&listed["title"]), text(&meta["anthropic/searchHint"])];
        let spec = ToolSpec {
            is_deferred: !recipe.config.always_load && meta["anthropic/alwaysLoad"] != true,
            ..ToolSpec::new(&name, &description, schema)
        };
        Ok(Self {
            spec: Arc::new(spec.hinted(&cut(&hints.join(" "), 300)).capped(server.result_chars())),
            server: Arc::downgrade(server),
            own_name: own_name.to_owned(),
            access,
        })
    }
}

impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn prepare(&self, input: &Value, context: ToolContext) -> Result<Box<dyn Call>, ToolError> {
        let gone = || ToolError::Failed("This tool's server is no longer configured.".into());
        let server = self.server.upgrade().ok_or_else(gone)?;
        let mut required = items(&self.spec.input_schema["required"]).iter().map(text);
        if let Some(name) = required.find(|name| input.get(name).is_none()) {
            return Err(ToolError::InvalidInput(format!("`{name}` is missing.")));
        }
        Ok(Box::new(McpCall { tool: self.clone(), server, input: input.clone(), context }))
    }
}

#[async_trait]
impl Call for McpCall {
    fn access(&self) -> Access {
        Access::Mcp(self.tool.access.clone())
    }

    fn summary(&self) -> String {
        let fields = self.input.as_object().into_iter().flatten();
        let fields: Vec<_> = fields.map(|(name, value)| format!("{name}: {value}")).collect();
        one_line(&fields.join(", "), 200)
    }

    /// A server's word is good enough to run calls side by side, but not to run one twice.
    fn nature(&self) -> Nature {
        let parallel_safe =
            matches!(self.tool.access, McpAccess::Tool { is_read_only: Some(true), .. });
        Nature { parallel_safe, ..Nature::default() }
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let Self { tool, server, input, context } = *self;
        let resumed = control.answers.get(RESUMPTION).and_then(|it| serde_json::from_str(it).ok());
        let mut params: Value = resumed.filter(Value::is_object).unwrap_or(json!({}));
        (params["name"], params["arguments"]) = (tool.own_name.into(), input);
        let with_schema =
            |text: &str| format!("{text}\n\nInput schema: {}", tool.spec.input_schema);
        match server.perform("tools/call", params, &context, &control).await {
            // Servers on the usual libraries report bad input as a result.
            Ok(output) if output.is_error && is_about_input(&output.text) => {
                Ok(ToolOutput { text: with_schema(&output.text), ..output })
            }
            Ok(output) => Ok(output),
            Err(error @ McpError::Refused { code: INVALID_PARAMS, .. }) => {
                Err(ToolError::Failed(with_schema(&server.explain(&error))))
            }
            Err(error) => Err(ToolError::Failed(server.explain(&error))),
        }
    }
}

fn is_about_input(text: &str) -> bool {
    text.contains("-32602") || text.contains("validation error")
}

impl Server {
    /// Calls a tool by the server's own name for it, with nobody to ask. Media is left out.
    pub async fn call_tool(
        self: &Arc<Self>,
        name: &str,
        input: Value,
    ) -> Result<ToolOutput, McpError> {
        Ok(self.call_tool_in_full(name, input).await?.0)
    }

    /// The same, with the result as it was sent.
    pub async fn call_tool_in_full(
        self: &Arc<Self>,
        name: &str,
        input: Value,
    ) -> Result<(ToolOutput, Value), McpError> {
        let params = json!({ "name": name, "arguments": input });
        let result = self.request("tools/call", params, &Caller::default()).await?;
        Ok((content::output(&result, None), result))
    }

    pub async fn read_resource(self: &Arc<Self>, uri: &str) -> Result<String, McpError> {
        Ok(content::output(&self.read_resource_in_full(uri).await?, None).text)
    }

    pub async fn read_resource_in_full(self: &Arc<Self>, uri: &str) -> Result<Value, McpError> {
        self.request("resources/read", json!({ "uri": uri }), &Caller::default()).await
    }

    pub fn authenticate_tool(self: &Arc<Self>) -> Arc<dyn Tool> {
        let (spec, name) = (tool_spec!("McpAuthenticate").deferred(), &self.recipe().name);
        let spec = ToolSpec {
            name: clauded_proto::mcp_prefix(name) + "authenticate",
            description: spec.description.replace("{server}", name),
            ..spec
        };
        let name =
            if spec.name.len() > NAME_BYTES { mcp_alias(name, "authenticate") } else { spec.name };
        Arc::new(Authenticate { spec: ToolSpec { name, ..spec }, server: Arc::clone(self) })
    }

    /// A request for one of the model's calls.
    pub(super) async fn perform(
        self: &Arc<Self>,
        method: &str,
        params: Value,
        context: &ToolContext,
        control: &Control,
    ) -> Result<ToolOutput, McpError> {
        let caller = Caller {
            call: Some((context.session_id.clone(), context.call_id.clone())),
            progress: Some(&*control.progress),
            cancel: control.cancel.clone(),
        };
        let result = self.request(method, params, &caller).await?;
        let folder = context.session_folder.clone();
        let output = blocking(move || Ok(content::output(&result, Some(&folder)))).await;
        output.map_err(|error| McpError::Failed(format!("sent what can't be read: {error}")))
    }

    pub(super) fn result_chars(&self) -> usize {
        let tokens = self.recipe().env.get("MAX_MCP_OUTPUT_TOKENS").and_then(|it| it.parse().ok());
        tokens.unwrap_or(25_000_usize).saturating_mul(4)
    }
}

impl Tool for Authenticate {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn prepare(&self, input: &Value, _: ToolContext) -> Result<Box<dyn Call>, ToolError> {
        let callback = Arguments::new(&self.spec, input)?.optional_string("callback_url")?;
        let (name, server) = (self.spec.name.clone(), Arc::clone(&self.server));
        Ok(Box::new(Authentication { name, server, callback: callback.map(str::to_owned) }))
    }
}

#[async_trait]
impl Call for Authentication {
    fn access(&self) -> Access {
        Access::Mcp(McpAccess::Tool { full_name: self.name.clone(), is_read_only: Some(true) })
    }

    fn summary(&self) -> String {
        String::new()
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let work = async {
            Ok(match &self.callback {
                Some(url) if self.server.take_callback(url).await? => "Logged in.".to_owned(),
                Some(_) => "The login is still under way.".to_owned(),
                None => format!(
                    "Ask the user to open this address and log in. The server's tools appear once \
                     they have.\n{}",
                    self.server.begin_login().await?.1
                ),
            })
        };
        let text =
            control.cancel.run_until_cancelled(work).await.unwrap_or(Err(McpError::Cancelled));
        let text = text.map_err(|error| ToolError::Failed(self.server.explain(&error)))?;
        Ok(ToolOutput { text, ..ToolOutput::default() })
    }
}
