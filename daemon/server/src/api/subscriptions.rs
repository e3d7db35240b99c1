//! The subscriptions. Each passes on what one source in the engine reports.

use std::sync::Arc;

use clauded_proto::*;
use jsonrpsee::core::{RegisterMethodError, SubscriptionResult};
use jsonrpsee::{Extensions, PendingSubscriptionSink, RpcModule};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Answer, Api};

pub(super) fn register(module: &mut RpcModule<Api>) -> Result<(), RegisterMethodError> {
    add(module, SESSION_TOPIC, |api, params, sender| async move {
        let mut events = api.engine.subscribe(params).await?;
        if sender.get() == Some(&DeviceScope::Watch) {
            events.look_on();
        }
        Ok(events)
    })?;
    add(module, DAEMON_TOPIC, |api, _: NoParams, _| async move { Ok(api.engine.watch().await?) })?;
    add(module, FLEET_TOPIC, |api, params, _| async move { Ok(api.engine.follow_fleet(params)) })?;
    add(module, CHECKLIST_TOPIC, |api, params, _| async move {
        Ok(api.engine.watch_checklist(params).await?)
    })?;
    add(module, DRAFT_TOPIC, |api, DraftParams { place }, _| async move {
        Ok(api.engine.watch_draft(place))
    })?;
    add(module, CLIENT_TOPIC, |api, params, _| async move { Ok(api.engine.attend(params).await?) })
}

fn add<P, S, F>(
    module: &mut RpcModule<Api>,
    Topic { subscribe, notification, unsubscribe }: Topic,
    open: fn(Arc<Api>, P, Extensions) -> F,
) -> Result<(), RegisterMethodError>
where
    P: DeserializeOwned + Send + 'static,
    S: Source + 'static,
    F: Future<Output = Answer<S>> + Send + 'static,
{
    let registered = module.register_subscription(
        subscribe,
        notification,
        unsubscribe,
        move |params, pending, api, sender| async move {
            let source = async { open(api, parse_params(&params)?, sender).await };
            pass_on(pending, source.await).await
        },
    );
    registered.map(drop)
}

/// What a subscription reads from. No events means the end.
trait Source: Send {
    type Event: Serialize + Send + Sync;

    fn next(&mut self) -> impl Future<Output = Answer<Vec<Arc<Self::Event>>>> + Send;
}

impl Source for clauded_engine::Subscription {
    type Event = Event;

    async fn next(&mut self) -> Answer<Vec<Arc<Event>>> {
        Ok(self.next().await?)
    }
}

impl Source for clauded_engine::Watcher {
    type Event = DaemonEvent;

    async fn next(&mut self) -> Answer<Vec<Arc<DaemonEvent>>> {
        Ok(self.next().await)
    }
}

impl Source for clauded_engine::Follower {
    type Event = FleetEvent;

    async fn next(&mut self) -> Answer<Vec<Arc<FleetEvent>>> {
        Ok(self.next().await?)
    }
}

impl Source for clauded_engine::ChecklistWatcher {
    type Event = ChecklistEvent;

    async fn next(&mut self) -> Answer<Vec<Arc<ChecklistEvent>>> {
        Ok(vec![Arc::new(self.next().await?)])
    }
}

impl Source for clauded_engine::DraftWatcher {
    type Event = DraftEvent;

    async fn next(&mut self) -> Answer<Vec<Arc<DraftEvent>>> {
        Ok(vec![Arc::new(self.next().await?)])
    }
}

impl Source for clauded_engine::Attendance {
    type Event = EmptyResponse;

    async fn next(&mut self) -> Answer<Vec<Arc<EmptyResponse>>> {
        std::future::pending().await
    }
}

async fn pass_on(
    pending: PendingSubscriptionSink,
    source: Answer<impl Source>,
) -> SubscriptionResult {
    let mut source = match source {
        Ok(source) => source,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let sink = pending.accept().await?;
    loop {
        let events = tokio::select! {
            events = source.next() => events?,
            () = sink.closed() => return Ok(()),
        };
        if events.is_empty() {
            return Ok(());
        }
        for event in events {
            if sink.send(serde_json::value::to_raw_value(&event)?).await.is_err() {
                return Ok(());
            }
        }
    }
}
