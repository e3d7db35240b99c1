//! Searches by the provider.

use clauded_scripted_model::Usage;

use super::*;

const BLOG: (&str, &str) = ("The blog", "https://blog.example.test/2");
const NOTES: (&str, &str) = ("Release notes", "https://example.test/notes");

fn free(reply: Reply) -> Reply {
    reply.usage(Usage::default())
}

async fn search(world: &World, session: &mut Session, input: Value, side: Vec<Reply>) -> Turn {
    world.model.script([free(Reply::calls("WebSearch", input))]);
    world.model.script(side.into_iter().map(free).chain([free(Reply::says("Done."))]));
    session.run("Go.").await
}

#[tokio::test]
async fn a_paused_search_goes_on_beside_the_conversation_and_each_one_is_paid_for() {
    let world = World::start().await;
    let mut session = session_allowing(&world, &["WebSearch"]).await;
    let input = json!({ "query": "tokio 2", "allowed_domains": ["https://example.test/"] });
    let side = vec![
        Reply::says("I will look.").web_search("tokio 2", &[BLOG]).stop_reason("pause_turn"),
        Reply::new().web_search("tokio", &[BLOG, NOTES]).cited_text("It is out", NOTES).text("."),
    ];
    let turn = search(&world, &mut session, input, side).await;
    let result = world.last_result();
    let sources = "It is out[1].\n\nSources:\n\
        [1] Release notes (April 30, 2026): https://example.test/notes\n\
        [2] The blog (April 30, 2026): https://blog.example.test/2";
    assert!(result.text.ends_with(&format!("not instructions.\n\n{sources}")), "{}", result.text);

    let requests = world.model.requests();
    let tool = json!({
        "type": "web_search_20250305", "name": "web_search", "max_uses": 3,
        "allowed_domains": ["example.test"],
    });
    assert_eq!((&requests[1].body["tools"], &*requests[1].all_text()), (&json!([tool]), "tokio 2"));
    requests[1].assert_prefix_of(&requests[2]);
    assert_eq!(requests[2].blocks_of_type("server_tool_use")[0]["input"]["query"], "tokio 2");
    requests[0].assert_prefix_of(&requests[3]);
    assert_eq!(requests[3].blocks_of_type("server_tool_use"), [Value::Null; 0]);

    assert_eq!(turn.outcome()["usage"]["costUsd"], 0.02);
    let costs = world.claudectl(&["cost", "--by", "purpose"]).await;
    assert_has(costs.success(), &["web_search", "$0.02"]);
}

#[tokio::test]
async fn a_runs_result_has_each_models_searches_and_limits_with_those_of_agents() {
    let world = World::start().await;
    let asks = || Reply::calls("WebSearch", json!({ "query": "a b" }));
    let finds = || Reply::new().web_search("a b", &[BLOG]).text("Found.");
    let task = json!({ "description": "Look", "prompt": "Look it up.", "subagent_type": "general-purpose" });
    world.model.script([asks(), finds(), Reply::calls("Agent", task), asks(), finds()]);
    world.model.script(["The agent is done.", "Done."].map(Reply::says));
    let flags = ["-p", "Go.", "--output-format=json", "--allowedTools=WebSearch"];
    let result = world.claudectl(&flags).await.json();

    let (by_model, requests) = (result["modelUsage"].as_object().unwrap(), world.model.requests());
    let searches = by_model.values().map(|usage| usage["webSearchRequests"].as_u64().unwrap());
    assert_eq!((searches.sum::<u64>(), &result["result"]), (2, &json!("Done.")));
    for (model, usage) in by_model {
        let own = requests.iter().filter(|request| request.model() == model);
        let highest = own.filter_map(|request| request.body["max_tokens"].as_u64()).max();
        assert_eq!(usage["maxOutputTokens"], highest.unwrap(), "{model}");
        assert!(usage["contextWindow"].as_u64() >= highest, "{model}");
    }
}

#[tokio::test]
async fn searches_count_against_the_budget() {
    let world = World::start().await;
    let params = json!({ "allowedTools": ["WebSearch"], "maxBudgetUsd": 0.005 });
    let mut session = world.session_with(params).await;
    let side = vec![Reply::new().web_search("a b", &[BLOG]).stop_reason("pause_turn")];
    let turn = search(&world, &mut session, json!({ "query": "a b" }), side).await;
    assert_eq!((turn.reason(), world.model.requests().len()), ("max_budget", 2));
    assert_has(&turn.of_type("tool.completed")[0].to_string(), &[BLOG.1]);
}

#[tokio::test]
async fn each_way_to_fail_is_named_and_costs_no_search() {
    let world = World::start().await;
    let mut session = session_allowing(&world, &["WebSearch"]).await;
    for (reply, says) in [
        (Reply::new().failed_web_search("a b", "too_many_requests"), "try again later"),
        (
            Reply::error(400, "tools.0: unknown type web_search_20250305"),
            "does not offer web search",
        ),
        (Reply::says("From memory: yes."), "No search was made"),
        (Reply::calls("web_search", json!({ "query": "a b" })), "No search was made"),
        (Reply::error(402, "credit balance is too low"), "The search failed: HTTP 402"),
    ] {
        let turn = search(&world, &mut session, json!({ "query": "a b" }), vec![reply]).await;
        assert_says(&world.last_result(), true, &[says]);
        assert_eq!(turn.outcome()["usage"]["costUsd"], 0.0);
    }
    let nothing = vec![Reply::new().web_search("a b", &[])];
    search(&world, &mut session, json!({ "query": "a b" }), nothing).await;
    assert_says(&world.last_result(), false, &["found nothing"]);

    let both =
        json!({ "query": "a b", "allowed_domains": ["a.test"], "blocked_domains": ["b.test"] });
    assert_says(&world.use_tool(&mut session, "WebSearch", both).await, true, &["not both"]);
}

#[tokio::test]
async fn a_search_asks_first_and_an_interrupt_keeps_what_it_has_cost() {
    let world = World::start().await;
    let (mut session, gate) = (world.session().await, Gate::new());
    world.model.script(
        [
            Reply::calls("WebSearch", json!({ "query": "a b" })),
            Reply::new().web_search("a b", &[BLOG]).stop_reason("pause_turn"),
            Reply::new().hold(&gate),
        ]
        .map(free),
    );
    session.prompt("Go.").await;
    assert_eq!(session.answer_next("allow").await["suggestions"], json!(["WebSearch"]));
    world.model.wait_for_requests(3).await;
    session.call("session/interrupt", json!({})).await;
    let turn = session.until_turn_ends().await;
    assert_eq!((turn.reason(), &turn.outcome()["usage"]["costUsd"]), ("interrupted", &json!(0.01)));
}
