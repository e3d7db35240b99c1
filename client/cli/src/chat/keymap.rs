//! What keys are bound to: the defaults, and the user's `keybindings.json` over them.

mod file;
mod key;

use std::path::PathBuf;

pub(super) use self::key::Key;

macro_rules! actions {
    ($($variant:ident $($name:literal)|+ $description:literal)*) => {
        #[derive(Debug, Clone, PartialEq)]
        pub(super) enum Action {
            $($variant,)*
            /// Runs this slash command.
            Command(String),
            /// For the test that the terminal is restored.
            #[cfg(debug_assertions)]
            Panic,
        }

        /// Each with its names in the file, and what it does.
        const ACTIONS: &[(Action, &[&str], &str)] = &[$((Action::$variant, &[$($name),+], $description)),*];
    };
}

actions! {
    Submit "chat:submit" "send, or steer"
    Queue "chat:queue" | "chat:queueSubmit" "send after this turn"
    Newline "chat:newline" "new line"
    Cancel "chat:cancel" "stop; twice: rewind"
    CycleMode "chat:cycleMode" | "confirm:cycleMode" "next mode"
    Older "history:previous" "take back, or history"
    Newer "history:next" "newer in the history"
    SearchHistory "history:search" "search the history"
    Pager "app:toggleTranscript" "page all output"
    ToggleTodos "app:toggleTodos" "show the task list"
    Background "task:background" "move to background"
    Agents "chat:agents" "agents and tasks"
    StopAgents "chat:killAgents" "stop all agents"
    Fleet "chat:fleet" "all sessions"
    ModelPicker "chat:modelPicker" "pick the model"
    FastMode "chat:fastMode" "fast mode"
    Editor "chat:externalEditor" "edit in $EDITOR"
    Unfold "chat:unfoldPaste" "unfold a paste"
    Stash "chat:stash" "stash the draft"
    PasteImage "chat:imagePaste" "paste an image"
    Undo "chat:undo" "undo"
    ClearInput "chat:clearInput" "clear the box"
    Redraw "app:redraw" | "chat:clearScreen" "clear the screen"
    Suspend "app:suspend" "suspend"
    Interrupt "app:interrupt" "clear, or interrupt"
    Exit "app:exit" "leave; work goes on"
    Next "select:next" | "autocomplete:next" | "confirm:next" | "messageSelector:down" | "historySearch:next" | "scroll:lineDown" "next"
    Previous "select:previous" | "autocomplete:previous" | "confirm:previous" | "messageSelector:up" | "scroll:lineUp" "previous"
    PageDown "select:pageDown" | "scroll:pageDown" | "scroll:fullPageDown" "a page down"
    PageUp "select:pageUp" | "scroll:pageUp" | "scroll:fullPageUp" "a page up"
    HalfPageDown "scroll:halfPageDown" "half a page down"
    HalfPageUp "scroll:halfPageUp" "half a page up"
    First "select:first" | "messageSelector:top" | "scroll:top" "to the top"
    Last "select:last" | "messageSelector:bottom" | "scroll:bottom" "to the end"
    Accept "select:accept" | "autocomplete:accept" | "confirm:yes" | "messageSelector:select" | "historySearch:accept" "take it"
    Execute "historySearch:execute" "take it and send"
    Dismiss "select:cancel" | "autocomplete:dismiss" | "confirm:no" | "historySearch:cancel" | "transcript:exit" "close"
    Less "modelPicker:decreaseEffort" "less effort"
    More "modelPicker:increaseEffort" "more effort"
    Note "confirm:nextField" "add a note"
    Toggle "confirm:toggle" "tick"
    Focus "confirm:focus" "answer, with a draft"
}

/// Where a binding applies. Their names are those of the file.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) enum Context {
    Global,
    Chat,
    /// While the turn waits for a command or an agent.
    Task,
    Autocomplete,
    Confirmation,
    HistorySearch,
    Transcript,
    Scroll,
    Select,
    MessageSelector,
    ModelPicker,
    ThemePicker,
}

/// Those that may apply in the prompt box, and in the pager. The innermost comes first.
pub(super) const OF_BOX: &[Context] =
    &[Context::Autocomplete, Context::Task, Context::Chat, Context::Global];
pub(super) const OF_PAGER: &[Context] = &[Context::Transcript, Context::Scroll];

