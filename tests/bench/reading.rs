//! A model that reads one file after another, and the gaps between its steps.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clauded_scripted_model::Usage;

use crate::support::{Reply, World, json};

/// When each request arrived, and when it was answered.
pub(crate) struct Reading(Arc<Mutex<Vec<(Instant, Instant)>>>);

impl Reading {
    /// Each turn reads these, one in a step.
    pub(crate) fn of(world: &World, files: Vec<String>) -> Self {
        let times = Arc::new(Mutex::new(Vec::new()));
        let recorded = Arc::clone(&times);
        world.model.respond_with(move |request| {
            let mut times = recorded.lock().unwrap();
            let file = files.get(times.len());
            times.push((request.arrived_at, Instant::now()));
            let read = |file| Reply::calls("Read", json!({ "file_path": file }));
            let usage = Usage { input: 100, output: 10, ..Usage::default() };
            file.map_or_else(|| Reply::says("Done."), read).usage(usage)
        });
        Self(times)
    }

    /// Those of the turn that has just ended. The next one starts again at the first file.
    pub(crate) fn take_gaps(&self) -> Vec<Duration> {
        let times = std::mem::take(&mut *self.0.lock().unwrap());
        times.windows(2).map(|pair| pair[1].0 - pair[0].1).collect()
    }
}
