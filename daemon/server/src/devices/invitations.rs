//! Pairing codes. They live only in memory.

use std::collections::VecDeque;

use clauded_proto::{ApiError, DeviceScope, ErrorCode, InviteParams, TimeMs};
use sha2::{Digest, Sha256};

use super::{Refusal, Source, hash};

/// Crockford's base 32, which has no letters that pass for digits.
const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
/// 60 bits.
const CODE_CHARS: usize = 12;
const GROUP_CHARS: usize = 4;
const USUAL_SECONDS: u32 = 600;
const MOST_SECONDS: u32 = 3600;
/// Spent and expired ones count too: they are kept to tell their holder what became of them.
const KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Invitations(VecDeque<Invitation>);

struct Invitation {
    code_hash: String,
    params: InviteParams,
    expires_at: TimeMs,
    is_spent: bool,
}

impl Invitations {
    pub(super) fn add(
        &mut self,
        params: InviteParams,
        now: TimeMs,
    ) -> Result<(String, TimeMs), ApiError> {
        if params.scope == DeviceScope::Owner {
            let message = "a device's scope is watch, approve or control";
            return Err(ErrorCode::InvalidParams.with(message));
        }
        let seconds = params.expires_in_seconds.unwrap_or(USUAL_SECONDS);
        if !(1..=MOST_SECONDS).contains(&seconds) {
            let message = format!("a code may last 1 to {MOST_SECONDS} seconds");
            return Err(ErrorCode::InvalidParams.with(message));
        }
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        let (code, expires_at) = (new_code(), now + TimeMs::from(seconds) * 1000);
        let code_hash = hash_as_typed(&code);
        self.0.push_back(Invitation { code_hash, params, expires_at, is_spent: false });
        Ok((code, expires_at))
    }

    /// What the code was made for, if it can be used now and from there.
    pub(super) fn check(
        &self,
        code: &str,
        from: Source,
        now: TimeMs,
    ) -> Result<InviteParams, Refusal> {
        let code_hash = hash_as_typed(code);
        match self.0.iter().find(|it| it.code_hash == code_hash) {
            None => Err(Refusal::WrongCode),
            Some(it) if it.is_spent => Err(Refusal::UsedCode),
            Some(it) if it.expires_at <= now => Err(Refusal::ExpiredCode),
            Some(it) if it.params.local && matches!(from, Source::Lan(_)) => {
                Err(Refusal::LocalCode)
            }
            Some(it) => Ok(it.params.clone()),
        }
    }

    pub(super) fn spend(&mut self, code: &str) {
        let code_hash = hash_as_typed(code);
        self.0.iter_mut().for_each(|it| it.is_spent |= it.code_hash == code_hash);
    }
}

fn new_code() -> String {
    // A UUID has some fixed bits, which the hash spreads out.
    let random = Sha256::digest(uuid::Uuid::new_v4());
    let letter = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
    let groups = random[..CODE_CHARS].chunks(GROUP_CHARS);
    groups.map(|group| group.iter().map(letter).collect()).collect::<Vec<String>>().join("-")
}

/// Case, grouping and letters that look like digits make no difference.
fn hash_as_typed(code: &str) -> String {
    let letters = code.to_ascii_uppercase().replace(|it: char| it == '-' || it.is_whitespace(), "");
    hash(&letters.replace('O', "0").replace(['I', 'L'], "1"))
}
