//! Why the engine refused or failed a call.

use clauded_model::EndpointError;
use clauded_policy::RuleError;
use clauded_proto::{ApiError, ErrorCode, SessionId, one_line};
use clauded_settings::{EnvError, SettingsError};
use clauded_store::StoreError;

/// It can be cloned, since one failed commit answers several callers.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct EngineError(#[from] pub ApiError);

impl EngineError {
    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self(code.with(message))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidParams, message)
    }

    pub(crate) fn no_session(id: &SessionId) -> Self {
        let id = one_line(id.as_str(), 80);
        Self::new(
            ErrorCode::NotFound,
            format!("there is no session `{id}`; `claudectl ls` lists them"),
        )
    }

    pub(crate) fn stopping() -> Self {
        StoreError::Closed.into()
    }

    pub(crate) fn damaged(what: impl std::fmt::Display) -> Self {
        StoreError::Damaged(what.to_string()).into()
    }

    pub(crate) fn bad_cursor() -> Self {
        Self::new(
            ErrorCode::InvalidCursor,
            "that is no `nextCursor` of this list; start without one",
        )
    }

    pub(crate) fn past_the_end(seq: u64, last_seq: u64) -> Self {
        let message = format!(
            "seq {seq} is past the session's last event, {last_seq}; \
             drop what you have of it, and start again from session/get"
        );
        Self::new(ErrorCode::InvalidCursor, message)
    }

    pub(crate) fn code(&self) -> ErrorCode {
        self.0.code
    }
}

impl From<EngineError> for ApiError {
    fn from(error: EngineError) -> Self {
        error.0
    }
}

impl From<StoreError> for EngineError {
    fn from(error: StoreError) -> Self {
        let is_closed = matches!(error, StoreError::Closed);
        let code = if is_closed { ErrorCode::Unavailable } else { ErrorCode::Storage };
        Self::new(code, error.to_string())
    }
}

impl From<serde_json::Error> for EngineError {
    fn from(error: serde_json::Error) -> Self {
        StoreError::from(error).into()
    }
}

impl From<SettingsError> for EngineError {
    fn from(error: SettingsError) -> Self {
        Self::new(ErrorCode::InvalidSettings, error.to_string())
    }
}

impl From<EnvError> for EngineError {
    fn from(error: EnvError) -> Self {
        let code = match error {
            EnvError::TooLarge => ErrorCode::LimitExceeded,
            EnvError::BadVariable(_) => ErrorCode::InvalidParams,
        };
        Self::new(code, error.to_string())
    }
}

impl From<EndpointError> for EngineError {
    fn from(error: EndpointError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<RuleError> for EngineError {
    fn from(error: RuleError) -> Self {
        Self::invalid(error.to_string())
    }
}
