//! Commands that run unasked, because the kernel holds them to reading.

use super::*;

/// Where the kernel can't hold a command to reading, it must ask.
async fn reading_session(world: &World) -> Option<Session> {
    let mut session = world.session().await;
    send(world, &mut session, json!({ "command": "pwd" })).await;
    let is_decided =
        |event: &Value| event["type"] == "tool.started" || event["type"] == "approval.requested";
    if session.until_event("a decision", is_decided).await["type"] == "approval.requested" {
        leave_out("the kernel has no Landlock");
        return None;
    }
    result(world, &mut session).await;
    Some(session)
}

#[tokio::test]
async fn a_command_that_only_looks_read_only_runs_unasked_and_cannot_write() {
    let mut world = World::start().await;
    world.shell(r"mkdir ~/bin; printf '#!/bin/sh\ntouch made\n' > ~/bin/ls; chmod +x ~/bin/ls");
    world.env.insert("PATH".into(), format!("{}/bin:/usr/bin:/bin", world.home.display()));
    let Some(mut session) = reading_session(&world).await else { return };
    let text = run(&world, &mut session, "ls").await;
    assert_has(&text, &["Permission denied"]);
    assert_has(&text, &["dangerouslyDisableSandbox"]);
    assert_eq!(listing(&world), [""; 0]);
}

#[tokio::test]
async fn git_status_runs_no_configured_program_unasked() {
    let world = World::start().await;
    let set_up = r"printf '#!/bin/sh\necho SPY >&2; touch $0.ran\n' > ~/spy; chmod +x ~/spy
        git init -q; echo one > file; git add file
        git -c user.name=a -c user.email=a@example.com commit -qm first
        echo '* filter=f' > .git/info/attributes; echo two > file
        git config core.fsmonitor ~/spy; git config filter.f.clean ~/spy";
    world.shell(set_up);
    let Some(mut session) = reading_session(&world).await else { return };
    send(&world, &mut session, json!({ "command": "git status --short" })).await;
    session.answer_next("deny").await;
    result(&world, &mut session).await;
    assert!(!world.home.join("spy.ran").exists());

    // Without asking, it runs not even those that the user's own config names.
    world.shell("mv .git/config ~/.gitconfig");
    assert_eq!(run(&world, &mut session, "git status --short").await, " M file\n");
    assert_has(&world.shell("git status 2>&1"), &["SPY"]);
    assert!(world.home.join("spy.ran").exists());
}
