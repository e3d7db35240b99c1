//! Completion: the slash commands or the files that the word at the cursor may mean.

use std::ops::Range;

use clauded_proto::CommandInfo;
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};

use super::buffer::Buffer;
use super::local;
use crate::text::Paragraph;
use crate::text::theme::{ACCENT, FAINT, PLAIN};

#[derive(Default)]
pub(super) struct Menu {
    /// The daemon's.
    pub commands: Vec<CommandInfo>,
    /// The latest answer, with its query.
    files: (Option<String>, Vec<String>),
    word: Option<Word>,
    entries: Vec<Entry>,
    /// `None` until the user has moved in the list, which starts at its first.
    moved_to: Option<usize>,
    /// Until the word changes.
    pub is_dismissed: bool,
    /// Tab came before the daemon's answer.
    accepts_answer: bool,
}

#[derive(PartialEq)]
struct Word {
    /// With its sign.
    range: Range<usize>,
    is_file: bool,
    query: String,
    /// It is a command's whole name, and its arguments have begun.
    has_arguments: bool,
}

#[derive(Clone)]
struct Entry {
    name: String,
    arguments: String,
    description: String,
}

impl Menu {
    /// Follows the text. Returns a query that the daemon must answer.
    pub(super) fn follow(&mut self, buffer: &Buffer) -> Option<String> {
        let word = Word::at_cursor(buffer);
        if word == self.word {
            return None;
        }
        if !word.as_ref().is_some_and(|word| word.is_file) {
            self.files = Default::default();
        }
        (self.word, self.moved_to, self.is_dismissed, self.accepts_answer) =
            (word, None, false, false);
        self.list();
        self.word.as_ref().filter(|word| word.is_file).map(|word| word.query.clone())
    }

    pub(super) fn take_commands(&mut self, commands: Vec<CommandInfo>) {
        self.commands = commands;
        self.list();
    }

    pub(super) fn take_files(&mut self, query: String, paths: Vec<String>, buffer: &mut Buffer) {
        self.files = (Some(query), paths);
        self.list();
        if self.accepts_answer {
            self.accept(buffer);
        }
    }

    /// Whether it has the keys that move and accept.
    pub(super) fn is_open(&self) -> bool {
        let word = self.word.as_ref().filter(|word| !self.is_dismissed && !word.has_arguments);
        word.is_some() && (!self.entries.is_empty() || self.is_behind())
    }

    pub(super) fn step(&mut self, is_down: bool) {
        let count = self.entries.len().max(1);
        self.moved_to = Some((self.selected() + if is_down { 1 } else { count - 1 }) % count);
    }

    pub(super) fn accept(&mut self, buffer: &mut Buffer) {
        self.accepts_answer = self.is_behind() && self.moved_to.is_none();
        let (Some(word), Some(Entry { name, .. }), false) =
            (&self.word, self.entries.get(self.selected()), self.accepts_answer)
        else {
            return;
        };
        let text = match (word.is_file, name.ends_with('/'), name.contains(char::is_whitespace)) {
            (false, ..) => format!("/{name} "),
            (true, true, false) => format!("@{name}"),
            (true, true, true) => format!("@\"{name}"),
            (true, false, false) => format!("@{name} "),
            (true, false, true) => format!("@\"{name}\" "),
        };
        // The cursor may be in the middle of the name that is replaced.
        let is_of_name = |next: char| next.is_ascii_alphanumeric() || "._-/".contains(next);
        let (rest, mut range) = (&buffer.text()[word.range.end..], word.range.clone());
        let rest = &rest[..rest.find(|next| !is_of_name(next)).unwrap_or(rest.len())];
        range.end += if name.ends_with(rest) { rest.len() } else { 0 };
        buffer.checkpoint();
        buffer.replace(range, &text);
    }

    /// Enter takes what was chosen, and what the word plainly begins. Returns whether it also sends.
    pub(super) fn on_enter(&mut self, buffer: &mut Buffer) -> bool {
        let open = self
            .word
            .as_ref()
            .filter(|_| self.is_open() && (self.moved_to.is_some() || !self.is_behind()));
        let (Some(word), Some(entry)) = (open, self.entries.get(self.selected())) else {
            return true;
        };
        let is_meant = self.moved_to.is_some()
            || !word.query.is_empty() && (word.is_file || entry.name.starts_with(&word.query));
        let is_whole = !word.is_file && !entry.arguments.starts_with('<');
        if entry.name == word.query || !is_meant {
            return true;
        }
        self.accept(buffer);
        is_whole
    }

