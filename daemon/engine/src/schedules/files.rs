//! Runs for changed files. The system's events only say when to look: what has changed follows from
//! the stamps that were stored with the last run, so a change while the daemon was down counts too.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::time::Duration;

use clauded_proto::{BlobId, RunCause, ScheduleId, one_line};
use clauded_store::{SchedulePart, content_hash};
use globset::{GlobBuilder, GlobSet};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::entry::{Change, Entry};
use crate::locks::lock;
use crate::{Engine, EngineError, blocking};

/// Saves come in bursts. A look waits until they have paused this long, but not for ever.
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const FILES: usize = 10_000;
const FOLDERS: usize = 5000;
const LISTED_CHANGES: usize = 200;
const CHAINED_RUNS: u32 = 10;

/// By path relative to the schedule's directory: the size, and the time of the last write.
type Stamps = BTreeMap<String, (u64, i64, i64)>;

pub(super) struct Watches {
    shared: Arc<Shared>,
    /// The task and its thread begin with the first schedule that needs them.
    started: Once,
}

#[derive(Default)]
struct Shared {
    /// Never held while the watcher is called, since its thread takes it for each event.
    state: Mutex<State>,
    stirred: Notify,
}

#[derive(Default)]
struct State {
    watched: HashMap<ScheduleId, Arc<Watched>>,
    /// Those to look at.
    pending: HashSet<ScheduleId>,
}

#[derive(Default)]
struct Watched {
    globs: Vec<GlobSet>,
    folders: BTreeSet<PathBuf>,
}

impl Default for Watches {
    fn default() -> Self {
        Self { shared: Arc::default(), started: Once::new() }
    }
}

impl Engine {
    /// Soon, if the schedule watches any. This also starts and stops its watching.
    pub(super) fn look_at_files(self: &Arc<Self>, entry: &Entry) {
        if entry.about.triggers.watch.is_empty() {
            return;
        }
        let Watches { shared, started } = &self.schedules.files;
        started.call_once(|| self.spawn_upkeep(Arc::clone(self).watch_files()));
        shared.state().pending.insert(entry.id().clone());
        shared.stirred.notify_one();
    }

    async fn watch_files(self: Arc<Self>) {
        let (shared, watcher) = (&self.schedules.files.shared, Arc::default());
        loop {
            shared.stirred.notified().await;
            let settling =
                async { while timeout(QUIET, shared.stirred.notified()).await.is_ok() {} };
            let _ = timeout(LONGEST_WAIT, settling).await;
            let pending = std::mem::take(&mut shared.state().pending);
            for id in pending {
                if let Err(error) = self.look(&id, &watcher).await {
                    tracing::error!("could not look at the files of the schedule {id}: {error}");
                }
            }
        }
    }

    async fn look(
        self: &Arc<Self>,
        id: &ScheduleId,
        watcher: &Arc<Mutex<Option<RecommendedWatcher>>>,
    ) -> Result<(), EngineError> {
        let entry = self.find_entry(id.as_str()).await?.filter(Entry::is_active);
        // The end of the run brings another look.
        if entry.as_ref().is_some_and(|entry| entry.about.open_runs > 0) {
            return Ok(());
        }
        let wanted = entry.map(|entry| (entry.about.cwd, entry.about.triggers.watch));
        let (shared, watcher) = (Arc::clone(&self.schedules.files.shared), Arc::clone(watcher));
        let own_id = id.clone();
        let found = blocking(move || {
            let mut watcher = lock(&watcher);
            let (cwd, globs) = wanted.unwrap_or_default();
            shared.follow(&mut watcher, &own_id, scan(&cwd, &globs)?.0)?;
            // What changed before its folder was watched is seen now, and the rest as an event.
            let (watched, stamps) = scan(&cwd, &globs)?;
            let known = shared.state().watched.get(&own_id).cloned().unwrap_or_default();
            if watched.folders != known.folders {
                shared.state().pending.insert(own_id);
                shared.stirred.notify_one();
            }
            Ok::<_, String>(Some(stamps).filter(|_| !globs.is_empty()))
        })
        .await;

        let mut changing = self.changing().await;
        let is_free = |entry: &Entry| entry.is_active() && entry.about.open_runs == 0;
        let Some(mut entry) = self.find_entry(id.as_str()).await?.filter(is_free) else {
            return Ok(());
        };
        let stamps = match found {
            Ok(Some(stamps)) => stamps,
            Ok(None) => return Ok(()),
            Err(cause) => return changing.pause(&mut entry, cause, Change::default()).await,
        };
        let before = self.store.schedule_part(id, SchedulePart::Files).await?;
        let before: Stamps = serde_json::from_str(before.as_deref().unwrap_or("{}"))?;
        let is_after_run = std::mem::take(&mut entry.is_after_run);
        if before == stamps && !is_after_run {
            return Ok(());
        }
        let own = self.own_edits(&entry, is_after_run).await?;
        let changes = describe_changes(&before, &stamps, &own);
        entry.chained_runs =
            if is_after_run && changes.is_some() { entry.chained_runs + 1 } else { 0 };
        if entry.chained_runs > CHAINED_RUNS {
            let reason = format!(
                "the files that it watches changed during each of {CHAINED_RUNS} runs in a row, so \
                 it may be setting itself off"
            );
            return changing.pause(&mut entry, reason, Change::default()).await;
        }
        let now = self.schedules.clock.now();
        let run = changes.map(|text| entry.queue(RunCause::Files, Some(text), now)).transpose()?;
        let parts = vec![(SchedulePart::Files, serde_json::to_string(&stamps)?)];
        changing.save(&entry, Change { run: run.as_ref(), parts, ..Change::default() }).await
    }

