//! The key that `claudectl login` saved.

use std::io::ErrorKind;
use std::path::Path;

use clauded_proto::ApiKind;
use serde::{Deserialize, Serialize};

use crate::SettingsError;
use crate::text::{read_text, write_private};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    pub base_url: String,
    #[serde(default)]
    pub kind: ApiKind,
    pub api_key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

impl Login {
    pub fn load(path: &Path) -> Result<Option<Self>, SettingsError> {
        let parse = |text: String| {
            // The parser's own message could quote the key.
            serde_json::from_str(&text).map_err(|error| SettingsError::Invalid {
                path: path.to_owned(),
                cause: format!("see line {}, or run `claudectl login` again", error.line()),
            })
        };
        read_text(path)?.map(parse).transpose()
    }

    pub fn save(&self, path: &Path) -> Result<(), SettingsError> {
        write_private(path, &format!("{:#}\n", serde_json::json!(self)))
    }

    /// Returns whether there was one.
    pub fn remove(path: &Path) -> Result<bool, SettingsError> {
        match std::fs::remove_file(path) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(source) => Err(SettingsError::File { path: path.to_owned(), source }),
        }
    }
}
