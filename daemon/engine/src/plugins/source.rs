//! Finds a plugin's files from what the user named: a folder, a git URL, an archive or a marketplace.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clauded_proto::{Env, one_line};
use clauded_settings::{JsonObject, Marketplace, PLUGIN_MANIFEST, PluginSource};
use serde_json::Value;

use super::failed;
use crate::{Engine, EngineError};

/// For all of one fetch. Clients wait two minutes for an answer.
const FETCH_TIME: Duration = Duration::from_secs(100);
const COMPLAINT_CHARS: usize = 600;
const LISTED_NAMES: usize = 300;
/// Nothing in a repository may run, and nobody is there to type a password.
const GIT_OPTIONS: [&str; 4] = ["-c", "core.hooksPath=/dev/null", "-c", "protocol.ext.allow=never"];

pub(super) struct Fetcher<'a> {
    pub(super) engine: &'a Engine,
    pub(super) env: Env,
    clones: PathBuf,
    pub(super) deadline: Instant,
}

pub(super) struct Found {
    /// As it is stored, for updates.
    pub(super) source: String,
    /// With links resolved.
    pub(super) root: PathBuf,
    /// A link in the plugin may lead anywhere in here.
    pub(super) boundary: PathBuf,
    pub(super) commit: Option<String>,
    /// What its marketplace says of it.
    pub(super) entry: JsonObject,
    /// For one that nothing else names.
    pub(super) fallback_name: String,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(engine: &'a Engine, mut env: Env, clones: PathBuf) -> Self {
        env.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
        Self { engine, env, clones, deadline: Instant::now() + FETCH_TIME }
    }

    pub(super) async fn find(
        &self,
        source: &str,
        reference: Option<&str>,
        name: Option<&str>,
    ) -> Result<Found, EngineError> {
        let path = Path::new(source);
        let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
        let is_web = source.starts_with("https://") || source.starts_with("http://");
        let has_ending =
            |ending| is_web && source.split('?').next().is_some_and(|it| it.ends_with(ending));
        let (location, commit) = match path.is_absolute() && reference.is_none() && !is_bare {
            _ if has_ending(".json") => (self.download(source, "marketplace.json").await?.0, None),
            _ if has_ending(".zip") => (self.archive(source, None).await?, None),
            true => (path.canonicalize().map_err(|it| failed("open", path, &it))?, None),
            false => self.clone_at("source", &PluginSource::git_url(source), reference).await?,
        };
        let address = source.split('?').next().unwrap_or_default();
        let last = address.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
        let mut found = Found {
            source: source.to_owned(),
            root: location.clone(),
            boundary: location.clone(),
            commit,
            entry: name.map(|name| ("name".to_owned(), name.into())).into_iter().collect(),
            fallback_name: last.trim_end_matches(".git").trim_end_matches(".zip").to_owned(),
        };
        let Some(marketplace) = Marketplace::open(&location)? else {
            return match own_name(&location).zip(name).filter(|(own, name)| own != name) {
                Some((own, name)) => {
                    Err(EngineError::invalid(format!("that plugin is called {own}, not {name}")))
                }
                None => Ok(found),
            };
        };
        let names = marketplace.names();
        let is_plugin = location.join(PLUGIN_MANIFEST).exists();
        let wanted = name.or(names.first().copied().filter(|_| names.len() == 1));
        let Some(entry) = wanted.and_then(|name| marketplace.entry(name)) else {
            if is_plugin && (name.is_none() || own_name(&location).as_deref() == name) {
                return Ok(found);
            }
            let names = one_line(&names[..names.len().min(LISTED_NAMES)].join(", "), usize::MAX);
            let message = format!("name one of the marketplace's plugins: {names}");
            return Err(EngineError::invalid(message));
        };
        let refuse =
            |cause: &str| EngineError::invalid(format!("that plugin can't be added: {cause}"));
        (found.root, found.boundary) = match marketplace
            .source_of(entry)
            .map_err(|it| refuse(&it))?
        {
            PluginSource::Folder(_) if has_ending(".json") => {
                return Err(refuse("it is a folder of the marketplace, so name that repository"));
            }
            PluginSource::Npm { spec, registry } => {
                let root = self.npm_package(&spec, registry.as_deref()).await?;
                found.commit = None;
                (root.clone(), root)
            }
            PluginSource::Archive { url, sha256 } => {
                let root = self.archive(&url, sha256.as_deref()).await?;
                found.commit = None;
                (root.clone(), root)
            }
            PluginSource::Folder(root) => (root, marketplace.root.clone()),
            PluginSource::Git { url, reference, path } => {
                let (clone, commit) = self.clone_at("plugin", &url, reference.as_deref()).await?;
                found.commit = commit;
                (clone.join(path), clone)
            }
        };
        found.root = found.root.canonicalize().map_err(|it| failed("open", &found.root, &it))?;
        if !found.root.starts_with(&found.boundary) {
            return Err(refuse("its folder is a link that leads out of the repository"));
        }
        Ok(Found { entry: entry.clone(), ..found })
    }

