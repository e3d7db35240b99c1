//! A Markdown file reads the same with either line ending, and no field of valid YAML is lost.

use clauded_settings::{Frontmatter, references};
use yaml_rust2::{Yaml, YamlLoader};

const NAMES: [&str; 4] = ["name", "tools", "paths", "hooks"];

pub fn check(text: &str) {
    references(text);
    let text = format!("---\n{}\n---\nBody", text.replace('\r', ""));
    assert_eq!(read(&text), read(&text.replace('\n', "\r\n")), "{text:?}");

    let Ok((fields, "Body")) = Frontmatter::split(&text) else { return };
    // Aliases and tags are taken literally on purpose.
    if text.contains(['*', '!', '\0']) || has_unindented_item(&text) {
        return;
    }
    let Ok(documents) = YamlLoader::load_from_str(&text) else { return };
    for name in NAMES {
        match &documents[0][name] {
            Yaml::String(value) if !value.trim().is_empty() => {
                assert!(fields.value(name).is_some(), "{name} is lost from {text:?}");
            }
            Yaml::Array(items) => {
                let count = fields.value(name).and_then(|value| value.as_array()).map(Vec::len);
                let is_refused = fields.list(name).is_err();
                let is_flat = items.iter().all(|item| item.as_str().is_some());
                assert!(!is_flat || is_refused || count == Some(items.len()), "{name} in {text:?}");
            }
            _ => {}
        }
    }
}

fn read(text: &str) -> String {
    let fields = Frontmatter::split(text).map(|(fields, body)| {
        let read = |name| {
            let lists = (fields.list(name), fields.words(name));
            format!("{:?}", (fields.value(name), fields.text(name), fields.flag(name), lists))
        };
        (NAMES.map(read), body.replace('\r', ""))
    });
    format!("{fields:?}")
}

/// YAML forbids that inside brackets, and only this loader takes it. For us the line is a field.
fn has_unindented_item(text: &str) -> bool {
    let (_, after) = text.split_once('[').unwrap_or_default();
    after.lines().skip(1).any(|line| !line.starts_with(' ') && line.contains(':'))
}
