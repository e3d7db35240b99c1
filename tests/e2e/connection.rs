//! The client library against daemons that start, stop and die, and links that break.

use std::sync::Arc;
use std::time::Duration;

use clauded_connection::{
    Connection, ConnectionState, DaemonUpdate, Error, Launcher, Options, SessionEvents, Target,
};
use clauded_proto::{
    ApiClient, BackupParams, CreateParams, DaemonEvent, Endpoint, Event, EventBody, EventsParams,
    Home, NoParams, PromptContent, PromptParams, SessionId, UpdateParams,
};
use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::Message;

use crate::support::*;

/// Stands between a client and the daemon's TCP port. A fault hits the links that exist.
struct Relay {
    endpoint: Endpoint,
    fault: Arc<watch::Sender<Fault>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Cut,
    /// Calls still reach the daemon, and nothing comes back.
    Deaf,
}

impl Relay {
    async fn start(world: &World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let daemon = world.endpoint();
        let url = format!("ws://{}/rpc", listener.local_addr().unwrap());
        let endpoint = Endpoint { url, token: daemon.token.clone(), pid: daemon.pid };
        let fault = Arc::new(watch::Sender::new(Fault::Cut));
        let faults = Arc::clone(&fault);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let upstream = TcpStream::connect(daemon.address()).await.unwrap();
                tokio::spawn(Self::carry(client, upstream, faults.subscribe()));
            }
        });
        Self { endpoint, fault }
    }

    async fn carry(
        mut client: TcpStream,
        mut daemon: TcpStream,
        mut fault: watch::Receiver<Fault>,
    ) {
        let ((mut calls, mut to_client), (mut answers, mut to_daemon)) =
            (client.split(), daemon.split());
        let downstream = async {
            let mut buffer = [0; 4096];
            loop {
                tokio::select! {
                    biased;
                    _ = fault.changed() => break,
                    read = answers.read(&mut buffer) => match read {
                        Ok(count @ 1..) if to_client.write_all(&buffer[..count]).await.is_ok() => {}
                        _ => return,
                    },
                }
            }
            let _ = fault.wait_for(|fault| *fault == Fault::Cut).await;
        };
        tokio::select! {
            _ = tokio::io::copy(&mut calls, &mut to_daemon) => {}
            () = downstream => {}
        }
    }

    async fn connect(&self, options: Options) -> Connection {
        Connection::open(Target::Remote(self.endpoint.clone()), options).await.unwrap()
    }
}

async fn connect(world: &World, options: Options) -> Connection {
    let env = world.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let launcher = Some(Launcher { program: env!("CARGO_BIN_EXE_clauded").into(), env });
    let target = Target::Local { home: Home::new(world.state.clone()), launcher };
    Connection::open(target, options).await.unwrap()
}

async fn create(world: &World, connection: &Connection) -> SessionId {
    let (cwd, env) = (world.project.clone(), Some(world.env.clone()));
    connection.create_session(CreateParams { cwd, env, ..CreateParams::default() }).await.unwrap()
}

fn prompt(session_id: &SessionId) -> PromptParams {
    PromptParams::new(session_id.clone(), "p".into(), PromptContent::Text("go".to_owned()))
}

async fn read_until(events: &mut SessionEvents, is_last: fn(&EventBody) -> bool) -> Vec<Event> {
    let mut seen: Vec<Event> = Vec::new();
    while !seen.last().is_some_and(|event| is_last(&event.body)) {
        seen.push(in_time("an event", events.next()).await.unwrap().unwrap());
    }
    seen
}

fn is_delta(body: &EventBody) -> bool {
    matches!(body, EventBody::TextDelta { .. })
}

fn ends_turn(body: &EventBody) -> bool {
    matches!(body, EventBody::TurnCompleted(_))
}

/// The streamed text, with a `|` where blocks were dropped.
fn streamed(events: &[Event]) -> String {
    let parts = events.iter().map(|event| match &event.body {
        EventBody::TextDelta { text, .. } => text,
        EventBody::BlocksDropped { .. } => "|",
        _ => "",
    });
    parts.collect()
}

async fn assert_equals_log(connection: &Connection, mut seen: Vec<Event>) {
    seen.retain(|event| event.seq.is_some());
    let session_id = seen[0].session_id.clone();
    let page = EventsParams { session_id, after_seq: None, before_seq: None, limit: None };
    assert_eq!(seen, connection.session_events(page).await.unwrap().events);
}

