//! What sharing an MCP server saves, and what hundreds of its tools cost a new session, also
//! together with hundreds of skills.

use crate::mcp_server::{Era, Scripted, tool};
use crate::report::Report;
use crate::skills::{self, SKILLS};
use crate::support::{Reply, json};
use crate::workload::{self, call_all, create_sessions, prompt, prose, time_to_request, typical};

const SESSIONS: usize = 50;
const TOOLS: u64 = 500;

pub(crate) async fn run(report: &mut Report) {
    let (mut world, server) = (workload::world(), Scripted::start(Era::Legacy).await);
    world.model.configure(|options| options.record = true);
    world.model.respond_with(|_| Reply::says("Hello."));
    world.start_daemon().await;
    let bare_time = typical(async || time_to_request(&world).await).await;
    let bare_bytes = world.model.last_request().raw_body.len();

    let described = |number| {
        let mut tool = tool(&format!("look_up_record_of_kind_{number}"));
        tool["description"] = prose(600, number).into();
        tool
    };
    server.state().tools = (0..TOOLS).map(described).collect();
    let servers = json!({ "mcpServers": { "records": server.config() } });
    std::fs::write(world.home.join(".claude.json"), servers.to_string()).unwrap();
    let name = "mcp__records__look_up_record_of_kind_7";
    world.model.respond_with(move |request| {
        match request.last_user_text().contains("Look it up.") {
            true if request.tool_results().is_empty() => Reply::calls(name, json!({})),
            _ => Reply::says("Hello."),
        }
    });
    let mut client = world.connect().await;
    let sessions = create_sessions(&world, &mut client, SESSIONS).await;
    call_all(&mut client, "session/subscribe", sessions.clone()).await;
    let prompts = sessions.iter().map(|id| {
        let mut prompt = prompt(id, "first", "Look it up.".into());
        prompt["allowedTools"] = json!([name]);
        prompt
    });
    call_all(&mut client, "session/prompt", prompts).await;
    workload::until_turns_complete(&mut client, SESSIONS).await;
    assert_eq!(server.received("tools/call").len(), SESSIONS);
    let started = server.state().launches.len() as f64;
    report
        .add(format!("Servers started for {SESSIONS} sessions that each call one"), started, "")
        .goal_under(2.0);

    let time = typical(async || time_to_request(&world).await).await;
    let request = world.model.last_request();
    assert!(request.all_text().contains("look_up_record_of_kind_0"));
    let growth = (request.raw_body.len() - bare_bytes) as f64 / 1e3;
    report
        .add(format!("Growth of the first request with {TOOLS} tools"), growth, "kB")
        .goal_under(12.0);
    report.time("`claudectl -p` to its first request, with no server", bare_time);
    report.time(format!("The same, with {TOOLS} tools"), time).goal_under(20.0);

    (0..SKILLS).for_each(|number| skills::write(&world, number));
    let time = typical(async || time_to_request(&world).await).await;
    report.time(format!("The same, with {TOOLS} tools and {SKILLS} skills"), time).goal_under(20.0);
    let request = world.model.last_request();
    assert!(request.all_text().contains("look_up_record_of_kind_0"));
    assert_eq!(request.all_text().matches("- skill-").count() as u64, SKILLS);
    let growth = (request.raw_body.len() - bare_bytes) as f64 / 1e3;
    report.add("Growth of the first request with both", growth, "kB").goal_under(25.0);
}
