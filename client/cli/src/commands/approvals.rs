//! `claudectl approvals`, `approve` and `deny`.

use clauded_connection::Connection;
use clauded_proto::{
    AnswerParams, Answers, ApiClient, Approval, ApprovalId, ApprovalListParams, Decision, Question,
    Remember, SessionParams,
};

use crate::args::ApproveFlags;
use crate::error::{Error, Result};
use crate::sessions::short_id;
use crate::text::theme::PLAIN;
use crate::text::{Paragraph, revealed, units};
use crate::transcript::approval;
use crate::{daemon, output};

pub(super) async fn list(json: bool) -> Result<()> {
    let connection = daemon::connect().await?;
    let approvals = waiting(&connection).await?;
    if json {
        return output::json(&approvals);
    }
    if approvals.is_empty() {
        output::note("nothing waits for an answer");
    }
    let mut described = Vec::new();
    for waiting in &approvals {
        described.push(describe(waiting, command_behind(&connection, waiting).await.as_deref()));
    }
    output::paragraphs(&described.join(&Paragraph::default()))
}

pub(super) async fn approve(flags: ApproveFlags) -> Result<()> {
    let (connection, approval_id, found) = reach(&flags.id).await?;
    let mut params = AnswerParams::new(approval_id, Decision::Allow);
    if let Some(Approval { request, .. }) = found {
        params.answers = answers(&request.questions, &flags.answers)?;
        let rules = if flags.rules.is_empty() { request.suggestions } else { flags.rules.clone() };
        params.remember = flags.scope().map(|scope| Remember { rules, scope });
    }
    if params.remember.as_ref().is_some_and(|remember| remember.rules.is_empty()) {
        return Err(Error::usage(
            "no rule is suggested for this call; leave out --always, or write one with --rule",
        ));
    }
    let read = |path: &_| std::fs::read_to_string(path).map_err(Error::file(path));
    params.plan = flags.plan_file.as_deref().map(read).transpose()?;
    params.permission_mode = flags.permission_mode;
    params.note = flags.note;
    let saved = params.remember.as_ref().map(approval::saved);
    connection.approval_answer(params).await?;
    saved.map_or(Ok(()), output::line)
}

pub(super) async fn deny(prefix: &str, note: Option<String>) -> Result<()> {
    let (connection, approval_id, _) = reach(prefix).await?;
    let params = AnswerParams { note, ..AnswerParams::new(approval_id, Decision::Deny) };
    connection.approval_answer(params).await?;
    Ok(())
}

/// Connects, and finds the approval's whole id and, if it still waits, the approval.
async fn reach(prefix: &str) -> Result<(Connection, ApprovalId, Option<Approval>)> {
    // An unset shell variable must not answer whichever approval there is.
    if prefix.is_empty() {
        return Err(Error::usage("the approval id is empty; `claudectl approvals` lists them"));
    }
    let connection = daemon::connect().await?;
    let mut approvals = waiting(&connection).await?;
    approvals.retain(|approval| approval.approval_id.as_str().starts_with(prefix));
    match (approvals.pop(), approvals.is_empty()) {
        // The daemon knows whether it was answered or never existed.
        (None, _) => Ok((connection, prefix.into(), None)),
        (Some(only), true) => Ok((connection, only.approval_id.clone(), Some(only))),
        (Some(_), false) => Err(Error::Ambiguous { kind: "approvals", prefix: prefix.to_owned() }),
    }
}

/// The command that wants a host. The approval can be shown without it.
async fn command_behind(connection: &Connection, waiting: &Approval) -> Option<String> {
    waiting.request.host.as_ref()?;
    let session = connection.session_get(SessionParams { session_id: waiting.session_id.clone() });
    approval::command_behind(&waiting.request, &session.await.ok()?)
}

async fn waiting(connection: &Connection) -> Result<Vec<Approval>> {
    daemon::all_pages(async |cursor| {
        let params = ApprovalListParams { cursor, ..Default::default() };
        let page = connection.approval_list(params).await?;
        Ok((page.approvals, page.next_cursor))
    })
    .await
}

fn describe(waiting: &Approval, command: Option<&str>) -> Vec<Paragraph> {
    let Approval { approval_id, session_id, requested_at_ms, request } = waiting;
    let age = units::duration(units::now_ms() - requested_at_ms);
    let (session, call) = (short_id(session_id), &request.call_id);
    let first = format!("{approval_id}  session {session}, call {call}, waiting {age}");
    let mut paragraphs = vec![Paragraph::new(first, PLAIN)];
    if request.questions.is_empty() {
        paragraphs.push(approval::heading(request).lead("  ", PLAIN));
        let subject = approval::subject(request, command).into_iter();
        // A plan's lists have leads of their own, which a bar would replace.
        paragraphs.extend(subject.map(|line| Paragraph::new("  │ ", PLAIN).followed_by(line)));
        paragraphs.extend(approval::terms(request).into_iter().map(|line| line.lead("  ", PLAIN)));
        paragraphs.extend(
            request
                .suggestions
                .iter()
                .map(|rule| Paragraph::new(format!("  --always saves {}", revealed(rule)), PLAIN)),
        );
    }
    for question in &request.questions {
        paragraphs.push(approval::question(question).lead("  ", PLAIN));
        paragraphs.extend(question.options.iter().zip(1..).map(|(option, number)| {
            approval::option(option).lead(&format!("    {number} "), PLAIN)
        }));
    }
    paragraphs
}

fn answers(questions: &[Question], words: &[String]) -> Result<Option<Answers>> {
    if questions.len() != words.len() {
        return Err(Error::usage(format!(
            "this approval takes {} after its id, and got {}; `claudectl approvals` shows it",
            units::count(questions.len(), "answer"),
            words.len()
        )));
    }
    let pairs = questions.iter().zip(words).map(|(question, words)| {
        (question.question.clone(), chosen_labels(question, words).unwrap_or_else(|| words.clone()))
    });
    Ok((!questions.is_empty()).then(|| pairs.collect()))
}

/// The labels, if `words` is nothing but the numbers of options.
fn chosen_labels(question: &Question, words: &str) -> Option<String> {
    let labels = words.split(',').map(|number| {
        // Among the options 2, 4 and 8, a 2 is the first.
        if let Some(own) = question.options.iter().find(|option| option.label == number.trim()) {
            return Some(own.label.as_str());
        }
        let index = number.trim().parse::<usize>().ok()?.checked_sub(1)?;
        Some(question.options.get(index)?.label.as_str())
    });
    let labels = labels.collect::<Option<Vec<_>>>()?;
    (question.multi_select || labels.len() == 1).then(|| labels.join(", "))
}