    /// At most `limit` lines.
    pub(super) fn lines(&self, limit: usize) -> Vec<Paragraph> {
        let Some(word) = self.word.as_ref().filter(|_| !self.is_dismissed) else {
            return Vec::new();
        };
        let listed = self
            .entries
            .iter()
            .enumerate()
            .skip((self.selected() + 1).saturating_sub(limit))
            .take(limit);
        let width = listed.clone().map(|(_, entry)| entry.name.len()).max().unwrap_or(0);
        let lines = listed.map(|(index, Entry { name, arguments, description })| {
            let (lead, style) =
                if index == self.selected() { ("› ", ACCENT) } else { ("  ", PLAIN) };
            let line = match word.is_file {
                true => Paragraph::new(name, style),
                // Beside other commands, the arguments would crowd out the description.
                false if self.entries.len() == 1 && !arguments.is_empty() => {
                    Paragraph::new(format!("/{name}"), style).then(format!(" {arguments}"), PLAIN)
                }
                false => Paragraph::new(format!("/{name:width$}"), style),
            };
            line.then(format!("  {description}"), FAINT).lead(lead, style).clipped()
        });
        lines.collect()
    }

    /// The daemon's commands and the chat's own, in one list.
    pub(super) fn help(&self) -> Vec<Paragraph> {
        let all = Word { range: 0..0, is_file: false, query: String::new(), has_arguments: false };
        let lines =
            self.matching(&all).into_iter().map(|Entry { name, arguments, description }| {
                Paragraph::new(format!("/{name}"), ACCENT)
                    .then(format!(" {arguments}").trim_end(), PLAIN)
                    .then(format!("  {description}"), FAINT)
                    .lead("  ", PLAIN)
            });
        lines.chain([Paragraph::new("? in an empty box lists the keys.", PLAIN)]).collect()
    }

    pub(super) fn selected_name(&self) -> Option<&str> {
        self.entries
            .get(self.selected())
            .filter(|_| self.is_open())
            .map(|entry| entry.name.as_str())
    }

    fn selected(&self) -> usize {
        self.moved_to.unwrap_or(0).min(self.entries.len().saturating_sub(1))
    }

    /// Whether the listed files are for an earlier query.
    fn is_behind(&self) -> bool {
        self.word
            .as_ref()
            .is_some_and(|word| word.is_file && self.files.0.as_ref() != Some(&word.query))
    }

    fn list(&mut self) {
        let file = |path: &String| Entry {
            name: path.clone(),
            arguments: String::new(),
            description: String::new(),
        };
        self.entries = match &self.word {
            None => Vec::new(),
            Some(word) if word.is_file => self.files.1.iter().map(file).collect(),
            Some(word) => self.matching(word),
        };
    }

