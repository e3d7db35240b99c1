//! `claudectl plugin`: adding, listing, updating and removing plugins.

use std::path::Path;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, PluginEnableParams, PluginFetchParams, PluginFetchResponse, PluginInfo,
    PluginInstallParams, PluginListResponse, PluginOrigin, PluginRemoveParams, SettingsParams,
    one_line,
};

use super::explain::subject;
use crate::args::{PermissionFlags, PluginCommand};
use crate::error::{Error, Result};
use crate::text::theme::{ATTENTION, FAINT, PLAIN, STRONG};
use crate::text::units::{count, directory};
use crate::text::{Paragraph, revealed};
use crate::{confirm, daemon, output, sessions};

const COMMIT_CHARS: usize = 12;
const DESCRIPTION_CHARS: usize = 200;

pub(super) async fn run(command: PluginCommand) -> Result<()> {
    let connection = &daemon::connect().await?;
    match command {
        PluginCommand::Add { source, name, reference, yes } => {
            let source = Some(located(source)?);
            install(connection, PluginFetchParams { source, name, reference, env: None }, yes).await
        }
        PluginCommand::Ls { name, json, subject: flags } => {
            list(connection.plugin_list(subject(connection, &flags).await?).await?, name, json)
        }
        PluginCommand::Update { name: None, yes, .. } => update_all(connection, yes).await,
        PluginCommand::Update { name, reference, yes } => {
            install(connection, PluginFetchParams { name, reference, ..Default::default() }, yes)
                .await
        }
        PluginCommand::Enable { name } => switch(connection, &name, true).await,
        PluginCommand::Disable { name } => switch(connection, &name, false).await,
        PluginCommand::Rm { name, delete_data } => {
            connection
                .plugin_remove(PluginRemoveParams { name: name.clone(), delete_data })
                .await?;
            output::line(revealed(&format!("Removed {name}.")))
        }
    }
}

/// The daemon has a working directory of its own.
fn located(source: String) -> Result<String> {
    // What is on this machine says nothing of another.
    if crate::host::chosen().is_some() {
        let path = crate::host::absolute(source.as_ref()).map_err(Error::io("find the plugin"))?;
        return Ok(if source.starts_with('.') { path.display().to_string() } else { source });
    }
    if !Path::new(&source).exists() && !source.starts_with('.') {
        return Ok(source);
    }
    let path = Path::new(&source).canonicalize().map_err(Error::io("find the plugin"))?;
    Ok(path.to_string_lossy().into_owned())
}

async fn here(connection: &Connection) -> Result<Vec<PluginInfo>> {
    let new_session = Some(sessions::here(&PermissionFlags::default())?);
    Ok(connection.plugin_list(SettingsParams { session_id: None, new_session }).await?.plugins)
}

async fn install(connection: &Connection, params: PluginFetchParams, yes: bool) -> Result<()> {
    let params = PluginFetchParams { env: Some(daemon::environment()), ..params };
    let PluginFetchResponse { fetch_id, plugin, installed } =
        connection.plugin_fetch(params).await?;
    let Some(fetch_id) = fetch_id else {
        return output::line(revealed(&format!("{} is up to date.", plugin.name)));
    };
    output::paragraphs(&details(&plugin, installed.as_ref()))?;
    if !yes {
        confirm::require(if installed.is_some() { "Replace it?" } else { "Add it?" })?;
    }
    let done = connection.plugin_install(PluginInstallParams { fetch_id }).await?;
    let state =
        if done.enabled { "" } else { " It is off until you run `claudectl plugin enable`." };
    output::line(revealed(&format!("Installed {}.{state}", done.name)))
}

/// One that fails does not hold back the others.
async fn update_all(connection: &Connection, yes: bool) -> Result<()> {
    let mut plugins = here(connection).await?;
    plugins.retain(|plugin| plugin.origin == PluginOrigin::Installed);
    if plugins.is_empty() {
        output::note("no plugin was added with `claudectl plugin add`");
    }
    let mut failures = 0;
    for plugin in plugins {
        let name = plugin.id.rsplit_once('@').map(|(name, _)| name.to_owned());
        match install(connection, PluginFetchParams { name, ..Default::default() }, yes).await {
            Ok(()) | Err(Error::Declined) => {}
            Err(error) => {
                output::note(format!("{} stays as it is: {error}", plugin.name));
                failures += 1;
            }
        }
    }
    if failures > 0 { Err(Error::Problems(failures)) } else { Ok(()) }
}

