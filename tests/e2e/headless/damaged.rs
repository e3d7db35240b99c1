//! Input that is nearly right gets an answer or a clear error, and never a crash or silence.

use clauded_scripted_model::{damage, fuzz_rounds};
use fastrand::Rng;

use super::*;

fn requests() -> Value {
    json!([
        { "subtype": "interrupt", "cancel_queued": true },
        { "subtype": "cancel_async_message", "message_uuid": "a" },
        { "subtype": "set_permission_mode", "mode": "plan" },
        { "subtype": "set_model", "model": "opus" },
        { "subtype": "set_max_thinking_tokens", "max_thinking_tokens": 2000, "thinking_display": "omitted" },
        { "subtype": "apply_flag_settings", "settings": { "model": "haiku", "permissions": { "deny": ["Read(a)"] } } },
        { "subtype": "update_settings", "source": "localSettings", "settings": { "outputStyle": "Learning" } },
        { "subtype": "seed_read_state", "path": "a.txt", "mtime": 1 },
        { "subtype": "read_file", "path": "a.txt", "max_bytes": 2, "encoding": "utf-8" },
        { "subtype": "file_suggestions", "query": "a" },
        { "subtype": "background_tasks", "tool_use_id": "a" },
        { "subtype": "rename_session", "title": "Café" },
        { "subtype": "register_repo_root", "directory": "." },
        { "subtype": "rewind_files", "user_message_id": "00000000-0001-4000-8000-000000000000", "dry_run": true },
        { "subtype": "stop_task", "task_id": "a" },
        { "subtype": "get_task_output", "task_id": "a" },
        { "subtype": "reload_plugins", "add_plugins": [{ "path": "none" }] },
        { "subtype": "mcp_toggle", "serverName": "a", "enabled": true },
        { "subtype": "mcp_message", "server_name": "a", "message": { "id": 1 } },
        { "subtype": "mcp_call", "tool": "mcp__a__b", "arguments": {}, "timeout_ms": 5 },
    ])
}

fn damaged(whole: &Value, random: &mut Rng) -> Value {
    let mut value = whole.clone();
    damage(&mut value, &Value::Null, random);
    value
}

async fn talkative_world() -> World {
    let world = World::start().await;
    world.write("a.txt", "é\n");
    world.model.respond_with(|_| Reply::says("Fine."));
    world
}

#[tokio::test]
async fn each_damaged_request_and_prompt_is_answered_and_the_run_goes_on() {
    let world = talkative_world().await;
    let source = json!({ "type": "base64", "media_type": "image/png", "data": "AAAA" });
    let content = json!([{ "type": "text", "text": "Hi." }, { "type": "image", "source": source }]);
    for seed in 0..fuzz_rounds(2) {
        let (mut host, mut random) = (Host::spawn(&world, &[]), Rng::with_seed(seed));
        for whole in requests().as_array().unwrap().iter().cycle().take(100) {
            let request = damaged(whole, &mut random);
            eprintln!("{request}");
            let response = host.control(request).await;
            let error = response["error"].as_str().unwrap_or_default();
            assert!(!error.contains("fault in the daemon") && error.len() < 2000, "{error}");
        }
        for _ in 0..8 {
            let content = damaged(&content, &mut random);
            host.send(json!({ "type": "user", "message": { "content": content } })).await;
            host.until("result").await;
        }
        host.say("Still there?").await;
        assert_eq!(host.until("result").await["result"], "Fine.");
    }
    assert!(!world.logs().contains("panicked"));
}

#[tokio::test]
async fn a_damaged_first_line_never_crashes_the_client_or_the_daemon() {
    let world = talkative_world().await;
    let request = json!({
        "subtype": "initialize", "systemPrompt": ["Be brief."], "title": "Café", "skills": ["a"],
        "hooks": { "PreToolUse": [{ "matcher": "Bash", "hookCallbackIds": ["a"], "timeout": 5 }] },
        "agents": { "a": { "description": "d", "prompt": "p", "tools": ["Read"], "maxTurns": 2 } },
        "settings": { "env": { "A": "b" }, "cleanupPeriodDays": 3 },
    });
    let whole = json!({ "type": "control_request", "request_id": "r", "request": request });
    for seed in 0..fuzz_rounds(20) {
        let mut random = Rng::with_seed(seed);
        let mut line = whole.clone();
        match seed % 4 {
            0 => line = damaged(&whole, &mut random),
            _ => line["request"] = damaged(&request, &mut random),
        }
        let output =
            world.claudectl_with_input(&DUPLEX, &format!("{line}\n{}\n", user("Hi."))).await;
        let results = of_type(&json_lines(&output.stdout), "result");
        match output.code {
            Some(0) => assert_eq!(results[0]["result"], "Fine.", "{line}"),
            Some(1 | 2) => assert!(!output.stderr.is_empty() || !results.is_empty(), "{line}"),
            _ => panic!("{line} gave {output:?}"),
        }
    }
    assert!(!world.logs().contains("panicked"));
}
