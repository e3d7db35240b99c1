//! The models that a session could change to.

use std::sync::Arc;

use clauded_model::NamedProvider;
use clauded_proto::{Effort, ModelChoice, ModelListResponse, ProviderInfo, SettingsParams};
use clauded_settings::Settings;
use futures_util::future::join_all;

use crate::chat::Viewpoint;
use crate::log::record::ProviderAccess;
use crate::tuning::OPUS_PLAN;
use crate::{Engine, EngineError};

const ALIASES: [&str; 4] = ["fable", "opus", "sonnet", "haiku"];
const EFFORTS: [Effort; 5] =
    [Effort::Low, Effort::Medium, Effort::High, Effort::Xhigh, Effort::Max];
/// A longer list, such as a marketplace's, is no help in a picker.
const PICKABLE: usize = 30;

impl Engine {
    pub async fn model_list(
        self: &Arc<Self>,
        subject: SettingsParams,
    ) -> Result<ModelListResponse, EngineError> {
        let view = self.viewpoint(subject).await?;
        let (access, settings) =
            (view.access.as_ref().map_err(Clone::clone)?, &view.permissions.settings);
        let current = view.session.model.clone();
        let mut models = self.model_choices(access, &current, settings);
        models.retain(|choice| self.catalog.provider_of(&choice.id).is_none());
        let own = ProviderInfo {
            name: None,
            api: access.api.name().to_owned(),
            url: access.base_url.as_str().to_owned(),
            models,
            problem: self.check_key(access, "", settings).err().map(|error| error.to_string()),
        };
        let named = self.catalog.providers().map(|it| self.provider_info(it, access, &view));
        let providers = std::iter::once(own).chain(join_all(named).await).collect();
        Ok(ModelListResponse { current, providers })
    }

    /// For a picker, so nobody is contacted. A server's own list counts if it is already known.
    pub(crate) fn model_choices(
        &self,
        access: &ProviderAccess,
        current: &str,
        settings: &Settings,
    ) -> Vec<ModelChoice> {
        let pickable = |names: Vec<String>| if names.len() > PICKABLE { Vec::new() } else { names };
        let aliases = ALIASES.into_iter().chain([OPUS_PLAN]).filter(|_| !access.api.is_openai());
        let own = aliases.chain(self.config.models.keys().map(String::as_str)).map(str::to_owned);
        let named = self.catalog.providers().flat_map(|provider| {
            names_of(provider, pickable(self.catalog.listed_at(&provider.base_url)))
        });
        let rest = settings.texts("availableModels").chain([current]).map(str::to_owned);
        let listed = pickable(self.catalog.listed_at(&access.base_url));
        self.choices(access, settings, own.chain(listed).chain(named).chain(rest))
    }

    async fn provider_info(
        &self,
        provider: &NamedProvider,
        access: &ProviderAccess,
        Viewpoint { session, env, permissions, .. }: &Viewpoint,
    ) -> ProviderInfo {
        let (settings, any_model) = (&permissions.settings, format!("{}/", provider.name));
        let listed = async {
            let endpoint = self.endpoint(&session.session_id, access, &any_model, env, settings);
            let endpoint = endpoint.await.map_err(|error| error.to_string())?;
            let endpoint =
                endpoint.ok_or_else(|| self.missing_key(access, &any_model).to_string())?;
            let listed = self.provider.list_models(&endpoint, env, None).await;
            listed.map_err(|error| format!("it could not be asked for its models: {error}"))
        };
        let learn = |listed| self.catalog.learn_list(&provider.base_url, None, Some(listed));
        let problem = listed.await.map(learn).err();
        let names = names_of(provider, self.catalog.listed_at(&provider.base_url));
        ProviderInfo {
            name: Some(provider.name.clone()),
            api: provider.api.name().to_owned(),
            url: provider.base_url.as_str().to_owned(),
            models: self.choices(access, settings, names),
            problem,
        }
    }

    fn choices(
        &self,
        access: &ProviderAccess,
        settings: &Settings,
        names: impl Iterator<Item = String>,
    ) -> Vec<ModelChoice> {
        let (pins, mut choices) = (&access.pins, Vec::<ModelChoice>::new());
        for name in names {
            let id = self.model_id(&name, pins);
            if self.is_available(&id, settings, pins) && choices.iter().all(|it| it.id != id) {
                let usual = if id == OPUS_PLAN { &self.model_id("sonnet", pins) } else { &id };
                let traits = self.traits(access, usual);
                let efforts = EFFORTS.into_iter().filter(|it| traits.effort(*it) == Some(*it));
                let (window, price) = (traits.window, traits.list_price());
                choices.push(ModelChoice { name, id, window, price, efforts: efforts.collect() });
            }
        }
        choices
    }
}

/// Those that the config describes come first.
fn names_of(provider: &NamedProvider, listed: Vec<String>) -> impl Iterator<Item = String> {
    let names = provider.described().map(str::to_owned).chain(listed);
    names.map(|name| format!("{}/{name}", provider.name))
}
