//! Reads `table.txt`, whose header explains the fields.

use std::collections::HashMap;
use std::sync::LazyLock;

static TABLE: LazyLock<HashMap<&str, Program>> = LazyLock::new(|| parse(include_str!("table.txt")));

/// Each field's value is a list with spaces between its items.
#[derive(Debug, Clone, Default)]
pub(super) struct Program {
    fields: Vec<(&'static str, String)>,
}

pub(super) fn find(name: &str) -> Option<&'static Program> {
    TABLE.get(name)
}

impl Program {
    pub(super) fn field(&self, key: &str) -> Option<&str> {
        self.fields.iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str())
    }

    pub(super) fn list(&self, key: &str) -> &str {
        self.field(key).unwrap_or_default()
    }
}

fn parse(text: &'static str) -> HashMap<&'static str, Program> {
    let mut table = HashMap::new();
    for section in text.split("\n[").skip(1) {
        let (names, body) = section.split_once("]\n").unwrap_or_default();
        let mut program = Program::default();
        for line in body.lines().filter(|line| !line.is_empty()) {
            let (key, value) = line.split_once(' ').unwrap_or((line, ""));
            match program.fields.iter_mut().find(|(name, _)| *name == key) {
                Some((_, list)) => list.extend([" ", value]),
                None => program.fields.push((key, value.to_owned())),
            }
        }
        table.extend(names.split(", ").map(|name| (name, program.clone())));
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A misspelled `never` would silently make a program harmless.
    #[test]
    fn the_table_uses_only_the_fields_that_its_header_explains() {
        let header = include_str!("table.txt").split("\n[").next().unwrap();
        for (name, program) in TABLE.iter() {
            for (key, _) in &program.fields {
                assert!(header.contains(&format!("\n# {key}  ")), "{name}: {key}");
            }
            let kinds = ["text", "list", "read", "write", "copy", "move"];
            assert!(kinds.contains(&program.list("operands")), "{name}");
            assert!(["", "edits", "other"].contains(&program.list("effect")), "{name}");
        }
    }
}
