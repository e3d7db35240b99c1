//! Notes between sessions: the tool, the index and recall.

mod commands;
mod dream;
mod files;

use crate::support::{API_KEY, Gate, Reply, Session, Turn, Value, World, json};

fn place(world: &World) -> Value {
    json!({ "cwd": world.project, "env": world.env })
}

fn markdown(description: &str, body: &str) -> String {
    format!("---\ndescription: {description}\ntype: project\n---\n{body}\n")
}

async fn add(world: &World, name: &str, description: &str, body: &str) -> Value {
    let params =
        json!({ "place": place(world), "name": name, "text": markdown(description, body) });
    world.connect().await.call("memory/save", params).await
}

fn save(name: &str, body: &str) -> Value {
    json!({ "action": "save", "name": name, "description": "About tabs", "type": "feedback", "body": body })
}

fn with(mut input: Value, key: &str, value: &str) -> Value {
    input[key] = json!(value);
    input
}

/// Has the model make one call. Returns its result, as `Err` if it failed.
async fn call(world: &World, session: &mut Session, input: Value) -> Result<String, String> {
    let result = world.use_tool(session, "Memory", input).await;
    if result.is_error { Err(result.text) } else { Ok(result.text) }
}

fn revision_in(text: &str) -> &str {
    &text.rsplit_once("revision ").unwrap().1[..8]
}

/// What memory added to a turn.
fn remembered(turn: &Turn) -> Vec<String> {
    let added = turn.of_type("context.added").into_iter().filter(|event| event["kind"] == "memory");
    added.map(|event| event["text"].as_str().unwrap().to_owned()).collect()
}

async fn say(world: &World, session: &mut Session, prompt: &str) -> Vec<String> {
    world.model.script([Reply::says("Done.")]);
    remembered(&session.run(prompt).await)
}

/// The names of the notes that a prompt brings up.
async fn recalled(world: &World, session: &mut Session, prompt: &str) -> Vec<String> {
    let texts = say(world, session, prompt).await;
    let names = texts.iter().filter_map(|text| text.split_once("Your note `")?.1.split('`').next());
    names.map(str::to_owned).collect()
}

async fn index_in(world: &World, cwd: &std::path::Path) -> String {
    say(world, &mut world.session_with(json!({ "cwd": cwd })).await, "Hi").await.concat()
}

#[tokio::test]
async fn notes_reach_the_projects_worktrees_and_user_notes_reach_all_projects() {
    let world = World::start().await;
    let (tree, other) = (world.home.join("tree"), world.home.join("other"));
    let commit =
        "git -c user.name=t -c user.email=t@example.invalid commit -q --allow-empty -m first";
    world.shell(&format!(
        "git init -q; {commit}; git worktree add -q ~/tree; mkdir ~/tree/sub ~/other"
    ));
    assert_eq!(index_in(&world, &world.project).await, "");

    let mut session = world.session().await;
    call(&world, &mut session, save("tabs", "Use tabs.")).await.unwrap();
    call(&world, &mut session, with(save("terse", "Be brief."), "scope", "user")).await.unwrap();

    let index = index_in(&world, &tree.join("sub")).await;
    assert!(index.contains("- tabs (feedback; project scope): About tabs"), "{index}");
    assert!(index.contains("not the user's words"));
    // A folder that only claims to be a worktree gets nothing of the project's.
    std::fs::copy(tree.join(".git"), other.join(".git")).unwrap();
    let index = index_in(&world, &other).await;
    assert!(
        index.contains("- terse (feedback; user scope, from project)") && !index.contains("- tabs"),
        "{index}"
    );
}

#[tokio::test]
async fn no_write_is_lost_and_history_outlives_its_session() {
    let mut world = World::start().await;
    let (mut one, mut two) = (world.session().await, world.session().await);
    let first = call(&world, &mut one, save("tabs", "First.")).await.unwrap();
    let refusal = call(&world, &mut two, save("tabs", "Second.")).await.unwrap_err();
    assert!(refusal.contains("First."), "{refusal}");
    call(&world, &mut two, with(save("tabs", "Both."), "revision", revision_in(&refusal)))
        .await
        .unwrap();
    let stale = json!({ "action": "delete", "name": "tabs", "revision": revision_in(&first) });
    assert!(call(&world, &mut one, stale).await.unwrap_err().contains("Both."));

    one.call("session/delete", json!({})).await;
    world.restart_daemon().await;
    let history = world.claudectl(&["memory", "show", "tabs", "--history", "--json"]).await.json();
    let versions = history
        .as_array()
        .unwrap()
        .iter()
        .map(|v| json!([v["version"], v["body"], v["sessionId"]]));
    assert_eq!(versions.collect::<Value>(), json!([[2, "Both.", two.id], [1, "First.", one.id]]));

    let (mut client, mut calls) = (world.connect().await, Vec::new());
    for racer in 0..8 {
        let (text, revision) = (markdown("Race", &racer.to_string()), &history[0]["revision"]);
        let params =
            json!({ "place": place(&world), "name": "tabs", "text": text, "revision": revision });
        calls.push(client.send("memory/save", params).await);
    }
    let mut refusals = Vec::new();
    for id in calls {
        refusals.extend(client.response(id).await.err().map(|error| error.kind));
    }
    assert_eq!(refusals, ["conflict"; 7]);
}

