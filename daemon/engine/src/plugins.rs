//! Installing plugins. One is fetched into a staging folder, where the user can see what it would
//! run, and only a second call installs it. Replacing the list of plugins commits that, so a
//! failure before then leaves all as it was.

mod copy;
mod describe;
mod packed;
mod source;

use std::path::Path;
use std::time::{Duration, SystemTime};

use clauded_proto::{
    Env, ErrorCode, Home, Layer, PluginEnableParams, PluginFetchParams, PluginFetchResponse,
    PluginInfo, PluginInstallParams, PluginListResponse, PluginOrigin, PluginRemoveParams,
    SettingsParams, one_line,
};
use clauded_settings::{
    InstalledPlugin, InstalledPlugins, KnownMarketplace, OnBroken, Plugin, PluginPlace, read_text,
    save_plugin_switch, write_private,
};

use self::describe::{describe, describe_installed};
use self::source::Fetcher;
use crate::setup::Draft;
use crate::{Engine, EngineError, blocking};

const STAGED_PLUGIN: &str = "plugin";
const STAGED_RECORD: &str = "record.json";
const STAGED_FOR: Duration = Duration::from_secs(3600);
const STAGED_AT_ONCE: usize = 20;
/// Running servers and earlier conversations still name a replaced version's files.
const REPLACED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

impl Engine {
    pub async fn plugin_list(
        &self,
        params: SettingsParams,
    ) -> Result<PluginListResponse, EngineError> {
        let (_, Draft { permissions, .. }) =
            self.subject(params.session_id, params.new_session, OnBroken::Skip).await?;
        let home = self.home.clone();
        blocking(move || {
            let (settings, list) = (&permissions.settings, InstalledPlugins::load(&home)?);
            let is_on = |id: &str| settings.plugins.iter().any(|plugin| plugin.id == id);
            let ours = list.plugins.values().filter_map(|record| {
                let about = describe_installed(&home, record, &home.plugins().join(&record.folder));
                about.ok().map(|about| PluginInfo { enabled: is_on(&about.id), ..about })
            });
            let theirs = settings.plugins.iter().map(|plugin| (plugin, true));
            let theirs = theirs.chain(settings.disabled_plugins.iter().map(|it| (it, false)));
            let theirs = theirs.filter(|(plugin, _)| plugin.origin != PluginOrigin::Installed);
            let theirs = theirs.map(|(plugin, enabled)| PluginInfo { enabled, ..describe(plugin) });
            let mut plugins: Vec<_> = ours.chain(theirs).collect();
            plugins.sort_by(|a, b| a.id.cmp(&b.id));
            Ok(PluginListResponse { plugins, problems: settings.plugin_problems.clone() })
        })
        .await
    }

    pub async fn plugin_fetch(
        &self,
        params: PluginFetchParams,
    ) -> Result<PluginFetchResponse, EngineError> {
        let PluginFetchParams { source, mut name, reference, env } = params;
        let list = InstalledPlugins::load(&self.home)?;
        let (mut source, mut reference) = match (source, &name) {
            (Some(source), _) => (source, reference),
            (None, Some(name)) => {
                let known = list.plugins.get(name).ok_or_else(|| not_installed(name))?;
                (known.source.clone(), reference.or(known.reference.clone()))
            }
            (None, None) => return Err(EngineError::invalid("give a source, or a name to update")),
        };
        let env = match env {
            Some(env) => env,
            None => self.login_env(&"plugins".into()).await,
        };
        if let Some(listed) = KnownMarketplace::of_id(&self.sources_in(&env), &source) {
            let listed = listed.map_err(EngineError::invalid)?;
            (source, name, reference) =
                (listed.source, Some(listed.plugin), reference.or(listed.reference));
        }
        self.check_source_is_allowed(&source, &env)?;
        let env = self.env_for_git(&env)?;

        let (id, home) = (uuid::Uuid::new_v4().to_string(), self.home.clone());
        let staging = home.plugin_staging().join(&id);
        blocking(move || sweep(&home.plugin_staging(), STAGED_FOR, STAGED_AT_ONCE - 1, |_| false))
            .await;
        let fetcher = Fetcher::new(self, env, staging.join("clones"));
        let staged = async {
            let found = fetcher.find(&source, reference.as_deref(), name.as_deref()).await?;
            let (home, staging) = (self.home.clone(), staging.clone());
            blocking(move || stage(&home, &staging, found, reference, &list)).await
        };
        let staged = staged
            .await
            .map(|it| PluginFetchResponse { fetch_id: it.fetch_id.and(Some(id)), ..it });
        let is_kept = staged.as_ref().is_ok_and(|staged| staged.fetch_id.is_some());
        let _ =
            tokio::fs::remove_dir_all(if is_kept { staging.join("clones") } else { staging }).await;
        staged
    }

