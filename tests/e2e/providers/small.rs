//! Models with a small window.

use clauded_scripted_model::{Dialect, Request, Usage};

use super::{read, set, world_in};
use crate::support::*;

const WINDOW: u64 = 16_000;

/// Its server has these pages, and a model `tiny` that nobody has described.
async fn world_with(pages: Value) -> World {
    let mut world = world_in(Dialect::Chat).await;
    set(&mut world, &[("ANTHROPIC_MODEL", "open/tiny")]);
    world.model.configure(|options| {
        options.window_tokens = Some(WINDOW);
        options.pages = pages.as_object().unwrap().clone().into_iter().collect();
    });
    world
}

fn vllms_pages() -> Value {
    json!({ "/v1/models": { "data": [{ "id": "tiny", "max_model_len": WINDOW }] } })
}

fn is_summary(request: &Request) -> bool {
    request.last_user_text().contains("<summary>")
}

#[tokio::test]
async fn each_kind_of_server_is_asked_for_the_window_and_the_request_is_lean() {
    let llama = json!({
        "/v1/models": { "data": [{ "id": "any.gguf", "owned_by": "llamacpp", "meta": { "n_ctx_train": 131_072 } }] },
        "/props": { "default_generation_settings": { "n_ctx": WINDOW } },
    });
    let ollama = json!({
        "/v1/models": { "data": [{ "id": "tiny:latest", "owned_by": "library" }] },
        "/api/generate": {},
        "/api/ps": { "models": [{ "name": "tiny:latest", "context_length": WINDOW }] },
    });
    for pages in [vllms_pages(), llama, ollama] {
        let world = world_with(pages).await;
        let mut session = world.session().await;
        world.use_tool(&mut session, "ToolSearch", json!({ "query": "select:Agent" })).await;
        assert_eq!(session.call("session/context", json!({})).await["window"], WINDOW);
        let [first, second] = &world.model.requests()[..] else { panic!() };
        let mut tools = first.tool_names();
        tools.sort_unstable();
        assert_eq!(tools, ["Bash", "Edit", "Glob", "Grep", "Read", "ToolSearch", "Write"]);
        assert!(
            first.system_text().len() < 1000 && first.estimated_tokens() < 3000,
            "{}",
            first.estimated_tokens()
        );
        assert!(second.tool_names().contains(&"Agent"));
    }
}

#[tokio::test]
async fn a_server_that_counts_nothing_is_never_overflowed_nor_compacted_at_every_step() {
    const STEPS: usize = 30;
    let world = world_with(vllms_pages()).await;
    for step in 0..STEPS {
        world.write(&step.to_string(), format!("{step} and some words in a line\n").repeat(120));
    }
    let step = std::sync::atomic::AtomicUsize::new(0);
    world.model.respond_with(move |request| {
        let reply = match is_summary(request) {
            true => Reply::says("<summary>Files were read.</summary>"),
            false => match step.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
                STEPS => Reply::says("Done."),
                step => Reply::calls("Read", read(&step.to_string())),
            },
        };
        reply.usage(Usage::default())
    });
    let turn = world.session().await.run("Read them all.").await;
    assert_eq!(turn.answer(), "Done.");
    let compactions = turn.of_type("conversation.compacted").len();
    assert!((1..=STEPS / 4).contains(&compactions), "{compactions}");
}

#[tokio::test]
async fn a_window_that_only_a_refusal_names_is_kept_to_from_then_on() {
    let world = world_with(json!({})).await;
    world.model.respond_with(|request| match is_summary(request) {
        true => Reply::says("<summary>Little.</summary>"),
        false => Reply::says("Hi."),
    });
    let mut session = world.session().await;
    assert_eq!(session.run("Go.").await.answer(), "Hi.");
    assert_eq!(world.model.take_refusals().len(), 1);
    assert_eq!(session.call("session/context", json!({})).await["window"], WINDOW);
    assert!(world.model.last_request().system_text().len() < 1000);
}
