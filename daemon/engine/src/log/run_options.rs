//! What a script or a program asks of its own turns. While that holds, it stands in the session's
//! [`Setup`] in place of the session's own choices. The fold swaps the two, so no client has to put
//! anything back, and one that is killed leaves nothing behind.

use std::sync::Arc;

use clauded_proto::{BlobId, RequestOptions};
use clauded_store::content_hash;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::State;
use super::record::{Record, Setup};
use crate::EngineError;
use crate::setup::checked_request_options;
use crate::structured::OutputSchema;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunOptions {
    pub(crate) output_schema: Option<OutputSchema>,
    pub(crate) is_bare: bool,
    request_options: Option<RequestOptions>,
    keeps_outputs: bool,
}

/// The options that hold now, and what they have displaced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StandIn {
    run: Arc<RunOptions>,
    output_schema: Option<OutputSchema>,
    is_bare: bool,
    request_options: RequestOptions,
}

impl RunOptions {
    /// `None` if they ask for nothing.
    pub(crate) fn checked(
        given: Option<clauded_proto::RunOptions>,
    ) -> Result<Option<Arc<Self>>, EngineError> {
        let Some(given) = given.filter(|it| *it != Default::default()) else { return Ok(None) };
        Ok(Some(Arc::new(Self {
            output_schema: given.output_schema.map(OutputSchema::checked).transpose()?,
            is_bare: given.bare,
            request_options: given.request_options.map(checked_request_options).transpose()?,
            keeps_outputs: given.keeps_outputs,
        })))
    }
}

impl Setup {
    /// Has these options hold in place of any others, and returns those.
    pub(crate) fn put_in_force(&mut self, run: Option<Arc<RunOptions>>) -> Option<Arc<RunOptions>> {
        let earlier = self.stand_in.take().map(|own| {
            (self.output_schema, self.sources.is_bare) = (own.output_schema, own.is_bare);
            self.request_options = own.request_options;
            own.run
        });
        if let Some(run) = run {
            let own = StandIn {
                run: Arc::clone(&run),
                output_schema: self.output_schema.clone(),
                is_bare: self.sources.is_bare,
                request_options: self.request_options.clone(),
            };
            self.output_schema = run.output_schema.clone().or(self.output_schema.take());
            self.sources.is_bare |= run.is_bare;
            run.request_options.iter().for_each(|it| self.request_options.clone_from(it));
            self.stand_in = Some(Box::new(own));
        }
        earlier
    }

    /// For another session.
    pub(crate) fn without_run(&self) -> Self {
        let mut setup = Self { run: None, own_mode: None, ..self.clone() };
        setup.put_in_force(None);
        setup
    }

    /// A program gets those of other clients' turns too, since it is shown them.
    pub(crate) fn keeps_outputs(&self) -> bool {
        self.stand_in.iter().map(|it| &it.run).chain(&self.run).any(|run| run.keeps_outputs)
    }

    /// An agent has the rest as its own.
    pub(crate) fn run_of_agent(&self) -> Option<Arc<RunOptions>> {
        let run = || Arc::new(RunOptions { keeps_outputs: true, ..RunOptions::default() });
        self.keeps_outputs().then(run)
    }

    /// Of all that a client can change, and that the tools and the system prompt follow from.
    pub(crate) fn prefix_key(&self) -> BlobId {
        let texts = [&self.system_prompt, &self.append_system_prompt];
        let parts = json!([texts, self.tools, self.output_schema, self.sources.is_bare]);
        content_hash(parts.to_string().as_bytes())
    }
}

impl State {
    /// Sees each record before it applies.
    pub(super) fn follow_run(&mut self, record: &Record) {
        match record {
            Record::Closed | Record::Forked { .. } => self.setup.run = None,
            Record::Updated(changes) if changes.permission_mode.is_some() => {
                self.setup.own_mode = None
            }
            // A program may change how the model is asked in the middle of its turn.
            Record::SetupChanged(Setup { run: Some(new), .. }) => {
                let turns = self.turn.as_mut().and_then(|turn| turn.options.run.as_mut());
                if let Some(run) = turns.filter(|run| Some(&**run) == self.setup.run.as_ref()) {
                    Arc::make_mut(run).request_options.clone_from(&new.request_options);
                }
            }
            _ => {}
        }
    }

    /// A prompt's options hold as soon as it is next, since they decide which hooks see it.
    pub(super) fn settle_run(&mut self) {
        let next = self.queue.first().map(|prompt| &prompt.options);
        let options = self.turn.as_ref().map(|turn| &turn.options).or(next);
        let wanted = options.map_or(&self.setup.run, |options| &options.run);
        let held = self.setup.stand_in.as_ref().map(|it| &it.run);
        if wanted.as_ref().map(Arc::as_ptr) != held.map(Arc::as_ptr) {
            let wanted = wanted.clone();
            self.setup.put_in_force(wanted);
        }
    }
}
