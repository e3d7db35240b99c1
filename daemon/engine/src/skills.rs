//! Skills as the engine has them: which a session has, and what one becomes when it is used.

mod arguments;
mod listing;
mod quoting;
pub(crate) mod tool;
pub(crate) mod wording;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use clauded_policy::{RuleKind, check_rule};
use clauded_proto::{Env, SessionId, SettingsParams, SkillListResponse, SkillSource, one_line};
use clauded_settings::{
    OnBroken, Piece, Skill, SkillFields, SkillFolders, Skills, Surroundings, fill_variables, pieces,
};

use self::arguments::Arguments;
pub(crate) use self::listing::Listing;
use crate::hooks::{AddedHooks, Backing};
use crate::log::record::Setup;
use crate::log::skills::{Fork, SkillRules, SkillUse};
use crate::log::{Log, State};
use crate::permissions::Permissions;
use crate::setup::Draft;
use crate::tuning::{parse_effort, wanted_effort};
use crate::{Engine, EngineError, blocking, wire_name};

const NAME_CHARS: usize = 100;
/// Of a skill with its arguments filled in.
const FILLED_BYTES: usize = 2 << 20;

/// A skill that is ready to be stored, and what the user should know of it.
pub(crate) struct Prepared {
    pub(crate) skill: SkillUse,
    pub(crate) notices: Vec<String>,
}

/// The session in which a skill is used.
pub(crate) struct User<'a> {
    pub(crate) state: &'a State,
    pub(crate) permissions: &'a Permissions,
    pub(crate) env: &'a Env,
}

impl Engine {
    pub async fn skill_list(
        &self,
        params: SettingsParams,
    ) -> Result<SkillListResponse, EngineError> {
        let Skills { all, problems, .. } = self.skills_of(params).await?;
        Ok(SkillListResponse { skills: all.values().map(Skill::about).collect(), problems })
    }

    pub(crate) async fn skills_of(&self, params: SettingsParams) -> Result<Skills, EngineError> {
        if let (Some(id), None) = (&params.session_id, &params.new_session) {
            return self.stored_skills(id).await;
        }
        let (_, Draft { setup, permissions, .. }) =
            self.subject(params.session_id, params.new_session, OnBroken::Fail).await?;
        Ok(self.find_skills(&setup, &permissions, BTreeSet::new()).await)
    }

    /// With those that the files of its conversation bring.
    pub(crate) async fn skills_in(&self, state: &State, permissions: &Arc<Permissions>) -> Skills {
        let touched = state.conversation.seen_files.keys().cloned().collect();
        self.find_skills(&state.setup, permissions, touched).await
    }

