//! The web console in Chromium: opening a very long session.

use std::time::Duration;

use crate::long_session::{LAST_WORDS, long_turn};
use crate::report::Report;
use crate::scenario::Scenario;
use crate::workload::scaled;

pub(crate) async fn run(report: &mut Report) {
    // Each call makes two events.
    let (mut world, session, _) = long_turn(scaled(50), 100, 20).await;
    world.restart_daemon().await;
    let Some(mut browser) = Scenario::in_browser(&world, "timing", &[&session.id, LAST_WORDS])
    else {
        return;
    };
    for (step, start) in [("click", "a click in the list"), ("load", "loading the page")] {
        let ms: f64 = browser.until(step).await.parse().unwrap();
        let measure = format!("From {start} to the end of {} events", session.last_seq);
        report.time(measure, Duration::from_secs_f64(ms / 1e3)).goal_under(500.0);
    }
    browser.finish().await;
}
