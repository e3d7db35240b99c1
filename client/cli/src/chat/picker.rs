//! A list to pick from, in the prompt box's place: models, themes, agents, earlier prompts, or
//! points to rewind to.

mod rewind;

use std::collections::HashMap;

use clauded_proto::{Effort, SessionId, TaskId, one_line};
use crossterm::event::{KeyCode, KeyEvent};

use self::rewind::Rewind;
use super::composer::Composer;
use super::history::Entry;
use super::keymap::{Action, Context};
use super::lookups::{Found, Lookup};
use super::pager::Pager;
use super::requests::Request;
use super::state::{Chat, Leaving};

use crate::text::theme::{self, ACCENT, FAINT, PLAIN, STRONG, Theme};
use crate::text::{Markdown, Paragraph, table, units};
use crate::transcript::tinted_diff;

const PAGE: usize = 8;
const PREVIEW_CHARS: usize = 300;

pub(super) struct Picker {
    pub selected: usize,
    topic: Topic,
}

enum Topic {
    /// With the effort, once the user has changed it.
    Models(Option<Effort>),
    Themes,
    Agents,
    History {
        query: Composer,
        found: Vec<Entry>,
        /// The query that `found` is for.
        answered: Option<String>,
        /// Enter came before that answer.
        early: Option<Action>,
    },
    Rewind(Rewind),
    /// The provider has refused the key. It is never shown.
    Key(String),
}

/// What a picker shows, from the top.
#[derive(Default)]
pub(super) struct Listing {
    pub heading: String,
    pub entries: Vec<Paragraph>,
    /// About the selected entry.
    pub details: Vec<Paragraph>,
    pub hint: String,
}

enum Work {
    Agent(SessionId, Option<TaskId>),
    Command(TaskId),
}

impl Picker {
    pub(super) fn of_models(chat: &Chat) -> Self {
        let current = chat.setup.models.iter().position(|model| model.id == chat.session.model);
        Self { selected: current.unwrap_or(0), topic: Topic::Models(None) }
    }

    pub(super) fn of_themes(chat: &Chat) -> Self {
        let current =
            theme::NAMES.iter().position(|(name, _)| Some(*name) == chat.setup.theme.as_deref());
        Self { selected: current.unwrap_or(0), topic: Topic::Themes }
    }

    pub(super) fn for_key() -> Self {
        Self { selected: 0, topic: Topic::Key(String::new()) }
    }

    pub(super) fn is_for_key(&self) -> bool {
        matches!(self.topic, Topic::Key(_))
    }

    pub(super) fn is_of_agents(&self) -> bool {
        matches!(self.topic, Topic::Agents)
    }

    pub(super) fn contexts(&self) -> &'static [Context] {
        match self.topic {
            Topic::Models(_) => &[Context::ModelPicker, Context::Select],
            Topic::Themes => &[Context::ThemePicker, Context::Select],
            Topic::Agents => &[Context::Select],
            Topic::History { .. } | Topic::Key(_) => &[Context::HistorySearch],
            Topic::Rewind(_) => &[Context::MessageSelector, Context::Select],
        }
    }

    pub(super) fn query(&self) -> Option<&Composer> {
        if let Topic::History { query, .. } = &self.topic { Some(query) } else { None }
    }

    pub(super) fn listing(&self, chat: &Chat) -> Listing {
        use Action::{Accept, Dismiss, Less, More, Next};
        let hint = |ways: &[(Action, &str)]| chat.keymap.hint(self.contexts(), ways);
        let (heading, entries, details, ways) = match &self.topic {
            Topic::Models(effort) => (
                "Model",
                models(chat),
                self.efforts(chat, *effort),
                hint(&[(Accept, "picks"), (Less, "less effort"), (More, "more")]),
            ),
            Topic::Themes => {
                let entry = |(name, about): &(&str, &str)| {
                    Paragraph::new(format!("{name:18}"), PLAIN).then(*about, FAINT)
                };
                (
                    "Theme",
                    theme::NAMES.iter().map(entry).collect(),
                    sample(),
                    hint(&[(Accept, "saves")]),
                )
            }
            Topic::Agents => {
                let entries = work(chat).into_iter().map(|(_, line)| line).collect();
                (
                    "Agents and background commands",
                    entries,
                    Vec::new(),
                    hint(&[(Accept, "opens")]) + " · x stops",
                )
            }
            Topic::History { found, .. } => {
                let entries = found
                    .iter()
                    .map(|it| Paragraph::new(one_line(&it.draft.text, PREVIEW_CHARS), PLAIN));
                (
                    "Earlier prompts",
                    entries.collect(),
                    Vec::new(),
                    hint(&[(Accept, "takes it"), (Next, "older")]),
                )
            }
            Topic::Rewind(rewind) => return rewind.listing(self.selected, &chat.session.cwd, hint),
            Topic::Key(key) => {
                let typed = Paragraph::new("key: ", ACCENT).then(
                    format!("{} typed", units::count(key.chars().count(), "character")),
                    FAINT,
                );
                (
                    "The key was refused. Paste another",
                    Vec::new(),
                    vec![typed],
                    hint(&[(Accept, "tries it, or the old one again")]),
                )
            }
        };
        let hint = format!("{ways} · {}", hint(&[(Dismiss, "closes")]));
        Listing { heading: heading.to_owned(), entries, details, hint }
    }

    fn efforts(&self, chat: &Chat, changed: Option<Effort>) -> Vec<Paragraph> {
        let levels = levels(chat, self.selected);
        let chosen = changed
            .or(chat.session.effort)
            .filter(|it| levels.contains(it))
            .unwrap_or(Effort::Auto);
        let line = levels.iter().fold(Paragraph::new("effort ", FAINT), |line, level| {
            match *level == chosen {
                true => line.then(format!("[{}]", units::wire_name(level)), ACCENT.patch(STRONG)),
                false => line.then(format!(" {} ", units::wire_name(level)), FAINT),
            }
        });
        vec![line]
    }
}

