//! Gives the credential chains the cryptography that TLS already brings.

use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RSA_PSS_SHA256, RsaEncoding, RsaKeyPair};
use aws_lc_rs::{digest, hmac, rand};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Error, Result};

#[derive(Debug)]
pub(super) struct Crypto;

pub(crate) fn sha256_hex(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut context = digest::Context::new(&digest::SHA256);
    pieces.into_iter().for_each(|piece| context.update(piece.as_ref()));
    hex::encode(context.finish())
}

impl CryptoProvider for Crypto {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        rsa_signature(&RSA_PKCS1_SHA256, pem, message)
    }

    fn rsa_pss_sha256_sign(&self, pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        rsa_signature(&RSA_PSS_SHA256, pem, message)
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        rand::fill(bytes).map_err(|_| Error::unexpected("the system gave no random bytes"))
    }
}

fn sized<const N: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}

fn rsa_signature(padding: &'static dyn RsaEncoding, pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
    let unusable = || Error::credential_invalid("the private key is no RSA key in PEM");
    let pem = String::from_utf8_lossy(pem);
    let lines = pem.lines().map(str::trim).skip_while(|line| !line.ends_with("PRIVATE KEY-----"));
    let encoded: String = lines.skip(1).take_while(|line| !line.starts_with("-----")).collect();
    let der = BASE64_STANDARD.decode(encoded).map_err(|_| unusable())?;
    let key = RsaKeyPair::from_pkcs8(&der).or_else(|_| RsaKeyPair::from_der(&der));
    let key = key.map_err(|_| unusable())?;
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(padding, &rand::SystemRandom::new(), message, &mut signature)
        .map_err(|_| unusable())?;
    Ok(signature)
}
