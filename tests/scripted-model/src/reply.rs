//! What the server answers, built step by step.

use std::ops::AddAssign;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Gate;

/// One response. Its steps happen in the order in which they were added.
///
/// Nothing is written before the first block or event, so a leading [`hold`](Self::hold),
/// [`stall`](Self::stall) or [`cut`](Self::cut) comes before the HTTP status line. A text block
/// stays open until the next block starts, so one of those after it falls inside the block.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Reply {
    pub(crate) steps: Vec<Step>,
    pub(crate) failure: Option<Failure>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) usage: Option<Usage>,
    pub(crate) piece_bytes: Option<usize>,
    pub(crate) standard_speed: bool,
    stop_reason: Option<String>,
}

/// Token counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

#[derive(Debug, Clone)]
pub(crate) enum Step {
    StartText,
    TextDelta(String),
    EndText,
    Thinking(String),
    RedactedThinking,
    Call {
        id: Option<String>,
        name: String,
        json: String,
    },
    /// The outcome is a list of results, or an error.
    WebSearch {
        query: String,
        outcome: Value,
    },
    Citation(Value),
    Block(Value),
    Event(Value),
    Hold(Gate),
    Delay(Duration),
    /// Since the reply began.
    NotBefore(Duration),
    ErrorEvent {
        status: u16,
        message: String,
    },
    Cut,
    Stall,
}

#[derive(Debug, Clone)]
pub(crate) enum Failure {
    Api { status: u16, message: String },
    Raw { status: u16, body: String },
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.output += other.output;
        self.cache_read += other.cache_read;
        self.cache_write += other.cache_write;
    }
}

impl Reply {
    /// A reply with no blocks yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Short for `Reply::new().text(text)`.
    pub fn says(text: impl Into<String>) -> Self {
        Self::new().text(text)
    }

    /// Short for `Reply::new().call(name, input)`.
    pub fn calls(name: &str, input: Value) -> Self {
        Self::new().call(name, input)
    }

    /// An HTTP error with the API's error body. The error's type follows from the status.
    pub fn error(status: u16, message: &str) -> Self {
        Self { failure: Some(Failure::Api { status, message: message.to_owned() }), ..Self::new() }
    }

    /// A response with any body, as a proxy might send.
    pub fn raw(status: u16, body: &str) -> Self {
        Self { failure: Some(Failure::Raw { status, body: body.to_owned() }), ..Self::new() }
    }

