//! One settings file, flattened.

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use serde_json::Value;

use super::keys;

/// Each value gets a copy of its whole key, so a small file could otherwise take gigabytes.
const KEY_BYTES: usize = 16 << 20;

#[derive(Debug, Default)]
pub(super) struct Document {
    /// In the order of the file. A key that is written twice is here twice, so no rule is lost.
    pub(super) entries: Vec<Entry>,
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) value: Value,
    /// It is one item of a list. An empty list is one entry that is no item.
    pub(super) is_item: bool,
    pub(super) line: Option<u32>,
}

impl Document {
    /// Comments and trailing commas are fine. The error names the line.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
        let mut document = Self::default();
        let line_starts: Vec<_> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        let line_of = |offset| line_starts.partition_point(|start| *start <= offset) as u32 + 1;
        match parsed.map_err(|error| error.to_string())?.value {
            None => {}
            Some(object @ ast::Value::Object(_)) => {
                let mut room = KEY_BYTES;
                document
                    .flatten(String::new(), object, &line_of, &mut room)
                    .ok_or("it has too many values under very long keys")?;
            }
            Some(other) => {
                return Err(format!("line {} must open an object with {{", line_of(other.start())));
            }
        }
        // Some programs write an empty object as `[]`.
        let is_empty_list = |entry: &Entry| entry.value.as_array().is_some_and(Vec::is_empty);
        document.entries.retain(|it| !(is_empty_list(it) && keys::misshapen(&it.key).is_some()));
        // Whatever is inside such a value can't be found, and may be a deny rule.
        let misshapen =
            document.entries.iter().find_map(|entry| Some((entry, keys::misshapen(&entry.key)?)));
        match misshapen {
            Some((entry, cause)) => Err(format!("{cause}, on line {}", entry.line.unwrap_or(1))),
            None => Ok(document),
        }
    }

    /// `None` if the keys need more bytes than there is `room` for.
    fn flatten(
        &mut self,
        key: String,
        value: ast::Value<'_>,
        line_of: &dyn Fn(usize) -> u32,
        room: &mut usize,
    ) -> Option<()> {
        let copies = value.as_array().map_or(1, |array| array.elements.len().max(1));
        *room = room.checked_sub(key.len().checked_mul(copies)?)?;
        let mut push = |value: ast::Value<'_>, is_item| {
            let line = Some(line_of(value.start()));
            self.entries.push(Entry { key: key.clone(), value: value.into(), is_item, line });
        };
        match value {
            ast::Value::NullKeyword(_) => {}
            ast::Value::Array(array) if !array.elements.is_empty() => {
                array.elements.into_iter().for_each(|item| push(item, true));
            }
            ast::Value::Object(object) => {
                for property in object.properties {
                    let dot = if key.is_empty() { "" } else { "." };
                    let key = format!("{key}{dot}{}", property.name.as_str());
                    self.flatten(key, property.value, line_of, room)?;
                }
            }
            value => push(value, false),
        }
        Some(())
    }
}
