//! A session's settings, made ready for the policy. Sessions whose settings are equal share them.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock, Weak};

use clauded_policy::{
    Access, Anchors, Decision, Policy, RuleKind, RuleSet, RuleSpec, SandboxPolicy, passes_link_in,
};
use clauded_proto::{
    Env, ErrorCode, Home, Layer, PermissionMode, PluginOrigin, Rule, Ruling, SettingStatus, Verdict,
};
use clauded_settings::{Given, OnBroken, Placed, Settings, SettingsReader};
use clauded_tools::{Disk, Restraint};
use dashmap::DashMap;

use crate::hooks::HookSet;
use crate::log::State;
use crate::log::record::{Setup, TurnOptions};
use crate::{Engine, EngineError};

/// Each is stored and shown as a notice.
const MAX_PROBLEMS: usize = 50;
const RULE_KEYS: [(RuleKind, &str); 3] = [
    (RuleKind::Deny, "permissions.deny"),
    (RuleKind::Ask, "permissions.ask"),
    (RuleKind::Allow, "permissions.allow"),
];
const MANAGED_DOMAINS_ONLY: &str = "sandbox.network.allowManagedDomainsOnly";
const NO_READS_OUTSIDE: &str = "permissions.blockReadsOutsideWorkingDirectories";
const NO_WRITES_OUTSIDE: &str = "permissions.blockWritesOutsideWorkingDirectories";

/// What all sessions' permissions are made from.
pub(crate) struct PermissionSources {
    pub(crate) reader: SettingsReader,
    pub(crate) trusted: RwLock<BTreeSet<PathBuf>>,
    /// By the fingerprint of the files and parameters that they came from.
    compiled: DashMap<u64, Weak<Permissions>>,
}

/// All of a session that its permissions depend on.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) cwd: &'a Path,
    pub(crate) setup: &'a Setup,
    pub(crate) allowed_tools: &'a [String],
    pub(crate) turn: Option<&'a TurnOptions>,
}

pub(crate) struct Permissions {
    pub(crate) settings: Settings,
    pub(crate) rules: RuleSet,
    pub(crate) hooks: HookSet,
    /// For the user.
    pub(crate) problems: Vec<String>,
    pub(crate) cwd: PathBuf,
    /// For connections out of the sandbox.
    host_rules: RuleSet,
    pub(crate) directories: Vec<PathBuf>,
    settings_files: Vec<PathBuf>,
    skill_folders: Vec<PathBuf>,
    sandbox: Option<SandboxPolicy>,
}

/// What else a decision depends on.
pub(crate) struct Situation<'a> {
    pub(crate) mode: PermissionMode,
    pub(crate) headless: bool,
    pub(crate) env: &'a Env,
    pub(crate) daemon_home: &'a Path,
    pub(crate) session_folder: PathBuf,
}

impl PermissionSources {
    pub(crate) fn new(daemon_env: &Env, home: &Home, trusted: Vec<PathBuf>) -> Self {
        let extra = daemon_env
            .get("CLAUDED_MANAGED_DIR")
            .map(PathBuf::from)
            .filter(|dir| dir.is_absolute());
        let trusted = RwLock::new(trusted.into_iter().collect());
        let reader = SettingsReader::new(extra).with_plugins_of(home.clone());
        Self { reader, trusted, compiled: DashMap::new() }
    }

    pub(crate) fn is_trusted(&self, project: &Path) -> bool {
        self.trusted.read().unwrap_or_else(PoisonError::into_inner).contains(project)
    }

    /// Reads the files again, and compiles them only if something has changed.
    pub(crate) fn load(
        &self,
        scope: Scope<'_>,
        on_broken: OnBroken,
    ) -> Result<Arc<Permissions>, EngineError> {
        let reading = self.reader.read(
            &scope.setup.sources,
            scope.cwd,
            &scope.given(),
            |project| self.is_trusted(project),
            on_broken,
        )?;
        let fingerprint = reading.fingerprint;
        if let Some(known) = self.compiled.get(&fingerprint).and_then(|known| known.upgrade()) {
            return Ok(known);
        }
        let permissions = Arc::new(Permissions::new(reading.merge(), scope));
        self.compiled.retain(|_, known| known.strong_count() > 0);
        self.compiled.insert(fingerprint, Arc::downgrade(&permissions));
        Ok(permissions)
    }
}

