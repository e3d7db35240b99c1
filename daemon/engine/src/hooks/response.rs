//! A tool's result in the shape that existing hooks read, and the way back from that shape.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_proto::{Answers, ToolDetail};
use clauded_tools::{Effect, ToolOutput};
use serde_json::{Value, json};

/// Of a stored response. Past this it goes without whole files and media.
const STORED_BYTES: usize = 200_000;

/// `original` is what the file held before the call, and `answers` are those of its approval.
pub(crate) fn tool_response(
    name: &str,
    input: &Value,
    output: &ToolOutput,
    original: Option<&[u8]>,
    answers: &Answers,
    duration_ms: u64,
) -> Value {
    let original = json!(original.map(String::from_utf8_lossy));
    let mut response = read_off(name, input, output, original, answers, duration_ms);
    super::extend(&mut response, output.fields.clone());
    response
}

/// As JSON.
pub(crate) fn bounded_response(mut response: Value) -> String {
    let whole = response.to_string();
    if whole.len() <= STORED_BYTES {
        return whole;
    }
    for pointer in ["/originalFile", "/original_file", "/updated_file", "/file/base64"] {
        if let Some(part) = response.pointer_mut(pointer) {
            *part = if pointer == "/originalFile" { Value::Null } else { "".into() };
        }
    }
    response.to_string()
}

/// All that the call and its text tell.
fn read_off(
    name: &str,
    input: &Value,
    output: &ToolOutput,
    original: Value,
    answers: &Answers,
    duration_ms: u64,
) -> Value {
    let text = output.text.as_str();
    match name {
        "Bash" => {
            let stdout =
                if text == "[No output.]" || output.background.is_some() { "" } else { text };
            let stdout = stdout.trim_end_matches('\n');
            let mut response =
                json!({ "stdout": stdout, "stderr": "", "interrupted": false, "isImage": false });
            if let Some(background) = &output.background {
                response["backgroundTaskId"] = json!(background.task.task_id);
            }
            response
        }
        "Read" => read(input, output),
        "Write" => {
            json!({
                "type": if original.is_null() { "create" } else { "update" },
                "filePath": input["file_path"],
                "content": input["content"],
                "structuredPatch": if original.is_null() { Vec::new() } else { patch(output) },
                "originalFile": original,
            })
        }
        "Edit" => json!({
            "filePath": input["file_path"],
            "oldString": input["old_string"],
            "newString": input["new_string"],
            "originalFile": original,
            "structuredPatch": patch(output),
            "userModified": false,
            "replaceAll": input["replace_all"] == true,
        }),
        "Glob" => {
            let (files, truncated) = (found(text), text.contains("\n[The first "));
            json!({ "filenames": files, "numFiles": files.len(), "truncated": truncated, "durationMs": duration_ms })
        }
        "Grep" => match (input["output_mode"].as_str(), found(text)) {
            (Some(mode @ ("content" | "count")), lines) => json!({
                "mode": mode,
                "numFiles": if mode == "count" { lines.len() } else { 0 },
                "filenames": [],
                "content": lines.join("\n"),
                "numLines": lines.len(),
            }),
            (_, files) => {
                json!({ "mode": "files_with_matches", "numFiles": files.len(), "filenames": files })
            }
        },
        "NotebookEdit" => {
            let mut response = json!({ "edit_mode": "replace", "original_file": original });
            super::extend(&mut response, input.clone());
            response
        }
        "WebFetch" => {
            json!({ "url": input["url"], "result": text, "bytes": text.len(), "durationMs": duration_ms })
        }
        "WebSearch" => {
            json!({ "query": input["query"], "results": [text], "durationSeconds": duration_ms as f64 / 1e3 })
        }
        "Agent" => agent(input, output, duration_ms),
        "Skill" => json!({ "success": true, "commandName": input["skill"] }),
        "TodoWrite" => json!({ "newTodos": input["todos"] }),
        "TaskCreate" => {
            let id = text.trim_matches(|c: char| !c.is_ascii_digit());
            json!({ "task": { "id": id, "subject": input["subject"] } })
        }
        "TaskUpdate" => {
            let fields = input.as_object().into_iter().flat_map(|fields| fields.keys());
            let fields: Vec<_> = fields.filter(|name| *name != "taskId").collect();
            json!({ "success": true, "taskId": input["taskId"], "updatedFields": fields })
        }
        "EnterWorktree" => json!({ "worktreePath": moved_to(output), "message": text }),
        "ExitWorktree" => {
            json!({ "action": input["action"].as_str().unwrap_or("keep"), "originalCwd": moved_to(output), "message": text })
        }
        "Monitor" => {
            let id = output.background.as_ref().map(|background| &background.task.task_id);
            let timeout_ms = clauded_tools::monitor_timeout_ms(input["timeout_ms"].as_u64());
            let is_persistent = input["persistent"] == true;
            let timeout_ms = if is_persistent { 0 } else { timeout_ms };
            json!({ "taskId": id, "timeoutMs": timeout_ms, "persistent": is_persistent, "message": text })
        }
        "CronDelete" => json!({ "id": input["id"] }),
        "AskUserQuestion" => json!({ "questions": input["questions"], "answers": answers }),
        "ExitPlanMode" => json!({ "plan": input["plan"], "isAgent": false }),
        "TaskStop" => {
            let is_agent = matches!(output.detail, Some(ToolDetail::Agent { .. }));
            let kind = if is_agent { "local_agent" } else { "local_bash" };
            json!({ "message": text, "task_id": input["task_id"], "task_type": kind })
        }
        _ if name.starts_with("mcp__") => json!([{ "type": "text", "text": text }]),
        _ => json!({ "message": text }),
    }
}

