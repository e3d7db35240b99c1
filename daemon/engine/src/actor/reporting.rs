//! The actor's part in telemetry: handing its commits over, and passing its trace on.

use std::sync::Arc;
use std::time::Duration;

use clauded_model::BaseUrl;
use clauded_proto::{Env, Event, EventBody};
use clauded_store::Commit;

use super::Actor;
use super::request::Exchange;
use crate::log::sent::Sent;
use crate::trace::{Link, SpanKey};
use crate::window::is_set;

const TRACEPARENT: &str = "TRACEPARENT";

impl Actor {
    /// With its model.
    pub(crate) fn request_under_way(&self) -> Option<(String, Sent)> {
        let Some(Exchange::Streaming(stream)) = &self.exchange else { return None };
        Some((self.epoch_model().to_owned(), stream.sent.clone()))
    }

    pub(super) fn report_commit(
        &self,
        commit: &Arc<Commit>,
        events: &[Arc<Event>],
        time: Duration,
    ) {
        let (telemetry, state) = (&self.engine.telemetry, self.log.state());
        let stored = state.env.telemetry.as_deref();
        // The commit that switches it off may still hold the end of a turn that had it on.
        let is_change = |it: &Arc<Event>| matches!(it.body, EventBody::EnvironmentChanged { .. });
        if telemetry.in_force(stored).is_some()
            || (telemetry.has_begun() && events.iter().any(is_change))
        {
            let read = || self.read_permissions(&state.setup).ok();
            stored.inspect(|stored| self.engine.recover_secrets(stored, read));
            self.engine.report(commit, Some(time));
        }
    }

    /// The caller's span, for a prompt that came with these variables or else with none.
    pub(super) fn callers_link(&self, env: Option<&Env>) -> Option<Box<Link>> {
        Link::parse(env.unwrap_or(&self.env).get(TRACEPARENT)?).map(Box::new)
    }

    /// To a span of the running turn, or to the turn's own.
    pub(super) fn link(&self, key: Option<SpanKey<'_>>) -> Option<Link> {
        let (id, state) = (self.log.id(), self.log.state());
        let (prompt, turn) = (&state.session.turn.as_ref()?.prompt_id, state.turn.as_ref()?);
        let link = Link::of_turn(id, prompt, turn.options.trace.as_deref());
        Some(match key {
            Some(key) => link.at(id, key),
            None => link,
        })
    }

    /// Lets a program put its own spans under ours.
    pub(super) fn pass_trace_on(&self, env: &mut Arc<Env>, key: SpanKey<'_>) {
        if let Some(traceparent) = self.traceparent(key) {
            Arc::make_mut(env).insert(TRACEPARENT.into(), traceparent);
        }
    }

    /// Some gateways refuse a header that they don't know.
    pub(super) fn traceparent_for_model(&self, url: &BaseUrl, sent: &Sent) -> Option<String> {
        let traceparent = self.traceparent(SpanKey::Request(sent.after_seq, sent.at_ms))?;
        (is_set(&self.env, "CLAUDE_CODE_PROPAGATE_TRACEPARENT") || *url == BaseUrl::anthropic())
            .then_some(traceparent)
    }

    /// `None` unless spans are exported, since it would name one that nobody has.
    fn traceparent(&self, key: SpanKey<'_>) -> Option<String> {
        let variables =
            self.engine.telemetry.in_force(self.log.state().env.telemetry.as_deref())?;
        let mut exporters = variables.get("OTEL_TRACES_EXPORTER")?.split(',');
        exporters.find(|name| name.trim().eq_ignore_ascii_case("otlp"))?;
        Some(self.link(Some(key))?.traceparent())
    }
}
