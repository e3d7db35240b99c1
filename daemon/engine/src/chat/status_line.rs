//! Runs the user's status line command, on the input that such commands expect.

use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{Env, Layer, StatusLineParams, StatusLineResponse, StatusLineSetup, one_line};
use clauded_settings::Settings;
use clauded_tools::process::Filter;
use serde_json::{Value, json};

use super::Viewpoint;
use crate::{Engine, EngineError, now_ms};

const TIMEOUT: Duration = Duration::from_secs(5);
const OUTPUT_BYTES: usize = 16 << 10;
const ERROR_CHARS: usize = 200;

pub(super) fn setup(settings: &Settings) -> Option<StatusLineSetup> {
    let number = |key| settings.text(key)?.parse::<u16>().ok();
    command(settings).map(|_| StatusLineSetup {
        padding: number("statusLine.padding").unwrap_or(0),
        refresh_seconds: number("statusLine.refreshInterval").map(|seconds| seconds.max(1).into()),
    })
}

/// What switches hooks off switches this off too.
fn command(settings: &Settings) -> Option<&str> {
    let named = settings.all("statusLine.command").next_back()?;
    let switch = settings.all("disableAllHooks").next_back().filter(|it| it.setting.value == true);
    let is_off = match named.setting.origin.layer {
        Layer::Managed => switch.is_some_and(|it| it.setting.origin.layer == Layer::Managed),
        _ => switch.is_some() || settings.flag("allowManagedHooksOnly") == Some(true),
    };
    let is_command = settings.text("statusLine.type").is_none_or(|kind| kind == "command");
    named.text().filter(|text| is_command && !is_off && !text.trim().is_empty())
}

impl Engine {
    pub async fn status_line(
        self: &Arc<Self>,
        params: StatusLineParams,
    ) -> Result<StatusLineResponse, EngineError> {
        let viewpoint = self.viewpoint(params.subject).await?;
        let Some(command) = command(&viewpoint.permissions.settings) else {
            return Ok(StatusLineResponse { text: String::new(), error: None });
        };
        let session = &viewpoint.session;
        if session.last_seq > 0 {
            self.update_transcript(&session.session_id).await?;
        }
        let mut input = self.status_input(&viewpoint);
        if let Some(mode) = params.vim_mode {
            input["vim"] = json!({ "mode": mode });
        }
        let mut env = Env::clone(&viewpoint.env);
        env.insert("CLAUDE_PROJECT_DIR".into(), session.first_cwd().display().to_string());
        env.extend(params.columns.map(|columns| ("COLUMNS".into(), columns.to_string())));
        let input = format!("{input}\n");
        let filter = Filter {
            session: &session.session_id,
            args: &["bash", "--norc", "-c", command],
            cwd: &session.cwd,
            env: &env,
            input: input.as_bytes(),
            stdout_bytes: OUTPUT_BYTES,
        };
        let error = match self.processes.filter(filter, tokio::time::sleep(TIMEOUT)).await {
            Ok(ran) if ran.status.is_some_and(|status| status.success()) => {
                let text = String::from_utf8_lossy(&ran.stdout).trim_end().to_owned();
                return Ok(StatusLineResponse { text, error: None });
            }
            Ok(ran) => match ran.status {
                Some(status) => format!("{status}. {}", String::from_utf8_lossy(&ran.stderr)),
                None => {
                    format!("it ran for {TIMEOUT:?}, or printed over {} kB", OUTPUT_BYTES >> 10)
                }
            },
            Err(error) => format!("it could not start: {error}"),
        };
        Ok(StatusLineResponse { text: String::new(), error: Some(one_line(&error, ERROR_CHARS)) })
    }

    fn status_input(&self, viewpoint: &Viewpoint) -> Value {
        let Viewpoint { session, setup, permissions, shell_cwd, tally, .. } = viewpoint;
        let window = match (session.context_window, &viewpoint.access) {
            (0, Ok(access)) => self.traits(access, &session.model).window,
            (0, Err(_)) => self.catalog.traits(&session.model).window,
            (known, _) => known,
        };
        let used =
            tally.last_usage.map(|_| (session.context_tokens * 100 / window.max(1)).min(100));
        let latest = tally.last_usage.map(|usage| {
            json!({
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "cache_creation_input_tokens": usage.cache_write_tokens,
                "cache_read_input_tokens": usage.cache_read_tokens,
            })
        });
        let total = session.usage;
        let mut input = json!({
            "session_id": session.session_id,
            "transcript_path": self.transcript_path(&session.session_id),
            "cwd": shell_cwd,
            "version": env!("CARGO_PKG_VERSION"),
            "model": { "id": session.model, "display_name": display_name(&session.model) },
            "workspace": {
                "current_dir": shell_cwd,
                "project_dir": session.first_cwd(),
                "added_dirs": permissions.directories,
            },
            "output_style": { "name": permissions.settings.text("outputStyle").unwrap_or("default") },
            "cost": {
                "total_cost_usd": total.cost_usd.unwrap_or(0.0),
                "total_duration_ms": if session.last_seq > 0 { now_ms() - session.created_at_ms } else { 0 },
                "total_api_duration_ms": tally.model_duration_ms,
                "total_lines_added": tally.lines_added,
                "total_lines_removed": tally.lines_removed,
            },
            "context_window": {
                "total_input_tokens": total.total_tokens() - total.output_tokens,
                "total_output_tokens": total.output_tokens,
                "context_window_size": window,
                "used_percentage": used,
                "remaining_percentage": used.map(|used| 100 - used),
                "current_usage": latest,
            },
            "exceeds_200k_tokens": session.context_tokens > 200_000,
        });
        let in_worktree = session.origin_cwd.as_ref().map(|origin| {
            let place = clauded_settings::worktree_place(&session.cwd);
            let root = place.map_or(&*session.cwd, |(_, root)| root);
            let name = root.file_name().map(|name| name.to_string_lossy());
            json!({ "name": name, "path": root, "original_cwd": origin })
        });
        let optional = [
            ("session_name", (!session.title.is_empty()).then(|| json!(session.title))),
            ("effort", session.effort.map(|level| json!({ "level": level }))),
            ("agent", setup.role.agent_type.as_ref().map(|name| json!({ "name": name }))),
            ("worktree", in_worktree),
        ];
        for (key, value) in optional.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            input[key] = value;
        }
        input
    }
}

/// `Opus 5.6` for `claude-opus-5-6`. Any other model goes by its id.
fn display_name(id: &str) -> String {
    let Some((family, version)) = id.strip_prefix("claude-").and_then(|rest| rest.split_once('-'))
    else {
        return id.to_owned();
    };
    let (initial, rest) = family.split_at(family.ceil_char_boundary(1));
    let numbers: Vec<_> = version.split('-').filter(|part| part.len() <= 2).collect();
    format!("{}{rest} {}", initial.to_uppercase(), numbers.join("."))
}
