//! Starts the skills that the user types and that the model calls.

use std::fmt::Write;
use std::sync::Arc;

use clauded_policy::Access;
use clauded_proto::{BlobId, ContentBlock, one_line};
use clauded_settings::{Skill, Skills};

use super::Actor;
use crate::EngineError;
use crate::log::PendingCall;
use crate::log::record::{Prompt, Record};
use crate::log::skills::{SkillUse, TurnSkills};
use crate::permissions::Permissions;
use crate::skills::{Prepared, User, for_model, tool};
use crate::slash::{DESCRIPTION_CHARS, SKILL_PREFIX, is_built_in, typed_name};

/// In one prompt, as in `/write-tests /fix-issue 123`.
const STACKED_SKILLS: usize = 6;

impl Actor {
    /// The skills that a prompt starts with. There are none if it is anything else.
    pub(super) async fn typed_skills(
        &mut self,
        content: &[ContentBlock],
        permissions: &Arc<Permissions>,
    ) -> Result<Vec<Prepared>, EngineError> {
        let Some(ContentBlock::Text { text }) = content.first() else { return Ok(Vec::new()) };
        let Some((first, _)) = split_name(text).filter(|(name, _)| !is_built_in(name)) else {
            return Ok(Vec::new());
        };
        let skills = self.engine.skills_in(self.log.state(), permissions).await;
        if let Some(cause) = skills.broken.get(first) {
            return Err(EngineError::invalid(cause));
        }
        let (mut named, mut arguments) = (Vec::<&Skill>::new(), text.as_str());
        while let Some((name, rest)) = split_name(arguments)
            && let Some(skill) = find_typed(&skills, name)
            && named.len() < STACKED_SKILLS
            && named.first().is_none_or(|it| !it.fields.is_forked && !skill.fields.is_forked)
        {
            named.push(skill);
            arguments = rest;
        }
        let user = User { state: self.log.state(), permissions, env: &self.env };
        let prepared = named.into_iter().map(|skill| {
            let prepared = match skill.is_for_user {
                true => self.engine.prepare_skill(skill, arguments, &user),
                false => Err("its `user-invocable`, or `skillOverrides`, says so".into()),
            };
            // Typing a workflow's name is consent to it, unless it is a stranger's.
            let consent = (skill.fields.is_workflow && !skill.is_distrusted)
                .then(|| format!("{}({})", crate::workflows::tool::NAME, skill.name));
            let prepared = prepared.map(|mut prepared| {
                prepared.skill.rules.allowed.extend(consent);
                prepared
            });
            prepared.map_err(|it| EngineError::invalid(format!("/{} can't run: {it}", skill.name)))
        });
        prepared.collect()
    }

    /// Returns the prompt's `seq`.
    pub(super) fn take_typed_skills(
        &mut self,
        mut prompt: Prompt,
        hash: BlobId,
        skills: Vec<Prepared>,
    ) -> u64 {
        let mut told = Vec::new();
        for Prepared { mut skill, notices } in skills {
            skill.is_typed = true;
            prompt.options.skills.loading.push(skill);
            told.extend(notices);
        }
        let seq = self.log.append_prompt(prompt, hash);
        for text in told {
            self.log.append(Record::Notice { text });
        }
        seq
    }

    /// `None` unless the call loads a skill with which the model would widen its own permissions.
    pub(super) async fn skills_access(
        &mut self,
        call: &PendingCall,
        permissions: &Arc<Permissions>,
    ) -> Option<Access> {
        let (name, _) = (call.name == tool::NAME).then(|| tool::wanted(&call.input))?;
        let skills = self.engine.skills_in(self.log.state(), permissions).await;
        let skill = for_model(&skills, name).ok().filter(|skill| !skill.is_distrusted)?;
        let grants = skill.load().ok()?.0.grants().join(", and ");
        (!grants.is_empty()).then(|| Access::Skill { name: skill.name.clone(), grants })
    }

