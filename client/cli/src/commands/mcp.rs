//! `claudectl mcp`.

use std::io::IsTerminal;
use std::process::ExitCode;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, McpAddParams, McpAuthorizeParams, McpConfig, McpListParams, McpOauth,
    McpRemoveParams, McpScope, McpServer, McpServerParams, McpState, McpTransport, SettingsParams,
};
use serde_json::{Value, json};

use super::explain::subject;
use crate::args::{AddFlags, McpCommand, PermissionFlags, ServerFlags};
use crate::error::{Error, Result};
use crate::text::units::wire_name;
use crate::text::{printable, table};
use crate::{daemon, output, sessions};

pub(super) async fn run(command: McpCommand) -> Result<ExitCode> {
    let connection = &daemon::connect().await?;
    match command {
        McpCommand::Add(flags) => {
            let (config, secret) = (config_of(&flags)?, client_secret(flags.client_secret)?);
            add(connection, flags.name, flags.scope.into(), config, secret).await?;
        }
        McpCommand::AddJson { name, json, scope, client_secret: has_secret } => {
            let config = serde_json::from_str(&json)
                .map_err(|error| Error::usage(format!("the entry is not JSON: {error}")))?;
            add(connection, name, scope.into(), config, client_secret(has_secret)?).await?;
        }
        McpCommand::Ls { json, subject: flags } => {
            list(connection, subject(connection, &flags).await?, json).await?;
        }
        McpCommand::Get { server: flags, json } => {
            let McpServerParams { session_id, new_session, name } =
                named(connection, flags).await?;
            let params = McpListParams { session_id, new_session, name: Some(name), connect: true };
            let Some(server) = connection.mcp_list(params).await?.servers.pop() else {
                return Ok(ExitCode::FAILURE);
            };
            if !json {
                return show(&server);
            }
            output::json(&server)?;
            return Ok(ExitCode::from(u8::from(server.state != McpState::Connected)));
        }
        McpCommand::Restart(flags) => {
            return show(&connection.mcp_restart(named(connection, flags).await?).await?);
        }
        McpCommand::Logs(flags) => {
            match &*connection.mcp_logs(named(connection, flags).await?).await?.text {
                "" => output::note(
                    "it has not run since the daemon started; `claudectl mcp get` tries it",
                ),
                text => output::line(crate::text::without_colours(text))?,
            }
        }
        McpCommand::Login { no_browser, server } => {
            login(connection, named(connection, server).await?, no_browser).await?;
        }
        McpCommand::Logout(flags) => {
            let removed = connection.mcp_logout(named(connection, flags).await?).await?.removed;
            output::line(if removed { "Removed the login." } else { "There was no login." })?;
        }
        McpCommand::Rm { name, scope } => {
            let (new_session, scope) =
                (sessions::here(&PermissionFlags::default())?, scope.map(Into::into));
            let params = McpRemoveParams { new_session, name: name.clone(), scope };
            let file = connection.mcp_remove(params).await?.file;
            output::line(format!("Removed {name} from {}.", file.display()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn named(connection: &Connection, flags: ServerFlags) -> Result<McpServerParams> {
    let SettingsParams { session_id, new_session } = subject(connection, &flags.subject).await?;
    Ok(McpServerParams { session_id, new_session, name: flags.name })
}

async fn list(connection: &Connection, subject: SettingsParams, json: bool) -> Result<()> {
    let SettingsParams { session_id, new_session } = subject;
    // A session's servers are shown as they are.
    let connect = session_id.is_none();
    let listed =
        connection.mcp_list(McpListParams { session_id, new_session, name: None, connect }).await?;
    if json {
        return output::json(&listed);
    }
    if listed.servers.is_empty() {
        output::note("there are no MCP servers; `claudectl mcp add` adds one");
    } else {
        let row = |it: &McpServer| {
            let (state, tools) = (wire_name(it.state), it.tools.len().to_string());
            [it.name.clone(), state, tools, wire_name(it.scope), it.target.clone()]
        };
        let headings = ["NAME", "STATE", "TOOLS", "SCOPE", "RUNS"];
        output::line(table::render(
            headings,
            listed.servers.iter().map(row),
            table::terminal_width(),
        ))?;
    }
    listed.servers.iter().for_each(tell_troubles);
    listed.problems.iter().for_each(output::note);
    Ok(())
}

fn show(server: &McpServer) -> Result<ExitCode> {
    let file = server.file.as_ref().map(|file| format!(", in {}", file.display()));
    let version = server.protocol_version.as_ref().map(|it| format!(", protocol {it}"));
    output::line(format!(
        "{}: {}{}",
        server.name,
        wire_name(server.state),
        version.unwrap_or_default()
    ))?;
    output::line(format!("  scope: {}{}", wire_name(server.scope), file.unwrap_or_default()))?;
    output::line(format!("  {}: {}", wire_name(server.transport), printable(&server.target)))?;
    server.tools.iter().try_for_each(|tool| output::line(format!("  tool: {tool}")))?;
    server.prompts.iter().try_for_each(|prompt| output::line(format!("  prompt: /{prompt}")))?;
    tell_troubles(server);
    Ok(if server.state == McpState::Connected { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn tell_troubles(server: &McpServer) {
    server.reason.iter().for_each(output::note);
    server.warnings.iter().for_each(|warning| output::note(format!("{}: {warning}", server.name)));
}

async fn add(
    connection: &Connection,
    name: String,
    scope: McpScope,
    config: Value,
    client_secret: Option<String>,
) -> Result<()> {
    let new_session = sessions::here(&PermissionFlags::default())?;
    let params = McpAddParams { new_session, name: name.clone(), scope, config, client_secret };
    let file = connection.mcp_add(params).await?.file;
    output::line(format!(
        "Added {name} to {}. `claudectl mcp get {name}` tries it.",
        file.display()
    ))
}

fn config_of(flags: &AddFlags) -> Result<Value> {
    let (first, args) = flags.target.split_first().ok_or_else(|| Error::usage("give a command"))?;
    let transport = match (flags.transport.as_deref(), first.split_once("://")) {
        (Some("sse"), _) => McpTransport::Sse,
        (Some("ws"), _) | (None, Some(("ws" | "wss", _))) => McpTransport::Ws,
        (Some("http"), _) | (None, Some(_)) => McpTransport::Http,
        _ => McpTransport::Stdio,
    };
    let (client_id, callback_port) = (flags.client_id.clone(), flags.callback_port);
    let oauth = Some(McpOauth { client_id, callback_port, ..McpOauth::default() });
    let mut config = McpConfig {
        transport,
        env: flags.env.iter().cloned().collect(),
        headers: flags.header.iter().cloned().collect(),
        oauth: oauth.filter(|oauth| *oauth != McpOauth::default()),
        isolated: flags.isolated,
        ..McpConfig::default()
    };
    match transport {
        McpTransport::Stdio if config.oauth.is_some() || !config.headers.is_empty() => {
            return Err(Error::usage(
                "headers and logins are for an address, and not for a command",
            ));
        }
        McpTransport::Stdio => (config.command, config.args) = (first.clone(), args.to_vec()),
        _ if !args.is_empty() || !config.env.is_empty() => {
            return Err(Error::usage(
                "arguments and --env are for a command, and not for an address",
            ));
        }
        _ => config.url.clone_from(first),
    }
    Ok(json!(config))
}

fn client_secret(is_wanted: bool) -> Result<Option<String>> {
    let ask =
        || rpassword::prompt_password("Client secret: ").map_err(Error::io("read the secret"));
    is_wanted.then(|| std::env::var("MCP_CLIENT_SECRET").or_else(|_| ask())).transpose()
}

async fn login(connection: &Connection, server: McpServerParams, no_browser: bool) -> Result<()> {
    let name = server.name.clone();
    let login = connection.mcp_login(server).await?;
    output::line(format!("Open this address, and log in:\n{}", login.url))?;
    output::note(
        "if the browser then can't load the page that it is sent to, paste that page's address here",
    );
    if !no_browser && std::io::stdout().is_terminal() {
        crate::browser::open(login.url.as_ref());
    }
    // A thread of its own, since the runtime would wait for the read before it lets the process end.
    let (sender, mut pasted) = tokio::sync::mpsc::channel(1);
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(std::io::Result::ok);
        lines.filter(|line| !line.trim().is_empty()).try_for_each(|line| sender.blocking_send(line))
    });
    let authorize = |callback_url| {
        connection
            .mcp_authorize(McpAuthorizeParams { login_id: login.login_id.clone(), callback_url })
    };
    loop {
        let done = tokio::select! {
            waited = authorize(None) => waited?.done,
            Some(url) = pasted.recv() => {
                if !url.contains("state=") {
                    output::note("that is not the whole address; paste it again");
                    continue;
                }
                authorize(Some(url)).await?.done
            }
        };
        if done {
            return output::line(format!("Logged in to {name}."));
        }
    }
}
