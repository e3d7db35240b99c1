//! `claudectl rewind`. The user names the first event to take back, since that is the number which
//! a prompt is shown with. The daemon wants the last one to keep.

use std::collections::HashMap;
use std::path::Path;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, EventBody, FileDiff, RewindParams, RewindResponse, RewindScope, Session, TimeMs,
    one_line,
};

use crate::args::RewindFlags;
use crate::error::{Error, Result};
use crate::host::claudectl;
use crate::sessions::short_id;
use crate::text::Paragraph;
use crate::text::theme::{ACCENT, ATTENTION, FAINT, PLAIN, STRONG};
use crate::text::units::{self, count};
use crate::transcript::{as_typed, changed_file};
use crate::{confirm, output, sessions};

const PROMPT_CHARS: usize = 60;

/// The prompts that the model was given and the rewinds between them, each with its `seq`.
pub(crate) struct Timeline {
    marks: Vec<(u64, Mark)>,
    /// Rewinding to this undoes the last rewind, if no prompt has come since.
    pub redo_seq: Option<u64>,
}

enum Mark {
    Prompt(Prompt),
    Rewind { to_seq: u64 },
}

#[derive(PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Prompt {
    pub seq: u64,
    pub time_ms: TimeMs,
    pub text: String,
    /// Of the event that holds it, unless the turn began without one.
    #[serde(skip)]
    pub queued_seq: Option<u64>,
}

pub(super) async fn run(flags: RewindFlags) -> Result<()> {
    let (connection, session) = sessions::reach(&flags.id).await?;
    let timeline = Timeline::read(&connection, &session).await?;
    let id = short_id(&session.session_id);
    if flags.json {
        return output::json(&timeline.prompts_at(session.last_seq));
    }
    let Some(seq) = flags.seq else { return list(&timeline.prompts_at(session.last_seq), &id) };
    if !(2..=session.last_seq).contains(&seq) {
        return Err(Error::usage(format!(
            "there is no #{seq} to take back; `{} rewind {id}` lists the prompts",
            claudectl()
        )));
    }
    if session.turn.is_some() && !flags.dry_run {
        return Err(Error::TurnRunning { session: id });
    }
    let (scope, scope_flag) = match (flags.conversation, flags.files) {
        (true, false) => (RewindScope::Conversation, " --conversation"),
        (false, true) => (RewindScope::Files, " --files"),
        _ => (RewindScope::Both, ""),
    };
    let (session_id, to_seq) = (session.session_id.clone(), seq - 1);
    let params = RewindParams { session_id, to_seq, scope, preview: true };
    let preview = connection.session_rewind(params.clone()).await?;
    let prompts = match scope {
        RewindScope::Files => Vec::new(),
        _ => timeline.changes(session.last_seq, to_seq),
    };
    let (cwd, shown) = (&session.cwd, &preview);
    output::paragraphs(
        &[prompts, put_back(shown, cwd, true), not_put_back(shown, scope, cwd)].concat(),
    )?;
    if scope == RewindScope::Files && restorable(&preview.files) == 0 {
        return output::line("There is no file to put back.");
    }
    if flags.dry_run {
        return Ok(());
    }
    if !flags.yes {
        confirm::require("Rewind?")?;
        // The answer was to what was shown, and the user may have taken a while.
        if connection.session_rewind(params.clone()).await? != preview {
            return Err(Error::PreviewStale);
        }
    }

    let done = connection.session_rewind(RewindParams { preview: false, ..params }).await?;
    let unforeseen = done.files.iter().filter(|file| !preview.files.contains(file));
    let unforeseen: Vec<_> = unforeseen.filter_map(|file| left_alone(file, &session.cwd)).collect();
    output::paragraphs(&unforeseen)?;
    let files = count(restorable(&done.files), "file");
    let what = match scope {
        RewindScope::Files => files,
        _ if restorable(&done.files) == 0 => "the conversation".to_owned(),
        _ => format!("the conversation and {files}"),
    };
    let undo = format!("{} rewind {id} {}{scope_flag}", claudectl(), done.undo_seq + 1);
    output::line(format!("Rewound {what}. To undo this: {undo}"))?;
    if unforeseen.is_empty() { Ok(()) } else { Err(Error::PartialRewind(unforeseen.len())) }
}

