//! The host's control requests that only look: at settings, rules, hooks, files and costs.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_proto::{
    ApiClient, CompleteParams, DiffParams, FileReadParams, HookInfo, HookStatus, Layer, Setting,
    SettingStatus, SettingsParams, ToolDetail,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::result;
use super::run::Run;
use super::wire::{LINE_BYTES, read};
use crate::error::Result;
use crate::text::units;

/// Of a file, so that its line is never cut: as base64 it grows by a third, and as text, where each
/// byte may need an escape, sixfold.
const BASE64_BYTES: usize = LINE_BYTES * 7 / 10;
const TEXT_BYTES: usize = LINE_BYTES / 7;

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
enum Request {
    GetSettings,
    ListPermissionRules,
    GetHooksListing,
    GetUsage,
    GetSessionCost,
    FileSuggestions {
        query: String,
    },
    ReadFile {
        path: String,
        max_bytes: Option<usize>,
        encoding: Option<Encoding>,
    },
    #[serde(other)]
    Other,
}

#[derive(PartialEq, Deserialize)]
enum Encoding {
    #[serde(rename = "utf-8")]
    Text,
    #[serde(rename = "base64")]
    Base64,
}

impl Run<'_> {
    pub(super) async fn inspect(&self, fields: &Value) -> Result<Value> {
        let subject = SettingsParams { session_id: Some(self.id().session_id), new_session: None };
        Ok(match read(fields)? {
            Request::GetSettings => {
                settings(&self.connection.settings_get(subject).await?.settings)
            }
            Request::ListPermissionRules => {
                self.rules(&self.connection.settings_get(subject).await?.settings)
            }
            Request::GetHooksListing => hooks(&self.connection.hook_list(subject).await?.hooks),
            Request::GetUsage => self.usage().await?,
            Request::GetSessionCost => {
                let usage = self.connection.session_get(self.id()).await?.usage;
                let (cost, tokens) =
                    (units::precise_cost(usage.cost_usd), units::tokens(usage.total_tokens()));
                json!({ "text": format!("Cost: {cost}\nTokens: {tokens}") })
            }
            Request::FileSuggestions { query } => {
                let found =
                    self.connection.file_complete(CompleteParams { subject, query }).await?;
                let paths = found.paths.iter().map(|path| json!({ "path": path }));
                json!({ "suggestions": paths.collect::<Vec<_>>() })
            }
            Request::ReadFile { path, max_bytes, encoding } => {
                self.read_file(path, max_bytes, encoding == Some(Encoding::Base64)).await?
            }
            Request::Other => return Err(super::control::unsupported(fields)),
        })
    }

    async fn read_file(
        &self,
        path: String,
        wanted: Option<usize>,
        is_binary: bool,
    ) -> Result<Value> {
        let (session_id, terms) = (self.id().session_id, Some(self.terms()));
        let max_bytes = Some(wanted.unwrap_or(usize::MAX).min(BASE64_BYTES));
        let file = self
            .connection
            .file_read(FileReadParams { session_id, path, max_bytes, terms })
            .await?;
        let mut response = json!({ "absPath": file.path, "truncated": file.truncated });
        if is_binary {
            (response["contents"], response["encoding"]) = (file.data.into(), "base64".into());
            return Ok(response);
        }
        let bytes = BASE64_STANDARD.decode(file.data).unwrap_or_default();
        let fault = std::str::from_utf8(&bytes).err();
        // A limit may fall inside a character, which is no fault of the file's.
        let split = fault.filter(|it| file.truncated && it.error_len().is_none());
        let whole = &bytes[..split.map_or(bytes.len(), |it| it.valid_up_to())];
        let mut text = String::from_utf8_lossy(whole).into_owned();
        if crate::output::json_line(&text)?.len() > LINE_BYTES * 9 / 10 {
            text.truncate(text.floor_char_boundary(TEXT_BYTES));
            response["truncated"] = true.into();
        }
        response["contents"] = text.into();
        response["lossy"] = (fault.is_some() && split.is_none()).into();
        Ok(response)
    }

    /// Of this run, as in its results. The lines are those that the session's edits have changed.
    async fn usage(&self) -> Result<Value> {
        let mut params =
            DiffParams { session_id: self.id().session_id, after_seq: 0, cursor: None };
        let (mut lines_added, mut lines_removed) = (0, 0);
        loop {
            let page = self.connection.session_diff(params.clone()).await?;
            for diff in page.files.into_iter().filter_map(|file| file.diff) {
                if let ToolDetail::Diff { added, removed, .. } = diff {
                    (lines_added, lines_removed) = (lines_added + added, lines_removed + removed);
                }
            }
            params.cursor = page.next_cursor;
            if params.cursor.is_none() {
                break;
            }
        }
        let progress = &*self.progress;
        let session = json!({
            "total_cost_usd": progress.total.cost_usd,
            "total_api_duration_ms": progress.total_model_duration_ms,
            "total_duration_ms": progress.run_began.elapsed().as_millis() as u64,
            "total_lines_added": lines_added,
            "total_lines_removed": lines_removed,
            "model_usage": result::by_model(progress),
        });
        // The rest is about Anthropic's subscriptions.
        Ok(json!({
            "session": session,
            "subscription_type": null,
            "rate_limits_available": false,
            "rate_limits": null,
            "behaviors": null,
        }))
    }

    fn rules(&self, settings: &[Setting]) -> Value {
        let (mut rules, mut directories) = (Vec::new(), Vec::new());
        let mut add = |behavior: &str, rule: &str, source: &str, holds: bool| {
            let editability = match source {
                "userSettings" | "projectSettings" | "localSettings" => "persistent",
                "session" | "cliArg" => "session",
                _ => "readonly",
            };
            rules.push(json!({
                "behavior": behavior,
                "source": source,
                "rule": rule,
                "editability": editability,
                "notInEffect": !holds,
            }));
        };
        for setting in settings {
            let (source, holds) = (source(setting.origin.layer), is_in_force(setting));
            match (setting.key.strip_prefix("permissions."), setting.value.as_str()) {
                (Some(kind @ ("allow" | "ask" | "deny")), Some(rule)) => {
                    add(kind, rule, source, holds)
                }
                (Some("additionalDirectories"), Some(path)) if holds => {
                    directories.push(json!({ "path": path, "source": source }));
                }
                _ => {}
            }
        }
        let is_lock =
            |it: &Setting| it.key == "allowManagedPermissionRulesOnly" && it.value == true;
        let is_locked = settings.iter().any(|it| is_lock(it) && is_in_force(it));
        let terms = self.terms();
        self.session.allowed_tools.iter().for_each(|it| add("allow", it, "session", !is_locked));
        terms.allowed_tools.iter().flatten().for_each(|it| add("allow", it, "cliArg", !is_locked));
        terms.disallowed_tools.iter().flatten().for_each(|it| add("deny", it, "cliArg", true));
        let given = terms.additional_directories.iter().flatten();
        directories
            .extend(given.map(|it| json!({ "path": it.to_string_lossy(), "source": "cliArg" })));
        let state = json!({
            "rules": rules,
            "workspaceDirectories": directories,
            "originalCwd": self.session.first_cwd(),
            "managedOnly": is_locked,
        });
        json!({ "state": state })
    }
}

