//! Attaches the files that a prompt names with `@`.
//!
//! A prompt may hold pasted or piped text from anywhere, so a mention gets no more than a Read
//! call would without asking. It is such a call, put to the same policy.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clauded_policy::Access;
use clauded_proto::{BlobId, Verdict, one_line};
use clauded_settings::{Reference, references};
use clauded_tools::{Call, Control, Effect, ToolContext};
use serde_json::{Value, json};

use super::versions::{Versions, digest};
use crate::briefing::{Brief, Briefing};
use crate::notes::{self, Note};
use crate::permissions::{Permissions, Situation};
use crate::{Engine, blocking};

/// Each costs a look at the disk, and most in a long paste name no file.
const REFERENCES: usize = 200;
const FILES: usize = 20;
const TOTAL_BYTES: usize = 160_000;
const LISTED_ENTRIES: usize = 200;
const SORTED_ENTRIES: usize = 10_000;
const NAME_CHARS: usize = 200;

#[derive(Default)]
pub(super) struct Mentions {
    pub(super) briefing: Briefing,
    /// Those that count as read, with links resolved.
    pub(super) files: BTreeSet<PathBuf>,
}

/// One that names something on the disk.
struct Mention {
    written: String,
    input: Value,
    call: Box<dyn Call>,
    resolved: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{0}.")]
    Policy(String),
    #[error("{0}")]
    Read(#[from] clauded_tools::ToolError),
    #[error("{0}.")]
    Listing(#[from] std::io::Error),
    #[error("it is an image or a PDF, which the model can open with Read.")]
    Media,
    #[error("a prompt may bring {TOTAL_BYTES} bytes. Name some lines, as in @file#L10-20.")]
    TooLarge,
    #[error("a prompt may bring {FILES} files, so it and all later ones are left out.")]
    TooMany,
}

impl Engine {
    pub(super) async fn mentions(&self, brief: &Brief, permissions: &Arc<Permissions>) -> Mentions {
        let (mut mentions, mut subjects, mut bytes) = (Mentions::default(), HashSet::new(), 0);
        let told = Versions::new(&brief.known, "mention");
        let prompts = brief.unbriefed.prompts.iter();
        let of_skills = brief.unbriefed.mentions.iter().cloned().map(Reference);
        let written = prompts.flat_map(|text| references(text)).chain(of_skills);
        let written: Vec<_> = written.take(REFERENCES).collect();
        for reference in written {
            let found = reference.spellings().find_map(|name| self.find_mention(brief, name));
            let Some(mention) = found else { continue };
            let (written, path) = (mention.written.clone(), mention.resolved.clone());
            let lines = (&mention.input["offset"], &mention.input["limit"]);
            let subject = format!("{}#{},{}", path.display(), lines.0, lines.1);
            if !subjects.insert(subject.clone()) {
                continue;
            }
            if subjects.len() > FILES {
                mentions.refuse(&written, &Refusal::TooMany);
                break;
            }
            match self.open_mention(brief, permissions, mention).await {
                Err(refusal) => mentions.refuse(&written, &refusal),
                Ok((text, _)) if bytes + text.len() > TOTAL_BYTES => {
                    mentions.refuse(&written, &Refusal::TooLarge);
                }
                Ok((text, hash)) => {
                    bytes += text.len();
                    mentions.files.extend(hash.as_ref().map(|_| path.clone()));
                    let version = digest(&text);
                    let is_held = told.latest(&subject) == Some(&version)
                        && brief.seen_files.get(&path) == hash.as_ref();
                    if !is_held {
                        let note = notes::mentioned(&path, &text);
                        let key = Some(told.next_key(&subject, &version));
                        let file = hash.map(|hash| (path, hash));
                        mentions.briefing.notes.push(Note { key, file, ..note });
                    }
                }
            }
        }
        mentions
    }

    fn find_mention(&self, brief: &Brief, written: &str) -> Option<Mention> {
        let context = ToolContext {
            seen_files: Arc::clone(&brief.seen_files),
            ..self.tool_context(&brief.session, &brief.cwd, &brief.env)
        };
        let read = self.tools.iter().find(|tool| tool.spec().name == "Read")?;
        let input = part_of_file(written).unwrap_or_else(|| json!({ "file_path": written }));
        let call = read.prepare(&input, context).ok()?;
        let Access::Read(target) = call.access() else { return None };
        let written = written.to_owned();
        target.resolved.exists().then_some(Mention {
            written,
            input,
            call,
            resolved: target.resolved,
        })
    }

    /// What to show, and the hash of the file if that makes it read.
    async fn open_mention(
        &self,
        brief: &Brief,
        permissions: &Arc<Permissions>,
        Mention { input, call, resolved, .. }: Mention,
    ) -> Result<(String, Option<BlobId>), Refusal> {
        let situation = Situation {
            mode: brief.mode,
            headless: false,
            env: &brief.env,
            daemon_home: self.home.root(),
            session_folder: self.home.session(&brief.session),
        };
        let ruling = permissions.decide(&situation, "Read", &input, &call.access()).ruling;
        if ruling.verdict != Verdict::Allow {
            return Err(Refusal::Policy(ruling.reason));
        }
        if resolved.is_dir() {
            let permissions = Arc::clone(permissions);
            return Ok((blocking(move || listing(&resolved, &permissions)).await?, None));
        }
        let control = Control {
            cancel: Default::default(),
            detach: Default::default(),
            progress: Box::new(drop),
            peeks: None,
            answers: Default::default(),
            restraint: Default::default(),
            withheld: Vec::new(),
            is_hidden: None,
        };
        let output = call.run(control).await?;
        if !output.media.is_empty() {
            return Err(Refusal::Media);
        }
        let hash = output.effects.into_iter().find_map(|effect| match effect {
            Effect::FileRead { hash, .. } => Some(hash),
            _ => None,
        });
        Ok((output.text, hash))
    }
}

impl Mentions {
    fn refuse(&mut self, written: &str, refusal: &Refusal) {
        let name = one_line(written, NAME_CHARS);
        self.briefing.problems.push(format!("@{name} is not attached: {refusal}"));
    }
}

/// Read's input for `path#L10`, `path#L10-20` or `path#L10-L20`.
fn part_of_file(written: &str) -> Option<Value> {
    let (path, lines) = written.rsplit_once('#')?;
    let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
    let number = |text: &str| text.trim_start_matches('L').parse::<u32>().ok().map(u64::from);
    let (first, last) = (number(first)?.max(1), number(last)?.max(1));
    Some(json!({ "file_path": path, "offset": first.min(last), "limit": first.abs_diff(last) + 1 }))
}

fn listing(directory: &Path, permissions: &Permissions) -> std::io::Result<String> {
    let entries = directory.read_dir()?.flatten().take(SORTED_ENTRIES);
    let shown = entries.filter(|entry| !permissions.rules.hides_file(&entry.path())).map(|entry| {
        let mark = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        format!("{}{mark}\n", entry.file_name().to_string_lossy())
    });
    let names: BTreeSet<_> = shown.collect();
    let end = match names.len() {
        0 => "[The directory is empty.]",
        1..=LISTED_ENTRIES => "",
        _ => "[There are more entries. Use Glob for them.]",
    };
    Ok(names.into_iter().take(LISTED_ENTRIES).collect::<String>() + end)
}
