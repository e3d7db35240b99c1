//! Why a request failed, and whether sending it again can help.

use std::error::Error;
use std::time::Duration;

use clauded_proto::one_line;
use reqwest::header::HeaderMap;
use serde_json::Value;

/// In the words of Ollama, llama.cpp, vLLM and OpenRouter.
const NO_TOOLS: &[&str] = &[
    "does not support tools",
    "requires --jinja",
    "--enable-auto-tool-choice",
    "support tool use",
];
const NO_MODEL: &[&str] =
    &["http 404", "model identifier", "on-demand throughput", "not a valid model", "invalid model"];
const UNPAID: &[&str] = &["http 402", "billing", "credit balance", "quota"];
const TOO_LONG: &[&str] = &[
    "prompt is too long",
    "input is too long",
    "context size",
    "context length",
    "context limit",
    "context window",
    "maximum model length",
];
const BAD_THINKING: &[&str] = &[
    "different conversation",
    "signature",
    "thinking block",
    "`thinking`",
    "encrypted content",
    "type 'reasoning'",
];
const MESSAGE_CHARS: usize = 500;
/// No header makes a turn wait longer than this between attempts.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: ErrorKind,
    pub message: String,
    /// How long the provider asked us to wait.
    pub(crate) retry_after: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// No connection could be made.
    Unreachable,
    RateLimited,
    Overloaded,
    /// Another fault that may pass: a 5xx, or a reply that broke off or went silent.
    Passing,
    KeyRefused,
    PromptTooLong,
    /// Too many bytes, images or pages.
    TooMuchMedia,
    BadMedia,
    ThinkingRejected,
    /// The same request would be refused again.
    Refused,
}

impl ErrorKind {
    pub fn may_pass(self) -> bool {
        matches!(self, Self::Unreachable | Self::RateLimited | Self::Overloaded | Self::Passing)
    }
}

