//! The flags of `-p` that concern hooks.

use clap::Args;
use clauded_proto::SetupTrigger;

use super::headless::HEADING;

#[derive(Args, Default)]
pub(crate) struct HookFlags {
    /// Report every run of a hook, and not only those that fail, object or have a message
    #[arg(long, help_heading = HEADING)]
    pub include_hook_events: bool,
    /// First run the Setup hooks that match `init`
    #[arg(long, help_heading = HEADING, conflicts_with = "maintenance")]
    init: bool,
    /// First run the Setup hooks that match `maintenance`
    #[arg(long, help_heading = HEADING)]
    maintenance: bool,
}

impl HookFlags {
    pub(crate) fn setup(&self) -> Option<SetupTrigger> {
        self.init
            .then_some(SetupTrigger::Init)
            .or(self.maintenance.then_some(SetupTrigger::Maintenance))
    }
}
