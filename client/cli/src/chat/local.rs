//! The slash commands that only change this screen. The daemon has all others.

use clauded_connection::ConnectionState;
use clauded_proto::{EditorMode, TimeMs};

use super::lookups::Lookup;
use super::picker::Picker;
use super::requests::Request;
use super::state::{Chat, Effect, Leaving};
use super::vim::Vim;
use crate::text::theme::{self, BAD, FAINT};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Local {
    Agents,
    Buddy,
    Copy,
    Doctor,
    End,
    Exit,
    Help,
    Keybindings,
    Model,
    New,
    Rename,
    Resume,
    Rewind,
    Theme,
    Vim,
}

pub(super) const COMMANDS: &[(Local, &str, &str, &str)] = &[
    (Local::Agents, "tasks", "", "Show the agents and background commands, to open or stop one."),
    (Local::Buddy, "buddy", "[mute]", "Hatch a small companion, or mute it."),
    (Local::Copy, "copy", "", "Copy the last reply to the clipboard."),
    (Local::Doctor, "doctor", "", "Check the daemon, the settings and the key."),
    (Local::End, "end", "", "End the session with its turn and its processes, and leave."),
    (Local::Exit, "exit", "", "Leave. The session's work goes on."),
    (Local::Exit, "quit", "", "The same as /exit."),
    (Local::Help, "help", "", "List the commands."),
    (Local::Keybindings, "keybindings", "", "Edit keybindings.json."),
    (Local::Model, "model", "", "Pick the model and its effort."),
    (Local::New, "new", "", "Start another session. This one goes on."),
    (Local::Rename, "rename", "<title>", "Give the session a title."),
    (Local::Resume, "resume", "[id]", "Go to another session."),
    (Local::Rewind, "rewind", "", "Go back to before a prompt."),
    (Local::Theme, "theme", "[name]", "Pick the colours."),
    (Local::Vim, "vim", "", "Switch Vim mode on or off."),
];

impl Chat {
    /// Returns whether the text was such a command.
    pub(super) fn run_local(&mut self, text: &str, now_ms: TimeMs) -> bool {
        let Some(typed) = text.strip_prefix('/') else { return false };
        let (name, argument) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
        let Some((local, ..)) = COMMANDS.iter().find(|(_, known, ..)| *known == name) else {
            return false;
        };
        let is_daemons = self.menu.commands.iter().any(|command| command.name == name);
        match (local, argument.trim()) {
            (Local::Model, "") => self.picker = Some(Picker::of_models(self)),
            (Local::Rewind, "") => self.open_rewind(),
            (Local::Help, _) => self.look(Lookup::Help),
            (Local::Model | Local::Rewind, _) => return false,
            // The user's own skill wins.
            _ if is_daemons => return false,
            (Local::New | Local::Resume, _) if self.connection != ConnectionState::Connected => {
                self.flash("that needs the daemon", now_ms)
            }
            (Local::Agents, "") => self.open_agents(),
            (Local::Buddy, wish @ ("" | "mute" | "off" | "unmute" | "on")) => {
                self.requests.push(Request::Buddy { muted: matches!(wish, "mute" | "off") });
            }
            (Local::Copy, "") if self.last_reply.is_empty() => {
                self.flash("there is no reply to copy", now_ms)
            }
            (Local::Copy, "") => {
                self.effect = Some(Effect::Copy(self.last_reply.clone()));
                self.flash("sent to the terminal's clipboard", now_ms);
            }
            (Local::Doctor, "") => self.look(Lookup::Doctor),
            (Local::End, "") if self.session_id().is_some() || !self.unsent.is_empty() => {
                self.requests.push(Request::Close);
                self.is_ending = true;
            }
            (Local::End | Local::Exit, "") => self.leaving = Some(Leaving::Detach),
            (Local::Keybindings, "") => self.effect = Some(Effect::EditKeys),
            (Local::New, "") => self.leaving = Some(Leaving::ForNew),
            (Local::Rename, _) if self.session_id().is_none() => {
                self.flash("there is no session yet", now_ms)
            }
            (Local::Rename, title) if !title.is_empty() => {
                self.requests.push(Request::Rename(title.to_owned()))
            }
            (Local::Resume, id) => self.effect = Some(Effect::Resume(id.to_owned())),
            (Local::Theme, "") => self.picker = Some(Picker::of_themes(self)),
            (Local::Theme, name) if theme::NAMES.iter().any(|(known, _)| *known == name) => {
                self.choose_theme(name)
            }
            (Local::Vim, "") => {
                self.vim = self.vim.is_none().then(Vim::default);
                let (mode, word) = if self.vim.is_some() {
                    (EditorMode::Vim, "on")
                } else {
                    (EditorMode::Normal, "off")
                };
                self.requests.push(Request::Configure { theme: None, editor_mode: Some(mode) });
                self.transcript.note(&format!("Vim mode is {word}."), FAINT);
            }
            _ => self
                .transcript
                .note(&format!("that is no use of /{name}; type / to see the commands"), BAD),
        }
        true
    }

    pub(super) fn choose_theme(&mut self, name: &str) {
        theme::Theme::named(name).apply();
        self.setup.theme = Some(name.to_owned());
        self.requests.push(Request::Configure { theme: Some(name.to_owned()), editor_mode: None });
        self.transcript.note(&format!("The theme is {name}."), FAINT);
    }
}
