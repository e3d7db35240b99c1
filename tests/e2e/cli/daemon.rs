//! The commands for the daemon itself and its saved login.

use super::*;

#[tokio::test]
async fn a_saved_login_serves_a_shell_without_a_key() {
    let mut world = World::without_daemon();
    world.env.retain(|name, _| !name.starts_with("ANTHROPIC_"));
    world.model.script([Reply::says("Hello.")]);
    let login = ["login", "--base-url", &world.model.url()];

    world.claudectl_with_input(&login, &format!("{API_KEY}\n")).await.success();
    assert_eq!(world.claudectl(&["-p", "hi"]).await.success(), "Hello.\n");
    assert_eq!(world.claudectl(&["logout"]).await.success(), "Removed the saved login.\n");
}

#[tokio::test]
async fn status_and_stop_never_start_a_daemon() {
    let world = World::without_daemon();
    assert!(world.claudectl(&["daemon", "status"]).await.failure().contains("no daemon"));
    world.claudectl(&["daemon", "stop"]).await.success();
    assert!(!world.state.exists());

    world.claudectl(&["daemon", "start"]).await.success();
    let pid = world.endpoint().pid;
    assert!(world.claudectl(&["daemon", "status"]).await.success().contains(&pid.to_string()));
    world.claudectl(&["daemon", "stop"]).await.success();
    assert!(!world.state.join("endpoint.json").exists());
    wait_until("the daemon to be gone", async || !is_alive(pid)).await;
}

#[tokio::test]
async fn logs_follow_the_newest_file_into_the_next_day() {
    let world = World::without_daemon();
    let logs = world.state.join("logs");
    std::fs::create_dir_all(&logs).unwrap();
    std::fs::write(logs.join("clauded.2030-01-01.log"), "old\n").unwrap();
    std::fs::write(logs.join("clauded.2030-01-02.log"), "one\ntwo\nthree\n").unwrap();
    assert_eq!(world.claudectl(&["daemon", "logs", "-n", "2"]).await.success(), "two\nthree\n");

    let mut process = world.spawn_claudectl(&["daemon", "logs", "-f"]);
    process.until_output("three\n").await;
    std::fs::write(logs.join("clauded.2030-01-03.log"), "four\n").unwrap();
    process.until_output("three\nfour\n").await;
}
