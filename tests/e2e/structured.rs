//! Structured output: of a session, of `-p`, and of an agent.

use crate::agents::{cast_world, last_of, requests_of, start};
use crate::support::*;

fn person() -> Value {
    json!({
        "type": "object",
        "properties": { "name": { "type": "string" }, "age": { "type": "integer", "minimum": 0 } },
        "required": ["name", "age"],
    })
}

fn hands_in(input: Value) -> Reply {
    Reply::calls("StructuredOutput", input)
}

#[tokio::test]
async fn the_model_is_reminded_and_corrected_and_a_valid_answer_ends_the_turn() {
    let mut world = World::start().await;
    let (gate, answer) = (Gate::new(), json!({ "name": "Ada", "age": 36 }));
    let wrong = hands_in(json!({ "name": "Ada", "age": -1 }));
    world.model.script([Reply::says("Ada, 36."), wrong, Reply::new().hold(&gate)]);
    let params = json!({ "outputSchema": person(), "tools": [], "permissionMode": "plan" });
    let mut session = world.session_with(params).await;
    session.prompt("Who?").await;
    gate.reached().await;
    world.model.script([hands_in(answer.clone())]);
    world.crash_and_restart().await;
    let turn = world.attach(&session.id, 0).await.until_turn_ends().await;

    assert_eq!((turn.reason(), &turn.outcome()["structuredOutput"]), ("completed", &answer));
    let requests = world.model.requests();
    assert_eq!((requests.len(), requests[0].tool_names()), (4, vec!["StructuredOutput"]));
    assert_eq!(requests[0].body["tools"][0]["input_schema"], person());
    assert!(requests[1].last_user_text().contains("Call StructuredOutput"));
    assert_says(&world.last_result(), true, &["/age", "-1"]);
    requests[0].assert_prefix_of(&requests[3]);
}

#[tokio::test]
async fn five_misses_of_either_kind_end_the_run_with_an_error() {
    for miss in [Reply::says("No."), hands_in(json!({}))] {
        let world = World::start().await;
        world.model.respond_with(move |_| miss.clone());
        let schema = person().to_string();
        let args = ["-p", "Who?", "--output-format=json", "--json-schema", &schema];
        let output = world.claudectl(&args).await;
        assert!(output.failure().contains("5 attempts"));
        assert_eq!(output.json()["subtype"], "error_max_structured_output_retries");
        assert_eq!(world.model.requests().len(), 5);
    }
}

#[tokio::test]
async fn a_schema_need_not_be_an_object() {
    let world = World::start().await;
    let list = json!({ "type": "array", "items": { "$ref": "#/$defs/n" }, "$defs": { "n": { "type": "integer" } } });
    let either = json!({ "anyOf": [{ "type": "null" }, person()] });
    for (schema, given, printed) in [
        (&either, json!(null), "null\n"),
        (&list, json!([1, 2]), "[1,2]\n"),
        (&list, json!("[3]"), "[3]\n"),
    ] {
        world.model.script([hands_in(json!({ "value": given }))]);
        let file = world.write("schema.json", format!("\u{feff}// A comment.\r\n{schema}"));
        let output = world.claudectl(&["-p", "Go.", "--json-schema", file.to_str().unwrap()]).await;
        assert_eq!(output.success(), printed);
    }
    let request = world.model.last_request();
    let sent = &request.body["tools"].as_array().unwrap().last().unwrap()["input_schema"];
    let target = sent["properties"]["value"]["items"]["$ref"].as_str().unwrap();
    assert_eq!(sent.pointer(&target[1..]), Some(&json!({ "type": "integer" })));
}

#[tokio::test]
async fn a_bad_schema_is_refused_and_no_reference_is_followed() {
    let world = World::start().await;
    let file = world.write("other.json", "{}");
    for (schema, cause) in [
        (json!({ "type": "thing" }), "/type"),
        (json!({ "$ref": "#/$defs/gone" }), "gone"),
        (json!({ "$ref": format!("file://{}", file.display()) }), "nothing is fetched"),
        (json!({ "$ref": world.model.url() }), "nothing is fetched"),
    ] {
        let output = world.claudectl(&["-p", "Go.", "--json-schema", &schema.to_string()]).await;
        assert!(output.failure().contains(cause), "{output:?}");
    }
    assert!(world.model.requests().is_empty());
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn each_resumed_run_has_its_own_schema_or_none() {
    let world = World::start().await;
    let number = hands_in(json!({ "value": 7 }));
    world.model.script([Reply::says("One."), number, Reply::says("Three.")]);
    world.claudectl(&["-p", "One."]).await.success();
    let args = ["-p", "Two.", "-c", "--output-format=json", r#"--json-schema={"type":"integer"}"#];
    assert_eq!(world.claudectl(&args).await.json()["structured_output"], 7);
    assert!(world.model.last_request().tool_names().contains(&"StructuredOutput"));
    assert_eq!(world.claudectl(&["-p", "Three.", "-c"]).await.success(), "Three.\n");
    assert!(!world.model.last_request().tool_names().contains(&"StructuredOutput"));
}

#[tokio::test]
async fn an_agents_report_is_its_value_or_a_failure_and_no_schema_is_inherited() {
    let (world, cast) = cast_world().await;
    let with_schema = || json!({ "output_schema": person() });
    let jobs = [start("a", with_schema()), start("b", with_schema()), start("c", json!({}))];
    cast.script("root", jobs.into_iter().chain([hands_in(json!({ "value": true }))]));
    cast.script("a", [hands_in(json!({ "name": "Ada", "age": 36 }))]);
    let mut session = world.session_with(json!({ "outputSchema": { "type": "boolean" } })).await;
    assert_eq!(session.run("Go.").await.outcome()["structuredOutput"], true);

    let root = last_of(&world, "root");
    assert!(root.tool_result("a").text.starts_with("{\"name\":\"Ada\",\"age\":36}\n"));
    assert_says(&root.tool_result("b"), true, &["no answer that fits"]);
    assert_eq!(requests_of(&world, "b").len(), 5);
    assert!(!last_of(&world, "c").tool_names().contains(&"StructuredOutput"));
}
