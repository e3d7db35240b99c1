//! The flags of `claudectl acp`. They shape the sessions that the editor creates.

use super::{PermissionFlags, SessionFlags, SpendingFlags};

#[derive(clap::Args)]
pub(crate) struct AcpFlags {
    /// A model's id, or an alias such as `opus`
    #[arg(long)]
    model: Option<String>,
    /// The model that finishes a turn when the first one stays overloaded
    #[arg(long, value_name = "MODEL")]
    fallback_model: Option<String>,
    #[command(flatten)]
    spending: SpendingFlags,
    #[command(flatten)]
    permissions: PermissionFlags,
    /// Offer bypassPermissions among the editor's modes
    #[arg(long)]
    allow_dangerously_skip_permissions: bool,
    /// Ask for a key as `login` does, and exit. An editor adds this to sign you in
    #[arg(long)]
    pub login: bool,
}

impl AcpFlags {
    pub(crate) fn may_bypass(&self) -> bool {
        self.allow_dangerously_skip_permissions
            || self.permissions.mode() == Some(clauded_proto::PermissionMode::BypassPermissions)
    }

    pub(crate) fn into_session(self) -> SessionFlags {
        let Self { model, fallback_model, spending, permissions, .. } = self;
        SessionFlags { model, fallback_model, spending, permissions, ..SessionFlags::default() }
    }
}
