//! The lines of stream-json. Each direction has a thread, so that a peer which is slow to read or
//! write holds up neither signals nor the connection's pings.

use std::collections::VecDeque;
use std::io::{BufRead, Read};

use clauded_proto::{limits, one_line};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::prompts::UserMessage;
use crate::error::{Error, Result};
use crate::output;

/// The Python SDK gives up on a longer one.
pub(super) const LINE_BYTES: usize = 1 << 20;
const QUEUED_LINES: usize = 16;
const TOO_LONG: &str = "it is over the 1 MiB that the program can be sent";
const CUT: &str = "… [cut to fit a line; `claudectl log` has it all]";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Incoming {
    User(UserMessage),
    ControlRequest {
        request_id: String,
        request: Value,
    },
    ControlResponse {
        response: Response,
    },
    /// Such as `keep_alive`. A request of the host's is too short-lived to be worth cancelling.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct Response {
    pub request_id: String,
    subtype: String,
    #[serde(default)]
    response: Value,
    #[serde(default)]
    error: String,
}

pub(super) struct Wire {
    /// `None` once it has ended, or if it carries no messages.
    input: Option<mpsc::Receiver<Result<Incoming>>>,
    /// `None` for the other formats, which then print no message.
    output: Option<(mpsc::Sender<String>, JoinHandle<Result<()>>)>,
    unsent: VecDeque<Value>,
    /// Cancelled by a signal. The turn must then be interrupted, whatever the reader does.
    pub stop: CancellationToken,
}

impl Wire {
    pub(super) fn new(streams: bool) -> Self {
        let output = streams.then(|| {
            let (sender, mut lines) = mpsc::channel::<String>(QUEUED_LINES);
            let write = move || {
                std::iter::from_fn(|| lines.blocking_recv())
                    .try_for_each(|line| output::verbatim(&line))
            };
            (sender, tokio::task::spawn_blocking(write))
        });
        Self { input: None, output, unsent: VecDeque::new(), stop: CancellationToken::new() }
    }

    pub(super) fn listen(&mut self) {
        let (sender, input) = mpsc::channel(QUEUED_LINES);
        self.input = Some(input);
        std::thread::spawn(move || {
            let mut stdin = std::io::stdin().lock();
            let mut lines = (1..).map_while(|number| read_line(&mut stdin, number).transpose());
            let _ = lines.try_for_each(|line| sender.blocking_send(line).map_err(drop));
        });
    }

    pub(super) fn is_listening(&self) -> bool {
        self.input.is_some()
    }

    pub(super) fn stop_listening(&mut self) {
        self.input = None;
    }

    /// `None` at the end of the input. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Result<Incoming>> {
        loop {
            match self.input.as_mut()?.recv().await {
                Some(Ok(Incoming::Other)) => {}
                next => return next,
            }
        }
    }

    pub(super) fn push(&mut self, message: Value) {
        self.unsent.extend(self.output.is_some().then_some(message));
    }

    /// A result is never cut, as the host would take a part of a file or an image for the whole.
    pub(super) fn respond(&mut self, request_id: &str, outcome: Result<Value>) {
        let response = match outcome {
            Ok(response) => {
                json!({ "subtype": "success", "request_id": request_id, "response": response })
            }
            Err(error) => {
                json!({ "subtype": "error", "request_id": request_id, "error": error.to_string() })
            }
        };
        let message = json!({ "type": "control_response", "response": response });
        if message["response"]["subtype"] == "success" && !fits(&message) {
            return self.respond(request_id, Err(Error::BadMessage(TOO_LONG.into())));
        }
        self.push(message);
    }

    /// The error says why the host can't be asked. A request is never cut, as its answer would
    /// then be about something else.
    pub(super) fn request(
        &mut self,
        request_id: &str,
        request: Value,
    ) -> std::result::Result<(), &'static str> {
        let message =
            json!({ "type": "control_request", "request_id": request_id, "request": request });
        if !self.is_listening() {
            return Err("the program that was to answer has closed its end");
        }
        if !fits(&message) {
            return Err(TOO_LONG);
        }
        self.push(message);
        Ok(())
    }

    /// Waits while the reader is behind, unless the run is stopped. What is left is then kept.
    pub(super) async fn flush(&mut self) -> Result<()> {
        let Some((sender, writer)) = &mut self.output else { return Ok(()) };
        while !self.unsent.is_empty() {
            let room = tokio::select! {
                biased;
                room = sender.reserve() => room,
                () = self.stop.cancelled() => return Ok(()),
            };
            match room.ok().zip(self.unsent.pop_front()) {
                Some((room, message)) => room.send(line_of(message)?),
                None => break,
            }
        }
        if !sender.is_closed() || self.stop.is_cancelled() {
            return Ok(());
        }
        let failure = writer.await.unwrap_or(Ok(())).and(Err(Error::OutputClosed));
        self.output = None;
        failure
    }

    pub(super) async fn close(mut self) -> Result<()> {
        self.stop = CancellationToken::new();
        self.flush().await?;
        let Some((sender, writer)) = self.output else { return Ok(()) };
        drop(sender);
        writer.await.unwrap_or(Ok(()))
    }
}

