//! What `claudectl` prints, and what a text must hold.

use super::World;

/// The standard output of a `claudectl` command that must succeed.
pub(crate) async fn ctl(world: &World, args: &[&str]) -> String {
    world.claudectl(args).await.success().to_owned()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
