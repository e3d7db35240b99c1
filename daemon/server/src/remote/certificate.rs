//! The listener's certificate: the user's own, or one that is generated once and then kept.

use std::path::Path;
use std::sync::Arc;

use clauded_proto::{CertificateFiles, Home};
use clauded_settings::{read_text, write_private};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use sha2::{Digest, Sha256};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{RemoteError, names};

pub(super) struct Certificate {
    pub(super) config: Arc<ServerConfig>,
    pub(super) leaf: CertificateDer<'static>,
    /// The SHA-256 of the leaf, in hex.
    pub(super) fingerprint: String,
    /// The PEM of one that was just generated, with its key.
    unsaved: Option<String>,
}

impl Certificate {
    pub(super) fn load(own: Option<&CertificateFiles>, home: &Home) -> Result<Self, RemoteError> {
        if let Some(CertificateFiles { chain, key }) = own {
            let text = |path: &Path| match path.is_absolute() {
                true => read_text(path)?.ok_or_else(|| unusable(path, "there is no such file")),
                false => Err(unusable(path, "the path must be absolute")),
            };
            return Self::parse((chain, &text(chain)?), (key, &text(key)?));
        }
        let path = home.certificate();
        match read_text(&path)? {
            Some(pem) => Self::parse((&path, &pem), (&path, &pem)),
            None => Self::generate(home),
        }
    }

    /// It replaces the one in the home only with [`Certificate::keep`].
    pub(super) fn generate(home: &Home) -> Result<Self, RemoteError> {
        let (key, machine) = (KeyPair::generate()?, names::machine());
        let mut params = CertificateParams::new([format!("{machine}.local"), machine.clone()])?;
        params.distinguished_name.push(DnType::CommonName, format!("clauded on {machine}"));
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let (pem, path) =
            (params.self_signed(&key)?.pem() + &key.serialize_pem(), home.certificate());
        let parsed = Self::parse((&path, &pem), (&path, &pem))?;
        Ok(Self { unsaved: Some(pem), ..parsed })
    }

    pub(super) fn keep(&self, home: &Home) -> Result<(), RemoteError> {
        Ok(self.unsaved.iter().try_for_each(|pem| write_private(&home.certificate(), pem))?)
    }

    /// Takes each file's path and text. No error quotes the text, which may be a key.
    fn parse(
        (chain_path, chain): (&Path, &str),
        (key_path, key): (&Path, &str),
    ) -> Result<Self, RemoteError> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let chain = chain.unwrap_or_default();
        let leaf = chain.first().cloned();
        let leaf = leaf.ok_or_else(|| unusable(chain_path, "it holds no certificate in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| unusable(key_path, "it holds no unencrypted private key in PEM"))?;
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| {
                unusable(key_path, &format!("it does not go with the certificate ({error})"))
            })?;
        let fingerprint = hex::encode(Sha256::digest(&leaf));
        Ok(Self { config: Arc::new(config), leaf, fingerprint, unsaved: None })
    }
}

fn unusable(path: &Path, cause: &str) -> RemoteError {
    RemoteError::Certificate { path: path.to_owned(), cause: cause.to_owned() }
}
