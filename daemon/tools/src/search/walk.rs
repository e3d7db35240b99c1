//! Visits the files of a tree that a search should see, until it is done or out of time.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use clauded_proto::Home;
use ignore::overrides::Override;
use ignore::types::Types;
use ignore::{DirEntry, WalkBuilder, WalkState};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::built_in::blocking;
use crate::{Control, IsHidden, ToolContext, ToolError, ToolOutput, paths};

const DEFAULT_TIME: Duration = Duration::from_secs(30);
const LONGEST_TIME: Duration = Duration::from_secs(600);
/// How long past its deadline a search is awaited. It may be stuck, as on a dead network mount.
const STUCK_TIME: Duration = Duration::from_secs(5);
const VERSION_CONTROL: &[&str] = &[".bzr", ".git", ".hg", ".jj", ".sl", ".svn"];
/// Up to this many entries, starting threads takes longer than the search.
const SMALL_TREE: usize = 200;
const LISTING_TIME: Duration = Duration::from_secs(3);
const LISTING_BYTES: usize = 32 << 20;

/// Further searches use one thread each, so many sessions can't multiply the daemon's threads.
static PARALLEL_WALKS: Semaphore = Semaphore::const_new(4);

pub(super) struct Walk {
    /// Resolved. It may be a file.
    pub(super) root: PathBuf,
    daemon_home: PathBuf,
    time: Duration,
    deadline: Instant,
    cancel: CancellationToken,
    is_cut_short: AtomicBool,
    unreadable: AtomicU64,
    is_hidden: Option<Arc<IsHidden>>,
    hidden: AtomicU64,
}

/// What to leave out, beyond what ignore files do.
#[derive(Default)]
pub(super) struct Filter {
    pub(super) max_depth: Option<usize>,
    pub(super) globs: Option<Override>,
    pub(super) types: Option<Types>,
}

/// What a search would see under `root`, as far as time and size allow: a relative path a line,
/// and a `/` after each directory. It blocks.
pub fn list_tree(root: PathBuf, daemon_home: PathBuf) -> String {
    let walk = Walk::new(root, daemon_home, LISTING_TIME, CancellationToken::new(), None);
    let listing = Mutex::new(String::new());
    walk.visit(&Filter::default(), || {
        |entry: &DirEntry| {
            let path = entry.path().strip_prefix(&walk.root).ok().and_then(Path::to_str);
            let Some(path) = path.filter(|path| !path.is_empty() && !path.contains('\n')) else {
                return;
            };
            let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
            let mut listing = listing.lock().unwrap_or_else(PoisonError::into_inner);
            listing.extend([path, if is_directory { "/\n" } else { "\n" }]);
            if listing.len() > LISTING_BYTES {
                walk.cancel.cancel();
            }
        }
    });
    listing.into_inner().unwrap_or_else(PoisonError::into_inner)
}

impl Walk {
    /// Runs `search` away from the runtime, and adds to its text what the walk had to leave out.
    pub(super) async fn run(
        root: PathBuf,
        context: &ToolContext,
        Control { cancel, is_hidden, .. }: Control,
        search: impl FnOnce(&Self) -> Result<String, ToolError> + Send + 'static,
    ) -> Result<ToolOutput, ToolError> {
        if root.starts_with(&context.daemon_home)
            && !root.starts_with(&context.session_folder)
            && !Home::opens(&context.daemon_home, &root, false)
        {
            return Err(ToolError::Failed("The daemon's own files can't be searched.".into()));
        }
        let setting = context.env.get("CLAUDE_CODE_GLOB_TIMEOUT_SECONDS");
        let time = setting.and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
        let time = time.unwrap_or(DEFAULT_TIME).min(LONGEST_TIME);
        let walk =
            Self::new(root, context.daemon_home.clone(), time, cancel.child_token(), is_hidden);
        let _stop_when_dropped = walk.cancel.clone().drop_guard();
        let work = blocking(move || {
            paths::check_still_resolved(&walk.root)?;
            Ok(search(&walk)? + &walk.notices())
        });
        let text = tokio::select! {
            biased;
            () = cancel.cancelled() => Err(ToolError::Failed("The search was cancelled.".into())),
            text = work => text,
            () = tokio::time::sleep(time + STUCK_TIME) => Err(ToolError::Failed(
                "The search is incomplete: the file system stopped answering.".into(),
            )),
        }?;
        Ok(ToolOutput { text, ..ToolOutput::default() })
    }