impl Response {
    pub(super) fn outcome(self) -> std::result::Result<Value, String> {
        if self.subtype == "success" { Ok(self.response) } else { Err(self.error) }
    }
}

/// The fields of a control message.
pub(super) fn read<T: DeserializeOwned>(fields: &Value) -> Result<T> {
    T::deserialize(fields).map_err(|error| Error::BadMessage(one_line(&error.to_string(), 300)))
}

fn read_line(input: &mut impl BufRead, number: u64) -> Result<Option<Incoming>> {
    let bad = |cause: &str| {
        Error::BadMessage(format!("line {number} of the input {}", one_line(cause, 300)))
    };
    let (mut line, limit) = (Vec::new(), limits::MESSAGE_BYTES);
    let mut bounded = input.by_ref().take(limit as u64);
    match bounded.read_until(b'\n', &mut line).map_err(Error::io("read standard input"))? {
        0 => return Ok(None),
        length if length == limit => return Err(bad(&format!("is over {} MiB", limit >> 20))),
        _ => {}
    }
    replace_lone_surrogates(&mut line);
    let line = String::from_utf8_lossy(&line);
    match line.trim_start_matches('\u{feff}').trim() {
        "" => Ok(Some(Incoming::Other)),
        line => serde_json::from_str(line)
            .map(Some)
            .map_err(|error| bad(&format!("is no message: {error}"))),
    }
}

/// JavaScript and Python write half a pair as an escape, as when they cut a text inside an emoji.
/// That is valid JSON, but no text for Rust.
fn replace_lone_surrogates(line: &mut [u8]) {
    fn unit(line: &[u8], at: usize) -> Option<u16> {
        let digits = line.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    }
    let mut at = 0;
    while at < line.len() {
        if line[at] != b'\\' {
            at += 1;
            continue;
        }
        at += match (unit(line, at), unit(line, at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                line[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ => 2,
        };
    }
}

fn fits(message: &Value) -> bool {
    output::json_line(message).is_ok_and(|line| line.len() <= LINE_BYTES)
}

fn line_of(mut message: Value) -> Result<String> {
    let mut longest = LINE_BYTES / 2;
    loop {
        let line = output::json_line(&message)?;
        if line.len() <= LINE_BYTES || longest < 1000 {
            return Ok(line);
        }
        cut_texts(&mut message, longest);
        longest /= 2;
    }
}

fn cut_texts(value: &mut Value, bytes: usize) {
    match value {
        Value::String(text) if text.len() > bytes => {
            text.replace_range(text.floor_char_boundary(bytes).., CUT)
        }
        Value::Array(items) => items.iter_mut().for_each(|item| cut_texts(item, bytes)),
        Value::Object(fields) => fields.values_mut().for_each(|field| cut_texts(field, bytes)),
        _ => {}
    }
}
