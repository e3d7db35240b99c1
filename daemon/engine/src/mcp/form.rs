//! A server's form as questions that any client can ask, and their answers as the form's content.

use std::collections::HashSet;

use clauded_proto::{Answers, Elicitation, Question, QuestionOption, one_line};
use serde_json::{Map, Value, json};

/// Answers a field with its default, or leaves an optional one out.
const SKIP: &str = "-";
const FORM_BYTES: usize = 64 << 10;

struct Field<'a> {
    name: &'a str,
    schema: Value,
    is_required: bool,
    question: Question,
    /// Each label with its value.
    choices: Vec<(String, Value)>,
}

/// `None` for what can't be asked.
pub(crate) fn read(server: &str, params: &Value, continuation: Value) -> Option<Elicitation> {
    let url = params["url"].as_str().map(str::to_owned);
    let is_page = |url: &String| url.starts_with("https://") || url.starts_with("http://");
    (params.to_string().len() <= FORM_BYTES && url.as_ref().is_none_or(is_page)).then(|| {
        Elicitation {
            server: server.to_owned(),
            message: params["message"].as_str().unwrap_or_default().to_owned(),
            schema: params["requestedSchema"].clone(),
            url,
            continuation,
        }
    })
}

pub(crate) fn questions(elicitation: &Elicitation) -> Vec<Question> {
    fields(elicitation).into_iter().map(|field| field.question).collect()
}

/// An `ElicitResult`. The error says which answer does not fit.
pub(crate) fn accepted(elicitation: &Elicitation, answers: &Answers) -> Result<Value, String> {
    if elicitation.url.is_some() {
        return Ok(json!({ "action": "accept" }));
    }
    let mut content = Map::new();
    for field in fields(elicitation) {
        let answer = answers.get(&field.question.question).map_or("", |answer| answer.trim());
        let value = field.value(answer).map_err(|what| format!("{} must be {what}", field.name))?;
        content.extend(value.map(|value| (field.name.to_owned(), value)));
    }
    Ok(json!({ "action": "accept", "content": content }))
}

/// What a call that a restart has cut off is sent again with, once it has its answer.
pub(crate) fn resumption(elicitation: &Elicitation, answers: &Answers) -> Option<String> {
    let (key, mut retry) =
        (elicitation.continuation["key"].as_str()?, elicitation.continuation["retry"].clone());
    retry["inputResponses"][key] = accepted(elicitation, answers).ok()?;
    Some(retry.to_string())
}

fn fields(Elicitation { server, message, schema, .. }: &Elicitation) -> Vec<Field<'_>> {
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let properties = schema["properties"].as_object().into_iter().flatten();
    let field = |(name, schema)| Field::new(name, schema, required.contains(&json!(name)));
    let mut fields: Vec<_> = properties.map(|(name, it)| field((name.as_str(), it))).collect();
    if let Some(Field { question, .. }) = fields.first_mut() {
        question.question =
            format!("The MCP server {server} asks: {message} — {}", question.question);
    }
    fields
}

impl<'a> Field<'a> {
    fn new(name: &'a str, schema: &'a Value, is_required: bool) -> Self {
        let schema = without_null(schema);
        let multi_select = schema["type"] == "array";
        let choices = choices(if multi_select { &schema["items"] } else { &schema });
        let about = schema["description"].as_str().or(schema["title"].as_str());
        let mut question = about.map_or(name.to_owned(), |about| format!("{name}: {about}"));
        let option = |label: &str, description| QuestionOption { label: label.into(), description };
        let mut options: Vec<_> = choices.iter().map(|it| option(&it.0, String::new())).collect();
        let skipping = match schema.get("default") {
            Some(default) => Some(format!("the default, {default}")),
            None => (!is_required).then(|| "no answer".to_owned()),
        };
        match skipping {
            // A number would be taken for that of the option.
            Some(meaning) if choices.is_empty() => {
                question += &format!(" ({SKIP} for {meaning})");
            }
            skipping => options.extend(skipping.map(|meaning| option(SKIP, meaning))),
        }
        let question = Question { question, header: one_line(name, 30), options, multi_select };
        Self { name, schema, is_required, question, choices }
    }