impl Chat {
    pub(super) fn open_rewind(&mut self) {
        self.picker = Some(Picker { selected: 0, topic: Topic::Rewind(Rewind::default()) });
        self.look(Lookup::Timeline);
    }

    pub(super) fn open_agents(&mut self) {
        let own = work(self).iter().position(
            |(work, _)| matches!(work, Work::Agent(id, _) if *id == self.session.session_id),
        );
        // The key that opens the list also moves in it.
        self.picker = Some(Picker { selected: own.map_or(0, |own| own + 1), topic: Topic::Agents });
        self.look(Lookup::Tree);
    }

    pub(super) fn open_history(&mut self) {
        let topic = Topic::History {
            query: Composer::default(),
            found: Vec::new(),
            answered: None,
            early: None,
        };
        self.picker = Some(Picker { selected: 0, topic });
        self.look(Lookup::Search(self.session.first_cwd().clone(), String::new()));
    }

    pub(super) fn take_for_picker(&mut self, found: Found) {
        let Some(Picker { selected, topic }) = &mut self.picker else { return };
        match (topic, found) {
            (Topic::History { query, found, answered, early }, Found::Prompts(asked, prompts))
                if query.text() == asked =>
            {
                (*found, *selected, *answered) = (Entry::all_of(prompts), 0, Some(asked));
                if let Some(action) = early.take() {
                    self.press_in_picker(KeyCode::Null.into(), Some(action));
                }
            }
            (Topic::Rewind(rewind), found) => {
                rewind.take(found, selected);
                self.requests.extend(rewind.preview_of(*selected).map(Request::Look));
            }
            _ => {}
        }
    }

    pub(super) fn paste_in_picker(&mut self, text: &str) {
        match self.picker.as_mut().map(|picker| &mut picker.topic) {
            Some(Topic::Key(key)) => key.push_str(text.trim()),
            Some(Topic::History { query, .. }) => {
                query.insert(text.trim_end());
                let search = Lookup::Search(self.session.first_cwd().clone(), query.text());
                self.look(search);
            }
            _ => {}
        }
    }

    /// `action` is what the key is bound to, if anything.
    pub(super) fn press_in_picker(&mut self, key: KeyEvent, action: Option<Action>) {
        let Some(mut picker) = self.picker.take() else { return };
        let last = picker.listing(self).entries.len().saturating_sub(1);
        let at = picker.selected.min(last);
        picker.selected = match action {
            Some(Action::Next) if at == last => 0,
            Some(Action::Next) => at + 1,
            Some(Action::Previous) => at.checked_sub(1).unwrap_or(last),
            Some(Action::PageDown) => (at + PAGE).min(last),
            Some(Action::PageUp) => at.saturating_sub(PAGE),
            Some(Action::First) => 0,
            Some(Action::Last) => last,
            _ => at,
        };
        let Picker { selected, topic } = &mut picker;
        let stays = match (topic, action) {
            (Topic::Rewind(rewind), action) => rewind.act(action, selected, &mut self.requests),
            (Topic::Themes, Some(Action::Dismiss)) => {
                Theme::named(self.setup.theme.as_deref().unwrap_or_default()).apply();
                false
            }
            (_, Some(Action::Dismiss)) => false,
            (
                Topic::History { query, answered, early, .. },
                Some(action @ (Action::Accept | Action::Execute)),
            ) if *answered != Some(query.text()) => {
                *early = Some(action);
                true
            }
            (topic, Some(action @ (Action::Accept | Action::Execute))) => {
                self.pick(topic, at, action == Action::Execute);
                false
            }
            (topic, action) => {
                self.adjust(topic, *selected, key, action);
                true
            }
        };
        self.picker = stays.then_some(picker);
    }

