//! What the cases share: a world, many sessions on one connection, and ways to measure.

use std::time::{Duration, Instant};

use crate::support::{Client, Process, Signal, Value, World, json, procfs};

const RUNS: usize = 11;

/// A debug build works on a tenth, which is enough to develop a case.
pub(crate) fn scaled(count: usize) -> usize {
    if cfg!(debug_assertions) { count / 10 } else { count }
}

/// Its model neither checks nor keeps requests, and its daemon is not started yet.
pub(crate) fn world() -> World {
    let world = World::without_daemon();
    world.model.configure(|options| (options.validate, options.record) = (false, false));
    world
}

/// Prose in which the frequencies of words fall off as they do in a language.
pub(crate) fn prose(bytes: usize, seed: u64) -> String {
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed), String::new());
    while text.len() < bytes {
        let rank = 20_000_f64.powf(random.f64()) as u64;
        let mut letters = fastrand::Rng::with_seed(rank);
        text.extend((0..2 + rank.ilog(4)).map(|_| letters.lowercase()).chain([' ']));
    }
    text
}

/// The same in lines of about 60 bytes.
pub(crate) fn lines(bytes: usize, seed: u64) -> String {
    let text = prose(bytes, seed);
    let words: Vec<_> = text.split_whitespace().collect();
    words.chunks(10).map(|line| line.join(" ") + "\n").collect()
}

/// Makes the project a repository with one commit.
pub(crate) fn commit_all(world: &World) {
    // Git would otherwise tidy up in the background, during what is measured.
    let script = "git init -q && git add . && git -c gc.auto=0 -c maintenance.auto=false \
                  -c user.name=A -c user.email=a@example.com commit -qm A";
    let mut git = std::process::Command::new("sh");
    git.args(["-c", script]).current_dir(&world.project).env_clear().envs(&world.env);
    assert!(git.status().unwrap().success());
}

/// The most that the daemon has had resident, in bytes.
pub(crate) fn peak_memory(world: &World) -> u64 {
    1024 * procfs::counter(world.endpoint().pid, "status", "VmHWM").unwrap()
}

/// The daemon's proportional set size, in bytes.
pub(crate) fn memory(world: &World) -> u64 {
    1024 * procfs::counter(world.endpoint().pid, "smaps_rollup", "Pss").unwrap()
}

pub(crate) fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The median of several runs, each of which says how long its measured part took.
pub(crate) async fn typical(run: impl AsyncFnMut() -> Duration) -> Duration {
    median_of(RUNS, run).await
}

pub(crate) async fn median_of(runs: usize, mut run: impl AsyncFnMut() -> Duration) -> Duration {
    let mut times = Vec::new();
    for _ in 0..runs {
        times.push(run().await);
    }
    median(times)
}

pub(crate) async fn timed<T>(work: impl Future<Output = T>) -> Duration {
    let began = Instant::now();
    work.await;
    began.elapsed()
}

/// From the spawn of `claudectl -p`. The model must record requests, and say "Hello."
pub(crate) async fn time_to_request(world: &World) -> Duration {
    let began = Instant::now();
    assert_eq!(world.claudectl(&["-p", "Hi."]).await.success(), "Hello.\n");
    world.model.last_request().arrived_at - began
}

/// The daemon prints its address once it accepts connections, so no polling blurs the time. Also
/// returns its memory then.
pub(crate) async fn time_to_listen(world: &World) -> (Duration, u64) {
    let began = Instant::now();
    let mut daemon = Process::spawn(&mut world.clauded_command(&["--listen", "127.0.0.1:0"]));
    daemon.until_output("listens on").await;
    let measured = (began.elapsed(), memory(world));
    daemon.signal(Signal::TERM);
    daemon.finish().await.success();
    measured
}

/// Adds sessions that have each had one turn. `text` makes the prompt from a session's number.
pub(crate) async fn add_sessions(world: &World, count: usize, text: impl Fn(u64) -> String) {
    const AT_ONCE: usize = 250;
    for first in (0..count).step_by(AT_ONCE) {
        let mut client = world.connect().await;
        let ids = create_sessions(world, &mut client, AT_ONCE.min(count - first)).await;
        call_all(&mut client, "session/subscribe", ids.clone()).await;
        let prompts = ids.iter().zip(first as u64..).map(|(id, it)| prompt(id, "only", text(it)));
        call_all(&mut client, "session/prompt", prompts).await;
        until_turns_complete(&mut client, ids.len()).await;
    }
}

/// Sends all calls before it reads the first result.
pub(crate) async fn call_all(
    client: &mut Client,
    method: &str,
    params: impl IntoIterator<Item = Value>,
) -> Vec<Value> {
    let (mut ids, mut results) = (Vec::new(), Vec::new());
    for params in params {
        ids.push(client.send(method, params).await);
    }
    for id in ids {
        results.push(client.response(id).await.unwrap());
    }
    results
}

/// Each is `{"sessionId": …}`.
pub(crate) async fn create_sessions(
    world: &World,
    client: &mut Client,
    count: usize,
) -> Vec<Value> {
    let params = json!({ "cwd": world.project, "env": world.env });
    call_all(client, "session/create", vec![params; count]).await
}

pub(crate) fn prompt(session: &Value, id: &str, text: String) -> Value {
    json!({ "sessionId": session["sessionId"], "promptId": id, "content": text })
}

/// For a client that has subscribed to these sessions.
pub(crate) async fn until_turns_complete(client: &mut Client, mut count: usize) {
    while count > 0 {
        let event = client.next_message().await["params"]["result"].take();
        if event["type"] == "turn.completed" {
            assert_eq!(event["reason"], "completed", "{event}");
            count -= 1;
        }
    }
}