    /// A text block of one delta.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.deltas([text])
    }

    /// A text block of these deltas.
    pub fn deltas(self, deltas: impl IntoIterator<Item = impl Into<String>>) -> Self {
        deltas.into_iter().fold(self.empty_text(), Self::more)
    }

    /// A text block with no delta.
    pub fn empty_text(self) -> Self {
        self.step(Step::StartText)
    }

    /// Another delta for the open text block, such as after a gate.
    pub fn more(self, delta: impl Into<String>) -> Self {
        self.step(Step::TextDelta(delta.into()))
    }

    /// Ends the open text block now.
    pub fn end_text(self) -> Self {
        self.step(Step::EndText)
    }

    /// A thinking block, signed for this conversation. The text may be empty.
    pub fn thinking(self, text: impl Into<String>) -> Self {
        self.step(Step::Thinking(text.into()))
    }

    pub fn redacted_thinking(self) -> Self {
        self.step(Step::RedactedThinking)
    }

    /// A tool call with an id that is unique on this server.
    pub fn call(self, name: &str, input: Value) -> Self {
        self.step(Step::Call { id: None, name: name.to_owned(), json: input.to_string() })
    }

    pub fn call_with_id(self, id: &str, name: &str, input: Value) -> Self {
        let (id, name) = (Some(id.to_owned()), name.to_owned());
        self.step(Step::Call { id, name, json: input.to_string() })
    }

    /// A call whose input ends in the middle, since the reply ran into `max_tokens`.
    pub fn cut_call(self, name: &str, partial_json: &str) -> Self {
        let call = Step::Call { id: None, name: name.to_owned(), json: partial_json.to_owned() };
        self.step(call).stop_reason("max_tokens")
    }

    /// A search by the provider, with the title and URL of each page that it finds.
    pub fn web_search(self, query: &str, pages: &[(&str, &str)]) -> Self {
        let result = |(title, url): &(&str, &str)| {
            json!({
                "type": "web_search_result", "title": title, "url": url,
                "encrypted_content": "c2NyaXB0ZWQ=", "page_age": "April 30, 2026",
            })
        };
        let outcome = pages.iter().map(result).collect();
        self.step(Step::WebSearch { query: query.to_owned(), outcome })
    }

    /// A search that fails, which the API reports in a reply that succeeds. It is not charged for.
    pub fn failed_web_search(self, query: &str, error_code: &str) -> Self {
        let outcome = json!({ "type": "web_search_tool_result_error", "error_code": error_code });
        self.step(Step::WebSearch { query: query.to_owned(), outcome })
    }

    /// A text block that cites a page.
    pub fn cited_text(self, text: &str, (title, url): (&str, &str)) -> Self {
        let citation = json!({
            "type": "web_search_result_location", "url": url, "title": title,
            "encrypted_index": "aW5kZXg=", "cited_text": text,
        });
        self.empty_text().step(Step::Citation(citation)).more(text)
    }

    /// A block of any kind, sent whole in its start event.
    pub fn block(self, block: Value) -> Self {
        self.step(Step::Block(block))
    }

    /// An event of any kind, named after its `type`.
    pub fn event(self, event: Value) -> Self {
        self.step(Step::Event(event))
    }

    /// Waits here until the gate is released. An error waits before it is sent.
    pub fn hold(self, gate: &Gate) -> Self {
        self.step(Step::Hold(gate.clone()))
    }

    /// Paces a reply for a person to watch. Tests use [`hold`](Self::hold).
    pub fn delay(self, duration: Duration) -> Self {
        self.step(Step::Delay(duration))
    }

    /// Waits until the reply is this old. Unlike with delays, lost time does not add up.
    pub fn not_before(self, age: Duration) -> Self {
        self.step(Step::NotBefore(age))
    }

    /// Ends the stream with an `error` event, of the type that goes with `status`.
    pub fn error_event(self, status: u16, message: &str) -> Self {
        self.step(Step::ErrorEvent { status, message: message.to_owned() })
    }

    /// Closes the connection here.
    pub fn cut(self) -> Self {
        self.step(Step::Cut)
    }

    /// Sends nothing more, and leaves the connection open.
    pub fn stall(self) -> Self {
        self.step(Step::Stall)
    }

    /// The default is `tool_use` for a reply with calls, and else `end_turn`.
    pub fn stop_reason(self, reason: &str) -> Self {
        Self { stop_reason: Some(reason.to_owned()), ..self }
    }

    /// The default is an estimate from the sizes of the request and the reply.
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Reports standard speed, even if the request asked for fast mode.
    pub fn at_standard_speed(self) -> Self {
        Self { standard_speed: true, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Writes the stream `bytes` at a time, whatever lines or characters that splits.
    pub fn in_pieces(self, bytes: usize) -> Self {
        Self { piece_bytes: Some(bytes.max(1)), ..self }
    }

    pub(crate) fn final_stop_reason(&self) -> &str {
        let has_calls = self.steps.iter().any(|step| matches!(step, Step::Call { .. }));
        self.stop_reason.as_deref().unwrap_or(if has_calls { "tool_use" } else { "end_turn" })
    }

    /// Those that are charged for.
    pub(crate) fn web_searches(&self) -> usize {
        let found =
            |step: &&Step| matches!(step, Step::WebSearch { outcome, .. } if outcome.is_array());
        self.steps.iter().filter(found).count()
    }

    pub(crate) fn estimated_tokens(&self) -> u64 {
        let bytes = self.steps.iter().map(|step| match step {
            Step::TextDelta(text) | Step::Thinking(text) | Step::Call { json: text, .. } => {
                text.len() as u64
            }
            _ => 0,
        });
        1 + bytes.sum::<u64>() / 4
    }

    fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}
