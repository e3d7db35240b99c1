//! What `session/request` and a collector tell of the requests to each provider.

use std::sync::Arc;

use clauded_scripted_model::{Dialect, Request};

use super::{set, world_in};
use crate::support::*;
use crate::telemetry::collector::{Collector, Received};

/// Also once the daemon has forgotten its config, and all that servers have taught it.
pub(super) async fn assert_requests_come_back(
    world: &mut World,
    id: &str,
    received: &[Arc<Request>],
) {
    world.write_config("");
    world.restart_daemon().await;
    let mut session = world.attach(id, 0).await;
    let mut ends = session.stored_events().await;
    ends.retain(|it| it["type"] == "reply.completed" || it["type"] == "request.unanswered");
    assert_eq!(ends.len(), received.len());
    for (end, request) in ends.iter().zip(received) {
        let shown = session.call("session/request", json!({ "atSeq": end["seq"] })).await;
        assert_eq!(shown["body"], *String::from_utf8_lossy(&request.raw_body));
    }
}

#[tokio::test]
async fn each_providers_request_is_shown_as_it_was_sent_and_its_span_says_where_it_went() {
    const ARN: &str = "arn:aws:bedrock:eu-west-3:1:application-inference-profile/abc";
    for (dialect, model, provider, sent_as) in [
        (Dialect::Messages, "sonnet", "anthropic", "claude-sonnet-5-6"),
        (Dialect::Bedrock, ARN, "aws.bedrock", ARN),
        (Dialect::Mantle, "sonnet", "aws.bedrock", "anthropic.claude-sonnet-5-6"),
        (Dialect::Vertex, "claude-haiku-4-5", "gcp.vertex_ai", "claude-haiku-4-5@20251001"),
        (Dialect::Foundry, "sonnet", "azure.ai.inference", "claude-sonnet-5-6"),
        (Dialect::Chat, "open/coder", "open", "coder"),
        (Dialect::Responses, "open/coder", "open", "coder"),
    ] {
        let (mut world, collector) = (world_in(dialect).await, Collector::start("grpc").await);
        world.env.extend(collector.variables());
        let more =
            [("OTEL_TRACES_EXPORT_INTERVAL", "20"), ("CLAUDE_CODE_PROPAGATE_TRACEPARENT", "1")];
        set(&mut world, &more);
        let looks = Reply::new().thinking("Hm.").call("Glob", json!({ "pattern": "*" }));
        world.model.script([
            looks,
            Reply::says("Done."),
            Reply::says("<summary>Little.</summary>"),
        ]);
        let mut session = world.session_with(json!({ "model": model, "effort": "low" })).await;
        session.run("Go.").await.answer();
        session.run("/compact").await;

        let has_all = |got: &_| requests_in(got).len() == 3;
        let (got, received) = (collector.until("the spans", has_all).await, world.model.requests());
        let port: u16 = world.model.url().rsplit(':').next().unwrap().parse().unwrap();
        for span in requests_in(&got) {
            let keys =
                ["gen_ai.provider.name", "gen_ai.request.model", "server.address", "server.port"];
            assert_eq!(
                json!(keys.map(|key| &span[key])),
                json!([provider, sent_as, "127.0.0.1", port])
            );
        }
        for (span, request) in requests_in(&got).into_iter().zip(&received[..2]) {
            let [trace, id] = ["$trace", "$id"].map(|key| span[key].as_str().unwrap());
            assert_eq!(request.header("traceparent"), Some(&*format!("00-{trace}-{id}-01")));
        }
        assert_requests_come_back(&mut world, &session.id, &received[..2]).await;
    }
}

fn requests_in(got: &Received) -> Vec<&Value> {
    got.spans("llm_request", json!({}))
}