    pub async fn plugin_install(
        &self,
        PluginInstallParams { fetch_id }: PluginInstallParams,
    ) -> Result<PluginInfo, EngineError> {
        self.change_plugins(move |home, list| {
            let gone = || {
                let message = "nothing is fetched under that id, or it has expired; fetch it again";
                EngineError::new(ErrorCode::NotFound, message)
            };
            uuid::Uuid::try_parse(&fetch_id).map_err(|_| gone())?;
            let staging = home.plugin_staging().join(&fetch_id);
            let text = read_text(&staging.join(STAGED_RECORD))?.ok_or_else(gone)?;
            let mut record: InstalledPlugin = serde_json::from_str(&text)?;
            // A folder's name holds the hash of its files, so one that is there is the same.
            let root = home.plugins().join(&record.folder);
            if !root.exists() {
                std::fs::create_dir_all(home.plugins())
                    .and_then(|()| std::fs::rename(staging.join(STAGED_PLUGIN), &root))
                    .and_then(|()| std::fs::File::open(home.plugins())?.sync_all())
                    .map_err(|error| failed("install", &root, &error))?;
            }
            let _ = std::fs::remove_dir_all(staging);
            if let Some(old) = list.plugins.get(record.name()) {
                record.enabled = old.enabled;
                let old = std::fs::File::open(home.plugins().join(&old.folder));
                let _ = old.and_then(|folder| folder.set_modified(SystemTime::now()));
            }
            let about = describe_installed(home, &record, &root)?;
            list.plugins.insert(record.name().to_owned(), record);
            Ok(about)
        })
        .await
    }

    pub async fn plugin_enable(&self, params: PluginEnableParams) -> Result<(), EngineError> {
        let PluginEnableParams { name, enabled, env } = params;
        let own = own_name(&name).to_owned();
        if own.contains('@') {
            let file =
                self.sources_in(&env.unwrap_or_default()).file_of(Layer::User, Path::new("/"));
            let file = file.ok_or_else(|| EngineError::invalid("there is no HOME to save in"))?;
            return Ok(blocking(move || save_plugin_switch(&file, &name, enabled)).await?);
        }
        self.change_plugins(move |_, list| {
            list.plugins.get_mut(&own).ok_or_else(|| not_installed(&own))?.enabled = enabled;
            Ok(())
        })
        .await
    }

    pub async fn plugin_remove(&self, params: PluginRemoveParams) -> Result<(), EngineError> {
        let name = own_name(&params.name).to_owned();
        let removal = move |_: &Home, list: &mut InstalledPlugins| {
            list.plugins.remove(&name).ok_or_else(|| not_installed(&name))
        };
        let record = self.change_plugins(removal).await?;
        let _ = tokio::fs::remove_dir_all(self.home.plugins().join(&record.folder)).await;
        let data = record.data_folder(&self.home);
        if params.delete_data && data.exists() {
            tokio::fs::remove_dir_all(&data).await.map_err(|it| failed("delete", &data, &it))?;
        }
        Ok(())
    }

    /// Saves the list unless `change` fails, and then clears out what has long been off it.
    async fn change_plugins<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Home, &mut InstalledPlugins) -> Result<T, EngineError> + Send + 'static,
    ) -> Result<T, EngineError> {
        let (_alone, home) = (self.plugin_changes.lock().await, self.home.clone());
        blocking(move || {
            let mut list = InstalledPlugins::load(&home)?;
            let outcome = change(&home, &mut list)?;
            list.save(&home)?;
            let is_listed =
                |root: &Path| list.plugins.values().any(|it| root.ends_with(&it.folder));
            sweep(&home.plugins(), REPLACED_FOR, usize::MAX, is_listed);
            Ok(outcome)
        })
        .await
    }

    /// Managed policy may list the only marketplaces that plugins come from, or some that they don't.
    fn check_source_is_allowed(&self, source: &str, env: &Env) -> Result<(), EngineError> {
        let (sources, reader) = (self.sources_in(env), &self.permissions.reader);
        let sources = clauded_settings::Sources { layers: Some(Vec::new()), ..sources };
        let managed =
            reader.read(&sources, Path::new("/"), &[], |_| false, OnBroken::Fail)?.merge();
        let managed = managed.shown();
        let listed = |key: &'static str| managed.iter().filter(move |setting| setting.key == key);
        let names_it = |key| listed(key).any(|setting| source::is_named_by(source, &setting.value));
        let mut spellings = ["strictKnownMarketplaces", "allowedMarketplaces"].into_iter();
        let only = spellings.find(|key| listed(key).next().is_some());
        if names_it("blockedMarketplaces") || only.is_some_and(|key| !names_it(key)) {
            let message = "managed policy does not allow plugins from that source";
            return Err(EngineError::new(ErrorCode::Forbidden, message));
        }
        Ok(())
    }
}

