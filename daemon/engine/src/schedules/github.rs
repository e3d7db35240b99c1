//! GitHub's names and payloads.

use clauded_proto::{ScheduleId, one_line};
use serde_json::Value;

use crate::EngineError;

const NAME_BYTES: usize = 140;
const COMMENT_BYTES: usize = 16 << 10;
const LINE_CHARS: usize = 1000;
const PULL_REQUESTS: usize = 100;

/// Of one or more pull requests.
pub(super) struct News {
    pub(super) pull_requests: Vec<u64>,
    pub(super) text: String,
    /// That of a comment or a review, as it was written.
    pub(super) last_line: String,
    pub(super) is_last: bool,
}

/// What a subscriber ends its comments with, so that they are not brought back to it. The login
/// can't tell, since it is usually the user's own. GitHub does not show the mark.
pub(super) fn own_mark(subscription: &ScheduleId) -> String {
    format!("<!-- clauded {subscription} -->")
}

/// `owner/repo`, in lower case. The repository's address will do too.
pub(super) fn repository(text: &str) -> Result<String, EngineError> {
    let name = without_host(text).trim_end_matches('/').trim_end_matches(".git");
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let is_fit = name.split_once('/').is_some_and(|(owner, repo)| is_word(owner) && is_word(repo));
    (is_fit && name.len() <= NAME_BYTES).then(|| name.to_ascii_lowercase()).ok_or_else(|| {
        EngineError::invalid(format!("`{}` is no repository; write OWNER/REPO", one_line(text, 80)))
    })
}

/// From `OWNER/REPO#NUMBER`, or the pull request's address.
pub(super) fn pull_request(text: &str) -> Result<(String, u64), EngineError> {
    let parts = text.split_once("/pull/").or_else(|| text.split_once('#'));
    let read = |(name, rest): (&str, &str)| {
        Some((repository(name).ok()?, rest.split(['/', '#']).next()?.parse().ok()?))
    };
    parts.and_then(read).ok_or_else(|| {
        let text = one_line(text, 80);
        EngineError::invalid(format!("`{text}` is no pull request; write OWNER/REPO#NUMBER"))
    })
}

pub(super) fn check_event(event: &str) -> Result<(), EngineError> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
    };
    if event.len() <= NAME_BYTES && event.splitn(2, '.').all(is_word) {
        return Ok(());
    }
    let event = one_line(event, 80);
    Err(EngineError::invalid(format!(
        "`{event}` is no event; write one like push or issues.opened"
    )))
}

pub(super) fn is_wanted(wanted: &[String], event: Option<&str>, body: &Value) -> bool {
    let is_meant = |name: &String| match name.split_once('.') {
        Some((name, action)) => Some(name) == event && body["action"] == action,
        None => Some(name.as_str()) == event,
    };
    wanted.is_empty() || wanted.iter().any(is_meant)
}

/// GitHub sends JSON, by default inside a form. Anything else stays the text that it is.
pub(super) fn read_body(body: &[u8], is_githubs: bool) -> Value {
    let text = String::from_utf8_lossy(body);
    let in_form = || {
        let url = reqwest::Url::parse(&format!("form:?{}", text.strip_prefix("payload=")?)).ok()?;
        serde_json::from_str(&url.query_pairs().next()?.0).ok()
    };
    let json = is_githubs.then(|| serde_json::from_str(&text).ok().or_else(in_form)).flatten();
    json.unwrap_or_else(|| text.trim().into())
}

/// For the model, without the API's many addresses, which are most of a payload.
pub(super) fn payload(event: Option<&str>, mut body: Value) -> String {
    thin_out(&mut body);
    let text = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
    event.map(|event| format!("GitHub event: {event}\n")).unwrap_or_default() + &text
}

/// `None` for what a subscriber has no use for, and for what is about another repository.
pub(super) fn news(repository: &str, event: &str, body: &Value) -> Option<News> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    if !text(&body["repository"]["full_name"]).eq_ignore_ascii_case(repository) {
        return None;
    }
    let said = |what: String, item: &Value| {
        let (login, words) = (text(&item["user"]["login"]), text(&item["body"]));
        let (role, words) = (text(&item["author_association"]), quoted(&words));
        format!("{login} ({role}) {what}: {}\n{words}", text(&item["html_url"]))
    };
    let (pull, comment, check) = (&body["pull_request"], &body["comment"], &body[event]);
    let conclusion = text(&check["conclusion"]);
    let (text, about) = match (event, body["action"].as_str()?) {
        ("issue_comment", "created") if body["issue"]["pull_request"].is_object() => {
            (said("commented".into(), comment), &body["issue"])
        }
        ("pull_request_review_comment", "created") => {
            let line = comment["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
            let path = one_line(&text(&comment["path"]), LINE_CHARS);
            (said(format!("commented on {path}{line}"), comment), pull)
        }
        ("pull_request_review", "submitted") => {
            let review = &body["review"];
            // GitHub wraps each comment on a line in such a review, and sends the comment too.
            if review["state"] == "commented" && text(&review["body"]).trim().is_empty() {
                return None;
            }
            (said(format!("reviewed it as {}", text(&review["state"])), review), pull)
        }
        ("pull_request", "closed") => {
            let how = if pull["merged"] == true { "merged" } else { "closed without a merge" };
            (format!("The pull request was {how}."), pull)
        }
        // The suite's own event says when all have passed.
        ("check_run", "completed")
            if !["success", "neutral", "skipped"].contains(&&*conclusion) =>
        {
            let [name, url] =
                ["name", "html_url"].map(|key| one_line(&text(&check[key]), LINE_CHARS));
            let summary = text(&check["output"]["summary"]);
            (format!("The check {name} ended in {conclusion}: {url}\n{}", quoted(&summary)), check)
        }
        ("check_suite", "completed") => {
            let (app, commit) = (text(&check["app"]["name"]), text(&check["head_sha"]));
            (format!("The checks of {app} on {commit:.12} ended in {conclusion}."), check)
        }
        _ => return None,
    };
    let listed = about["pull_requests"].as_array().into_iter().flatten().take(PULL_REQUESTS);
    let pull_requests = listed.chain([about]).filter_map(|it| it["number"].as_u64()).collect();
    let written = comment["body"].as_str().or(body["review"]["body"].as_str()).unwrap_or_default();
    Some(News {
        pull_requests,
        text: text.trim_end().to_owned(),
        last_line: written.trim_end().lines().last().unwrap_or_default().to_owned(),
        is_last: event == "pull_request",
    })
}

/// Marks each line, so that a stranger's comment can't pass for another by the owner.
fn quoted(text: &str) -> String {
    let text = text[..text.floor_char_boundary(COMMENT_BYTES)].replace("\r\n", "\n");
    let lines = text.split_terminator(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']);
    lines.map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
}

fn without_host(text: &str) -> &str {
    let after_host = text.strip_prefix("https://").and_then(|rest| rest.split_once('/'));
    after_host.map_or(text, |(_, path)| path)
}

fn thin_out(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.retain(|key, value| {
                let is_of_api =
                    |url: &str| url.contains("//api.github.com/") || url.contains("/api/v3/");
                let is_address = ["avatar_url", "gravatar_id"].contains(&key.as_str())
                    || (key.ends_with("url") && value.as_str().is_some_and(is_of_api));
                !(is_address || value.is_null() || ["_links", "node_id"].contains(&key.as_str()))
            });
            object.values_mut().for_each(thin_out);
        }
        Value::Array(items) => items.iter_mut().for_each(thin_out),
        _ => {}
    }
}
