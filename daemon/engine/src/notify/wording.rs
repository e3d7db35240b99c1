//! What a notice says. It leaves the machine, so it says little, and nothing that looks secret.

use std::collections::HashSet;

use clauded_proto::{EventBody, EventsParams, FleetRow, FleetState, SessionId, one_line};
use clauded_settings::Occasion;
use serde::Serialize;

use crate::{Engine, EngineError};

const SUBJECT_CHARS: usize = 60;
const DETAIL_CHARS: usize = 200;
const LISTED_ITEMS: usize = 5;
/// How far before a turn's end its last reply is looked for.
const LAST_EVENTS: u32 = 12;
const WITHHELD: &str = "(left out, as it may hold a secret)";

/// One thing to tell.
#[derive(PartialEq)]
pub(super) struct Item {
    pub(super) occasion: Occasion,
    pub(super) session: Option<SessionId>,
    headline: String,
    detail: Option<String>,
}

/// As a command and a webhook get it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Notice {
    /// The most pressing, if it stands for several.
    pub(super) kind: Occasion,
    pub(super) title: String,
    pub(super) body: String,
    pub(super) session_ids: Vec<SessionId>,
}

impl Engine {
    pub(super) fn item(
        &self,
        occasion: Occasion,
        session: Option<&SessionId>,
        subject: &str,
        predicate: &str,
        detail: Option<&str>,
    ) -> Item {
        let secrets = session.and_then(|id| self.keys.secrets(id)).unwrap_or_default();
        let fit = |text: &str, chars| {
            // A line that was cut may end in the start of a secret, which is past recognising.
            let whole = match text.strip_suffix('…') {
                Some(cut) => cut.trim_end_matches(|c: char| c.is_ascii_graphic()).to_owned() + "…",
                None => text.to_owned(),
            };
            let line = one_line(&whole, chars).replace(is_unfit, "\u{fffd}");
            (!self.holds_secret(&secrets, text)).then_some(line)
        };
        let subject = fit(subject, SUBJECT_CHARS).filter(|subject| !subject.is_empty());
        let subject =
            subject.map_or_else(|| "A session".to_owned(), |subject| format!("“{subject}”"));
        Item {
            occasion,
            session: session.cloned(),
            headline: format!("{subject} {predicate}"),
            detail: detail
                .map(|text| fit(text, DETAIL_CHARS).unwrap_or_else(|| WITHHELD.to_owned())),
        }
    }

    /// `None` for a session that has gone on, or whose end the user has seen.
    pub(super) async fn item_of(&self, row: &FleetRow) -> Result<Option<Item>, EngineError> {
        let has_details = self.config.notify.details;
        let (occasion, predicate, detail) = match (row.state, &row.approval, &row.pause) {
            (_, Some(approval), _) => {
                let request = &approval.request;
                let (predicate, detail) = match (request.questions.first(), &request.plan) {
                    (Some(asked), _) => ("has a question", asked.question.clone()),
                    (_, Some(plan)) => ("has a plan for you", plan.clone()),
                    _ => {
                        ("needs an approval", format!("{}: {}", request.tool_name, request.summary))
                    }
                };
                (Occasion::Approval, predicate, has_details.then_some(detail))
            }
            (_, _, Some(pause)) => (Occasion::Paused, "is paused", Some(pause.message.clone())),
            (FleetState::Failed, ..) => {
                (Occasion::Failed, "has failed", self.last_words(row).await?)
            }
            (FleetState::Done, ..) => {
                (Occasion::Finished, "has finished", self.last_words(row).await?)
            }
            _ => return Ok(None),
        };
        let session = Some(&row.session_id);
        Ok(Some(self.item(occasion, session, &row.title, predicate, detail.as_deref())))
    }

    /// The last turn's error, or else its last reply.
    async fn last_words(&self, row: &FleetRow) -> Result<Option<String>, EngineError> {
        if !self.config.notify.details {
            return Ok(None);
        }
        let params = EventsParams {
            session_id: row.session_id.clone(),
            after_seq: None,
            before_seq: Some(row.last_turn_seq + 1),
            limit: Some(LAST_EVENTS),
        };
        let events = self.events(params).await?.into_iter().rev().map(|event| event.body);
        let mut turn = events.take_while(|body| !matches!(body, EventBody::TurnStarted { .. }));
        Ok(turn.find_map(|body| match body {
            EventBody::TurnCompleted(outcome) => outcome.error,
            EventBody::ReplyCompleted(reply) => Some(reply.text()).filter(|text| !text.is_empty()),
            _ => None,
        }))
    }
}

impl Notice {
    pub(super) fn of(mut items: Vec<Item>, left_out: usize) -> Option<Self> {
        items.sort_by_key(|item| item.occasion);
        // A session is named once, for what is most pressing.
        let mut named = HashSet::new();
        items.retain(|item| item.session.clone().is_none_or(|session| named.insert(session)));
        let (first, count) = (items.first()?, items.len() + left_out);
        let session_ids: Vec<_> = items.iter().filter_map(|item| item.session.clone()).collect();
        let (title, lines) = if count == 1 {
            let attach = session_ids.first().map(|id| format!("claudectl attach {id:.8}"));
            (first.headline.clone(), first.detail.iter().cloned().chain(attach).collect())
        } else {
            let mut lines: Vec<_> =
                items.iter().take(LISTED_ITEMS).map(|item| item.headline.clone()).collect();
            lines
                .extend((count > lines.len()).then(|| format!("and {} more", count - lines.len())));
            lines.push("claudectl agents".to_owned());
            (format!("{count} sessions have news"), lines)
        };
        Some(Self { kind: first.occasion, title, body: lines.join("\n"), session_ids })
    }

    pub(super) fn test() -> Self {
        Self {
            kind: Occasion::Finished,
            title: "A test from clauded".to_owned(),
            body: "Notices reach you this way.".to_owned(),
            session_ids: Vec::new(),
        }
    }
}

/// Whether a terminal would act on the character, or a display reorder the text around it.
fn is_unfit(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
