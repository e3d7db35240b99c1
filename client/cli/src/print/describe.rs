//! What the host is told of a session: in answer to `initialize`, and as each turn opens.

use clauded_proto::{
    AgentTypesResponse, ApiClient, CommandListResponse, ContextResponse, InstructionsResponse,
    KeySource, McpServer, McpState, PluginListResponse, SettingsParams, SkillListResponse,
};
use serde_json::{Value, json};

use super::run::Run;
use crate::error::Result;

/// The release of Claude Code whose protocol this follows. The SDKs go by it.
pub(super) const FOLLOWED_VERSION: &str = "2.1.358";

/// What comes from files, and so is read once and again only when the host asks.
pub(super) struct Catalog {
    commands: CommandListResponse,
    agents: AgentTypesResponse,
    skills: SkillListResponse,
    plugins: PluginListResponse,
    instructions: InstructionsResponse,
}

impl Run<'_> {
    /// `is_applied` says whether the request was in time to shape the session.
    pub(super) async fn introduction(&mut self, is_applied: bool) -> Result<Value> {
        let (now, catalog) =
            (self.connection.session_describe(self.id()).await?, self.catalog().await?);
        let models = now.models.iter().map(|it| {
            json!({ "value": it.alias, "resolvedModel": it.model, "displayName": it.alias, "description": it.model })
        });
        let mut introduction = json!({
            "commands": catalog.commands(),
            "agents": catalog.agents(),
            "models": models.collect::<Vec<_>>(),
            "account": { "apiKeySource": key_source(now.key_source) },
            "output_style": catalog.instructions.output_style,
            "available_output_styles": catalog.styles(),
            "claude_code_version": FOLLOWED_VERSION,
            "hook_on_failure_supported": true,
            "hooks_applied": is_applied,
            "plugins_applied": is_applied,
            "settings_applied": is_applied,
            "mcp_servers_applied": is_applied,
        });
        if is_applied && self.began_with_deferred {
            introduction["resumes_deferred_tool"] = true.into();
        }
        Ok(introduction)
    }

    /// Prints the `init` that opens a turn, unless it has had one.
    pub(super) async fn open_turn(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.stream.owes_init) {
            return Ok(());
        }
        let now = self.connection.session_describe(self.id()).await?;
        let servers = now.servers.iter().map(|it| json!({ "name": it.name, "status": state(it) }));
        let mut init = json!({
            "cwd": self.session.cwd,
            "model": self.session.model,
            "permissionMode": self.wishes.mode.unwrap_or(self.session.permission_mode),
            "tools": now.tools,
            "mcp_servers": servers.collect::<Vec<_>>(),
            "apiKeySource": key_source(now.key_source),
            "claude_code_version": FOLLOWED_VERSION,
            "clauded_version": env!("CARGO_PKG_VERSION"),
        });
        let catalog = self.catalog().await?;
        init["slash_commands"] = catalog.commands.commands.iter().map(|it| &*it.name).collect();
        init["agents"] = catalog.agents.agent_types.iter().map(|it| &*it.name).collect();
        init["skills"] = catalog.skills.skills.iter().map(|it| &*it.name).collect();
        init["plugins"] = catalog.plugins();
        init["output_style"] = json!(catalog.instructions.output_style);
        self.system("init", init);
        Ok(())
    }

    pub(super) async fn reload(&mut self) -> Result<&Catalog> {
        self.catalog = None;
        self.catalog().await
    }

    async fn catalog(&mut self) -> Result<&Catalog> {
        let catalog = match self.catalog.take() {
            Some(catalog) => catalog,
            None => {
                let subject =
                    || SettingsParams { session_id: Some(self.id().session_id), new_session: None };
                let (commands, agents, skills, plugins, instructions) = tokio::try_join!(
                    self.connection.command_list(subject()),
                    self.connection.agent_types(subject()),
                    self.connection.skill_list(subject()),
                    self.connection.plugin_list(subject()),
                    self.connection.instructions_list(subject()),
                )?;
                Catalog { commands, agents, skills, plugins, instructions }
            }
        };
        Ok(self.catalog.insert(catalog))
    }
}

impl Catalog {
    pub(super) fn skills(&self) -> Value {
        self.skills
            .skills
            .iter()
            .map(|it| command(&it.name, &it.description, &it.argument_hint))
            .collect()
    }

    pub(super) fn styles(&self) -> Value {
        self.instructions.output_styles.iter().map(|style| &*style.name).collect()
    }

    pub(super) fn plugins_in_full(&self) -> Value {
        let own = self.plugins.plugins.iter().map(|plugin| plugin.problems.len());
        json!({
            "commands": self.commands(),
            "agents": self.agents(),
            "plugins": self.plugins(),
            "error_count": self.plugins.problems.len() + own.sum::<usize>(),
        })
    }

    fn commands(&self) -> Value {
        self.commands
            .commands
            .iter()
            .map(|it| command(&it.name, &it.description, &it.argument_hint))
            .collect()
    }

    fn agents(&self) -> Value {
        let types = self.agents.agent_types.iter();
        types
            .map(|it| json!({ "name": it.name, "description": it.description, "model": it.model }))
            .collect()
    }

    fn plugins(&self) -> Value {
        let enabled = self.plugins.plugins.iter().filter(|plugin| plugin.enabled);
        enabled.map(|it| json!({ "name": it.name, "path": it.root, "source": it.id })).collect()
    }
}

pub(super) fn servers(servers: &[McpServer]) -> Value {
    let described = servers.iter().map(|server| {
        let prefix = clauded_proto::mcp_prefix(&server.name);
        let tools =
            server.tools.iter().map(|it| json!({ "name": it.strip_prefix(&prefix).unwrap_or(it) }));
        let mut status = json!({
            "name": server.name,
            "status": state(server),
            "scope": server.scope,
            "tools": tools.collect::<Vec<_>>(),
        });
        if let Some(reason) = &server.reason {
            status["error"] = json!(reason);
        }
        status
    });
    described.collect()
}

pub(super) fn context(context: ContextResponse) -> Value {
    let category = |name: &str, tokens: u64, kind| json!({ "name": name, "tokens": tokens, "kind": kind, "color": "" });
    let reserved = context.window - context.compact_at.unwrap_or(context.window);
    let mut categories: Vec<_> =
        context.parts.iter().map(|it| category(&it.name, it.tokens, "used")).collect();
    categories.push(category(
        "Free",
        context.window.saturating_sub(context.tokens + reserved),
        "free",
    ));
    categories.push(category("Kept for compaction", reserved, "buffer"));
    json!({
        "model": context.model,
        "categories": categories,
        "totalTokens": context.tokens,
        "maxTokens": context.window,
        "rawMaxTokens": context.window,
        "percentage": context.tokens as f64 * 100.0 / context.window as f64,
        "isAutoCompactEnabled": context.compact_at.is_some(),
        "autoCompactThreshold": context.compact_at,
        "gridRows": [],
        "memoryFiles": [],
        "mcpTools": [],
        "agents": [],
        "apiUsage": null,
    })
}

fn command(name: &str, description: &str, argument_hint: &str) -> Value {
    json!({ "name": name, "description": description, "argumentHint": argument_hint })
}

/// The SDKs know no state for a server that starts when it is next needed.
fn state(server: &McpServer) -> McpState {
    if server.state == McpState::Stopped { McpState::Pending } else { server.state }
}

fn key_source(source: KeySource) -> &'static str {
    match source {
        KeySource::None => "none",
        KeySource::Key => "ANTHROPIC_API_KEY",
        KeySource::Helper => "apiKeyHelper",
    }
}
