//! Turns the parameters of a session into what is stored for it, within what its settings allow.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clauded_model::Pins;
use clauded_policy::RuleKind;
use clauded_proto::{
    ClientSetup, CreateParams, Effort, Env, ErrorCode, Layer, PermissionMode, RequestOptions,
    SessionId, limits, one_line,
};
use clauded_settings::{AgentDefinition, FlagSettings, OnBroken, Settings, Sources, looks_secret};
use serde_json::{Map, Value};

use crate::hooks::AddedHooks;
use crate::keys::{Admitted, with_settings};
use crate::log::record::Setup;
use crate::log::run_options::RunOptions;
use crate::permissions::{Permissions, Scope};
use crate::structured::OutputSchema;
use crate::tuning::OPUS_PLAN;
use crate::{Engine, EngineError};

const MODEL_NAME_BYTES: usize = 256;
const BETAS_BYTES: usize = 2000;

/// A session that may or may not come to be.
pub(crate) struct Draft {
    pub(crate) cwd: PathBuf,
    pub(crate) setup: Setup,
    pub(crate) allowed_tools: Vec<String>,
    pub(crate) mode: PermissionMode,
    /// The client's, before the settings add to it.
    pub(crate) env: Env,
    pub(crate) model: Option<String>,
    pub(crate) effort: Option<Effort>,
    pub(crate) permissions: Arc<Permissions>,
}

impl Engine {
    pub(crate) async fn draft(
        &self,
        id: &SessionId,
        params: CreateParams,
        on_broken: OnBroken,
    ) -> Result<Draft, EngineError> {
        let cwd = checked_directory("cwd", &params.cwd)?;
        let mut env = match params.env {
            Some(env) => env,
            None => self.login_env(id).await,
        };
        let sources = Sources {
            layers: checked_layers(params.setting_sources)?,
            flag: params.settings.map(|settings| flag_settings(settings, &mut env)).transpose()?,
            plugin_dirs: checked_plugin_dirs(params.plugin_dirs.unwrap_or_default())?,
            is_bare: params.bare,
            ..self.sources_in(&env)
        };
        let mut setup = Setup {
            tools: params.tools.map(|names| self.known_tools(names)).transpose()?,
            disallowed_tools: checked_rules(RuleKind::Deny, params.disallowed_tools)?,
            system_prompt: params.system_prompt,
            append_system_prompt: params.append_system_prompt,
            output_schema: params.output_schema.map(OutputSchema::checked).transpose()?,
            fallback_model: None,
            directories: checked_directories(params.additional_directories)?,
            sandbox: params.sandbox,
            skill_folders: Vec::new(),
            mcp: self.checked_mcp(params.mcp.unwrap_or_default())?,
            sources,
            agents: params.agents.map(checked_agents).transpose()?,
            agent_teams: params.agent_teams,
            client: params.client.map(checked_client).transpose()?,
            request_options: checked_request_options(params.request_options.unwrap_or_default())?,
            run: RunOptions::checked(params.run)?,
            ..Setup::default()
        };
        setup.put_in_force(setup.run.clone());
        let allowed_tools = checked_rules(RuleKind::Allow, params.allowed_tools)?;
        let scope = Scope { cwd: &cwd, setup: &setup, allowed_tools: &allowed_tools, turn: None };
        let mut permissions = self.permissions.load(scope, on_broken)?;
        let (mut mode, mut model, mut effort) =
            (params.permission_mode, params.model, params.effort);
        permissions.check_mode(mode)?;
        if let Some(name) = params.agent.as_deref().or(permissions.settings.text("agent")) {
            let definitions = self.definitions(&setup, &permissions).await;
            let definition = definitions.find(name).map_err(EngineError::invalid)?;
            setup.take_role(definition);
            let prompt = Some(definition.prompt.clone()).filter(|prompt| !prompt.is_empty());
            setup.system_prompt = prompt.or(setup.system_prompt);
            (mode, effort) = (mode.or(definition.permission_mode), effort.or(definition.effort));
            model = model.or(definition
                .about
                .model
                .as_ref()
                .map(|it| self.catalog.successor(it).into()));
            let scope =
                Scope { cwd: &cwd, setup: &setup, allowed_tools: &allowed_tools, turn: None };
            permissions = self.permissions.load(scope, on_broken)?;
        }
        if params.coordinator || crate::window::is_set(&env, "CLAUDE_CODE_COORDINATOR_MODE") {
            setup.become_coordinator();
        }
        let mode = mode.or(permissions.settings.default_mode()).unwrap_or_default();
        let fallback = params.fallback_model.map(|name| {
            let pins = Pins::of(&with_settings(env.clone(), &permissions.settings));
            self.checked_model(&name, &permissions.settings, &pins)
        });
        setup.fallback_model = fallback.transpose()?;
        Ok(Draft {
            cwd,
            setup,
            allowed_tools,
            mode: permissions.permitted(mode),
            env,
            model,
            effort,
            permissions,
        })
    }

