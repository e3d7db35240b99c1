//! Signatures of thinking blocks. Each holds all that is needed to check it, so none is stored.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::Request;

#[derive(Debug)]
pub(crate) struct Signature {
    /// How many parts the request had that this thinking answered.
    pub(crate) prefix_parts: usize,
    /// How many thinking blocks came before it in its reply.
    pub(crate) position: usize,
    prefix_hash: String,
    text_hash: String,
}

impl Signature {
    pub(crate) fn sign(request: &Request, position: usize, text: &str) -> String {
        let hashes = request.prefix_hashes();
        let parts = hashes.len() - 1;
        let (prefix, text) = (short(&hashes[parts]), short(&blake3::hash(text.as_bytes())));
        BASE64_STANDARD.encode(format!("{parts} {position} {prefix} {text}"))
    }

    pub(crate) fn parse(signature: &str) -> Option<Self> {
        let decoded = String::from_utf8(BASE64_STANDARD.decode(signature).ok()?).ok()?;
        let [parts, position, prefix, text] = decoded.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            prefix_parts: parts.parse().ok()?,
            position: position.parse().ok()?,
            prefix_hash: prefix.to_owned(),
            text_hash: text.to_owned(),
        })
    }

    pub(crate) fn covers_text(&self, text: &str) -> bool {
        self.text_hash == short(&blake3::hash(text.as_bytes()))
    }

    pub(crate) fn covers_start_of(&self, request: &Request) -> bool {
        let hash = request.prefix_hashes().get(self.prefix_parts);
        hash.is_some_and(|hash| self.prefix_hash == short(hash))
    }
}

fn short(hash: &blake3::Hash) -> String {
    hash.to_hex()[..16].to_owned()
}
