//! Each page of the web console, with the usual amount to show and with ten times that.

use std::time::Duration;

use crate::browser::{Browser, Sight};
use crate::long_session::{LAST_WORDS, long_turn};
use crate::report::Report;
use crate::support::{Reply, Session, World, json};
use crate::workload::{self, add_sessions, call_all, lines, median_of, prose, scaled};

const RUNS: usize = 7;
const GOAL_MS: f64 = 500.0;

pub(crate) async fn run(report: &mut Report) {
    let mut rows = Rows::default();
    for factor in [1, 10] {
        let size = |usual: usize| scaled(usual).max(1) * factor;
        let pages = async {
            rows.long_session(size(10)).await?;
            rows.one_session(size).await?;
            rows.all_sessions(size).await
        };
        if pages.await.is_none() {
            return;
        }
    }
    let (usual, large) = rows.0.split_at(rows.0.len() / 2);
    for ((what, small), (_, large)) in usual.iter().zip(large) {
        let measure = format!("{what}: {:.0} ms. Ten times that", small.as_secs_f64() * 1e3);
        report.time(measure, *large).goal_under(GOAL_MS);
    }
}

/// Its methods give `None` where there is no browser.
#[derive(Default)]
struct Rows(Vec<(String, Duration)>);

impl Rows {
    async fn long_session(&mut self, replies: usize) -> Option<()> {
        // Each call makes two events.
        let (mut world, session, _) = long_turn(replies, 50, 20).await;
        world.restart_daemon().await;
        let mut browser = Browser::start(&world)?;
        let (route, end) = (route_of(&session, ""), Sight::last_entry(LAST_WORDS));
        let what = format!("the end of {} events", session.last_seq);
        self.open(&mut browser, format!("A click, to {what}"), &route, end).await;
        let load = median_of(RUNS, async || browser.load(&route, end).await).await;
        self.0.push((format!("Loading the console, to {what}"), load));
        browser.finish().await;
        Some(())
    }

    async fn one_session(&mut self, size: impl Fn(usize) -> usize) -> Option<()> {
        let world = started_world().await;
        let mut browser = Browser::start(&world)?;

        let kilobytes = size(20);
        let session = after(&world, Reply::says(markdown(kilobytes) + LAST_WORDS)).await;
        let (what, sight) = (format!("{kilobytes} kB of Markdown"), Sight::last_entry(LAST_WORDS));
        self.open(&mut browser, what, &route_of(&session, ""), sight).await;

        let files = size(10);
        let write = |reply: Reply, number| {
            let content = lines(3000, number as u64);
            reply.call("Write", json!({ "file_path": format!("{number}.rs"), "content": content }))
        };
        let session = after(&world, (0..files).fold(Reply::new(), write)).await;
        let what = format!("The chat with {files} diffs of 3 kB");
        self.open(&mut browser, what, &route_of(&session, ""), sight).await;
        let (what, sight) = (format!("Changes, with {files} such files"), shows(".changes", ".rs"));
        self.open(&mut browser, what, &route_of(&session, "/changes"), sight).await;

        let agents = size(20);
        let task = json!({ "description": "Look", "prompt": "Look.", "subagent_type": "Explore" });
        let reply = (0..agents).fold(Reply::new(), |reply, _| reply.call("Agent", task.clone()));
        let mut session = after(&world, reply).await;
        let (what, sight) = (format!("Agents, with {agents}"), shows(".tree", "Explore"));
        self.open(&mut browser, what, &route_of(&session, "/agents"), sight).await;

        let (tasks, list) = (size(20), json!({ "session": session.id }));
        let item = |seed| json!({ "list": list, "item": { "subject": prose(40, seed as u64) } });
        call_all(&mut session.client, "checklist/add", (0..tasks).map(item)).await;
        let (what, done) = (format!("Tasks, with {tasks}"), format!("0 of {tasks} done"));
        self.open(&mut browser, what, &route_of(&session, "/tasks"), shows(".progress", &done))
            .await;
        browser.finish().await;
        Some(())
    }

    async fn all_sessions(&mut self, size: impl Fn(usize) -> usize) -> Option<()> {
        let world = started_world().await;
        let count = size(200);
        add_sessions(&world, count, |seed| prose(500, seed)).await;
        let approvals = size(10);
        for _ in 0..approvals {
            world.model.script([Reply::calls("Bash", json!({ "command": "make release" }))]);
            let mut session = world.session().await;
            session.prompt("Release it.").await;
            session.until("approval.requested").await;
        }

        let mut browser = Browser::start(&world)?;
        let list = shows(".fleet", "make release");
        let load = median_of(RUNS, async || browser.load("#/new", list).await).await;
        self.0.push((format!("Loading the console, to a list of {count} sessions"), load));
        let (what, sight) = (format!("Inbox, with {approvals}"), shows(".approvals", "release"));
        self.open(&mut browser, what, "#/inbox", sight).await;
        let (what, sight) = (format!("Search, with {count} hits"), shows(".hits", "last step"));
        self.open(&mut browser, what, "#/search?q=step", sight).await;
        let (what, sight) = (format!("Cost, of {count} sessions"), shows(".cost", "By session"));
        self.open(&mut browser, what, "#/cost", sight).await;
        browser.finish().await;
        Some(())
    }

    async fn open(&mut self, browser: &mut Browser, what: String, route: &str, sight: Sight<'_>) {
        self.0.push((what, median_of(RUNS, async || browser.open(route, sight).await).await));
    }
}

async fn started_world() -> World {
    let mut world = workload::world();
    world.model.respond_with(|_| Reply::says(LAST_WORDS));
    world.start_daemon().await;
    world
}

/// A session whose one turn began with this reply.
async fn after(world: &World, reply: Reply) -> Session {
    world.model.script([reply]);
    let mut session = world.session_with(json!({ "allowedTools": ["Write"] })).await;
    assert_eq!(session.run("Go.").await.reason(), "completed");
    session
}

fn markdown(kilobytes: usize) -> String {
    let section = |seed| {
        let [title, text, item] = [20, 500, 60].map(|bytes| prose(bytes, seed as u64));
        let code = "let total = add(1, \"two\"); // three\n".repeat(6);
        format!(
            "## {title}\n\n{text}\n\n- **{item}**\n- `{item}`\n\n```rust\n{code}```\n\n| a | b |\n|-|-|\n| {item} | 1 |\n\n"
        )
    };
    (0..kilobytes).map(section).collect()
}

fn route_of(session: &Session, tab: &str) -> String {
    format!("#/session/{}{tab}", session.id)
}

fn shows<'a>(selector: &'a str, text: &'a str) -> Sight<'a> {
    Sight { selector, text }
}
