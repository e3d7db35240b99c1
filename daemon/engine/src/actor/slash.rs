//! Runs slash commands. Their output is plain text, so that every client can show it.

use std::fmt::Write;

use clauded_proto::{
    BlobId, CompactionTrigger, ContentBlock, CostGrouping, CostParams, EpochReason, EventBody,
    InstructionsResponse, Layer, MemoryListParams, MemoryPlace, OutputStyle, PermissionMode,
    PromptMode, RewindParams, RewindScope, SessionChanges, SettingsParams, ToolDetail, TurnEnd,
    UpdateParams, Usage, one_line, plain_text,
};
use clauded_settings::{Settings, save_text};

use super::Actor;
use crate::agents::only_for_roots;
use crate::log::Conversation;
use crate::log::record::{Ending, Prompt, Record};
use crate::slash::{Invocation, Name};
use crate::tuning::{OPUS_PLAN, parse_effort, wanted_effort, wants_fast};
use crate::window::short_count;
use crate::{EngineError, blocking, wire_name};

const INIT_PROMPT: &str = include_str!("../../config/prompts/init.md");
const LISTED_NOTES: u32 = 30;
const LISTED_PROMPTS: usize = 20;

type Output = Result<String, EngineError>;

impl Actor {
    /// Refuses the commands that would do nothing to an agent: it is under its root's mode, and
    /// only a teammate stays open for a later run.
    pub(super) fn check_agent_can(&self, command: Name) -> Result<(), EngineError> {
        let Some(member) = &self.log.state().setup.member else { return Ok(()) };
        let what = match command {
            Name::Plan => "be given other permissions",
            Name::Loop if !member.is_teammate() => "be given a loop",
            _ => return Ok(()),
        };
        Err(only_for_roots(what, &member.agent.root_id))
    }

    /// Stores a prompt that is a command, and runs it now unless it needs a turn. Returns its `seq`.
    pub(super) async fn take_command(
        &mut self,
        mut prompt: Prompt,
        hash: BlobId,
        command: Invocation,
        settings: &Settings,
    ) -> u64 {
        let mut content = std::mem::take(&mut prompt.content);
        prompt.typed = Some(plain_text(&content[..1]));
        let argument = command.argument.as_str();
        match command.name {
            Name::Plan => {
                content.splice(..1, (!argument.is_empty()).then(|| ContentBlock::text(argument)));
                (prompt.content, prompt.options.permission_mode) = (content, None);
            }
            Name::Init => {
                prompt.content =
                    vec![ContentBlock::text(format!("{INIT_PROMPT}\n{argument}").trim())]
            }
            Name::Dream => prompt.content = vec![ContentBlock::text(argument)],
            _ => {}
        }
        let (id, is_for_model) = (prompt.id.clone(), !prompt.content.is_empty());
        if !is_for_model {
            prompt.mode = PromptMode::Queue;
            prompt.options.command = command.needs_turn().then(|| command.clone());
        }
        // A rewind commits, and no commit may leave its prompt queued.
        let rewound = match command.name {
            Name::Rewind => Some(self.rewind_command(argument).await),
            Name::Loop => Some(self.loop_command(&prompt, argument).await),
            _ => None,
        };
        let seq = self.log.append_prompt(prompt, hash);
        if command.name == Name::Plan {
            let permission_mode = Some(PermissionMode::Plan);
            self.log
                .append(Record::Updated(SessionChanges { permission_mode, ..Default::default() }));
        }
        if !is_for_model && !command.needs_turn() {
            let output = match rewound {
                Some(output) => output,
                None => self.run_at_once(&command, settings).await,
            };
            let ending = self.append_output(id.clone(), output.map_err(|error| error.to_string()));
            self.log.end_unstarted(id, ending);
        }
        seq
    }

    /// Stores a prompt that asks for no reply. Returns its `seq`.
    pub(super) fn take_appended(&mut self, mut prompt: Prompt, hash: BlobId) -> u64 {
        let command = Invocation { name: Name::Append, argument: String::new() };
        (prompt.mode, prompt.options.command) = (PromptMode::Queue, Some(command));
        self.log.append_prompt(prompt, hash)
    }

