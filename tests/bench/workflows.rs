//! What a workflow of many agents costs.

use crate::report::Report;
use crate::support::{Reply, json};
use crate::workload::{self, scaled};

pub(crate) async fn run(report: &mut Report) {
    let (count, mut world) = (scaled(1000), workload::world());
    world.start_daemon().await;
    let script = format!(
        "export const meta = {{ name: 'many' }}\n\
         const all = await pipeline([...Array({count}).keys()], n => agent(`Look at part ${{n}}.`))\n\
         return all.filter(Boolean).length"
    );
    world.model.script([Reply::calls("Workflow", json!({ "script": script }))]);
    world.model.respond_with(|_| Reply::says("Nothing of note."));
    let mut session = world.session_with(json!({ "allowedTools": ["Workflow"] })).await;
    session.prompt("Use a workflow.").await;
    let time = workload::timed(async {
        let summary = session.until("task.completed").await["summary"].to_string();
        assert!(summary.contains(&format!("{count} of {count} steps done")), "{summary}");
    })
    .await;
    report.time(format!("A workflow of {count} one-step agents"), time).goal_under(10_000.0);
    let peak = workload::peak_memory(&world);
    report.size("The daemon's peak resident memory meanwhile", peak).goal_under(150.0);
}