    /// For any call that is about to start. The error is for the model.
    pub(super) async fn load_called_skill(
        &mut self,
        call: &PendingCall,
        permissions: &Arc<Permissions>,
    ) -> Result<(), String> {
        let state = self.log.state();
        let mut loading = state.turn.iter().flat_map(|turn| &turn.options.skills.loading);
        // After a crash the call starts again, and its skill is there already.
        if call.name != tool::NAME || loading.any(|skill| skill.id == call.id) {
            return Ok(());
        }
        let (name, arguments) = tool::wanted(&call.input);
        let skills = self.engine.skills_in(state, permissions).await;
        let user = User { state: self.log.state(), permissions, env: &self.env };
        let prepared = self.engine.prepare_skill(for_model(&skills, name)?, arguments, &user);
        let Prepared { mut skill, notices } =
            prepared.map_err(|cause| format!("The skill {name} can't be loaded: {cause}."))?;
        skill.id = call.id.clone();
        self.append_skill(Prepared { skill, notices });
        Ok(())
    }

    /// Loads the skills that an agent's definition lists, as its conversation begins.
    pub(super) async fn preload_skills(&mut self) {
        let state = self.log.state();
        let is_opening = state.conversation.epoch.is_none()
            && state.turn.as_ref().is_some_and(|turn| turn.options.command.is_none());
        let names = state.setup.role.skills.clone();
        // Settings that can't be read pause the turn at its next step.
        let permissions = (is_opening && !names.is_empty()).then(|| self.reload_permissions().ok());
        let Some(permissions) = permissions.flatten() else { return };
        let skills = self.engine.skills_in(self.log.state(), &permissions).await;
        let agent_type = self.log.state().setup.role.agent_type.clone().unwrap_or_default();
        for name in names {
            // A plugin's agent means that plugin's skill.
            let beside = agent_type.split_once(':').map(|(plugin, _)| format!("{plugin}:{name}"));
            let found =
                beside.and_then(|name| skills.all.get(&name)).or_else(|| skills.find(&name));
            let is_allowed = |skill: &&Skill| {
                let input = serde_json::json!({ "skill": skill.name });
                skill.is_for_model && !permissions.rules.denies_call(tool::NAME, &input)
            };
            let user = User { state: self.log.state(), permissions: &permissions, env: &self.env };
            let prepared = match found.filter(is_allowed) {
                Some(skill) => self.engine.prepare_skill(skill, "", &user),
                None => Err("there is none of that name that a model may use".into()),
            };
            match prepared {
                // The agent's definition says what it runs on.
                Ok(Prepared { skill, notices }) => {
                    let skill = SkillUse { model: None, effort: None, fork: None, ..skill };
                    self.append_skill(Prepared { skill, notices });
                }
                Err(cause) => {
                    let text = format!("The agent starts without the skill {name}: {cause}.");
                    self.log.append(Record::Notice { text });
                }
            }
        }
    }

    /// For an agent that is being started. A skill's own call is the only one of its turn.
    pub(super) fn skills_passed_on(&self) -> TurnSkills {
        let turn = self.log.state().turn.as_ref();
        let passed =
            turn.map(|it| it.options.skills.passed_on(it.calls.first().map(|call| &call.id)));
        passed.unwrap_or_default()
    }

    fn append_skill(&mut self, Prepared { skill, notices }: Prepared) {
        self.log.append(Record::SkillCalled(Box::new(skill)));
        for text in notices {
            self.log.append(Record::Notice { text });
        }
    }

    pub(super) async fn current_skills(&mut self) -> Result<Skills, EngineError> {
        let permissions = self.read_permissions(&self.log.state().setup)?;
        Ok(self.engine.skills_in(self.log.state(), &permissions).await)
    }

    pub(super) async fn describe_skills(&mut self) -> Result<String, EngineError> {
        let (skills, mut text) = (self.current_skills().await?, String::new());
        for about in skills.all.values().map(Skill::about) {
            let (name, description) = (typed_name(&about.name), &about.description);
            let description = one_line(description, DESCRIPTION_CHARS);
            let _ = writeln!(text, "/{name} ({})\n    {description}", about.remarks().join(", "));
        }
        if text.is_empty() {
            text += "There are no skills.\n";
        }
        Ok(text + &skills.problems.join("\n"))
    }
}

/// The word after a leading `/`, and the rest.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let rest = text.strip_prefix('/')?;
    let (name, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    Some((name, rest.trim_start()))
}

fn find_typed<'a>(skills: &'a Skills, name: &str) -> Option<&'a Skill> {
    let plain = || skills.all.get(name.strip_prefix(SKILL_PREFIX)?);
    skills.find(name).filter(|_| !is_built_in(name)).or_else(plain)
}
