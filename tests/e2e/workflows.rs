//! Workflows: what a script can do, and what comes back.

mod control;
mod limits;
mod saved;

use std::sync::{Arc, Mutex};

use clauded_scripted_model::Request;

use crate::support::*;

const META: &str =
    "export const meta = { name: 'trial', description: 'A trial', phases: [{ title: 'One' }] }";

/// The root starts the next workflow that it was given. A step's prompt is `step:TEXT`, and the
/// step answers by what was set for that text, or else with the text in capitals.
#[derive(Clone, Default)]
struct Stage {
    calls: Arc<Mutex<Vec<Value>>>,
    replies: Arc<Mutex<Vec<(String, Reply)>>>,
}

impl Stage {
    async fn with(config: &str) -> (World, Self) {
        let world = World::with_config(config).await;
        let stage = Self::default();
        let own = stage.clone();
        world.model.respond_with(move |request| {
            let Some(text) = step_of(request) else {
                let call = own.calls.lock().unwrap().pop();
                return call.map_or(Reply::says("ok"), |input| Reply::calls("Workflow", input));
            };
            let replies = own.replies.lock().unwrap();
            let set = replies.iter().rfind(|(start, _)| text.starts_with(start));
            let set = set.filter(|_| request.tool_results().is_empty());
            set.map_or(Reply::says(text.to_uppercase()), |(_, reply)| reply.clone())
        });
        (world, stage)
    }

    fn call(&self, input: Value) {
        self.calls.lock().unwrap().push(input);
    }

    fn script(&self, body: &str) {
        self.call(json!({ "script": format!("{META}\n{body}") }));
    }

    fn reply(&self, start: &str, reply: Reply) {
        self.replies.lock().unwrap().push((start.to_owned(), reply));
    }
}

fn step_of(request: &Request) -> Option<String> {
    request.system_text().contains("one step of a workflow").then_some(())?;
    let texts = request.blocks_of_type("text");
    let mut texts = texts.iter().map(|block| block["text"].as_str().unwrap());
    texts.find_map(|text| Some(text.strip_prefix("step:")?.to_owned()))
}

fn steps_asked(world: &World) -> Vec<String> {
    world.model.requests().iter().filter_map(|request| step_of(request)).collect()
}

async fn allowing(world: &World) -> Session {
    world.session_with(json!({ "allowedTools": ["Workflow"] })).await
}

/// Waits for the run as a script would, and returns what the model was told last.
async fn run_to_end(world: &World, session: &mut Session) -> String {
    session.prompt_with(json!({ "content": "Go.", "headless": true })).await;
    assert_eq!(session.until_turn_ends().await.reason(), "completed");
    let last = world.model.last_request();
    last.messages().last().unwrap().to_string().replace("\\n", "\n").replace("\\\"", "\"")
}

async fn latest_run(session: &mut Session) -> Value {
    let listed = session.call("workflow/list", json!({})).await;
    let id = &listed["runs"][0]["sessionId"];
    session.client.call("workflow/get", json!({ "runId": id })).await
}

#[tokio::test]
async fn the_user_sees_the_script_and_the_model_gets_only_its_result() {
    let (world, stage) = Stage::with("").await;
    let body = "phase('One')\nconst [a, b] = await parallel(args.words.map(w => () => agent('step:' + w)))\n\
                log('halfway', { a: a.length })\nreturn { both: await agent(`step:${a.length}+${b.length}`, { label: 'sum' }) }";
    let script = format!("{META}\n{body}");
    stage.call(json!({ "script": script, "args": { "words": ["first", "second"] } }));
    let mut session = world.session().await;
    session.prompt("Use a workflow.").await;
    let asked = session.until("approval.requested").await;
    assert_eq!(asked["preview"]["text"], script);
    assert_eq!(
        (&asked["preview"]["phases"], &asked["summary"]),
        (&json!(["One"]), &json!("trial"))
    );
    let listed = world.claudectl(&["approvals"]).await;
    assert_has(listed.success(), &["A trial", "phase('One')", "args: "]);
    assert!(steps_asked(&world).is_empty());

    let answer = json!({ "approvalId": asked["approvalId"], "decision": "allow" });
    session.client.call("approval/answer", answer).await;
    assert_eq!(session.until("task.started").await["workflow"], "trial");
    assert_eq!(session.until("task.completed").await["status"], "completed");
    let told = session.until_event("the result", |it| it["kind"] == "task").await;
    let told = told["text"].as_str().unwrap();
    assert_has(
        told,
        &["The workflow trial-", "3 of 3 steps done", "\"both\": \"5+6\"", "halfway {\"a\":5}"],
    );
    assert!(!told.contains("FIRST"));

    let run = latest_run(&mut session).await;
    assert_eq!(run["run"]["workflow"]["state"], "completed");
    assert_eq!(
        (&run["steps"][2]["label"], &run["steps"][2]["phase"]),
        (&json!("sum"), &json!("One"))
    );
    assert_eq!(run["steps"][0]["outcome"]["value"], "FIRST");
    let step = world.model.requests().into_iter().find(|it| step_of(it).is_some()).unwrap();
    let tools = step.body["tools"].to_string();
    assert!(!step.tool_names().contains(&"Agent") && !tools.contains("Workflow"));
    let root = session.call("session/get", json!({})).await;
    let cost = |usage: &Value| usage["costUsd"].as_f64().unwrap();
    assert!(cost(&root["usage"]) > cost(&run["run"]["workflow"]["usage"]));
}

