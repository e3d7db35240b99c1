//! What providers cost: at the start while they are unused, and in a step through each dialect.

use clauded_scripted_model::AWS_SECRET;

use crate::reading::Reading;
use crate::report::Report;
use crate::support::json;
use crate::workload::{self, median, prose, scaled, time_to_listen};

const PROVIDERS: usize = 20;
const STEPS: usize = 50;
const FILE_BYTES: usize = 2000;

pub(crate) async fn run(report: &mut Report) {
    start(report).await;
    steps(report).await;
}

async fn start(report: &mut Report) {
    let mut worlds = [workload::world(), workload::world()].map(|it| (it, Vec::new(), 0));
    let table = |number| {
        format!(
            "[providers.p{number}]\nkind = 'chat'\nurl = 'https://p{number}.example.invalid'\n\
             key_variable = 'P{number}_KEY'\nmodels.coder.window = 32000\n"
        )
    };
    worlds[0].0.write_config("");
    worlds[1].0.write_config(&(0..PROVIDERS).map(table).collect::<String>());
    // In turns, so that other load on the machine falls on both alike.
    for _ in 0..scaled(100) {
        for (world, times, bytes) in &mut worlds {
            let (time, memory) = time_to_listen(world).await;
            times.push(time);
            *bytes = memory;
        }
    }
    let [(_, plain, plain_bytes), (_, unused, unused_bytes)] = worlds;
    let plain = median(plain);
    report.time("The daemon's start, with no provider named", plain);
    let measure = format!("Added by {PROVIDERS} unused providers");
    report.time(measure, median(unused).saturating_sub(plain)).goal_under(1.0);
    report.size("Idle memory that they add", unused_bytes.saturating_sub(plain_bytes));
}

async fn steps(report: &mut Report) {
    let mut world = workload::world();
    for step in 1..=STEPS {
        world.write(&step.to_string(), prose(FILE_BYTES, step as u64));
    }
    let reading = Reading::of(&world, (1..=STEPS).map(|step| step.to_string()).collect());
    let url = world.model.url();
    let table = |kind| {
        format!("[providers.{kind}]\nkind = '{kind}'\nurl = '{url}'\nmodels.m.window = 1000000\n")
    };
    world.write_config(&["chat", "responses"].map(table).concat());
    world.start_daemon().await;

    let bedrock = json!({
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": url,
        "AWS_ACCESS_KEY_ID": "AKIASCRIPTED",
        "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
    });
    let vertex = json!({
        "CLAUDE_CODE_USE_VERTEX": "1",
        "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
        "ANTHROPIC_VERTEX_BASE_URL": format!("{url}/v1"),
        "ANTHROPIC_VERTEX_PROJECT_ID": "bench",
    });
    let mut dialects = [
        ("Messages", json!({})),
        ("Bedrock, signed", bedrock),
        ("Vertex", vertex),
        ("Chat Completions", json!({ "ANTHROPIC_MODEL": "chat/m" })),
        ("Responses", json!({ "ANTHROPIC_MODEL": "responses/m" })),
    ]
    .map(|(name, variables)| (name, variables, Vec::new()));
    for _ in 0..scaled(20) {
        for (_, variables, gaps) in &mut dialects {
            let mut env = json!(world.env);
            env.as_object_mut().unwrap().extend(variables.as_object().unwrap().clone());
            world.session_with(json!({ "env": env })).await.run("Read on.").await.answer();
            gaps.extend(reading.take_gaps());
        }
    }
    for (name, _, gaps) in dialects {
        report.time(format!("A step of a {STEPS}-step turn through {name}"), median(gaps));
    }
}
