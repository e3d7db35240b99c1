//! The hooks of all layers and plugins. They add up, and no layer can take another's away.

use clauded_proto::{HookStatus, Layer, SettingStatus};
use serde_json::Value;

use super::merged::{Placed, Settings};
use crate::{HookSource, Hooks, PluginJson};

impl Settings {
    /// Also those that are not in force.
    pub fn hooks(&self) -> Hooks {
        let mut hooks = self.hooks_among(self.values.iter());
        for plugin in &self.plugins {
            for config in plugin.json(PluginJson::Hooks) {
                let switch = self.all(&format!("enabledPlugins.{}", plugin.id)).next_back();
                let is_managed = switch.is_some_and(|it| it.setting.origin.layer == Layer::Managed);
                let source = HookSource {
                    label: format!("the plugin {}, in {}", plugin.name, config.file.display()),
                    status: self.hook_status(is_managed),
                    is_managed,
                    is_chosen_here: false,
                    root: self.project.clone(),
                    project: None,
                    variables: plugin.variables(),
                };
                hooks.add_all(&config.entries.clone().into(), &source);
            }
        }
        hooks
    }

    /// What the locks make of a hook that is otherwise in force.
    pub fn hook_status(&self, is_managed: bool) -> HookStatus {
        let switch = self.all("disableAllHooks").next_back().filter(|it| it.setting.value == true);
        if switch.is_some_and(|it| !is_managed || it.setting.origin.layer == Layer::Managed)
            || (self.is_bare && !is_managed)
        {
            HookStatus::Disabled
        } else if !is_managed && self.flag("allowManagedHooksOnly") == Some(true) {
            HookStatus::Locked
        } else {
            HookStatus::InForce
        }
    }

    pub(super) fn hooks_among<'a>(&self, values: impl Iterator<Item = &'a Placed>) -> Hooks {
        let (managed, others) = (self.hook_status(true), self.hook_status(false));
        let mut hooks = Hooks::default();
        for placed in values {
            let is_managed = placed.setting.origin.layer == Layer::Managed;
            add(placed, if is_managed { managed } else { others }, &mut hooks);
        }
        hooks
    }
}

/// `status` is what the locks make of a hook of its layer.
fn add(Placed { setting, root, .. }: &Placed, status: HookStatus, hooks: &mut Hooks) {
    let Some(event) = setting.key.strip_prefix("hooks.") else { return };
    let is_managed = setting.origin.layer == Layer::Managed;
    let source = HookSource {
        label: setting.origin.to_string(),
        status: match status {
            HookStatus::InForce if setting.status == SettingStatus::Untrusted => {
                HookStatus::Untrusted
            }
            status => status,
        },
        is_managed,
        is_chosen_here: setting.origin.layer == Layer::Flag,
        root: root.clone(),
        project: matches!(setting.origin.layer, Layer::Project | Layer::Local)
            .then(|| root.clone()),
        variables: Default::default(),
    };
    match (event.split_once('.'), &setting.value) {
        // An object stood there, and was flattened.
        (Some((event, _)), _) => hooks.report_no_list(event, &source),
        (None, Value::Array(groups)) if groups.is_empty() => {}
        (None, group @ Value::Object(_)) => hooks.add(event, group, &source),
        (None, _) => hooks.report_no_list(event, &source),
    }
}