/// Keys are separated by commas, and those of a chord by spaces.
const DEFAULTS: &[(Context, &[(&str, Action)])] = {
    use Action::*;
    &[
        (
            Context::Global,
            &[
                ("ctrl+c", Interrupt),
                ("ctrl+d", Exit),
                ("ctrl+o", Pager),
                ("ctrl+t", ToggleTodos),
                ("ctrl+r", SearchHistory),
                ("ctrl+l", Redraw),
                ("ctrl+z", Suspend),
            ],
        ),
        (
            Context::Chat,
            &[
                ("enter", Submit),
                ("tab", Queue),
                ("ctrl+j,shift+enter,alt+enter", Newline),
                ("esc", Cancel),
                ("shift+tab", CycleMode),
                ("up,ctrl+p", Older),
                ("down,ctrl+n", Newer),
                ("shift+down,shift+up", Agents),
                ("ctrl+x ctrl+k", StopAgents),
                ("left", Fleet),
                ("alt+p", ModelPicker),
                ("alt+o", FastMode),
                ("ctrl+g,ctrl+x ctrl+e", Editor),
                ("ctrl+x ctrl+o", Unfold),
                ("ctrl+s", Stash),
                ("ctrl+v,alt+v", PasteImage),
                ("ctrl+_", Undo),
            ],
        ),
        (Context::Task, &[("ctrl+b", Background)]),
        (
            Context::Autocomplete,
            &[("tab", Accept), ("esc", Dismiss), ("up,ctrl+p", Previous), ("down,ctrl+n", Next)],
        ),
        (
            Context::Confirmation,
            &[
                ("enter", Accept),
                ("esc", Dismiss),
                ("down", Next),
                ("up", Previous),
                ("tab", Note),
                ("space", Toggle),
                ("ctrl+y", Focus),
            ],
        ),
        (
            Context::HistorySearch,
            &[
                ("ctrl+r,down,ctrl+n", Next),
                ("up,ctrl+p", Previous),
                ("enter,tab", Accept),
                ("esc,ctrl+c,ctrl+g", Dismiss),
            ],
        ),
        (Context::Transcript, &[("q,esc,ctrl+c,ctrl+o", Dismiss)]),
        (
            Context::Scroll,
            &[
                ("down,j,enter", Next),
                ("up,k", Previous),
                ("space,pagedown,ctrl+f", PageDown),
                ("b,pageup,ctrl+b", PageUp),
                ("ctrl+d,d", HalfPageDown),
                ("ctrl+u,u", HalfPageUp),
                ("home,g", First),
                ("end,shift+g", Last),
            ],
        ),
        (
            Context::Select,
            &[
                ("down,j,ctrl+n,shift+down", Next),
                ("up,k,ctrl+p,shift+up", Previous),
                ("pagedown", PageDown),
                ("pageup", PageUp),
                ("home", First),
                ("end", Last),
                ("enter", Accept),
                ("esc,ctrl+c", Dismiss),
            ],
        ),
        (Context::ModelPicker, &[("left", Less), ("right", More)]),
    ]
};

pub(crate) struct Keymap {
    /// One for each context and chord.
    bindings: Vec<Binding>,
    /// With the file, each on one line.
    pub problems: Vec<String>,
    /// The keys of a chord so far.
    pending: Vec<Key>,
}

struct Binding {
    context: Context,
    keys: Vec<Key>,
    /// `None` takes the key's own meaning away too.
    action: Option<Action>,
}

/// What a key comes to.
pub(super) enum Meaning {
    /// To be tried in this order. If none applies, the key edits text.
    Actions(Vec<Action>),
    /// It is unbound, or part of a chord.
    Nothing,
}

#[derive(serde::Serialize)]
pub(crate) struct Listed {
    pub context: String,
    pub keys: String,
    pub action: Option<String>,
    pub description: &'static str,
}

impl Default for Keymap {
    fn default() -> Self {
        let mut keymap = Self { bindings: Vec::new(), problems: Vec::new(), pending: Vec::new() };
        for (context, bindings) in DEFAULTS {
            for (chords, action) in *bindings {
                for keys in chords.split(',').flat_map(Key::chord) {
                    keymap.bind(*context, keys, Some(action.clone()));
                }
            }
        }
        keymap
    }
}

impl Keymap {
    pub(crate) fn path() -> Option<PathBuf> {
        Some(crate::claude_folder::path()?.join("keybindings.json"))
    }

    pub(super) fn of_user() -> Self {
        Self::path().map(|path| Self::read(&path)).unwrap_or_default()
    }

