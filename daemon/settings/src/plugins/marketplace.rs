//! A marketplace: a file that lists plugins, and says where each comes from.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{JsonObject, is_plugin_name, read_object, stays_below};
use crate::stamps::Stamps;
use crate::{SettingsError, Sources};

const FOLDER: &str = ".claude-plugin";
const FILE: &str = "marketplace.json";

pub struct Marketplace {
    /// Relative sources start here.
    pub root: PathBuf,
    document: Value,
}

#[derive(Debug, PartialEq)]
pub enum PluginSource {
    Folder(PathBuf),
    Git { url: String, reference: Option<String>, path: PathBuf },
    Npm { spec: String, registry: Option<String> },
    Archive { url: String, sha256: Option<String> },
}

/// A plugin of a marketplace that was added to Claude Code.
pub struct KnownMarketplace {
    pub plugin: String,
    /// Where the marketplace itself comes from.
    pub source: String,
    pub reference: Option<String>,
}

impl KnownMarketplace {
    /// `None` unless `id` has the form `plugin@marketplace`.
    pub fn of_id(sources: &Sources, id: &str) -> Option<Result<Self, String>> {
        let (plugin, name) =
            id.split_once('@').filter(|(a, b)| is_plugin_name(a) && is_plugin_name(b))?;
        let file = sources.user_folder.as_ref()?.join("plugins/known_marketplaces.json");
        let known = match read_object(&file, &mut Stamps::default()) {
            Ok(known) => Value::from(known.unwrap_or_default()),
            Err(error) => return Some(Err(error.to_string())),
        };
        let text = |field: &str| known[name]["source"][field].as_str().map(str::to_owned);
        let source = ["repo", "url", "path"].into_iter().find_map(text).ok_or_else(|| {
            format!(
                "no marketplace `{name}` is known; name its repository, as in `claudectl plugin \
                 add OWNER/REPO {plugin}`"
            )
        });
        Some(source.map(|source| Self { plugin: plugin.into(), source, reference: text("ref") }))
    }
}

impl Marketplace {
    /// `location` is the file, or a folder that holds it. `None` if there is none.
    pub fn open(location: &Path) -> Result<Option<Self>, SettingsError> {
        Self::read(location, &mut Stamps::default())
    }

    pub(super) fn read(
        location: &Path,
        stamps: &mut Stamps,
    ) -> Result<Option<Self>, SettingsError> {
        let file =
            if location.is_file() { location.to_owned() } else { location.join(FOLDER).join(FILE) };
        let root = file.ancestors().skip(1).find(|folder| !folder.ends_with(FOLDER));
        let root = root.unwrap_or(location).to_owned();
        Ok(read_object(&file, stamps)?.map(|document| Self { root, document: document.into() }))
    }

    pub fn names(&self) -> Vec<&str> {
        self.entries().filter_map(|entry| entry.get("name")?.as_str()).collect()
    }

    pub fn entry(&self, name: &str) -> Option<&JsonObject> {
        self.entries().find(|entry| entry.get("name").is_some_and(|known| known == name))
    }

    /// The error says what is wrong with the entry.
    pub fn source_of(&self, entry: &JsonObject) -> Result<PluginSource, String> {
        let source = entry.get("source").unwrap_or(&Value::Null);
        let below = |path: &str| match stays_below(Path::new(path)) {
            true => Ok(PathBuf::from(path)),
            false => Err(format!("its source {path} leads out of the repository")),
        };
        if let Some(path) = source.as_str() {
            let base = self.document["metadata"]["pluginRoot"].as_str();
            let base = base.filter(|_| !path.starts_with('.')).unwrap_or_default();
            return Ok(PluginSource::Folder(self.root.join(below(base)?).join(below(path)?)));
        }
        let text = |field: &str| source[field].as_str();
        let address = match text("source") {
            Some("github" | "url" | "git" | "git-subdir") => text("repo").or(text("url")),
            Some("npm") => return PluginSource::npm(source),
            Some("archive") => {
                let url = text("url").ok_or("its archive has no `url`")?.to_owned();
                return Ok(PluginSource::Archive {
                    url,
                    sha256: text("sha256").map(str::to_owned),
                });
            }
            Some(other) => return Err(format!("a source of the kind `{other}` is not supported")),
            None => None,
        };
        Ok(PluginSource::Git {
            url: PluginSource::git_url(address.ok_or("it names no source")?),
            reference: text("sha").or(text("ref")).map(str::to_owned),
            path: below(text("path").unwrap_or_default())?,
        })
    }

    fn entries(&self) -> impl Iterator<Item = &JsonObject> {
        self.document["plugins"].as_array().into_iter().flatten().filter_map(Value::as_object)
    }
}

impl PluginSource {
    /// npm would run the scripts of a folder or a repository, so only a registry's package will do.
    fn npm(source: &Value) -> Result<Self, String> {
        let text = |field: &str| source[field].as_str();
        let package = text("package").unwrap_or_default();
        // The version may stand after the name.
        let split = package.rsplit_once('@').filter(|(name, _)| !name.is_empty());
        let (name, version) = split.unwrap_or((package, text("version").unwrap_or("latest")));
        let scoped = name.strip_prefix('@').and_then(|name| name.split_once('/'));
        let (scope, bare) = scoped.unwrap_or((name, name));
        let is_plain = |word: &str, more: &str| {
            !word.is_empty()
                && !word.starts_with(['.', '-'])
                && ![".tgz", ".tar", ".tar.gz"].iter().any(|ending| word.ends_with(ending))
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || more.contains(c))
        };
        if !is_plain(scope, "") || !is_plain(bare, "") || !is_plain(version, "^~<>=*|+ ") {
            return Err("its `package` and `version` must name a package in a registry".into());
        }
        Ok(Self::Npm {
            spec: format!("{name}@{version}"),
            registry: text("registry").map(str::to_owned),
        })
    }

    /// `owner/repo` is on GitHub.
    pub fn git_url(address: &str) -> String {
        match address.split_once('/') {
            Some((owner, repo)) if [owner, repo].into_iter().all(is_plugin_name) => {
                format!("https://github.com/{address}")
            }
            _ => address.to_owned(),
        }
    }
}
