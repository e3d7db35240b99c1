//! The WebFetch tool: follows a link as far as the rules allow, and shows what is there.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use clauded_model::{BaseUrl, Proxy};
use clauded_policy::Access;
use clauded_proto::{Purpose, Verdict, one_line};
use clauded_tools::web::{self, Answer, Link, Page, Route};
use clauded_tools::{Arguments, Call, Control, Effect, Nature, ToolContext, ToolError, ToolOutput};
use futures_util::FutureExt;
use serde_json::json;

use super::OUTSIDE_DATA;
use crate::actor::{Command, Connection};
use crate::notes::enclosed;
use crate::own_tools::Prepared;
use crate::side_call::Question;
use crate::{Engine, blocking};

pub(crate) const RESULT_CHARS: usize = 30_000;
const EXCERPT_BYTES: usize = 20_000;
const REDIRECTS: usize = 10;
const DEFAULT_TIME: Duration = Duration::from_secs(60);
const LONGEST_TIME: Duration = Duration::from_secs(600);
const ANSWER_PROMPT: &str = include_str!("../../config/prompts/web-answer.md");
const ANSWER_TOKENS: u32 = 4000;
/// How much of a page the model that answers gets.
const READ_BYTES: usize = 200_000;

struct Fetch {
    engine: Arc<Engine>,
    context: ToolContext,
    link: Link,
    prompt: String,
    /// In characters of the page's text.
    offset: usize,
}

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let link = Link::parse(arguments.non_empty_string("url")?)
        .map_err(|problem| ToolError::InvalidInput(format!("`url` {problem}.")))?;
    let prompt = arguments.optional_string("prompt")?.unwrap_or_default().to_owned();
    let offset = arguments.number("offset", 0)?.unwrap_or(0) as usize;
    Ok(Box::new(Fetch { engine, context, link, prompt, offset }))
}

#[async_trait]
impl Call for Fetch {
    fn access(&self) -> Access {
        self.link.access()
    }

    fn summary(&self) -> String {
        self.link.to_string()
    }

    fn nature(&self) -> Nature {
        Nature { read_only: true, parallel_safe: true, destructive: false }
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let fetched = control.cancel.run_until_cancelled(self.follow()).await;
        let (link, page) = fetched.ok_or_else(ToolError::cancelled)??;
        let heading = enclosed(&format!("{link} ({}).", page.facts));
        let start = match page.text.char_indices().nth(self.offset) {
            Some((start, _)) if !page.is_error => start,
            None if !page.is_error && self.offset > 0 => {
                let length = page.text.chars().count();
                let message = format!("`offset` is past the page's {length} characters.");
                return Err(ToolError::InvalidInput(message));
            }
            _ => 0,
        };
        let text = Arc::new(enclosed(&page.text[start..]));
        let mut output = ToolOutput {
            text: format!("{heading} {OUTSIDE_DATA}\n\n{text}"),
            media: Vec::from_iter(page.media),
            is_error: page.is_error,
            fields: page.fields,
            ..ToolOutput::default()
        };
        if !page.is_error && !text.is_empty() && !self.prompt.is_empty() {
            let (answer, spent) = self.answer(&text, &control).await;
            output.effects = spent;
            // Without an answer, the page itself will do.
            if let Some(answer) = answer {
                let source = "A small model read the page, and answered your prompt.";
                output.text = format!("{heading} {source} {OUTSIDE_DATA}\n\n{}", enclosed(&answer));
                return Ok(output);
            }
        }
        output.excerpt = Some(self.passages(Arc::new(output.text.clone()), EXCERPT_BYTES).await);
        Ok(output)
    }
}

impl Fetch {
    /// Also returns where the redirects ended.
    async fn follow(&self) -> Result<(Link, Page), ToolError> {
        let asked = self.context.env.get("CLAUDED_WEB_TIMEOUT_MS").and_then(|ms| ms.parse().ok());
        let mut time_left = asked.map_or(DEFAULT_TIME, Duration::from_millis).min(LONGEST_TIME);
        let mut link = self.link.clone();
        for _ in 0..=REDIRECTS {
            // The time that a person takes to answer does not count.
            let route = self.route(&link).await?;
            let began = tokio::time::Instant::now();
            match web::get(&link, route, &self.context.env, time_left).await? {
                Answer::Redirect(location) => link = self.redirect(&link, &location).await?,
                Answer::Content(download) => {
                    let name = format!("fetched-{}.pdf", self.context.call_id);
                    let pdf_path = self.context.session_folder.join(name);
                    let read = move || Page::read(&link, download, &pdf_path).map(|p| (link, p));
                    return blocking(read).await;
                }
            }
            time_left = time_left.saturating_sub(began.elapsed());
        }
        Err(ToolError::Failed(format!("{} redirects more than {REDIRECTS} times.", self.link)))
    }

