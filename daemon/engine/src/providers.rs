//! Where a session's request for a model goes: to the provider that the model's name begins with,
//! or else to the session's own endpoint.

mod advice;
mod list;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clauded_model::{
    Api, BaseUrl, Caller, CommandOutput, Endpoint, ModelError, ModelTraits, Pins, RunCommand,
};
use clauded_proto::{Env, ServedBy, SessionId};

use crate::locks::Locks;
use crate::log::record::ProviderAccess;
use crate::permissions::Permissions;
use crate::toolbox::is_lean;
use crate::{Engine, EngineError};

/// A program that gives credentials may first have its user log in.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// Sessions that start together ask a server about its models once.
pub(crate) type Inquiries = Locks<BaseUrl>;

impl Engine {
    pub(crate) fn place<'a>(
        &'a self,
        access: &'a ProviderAccess,
        model: &str,
    ) -> (&'a BaseUrl, &'a Api) {
        match self.catalog.provider_of(model) {
            Some((provider, _)) => (&provider.base_url, &provider.api),
            None => (&access.base_url, &access.api),
        }
    }

    /// A conversation that is meant for a provider which the config lacks must go to no other. Only
    /// a gateway or a local server can have a model of such a name itself.
    pub(crate) fn check_provider(
        &self,
        access: &ProviderAccess,
        model: &str,
    ) -> Result<(), EngineError> {
        let Some((name, _)) = model.split_once('/') else { return Ok(()) };
        let is_vendor = access.base_url.needs_key() || access.api.is_cloud();
        let is_meant = access.providers.iter().any(|known| known == name)
            || (is_vendor && !name.starts_with("arn:"));
        if is_meant && self.catalog.provider_of(model).is_none() {
            return Err(EngineError::invalid(format!(
                "config.toml has no [providers.{name}] for {model}, so nothing was sent. Add it and \
                 run `claudectl daemon restart`, or choose one of `claudectl models`"
            )));
        }
        Ok(())
    }

    /// `sent_as` is the model's name at the endpoint.
    pub(crate) fn served_by(
        &self,
        endpoint: &Endpoint,
        model: &str,
        sent_as: &str,
    ) -> Box<ServedBy> {
        let named = self.catalog.provider_of(model).map(|(provider, _)| &*provider.name);
        Box::new(ServedBy {
            provider: named.unwrap_or(endpoint.api.vendor()).to_owned(),
            host: endpoint.host_of(sent_as),
            model: sent_as.to_owned(),
        })
    }

    /// What an epoch's prefix and thinking are made for, beside the model.
    pub(crate) fn route(&self, access: &ProviderAccess, model: &str) -> String {
        let (base_url, api) = self.place(access, model);
        let lean = if is_lean(self.traits(access, model).window) { " lean" } else { "" };
        format!("{} {}{lean}", api.name(), base_url.as_str())
    }

    pub(crate) fn traits(&self, access: &ProviderAccess, model: &str) -> ModelTraits {
        let (base_url, api) = self.place(access, model);
        self.catalog.traits_at(base_url, api, model)
    }

    pub(crate) fn name_to_send(
        &self,
        access: &ProviderAccess,
        permissions: &Permissions,
        model: &str,
    ) -> String {
        match permissions.name_to_send(model) {
            name if name == model => self.catalog.name_on(self.place(access, model).1, model),
            overridden => overridden,
        }
    }

    /// The id that a name stands for.
    pub(crate) fn model_id(&self, name: &str, pins: &Pins) -> String {
        pins.get(name).map_or_else(|| self.catalog.model_id(name), str::to_owned)
    }

    /// A small model that the endpoint of `model` is known to have. A cloud's account may not.
    pub(crate) fn quick_model(&self, access: &ProviderAccess, model: &str) -> Option<String> {
        if self.catalog.provider_of(model).is_some() {
            return None;
        }
        let usual = || self.catalog.quick_model_beside(model).filter(|_| !access.api.is_cloud());
        Some(self.catalog.beside(model, access.pins.quick().or_else(usual)?.to_owned()))
    }

    pub(crate) fn caller(&self, session: &SessionId, env: &Arc<Env>) -> Caller {
        let (processes, session) = (Arc::clone(&self.processes), session.clone());
        let run: Arc<RunCommand> = Arc::new(move |program, args, env| {
            let (processes, session) = (Arc::clone(&processes), session.clone());
            Box::pin(async move {
                // Never in the project, whose files must not pass for the user's program.
                let home = PathBuf::from(env.get("HOME").map_or("/", String::as_str));
                let args: Vec<_> = args.iter().map(String::as_str).collect();
                let ran =
                    processes.capture(&session, &program, &args, &home, &env, COMMAND_TIMEOUT);
                let ran = ran.await?;
                Ok(CommandOutput { success: ran.success, stdout: ran.stdout, stderr: ran.stderr })
            })
        });
        Caller { env: Arc::clone(env), run }
    }

    /// Whether no request should be made before the server was asked about the model.
    pub(crate) fn must_ask_about(&self, access: &ProviderAccess, model: &str) -> bool {
        let asked = self.as_listed(access, model);
        asked.is_some_and(|(url, name)| self.catalog.is_list_stale(url, name).is_none())
    }

    /// Learns the window of a model that nobody has described, if the server tells.
    pub(crate) async fn ask_about(
        &self,
        access: &ProviderAccess,
        model: &str,
        endpoint: &Endpoint,
        env: &Env,
    ) {
        let Some((url, name)) = self.as_listed(access, model) else { return };
        let _turn = self.inquiries.lock(url.clone()).await;
        if self.catalog.is_list_stale(url, name) != Some(false) {
            let listed = self.provider.list_models(endpoint, env, Some(name)).await;
            self.catalog.learn_list(url, Some(name), listed.ok());
        }
    }

    /// Returns whether the same request, made anew, will differ in what the server objected to.
    pub(crate) fn learn_from(
        &self,
        access: &ProviderAccess,
        model: &str,
        error: &ModelError,
    ) -> bool {
        let (url, api) = self.place(access, model);
        api.is_openai() && self.catalog.learn_refusal(url, model, error)
    }

    /// The server to ask about the model, and its name there. One that only a variable names may be
    /// any gateway, and gets no request that a turn does not need.
    fn as_listed<'a>(
        &'a self,
        access: &'a ProviderAccess,
        model: &'a str,
    ) -> Option<(&'a BaseUrl, &'a str)> {
        if !self.catalog.lacks_window(model) {
            return None;
        }
        if let Some((provider, name)) = self.catalog.provider_of(model) {
            return Some((&provider.base_url, name));
        }
        let is_saved = access.api.is_openai() || self.logins_model(&access.base_url).is_some();
        is_saved.then_some((&access.base_url, model))
    }
}
