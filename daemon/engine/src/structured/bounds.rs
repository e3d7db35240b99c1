//! What a schema may cost. The validator recurses with no limit and can't be stopped, so a schema
//! from a program or a model could overflow the daemon's stack, or keep a thread busy for ever.

use std::collections::HashMap;

use serde_json::{Map, Value};

/// Of a schema's objects and arrays. Compiling takes a dozen large frames for each.
pub(super) const NESTING: usize = 32;
/// Parts of the schema that apply within one another, and in all.
const DEPTH: usize = 150;
const STEPS: u32 = 1_000_000;

/// Visits each pair of a part and a value that the validator might.
struct Walk<'a> {
    /// Anchors by `#name`, and embedded schemas by the last segment of their id.
    named: HashMap<String, Vec<&'a Value>>,
    steps: u32,
}

pub(super) fn nests_within(value: &Value, levels: usize) -> bool {
    match value {
        Value::Object(_) | Value::Array(_) if levels == 0 => false,
        Value::Object(fields) => fields.values().all(|it| nests_within(it, levels - 1)),
        Value::Array(items) => items.iter().all(|it| nests_within(it, levels - 1)),
        _ => true,
    }
}

/// Whether `answer` can be checked against `schema` within the bounds.
pub(super) fn is_affordable(schema: &Value, answer: &Value) -> bool {
    let mut walk = Walk { named: HashMap::new(), steps: STEPS };
    walk.note_names(schema);
    walk.visit(schema, schema, answer, DEPTH)
}

impl<'a> Walk<'a> {
    fn note_names(&mut self, part: &'a Value) {
        let anchors = ["$anchor", "$dynamicAnchor"].map(|key| part[key].as_str());
        let anchors = anchors.into_iter().flatten().map(|name| format!("#{name}"));
        for name in anchors.chain(id_of(part).map(|id| last_segment(id).to_owned())) {
            self.named.entry(name).or_default().push(part);
        }
        match part {
            Value::Object(fields) => fields.values().for_each(|it| self.note_names(it)),
            Value::Array(items) => items.iter().for_each(|it| self.note_names(it)),
            _ => {}
        }
    }

    /// `base` is the schema that the references in `part` start from.
    fn visit(&mut self, base: &'a Value, part: &'a Value, value: &Value, depth: usize) -> bool {
        if depth == 0 || self.steps == 0 {
            return false;
        }
        self.steps -= 1;
        let Value::Object(fields) = part else { return true };
        let base = if id_of(part).is_some_and(|id| !id.starts_with('#')) { part } else { base };
        for (key, inner) in fields {
            let is_within = match key.as_str() {
                "$ref" | "$dynamicRef" | "$recursiveRef" => {
                    let targets = self.targets(base, inner.as_str().unwrap_or_default());
                    targets.is_some_and(|targets| {
                        if targets.is_empty() {
                            return nests_within(value, NESTING / 2);
                        }
                        targets.into_iter().all(|(base, it)| self.visit(base, it, value, depth - 1))
                    })
                }
                _ => pairs(fields, key, inner, value)
                    .all(|(part, value)| self.visit(base, part, value, depth - 1)),
            };
            if !is_within {
                return false;
            }
        }
        true
    }

    /// All that a reference may mean, each after its base. `None` if that can't be told.
    fn targets(&self, base: &'a Value, reference: &str) -> Option<Vec<(&'a Value, &'a Value)>> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = unescaped(fragment);
        let found: Vec<_> = if !fragment.is_empty() && !fragment.starts_with('/') {
            let anchored = self.named.get(&format!("#{fragment}"));
            anchored.into_iter().flatten().map(|it| (base, *it)).collect()
        } else {
            let bases = match address {
                "" => vec![base],
                _ => self.named.get(last_segment(address)).cloned().unwrap_or_default(),
            };
            bases.into_iter().filter_map(|base| Some((base, base.pointer(&fragment)?))).collect()
        };
        // The drafts' own schemas are built in, and so have no part here.
        let is_a_draft = address.contains("://json-schema.org/");
        (!found.is_empty() || is_a_draft).then_some(found)
    }
}

/// What one keyword applies to what. Where that takes work to tell, it errs towards more.
fn pairs<'a: 'v, 'v>(
    fields: &'a Map<String, Value>,
    key: &str,
    inner: &'a Value,
    value: &'v Value,
) -> Box<dyn Iterator<Item = (&'a Value, &'v Value)> + 'v> {
    static NAME: Value = Value::Null;
    let (members, items) = (value.as_object().into_iter().flatten(), value.as_array());
    let items = items.into_iter().flatten();
    match (key, inner) {
        ("allOf" | "anyOf" | "oneOf", Value::Array(parts)) => {
            Box::new(parts.iter().map(move |part| (part, value)))
        }
        ("not" | "if" | "then" | "else", _) => Box::new(std::iter::once((inner, value))),
        ("dependentSchemas" | "dependencies", Value::Object(parts)) => {
            Box::new(parts.values().map(move |part| (part, value)))
        }
        ("properties", Value::Object(parts)) => {
            Box::new(members.filter_map(move |(name, it)| Some((parts.get(name)?, it))))
        }
        ("patternProperties", Value::Object(parts)) => {
            Box::new(members.flat_map(move |(_, it)| parts.values().map(move |part| (part, it))))
        }
        ("additionalProperties" | "unevaluatedProperties", _) => {
            let listed = fields.get("properties");
            let others =
                members.filter(move |(name, _)| listed.and_then(|it| it.get(*name)).is_none());
            Box::new(others.map(move |(_, it)| (inner, it)))
        }
        ("propertyNames", _) => Box::new(members.map(move |_| (inner, &NAME))),
        ("items" | "prefixItems", Value::Array(parts)) => Box::new(parts.iter().zip(items)),
        ("items" | "additionalItems" | "unevaluatedItems" | "contains", _) => {
            Box::new(items.map(move |it| (inner, it)))
        }
        _ => Box::new(std::iter::empty()),
    }
}

/// Draft 4 has it without the dollar.
fn id_of(part: &Value) -> Option<&str> {
    part["$id"].as_str().or(part["id"].as_str())
}

fn last_segment(address: &str) -> &str {
    address.trim_end_matches('#').rsplit('/').next().unwrap_or_default()
}

fn unescaped(fragment: &str) -> String {
    let mut pieces = fragment.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2).unwrap_or(("", piece));
        bytes.extend(u8::from_str_radix(digits, 16).ok());
        bytes.extend_from_slice(rest.as_bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
