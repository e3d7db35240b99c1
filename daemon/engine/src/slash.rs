//! The slash commands that there are, and how a prompt is known to be one.

use clauded_proto::{CommandInfo, CommandListResponse, ContentBlock, SettingsParams, one_line};
use clauded_settings::Skills;
use serde::{Deserialize, Serialize};

use crate::{Engine, EngineError};

/// Reaches a skill that has the name of a built-in command.
pub(crate) const SKILL_PREFIX: &str = "skill:";
pub(crate) const DESCRIPTION_CHARS: usize = 200;

macro_rules! commands {
    ($($variant:ident $name:literal $hint:literal $description:literal)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
        pub(crate) enum Name {
            $(#[serde(rename = $name)] $variant,)*
            /// Not typed with a slash: its argument is a command for the shell.
            #[serde(rename = "!")]
            Shell,
            /// Not typed at all: its turn only adds the prompt to the conversation.
            #[serde(rename = "+")]
            Append,
        }

        const COMMANDS: &[(Name, &str, &str, &str)] = &[$((Name::$variant, $name, $hint, $description)),*];
    };
}

commands! {
    Clear "clear" "" "Start afresh. The transcript is kept."
    Compact "compact" "[focus | undo]" "Replace the conversation with a summary, or take the last compaction back."
    Context "context" "" "Show what fills the context window."
    Cost "cost" "" "Show this session's tokens and cost."
    Dream "dream" "" "Have the model merge, correct and prune its notes."
    Effort "effort" "[level]" "Show or set how hard the model works."
    Fast "fast" "[on | off]" "Show or set fast mode, which costs more."
    Goal "goal" "[[--check \"command\"] condition | clear | resume]" "Keep working until a judge finds the condition met."
    Help "help" "" "List the commands."
    Hooks "hooks" "" "List the hooks, and where each comes from."
    Init "init" "[wishes]" "Have the model write or improve the project's CLAUDE.md."
    Loop "loop" "[interval] [prompt] | list | stop [id]" "Repeat a prompt at an interval, or at a pace that the model chooses."
    Mcp "mcp" "[reconnect name]" "Show the MCP servers, or start one again."
    Memory "memory" "" "List the instruction files and the notes."
    Model "model" "[name]" "Show or set the model."
    OutputStyle "output-style" "[name]" "List the output styles, or choose one for this project."
    Permissions "permissions" "" "Show the mode and the rules in force."
    Plan "plan" "[prompt]" "Switch to plan mode, and send the prompt."
    Rewind "rewind" "[number [yes]]" "List the prompts, or go back to before one."
    Skills "skills" "" "List the skills and custom commands."
    Status "status" "" "Show the session's set-up."
    Workflows "workflows" "[[pause | resume | stop | save] run]" "List the workflows that have run, show one, or act on it."
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) name: Name,
    pub(crate) argument: String,
}

impl Engine {
    pub async fn command_list(
        &self,
        params: SettingsParams,
    ) -> Result<CommandListResponse, EngineError> {
        Ok(match params {
            SettingsParams { session_id: None, new_session: None } => {
                self.commands(&Skills::default())
            }
            params => {
                let mut listed = self.commands(&self.skills_of(params.clone()).await?);
                listed.commands.extend(self.mcp_commands(params).await);
                listed
            }
        })
    }

    pub(crate) fn commands(&self, skills: &Skills) -> CommandListResponse {
        let info = |(_, name, hint, description): &(Name, &str, &str, &str)| CommandInfo {
            name: (*name).into(),
            argument_hint: (*hint).into(),
            description: (*description).into(),
        };
        let own = skills.all.values().filter(|skill| skill.is_for_user).map(|skill| CommandInfo {
            name: typed_name(&skill.name),
            argument_hint: skill.fields.argument_hint.clone(),
            description: one_line(&skill.fields.description, DESCRIPTION_CHARS),
        });
        CommandListResponse { commands: COMMANDS.iter().map(info).chain(own).collect() }
    }
}

pub(crate) fn is_built_in(word: &str) -> bool {
    COMMANDS.iter().any(|(_, name, ..)| *name == word)
}

/// What to type for a skill, after the `/`.
pub(crate) fn typed_name(skill: &str) -> String {
    format!("{}{skill}", if is_built_in(skill) { SKILL_PREFIX } else { "" })
}

impl Invocation {
    /// `None` for an ordinary prompt, also one that starts with a path.
    pub(crate) fn read(content: &[ContentBlock]) -> Result<Option<Self>, EngineError> {
        let Some(ContentBlock::Text { text }) = content.first() else { return Ok(None) };
        let Some(rest) = text.strip_prefix('/') else { return Ok(None) };
        let (word, argument) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let is_name = word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c));
        match COMMANDS.iter().find(|(_, name, ..)| *name == word) {
            Some((_, _, "", _)) if !argument.trim().is_empty() => {
                Err(EngineError::invalid(format!("/{word} takes no argument")))
            }
            Some((name, ..)) if content.len() > 1 && *name != Name::Plan => {
                Err(EngineError::invalid(format!("/{word} takes nothing but text")))
            }
            Some((name, ..)) => {
                Ok(Some(Self { name: *name, argument: argument.trim().to_owned() }))
            }
            None if !is_name || std::path::Path::new("/").join(word).exists() => Ok(None),
            None => Err(EngineError::invalid(format!(
                "there is no command /{}; /help lists them, and a leading space sends the text as it is",
                one_line(word, 80)
            ))),
        }
    }

    /// Whether it changes the conversation, and so must wait until no other turn runs.
    pub(crate) fn needs_turn(&self) -> bool {
        matches!(self.name, Name::Clear | Name::Compact)
            || self.name == Name::OutputStyle && !self.argument.is_empty()
    }

    /// Whether it stands for a prompt to the model.
    pub(crate) fn is_prompt(&self) -> bool {
        matches!(self.name, Name::Dream | Name::Init)
            || self.name == Name::Plan && !self.argument.is_empty()
    }
}