    /// The id of a model that the user named, if the settings let them use it.
    pub(crate) fn checked_model(
        &self,
        name: &str,
        settings: &Settings,
        pins: &Pins,
    ) -> Result<String, EngineError> {
        if name == "default" {
            return Ok(self.default_model(settings, pins));
        }
        let id = self.model_id(name, pins);
        if let Some((provider, "")) = self.catalog.provider_of(&id) {
            let message =
                format!("name a model after `{}/`; `claudectl models` lists them", provider.name);
            return Err(EngineError::invalid(message));
        }
        if id.is_empty() || id.len() > MODEL_NAME_BYTES || id.contains(char::is_control) {
            return Err(EngineError::invalid("that is no model's name; try `sonnet` or `opus`"));
        }
        if self.is_denied(&id, settings) {
            let message = format!("{id} is among the deniedModels of the settings; choose another");
            return Err(EngineError::new(ErrorCode::Forbidden, message));
        }
        if !self.is_available(&id, settings, pins) {
            let names: Vec<_> = settings.texts("availableModels").collect();
            let advice =
                if names.is_empty() { "only `default`".to_owned() } else { names.join(", ") };
            let message =
                format!("{id} is not among the availableModels of the settings: {advice}");
            return Err(EngineError::new(ErrorCode::Forbidden, message));
        }
        Ok(id)
    }

    /// The model that a new session would have. What would refuse it is for others to report.
    pub(crate) fn first_model(
        &self,
        named: Option<String>,
        admitted: &Admitted,
        settings: &Settings,
    ) -> String {
        let name = named.or(admitted.model.clone()).unwrap_or_else(|| "default".into());
        self.checked_model(&name, settings, &admitted.stored.access.pins).unwrap_or(name)
    }

    /// A model that stands in for an alias is available where that alias is, if it is of no other family.
    pub(crate) fn is_available(&self, id: &str, settings: &Settings, pins: &Pins) -> bool {
        let is_other = |alias: &str| {
            self.catalog.quick_model_beside(id).is_some() && !self.catalog.covers(alias, id)
        };
        let mut aliases = pins.aliases_of(id).filter(|alias| !is_other(alias));
        !self.is_denied(id, settings)
            && (self.is_listed(id, settings)
                || aliases.any(|alias| self.is_listed(&self.catalog.model_id(alias), settings)))
    }

    fn is_denied(&self, id: &str, settings: &Settings) -> bool {
        let id = if id == OPUS_PLAN { &self.catalog.model_id("sonnet") } else { id };
        settings.texts("deniedModels").any(|name| self.catalog.covers(name, id))
    }

    fn is_listed(&self, id: &str, settings: &Settings) -> bool {
        // It plans with Opus only where that is available too.
        let id = if id == OPUS_PLAN { &self.catalog.model_id("sonnet") } else { id };
        let mut listed = settings.texts("availableModels").peekable();
        if listed.peek().is_none() {
            let is_limited = settings.all("availableModels").next().is_some();
            return !is_limited || id == self.catalog.model_id(&self.config.model.default);
        }
        listed.any(|name| self.catalog.covers(name, id))
    }

    /// The first of these that is available: that of the settings, of the config, of the list, any other.
    fn default_model(&self, settings: &Settings, pins: &Pins) -> String {
        let named = settings
            .text("model")
            .filter(|name| *name != "default")
            .map(|name| self.catalog.successor(name));
        let wanted = named
            .into_iter()
            .chain([&*self.config.model.default])
            .chain(settings.texts("availableModels"))
            .chain(["sonnet", "haiku", "opus"]);
        let mut ids = wanted.map(|name| self.model_id(name, pins));
        ids.find(|id| self.is_available(id, settings, pins)).unwrap_or_default()
    }

    pub(crate) fn known_tools(&self, names: Vec<String>) -> Result<Vec<String>, EngineError> {
        // Rules and agents' definitions know it by its former name too.
        let current = |name: String| if name == "Task" { "Agent".to_owned() } else { name };
        let names: Vec<String> = names.into_iter().map(current).collect();
        let known: Vec<&str> = self.tools.iter().map(|tool| &*tool.spec().name).collect();
        match names
            .iter()
            .find(|name| !known.contains(&name.as_str()) && !crate::mcp::is_served(name))
        {
            Some(name) => Err(EngineError::invalid(format!(
                "tools: there is no tool `{}`; the tools are {}",
                one_line(name, 80),
                known.join(", ")
            ))),
            None => Ok(names),
        }
    }
}

