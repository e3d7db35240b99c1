//! One session's tool calls, with the kinds, places and diffs that an editor shows them by.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema::{self as acp, ToolCallStatus as Status, ToolKind};
use clauded_proto::{
    ApprovalRequest, CallId, ContentBlock, Event, EventBody, ReplyBlock, SessionId, ToolDetail,
    ToolOutcome, ToolResult,
};
use serde_json::Value;

use super::{content, notes};
use crate::host::claudectl;
use crate::text::{printable, without_colours};
use crate::transcript::{ruling, title, title_from_input};

/// Whose calls they are.
#[derive(Clone)]
pub(super) struct Caller {
    /// Present for an agent under the session that the editor shows.
    pub agent: Option<(SessionId, String)>,
    pub cwd: PathBuf,
}

#[derive(Clone)]
pub(super) struct Calls {
    caller: Caller,
    /// Those that the editor has been told of, and that have not ended.
    open: HashSet<CallId>,
}

/// One place at which a file changes.
struct Hunk {
    line: u32,
    old: String,
    new: String,
}

impl Calls {
    pub(super) fn new(caller: Caller) -> Self {
        Self { caller, open: HashSet::new() }
    }

    pub(super) fn apply(&mut self, event: &Event) -> Vec<acp::SessionUpdate> {
        let fields = acp::ToolCallUpdateFields::new();
        let (id, name, fields) = match &event.body {
            EventBody::SessionCreated { cwd, .. } | EventBody::SessionMoved { cwd, .. } => {
                self.caller.cwd.clone_from(cwd);
                return Vec::new();
            }
            EventBody::ReplyCompleted(reply) => {
                let announce = |block: &ReplyBlock| {
                    let ReplyBlock::ToolCall { call_id, name, input, .. } = block else {
                        return None;
                    };
                    self.open.insert(call_id.clone());
                    Some(acp::SessionUpdate::ToolCall(self.caller.call(call_id, name, input)))
                };
                return reply.blocks.iter().filter_map(announce).collect();
            }
            // A skill's command is in no reply.
            EventBody::ApprovalRequested { request, .. } => {
                let is_own =
                    request.agent.as_ref().is_none_or(|it| it.session_id == event.session_id);
                let is_new = is_own
                    && is_about_its_call(request)
                    && self.open.insert(request.call_id.clone());
                let call = is_new.then(|| self.caller.asking(request));
                return Vec::from_iter(call.map(acp::SessionUpdate::ToolCall));
            }
            EventBody::ToolStarted { call_id, name, summary, .. } => {
                let title = self.caller.titled(&title(name, summary));
                (call_id, name, fields.title(title).status(Status::InProgress))
            }
            EventBody::ToolOutput { call_id, tail } if self.open.contains(call_id) => {
                let fields = fields.content(vec![notes::verbatim(&without_colours(tail))]);
                let update = acp::ToolCallUpdate::new(self.caller.id(call_id), fields);
                return vec![acp::SessionUpdate::ToolCallUpdate(update)];
            }
            EventBody::ToolCompleted(result) => {
                (&result.call_id, &result.name, self.caller.ended(result))
            }
            _ => return Vec::new(),
        };
        let is_known = match event.body {
            EventBody::ToolCompleted(_) => self.open.remove(id),
            _ => !self.open.insert(id.clone()),
        };
        if is_known {
            let update = acp::ToolCallUpdate::new(self.caller.id(id), fields);
            return vec![acp::SessionUpdate::ToolCallUpdate(update)];
        }
        let mut call = self.caller.call(id, name, &Value::Null);
        call.update(fields);
        vec![acp::SessionUpdate::ToolCall(call)]
    }
}

impl Caller {
    pub(super) fn asking(&self, request: &ApprovalRequest) -> acp::ToolCall {
        let mut call = self.call(&request.call_id, &request.tool_name, &request.input);
        call.title = self.titled(&title(&request.tool_name, &request.summary));
        match request.preview.as_ref().and_then(changed_places) {
            Some(places) => call.locations(places),
            None => call,
        }
    }

    fn call(&self, id: &CallId, name: &str, input: &Value) -> acp::ToolCall {
        let plan = input["plan"].as_str().filter(|_| kind(name) == ToolKind::SwitchMode);
        let title = if plan.is_some() { name.to_owned() } else { title_from_input(name, input) };
        acp::ToolCall::new(self.id(id), self.titled(&title))
            .name(name)
            .kind(kind(name))
            .content(Vec::from_iter(plan.map(Into::into)))
            .locations(Vec::from_iter(self.place(name, input)))
            .raw_input(Some(input.clone()).filter(|input| !input.is_null()))
    }

