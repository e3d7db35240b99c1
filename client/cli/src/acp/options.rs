//! What the user can choose in the editor: the mode, the model and the effort.

use agent_client_protocol::v1::schema::{self as acp, SessionConfigOptionCategory as Category};
use clauded_proto::{Effort, ModelChoice, PermissionMode, Session, UpdateParams, one_line};
use serde::de::DeserializeOwned;

use super::editor::{Outcome, invalid};
use crate::text::units::{tokens, wire_name};

pub(super) const MODE: &str = "mode";
const MODEL: &str = "model";
const EFFORT: &str = "effort";
/// The effort of a session that has none of its own.
const UNSET: &str = "default";

const MODES: [(PermissionMode, &str, &str); 6] = [
    (PermissionMode::Default, "Ask", "Reading in the project is free, and the rest asks"),
    (PermissionMode::AcceptEdits, "Accept edits", "Editing files in the project is free too"),
    (PermissionMode::Plan, "Plan", "Nothing changes until you have approved a plan"),
    (PermissionMode::Auto, "Auto", "A model judges what the rules leave open"),
    (PermissionMode::DontAsk, "Don't ask", "Whatever would ask is denied"),
    (PermissionMode::BypassPermissions, "Bypass permissions", "All runs that no rule holds back"),
];

#[derive(Default)]
pub(super) struct Options {
    pub models: Vec<ModelChoice>,
    pub may_bypass: bool,
}

impl Options {
    pub(super) fn modes(&self, session: &Session) -> acp::SessionModeState {
        let is_offered = |mode: PermissionMode| {
            mode != PermissionMode::BypassPermissions
                || self.may_bypass
                || mode == session.permission_mode
        };
        let modes = MODES.into_iter().filter(|(mode, ..)| is_offered(*mode));
        let modes = modes.map(|(mode, name, about)| {
            acp::SessionMode::new(wire_name(mode), name).description(about)
        });
        acp::SessionModeState::new(wire_name(session.permission_mode), modes.collect())
    }

    pub(super) fn all(&self, session: &Session) -> Vec<acp::SessionConfigOption> {
        let option = |(id, name, category): (&'static str, &str, Category), current: String| {
            acp::SessionConfigOption::select(id, name, current, self.values(id, session))
                .category(category)
        };
        let model = self.model(&session.model).map_or(&session.model, |model| &model.id);
        let mut options = vec![
            option((MODE, "Mode", Category::Mode), wire_name(session.permission_mode)),
            option((MODEL, "Model", Category::Model), model.clone()),
        ];
        if !self.values(EFFORT, session).is_empty() {
            let effort = session.effort.map_or_else(|| UNSET.to_owned(), wire_name);
            options.push(option((EFFORT, "Effort", Category::ThoughtLevel), effort));
        }
        options
    }

    /// Refuses whatever was not offered.
    pub(super) fn change(&self, session: &Session, id: &str, value: &str) -> Outcome<UpdateParams> {
        let value = self.model(value).filter(|_| id == MODEL).map_or(value, |model| &model.id);
        let offered: Vec<_> =
            self.values(id, session).iter().map(|it| it.value.to_string()).collect();
        if offered.is_empty() {
            return Err(invalid(format!("this session has no option `{}`", one_line(id, 80))));
        }
        if !offered.iter().any(|it| it == value) {
            return Err(invalid(format!("the {id} must be one of {}", offered.join(", "))));
        }
        let unchanged = UpdateParams::new(session.session_id.clone());
        Ok(match id {
            MODE => UpdateParams { permission_mode: named(value), ..unchanged },
            MODEL => UpdateParams { model: Some(value.to_owned()), ..unchanged },
            _ => UpdateParams { effort: named(value), ..unchanged },
        })
    }

    pub(super) fn model(&self, name: &str) -> Option<&ModelChoice> {
        self.models.iter().find(|model| model.id == name || model.name == name)
    }

    /// The current one is always among them.
    fn values(&self, id: &str, session: &Session) -> Vec<acp::SessionConfigSelectOption> {
        let value =
            |value: &str, name: &str| acp::SessionConfigSelectOption::new(value.to_owned(), name);
        let model = self.model(&session.model);
        match id {
            MODE => {
                let modes = self.modes(session).available_modes.into_iter();
                modes
                    .map(|mode| value(&mode.id.0, &mode.name).description(mode.description))
                    .collect()
            }
            MODEL => {
                let known = self.models.iter().map(|model| {
                    let about = format!("{}, with a window of {}", model.id, tokens(model.window));
                    value(&model.id, &model.name).description(about)
                });
                known
                    .chain(model.is_none().then(|| value(&session.model, &session.model)))
                    .collect()
            }
            EFFORT if model.is_some_and(|model| !model.efforts.is_empty()) => {
                let mut efforts = vec![Effort::Auto];
                efforts.extend(model.iter().flat_map(|model| &model.efforts));
                efforts.extend(session.effort.filter(|effort| !efforts.contains(effort)));
                let unset = session.effort.is_none().then(|| value(UNSET, "As in the settings"));
                let efforts = efforts.into_iter().map(wire_name).map(|name| value(&name, &name));
                unset.into_iter().chain(efforts).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn named<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_value(name.into()).ok()
}