    /// The files that are still as the file tools of the run that has just ended left them.
    async fn own_edits(
        &self,
        entry: &Entry,
        is_after_run: bool,
    ) -> Result<Vec<String>, EngineError> {
        let run = entry.about.last_run.as_ref().filter(|_| is_after_run);
        let Some((run, session)) = run.and_then(|run| Some((run, run.session_id.as_ref()?))) else {
            return Ok(Vec::new());
        };
        let prompt = self.store.prompt(session, &entry.prompt_id(run.number)).await?;
        let changes = self.store.file_changes(session, prompt.map_or(0, |it| it.seq)).await?;
        let written: HashMap<PathBuf, Option<BlobId>> =
            changes.into_iter().map(|(_, change)| (change.path, change.after)).collect();
        let cwd = entry.about.cwd.clone();
        let unchanged = move |(path, hash): (PathBuf, _)| {
            let name = path.strip_prefix(&cwd).ok().filter(|_| path.is_file())?.to_str()?;
            (Some(content_hash(&std::fs::read(&path).ok()?)) == hash).then(|| name.to_owned())
        };
        Ok(blocking(move || written.into_iter().filter_map(unchanged).collect()).await)
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Has the system report on these folders, and no longer on those that nobody needs.
    fn follow(
        self: &Arc<Self>,
        watcher: &mut Option<RecommendedWatcher>,
        id: &ScheduleId,
        watched: Watched,
    ) -> Result<(), String> {
        let failed = |error| format!("the system can't watch its files: {error}");
        let (watched, mut state) = (Arc::new(watched), self.state());
        let before = match watched.folders.is_empty() {
            true => state.watched.remove(id),
            false => state.watched.insert(id.clone(), Arc::clone(&watched)),
        };
        let mut unused = before.map(|before| before.folders.clone()).unwrap_or_default();
        unused.retain(|folder| !state.watched.values().any(|it| it.folders.contains(folder)));
        drop(state);
        let watcher = match watcher {
            Some(watcher) => watcher,
            None => {
                let shared = Arc::clone(self);
                let new = notify::recommended_watcher(move |event| shared.take(event));
                watcher.insert(new.map_err(failed)?)
            }
        };
        for folder in unused {
            let _ = watcher.unwatch(&folder);
        }
        // Also those that it knows, since one that was removed and made anew is no longer watched.
        for folder in &watched.folders {
            match watcher.watch(folder, RecursiveMode::NonRecursive) {
                Err(error) if folder.read_dir().is_ok() => return Err(failed(error)),
                _ => {}
            }
        }
        Ok(())
    }

    fn take(&self, event: notify::Result<notify::Event>) {
        let event = event.ok().filter(|event| !event.need_rescan());
        if event.as_ref().is_some_and(|event| event.kind.is_access()) {
            return;
        }
        let State { watched, pending } = &mut *self.state();
        for (id, watched) in watched {
            let matters = |path: &PathBuf| {
                let is_inside = path.parent().is_some_and(|it| watched.folders.contains(it));
                watched.folders.contains(path)
                    || is_inside
                        && (watched.globs.iter().any(|it| it.is_match(path)) || path.is_dir())
            };
            if event.as_ref().is_none_or(|event| event.paths.iter().any(matters)) {
                pending.insert(id.clone());
                self.stirred.notify_one();
            }
        }
    }
}

/// Checks the globs. What is there now starts no run.
pub(super) async fn first_look(
    cwd: &Path,
    globs: &[String],
) -> Result<(SchedulePart, String), EngineError> {
    let (cwd, globs) = (cwd.to_owned(), globs.to_vec());
    let (_, stamps) = blocking(move || scan(&cwd, &globs)).await.map_err(EngineError::invalid)?;
    Ok((SchedulePart::Files, serde_json::to_string(&stamps)?))
}

fn scan(cwd: &Path, globs: &[String]) -> Result<(Watched, Stamps), String> {
    let (mut watched, mut stamps) = (Watched::default(), Stamps::new());
    for glob in globs {
        let (base, depth, matcher) = read_glob(cwd, glob)?;
        // It may not exist yet, or may be replaced whole.
        let above = base.ancestors().skip(1).take_while(|folder| folder.starts_with(cwd));
        watched.folders.extend(above.filter(|folder| folder.is_dir()).map(Path::to_owned));
        let mut walk = ignore::WalkBuilder::new(&base);
        walk.standard_filters(depth.is_none()).hidden(false).ignore(false).max_depth(depth);
        walk.filter_entry(|it| {
            it.file_name() != ".git" && !it.path().ends_with(".claude/worktrees")
        });
        for entry in walk.build().flatten() {
            if entry.file_type().is_some_and(|kind| kind.is_dir()) {
                if Some(entry.depth()) != depth {
                    watched.folders.insert(entry.into_path());
                }
            } else if matcher.is_match(entry.path())
                && let (Ok(name), Ok(file)) =
                    (entry.path().strip_prefix(cwd), entry.path().metadata())
            {
                // What a link leads to changes in another folder.
                let target = entry.path_is_symlink().then(|| entry.path().canonicalize().ok());
                watched.folders.extend(target.flatten());
                let stamp = (file.len(), file.mtime(), file.mtime_nsec());
                stamps.insert(name.to_string_lossy().into_owned(), stamp);
            }
            if stamps.len() > FILES || watched.folders.len() > FOLDERS {
                return Err(format!(
                    "`{}` takes in more than {FILES} files or {FOLDERS} folders; narrow it",
                    one_line(glob, 80)
                ));
            }
        }
        watched.globs.push(matcher);
    }
    Ok((watched, stamps))
}

/// The folder to start in, how deep to go unless it has a `**`, and what absolute paths must match.
fn read_glob(cwd: &Path, glob: &str) -> Result<(PathBuf, Option<usize>, GlobSet), String> {
    let refuse = |cause: &str| format!("`{}` can't be watched: {cause}", one_line(glob, 80));
    let mut parts = Vec::new();
    for part in Path::new(glob).strip_prefix(cwd).unwrap_or(Path::new(glob)).components() {
        match part {
            Component::Normal(part) => parts.push(part.to_string_lossy().into_owned()),
            Component::CurDir => {}
            _ => return Err(refuse("it leads out of the schedule's directory")),
        }
    }
    if glob.trim().is_empty() {
        return Err(refuse("it is empty"));
    }
    if glob.ends_with('/') || cwd.join(glob).is_dir() {
        parts.push("**".into());
    }
    let plain = parts.iter().take_while(|part| !part.contains(['*', '?', '[', '{', '\\'])).count();
    let (plain, rest) = parts.split_at(plain.min(parts.len().saturating_sub(1)));
    let depth = Some(rest.len()).filter(|_| !rest.iter().any(|part| part.contains("**")));
    let base = plain.iter().fold(cwd.to_owned(), |base, part| base.join(part));
    let start = globset::escape(base.to_string_lossy().trim_end_matches('/'));
    let built =
        GlobBuilder::new(&format!("{start}/{}", rest.join("/"))).literal_separator(true).build();
    let matcher = built.and_then(|glob| GlobSet::new([glob]));
    Ok((base, depth, matcher.map_err(|error| refuse(&error.kind().to_string()))?))
}

fn describe_changes(before: &Stamps, now: &Stamps, left_out: &[String]) -> Option<String> {
    let names: BTreeSet<_> = before.keys().chain(now.keys()).collect();
    let changes = names.into_iter().filter(|name| !left_out.contains(name)).filter_map(|name| {
        let what = match (before.get(name), now.get(name)) {
            (None, _) => "added",
            (_, None) => "removed",
            (before, now) if before != now => "changed",
            _ => return None,
        };
        Some(format!("{what}: {}", name.replace(char::is_control, "?")))
    });
    let mut lines: Vec<_> = changes.collect();
    if let more @ 1.. = lines.len().saturating_sub(LISTED_CHANGES) {
        lines.splice(LISTED_CHANGES.., [format!("and {more} more")]);
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
