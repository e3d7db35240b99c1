//! What a credential chain sees of the machine: a session's variables, proxy and way to run a
//! program, and nothing of the daemon's own.

use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use clauded_proto::{Env, one_line};
use futures_util::future::BoxFuture;
use reqsign_core::{CommandExecute, Context, Error, FileRead, HttpSend, Result, Sleep, StaticEnv};
use reqsign_http_send_reqwest::ReqwestHttpSend;
use serde_json::Value;

use super::crypto::Crypto;
use crate::error::root_cause;
use crate::network::{Clients, Network};
use crate::{BaseUrl, Caller};

const FILE_BYTES: u64 = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);
/// Outside its cloud, a metadata address just never answers.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const TROUBLE_CHARS: usize = 200;
const TROUBLES: usize = 4;

/// Takes a program, its arguments and its whole environment.
pub type RunCommand =
    dyn Fn(String, Vec<String>, Env) -> BoxFuture<'static, io::Result<CommandOutput>> + Send + Sync;

pub struct CommandOutput {
    pub success: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Host {
    clients: Arc<Clients>,
    caller: Caller,
    variables: Env,
    /// A chain passes over a link that fails, so only we can say what went wrong with it.
    troubles: Arc<Mutex<Troubles>>,
}

#[derive(Default)]
pub(super) struct Troubles {
    pub(super) causes: Vec<String>,
    /// A service that issues credentials was out of reach, which may pass.
    pub(super) is_offline: bool,
}

#[derive(Debug)]
struct Disk;

/// For what needs only variables and files. Its futures are ready at once.
pub(super) fn local_context(variables: &Env) -> Context {
    let home_dir = variables.get("HOME").map(PathBuf::from);
    let env = StaticEnv { home_dir, envs: variables.clone().into_iter().collect() };
    Context::new().with_env(env).with_file_read(Disk).with_crypto(Crypto)
}

impl Host {
    pub(super) fn new(clients: Arc<Clients>, caller: Caller, variables: Env) -> Self {
        Self { clients, caller, variables, troubles: Arc::default() }
    }

    pub(super) fn context(&self) -> Context {
        local_context(&self.variables)
            .with_http_send(self.clone())
            .with_command_execute(self.clone())
            .with_sleep(self.clone())
    }

    pub(super) fn troubles(&self) -> Troubles {
        std::mem::take(&mut self.troubles.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn note(&self, cause: &str, is_offline: bool) {
        let mut troubles = self.troubles.lock().unwrap_or_else(PoisonError::into_inner);
        troubles.is_offline |= is_offline;
        if troubles.causes.len() < TROUBLES {
            troubles.causes.push(one_line(cause, TROUBLE_CHARS));
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Host")
    }
}

impl FileRead for Disk {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let bytes = read_file(path.as_ref());
        bytes.map_err(|error| Error::unexpected(format!("{path}: {error}")).with_source(error))
    }
}

/// A small regular file, without the mark that Windows puts first.
pub(crate) fn read_file(path: &std::path::Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would block.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let uri = request.uri();
        let host = uri.authority().map_or("", |it| it.as_str()).to_owned();
        let origin = BaseUrl::parse(&format!("{}://{host}", uri.scheme_str().unwrap_or("")));
        let origin = origin.map_err(|error| Error::config_invalid(error.to_string()))?;
        // Only a machine's own metadata service speaks plain HTTP, and no proxy may stand in for it.
        let network = match origin.is_tls() {
            true => Network::of(&origin, &self.caller.env),
            false => Network::default(),
        };
        let is_metadata = !origin.is_tls() && !origin.is_loopback();
        let client = self.clients.get(network).map_err(|it| Error::config_invalid(it.message))?;
        let (sender, limit) =
            (ReqwestHttpSend::new(client), if is_metadata { METADATA_TIMEOUT } else { TIMEOUT });
        let sent = tokio::time::timeout(limit, sender.http_send(request)).await;
        let sent = sent.unwrap_or_else(|_| Err(Error::unexpected("it did not answer in time")));
        match &sent {
            Err(_) if is_metadata => {}
            Err(error) => self.note(&format!("{host}: {}", root_cause(error)), origin.is_tls()),
            Ok(response) if response.status().is_success() => {}
            Ok(response) => {
                let (status, body) = (response.status(), response.body());
                let body: Value = serde_json::from_slice(body).unwrap_or_default();
                let mut said = ["error_description", "message", "error"].into_iter();
                let said = said.find_map(|field| body[field].as_str()).unwrap_or_default();
                let is_down = origin.is_tls() && status.is_server_error();
                self.note(&format!("{host} answered {} {said}", status.as_u16()), is_down);
            }
        }
        sent
    }
}

impl CommandExecute for Host {
    async fn command_execute(
        &self,
        program: &str,
        args: &[&str],
    ) -> Result<reqsign_core::CommandOutput> {
        let mut env = Env::clone(&self.caller.env);
        env.extend(self.variables.clone());
        let args = args.iter().map(|arg| (*arg).to_owned()).collect();
        match (self.caller.run)(program.to_owned(), args, env).await {
            Ok(CommandOutput { success, stdout, stderr }) => {
                if !success {
                    let said = String::from_utf8_lossy(&stderr);
                    self.note(&format!("`{program}` failed: {said}"), false);
                }
                Ok(reqsign_core::CommandOutput { status: i32::from(!success), stdout, stderr })
            }
            Err(error) => {
                self.note(&error.to_string(), false);
                Err(Error::command_unavailable(error.to_string()))
            }
        }
    }
}

impl Sleep for Host {
    async fn sleep(&self, duration: Duration) -> Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}