#[tokio::test]
async fn a_cut_in_mid_reply_repeats_no_event_and_no_text() {
    let world = World::start().await;
    let gates = [Gate::new(), Gate::new()];
    world.model.script([Reply::says("one ").hold(&gates[0]).more("two").hold(&gates[1])]);
    let relay = Relay::start(&world).await;
    let connection = relay.connect(Options::default()).await;
    let session_id = create(&world, &connection).await;
    let mut events = connection.session_events_after(session_id.clone(), 0);
    connection.session_prompt(prompt(&session_id)).await.unwrap();

    let mut seen = read_until(&mut events, is_delta).await;
    relay.fault.send_replace(Fault::Cut);
    gates[0].release();
    seen.extend(read_until(&mut events, is_delta).await);
    gates[1].release();
    seen.extend(read_until(&mut events, ends_turn).await);

    assert_eq!(streamed(&seen), "one two");
    assert_equals_log(&connection, seen).await;
}

#[tokio::test]
async fn pings_find_a_deaf_link_and_the_unacknowledged_prompt_runs_once() {
    let world = World::start().await;
    world.model.script([Reply::says("Once.")]);
    let mut session = world.session().await;
    let relay = Relay::start(&world).await;
    let ping_interval = Duration::from_millis(250);
    let connection = relay.connect(Options { ping_interval, ..Options::default() }).await;

    relay.fault.send_replace(Fault::Deaf);
    let sent = connection.session_prompt(prompt(&session.id.as_str().into()));
    let acknowledged = in_time("the acknowledgement", sent).await.unwrap();

    assert_eq!(session.until("prompt.queued").await["seq"], acknowledged.seq);
    session.until_turn_ends().await;
    let stored = session.stored_events().await;
    assert_eq!(stored.iter().filter(|event| event["type"] == "prompt.queued").count(), 1);
}

#[tokio::test]
async fn a_backup_is_waited_for_when_an_ordinary_call_is_given_up() {
    let world = World::start().await;
    let call_timeout = Duration::from_millis(50);
    let connection = connect(&world, Options { call_timeout, ..Options::default() }).await;
    let path = world.project.join("backup.db");

    world.signal_daemon(Signal::STOP);
    let ordinary = async {
        let outcome = connection.daemon_info(NoParams {}).await;
        world.signal_daemon(Signal::CONT);
        outcome
    };
    let backup = connection.daemon_backup(BackupParams { path: path.clone() });
    let (backup, ordinary) = in_time("the calls", async { tokio::join!(backup, ordinary) }).await;
    assert!(matches!(ordinary, Err(Error::NoAnswer)));
    assert_eq!(backup.unwrap().bytes, path.metadata().unwrap().len());
}

#[tokio::test]
async fn a_reader_that_falls_far_behind_still_gets_every_event() {
    const UPDATES: u64 = 1500;
    let world = World::start().await;
    let connection = connect(&world, Options::default()).await;
    let session_id = create(&world, &connection).await;
    let mut events = connection.session_events_after(session_id.clone(), 0);
    assert_eq!(events.next().await.unwrap().unwrap().seq, Some(1));

    let updates = (0..UPDATES).map(|number| {
        let title = Some(number.to_string());
        connection.session_update(UpdateParams { title, ..UpdateParams::new(session_id.clone()) })
    });
    assert!(join_all(updates).await.iter().all(Result::is_ok));
    for seq in 2..UPDATES + 2 {
        assert_eq!(in_time("an event", events.next()).await.unwrap().unwrap().seq, Some(seq));
    }
}

#[tokio::test]
async fn a_killed_daemon_is_started_again_and_its_cut_reply_dropped() {
    let mut world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("cut").stall(), Reply::says("whole").hold(&gate)]);
    let connection = connect(&world, Options::default()).await;
    let session_id = create(&world, &connection).await;
    let mut events = connection.session_events_after(session_id.clone(), 0);
    connection.session_prompt(prompt(&session_id)).await.unwrap();

    let mut seen = read_until(&mut events, is_delta).await;
    world.kill_daemon().await;
    seen.extend(read_until(&mut events, is_delta).await);
    gate.release();
    seen.extend(read_until(&mut events, ends_turn).await);

    assert_eq!(streamed(&seen), "cut|whole");
    assert_equals_log(&connection, seen).await;
}

