//! What schedules need of a session: taking their prompts, `/loop`, and a look at its state.

use clauded_proto::{ErrorCode, PromptParams, SessionStatus};

use super::Actor;
use crate::EngineError;
use crate::log::record::{Prompt, Record, TurnOptions};
use crate::schedules::Trigger;
use crate::schedules::template::Maker;

impl Actor {
    /// `saved` is the schedule's prompt as it was written.
    pub(super) async fn take_scheduled(
        &mut self,
        (params, trigger, saved): (PromptParams, Trigger, String),
    ) -> Result<u64, EngineError> {
        // The close has ended the job, and its last prompt must not open the session again.
        if self.log.state().session.status == SessionStatus::Closed {
            return Err(EngineError::new(ErrorCode::NotFound, "its session was closed"));
        }
        self.prompt(params, Some((trigger, saved))).await
    }

    pub(super) async fn loop_command(
        &mut self,
        prompt: &Prompt,
        argument: &str,
    ) -> Result<String, EngineError> {
        if prompt.options.headless {
            return Err(EngineError::invalid(
                "a loop ends with its session, and this one is about to; use `claudectl schedule add`",
            ));
        }
        let (maker, skills) = (self.maker(Some(&prompt.options)), self.current_skills().await?);
        self.engine.loop_command(maker, prompt.id.as_str(), argument, &skills).await
    }

    /// By default for the running turn.
    pub(crate) fn maker(&self, options: Option<&TurnOptions>) -> Maker {
        let state = self.log.state();
        let options = options.or(state.turn.as_ref().map(|turn| &turn.options));
        let env = self.with_telemetry(&self.servers_env);
        Maker::new(state, options.unwrap_or(&state.family.next_options), &env)
    }

    /// The last `seq`, if no turn runs and none is to come of a prompt or of an agent's report.
    pub(crate) fn rests_at(&self) -> Option<u64> {
        let state = self.log.state();
        let is_at_work = state.turn.is_some()
            || !state.queue.is_empty()
            || state.is_woken()
            || state.family.agents.values().any(|agent| agent.asked_at.is_some());
        (!is_at_work).then_some(state.session.last_seq)
    }

    pub(crate) fn tell_user(&mut self, text: String) {
        self.log.append(Record::Notice { text });
    }

    pub(crate) fn miss_variables(&mut self, names: Vec<String>) -> Result<(), EngineError> {
        self.log.append(Record::VariablesLost { names });
        Ok(())
    }
}