    /// Shows each entry, in no fixed order, to a visitor. Each thread makes a visitor of its own.
    pub(super) fn visit<V: FnMut(&DirEntry) + Send>(&self, filter: &Filter, new: impl Fn() -> V) {
        let builder = self.builder(filter);
        let step = |visitor: &mut V, entry: Result<DirEntry, ignore::Error>| {
            if self.must_stop() {
                return WalkState::Quit;
            }
            match entry {
                Ok(entry) => visitor(&entry),
                Err(error) if error.is_io() => self.count_unreadable(),
                // A bad line in an ignore file hides nothing.
                Err(_) => {}
            }
            WalkState::Continue
        };

        let mut entries = builder.build();
        let start: Vec<_> = entries.by_ref().take(SMALL_TREE).collect();
        if start.len() == SMALL_TREE
            && let Ok(_permit) = PARALLEL_WALKS.try_acquire()
        {
            return builder.build_parallel().run(|| {
                let (mut visitor, step) = (new(), &step);
                Box::new(move |entry| step(&mut visitor, entry))
            });
        }
        let mut visitor = new();
        for entry in start.into_iter().chain(entries) {
            if step(&mut visitor, entry) == WalkState::Quit {
                break;
            }
        }
    }

    /// A caller that is told to stop must do so, since the result will say that it did.
    pub(super) fn must_stop(&self) -> bool {
        let must_stop = Instant::now() >= self.deadline || self.cancel.is_cancelled();
        if must_stop {
            self.is_cut_short.store(true, Ordering::Relaxed);
        }
        must_stop
    }

    /// Whether a rule keeps this file from searches. It is counted whatever it holds, since a
    /// count of matching files would give away their content.
    pub(super) fn leaves_out(&self, path: &Path) -> bool {
        let is_hidden = self.is_hidden.as_ref().is_some_and(|is_hidden| is_hidden(path));
        self.hidden.fetch_add(is_hidden.into(), Ordering::Relaxed);
        is_hidden
    }

    pub(super) fn count_unreadable(&self) {
        self.unreadable.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.is_cut_short.load(Ordering::Relaxed)
    }

    fn new(
        root: PathBuf,
        daemon_home: PathBuf,
        time: Duration,
        cancel: CancellationToken,
        is_hidden: Option<Arc<IsHidden>>,
    ) -> Self {
        Self {
            root,
            daemon_home,
            time,
            deadline: Instant::now() + time,
            cancel,
            is_cut_short: AtomicBool::new(false),
            unreadable: AtomicU64::new(0),
            is_hidden,
            hidden: AtomicU64::new(0),
        }
    }

    fn builder(&self, filter: &Filter) -> WalkBuilder {
        let is_repository = |path: &Path| path.join(".git").exists() || path.join(".jj").exists();
        let in_repository = self.root.ancestors().any(is_repository);
        let mut builder = WalkBuilder::new(&self.root);
        // The global ignore file would be found through the daemon's environment. Outside a
        // repository nothing marks where the parents' ignore files stop being relevant.
        builder.hidden(false).git_global(false).require_git(in_repository).parents(in_repository);
        builder.current_dir(&self.root).max_depth(filter.max_depth);
        if let Some(types) = &filter.types {
            builder.types(types.clone());
        }
        // Given to the builder as overrides, globs would bring ignored files back.
        let (daemon_home, globs) = (self.daemon_home.clone(), filter.globs.clone());
        builder.filter_entry(move |entry| {
            let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
            let excludes = |globs: &Override| globs.matched(entry.path(), is_directory).is_ignore();
            !(VERSION_CONTROL.iter().any(|name| entry.file_name() == *name)
                || (is_directory && entry.path() == daemon_home)
                || globs.as_ref().is_some_and(excludes))
        });
        builder
    }

    fn notices(&self) -> String {
        let mut notices = String::new();
        if self.is_cut_short() {
            notices += &format!(
                "\n[The search is incomplete: it ran out of time after {:?}. Search a smaller \
                 directory, or fewer files.]",
                self.time
            );
        }
        if let count @ 1.. = self.unreadable.load(Ordering::Relaxed) {
            notices +=
                &format!("\n[Skipped as unreadable or too large: {count} files or directories.]");
        }
        if let count @ 1.. = self.hidden.load(Ordering::Relaxed) {
            notices += &format!("\n[Files left out by a permission rule: {count}.]");
        }
        notices
    }
}
