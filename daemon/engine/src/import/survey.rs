//! The first pass over a transcript. Its lines form a tree, and the conversation is the path from
//! the last message back to the first. Only a few numbers are kept of each line.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use clauded_proto::{TimeMs, one_line};
use serde::Deserialize;

use super::lines::{Line, Lines};
use crate::log::TITLE_CHARS;

const LISTED_DAMAGED_LINES: usize = 20;
const META_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Survey {
    /// The lines that say something, in the order of the file.
    pub(super) steps: Vec<Step>,
    /// Where the lines of each prompt's file checkpoint are, by the hash of its `uuid`.
    pub(super) checkpoints: HashMap<u64, Vec<u64>>,
    pub(super) title: Option<String>,
    pub(super) agent_type: Option<String>,
    pub(super) cwd: Option<PathBuf>,
    pub(super) began_ms: Option<TimeMs>,
    pub(super) damaged_lines: Vec<u64>,
    pub(super) damaged_count: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) offset: u64,
    /// The hash of its `uuid`.
    pub(super) id: u64,
    /// It is on the path, or is a further block of a reply that is.
    pub(super) is_kept: bool,
}

/// A line without its content.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Head {
    pub(super) session_id: Option<String>,
    pub(super) is_sidechain: bool,
    r#type: String,
    subtype: Option<String>,
    uuid: Option<String>,
    parent_uuid: Option<String>,
    logical_parent_uuid: Option<String>,
    timestamp: Option<String>,
    cwd: Option<PathBuf>,
    message: Option<Inner>,
    attachment: Option<Inner>,
    custom_title: Option<String>,
    ai_title: Option<String>,
    summary: Option<serde_json::Value>,
    leaf_uuid: Option<String>,
    snapshot: serde_json::Value,
    snapshot_message_id: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Inner {
    id: Option<serde_json::Value>,
    r#type: Option<String>,
}

/// What is known of an agent, in a file beside its transcript.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    agent_type: Option<String>,
    description: Option<String>,
}

struct Node {
    step: Step,
    /// Always an earlier one.
    parent: Option<u32>,
    /// The hash of the id that the lines of one reply share.
    reply: Option<u64>,
    is_step: bool,
}

impl Survey {
    pub(super) fn of(path: &Path, is_agent: bool) -> io::Result<Self> {
        let (mut survey, mut lines) = (Self::default(), Lines::open(path)?);
        let (mut nodes, mut places) = (Vec::<Node>::new(), HashMap::new());
        let (mut previous, mut leaf) = (None, None);
        let (mut named, mut suggested, mut summaries) = (None, None, HashMap::new());
        for number in 1.. {
            let offset = lines.offset;
            let head: Head = match lines.read()? {
                None => break,
                Some(Line::Read(head)) => head,
                Some(Line::Blank) => continue,
                Some(Line::Damaged) => {
                    survey.damaged_count += 1;
                    survey.damaged_lines.push(number);
                    survey.damaged_lines.truncate(LISTED_DAMAGED_LINES);
                    continue;
                }
            };
            named = head.custom_title.clone().or(named);
            suggested = head.ai_title.clone().or(suggested);
            if let (Some(text), Some(leaf)) =
                (head.summary.as_ref().and_then(|it| it.as_str()), &head.leaf_uuid)
            {
                summaries.insert(hash(leaf), one_line(text, TITLE_CHARS));
            }
            if let Some(prompt) = head.checkpoint_of() {
                survey.checkpoints.entry(hash(prompt)).or_default().push(offset);
            }
            let Some(id) = head.uuid.as_ref().map(hash).filter(|id| !places.contains_key(id))
            else {
                continue;
            };
            let (place, is_own) = (nodes.len() as u32, is_agent || !head.is_sidechain);
            // A line whose parent is lost follows the one before it, and so does a compaction.
            let parent = match head.parent_uuid.as_ref().or(head.logical_parent_uuid.as_ref()) {
                Some(parent) => places.get(&hash(parent)).copied().or(previous),
                None => previous.filter(|_| head.is_boundary()),
            };
            let reply = head.message.as_ref().and_then(|it| it.id.as_ref()?.as_str()).map(hash);
            let is_queued = head
                .attachment
                .as_ref()
                .is_some_and(|it| it.r#type.as_deref() == Some("queued_command"));
            let is_step = head.is_message() || head.is_boundary() || is_queued;
            nodes.push(Node { step: Step { offset, id, is_kept: false }, parent, reply, is_step });
            places.insert(id, place);
            previous = if is_own { Some(place) } else { previous };
            if is_own && head.is_message() {
                leaf = Some(place);
                survey.began_ms = survey.began_ms.or_else(|| time_ms(head.timestamp.as_deref()?));
                survey.cwd = survey.cwd.or(head.cwd);
            }
        }
        let mut replies = HashSet::new();
        let mut summary = None;
        while let Some(node) = leaf.map(|place| &mut nodes[place as usize]) {
            (node.step.is_kept, leaf) = (true, node.parent);
            replies.extend(node.reply);
            summary = summary.or_else(|| summaries.remove(&node.step.id));
        }
        let steps = nodes.into_iter().filter(|node| node.is_step).map(|node| Step {
            is_kept: node.step.is_kept || node.reply.is_some_and(|reply| replies.contains(&reply)),
            ..node.step
        });
        survey.steps = steps.collect();
        let meta = is_agent.then(|| Meta::beside(path)).flatten().unwrap_or_default();
        let title = named.or(suggested).or(summary).or(meta.description);
        survey.title =
            title.map(|title| one_line(&title, TITLE_CHARS)).filter(|title| !title.is_empty());
        survey.agent_type = meta.agent_type.map(|name| one_line(&name, 64));
        Ok(survey)
    }

    /// Of the first steps. `None` if there are fewer.
    pub(super) fn fingerprint(&self, steps: usize) -> Option<u64> {
        let first = self.steps.get(..steps)?.iter();
        Some(first.fold(0, |so_far, step| hash((so_far, step.id, step.is_kept))))
    }
}

impl Head {
    fn is_message(&self) -> bool {
        matches!(&*self.r#type, "user" | "assistant")
            && self.message.is_some()
            && self.uuid.is_some()
    }

    fn checkpoint_of(&self) -> Option<&str> {
        let prompt = self.snapshot["messageId"].as_str().or(self.snapshot_message_id.as_str());
        prompt.filter(|_| self.r#type.starts_with("file-history"))
    }

    fn is_boundary(&self) -> bool {
        self.subtype.as_deref() == Some("compact_boundary")
    }
}

impl Meta {
    fn beside(transcript: &Path) -> Option<Self> {
        let path = transcript.with_extension("meta.json");
        path.metadata().ok().filter(|it| it.is_file() && it.len() <= META_BYTES)?;
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }
}

/// It tells whose transcript this is.
pub(super) fn first_message(path: &Path) -> io::Result<Option<Head>> {
    let mut lines = Lines::open(path)?;
    while let Some(line) = lines.read::<Head>()? {
        if let Line::Read(head) = line
            && head.is_message()
        {
            return Ok(Some(head));
        }
    }
    Ok(None)
}

pub(super) fn time_ms(timestamp: &str) -> Option<TimeMs> {
    timestamp.parse().ok().map(jiff::Timestamp::as_millisecond)
}

/// If a later build hashes otherwise, a transcript that has grown is brought in afresh.
pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