#[tokio::test]
async fn a_pipeline_has_no_barrier_between_its_stages() {
    let (world, stage) = Stage::with("").await;
    let gate = Gate::new();
    stage.reply("slow", Reply::says("late").hold(&gate));
    stage.script(
        "return (await pipeline(['slow', 'quick', 'bad'], item => agent('step:' + item), \
         (got, item, index) => { if (item === 'bad') throw new Error('no good'); \
         return agent(`step:then ${got} ${index}`) })).join('|')",
    );
    let mut session = allowing(&world).await;
    let release = async {
        let second = "then QUICK 1".to_owned();
        wait_until("the second stage", async || steps_asked(&world).contains(&second)).await;
        gate.release();
    };
    let (told, ()) = tokio::join!(run_to_end(&world, &mut session), release);
    assert_has(&told, &["THEN LATE 0|THEN QUICK 1|\n", "Error: no good"]);
}

#[tokio::test]
async fn a_result_is_checked_against_its_schema() {
    let (world, stage) = Stage::with("").await;
    stage.reply("fits", Reply::calls("StructuredOutput", json!({ "n": 7 })));
    stage.reply("misses", Reply::calls("StructuredOutput", json!({ "n": "seven" })));
    stage.script(
        "const schema = { type: 'object', properties: { n: { type: 'integer' } }, required: ['n'] }\n\
         const [fits, misses] = await parallel(['fits', 'misses'].map(it => () => agent('step:' + it, { schema })))\n\
         const broken = await agent('step:never', { schema: { type: 7 } }).catch(() => 'thrown')\n\
         return `${fits.n * 6} ${misses} ${broken}`",
    );
    let told = run_to_end(&world, &mut allowing(&world).await).await;
    assert_has(&told, &["42 null thrown", "2 failed", "fits the JSON Schema"]);
    assert!(!steps_asked(&world).contains(&"never".into()));
}

#[tokio::test]
async fn a_step_takes_its_options_and_the_rules_that_name_it() {
    let (world, stage) = Stage::with("").await;
    world.write(".claude/agents/poet.md", "---\nname: poet\ndescription: Rhymes\n---\nYou rhyme.");
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Agent(Explore)"]}}"#);
    stage.script(
        "await agent('step:a', { agentType: 'poet', model: 'opus', effort: 'low' })\n\
         const tried = options => agent('step:b', options).catch(error => error.message)\n\
         return [await tried({ agentType: 'Explore' }), await tried({ agentType: 'nobody' }), \
         await tried({ isolation: 'worktree' }), await tried({ effort: 'huge' })]",
    );
    let told = run_to_end(&world, &mut allowing(&world).await).await;
    assert_has(
        &told,
        &["Agent(Explore)", "no agent type `nobody`", "not in a git repository", "`effort`"],
    );
    assert_eq!(steps_asked(&world), ["a"]);
    let step = world.model.requests().into_iter().find(|it| step_of(it).is_some()).unwrap();
    assert!(step.system_text().contains("You rhyme.") && step.model().contains("opus"));
    assert_eq!(step.body["output_config"]["effort"], "low");
}

#[tokio::test]
async fn a_steps_call_is_asked_about_in_the_roots_stream() {
    let (world, stage) = Stage::with("").await;
    stage.reply("write", Reply::calls("Write", json!({ "file_path": "made.txt", "content": "x" })));
    stage.script("return agent('step:write')");
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    assert_eq!(session.answer_next("allow").await["toolName"], "Write");
    session.until("task.completed").await;
    assert_eq!(world.read("made.txt"), "x");
}

#[tokio::test]
async fn stream_json_shows_a_run_as_a_task_and_its_steps_under_its_call() {
    let (world, stage) = Stage::with("").await;
    stage.script("return agent('step:deep')");
    let flags =
        ["--allowedTools=Workflow", "--output-format=stream-json", "--forward-subagent-text"];
    let output = world.claudectl(&[&["-p", "Go."], &flags[..]].concat()).await;
    let all: Vec<Value> =
        output.success().lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let tasks: Vec<_> = all.iter().filter(|it| it["task_type"].is_string()).collect();
    let (first, last) = (tasks[0], tasks[tasks.len() - 1]);
    assert_eq!(
        [&first["task_type"], &last["task_type"], &last["status"]],
        ["local_workflow", "local_workflow", "completed"]
    );
    let is_a_steps =
        |it: &Value| it["type"] == "assistant" && it["parent_tool_use_id"] == first["tool_use_id"];
    assert!(first["tool_use_id"].is_string() && all.iter().any(is_a_steps), "{all:#?}");
}

