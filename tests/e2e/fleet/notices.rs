//! Notices for sessions with nobody attached.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};

use super::{endless, prompt_in, start_in, start_until, until_notices};
use crate::history::bash;
use crate::support::{API_KEY, Gate, Reply, Value, World, json, wait_until};

const QUICK: &str = "[notify]\ndelay_seconds = 0.01\ninterval_seconds = 0.01\n";
const TO_FILE: &str = "command = 'cat >> notices'\n";

/// A webhook that keeps the address, `Authorization` and body of each request.
struct Webhook {
    url: String,
    posts: Arc<Mutex<Vec<[String; 3]>>>,
}

impl Webhook {
    /// It answers with these statuses first, and then with 200.
    async fn start(statuses: &'static [u16]) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hidden-topic", listener.local_addr().unwrap());
        let posts = Arc::<Mutex<Vec<_>>>::default();
        let kept = Arc::clone(&posts);
        let take = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let token = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
            let mut kept = kept.lock().unwrap();
            kept.push([uri.to_string(), token.to_owned(), body]);
            StatusCode::from_u16(*statuses.get(kept.len() - 1).unwrap_or(&200)).unwrap()
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        Self { url, posts }
    }

    async fn post(&self, number: usize) -> [String; 3] {
        wait_until("a post", async || self.posts.lock().unwrap().len() >= number).await;
        self.posts.lock().unwrap()[number - 1].clone()
    }
}

#[tokio::test]
async fn each_occasion_is_told_once_and_only_with_nobody_attached() {
    let world = World::with_config(&format!("{QUICK}{TO_FILE}")).await;
    world.model.script([Reply::says("Watched."), bash("touch a"), Reply::says("Printed.")]);
    let mut attached = world.session().await;
    attached.run("Attached").await;
    attached.prompt("Ask").await;
    attached.until("approval.requested").await;
    world.claudectl(&["-p", "Print"]).await.success();

    world.model.script([bash("touch b"), Reply::says("Fine."), Reply::error(400, "bad")]);
    let mut expected = Vec::new();
    for (prompt, state, kind, predicate) in [
        ("Build", "waiting", "approval", "needs an approval"),
        ("Chat", "done", "finished", "has finished"),
        ("Break", "failed", "failed", "has failed"),
    ] {
        let id = start_until(&world, prompt, state).await;
        let (title, body) =
            (format!("“{prompt}” {predicate}"), format!("claudectl attach {id:.8}"));
        expected.push(json!({ "kind": kind, "title": title, "body": body, "sessionIds": [id] }));
        assert_eq!(until_notices(&world, expected.len()).await, expected);
    }
    drop(attached);
    assert_eq!(until_notices(&world, 4).await[3]["title"], "“Attached” needs an approval");
}

#[tokio::test]
async fn a_failure_is_told_although_the_next_prompt_has_begun() {
    let world = World::with_config(&format!("{QUICK}{TO_FILE}details = true")).await;
    let (gate, mut client) = (Gate::new(), world.connect().await);
    world.model.script([Reply::error(400, "no such model").hold(&gate), endless()]);
    let id = start_in(&world, &mut client, &world.project, "First").await;
    prompt_in(&mut client, &id, "Second").await;
    gate.release();

    let notice = &until_notices(&world, 1).await[0];
    let title = "“First” has failed, and gone on with its next prompt";
    assert_eq!([&notice["kind"], &notice["title"]], ["failed", title]);
    assert!(notice["body"].as_str().unwrap().contains("no such model"), "{notice}");
}

#[tokio::test]
async fn a_burst_becomes_one_notice_and_a_slow_command_holds_no_turn_up() {
    let command = "command = 'cat >> notices; until [ -e go ]; do sleep 0.01; done'\n";
    let world = World::with_config(&format!("{QUICK}{command}")).await;
    world.model.respond_with(|_| Reply::says("Done."));
    start_until(&world, "First", "done").await;
    until_notices(&world, 1).await;
    let read = start_until(&world, "Read meanwhile", "done").await;
    world.connect().await.call("session/seen", json!({ "sessionId": read })).await;
    for number in 0..7 {
        let id = start_until(&world, &format!("Job {number}"), "done").await;
        // Its row changes just before the notifier hears of it, and this is answered only after both.
        world.connect().await.call("session/update", json!({ "sessionId": id })).await;
    }
    std::fs::write(world.home.join("go"), "").unwrap();
    let digest = &until_notices(&world, 2).await[1];
    assert_eq!(digest["title"], "7 sessions have news");
    assert!(
        digest["body"].as_str().unwrap().ends_with("has finished\nand 2 more\nclaudectl agents"),
        "{digest}"
    );
}

