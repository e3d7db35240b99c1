//! What an approval would run or change, in full and with nothing hidden.

use clauded_proto::{
    ApprovalRequest, Question, QuestionOption, Remember, Session, ToolDetail, one_line,
};
use serde_json::Value;

use super::{reply, ruling, tinted_diff};
use crate::text::theme::{ATTENTION, FAINT, PLAIN, STRONG};
use crate::text::units::wire_name;
use crate::text::{Paragraph, revealed};

/// The columns that stand before a plan where it is asked about.
const PLAN_MARGIN: usize = 2;

/// What is asked for, and why.
pub(crate) fn heading(request: &ApprovalRequest) -> Paragraph {
    let asked = match (&request.plan, &request.host) {
        (Some(_), _) => return plan_heading(false),
        (_, Some(host)) => format!("Allow a connection to {host}?"),
        _ if request.elicitation.is_some() => format!("Go on with {}?", request.tool_name),
        _ => format!("Allow {}?", request.tool_name),
    };
    let asker = request.agent.as_ref().map(|agent| format!("Agent {}: ", agent.name));
    Paragraph::new(revealed(&(asker.unwrap_or_default() + &asked)), STRONG)
        .then(format!(" ({})", revealed(&request.reason)), PLAIN)
}

pub(crate) fn plan_heading(is_edited: bool) -> Paragraph {
    let plan = if is_edited { "your edited plan" } else { "this plan" };
    Paragraph::new(format!("Carry out {plan}?"), STRONG)
}

pub(crate) fn plan(text: &str) -> Vec<Paragraph> {
    reply::whole(text.trim_end().lines().map(revealed), PLAN_MARGIN)
}

/// The rules that make it ask, and what would hold the command back.
pub(crate) fn terms(request: &ApprovalRequest) -> Vec<Paragraph> {
    let confinement = ruling::confinement(&request.tool_name, request.confinement);
    let lines = request.rules.iter().map(ruling::rule).chain(confinement.map(str::to_owned));
    lines.map(|line| Paragraph::new(line, FAINT)).collect()
}

/// The command that wants a host. One that has gone to the background is not known.
pub(crate) fn command_behind(request: &ApprovalRequest, session: &Session) -> Option<String> {
    let mut running = session.turn.iter().flat_map(|turn| &turn.calls);
    running.find(|call| call.call_id == request.call_id).map(|call| call.summary.clone())
}

pub(crate) fn saved(Remember { rules, scope }: &Remember) -> String {
    revealed(&format!("Saved to the {} rules: {}", wire_name(scope), rules.join(", ")))
}

/// The plan, the command that wants a host, the diff if there is a whole one, and otherwise every
/// field of the input.
pub(crate) fn subject(request: &ApprovalRequest, command: Option<&str>) -> Vec<Paragraph> {
    if let Some(text) = &request.plan {
        return plan(text);
    }
    if request.host.is_some() && request.input.get("url").is_some() {
        let opening = Paragraph::new("This page's name leads to that private address:", PLAIN);
        return [vec![opening], input(&request.input)].concat();
    }
    if request.host.is_some() {
        let Some(command) = command else {
            return vec![Paragraph::new("A command in the sandbox wants it.", PLAIN)];
        };
        let opening = Paragraph::new("This command in the sandbox wants it:", PLAIN);
        return [vec![opening], field("$ ", &command.into())].concat();
    }
    if let Some(ToolDetail::Workflow(script)) = &request.preview {
        let args = request.input.get("args").map(|args| field("args: ", args));
        return [super::autonomy::script(script), args.unwrap_or_default()].concat();
    }
    let Some(ToolDetail::Diff { path, created, added, removed, hunks, truncated }) =
        &request.preview
    else {
        return input(&request.input);
    };
    let verb = if *created { "create" } else { "change" };
    let file = Paragraph::new(format!("{verb} {}", revealed(&path.to_string_lossy())), PLAIN);
    let mut paragraphs = vec![file.then(format!("  +{added} -{removed}"), FAINT).exact()];
    if *truncated {
        paragraphs.push(Paragraph::new("The diff is too long, so this is the call:", ATTENTION));
        paragraphs.extend(input(&request.input));
    } else {
        paragraphs.extend(tinted_diff(path, hunks.split_terminator('\n').map(revealed)));
    }
    paragraphs
}

pub(crate) fn question(question: &Question) -> Paragraph {
    let text = one_line(&question.question, usize::MAX);
    let hint = if question.multi_select { " (one or more)" } else { "" };
    Paragraph::new(text, STRONG).then(hint, FAINT)
}

pub(crate) fn option(option: &QuestionOption) -> Paragraph {
    let description = one_line(&option.description, usize::MAX);
    Paragraph::new(&option.label, PLAIN).then(format!("  {description}"), FAINT)
}

fn input(input: &Value) -> Vec<Paragraph> {
    let Some(fields) = input.as_object() else { return field("", input) };
    let label = |name: &str| match name {
        "command" => "$ ".to_owned(),
        _ => format!("{}: ", revealed(name)),
    };
    fields.iter().flat_map(|(name, value)| field(&label(name), value)).collect()
}

/// Further lines are indented, so that a value can't pass for another field.
fn field(label: &str, value: &Value) -> Vec<Paragraph> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let lines = text.split('\n').enumerate().map(|(index, line)| {
        let start = if index == 0 { label } else { "  " };
        Paragraph::new(start, FAINT).then(revealed(line), PLAIN).exact()
    });
    lines.collect()
}
