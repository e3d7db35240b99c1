//! Hooks that ask a model: in one request, or in a short loop with tools that only read.

use std::collections::HashMap;
use std::sync::Arc;

use clauded_model::{Entry, History, Prefix, Request, ToolDefinition, Tuning};
use clauded_proto::{ContentBlock, HookEvent, Purpose, Verdict, one_line};
use clauded_settings::Handler;
use clauded_tools::{Control, Restraint, Tool};
use serde::Deserialize;
use serde_json::Value;

use super::Answer;
use super::firing::{Failure, Firing};
use crate::permissions::Situation;
use crate::side_call::{SideLine, json_objects, whole_text};

const SYSTEM: &str = include_str!("../../config/prompts/hook.md");
const TOOLS: [&str; 3] = ["Glob", "Grep", "Read"];
const REPLIES: usize = 50;
const REPLY_TOKENS: u32 = 4000;
const RESULT_BYTES: usize = 30_000;
pub(super) const INPUT_BYTES: usize = 200_000;
const CONVERSATION_ENTRIES: usize = 40;
const ENTRY_CHARS: usize = 1000;

#[derive(Deserialize)]
struct Finding {
    ok: bool,
    reason: Option<String>,
    #[serde(default)]
    impossible: bool,
}

impl Firing {
    pub(super) async fn ask_model(
        &self,
        handler: &Handler,
        line: &mut SideLine,
    ) -> Result<Answer, Failure> {
        let (prompt, model, has_tools, goes_on) = match handler {
            Handler::Prompt { prompt, model, continue_on_block } => {
                (prompt, model, false, *continue_on_block)
            }
            Handler::Agent { prompt, model } => (prompt, model, true, true),
            _ => return Err("it has no prompt".into()),
        };
        let (model, mut request) = self.request(line, prompt, model.as_deref(), has_tools)?;
        for _ in 0..if has_tools { REPLIES } else { 1 } {
            let reply = line.send(Purpose::Hook, model.clone(), &request).await;
            let reply = reply.map_err(|error| format!("its request failed: {error}"))?;
            if reply.parts.iter().all(|part| part.tool_use().is_none()) {
                return self.conclude(&whole_text(&reply)?, goes_on);
            }
            let history = Arc::make_mut(&mut request.history);
            history.push_reply(&reply.parts);
            for call in reply.parts.iter().filter_map(|part| part.tool_use()) {
                let result = self.use_tool(call.name, call.input).await;
                let (is_error, mut text) = (result.is_err(), result.unwrap_or_else(|text| text));
                if text.len() > RESULT_BYTES {
                    text.truncate(text.floor_char_boundary(RESULT_BYTES));
                    text += "\n[Cut short. Ask for a smaller part.]";
                }
                history.push_result(call.id.into(), is_error, vec![ContentBlock::text(text)]);
            }
        }
        Err("the model used up its replies without a verdict".into())
    }

    fn request(
        &self,
        line: &SideLine,
        prompt: &str,
        model: Option<&str>,
        has_tools: bool,
    ) -> Result<(String, Request), String> {
        let (engine, settings) = (&self.engine, &self.permissions.settings);
        let named =
            model.map(|name| engine.checked_model(name, settings, &line.access.pins)).transpose();
        let quick = line.quick_model();
        let model = named.map_err(|error| error.to_string())?;
        let model = model.unwrap_or_else(|| quick.as_ref().unwrap_or(&line.model).clone());
        let is_quick = quick.as_ref() == Some(&model);
        let traits = if is_quick { line.quick_traits(&model) } else { line.traits(&model) };

        let input = self.input.to_string();
        if input.len() > INPUT_BYTES {
            return Err(format!(
                "its input has more than the {INPUT_BYTES} bytes that a model gets"
            ));
        }
        let mut text = match prompt.contains("$ARGUMENTS") {
            true => prompt.replace("$ARGUMENTS", &input),
            false => format!("{prompt}\n\n{input}"),
        };
        if !self.conversation.is_empty() {
            text = format!(
                "The conversation so far, shortened:\n{}\n\nThe check:\n{text}",
                self.conversation
            );
        }
        let mut history = History::default();
        history.push_user(ContentBlock::text(text));
        let tools = self.tools().filter(|_| has_tools).map(|tool| {
            let spec = tool.spec();
            let (name, description) = (&spec.name, &spec.description);
            ToolDefinition { name, description, input_schema: &spec.input_schema }
        });
        let request = Request {
            model: line.name_to_send(&model),
            traits,
            max_tokens: REPLY_TOKENS,
            tuning: Tuning::PLAIN,
            options: Default::default(),
            prefix: Prefix::new(tools, SYSTEM),
            history: Arc::new(history),
            media: HashMap::new(),
            traceparent: None,
        };
        Ok((model, request))
    }

