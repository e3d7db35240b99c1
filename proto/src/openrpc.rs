//! The OpenRPC document, generated from the types.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::rpc::describe_methods;
use crate::{
    DAEMON_TOPIC, DaemonEvent, ErrorCode, Event, NoParams, PROTOCOL_VERSION, SESSION_TOPIC,
    SubscribeParams, Topic,
};

/// What `rpc.discover` returns, and `openrpc.json` holds.
pub fn openrpc_document() -> Value {
    let settings =
        SchemaSettings::draft07().with(|s| s.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut methods = describe_methods(&mut schemas);
    methods.extend(describe_topic::<SubscribeParams, Event>(
        &mut schemas,
        SESSION_TOPIC,
        "Reports each stored event after `afterSeq` once and in order, with live events between.",
    ));
    methods.extend(describe_topic::<NoParams, DaemonEvent>(
        &mut schemas,
        DAEMON_TOPIC,
        "Reports the state of each busy session, and from then on every session that changes.",
    ));
    methods.extend(describe_topic::<crate::FleetParams, crate::FleetEvent>(
        &mut schemas,
        crate::FLEET_TOPIC,
        "Reports the rows of the busy and the latest top-level sessions, and then any that changes.",
    ));
    methods.extend(describe_topic::<crate::ChecklistSubscribeParams, crate::ChecklistEvent>(
        &mut schemas,
        crate::CHECKLIST_TOPIC,
        "Reports at once how a list of tasks differs from `afterRevision`, and then its changes.",
    ));
    methods.extend(describe_topic::<crate::DraftParams, crate::DraftEvent>(
        &mut schemas,
        crate::DRAFT_TOPIC,
        "Reports a draft at once, and again whenever it has been saved.",
    ));
    methods.extend(describe_topic::<crate::ClientParams, crate::EmptyResponse>(
        &mut schemas,
        crate::CLIENT_TOPIC,
        "Reports nothing. While it lasts, the session waits for this client to answer callbacks.",
    ));
    let errors: Map<String, Value> = ErrorCode::ALL
        .iter()
        .map(|code| {
            (code.name().into(), json!({ "code": *code as i32, "message": code.meaning() }))
        })
        .collect();
    json!({
        "openrpc": "1.3.2",
        "info": { "title": "clauded", "version": PROTOCOL_VERSION.to_string() },
        "methods": methods,
        "components": { "schemas": schemas.take_definitions(true), "errors": errors },
    })
}

pub(crate) fn describe_method<P: JsonSchema, R: JsonSchema>(
    schemas: &mut SchemaGenerator,
    name: &str,
    summary: &str,
) -> Value {
    let object = P::json_schema(schemas).to_value();
    let required = object["required"].as_array().cloned().unwrap_or_default();
    let properties = object["properties"].as_object().into_iter().flatten();
    let params: Vec<Value> = properties
        .map(|(name, schema)| {
            json!({ "name": name, "required": required.contains(&json!(name)), "schema": schema })
        })
        .collect();
    json!({
        "name": name,
        "summary": summary.trim(),
        "paramStructure": "by-name",
        "params": params,
        "result": { "name": "result", "schema": schemas.subschema_for::<R>() },
    })
}

fn describe_topic<P: JsonSchema, N: JsonSchema>(
    schemas: &mut SchemaGenerator,
    topic: Topic,
    summary: &str,
) -> [Value; 3] {
    let id = json!({ "name": "subscription", "required": true, "schema": { "type": "integer" } });
    [
        describe_method::<P, u64>(schemas, topic.subscribe, summary),
        json!({
            "name": topic.unsubscribe,
            "summary": "Ends a subscription of this connection.",
            "paramStructure": "either",
            "params": [id],
            "result": { "name": "result", "schema": { "type": "boolean" } },
        }),
        json!({
            "name": topic.notification,
            "summary": "A notification from the daemon.",
            "paramStructure": "by-name",
            "params": [
                id,
                { "name": "result", "required": true, "schema": schemas.subschema_for::<N>() },
            ],
        }),
    ]
}
