//! Reads a call's input, with errors that tell the model which parameter to fix and how.
//!
//! Models send `null` for what they leave out, and quote numbers and booleans. Both are accepted.

use clauded_proto::one_line;
use serde_json::{Map, Value};

use crate::{ToolError, ToolSpec};

/// Parameters that Claude Code's tools have, and that skills, hooks and a model's habits therefore
/// bring. No schema offers them, and they fail no call. docs/tools.md says what becomes of each.
const UNOFFERED: &[(&str, &str)] = &[
    ("AskUserQuestion", "annotations"),
    ("AskUserQuestion", "metadata"),
    ("an item of `options`", "preview"),
    ("Bash", "allowed_domains"),
    ("ExitPlanMode", "allowedPrompts"),
    ("ExitWorktree", "discard_changes"),
    ("Monitor", "allowed_domains"),
    ("Read", "allow_large"),
    ("ScheduleWakeup", "noop"),
    ("TaskStop", "shell_id"),
];

/// An input object whose keys the tool all knows.
pub struct Arguments<'a> {
    object: &'a Map<String, Value>,
    schema: &'a Value,
}

impl<'a> Arguments<'a> {
    pub fn new(spec: &'a ToolSpec, input: &'a Value) -> Result<Self, ToolError> {
        Self::with_schema(&spec.name, &spec.input_schema, input)
    }

    fn with_schema(owner: &str, schema: &'a Value, input: &'a Value) -> Result<Self, ToolError> {
        let properties = &schema["properties"];
        let known = || {
            let names = properties.as_object().into_iter().flat_map(Map::keys);
            names.map(String::as_str).collect::<Vec<_>>().join(", ")
        };
        let Some(object) = input.as_object() else {
            let message = format!("{owner} takes an object with these parameters: {}.", known());
            return Err(ToolError::InvalidInput(message));
        };
        let is_known =
            |name: &str| properties.get(name).is_some() || UNOFFERED.contains(&(owner, name));
        match object.keys().find(|name| !is_known(name)) {
            Some(name) => Err(ToolError::InvalidInput(format!(
                "{owner} has no parameter `{}`. Its parameters are: {}.",
                one_line(name, 80),
                known()
            ))),
            None => Ok(Self { object, schema }),
        }
    }

    pub fn value(&self, name: &str) -> Option<&'a Value> {
        self.object.get(name).filter(|value| !value.is_null())
    }

    /// A required string, which may be empty.
    pub fn string(&self, name: &str) -> Result<&'a str, ToolError> {
        self.value(name).and_then(Value::as_str).ok_or_else(|| self.expected(name, "a string"))
    }

    pub fn non_empty_string(&self, name: &str) -> Result<&'a str, ToolError> {
        self.optional_string(name)?.ok_or_else(|| self.expected(name, "a non-empty string"))
    }

    /// An empty string counts as absent.
    pub fn optional_string(&self, name: &str) -> Result<Option<&'a str>, ToolError> {
        let text = self.value(name).map(|_| self.string(name)).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub fn number(&self, name: &str, least: u64) -> Result<Option<u64>, ToolError> {
        let Some(value) = self.value(name) else { return Ok(None) };
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        match number {
            Some(number) if number >= least as f64 && number.fract() == 0.0 => {
                Ok(Some(number as u64))
            }
            _ => Err(self.expected(name, &format!("a whole number, {least} or more"))),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool, ToolError> {
        let Some(value) = self.value(name) else { return Ok(default) };
        let flag = value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok());
        flag.ok_or_else(|| self.expected(name, "true or false"))
    }

    /// An array of objects, within the schema's `minItems` and `maxItems`. Absent is empty.
    pub fn objects(&self, name: &str) -> Result<Vec<Self>, ToolError> {
        let schema = &self.schema["properties"][name];
        let least = schema["minItems"].as_u64().unwrap_or(0);
        let most = schema["maxItems"].as_u64().unwrap_or(u64::MAX);
        let items = self.value(name).map_or(Some(&[][..]), |value| Some(value.as_array()?));
        let items =
            items.filter(|items| (least..=most).contains(&(items.len() as u64))).ok_or_else(
                || self.expected(name, &format!("an array of {least} to {most} objects")),
            )?;
        let owner = format!("an item of `{name}`");
        items.iter().map(|item| Self::with_schema(&owner, &schema["items"], item)).collect()
    }

    pub fn expected(&self, name: &str, what: &str) -> ToolError {
        ToolError::InvalidInput(match self.value(name) {
            Some(value) => {
                format!("`{name}` must be {what}, but is {}.", one_line(&value.to_string(), 80))
            }
            None => format!("`{name}` is missing. It must be {what}."),
        })
    }
}