/// A hook that can't be used is refused, since its program has no other way to learn of that.
pub(crate) fn checked_client(client: ClientSetup) -> Result<Box<ClientSetup>, EngineError> {
    if serde_json::to_vec(&client)?.len() > limits::SETTINGS_BYTES {
        return Err(too_large("client"));
    }
    match AddedHooks::of_client(&client).read(PathBuf::new()).problems.first() {
        Some(problem) => Err(EngineError::invalid(problem)),
        None => Ok(Box::new(client)),
    }
}

pub(crate) fn checked_request_options(
    options: RequestOptions,
) -> Result<RequestOptions, EngineError> {
    let is_name = |beta: &String| {
        !beta.is_empty() && beta.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    match options.betas.iter().all(is_name) && options.betas.concat().len() <= BETAS_BYTES {
        true => Ok(options),
        false => {
            Err(EngineError::invalid("a beta's name is short, and has only letters, digits and -"))
        }
    }
}

pub(crate) fn checked_agents(
    agents: Map<String, Value>,
) -> Result<Arc<Map<String, Value>>, EngineError> {
    if serde_json::to_vec(&agents)?.len() > limits::SETTINGS_BYTES {
        return Err(too_large("agents"));
    }
    for (name, fields) in &agents {
        AgentDefinition::given(name, fields).map_err(|error| {
            let cause = error.to_string().replace(" in its frontmatter", "");
            EngineError::invalid(format!("agents: {}: {cause}", one_line(name, 80)))
        })?;
    }
    Ok(Arc::new(agents))
}

pub(crate) fn checked_rules(
    kind: RuleKind,
    rules: Option<Vec<String>>,
) -> Result<Vec<String>, EngineError> {
    let rules = rules.unwrap_or_default();
    if rules.iter().map(String::len).sum::<usize>() > limits::SETTINGS_BYTES {
        return Err(too_large("a list of rules"));
    }
    rules.iter().try_for_each(|rule| clauded_policy::check_rule(kind, rule))?;
    Ok(rules)
}

/// With its links resolved.
pub(crate) fn checked_directory(parameter: &str, path: &Path) -> Result<PathBuf, EngineError> {
    let shown = one_line(&path.to_string_lossy(), 500);
    if !path.is_absolute() {
        return Err(EngineError::invalid(format!(
            "{parameter} must be an absolute path, and `{shown}` is not"
        )));
    }
    path.canonicalize().ok().filter(|path| path.is_dir() && path.to_str().is_some()).ok_or_else(
        || {
            let message =
                format!("there is no directory {shown} on the daemon's machine; create it first");
            EngineError::new(ErrorCode::MissingDirectory, message)
        },
    )
}

pub(crate) fn checked_directories(
    paths: Option<Vec<PathBuf>>,
) -> Result<Vec<PathBuf>, EngineError> {
    paths.iter().flatten().map(|path| checked_directory("an additional directory", path)).collect()
}

pub(crate) fn checked_plugin_dirs(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>, EngineError> {
    paths.iter().map(|path| checked_directory("a plugin's directory", path)).collect()
}

pub(crate) fn checked_layers(
    layers: Option<Vec<Layer>>,
) -> Result<Option<Vec<Layer>>, EngineError> {
    match layers.iter().flatten().all(|layer| *layer <= Layer::Local) {
        true => Ok(layers),
        false => Err(EngineError::invalid("settingSources may hold only user, project and local")),
    }
}

/// Settings that came as JSON are stored, so their secret variables move to `env`.
pub(crate) fn flag_settings(settings: Value, env: &mut Env) -> Result<FlagSettings, EngineError> {
    let mut settings = match settings {
        Value::String(path) if Path::new(&path).is_absolute() => {
            return Ok(FlagSettings::File(path.into()));
        }
        Value::Object(settings) => settings,
        _ => {
            return Err(EngineError::invalid(
                "settings must be an object, or the absolute path of a file",
            ));
        }
    };
    if let Some(Value::Object(variables)) = settings.get_mut("env") {
        let has_key = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]
            .iter()
            .any(|name| variables.contains_key(*name));
        variables.retain(|name, value| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            // A key's endpoint goes with it, so that no later key is sent there.
            let moves = looks_secret(name, &text) || (has_key && name == "ANTHROPIC_BASE_URL");
            env.extend(moves.then(|| (name.clone(), text)));
            !moves
        });
    }
    let json = Value::Object(settings).to_string();
    if json.len() > limits::SETTINGS_BYTES {
        Err(too_large("settings"))
    } else {
        Ok(FlagSettings::Json(json))
    }
}

fn too_large(what: &str) -> EngineError {
    EngineError::new(
        ErrorCode::LimitExceeded,
        format!("{what} may take {} bytes", limits::SETTINGS_BYTES),
    )
}
