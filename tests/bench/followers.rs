//! A hundred clients that follow one streamed reply, each on a connection of its own.

use std::time::{Duration, Instant};

use clauded_connection::{Connection, Hosts, Options, SessionEvents, Target};
use clauded_proto::{Endpoint, EventBody, Home, SessionId};
use futures_util::StreamExt;
use futures_util::future::join_all;

use crate::report::Report;
use crate::support::{Gate, Reply, World, in_time};
use crate::workload::{self, scaled};

const CLIENTS: usize = 100;

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.start_daemon().await;
    let own = world.endpoint();
    let plain = Target::Remote(Endpoint { url: own.url, token: own.token, pid: own.pid });
    for (transport, target) in [("plain", plain), ("TLS", paired(&world).await)] {
        let delays = delays(&world, &target).await;
        let percentile = |share: usize| delays[delays.len() * share / 100];
        let measure = format!("From the model's delta to each of {CLIENTS} clients, {transport}");
        report.time(format!("{measure}: median"), percentile(50));
        report.time(format!("{measure}: p99"), percentile(99)).goal_under(20.0);
    }
}

/// The world's daemon as a host, over TLS on loopback.
async fn paired(world: &World) -> Target {
    world.claudectl(&["remote", "enable", "--listen", "127.0.0.1:0"]).await.success();
    let invitation = world.claudectl(&["pair", "--scope", "watch", "--json"]).await.json();
    let text = |pointer| invitation.pointer(pointer).unwrap().as_str().unwrap();
    let add = ["host", "add", "own", text("/urls/0"), "--fingerprint", text("/fingerprint")];
    world.claudectl(&add).await.success();
    let host = Hosts::of(&Home::new(world.state.clone())).get("own").unwrap();
    Target::Host { host, sends_env: false }
}

/// For each delta and each client, shortest first. All clients share this thread, so a delay
/// includes the time that those before it took to read.
async fn delays(world: &World, target: &Target) -> Vec<Duration> {
    let gates: Vec<_> = (0..scaled(500)).map(|_| Gate::new()).collect();
    let reply = gates.iter().fold(Reply::says("Now"), |reply, gate| reply.hold(gate).more(" more"));
    world.model.script([reply]);
    let (mut session, mut streams) = (world.session().await, Vec::new());
    session.prompt("Go on.").await;
    let id = SessionId::from(session.id.as_str());
    drop(session);
    for _ in 0..CLIENTS {
        let connection = Connection::open(target.clone(), Options::default()).await.unwrap();
        let mut events = connection.session_events_after(id.clone(), 0);
        next_delta(&mut events).await;
        streams.push(events);
    }

    let mut delays = Vec::new();
    for gate in &gates {
        gate.reached().await;
        let released = Instant::now();
        gate.release();
        let arrivals = join_all(streams.iter_mut().map(next_delta)).await;
        delays.extend(arrivals.into_iter().map(|arrived| arrived - released));
    }
    delays.sort();
    delays
}

/// Returns when it came.
async fn next_delta(events: &mut SessionEvents) -> Instant {
    loop {
        let event = in_time("a delta", events.next()).await.unwrap().unwrap();
        if matches!(event.body, EventBody::TextDelta { .. }) {
            return Instant::now();
        }
    }
}
