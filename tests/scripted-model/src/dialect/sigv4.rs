//! Checks an AWS signature, version 4, by working it out anew.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::{Refusal, Request};

/// The secret of every access key. A session token that begins with `expired` is refused.
pub const AWS_SECRET: &str = "scripted/aws+dummy/secret";

pub(super) fn check(request: &Request, service: &str) -> Result<(), Refusal> {
    let denied = |message: &str| Err(Refusal::new(403, message));
    let header = |name: &str| request.header(name).unwrap_or_default();
    let field = |name: &str| {
        let rest = header("authorization").split_once(name).map_or("", |(_, rest)| rest);
        rest.split(',').next().unwrap_or_default()
    };
    let scope = field("Credential=").split_once('/').map_or("", |(_, scope)| scope);
    let (names, time) = (field("SignedHeaders="), header("x-amz-date"));
    if !scope.ends_with(&format!("/{service}/aws4_request")) || scope.get(..8) != time.get(..8) {
        return denied(&format!("Credential should be scoped to correct service: '{service}'."));
    }
    let is_signed = |name: &str| names.split(';').any(|signed| signed == name);
    let mut own = request.headers.keys().filter(|name| name.starts_with("x-amz-"));
    if !is_signed("host") || !own.all(|name| is_signed(name)) {
        return denied("There were headers present in the request which were not signed");
    }

    // Every service but S3 encodes the path once more.
    let encode = |c: char| match c.is_ascii_alphanumeric() || "-._~/".contains(c) {
        true => c.to_string(),
        false => format!("%{:02X}", c as u8),
    };
    let path: String = request.path.chars().map(encode).collect();
    let headers = names.split(';').map(|name| format!("{name}:{}\n", header(name).trim()));
    let hash = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
    let (headers, body) = (headers.collect::<String>(), hash(&request.raw_body));
    let canonical = format!("POST\n{path}\n\n{headers}\n{names}\n{body}");
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(canonical.as_bytes()));
    let secret = format!("AWS4{AWS_SECRET}").into_bytes();
    let signature = scope.split('/').chain([&*text]).fold(secret, |key, message| {
        let keyed = Hmac::<Sha256>::new_from_slice(&key);
        keyed.map(|it| it.chain_update(message).finalize().into_bytes().to_vec()).unwrap_or(key)
    });
    if hex::encode(signature) != field("Signature=") {
        return denied("The request signature we calculated does not match the one you provided.");
    }
    if header("x-amz-security-token").starts_with("expired") {
        return denied("The security token included in the request is expired");
    }
    Ok(())
}
