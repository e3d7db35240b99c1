//! The prompts of a run. They go to the daemon one at a time, each under the mode and with the
//! budget that hold by then.

use clauded_proto::{
    ApiClient, InterruptParams, PromptBlock, PromptContent, PromptId, PromptMode, PromptParams,
    TurnEnd, TurnOutcome, limits,
};
use serde::Deserialize;

use super::run::Run;
use crate::error::{Error, Result};
use crate::transcript::document::ticks_around;
use crate::{daemon, piped_input, sessions};

#[derive(Deserialize)]
pub(super) struct UserMessage {
    message: Message,
    uuid: Option<String>,
    priority: Option<Priority>,
    /// It is not the user's typing, and so no slash command.
    #[serde(default)]
    client_composed: bool,
    #[serde(rename = "shouldQuery")]
    should_query: Option<bool>,
    /// Each is a text, or blocks of which only the texts count.
    pasted_content: Option<Vec<serde_json::Value>>,
}

#[derive(Deserialize)]
struct Message {
    /// A block that we can't take spoils only its own prompt.
    content: serde_json::Value,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Priority {
    /// It interrupts the running turn.
    Now,
    /// It joins the running turn.
    Next,
    Later,
}

pub(super) struct Waiting {
    pub id: PromptId,
    content: Result<PromptContent>,
    verbatim: bool,
    appends_only: bool,
}

/// One that the daemon has, and whose turn has not ended.
pub(super) struct Sent {
    pub id: PromptId,
    pub queued_at: u64,
    /// Until it is replayed.
    pub content: Option<PromptContent>,
}

impl Waiting {
    pub(super) fn typed(piped_input::Prompt { text, verbatim }: piped_input::Prompt) -> Self {
        Self {
            id: fresh_id(),
            content: Ok(PromptContent::Text(text)),
            verbatim,
            appends_only: false,
        }
    }
}

impl Run<'_> {
    pub(super) async fn take_message(&mut self, message: UserMessage) -> Result<()> {
        let id = message.uuid.filter(|uuid| !uuid.is_empty()).map_or_else(fresh_id, PromptId::from);
        let content = super::wire::read(&message.message.content)
            .map(|typed| with_pastes(typed, &message.pasted_content.unwrap_or_default()));
        // That is how a program that must give some prompt asks only for its deferred call.
        if content.as_ref().is_ok_and(is_blank)
            && (self.began_with_deferred || self.deferred_turn().is_some())
        {
            let was_asked_for = std::mem::take(&mut self.began_with_deferred);
            return if was_asked_for { Ok(()) } else { self.take_up_deferred().await };
        }
        self.began_with_deferred = false;
        let appends_only = message.should_query == Some(false);
        let prompt = Waiting { id, content, verbatim: message.client_composed, appends_only };
        match message.priority {
            Some(Priority::Next) if !self.sent.is_empty() => {
                return self.send(prompt, PromptMode::Steer).await;
            }
            Some(Priority::Now) => {
                self.waiting.push_front(prompt);
                return self.interrupt().await;
            }
            _ if self.waiting.len() >= limits::QUEUED_PROMPTS => {
                let error =
                    format!("{} prompts wait already; let some run first", self.waiting.len());
                return self.refuse(prompt.id, TurnEnd::CommandError, error).await;
            }
            _ => self.waiting.push_back(prompt),
        }
        Ok(())
    }

    pub(super) async fn send_next(&mut self) -> Result<()> {
        while self.sent.is_empty()
            && let Some(prompt) = self.waiting.pop_front()
        {
            // Behind a deferred call it would wait for as long as the hook goes on deferring.
            let joins = self.deferred_turn().is_some();
            self.send(prompt, if joins { PromptMode::Steer } else { PromptMode::Queue }).await?;
            if joins && !self.sent.is_empty() {
                self.take_up_deferred().await?;
            }
        }
        Ok(())
    }

    /// Stops what the run shows, and leaves other clients' turns alone.
    pub(super) async fn interrupt(&mut self) -> Result<()> {
        let shown =
            self.session.turn.as_ref().filter(|_| self.is_following).map(|it| &it.prompt_id);
        for id in self.sent.iter().rev().map(|sent| &sent.id).chain(shown) {
            let (session_id, prompt_id) = (self.session.session_id.clone(), Some(id.clone()));
            let params = InterruptParams { session_id, prompt_id, only_if_queued: false };
            super::run::until_heard(|| self.connection.session_interrupt(params.clone())).await?;
        }
        Ok(())
    }

