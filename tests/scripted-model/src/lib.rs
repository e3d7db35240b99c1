//! A scripted model server for testing clauded. It has the Messages API and each [`Dialect`].
//!
//! A test queues [`Reply`]s, runs the real agent against [`ScriptedModel::url`], and asserts on the
//! [`Request`]s that arrived. The server refuses what the real API refuses, and dropping it fails
//! the test unless the test has taken those refusals.
//!
//! It shares no code with clauded, so that a mistake there can't hide behind the same one here.

/// Refuses with a 400 unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(crate::Refusal::invalid(format!($($message)+)));
        }
    };
}

mod cache;
mod catalog;
mod damage;
mod dialect;
mod gate;
mod http;
mod refusal;
mod reply;
mod request;
mod signature;
mod stream;
mod validate;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{oneshot, watch};

use crate::cache::Cache;
pub use crate::damage::{damage, fuzz_rounds};
pub use crate::dialect::{AWS_SECRET, Dialect};
pub use crate::gate::Gate;
pub use crate::refusal::Refusal;
pub use crate::reply::{Reply, Usage};
pub use crate::request::{Request, ToolResult};

/// The key that the server expects unless [`Options::key`] is changed.
pub const API_KEY: &str = "sk-ant-scripted-dummy-key";

/// How long a wait lasts before it fails the test. Generous, since CI machines are busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A server on a free loopback port. It has its own thread, so a blocked test can't stall it.
pub struct ScriptedModel {
    address: SocketAddr,
    shared: Arc<Shared>,
    _stop_on_drop: oneshot::Sender<()>,
}

/// What the server accepts.
#[derive(Debug, Clone)]
pub struct Options {
    /// Without one, any key or none will do, as with a local server.
    pub key: Option<String>,
    /// Stands in for the model's context window. A token is four bytes of text.
    pub window_tokens: Option<u64>,
    pub body_bytes: usize,
    /// Benchmarks turn this off, so that they measure the agent and not the server.
    pub validate: bool,
    /// Long runs turn this off, as each recorded request holds its whole conversation.
    pub record: bool,
    /// Simulates the prompt cache. Without it, every token of a prompt is plain input.
    pub cache: bool,
    /// In Chat Completions, a reply with calls must come back with its `reasoning_content`.
    pub demands_reasoning: bool,
    /// JSON by path, for what a server says about itself. Asking for it is not recorded.
    pub pages: BTreeMap<String, serde_json::Value>,
}

type Responder = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    requests: watch::Sender<Vec<Arc<Request>>>,
}

#[derive(Default)]
struct State {
    options: Options,
    queue: VecDeque<Reply>,
    responder: Option<Responder>,
    refusals: Vec<Refusal>,
    /// The conversations whose reply stopped with `pause_turn`.
    paused: HashSet<blake3::Hash>,
    received: u64,
    cache: Cache,
    totals: Usage,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            key: Some(API_KEY.to_owned()),
            window_tokens: None,
            body_bytes: 32_000_000,
            validate: true,
            record: true,
            cache: false,
            demands_reasoning: false,
            pages: BTreeMap::new(),
        }
    }
}

