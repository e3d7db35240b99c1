//! The WebSearch tool. The provider searches in a side request, so the conversation's own tools
//! never change, and its history holds no block that another endpoint would refuse.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use clauded_model::{ErrorKind, ModelError, Prefix, ReplyPart};
use clauded_policy::Access;
use clauded_proto::{Purpose, one_line};
use clauded_tools::{Arguments, Call, Control, Nature, ToolContext, ToolError, ToolOutput};
use serde_json::{Value, json};

use super::OUTSIDE_DATA;
use crate::Engine;
use crate::notes::enclosed;
use crate::own_tools::Prepared;
use crate::side_call::{Question, SideLine};

pub(crate) const RESULT_CHARS: usize = 30_000;
const PROMPT: &str = include_str!("../../config/prompts/web-search.md");
/// Later versions need the provider's code execution as well.
const TOOL_TYPE: &str = "web_search_20250305";
const SEARCHES: u32 = 3;
const REQUESTS: usize = 4;
const TOKENS: u32 = 4000;
const TIME_LIMIT: Duration = Duration::from_secs(180);
const QUERY_CHARS: usize = 1000;
const DOMAINS: usize = 50;
const SOURCES: usize = 30;
const WAY_OUT: &str = "Use WebFetch with an address that you know, or tell the user.";

struct Search {
    engine: Arc<Engine>,
    context: ToolContext,
    query: String,
    /// As the provider takes it.
    tool: Value,
}

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let query = arguments.non_empty_string("query")?.trim();
    if !(2..=QUERY_CHARS).contains(&query.chars().count()) {
        return Err(arguments.expected("query", &format!("2 to {QUERY_CHARS} characters long")));
    }
    let mut tool = json!({ "type": TOOL_TYPE, "name": "web_search", "max_uses": SEARCHES });
    for name in ["allowed_domains", "blocked_domains"] {
        let domains = domains(arguments, name)?;
        if !domains.is_empty() {
            tool[name] = domains.into();
        }
    }
    if tool.get("allowed_domains").and(tool.get("blocked_domains")).is_some() {
        let message = "give `allowed_domains` or `blocked_domains`, and not both.";
        return Err(ToolError::InvalidInput(message.into()));
    }
    Ok(Box::new(Search { engine, context, query: query.to_owned(), tool }))
}

/// The provider refuses one with a scheme.
fn domains<'a>(arguments: &Arguments<'a>, name: &str) -> Result<Vec<&'a str>, ToolError> {
    let Some(value) = arguments.value(name) else { return Ok(Vec::new()) };
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let plain = |item: &'a Value| {
        let domain = item.as_str()?.rsplit("://").next()?.trim().trim_end_matches('/');
        Some(domain.trim_start_matches("*.")).filter(|domain| !domain.is_empty())
    };
    let domains: Option<Vec<_>> = items.iter().map(plain).collect();
    domains.filter(|domains| domains.len() <= DOMAINS).ok_or_else(|| {
        arguments.expected(name, &format!("a list of up to {DOMAINS} domains, such as docs.rs"))
    })
}

#[async_trait]
impl Call for Search {
    fn access(&self) -> Access {
        Access::WebSearch
    }

    fn summary(&self) -> String {
        self.query.clone()
    }

    fn nature(&self) -> Nature {
        Nature { read_only: true, parallel_safe: true, destructive: false }
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let (engine, session) = (Arc::clone(&self.engine), self.context.session_id.clone());
        let search = engine.on_side_line(&session, &control.cancel, |line| {
            Box::pin(async move {
                let found = tokio::time::timeout(TIME_LIMIT, self.search(line)).await;
                found.unwrap_or_else(|_| Err(format!("The search took more than {TIME_LIMIT:?}.")))
            })
        });
        let (found, effects) = search.await;
        let is_error = found.is_err();
        let text = enclosed(&found.unwrap_or_else(|cause| cause));
        Ok(ToolOutput { text, is_error, effects, ..ToolOutput::default() })
    }
}

