//! Takes a webhook: checks its signature, recognises it if it came before, and queues its run.

use std::sync::Arc;

use bytes::Bytes;
use clauded_proto::{ErrorCode, RunCause, RunStatus, ScheduleId, ScheduleKind, one_line};
use clauded_store::{ScheduleFilter, content_hash};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;

use super::entry::{Change, Entry, PAYLOAD_BYTES, cut_to_size};
use super::{Changing, entries, github};
use crate::{Engine, EngineError, blocking};

const SIGNATURE_BYTES: usize = 32;

/// An HTTP request, with the values of the headers that matter.
pub struct Delivery {
    pub schedule_id: String,
    /// `X-Hub-Signature-256`.
    pub signature: Option<String>,
    /// From `Authorization: Bearer`, for a sender that can't sign.
    pub token: Option<String>,
    /// `X-GitHub-Delivery`.
    pub id: Option<String>,
    /// `X-GitHub-Event`.
    pub event: Option<String>,
    pub body: Bytes,
}

pub enum Receipt {
    /// It is stored.
    Accepted(String),
    Ignored(String),
}

impl Engine {
    /// Refuses what can be refused before the body is read. Only a signature needs that to be checked.
    pub async fn screen_delivery(&self, delivery: &Delivery) -> Result<(), EngineError> {
        let secret = self.secret_of(&delivery.schedule_id).await?;
        match delivery.signature.as_deref().and_then(signature_in) {
            Some(_) => Ok(()),
            None => authenticate(delivery, &secret).map(drop),
        }
    }