    fn adjust(
        &mut self,
        topic: &mut Topic,
        selected: usize,
        key: KeyEvent,
        action: Option<Action>,
    ) {
        match (topic, action, key.code) {
            (Topic::Themes, ..) => Theme::named(theme::NAMES[selected].0).apply(),
            (Topic::Models(effort), Some(action @ (Action::Less | Action::More)), _) => {
                let levels = levels(self, selected);
                let at = levels
                    .iter()
                    .position(|level| Some(*level) == effort.or(self.session.effort))
                    .unwrap_or(0);
                *effort = levels
                    .get(if action == Action::More { at + 1 } else { at.saturating_sub(1) })
                    .copied()
                    .or(*effort);
            }
            (Topic::Agents, None, KeyCode::Char('x')) => {
                if let Some((Work::Command(task) | Work::Agent(_, Some(task)), _)) =
                    work(self).into_iter().nth(selected)
                {
                    self.requests.push(Request::StopTask(task));
                }
            }
            (Topic::History { query, early, .. }, None, _) => {
                *early = None;
                query.on_key(key);
                self.look(Lookup::Search(self.session.first_cwd().clone(), query.text()));
            }
            (Topic::Key(typed), None, KeyCode::Char(character))
                if key.modifiers.difference(crossterm::event::KeyModifiers::SHIFT).is_empty() =>
            {
                typed.push(character)
            }
            (Topic::Key(typed), None, KeyCode::Backspace) => drop(typed.pop()),
            _ => {}
        }
    }

    fn pick(&mut self, topic: &Topic, index: usize, sends: bool) {
        match topic {
            Topic::Models(effort) => {
                let Some(model) = self.setup.models.get(index).map(|model| model.id.clone()) else {
                    return;
                };
                self.transcript.note(&format!("The model is {model}."), FAINT);
                let retry = (self.is_held_up() || self.is_out_of_retries())
                    .then(|| Request::RetryWith(model.clone()));
                self.requests.push(Request::Tune {
                    model: Some(model),
                    effort: *effort,
                    fast: None,
                });
                self.requests.extend(retry);
            }
            Topic::Themes => self.choose_theme(theme::NAMES[index].0),
            Topic::Agents => match work(self).into_iter().nth(index) {
                Some((Work::Agent(id, _), _)) if id != self.session.session_id => {
                    self.leaving = Some(Leaving::For(id))
                }
                Some((Work::Command(id), _)) => {
                    self.pager = Some(Pager::default());
                    self.look(Lookup::TaskOutput(id));
                }
                _ => {}
            },
            Topic::History { found, .. } => {
                let Some(entry) = found.get(index) else { return };
                self.history.keep(&self.composer);
                self.history.recall(entry.clone(), &mut self.composer);
                if sends {
                    self.submit(None, units::now_ms());
                }
            }
            Topic::Key(key) if key.is_empty() => self.requests.push(Request::Continue),
            Topic::Key(key) => self.requests.push(Request::UseKey(key.clone())),
            Topic::Rewind(_) => {}
        }
    }
}

fn levels(chat: &Chat, model: usize) -> Vec<Effort> {
    let own =
        chat.setup.models.get(model).into_iter().flat_map(|model| model.efforts.iter().copied());
    [Effort::Auto].into_iter().chain(own).collect()
}

fn models(chat: &Chat) -> Vec<Paragraph> {
    let cells = chat.setup.models.iter().map(|model| {
        let price = model.price.map(|(input, output)| format!("${input} in, ${output} out"));
        let name =
            format!("{}{}", model.name, if model.id == chat.session.model { " (now)" } else { "" });
        let id = if model.id == model.name { String::new() } else { model.id.clone() };
        [name, id, format!("{} window", units::tokens(model.window)), price.unwrap_or_default()]
    });
    table::lines(cells, 0..0).into_iter().map(|line| Paragraph::new(line, PLAIN)).collect()
}

/// The whole tree from its root, and then this session's background commands.
fn work(chat: &Chat) -> Vec<(Work, Paragraph)> {
    let tasks = chat.session.tasks.iter();
    let own: HashMap<_, _> =
        tasks.filter_map(|task| Some((task.agent_id.as_ref()?, &task.task_id))).collect();
    let rows = chat.tree.iter().flat_map(|tree| tree.rows(false));
    let agents = rows.map(|(session, [name, _, state, _, cost, now])| {
        let task = own.get(&session.session_id).copied().cloned();
        (Work::Agent(session.session_id.clone(), task), [name, state, cost, now])
    });
    let commands = chat.session.tasks.iter().filter(|task| task.agent_id.is_none()).map(|task| {
        (
            Work::Command(task.task_id.clone()),
            [
                format!("task {}", task.task_id),
                "running".into(),
                String::new(),
                task.description.clone(),
            ],
        )
    });
    let (work, cells): (Vec<_>, Vec<_>) = agents.chain(commands).unzip();
    work.into_iter()
        .zip(table::lines(cells, 0..0).into_iter().map(|line| Paragraph::new(line, PLAIN)))
        .collect()
}

fn sample() -> Vec<Paragraph> {
    let diff = "-    print(\"Hello\")\n+    print(f\"Hello, {name}\", 42)  # in colour";
    let mut markdown = Markdown::default();
    let code = ["```py", "def greet(name):"].map(|line| markdown.line(line));
    code.into_iter().skip(1).chain(tinted_diff("sample.py".as_ref(), diff.lines())).collect()
}
