//! A client's look at a file, which gets no more than a Read call would without asking.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use clauded_policy::Access;
use clauded_proto::{
    CallTerms, ErrorCode, FileReadParams, FileReadResponse, FileSeenParams, SessionId, Verdict,
    limits, one_line,
};
use clauded_store::content_hash;
use clauded_tools::load_file;
use serde_json::json;

use super::Actor;
use crate::log::record::Record;
use crate::{Engine, EngineError, blocking};

impl Engine {
    pub async fn read_file(
        self: &Arc<Self>,
        params: FileReadParams,
    ) -> Result<FileReadResponse, EngineError> {
        let (path, bytes) =
            self.load_if_allowed(&params.session_id, params.path, params.terms).await?;
        let length =
            bytes.len().min(params.max_bytes.unwrap_or(usize::MAX)).min(limits::PAGE_BYTES);
        let data = BASE64_STANDARD.encode(&bytes[..length]);
        Ok(FileReadResponse { path, data, truncated: length < bytes.len() })
    }

    pub async fn count_as_read(
        self: &Arc<Self>,
        params: FileSeenParams,
    ) -> Result<(), EngineError> {
        let (path, bytes) =
            self.load_if_allowed(&params.session_id, params.path, params.terms).await?;
        // The time is taken after the content, so a change between the two counts as a change.
        let modified = tokio::fs::metadata(&path).await.and_then(|it| it.modified()).ok();
        let modified = modified.and_then(|it| jiff::Timestamp::try_from(it).ok());
        if modified.map(jiff::Timestamp::as_millisecond) != Some(params.modified_at_ms) {
            return Ok(());
        }
        let record = Record::FileSeen { path, hash: content_hash(&bytes) };
        self.with_actor(&params.session_id, |actor| {
            actor.log.append(record);
            Ok(())
        })
        .await
    }

    async fn load_if_allowed(
        self: &Arc<Self>,
        session: &SessionId,
        named: String,
        terms: Option<CallTerms>,
    ) -> Result<(PathBuf, Bytes), EngineError> {
        let path = self
            .with_actor(session, move |actor| actor.readable(&named, terms.unwrap_or_default()))
            .await?;
        blocking(move || match load_file(&path) {
            Ok(Some(bytes)) => Ok((path, bytes)),
            Ok(None) => {
                let message = format!("{} does not exist", path.display());
                Err(EngineError::new(ErrorCode::NotFound, message))
            }
            Err(error) => Err(EngineError::invalid(error.to_string())),
        })
        .await
    }
}

impl Actor {
    /// With links resolved.
    fn readable(&self, named: &str, terms: CallTerms) -> Result<PathBuf, EngineError> {
        let (input, shown) = (json!({ "file_path": named }), one_line(named, 200));
        let (engine, cwd) = (&self.engine, &self.log.state().session.cwd);
        let context = engine.tool_context(self.log.id(), cwd, &self.env);
        let read = engine.tools.iter().find(|tool| tool.spec().name == "Read");
        let access = read.and_then(|tool| Some(tool.prepare(&input, context).ok()?.access()));
        let no_path = || EngineError::invalid(format!("`{shown}` is no path of a file"));
        let Some(access @ Access::Read(target)) = &access else { return Err(no_path()) };
        let ruling = self.ruling_under(terms, "Read", &input, access)?;
        if ruling.verdict != Verdict::Allow {
            let message = format!("the session may not read {shown} unasked: {}", ruling.reason);
            return Err(EngineError::new(ErrorCode::Forbidden, message));
        }
        Some(target.resolved.clone()).filter(|path| path.to_str().is_some()).ok_or_else(no_path)
    }
}