    /// `contexts` has the innermost first.
    pub(super) fn press(&mut self, key: Key, contexts: &[Context]) -> Meaning {
        let mut keys = std::mem::take(&mut self.pending);
        keys.push(key);
        let all = &self.bindings;
        let active = || {
            contexts.iter().flat_map(|context| all.iter().filter(move |it| it.context == *context))
        };
        let goes_on = |it: &Binding| {
            it.action.is_some() && it.keys.len() > keys.len() && it.keys.starts_with(&keys)
        };
        if active().any(goes_on) {
            self.pending = keys;
            return Meaning::Nothing;
        }
        let bound: Vec<_> =
            active().filter(|binding| binding.keys == keys).map(|it| it.action.clone()).collect();
        match bound.first() {
            Some(None) if !key.is_text() => Meaning::Nothing,
            // A key that fits no chord counts by itself, so no typing is lost.
            None if keys.len() > 1 => self.press(key, contexts),
            _ => Meaning::Actions(bound.into_iter().map_while(|action| action).collect()),
        }
    }

    pub(super) fn is_in_chord(&self) -> bool {
        !self.pending.is_empty()
    }

    /// What the key alone is bound to in this very context. `Some(None)` if it was unbound there.
    pub(super) fn action(&self, key: Key, context: Context) -> Option<Option<Action>> {
        Some(self.binding(&[key], context)?.action.clone())
    }

    /// Its first key that works in these contexts, as a hint names it.
    pub(super) fn label(&self, action: &Action, contexts: &[Context]) -> Option<String> {
        let works = |binding: &&Binding| {
            let inner = contexts.iter().take_while(|context| **context != binding.context);
            let mut inner = inner.filter_map(|context| self.binding(&binding.keys, *context));
            contexts.contains(&binding.context) && inner.all(|it| it.action.is_some())
        };
        let bound = self.bindings.iter().filter(|binding| binding.action.as_ref() == Some(action));
        bound.filter(works).map(|binding| Key::label(&binding.keys)).next()
    }

    /// Each action's key as the user has it, with what it does. One that has no key is left out.
    pub(super) fn hint(&self, contexts: &[Context], ways: &[(Action, &str)]) -> String {
        let named = ways.iter().filter_map(|(action, effect)| {
            Some(format!("{} {effect}", self.label(action, contexts)?))
        });
        named.collect::<Vec<_>>().join(" · ")
    }

    /// The keys of the prompt box, each with what it does.
    pub(super) fn summary(&self) -> impl Iterator<Item = (String, &'static str)> {
        let of_the_box = ACTIONS.iter().take_while(|(action, ..)| *action != Action::Next);
        let worth_naming = of_the_box.filter(|(action, ..)| *action != Action::Newer);
        worth_naming.filter_map(|(action, _, description)| {
            Some((self.label(action, OF_BOX)?, *description))
        })
    }

    pub(crate) fn listed(&self) -> Vec<Listed> {
        let mut bindings: Vec<_> = self.bindings.iter().collect();
        bindings.sort_by_key(|binding| binding.context as u8);
        let listed = bindings.into_iter().map(|Binding { context, keys, action }| {
            let known = ACTIONS.iter().find(|(known, ..)| Some(known) == action.as_ref());
            let action = match action {
                Some(Action::Command(name)) => Some(format!("command:{name}")),
                _ => known.map(|(_, names, _)| names[0].to_owned()),
            };
            let (context, description) =
                (format!("{context:?}"), known.map_or("", |known| known.2));
            Listed { context, keys: Key::label(keys), action, description }
        });
        listed.collect()
    }

    fn binding(&self, keys: &[Key], context: Context) -> Option<&Binding> {
        self.bindings.iter().find(|it| it.context == context && it.keys == keys)
    }

    fn bind(&mut self, context: Context, keys: Vec<Key>, action: Option<Action>) {
        self.bindings.retain(|known| known.context != context || known.keys != keys);
        self.bindings.push(Binding { context, keys, action });
    }
}

impl Action {
    fn named(name: &str) -> Option<Self> {
        #[cfg(debug_assertions)]
        if name == "debug:panic" {
            return Some(Self::Panic);
        }
        let is_named = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        let known =
            ACTIONS.iter().find(|(_, names, _)| is_named(names)).map(|(action, ..)| action.clone());
        known.or_else(|| Some(Self::Command(name.strip_prefix("command:")?.to_owned())))
    }
}