impl State {
    pub(crate) fn scope(&self) -> Scope<'_> {
        Scope {
            cwd: &self.session.cwd,
            setup: &self.setup,
            allowed_tools: &self.session.allowed_tools,
            turn: self.turn.as_ref().map(|turn| &turn.options),
        }
    }
}

impl Scope<'_> {
    /// The parameters of the session and of its prompt, as two more layers of settings.
    fn given(&self) -> Vec<Given> {
        let setup = self.setup;
        let session = (
            Layer::Session,
            self.allowed_tools,
            &setup.disallowed_tools,
            &setup.directories,
            setup.sandbox,
        );
        let prompt = self.turn.map(|turn| {
            (
                Layer::Prompt,
                &turn.allowed_tools[..],
                &turn.disallowed_tools,
                &turn.directories,
                turn.sandbox,
            )
        });
        let mut given = Vec::new();
        for (layer, allowed, denied, directories, sandbox) in [session].into_iter().chain(prompt) {
            let mut push = |key, value: &str| {
                given.push(Given { layer, key, value: value.to_owned(), file: None })
            };
            allowed.iter().for_each(|rule| push("permissions.allow", rule));
            denied.iter().for_each(|rule| push("permissions.deny", rule));
            directories.iter().for_each(|path| {
                push("permissions.additionalDirectories", &path.to_string_lossy())
            });
            if sandbox {
                push("sandbox.enabled", "true");
            }
        }
        for rules in self.turn.iter().flat_map(|turn| &turn.skills.rules) {
            let lists =
                [("permissions.allow", &rules.allowed), ("permissions.deny", &rules.denied)];
            for (key, list) in lists {
                let (layer, file) = (Layer::Prompt, &rules.file);
                given.extend(list.iter().map(|rule| Given {
                    layer,
                    key,
                    value: rule.clone(),
                    file: file.clone(),
                }));
            }
        }
        given.extend(setup.skill_folders.iter().map(|folder| Given {
            layer: Layer::Session,
            key: "permissions.allow",
            value: rule_to_read(folder),
            file: Some(folder.clone()),
        }));
        given
    }
}

