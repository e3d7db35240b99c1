//! What a step needs from servers before it can go on. It runs beside the actor.

use std::sync::Arc;
use std::time::Duration;

use clauded_proto::one_line;
use clauded_tools::mcp::{Caller, Server, prompt_text};
use futures_util::future::join_all;
use serde_json::{Map, json};
use tokio::time::{Instant, timeout_at};

use super::{Servers, wording};
use crate::briefing::Briefing;
use crate::notes::{self, Note};

const TEXT_BYTES: usize = 160_000;
const READING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Consultation {
    /// Servers that are starting, each with when to give up on it.
    pub(crate) awaited: Vec<(Arc<Server>, Instant)>,
    /// A server's prompt, as the user typed it.
    pub(crate) command: Option<String>,
    /// Resources that a prompt names, each with the ways to spell its URI.
    pub(crate) mentions: Vec<(Arc<Server>, Vec<String>)>,
}

/// The error ends the turn.
pub(crate) type Consulted = Result<Briefing, String>;

impl Consultation {
    pub(crate) fn is_empty(&self) -> bool {
        self.awaited.is_empty() && self.command.is_none() && self.mentions.is_empty()
    }

    /// `topic` keeps the notes' keys apart from those of earlier prompts.
    pub(crate) async fn run(self, servers: Arc<Servers>, topic: String) -> Consulted {
        join_all(self.awaited.iter().map(|(it, limit)| timeout_at(*limit, it.settled()))).await;
        let mut briefing = Briefing::default();
        let mut tell = |subject: &str, note| {
            briefing.notes.push(Note { key: Some(format!("{topic} {subject}")), ..note });
        };
        if let Some(typed) = &self.command {
            tell("command", expand(&servers, typed).await?);
        }
        let (mut bytes, mut problems) = (0, Vec::new());
        for (written, read) in join_all(self.mentions.iter().map(read_mention)).await {
            let refused = |cause| format!("@{} is not attached: {cause}.", one_line(&written, 200));
            match read {
                Ok(text) if bytes + text.len() <= TEXT_BYTES => {
                    bytes += text.len();
                    tell(&written, notes::mentioned(written.as_ref(), &text));
                }
                Ok(_) => problems.push(refused(format!("a prompt may bring {TEXT_BYTES} bytes"))),
                Err(cause) => problems.push(refused(cause)),
            }
        }
        Ok(Briefing { problems, ..briefing })
    }
}

/// A sentence may go on after a URI, so the shortest spelling is the likeliest.
async fn read_mention(
    (server, uris): &(Arc<Server>, Vec<String>),
) -> (String, Result<String, String>) {
    let (deadline, mut outcome) = (Instant::now() + READING, None);
    for uri in uris.iter().rev() {
        let read = match timeout_at(deadline, server.read_resource(uri)).await {
            Ok(read) => read.map_err(|error| server.explain(&error)),
            Err(_) => Err(format!("it was not read within {READING:?}")),
        };
        let found = (format!("{}:{uri}", server.recipe().name), read);
        if found.1.is_ok() {
            return found;
        }
        outcome.get_or_insert(found);
    }
    outcome.unwrap_or((String::new(), Err("it names nothing".into())))
}

async fn expand(servers: &Servers, typed: &str) -> Result<Note, String> {
    let typed = typed.trim_start_matches('/');
    let (command, mut rest) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
    let unknown = || format!("there is no command /{}; /mcp lists them", one_line(command, 80));
    let entry = servers.behind(command).filter(|entry| !entry.is_denied).ok_or_else(unknown)?;
    let server = entry.server().map_err(|error| error.to_string())?;
    server.start();
    server.settled().await;
    let catalog = server.status().catalog.ok_or_else(|| entry.trouble().unwrap_or_else(unknown))?;
    let prompt = catalog.prompts.iter().find(|it| it.command == command).ok_or_else(unknown)?;

    let mut arguments = Map::new();
    for (index, (name, is_required)) in prompt.arguments.iter().enumerate() {
        rest = rest.trim();
        let quoted = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        // The last takes all that is left.
        let is_last = index + 1 == prompt.arguments.len();
        let quoted = quoted.filter(|(_, after)| !is_last || after.is_empty());
        let word = rest.split_once(char::is_whitespace).filter(|_| !is_last);
        let (value, after) = quoted.or(word).unwrap_or((rest, ""));
        match value {
            "" if *is_required => {
                return Err(format!("/{command} takes {}", prompt.argument_hint()));
            }
            "" => {}
            value => drop(arguments.insert(name.clone(), value.into())),
        }
        rest = after;
    }
    let params = json!({ "name": prompt.name, "arguments": arguments });
    let result = server.request("prompts/get", params, &Caller::default()).await;
    let text = prompt_text(&result.map_err(|error| server.explain(&error))?);
    if text.len() > TEXT_BYTES {
        return Err(format!("/{command} stands for more than {TEXT_BYTES} bytes"));
    }
    Ok(wording::prompt(command, &text))
}
