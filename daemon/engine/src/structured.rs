//! Structured output: a session's JSON Schema, and the tool through which the model answers in it.

mod bounds;

use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use clauded_policy::Access;
use clauded_proto::{ContextKind, limits, one_line};
use clauded_tools::{Call, Control, Nature, Tool, ToolContext, ToolError, ToolOutput, ToolSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::EngineError;
use crate::notes::Note;
use crate::own_tools::Prepared;

pub(crate) const TOOL: &str = "StructuredOutput";
/// How often in one turn the model may miss, by an invalid call or by stopping without one.
pub(crate) const ATTEMPTS: u32 = 5;

const DESCRIPTION: &str = "Hands in your final answer, for a program to read. Call it once, when \
    all other work is done: it ends your turn, and nothing that you write outside it is passed on.";
/// A tool's input is an object, so any other answer goes in this parameter.
const WRAPPER: &str = "value";
const LOCATION: &str = "urn:output-schema";
const FAULT_LINES: usize = 30;

/// It is stored as the schema alone, and compiled when a call first needs it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub(crate) struct OutputSchema(Arc<Parts>);

struct Parts {
    schema: Value,
    is_wrapped: bool,
    spec: ToolSpec,
    compiled: OnceLock<Result<(Schemas, SchemaIndex), String>>,
}

struct HandIn(String);

impl OutputSchema {
    /// Refuses a schema that could never be used.
    pub(crate) fn checked(schema: Value) -> Result<Self, EngineError> {
        let refuse = |cause: &str| {
            EngineError::invalid(format!("the output's JSON Schema is not valid: {cause}"))
        };
        if !schema.is_object() && schema != true {
            return Err(refuse("it must be a JSON object"));
        }
        if schema.to_string().len() > limits::OUTPUT_SCHEMA_BYTES {
            return Err(refuse(&format!("it may take {} bytes", limits::OUTPUT_SCHEMA_BYTES)));
        }
        if !bounds::nests_within(&schema, bounds::NESTING) {
            let levels = bounds::NESTING;
            return Err(refuse(&format!("it nests over {levels} deep; move parts to `$defs`")));
        }
        let schema = Self::from(schema);
        schema.compiled().map_err(|cause| refuse(&cause))?;
        Ok(schema)
    }

    /// The answer that a call's input holds. The error says what is wrong with it.
    pub(crate) fn answer_in(&self, input: &Value) -> Result<Value, String> {
        let (schemas, index) = self.compiled()?;
        let answer = if self.0.is_wrapped { input.get(WRAPPER) } else { Some(input) };
        let answer = answer.ok_or_else(|| format!("put the answer in `{WRAPPER}`"))?;
        let is_affordable = |answer: &Value| bounds::is_affordable(&self.0.schema, answer);
        if !is_affordable(answer) {
            return Err("the answer is too costly to check against the schema; nest it less".into());
        }
        let Err(faults) = schemas.validate(answer, *index) else { return Ok(answer.clone()) };
        // Models often send a parameter's array or object as a string of JSON.
        let parsed = answer.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let parsed = parsed.filter(is_affordable);
        parsed.filter(|parsed| schemas.validate(parsed, *index).is_ok()).ok_or_else(|| {
            let faults = faults.to_string();
            let lines = faults.lines().skip(1).take(FAULT_LINES);
            let lines: Vec<_> = lines.map(|line| one_line(line, 400)).collect();
            format!("the answer does not fit the schema\n{}", lines.join("\n"))
        })
    }

    fn compiled(&self) -> Result<&(Schemas, SchemaIndex), String> {
        self.0.compiled.get_or_init(|| compile(&self.0.schema)).as_ref().map_err(String::clone)
    }
}

pub(crate) fn reminder() -> Note {
    let text = format!("You have not handed in your final answer. Call {TOOL} with it now.");
    Note::new(ContextKind::OutputWanted, &text)
}

impl Tool for OutputSchema {
    fn spec(&self) -> &ToolSpec {
        &self.0.spec
    }

    fn prepare(&self, input: &Value, _: ToolContext) -> Prepared {
        let answer = self.answer_in(input).map_err(ToolError::InvalidInput)?;
        Ok(Box::new(HandIn(answer.to_string())))
    }
}

#[async_trait]
impl Call for HandIn {
    fn access(&self) -> Access {
        Access::Session
    }

    fn summary(&self) -> String {
        self.0.clone()
    }

    fn nature(&self) -> Nature {
        Nature { read_only: true, ..Nature::default() }
    }

    async fn run(self: Box<Self>, _: Control) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput { text: "The answer fits the schema.".into(), ..ToolOutput::default() })
    }
}

impl From<Value> for OutputSchema {
    fn from(schema: Value) -> Self {
        let is_wrapped = !suits_a_tool(&schema);
        let mut input = if schema.is_object() { schema.clone() } else { json!({}) };
        if let Some(fields) = input.as_object_mut() {
            fields.retain(|key, _| key != "$schema" && key != "$id");
        }
        if is_wrapped {
            repoint(&mut input);
            input = json!({ "type": "object", "properties": { WRAPPER: input }, "required": [WRAPPER] });
        }
        let spec = ToolSpec::new(TOOL, DESCRIPTION, input);
        Self(Arc::new(Parts { schema, is_wrapped, spec, compiled: OnceLock::new() }))
    }
}

impl From<OutputSchema> for Value {
    fn from(schema: OutputSchema) -> Self {
        schema.0.schema.clone()
    }
}

impl PartialEq for OutputSchema {
    fn eq(&self, other: &Self) -> bool {
        self.0.schema == other.0.schema
    }
}

impl fmt::Debug for OutputSchema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.schema.fmt(formatter)
    }
}

fn compile(schema: &Value) -> Result<(Schemas, SchemaIndex), String> {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // The default loader reads files. This one knows no scheme at all.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let compiled = match compiler.add_resource(LOCATION, schema.clone()) {
        Ok(()) => compiler.compile(LOCATION, &mut schemas),
        Err(error) => Err(error),
    };
    match compiled {
        Ok(index) => Ok((schemas, index)),
        Err(boon::CompileError::LoadUrlError { url, .. }) => Err(format!(
            "it refers to {}, and nothing is fetched; put that part under `$defs`",
            one_line(&url, 200)
        )),
        Err(error) => Err(one_line(&format!("{error:#}").replace(LOCATION, ""), 600)),
    }
}

/// Whether the provider takes it as a tool's input as it is.
fn suits_a_tool(schema: &Value) -> bool {
    let is_plain = |name: &String| {
        (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    schema["type"] == "object"
        && ["oneOf", "anyOf", "allOf", "$ref"].iter().all(|key| schema.get(key).is_none())
        && schema["properties"].as_object().is_none_or(|all| all.keys().all(is_plain))
}

/// Keeps the references of a schema right that moves into the wrapper.
fn repoint(part: &mut Value) {
    match part {
        Value::Object(fields) => {
            for (key, value) in fields {
                let pointer = value.as_str().and_then(|target| target.strip_prefix('#'));
                match pointer.filter(|it| key == "$ref" && (it.is_empty() || it.starts_with('/'))) {
                    Some(pointer) => *value = format!("#/properties/{WRAPPER}{pointer}").into(),
                    None => repoint(value),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(repoint),
        _ => {}
    }
}
