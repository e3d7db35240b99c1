//! Makes a server's input schema one that the provider accepts, since a single bad one would have
//! it refuse every request.

use serde_json::{Map, Value, json};

use super::items;

const SCHEMA_BYTES: usize = 200_000;
const DEPTH: usize = 8;
/// A definition is stored inside a record, and JSON that is nested past 128 can't be read back.
const NESTING: usize = 64;
const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];

/// Also returns what the schema can no longer say, for the description.
pub(super) fn adapt(mut schema: Value) -> Result<(Value, String), String> {
    if schema.to_string().len() > SCHEMA_BYTES {
        return Err(format!("its schema has over {SCHEMA_BYTES} bytes"));
    }
    if nesting(&schema) > NESTING {
        return Err(format!("its schema is nested more than {NESTING} deep"));
    }
    if schema.is_object() {
        modernize(&mut schema);
    }
    let mut adapted = match &schema {
        Value::Null => Map::new(),
        Value::Object(fields) => fields.clone(),
        _ => return Err("its schema is no object".into()),
    };
    let mut merged = Merged::default();
    merged.add(&schema, &schema, true, 0);
    let is_plain = |name: &str| {
        (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    if let Some(name) = merged.properties.iter().map(|(name, _)| name).find(|name| !is_plain(name))
    {
        return Err(format!("the provider refuses a parameter named {name:.80?}"));
    }
    adapted
        .retain(|key, _| !["oneOf", "anyOf", "allOf", "$ref", "required"].contains(&key.as_str()));
    adapted.insert("type".into(), "object".into());
    let properties = merged.properties.into_iter().map(|(name, forms)| (name, forms.joined()));
    adapted.insert("properties".into(), properties.collect());
    if !merged.required.is_empty() {
        adapted.insert("required".into(), merged.required.into());
    }
    let note = match merged.choices.is_empty() {
        true => String::new(),
        false => format!("\nGive one of these sets of parameters: {}.", merged.choices.join("; ")),
    };
    let mut adapted = Value::from(adapted);
    let whole = adapted.clone();
    drop_dead_references(&mut adapted, &whole);
    Ok((adapted, note))
}

/// Those that led through a keyword which has gone. The server still checks its input.
fn drop_dead_references(part: &mut Value, whole: &Value) {
    let pointer = part["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
    let is_dead = pointer.is_some_and(|it| it.starts_with('/') && whole.pointer(it).is_none());
    match part {
        Value::Object(fields) => {
            fields.retain(|keyword, _| !is_dead || keyword != "$ref");
            fields.values_mut().for_each(|inner| drop_dead_references(inner, whole));
        }
        Value::Array(parts) => parts.iter_mut().for_each(|it| drop_dead_references(it, whole)),
        _ => {}
    }
}

fn nesting(value: &Value) -> usize {
    let fields = value.as_object().into_iter().flat_map(Map::values);
    fields.chain(items(value)).map(|inner| 1 + nesting(inner)).max().unwrap_or(0)
}

/// The provider takes only draft 2020-12. What older drafts spell otherwise is translated, and a
/// keyword that no draft allows in that form is dropped.
fn modernize(schema: &mut Value) {
    let Value::Object(fields) = schema else {
        return *schema = schema.as_bool().map_or(json!({}), Value::from);
    };
    let properties = fields.get("properties").and_then(Value::as_object).into_iter().flatten();
    let marked = properties.filter(|(_, it)| it["required"] == true).map(|(name, _)| json!(name));
    let mut required = Vec::new();
    for name in fields.get("required").map_or(&[][..], items).iter().cloned().chain(marked) {
        required.extend((name.is_string() && !required.contains(&name)).then_some(name));
    }
    match required.is_empty() {
        true => fields.shift_remove("required"),
        false => fields.insert("required".into(), required.into()),
    };
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if fields.get(flag).is_some_and(|flag| flag == true) {
            let bound = fields.shift_remove(bound).unwrap_or_default();
            fields.insert(flag.into(), bound);
        }
    }
    if let Some(tuple) = fields.get_mut("items").filter(|it| it.is_array()).map(Value::take) {
        let rest = fields.shift_remove("additionalItems").unwrap_or(json!({}));
        fields.extend([("prefixItems".into(), tuple), ("items".into(), rest)]);
    }
    let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
    fields.retain(|keyword, value| match &**keyword {
        "$defs" | "definitions" | "properties" | "patternProperties" | "dependentSchemas" => {
            value.as_object_mut().map(|named| named.values_mut().for_each(modernize)).is_some()
        }
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => {
            let parts = value.as_array_mut().filter(|parts| !parts.is_empty());
            parts.map(|parts| parts.iter_mut().for_each(modernize)).is_some()
        }
        "additionalProperties"
        | "contains"
        | "else"
        | "if"
        | "items"
        | "not"
        | "propertyNames"
        | "then" => {
            modernize(value);
            true
        }
        "type" => is_type(value) || (!items(value).is_empty() && items(value).iter().all(is_type)),
        "exclusiveMaximum" | "exclusiveMinimum" | "maximum" | "minimum" | "multipleOf" => {
            value.is_number()
        }
        "maxItems" | "maxLength" | "minItems" | "minLength" => value.is_u64(),
        "$ref" | "description" | "format" | "pattern" | "title" => value.is_string(),
        "enum" | "examples" => value.is_array(),
        _ => true,
    });
}

/// The different things that the parts of a schema say of one parameter.
#[derive(Default)]
struct Forms<'a> {
    /// Each with whether it holds in every case.
    all: Vec<(&'a Value, bool)>,
}

impl Forms<'_> {
    fn joined(self) -> Value {
        let join =
            if self.all.iter().all(|(_, is_binding)| *is_binding) { "allOf" } else { "anyOf" };
        match self.all[..] {
            [(only, _)] => only.clone(),
            _ => json!({ join: Vec::from_iter(self.all.iter().map(|(form, _)| form)) }),
        }
    }
}

#[derive(Default)]
struct Merged<'a> {
    /// In the order of their first mention.
    properties: Vec<(&'a str, Forms<'a>)>,
    required: Vec<Value>,
    choices: Vec<String>,
    /// References can lead to one part many times over.
    visits: usize,
}

