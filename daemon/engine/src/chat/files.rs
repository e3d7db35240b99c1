//! Completes the path after an `@`. A project is listed once while someone types, and that list
//! is matched for each key.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clauded_proto::{BlobId, CompleteParams, SettingsParams};
use clauded_store::content_hash;
use dashmap::DashMap;
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use tokio::sync::OnceCell;

use super::Viewpoint;
use crate::{Engine, EngineError, blocking};

const RESULTS: usize = 30;
const QUERY_BYTES: usize = 1024;
const INDEXES: usize = 4;
const OUTSIDE_ENTRIES: usize = 10_000;
const FRESH_FOR: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_secs(120);
/// A list that took longer than this to make is renewed behind the user's back.
const QUICK: Duration = Duration::from_millis(40);

/// By the hash of the subject. Keys that come while a list is being made all wait for that one.
#[derive(Default)]
pub(crate) struct FileIndexes(DashMap<BlobId, Arc<OnceCell<Arc<Index>>>>);

struct Index {
    viewpoint: Viewpoint,
    /// Relative, one a line.
    paths: String,
    made_at: Instant,
    took: Duration,
    is_being_renewed: AtomicBool,
}

impl Engine {
    pub async fn complete_file(
        self: &Arc<Self>,
        CompleteParams { subject, query }: CompleteParams,
    ) -> Result<Vec<String>, EngineError> {
        if query.len() > QUERY_BYTES {
            return Ok(Vec::new());
        }
        let (key, indexes) = (content_hash(&serde_json::to_vec(&subject)?), &self.file_indexes.0);
        indexes.remove_if(&key, |_, cell| {
            cell.get().is_some_and(|it| it.is_stale() && it.took < QUICK)
        });
        if indexes.len() >= INDEXES && !indexes.contains_key(&key) {
            indexes.clear();
        }
        let cell = Arc::clone(&indexes.entry(key.clone()).or_default());
        let index = Arc::clone(cell.get_or_try_init(|| self.index(subject.clone())).await?);
        if index.is_stale() && !index.is_being_renewed.swap(true, Ordering::Relaxed) {
            let engine = Arc::clone(self);
            self.spawn_upkeep(async move {
                let renewed = OnceCell::new_with(engine.index(subject).await.ok());
                engine.file_indexes.0.insert(key, Arc::new(renewed));
            });
        }
        Ok(blocking(move || index.complete(&query)).await)
    }

    async fn index(self: &Arc<Self>, subject: SettingsParams) -> Result<Arc<Index>, EngineError> {
        let (began, viewpoint) = (Instant::now(), self.viewpoint(subject).await?);
        let (root, home) = (viewpoint.session.cwd.clone(), self.home.root().to_owned());
        let paths = blocking(move || clauded_tools::list_tree(root, home)).await;
        let (engine, made_at) = (Arc::clone(self), Instant::now());
        self.spawn_upkeep(async move {
            tokio::time::sleep(KEPT_FOR).await;
            engine
                .file_indexes
                .0
                .retain(|_, cell| cell.get().is_some_and(|it| it.made_at > made_at));
        });
        let (took, is_being_renewed) = (made_at - began, AtomicBool::new(false));
        Ok(Arc::new(Index { viewpoint, paths, made_at, took, is_being_renewed }))
    }
}

impl Index {
    fn is_stale(&self) -> bool {
        self.made_at.elapsed() > FRESH_FOR + self.took
    }

    fn complete(&self, query: &str) -> Vec<String> {
        let (directory, name) = query.split_at(query.rfind('/').map_or(0, |slash| slash + 1));
        if !["/", "~/", "../"].iter().any(|start| query.starts_with(start)) {
            let query = query.trim_start_matches("./");
            return self.best(self.paths.lines(), query, &self.viewpoint.session.cwd);
        }
        let place = match (directory.strip_prefix("~/"), self.viewpoint.permissions.settings.home())
        {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.viewpoint.session.cwd.join(directory),
        };
        let entries = place.read_dir().into_iter().flatten().flatten().take(OUTSIDE_ENTRIES);
        let names = entries.filter_map(|entry| {
            Some(
                entry.file_name().into_string().ok()?
                    + if entry.path().is_dir() { "/" } else { "" },
            )
        });
        let names: Vec<_> = names.collect();
        let best = self.best(names.iter().map(String::as_str), name, &place);
        best.into_iter().map(|name| format!("{directory}{name}")).collect()
    }

    /// Of equal matches, those nearer the top come first, and hidden ones last.
    fn best<'a>(
        &self,
        paths: impl Iterator<Item = &'a str>,
        query: &str,
        base: &Path,
    ) -> Vec<String> {
        let pattern =
            Pattern::new(query, CaseMatching::Smart, Normalization::Smart, AtomKind::Fuzzy);
        let (mut matcher, mut buffer) = (Matcher::new(Config::DEFAULT.match_paths()), Vec::new());
        let mut score = |text| pattern.score(Utf32Str::new(text, &mut buffer), &mut matcher);
        let ranked =
            paths.filter(|path| !(path.ends_with('/') && *path == query)).filter_map(|path| {
                let parts = path.trim_end_matches('/').rsplit('/');
                let points = score(path)? + parts.clone().next().and_then(&mut score).unwrap_or(0);
                Some(Reverse((Reverse(points), parts.count(), path.starts_with('.'), path)))
            });
        // Rules cost more than matching does, so only the best are put to them.
        let mut ranked: std::collections::BinaryHeap<_> = ranked.collect();
        let rules = &self.viewpoint.permissions.rules;
        let is_hidden = |path: &str| {
            let path = base.join(path);
            rules.hides_file(&path) || path.canonicalize().is_ok_and(|real| rules.hides_file(&real))
        };
        let best = std::iter::from_fn(|| ranked.pop()).map(|Reverse((.., path))| path);
        let shown = best.filter(|path| !(rules.hides_files() && is_hidden(path)));
        shown.take(RESULTS).map(str::to_owned).collect()
    }
}