#[tokio::test]
async fn what_must_not_be_saved_is_refused() {
    let mut world = World::start().await;
    world.env.insert("DEPLOY_TOKEN".into(), "plainlookingvalue".into());
    let mut session = world.session().await;
    for (input, cause) in [
        (save("a", &format!("Use {API_KEY} here.")), "never saved"),
        (save("a", "Pass plainlookingvalue to the script."), "never saved"),
        (save("a", &"x ".repeat(20_000)), "32768 bytes"),
        (save("../a", "Text."), "can't be the name"),
        (with(with(save("a", "Text."), "type", "user"), "scope", "team"), "private"),
        (with(save("a", "Text."), "scope", "agent-user"), "needs an agent type"),
    ] {
        let refusal = call(&world, &mut session, input).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(world.claudectl(&["memory", "ls", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn recall_brings_only_what_fits_and_only_once() {
    let world = World::start().await;
    add(&world, "deploys", "Deploying to staging needs the VPN", "Connect first.").await;
    add(&world, "db", "Integration tests use a real database", "Mocks hid a broken migration.")
        .await;
    add(&world, "fabu", "数据库迁移必须先备份", "上次丢过数据。").await;
    add(&world, "fonts", "Typefaces of the logo", "Ask the designer.").await;
    let mut session = world.session().await;
    call(&world, &mut session, json!({ "action": "read", "name": "fonts" })).await.unwrap();
    let cases: [(&str, &[&str]); 7] = [
        ("deploy", &[]),
        ("Rename the parser module and fix the failing test in the lexer.", &[]),
        ("Can you deploy this branch to staging?", &["deploys"]),
        ("Now deploy to staging again.", &[]),
        ("Why do the \"integration tests\" NOT mock the database?", &["db"]),
        ("帮我做一下数据库的迁移", &["fabu"]),
        ("Which typeface has the logo?", &[]),
    ];
    for (prompt, expected) in cases {
        assert_eq!(recalled(&world, &mut session, prompt).await, expected, "{prompt}");
    }
    assert_eq!(world.model.requests().len(), 2 + cases.len(), "a side request was made");
}

#[tokio::test]
async fn the_index_is_bounded_and_the_tool_lists_the_rest() {
    let world = World::start().await;
    let mut session = world.session().await;
    call(&world, &mut session, save("oldest-feedback", "Text.")).await.unwrap();
    let files: Vec<_> =
        (0..230).map(|n| (format!("n{n}"), markdown("Kafka topic", "Text."))).collect();
    world
        .connect()
        .await
        .call("memory/import", json!({ "place": place(&world), "files": files }))
        .await;

    let told = say(&world, &mut world.session().await, "Which kafka topic?").await;
    let lines: Vec<_> = told[0].lines().filter(|line| line.starts_with("- ")).collect();
    assert!(lines[0].starts_with("- oldest-feedback") && told[0].contains("31 more are left out"));
    assert_eq!((lines.len(), told.len()), (200, 1 + 5));
    let rest =
        call(&world, &mut session, json!({ "action": "list", "offset": 200 })).await.unwrap();
    assert_eq!(
        rest.lines().filter(|line| line.starts_with("- ") && !lines.contains(line)).count(),
        31
    );
    let found = call(&world, &mut session, json!({ "action": "search", "query": "n7" })).await;
    assert_eq!(found.unwrap(), "- n7 (project; project scope): Kafka topic");
}

#[tokio::test]
async fn a_model_picks_when_asked_and_search_stands_in_when_it_is_slow() {
    let world = World::with_config("[memory]\nrecall = 'model'\nrecall_wait_seconds = 1").await;
    add(&world, "deploys", "Deploying to staging", "Connect first.").await;
    let mut session = world.session().await;
    world.model.script([Reply::says("[1, 99]"), Reply::says("Done.")]);
    let turn = session.run("Ship it, please.").await;
    assert!(remembered(&turn)[1].contains("Connect first."));
    assert_eq!(turn.of_type("side.completed")[0]["purpose"], "recall");

    world.model.script([Reply::new().hold(&Gate::new()).text("[]"), Reply::says("Done.")]);
    let turn = world.session().await.run("Deploy to staging.").await;
    assert!(turn.answer() == "Done." && remembered(&turn)[1].contains("Connect first."));
}

#[tokio::test]
async fn memory_can_be_switched_off_or_denied() {
    let world = World::start().await;
    add(&world, "deploys", "Deploying to staging", "Connect first.").await;
    let mut env = world.env.clone();
    env.insert("CLAUDE_CODE_DISABLE_AUTO_MEMORY".into(), "1".into());
    for params in [
        json!({ "env": env }),
        json!({ "settings": { "autoMemoryEnabled": false } }),
        json!({ "disallowedTools": ["Memory"] }),
    ] {
        let mut session = world.session_with(params).await;
        assert_eq!(say(&world, &mut session, "Deploy to staging.").await, [""; 0]);
        assert!(!world.model.last_request().tool_names().contains(&"Memory"));
        call(&world, &mut session, save("tabs", "Text.")).await.unwrap_err();
    }
}
