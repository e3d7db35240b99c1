//! Which projects' own settings may take effect.

use std::path::PathBuf;
use std::sync::PoisonError;

use clauded_proto::{Env, TrustParams, TrustResponse};
use clauded_settings::{AgentDefinitions, Instructions, OnBroken, Sources};

use crate::log::record::Setup;
use crate::permissions::Scope;
use crate::setup::checked_directory;
use crate::skills::usable;
use crate::{Engine, EngineError};

impl Engine {
    pub fn trust(&self, params: &TrustParams) -> Result<TrustResponse, EngineError> {
        let cwd = checked_directory("cwd", &params.cwd)?;
        let sources: Sources = self.sources_in(&Env::new());
        let setup = Setup { sources, ..Setup::default() };
        let scope = Scope { cwd: &cwd, setup: &setup, allowed_tools: &[], turn: None };
        // A file that can't be read could hold anything, so nobody is asked to trust it unseen.
        let permissions = self.permissions.load(scope, OnBroken::Fail)?;
        let settings = &permissions.settings;
        let finder = self.finder(&setup, &permissions);
        let instructions = finder.look(Instructions::list);
        let agents = finder.look(|around| AgentDefinitions::load(around, None));
        let skills = finder.look(|around| usable(around, &self.skill_folders, &Default::default()));
        let servers = Vec::from_iter(self.servers_power(&setup, &permissions));
        Ok(TrustResponse {
            project: settings.trust_root().clone(),
            trusted: settings.is_trusted,
            powers: [settings.powers(), instructions.powers, skills.powers, agents.powers, servers]
                .concat(),
        })
    }

    pub async fn grant_trust(&self, params: &TrustParams) -> Result<TrustResponse, EngineError> {
        let found = self.trust(params)?;
        self.store.set_trust(&found.project, true).await?;
        self.permissions
            .trusted
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(found.project.clone());
        Ok(TrustResponse { trusted: true, ..found })
    }

    /// This works also for a project that is gone, or whose settings are broken.
    pub async fn revoke_trust(&self, params: &TrustParams) -> Result<TrustResponse, EngineError> {
        let cwd = params.cwd.canonicalize().unwrap_or_else(|_| params.cwd.clone());
        let home = self.sources_in(&Env::new()).home;
        let project = match self.trusted_projects().contains(&cwd) {
            true => cwd,
            false => {
                let project = clauded_settings::project_root(&cwd, home.as_deref());
                clauded_settings::host_checkout(project).unwrap_or(project).to_owned()
            }
        };
        self.store.set_trust(&project, false).await?;
        self.permissions.trusted.write().unwrap_or_else(PoisonError::into_inner).remove(&project);
        self.language_servers.stop(|server| server.root.starts_with(&project));
        self.mcp.pool.stop_trusting(&project).await;
        let powers = self.trust(params).map(|found| found.powers).unwrap_or_default();
        Ok(TrustResponse { project, trusted: false, powers })
    }

    pub fn trusted_projects(&self) -> Vec<PathBuf> {
        self.permissions
            .trusted
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .cloned()
            .collect()
    }
}