    fn conclude(&self, text: &str, goes_on: bool) -> Result<Answer, Failure> {
        for json in json_objects(text) {
            // Older prompts ask for the same object that a command prints.
            if json["decision"].is_string() || json["hookSpecificOutput"].is_object() {
                return Ok(Answer::from_json(self.event, &json.to_string())?.unwrap_or_default());
            }
            let Ok(Finding { ok, reason, impossible }) = Finding::deserialize(json) else {
                continue;
            };
            let is_stop = matches!(self.event, HookEvent::Stop | HookEvent::SubagentStop);
            if ok || (is_stop && impossible) || self.event == HookEvent::PermissionRequest {
                return Ok(Answer::default());
            }
            let mut answer = Answer::objecting(&reason.unwrap_or_default());
            let ends = matches!(
                self.event,
                HookEvent::PreToolUse | HookEvent::PostToolUse | HookEvent::TeammateIdle
            );
            answer.stop = answer.objection.clone().filter(|_| ends && !goes_on);
            return Ok(answer);
        }
        Err(format!("the model gave no verdict: {}", one_line(text, 200)).into())
    }

    fn tools(&self) -> impl Iterator<Item = &Arc<dyn Tool>> {
        self.engine.tools.iter().filter(|tool| TOOLS.contains(&&*tool.spec().name))
    }

    /// It may read what the session may read without asking.
    async fn use_tool(&self, name: &str, input: &Value) -> Result<String, String> {
        let tool = self.tools().find(|tool| tool.spec().name == name);
        let tool = tool.ok_or_else(|| format!("The only tools are {}.", TOOLS.join(", ")))?;
        let call = tool.prepare(input, self.context.clone()).map_err(|error| error.to_string())?;
        let situation = Situation {
            mode: self.mode,
            headless: true,
            env: &self.context.env,
            daemon_home: &self.context.daemon_home,
            session_folder: self.context.session_folder.clone(),
        };
        let ruling = self.permissions.decide(&situation, name, input, &call.access()).ruling;
        if ruling.verdict != Verdict::Allow {
            return Err(format!("Permission denied: {}.", ruling.reason));
        }
        let (permissions, cancel) = (Arc::clone(&self.permissions), self.cancel.child_token());
        let _ends_search = cancel.clone().drop_guard();
        let control = Control {
            cancel,
            detach: Default::default(),
            progress: Box::new(drop),
            peeks: None,
            answers: Default::default(),
            restraint: Restraint::ReadOnly,
            withheld: Vec::new(),
            is_hidden: Some(Arc::new(move |path| permissions.rules.hides_file(path))),
        };
        call.run(control).await.map(|output| output.text).map_err(|error| error.to_string())
    }
}

/// A line for each of the latest blocks.
pub(crate) fn conversation_end(history: &History) -> String {
    let lines = history.entries(0..history.len()).rev().filter_map(|(entry, _)| match entry {
        Entry::Told(text) if !crate::notes::is_note(&text) => Some(("User".to_owned(), text)),
        Entry::Said(text) => Some(("Assistant".to_owned(), text)),
        Entry::Call { name, input, .. } => Some((format!("Call of {name}"), input.to_string())),
        Entry::Result { is_error: true, text, .. } => Some(("Failure".to_owned(), text)),
        Entry::Result { text, .. } => Some(("Result".to_owned(), text)),
        _ => None,
    });
    let lines = lines.map(|(who, text)| format!("{who}: {}", one_line(&text, ENTRY_CHARS)));
    let mut lines: Vec<_> = lines.take(CONVERSATION_ENTRIES).collect();
    lines.reverse();
    lines.join("\n")
}
