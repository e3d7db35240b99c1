//! Mends a message that rmcp would drop in silence, which would leave its call waiting.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

const PARSE_ERROR: i32 = -32700;

/// What can be read of a message whose content can't.
#[derive(Deserialize)]
struct Envelope {
    #[serde(rename = "jsonrpc")]
    _version: IgnoredAny,
    id: Option<Value>,
    method: Option<IgnoredAny>,
}

/// An answer that can't be mended becomes an error for its call. `None` for what is no message.
pub(super) fn mended(text: &str) -> Option<Cow<'_, str>> {
    // A server's own printing may have left its line unfinished.
    let text = &text[text.find('{')?..];
    let Envelope { id, method, .. } = serde_json::from_str(text).ok()?;
    let text = with_whole_characters(text);
    let cause = match serde_json::from_str::<Value>(&text) {
        Err(error) => error.to_string(),
        Ok(message) => {
            let error = &message["error"];
            let is_error = error["code"].as_i64().is_some_and(|code| i32::try_from(code).is_ok())
                && error["message"].is_string();
            if method.is_some() || is_error || message.get("result").is_some() {
                return Some(text);
            }
            message.to_string()
        }
    };
    let message = format!("its answer is malformed: {}", super::cut(&cause, 1000));
    let error = json!({ "code": PARSE_ERROR, "message": message });
    let id = id.filter(|_| method.is_none())?;
    Some(json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string().into())
}

/// JavaScript writes half a surrogate pair where a text was cut in the middle of a character.
fn with_whole_characters(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let (mut whole, mut at) = (Cow::Borrowed(json), 0);
    while let Some(ahead) = json.get(at..).and_then(|rest| rest.find('\\')) {
        at += ahead;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => 12,
            (Some(0xD800..0xE000), _) => {
                whole.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_mended_or_becomes_an_error_and_noise_is_neither() {
        let read = |rest: &str| {
            let text = format!(r#"Working… {{"jsonrpc":"2.0","id":7,{rest}}}"#);
            serde_json::from_str::<Value>(&mended(&text).unwrap()).unwrap()
        };
        let halves = r#""result":"\ud83d\ude00 \ud83d \ude00 \\ud83d""#;
        assert_eq!(read(halves)["result"], "😀 \u{fffd} \u{fffd} \\ud83d");
        let deep = format!(r#""result":{}{}"#, "[".repeat(200), "]".repeat(200));
        for broken in [r#""error":"boom""#, r#""error":{"code":"E1"}"#, &deep] {
            let answer = read(broken);
            assert_eq!((&answer["id"], &answer["error"]["code"]), (&json!(7), &json!(PARSE_ERROR)));
        }
        for noise in ["ready", r#"{"id":7,"error":"a line of a log"}"#] {
            assert_eq!(mended(noise), None);
        }
    }
}
