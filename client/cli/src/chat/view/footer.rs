//! The rows under the prompt box: the user's status line, the session's facts, and which keys apply.

use clauded_proto::{Effort, PermissionMode};
use unicode_width::UnicodeWidthStr;

use crate::chat::keymap::{Action, OF_BOX};
use crate::chat::state::Chat;
use crate::fullscreen::Size;
use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, PLAIN};
use crate::text::{Paragraph, units};

const INDENT: &str = "  ";
const KEY_COLUMNS: usize = 39;
const NARROW: usize = 50;
const NEARLY_FULL_PERCENT: u64 = 80;

pub(super) fn lines(chat: &Chat, Size { width, height }: Size) -> Vec<Paragraph> {
    if let Some(page) = chat.key_page {
        return page_of_keys(chat, page, Size { width, height });
    }
    let padding =
        chat.setup.status_line.as_ref().map_or(0, |line| usize::from(line.padding)).min(width / 2);
    let own = chat
        .status_line
        .iter()
        .map(|line| line.clone().lead(&" ".repeat(INDENT.len() + padding), PLAIN).clipped());
    let (facts, hint) = (facts(chat, width), hint(chat));
    let footer = match width.checked_sub(2 * INDENT.len() + facts.width() + hint.width()) {
        _ if hint.is_blank() => vec![facts],
        Some(spare @ 2..) => vec![facts.then(" ".repeat(spare), PLAIN).followed_by(hint)],
        _ => vec![facts, hint],
    };
    own.chain(footer.into_iter().map(|line| line.lead(INDENT, PLAIN))).collect()
}

pub(super) fn keys(chat: &Chat, ways: &[(Action, &str)]) -> String {
    chat.keymap.hint(OF_BOX, ways)
}

fn page_of_keys(chat: &Chat, page: usize, Size { width, height }: Size) -> Vec<Paragraph> {
    let all = all_keys(chat, width);
    // The last row says that there are more.
    let size = if all.len() <= height { all.len() } else { height.saturating_sub(1).max(1) };
    let pages = all.len().div_ceil(size);
    let page = page.min(pages - 1);
    chat.has_more_keys.set(page + 1 < pages);
    let more = chat
        .has_more_keys
        .get()
        .then(|| Paragraph::new("? for more", ATTENTION).lead(INDENT, PLAIN));
    all.into_iter().skip(page * size).take(size).chain(more).collect()
}

pub(super) fn all_keys(chat: &Chat, width: usize) -> Vec<Paragraph> {
    let signs = [("/", "commands"), ("@", "mention a file"), ("!", "run in the shell")];
    let all: Vec<_> = signs
        .into_iter()
        .map(|(sign, effect)| (sign.to_owned(), effect))
        .chain(chat.keymap.summary())
        .collect();
    let height = all.len().div_ceil((width.saturating_sub(INDENT.len()) / KEY_COLUMNS).max(1));
    // Blanks after the only column would be clipped, and look like missing words.
    let padded = if height == all.len() { 0 } else { 25 };
    let lines = (0..height).map(|row| {
        all.iter().skip(row).step_by(height).fold(Paragraph::default(), |line, (key, effect)| {
            let gap = " ".repeat(14_usize.saturating_sub(key.width()).max(1));
            line.then(key, ACCENT).then(format!("{gap}{effect:padded$}"), FAINT)
        })
    });
    lines.map(|line| line.lead(INDENT, PLAIN).clipped()).collect()
}

fn facts(chat: &Chat, width: usize) -> Paragraph {
    let session = &chat.session;
    let mode_style = match session.permission_mode {
        PermissionMode::Default => FAINT,
        PermissionMode::BypassPermissions => BAD,
        PermissionMode::Plan => ACCENT,
        _ => ATTENTION,
    };
    let mut facts = Vec::new();
    facts.extend(session.agent.as_ref().map(|agent| (format!("agent {}", agent.name), ACCENT)));
    facts.extend(chat.vim.as_ref().map(|vim| {
        (vim.mode(&chat.composer.buffer).to_owned(), if vim.is_normal { ACCENT } else { FAINT })
    }));
    facts.push((session.model.trim_start_matches("claude-").to_owned(), FAINT));
    let effort = session.effort.filter(|effort| *effort != Effort::Auto);
    facts.extend(effort.map(|effort| (format!("{} effort", units::wire_name(effort)), FAINT)));
    facts.extend((session.fast == Some(true)).then(|| ("fast".to_owned(), FAINT)));
    if session.context_tokens > 0 && session.context_window > 0 {
        let percent = session.context_tokens.saturating_mul(100).div_ceil(session.context_window);
        facts.push((
            format!("{}{percent}%", if width < NARROW { "" } else { "context " }),
            if percent < NEARLY_FULL_PERCENT { FAINT } else { ATTENTION },
        ));
    }
    if session.usage.total_tokens() > 0 {
        facts.push((units::cost_within(session.usage.cost_usd, session.max_budget_usd), FAINT));
    }
    let agents = session.tasks.iter().filter(|task| task.agent_id.is_some()).count();
    let counts = [(agents, "agent"), (session.tasks.len() - agents, "task")]
        .into_iter()
        .filter(|(count, _)| *count > 0);
    facts.extend(counts.map(|(count, noun)| (units::count(count, noun), ACCENT)));
    let mode = Paragraph::new(units::wire_name(session.permission_mode), mode_style);
    facts.into_iter().fold(mode, |line, (fact, style)| line.then(" · ", FAINT).then(fact, style))
}

pub(super) fn hint(chat: &Chat) -> Paragraph {
    let (is_typing, has_turn) = (!chat.composer.is_empty(), chat.session.turn.is_some());
    let others = format!("for {} other waiting", chat.others_waiting.len());
    if let Some((text, _)) = &chat.flash {
        return Paragraph::new(text, ATTENTION);
    }
    let ways = match &chat.armed {
        Some(Action::Interrupt) => vec![(Action::Interrupt, "again leaves")],
        Some(Action::Cancel) if is_typing => vec![(Action::Cancel, "again clears")],
        Some(Action::Cancel) => vec![(Action::Cancel, "again rewinds")],
        Some(action) => vec![(action.clone(), "again stops all agents")],
        None if chat.menu.selected_name().is_some() => vec![(Action::Accept, "completes")],
        None if chat.composer.buffer.text().starts_with('!') => {
            vec![(Action::Submit, "runs it in the shell")]
        }
        None if has_turn && is_typing => {
            vec![(Action::Submit, "steers"), (Action::Queue, "queues")]
        }
        None if chat.composer.nearest_paste().is_some() => {
            vec![(Action::Unfold, "unfolds the paste")]
        }
        None if chat.composer.line_count() > 1 => vec![(Action::Submit, "sends")],
        None if is_typing => Vec::new(),
        None if has_turn && !chat.session.queue.is_empty() && chat.dialog.is_none() => {
            vec![(Action::Older, "takes the last back")]
        }
        None if !chat.others_waiting.is_empty() => {
            return Paragraph::new(keys(chat, &[(Action::Fleet, &others)]), ATTENTION);
        }
        None if chat.session.agent.is_some() || !chat.session.tasks.is_empty() => {
            vec![(Action::Agents, "lists")]
        }
        None if chat.turn_in_hand().is_some() => Vec::new(),
        None => return Paragraph::new("? for keys", FAINT),
    };
    Paragraph::new(keys(chat, &ways), FAINT)
}
