//! Finds out whether a sandbox can start, by running a command in one.

use std::sync::Arc;

use clauded_policy::SandboxPaths;
use clauded_proto::Env;
use tokio_util::sync::CancellationToken;

use super::Bash;
use crate::process::Processes;
use crate::{Control, Restraint, Sandbox, ToolContext};

/// The error says why it can't, and what to install.
pub async fn check_sandbox(processes: &Arc<Processes>, env: &Env) -> Result<(), String> {
    let home = tempfile::tempdir().map_err(|error| format!("No temporary folder: {error}."))?;
    let context = ToolContext {
        session_id: "check".into(),
        root_id: "check".into(),
        agent_name: None,
        call_id: format!("check-{:016x}", fastrand::u64(..)).into(),
        project: "/".into(),
        cwd: "/".into(),
        env: Arc::new(env.clone()),
        session_folder: home.path().join("session"),
        daemon_home: home.path().to_owned(),
        seen_files: Arc::default(),
        tasks: Default::default(),
        processes: Arc::clone(processes),
    };
    let sandbox = Sandbox {
        paths: SandboxPaths::default(),
        allows_unix_sockets: false,
        may_connect: Arc::new(|_, _| Box::pin(async { Err("this is only a check".into()) })),
    };
    let control = Control {
        cancel: CancellationToken::new(),
        detach: Default::default(),
        progress: Box::new(drop),
        peeks: None,
        answers: Default::default(),
        restraint: Restraint::Sandbox(Box::new(sandbox)),
        withheld: Vec::new(),
        is_hidden: None,
    };
    let bash = Bash {
        command: "true".into(),
        description: None,
        timeout: Some(std::time::Duration::from_secs(10)),
        in_background: false,
        lines: None,
        unrestrained: false,
        held: None,
        context,
    };
    match bash.run_to_end(&bash.context.cwd, None, &control).await {
        Ok((output, _)) if output.is_error => Err(output.text),
        Ok(_) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}