impl<'a> Merged<'a> {
    fn add(&mut self, root: &'a Value, part: &'a Value, is_binding: bool, depth: usize) {
        self.visits += 1 + part["properties"].as_object().map_or(0, Map::len) / 10;
        if depth > DEPTH || self.visits > 2000 {
            return;
        }
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            let place = self.properties.iter().position(|(known, _)| known == name);
            let place = place.unwrap_or_else(|| {
                self.properties.push((name, Forms::default()));
                self.properties.len() - 1
            });
            let forms = &mut self.properties[place].1.all;
            if forms.iter().all(|(known, _)| *known != property) {
                forms.push((property, is_binding));
            }
        }
        let names: Vec<_> = items(&part["required"]).iter().filter_map(Value::as_str).collect();
        if is_binding {
            let new = names.into_iter().map(Value::from).filter(|it| !self.required.contains(it));
            self.required.extend(new.collect::<Vec<_>>());
        } else if !names.is_empty() {
            self.choices.push(names.join(" and "));
        }
        let pointer = part["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
        for inner in
            pointer.and_then(|it| root.pointer(it)).into_iter().chain(items(&part["allOf"]))
        {
            self.add(root, inner, is_binding, depth + 1);
        }
        for choice in items(&part["oneOf"]).iter().chain(items(&part["anyOf"])) {
            self.add(root, choice, false, depth + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_union_stays_flat_and_a_deep_schema_is_refused() {
        let variant = |kind| json!({ "properties": { "kind": { "const": kind } } });
        let (schema, _) = adapt(json!({ "oneOf": Vec::from_iter((0..100).map(variant)) })).unwrap();
        assert_eq!(items(&schema["properties"]["kind"]["anyOf"]).len(), 100);
        assert_eq!(nesting(&schema), 5);
        let deep = (0..40).fold(json!({}), |inner, _| json!({ "properties": { "a": inner } }));
        assert_eq!(adapt(deep).unwrap_err(), "its schema is nested more than 64 deep");
    }

    #[test]
    fn older_drafts_are_translated_and_what_none_allows_is_dropped() {
        let (schema, _) = adapt(json!({ "properties": {
            "type": { "type": "string", "required": true, "description": null },
            "size": { "type": "int", "minimum": 0, "exclusiveMinimum": true, "maximum": "9" },
            "pair": { "items": [{ "type": "any" }], "additionalItems": false },
            "bare": "string",
        }}))
        .unwrap();
        let properties = json!({
            "type": { "type": "string" },
            "size": { "exclusiveMinimum": 0 },
            "pair": { "prefixItems": [{}], "items": false },
            "bare": {},
        });
        assert_eq!(
            schema,
            json!({ "type": "object", "properties": properties, "required": ["type"] })
        );
    }

    #[test]
    fn no_reference_is_left_that_leads_nowhere() {
        let [dead, alive] =
            ["#/allOf/0/properties/a", "#/properties/b"].map(|to| json!({ "$ref": to }));
        let all = json!([{ "properties": { "a": {} } }]);
        let (schema, _) =
            adapt(json!({ "allOf": all, "properties": { "b": dead, "c": alive } })).unwrap();
        assert_eq!(schema["properties"], json!({ "b": {}, "c": alive, "a": {} }));
    }

    #[test]
    fn unions_at_the_top_are_merged_and_references_may_loop() {
        let by_id =
            json!({ "properties": { "id": {}, "kind": { "const": 1 } }, "required": ["id"] });
        let (schema, note) = adapt(json!({
            "$defs": { "a": by_id },
            "allOf": [{ "required": ["kind"] }],
            "oneOf": [
                { "$ref": "#/$defs/a" },
                { "properties": { "url": {}, "kind": { "const": 2 } }, "required": ["url"] },
            ],
        }))
        .unwrap();
        let kind = json!({ "anyOf": [{ "const": 1 }, { "const": 2 }] });
        assert_eq!(schema["properties"], json!({ "id": {}, "kind": kind, "url": {} }));
        assert_eq!((&schema["required"], &schema["oneOf"]), (&json!(["kind"]), &Value::Null));
        assert!(note.ends_with(": id; url."));
        assert!(adapt(json!({ "allOf": vec![json!({ "$ref": "#" }); 50] })).is_ok());
        assert!(adapt(json!({ "properties": { "a b": {} } })).is_err());
    }
}
