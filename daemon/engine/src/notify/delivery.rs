//! The ways in which a notice goes out. In none of them is its text ever read as code.

use std::time::Duration;

use clauded_model::BaseUrl;
use clauded_proto::{Env, one_line};
use clauded_settings::{NotifyConfig, Occasion, SortedEnv, WebhookFormat};
use clauded_tools::process::Filter;
use futures_util::future::OptionFuture;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use serde_json::json;

use super::wording::Notice;
use crate::Engine;
use crate::hooks::describe_request_error;

/// For a webhook that is away. A command may have acted before it failed, so it runs once.
pub(super) const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const OUTPUT_BYTES: usize = 64 << 10;
const APPLE_SCRIPT: &str =
    "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run";

type Sent = Result<(), String>;

impl Engine {
    /// Returns how it went in each way that is configured.
    pub(super) async fn deliver(
        &self,
        config: &NotifyConfig,
        notice: &Notice,
        attempts: u32,
    ) -> Vec<(&'static str, Sent)> {
        let (has_command, has_url) = (!config.command.is_empty(), !config.url.is_empty());
        let (desktop, command, webhook) = tokio::join!(
            OptionFuture::from(config.desktop.then(|| self.show(notice))),
            OptionFuture::from(has_command.then(|| self.run_notifier(&config.command, notice))),
            OptionFuture::from(has_url.then(|| self.post_notice(config, notice, attempts))),
        );
        let ways = [("desktop", desktop), ("command", command), ("webhook", webhook)];
        ways.into_iter().filter_map(|(way, sent)| Some((way, sent?))).collect()
    }

    async fn show(&self, notice: &Notice) -> Sent {
        // notify-send reads escapes in the body, and the desktop reads markup there.
        let escapes = [("\\", "\\\\"), ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")];
        let escaped =
            escapes.iter().fold(notice.body.clone(), |body, (raw, safe)| body.replace(raw, safe));
        let args = match cfg!(target_os = "macos") {
            true => vec!["osascript", "-e", APPLE_SCRIPT, "--", &notice.title, &notice.body],
            false => vec!["notify-send", "--app-name=clauded", "--", &notice.title, &escaped],
        };
        self.run_for_notice(&args, Env::new(), "").await
    }

    async fn run_notifier(&self, command: &str, notice: &Notice) -> Sent {
        let whole = json!(notice);
        let variables = [
            ("CLAUDED_KIND", whole["kind"].as_str().unwrap_or_default()),
            ("CLAUDED_TITLE", &notice.title),
            ("CLAUDED_BODY", &notice.body),
            ("CLAUDED_SESSION", notice.session_ids.first().map_or("", |id| id.as_str())),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        self.run_for_notice(&["/bin/sh", "-c", command], variables.into(), &format!("{whole}\n"))
            .await
    }

    async fn run_for_notice(&self, args: &[&str], mut env: Env, input: &str) -> Sent {
        let own = SortedEnv::new(self.keys.daemon_env().clone());
        env.extend(own.map_err(|error| error.to_string())?.plain);
        let cwd = env.get("HOME").map_or("/", String::as_str).as_ref();
        let (session, input) = (&"notify".into(), input.as_bytes());
        let filter = Filter { session, args, cwd, env: &env, input, stdout_bytes: OUTPUT_BYTES };
        let ran = self.processes.filter(filter, tokio::time::sleep(TIMEOUT)).await;
        let ran = ran.map_err(|error| error.to_string())?;
        let said = one_line(&String::from_utf8_lossy(&ran.stderr), 200);
        match ran.status {
            Some(status) if status.success() => Ok(()),
            Some(status) if said.is_empty() => Err(format!("it ended with {status}")),
            Some(status) => Err(format!("it ended with {status}: {said}")),
            None => Err(format!("it was stopped, as it took over {TIMEOUT:?} or printed too much")),
        }
    }

    /// No error repeats the address or a header, since either may be the secret.
    async fn post_notice(&self, config: &NotifyConfig, notice: &Notice, attempts: u32) -> Sent {
        let mut url =
            Url::parse(&config.url).map_err(|error| format!("`url` is not valid: {error}"))?;
        let origin =
            BaseUrl::parse(&url.origin().ascii_serialization()).map_err(|it| it.to_string())?;
        let client = self.provider.client_for(&origin, self.keys.daemon_env());
        let (content_type, body) = match config.format {
            WebhookFormat::Json => ("application/json", json!(notice).to_string()),
            WebhookFormat::Ntfy => {
                let priority = if notice.kind == Occasion::Finished { "default" } else { "high" };
                url.query_pairs_mut()
                    .extend_pairs([("title", &*notice.title), ("priority", priority)]);
                ("text/plain; charset=utf-8", notice.body.clone())
            }
        };
        let request = client.map_err(|error| error.to_string())?.post(url).timeout(TIMEOUT);
        let mut request = request.header(CONTENT_TYPE, content_type).body(body);
        for (name, value) in &config.headers {
            let header = name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
            let (name, value) = header
                .ok_or_else(|| format!("the header {name:?} has a character that HTTP forbids"))?;
            request = request.header(name, value);
        }
        let mut attempt = 1;
        loop {
            let copy = request.try_clone().ok_or("the request can't be made")?;
            let (may_pass, cause) = match copy.send().await.map(|response| response.status()) {
                Ok(status) if status.is_success() => return Ok(()),
                Ok(status) => {
                    (status.is_server_error(), format!("it answered with the status {status}"))
                }
                Err(error) => (error.is_connect(), describe_request_error(error)),
            };
            if !may_pass || attempt == attempts {
                return Err(cause);
            }
            tokio::time::sleep(RETRY_DELAY * attempt).await;
            attempt += 1;
        }
    }
}
