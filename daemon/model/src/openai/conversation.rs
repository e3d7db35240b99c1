//! Reads a request's prefix and history for translation. Strings stay as they were escaped, so
//! that a long conversation is scanned and copied, and never decoded.

use std::borrow::Cow;

use clauded_proto::{ContentBlock, Media, plain_text};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::UNSIGNED_THINKING;
use crate::cloud::sha256_hex;
use crate::history::{Block, Message, Role, UserBlock};
use crate::{Quirk, Request};

/// Chat Completions refuses a longer one.
const ID_CHARS: usize = 40;
const SHORT_ID_CHARS: usize = 9;
const MEDIA_FOLLOWS: &str = "Its images or documents are in the next message.";

/// What stands between the quotes of a JSON string.
pub(super) type Escaped<'a> = Cow<'a, str>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Head<'a> {
    #[serde(borrow)]
    pub(super) tools: Vec<Tool<'a>>,
    #[serde(borrow)]
    system: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Tool<'a> {
    #[serde(borrow)]
    name: &'a RawValue,
    #[serde(borrow)]
    description: &'a RawValue,
    #[serde(borrow)]
    input_schema: &'a RawValue,
}

/// One message, sorted by what the other APIs need to tell apart.
#[derive(Default)]
pub(super) struct Turn<'a> {
    pub(super) is_users: bool,
    /// In their order. A user's never has reasoning or calls.
    pub(super) pieces: Vec<Piece<'a>>,
    /// Each with its call's id.
    pub(super) results: Vec<(Cow<'a, str>, Escaped<'a>)>,
}

pub(super) enum Piece<'a> {
    Text(Escaped<'a>),
    Media { is_image: bool, data_url: String },
    Call { id: Cow<'a, str>, name: &'a str, arguments: String },
    Reasoning(Reasoning<'a>),
}

#[derive(Deserialize)]
pub(super) struct Reasoning<'a> {
    pub(super) origin: &'a str,
    #[serde(borrow)]
    pub(super) thinking: &'a RawValue,
    /// What the provider wants back beside the text, or in its place.
    #[serde(borrow)]
    pub(super) kept: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(alias = "tool_use_id")]
    id: &'a str,
    name: &'a str,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    is_error: bool,
}

impl<'a> Head<'a> {
    pub(super) fn of(request: &'a Request) -> Self {
        serde_json::from_slice(request.prefix.bytes()).unwrap_or_default()
    }

    pub(super) fn system(&self) -> Option<Escaped<'a>> {
        self.system.map(text_in)
    }
}

impl Tool<'_> {
    /// The members that define a function in both APIs.
    pub(super) fn members(&self) -> String {
        let Self { name, description, input_schema } = self;
        format!(r#""name":{name},"description":{description},"parameters":{input_schema}"#)
    }
}

impl<'a> Turn<'a> {
    pub(super) fn all(request: &'a Request) -> impl Iterator<Item = Self> {
        request.history.messages.iter().map(move |message| Self::of(request, message))
    }

    /// All its text as one, since not every server takes a list of parts.
    pub(super) fn text(&self) -> Option<Escaped<'_>> {
        let texts = self.pieces.iter().filter_map(|piece| match piece {
            Piece::Text(text) => Some(Cow::Borrowed(&**text)),
            _ => None,
        });
        texts.reduce(|all, text| (all.into_owned() + r"\n\n" + &text).into())
    }

    pub(super) fn has_media(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Media { .. }))
    }

    fn of(request: &'a Request, message: &'a Message) -> Self {
        let mut turn = Self { is_users: message.role == Role::User, ..Self::default() };
        for block in &message.blocks {
            match block {
                Block::Json(json) => {
                    turn.add(request, serde_json::from_str(json).unwrap_or_default())
                }
                Block::Thinking(json) if json.starts_with(UNSIGNED_THINKING) => {
                    turn.pieces.extend(serde_json::from_str(json).ok().map(Piece::Reasoning));
                }
                Block::Thinking(_) => {}
                Block::WithMedia(block) => turn.add_media(request, block),
            }
        }
        turn
    }

    fn add(&mut self, request: &Request, block: Stored<'a>) {
        match block.kind {
            "text" => self.pieces.extend(block.text.map(text_in).map(Piece::Text)),
            "tool_use" => self.pieces.push(Piece::Call {
                id: acceptable_id(request, block.id),
                name: block.name,
                arguments: escaped(block.input.map_or("{}", RawValue::get)),
            }),
            "tool_result" => {
                let text = block.content.map(text_in).unwrap_or_default();
                self.add_result(acceptable_id(request, block.id), block.is_error, text);
            }
            _ => {}
        }
    }

    /// A tool's result can hold only text, so its media follows as the user's.
    fn add_media(&mut self, request: &Request, block: &'a UserBlock) {
        if let UserBlock::Result { call_id, is_error, content } = block {
            let text = format!("{}\n{MEDIA_FOLLOWS}", plain_text(content));
            let id = acceptable_id(request, call_id.as_str());
            self.add_result(id, *is_error, escaped(text.trim_start()).into());
        }
        for content in block.content() {
            let url =
                |it: &Media| format!("data:{};base64,{}", it.media_type, request.base64_of(it));
            self.pieces.extend(content.media().map(|media| Piece::Media {
                is_image: matches!(content, ContentBlock::Image(_)),
                data_url: Value::from(url(media)).to_string(),
            }));
        }
    }

    fn add_result(&mut self, id: Cow<'a, str>, is_error: bool, text: Escaped<'a>) {
        self.results.push((id, if is_error { format!("Error: {text}").into() } else { text }));
    }
}

/// A JSON object that is open for one more member, a list.
pub(super) struct Writer {
    json: String,
}

impl Writer {
    /// `settings` must not be empty.
    pub(super) fn new(settings: &Value, request: &Request) -> Self {
        let mut json = settings.to_string();
        json.pop();
        json.reserve(request.prefix.bytes().len() + request.history.tokens() as usize * 4);
        Self { json }
    }

    pub(super) fn write(&mut self, pieces: &[&str]) {
        self.json.extend(pieces.iter().copied());
    }

    /// Begins the next item of the list that is open.
    pub(super) fn item(&mut self, pieces: &[&str]) {
        if !self.json.ends_with('[') {
            self.json.push(',');
        }
        self.write(pieces);
    }

    pub(super) fn finish(self) -> Vec<u8> {
        (self.json + "]}").into_bytes()
    }
}

/// A string, or the text blocks of a list.
pub(super) fn text_in(raw: &RawValue) -> Escaped<'_> {
    if let Some(text) = raw.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        return text.into();
    }
    let blocks: Vec<Stored<'_>> = serde_json::from_str(raw.get()).unwrap_or_default();
    let texts: Vec<_> = blocks.iter().filter_map(|block| block.text).map(text_in).collect();
    texts.join(r"\n").into()
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The same id always gives the same, so a call and its result still pair. What is stored stays.
fn acceptable_id<'a>(request: &Request, id: &'a str) -> Cow<'a, str> {
    let is_short = id.len() == SHORT_ID_CHARS && id.bytes().all(|it| it.is_ascii_alphanumeric());
    let length = match request.traits.quirks.has(Quirk::ShortIds) {
        true if !is_short => SHORT_ID_CHARS,
        false if id.len() > ID_CHARS => ID_CHARS,
        _ => return id.into(),
    };
    sha256_hex([id])[..length].to_owned().into()
}