impl ModelError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    /// For a side call that the caller will not let start.
    pub fn refused(message: String) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// The prompt's tokens and the window, if the message names both.
    pub fn overflow(&self) -> Option<(u64, u64)> {
        let numbers = |text: &str| -> Vec<u64> {
            // The digits in a model's name or a request's id are no count.
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
            words.filter_map(|word| word.parse().ok()).filter(|it| *it >= 1000).collect()
        };
        // This wording goes on to take the sum apart.
        if let Some((_, rest)) = self.message.split_once("maximum context length is") {
            let all = numbers(rest);
            let prompt = rest.split_once(" in the messages").and_then(|(it, _)| numbers(it).pop());
            return Some((prompt.or(all.iter().max().copied())?, *all.first()?));
        }
        match numbers(&self.message)[..] {
            [one, other] => Some((one.max(other), one.min(other))),
            _ => None,
        }
    }

    /// Whether the model, or its server as it was started, can't call tools.
    pub fn is_about_tool_support(&self) -> bool {
        self.kind == ErrorKind::Refused && says(&self.message, NO_TOOLS)
    }

    /// Whether any other request with this key would be refused too.
    pub fn is_about_the_account(&self) -> bool {
        self.kind == ErrorKind::KeyRefused
            || (self.kind == ErrorKind::Refused && says(&self.message, UNPAID))
    }

    pub fn is_about_models_name(&self) -> bool {
        self.kind == ErrorKind::Refused && says(&self.message, NO_MODEL)
    }

    pub(crate) fn malformed(error: serde_json::Error) -> Self {
        Self::passing(format!("the stream is malformed: {error}"))
    }

    pub(crate) fn passing(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Passing, message)
    }

    pub(crate) fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Vertex puts a stream's error in a list, and Bedrock has no `error` around it.
        let json = json.get(0).unwrap_or(&json);
        let places =
            [&json["error"]["message"], &json["error"], &json["message"], &json["Message"]];
        let said = places.into_iter().find_map(Value::as_str).unwrap_or(body);
        let by_code = status_of(&json["error"]).filter(|_| status == 429);
        // Bedrock's word for an overload, as in its streams.
        let is_overloaded = header(headers, "x-amzn-errortype")
            .is_some_and(|name| name.starts_with("ServiceUnavailableException"));
        let kind = classify(by_code.unwrap_or(if is_overloaded { 529 } else { status }), said);
        let kind = match (kind, header(headers, "x-should-retry")) {
            (kind, Some("false")) if kind.may_pass() => ErrorKind::Refused,
            (ErrorKind::Refused, Some("true")) => ErrorKind::Passing,
            (kind, _) => kind,
        };
        let message = format!("HTTP {status}: {}", one_line(said, MESSAGE_CHARS));
        Self { kind, message, retry_after: retry_after(headers) }
    }

    /// From an `error` event after HTTP 200.
    pub(crate) fn from_event(error: &Value) -> Self {
        let status = match error["type"].as_str().unwrap_or_default() {
            "invalid_request_error" => 400,
            "authentication_error" => 401,
            "billing_error" => 402,
            "permission_error" => 403,
            "not_found_error" => 404,
            "request_too_large" => 413,
            "rate_limit_error" => 429,
            "overloaded_error" => 529,
            _ => status_of(error)
                .or(error["code"].as_u64().and_then(|it| it.try_into().ok()))
                .unwrap_or(500),
        };
        let said =
            error["message"].as_str().or(error.as_str()).unwrap_or("the stream reported an error");
        Self::new(classify(status, said), one_line(said, MESSAGE_CHARS))
    }

    pub(crate) fn from_transport(error: &reqwest::Error) -> Self {
        let cause = root_cause(error);
        if cause.contains("CertificateRequired") || cause.contains("UnknownCA") {
            let names = "CLAUDE_CODE_CLIENT_CERT and CLAUDE_CODE_CLIENT_KEY";
            Self::refused(format!(
                "the server wants a client certificate that it knows, in {names}"
            ))
        } else if !error.is_connect() {
            Self::passing(format!("the connection broke: {cause}"))
        } else if cause.contains("certificate") {
            let advice = "NODE_EXTRA_CA_CERTS can name its authority's file";
            Self::refused(format!("the server is not trusted: {cause} ({advice})"))
        } else {
            Self::new(ErrorKind::Unreachable, format!("could not connect: {cause}"))
        }
    }
}

pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The time from now until a moment that a header names, at most [`LONGEST_WAIT`].
pub(crate) fn wait_until(moment: jiff::Timestamp) -> Duration {
    let wait = moment.duration_since(jiff::Timestamp::now());
    Duration::try_from(wait).unwrap_or_default().min(LONGEST_WAIT)
}

/// OpenAI's APIs name an error by a word. Used-up credit comes as a 429, but no wait mends it.
fn status_of(error: &Value) -> Option<u16> {
    match error["code"].as_str()? {
        "context_length_exceeded" | "invalid_prompt" => Some(400),
        "insufficient_quota" => Some(402),
        "rate_limit_exceeded" => Some(429),
        _ => None,
    }
}

