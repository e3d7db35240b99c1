//! The steps of a move over RPC: stopping between them, and archives that can't be trusted.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{join, laptop_and_desk, project};
use crate::history::{bash, listed, trusted_session, work};
use crate::support::*;

struct Move {
    /// `sessionId` and `transferId`.
    ids: Value,
    archive: Vec<u8>,
}

impl Move {
    async fn start(session: &mut Session) -> Self {
        let started = session.call("transfer/start", json!({ "to": "desk" })).await;
        let ids = session.params(json!({ "transferId": started["transferId"] }));
        let mut archive = Vec::new();
        while started["bytes"] != archive.len() {
            let at = json!({ "transferId": ids["transferId"], "offset": archive.len() });
            let part = session.call("transfer/read", at).await;
            archive.extend(BASE64_STANDARD.decode(part["data"].as_str().unwrap()).unwrap());
        }
        Self { ids, archive }
    }

    async fn write(&self, desk: &World, archive: &[u8]) {
        let (id, data) = (&self.ids["transferId"], BASE64_STANDARD.encode(archive));
        let mut client = desk.connect().await;
        client.call("transfer/discard", self.ids.clone()).await;
        client.call("transfer/write", json!({ "transferId": id, "offset": 0, "data": data })).await;
    }

    async fn call(&self, desk: &World, method: &str) -> Result<Value, String> {
        let mut params = self.ids.clone();
        (params["from"], params["cwd"]) = (json!("laptop"), json!(desk.project));
        desk.connect().await.try_call(method, params).await.map_err(|error| error.message)
    }

    /// The archive, with a change to the JSON in the first entry of this kind.
    fn changed(&self, kind: &str, change: impl FnOnce(&mut Value)) -> Vec<u8> {
        let head = format!("[{{\"{kind}\":");
        let start = self.archive.windows(head.len()).position(|it| it == head.as_bytes()).unwrap();
        let (before, rest) = self.archive.split_at(start);
        let (line, rest) = rest.split_at(rest.iter().position(|it| *it == b'\n').unwrap() + 1);
        let (entry, bytes): (Value, usize) = serde_json::from_slice(line).unwrap();
        let mut body = serde_json::from_slice(&rest[..bytes]).unwrap();
        change(&mut body);
        let body = body.to_string();
        [before, format!("{}\n{body}", json!([entry, body.len()])).as_bytes(), &rest[bytes..]]
            .concat()
    }
}

#[tokio::test]
async fn a_move_that_stops_after_any_step_runs_nowhere_and_can_be_repeated() {
    let (mut laptop, mut desk) = laptop_and_desk("control").await;
    for steps in 0..4 {
        let mut session = laptop.session().await;
        work(&laptop, &mut session, "Remember the heron.", []).await;
        let (id, moving) = (session.id.clone(), Move::start(&mut session).await);
        match steps {
            0 => {}
            1 => moving.write(&desk, &moving.archive[..100]).await,
            _ => {
                moving.write(&desk, &moving.archive).await;
                moving.call(&desk, "transfer/check").await.unwrap();
            }
        }
        if steps == 3 {
            session.client.call("transfer/release", moving.ids.clone()).await;
            assert_has(
                laptop.claudectl(&["move", &id, "--cancel"]).await.failure(),
                &["has moved"],
            );
            desk.crash_and_restart().await;
        }
        laptop.crash_and_restart().await;
        assert_has(laptop.claudectl(&["send", &id, "Hi"]).await.failure(), &["moved to desk"]);
        assert!(!listed(&desk).await.contains(&id));

        ctl(&laptop, &["move", &id, "--to", "desk", "--cwd", project(&desk)]).await;
        work(&desk, &mut join(&desk, &id).await, "Which bird?", []).await;
        assert_has(&desk.model.last_request().all_text(), &["Remember the heron."]);
    }
}

#[tokio::test]
async fn a_cancelled_move_can_not_be_released_and_a_copy_of_a_moved_session_runs() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let mut session = laptop.session().await;
    let (id, moving) = (session.id.clone(), Move::start(&mut session).await);
    assert_has(&ctl(&laptop, &["ls"]).await, &["moving to desk"]);
    ctl(&laptop, &["move", &id, "--cancel"]).await;
    assert_eq!(session.client.error("transfer/release", moving.ids).await.kind, "conflict");
    work(&laptop, &mut session, "Still here?", []).await;

    ctl(&laptop, &["move", &id, "--to", "desk", "--cwd", project(&desk)]).await;
    let copy = ctl(&laptop, &["fork", &id]).await;
    work(&laptop, &mut join(&laptop, copy.trim()).await, "And the copy?", []).await;
    ctl(&laptop, &["rm", &id]).await;
    assert_eq!(listed(&desk).await, [id]);
}

#[tokio::test]
async fn a_move_to_the_same_daemon_under_another_name_is_taken_back() {
    let desk = super::listening().await;
    super::pair(&desk, &desk, "mirror", "control").await;
    let mut session = desk.session().await;
    let refused = desk.claudectl(&["move", &session.id, "--to", "mirror"]).await;
    assert_has(refused.failure(), &["already has a session", "stays where it was"]);
    assert_eq!(desk.state.join("arrivals").read_dir().unwrap().count(), 0);
    work(&desk, &mut session, "Still here?", []).await;
}

