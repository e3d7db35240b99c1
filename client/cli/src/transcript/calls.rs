//! Tool calls: a line for a success, and what is needed to understand a failure.

use std::path::Path;

use clauded_proto::{
    FileDiff, Judgement, ToolDetail, ToolOutcome, ToolResult, one_line, plain_text,
};
use serde_json::Value;

use super::{Detail, ruling};
use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, GOOD, PLAIN, STRONG};
use crate::text::units::{cost, count, duration, path_from};
use crate::text::{Paragraph, without_colours};

const FAILURE_LINES: usize = 8;
const USERS_LINES: usize = 100;
const DIFF_LINES: usize = 40;
const TITLE_CHARS: usize = 160;
const OUTPUT_LINE_CHARS: usize = 400;
const DIFF_GOES_ON: &str = "… the diff goes on";
const INDENT: &str = "       ";
const OUTPUT_BAR: &str = "       │ ";

pub(crate) fn title(name: &str, summary: &str) -> String {
    one_line(&format!("{name} {summary}"), TITLE_CHARS)
}

/// With the tool's name set off.
pub(crate) fn styled_title(title: &str) -> Paragraph {
    let (name, rest) = title.split_at(title.find(' ').unwrap_or(title.len()));
    Paragraph::new(name, STRONG).then(rest, PLAIN)
}

/// The last lines of a command's output, as they would have stood on its terminal.
pub(crate) fn last_lines(output: &str, limit: usize) -> Vec<Paragraph> {
    let output = without_colours(output);
    let lines: Vec<&str> = output.trim_end().lines().collect();
    let shown = lines[lines.len().saturating_sub(limit)..].iter().map(|line| {
        // Progress bars redraw their line after a carriage return.
        let line = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        let mut cut: String = line.chars().take(OUTPUT_LINE_CHARS).collect();
        if cut.len() < line.len() {
            cut.push('…');
        }
        output_line(&cut)
    });
    shown.collect()
}

/// A file's name and its whole diff.
pub(crate) fn changed_file(file: &FileDiff, cwd: &Path) -> Vec<Paragraph> {
    let name = Paragraph::new(path_from(cwd, &file.path), STRONG);
    let conflict = file.conflict.as_ref().map(|cause| format!("  ({cause})")).unwrap_or_default();
    let Some(ToolDetail::Diff { created, added, removed, hunks, truncated, .. }) = &file.diff
    else {
        return vec![name.then(conflict, ATTENTION)];
    };
    let fate = match (created, file.deleted) {
        (true, _) => "created, ",
        (_, true) => "removed, ",
        _ => "",
    };
    let heading = name.then(format!("  {fate}+{added} -{removed}"), FAINT);
    let mut paragraphs = vec![heading.then(conflict, ATTENTION)];
    paragraphs.extend(hunks.lines().map(diff_line));
    paragraphs.extend(truncated.then(|| Paragraph::new(DIFF_GOES_ON, FAINT)));
    paragraphs
}

/// For a call that ends without starting, and so never gets a summary from the daemon.
pub(crate) fn title_from_input(name: &str, input: &Value) -> String {
    let first_text = input.as_object().and_then(|fields| fields.values().find_map(Value::as_str));
    title(name, first_text.unwrap_or_default())
}

