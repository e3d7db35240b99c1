//! A call that a PreToolUse hook has put off. Its turn stays paused in the daemon, and the run
//! reports it as a result. The next run, or the next prompt, takes the turn up.

use clauded_proto::{
    ApiClient, PauseCause, PromptContent, PromptId, Session, TurnEnd, TurnOutcome,
};

use super::prompts::Sent;
use super::run::Run;
use crate::error::Result;

pub(super) fn is_deferred(session: &Session) -> bool {
    let pause = session.turn.as_ref().and_then(|turn| turn.pause.as_ref());
    pause.is_some_and(|pause| pause.cause == PauseCause::Deferred)
}

impl Run<'_> {
    /// The prompt of the turn that waits to be taken up, if there is one.
    pub(super) fn deferred_turn(&self) -> Option<PromptId> {
        let turn = self.session.turn.as_ref().filter(|_| !self.is_following)?;
        is_deferred(&self.session).then(|| turn.prompt_id.clone())
    }

    /// The hook is asked again, and the turn goes on under this run's flags.
    pub(super) async fn take_up_deferred(&mut self) -> Result<()> {
        let Some(id) = self.deferred_turn() else { return Ok(()) };
        let mut params = self.prompt_params(id.clone(), PromptContent::Blocks(Vec::new()));
        params.resumes_deferred = true;
        self.connection.session_prompt(params).await?;
        self.progress.has_prompted = true;
        self.follow_again(id.clone());
        self.sent.insert(0, Sent { id, queued_at: 0, content: None });
        Ok(())
    }

    pub(super) fn follow_again(&mut self, id: PromptId) {
        self.progress.begin(id);
        (self.is_following, self.progress.is_taken_up) = (true, true);
    }

    /// Prompts that have joined the turn get this result too. The daemon keeps them for the model.
    pub(super) async fn conclude_deferred(&mut self, id: PromptId) -> Result<()> {
        let joined = self.sent.iter().map(|sent| sent.id.clone()).filter(|it| *it != id);
        let outcome = TurnOutcome {
            started: true,
            steered_prompt_ids: joined.collect(),
            ..TurnOutcome::unstarted(id, TurnEnd::Completed, None)
        };
        (self.is_following, self.progress.is_deferred) = (false, true);
        self.conclude(&outcome).await
    }
}
