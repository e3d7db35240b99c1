//! The daemon from its start to its stop.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{ErrorKind, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use clauded_engine::{Engine, EngineParts};
use clauded_proto::{DeviceScope, Endpoint, Env, Home, InviteParams};
use clauded_settings::{Config, write_private};
use clauded_store::Store;
use clauded_tools::process::Processes;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::access::Access;
use crate::api::{Api, Exit};
use crate::machines::PairedHosts;
use crate::restart::{self, Inheritance};
use crate::telemetry::Telemetry;
use crate::webhooks::{self, Webhooks};
use crate::{Arguments, DaemonError, home, http, logging};

const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7420);

/// `taken` are the variables that the process was started with, and no longer has.
pub(crate) async fn run(
    arguments: &Arguments,
    taken: Vec<(OsString, OsString)>,
) -> Result<(), DaemonError> {
    if arguments.auto_started {
        // This fails if it leads a session already, which is all that it is for.
        let _ = rustix::process::setsid();
    }
    let (exits, mut exit) = mpsc::channel(1);
    exit_on_signals(&exits)?;
    // Read now, since after an upgrade the kernel names the old, deleted file.
    let program = std::env::current_exe().map_err(DaemonError::system("find its own binary"))?;
    let home = home::prepare()?;
    let (lock, inherited) = match arguments.restarted {
        true => restart::inherit().map(|(lock, inherited)| (lock, Some(inherited)))?,
        false => (home::lock(&home)?, None),
    };
    let config = Config::load(&home.config())?;
    logging::start(&home, config.log_level)?;
    let usual = inherited.as_ref().map_or(DEFAULT_ADDRESS, |inherited| inherited.address);
    let tcp = listen(arguments.listen.or(config.listen), usual).await?;
    let address = tcp.local_addr().map_err(DaemonError::system("find its port"))?;
    let webhook_listener = webhooks::listen(config.schedules.webhook_port).await?;
    let access = Access::load(&home, address)?;
    let unix = listen_on_socket(&home)?;

    let store =
        Store::open(&home.database()).await.map_err(DaemonError::database(&home.database()))?;
    home::offer_config(&home)?;
    let token = home::token(&home)?;
    let open_files = raise_open_files_limit();
    let processes = Arc::new(Processes::new(&store.identity().instance, open_files.current));
    // This name still leads to our own code if the file has been replaced meanwhile.
    let mut reaper = std::process::Command::new("/proc/self/exe");
    reaper.arg0(&program).args(["--reaper", &store.identity().instance]);
    let reaper = processes.start_reaper(reaper).map_err(DaemonError::system("start its reaper"))?;
    let telemetry = Arc::<Telemetry>::default();
    let engine = Engine::start(EngineParts {
        home: home.clone(),
        config,
        store,
        tools: clauded_tools::built_in(),
        processes: Arc::clone(&processes),
        daemon_env: own_environment(&taken),
        lends_own_key: !arguments.auto_started,
        handover: inherited.map(|inherited| inherited.secrets).unwrap_or_default(),
        machines: Some(Box::new(PairedHosts { home: home.clone(), access: access.clone() })),
        observer: telemetry.observer(),
    })
    .await?;
    telemetry.begin(&engine);

    let url = format!("ws://{address}/rpc");
    let api = Api::new(
        Arc::clone(&engine),
        access.clone(),
        Arc::clone(&telemetry),
        home.clone(),
        url.clone(),
        program.clone(),
        exits,
    );
    // Both listeners accept already. The file comes first, so whoever gets an answer finds it.
    let endpoint = serde_json::json!(Endpoint {
        url: url.clone(),
        token: token.clone(),
        pid: std::process::id()
    });
    write_private(&home.endpoint(), &endpoint.to_string())?;
    let webhooks = Webhooks::new(&engine, webhook_listener, address);
    let methods = api.into_methods()?;
    let server = http::Server::start(methods, tcp, unix, token, &access, processes, webhooks).await;
    tracing::info!("clauded {} listens on {url}", env!("CARGO_PKG_VERSION"));
    announce(arguments, &home, &url, &program, &access).await?;

    let exit = exit.recv().await.unwrap_or(Exit::Stop);
    tracing::info!("{}", if exit == Exit::Restart { "restarting" } else { "stopping" });
    if exit == Exit::Stop {
        // Clients take its absence to mean that the stop was on purpose.
        let _ = std::fs::remove_file(home.endpoint());
    }
    // A client that comes now waits for the lock, and then for the next daemon.
    let _ = std::fs::remove_file(home.socket());
    let secrets = engine.stop().await;
    tokio::join!(server.stop(), telemetry.stop());
    access.remote.stop().await;
    reaper.dismiss();
    if exit == Exit::Restart {
        let _ = setrlimit(Resource::Nofile, open_files);
        let inheritance = Inheritance { address, secrets };
        return Err(restart::replace_process(&program, &lock, &inheritance, &taken));
    }
    Ok(())
}