    pub async fn take_delivery(
        self: &Arc<Self>,
        delivery: Delivery,
    ) -> Result<Receipt, EngineError> {
        let id = delivery.schedule_id.clone();
        let secret = self.secret_of(&id).await?;
        let (keys, event, body) = blocking(move || {
            let keys = authenticate(&delivery, &secret)?;
            let event = delivery.event.map(|event| one_line(&event, 80));
            let body = github::read_body(&delivery.body, event.is_some());
            Ok::<_, EngineError>((keys, event, body))
        })
        .await?;
        if event.as_deref() == Some("ping") {
            return Ok(Receipt::Ignored("The webhook works.".into()));
        }

        let mut changing = self.changing().await;
        let mut entry = self.find_entry(&id).await?.ok_or_else(missing)?;
        if self.known_delivery(entry.id(), &keys).await?.is_some() {
            let message = "this delivery was taken before; a new one needs its own id and body";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        if entry.about.kind != ScheduleKind::Repository
            && !github::is_wanted(&entry.about.triggers.events, event.as_deref(), &body)
        {
            return Ok(Receipt::Ignored("This webhook is not for that event.".into()));
        }
        if !entry.is_active() {
            let message = "this webhook is paused; send the delivery again once it is resumed";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        if entry.about.kind == ScheduleKind::Repository {
            return changing.pass_on(entry, &event.unwrap_or_default(), &body, &keys).await;
        }
        let payload = Some(github::payload(event.as_deref(), body)).filter(|it| !it.is_empty());
        let run = entry.queue(RunCause::Webhook, payload, self.schedules.clock.now())?;
        changing.save(&entry, Change { run: Some(&run), keys: &keys, ..Change::default() }).await?;
        Ok(Receipt::Accepted(format!("Queued run {}.", run.about.number)))
    }

    async fn secret_of(&self, id: &str) -> Result<String, EngineError> {
        // A name can be guessed, and would tell a stranger what there is.
        let entry = self.find_entry(id).await?.filter(|entry| entry.id().as_str() == id);
        entry.and_then(|entry| entry.secret).ok_or_else(missing)
    }

    /// The run that one of these keys has led to.
    pub(super) async fn known_delivery(
        &self,
        id: &ScheduleId,
        keys: &[String],
    ) -> Result<Option<u32>, EngineError> {
        for key in keys {
            if let Some(run) = self.store.delivery(id, key).await? {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }
}

impl Changing<'_> {
    /// Each subscription records the delivery itself, so one that is sent again after a failure
    /// reaches only those that have not had it.
    async fn pass_on(
        &mut self,
        mut repository: Entry,
        event: &str,
        body: &Value,
        keys: &[String],
    ) -> Result<Receipt, EngineError> {
        let (engine, name) = (self.engine, repository.about.label());
        let Some(news) = github::news(name, event, body) else {
            return Ok(Receipt::Ignored("That is no news of a pull request.".into()));
        };
        let mut told = 0;
        for number in &news.pull_requests {
            let topic = format!("{name}#{number}");
            for mut entry in entries(&engine.store, ScheduleFilter::Topic(&topic)).await? {
                let is_own = news.last_line == github::own_mark(entry.id());
                if is_own || engine.known_delivery(entry.id(), keys).await?.is_some() {
                    continue;
                }
                // Comments and checks come in bursts, and one turn does for all that wait.
                let latest = engine.stored_runs(entry.id(), true).await?.into_iter().next();
                let waiting = latest.filter(|run| {
                    let length = run.payload.as_ref().map_or(0, String::len) + news.text.len();
                    let is_alike = run.about.cause == RunCause::PullRequest;
                    run.about.status == RunStatus::Waiting && is_alike && length < PAYLOAD_BYTES
                });
                let now = engine.schedules.clock.now();
                let mut run = match waiting
                    .map_or_else(|| entry.queue(RunCause::PullRequest, None, now), Ok)
                {
                    Ok(run) => run,
                    // One subscription that is far behind must not keep the news from the others.
                    Err(error) => {
                        tracing::warn!("news of {topic} is dropped for {}: {error}", entry.id());
                        continue;
                    }
                };
                let earlier = run.payload.map(|text| text + "\n\n").unwrap_or_default();
                run.payload = Some(cut_to_size(earlier + &news.text));
                entry.is_ending |= news.is_last;
                self.save(&entry, Change { run: Some(&run), keys, ..Change::default() }).await?;
                told += 1;
            }
        }
        repository.last_number += 1;
        repository.about.runs += 1;
        self.save(&repository, Change { keys, ..Change::default() }).await?;
        Ok(Receipt::Accepted(format!("Subscriptions that get it: {told}.")))
    }
}

/// Returns the keys by which the delivery is known again. A signature covers only the body, so a
/// signed body counts as the same delivery under any id.
fn authenticate(delivery: &Delivery, secret: &str) -> Result<Vec<String>, EngineError> {
    let sign = |key: &str| {
        let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).ok()?;
        Some(mac.chain_update(&delivery.body))
    };
    let sent = match (&delivery.signature, &delivery.token) {
        (Some(signature), _) => signature_in(signature),
        // Comparing what each signs takes the same time however much of the token is right.
        (None, Some(token)) => sign(token).map(|mac| mac.finalize().into_bytes().to_vec()),
        (None, None) => None,
    };
    if sent.zip(sign(secret)).is_none_or(|(sent, mac)| mac.verify_slice(&sent).is_err()) {
        let message = "the signature is missing or wrong; send X-Hub-Signature-256, made with this \
                       webhook's secret";
        return Err(EngineError::new(ErrorCode::Forbidden, message));
    }
    let id = delivery.id.iter().map(|id| format!("id {}", content_hash(id.as_bytes())));
    let body = delivery.signature.iter().map(|_| format!("body {}", content_hash(&delivery.body)));
    Ok(id.chain(body).collect())
}

fn signature_in(header: &str) -> Option<Vec<u8>> {
    hex::decode(header.strip_prefix("sha256=")?).ok().filter(|bytes| bytes.len() == SIGNATURE_BYTES)
}

fn missing() -> EngineError {
    EngineError::new(ErrorCode::NotFound, "there is no such webhook")
}