/// Values that look secret are masked.
fn settings(all: &[Setting]) -> Value {
    let (mut effective, mut layers) = (json!({}), BTreeMap::new());
    for setting in
        all.iter().filter(|it| !matches!(it.origin.layer, Layer::Session | Layer::Prompt))
    {
        place(layers.entry(setting.origin.layer).or_insert(json!({})), setting);
        if is_in_force(setting) {
            place(&mut effective, setting);
        }
    }
    let sources =
        layers.into_iter().map(|(layer, it)| json!({ "source": source(layer), "settings": it }));
    json!({ "effective": effective, "sources": sources.collect::<Vec<_>>() })
}

/// Puts a value where its file has it.
fn place(settings: &mut Value, setting: &Setting) {
    let slot = setting.key.split('.').fold(settings, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    });
    let value = setting.value.clone();
    match slot {
        Value::Array(items) if setting.is_item => items.push(value),
        // An empty list adds nothing to a weaker layer's.
        Value::Array(_) if value == json!([]) => {}
        slot => *slot = if setting.is_item { json!([value]) } else { value },
    }
}

fn hooks(all: &[HookInfo]) -> Value {
    let mut counts = BTreeMap::new();
    let listed = all.iter().map(|info| {
        *counts.entry(info.event).or_insert(0) += 1;
        let mut hook = json!({
            "event": info.event,
            "matcher": info.matcher,
            "source": info.hook.source,
            "sourceLabel": info.hook.source,
            "type": info.kind,
            "displayText": info.hook.name,
            "commandText": info.hook.name,
            "contentLabel": info.kind,
        });
        if let Some(condition) = &info.condition {
            hook["condition"] = json!(condition);
        }
        if info.status != HookStatus::InForce {
            hook["disabled"] = true.into();
        }
        hook
    });
    let listed: Vec<_> = listed.collect();
    let events = counts.iter().map(|(event, count)| {
        let has_matcher = all.iter().any(|it| it.event == *event && !it.matcher.is_empty());
        json!({ "name": event, "summary": "", "supportsMatcher": has_matcher, "hookCount": count })
    });
    let events: Vec<_> = events.collect();
    let has = |status| all.iter().any(|info| info.status == status);
    let policy =
        json!({ "managedOnly": has(HookStatus::Locked), "allDisabled": has(HookStatus::Disabled) });
    json!({ "hooks": listed, "events": events, "eventCatalog": [], "policy": policy })
}

fn is_in_force(setting: &Setting) -> bool {
    setting.status == SettingStatus::InForce
}

fn source(layer: Layer) -> &'static str {
    match layer {
        Layer::User => "userSettings",
        Layer::Project => "projectSettings",
        Layer::Local => "localSettings",
        Layer::Flag => "flagSettings",
        Layer::Session => "session",
        Layer::Prompt => "cliArg",
        Layer::Managed => "policySettings",
    }
}