pub(super) fn ended(
    title: &str,
    result: &ToolResult,
    judgement: Option<&Judgement>,
    is_users: bool,
    detail: Detail,
    pager_key: Option<&str>,
) -> Vec<Paragraph> {
    let mut output = plain_text(&result.content);
    if let (Some(ToolDetail::Command { exit_code: Some(code), .. }), Detail::Folded) =
        (&result.detail, detail)
    {
        // The heading says so.
        output.truncate(
            output.trim_end_matches(&format!("[The command ended with exit code {code}.]")).len(),
        );
    }
    let (label, style) = match result.outcome {
        ToolOutcome::Ok => ("  ok   ", GOOD),
        ToolOutcome::Error => ("  FAIL ", BAD),
        ToolOutcome::Denied => ("  deny ", ATTENTION),
        ToolOutcome::Cancelled => ("  stop ", ATTENTION),
        ToolOutcome::Unknown => ("  lost ", ATTENTION),
    };
    let mut heading = styled_title(title).lead(label, style);
    if let Some(facts) = facts(result, &output) {
        heading = heading.then(format!("  {facts}"), FAINT);
    }
    if detail == Detail::Whole {
        heading = heading.then(format!("  {}", result.call_id), FAINT);
    }
    let mut paragraphs = vec![heading];
    let refusal = result.refusal.as_ref().map(|refusal| &refusal.ruling);
    let is_quoted = |judged: &Judgement| {
        refusal.is_some_and(|ruling| ruling.reason.contains(judged.reason.trim_end_matches('.')))
    };
    let judgement = judgement.filter(|judged| !is_quoted(judged)).map(ruling::judgement);
    let grounds = judgement.into_iter().chain(refusal.into_iter().flat_map(ruling::grounds));
    paragraphs.extend(grounds.map(|line| Paragraph::new(line, FAINT).lead(INDENT, FAINT)));
    match (&result.detail, detail) {
        // The rest of a refusal is advice for the model.
        _ if refusal.is_some() => {}
        (Some(ToolDetail::Checklist { lines, total, .. }), _) => {
            paragraphs.extend(lines.iter().map(|line| super::checklist::line(line, INDENT)));
            if let more @ 1.. = total.saturating_sub(lines.len()) {
                let text = format!("… and {more} more; `claudectl tasks` shows all");
                paragraphs.push(Paragraph::new(text, FAINT).lead(INDENT, FAINT));
            }
        }
        (Some(ToolDetail::Diff { path, hunks, truncated, .. }), _) => {
            let limit = if detail == Detail::Whole { usize::MAX } else { DIFF_LINES };
            paragraphs.extend(match detail {
                Detail::Whole => {
                    hunks.lines().map(|line| diff_line(line).bar(OUTPUT_BAR, FAINT)).collect()
                }
                Detail::Folded => super::diff::numbered(path, hunks, limit),
            });
            if *truncated || hunks.lines().count() > limit {
                paragraphs.push(output_line(DIFF_GOES_ON));
            }
        }
        (_, Detail::Whole) => paragraphs.extend(without_colours(&output).lines().map(output_line)),
        // The user ran it in order to read it.
        (_, Detail::Folded) if is_users => {
            paragraphs.extend(
                end_of(&output, USERS_LINES, pager_key).into_iter().map(Paragraph::brightened),
            );
        }
        (_, Detail::Folded) if result.outcome == ToolOutcome::Ok => {}
        (_, Detail::Folded) => paragraphs.extend(end_of(&output, FAILURE_LINES, pager_key)),
    }
    paragraphs
}

pub(crate) fn diff_line(line: &str) -> Paragraph {
    let style = match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        Some('@') => ACCENT,
        _ => PLAIN,
    };
    Paragraph::new(line, style).exact()
}

pub(crate) fn output_line(line: &str) -> Paragraph {
    Paragraph::new(line, FAINT).bar(OUTPUT_BAR, FAINT)
}

fn end_of(output: &str, limit: usize, pager_key: Option<&str>) -> Vec<Paragraph> {
    let is_cut = output.trim_end().lines().nth(limit).is_some();
    let pointer = pager_key.map_or("…".to_owned(), |key| format!("… {key} shows all"));
    let pointer = is_cut.then(|| output_line(&pointer));
    pointer.into_iter().chain(last_lines(output, limit)).collect()
}

fn facts(result: &ToolResult, output: &str) -> Option<String> {
    let mut facts = Vec::new();
    match &result.detail {
        Some(ToolDetail::Diff { added, removed, .. }) => facts.push(format!("+{added} -{removed}")),
        Some(ToolDetail::Checklist { completed, total, .. }) => {
            return Some(format!("{completed} of {total} done"));
        }
        Some(ToolDetail::Agent { calls: 0, usage, .. }) if usage.total_tokens() == 0 => {}
        Some(ToolDetail::Agent { calls, usage, .. }) => {
            facts.extend([count(*calls as usize, "call"), cost(usage.cost_usd)]);
        }
        Some(ToolDetail::Command { timed_out: true, .. }) => facts.push("timed out".to_owned()),
        Some(ToolDetail::Command { exit_code: None, .. }) => facts.push("killed".to_owned()),
        Some(
            ToolDetail::Command { exit_code: Some(0), .. }
            | ToolDetail::Workflow(_)
            | ToolDetail::Other,
        )
        | None => {}
        Some(ToolDetail::Command { exit_code: Some(code), .. }) => {
            facts.push(format!("exit {code}"));
        }
    }
    if result.duration_ms >= 1000 {
        facts.push(duration(result.duration_ms.try_into().unwrap_or(i64::MAX)));
    }
    let is_diff = matches!(result.detail, Some(ToolDetail::Diff { .. }));
    if let (lines @ 2.., false) = (output.lines().count(), is_diff || result.refusal.is_some()) {
        let bound = if result.full_result.is_some() { "over " } else { "" };
        facts.push(format!("{bound}{}", count(lines, "line")));
    }
    (!facts.is_empty()).then(|| facts.join(", "))
}
