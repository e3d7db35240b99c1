//! The flags that replace the system prompt, or add to it.

use std::io::{self, Read};

use clauded_proto::limits;

#[derive(clap::Args, Default)]
pub(crate) struct SystemPromptFlags {
    /// Replace the built-in system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// The same, with a file's text
    #[arg(long, value_name = "FILE", value_parser = text_of, conflicts_with = "system_prompt")]
    system_prompt_file: Option<String>,
    /// Add to the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append_system_prompt: Option<String>,
    /// The same, with a file's text
    #[arg(long, value_name = "FILE", value_parser = text_of, conflicts_with = "append_system_prompt")]
    append_system_prompt_file: Option<String>,
}

impl SystemPromptFlags {
    pub(crate) fn replacement(&self) -> Option<String> {
        self.system_prompt.clone().or_else(|| self.system_prompt_file.clone())
    }

    pub(crate) fn addition(&self) -> Option<String> {
        self.append_system_prompt.clone().or_else(|| self.append_system_prompt_file.clone())
    }
}

/// A pipe will do, as from `<(command)`.
fn text_of(path: &str) -> io::Result<String> {
    let (mut bytes, limit) = (Vec::new(), limits::PROMPT_TEXT_BYTES);
    if std::fs::File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("it is larger than {limit} bytes")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").trim_end().into())
        }
        _ => Err(io::Error::other("it is not UTF-8 text; save it as that")),
    }
}
