//! The prompt cache, and the settings that it depends on.

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn caching_model() -> ScriptedModel {
    let model = agreeable_model();
    model.configure(|options| options.cache = true);
    model
}

fn fast_head() -> String {
    format!("{}anthropic-beta: fast-mode-2026-02-01\r\n", head())
}

/// A system prompt of 1,000 tokens and `blocks` blocks of 10, with a marker after each of the two.
fn conversation(blocks: usize) -> Value {
    let sized = |tokens: usize| text(&"word".repeat(tokens - 1));
    let mut content = vec![sized(10); blocks - 1];
    content.push(marked(sized(10)));
    let fields = json!({ "model": "claude-opus-5", "system": [marked(sized(1000))] });
    with(body(json!([user(content)])), fields)
}

async fn reported(model: &ScriptedModel, body: &Value) -> Value {
    post(model, &fast_head(), body).await.events()[0]["message"]["usage"].clone()
}

/// Tokens read, written, and neither.
async fn tokens(model: &ScriptedModel, body: &Value) -> [u64; 3] {
    let usage = reported(model, body).await;
    ["cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens"]
        .map(|field| usage[field].as_u64().unwrap())
}

#[tokio::test]
async fn a_breakpoint_looks_back_twenty_blocks() {
    let model = caching_model();
    assert_eq!(tokens(&model, &conversation(1)).await, [0, 1010, 0]);
    assert_eq!(tokens(&model, &conversation(20)).await, [1010, 190, 0]);
    assert_eq!(tokens(&model, &conversation(40)).await, [1000, 400, 0]);
    let totals = Usage { input: 0, output: 6, cache_read: 2010, cache_write: 1600 };
    assert_eq!(model.total_usage(), totals);
}

#[tokio::test]
async fn an_entry_lives_five_minutes_from_its_last_use() {
    let model = caching_model();
    for (minutes, read) in [(0, 0), (4, 1010), (4, 1010), (5, 0)] {
        model.advance_clock(minutes * MINUTE);
        assert_eq!(tokens(&model, &conversation(1)).await, [read, 1010 - read, 0]);
    }
}

#[tokio::test]
async fn a_changed_setting_voids_what_depends_on_it() {
    let model = caching_model();
    tokens(&model, &conversation(1)).await;
    for (change, expected) in [
        (json!({ "max_tokens": 5 }), [1010, 0, 0]),
        (json!({ "output_config": { "effort": "low" } }), [1000, 10, 0]),
        (json!({ "thinking": { "type": "adaptive" } }), [1000, 10, 0]),
        (json!({ "speed": "fast" }), [0, 1010, 0]),
        (json!({ "model": "claude-opus-5-5" }), [0, 1010, 0]),
        // This model caches nothing so short.
        (json!({ "model": "claude-haiku-4-5" }), [0, 0, 1010]),
    ] {
        let changed = with(conversation(1), change.clone());
        assert_eq!(tokens(&model, &changed).await, expected, "{change}");
    }
    assert_eq!(tokens(&agreeable_model(), &conversation(1)).await, [0, 0, 1010]);
}

#[tokio::test]
async fn effort_and_speed_depend_on_the_model() {
    let effort = |model, effort| {
        with(hello(), json!({ "model": model, "output_config": { "effort": effort } }))
    };
    check(effort("claude-opus-4-6", "max"), "accepted").await;
    check(effort("claude-opus-4-6", "xhigh"), "output_config.effort").await;
    check(effort("claude-haiku-4-5", "low"), "output_config.effort").await;

    let fast = |model| with(hello(), json!({ "model": model, "speed": "fast" }));
    check(fast("claude-opus-5"), "needs the beta").await;
    let model = agreeable_model();
    check_with(&model, &fast_head(), &fast("claude-sonnet-5-6"), "not supported").await;
    model.script([Reply::says("slowly").at_standard_speed()]);
    for speed in ["standard", "fast"] {
        assert_eq!(reported(&model, &fast("claude-opus-5")).await["speed"], speed);
    }
}
