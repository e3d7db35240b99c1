//! Seeded mixes of all that can happen to sessions. A seed fixes the choices, and timing adds its
//! own variety. `CHAOS_SEEDS=100` tries more of them.

use std::sync::Mutex;
use std::time::Duration;

use clauded_scripted_model::Request;
use fastrand::Rng;

use crate::invariants::{assert_prefix_only_grows, assert_view_of_log, of_type, settled_log};
use crate::support::{Client, Reply, Session, Signal, Value, World, json, wait_until};

const CONFIG: &str = "model = { retry_delay_seconds = 0.002, max_retries = 2 }
sessions = { unload_after_seconds = 0.01, stop_grace_seconds = 0.01 }";
/// A session takes each once at most, so a model's name tells the epoch of a request.
const MODELS: [&str; 3] = ["opus", "claude-haiku-4-5", "local-model"];

struct Run {
    world: World,
    random: Rng,
    client: Client,
    subjects: Vec<Subject>,
}

struct Subject {
    directory: String,
    viewer: Session,
    /// What earlier connections saw.
    views: Vec<Vec<Value>>,
    /// Each prompt's parameters, and the `seq` that acknowledged it.
    prompts: Vec<(Value, Option<Value>)>,
    switches: usize,
}

fn seeds(usual: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("CHAOS_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (1..=count).inspect(|seed| eprintln!("seed {seed}"))
}

/// Adds a command that leaves its call's id in a file, each time that it runs.
fn with_effect(reply: Reply, random: &mut Rng) -> Reply {
    let id = format!("effect_{}", random.u64(..));
    let [before, after] = [(); 2].map(|()| random.u32(..15));
    let command = format!("sleep 0.{before:03}; echo {id} >> effects; sleep 0.{after:03}");
    reply.call_with_id(&id, "Bash", json!({ "command": command }))
}

fn streamed_start(request: &Request, random: &mut Rng) -> Reply {
    let thinks = request.body.get("thinking").is_some();
    let reply =
        if thinks { Reply::new().thinking("Hmm, où en étais-je ?") } else { Reply::new() };
    (0..random.u32(1..5)).fold(reply.empty_text(), |reply, piece| {
        reply.more(format!("片{piece} ")).delay(Duration::from_millis(random.u64(..6)))
    })
}

fn unreliable_reply(request: &Request, random: &mut Rng) -> Reply {
    let start = streamed_start(request, random);
    let read = || json!({ "file_path": "notes.txt" });
    match random.u32(..24) {
        0 => Reply::error(529, "Overloaded"),
        1 => Reply::error(429, "Slow down").header("retry-after-ms", "10"),
        2 => start.call("Read", read()).cut(),
        3 => start.error_event(500, "Internal error"),
        4 => start.stop_reason("max_tokens"),
        5 => start.cut_call("Write", r#"{"file_path": "no"#),
        6 => start.call("Bash", json!({ "command": "sleep 0.05", "run_in_background": true })),
        7 | 8 => start.call("Read", read()).call("Glob", json!({ "pattern": "*" })),
        9..=11 => with_effect(start.call("Read", read()), random),
        12 | 13 => with_effect(with_effect(start, random), random).call("Read", read()),
        _ => start,
    }
}

/// Three commands for each prompt, and then an answer.
fn steady_reply(request: &Request, random: &mut Rng) -> Reply {
    let start = streamed_start(request, random);
    match request.messages().len() / 2 % 4 {
        3 => start,
        _ => with_effect(start.call("Read", json!({ "file_path": "notes.txt" })), random),
    }
}

impl Run {
    async fn start(seed: u64, modes: &[&str], respond: fn(&Request, &mut Rng) -> Reply) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut world = World::without_daemon();
        let replies = Mutex::new(random.fork());
        world.model.respond_with(move |request| respond(request, &mut replies.lock().unwrap()));
        world.write_config(CONFIG);
        world.start_daemon().await;
        let mut subjects = Vec::new();
        for (index, mode) in modes.iter().enumerate() {
            let directory = format!("subject-{index}");
            world.write(&format!("{directory}/notes.txt"), "Some notes.\n");
            world.write(&format!("{directory}/effects"), "");
            let cwd = world.project.join(&directory);
            let viewer = world.session_with(json!({ "cwd": cwd, "permissionMode": mode })).await;
            let (views, prompts) = Default::default();
            subjects.push(Subject { directory, viewer, views, prompts, switches: 0 });
        }
        Self { client: world.connect().await, world, random, subjects }
    }

    /// Moves the next action to another moment of the sessions' work.
    async fn idle(&mut self, most_ms: u64) {
        tokio::time::sleep(Duration::from_millis(self.random.u64(..most_ms))).await;
    }

    async fn act(&mut self) {
        let index = self.random.usize(..self.subjects.len());
        let subject = &mut self.subjects[index];
        let known = self.random.choice(0..subject.prompts.len());
        match (self.random.u32(..40), known) {
            (0..=9, _) | (_, None) => {
                let mode = if self.random.u32(..3) == 0 { "steer" } else { "queue" };
                let prompt = subject.new_prompt(mode);
                subject.send(prompt, &mut self.client).await;
            }
            (10 | 11, Some(prompt)) => subject.send(prompt, &mut self.client).await,
            (12 | 13, Some(prompt)) => {
                let id = &subject.prompts[prompt].0["promptId"];
                let params = json!({ "promptId": self.random.bool().then_some(id) });
                subject.viewer.call("session/interrupt", params).await;
            }
            (14, _) => drop(subject.viewer.call("session/close", json!({})).await),
            (15, _) if subject.switches < MODELS.len() => {
                let params = json!({ "model": MODELS[subject.switches] });
                subject.viewer.call("session/update", params).await;
                subject.switches += 1;
            }
            (16..=21, _) => {
                // The call reads all that has come so far, and the viewer takes a part of that.
                let state = subject.viewer.call("session/get", json!({})).await;
                let last_seq = state["lastSeq"].as_u64().unwrap();
                subject.read_up_to(last_seq.saturating_sub(self.random.u64(..3))).await;
                subject.reconnect(&self.world).await;
            }
            (22..=24, _) => {
                // The end of the daemon races with this prompt, and nobody reads its answer.
                let prompt = subject.new_prompt("queue");
                self.client.send("session/prompt", subject.prompts[prompt].0.clone()).await;
                self.idle(4).await;
                let signal = if self.random.u32(..3) == 0 { Signal::TERM } else { Signal::KILL };
                self.restart(signal).await;
            }
            _ => drop(self.unblock().await),
        }
    }

    async fn restart(&mut self, signal: Signal) {
        match signal {
            Signal::TERM => self.world.stop_daemon().await,
            _ => self.world.kill_daemon().await,
        }
        self.world.start_daemon().await;
        self.client = self.world.connect().await;
        for subject in &mut self.subjects {
            subject.viewer.until_disconnected().await;
            subject.reconnect(&self.world).await;
        }
    }

    /// Answers approvals and continues paused turns. Returns whether all sessions were at rest.
    async fn unblock(&mut self) -> bool {
        let mut at_rest = true;
        for subject in &mut self.subjects {
            let state = subject.viewer.call("session/get", json!({})).await;
            at_rest &= state["turn"].is_null() && state["tasks"] == json!([]);
            if state["status"] == "paused" {
                assert_eq!(state["turn"]["pause"]["cause"], "repeated_crashes");
                subject.viewer.call("session/continue", json!({})).await;
            }
            for approval in state["approvals"].as_array().unwrap() {
                let decision = if self.random.u32(..5) == 0 { "deny" } else { "allow" };
                let answer = json!({ "approvalId": approval["approvalId"], "decision": decision });
                if let Err(error) = self.client.try_call("approval/answer", answer).await {
                    assert_eq!(error.kind, "already_answered", "{error:?}");
                }
            }
        }
        at_rest
    }

    /// Lets all work end, checks every invariant, and returns the logs.
    async fn finish(mut self) -> Vec<Vec<Value>> {
        for subject in &mut self.subjects {
            for prompt in 0..subject.prompts.len() {
                subject.send(prompt, &mut self.client).await;
            }
        }
        wait_until("all sessions to come to rest", async || self.unblock().await).await;
        let mut logs = Vec::new();
        for subject in &mut self.subjects {
            logs.push(subject.check(&self.world).await);
        }
        logs
    }
}

impl Subject {
    fn new_prompt(&mut self, mode: &str) -> usize {
        let id = format!("prompt-{}", self.prompts.len());
        let params = json!({ "promptId": id, "content": format!("<{id}>"), "mode": mode });
        self.prompts.push((self.viewer.params(params), None));
        self.prompts.len() - 1
    }

    async fn send(&mut self, prompt: usize, client: &mut Client) {
        let (params, known_seq) = &mut self.prompts[prompt];
        let seq = client.call("session/prompt", params.clone()).await["seq"].take();
        assert_eq!(*known_seq.get_or_insert(seq.clone()), seq, "{params} was stored anew");
    }

    async fn read_up_to(&mut self, seq: u64) {
        while self.viewer.last_seq < seq {
            self.viewer.next_event().await;
        }
    }

    async fn reconnect(&mut self, world: &World) {
        let viewer = world.attach(&self.viewer.id, self.viewer.last_seq).await;
        self.views.push(std::mem::replace(&mut self.viewer, viewer).seen);
    }

    async fn check(&mut self, world: &World) -> Vec<Value> {
        let log = settled_log(&mut self.viewer).await;
        self.read_up_to(log.len() as u64).await;
        for view in self.views.iter().chain([&self.viewer.seen]) {
            assert_view_of_log(view, &log);
        }

        let mut requests = world.model.requests();
        requests.retain(|request| request.messages()[0].to_string().contains(&self.directory));
        let models = of_type(&log, "epoch.started").into_iter().map(|epoch| &epoch["model"]);
        for model in models {
            let of_epoch = requests.iter().filter(|request| model == request.model());
            assert_prefix_only_grows(of_epoch.cloned().collect());
        }

        let told = requests.iter().map(|request| request.all_text()).max_by_key(String::len);
        assert_eq!(of_type(&log, "prompt.queued").len(), self.prompts.len());
        for (params, seq) in &self.prompts {
            let stored = &log[seq.as_ref().and_then(Value::as_u64).unwrap() as usize - 1];
            assert_eq!(stored["content"][0]["text"], params["content"]);
            let is_its_end = |turn: &&Value| turn["promptId"] == params["promptId"];
            let end = of_type(&log, "turn.completed").into_iter().find(is_its_end);
            let text = params["content"].as_str().unwrap();
            let times = told.as_deref().unwrap_or_default().matches(text).count();
            match end.and_then(|turn| turn["reason"].as_str()) {
                Some("withdrawn") => assert_eq!(times, 0, "{text}"),
                Some("completed") => assert_eq!(times, 1, "{text}"),
                Some("internal_error") => panic!("{end:?}"),
                _ => assert!(times <= 1, "{text}"),
            }
        }

        let effects = world.read(&format!("{}/effects", self.directory));
        for result in of_type(&log, "tool.completed") {
            let id = result["callId"].as_str().unwrap();
            let runs = effects.lines().filter(|line| *line == id).count();
            let starts = of_type(&log, "tool.started").into_iter().filter(|e| e["callId"] == id);
            let starts = starts.count();
            if id.starts_with("effect_") {
                let least = usize::from(result["outcome"] == "ok");
                assert!(least <= runs && runs <= starts && starts <= 1, "{runs} runs of {result}");
            }
        }
        let is_stored = |id| of_type(&log, "tool.started").iter().any(|call| call["callId"] == id);
        assert!(effects.lines().all(is_stored), "a command ran before it was stored");
        log
    }
}

#[tokio::test]
async fn any_mix_of_clients_faults_and_restarts_keeps_the_invariants() {
    for seed in seeds(3) {
        let modes = ["default", "default", "bypassPermissions"];
        let mut run = Run::start(seed, &modes, unreliable_reply).await;
        for _ in 0..100 {
            run.idle(20).await;
            run.act().await;
        }
        run.finish().await;
    }
}

#[tokio::test]
async fn working_sessions_finish_whenever_the_daemon_is_killed() {
    for seed in seeds(1) {
        let mut run = Run::start(seed, &["bypassPermissions"; 5], steady_reply).await;
        for kill in 0..15 {
            for subject in run.subjects.iter_mut().filter(|_| kill % 3 == 0) {
                let prompt = subject.new_prompt("queue");
                subject.send(prompt, &mut run.client).await;
            }
            run.unblock().await;
            run.idle(120).await;
            run.restart(Signal::KILL).await;
        }
        for log in run.finish().await {
            let turns = of_type(&log, "turn.completed");
            let reasons: Vec<_> = turns.iter().map(|turn| &turn["reason"]).collect();
            assert_eq!(reasons, ["completed"; 5]);
            assert_eq!(of_type(&log, "reply.completed").len(), 5 * 4);
        }
    }
}
