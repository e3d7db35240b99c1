//! A turn's spans as rows: what each was, when it ran, how long it took and what it cost.

use std::collections::{HashMap, HashSet};

use clauded_proto::{
    Purpose, RequestWork, Resolution, SpanWork, ToolOutcome, TraceResponse, TraceSpan, TurnEnd,
};
use ratatui::style::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::sessions::short_id;
use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, GOOD, KEYWORD, PLAIN, STRONG};
use crate::text::units::{self, wire_name};
use crate::text::{Paragraph, printable};

/// A time and a cost, each after a space.
const FIGURES: usize = 8 + 9;
/// Below this, there is no room for bars.
const NARROW: usize = 44;

struct Row<'a> {
    span: &'a TraceSpan,
    label: String,
}

/// No line is wider than `width`, unless that leaves no room for the figures.
pub(super) fn draw(trace: &TraceResponse, width: usize) -> Vec<Paragraph> {
    let Some(root) = trace.spans.first() else { return Vec::new() };
    let rows = rows(&trace.spans);
    let end_of = |span: &TraceSpan| span.end_ms.unwrap_or(trace.now_ms).max(span.start_ms);
    let start = trace.spans.iter().map(|span| span.start_ms).min().unwrap_or_default();
    let length = (trace.spans.iter().map(end_of).max().unwrap_or_default() - start).max(1);

    let room = width.saturating_sub(FIGURES).max(1);
    let longest = rows.iter().map(|row| row.label.width()).max().unwrap_or_default();
    let labels = if width < NARROW { room } else { longest.min(room * 3 / 5) };
    let bars = room.saturating_sub(labels + 1);
    let column = |time: i64| (time - start) as f64 / length as f64 * bars as f64;

    let mut lines = vec![Paragraph::new(fitted(&heading(trace, root), width).trim_end(), STRONG)];
    for Row { span, label } in &rows {
        let (mark, style) = look(span);
        let text_style = if span.work.has_failed() { BAD } else { PLAIN };
        let mut line = Paragraph::new(fitted(label, labels), text_style);
        if bars > 0 {
            let first = (column(span.start_ms) as usize).min(bars - 1);
            let last = (column(end_of(span)).round() as usize).clamp(first + 1, bars);
            line = line
                .then(" ".repeat(first + 1), PLAIN)
                .then(mark.repeat(last - first), style)
                .then(" ".repeat(bars - last), PLAIN);
        }
        let more = if span.end_ms.is_none() { "+" } else { "" };
        let time = format!("{}{more}", fine_duration(end_of(span) - span.start_ms));
        let cost = span.usage.map(|usage| format!(" {:>8}", units::precise_cost(usage.cost_usd)));
        lines.push(line.then(format!(" {time:>7}"), PLAIN).then(cost.unwrap_or_default(), FAINT));
    }
    if trace.truncated {
        lines.push(Paragraph::new(fitted("More spans are left out.", width).trim_end(), FAINT));
    }
    lines
}

/// An execution gets a row only where its call did something else too.
fn rows(spans: &[TraceSpan]) -> Vec<Row<'_>> {
    let is_other = |span: &&TraceSpan| {
        !matches!(span.work, SpanWork::Execution { .. } | SpanWork::Turn { .. })
    };
    let others: HashSet<_> =
        spans.iter().filter(is_other).map(|it| it.parent_id.as_deref()).collect();
    let (mut depths, mut rows) = (HashMap::<&str, usize>::new(), Vec::new());
    for span in spans {
        let parent = span.parent_id.as_deref();
        let depth = parent.and_then(|id| depths.get(id)).map_or(0, |depth| depth + 1);
        depths.insert(span.span_id.as_str(), depth);
        if !matches!(span.work, SpanWork::Execution { .. }) || others.contains(&parent) {
            rows.push(Row { span, label: "  ".repeat(depth) + &printable(&label(span)) });
        }
    }
    rows
}