impl Permissions {
    fn new(settings: Settings, scope: Scope<'_>) -> Self {
        let anchors = || Anchors { cwd: scope.cwd, home: scope.setup.sources.home.as_deref() };
        let specs = || {
            RULE_KEYS.into_iter().flat_map(|(kind, key)| {
                settings.all(key).filter_map(move |p| spec(kind, p, p.text()?.into()))
            })
        };
        let disk = Disk::new(&Env::default());
        let (rules, bad_rules) = RuleSet::new(specs(), anchors());
        let mut rules = rules.following_links(&disk);
        settings.host.iter().for_each(|host| rules.span_worktree(&settings.project, host));

        let only_managed = settings.flag(MANAGED_DOMAINS_ONLY) == Some(true);
        let counts = |spec: &RuleSpec| {
            let is_locked_out = only_managed
                && spec.kind == RuleKind::Allow
                && spec.rule.origin.layer != Layer::Managed;
            spec.rule.text.contains("domain:") && !is_locked_out
        };
        let domains = [
            (RuleKind::Deny, "sandbox.network.deniedDomains"),
            (RuleKind::Allow, "sandbox.network.allowedDomains"),
        ];
        let domains = || {
            domains.into_iter().flat_map(|(kind, key)| {
                settings
                    .all(key)
                    .filter_map(move |p| spec(kind, p, format!("WebFetch(domain:{})", p.text()?)))
            })
        };
        let (host_rules, bad_domains) =
            RuleSet::new(specs().filter(counts).chain(domains()), anchors());
        let known: HashSet<_> = bad_rules.iter().map(|it| &it.0.text).collect();
        let bad_domains = bad_domains.into_iter().filter(|(rule, _)| !known.contains(&rule.text));

        let mut problems = settings.problems.clone();
        let describe =
            |(rule, error): (Rule, &dyn std::fmt::Display)| format!("{}: {error}", rule.origin);
        problems.extend(bad_rules.iter().map(|(rule, error)| describe((rule.clone(), error))));
        problems.extend(bad_domains.map(|(rule, error)| describe((rule, &error))));
        let hooks = HookSet::new(settings.hooks(), anchors());
        problems.extend(hooks.problems.iter().cloned());
        if problems.len() > MAX_PROBLEMS {
            let more = problems.split_off(MAX_PROBLEMS).len();
            problems.push(format!("The settings have {more} more mistakes; mend these first."));
        }
        problems.extend(withheld(&settings));

        let resolved = |paths: &[PathBuf]| {
            paths.iter().filter_map(|path| path.canonicalize().ok()).collect::<Vec<_>>()
        };
        let (sandbox, mut named) =
            (sandbox_policy(&settings), settings.paths("permissions.additionalDirectories"));
        if let Some(sandbox) = &sandbox {
            let writable =
                [vec![scope.cwd.to_owned()], resolved(&named), resolved(&sandbox.allow_write)]
                    .concat();
            let is_movable = |path: &&PathBuf| passes_link_in(path, &writable, &disk);
            let opened = named.iter().chain(&sandbox.allow_write).chain(&sandbox.allow_read);
            problems.extend(opened.filter(is_movable).map(|path| {
                format!(
                    "{} is not opened to the sandbox, as a command could change the link that \
                     leads there; name the link's target",
                    path.display()
                )
            }));
            named.retain(|path| !is_movable(&path));
        }
        // A plugin that is being written may lie where the model can edit.
        let in_reach = settings.plugins.iter().filter(|it| it.origin == PluginOrigin::Directory);
        let of_plugins = in_reach.flat_map(|plugin| plugin.config_files());
        Self {
            cwd: scope.cwd.to_owned(),
            directories: resolved(&named),
            settings_files: [
                settings.files.clone(),
                resolved(&settings.files),
                of_plugins.collect(),
                clauded_settings::definitions_elsewhere(&settings, &scope.setup.sources, scope.cwd),
            ]
            .concat(),
            skill_folders: resolved(&scope.setup.skill_folders),
            sandbox,
            rules,
            hooks,
            host_rules,
            problems,
            settings,
        }
    }

    /// A mode that was switched off after the session chose it counts as `default`.
    pub(crate) fn permitted(&self, mode: PermissionMode) -> PermissionMode {
        if self.settings.forbids(mode).is_some() { PermissionMode::Default } else { mode }
    }

    /// A gateway may know a model by another name.
    pub(crate) fn name_to_send(&self, model: &str) -> String {
        let overrides = self.settings.map("modelOverrides").filter(|(id, _)| *id == model);
        overrides.last().map_or(model, |(_, name)| name).to_owned()
    }

    /// With the plugins' programs at the end of `PATH`, where they can't pass for others.
    pub(crate) fn with_programs(&self, env: &Arc<Env>) -> Arc<Env> {
        let mut env = Arc::clone(env);
        for bin in self.settings.plugins.iter().filter_map(|plugin| plugin.bin()) {
            let path =
                Arc::make_mut(&mut env).entry("PATH".into()).or_insert("/usr/bin:/bin".into());
            *path += &format!(":{}", bin.display());
        }
        env
    }

    pub(crate) fn check_mode(&self, mode: Option<PermissionMode>) -> Result<(), EngineError> {
        let Some(origin) = mode.and_then(|mode| self.settings.forbids(mode)) else { return Ok(()) };
        let message = format!(
            "the mode {} is switched off in {origin}; choose another",
            serde_json::json!(mode)
        );
        Err(EngineError::new(ErrorCode::Forbidden, message))
    }