impl Search {
    async fn search(&self, line: &mut SideLine) -> Result<String, String> {
        let (model, mut request) = line.request(Question {
            purpose: Purpose::WebSearch,
            is_quick: true,
            max_tokens: TOKENS,
            system: PROMPT,
            text: self.query.clone(),
        });
        let prefix = json!({ "tools": [self.tool], "system": PROMPT });
        request.prefix = Prefix::from_bytes(prefix.to_string().into());
        // No later request would read what this one paid to cache.
        request.tuning.is_uncached = true;
        let (url, api) = line.engine.place(&line.access, &model);
        let host = url.host().to_owned();
        if !api.has_web_search() {
            return Err(format!("The endpoint {host} does not offer web search. {WAY_OUT}"));
        }
        let mut parts = Vec::new();
        for _ in 0..REQUESTS {
            let reply = match line.send(Purpose::WebSearch, model.clone(), &request).await {
                Ok(reply) => reply,
                // What was found so far has been paid for.
                Err(_) if !sources(&parts).is_empty() => break,
                Err(error) => return Err(explain(&error, &host)),
            };
            Arc::make_mut(&mut request.history).push_reply(&reply.parts);
            let was_paused = reply.was_paused();
            parts.extend(reply.parts);
            if !was_paused {
                break;
            }
        }
        report(&self.query, &parts, &host)
    }
}

fn explain(error: &ModelError, host: &str) -> String {
    let message = error.message.to_ascii_lowercase();
    let is_about_tool =
        ["search", "tool", "input_schema"].iter().any(|word| message.contains(word));
    match error.kind {
        ErrorKind::Refused | ErrorKind::KeyRefused | ErrorKind::Passing if is_about_tool => {
            format!("The endpoint {host} does not offer web search ({error}). {WAY_OUT}")
        }
        _ => format!("The search failed: {error}."),
    }
}

fn outcomes(parts: &[ReplyPart]) -> impl Iterator<Item = &Value> {
    let results = parts.iter().filter(|part| part.kind() == "web_search_tool_result");
    results.map(|part| &part.block["content"])
}

/// Those that the text cites come first. Each address is there once.
fn sources(parts: &[ReplyPart]) -> Vec<&Value> {
    let found = || outcomes(parts).filter_map(Value::as_array).flatten();
    let cited = parts.iter().filter_map(|part| part.block["citations"].as_array()).flatten();
    let cited = cited.map(|cited| found().find(|it| it["url"] == cited["url"]).unwrap_or(cited));
    let mut sources = Vec::<&Value>::new();
    for source in cited.chain(found()).filter(|source| source["url"].is_string()) {
        if sources.len() < SOURCES && !sources.iter().any(|known| known["url"] == source["url"]) {
            sources.push(source);
        }
    }
    sources
}

fn report(query: &str, parts: &[ReplyPart], host: &str) -> Result<String, String> {
    let Some(first) = parts.iter().position(|part| part.kind() == "web_search_tool_result") else {
        // A server that ignores the tool lets its model answer from memory.
        return Err(format!(
            "No search was made, so the endpoint {host} probably does not offer web search. {WAY_OUT}"
        ));
    };
    let sources = sources(parts);
    if sources.is_empty() {
        return match outcomes(parts).find_map(|outcome| outcome["error_code"].as_str()) {
            Some(code) => Err(format!("The search failed: {}.", meaning(code))),
            None => Ok(format!("The search for {query:?} found nothing.")),
        };
    }
    let mut text = format!("The search for {query:?}. {OUTSIDE_DATA}\n\n");
    for part in parts[first..].iter().filter(|part| part.kind() == "text") {
        text += part.block["text"].as_str().unwrap_or_default();
        let citations = part.block["citations"].as_array().into_iter().flatten();
        let place = |cited: &Value| sources.iter().position(|source| source["url"] == cited["url"]);
        for index in citations.filter_map(place).collect::<std::collections::BTreeSet<_>>() {
            text += &format!("[{}]", index + 1);
        }
    }
    text = format!("{}\n\nSources:", text.trim_end());
    for (index, source) in sources.iter().enumerate() {
        let field = |name: &str| one_line(source[name].as_str().unwrap_or_default(), 2000);
        let age = Some(field("page_age")).filter(|age| !age.is_empty());
        let age = age.map(|age| format!(" ({age})")).unwrap_or_default();
        text += &format!("\n[{}] {}{age}: {}", index + 1, field("title"), field("url"));
    }
    Ok(text)
}

fn meaning(code: &str) -> String {
    let advice = match code {
        "too_many_requests" => "the provider limits searches, so try again later",
        "query_too_long" | "request_too_large" => "use a shorter query",
        "invalid_input" | "invalid_tool_input" => "the provider refused the query or a domain",
        "unavailable" => "the provider's search is down",
        _ => "the provider gave no more than this code",
    };
    format!("{advice} ({})", one_line(code, 60))
}