    /// With all that holds by now.
    pub(super) fn prompt_params(&self, id: PromptId, content: PromptContent) -> PromptParams {
        let (flags, spent) = (&self.args.session, self.progress.total.cost_usd.unwrap_or(0.0));
        PromptParams {
            env: Some(daemon::environment()),
            headless: true,
            answers_approvals: self.args.headless.approver().is_some(),
            client_id: self.client_id(),
            run: Some(self.wishes.run.clone().into()),
            max_budget_usd: flags.spending.max_budget_usd.map(|budget| budget - spent),
            max_turns: flags.max_turns,
            permission_mode: self.wishes.mode,
            disallowed_tools: self.wishes.denied.clone(),
            ..sessions::for_one_turn(PromptParams::new(self.id().session_id, id, content), flags)
        }
    }

    async fn send(
        &mut self,
        Waiting { id, content, verbatim, appends_only }: Waiting,
        mode: PromptMode,
    ) -> Result<()> {
        let content = match content {
            Ok(content) => content,
            Err(error) => {
                let error = format!("the prompt's content: {error}, with any media in base64");
                return self.refuse(id, TurnEnd::CommandError, error).await;
            }
        };
        let replayed = self.args.headless.replay_user_messages.then(|| content.clone());
        let params = PromptParams {
            mode,
            verbatim,
            appends_only,
            ..self.prompt_params(id.clone(), content)
        };
        if params.max_budget_usd.is_some_and(|left| left <= 0.0) {
            let spent = self.progress.total.cost_usd.unwrap_or(0.0);
            let error = format!("the run has spent ${spent:.2}, which is all of --max-budget-usd");
            return self.refuse(id, TurnEnd::MaxBudget, error).await;
        }
        let error = match self.connection.session_prompt(params).await {
            Ok(stored) if stored.seq > self.session.last_seq => {
                self.progress.has_prompted = true;
                if self.sent.is_empty() && !self.is_following {
                    self.progress.begin(id.clone());
                }
                self.sent.push(Sent { id, queued_at: stored.seq, content: replayed });
                return Ok(());
            }
            Ok(_) => "a prompt with that uuid was sent before; give each its own".to_owned(),
            Err(error) if error.code().is_some() && self.args.headless.is_duplex() => {
                error.to_string()
            }
            Err(error) => return Err(Error::from(error)),
        };
        self.refuse(id, TurnEnd::CommandError, error).await
    }

    /// Each prompt gets a result, and the next may fare better.
    async fn refuse(&mut self, prompt_id: PromptId, reason: TurnEnd, error: String) -> Result<()> {
        self.conclude(&TurnOutcome::unstarted(prompt_id, reason, Some(error))).await
    }
}

fn with_pastes(typed: PromptContent, pastes: &[serde_json::Value]) -> PromptContent {
    let texts = pastes.iter().flat_map(|paste| {
        let blocks = paste.as_array().into_iter().flatten();
        paste.as_str().into_iter().chain(blocks.filter_map(|block| block["text"].as_str()))
    });
    // In a fence, an `@` of the text mentions nothing.
    let fenced = |text| format!("\n\n{0}\n{text}\n{0}", ticks_around(text, 3));
    let pasted: String = texts.map(fenced).collect();
    match typed {
        _ if pasted.is_empty() => typed,
        PromptContent::Text(text) => PromptContent::Text(text + &pasted),
        PromptContent::Blocks(mut blocks) => {
            blocks.push(PromptBlock::Text { text: pasted });
            PromptContent::Blocks(blocks)
        }
    }
}

fn is_blank(content: &PromptContent) -> bool {
    let is_empty =
        |block: &_| matches!(block, PromptBlock::Text { text } if text.trim().is_empty());
    match content {
        PromptContent::Text(text) => text.trim().is_empty(),
        PromptContent::Blocks(blocks) => blocks.iter().all(is_empty),
    }
}

fn fresh_id() -> PromptId {
    uuid::Uuid::new_v4().to_string().into()
}
