//! Half an hour of all that a daemon lives through. It fails if work is lost or doubled, or if
//! what the daemon holds keeps growing. `SOAK_MINUTES` sets the length.
//!
//! In each round every session gets two prompts, while clients reconnect and the provider fails. Then
//! all come to rest, the daemon is measured, and a tenth are checked, deleted and replaced.

mod gauges;
mod model;
mod seat;

use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::sleep;

use self::gauges::Gauges;
use self::seat::{Effects, Seat, Totals};
use crate::mcp_server::{Era, Scripted};
use crate::report::Report;
use crate::support::{Client, World, json};

const SESSIONS: usize = 200;
const PROJECTS: usize = 4;
const ROUNDS_OF_A_SESSION: usize = 10;
const PACE: Duration = Duration::from_millis(100);
/// As shares of the whole time. The long gap gives a leak time to show.
const KILLS: [f64; 4] = [0.0, 0.05, 0.1, 0.9];
const LONGEST_ROUND: Duration = Duration::from_secs(300);

struct Soak {
    world: World,
    client: Client,
    seats: Vec<Seat>,
    random: Rng,
    gauges: Gauges,
    kills: Vec<Instant>,
    ticks: usize,
    reconnects: usize,
}

pub(crate) async fn run(report: &mut Report) {
    let minutes = std::env::var("SOAK_MINUTES").map_or(30.0, |it| it.parse::<f64>().unwrap());
    let (length, began) = (Duration::from_secs_f64(60.0 * minutes), Instant::now());
    let server = Scripted::start(Era::Legacy).await;
    let mut world = World::without_daemon();
    let faults = model::install(&world);
    let servers = json!({ "mcpServers": { "records": server.config() } });
    std::fs::write(world.home.join(".claude.json"), servers.to_string()).unwrap();
    for project in 0..PROJECTS {
        world.write(&format!("{project}/notes.txt"), crate::workload::prose(2000, 0));
    }
    world.start_daemon().await;
    let mut seats = Vec::new();
    for number in 0..SESSIONS {
        seats.push(Seat::open(&world, number).await);
    }
    let (client, random) = (world.connect().await, Rng::with_seed(1));
    let kills = KILLS.iter().rev().map(|share| began + length.mul_f64(*share)).collect();
    let gauges = Gauges::default();
    let mut soak = Soak { world, client, seats, random, gauges, kills, ticks: 0, reconnects: 0 };

    let (mut effects, mut totals) = (Effects::default(), Totals::default());
    for round in 0.. {
        soak.round().await;
        effects.collect(&soak.world, &server);
        let is_last = began.elapsed() >= length;
        for (number, seat) in soak.seats.iter_mut().enumerate() {
            if is_last || (number + round) % ROUNDS_OF_A_SESSION == 0 {
                let old = std::mem::replace(seat, Seat::open(&soak.world, number).await);
                old.check_and_delete(&soak.world, &mut effects, &mut totals).await;
            }
        }
        let sample = soak.gauges.measure_at_rest(&soak.world).await;
        eprintln!("round {round}, {} s: {sample}", began.elapsed().as_secs());
        assert_eq!(soak.world.model.take_refusals().len(), 0, "the provider refused a request");
        if is_last {
            break;
        }
    }
    effects.assert_all_were_stored();
    let logs = soak.world.logs();
    assert!(!logs.contains("panicked") && !logs.contains("ERROR"), "the daemon logged a fault");

    report.add("Length", began.elapsed().as_secs_f64() / 60.0, "min");
    let counts = [
        ("Prompts, each answered once", totals.prompts),
        ("Agents, each of which reported once", totals.agents),
        ("Commands and MCP calls, none run twice", totals.effects),
        ("Of those, closed by a kill as unknown", totals.unknown),
        ("Provider faults", faults.load(std::sync::atomic::Ordering::Relaxed)),
        ("Reconnects", soak.reconnects),
        ("Kills", KILLS.len() - soak.kills.len()),
    ];
    for (what, count) in counts {
        report.add(what, count as f64, "");
    }
    soak.gauges.report(report);
    soak.gauges.assert_flat();
}

impl Soak {
    async fn round(&mut self) {
        let began = Instant::now();
        for number in 0..2 * SESSIONS {
            self.seats[number % SESSIONS].prompt(&mut self.client).await;
            // By then most are at work. Kills that come closer together would pause turns.
            if number == SESSIONS && self.kills.pop_if(|at| *at < Instant::now()).is_some() {
                self.kill().await;
            }
            self.pass_time().await;
        }
        for number in 0..SESSIONS {
            while let Some(state) = self.seats[number].unless_at_rest().await {
                assert!(began.elapsed() < LONGEST_ROUND, "this session is stuck: {state}");
                self.pass_time().await;
            }
        }
    }

    async fn pass_time(&mut self) {
        sleep(PACE).await;
        self.gauges.measure_at_work(&self.world);
        // Each viewer reads in its turn, as one that stays silent for minutes is dropped.
        self.ticks += 1;
        let seat = &mut self.seats[self.ticks % SESSIONS];
        seat.catch_up().await;
        if self.random.bool() {
            seat.reconnect(&self.world).await;
            self.reconnects += 1;
        }
        let waiting = self.client.call("approval/list", json!({})).await;
        for approval in waiting["approvals"].as_array().unwrap() {
            // The others wait a little, so that a kill finds some.
            if self.random.u32(..5) == 0 {
                let answer = json!({ "approvalId": approval["approvalId"], "decision": "allow" });
                self.client.call("approval/answer", answer).await;
            }
        }
    }

    /// The kill races with a prompt, whose sender can't know if it arrived, and so repeats it.
    async fn kill(&mut self) {
        let racer = self.random.usize(..SESSIONS);
        self.client.send("session/prompt", self.seats[racer].next_prompt()).await;
        sleep(Duration::from_millis(self.random.u64(..4))).await;
        self.world.kill_daemon().await;
        self.world.start_daemon().await;
        self.client = self.world.connect().await;
        self.seats[racer].prompt(&mut self.client).await;
        for seat in &mut self.seats {
            seat.return_after_kill(&self.world).await;
        }
    }
}