    /// Reads a skill's body, and fills in all but the output of its commands. The error is for
    /// whoever named it.
    pub(crate) fn prepare_skill(
        &self,
        skill: &Skill,
        arguments: &str,
        User { state, permissions, env }: &User<'_>,
    ) -> Result<Prepared, String> {
        let name = &skill.name;
        let (mut fields, body) = skill.load()?;
        let (settings, mut notices) = (&permissions.settings, Vec::new());
        let is_users = !matches!(skill.source, SkillSource::Bundled | SkillSource::Managed);
        let mut refusal = (is_users && settings.flag("disableSkillShellExecution") == Some(true))
            .then_some("disableSkillShellExecution is set");
        if let Some(project) =
            skill.project.as_ref().filter(|_| skill.is_distrusted && !fields.powers().is_empty())
        {
            notices.push(format!(
                "The skill {name} gives only its text and restrictions until you run `claudectl \
                 trust` in {}. Then it {}.",
                project.display(),
                fields.powers().join("; "),
            ));
            refusal = Some("the project is not trusted");
            (fields.model, fields.effort, fields.hooks) = (None, None, None);
            fields.allowed_tools.clear();
        }
        let mut leave_out = |field: &str, cause: &dyn std::fmt::Display| {
            notices.push(format!("The skill {name} runs without {field}: {cause}."));
        };
        let model = fields.model.as_ref().and_then(|model| {
            self.checked_model(self.catalog.successor(model), settings, &state.env.access.pins)
                .map_err(|it| leave_out("its model", &it))
                .ok()
        });
        let effort = fields.effort.as_ref().and_then(|level| {
            parse_effort(level).or_else(|| {
                leave_out("its effort", &"the levels are low, medium, high, xhigh and max");
                None
            })
        });

        let variable = |name: &str| match name {
            "CLAUDE_SKILL_DIR" => Some(skill.directory()?.display().to_string()),
            "CLAUDE_PROJECT_DIR" => Some(settings.project.display().to_string()),
            "CLAUDE_SESSION_ID" => Some(state.session.session_id.to_string()),
            "CLAUDE_EFFORT" => {
                let effort = effort.unwrap_or_else(|| wanted_effort(state, settings, env));
                Some(wire_name(&effort))
            }
            _ => skill.plugin.as_ref()?.value_for_model(name),
        };
        let filled = |rules: &[String]| -> Vec<_> {
            rules.iter().map(|rule| fill_variables(rule, variable)).collect()
        };
        check_restrictions(&fields)?;
        let (mut allowed, denied) =
            (filled(&fields.allowed_tools), filled(&fields.disallowed_tools));
        allowed.retain(|rule| {
            check_rule(RuleKind::Allow, rule).map_err(|it| leave_out("one rule", &it)).is_ok()
        });
        if let Some(plugin) = skill.plugin.as_ref().filter(|_| body.contains("CLAUDE_PLUGIN_DATA"))
        {
            plugin.create_data_folder();
        }

        let typed_arguments = arguments.to_owned();
        let mut arguments = Arguments::new(arguments, &fields.arguments, &variable);
        let (mut filled, mut mentions, mut bytes) = (Vec::new(), String::new(), 0);
        for piece in pieces(&body) {
            let room = FILLED_BYTES.saturating_sub(bytes);
            let piece = match (piece, refusal, fields.shell.as_deref()) {
                (Piece::Text(text), ..) => {
                    mentions += &fill_variables(&text, variable);
                    Piece::Text(arguments.fill_text(&text, room)?)
                }
                (Piece::Command(command), Some(cause), _) => {
                    Piece::Text(wording::not_run(&command, cause))
                }
                (Piece::Command(command), None, None | Some("bash")) => {
                    Piece::Command(arguments.fill_command(&command, room)?)
                }
                (Piece::Command(_), None, Some(shell)) => {
                    return Err(format!("its commands need {shell}, and only bash is supported"));
                }
            };
            let (Piece::Text(text) | Piece::Command(text)) = &piece;
            bytes += text.len();
            filled.push(piece);
        }
        filled.extend(arguments.unused().map(|text| Piece::Text(format!("\n\nARGUMENTS: {text}"))));

        let fork = fields.is_forked.then(|| Fork {
            agent: fields.agent.clone(),
            model: model.clone(),
            is_background: fields.is_background,
        });
        let hooks = fields.hooks.take().map(|hooks| {
            let mut variables = skill.plugin.as_ref().map(|it| it.variables()).unwrap_or_default();
            variables
                .extend(variable("CLAUDE_SKILL_DIR").map(|it| ("CLAUDE_SKILL_DIR".into(), it)));
            let backing = match (&skill.plugin, &skill.project) {
                (Some(plugin), _) => Some(Backing::Plugin(plugin.id.clone())),
                (_, Some(project)) if *project == settings.project => Some(Backing::Trust),
                (_, project) => project.clone().map(Backing::TrustIn),
            };
            AddedHooks::new(format!("the skill {name}"), hooks, variables, backing)
        });
        notices.extend(hooks.iter().flat_map(|added| added.set(permissions).problems.clone()));
        let skill = SkillUse {
            id: format!("skill_{}", &uuid::Uuid::new_v4().simple().to_string()[..12]).into(),
            name: name.clone(),
            is_typed: false,
            directory: skill.resources().and(skill.directory()).map(Into::into),
            resources: skill.resources().map(Into::into),
            pieces: filled,
            mentions: clauded_settings::references(&mentions).into_iter().map(|it| it.0).collect(),
            rules: SkillRules { file: skill.path().map(Into::into), allowed, denied },
            model: model.filter(|_| fork.is_none()),
            effort,
            fork,
            source: Some(skill.source),
            arguments: typed_arguments,
            hooks,
        };
        Ok(Prepared { skill, notices })
    }

    async fn stored_skills(&self, id: &SessionId) -> Result<Skills, EngineError> {
        let log = Log::load(&self.store, id, u64::MAX).await?;
        let permissions = self.permissions.load(log.state().scope(), OnBroken::UseLastGood)?;
        Ok(self.skills_in(log.state(), &permissions).await)
    }

    pub(crate) async fn find_skills(
        &self,
        setup: &Setup,
        permissions: &Arc<Permissions>,
        touched: BTreeSet<PathBuf>,
    ) -> Skills {
        let (finder, folders) = (self.finder(setup, permissions), Arc::clone(&self.skill_folders));
        blocking(move || finder.look(|around| usable(around, &folders, &touched))).await
    }
}

/// Without those whose restrictions could not be applied.
pub(crate) fn usable(
    around: &Surroundings<'_>,
    folders: &SkillFolders,
    touched: &BTreeSet<PathBuf>,
) -> Skills {
    let mut skills = Skills::load(around, folders, touched);
    let unsound = skills
        .all
        .values()
        .filter_map(|skill| Some((skill.name.clone(), check_restrictions(&skill.fields).err()?)));
    for (name, cause) in unsound.collect::<Vec<_>>() {
        skills.reject(&name, cause);
    }
    skills
}

/// The error is for a model that named it. It must use the very name that rules are matched against.
pub(crate) fn for_model<'a>(skills: &'a Skills, name: &str) -> Result<&'a Skill, String> {
    let shown = one_line(name, NAME_CHARS);
    match (skills.find(name), skills.broken.get(name)) {
        (Some(skill), _) if !skill.is_for_model => Err(format!(
            "Only the user can start the skill {shown}. Don't do its steps another way; tell the \
             user if it is needed."
        )),
        (Some(skill), _) if skill.name == name => Ok(skill),
        (Some(skill), _) => Err(format!("Call it by its whole name, {}.", skill.name)),
        (None, Some(cause)) => Err(cause.clone()),
        (None, None) => Err(format!("There is no skill {shown}. Use only names that are listed.")),
    }
}

fn check_restrictions(fields: &SkillFields) -> Result<(), String> {
    let mut checks = fields.disallowed_tools.iter().map(|rule| check_rule(RuleKind::Deny, rule));
    checks.find_map(Result::err).map_or(Ok(()), |it| Err(format!("in `disallowed-tools`, {it}")))
}
