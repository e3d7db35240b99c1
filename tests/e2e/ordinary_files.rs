//! A set-up works the same however its files were saved and wherever they lie, and one of an
//! absurd size is refused in a few words.

use crate::mcp::server::{Era, Scripted};
use crate::support::*;

const FILES: &[(&str, &str)] = &[
    ("~/.clauded/config.toml", "# Mine.\n[model]\ndefault = \"Opus\"\n"),
    ("~/.claude/CLAUDE.md", "Tutoie-moi, Zoë.\n"),
    ("CLAUDE.md", "# Rules\n\n<!-- Not this. -->\nUse tabs.\n@café.md\n"),
    ("café.md", "Imported\nnote.\n"),
    (
        ".claude/settings.json",
        r#"{
  "env": { "GREETING": "héllo wörld" },
  "permissions": { "allow": ["Bash", "Skill", "mcp__db"], "deny": ["Read(./clé privée)"] },
  "hooks": { "UserPromptSubmit": [{ "hooks": [
    { "type": "command", "command": "cat \"$CLAUDE_PROJECT_DIR/hook.txt\"" }
  ] }] }
}
"#,
    ),
    (
        ".claude/skills/lint/SKILL.md",
        "---\ndescription: >\n  Looks for\n  crumbs.\n---\n```!\necho swept \\\n  twice\n```\nDone.\n",
    ),
    (
        ".claude/agents/reviewer.md",
        "---\ndescription: Reviews.\ntools:\n  - Grep\nmodel: haiku\n---\nYou review.\nBriefly.\n",
    ),
    (".claude/commands/go.md", "---\ndescription: Goes.\n---\nGo to $ARGUMENTS\nat once.\n"),
];

type Saving = fn(&str) -> Vec<u8>;

fn as_on_windows(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).into()
}

fn as_utf16(text: &str) -> Vec<u8> {
    let text = String::from_utf8(as_on_windows(text)).unwrap();
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// All that the model gets in a turn that uses each file, without what differs from run to run.
async fn requests_with(save: Saving, [home, project]: [&str; 2]) -> String {
    let (mut world, server) = (World::without_daemon(), Scripted::start(Era::Legacy).await);
    world.home = world.home.with_file_name(home);
    world.project = world.project.with_file_name(project);
    world.state = world.home.join(".clauded");
    world.env.insert("HOME".into(), world.home.to_str().unwrap().into());
    world.write_config("");
    let servers = format!("{:#}\n", json!({ "mcpServers": { "db": server.config() } }));
    for (path, text) in FILES.iter().chain(&[(".mcp.json", servers.as_str())]) {
        world.write(&path.replace('~', world.home.to_str().unwrap()), save(text));
    }
    world.write("hook.txt", "From the hook.");
    world.write("clé privée", "Hidden.");
    world.start_daemon().await;
    world.claudectl(&["trust"]).await.success();

    let task = json!({ "description": "Review", "prompt": "Look.", "subagent_type": "reviewer", "name": "r" });
    world.model.script([
        Reply::calls("Bash", json!({ "command": "echo $GREETING" })),
        Reply::calls("Read", json!({ "file_path": "clé privée" })),
        Reply::calls("Skill", json!({ "skill": "lint" })),
        Reply::calls("mcp__db__echo", json!({ "text": "thé" })),
        Reply::calls("Agent", task),
        Reply::says("Reviewed."),
        Reply::says("Done."),
    ]);
    world.claudectl(&["-p", "/go Liège"]).await.success();
    let requests = world.model.requests();
    let (agent, last) = (&requests[5], &requests[6]);
    assert!(agent.model().contains("haiku") && last.model().contains("opus"));
    assert!(agent.tool_names().contains(&"Grep") && !agent.tool_names().contains(&"Bash"));
    let all = [agent.system_text(), last.all_text()].join("\n");
    // When the server has started is a matter of chance.
    let varies = |part: &&str| part.contains("Today is") || part.contains("The MCP server db");
    let parts = all.split("<system-reminder>").flat_map(|part| part.split("</system-reminder>"));
    let parts = parts.filter(|part| !varies(part)).flat_map(|part| part.split('\n'));
    let all = parts.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    all.replace(world.project.to_str().unwrap(), ".").replace(world.home.to_str().unwrap(), "~")
}

#[tokio::test]
async fn marks_line_ends_and_odd_paths_change_nothing() {
    let (plain, odd) = (["home", "project"], ["Zoë Ma", "mon projet (été) [2]"]);
    let (clean, windows, utf16) = tokio::join!(
        requests_with(|text| text.into(), plain),
        requests_with(as_on_windows, odd),
        requests_with(as_utf16, plain),
    );
    let parts = [
        "Tutoie-moi, Zoë.",
        "Imported\nnote.",
        "From the hook.",
        "héllo wörld",
        "the deny rule Read(./clé privée)",
        "Looks for crumbs.",
        "swept twice",
        "echo: thé",
        "You review.\nBriefly.",
        "Go to Liège\nat once.",
    ];
    for part in parts {
        assert!(clean.contains(part), "{part:?} is not in {clean}");
    }
    assert_eq!(windows, clean);
    assert_eq!(utf16, clean);
}

#[tokio::test]
async fn a_flood_of_mistakes_is_counted_and_the_good_rules_hold() {
    let world = World::start().await;
    let mut rules = vec![format!("Read({})", "?*".repeat(2049)), "Read(./key)".to_owned()];
    rules.extend((0..20_000).map(|number| format!("({number}")));
    let settings = json!({ "permissions": { "deny": rules } });
    world.write(".claude/settings.json", settings.to_string());
    world.write("key", "Hidden.");
    world.script_call("Read", json!({ "file_path": "key" }));
    let output = world.claudectl(&["-p", "Go."]).await;
    assert_says(&world.last_result(), true, &["Read(./key)"]);
    for part in ["over 4096 bytes", "19951 more mistakes"] {
        assert!(output.stderr.contains(part), "{:.2000}", output.stderr);
    }

    let input = json!({ "pattern": "a", "glob": "{".repeat(100_000) });
    let result = world.use_tool(&mut world.session().await, "Grep", input).await;
    assert_says(&result, true, &["`glob` is not valid"]);
    assert!(result.text.len() < 1000);
}

#[tokio::test]
async fn servers_in_the_wrong_place_and_a_skill_in_another_encoding_get_a_notice() {
    let world = World::start().await;
    world.write(".mcp.json", json!({ "servers": { "db": { "command": "./db" } } }).to_string());
    world.write(".claude/skills/tea/SKILL.md", b"---\ndescription: Makes th\xe9.\n---\nBoil.\n");
    world.model.script([Reply::says("Done.")]);
    let output = world.claudectl(&["-p", "Go."]).await;
    for part in ["must stand under `mcpServers`", "SKILL.md is not valid UTF-8"] {
        assert!(output.stderr.contains(part), "{}", output.stderr);
    }
}