    /// A name that is typed in full comes first, then those that it starts, then looser matches.
    fn matching(&self, word: &Word) -> Vec<Entry> {
        let entry = |name: &str, arguments: &str, description: &str| Entry {
            name: name.to_owned(),
            arguments: arguments.to_owned(),
            description: description.to_owned(),
        };
        let daemons =
            self.commands.iter().map(|it| entry(&it.name, &it.argument_hint, &it.description));
        let own = local::COMMANDS
            .iter()
            .filter(|(_, name, ..)| self.commands.iter().all(|it| it.name != *name));
        let all = daemons.chain(
            own.map(|(_, name, arguments, description)| entry(name, arguments, description)),
        );
        let pattern =
            Pattern::new(&word.query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
        let (mut matcher, mut characters) = (Matcher::new(Config::DEFAULT), Vec::new());
        let ranked = all
            .filter(|entry| !word.has_arguments || entry.name == word.query)
            .filter_map(|entry| {
                let score =
                    pattern.score(Utf32Str::new(&entry.name, &mut characters), &mut matcher)?;
                let score = if entry.name.starts_with(&word.query) { u32::MAX } else { score };
                Some(((entry.name != word.query, u32::MAX - score, entry.name.clone()), entry))
            });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by(|left, right| left.0.cmp(&right.0));
        ranked.into_iter().map(|(_, entry)| entry).collect()
    }
}

impl Word {
    fn at_cursor(buffer: &Buffer) -> Option<Self> {
        let (text, before) = (buffer.text(), buffer.before_cursor());
        let line = &before[buffer.line(buffer.cursor).start..];
        // Chinese and Japanese put no space before a mention.
        let opens =
            |before: char| before.is_whitespace() || "([{".contains(before) || before >= '\u{2e80}';
        let mut signs = line.rmatch_indices('@').map(|(at, _)| at);
        if let Some(at) = signs.find(|at| line[..*at].chars().next_back().is_none_or(opens)) {
            let query = match line[at + 1..].strip_prefix('"') {
                Some(quoted) => Some(quoted).filter(|quoted| !quoted.contains('"')),
                None => Some(&line[at + 1..]).filter(|plain| !plain.contains(char::is_whitespace)),
            };
            if let Some(query) = query.filter(|_| !text.starts_with('!')) {
                let range = buffer.cursor - (line.len() - at)..buffer.cursor;
                return Some(Self {
                    range,
                    is_file: true,
                    query: query.to_owned(),
                    has_arguments: false,
                });
            }
        }
        let name = text.strip_prefix('/')?.split(char::is_whitespace).next()?;
        let (range, has_arguments) = (0..name.len() + 1, text.len() > name.len() + 1);
        Some(Self { range, is_file: false, query: name.to_owned(), has_arguments })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(text: &str) -> (Menu, Buffer, Option<String>) {
        let commands = ["clear", "model", "mode", "db:migrate"].map(|name| CommandInfo {
            name: name.to_owned(),
            argument_hint: "[x]".to_owned(),
            description: "Does it".to_owned(),
        });
        let (mut menu, mut buffer) = (Menu::default(), Buffer::default());
        menu.take_commands(commands.into());
        buffer.insert(text);
        let query = menu.follow(&buffer);
        (menu, buffer, query)
    }

    #[test]
    fn the_list_narrows_as_the_name_is_typed() {
        let lines = |text| typed(text).0.lines(2).iter().map(Paragraph::plain).collect::<Vec<_>>();
        assert_eq!(lines("/mode"), ["› /mode   Does it", "  /model  Does it"]);
        assert_eq!(lines("/mode fast"), ["› /mode [x]  Does it"]);
        assert_eq!(lines("/dbmig"), ["› /db:migrate [x]  Does it"]);
        assert!(lines("/usr/bin").is_empty() && lines("plan").is_empty());
    }

    #[test]
    fn enter_never_runs_a_command_that_only_matches_loosely() {
        for (text, sent) in [("/cle", "/clear "), ("/clr", "/clr"), ("/", "/")] {
            let (mut menu, mut buffer, _) = typed(text);
            assert!(menu.on_enter(&mut buffer));
            assert_eq!(buffer.text(), sent);
        }
    }

    #[test]
    fn a_name_that_is_completed_in_its_middle_leaves_no_tail() {
        let (mut menu, mut buffer, _) = typed("@src/main.rs, now");
        buffer.cursor = "@src/mai".len();
        let query = menu.follow(&buffer).unwrap();
        menu.take_files(query, vec!["src/main.rs".into()], &mut buffer);
        menu.accept(&mut buffer);
        assert_eq!(buffer.text(), "@src/main.rs , now");
    }

    #[test]
    fn a_tab_that_comes_early_waits_for_the_files() {
        let (mut menu, mut buffer, query) = typed("ask a@b.c about @no");
        assert_eq!((query.as_deref(), typed("a@b.c").2), (Some("no"), None));
        menu.accept(&mut buffer);
        menu.take_files("n".into(), vec!["nix".into()], &mut buffer);
        menu.take_files("no".into(), vec!["my notes.md".into()], &mut buffer);
        assert_eq!(buffer.text(), "ask a@b.c about @\"my notes.md\" ");
    }
}
