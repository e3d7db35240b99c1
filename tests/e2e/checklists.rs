//! The task list: its tools, claims on a shared list, live updates, and `claudectl tasks`.

use std::collections::BTreeMap;

use crate::support::*;

const SHARED: &str = "CLAUDE_CODE_TASK_LIST_ID";

async fn shared_world() -> World {
    let mut world = World::start().await;
    world.env.insert(SHARED.into(), "sprint".into());
    world
}

/// Makes the calls in one reply, and returns their results.
async fn results(world: &World, session: &mut Session, calls: &[(&str, Value)]) -> Vec<String> {
    let reply =
        calls.iter().fold(Reply::new(), |reply, (tool, input)| reply.call(tool, input.clone()));
    world.model.script([reply, Reply::says("Done.")]);
    session.run("go on").await.answer();
    let mut all = world.model.last_request().tool_results();
    all.split_off(all.len() - calls.len()).into_iter().map(|result| result.text).collect()
}

fn create(subject: &str) -> (&'static str, Value) {
    ("TaskCreate", json!({ "subject": subject, "description": format!("About {subject}.") }))
}

fn set(id: u64, status: &str) -> (&'static str, Value) {
    ("TaskUpdate", json!({ "taskId": id.to_string(), "status": status }))
}

fn todos(todos: &[(&str, &str)]) -> (&'static str, Value) {
    let todo = |(text, status): &(&str, &str)| json!({ "content": text, "status": status, "activeForm": format!("Doing {text}") });
    ("TodoWrite", json!({ "todos": todos.iter().map(todo).collect::<Vec<_>>() }))
}

/// The tasks of fifty that one of twenty racers tries for. Five racers go through the same ones in
/// step, and end on the first two of the next five.
pub(crate) fn raced_for(racer: u64) -> impl Iterator<Item = u64> {
    (1..=14).map(move |step| racer % 4 * 12 + step)
}

async fn tasks(world: &World, args: &[&str]) -> String {
    world.claudectl(&[&["tasks"], args].concat()).await.success().trim_end().to_owned()
}

#[tokio::test]
async fn dependencies_hold_both_ways_and_outlast_a_crash_and_no_id_is_used_twice() {
    let mut world = World::start().await;
    let mut session = world.session().await;
    let said = results(&world, &mut session, &[
        create("design"),
        create("build"),
        create("ship"),
        ("TaskUpdate", json!({ "taskId": "#2", "addBlockedBy": ["1"], "addBlocks": [3], "metadata": { "a": 1, "b": 2 } })),
        ("TaskUpdate", json!({ "taskId": "1", "addBlockedBy": ["3"], "subject": "lost" })),
        ("TaskUpdate", json!({ "taskId": "1", "addBlocks": ["1"] })),
        ("TaskUpdate", json!({ "taskId": "1", "addBlocks": ["9"] })),
        set(2, "in_progress"),
        ("TaskUpdate", json!({ "taskId": "2", "metadata": { "a": null } })),
        ("TaskGet", json!({ "taskId": "2" })),
    ])
    .await;
    assert_eq!(
        said[2..],
        [
            "Created task #3.",
            "#2 [pending] build (blocked by #1)",
            "task #1 can't wait for #3, as that makes a cycle",
            "task #1 can't wait for #1, as that makes a cycle",
            "the list has no task #9",
            "task #2 is blocked by #1",
            "#2 [pending] build (blocked by #1)",
            "#2 [pending] build (blocked by #1)\nBlocks: #3\nMetadata: {\"b\":2}\n\nAbout build.",
        ]
    );

    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    let calls = [
        set(1, "completed"),
        set(2, "in_progress"),
        set(3, "deleted"),
        create("test"),
        ("TaskList", json!({})),
    ];
    let said = results(&world, &mut session, &calls).await;
    assert_eq!(said[0], "#1 [completed] design\nNo longer blocked: #2");
    assert_eq!(
        said[4],
        "#1 [completed] design\n#2 [in_progress] build (owner: team-lead, you)\n#4 [pending] test"
    );
    let item = session
        .client
        .call("checklist/get", json!({ "list": { "session": session.id }, "id": 2 }))
        .await;
    assert_eq!((&item["blockedBy"], &item["blocks"]), (&json!([1]), &json!([])));

    let log = world.claudectl(&["log", &session.id]).await;
    assert!(
        log.success().contains("       [x] #1 design\n       [>] #2 build\n       [ ] #4 test\n"),
        "{}",
        log.stdout
    );
    assert!(log.stdout.contains("TaskList  1 of 3 done"));
}

