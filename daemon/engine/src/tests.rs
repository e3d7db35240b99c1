//! Faults that no real binary can be made to have. All else is tested end to end.

use std::sync::Arc;

use clauded_policy::Access;
use clauded_proto::*;
use clauded_scripted_model::{API_KEY, PATIENCE, Reply, ScriptedModel};
use clauded_store::Store;
use clauded_tools::process::Processes;
use clauded_tools::{Call, Control, Tool, ToolContext, ToolError, ToolOutput, ToolSpec};
use serde_json::{Value, json};

use crate::log::Log;
use crate::log::record::Prompt;
use crate::{Engine, EngineParts};

/// Panics where its input says: in the actor's own task, or in the call's.
struct Faulty(ToolSpec);

struct FaultyCall;

impl Tool for Faulty {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn prepare(&self, input: &Value, _: ToolContext) -> Result<Box<dyn Call>, ToolError> {
        assert_ne!(input["panics_in"], "prepare");
        Ok(Box::new(FaultyCall))
    }
}

#[async_trait::async_trait]
impl Call for FaultyCall {
    fn access(&self) -> Access {
        Access::Session
    }

    fn summary(&self) -> String {
        String::new()
    }

    async fn run(self: Box<Self>, _: Control) -> Result<ToolOutput, ToolError> {
        panic!("on purpose")
    }
}

pub(crate) async fn start(folder: &std::path::Path, tools: Vec<Arc<dyn Tool>>) -> Arc<Engine> {
    let home = Home::new(folder.to_owned());
    let store = Store::open(&home.database()).await.unwrap();
    let engine = Engine::start(EngineParts {
        processes: Arc::new(Processes::new(&store.identity().instance, None)),
        home,
        config: Default::default(),
        store,
        tools,
        daemon_env: Env::new(),
        lends_own_key: false,
        handover: Default::default(),
        machines: None,
        observer: Arc::new(|_| {}),
    });
    engine.await.unwrap()
}

async fn run(engine: &Arc<Engine>, session_id: &SessionId, text: &str) -> TurnEnd {
    let after_seq = engine.session(session_id).await.unwrap().last_seq;
    let params = SubscribeParams { session_id: session_id.clone(), after_seq };
    let mut events = engine.subscribe(params).await.unwrap();
    let content = PromptContent::Text(text.into());
    engine.prompt(PromptParams::new(session_id.clone(), text.into(), content)).await.unwrap();
    loop {
        for event in tokio::time::timeout(PATIENCE, events.next()).await.unwrap().unwrap() {
            if let EventBody::TurnCompleted(outcome) = &event.body {
                return outcome.reason;
            }
        }
    }
}

#[tokio::test]
async fn a_panic_fails_only_its_turn() {
    let (model, folder) = (ScriptedModel::start().unwrap(), tempfile::TempDir::new().unwrap());
    let spec = ToolSpec::new("Faulty", "Panics.", json!({ "type": "object" }));
    let engine = start(folder.path(), vec![Arc::new(Faulty(spec))]).await;
    let env = [("ANTHROPIC_API_KEY", API_KEY.to_owned()), ("ANTHROPIC_BASE_URL", model.url())];
    let env = Some(env.map(|(name, value)| (name.to_owned(), value)).into());
    let params = CreateParams { cwd: folder.path().into(), env, ..CreateParams::default() };
    let session = engine.create(params).await.unwrap();

    for place in ["prepare", "run"] {
        model.script([Reply::calls("Faulty", json!({ "panics_in": place })), Reply::says("Fine.")]);
        assert_eq!(run(&engine, &session, place).await, TurnEnd::InternalError);
        assert_eq!(run(&engine, &session, &format!("after {place}")).await, TurnEnd::Completed);
    }
    engine.stop().await;
}

#[tokio::test]
async fn a_prompt_that_a_backup_caught_before_its_turn_still_goes_to_hooks() {
    let folder = tempfile::TempDir::new().unwrap();
    let engine = start(folder.path(), Vec::new()).await;
    let params = CreateParams {
        cwd: folder.path().into(),
        env: Some(Env::new()),
        ..CreateParams::default()
    };
    let (session, store) = (engine.create(params).await.unwrap(), &engine.store);
    let mut log = Log::load(store, &session, u64::MAX).await.unwrap();
    let prompt = Prompt {
        id: "first".into(),
        mode: PromptMode::Queue,
        content: vec![ContentBlock::text("go")],
        options: Default::default(),
        typed: None,
        device: None,
        env: None,
    };
    log.append_prompt(prompt, clauded_store::Blob::new("go".to_owned()).id().clone());
    log.commit(store).await.unwrap();

    assert_eq!(crate::pause_restored_turns(store).await.unwrap(), 1);
    let log = Log::load(store, &session, u64::MAX).await.unwrap();
    assert!(log.state().turn.as_ref().unwrap().hooks.held.is_some());
    engine.stop().await;
}