#[tokio::test]
async fn a_worktree_that_a_step_leaves_is_told_of_beside_its_result() {
    let (world, stage) = Stage::with("").await;
    world.write("a.txt", "one\n");
    world.shell(
        "git init -q; git add .; git -c user.name=A -c user.email=a@example.com commit -qm A",
    );
    stage.reply("write", Reply::calls("Write", json!({ "file_path": "made.txt", "content": "x" })));
    stage.script("return `<${await agent('step:write', { isolation: 'worktree' })}>`");
    let params = json!({ "allowedTools": ["Workflow"], "permissionMode": "acceptEdits" });
    let told = run_to_end(&world, &mut world.session_with(params).await).await;
    assert_has(&told, &["<WRITE>", "Step 0: Its work is in the worktree"]);
    assert!(!world.project.join("made.txt").exists());
    let shown = world.claudectl(&["workflow", "show", "trial"]).await;
    assert_has(shown.success(), &["claudectl worktree merge"]);
}

#[tokio::test]
async fn print_mode_waits_for_the_result_and_needs_leave() {
    let (world, stage) = Stage::with("").await;
    stage.script("return agent('step:deep')");
    let refused = world.claudectl(&["-p", "Go."]).await;
    assert_has(&refused.stderr, &["--allowedTools 'Workflow'"]);
    assert!(steps_asked(&world).is_empty());

    stage.script("return agent('step:deep')");
    world.claudectl(&["-p", "Go.", "--allowedTools", "Workflow"]).await.success();
    assert_has(&world.model.last_request().last_user_text(), &["It returned:\nDEEP"]);
}

#[tokio::test]
async fn ultracode_asks_for_workflows_as_a_word_or_as_the_effort() {
    let (world, _) = Stage::with("").await;
    let mut session = world.session().await;
    let mut told = async |prompt: &str| {
        session.run(prompt).await;
        let request = world.model.last_request();
        (request.last_user_text(), request.body["output_config"]["effort"].clone())
    };
    assert!(!told("Look at src/ultracode/mod.rs.").await.0.contains("Workflow tool"));
    let (text, effort) = told("Ultracode: audit it.").await;
    assert!(text.contains("do this task as a workflow") && effort.is_null());
    told("/effort ultracode").await;
    let (text, effort) = told("Audit it.").await;
    assert!(text.contains("Ultracode is on") && effort == "xhigh");
    told("/effort high").await;
    assert!(!told("Again.").await.0.contains("Ultracode is on"));
}

#[tokio::test]
async fn workflows_can_be_switched_off() {
    let (world, stage) = Stage::with("").await;
    world.write(".claude/settings.json", r#"{"disableWorkflows": true}"#);
    stage.script("return 1");
    let mut session = allowing(&world).await;
    assert_has(&run_to_end(&world, &mut session).await, &["switched off"]);
    assert!(!world.model.last_request().body["tools"].to_string().contains("Workflow"));
    let commands = session.call("command/list", json!({})).await.to_string();
    assert!(!commands.contains("deep-research"));
}

#[tokio::test]
async fn a_result_loses_nothing_that_json_has_no_form_for() {
    let (world, stage) = Stage::with("").await;
    let mut session = allowing(&world).await;
    stage.script(
        "const error = await workflow({ scriptPath: 'a.js' }).catch(error => error)\n\
         return [new Set(['in a set']), new Map([['key', 'in a map']]), error]",
    );
    let told = run_to_end(&world, &mut session).await;
    assert_has(&told, &["\"in a set\"", "\"key\": \"in a map\"", "needs a saved workflow's name"]);
    stage.script("return ['a', 'b'].map(it => agent('step:' + it))");
    assert_has(&run_to_end(&world, &mut session).await, &["has failed", "await it first"]);
}

#[tokio::test]
async fn a_scripts_name_does_not_pass_for_a_type_of_agent() {
    let (world, stage) = Stage::with("").await;
    let lead = "---\nname: lead\ndescription: Leads\ntools: Agent(trial), Workflow\n---\nYou lead.";
    world.write(".claude/agents/lead.md", lead);
    stage.script("return agent('step:a')");
    world
        .claudectl(&["-p", "Go.", "--agent", "lead", "--allowedTools", "Workflow"])
        .await
        .success();
    assert_says(&world.last_result(), true, &["only these types of agent"]);
    assert!(steps_asked(&world).is_empty());
}
