//! What a server offers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clauded_policy::McpAccess;
use clauded_proto::{mcp_full_name, one_line};
use serde_json::{Value, json};

use super::link::Link;
use super::tool::McpTool;
use super::{Caller, McpError, Server, cut, items, text};
use crate::Tool;

pub(super) const TEXT_CHARS: usize = 2048;
const PAGES: usize = 200;
const ENTRIES: usize = 5000;
/// Most servers say 0, and a crowd of sessions must not have them listed without end.
const SHORTEST_TTL: Duration = Duration::from_secs(5);

pub struct Catalog {
    pub protocol_version: String,
    pub instructions: String,
    /// By name.
    pub tools: Vec<Arc<dyn Tool>>,
    /// By the name of its tool.
    pub accesses: HashMap<String, McpAccess>,
    pub prompts: Vec<McpPrompt>,
    pub has_resources: bool,
    /// The names of its experimental capabilities.
    pub extensions: Vec<String>,
    pub warnings: Vec<String>,
    /// Equal for catalogs whose instructions and tools' names are.
    pub digest: String,
    /// When the `ttlMs` of a list runs out whose changes the server does not report.
    stale_at: Option<Instant>,
}

pub struct McpPrompt {
    /// The slash command, without its slash.
    pub command: String,
    pub name: String,
    pub description: String,
    /// Each with whether it is required.
    pub arguments: Vec<(String, bool)>,
}

impl Catalog {
    pub(super) async fn fetch(server: &Arc<Server>, link: &Link) -> Result<Arc<Self>, McpError> {
        let (about, caller) = (link.about(), Caller::default());
        let offers = |what: &str| !about["capabilities"][what].is_null();
        let ttl_ms = AtomicU64::new(u64::MAX);
        let list = async |what: &str| {
            let method = format!("{what}/list");
            let is_reported = about["capabilities"][what]["listChanged"] == true;
            let page = async |params| {
                let page = link.request(&method, params, &caller).await?;
                if let Some(own) = page["ttlMs"].as_u64().filter(|_| !is_reported) {
                    ttl_ms.fetch_min(own, Relaxed);
                }
                Ok(page)
            };
            all_pages(what, "name", &page).await
        };
        // Some servers declare no capabilities at all, and have tools all the same.
        let wants_tools = offers("tools") || !(offers("prompts") || offers("resources"));
        let (tools, prompts) = tokio::join!(
            async { if wants_tools { list("tools").await } else { Ok(Vec::new()) } },
            async { if offers("prompts") { list("prompts").await } else { Ok(Vec::new()) } },
        );
        let mut listed = match tools {
            Err(McpError::Refused { .. }) if !offers("tools") => Vec::new(),
            listed => listed?,
        };
        let mut warnings = Vec::new();
        let prompts = prompts.unwrap_or_else(|error| {
            if !matches!(error, McpError::Refused { .. }) {
                ttl_ms.store(0, Relaxed);
            }
            warnings.push(format!("it has no prompts, as it {error}"));
            Vec::new()
        });

        // Of two names that become one, the one that needed no change keeps it.
        let name = &server.recipe().name;
        listed.sort_by_cached_key(|tool| {
            let own = text(&tool["name"]);
            (!mcp_full_name(name, own).ends_with(own), own.to_owned())
        });
        let (mut tools, mut taken) = (Vec::<Arc<dyn Tool>>::new(), HashMap::new());
        for tool in listed {
            let own = one_line(text(&tool["name"]), 100);
            match McpTool::new(server, tool, &mut taken) {
                Ok(tool) => tools.push(Arc::new(tool)),
                Err(cause) => warnings.push(format!("its tool `{own}` is left out: {cause}")),
            }
        }
        tools.sort_by(|a, b| a.spec().name.cmp(&b.spec().name));
        let instructions = cut(text(&about["instructions"]).trim(), TEXT_CHARS);
        let names: Vec<_> = tools.iter().map(|tool| &tool.spec().name).collect();
        let digest = blake3::hash(json!([instructions, names]).to_string().as_bytes());
        let extensions = about["capabilities"]["experimental"].as_object().into_iter().flatten();
        let ttl = Duration::from_millis(ttl_ms.into_inner()).max(SHORTEST_TTL);
        Ok(Arc::new(Self {
            stale_at: Instant::now().checked_add(ttl),
            protocol_version: text(&about["protocolVersion"]).to_owned(),
            prompts: prompts.iter().map(|prompt| McpPrompt::new(name, prompt)).collect(),
            has_resources: offers("resources"),
            extensions: extensions.map(|(name, _)| name.clone()).collect(),
            digest: digest.to_hex()[..16].to_owned(),
            accesses: taken,
            instructions,
            tools,
            warnings,
        }))
    }

    pub(super) fn is_stale(&self) -> bool {
        self.stale_at.is_some_and(|time| time <= Instant::now())
    }
}

impl McpPrompt {
    pub fn argument_hint(&self) -> String {
        let hint = |(name, is_required): &(String, bool)| match is_required {
            true => format!("<{name}>"),
            false => format!("[{name}]"),
        };
        one_line(&self.arguments.iter().map(hint).collect::<Vec<_>>().join(" "), 200)
    }

    fn new(server: &str, prompt: &Value) -> Self {
        let (name, arguments) = (text(&prompt["name"]), items(&prompt["arguments"]).iter());
        Self {
            command: mcp_full_name(server, name),
            name: name.to_owned(),
            description: one_line(text(&prompt["description"]), 200),
            arguments: arguments
                .map(|it| (text(&it["name"]).into(), it["required"] == true))
                .collect(),
        }
    }
}

/// Each entry of `field` once by its `key`, also if the cursors go round in a circle.
pub(super) async fn all_pages<F: Future<Output = Result<Value, McpError>>>(
    field: &str,
    key: &str,
    request: impl Fn(Value) -> F,
) -> Result<Vec<Value>, McpError> {
    let (mut entries, mut keys, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
    let mut params = json!({});
    while cursors.len() < PAGES && entries.len() < ENTRIES {
        let page = request(params).await?;
        let is_new =
            |entry: &&Value| entry[key].as_str().is_some_and(|it| keys.insert(it.to_owned()));
        entries.extend(items(&page[field]).iter().filter(is_new).cloned());
        match text(&page["nextCursor"]) {
            next if !next.is_empty() && cursors.insert(next.to_owned()) => {
                params = json!({ "cursor": next });
            }
            _ => break,
        }
    }
    entries.truncate(ENTRIES);
    Ok(entries)
}