#[tokio::test]
async fn a_daemon_that_was_stopped_stays_stopped() {
    let mut world = World::start().await;
    let patience = Some(Duration::from_millis(300));
    let mut connection = connect(&world, Options { patience, ..Options::default() }).await;

    world.stop_daemon().await;
    while in_time("a state", connection.state_changed()).await != ConnectionState::Stopped {}
    assert!(matches!(connection.daemon_info(NoParams {}).await, Err(Error::Stopped)));

    world.start_daemon().await;
    while in_time("a state", connection.state_changed()).await != ConnectionState::Connected {}
    assert_eq!(connection.daemon_info(NoParams {}).await.unwrap().pid, world.endpoint().pid);
}

#[tokio::test]
async fn daemon_updates_go_on_after_a_restart() {
    let mut world = World::start().await;
    let connection = connect(&world, Options::default()).await;
    let mut updates = connection.daemon_updates().await.unwrap();
    let mut next = async || in_time("an update", updates.next()).await.unwrap().unwrap();

    world.restart_daemon().await;
    assert_eq!(next().await, DaemonUpdate::Resubscribed);
    let created = create(&world, &connection).await;
    assert!(matches!(
        next().await,
        DaemonUpdate::Event(DaemonEvent::SessionChanged { session_id, .. }) if session_id == created
    ));
}

#[tokio::test]
async fn a_wrong_token_is_named() {
    let world = World::start().await;
    let endpoint = Endpoint { url: world.endpoint().url, token: "wrong".to_owned(), pid: 0 };
    let opened = Connection::open(Target::Remote(endpoint), Options::default()).await;
    assert!(matches!(opened, Err(Error::Refused(reason)) if reason.contains("endpoint.json")));
}

#[tokio::test]
async fn ten_clients_and_a_stale_socket_give_one_daemon() {
    let mut world = World::start().await;
    world.kill_daemon().await;
    assert!(world.state.join("clauded.sock").exists());

    let outputs = join_all((0..10).map(|_| world.claudectl(&["daemon", "start"]))).await;
    let line = format!("pid       {}\n", world.endpoint().pid);
    assert!(outputs.iter().all(|output| output.success().contains(&line)), "{outputs:#?}");
}

#[tokio::test]
async fn a_slow_daemon_is_waited_for_and_not_replaced() {
    let world = World::start().await;
    let pid = world.endpoint().pid;
    world.signal_daemon(Signal::STOP);
    let mut opening = std::pin::pin!(connect(&world, Options::default()));
    assert!(tokio::time::timeout(Duration::from_millis(500), &mut opening).await.is_err());

    world.signal_daemon(Signal::CONT);
    assert_eq!(opening.await.daemon_info(NoParams {}).await.unwrap().pid, pid);
}

#[tokio::test]
async fn a_daemon_that_cannot_start_is_quoted() {
    let world = World::without_daemon();
    world.write_config("");
    std::fs::write(world.state.join("clauded.db"), "not a database, and long enough to tell")
        .unwrap();
    let output = world.claudectl(&["ls"]).await;
    assert!(
        output.failure().contains("did not start") && output.stderr.contains("clauded.db"),
        "{output:?}"
    );
}

#[tokio::test]
async fn a_started_daemon_holds_none_of_the_clients_descriptors() {
    let world = World::without_daemon();
    let script = format!("'{}' ls --json 7>&1", env!("CARGO_BIN_EXE_claudectl"));
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", &script]).current_dir(&world.project).env_clear().envs(&world.env);
    // This waits for the end of the output, which a daemon with descriptor 7 would keep open.
    assert_eq!(Process::spawn(&mut shell).finish().await.success(), "[]\n");
}

#[tokio::test]
async fn another_protocol_version_is_an_error_and_starts_nothing() {
    let world = World::without_daemon();
    world.write_config("");
    let listener = UnixListener::bind(world.state.join("clauded.sock")).unwrap();
    tokio::spawn(async move {
        let stream = listener.accept().await.unwrap().0;
        let mut socket = tokio_tungstenite::accept_async(stream).await.unwrap();
        while let Some(Ok(message)) = socket.next().await {
            let Ok(call) = serde_json::from_slice::<Value>(&message.into_data()) else { continue };
            let result = json!({ "version": "9.0.0", "protocolVersion": 99 });
            let answer = json!({ "jsonrpc": "2.0", "id": call["id"], "result": result });
            socket.send(Message::text(answer.to_string())).await.unwrap();
        }
    });

    let output = world.claudectl(&["ls"]).await;
    assert!(output.failure().contains("(version 9.0.0) speaks protocol 99"), "{output:?}");
    assert!(!world.state.join("clauded.db").exists());
}