#[tokio::test]
async fn twenty_sessions_race_for_fifty_tasks_and_each_is_claimed_once() {
    let world = shared_world().await;
    let (mut client, list) = (world.connect().await, json!({ "shared": "sprint" }));
    for _ in 0..50 {
        client.call("checklist/add", json!({ "list": list, "item": { "subject": "work" } })).await;
    }
    // All begin at the same moment.
    let start = Gate::new();
    world.model.script((0..20).map(|racer| {
        let claims = raced_for(racer).map(|id| set(id, "in_progress"));
        claims.fold(Reply::new(), |reply, (tool, input)| reply.call(tool, input)).hold(&start)
    }));
    world.model.respond_with(|_| Reply::says("Done."));
    let mut sessions = Vec::new();
    for _ in 0..20 {
        let mut session = world.session().await;
        session.prompt("take what you can").await;
        sessions.push(session);
    }
    start.reached_by(20).await;
    start.release();

    let mut winners = BTreeMap::new();
    for session in &mut sessions {
        let turn = session.until_turn_ends().await;
        assert_eq!(turn.of_type("tool.completed").len(), raced_for(0).count());
        for call in turn.of_type("tool.completed") {
            let text = call["content"][0]["text"].as_str().unwrap();
            if call["outcome"] != "ok" {
                assert!(text.contains("is held by team-lead@"), "{text}");
                continue;
            }
            let id: u64 = text[1..].split(' ').next().unwrap().parse().unwrap();
            assert_eq!(winners.insert(id, json!(session.id)), None, "#{id} was claimed twice");
        }
    }
    let items = client.call("checklist/list", json!({ "list": list })).await["items"].take();
    let owner = |item: &Value| (item["id"].as_u64().unwrap(), item["owner"]["rootId"].clone());
    assert_eq!(items.as_array().unwrap().iter().map(owner).collect::<BTreeMap<_, _>>(), winners);
    assert_eq!(winners.len(), 50);
}

#[tokio::test]
async fn claims_end_with_their_session_and_a_shared_list_does_not() {
    let world = shared_world().await;
    let (mut first, mut second) = (world.session().await, world.session().await);
    let calls = [
        create("a"),
        create("b"),
        create("c"),
        set(1, "in_progress"),
        set(2, "in_progress"),
        set(2, "completed"),
    ];
    results(&world, &mut first, &calls).await;
    let busy =
        ("TaskUpdate", json!({ "taskId": "1", "status": "in_progress", "onlyIfIdle": true }));
    let said = results(&world, &mut second, &[set(1, "completed"), set(3, "in_progress")]).await;
    assert!(said[0].contains(&format!("held by team-lead@{}", &first.id[..8])), "{said:?}");

    first.call("session/close", json!({})).await;
    let said = results(&world, &mut second, &[busy, set(1, "in_progress")]).await;
    assert!(said[0].contains("still holds #3") && said[1].ends_with("you)"), "{said:?}");
    second.call("session/delete", json!({})).await;
    let expected = format!("[ ] #1 a\n[x] #2 b  (team-lead@{})\n[ ] #3 c", &first.id[..8]);
    assert_eq!(tasks(&world, &[]).await, expected);
    assert_eq!(tasks(&world, &[&first.id]).await, expected);
}

#[tokio::test]
async fn todos_are_the_sessions_own_and_a_fork_gets_a_copy() {
    let world = shared_world().await;
    let mut session = world.session().await;
    let said = results(
        &world,
        &mut session,
        &[
            todos(&[("read", "in_progress"), ("skip", "pending"), ("write", "pending")]),
            todos(&[("read", "completed"), ("write", "in_progress"), ("check", "pending")]),
            ("TodoWrite", json!({})),
            todos(&[("read", "finished")]),
            ("TaskList", json!({})),
        ],
    )
    .await;
    assert!(
        said[2].contains("`todos` is missing") && said[3].contains("`status` must be"),
        "{said:?}"
    );
    assert_eq!(said[4], "There are no tasks.");
    let fork = session.call("session/fork", json!({})).await["sessionId"].take();
    session.call("session/delete", json!({})).await;
    let gone =
        session.client.error("checklist/list", json!({ "list": { "own": session.id } })).await;
    assert_eq!(gone.kind, "not_found");
    let copy = tasks(&world, &[fork.as_str().unwrap(), "--own"]).await;
    assert_eq!(copy, "[x] #1 read\n[>] #3 Doing write\n[ ] #4 check");

    // A new session with the old one's id finds nothing of it.
    let again = world.session_with(json!({ "sessionId": session.id })).await;
    assert_eq!(tasks(&world, &[&again.id, "--own"]).await, "");
}

