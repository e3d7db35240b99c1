//! Export to OpenTelemetry collectors. Each distinct set of variables has a destination of its own,
//! which is made when a session first reports under it.

mod check;
mod config;
mod counters;
mod destination;
mod events;
mod exporters;
mod lane;
mod spans;
mod wording;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use clauded_engine::{Engine, Observer, Report};
use clauded_proto::Env;
use destination::Destination;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

/// Past this, the one that was used longest ago sends what it has, and ends.
const DESTINATIONS: usize = 64;
/// One that no session has reported to for this long ends too, unless it is the daemon's own.
const KEPT_IDLE: Duration = Duration::from_secs(3600);
/// All that the last exports may add to a stop.
const LAST_EXPORT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Telemetry {
    /// Set once the engine has started.
    engine: Arc<OnceLock<Weak<Engine>>>,
    destinations: Mutex<HashMap<Arc<Env>, Kept>>,
    tasks: TaskTracker,
    sweeping: OnceLock<()>,
}

struct Kept {
    destination: Destination,
    /// `None` for the daemon's own, which stays.
    used: Option<Instant>,
}

/// The exporter library adds the process's own `OTEL_*` variables to whatever it is given, and would
/// so send the operator's headers to every session's collector. This takes them out of its reach.
///
/// # Safety
/// No other thread may run.
#[allow(unsafe_code)]
pub(crate) unsafe fn take_variables() -> Vec<(OsString, OsString)> {
    let is_ours = |(name, _): &(OsString, _)| name.as_encoded_bytes().starts_with(b"OTEL_");
    let taken: Vec<_> = std::env::vars_os().filter(is_ours).collect();
    for (name, _) in &taken {
        // SAFETY: by the caller's promise, nothing reads the environment meanwhile.
        unsafe { std::env::remove_var(name) };
    }
    taken
}

impl Telemetry {
    pub(crate) fn observer(self: &Arc<Self>) -> Observer {
        let telemetry = Arc::clone(self);
        Arc::new(move |report| telemetry.take(report))
    }

    /// An operator gets the daemon's gauges from its start, and not only from its first session.
    pub(crate) fn begin(&self, engine: &Arc<Engine>) {
        let _ = self.engine.set(Arc::downgrade(engine));
        if let Some(variables) = engine.own_telemetry() {
            self.reach(&mut self.lock(), variables, engine.installation_id()).used = None;
        }
    }

    pub(crate) async fn stop(&self) {
        self.lock().clear();
        self.tasks.close();
        let _ = tokio::time::timeout(LAST_EXPORT, self.tasks.wait()).await;
    }

    fn take(self: &Arc<Self>, report: Report<'_>) {
        self.sweeping.get_or_init(|| drop(tokio::spawn(Arc::clone(self).sweep())));
        let mut destinations = self.lock();
        let kept = self.reach(&mut destinations, report.variables, report.installation_id);
        kept.used = kept.used.map(|_| Instant::now());
        kept.destination.take(report);
    }

    /// Or the gauges would go on for ever to a collector that its user has since switched off.
    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(KEPT_IDLE / 10).await;
            self.lock().retain(|_, kept| kept.used.is_none_or(|used| used.elapsed() < KEPT_IDLE));
        }
    }

    fn reach<'a>(
        &self,
        destinations: &'a mut HashMap<Arc<Env>, Kept>,
        variables: &Arc<Env>,
        installation_id: &str,
    ) -> &'a mut Kept {
        if destinations.len() >= DESTINATIONS && !destinations.contains_key(variables) {
            let oldest = destinations.values().filter_map(|kept| kept.used).min();
            destinations.retain(|_, kept| kept.used != oldest);
        }
        destinations.entry(Arc::clone(variables)).or_insert_with(|| {
            let engine = Arc::clone(&self.engine);
            let destination = Destination::start(variables, installation_id, engine, &self.tasks);
            Kept { destination, used: Some(Instant::now()) }
        })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Arc<Env>, Kept>> {
        self.destinations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
