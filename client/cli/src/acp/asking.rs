//! What waits for the user: approvals, trust, and a turn that is paused.
//!
//! Only a choice answers. A request that is cancelled or fails, as when the editor closes, leaves
//! the matter to another client.

use agent_client_protocol::v1::schema::PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
use agent_client_protocol::v1::schema::ToolCallContent;
use clauded_connection::Connection;
use clauded_proto::{
    AnswerParams, ApiClient, Approval, ApprovalRequest, ContinueParams, Decision, ErrorCode,
    InterruptParams, Layer, Pause, PauseCause, PermissionMode, Remember, Session, ToolDetail,
    TrustParams, TrustResponse,
};

use super::calls::{self, Caller};
use super::editor::{Choice, Outcome, Thread, choice, failed, refusal};
use super::{forms, notes};
use crate::host::claudectl;
use crate::print::until_heard;
use crate::sessions::short_id;
use crate::text::{Paragraph, revealed};
use crate::transcript::approval;
use crate::{daemon, trust};

/// For answers that the daemon refuses, such as a form's that does not fit.
const ATTEMPTS: usize = 3;

/// Dropping the future withdraws the question.
pub(super) fn approve(
    thread: Thread,
    connection: Connection,
    session: &Session,
    approval: Approval,
) -> impl Future<Output = ()> + use<> {
    let command = approval::command_behind(&approval.request, session);
    let agent = approval.request.agent.clone().filter(|agent| agent.session_id != thread.id);
    let caller =
        Caller { agent: agent.map(|it| (it.session_id, it.name)), cwd: session.cwd.clone() };
    async move {
        let Approval { approval_id, request, .. } = &approval;
        let card = match calls::is_about_its_call(request) {
            true => thread.card_at(caller.asking(request)),
            false => thread.new_card(&approval::heading(request).plain()),
        };
        let plain = |decision| AnswerParams::new(approval_id.clone(), decision);
        let elsewhere =
            format!("It still waits: `{} approve {approval_id}`, or `deny`.", claudectl());
        for _ in 0..ATTEMPTS {
            let answer = match request.questions.is_empty() && request.elicitation.is_none() {
                true => {
                    card.choose(subject(request, command.as_deref()), choices(request, plain)).await
                }
                false => forms::fill_in(&card, thread.abilities(), &approval).await,
            };
            let answer = match answer {
                Ok(Some(answer)) => answer,
                Ok(None) => return,
                Err(error) => {
                    return thread
                        .warn(&format!("The editor gave no answer: {error}. {elsewhere}"));
                }
            };
            match until_heard(|| connection.approval_answer(answer.clone())).await {
                Err(error) if error.code() != Some(ErrorCode::AlreadyAnswered) => {
                    thread.warn(&error.to_string());
                }
                _ => return,
            }
        }
        thread.warn(&elsewhere);
    }
}

/// Returns false if the editor took the question away.
pub(super) async fn trust(thread: Thread, connection: Connection, project: TrustResponse) -> bool {
    let card = thread.new_card(&format!("Trust {}?", revealed(&project.project.to_string_lossy())));
    let content =
        vec!["Its files would then run, allow or set:".into(), shown(&trust::powers(&project))];
    let choices = vec![
        choice("distrust", "Go on without trusting it", RejectOnce, false),
        choice("trust", "Trust it", AllowAlways, true),
    ];
    let chosen = card.choose(content, choices).await;
    if chosen == Ok(Some(true))
        && let Err(error) = connection.trust_grant(TrustParams { cwd: project.project }).await
    {
        thread.warn(&error.to_string());
    }
    chosen != Ok(None)
}

/// A key that a restart has lost is sent again unasked. The error says why the turn stays paused.
pub(super) async fn get_past(thread: Thread, connection: Connection, pause: Pause) -> Outcome<()> {
    let session_id = thread.id.clone();
    if pause.cause != PauseCause::KeyNeeded && !wants_to_go_on(&thread, &pause).await? {
        let params = InterruptParams { session_id, prompt_id: None, only_if_queued: false };
        return connection.session_interrupt(params).await.map(drop).map_err(refusal);
    }
    let params = ContinueParams { session_id, env: Some(daemon::environment()) };
    match until_heard(|| connection.session_continue(params.clone())).await {
        // Another client was quicker.
        Err(error) if error.code() != Some(ErrorCode::Conflict) => Err(refusal(error)),
        _ => Ok(()),
    }
}

async fn wants_to_go_on(thread: &Thread, pause: &Pause) -> Outcome<bool> {
    let card = thread.new_card("The turn is paused");
    let choices = vec![
        choice("continue", "Go on", AllowOnce, true),
        choice("stop", "End the turn", RejectOnce, false),
    ];
    let chosen = card.choose(vec![notes::verbatim(&pause.message)], choices).await;
    chosen.ok().flatten().ok_or_else(|| {
        let id = short_id(&thread.id);
        failed(format!(
            "the turn is paused: {}\nTo go on: {} continue {id}",
            pause.message,
            claudectl()
        ))
    })
}

/// All that would run or change, and why it asks.
fn subject(request: &ApprovalRequest, command: Option<&str>) -> Vec<ToolCallContent> {
    if let Some(plan) = &request.plan {
        return vec![plan.lines().map(revealed).collect::<Vec<_>>().join("\n").into()];
    }
    let whole = request.preview.as_ref();
    let whole = whole.filter(|it| matches!(it, ToolDetail::Diff { truncated: false, .. }));
    let diffs = whole.and_then(calls::diffs);
    let mut content = diffs.unwrap_or_else(|| vec![shown(&approval::subject(request, command))]);
    content.push(shown(&[vec![approval::heading(request)], approval::terms(request)].concat()));
    content
}

fn choices(
    request: &ApprovalRequest,
    plain: impl Fn(Decision) -> AnswerParams,
) -> Vec<Choice<AnswerParams>> {
    let allow = || plain(Decision::Allow);
    if request.plan.is_some() {
        let editing =
            AnswerParams { permission_mode: Some(PermissionMode::AcceptEdits), ..allow() };
        return vec![
            choice("allow", "Approve", AllowOnce, allow()),
            choice("accept_edits", "Approve, and accept edits", AllowAlways, editing),
            choice("deny", "Reject, and keep planning", RejectOnce, plain(Decision::Deny)),
        ];
    }
    let mut choices = vec![choice("allow", "Allow once", AllowOnce, allow())];
    if !request.suggestions.is_empty() {
        let rules = revealed(&request.suggestions.join(", "));
        for (id, scope, place) in
            [("session", Layer::Session, "session"), ("project", Layer::Local, "project")]
        {
            let remember = Some(Remember { rules: request.suggestions.clone(), scope });
            let label = format!("Always allow {rules} in this {place}");
            choices.push(choice(id, label, AllowAlways, AnswerParams { remember, ..allow() }));
        }
    }
    choices.push(choice("deny", "Deny", RejectOnce, plain(Decision::Deny)));
    choices
}

fn shown(paragraphs: &[Paragraph]) -> ToolCallContent {
    notes::verbatim(&paragraphs.iter().map(Paragraph::plain).collect::<Vec<_>>().join("\n"))
}
