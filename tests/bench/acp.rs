//! What the bridge adds for an editor: to a prompt, to a fast stream, and to loading a session.

use std::time::Instant;

use crate::editor::Editor;
use crate::long_session::{LAST_WORDS, long_turn};
use crate::report::Report;
use crate::support::Reply;
use crate::workload::{self, scaled, timed, typical};

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.model.configure(|options| options.record = true);
    world.model.respond_with(|_| Reply::says("Hello."));
    world.start_daemon().await;

    let opened = typical(async || timed(Editor::in_new_session(&world, &[])).await).await;
    report.time("Starting `claudectl acp`, with `initialize` and `session/new`", opened);

    let prompted = typical(async || {
        let mut editor = Editor::in_new_session(&world, &[]).await;
        let began = Instant::now();
        assert_eq!(editor.run("Hi.").await, "end_turn");
        world.model.last_request().arrived_at - began
    });
    report.time("`session/prompt` to its first request", prompted.await).goal_under(25.0);

    let deltas = scaled(20_000);
    let streamed = typical(async || {
        world.model.script([Reply::new().deltas(vec!["word "; deltas])]);
        let mut editor = Editor::in_new_session(&world, &[]).await;
        let time = timed(editor.run("Talk.")).await;
        assert_eq!(editor.text("agent_message"), "word ".repeat(deltas));
        time
    });
    report.time(format!("A turn of {deltas} deltas"), streamed.await);

    // Each call makes two events.
    let (world, session, _) = long_turn(scaled(50), 100, 20).await;
    let loaded = typical(async || {
        let began = Instant::now();
        let editor = Editor::loading(&world, &session.id).await;
        let time = began.elapsed();
        assert!(editor.text("agent_message").ends_with(LAST_WORDS));
        time
    });
    report.time(format!("`session/load` replays {} events", session.last_seq), loaded.await);
}
