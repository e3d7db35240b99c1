//! Results that are too large for the conversation. The store holds them, and the session's folder
//! has a copy that tools can read.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use clauded_proto::{CallId, SessionId};

use crate::log::{State, needed_blob};
use crate::{Engine, EngineError, blocking};

/// No tool's cap counts for more than this.
const RESULT_CHARS: usize = 50_000;
/// For all results of one reply.
const ROUND_CHARS: usize = 200_000;
const EXCERPT_BYTES: usize = 2000;

/// Whether to store a result, after the reply's other results have taken `round_chars`.
pub(crate) fn is_too_large(text: &str, cap: Option<usize>, round_chars: usize) -> bool {
    let Some(cap) = cap.filter(|_| text.len() > 2 * EXCERPT_BYTES) else { return false };
    let chars = text.chars().count();
    chars > cap.min(RESULT_CHARS) || round_chars + chars > ROUND_CHARS
}

/// What the model gets instead. The end is there too, since that is where failures are.
pub(crate) fn excerpt(text: &str, chosen: Option<String>, path: &Path) -> String {
    let start = &text[..text.floor_char_boundary(EXCERPT_BYTES / 2)];
    let end = &text[text.ceil_char_boundary(text.len().saturating_sub(EXCERPT_BYTES / 2))..];
    let part = chosen.unwrap_or_else(|| format!("{start}\n[…]\n{end}"));
    format!(
        "The result is too large to show ({} bytes, {} lines). All of it is in this file, which \
         you can Grep or Read in parts: {}\n\n{part}",
        text.len(),
        text.lines().count(),
        path.display()
    )
}

pub(crate) fn path_in(folder: &Path, call: &CallId) -> PathBuf {
    folder.join(format!("{call}.txt"))
}

impl Engine {
    pub(crate) fn result_path(&self, session: &SessionId, call: &CallId) -> PathBuf {
        path_in(&self.results_folder(session), call)
    }

    pub(crate) fn results_folder(&self, session: &SessionId) -> PathBuf {
        self.home.session(session).join("results")
    }

    /// Brings the copies back after a close, a fork or a restore.
    pub(crate) async fn restore_results(&self, state: &State) -> Result<(), EngineError> {
        let session = &state.session.session_id;
        for (call, blob) in &state.stored_results {
            let path = self.result_path(session, call);
            if !path.exists() {
                write_copy(path, needed_blob(&self.store, session, blob).await?).await;
            }
        }
        Ok(())
    }
}

/// A failure is only logged: the result is safe in the store, and reading the file says what is wrong.
pub(crate) async fn write_copy(path: PathBuf, content: Bytes) {
    let write = |path: &Path, content: &[u8]| -> io::Result<()> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let draft = path.with_extension("part");
        std::fs::write(&draft, content)?;
        std::fs::rename(draft, path)
    };
    blocking(move || {
        if let Err(error) = write(&path, &content) {
            tracing::warn!("could not write {}: {error}", path.display());
        }
    })
    .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_never_splits_a_character() {
        for padding in 0..4 {
            let text =
                format!("{}{}{}", "a".repeat(padding), "🦀".repeat(2000), "z".repeat(padding));
            let shown = excerpt(&text, None, Path::new("/r.txt")).matches('🦀').count();
            assert_eq!(shown, if padding == 0 { 500 } else { 498 });
        }
    }

    #[test]
    fn the_cap_and_the_round_budget_both_apply_but_not_to_small_or_exempt_results() {
        let text = |chars| "é".repeat(chars);
        assert!(!is_too_large(&text(30_000), Some(30_000), 0));
        assert!(is_too_large(&text(50_001), Some(usize::MAX), 0));
        assert!(is_too_large(&text(20_000), Some(30_000), 190_000));
        assert!(!is_too_large(&text(100), Some(30_000), 200_000));
        assert!(!is_too_large(&text(90_000), None, 200_000));
    }
}
