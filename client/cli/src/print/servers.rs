//! The host's control requests about MCP servers.

use std::time::Duration;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, McpCallParams, McpDeliverParams, McpListParams, McpResourceParams, McpServer,
    McpServerParams, McpSetup, SessionId, UpdateParams, one_line,
};
use futures_util::FutureExt;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::describe;
use super::run::{Done, Run};
use super::wire::read;
use crate::error::{Error, Result};

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
enum Request {
    McpStatus,
    #[serde(rename_all = "camelCase")]
    McpReconnect {
        server_name: String,
    },
    #[serde(rename_all = "camelCase")]
    McpToggle {
        server_name: String,
        enabled: bool,
    },
    McpSetServers {
        servers: Map<String, Value>,
    },
    McpMessage {
        server_name: String,
        message: Value,
    },
    McpCall(Call),
    #[serde(rename_all = "camelCase")]
    McpReadResource {
        server_name: String,
        uri: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Call {
    tool: String,
    #[serde(default)]
    arguments: Map<String, Value>,
    /// Only a call that would run unasked is made.
    #[serde(default)]
    check_permissions: bool,
    /// The tool's own failure is a response, and no error.
    #[serde(default)]
    soft_error_result: bool,
    timeout_ms: Option<u64>,
    input_files: Option<Value>,
    output_files: Option<Value>,
}

impl Run<'_> {
    /// `None` leaves the response to a job.
    pub(super) async fn serve(&mut self, id: &str, fields: &Value) -> Result<Option<Value>> {
        let (connection, session_id) = (self.connection.clone(), self.id().session_id);
        let response = json!({});
        match read(fields)? {
            Request::McpStatus => {
                return self.later(id, async move {
                    Ok(json!({ "mcpServers": describe::servers(&connected(&connection, session_id, None).await?) }))
                });
            }
            Request::McpReconnect { server_name: name } => {
                let params =
                    McpServerParams { session_id: Some(session_id), new_session: None, name };
                return self.later(id, async move {
                    let trouble = connection.mcp_restart(params).await?.reason;
                    trouble.map_or(Ok(response), |reason| Err(Error::BadMessage(reason)))
                });
            }
            Request::McpToggle { server_name, enabled } => {
                let known = connection.session_describe(self.id()).await?.servers;
                if !known.iter().any(|server| server.name == server_name) {
                    return Err(Error::BadMessage(format!(
                        "there is no MCP server `{}`",
                        one_line(&server_name, 80)
                    )));
                }
                self.change_servers(|setup| {
                    setup.disabled.retain(|name| *name != server_name);
                    setup.disabled.extend((!enabled).then(|| server_name.clone()));
                })
                .await?;
                return self.later(id, async move {
                    connected(&connection, session_id, Some(server_name)).await.map(|_| response)
                });
            }
            Request::McpSetServers { servers } => return self.set_servers(id, servers).await,
            Request::McpMessage { server_name: name, message } => {
                connection.mcp_deliver(McpDeliverParams { session_id, name, message }).await?;
            }
            Request::McpCall(call) => return self.call_tool(id, call),
            Request::McpReadResource { server_name: name, uri } => {
                if !uri.starts_with("ui://") {
                    return Err(Error::BadMessage("only a ui:// resource can be read".into()));
                }
                let params = McpResourceParams { session_id, name, uri };
                return self
                    .later(id, async move { Ok(json!(connection.mcp_resource(params).await?)) });
            }
            Request::Other => return Err(super::control::unsupported(fields)),
        }
        Ok(Some(response))
    }

    /// The model learns nothing of it. A deny rule always holds.
    fn call_tool(&self, id: &str, call: Call) -> Result<Option<Value>> {
        if call.input_files.is_some() || call.output_files.is_some() {
            let cause = "input_files and output_files are for Anthropic's cloud sessions";
            return Err(Error::BadMessage(cause.into()));
        }
        let (connection, session_id) = (self.connection.clone(), self.id().session_id);
        let (tool, input) = (call.tool, Value::Object(call.arguments));
        let (terms, checks) = (Some(self.terms()), call.check_permissions);
        let params = McpCallParams { session_id, tool, input, terms, only_if_allowed: checks };
        let limit = call.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        self.later(id, async move {
            let called = connection.mcp_call(params);
            let late = |_| Error::BadMessage("the tool has not answered within timeout_ms".into());
            match tokio::time::timeout(limit, called).await.map_err(late)?? {
                output if output.is_error && !call.soft_error_result => {
                    Err(Error::BadMessage(output.text))
                }
                output => Ok(output.result),
            }
        })
    }

    /// For what waits for servers, some of which may live in the host.
    fn later(
        &self,
        id: &str,
        work: impl Future<Output = Result<Value>> + 'static,
    ) -> Result<Option<Value>> {
        let id = id.to_owned();
        self.jobs.push(work.map(|outcome| Done::Control(id, outcome)).boxed_local());
        Ok(None)
    }

    async fn change_servers(&mut self, change: impl FnOnce(&mut McpSetup)) -> Result<()> {
        let mut setup = self.wishes.shape.mcp.clone().unwrap_or_default();
        change(&mut setup);
        self.update(|it| UpdateParams { mcp: Some(setup.clone()), ..it }).await?;
        self.wishes.shape.mcp = Some(setup);
        Ok(())
    }

    /// They replace all that the host has given inline, and leave those of files alone.
    async fn set_servers(
        &mut self,
        id: &str,
        servers: Map<String, Value>,
    ) -> Result<Option<Value>> {
        let configs = self.wishes.shape.mcp.iter().flat_map(|setup| &setup.configs);
        let inline = configs.filter_map(|config| config["mcpServers"].as_object());
        let before: Vec<_> = inline.flat_map(Map::keys).cloned().collect();
        let added: Vec<_> = servers.keys().filter(|name| !before.contains(name)).collect();
        let removed: Vec<_> = before.iter().filter(|name| !servers.contains_key(*name)).collect();
        let mut response = json!({ "added": added, "removed": removed, "errors": {} });
        self.change_servers(|setup| {
            setup.configs.retain(Value::is_string);
            setup.configs.push(json!({ "mcpServers": servers }));
        })
        .await?;
        let (connection, session_id) = (self.connection.clone(), self.id().session_id);
        self.later(id, async move {
            for McpServer { name, reason, .. } in connected(&connection, session_id, None).await? {
                if let Some(reason) = reason.filter(|_| servers.contains_key(&name)) {
                    response["errors"][name] = reason.into();
                }
            }
            Ok(response)
        })
    }
}

/// Once none of them is starting any more.
async fn connected(
    connection: &Connection,
    id: SessionId,
    name: Option<String>,
) -> Result<Vec<McpServer>> {
    let params = McpListParams { session_id: Some(id), new_session: None, name, connect: true };
    Ok(connection.mcp_list(params).await?.servers)
}
