//! Images for a prompt. They are read here, since the files and the clipboard are this machine's.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use tokio::process::Command;

const IMAGE_BYTES: usize = 20 << 20;
const EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];
const CLIPBOARD_WAIT: Duration = Duration::from_secs(5);
const CLIPBOARD_READERS: [(&str, &[&str]); 3] = [
    ("wl-paste", &["--type", "image/png"]),
    ("xclip", &["-selection", "clipboard", "-target", "image/png", "-out"]),
    ("pngpaste", &["-"]),
];

/// In base64, if the text is an image's path as terminals paste a file that is dropped on them.
pub(super) fn dropped(pasted: &str) -> Option<String> {
    let path = pasted.trim().trim_matches(['\'', '"']);
    let path = match path.strip_prefix("file://") {
        Some(encoded) => encoded.replace("%20", " "),
        None => path.replace("\\ ", " "),
    };
    let path = PathBuf::from(path);
    let extension = path.extension()?.to_str()?.to_ascii_lowercase();
    let is_image = path.is_absolute() && EXTENSIONS.contains(&extension.as_str());
    path.metadata()
        .ok()
        .filter(|file| is_image && file.is_file() && file.len() <= IMAGE_BYTES as u64)?;
    Some(BASE64_STANDARD.encode(std::fs::read(path).ok()?))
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
