//! `claudectl approvals`, `approve` and `deny`.

use clauded_connection::Connection;
use clauded_proto::{
    AnswerParams, Answers, ApiClient, Approval, ApprovalListParams, Decision, Question,
};

use crate::error::{Error, Result};
use crate::sessions::short_id;
use crate::text::theme::PLAIN;
use crate::text::{Paragraph, units};
use crate::transcript::approval;
use crate::{daemon, output};

pub(super) async fn list(json: bool) -> Result<()> {
    let approvals = waiting(&daemon::connect().await?).await?;
    if json {
        return output::json(&approvals);
    }
    if approvals.is_empty() {
        output::note("nothing waits for an answer");
    }
    let described: Vec<_> = approvals.iter().map(describe).collect();
    output::paragraphs(&described.join(&Paragraph::default()))
}

pub(super) async fn answer(
    prefix: &str,
    decision: Decision,
    note: Option<String>,
    words: &[String],
) -> Result<()> {
    // An unset shell variable must not answer whichever approval there is.
    if prefix.is_empty() {
        return Err(Error::usage("the approval id is empty; `claudectl approvals` lists them"));
    }
    let connection = daemon::connect().await?;
    let mut approvals = waiting(&connection).await?;
    approvals.retain(|approval| approval.approval_id.as_str().starts_with(prefix));
    let (approval_id, answers) = match approvals.as_slice() {
        // The daemon knows whether it was answered or never existed.
        [] => (prefix.into(), None),
        [only] if decision == Decision::Deny => (only.approval_id.clone(), None),
        [only] => (only.approval_id.clone(), answers(&only.request.questions, words)?),
        _ => return Err(Error::Ambiguous { kind: "approvals", prefix: prefix.to_owned() }),
    };
    connection
        .approval_answer(AnswerParams { note, answers, ..AnswerParams::new(approval_id, decision) })
        .await?;
    Ok(())
}

async fn waiting(connection: &Connection) -> Result<Vec<Approval>> {
    let mut params = ApprovalListParams::default();
    let mut approvals = Vec::new();
    loop {
        let page = connection.approval_list(params.clone()).await?;
        approvals.extend(page.approvals);
        params.cursor = page.next_cursor;
        if params.cursor.is_none() {
            return Ok(approvals);
        }
    }
}

fn describe(waiting: &Approval) -> Vec<Paragraph> {
    let Approval { approval_id, session_id, requested_at_ms, request } = waiting;
    let age = units::duration(units::now_ms() - requested_at_ms);
    let first = format!("{approval_id}  session {}, waiting {age}", short_id(session_id));
    let mut paragraphs = vec![Paragraph::new(first, PLAIN)];
    if request.questions.is_empty() {
        paragraphs.push(approval::heading(request).lead("  ", PLAIN));
        paragraphs
            .extend(approval::subject(request).into_iter().map(|line| line.bar("  │ ", PLAIN)));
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
        let index = number.trim().parse::<usize>().ok()?.checked_sub(1)?;
        Some(question.options.get(index)?.label.as_str())
    });
    let labels = labels.collect::<Option<Vec<_>>>()?;
    (question.multi_select || labels.len() == 1).then(|| labels.join(", "))
}