fn exit_on_signals(exits: &mpsc::Sender<Exit>) -> Result<(), DaemonError> {
    // With a handler, a write past `ulimit -f` fails as on a full disk, and ends no session.
    let too_large = SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw());
    drop(signal(too_large).map_err(DaemonError::system("handle signals"))?);
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        // Under `nohup` the user has asked for the terminal's end to be ignored.
        if kind == SignalKind::hangup() && !std::io::stdout().is_terminal() {
            continue;
        }
        let mut signals = signal(kind).map_err(DaemonError::system("handle signals"))?;
        let exits = exits.clone();
        tokio::spawn(async move {
            signals.recv().await;
            let _ = exits.send(Exit::Stop).await;
        });
    }
    Ok(())
}

/// An address that the user named must be had. The usual one gives way to any free port.
async fn listen(named: Option<SocketAddr>, usual: SocketAddr) -> Result<TcpListener, DaemonError> {
    let mut address = named.unwrap_or(usual);
    if !address.ip().is_loopback() {
        return Err(DaemonError::NotLoopback(address));
    }
    let is_free_choice = named.is_none() || address.port() == 0;
    if address.port() == 0 && usual != DEFAULT_ADDRESS {
        // After a restart, clients come back to the port that they know.
        address.set_port(usual.port());
    }
    let bound = match TcpListener::bind(address).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse && is_free_choice => {
            TcpListener::bind((address.ip(), 0)).await
        }
        bound => bound,
    };
    bound.map_err(|source| DaemonError::Listen { address, source })
}

fn listen_on_socket(home: &Home) -> Result<UnixListener, DaemonError> {
    let path = home.socket();
    // We hold the lock, so a socket that is there is stale.
    let _ = std::fs::remove_file(&path);
    let bind = || {
        let listener = UnixListener::bind(&path)?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    bind().map_err(|source| DaemonError::Socket { path: path.clone(), source })
}

/// Each turn in flight needs a socket or a few pipes. Returns the limit as it was.
fn raise_open_files_limit() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("could not raise the limit on open files: {error}");
    }
    limit
}

fn own_environment(taken: &[(OsString, OsString)]) -> Env {
    let text = |(name, value): (OsString, OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    std::env::vars_os().chain(taken.iter().cloned()).filter_map(text).collect()
}

async fn announce(
    arguments: &Arguments,
    home: &Home,
    url: &str,
    program: &std::path::Path,
    access: &Access,
) -> Result<(), DaemonError> {
    if arguments.auto_started {
        let silence = File::options().write(true).open("/dev/null");
        let silenced = silence.and_then(|null| Ok(rustix::stdio::dup2_stderr(null)?));
        return silenced.map_err(DaemonError::system("close stderr"));
    }
    let (version, home) = (env!("CARGO_PKG_VERSION"), home.root().display());
    let client = program.with_file_name("claudectl");
    // `cargo run` builds only the daemon, and says where the checkout is.
    let client = match std::env::var("CARGO_MANIFEST_DIR") {
        Ok(checkout) => format!(
            "cargo run -q --release --manifest-path \"{checkout}/Cargo.toml\" --bin claudectl --"
        ),
        Err(_) => format!("\"{}\"", client.display()),
    };
    // Output that is no terminal is kept somewhere, and the link is as good as a key.
    let invitation = match std::io::stdout().is_terminal() {
        true => access.invite(InviteParams::local(DeviceScope::Control)).await.ok(),
        false => None,
    };
    let console = invitation.map_or_else(String::new, |invitation| {
        format!(
            "Or open the console. This link works once, and not for long:\n\n  {}\n\n",
            invitation.local_url
        )
    });
    let text = format_args!(
        "clauded {version} listens on {url}, and keeps its state in {home}.\n\n\
         Next, in another terminal, from your project's directory:\n\n  \
         alias claudectl='{client}'\n  \
         claudectl login                      # unless ANTHROPIC_API_KEY is set\n  \
         claudectl                            # chat\n  \
         claudectl -p \"what does this do?\"    # one answer\n  \
         claudectl web                        # the console, in a browser\n\n\
         {console}\
         Ctrl-C stops the daemon. Running turns go on at its next start."
    );
    logging::say(std::io::stdout(), text);
    Ok(())
}
