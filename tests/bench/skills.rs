//! Two hundred skills: what they add to a new session's first request, and to the time until it.

use std::time::{Duration, Instant};

use crate::report::Report;
use crate::support::{Reply, World};
use crate::workload::{self, prose, typical};

pub(crate) const SKILLS: u64 = 200;

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.model.configure(|options| options.record = true);
    world.model.respond_with(|_| Reply::says("Done."));
    world.start_daemon().await;
    let time = typical(async || to_request(&world).await).await;
    report.time("A new session to its first request, with no skills", time);
    let before = world.model.last_request().raw_body.len();

    let write = |number| write(&world, number);
    (0..SKILLS).for_each(write);
    let time = typical(async || to_request(&world).await).await;
    report.time(format!("The same, with {SKILLS} skills"), time).goal_under(20.0);
    let time = typical(async || {
        write(0);
        to_request(&world).await
    });
    report.time("The same, when all must be read anew", time.await).goal_under(20.0);

    let request = world.model.last_request();
    assert_eq!(request.all_text().matches("- skill-").count() as u64, SKILLS);
    let growth = (request.raw_body.len() - before) as f64 / 1e3;
    report.add("What they add to the request", growth, "kB").goal_under(12.0);
}

pub(crate) fn write(world: &World, number: u64) {
    let fields = format!("name: skill-{number}\ndescription: {}", prose(300, number));
    let text = format!("---\n{fields}\nallowed-tools: Read Grep\n---\n{}", prose(6000, number));
    world.write(&format!(".claude/skills/skill-{number}/SKILL.md"), text);
}

async fn to_request(world: &World) -> Duration {
    let began = Instant::now();
    world.session().await.run(&prose(100, 0)).await.answer();
    world.model.last_request().arrived_at - began
}
