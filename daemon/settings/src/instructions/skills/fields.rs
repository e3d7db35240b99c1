//! What the frontmatter of a skill or a command says.

use clauded_proto::one_line;
use serde_json::Value;

use super::{Piece, pieces, workflow};
use crate::{Frontmatter, FrontmatterError};

const DESCRIPTION_CHARS: usize = 1536;
const HINT_CHARS: usize = 200;
const POWER_CHARS: usize = 400;
const BODY_BYTES: usize = 256 << 10;
const COMMANDS: usize = 50;

#[derive(Debug, Clone, PartialEq)]
pub struct SkillFields {
    pub name: Option<String>,
    /// With `when_to_use`, on one line.
    pub description: String,
    pub argument_hint: String,
    /// The names of the positional arguments.
    pub arguments: Vec<String>,
    pub is_for_user: bool,
    pub is_for_model: bool,
    pub allowed_tools: Vec<String>,
    pub disallowed_tools: Vec<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// An agent does it, in a conversation of its own.
    pub is_forked: bool,
    pub agent: Option<String>,
    pub is_background: bool,
    pub hooks: Option<Value>,
    pub paths: Vec<String>,
    pub shell: Option<String>,
    /// Its file is a workflow's script.
    pub is_workflow: bool,
    /// The starts of the commands in its body.
    commands: Vec<String>,
}

impl SkillFields {
    /// Also returns the body. The error says why the file can't be used.
    pub(super) fn split(text: &str) -> Result<(Self, &str), String> {
        let (fields, body) = Frontmatter::split(text).map_err(|error| error.to_string())?;
        let fields = Self::new(&fields, body).map_err(|error| error.to_string())?;
        if body.len() > BODY_BYTES {
            let kib = BODY_BYTES >> 10;
            return Err(format!("a skill may take {kib} KiB; move some of it to files beside it"));
        }
        if fields.commands.len() > COMMANDS {
            return Err(format!("a skill may hold {COMMANDS} commands; join them in a script"));
        }
        Ok((fields, body))
    }

    pub(super) fn of_workflow(script: &str) -> Result<Self, String> {
        let name = workflow::workflow_name(script)
            .ok_or("it must open with `export const meta = { name, description }`")?;
        Ok(Self {
            name: Some(name),
            description: one_line(&workflow::description(script), DESCRIPTION_CHARS),
            argument_hint: "[args]".into(),
            is_workflow: true,
            ..Self::split("")?.0
        })
    }

    /// What it does beyond giving text and restrictions.
    pub fn powers(&self) -> Vec<String> {
        let mut powers: Vec<_> = self.commands.iter().map(|text| power("runs", text)).collect();
        powers.extend(self.grants());
        powers.extend(self.model.as_ref().map(|model| power("uses the model", model)));
        powers.extend(self.effort.as_ref().map(|effort| power("uses the effort", effort)));
        powers
    }

    /// Those of its powers through which something runs that no rule of the user's allows.
    pub fn grants(&self) -> Vec<String> {
        let allowed = Some(self.allowed_tools.join(", ")).filter(|rules| !rules.is_empty());
        let hooks = self.hooks.as_ref().map(|hooks| power("adds the hooks", &hooks.to_string()));
        allowed.map(|rules| power("allows", &rules)).into_iter().chain(hooks).collect()
    }

    fn new(fields: &Frontmatter, body: &str) -> Result<Self, FrontmatterError> {
        let key = |name: &'static str| fields.spelling_of(name);
        let text = |name| fields.text(key(name)).filter(|text| !text.is_empty());
        let choice = |name| text(name).filter(|it| !it.eq_ignore_ascii_case("inherit"));
        let first_line = || {
            let mut lines = body.lines().map(|line| line.trim_start_matches('#').trim());
            lines.find(|line| !line.is_empty())
        };
        let described = [text("description").or_else(first_line), text("whentouse")];
        let described: Vec<_> = described.into_iter().flatten().collect();
        let commands = pieces(body).into_iter().filter_map(|piece| match piece {
            Piece::Command(command) => Some(one_line(&command, POWER_CHARS)),
            Piece::Text(_) => None,
        });
        let is_for_user = fields.flag(key("userinvocable"))?.or(fields.flag(key("userinvokable"))?);
        Ok(Self {
            name: text("name").map(str::to_owned),
            description: one_line(&described.join(" "), DESCRIPTION_CHARS),
            argument_hint: one_line(text("argumenthint").unwrap_or_default(), HINT_CHARS),
            arguments: argument_names(fields),
            is_for_user: is_for_user != Some(false),
            is_for_model: fields.flag(key("disablemodelinvocation"))? != Some(true),
            // One that can't be read allows nothing, which is safe.
            allowed_tools: fields.words(key("allowedtools")).ok().flatten().unwrap_or_default(),
            disallowed_tools: fields.words(key("disallowedtools"))?.unwrap_or_default(),
            model: choice("model").map(str::to_owned),
            effort: choice("effort").map(str::to_owned),
            is_forked: text("context").is_some_and(|it| it.eq_ignore_ascii_case("fork")),
            agent: text("agent").map(str::to_owned),
            is_background: fields.flag("background")? != Some(false),
            hooks: fields.value("hooks").cloned(),
            paths: fields.list("paths")?.unwrap_or_default(),
            shell: text("shell").map(str::to_lowercase),
            is_workflow: false,
            commands: commands.collect(),
        })
    }
}

/// Some write each as an object with a `name`.
fn argument_names(fields: &Frontmatter) -> Vec<String> {
    fields.words("arguments").ok().flatten().unwrap_or_else(|| {
        let items = fields.value("arguments").and_then(Value::as_array).into_iter().flatten();
        items.filter_map(|item| Some(item["name"].as_str()?.to_owned())).collect()
    })
}

fn power(verb: &str, what: &str) -> String {
    format!("{verb} {}", one_line(what, POWER_CHARS))
}