async fn switch(connection: &Connection, name: &str, enabled: bool) -> Result<()> {
    let id = one_named(here(connection).await?, name)?.id;
    let env = Some(daemon::environment());
    connection.plugin_enable(PluginEnableParams { name: id.clone(), enabled, env }).await?;
    let state = if enabled { "on" } else { "off" };
    if one_named(here(connection).await?, &id)?.enabled != enabled {
        output::note(
            "here a stronger `enabledPlugins`, or a plugin of the same name, overrides that; \
             `claudectl config enabledPlugins` shows the settings",
        );
    }
    output::line(revealed(&format!("{id} is switched {state}.")))
}

fn one_named(mut plugins: Vec<PluginInfo>, name: &str) -> Result<PluginInfo> {
    let prefix = format!("{name}@");
    plugins.retain(|it| it.id == name || it.name == name || it.id.starts_with(&prefix));
    if plugins.len() > 1 {
        let ids: Vec<_> = plugins.iter().map(|plugin| plugin.id.as_str()).collect();
        return Err(Error::usage(format!("name one of {}", ids.join(", "))));
    }
    let none =
        || Error::usage(format!("there is no plugin {name}; `claudectl plugin ls` lists them"));
    plugins.pop().ok_or_else(none)
}

fn list(found: PluginListResponse, name: Option<String>, json: bool) -> Result<()> {
    if let Some(name) = name {
        let plugin = one_named(found.plugins, &name)?;
        return if json {
            output::json(&plugin)
        } else {
            output::paragraphs(&details(&plugin, None))
        };
    }
    if json {
        return output::json(&found);
    }
    let lines = found.plugins.iter().flat_map(|plugin| {
        let holds = [(plugin.skills.len(), "skill"), (plugin.agents.len(), "agent")];
        let holds = holds
            .into_iter()
            .chain([(plugin.powers.len(), "power"), (plugin.problems.len(), "problem")]);
        let holds: Vec<_> = holds.filter(|it| it.0 > 0).map(|(n, noun)| count(n, noun)).collect();
        [heading(plugin), indented(&holds.join(", "), "  ", PLAIN)]
    });
    output::paragraphs(&lines.collect::<Vec<_>>())?;
    found.problems.iter().for_each(output::note);
    if found.plugins.is_empty() {
        output::note("there are no plugins; `claudectl plugin add` installs one");
    }
    Ok(())
}

fn heading(plugin: &PluginInfo) -> Paragraph {
    let mut facts = Vec::from_iter((!plugin.enabled).then(|| "off".to_owned()));
    facts.extend(plugin.version.clone());
    facts.push(plugin.source.clone().unwrap_or_else(|| directory(&plugin.root)));
    facts.extend(plugin.reference.clone().filter(|it| Some(it) != plugin.commit.as_ref()));
    facts.extend(plugin.commit.as_ref().map(|it| it.chars().take(COMMIT_CHARS).collect()));
    Paragraph::new(revealed(&plugin.id), STRONG)
        .then(revealed(&format!("  {}", facts.join(", "))), FAINT)
}

/// With `old`, what it runs is marked as new or gone.
fn details(plugin: &PluginInfo, old: Option<&PluginInfo>) -> Vec<Paragraph> {
    let mut lines = vec![heading(plugin)];
    lines.extend(old.map(|old| heading(old).lead("  replaces ", FAINT)));
    let description = plugin.description.as_ref().map(|it| one_line(it, DESCRIPTION_CHARS));
    lines.extend(description.map(|text| indented(&text, "  ", PLAIN)));
    for (label, names) in [("  Skills: ", &plugin.skills), ("  Agents: ", &plugin.agents)] {
        lines.extend((!names.is_empty()).then(|| indented(&names.join(", "), label, PLAIN)));
    }
    let summary = match plugin.powers.is_empty() {
        true => "It gives only text, and runs nothing by itself.",
        false => "It runs with your full rights, in every project:",
    };
    lines.push(indented(summary, "  ", PLAIN));
    lines.extend(plugin.powers.iter().map(|power| {
        match old.is_some_and(|it| !it.powers.contains(power)) {
            true => indented(power, "  + ", ATTENTION),
            false => indented(power, "  • ", PLAIN),
        }
    }));
    let gone = old.iter().flat_map(|old| &old.powers).filter(|it| !plugin.powers.contains(it));
    lines.extend(gone.map(|power| indented(power, "  - ", FAINT)));
    lines.extend(plugin.problems.iter().map(|problem| indented(problem, "  ! ", ATTENTION)));
    lines
}

fn indented(text: &str, lead: &str, style: ratatui::style::Style) -> Paragraph {
    Paragraph::new(revealed(text), style).lead(lead, style)
}