impl ScriptedModel {
    pub fn start() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            let socket = TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            // A thousand sessions may connect at the same moment.
            socket.listen(4096)?
        };
        let address = listener.local_addr()?;
        let shared = Arc::<Shared>::default();
        let for_connections = Arc::clone(&shared);
        runtime.spawn(async move {
            loop {
                if let Ok((socket, _)) = listener.accept().await {
                    tokio::spawn(serve(Arc::clone(&for_connections), socket));
                }
            }
        });
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new()
            .name("scripted-model".to_owned())
            .spawn(move || runtime.block_on(stopped))?;
        Ok(Self { address, shared, _stop_on_drop: stop })
    }

    /// The value for `ANTHROPIC_BASE_URL`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Changes the options for the requests that follow.
    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.shared.state().options);
    }

    /// Queues replies. Each accepted request takes one, and a refused request takes none.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.state().queue.extend(replies);
    }

    /// Answers the requests that find the queue empty.
    pub fn respond_with(&self, responder: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.shared.state().responder = Some(Arc::new(responder));
    }

    /// Every request so far in order of arrival, refused ones included.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.requests.borrow().clone()
    }

    /// The latest request. Panics if there is none.
    pub fn last_request(&self) -> Arc<Request> {
        let last = self.shared.requests.borrow().last().cloned();
        last.unwrap_or_else(|| panic!("the model has got no request"))
    }

    /// Waits until at least `count` requests have arrived, and returns them all.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<Arc<Request>> {
        let mut requests = self.shared.requests.subscribe();
        let enough = async { requests.wait_for(|requests| requests.len() >= count).await.is_ok() };
        let in_time = tokio::time::timeout(PATIENCE, enough).await.is_ok();
        let requests = self.requests();
        assert!(in_time, "the model got {} of {count} requests", requests.len());
        requests
    }

    /// Lets time pass for the prompt cache, whose clock otherwise stands still.
    pub fn advance_clock(&self, time: Duration) {
        self.shared.state().cache.advance(time);
    }

    /// The sum of the usage reported so far.
    pub fn total_usage(&self) -> Usage {
        self.shared.state().totals
    }

    /// The refusals since the last call. A test that expects some takes them here.
    pub fn take_refusals(&self) -> Vec<Refusal> {
        std::mem::take(&mut self.shared.state().refusals)
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        let refusals = self.take_refusals();
        for refusal in &refusals {
            eprintln!("the scripted model refused a request: {refusal}");
        }
        assert!(refusals.is_empty() || std::thread::panicking(), "unexpected: {refusals:#?}");
    }
}

impl State {
    /// Counts an answered request. One that fails costs nothing and leaves the cache alone.
    fn charge(&mut self, request: &Request, reply: &Reply) -> Usage {
        if reply.failure.is_some() {
            return Usage::default();
        }
        let cached = self.options.cache.then(|| self.cache.serve(request));
        let usage = reply.usage.unwrap_or_else(|| {
            let uncached = || Usage { input: request.estimated_tokens(), ..Usage::default() };
            Usage { output: reply.estimated_tokens(), ..cached.unwrap_or_else(uncached) }
        });
        self.totals += usage;
        usage
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn choose_reply(&self, request: &Request) -> Result<Reply, Refusal> {
        let mut state = self.state();
        if state.options.validate {
            validate::request(request, &state.options, &state.paused)?;
        }
        let (queued, responder) = (state.queue.pop_front(), state.responder.clone());
        // The test's closure may call back into the server.
        drop(state);
        let reply = match (queued, responder) {
            (Some(reply), _) => reply,
            (None, Some(responder)) => catch_unwind(AssertUnwindSafe(|| responder(request)))
                .map_err(|_| Refusal::invalid("the test's responder panicked"))?,
            (None, None) => return Err(Refusal::invalid("the script has no reply left")),
        };
        if reply.final_stop_reason() == "pause_turn" {
            self.state().paused.extend(request.prefix_hashes().last());
        }
        Ok(reply)
    }
}

async fn serve(shared: Arc<Shared>, socket: TcpStream) -> io::Result<()> {
    let mut connection = http::Connection::new(socket)?;
    while let Some(request) = connection.read_request().await? {
        let page = shared.state().options.pages.get(&request.path).map(ToString::to_string);
        if page.is_some() || request.path == "/v1/models" {
            connection.write_head(if page.is_some() { 200 } else { 404 }, &[]).await?;
            connection.write_chunk(page.unwrap_or_default().as_bytes()).await?;
            connection.end_body().await?;
            continue;
        }
        let request = Arc::new(request);
        let reply = shared.choose_reply(&request).unwrap_or_else(|refusal| {
            let reply = Reply::error(refusal.status, &refusal.message);
            shared.state().refusals.push(refusal);
            reply
        });
        let (usage, number) = {
            let mut state = shared.state();
            if state.options.record {
                shared.requests.send_modify(|requests| requests.push(Arc::clone(&request)));
            }
            state.received += 1;
            (state.charge(&request, &reply), state.received)
        };
        stream::send(&mut connection, &request, &reply, usage, number).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
