//! The web console in Chromium, with a stopwatch in the page.

use std::time::Duration;

use crate::scenario::Scenario;
use crate::support::{Value, World, json};

pub(crate) struct Browser(Scenario);

/// What is waited for: the first element that the selector matches has to show the text.
#[derive(Clone, Copy)]
pub(crate) struct Sight<'a> {
    pub(crate) selector: &'a str,
    pub(crate) text: &'a str,
}

impl Browser {
    /// `None` where there is no browser.
    pub(crate) fn start(world: &World) -> Option<Self> {
        Scenario::in_browser(world, "timing", &[]).map(Self)
    }

    /// From the start of loading the whole console.
    pub(crate) async fn load(&mut self, route: &str, sight: Sight<'_>) -> Duration {
        self.time(json!({ "action": "load", "route": route }), sight).await
    }

    /// From following a link on another page.
    pub(crate) async fn open(&mut self, route: &str, sight: Sight<'_>) -> Duration {
        self.time(json!({ "action": "open", "route": route }), sight).await
    }

    /// From pasting a new session's first prompt, and pressing Enter.
    pub(crate) async fn prompt(&mut self, session_id: &str, text: &str, answer: &str) -> Duration {
        let route = format!("#/session/{session_id}");
        let order = json!({ "action": "prompt", "route": route, "prompt": text });
        self.time(order, Sight::last_entry(answer)).await
    }

    /// Fails if a page has had an error.
    pub(crate) async fn finish(mut self) {
        self.0.go_on().await;
        self.0.finish().await;
    }

    async fn time(&mut self, mut order: Value, Sight { selector, text }: Sight<'_>) -> Duration {
        (order["selector"], order["text"]) = (selector.into(), text.into());
        self.0.tell(&order.to_string()).await;
        Duration::from_secs_f64(self.0.until("took").await.parse::<f64>().unwrap() / 1e3)
    }
}

impl<'a> Sight<'a> {
    pub(crate) fn last_entry(text: &'a str) -> Self {
        Self { selector: ".entries > :last-child", text }
    }
}
