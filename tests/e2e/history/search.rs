//! `claudectl search`.

use super::*;

async fn search(world: &World, args: &[&str]) -> Value {
    serde_json::from_str(&ctl(world, &[&["search", "--json"], args].concat()).await).unwrap()
}

async fn snippets(world: &World, args: &[&str]) -> Vec<String> {
    let page = search(world, args).await;
    let hits = page["hits"].as_array().unwrap().iter();
    hits.map(|hit| hit["snippet"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn what_was_said_and_called_is_found_and_tool_output_is_not() {
    let world = World::start().await;
    world.write("notes.txt", "zeppelin\n");
    let mut session = trusted_session(&world).await;
    let (cjk, accents) = ("修复登录页面のテスト", "Le Café est fermé");
    work(&world, &mut session, cjk, [bash("cat notes.txt")]).await;
    work(&world, &mut session, accents, []).await;
    work(&world, &mut session, "cats NOT dogs: a.b(c*)", []).await;

    let syntax = ["cats NOT dogs: a.b(c*)"];
    for (query, expected) in [
        ("登录", &[cjk][..]),
        ("录", &[cjk]),
        ("テスト 修复", &[cjk]),
        ("录登", &[]),
        ("cafe FERMÉ", &[accents]),
        ("ferm", &[accents]),
        ("\"café est\"", &[accents]),
        ("\"est café\"", &[]),
        ("notes.txt", &["Bash cat notes.txt"]),
        ("zeppelin", &[]),
        ("cats NOT dogs", &syntax),
        ("dogs: a.b(c*) \"", &syntax),
        ("cats OR zebras", &[]),
        ("text:cats NEAR(^x", &[]),
    ] {
        assert_eq!(snippets(&world, &["--", query]).await, expected, "{query}");
    }
    assert_has(world.claudectl(&["search", "*"]).await.failure(), &["needs a word"]);
}

#[tokio::test]
async fn a_hit_names_its_event_and_shows_the_match_harmlessly() {
    let world = World::start().await;
    let mut session = world.session().await;
    world.model.script([Reply::says(format!("{}then \x1b[2J Émile left", "wörd ".repeat(100)))]);
    let seq = session.run("tell").await.of_type("reply.completed")[0]["seq"].clone();

    let hit = &search(&world, &["emile"]).await["hits"][0];
    assert_eq!(
        json!([hit["sessionId"], hit["seq"], hit["isPrompt"]]),
        json!([session.id, seq, false])
    );
    let heading = format!("{}  tell\n  #{seq} reply, ", &session.id[..8]);
    assert_has(&ctl(&world, &["search", "emile"]).await, &[&heading, r"\u{1b}[2J Émile left"]);
}

#[tokio::test]
async fn hits_are_paged_and_narrowed_to_a_session() {
    let world = World::start().await;
    let (mut one, mut other) = (world.session().await, world.session().await);
    work(&world, &mut one, "needle 1", []).await;
    work(&world, &mut other, "needle 2", []).await;
    work(&world, &mut one, "needle 3", []).await;

    assert_eq!(snippets(&world, &["needle", "-n", "2"]).await, ["needle 3", "needle 2"]);
    let hint = world.claudectl(&["search", "needle", "-n", "2"]).await.stderr;
    let cursor = hint.split_once("--cursor ").unwrap().1.trim();
    assert_eq!(snippets(&world, &["needle", "--cursor", cursor]).await, ["needle 1"]);
    assert_eq!(
        snippets(&world, &["needle", "--session", &one.id[..8]]).await,
        ["needle 3", "needle 1"]
    );
}

#[tokio::test]
async fn a_running_turn_is_found_and_a_deleted_session_is_not() {
    let world = World::start().await;
    let gate = world.command_gate();
    world.model.script([
        Reply::says("Checking the walrus.").call("Bash", json!({ "command": gate.command() }))
    ]);
    let mut running = trusted_session(&world).await;
    running.prompt("walrus?").await;
    gate.reached().await;
    assert_eq!(snippets(&world, &["walrus"]).await.len(), 2);

    ctl(&world, &["rm", &running.id]).await;
    // These events get the row ids of the deleted ones.
    work(&world, &mut world.session().await, "penguin", []).await;
    assert_eq!(snippets(&world, &["walrus"]).await, [""; 0]);
    assert_eq!(snippets(&world, &["penguin"]).await, ["penguin"]);
}

#[tokio::test]
async fn the_words_of_a_removed_session_leave_the_files() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    let mut last = String::new();
    for word in ["kept"; 20].into_iter().chain(["zqxjvkwzqxjvkw"]) {
        let mut session = world.session().await;
        session.run(&format!("A word: {word}")).await;
        last = session.id;
    }
    assert_has(&ctl(&world, &["search", "zqxjvkwzqxjvkw"]).await, &[&last[..8]]);
    ctl(&world, &["rm", &last]).await;
    let holding = || world.shell("cat ~/.clauded/clauded.db* | grep -ac qxjvkwzqxjvkw || :");
    wait_until("the word to be gone", async || holding() == "0\n").await;
    let found = world.connect().await.call("session/search", json!({ "query": "kept" })).await;
    assert_eq!(found["hits"].as_array().unwrap().len(), 20);
}