    /// For a command whose turn has come. Returns whether it has ended.
    pub(super) async fn run_in_turn(&mut self, command: Invocation) -> bool {
        let output = match (command.name, command.argument.as_str()) {
            (Name::Shell | Name::Append, _) => {
                self.log.complete_turn(Ending::COMPLETED);
                return true;
            }
            (Name::Compact, "undo") => {
                self.undo_compaction().await.map_err(|error| error.to_string())
            }
            (Name::Compact, _) if self.log.state().conversation.history.len() < 2 => {
                Err("there is nothing to compact yet".into())
            }
            (Name::Compact, _) => {
                let Some(permissions) = self.permissions_or_pause() else { return false };
                self.follow_model(&permissions);
                self.start_compaction(&permissions, CompactionTrigger::Command, command.argument)
                    .await;
                return self.exchange.is_none();
            }
            (Name::OutputStyle, name) => {
                self.choose_style(name).await.map_err(|error| error.to_string())
            }
            _ => {
                self.asides.notes_job = None;
                self.fire_session_end("clear");
                self.log.append_snapshot(
                    |state| {
                        let prompts = state.conversation.prompts;
                        (state.conversation, state.shell_cwd) =
                            (Conversation::default(), state.session.cwd.clone());
                        state.conversation.prompts = prompts;
                        state.notes.retain(crate::notes::Note::outlives_rewind);
                    },
                    |snapshot| Record::Cleared { snapshot },
                );
                Ok("The model starts afresh. The transcript is kept, and /rewind goes back.".into())
            }
        };
        self.end_command(output);
        true
    }

    pub(super) fn end_command(&mut self, output: Result<String, String>) {
        if let Some(id) = self.log.state().session.turn.as_ref().map(|turn| turn.prompt_id.clone())
        {
            let ending = self.append_output(id, output);
            self.log.complete_turn(ending);
        }
    }

    fn append_output(
        &mut self,
        prompt_id: clauded_proto::PromptId,
        output: Result<String, String>,
    ) -> Ending {
        match output {
            Ok(text) => {
                self.log.append(Record::CommandCompleted {
                    prompt_id,
                    text: text.trim_end().to_owned(),
                });
                Ending::COMPLETED
            }
            Err(error) => Ending::failed(TurnEnd::CommandError, error),
        }
    }

    async fn run_at_once(
        &mut self,
        Invocation { name, argument }: &Invocation,
        settings: &Settings,
    ) -> Output {
        match name {
            Name::Goal => return Ok(self.goal_command(argument)),
            Name::Mcp => return self.mcp_command(argument),
            Name::Workflows => return self.workflows_command(argument).await,
            _ => {}
        }
        let mut update = UpdateParams::new(self.log.id().clone());
        match (name, argument.as_str()) {
            (_, "") => {}
            (Name::Model, name) => update.model = Some(name.to_owned()),
            (Name::Effort, level) => {
                let expected = || {
                    EngineError::invalid(
                        "the levels are auto, low, medium, high, xhigh, max and ultracode",
                    )
                };
                update.effort = Some(parse_effort(level).ok_or_else(expected)?);
            }
            (Name::Fast, "on" | "off") => update.fast = Some(argument == "on"),
            _ => {
                return Err(EngineError::invalid(
                    "that is no argument of this command; /help shows them",
                ));
            }
        }
        self.update_with_hooks(update, "command")?;
        let state = self.log.state();
        Ok(match name {
            Name::Context => self.engine.context_of(state, settings, &self.env).picture,
            Name::Cost => {
                let params = CostParams {
                    session_id: Some(self.log.id().clone()),
                    by: CostGrouping::Model,
                    ..Default::default()
                };
                let report = self.engine.cost(params).await?;
                let rows = report.rows.iter().map(|row| {
                    format!("{}, {} requests\n  {}\n", row.name, row.count, spent(&row.usage))
                });
                let (total, today) =
                    (dollars(report.total.cost_usd), dollars(Some(report.today_usd)));
                format!(
                    "{}This session: {total}. All sessions today: {today}.",
                    rows.collect::<String>()
                )
            }
            Name::Effort | Name::Fast | Name::Model => self.describe_model(settings),
            Name::Help => {
                let skills = self.current_skills().await?;
                let mut commands = self.engine.commands(&skills).commands;
                commands.extend(self.serving.servers.commands());
                commands
                    .iter()
                    .map(|c| {
                        format!("/{} {}\n    {}\n", c.name, c.argument_hint, c.description)
                            .replace(" \n", "\n")
                    })
                    .collect()
            }
            Name::Hooks => self.describe_hooks()?,
            Name::Memory => self.describe_memory().await?,
            Name::OutputStyle => {
                let found = self.instructions().await?;
                let line = |style: &OutputStyle| {
                    let mark = if style.name == found.output_style { '*' } else { ' ' };
                    format!("{mark} {}: {}\n", style.name, style.description)
                };
                found.output_styles.iter().map(line).collect()
            }
            Name::Permissions => self.describe_permissions(settings),
            Name::Skills => self.describe_skills().await?,
            Name::Plan => "Plan mode is on.".into(),
            _ => self.describe_session(settings),
        })
    }