    async fn route(&self, link: &Link) -> Result<Route, ToolError> {
        let origin = BaseUrl::parse(&link.origin()).ok();
        let proxy = origin.and_then(|origin| Proxy::of(&origin, &self.context.env));
        let mut route = Route::find(link, proxy.as_ref().map(Proxy::parts)).await?;
        let Some(address) = route.narrow(link) else { return Ok(route) };
        let connection = Connection {
            call_id: self.context.call_id.clone(),
            host: address.to_string(),
            port: link.port(),
            page: Some(link.to_string()),
        };
        let permit =
            self.engine.ask(&self.context.session_id, |reply| Command::Connect(connection, reply));
        permit.await?.map(|()| route).map_err(|reason| {
            ToolError::Failed(format!(
                "{link} was not fetched, since {} leads to the private address {address}: {}. The \
                 user can allow it with the rule WebFetch(domain:{address}).",
                link.host(),
                reason.trim_end_matches('.')
            ))
        })
    }

    /// The new link is decided like a call of its own, but nobody is asked.
    async fn redirect(&self, from: &Link, location: &str) -> Result<Link, ToolError> {
        let to = from.join(location).map_err(|problem| {
            ToolError::Failed(format!("{from} redirects to a URL that {problem}."))
        })?;
        let calls = [&self.link, &to]
            .map(|link| (json!({ "url": link.to_string(), "prompt": self.prompt }), link.access()));
        let rulings = self.engine.with_actor(&self.context.session_id, move |actor| {
            let [first, next] =
                calls.each_ref().map(|(input, access)| actor.ruling("WebFetch", input, access));
            let [_, (input, access)] = &calls;
            Ok((first?, next?, actor.is_guarded("WebFetch", input, access)))
        });
        let (first, mut next, is_guarded) = rulings.await?;
        if is_guarded && next.verdict == Verdict::Allow && !self.link.covers(&to) {
            (next.verdict, next.reason) = (Verdict::Ask, "a hook has to see it first".into());
        }
        let is_as_allowed =
            next.rules.is_empty() || (next.verdict != Verdict::Deny && next.rules == first.rules);
        if next.verdict == Verdict::Allow || (self.link.covers(&to) && is_as_allowed) {
            return Ok(to);
        }
        let advice = match next.verdict {
            Verdict::Deny => "",
            _ => " To ask for it, call WebFetch with that URL.",
        };
        let reason = one_line(&next.reason, 300);
        Err(ToolError::Failed(format!(
            "{from} redirects to {to}, which was not fetched: {reason}.{advice}"
        )))
    }

    /// `None` unless the settings ask for such a side call.
    async fn answer(&self, text: &Arc<String>, control: &Control) -> (Option<String>, Vec<Effect>) {
        let wanted = self.engine.with_actor(&self.context.session_id, |actor| {
            Ok(actor.reload_permissions()?.settings.flag("webFetchAnswers") == Some(true))
        });
        if !matches!(control.cancel.run_until_cancelled(wanted).await, Some(Ok(true))) {
            return (None, Vec::new());
        }
        let page = self.passages(Arc::clone(text), READ_BYTES).await;
        let question = Question {
            purpose: Purpose::WebFetch,
            is_quick: true,
            max_tokens: ANSWER_TOKENS,
            system: ANSWER_PROMPT,
            text: json!({ "page": page, "request": self.prompt }).to_string(),
        };
        let session = &self.context.session_id;
        let (answer, spent) = self
            .engine
            .on_side_line(session, &control.cancel, |line| line.ask(question).boxed())
            .await;
        (answer.ok(), spent)
    }

    async fn passages(&self, text: Arc<String>, budget: usize) -> String {
        let prompt = self.prompt.clone();
        blocking(move || web::best_passages(&text, &prompt, budget)).await
    }
}
