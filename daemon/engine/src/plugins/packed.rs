//! Plugins that come as one file: an npm package or a zip archive. Nothing in either runs.

use std::path::{Path, PathBuf};

use clauded_model::BaseUrl;
use clauded_proto::one_line;
use clauded_settings::PLUGIN_MANIFEST;
use reqwest::Url;
use reqwest::header::LOCATION;
use sha2::{Digest, Sha256};

use super::copy::{BYTES, ENTRIES, too_large};
use super::failed;
use super::source::Fetcher;
use crate::EngineError;
use crate::hooks::describe_request_error;

const DOWNLOAD_BYTES: usize = 64 << 20;
const REDIRECTS: usize = 5;
/// Folders that show that an archive's top is the plugin's root, and no wrapping.
const PARTS: [&str; 6] = [".claude-plugin", "agents", "bin", "commands", "hooks", "skills"];

/// Shell code for the file `$1`.
struct Format {
    list: &'static str,
    print: &'static str,
    unpack: &'static str,
}

const TAR: Format = Format {
    list: r#"tar -tzf "$1""#,
    print: r#"tar -xzOf "$1""#,
    unpack: r#"tar -xzf "$1" --no-same-owner"#,
};
const ZIP: Format =
    Format { list: r#"unzip -Z1 "$1""#, print: r#"unzip -p "$1""#, unpack: r#"unzip -qn "$1""# };

impl Fetcher<'_> {
    /// The user's own npm fetches it, with their registries and logins. Returns its root.
    pub(super) async fn npm_package(
        &self,
        spec: &str,
        registry: Option<&str>,
    ) -> Result<PathBuf, EngineError> {
        let folder = self.new_folder("package")?;
        let registry = registry.map(|address| format!("--registry={address}"));
        let mut args = vec!["pack", "--ignore-scripts", "--loglevel=error"];
        args.extend(registry.as_deref().into_iter().chain(["--", spec]));
        self.run("npm pack", "npm", &args, &folder).await?;
        let mut files = folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
        let file = files.find(|path| path.extension().is_some_and(|ending| ending == "tgz"));
        self.unpack(&file.ok_or_else(|| EngineError::invalid("npm pack left no file"))?, &TAR).await
    }

    /// Returns its root.
    pub(super) async fn archive(
        &self,
        url: &str,
        sha256: Option<&str>,
    ) -> Result<PathBuf, EngineError> {
        let (file, digest) = self.download(url, "plugin.zip").await?;
        if let Some(wanted) = sha256.filter(|wanted| !wanted.eq_ignore_ascii_case(&digest)) {
            return Err(EngineError::invalid(format!(
                "the archive's SHA-256 is {digest}, but its marketplace says {}",
                one_line(wanted, 80)
            )));
        }
        self.unpack(&file, &ZIP).await
    }

    /// Returns the file, and its SHA-256.
    pub(super) async fn download(
        &self,
        url: &str,
        name: &str,
    ) -> Result<(PathBuf, String), EngineError> {
        let bytes = tokio::time::timeout_at(self.deadline.into(), self.get(url)).await;
        let bytes = bytes.unwrap_or(Err("it took too long".into())).map_err(|cause| {
            // The query may hold a token.
            let address = one_line(url.split('?').next().unwrap_or_default(), 300);
            EngineError::invalid(format!("could not download {address}: {cause}"))
        })?;
        let file = self.new_folder("downloads")?.join(name);
        let digest = hex::encode(Sha256::digest(&bytes));
        tokio::fs::write(&file, bytes).await.map_err(|error| failed("write", &file, &error))?;
        Ok((file, digest))
    }

    async fn get(&self, url: &str) -> Result<Vec<u8>, String> {
        let mut url = Url::parse(url).map_err(|error| error.to_string())?;
        for _ in 0..=REDIRECTS {
            let origin = BaseUrl::parse(&url.origin().ascii_serialization()).ok();
            let origin = origin.filter(|_| url.scheme() == "https");
            let origin = origin.ok_or("what will run with your rights must come over https")?;
            let client = self.engine.provider.client_for(&origin, &self.env);
            let request = client.map_err(|error| error.to_string())?.get(url.clone());
            let mut response = request.send().await.map_err(describe_request_error)?;
            let location = response.headers().get(LOCATION).and_then(|it| it.to_str().ok());
            if let Some(location) = location.filter(|_| response.status().is_redirection()) {
                url = url.join(location).map_err(|error| error.to_string())?;
                continue;
            } else if !response.status().is_success() {
                return Err(format!("the answer was {}", response.status()));
            }
            let mut bytes = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(describe_request_error)? {
                bytes.extend_from_slice(&chunk);
                if bytes.len() > DOWNLOAD_BYTES {
                    return Err(format!("it has more than {} MiB", DOWNLOAD_BYTES >> 20));
                }
            }
            return Ok(bytes);
        }
        Err(format!("it redirects more than {REDIRECTS} times"))
    }

    /// What it would unpack to is measured first, since the sizes that it states may be false.
    async fn unpack(&self, file: &Path, format: &Format) -> Result<PathBuf, EngineError> {
        let (folder, Format { list, print, unpack }) = (self.new_folder("unpacked")?, format);
        let script = format!(
            r#"unset TAR_OPTIONS UNZIP UNZIPOPT ZIPINFO
            if [ $({list} | head -n {ENTRIES} | wc -l) -ge {ENTRIES} ] ||
                [ $({print} | head -c {BYTES} | wc -c) -ge {BYTES} ]
            then printf %s "$2" >&2; exit 1; fi
            {unpack}; status=$?; chmod -R u+rwX .; exit $status"#
        );
        let (file, limits) = (file.to_string_lossy(), too_large().to_string());
        self.run("unpacking", "sh", &["-c", &script, "sh", &file, &limits], &folder).await?;

        let entries = folder.read_dir().into_iter().flatten().flatten();
        let entries: Vec<_> = entries.filter(|entry| entry.file_name() != "__MACOSX").collect();
        Ok(match &entries[..] {
            [only]
                if only.file_type().is_ok_and(|kind| kind.is_dir())
                    && (only.path().join(PLUGIN_MANIFEST).exists()
                        || !PARTS.iter().any(|part| only.file_name() == *part)) =>
            {
                only.path()
            }
            _ => folder,
        })
    }
}