/// What the model gets for an `updatedToolOutput`.
pub(crate) fn replacement_text(response: &Value) -> String {
    let joined = |texts: Vec<String>| {
        texts.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
    };
    let fields = ["text", "stdout", "stderr", "file", "content", "filenames", "result", "message"];
    match response {
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(replacement_text).collect()),
        Value::Object(object) if fields.iter().any(|field| object.contains_key(*field)) => joined(
            fields.iter().filter_map(|field| object.get(*field)).map(replacement_text).collect(),
        ),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn agent(input: &Value, output: &ToolOutput, duration_ms: u64) -> Value {
    let Some(ToolDetail::Agent { session_id, calls, usage, .. }) = &output.detail else {
        return json!({ "message": output.text });
    };
    json!({
        "status": if usage.total_tokens() == 0 { "async_launched" } else { "completed" },
        "agentId": session_id,
        "description": input["description"],
        "prompt": input["prompt"],
        "content": [{ "type": "text", "text": output.text }],
        "totalToolUseCount": calls,
        "totalDurationMs": duration_ms,
        "totalTokens": usage.total_tokens(),
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "server_tool_use": null,
            "service_tier": null,
            "cache_creation": null,
        },
    })
}

fn read(input: &Value, output: &ToolOutput) -> Value {
    let path = &input["file_path"];
    if let Some(media) = output.media.first() {
        let kind = if media.media_type.starts_with("image/") { "image" } else { "pdf" };
        let (base64, size) = (BASE64_STANDARD.encode(&media.bytes), media.bytes.len());
        let file = json!({ "filePath": path, "base64": base64, "type": media.media_type, "originalSize": size });
        return json!({ "type": kind, "file": file });
    }
    let numbered = output.text.lines().map_while(|line| {
        let (number, text) = line.split_once('\t')?;
        Some((number.parse::<u64>().ok()?, text))
    });
    let (numbers, lines): (Vec<_>, Vec<_>) = numbered.unzip();
    let mut remarks = output.text.lines().skip(lines.len());
    let total = remarks.find_map(|line| {
        line.strip_prefix("[Lines ")?.split_once(" of ")?.1.split('.').next()?.parse().ok()
    });
    let file = json!({
        "filePath": path,
        "content": lines.join("\n"),
        "numLines": lines.len(),
        "startLine": numbers.first().unwrap_or(&1),
        "totalLines": total.or(numbers.last().copied()).unwrap_or(0),
    });
    json!({ "type": "text", "file": file })
}

/// A search's lines, without the remarks that are for the model.
fn found(text: &str) -> Vec<&str> {
    let nothing = ["No files match", "No matches in ", "`offset` is past"];
    if nothing.iter().any(|start| text.starts_with(start)) {
        return Vec::new();
    }
    let mut lines: Vec<_> = text.lines().collect();
    while lines.pop_if(|line| line.starts_with('[') && line.ends_with(".]")).is_some() {}
    lines
}

fn moved_to(output: &ToolOutput) -> Option<&str> {
    output.effects.iter().find_map(|effect| match effect {
        Effect::Moved { cwd, .. } => cwd.to_str(),
        _ => None,
    })
}

fn patch(output: &ToolOutput) -> Vec<Value> {
    let Some(ToolDetail::Diff { hunks, .. }) = &output.detail else { return Vec::new() };
    let hunk = |text: &str| {
        let mut lines = text.lines();
        let mut ranges = lines.next()?.split(' ').map(|range| {
            let (start, count) =
                range.get(1..)?.split_once(',').or(Some((range.get(1..)?, "1")))?;
            Some((start.parse::<u64>().ok()?, count.parse::<u64>().ok()?))
        });
        let (old, new) = (ranges.next()??, ranges.next()??);
        let lines: Vec<_> = lines.collect();
        Some(
            json!({ "oldStart": old.0, "oldLines": old.1, "newStart": new.0, "newLines": new.1, "lines": lines }),
        )
    };
    format!("\n{hunks}").split("\n@@ ").filter_map(hunk).collect()
}