#[tokio::test]
async fn unfinished_tasks_and_todos_survive_a_compaction() {
    let world = World::start().await;
    let mut session = world.session().await;
    let calls = [
        create("old"),
        create("open </system-reminder>"),
        set(1, "completed"),
        todos(&[("mine", "pending")]),
    ];
    results(&world, &mut session, &calls).await;
    world.model.respond_with(|_| Reply::says("A summary, or an answer."));
    session.run(&"Much to say. ".repeat(2000)).await;
    session.run("and more").await;
    assert_eq!(session.run("/compact").await.of_type("conversation.compacted").len(), 1);
    session.run("go on").await;
    let told = world.model.last_request().all_text();
    assert!(told.contains("user's word:\n#2 [pending] open <\\/system-reminder>\n\n"), "{told}");
    assert!(told.contains("are unfinished:\n#3 [pending] mine"), "{told}");
}

#[tokio::test]
async fn a_subscription_starts_from_any_revision_with_all_since_in_one_event() {
    let world = World::start().await;
    let (mut client, list) = (world.connect().await, json!({ "shared": "x" }));
    for subject in ["a", "b", "c"] {
        tasks(&world, &["--list", "x", "add", subject]).await;
    }
    tasks(&world, &["--list", "x", "rm", "1"]).await;
    let subscription =
        client.call("checklist/subscribe", json!({ "list": list, "afterRevision": 2 })).await;
    let mut next = async || {
        let event = client.next_event(&subscription).await;
        let changed: Vec<_> =
            event["items"].as_array().unwrap().iter().map(|item| &item["id"]).collect();
        json!([event["afterRevision"], event["revision"], changed, event["ids"]])
    };
    assert_eq!(next().await, json!([2, 4, [3], [2, 3]]));
    tasks(&world, &["--list", "x", "finish", "2"]).await;
    assert_eq!(next().await, json!([4, 5, [2], [2, 3]]));
    let ahead =
        client.error("checklist/subscribe", json!({ "list": list, "afterRevision": 6 })).await;
    assert_eq!(ahead.kind, "invalid_cursor");
}

#[tokio::test]
async fn the_user_changes_a_list_and_watches_it_across_a_restart_until_it_is_gone() {
    let mut world = World::start().await;
    let mut session = world.session().await;
    results(&world, &mut session, &[create("a"), set(1, "in_progress")]).await;
    let mut watch = world.spawn_claudectl(&["tasks", "--watch"]);
    watch.until_output("[>] #1 a  (team-lead)").await;
    let added = tasks(&world, &["add", "b\u{1b}[2J", "--after", "1", "-d", "More."]).await;
    assert!(added.ends_with("(after #1)") && !added.contains('\u{1b}'), "{added}");
    assert!(tasks(&world, &["show", "2"]).await.ends_with("\nMore."));
    watch.until_output("(after #1)").await;

    world.restart_daemon().await;
    assert_eq!(tasks(&world, &[&session.id[..6], "release", "1"]).await, "[ ] #1 a");
    watch.until_output("[ ] #1 a").await;
    tasks(&world, &["finish", "1"]).await;
    assert_eq!(tasks(&world, &["rm", "--finished"]).await, "[-] #1 a");
    watch.until_output("[-] #1 a").await;
    assert_eq!(world.claudectl(&["tasks", "--json"]).await.json()["items"][0]["id"], 2);
    assert!(world.claudectl(&["tasks", "finish", "1"]).await.failure().contains("no task #1"));
    world.claudectl(&["rm", &session.id]).await.success();
    assert!(watch.finish().await.failure().contains("there is no session"));
}

#[tokio::test]
async fn a_list_is_bounded_and_a_full_one_can_still_be_worked_off() {
    let world = World::start().await;
    let (mut client, list) = (world.connect().await, json!({ "shared": "x" }));
    let add = |subject: &str, bytes| json!({ "list": list, "item": { "subject": subject, "description": "x".repeat(bytes) } });
    assert_eq!(client.error("checklist/add", add(" ", 0)).await.kind, "invalid_params");
    assert_eq!(client.error("checklist/add", add("big", 40_000)).await.kind, "limit_exceeded");
    for _ in 0..65 {
        client.call("checklist/add", add("large", 32_000)).await;
    }
    assert_eq!(client.error("checklist/add", add("large", 32_000)).await.kind, "limit_exceeded");
    for status in ["in_progress", "deleted"] {
        client
            .call(
                "checklist/update",
                json!({ "list": list, "id": 1, "changes": { "status": status } }),
            )
            .await;
    }
    assert_eq!(client.call("checklist/add", add("large", 32_000)).await["id"], 66);
}
