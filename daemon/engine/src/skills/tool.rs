//! The Skill tool. The actor loads the skill as the call starts, and its text follows the results.

use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_tools::{Arguments, Call, Control, Nature, ToolContext, ToolError, ToolOutput};
use serde_json::Value;

use crate::Engine;
use crate::own_tools::Prepared;

pub(crate) const NAME: &str = "Skill";

struct LoadSkill {
    name: String,
    arguments: String,
}

pub(crate) fn prepare(arguments: &Arguments, _: ToolContext, _: Arc<Engine>) -> Prepared {
    let name = arguments.non_empty_string("skill")?.to_owned();
    let arguments = arguments.optional_string("args")?.unwrap_or_default().to_owned();
    Ok(Box::new(LoadSkill { name, arguments }))
}

/// The name and the arguments, read as `Skill(name)` rules read them.
pub(crate) fn wanted(input: &Value) -> (&str, &str) {
    let text = |name: &str| input[name].as_str().unwrap_or_default().trim();
    (text("skill").trim_start_matches('/'), text("args"))
}

#[async_trait]
impl Call for LoadSkill {
    /// The actor, which knows the skill, puts more in its place for one that grants something.
    fn access(&self) -> Access {
        Access::Session
    }

    fn summary(&self) -> String {
        format!("{} {}", self.name, self.arguments)
    }

    /// Its commands are calls of their own. The calls after it must wait, as it may restrict them.
    fn nature(&self) -> Nature {
        Nature { read_only: true, ..Nature::default() }
    }

    async fn run(self: Box<Self>, _: Control) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput { text: "The skill follows in a note.".into(), ..ToolOutput::default() })
    }
}
