//! Reads `keybindings.json`. What can't be used is left out and named, and the rest holds.

use std::io::ErrorKind;
use std::path::Path;

use clauded_proto::{limits, one_line};
use serde_json::Value;

use super::{Action, Context, Key, Keymap};

const QUOTED_CHARS: usize = 60;
/// The format's names for screens and features that the chat does not have. A file that was written
/// for Claude Code holds them, and has no mistake.
const FOREIGN_CONTEXTS: &str = "Attachments DiffDialog Doctor Footer Help Plugin Settings Tabs";
/// One that ends in a colon stands for all that start so.
const FOREIGN_ACTIONS: &str = "attachments: diff: doctor: footer: help: permission: plugin: \
    selection: settings: tabs: theme: voice: app:diffFileListDown app:diffFileListUp \
    app:openArtifact app:toggleBrief chat:thinkingToggle chat:workflowKeywordToggle \
    confirm:previousField confirm:toggleExplanation historySearch:cycleScope \
    modelPicker:thisSessionOnly transcript:toggleShowAll";

impl Keymap {
    /// The defaults, if there is no such file.
    pub(crate) fn read(path: &Path) -> Self {
        let mut keymap = Self::default();
        match blocks(path) {
            Ok(blocks) => blocks.iter().for_each(|block| keymap.take_block(block)),
            Err(problem) => keymap.problems.push(problem),
        }
        keymap
    }

    fn take_block(&mut self, block: &Value) {
        let name = block["context"].as_str().unwrap_or_default().trim();
        if FOREIGN_CONTEXTS.split(' ').any(|foreign| foreign == name) {
            return;
        }
        let Ok(context) = serde_json::from_value::<Context>(name.into()) else {
            let name = one_line(name, QUOTED_CHARS);
            return self
                .problems
                .push(format!("there is no context `{name}`, so its keys do nothing"));
        };
        let Some(bindings) = block["bindings"].as_object() else {
            return self
                .problems
                .push(format!("{name}: `bindings` must be an object of keys and actions"));
        };
        for (chord, action) in bindings.iter().filter(|(_, action)| !is_foreign(action)) {
            match binding(chord, action) {
                Ok((keys, action)) => self.bind(context, keys, action),
                Err(cause) => self
                    .problems
                    .push(format!("{name}, `{}`: {cause}", one_line(chord, QUOTED_CHARS))),
            }
        }
    }
}

fn is_foreign(action: &Value) -> bool {
    let name = action.as_str().unwrap_or_default();
    FOREIGN_ACTIONS.split(' ').any(|it| name == it || it.ends_with(':') && name.starts_with(it))
}

fn blocks(path: &Path) -> Result<Vec<Value>, String> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Ok(found) if !found.is_file() || found.len() > limits::SETTINGS_BYTES as u64 => {
            return Err("it must be a file of at most 1 MiB".into());
        }
        _ => {}
    }
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &Default::default());
    let Some(root) = parsed.map_err(|error| error.to_string())?.value else {
        return Ok(Vec::new());
    };
    match Value::from(root).get_mut("bindings").map(Value::take) {
        Some(Value::Array(blocks)) => Ok(blocks),
        _ => Err("it must hold an object whose `bindings` is a list".into()),
    }
}

fn binding(chord: &str, action: &Value) -> Result<(Vec<Key>, Option<Action>), String> {
    let keys = Key::chord(chord)
        .map_err(|part| format!("`{}` is no key", one_line(&part, QUOTED_CHARS)))?;
    let action = match action {
        Value::Null => None,
        Value::String(name) => Some(
            Action::named(name.trim())
                .ok_or_else(|| format!("there is no action `{}`", one_line(name, QUOTED_CHARS)))?,
        ),
        _ => return Err("the action must be a text in quotes, or null".into()),
    };
    let is_usual = matches!(
        action,
        Some(Action::Interrupt | Action::Exit | Action::Dismiss | Action::HalfPageDown)
    );
    match keys[0].is_reserved() && !(is_usual && keys.len() == 1) {
        true => Err("this key can't be bound anew".into()),
        false => Ok((keys, action)),
    }
}
