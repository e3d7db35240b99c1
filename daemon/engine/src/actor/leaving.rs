//! A session that moves to another daemon. From the start of the move its log stands still.

use clauded_proto::{ErrorCode, SessionStatus, TransferChange};

use super::{Actor, Command};
use crate::EngineError;
use crate::log::record::Record;
use crate::transfer::frozen;

impl Actor {
    pub(super) fn is_frozen(&self) -> bool {
        self.log.state().session.transfer.is_some()
    }

    pub(super) fn change_transfer(&mut self, change: TransferChange) -> Result<(), EngineError> {
        let state = self.log.state();
        let is_at_rest =
            state.session.status == SessionStatus::Closed && state.session.tasks.is_empty();
        if !is_at_rest && !self.is_frozen() {
            let message = "the session has just been given work; wait, or move it with --stop";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        // Letters have waited in the store.
        self.has_mail |= change == TransferChange::Cancelled;
        self.log.append(Record::Transfer { change, snapshot: None });
        Ok(())
    }

    /// Returns the command unless it would change a tree that is moving or has moved.
    pub(super) async fn unless_frozen(&mut self, command: Command) -> Option<Command> {
        use Command::{Close, Create, Delete, Interrupt, Mail, Transfer, Wake};
        let session = &self.log.state().session;
        let is_harmless =
            matches!(command, Create(..) | Wake | Mail | Interrupt(..) | Delete(..) | Transfer(..));
        // All in such a tree are closed, so no step of a turn pays for a look at the root.
        if is_harmless || session.status != SessionStatus::Closed {
            return Some(command);
        }
        let transfer = match &session.agent {
            Some(agent) => {
                self.engine.session(&agent.root_id).await.ok().and_then(|it| it.transfer)
            }
            None => session.transfer.clone(),
        };
        match (transfer, command) {
            (None, command) => return Some(command),
            (Some(_), Close(_, reply)) => drop(reply.send(Ok(()))),
            (Some(transfer), command) => command.refuse(frozen(session.root_id(), &transfer)),
        }
        None
    }
}