fn heading(trace: &TraceResponse, root: &TraceSpan) -> String {
    let state = match &root.work {
        SpanWork::Turn { reason: Some(reason), .. } => wire_name(reason).replace('_', " "),
        _ => "running".to_owned(),
    };
    let tokens = root.usage.map(|usage| {
        let [input, output] = [usage.prompt_tokens(), usage.output_tokens].map(units::tokens);
        format!(", {input} tokens in, {output} out")
    });
    format!("Turn {} of {}: {state}{}", trace.turn, trace.turns, tokens.unwrap_or_default())
}

/// What went wrong comes early, since the end may be cut.
fn label(span: &TraceSpan) -> String {
    let remark = |word: Option<String>| word.map(|word| format!(" ({word})")).unwrap_or_default();
    match &span.work {
        SpanWork::Turn { agent: None, summary, .. } => format!("> {summary}"),
        SpanWork::Turn { agent: Some(name), reason, .. } => {
            let reason = reason.filter(|reason| *reason != TurnEnd::Completed).map(wire_name);
            format!("agent {} {name}{}", short_id(&span.session_id), remark(reason))
        }
        SpanWork::Request(request) => request_label(request),
        SpanWork::Retry { attempt, cause } => format!("attempt {attempt}: {cause}"),
        SpanWork::Tool { name, summary, outcome, .. } => {
            let outcome = outcome.filter(|outcome| *outcome != ToolOutcome::Ok).map(wire_name);
            format!("{name}{} {summary}", remark(outcome))
        }
        SpanWork::Execution { .. } => "run".to_owned(),
        SpanWork::Approval { decision, .. } => {
            let word = match decision {
                None => "waiting",
                Some(Resolution::Allow) => "allowed",
                Some(Resolution::Deny) => "denied",
                Some(Resolution::Cancelled) => "cancelled",
            };
            format!("approval ({word})")
        }
        SpanWork::Hooks { event, names, .. } => {
            let failed = span.work.has_failed().then(|| "failed".to_owned());
            format!("{event} hook{} {}", remark(failed), names.join(", "))
        }
        SpanWork::Pause { cause } => format!("paused ({})", wire_name(cause).replace('_', " ")),
        SpanWork::Other => "other".to_owned(),
    }
}

/// The number is the one that `claudectl request --at` takes.
fn request_label(
    RequestWork { seq, model, purpose, error, stop_reason, .. }: &RequestWork,
) -> String {
    let lead = match (purpose, seq) {
        (Purpose::Conversation, Some(seq)) => format!("#{seq}"),
        (Purpose::Conversation, None) => "asking".to_owned(),
        (purpose, _) => format!("{}:", purpose.name().replace('_', " ")),
    };
    match (error, stop_reason.as_deref()) {
        (Some(error), _) => format!("{lead} {model} failed: {error}"),
        (None, None | Some("end_turn" | "tool_use")) => format!("{lead} {model}"),
        (None, Some(reason)) => format!("{lead} {model} ({reason})"),
    }
}

/// Waits look different from work, also without colour.
fn look(span: &TraceSpan) -> (&'static str, Style) {
    match &span.work {
        SpanWork::Turn { .. } => ("─", FAINT),
        SpanWork::Retry { .. } => ("░", BAD),
        SpanWork::Approval { .. } | SpanWork::Pause { .. } => ("░", ATTENTION),
        work if work.has_failed() => ("▒", BAD),
        SpanWork::Request(_) => ("█", ACCENT),
        SpanWork::Hooks { .. } => ("▒", KEYWORD),
        _ => ("▓", GOOD),
    }
}

fn fine_duration(ms: i64) -> String {
    match ms {
        ..1000 => format!("{ms} ms"),
        1000..99_950 => format!("{:.1} s", ms as f64 / 1000.0),
        _ => units::duration(ms),
    }
}

/// Exactly `width` columns wide.
fn fitted(text: &str, width: usize) -> String {
    let mut text = text.trim_end().to_owned();
    if text.width() > width {
        let mut used = 0;
        let fits = |character: &char| {
            used += character.width().unwrap_or(0);
            used < width
        };
        text = text.chars().take_while(fits).chain(['…']).collect();
    }
    let padding = " ".repeat(width.saturating_sub(text.width()));
    text + &padding
}