    pub(crate) fn decide(
        &self,
        situation: &Situation<'_>,
        tool: &str,
        input: &serde_json::Value,
        access: &Access,
    ) -> Decision {
        self.decide_in(self.permitted(situation.mode), situation, tool, input, access)
    }

    /// For a call that a hook allows. Deny rules, ask rules, protected paths and plan mode still hold.
    pub(crate) fn vouched_mode(mode: PermissionMode, access: &Access) -> PermissionMode {
        let is_planning = mode == PermissionMode::Plan && !matches!(access, Access::Read(_));
        if is_planning { mode } else { PermissionMode::BypassPermissions }
    }

    pub(crate) fn decide_in(
        &self,
        mode: PermissionMode,
        situation: &Situation<'_>,
        tool: &str,
        input: &serde_json::Value,
        access: &Access,
    ) -> Decision {
        if let Some(key) = self.fence_around(access, situation) {
            let reason = format!("it is outside the project, which the setting {key} closes");
            return Ruling::new(Verdict::Deny, reason).into();
        }
        let is_like_local = *access == Access::OtherMachine
            && self.settings.flag("isolatePeerMachines") == Some(false);
        let access = if is_like_local { &Access::OtherSession } else { access };
        let is_network = matches!(access, Access::Network { .. });
        let is_locked = is_network && self.settings.flag(MANAGED_DOMAINS_ONLY) == Some(true);
        let mut decision = self.with_policy(situation, |mut policy| {
            let host_rules = [&self.host_rules];
            policy.mode = if is_locked { PermissionMode::Default } else { mode };
            let rules = if is_network { &host_rules } else { policy.rules };
            Policy { rules, ..policy }.decide(tool, input, access)
        });
        if is_locked && decision.ruling.verdict == Verdict::Ask {
            decision.ruling.verdict = Verdict::Deny;
            decision.ruling.reason = "managed policy allows only the hosts that it lists".into();
        }
        if is_network
            && decision.ruling.verdict == Verdict::Ask
            && self.settings.any_says("sandbox.network.strictAllowlist")
        {
            decision.ruling.verdict = Verdict::Deny;
            decision.ruling.reason = "the settings allow only the hosts that they list".into();
        }
        // A rule that would not count is not worth offering.
        if self.settings.flag("allowManagedPermissionRulesOnly") == Some(true) {
            decision.suggestions.clear();
        }
        decision
    }