fn says(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_ascii_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

/// The API gives these refusals no code, so only their words tell them apart.
fn classify(status: u16, message: &str) -> ErrorKind {
    let message = message.to_ascii_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    // A wrong guess here costs the conversation its images, so only whole words count.
    let mut words = message.split(|c: char| !c.is_ascii_alphabetic());
    let about_media = words.any(|word| matches!(word, "image" | "images" | "pdf" | "pdfs"))
        || says(&[".document.", "media_type", "image_url", "multimodal", "content[].type"]);
    match status {
        _ if says(NO_TOOLS) => ErrorKind::Refused,
        401 | 403 => ErrorKind::KeyRefused,
        413 => ErrorKind::TooMuchMedia,
        429 => ErrorKind::RateLimited,
        529 => ErrorKind::Overloaded,
        400 if says(TOO_LONG) => ErrorKind::PromptTooLong,
        400 if says(BAD_THINKING) => ErrorKind::ThinkingRejected,
        400 if about_media && says(&["many", "maximum of", "at most"]) => ErrorKind::TooMuchMedia,
        400 | 404 if about_media && says(&["support"]) => ErrorKind::BadMedia,
        400 if about_media => ErrorKind::BadMedia,
        // This is how llama.cpp answers when its model has no vision.
        500 if about_media && says(&["not supported"]) => ErrorKind::BadMedia,
        408 | 409 | 500.. => ErrorKind::Passing,
        _ => ErrorKind::Refused,
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name, per_second: f64| {
        let seconds = header(headers, name)?.trim().parse::<f64>().ok()? / per_second;
        Some(Duration::try_from_secs_f64(seconds).ok()?.min(LONGEST_WAIT))
    };
    let date = || jiff::fmt::rfc2822::parse(header(headers, "retry-after")?).ok();
    number("retry-after-ms", 1000.0)
        .or_else(|| number("retry-after", 1.0))
        .or_else(|| Some(wait_until(date()?.timestamp())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn each_refusal_has_its_kind() {
        use ErrorKind::*;
        for (status, message, should_retry, expected) in [
            (400, "prompt is too long: 1000001 tokens > 1000000 maximum", "", PromptTooLong),
            (400, "Input is too long for requested model.", "", PromptTooLong),
            (500, "tools param requires --jinja flag", "", Refused),
            (404, "No endpoints found that support image input", "", BadMedia),
            (400, "Invalid `signature` in `thinking` block", "", ThinkingRejected),
            (400, "dimensions exceed max allowed size for many-image requests", "", TooMuchMedia),
            (400, "Could not process image", "", BadMedia),
            (400, "Budget exceeded. See the documentation immediately.", "", Refused),
            (400, "max_tokens: too large", "", Refused),
            (400, "odd", "true", Passing),
            (401, "invalid x-api-key", "true", KeyRefused),
            (402, "credit balance is too low", "", Refused),
            (503, "<html>", "", Passing),
            (529, "Overloaded", "false", Refused),
        ] {
            let body = serde_json::json!({ "error": { "message": message } }).to_string();
            let headers = headers(&[("x-should-retry", should_retry)]);
            assert_eq!(
                ModelError::from_response(status, &headers, &body).kind,
                expected,
                "{message}"
            );
        }
    }

    #[test]
    fn bedrock_names_an_overload_in_a_header() {
        let headers = headers(&[("x-amzn-errortype", "ServiceUnavailableException:more")]);
        assert_eq!(ModelError::from_response(503, &headers, "{}").kind, ErrorKind::Overloaded);
    }

    #[test]
    fn an_overflow_gives_its_tokens_and_window() {
        for message in [
            "request (20000 tokens) exceeds the available context size (16384 tokens)",
            "prompt is too long: 20000 tokens > 16384 maximum. model=qwen3-instruct-2507",
            "This model's maximum context length is 16384 tokens. However, you requested 25000 \
             tokens (20000 in the messages, 5000 in the completion).",
        ] {
            assert_eq!(ModelError::refused(message.into()).overflow(), Some((20_000, 16_384)));
        }
    }

    #[test]
    fn each_form_of_retry_after_is_read() {
        let wait = |pairs: &[_]| retry_after(&headers(pairs)).map(|wait| wait.as_millis());
        assert_eq!(wait(&[("retry-after", "2"), ("retry-after-ms", "250")]), Some(250));
        assert_eq!(wait(&[("retry-after", "1.5")]), Some(1500));
        assert_eq!(wait(&[("retry-after", "Sat, 01 Jan 2000 00:00:00 GMT")]), Some(0));
        assert_eq!(wait(&[("retry-after", "Thu, 01 Jan 2099 00:00:00 GMT")]), Some(3_600_000));
        assert_eq!(wait(&[("retry-after", "-1")]), None);
    }
}
