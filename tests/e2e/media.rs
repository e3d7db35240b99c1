//! Images on their way to the model, and what happens when it refuses them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

/// Noise, so that its size is about three bytes a pixel.
fn png(width: u32, height: u32, seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let image =
        image::RgbImage::from_fn(width, height, |_, _| [(); 3].map(|()| random.u8(..)).into());
    let mut bytes = std::io::Cursor::new(Vec::new());
    image.write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}

fn image_block(bytes: &[u8]) -> Value {
    let data = BASE64_STANDARD.encode(bytes);
    json!({ "type": "image", "source": { "type": "base64", "media_type": "image/jpeg", "data": data } })
}

fn read(path: &str) -> Reply {
    Reply::new().call_with_id(&path.replace('.', "_"), "Read", json!({ "file_path": path }))
}

#[tokio::test]
async fn a_prompts_image_gets_its_true_type_and_a_broken_one_is_refused_unstored() {
    let mut world = World::start().await;
    world.model.respond_with(|_| Reply::says("Noise."));
    let mut session = world.session().await;
    let picture = png(8, 8, 1);
    let broken = json!({ "promptId": "b", "content": [image_block(&picture[..100])] });
    let error = session.client.error("session/prompt", session.params(broken)).await;
    assert!(error.kind == "invalid_params" && error.message.starts_with("content[0]"), "{error:?}");

    session.prompt_with(json!({ "content": [image_block(&picture)] })).await;
    let stored = session.until("prompt.queued").await["content"][0].clone();
    session.until_turn_ends().await;
    assert_eq!(stored["mediaType"], "image/png");
    let blob = session.call("blob/get", json!({ "blobId": stored["blobId"] })).await;
    assert_eq!(blob["data"], BASE64_STANDARD.encode(&picture));

    world.restart_daemon().await;
    world.attach(&session.id, session.last_seq).await.run("again").await.answer();
    let requests = world.model.requests();
    assert_eq!(requests[0].blocks_of_type("image")[0]["source"]["data"], blob["data"]);
    requests[0].assert_prefix_of(&requests[1]);
}

#[tokio::test]
async fn read_shrinks_a_wide_image_and_sends_no_false_one() {
    let world = World::start().await;
    world.write("wide.png", png(9000, 4, 1));
    world.write("vector.png", "<svg xmlns='http://www.w3.org/2000/svg'/>");
    world.write("broken.png", &png(64, 64, 1)[..2000]);
    world.model.script([
        read("wide.png"),
        read("vector.png"),
        read("broken.png"),
        Reply::says("Seen."),
    ]);
    // The model refuses an image that is too wide, or is not what it claims to be.
    assert_eq!(world.session().await.run("look").await.answer(), "Seen.");
    let request = world.model.last_request();
    assert_eq!(request.blocks_of_type("image").len(), 1);
    assert!(request.tool_result("vector_png").text.contains("<svg"));
    assert!(request.tool_result("broken_png").is_error);
}

#[tokio::test]
async fn when_images_pile_up_past_the_body_limit_the_older_ones_give_way() {
    let world = World::start().await;
    world.model.configure(|options| options.body_bytes = 120_000);
    for (seed, name) in (1..).zip(["a.png", "b.png", "c.png"]) {
        world.write(name, png(100, 100, seed));
    }
    let thoughtful = Reply::new().thinking("hm").call("Read", json!({ "file_path": "a.png" }));
    world.model.script([
        thoughtful,
        read("b.png"),
        read("c.png"),
        Reply::says("Seen."),
        Reply::says("Yes."),
    ]);
    let mut session = world.session().await;
    let turn = session.run("look").await;
    assert_eq!((turn.answer(), world.model.take_refusals().len()), ("Seen.".into(), 1));
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().ends_with("conversation: 2."));

    assert_eq!(session.run("still there?").await.answer(), "Yes.");
    let request = world.model.last_request();
    assert!(request.tool_result("b_png").text.contains("left out"));
    assert_eq!(
        request.blocks_of_type("image")[0]["source"]["data"],
        BASE64_STANDARD.encode(png(100, 100, 3))
    );
}

#[tokio::test]
async fn past_the_limit_for_many_images_the_session_goes_on_and_can_be_compacted() {
    let world = World::start().await;
    for (seed, name) in (1..).zip(["a.png", "b.png"]) {
        world.write(name, png(8, 8, seed));
    }
    let refusal = Reply::error(400, "dimensions exceed max allowed size for many-image requests");
    world.model.script([read("a.png"), read("b.png"), refusal]);
    world.model.respond_with(|_| Reply::says("Seen."));
    let mut session = world.session().await;
    let turn = session.run("look").await;
    assert_eq!(turn.answer(), "Seen.");
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().ends_with("conversation: 1."));
    assert_eq!(world.model.last_request().blocks_of_type("image").len(), 1);

    assert_eq!(session.run("/compact").await.of_type("conversation.compacted").len(), 1);
    assert_eq!(session.run("still there?").await.answer(), "Seen.");
}

#[tokio::test]
async fn an_image_that_the_provider_cannot_read_gives_way_and_the_session_goes_on() {
    let world = World::start().await;
    let unreadable = || Reply::error(400, "Could not process image");
    world.model.script([unreadable(), unreadable(), Reply::says("Without it, then.")]);
    let mut session = world.session().await;
    session.prompt_with(json!({ "content": [image_block(&png(8, 8, 1))] })).await;
    assert_eq!(session.until_turn_ends().await.reason(), "image_error");
    assert_eq!(session.run("never mind").await.answer(), "Without it, then.");
    assert!(world.model.last_request().blocks_of_type("image").is_empty());
}