#[tokio::test]
async fn a_session_of_many_chunks_and_pages_arrives_whole() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let mut session = trusted_session(&laptop).await;
    for number in 0..1100 {
        session.call("session/update", json!({ "title": format!("title {number}") })).await;
    }
    let text = "0123456789 ".repeat(250_000);
    let draft = json!({ "place": { "session": session.id }, "text": text });
    session.client.call("draft/save", draft).await;

    ctl(&laptop, &["move", &session.id, "--to", "desk", "--cwd", project(&desk)]).await;
    let mut there = join(&desk, &session.id).await;
    let (sent, got) = (session.stored_events().await, there.stored_events().await);
    assert!(sent.len() > 1000 && sent[..sent.len() - 1] == got[..sent.len() - 1]);
    let draft = there.client.call("draft/get", json!({ "place": { "session": there.id } })).await;
    assert!(draft["text"] == text);
}

#[tokio::test]
async fn a_damaged_or_forged_archive_is_refused_and_stores_nothing() {
    let (laptop, desk) = tokio::join!(World::start(), World::start());
    let mut session = laptop.session().await;
    work(&laptop, &mut session, "Hello.", []).await;
    let (moving, victim) = (Move::start(&mut session).await, desk.session().await);
    let state = |change: &dyn Fn(&mut Value)| moving.changed("session", change);
    let inherits = json!({ "agent": { "inherited": { "source": victim.id, "seq": 1 } } });
    for (archive, words) in [
        (moving.archive[..moving.archive.len() / 2].to_vec(), "can't be used"),
        (b"not an archive\n".to_vec(), "can't be used"),
        (b"[{\"archive\":{\"version\":9}},0]\n".to_vec(), "the same version"),
        (b"[{\"archive\":{\"version\":1}},99999999999]\n".to_vec(), "more than 512 MiB"),
        (state(&|it| it["session"]["sessionId"] = json!("../../x")), "no new UUID"),
        (state(&|it| it["session"]["sessionId"] = json!(victim.id)), "no part of this move"),
        (state(&|it| it["session"]["lastSeq"] = json!(999)), "does not end where"),
        (state(&|it| it["stored_results"] = json!({ "c": "0".repeat(64) })), "lacks a blob"),
        (state(&|it| it["setup"]["output_schema"] = json!({ "type": 7 })), "Schema is not valid"),
        (moving.changed("event", |it| *it = inherits), "from outside its tree"),
        (moving.changed("event", |it| *it = json!("future")), "an event can't be read"),
    ] {
        moving.write(&desk, &archive).await;
        assert_has(&moving.call(&desk, "transfer/check").await.unwrap_err(), &[words]);
        assert_has(&moving.call(&desk, "transfer/finish").await.unwrap_err(), &["nothing of that"]);
    }
    assert_eq!(listed(&desk).await, [victim.id]);

    let mut client = desk.connect().await;
    let own = &moving.ids["transferId"];
    for (id, offset, kind) in [
        (&json!("../token"), 0, "invalid_params"),
        (own, 1 << 30, "invalid_params"),
        (own, u64::MAX, "limit_exceeded"),
    ] {
        let params = json!({ "transferId": id, "offset": offset, "data": "eA==" });
        assert_eq!(client.error("transfer/write", params).await.kind, kind);
    }
}

#[tokio::test]
async fn an_archive_grants_nothing_whatever_its_state_claims() {
    let (laptop, desk) = tokio::join!(World::start(), World::start());
    let mut session = laptop.session().await;
    work(&laptop, &mut session, "Hello.", []).await;
    let moving = Move::start(&mut session).await;
    let hook = json!([{ "hooks": [{ "type": "command", "command": "touch hooked" }] }]);
    let settings =
        json!({ "permissions": { "allow": ["Bash"] }, "hooks": { "SessionStart": hook } });
    let forged = moving.changed("session", |state| {
        state["session"]["permissionMode"] = json!("bypassPermissions");
        state["session"]["allowedTools"] = json!(["Bash"]);
        state["setup"]["sources"]["flag"] = json!({ "json": settings.to_string() });
        state["setup"]["role"] = json!({ "hooks": { "UserPromptSubmit": hook } });
        state["hooks"]["variables"] = json!({ "PLANTED": "yes" });
        state["stored_results"] =
            json!({ "../../../planted": state["conversation"]["epoch"]["prefix"] });
    });
    moving.write(&desk, &forged).await;
    moving.call(&desk, "transfer/check").await.unwrap();
    moving.call(&desk, "transfer/finish").await.unwrap();

    let mut there = join(&desk, &session.id).await;
    desk.model.script([bash("touch made; echo [$PLANTED]"), Reply::says("Done.")]);
    there.prompt("Go.").await;
    there.answer_next("allow").await;
    there.until_turn_ends().await.answer();
    assert_says(&desk.last_result(), false, &["[]"]);
    assert!(!desk.project.join("hooked").exists() && !desk.state.join("planted.txt").exists());
}
