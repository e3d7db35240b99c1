//! What a root lays on all the agents under it, and what they have used of it.
//!
//! The root publishes its terms with each commit, before it answers, and an agent looks before each
//! step. So once a user has been told that the mode is changed, no agent decides under the old one.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use clauded_proto::{Agent, AgentKind, Env, PermissionMode, SessionId, TimeMs};
use clauded_settings::Sources;
use dashmap::DashMap;
use tokio::sync::OnceCell;

use crate::budget::{Allowance, agents_allowance};
use crate::locks::lock;
use crate::log::record::StoredEnv;
use crate::log::{Log, State};
use crate::{Engine, EngineError};

/// Those that an actor holds.
#[derive(Default)]
pub(crate) struct Trees(Arc<DashMap<SessionId, Weak<Tree>>>);

pub(crate) struct Tree {
    root: SessionId,
    trees: Arc<DashMap<SessionId, Weak<Tree>>>,
    filled: OnceCell<()>,
    shared: Mutex<Shared>,
}

#[derive(PartialEq)]
pub(crate) struct Terms {
    pub(crate) mode: PermissionMode,
    pub(crate) mode_changes: u32,
    pub(crate) allowed_tools: Vec<String>,
    pub(crate) directories: Vec<PathBuf>,
    pub(crate) sandbox: bool,
    pub(crate) sources: Sources,
    pub(crate) client: Option<Box<clauded_proto::ClientSetup>>,
    pub(crate) env: StoredEnv,
    pub(crate) secrets: Option<Arc<Env>>,
}

#[derive(Default)]
struct Shared {
    /// Of the root's state that the rest is from.
    seq: u64,
    terms: Option<Arc<Terms>>,
    allowance: Option<Allowance>,
    /// What the agents have cost as far as the root has heard, and in truth.
    reported_usd: f64,
    spent_usd: f64,
    prompted_at_ms: TimeMs,
    /// Since then.
    agents_started: u32,
    runs: HashMap<SessionId, RunCost>,
}

/// What the steps of a workflow have cost since its run began or was resumed, those at work included.
#[derive(Default)]
struct RunCost {
    /// From the run's log, for the time before this tree was in memory.
    earlier_usd: Option<f64>,
    since_usd: f64,
}

impl Engine {
    /// `known` is the root's state, if the caller is the root.
    pub(crate) async fn hold_tree(
        &self,
        root: &SessionId,
        known: Option<&State>,
    ) -> Result<Arc<Tree>, EngineError> {
        let tree = self.trees.get(root);
        // From here on the root publishes to it, so what is loaded can only be older.
        let fill = async || {
            match known {
                Some(state) => self.publish_to(&tree, state),
                None => {
                    self.publish_to(&tree, Log::load(&self.store, root, u64::MAX).await?.state())
                }
            }
            let since = tree.lock().prompted_at_ms;
            let started = self.store.agents_since(root, since).await?;
            tree.lock().agents_started = started;
            Ok::<_, EngineError>(())
        };
        tree.filled.get_or_try_init(fill).await?;
        Ok(tree)
    }

    /// Does nothing unless the session has agents in memory.
    pub(crate) fn publish_terms(&self, root: &State) {
        if let Some(tree) = self.trees.find(&root.session.session_id) {
            self.publish_to(&tree, root);
        }
    }

    fn publish_to(&self, tree: &Tree, root: &State) {
        let State { session, setup, family, .. } = root;
        let terms = Terms {
            mode: session.permission_mode,
            mode_changes: family.mode_changes,
            allowed_tools: session.allowed_tools.clone(),
            directories: setup.directories.clone(),
            sandbox: setup.sandbox,
            sources: setup.sources.clone(),
            client: setup.client.clone(),
            env: root.env.clone(),
            secrets: self.keys.secrets(&session.session_id),
        };
        let mut shared = tree.lock();
        if session.last_seq < shared.seq {
            return;
        }
        if shared.terms.as_deref() != Some(&terms) {
            shared.terms = Some(Arc::new(terms));
        }
        if shared.prompted_at_ms != family.prompted_at_ms {
            (shared.prompted_at_ms, shared.agents_started) = (family.prompted_at_ms, 0);
        }
        (shared.seq, shared.allowance) = (session.last_seq, agents_allowance(root));
        shared.reported_usd = family.agents_usd;
        shared.spent_usd = shared.spent_usd.max(family.agents_usd);
    }
}

impl Trees {
    pub(crate) fn find(&self, root: &SessionId) -> Option<Arc<Tree>> {
        self.0.get(root)?.upgrade()
    }

    fn get(&self, root: &SessionId) -> Arc<Tree> {
        let mut slot = self.0.entry(root.clone()).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let (root, trees) = (root.clone(), Arc::clone(&self.0));
            let tree =
                Arc::new(Tree { root, trees, filled: OnceCell::new(), shared: Mutex::default() });
            *slot = Arc::downgrade(&tree);
            tree
        })
    }
}

impl Tree {
    pub(crate) fn terms(&self) -> Option<Arc<Terms>> {
        self.lock().terms.clone()
    }

    /// What is left of the root's budgets.
    pub(crate) fn allowance(&self) -> Option<Allowance> {
        let shared = self.lock();
        Some(shared.allowance.clone()?.less(shared.spent_usd - shared.reported_usd))
    }

    pub(crate) fn add_cost(&self, agent: &Agent, usd: f64) {
        let mut shared = self.lock();
        shared.spent_usd += usd;
        if agent.kind == AgentKind::Step {
            shared.runs.entry(agent.parent_id.clone()).or_default().since_usd += usd;
        }
    }

    /// `stored_usd` is what the run's log says, if the caller is the run.
    pub(crate) fn cost_of_run(&self, run: &SessionId, stored_usd: Option<f64>) -> f64 {
        let mut shared = self.lock();
        let cost = shared.runs.entry(run.clone()).or_default();
        cost.earlier_usd = cost.earlier_usd.or(stored_usd);
        cost.earlier_usd.unwrap_or(0.0) + cost.since_usd
    }

    pub(crate) fn renew_budget_of(&self, run: &SessionId) {
        self.lock().runs.insert(run.clone(), RunCost { earlier_usd: Some(0.0), since_usd: 0.0 });
    }

    /// Counts one more agent, unless there have been `limit` since the user's last prompt.
    pub(crate) fn admit_agent(&self, limit: u32) -> bool {
        let mut shared = self.lock();
        let has_room = shared.agents_started < limit;
        shared.agents_started += u32::from(has_room);
        has_room
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        lock(&self.shared)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.trees.remove_if(&self.root, |_, tree| tree.strong_count() == 0);
    }
}
