//! Bringing back what was sent earlier, and coming back to a session.

use base64::Engine as _;

use super::terminal::Terminal;
use super::{CTRL_D, DOWN, UP, only_session, paste, until_answered};
use crate::support::*;

fn square(side: u32) -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(side, side).write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}

fn dropped(world: &World, side: u32) -> String {
    paste(world.write(&format!("{side}.png"), square(side)).to_str().unwrap())
}

/// Answers each prompt with its number and the sides of its images.
fn name_images(world: &World) {
    let count = std::sync::atomic::AtomicUsize::new(1);
    world.model.respond_with(move |request| {
        let blocks = request.messages().last().unwrap()["content"].as_array().unwrap().iter();
        let sides = blocks.filter_map(|block| block["source"]["data"].as_str()).map(|data| {
            let bytes = base64::prelude::BASE64_STANDARD.decode(data).unwrap();
            image::load_from_memory(&bytes).unwrap().width()
        });
        let number = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Reply::says(format!("Reply {number}: {:?}", sides.collect::<Vec<_>>()))
    });
}

#[tokio::test]
async fn the_history_its_search_and_a_rewind_bring_a_prompts_images_back() {
    let world = World::start().await;
    name_images(&world);
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("Öl {} {}\r", dropped(&world, 4), dropped(&world, 5))).await;
    until_answered(&world, &mut terminal, "Reply 1: [4, 5]").await;
    terminal.press(&format!("{UP}\r")).await;
    until_answered(&world, &mut terminal, "Reply 2: [4, 5]").await;
    terminal.press(CTRL_D).await;
    terminal.exit().await;

    // The draft's own image has the same label as the recalled prompt's first.
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("new {}{UP}{DOWN}{UP}\r", dropped(&world, 6))).await;
    until_answered(&world, &mut terminal, "Reply 3: [4, 5]").await;
    terminal.press(&format!("{UP}{UP}\r")).await;
    until_answered(&world, &mut terminal, "Reply 4: [6]").await;
    terminal.press("\x12öL [image #1] [i").await;
    terminal.until_shown("[i\n› Öl [Image #1] [Image #2]\n\n").await;
    terminal.press("\r\r").await;
    until_answered(&world, &mut terminal, "Reply 5: [4, 5]").await;

    terminal.press("/rewind\r").await;
    terminal.until_shown("No file changes.").await;
    terminal.press("\r\r").await;
    terminal.until_shown("─\n> Öl [Image #1] [Image #2]\n─").await;
    terminal.press("\r").await;
    terminal.until_shown("Reply 6: [4, 5]").await;
}

#[tokio::test]
async fn another_clients_prompt_is_taken_back_with_its_image() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Busy").hold(&gate)]);
    name_images(&world);
    let mut session = world.session().await;
    session.prompt("go").await;
    let source = json!({ "data": base64::prelude::BASE64_STANDARD.encode(square(7)) });
    let content =
        json!([{ "type": "text", "text": "look" }, { "type": "image", "source": source }]);
    session.prompt_with(json!({ "content": content })).await;
    let mut terminal = Terminal::chat(&world, &["attach", &session.id], 80).await;

    terminal.press(UP).await;
    terminal.until_shown("─\n> look [Image #1]\n─").await;
    gate.release();
    terminal.press("\r").await;
    terminal.until_shown("Reply 1: [7]").await;
}

#[tokio::test]
async fn a_scripts_session_loses_its_schema_with_the_first_prompt_and_not_on_attaching() {
    let mut world = World::start().await;
    world
        .model
        .script([Reply::calls("StructuredOutput", json!({ "value": 7 })), Reply::says("Plain.")]);
    world.claudectl(&["-p", "Count.", r#"--json-schema={"type":"integer"}"#]).await.success();
    world.restart_daemon().await;
    let before = only_session(&world).await;

    let mut terminal = Terminal::chat(&world, &["-c"], 80).await;
    assert_eq!(only_session(&world).await, before);
    terminal.press("Talk.\r").await;
    terminal.until_shown("Plain.").await;
    assert!(!world.model.last_request().tool_names().contains(&"StructuredOutput"));
}

/// Replaying the log for the settings and commands once made attaching as slow as the session was long.
#[tokio::test]
async fn attaching_loads_no_session_and_sums_up_an_absence_of_any_length() {
    let mut world = World::start().await;
    let call = |reply: Reply, _| reply.call("Read", json!({ "file_path": "missing" }));
    world.model.script([(0..110).fold(Reply::new(), call), Reply::says("The end.")]);
    let id = world.claudectl(&["--bg", "Read on"]).await.success().trim().to_owned();
    let mut client = world.connect().await;
    let session = json!({ "sessionId": id });
    wait_until("the end", async || {
        client.call("session/get", session.clone()).await["status"] == "idle"
    })
    .await;
    let part = client.call("session/recap", json!({ "sessionId": id, "limit": 20 })).await;
    assert_eq!([&part["lastSeq"], &part["turns"]], [20, 0]);
    world.restart_daemon().await;

    let mut client = world.connect().await;
    let mut loaded = async || client.call("daemon/info", json!({})).await["loadedSessions"].take();
    let mut terminal = Terminal::chat(&world, &["attach", &id], 80).await;
    terminal.until_shown(": 1 turn, 110 failures, ").await;
    terminal.press("\x0f").await;
    terminal
        .until("the pager", |text| text.contains("The end.") && text.contains("q closes"))
        .await;
    assert_eq!(loaded().await, 0);
    terminal.press("qx").await;
    wait_until("typing to load it", async || loaded().await == 1).await;
}