    /// The error says what was expected.
    fn value(&self, answer: &str) -> Result<Option<Value>, String> {
        let schema = &self.schema;
        if answer.is_empty() || answer == SKIP {
            let default = schema.get("default").cloned();
            return if default.is_none() && self.is_required {
                Err("given".into())
            } else {
                Ok(default)
            };
        }
        let choose = |word: &str| {
            let is_like = |(label, value): &&(String, Value)| {
                label.eq_ignore_ascii_case(word)
                    || value == word
                    || word.parse() == Ok(*value == true) && value.is_boolean()
            };
            let labels: Vec<_> = self.choices.iter().map(|(label, _)| label.as_str()).collect();
            let exact = self.choices.iter().find(|(label, _)| label == word);
            let chosen = exact.or(self.choices.iter().find(is_like)).map(|(_, it)| it.clone());
            chosen.ok_or_else(|| format!("one of {}", labels.join(", ")))
        };
        let (value, size, [least, most], unit) = match schema["type"].as_str() {
            Some("array") => {
                let chosen = answer.split(',').map(|word| choose(word.trim()));
                let chosen = chosen.collect::<Result<Vec<_>, _>>()?;
                (json!(chosen), chosen.len() as f64, ["minItems", "maxItems"], " choices")
            }
            _ if !self.choices.is_empty() => return choose(answer).map(Some),
            Some(kind @ ("number" | "integer")) => {
                let number = serde_json::from_str::<serde_json::Number>(answer).ok();
                let number = number.filter(|number| kind == "number" || !number.is_f64());
                let number =
                    number.ok_or(if kind == "number" { "a number" } else { "a whole number" })?;
                (json!(number), number.as_f64().unwrap_or_default(), ["minimum", "maximum"], "")
            }
            _ => (
                json!(answer),
                answer.chars().count() as f64,
                ["minLength", "maxLength"],
                " characters",
            ),
        };
        match (schema[least].as_f64(), schema[most].as_f64()) {
            (Some(least), _) if size < least => Err(format!("at least {least}{unit}")),
            (_, Some(most)) if size > most => Err(format!("at most {most}{unit}")),
            _ => Ok(Some(value)),
        }
    }
}

/// Python's libraries write an optional field as a union with null, which is its default.
fn without_null(schema: &Value) -> Value {
    let mut plain = schema.as_object().cloned().unwrap_or_default();
    let others = |list: &Value, is_null: fn(&Value) -> bool| {
        let kept: Vec<_> = list.as_array()?.iter().filter(|it| !is_null(it)).collect();
        (kept.len() == 1).then(|| kept[0].clone())
    };
    if let Some(Value::Object(only)) = others(&schema["anyOf"], |it| it["type"] == "null")
        && !only.contains_key("const")
    {
        plain.shift_remove("anyOf");
        plain.extend(only);
    }
    plain.extend(others(&schema["type"], |it| it == "null").map(|kind| ("type".into(), kind)));
    plain.retain(|_, value| !value.is_null());
    plain.into()
}

fn choices(schema: &Value) -> Vec<(String, Value)> {
    if schema["type"] == "boolean" {
        return vec![("yes".into(), true.into()), ("no".into(), false.into())];
    }
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let plain = list("enum").enumerate().map(|(index, value)| (&schema["enumNames"][index], value));
    let titled =
        list("oneOf").chain(list("anyOf")).filter_map(|it| Some((&it["title"], it.get("const")?)));
    let mut taken = HashSet::from([SKIP.to_owned(), String::new()]);
    let choice = |(title, value): (&Value, &Value)| {
        let label =
            title.as_str().or(value.as_str()).map_or_else(|| value.to_string(), str::to_owned);
        // Commas divide the choices in an answer.
        let mut label = one_line(&label.replace(',', ";"), 200);
        // An answer names its choice by the label alone.
        while !taken.insert(label.clone()) {
            label = format!("{label} ({})", taken.len() - 1).trim_start().to_owned();
        }
        (label, value.clone())
    };
    plain.chain(titled).map(choice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_field_takes_only_what_fits() {
        let colours =
            json!([{ "const": "r", "title": "Red, dark" }, { "const": "g", "title": "Green" }]);
        for (schema, answer, expected) in [
            (json!({ "type": "boolean" }), "Yes", Ok(Some(json!(true)))),
            (json!({ "type": "boolean" }), "false", Ok(Some(json!(false)))),
            (json!({ "type": "boolean" }), "maybe", Err("one of yes, no")),
            (json!({ "type": "integer" }), "1.5", Err("a whole number")),
            (json!({ "type": "number", "maximum": 2 }), "2.5", Err("at most 2")),
            (json!({ "type": "number", "default": 3 }), "-", Ok(Some(json!(3)))),
            (json!({ "type": "string" }), "", Err("given")),
            (json!({ "type": "string", "minLength": 3 }), "ab", Err("at least 3 characters")),
            (
                json!({ "anyOf": [{ "type": "integer" }, { "type": "null" }] }),
                "4",
                Ok(Some(json!(4))),
            ),
            (json!({ "type": ["boolean", "null"] }), "no", Ok(Some(json!(false)))),
            (json!({ "type": "string", "default": null }), "-", Err("given")),
            (json!({ "enum": ["m", "M"] }), "M", Ok(Some(json!("M")))),
            (json!({ "enum": ["+", "-"] }), "- (2)", Ok(Some(json!("-")))),
            (json!({ "enum": [1, 2], "enumNames": ["Ann", "Ann"] }), "Ann (2)", Ok(Some(json!(2)))),
            (json!({ "oneOf": colours }), "Green", Ok(Some(json!("g")))),
            (
                json!({ "type": "array", "items": { "anyOf": colours } }),
                "Red; dark, g",
                Ok(Some(json!(["r", "g"]))),
            ),
        ] {
            let found = Field::new("field", &schema, true).value(answer);
            assert_eq!(found, expected.map_err(str::to_owned), "{schema} {answer}");
        }
    }
}
