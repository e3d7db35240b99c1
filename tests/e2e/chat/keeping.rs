//! What was typed or shown keeps its place and its meaning.

use super::terminal::Terminal;
use crate::support::*;

#[tokio::test]
async fn a_command_that_runs_at_once_leaves_the_streaming_reply_whole() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::new().text("First half").hold(&gate).more(", second half.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_shown("First half").await;
    terminal.press("/cost\r").await;
    terminal.until_shown("This session: $").await;
    gate.release();

    let shown = terminal.until_shown("First half, second half.").await;
    assert!(!shown.contains("dropped") && shown.matches("First half").count() == 1, "{shown}");
}