#[tokio::test]
async fn details_hold_no_secret_and_no_control_character() {
    let mut world = World::with_config(&format!(
        "{QUICK}{TO_FILE}details = true\non = ['approval', 'finished']"
    ))
    .await;
    world.env.insert("DEPLOY_TOKEN".into(), "plainlookingvalue".into());
    world.model.script([Reply::error(400, "not asked for")]);
    start_until(&world, "Fail", "failed").await;
    let withheld = "(left out, as it may hold a secret)";
    let cases = [
        (
            bash("touch 'a b'"),
            "Build".into(),
            "waiting",
            "“Build” needs an approval",
            "Bash: touch 'a b'",
        ),
        (
            bash("deploy plainlookingvalue"),
            "Ship".into(),
            "waiting",
            "“Ship” needs an approval",
            withheld,
        ),
        (
            Reply::says(format!("It is {API_KEY}")),
            format!("Use {API_KEY}"),
            "done",
            "A session has finished",
            withheld,
        ),
        (
            Reply::says("\x1b[2J\u{202e}$(id)"),
            "Odd".into(),
            "done",
            "“Odd” has finished",
            "\u{fffd}[2J\u{fffd}$(id)",
        ),
    ];
    for (index, (reply, prompt, state, title, detail)) in cases.into_iter().enumerate() {
        world.model.script([reply]);
        let id = start_until(&world, &prompt, state).await;
        let notice = &until_notices(&world, index + 1).await[index];
        assert_eq!(
            [&notice["title"], &notice["body"]],
            [title, &format!("{detail}\nclaudectl attach {id:.8}")]
        );
    }
}

#[tokio::test]
async fn the_desktop_gets_text_as_arguments_and_without_markup() {
    let mut world = World::without_daemon();
    let script = r#"printf '%s|' "$@" "$ANTHROPIC_API_KEY" > a; mv a shown"#;
    let program = world.write_program("bin/notify-send", script).await;
    world
        .env
        .insert("PATH".into(), format!("{}:/usr/bin:/bin", program.parent().unwrap().display()));
    world.write_config(&format!("{QUICK}desktop = true\ndetails = true"));
    world.start_daemon().await;
    world.model.script([Reply::says(r"<b>a</b> & \n")]);
    let id = start_until(&world, "-u $(id)", "done").await;
    wait_until("the notice", async || world.home.join("shown").exists()).await;
    assert_eq!(
        std::fs::read_to_string(world.home.join("shown")).unwrap(),
        format!(
            "--app-name=clauded|--|“-u $(id)” has finished|&lt;b&gt;a&lt;/b&gt; &amp; \\\\n\nclaudectl attach {id:.8}||"
        )
    );
}

#[tokio::test]
async fn a_webhook_gets_what_ntfy_reads_and_is_tried_again() {
    let webhook = Webhook::start(&[503]).await;
    let config =
        format!("{QUICK}url = '{}'\nheaders = {{ Authorization = 'Bearer tk' }}", webhook.url);
    let world = World::with_config(&config).await;
    world.model.script([bash("touch a")]);
    let id = start_until(&world, "a&b=c", "waiting").await;
    let address = "/hidden-topic?title=%E2%80%9Ca%26b%3Dc%E2%80%9D+needs+an+approval&priority=high";
    assert_eq!(webhook.post(2).await, [address, "Bearer tk", &format!("claudectl attach {id:.8}")]);
}

#[tokio::test]
async fn the_test_command_tries_the_file_as_it_is_now() {
    let world = World::start().await;
    assert!(
        world
            .claudectl(&["notify", "test"])
            .await
            .failure()
            .contains("under [notify] in ~/.clauded/config.toml")
    );

    let webhook = Webhook::start(&[403]).await;
    let ways = format!(
        "url = '{}'\r\nformat = 'json'\r\ncommand = 'echo \"$CLAUDED_TITLE\" > said'",
        webhook.url
    );
    world.write_config(&format!("\u{feff}[notify]\r\n{ways}"));
    let output = world.claudectl(&["notify", "test"]).await;
    assert!(output.failure().contains("claudectl daemon restart"));
    assert_eq!(
        output.stdout,
        "ok    command: sent\nFAIL  webhook: it answered with the status 403 Forbidden\n"
    );
    assert_eq!(std::fs::read_to_string(world.home.join("said")).unwrap(), "A test from clauded\n");
    world.claudectl(&["notify", "test"]).await.success();
    let posted: Value = serde_json::from_str(&webhook.post(2).await[2]).unwrap();
    assert_eq!(posted["title"], "A test from clauded");

    world.write_config("[notify]\nurl = 'ntfy.invalid/topic'");
    assert!(world.claudectl(&["notify", "test"]).await.failure().contains("starts with https://"));
}