    /// Returns the working tree, and its commit.
    async fn clone_at(
        &self,
        folder: &str,
        url: &str,
        reference: Option<&str>,
    ) -> Result<(PathBuf, Option<String>), EngineError> {
        let wanted = reference.unwrap_or("HEAD");
        if wanted.starts_with(['-', '+']) || wanted.contains([':', '\0']) || wanted.is_empty() {
            return Err(EngineError::invalid("the ref must be a branch, a tag or a commit"));
        }
        let clone = self.new_folder(folder)?;
        self.git(&clone, &["init", "-q", "--template="]).await?;
        let shallow = self.git(&clone, &["fetch", "-q", "--depth=1", "--", url, wanted]).await;
        let revision = match shallow {
            Ok(_) => "FETCH_HEAD",
            // Not every server hands out a commit by its hash, and none by a part of it.
            Err(_) if wanted.chars().all(|c| c.is_ascii_hexdigit()) => {
                let all = "+refs/heads/*:refs/remotes/origin/*";
                self.git(&clone, &["fetch", "-q", "--tags", "--", url, all]).await?;
                wanted
            }
            Err(error) => return Err(error),
        };
        self.git(&clone, &["checkout", "-q", "--detach", revision, "--"]).await?;
        let commit = self.git(&clone, &["rev-parse", "HEAD"]).await?;
        Ok((clone, Some(commit)))
    }

    async fn git(&self, cwd: &Path, args: &[&str]) -> Result<String, EngineError> {
        self.run(&format!("git {}", args[0]), "git", &[&GIT_OPTIONS, args].concat(), cwd).await
    }

    /// Returns what it printed. `step` names it in an error.
    pub(super) async fn run(
        &self,
        step: &str,
        program: &str,
        args: &[&str],
        cwd: &Path,
    ) -> Result<String, EngineError> {
        let (owner, time) =
            ("plugins".into(), self.deadline.saturating_duration_since(Instant::now()));
        let cause = match self
            .engine
            .processes
            .capture(&owner, program, args, cwd, &self.env, time)
            .await
        {
            Ok(done) if done.success => {
                return Ok(String::from_utf8_lossy(&done.stdout).trim().into());
            }
            Ok(done) => one_line(&String::from_utf8_lossy(&done.stderr), COMPLAINT_CHARS),
            Err(error) => {
                format!("{error}; you can also fetch it yourself, and add the folder")
            }
        };
        Err(EngineError::invalid(format!("{step} failed: {cause}")))
    }

    /// With links resolved, so that what lies in it can be told.
    pub(super) fn new_folder(&self, name: &str) -> Result<PathBuf, EngineError> {
        let folder = self.clones.join(format!("{name}-{}", uuid::Uuid::new_v4().simple()));
        let made = std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize());
        made.map_err(|error| failed("create", &folder, &error))
    }
}

/// Whether an item of a list of marketplaces in the settings is this source.
pub(super) fn is_named_by(source: &str, item: &Value) -> bool {
    let plain = |address: &str| {
        let url = PluginSource::git_url(address).replace("git@github.com:", "https://github.com/");
        url.trim_end_matches('/').trim_end_matches(".git").to_lowercase()
    };
    let mut addresses =
        ["repo", "url", "path"].into_iter().filter_map(|field| item[field].as_str());
    addresses.next().is_some_and(|address| plain(address) == plain(source))
}

fn own_name(root: &Path) -> Option<String> {
    let place = clauded_settings::PluginPlace::installed(JsonObject::new(), root, root, root);
    Some(clauded_settings::Plugin::inspect(place).ok()?.name)
}