    fn ended(&self, result: &ToolResult) -> acp::ToolCallUpdateFields {
        let is_ok = result.outcome == ToolOutcome::Ok;
        let status = if is_ok { Status::Completed } else { Status::Failed };
        let fields = acp::ToolCallUpdateFields::new().status(status);
        // The plan stays in view, whatever was made of it.
        if kind(&result.name) == ToolKind::SwitchMode && result.outcome != ToolOutcome::Error {
            return fields;
        }
        if let Some(refusal) = &result.refusal {
            // The result itself is advice for the model.
            let grounds = format!("Not run, as {}", ruling::grounds(&refusal.ruling).join("\n"));
            let title = self.titled(&title(&result.name, &refusal.summary));
            return fields.title(title).content(vec![notes::verbatim(&grounds)]);
        }
        let detail = result.detail.as_ref();
        if let Some(diffs) = detail.and_then(diffs) {
            return fields.content(diffs).locations(detail.and_then(changed_places));
        }
        let shown = result.content.iter().map(|block| match block {
            ContentBlock::Text { text } => notes::verbatim(&without_colours(text)),
            other => content::for_editor(other).into(),
        });
        fields.content(shown.collect::<Vec<_>>())
    }

    /// A call's id is unique only in its own session.
    fn id(&self, id: &CallId) -> String {
        self.agent.as_ref().map_or_else(|| id.to_string(), |(agent, _)| format!("{agent}:{id}"))
    }

    fn titled(&self, title: &str) -> String {
        printable(&match &self.agent {
            Some((_, name)) => format!("{name}: {title}"),
            None => title.to_owned(),
        })
    }

    fn place(&self, name: &str, input: &Value) -> Option<acp::ToolCallLocation> {
        // Another tool's `path` need not be a file's.
        if !matches!(kind(name), ToolKind::Read | ToolKind::Edit | ToolKind::Search) {
            return None;
        }
        let keys = ["file_path", "notebook_path", "filePath", "path"];
        let path =
            keys.iter().find_map(|key| input[key].as_str()).filter(|it| !it.starts_with('~'))?;
        let line = input[if name == "Read" { "offset" } else { "line" }].as_u64();
        let line = line.and_then(|line| u32::try_from(line).ok());
        Some(acp::ToolCallLocation::new(self.cwd.join(path)).line(line))
    }
}

/// The others come while their call runs.
pub(super) fn is_about_its_call(request: &ApprovalRequest) -> bool {
    request.host.is_none() && request.elicitation.is_none()
}

/// One for each hunk, since an event holds no more of the file.
pub(super) fn diffs(detail: &ToolDetail) -> Option<Vec<acp::ToolCallContent>> {
    let ToolDetail::Diff { path, created, hunks, truncated, .. } = detail else { return None };
    let diff =
        |Hunk { old, new, .. }| acp::Diff::new(path, new).old_text((!created).then_some(old));
    let mut shown: Vec<acp::ToolCallContent> =
        read_hunks(hunks).map(|it| diff(it).into()).collect();
    if *created && shown.is_empty() {
        shown.push(acp::Diff::new(path, "").into());
    }
    shown.extend(
        truncated.then(|| format!("The diff goes on; `{} diff` shows more.", claudectl()).into()),
    );
    Some(shown)
}

fn changed_places(detail: &ToolDetail) -> Option<Vec<acp::ToolCallLocation>> {
    let ToolDetail::Diff { path, hunks, .. } = detail else { return None };
    let line = read_hunks(hunks).next().map(|hunk| hunk.line);
    Some(vec![acp::ToolCallLocation::new(Path::new(path)).line(line)])
}

fn read_hunks(unified: &str) -> impl Iterator<Item = Hunk> {
    // Every other line starts with a sign or a space.
    unified.strip_prefix("@@ ").into_iter().flat_map(|rest| rest.split("\n@@ ")).map(|text| {
        let mut lines = text.split_terminator('\n').peekable();
        let heading = lines.next().unwrap_or_default();
        let start = heading.split(' ').find_map(|it| it.strip_prefix('+')?.split(',').next());
        let start = start.and_then(|start| start.parse::<u32>().ok()).unwrap_or(1).max(1);
        let context = lines.clone().take_while(|line| line.starts_with(' ')).count();
        let line = start.saturating_add(u32::try_from(context).unwrap_or(0));
        let mut hunk = Hunk { line, old: String::new(), new: String::new() };
        while let Some(line) = lines.next() {
            let end =
                if lines.next_if(|next| next.starts_with('\\')).is_some() { "" } else { "\n" };
            let (sign, text) = line.split_at_checked(1).unwrap_or((" ", ""));
            if sign != "+" {
                hunk.old.extend([text, end]);
            }
            if sign != "-" {
                hunk.new.extend([text, end]);
            }
        }
        hunk
    })
}

fn kind(name: &str) -> ToolKind {
    match name {
        "Read" | "ReadMcpResourceTool" | "Transcript" => ToolKind::Read,
        "Edit" | "Write" | "NotebookEdit" => ToolKind::Edit,
        "Glob" | "Grep" | "LSP" | "ToolSearch" | "ListMcpResourcesTool" => ToolKind::Search,
        "Bash" | "Monitor" => ToolKind::Execute,
        "WebFetch" | "WebSearch" => ToolKind::Fetch,
        "Agent" | "Workflow" | "TodoWrite" | "TaskCreate" | "TaskUpdate" | "TaskGet"
        | "TaskList" => ToolKind::Think,
        "EnterPlanMode" | "ExitPlanMode" => ToolKind::SwitchMode,
        _ => ToolKind::Other,
    }
}