    /// The setting that keeps this file tool inside the project, whatever the mode and the rules say.
    fn fence_around(&self, access: &Access, situation: &Situation<'_>) -> Option<&'static str> {
        let (key, path) = match access {
            Access::Read(target) => (NO_READS_OUTSIDE, &target.resolved),
            Access::Write(target) => (NO_WRITES_OUTSIDE, &target.resolved),
            _ => return None,
        };
        let given = self.skill_folders.iter().chain([&situation.session_folder]);
        let given = given.filter(|_| key == NO_READS_OUTSIDE);
        let mut open = self.directories.iter().chain([&self.cwd]).chain(given);
        (!open.any(|folder| path.starts_with(folder)) && self.settings.any_says(key)).then_some(key)
    }

    /// The variables that a command gets only where it runs unrestrained.
    pub(crate) fn withheld_variables(&self) -> impl Iterator<Item = &str> {
        self.settings.texts("sandbox.credentials.envVars").filter(|_| self.sandbox.is_some())
    }

    pub(crate) fn with_policy<T>(
        &self,
        situation: &Situation<'_>,
        ask: impl FnOnce(Policy<'_>) -> T,
    ) -> T {
        ask(Policy {
            mode: self.permitted(situation.mode),
            headless: situation.headless,
            rules: &[&self.rules],
            project: &self.cwd,
            additional_directories: &self.directories,
            env: situation.env,
            daemon_home: situation.daemon_home,
            session_folder: &situation.session_folder,
            settings_files: &self.settings_files,
            sandbox: self.sandbox.as_ref(),
            can_confine: clauded_tools::can_confine(),
            files: &Disk::new(situation.env),
        })
    }

    pub(crate) fn sandbox(
        &self,
        situation: &Situation<'_>,
        may_connect: Arc<clauded_tools::MayConnect>,
    ) -> Restraint {
        Restraint::Sandbox(Box::new(clauded_tools::Sandbox {
            paths: self.with_policy(situation, |policy| policy.sandbox_paths()),
            allows_unix_sockets: self.settings.flag("sandbox.network.allowAllUnixSockets")
                == Some(true),
            may_connect,
        }))
    }
}

impl Engine {
    pub(crate) fn situation<'a>(&'a self, state: &State, env: &'a Env) -> Situation<'a> {
        Situation {
            mode: state.mode(),
            headless: state.turn.as_ref().is_some_and(|turn| turn.options.has_nobody_to_ask()),
            env,
            daemon_home: self.home.root(),
            session_folder: self.home.session(&state.session.session_id),
        }
    }
}

fn rule_to_read(folder: &Path) -> String {
    let mut pattern = String::new();
    for character in folder.to_string_lossy().chars() {
        pattern
            .extend("\\*?[]{}".contains(character).then_some('\\').into_iter().chain([character]));
    }
    format!("Read(/{pattern}/**)")
}

fn spec(kind: RuleKind, placed: &Placed, text: String) -> Option<RuleSpec> {
    let rule = Rule { text, origin: placed.setting.origin.clone() };
    Some(RuleSpec { kind, rule, root: placed.root.clone() })
}

fn sandbox_policy(settings: &Settings) -> Option<SandboxPolicy> {
    let enabled = settings
        .all("sandbox.enabled")
        .next_back()
        .filter(|placed| placed.setting.value == true)?;
    // The sandbox also frees commands from asking, which an untrusted project may not bring about.
    let is_wanted = !settings.is_doubtful(enabled)
        || settings.with_status(SettingStatus::Overridden).any(|setting| {
            (&*setting.key, setting.origin.layer) == ("sandbox.enabled", Layer::User)
                && setting.value == true
        });
    Some(SandboxPolicy {
        auto_allow: is_wanted && settings.flag("sandbox.autoAllowBashIfSandboxed") != Some(false),
        allows_unsandboxed: settings.flag("sandbox.allowUnsandboxedCommands") != Some(false),
        excluded_commands: settings.texts("sandbox.excludedCommands").map(str::to_owned).collect(),
        allow_write: settings.paths("sandbox.filesystem.allowWrite"),
        deny_write: settings.paths("sandbox.filesystem.denyWrite"),
        deny_read: ["sandbox.filesystem.denyRead", "sandbox.credentials.files"]
            .map(|key| settings.paths(key))
            .concat(),
        allow_read: settings.paths("sandbox.filesystem.allowRead"),
    })
}

/// Tells the user of settings that they may believe to be in force.
fn withheld(settings: &Settings) -> Vec<String> {
    let keys = |status| {
        let keys: BTreeSet<_> =
            settings.with_status(status).map(|setting| setting.key.as_str()).collect();
        Some(Vec::from_iter(keys).join(", ")).filter(|keys| !keys.is_empty())
    };
    let untrusted = (!settings.is_trusted && !settings.powers().is_empty()).then(|| {
        let such_as = keys(SettingStatus::Untrusted).map(|keys| format!(", and not {keys}")).unwrap_or_default();
        let project = settings.trust_root().display();
        format!("{project} is not trusted, so only its instructions and restrictions apply{such_as}. `claudectl trust` shows the rest, and grants it.")
    });
    let locked = keys(SettingStatus::Locked)
        .map(|keys| format!("Only managed policy may set {keys}, so other values are left out."));
    let partial = settings.any_says(NO_READS_OUTSIDE).then(|| {
        format!("{NO_READS_OUTSIDE} binds the file tools. A command that is allowed can still read outside; sandbox.filesystem.denyRead bounds that.")
    });
    untrusted.into_iter().chain(locked).chain(partial).collect()
}
