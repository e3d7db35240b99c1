//! Images for a prompt. They are read here, since the files and the clipboard are this machine's.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use tokio::process::Command;

const IMAGE_BYTES: usize = 20 << 20;
const DROPPED_FILES: usize = 20;
const EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];
const CLIPBOARD_WAIT: Duration = Duration::from_secs(5);
const CLIPBOARD_READERS: [(&str, &[&str]); 3] = [
    ("wl-paste", &["--type", "image/png"]),
    ("xclip", &["-selection", "clipboard", "-target", "image/png", "-out"]),
    ("pngpaste", &["-"]),
];

/// In base64, if the text is the paths of images as terminals paste files that are dropped on them:
/// one as it is, or any number quoted for a shell.
pub(super) fn dropped(pasted: &str) -> Option<Vec<String>> {
    let line =
        Some(pasted.trim()).filter(|line| !line.is_empty() && !line.contains(['\n', '\r']))?;
    let paths = image_at(line).map(|path| vec![path]).or_else(|| {
        // A shell would drop a comment.
        let words =
            shlex::split(line).filter(|it| it.len() <= DROPPED_FILES && !line.contains(" #"));
        words.filter(|words| !words.is_empty())?.iter().map(|word| image_at(word)).collect()
    })?;
    paths.iter().map(|path| Some(BASE64_STANDARD.encode(std::fs::read(path).ok()?))).collect()
}

fn image_at(word: &str) -> Option<PathBuf> {
    let path = match url::Url::parse(word) {
        Ok(url) if url.scheme() == "file" => url.to_file_path().ok()?,
        _ => PathBuf::from(word),
    };
    let extension = path.extension()?.to_str()?.to_ascii_lowercase();
    let is_image = path.is_absolute()
        && EXTENSIONS.contains(&extension.as_str())
        && path.metadata().is_ok_and(|file| file.is_file() && file.len() <= IMAGE_BYTES as u64);
    is_image.then_some(path)
}

/// In base64, or why there is none.
pub(super) async fn from_clipboard() -> Result<String, String> {
    let mut cause = "pasting an image needs wl-paste, xclip or pngpaste; or drop its file here";
    for (program, args) in CLIPBOARD_READERS {
        let mut command = Command::new(program);
        let output = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output();
        let Ok(Ok(output)) = tokio::time::timeout(CLIPBOARD_WAIT, output).await else { continue };
        cause = match output.stdout.len() {
            _ if !output.stdout.starts_with(b"\x89PNG") => "there is no image in the clipboard",
            ..=IMAGE_BYTES => return Ok(BASE64_STANDARD.encode(output.stdout)),
            _ => "the image in the clipboard is larger than 20 MiB",
        };
    }
    Err(cause.to_owned())
}
