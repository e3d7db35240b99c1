//! What an approval would run or change, in full and with nothing hidden.

use clauded_proto::{ApprovalRequest, Question, QuestionOption, ToolDetail};
use serde_json::Value;

use super::calls::diff_line;
use crate::text::theme::{ATTENTION, FAINT, PLAIN, STRONG};
use crate::text::{Paragraph, revealed};

/// Which tool asks, and why.
pub(crate) fn heading(request: &ApprovalRequest) -> Paragraph {
    Paragraph::new(format!("Allow {}?", revealed(&request.tool_name)), STRONG)
        .then(format!(" ({})", revealed(&request.reason)), PLAIN)
}

/// The diff if there is a whole one, and otherwise every field of the input.
pub(crate) fn subject(request: &ApprovalRequest) -> Vec<Paragraph> {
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
        paragraphs.extend(hunks.split_terminator('\n').map(|line| diff_line(&revealed(line))));
    }
    paragraphs
}

pub(crate) fn question(question: &Question) -> Paragraph {
    let text = question.question.split_whitespace().collect::<Vec<_>>().join(" ");
    let hint = if question.multi_select { " (one or more)" } else { "" };
    Paragraph::new(text, STRONG).then(hint, FAINT)
}

pub(crate) fn option(option: &QuestionOption) -> Paragraph {
    Paragraph::new(&option.label, PLAIN).then(format!("  {}", option.description), FAINT)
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
