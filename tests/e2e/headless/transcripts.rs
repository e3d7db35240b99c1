//! The copies of a transcript that `--session-files` keeps.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::*;

/// Returns the session's id.
async fn say(world: &World, prompt: &str, flags: &[&str]) -> String {
    let args = [&["-p", prompt, "--output-format=json", "--session-files"], flags].concat();
    let output = world.claudectl(&args).await;
    output.success();
    output.json()["session_id"].as_str().unwrap().to_owned()
}

fn file_of(world: &World, id: &str) -> PathBuf {
    let mut projects = world.home.join(".claude/projects").read_dir().unwrap();
    projects.next().unwrap().unwrap().path().join(format!("{id}.jsonl"))
}

/// Each line must follow from the one before.
fn prompts_in(world: &World, id: &str) -> Vec<Value> {
    let mut lines = json_lines(&std::fs::read_to_string(file_of(world, id)).unwrap());
    lines.retain(|line| line["uuid"].is_string());
    assert!(lines.windows(2).all(|pair| pair[0]["uuid"] == pair[1]["parentUuid"]), "{lines:#?}");
    of_type(&lines, "user").iter().map(|line| line["message"]["content"].clone()).collect()
}

#[tokio::test]
async fn only_the_flag_writes_a_file_and_it_catches_up_with_other_clients_turns() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    world.claudectl(&["-p", "One."]).await.success();
    assert!(!world.home.join(".claude/projects").exists());
    let id = say(&world, "Two.", &["-c"]).await;
    world.claudectl(&["-p", "Three.", "-c"]).await.success();
    say(&world, "Four.", &["--resume", &id]).await;
    assert_eq!(prompts_in(&world, &id), ["One.", "Two.", "Three.", "Four."]);
    assert_eq!(file_of(&world, &id).metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_transcript_that_went_on_elsewhere_goes_on_in_a_copy_under_both_ids() {
    let (here, there) = (World::start().await, World::start().await);
    for world in [&here, &there] {
        world.model.respond_with(|_| Reply::says("Yes."));
    }
    let id = say(&here, "One.", &[]).await;
    say(&there, "Another.", &[]).await;
    std::fs::copy(file_of(&here, &id), file_of(&there, &id)).unwrap();
    assert_eq!(say(&there, "Two.", &["--resume", &id]).await, id);
    std::fs::copy(file_of(&there, &id), file_of(&here, &id)).unwrap();

    let copy = say(&here, "Three.", &["--resume", &id]).await;
    assert!(copy != id && here.model.last_request().all_text().contains("Two."));
    assert_eq!(say(&here, "Four.", &["--resume", &id]).await, copy);
    for name in [&id, &copy] {
        assert_eq!(prompts_in(&here, name), ["One.", "Two.", "Three.", "Four."]);
    }
}

#[tokio::test]
async fn a_copy_of_a_session_on_a_host_is_where_the_helpers_look_here() {
    let (laptop, desk) = crate::machines::laptop_and_desk("control").await;
    desk.model.respond_with(|_| Reply::says("Yes."));
    let cwd = format!("--cwd={}", desk.project.display());
    let flags = ["--host=desk", &cwd, "--session-files", "--output-format=json", "-p", "Go."];
    let result = laptop.claudectl(&flags).await.json();
    let id = result["session_id"].as_str().unwrap();
    let folder = laptop.project.to_str().unwrap().replace('/', "-");
    assert!(laptop.home.join(format!(".claude/projects/{folder}/{id}.jsonl")).exists());

    let again = [&flags[..], &["--resume", id]].concat();
    laptop.claudectl(&again).await.success();
    desk.claudectl(&["rm", id]).await.success();
    assert!(laptop.claudectl(&again).await.failure().contains("can't import it from here"));
}