impl Timeline {
    pub(crate) async fn read(connection: &Connection, session: &Session) -> Result<Self> {
        let (mut queued, mut marks) = (HashMap::new(), Vec::new());
        let (mut redo_seq, mut last_rewind) = (None, None);
        sessions::for_each_event(connection, session, |event| {
            let (seq, time_ms) = (event.seq.unwrap_or_default(), event.time_ms);
            match &event.body {
                EventBody::PromptQueued { prompt_id, content, command, .. } => {
                    queued.insert(
                        prompt_id.clone(),
                        (as_typed(content, command.as_deref()), Some(seq)),
                    );
                }
                EventBody::TurnStarted { prompt_id } | EventBody::PromptSteered { prompt_id } => {
                    let (text, queued_seq) = queued.remove(prompt_id).unwrap_or_default();
                    marks.push((seq, Mark::Prompt(Prompt { seq, time_ms, text, queued_seq })));
                    redo_seq = None;
                }
                &EventBody::ConversationRewound { to_seq }
                | &EventBody::FilesRewound { to_seq, .. } => {
                    if let EventBody::ConversationRewound { .. } = event.body {
                        marks.push((seq, Mark::Rewind { to_seq }));
                    }
                    // One rewind of both makes two events.
                    if last_rewind.replace((seq, to_seq)) != Some((seq - 1, to_seq)) {
                        redo_seq = Some(seq - 1);
                    }
                }
                _ => {}
            }
            Ok(())
        })
        .await?;
        Ok(Self { marks, redo_seq })
    }

    /// The prompts that were in the conversation after `last_seq`, the oldest first.
    pub(crate) fn prompts_at(&self, mut last_seq: u64) -> Vec<&Prompt> {
        let mut prompts = Vec::new();
        for (seq, mark) in self.marks.iter().rev() {
            match mark {
                _ if *seq > last_seq => {}
                Mark::Prompt(prompt) => prompts.push(prompt),
                Mark::Rewind { to_seq } => last_seq = *to_seq,
            }
        }
        prompts.reverse();
        prompts
    }

    /// Undoing a rewind brings prompts back, and takes back those that came after it.
    fn changes(&self, from_seq: u64, to_seq: u64) -> Vec<Paragraph> {
        let (now, then) = (self.prompts_at(from_seq), self.prompts_at(to_seq));
        let shared = now.iter().zip(&then).take_while(|(now, then)| now == then).count();
        let mut paragraphs = Vec::new();
        for (verb, prompts) in [("Takes back", &now[shared..]), ("Brings back", &then[shared..])] {
            if !prompts.is_empty() {
                let heading = format!("{verb} {}:", count(prompts.len(), "prompt"));
                paragraphs.push(Paragraph::new(heading, STRONG));
                paragraphs.extend(prompts.iter().map(|prompt| prompt.describe()));
            }
        }
        paragraphs
    }
}

impl Prompt {
    fn describe(&self) -> Paragraph {
        let age = units::duration(units::now_ms() - self.time_ms);
        Paragraph::new(format!("{:>6}", format!("#{}", self.seq)), ACCENT)
            .then(format!("  {age:>7} ago  "), FAINT)
            .then(one_line(&self.text, PROMPT_CHARS), PLAIN)
    }
}

fn list(prompts: &[&Prompt], id: &str) -> Result<()> {
    output::paragraphs(&prompts.iter().map(|prompt| prompt.describe()).collect::<Vec<_>>())?;
    output::note(match prompts.last() {
        Some(last) => format!(
            "to take back a prompt and all after it, give its number: {} rewind {id} {}",
            claudectl(),
            last.seq
        ),
        None => "the conversation has no prompt to take back".to_owned(),
    });
    Ok(())
}

pub(crate) fn put_back(preview: &RewindResponse, cwd: &Path, with_diffs: bool) -> Vec<Paragraph> {
    let mut paragraphs = Vec::new();
    if let files @ 1.. = restorable(&preview.files) {
        paragraphs.push(Paragraph::new(format!("Puts back {}:", count(files, "file")), STRONG));
    }
    let lines = if with_diffs { usize::MAX } else { 1 };
    let files = preview.files.iter().filter(|file| file.conflict.is_none());
    paragraphs.extend(files.flat_map(|file| changed_file(file, cwd).into_iter().take(lines)));
    paragraphs
}

pub(crate) fn not_put_back(
    preview: &RewindResponse,
    scope: RewindScope,
    cwd: &Path,
) -> Vec<Paragraph> {
    let mut paragraphs: Vec<_> =
        preview.files.iter().filter_map(|file| left_alone(file, cwd)).collect();
    if scope == RewindScope::Conversation {
        paragraphs.push(Paragraph::new("Leaves all files as they are.", PLAIN));
    }
    if preview.commands_since > 0 {
        let commands = count(preview.commands_since as usize, "command");
        let warning = format!("Can't undo what {commands} did since then.");
        paragraphs.push(Paragraph::new(warning, ATTENTION));
    }
    paragraphs
}

pub(crate) fn left_alone(file: &FileDiff, cwd: &Path) -> Option<Paragraph> {
    let text =
        format!("Leaves {} alone: {}", units::path_from(cwd, &file.path), file.conflict.as_ref()?);
    Some(Paragraph::new(text, ATTENTION))
}

pub(crate) fn restorable(files: &[FileDiff]) -> usize {
    files.iter().filter(|file| file.conflict.is_none()).count()
}