    async fn instructions(&mut self) -> Result<InstructionsResponse, EngineError> {
        let params = SettingsParams { session_id: Some(self.log.id().clone()), new_session: None };
        self.engine.instructions(params).await
    }

    pub(super) async fn choose_style(&mut self, name: &str) -> Output {
        let styles = self.instructions().await?.output_styles;
        let style = styles.into_iter().find(|style| style.name.eq_ignore_ascii_case(name));
        let name = style
            .ok_or_else(|| {
                EngineError::invalid("there is no such style; /output-style lists them")
            })?
            .name;
        let (permissions, state) = (self.reload_permissions()?, self.log.state());
        let sources = &state.setup.sources;
        let file = sources
            .file_of(Layer::Local, &state.session.cwd)
            .filter(|_| sources.uses(Layer::Local));
        let file = file.ok_or_else(|| {
            EngineError::invalid(
                "this session does not read local settings; set outputStyle with --settings",
            )
        })?;
        let within =
            (!permissions.settings.is_trusted).then(|| permissions.settings.trust_root().clone());
        let (path, value) = (file.clone(), name.clone());
        blocking(move || save_text(&path, "outputStyle", &value, within.as_deref())).await?;

        self.reload_permissions()?;
        if self.instructions().await?.output_style != name {
            return Ok(format!(
                "Saved in {}, but another setting or this session's own system prompt overrides it.",
                file.display()
            ));
        }
        if let Some(epoch) = &self.log.state().conversation.epoch {
            self.start_epoch(EpochReason::OutputStyle, epoch.model.clone());
        }
        Ok(format!("The output style is {name}, saved in {}.", file.display()))
    }

    async fn describe_memory(&mut self) -> Output {
        let found = self.instructions().await?;
        let mut text = String::from("Instruction files:\n");
        for file in &found.files {
            let _ = writeln!(text, "  {} ({})", file.path.display(), wire_name(&file.kind));
        }
        if found.files.is_empty() {
            text += "  None. /init writes one.\n";
        }
        let place = MemoryPlace { session_id: Some(self.log.id().clone()), ..Default::default() };
        let params = MemoryListParams { place, limit: Some(LISTED_NOTES), ..Default::default() };
        let listed = self.engine.memory_list(params).await?;
        text += if listed.notes.is_empty() { "Notes:\n  None.\n" } else { "Notes:\n" };
        for note in &listed.notes {
            let _ = writeln!(text, "  {} ({}): {}", note.name, note.scope, note.description);
        }
        if listed.next_cursor.is_some() {
            text += "  `claudectl memory ls` lists the rest.\n";
        }
        Ok(text + &[found.problems, listed.problems].concat().join("\n"))
    }

    fn describe_model(&self, settings: &Settings) -> String {
        let (engine, state) = (&self.engine, self.log.state());
        let chosen = &state.session.model;
        let model =
            if chosen == OPUS_PLAN { engine.model_now(state, settings) } else { chosen.clone() };
        let traits = self.traits(&model);
        let wanted = wanted_effort(state, settings, &self.env);
        let effort = match traits.effort(wanted) {
            _ if wanted == clauded_proto::Effort::Ultracode => {
                "ultracode (xhigh, with workflows)".into()
            }
            Some(level) => wire_name(&level),
            None => "the model's default".into(),
        };
        let fast = match (wants_fast(state, settings), traits.has_fast_mode) {
            (true, true) => "on, at twice the price",
            (true, false) => "on, but this model has none",
            (false, _) => "off",
        };
        let unknown =
            if traits.is_priced() { "" } else { " (not in the catalog, so its cost is unknown)" };
        format!("Model: {chosen}{unknown}\nEffort: {effort}\nFast mode: {fast}")
    }

