//! Deferred tools: what a search may find, and how what it finds reaches the model.

use clauded_model::{ErrorKind, ModelError, ModelTraits};
use clauded_proto::{ContentBlock, EpochReason};
use clauded_tools::{Arguments, ToolSpec};
use serde_json::Value;

use super::Actor;
use crate::log::record::CallEffect;
use crate::own_tools::Prepared;
use crate::tool_search;
use crate::toolbox::{Extras, allows_references, definition};

impl Actor {
    pub(super) fn extras(&self, model: &str) -> Extras<'_> {
        Extras {
            tools: &self.serving.tools,
            loaded: &self.log.state().conversation.loaded.names,
            window: self.traits(model).window,
        }
    }

    pub(super) fn prepare_search(&self, spec: &ToolSpec, input: &Value) -> Prepared {
        let state = self.log.state();
        let (permissions, extras) = (self.permissions.as_deref(), self.extras(self.epoch_model()));
        let toolbox = self.engine.toolbox(&state.setup, permissions, &self.env, extras);
        let listed = self.prefix.as_ref().map(|(_, prefix)| prefix.tool_names());
        let (ready, waiting): (Vec<_>, Vec<_>) = match listed {
            Some(listed) => {
                let all = toolbox.outright.into_iter().chain(toolbox.deferred);
                all.partition(|spec| listed.contains(&spec.name))
            }
            // After a restart. A reference to a tool that the prefix lists would be refused.
            None => (toolbox.outright, toolbox.deferred),
        };
        tool_search::among(&Arguments::new(spec, input)?, &waiting, &ready)
    }

    pub(super) fn loading_effect(&self, spec: &ToolSpec) -> CallEffect {
        let takes_references = allows_references(&self.env)
            && !self.log.state().refuses_references
            && self.traits(self.epoch_model()).has_tool_references;
        let definition = takes_references.then(|| definition(spec).deferred());
        CallEffect::Loaded { name: spec.name.clone(), definition }
    }

    pub(super) fn follow_loaded_tools(&mut self) {
        if self.log.state().conversation.loaded.awaits_epoch {
            self.start_epoch(EpochReason::ToolsChanged, self.epoch_model().to_owned());
        }
    }

    /// A gateway may refuse what it doesn't know in any words, but does so at first sight.
    pub(super) fn is_about_references(&self, error: &ModelError) -> bool {
        let conversation = &self.log.state().conversation;
        let says = |word| error.message.contains(word);
        error.kind == ErrorKind::Refused
            && !conversation.loaded.definitions.is_empty()
            && (says("defer_loading")
                || says("tool_reference")
                || conversation.history.ends_with_reference())
    }

    pub(super) fn traits(&self, model: &str) -> ModelTraits {
        self.engine.traits(&self.log.state().env.access, model)
    }

    pub(super) fn epoch_model(&self) -> &str {
        self.log.state().conversation.epoch.as_ref().map_or("", |epoch| &epoch.model)
    }
}

/// What stands for a search's text, since the provider takes nothing else beside references.
pub(super) fn references(effects: &[CallEffect]) -> Option<Vec<ContentBlock>> {
    let blocks = effects.iter().filter_map(|effect| match effect {
        CallEffect::Loaded { name, definition: Some(_) } => {
            Some(ContentBlock::ToolReference { tool_name: name.clone() })
        }
        _ => None,
    });
    Some(blocks.collect::<Vec<_>>()).filter(|blocks| !blocks.is_empty())
}
