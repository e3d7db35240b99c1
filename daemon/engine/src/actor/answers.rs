//! A person's answer to an approval.

use std::path::Path;

use clauded_policy::RuleKind;
use clauded_proto::{
    AnswerParams, Approval, ApprovalOutcome, ApprovalRequest, Decision, ErrorCode, Layer,
    PermissionMode, Refusal, Remember, Resolution, Ruling, Verdict, limits, one_line,
};
use clauded_settings::{save_allow_rules, worktree_place};

use super::Actor;
use crate::log::record::Record;
use crate::setup::checked_rules;
use crate::{EngineError, blocking, notes};

impl Actor {
    pub(super) async fn answer_approval(
        &mut self,
        mut params: AnswerParams,
    ) -> Result<(), EngineError> {
        let is_meant = |approval: &&Approval| approval.approval_id == params.approval_id;
        let Some(request) =
            self.log.state().session.own_approvals().find(is_meant).map(|a| a.request.clone())
        else {
            let id = params.approval_id;
            let message =
                format!("the approval {id} no longer waits: it was answered, or its call ended");
            return Err(EngineError::new(ErrorCode::AlreadyAnswered, message));
        };
        params.note = params.note.filter(|note| !note.trim().is_empty());
        check_answer(&request, &params)?;
        let for_server = request.elicitation.as_ref().map(|asked| match params.decision {
            Decision::Allow => {
                crate::mcp::form::accepted(asked, &params.answers.clone().unwrap_or_default())
            }
            Decision::Deny => Ok(serde_json::json!({ "action": "decline" })),
        });
        let for_server = for_server.transpose().map_err(EngineError::invalid)?;
        if params.permission_mode.is_some() {
            self.reload_permissions()?.check_mode(params.permission_mode)?;
        }
        if let Some(remember) = params.remember {
            self.remember(remember, &request.suggestions).await?;
        }

        let AnswerParams {
            approval_id,
            decision,
            note,
            answers,
            plan,
            input,
            permission_mode,
            client_id,
            device,
            ..
        } = params;
        let is_allowed = decision == Decision::Allow;
        let denial = notes::denied_by_user(&request, note.as_deref());
        self.log.append(Record::Answered(ApprovalOutcome {
            approval_id: approval_id.clone(),
            decision: if is_allowed { Resolution::Allow } else { Resolution::Deny },
            device,
            note,
            answers: answers.unwrap_or_default(),
            input: input.map(|input| *input).filter(|input| *input != request.input),
            plan,
            permission_mode,
            client_id: client_id.filter(|_| permission_mode.is_some()),
        }));
        if for_server.is_some_and(|result| self.answer_server(&approval_id, result)) {
            return Ok(());
        }
        let (verdict, reason) = if is_allowed {
            (Verdict::Allow, "the user allowed it")
        } else {
            (Verdict::Deny, "the user denied it")
        };
        let ruling = Ruling { rules: request.rules, ..Ruling::new(verdict, reason) };
        if let Some(host) = request.host {
            self.log.append(Record::ConnectionDecided { call_id: request.call_id, host, ruling });
            self.answer_connection(&approval_id, if is_allowed { Ok(()) } else { Err(denial) });
        } else if !is_allowed {
            self.log.deny_call(
                &request.call_id,
                Refusal { summary: request.summary, ruling },
                &denial,
            );
        }
        Ok(())
    }

