//! The fleet's changes, over as many subscriptions as it takes.

use clauded_proto::{FLEET_TOPIC, FleetEvent, FleetParams};
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, try_unfold};
use jsonrpsee::core::client::Subscription;

use crate::{Connection, Error};

/// Ends after an error. Waiting for an item is safe to cancel.
pub type FleetEvents = BoxStream<'static, Result<FleetEvent, Error>>;

impl Connection {
    /// Each item is a whole change. The first has `reset`, as has the first after a lost connection.
    pub fn fleet_events(&self, params: FleetParams) -> FleetEvents {
        let start = (self.clone(), params, None::<Subscription<FleetEvent>>);
        let events = try_unfold(start, |(connection, params, mut current)| async move {
            let mut whole = FleetEvent::default();
            loop {
                let Some(subscription) = &mut current else {
                    current = Some(connection.subscribe(FLEET_TOPIC, &params).await?);
                    continue;
                };
                let Some(event) = subscription.next().await.transpose()? else {
                    (current, whole) = (None, FleetEvent::default());
                    continue;
                };
                (whole.reset, whole.today_usd) = (whole.reset || event.reset, event.today_usd);
                whole.sessions.extend(event.sessions);
                whole.removed.extend(event.removed);
                if !event.more {
                    return Ok(Some((whole, (connection, params, current))));
                }
            }
        });
        events.boxed()
    }
}
