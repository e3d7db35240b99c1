//! The blocks of a transcript's messages, in the forms that a provider takes back.

use std::borrow::Cow;

use clauded_proto::{ContentBlock, ContextKind, Usage, limits};
use clauded_store::Blob;
use serde_json::{Value, json};

use crate::compaction::outline::shortened;
use crate::intake::{decode_media, media_block};
use crate::notes::Note;

pub(super) const RESULT_BYTES: usize = 400_000;
/// They open text that the program put in the user's message, and that is not the user's word.
const PROGRAM_TAGS: [&str; 7] = [
    "<system-reminder>",
    "<task-notification>",
    "<teammate-message",
    "<bash-",
    "<ide_",
    "<user-prompt-submit-hook>",
    "<channel ",
];

/// Blocks, with the blobs that they name.
#[derive(Default)]
pub(super) struct Content {
    pub(super) blocks: Vec<ContentBlock>,
    pub(super) blobs: Vec<Blob>,
}

/// What a line on the user's side holds, beside the results of calls.
pub(super) enum Said {
    Prompt(Content),
    /// A slash command, as it was typed.
    Command(String),
    /// The command before it ran without the model.
    CommandOutput,
    Note(Note),
    Interruption,
    Summary(String),
    /// What was said on a branch that was left.
    Aside(String),
    /// The program's own words for a request that failed.
    Failure(String),
}

impl Content {
    /// An image that can't be read gives way to a remark, and unknown blocks are left out.
    pub(super) fn of<'a>(blocks: impl IntoIterator<Item = &'a Value>, text_bytes: usize) -> Self {
        let mut content = Self::default();
        for block in blocks.into_iter().take(limits::PROMPT_BLOCKS) {
            let text = match (kind(block), block["source"]["data"].as_str()) {
                ("image" | "document", Some(data)) if block["source"]["type"] == "text" => {
                    data.to_owned()
                }
                ("image" | "document", data) => match data.map(decode_media) {
                    Some(Ok(file)) => {
                        let (block, blob) = media_block(file);
                        content.blocks.push(block);
                        content.blobs.push(blob);
                        continue;
                    }
                    _ => format!("[The {} that was here could not be imported.]", kind(block)),
                },
                ("tool_reference", _) => format!("Found the tool {}.", string(&block["tool_name"])),
                _ => shortened(text_of(block), text_bytes),
            };
            content.blocks.extend((!text.trim().is_empty()).then(|| ContentBlock::text(text)));
        }
        content
    }
}

impl Said {
    pub(super) fn in_line(line: &Value) -> Vec<Self> {
        let content = if line["type"] == "attachment" {
            &line["attachment"]["prompt"]
        } else {
            &line["message"]["content"]
        };
        if line["isCompactSummary"] == true {
            return vec![Self::Summary(shortened(&whole_text(content), RESULT_BYTES))];
        }
        // Another session, a channel or a task may have sent it.
        let is_sent = [line, &line["attachment"]].into_iter().any(|it| {
            it["isMeta"] == true || it["origin"]["kind"].as_str().is_some_and(|by| by != "human")
        });
        let (mut said, mut own) = (Vec::new(), Vec::new());
        let others = blocks(content).iter().filter(|block| kind(block) != "tool_result");
        let parts: Vec<_> = others.flat_map(split_after_reminder).collect();
        for block in parts.iter().map(|part| &**part) {
            let text = text_of(block).trim();
            let is_programs = is_sent || PROGRAM_TAGS.iter().any(|tag| text.starts_with(tag));
            match between(text, "command-name").filter(|_| text.starts_with("<command-")) {
                Some(name) => {
                    let arguments = between(text, "command-args").unwrap_or_default();
                    said.push(Self::Command(
                        format!("/{} {arguments}", name.trim_start_matches('/')).trim().to_owned(),
                    ));
                }
                None if text.starts_with("<local-command-caveat>") => {}
                None if text.starts_with("<local-command-") => said.push(Self::CommandOutput),
                None if text.starts_with("[Request interrupted by user") => {
                    said.push(Self::Interruption)
                }
                None if is_programs && !text.is_empty() => {
                    let text = between(text, "system-reminder")
                        .filter(|_| text.starts_with("<system-reminder>"))
                        .unwrap_or(text);
                    said.push(Self::Note(Note::new(
                        ContextKind::Other,
                        &shortened(text, RESULT_BYTES),
                    )));
                }
                None => own.push(block),
            }
        }
        let prompt = Content::of(own, limits::PROMPT_TEXT_BYTES);
        said.extend((!prompt.blocks.is_empty()).then_some(Self::Prompt(prompt)));
        said
    }
}

/// With only the keys that every provider knows. A provider's own tools and their results are
/// bound to the request that ran them, and are left out.
pub(super) fn reply_block(block: &Value) -> Option<Value> {
    match kind(block) {
        "tool_use" => {
            let input = Some(&block["input"])
                .filter(|input| input.is_object())
                .cloned()
                .unwrap_or(json!({}));
            Some(
                json!({ "type": "tool_use", "id": string(&block["id"]), "name": string(&block["name"]), "input": input }),
            )
        }
        // It is shown, and never sent: a session's first request drops all earlier thinking.
        "thinking" => Some(json!({ "type": "thinking", "thinking": string(&block["thinking"]) })),
        _ if text_of(block).trim().is_empty() => None,
        _ => Some(json!({ "type": "text", "text": text_of(block) })),
    }
}

/// It was paid for elsewhere, and costs nothing here.
pub(super) fn usage(message: &Value) -> Usage {
    let count = |name: &str| message["usage"][name].as_u64().unwrap_or(0).min(u32::MAX.into());
    Usage {
        input_tokens: count("input_tokens"),
        output_tokens: count("output_tokens"),
        cache_read_tokens: count("cache_read_input_tokens"),
        cache_write_tokens: count("cache_creation_input_tokens"),
        cost_usd: Some(0.0),
    }
}

/// A bare string counts as one block.
pub(super) fn blocks(content: &Value) -> &[Value] {
    content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice)
}

pub(super) fn whole_text(content: &Value) -> String {
    let texts = blocks(content).iter().map(text_of).filter(|text| !text.is_empty());
    texts.collect::<Vec<_>>().join("\n")
}

pub(super) fn kind(block: &Value) -> &str {
    string(&block["type"])
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn text_of(block: &Value) -> &str {
    block.as_str().unwrap_or(if kind(block) == "text" { string(&block["text"]) } else { "" })
}

/// A reminder may share its block with the words that follow it.
fn split_after_reminder(block: &Value) -> Vec<Cow<'_, Value>> {
    const END: &str = "</system-reminder>";
    let text = text_of(block).trim();
    match text.rfind(END).filter(|_| text.starts_with("<system-reminder>")) {
        Some(at) => {
            let (reminder, rest) = text.split_at(at + END.len());
            vec![Cow::Owned(Value::from(reminder)), Cow::Owned(Value::from(rest.trim_start()))]
        }
        None => vec![Cow::Borrowed(block)],
    }
}

fn between<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{tag}>"))?.1.rsplit_once(&format!("</{tag}>"))?.0.trim())
}