    /// A failure leaves the approval waiting, so that it can be answered another way.
    pub(super) async fn remember(
        &mut self,
        Remember { rules, scope }: Remember,
        suggested: &[String],
    ) -> Result<(), EngineError> {
        let rules = checked_rules(RuleKind::Allow, Some(rules))?;
        let permissions = self.reload_permissions()?;
        let (settings, state) = (&permissions.settings, self.log.state());
        if settings.flag("allowManagedPermissionRulesOnly") == Some(true) {
            let message = "managed policy allows only its own rules; allow the call once instead";
            return Err(EngineError::new(ErrorCode::Forbidden, message));
        }
        let is_untrusted = matches!(scope, Layer::Project | Layer::Local) && !settings.is_trusted;
        let is_read = scope != Layer::Session && state.setup.sources.uses(scope);
        if scope != Layer::Session {
            let file = state.setup.sources.file_of(scope, &state.session.cwd);
            let file = file.ok_or_else(|| {
                EngineError::invalid("scope must be session, local, project or user")
            })?;
            // In the home directory, the project's file is the user's.
            let users = state.setup.sources.file_of(Layer::User, &state.session.cwd);
            let project = file.ancestors().nth(2).filter(|_| Some(&file) != users.as_ref());
            let lasting = |rule: &String| match suggested.contains(rule) {
                true => anchored(rule, &state.session.cwd, project),
                false => rule.clone(),
            };
            let rules: Vec<_> = rules.iter().map(lasting).collect();
            let within = is_untrusted.then(|| settings.trust_root().clone());
            blocking(move || save_allow_rules(&file, &rules, within.as_deref())).await?;
        }
        // A file that this session does not heed must not make it ask again.
        if !is_read || is_untrusted {
            self.allow_for_session(rules);
        }
        Ok(())
    }
}

/// In a file, `./` would mean the directory of each session that reads it, and not the one that the
/// user saw. `project` is the file's, if it has one.
fn anchored(rule: &str, cwd: &Path, project: Option<&Path>) -> String {
    let parts = rule.split_once("(./").filter(|(tool, _)| matches!(*tool, "Read" | "Edit"));
    let Some((tool, rest)) = parts else { return rule.to_owned() };
    // A worktree saves to its checkout's file, whose paths then start in the worktree.
    let in_checkout = worktree_place(cwd)
        .and_then(|(checkout, root)| Some(checkout.join(cwd.strip_prefix(root).ok()?)));
    let below = project.and_then(|it| in_checkout.as_deref().unwrap_or(cwd).strip_prefix(it).ok());
    let folders = below.unwrap_or(cwd).iter().filter(|name| *name != "/");
    let folders = folders.map(|name| globset::escape(&name.to_string_lossy()) + "/");
    let start = if below.is_some() { "/" } else { "//" };
    format!("{tool}({start}{}{rest}", folders.collect::<String>())
}

fn check_answer(request: &ApprovalRequest, params: &AnswerParams) -> Result<(), EngineError> {
    let answers = params.answers.iter().flatten();
    let said =
        params.note.iter().chain(&params.plan).chain(answers.clone().map(|(_, answer)| answer));
    if said.map(String::len).sum::<usize>() > limits::PROMPT_TEXT_BYTES {
        return Err(EngineError::new(
            ErrorCode::LimitExceeded,
            "the answer is longer than a prompt may be",
        ));
    }
    let is_allowed = params.decision == Decision::Allow;
    let questions = || request.questions.iter().map(|question| &question.question);
    let stray = answers
        .clone()
        .map(|(key, _)| key)
        .find(|key| !questions().any(|question| question == *key));
    let open = questions()
        .find(|question| is_allowed && !answers.clone().any(|(key, _)| key == *question));
    let is_about_plan = params.plan.is_some() || params.permission_mode.is_some();
    let is_a_call = request.plan.is_none()
        && request.host.is_none()
        && request.elicitation.is_none()
        && request.questions.is_empty();
    let problem =
        if params.input.as_ref().is_some_and(|it| !(is_allowed && is_a_call && it.is_object())) {
            "input is an object, and goes only with allowing a call".into()
        } else if let Some(stray) = stray {
            format!("answers: {:?} was not asked", one_line(stray, 200))
        } else if let Some(open) = open {
            format!("answers: {open:?} needs an answer; deny to give none")
        } else if is_about_plan && !(is_allowed && request.plan.is_some()) {
            "plan and permissionMode go only with allowing a plan".into()
        } else if params.plan.as_ref().is_some_and(|plan| plan.trim().is_empty()) {
            "the edited plan is empty; deny to reject it".into()
        } else if params.permission_mode == Some(PermissionMode::Plan) {
            "deny the plan to stay in plan mode".into()
        } else if params
            .remember
            .as_ref()
            .is_some_and(|remember| !is_allowed || remember.rules.is_empty())
        {
            "remember needs a rule, and goes only with allow".into()
        } else {
            return Ok(());
        };
    Err(EngineError::invalid(problem))
}