/// Copies what was found, and says what it is. Its `fetch_id` only tells whether it is new.
fn stage(
    home: &Home,
    staging: &Path,
    found: source::Found,
    reference: Option<String>,
    list: &InstalledPlugins,
) -> Result<PluginFetchResponse, EngineError> {
    let source::Found { source, root, boundary, commit, mut entry, fallback_name } = found;
    if home.root().starts_with(&root)
        || (root.starts_with(home.root()) && !root.starts_with(staging))
    {
        let message = "a plugin can't hold the daemon's home, or lie in it; name its own folder";
        return Err(EngineError::invalid(message));
    }
    let copy = staging.join(STAGED_PLUGIN);
    let copied = copy::tree(&root, &boundary, &copy, home.root())
        .map_err(|it| failed("copy", &root, &it))?;
    if !entry.contains_key("name") {
        let named = [("name".to_owned(), fallback_name.into())].into_iter().collect();
        let plugin = Plugin::inspect(PluginPlace::installed(named, &copy, staging, staging))?;
        entry.insert("name".into(), plugin.name.into());
    }
    let mut record = InstalledPlugin {
        source,
        reference,
        commit,
        folder: Default::default(),
        enabled: true,
        entry,
    };
    let mut plugin = describe_installed(home, &record, &copy)?;
    if plugin.skills.len() + plugin.agents.len() + plugin.powers.len() == 0 {
        let causes: String = plugin.problems.iter().map(|it| format!("\n{it}")).collect();
        let message =
            format!("{} holds no skill, command, agent, hook or server{causes}", record.source);
        return Err(EngineError::invalid(message));
    }
    plugin.problems.extend(copied.skipped);
    record.enabled = plugin.enabled;
    record.folder = format!("{}-{}", record.name(), copied.digest).into();
    write_private(&staging.join(STAGED_RECORD), &serde_json::to_string(&record)?)?;

    let old = list.plugins.get(record.name());
    let installed =
        old.and_then(|old| describe_installed(home, old, &home.plugins().join(&old.folder)).ok());
    let is_same = old.is_some_and(|old| *old == InstalledPlugin { enabled: old.enabled, ..record });
    let fetch_id = (!is_same || installed.is_none()).then(String::new);
    Ok(PluginFetchResponse { fetch_id, plugin, installed })
}

/// Removes the folders that are too old, and the oldest of those past `most`.
fn sweep(parent: &Path, age: Duration, most: usize, is_spared: impl Fn(&Path) -> bool) {
    let entries = parent.read_dir().into_iter().flatten().flatten();
    let aged = entries
        .filter_map(|it| Some((it.metadata().ok()?.modified().ok()?.elapsed().ok()?, it.path())));
    let mut folders: Vec<_> = aged.filter(|(_, path)| !is_spared(path)).collect();
    folders.sort();
    for (place, (elapsed, path)) in folders.into_iter().enumerate() {
        if elapsed > age || place >= most {
            let _ = std::fs::remove_dir_all(path);
        }
    }
}

fn own_name(name_or_id: &str) -> &str {
    let own = name_or_id.rsplit_once('@').filter(|it| it.1 == InstalledPlugins::MARKETPLACE);
    own.map_or(name_or_id, |(name, _)| name)
}

fn not_installed(name: &str) -> EngineError {
    let message = format!(
        "no plugin `{}` was added with `claudectl plugin add`; `claudectl plugin ls` lists them",
        one_line(name, 100)
    );
    EngineError::new(ErrorCode::NotFound, message)
}

fn failed(verb: &str, path: &Path, error: &std::io::Error) -> EngineError {
    EngineError::invalid(format!("could not {verb} {}: {error}", path.display()))
}
