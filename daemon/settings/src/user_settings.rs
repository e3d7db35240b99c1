//! The user's own `settings.json`. It is read in place, and keys that we don't use are passed over.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clauded_proto::Env;
use serde::Deserialize;
use serde_json::Value;

use crate::SettingsError;
use crate::text::read_text;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UserSettings {
    /// A shell command that prints a key.
    pub api_key_helper: Option<String>,
    pub model: Option<String>,
    env: Option<BTreeMap<String, Value>>,
}

impl UserSettings {
    /// From the `.claude` folder that this environment points to.
    pub fn load(env: &Env) -> Result<Self, SettingsError> {
        let variable = |name| env.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder =
            variable("CLAUDE_CONFIG_DIR").or_else(|| Some(variable("HOME")?.join(".claude")));
        let Some(path) = folder.map(|folder| folder.join("settings.json")) else {
            return Ok(Self::default());
        };
        let text = read_text(&path)?.unwrap_or_default();
        match jsonc_parser::parse_to_serde_value::<Option<Self>>(&text, &Default::default()) {
            Ok(settings) => Ok(settings.unwrap_or_default()),
            Err(error) => Err(SettingsError::Invalid { path, cause: error.to_string() }),
        }
    }

    /// The variables that the settings add. People write numbers and booleans unquoted.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        self.env.iter().flatten().filter_map(|(name, value)| match value {
            Value::Null => None,
            Value::String(text) => Some((name.clone(), text.clone())),
            other => Some((name.clone(), other.to_string())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<UserSettings, SettingsError> {
        let folder = tempfile::TempDir::new().unwrap();
        std::fs::write(folder.path().join("settings.json"), text).unwrap();
        let path = folder.path().to_str().unwrap().to_owned();
        UserSettings::load(&Env::from([("CLAUDE_CONFIG_DIR".into(), path)]))
    }

    #[test]
    fn settings_load_as_people_save_them() {
        let text =
            "\u{feff}{\r\n // mine\r\n \"model\": \"opus\", \"env\": {\"N\": 5,}, \"x\": [],}";
        let settings = load(text).unwrap();
        assert_eq!(settings.model.as_deref(), Some("opus"));
        assert_eq!(settings.variables().collect::<Vec<_>>(), [("N".into(), "5".into())]);
        assert!(load("").unwrap().model.is_none());
    }

    #[test]
    fn a_broken_file_is_named_with_its_line() {
        let message = load("{\n\"model\": \"opus\n}").err().unwrap().to_string();
        assert!(message.contains("settings.json") && message.contains("line 2"), "{message}");
    }
}