    fn describe_permissions(&self, settings: &Settings) -> String {
        let mut text = format!("Mode: {}\n", wire_name(&self.log.state().mode()));
        let keys = ["deny", "ask", "allow", "additionalDirectories"];
        for (key, placed) in keys.into_iter().flat_map(|key| {
            settings
                .all(&format!("permissions.{key}"))
                .map(|p| (key, p.clone()))
                .collect::<Vec<_>>()
        }) {
            if let Some(value) = placed.text() {
                let _ = writeln!(text, "{key} {value}\n    {}", placed.setting.origin);
            }
        }
        let sandbox = if settings.flag("sandbox.enabled") == Some(true) { "on" } else { "off" };
        format!(
            "{text}Sandbox: {sandbox}\nProject: {}",
            if settings.is_trusted { "trusted" } else { "not trusted" }
        )
    }

    fn describe_session(&self, settings: &Settings) -> String {
        let state = self.log.state();
        let (session, context) =
            (&state.session, self.engine.context_of(state, settings, &self.env));
        let budget = session.max_budget_usd.map(|usd| format!(" of ${usd}")).unwrap_or_default();
        format!(
            "Session: {}\nDirectory: {}\nEndpoint: {}\n{}\nMode: {}\nContext: {} of {} tokens\nCost: {}{budget}\nBackground tasks: {}\nVersion: clauded {}",
            session.session_id,
            session.cwd.display(),
            self.engine.place(&state.env.access, &session.model).0.as_str(),
            self.describe_model(settings),
            wire_name(&state.mode()),
            short_count(context.tokens),
            short_count(context.window),
            dollars(session.usage.cost_usd),
            session.tasks.len(),
            env!("CARGO_PKG_VERSION"),
        )
    }

    async fn rewind_command(&mut self, argument: &str) -> Output {
        let (number, preview) =
            argument.strip_suffix("yes").map_or((argument, true), |number| (number.trim(), false));
        if argument.is_empty() {
            return self.list_prompts().await;
        }
        let number: u64 =
            number.parse().map_err(|_| EngineError::invalid("give a number that /rewind lists"))?;
        let (session_id, to_seq) = (self.log.id().clone(), number.saturating_sub(1));
        let done = self
            .rewind(RewindParams { session_id, to_seq, scope: RewindScope::Both, preview })
            .await?;
        let mut text = format!("Prompts taken back: {}.\n", done.prompts_undone);
        for file in &done.files {
            let change = match (&file.conflict, &file.diff) {
                (Some(conflict), _) => format!("left alone, since {conflict}"),
                _ if file.deleted => "removed".into(),
                (None, Some(ToolDetail::Diff { added, removed, .. })) => {
                    format!("+{added} -{removed}")
                }
                (None, _) => "put back".into(),
            };
            let _ = writeln!(text, "{}: {change}", file.path.display());
        }
        if done.commands_since > 0 {
            let _ = writeln!(text, "Commands whose effects stay: {}.", done.commands_since);
        }
        Ok(match preview {
            true => format!("{text}Nothing has changed yet. /rewind {number} yes does it."),
            false => format!("{text}/rewind {} yes undoes this.", done.undo_seq + 1),
        })
    }

    async fn list_prompts(&mut self) -> Output {
        let (mut texts, mut lines) = (std::collections::HashMap::new(), Vec::new());
        let scan = self.engine.scan(self.log.id(), |event| match event.body {
            EventBody::PromptQueued { prompt_id, content, command, .. } => {
                texts.insert(
                    prompt_id,
                    one_line(&command.unwrap_or_else(|| plain_text(&content)), 70),
                );
            }
            EventBody::TurnStarted { prompt_id } => {
                lines.push(format!(
                    "{:>6}  {}\n",
                    event.seq.unwrap_or(0),
                    texts.remove(&prompt_id).unwrap_or_default()
                ));
            }
            _ => {}
        });
        scan.await?;
        let latest = lines[lines.len().saturating_sub(LISTED_PROMPTS)..].concat();
        Ok(format!("{latest}/rewind NUMBER shows what going back to before that prompt would do."))
    }
}

fn spent(usage: &Usage) -> String {
    let [input, output, read, written] = [
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
    ]
    .map(short_count);
    format!(
        "{input} in, {output} out, {read} read from cache, {written} written to it: {}",
        dollars(usage.cost_usd)
    )
}

fn dollars(usd: Option<f64>) -> String {
    usd.map_or("unknown".into(), |usd| {
        if usd < 1.0 { format!("${usd:.4}") } else { format!("${usd:.2}") }
    })
}
