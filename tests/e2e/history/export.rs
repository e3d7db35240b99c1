//! `claudectl export`.

use pulldown_cmark::{Event, Parser, Tag};

use super::*;

const HOSTILE: &str = "```\n# Forged\n````\n~~~\r# Forged\n<script>\x1b[2J\n\tlast `";

#[tokio::test]
async fn markdown_keeps_foreign_text_inside_its_fences() {
    let world = World::start().await;
    world.write("`<b>.md", HOSTILE);
    let mut session = trusted_session(&world).await;
    let reply = Reply::new().thinking(HOSTILE).text(HOSTILE);
    let calls = [reply.call("Bash", json!({ "command": "cat '`<b>.md'" })), write("x.md", HOSTILE)];
    let prompt = work(&world, &mut session, HOSTILE, calls).await;

    let markdown = ctl(&world, &["export", &session.id]).await;
    assert!(!markdown.contains(['\x1b', '\r']));
    let (mut headings, mut blocks) = (Vec::new(), Vec::new());
    let mut events = Parser::new(&markdown);
    while let Some(event) = events.next() {
        let found = match event {
            Event::Start(Tag::Heading { .. }) => &mut headings,
            Event::Start(Tag::CodeBlock(_)) => &mut blocks,
            Event::Html(_) | Event::InlineHtml(_) => panic!("{event:?} in {markdown}"),
            _ => continue,
        };
        let Some(Event::Text(text)) = events.next() else { panic!("{markdown}") };
        found.push(text.into_string());
    }
    let replies = session.seen.iter().filter(|event| event["type"] == "reply.completed");
    let mut expected = vec![format!("Session {}", session.id), format!("Prompt #{prompt}")];
    expected.extend(replies.map(|reply| format!("Reply #{}", reply["seq"])));
    assert_eq!(headings, expected);
    let shown = HOSTILE.replace('\r', r"\r").replace('\x1b', r"\u{1b}") + "\n";
    assert_eq!(blocks[..3], [shown.as_str(); 3]);
    assert_eq!(blocks.len(), 9, "{markdown}");
}

#[tokio::test]
async fn rewinds_and_forks_are_marked_and_jsonl_is_the_stored_events() {
    let world = World::start().await;
    let mut session = trusted_session(&world).await;
    let prompt = work(&world, &mut session, "make it", [write("a.txt", "a\n")]).await;
    ctl(&world, &["rewind", &session.id, &prompt, "--yes"]).await;
    let fork = ctl(&world, &["fork", &session.id]).await;

    assert_eq!(ctl(&world, &["export", fork.trim(), "-o", "out.md"]).await, "");
    let marks = [
        &format!("**#{} rewound 1 file to before #{prompt}.**", session.last_seq + 1),
        &format!("rewound the conversation to before #{prompt}.**"),
        &format!("**Forked from session {}.**", session.id),
    ];
    assert_has(&world.read("out.md"), &marks.map(String::as_str));
    let lines = ctl(&world, &["export", &session.id, "--format", "jsonl"]).await;
    assert_eq!(json_lines(&lines), session.stored_events().await);
    let refused = world.claudectl(&["export", &session.id, "-o", "no/such.md"]).await;
    assert_has(refused.failure(), &["no/such.md"]);
}
