//! Changes to a session that alter its tools or its system prompt, and so need a new epoch.

use clauded_proto::{EpochReason, ErrorCode, UpdateParams};
use serde_json::Value;

use super::Actor;
use crate::EngineError;
use crate::log::record::Setup;
use crate::structured::OutputSchema;

impl Actor {
    /// Brings those of `params` into `setup`. Returns whether any makes a difference.
    pub(super) fn reshape(
        &self,
        setup: &mut Setup,
        params: &mut UpdateParams,
    ) -> Result<bool, EngineError> {
        match params.output_schema.take() {
            Some(Value::Bool(false)) => setup.output_schema = None,
            Some(schema) => setup.output_schema = Some(OutputSchema::checked(schema)?),
            None => {}
        }
        let state = self.log.state();
        let is_changed = *setup != state.setup;
        if is_changed && state.turn.is_some() {
            let message = "a turn is running, so the session's tools and system prompt can't \
                           change; wait for it, or go on in a fork";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        Ok(is_changed)
    }

    /// For once the new set-up is in the log.
    pub(super) fn follow_shape(&mut self) {
        if self.log.state().conversation.epoch.is_some() {
            self.start_epoch(EpochReason::ToolsChanged, self.epoch_model().to_owned());
        }
    }
}
