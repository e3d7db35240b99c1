//! `claudectl notify test`.

use clauded_proto::{ApiClient, Home, NoParams};

use crate::error::{Error, Result};
use crate::text::units;
use crate::{daemon, output};

pub(super) async fn test() -> Result<()> {
    let tested = daemon::connect().await?.notify_test(NoParams {}).await?;
    if tested.checks.is_empty() {
        return Err(Error::usage(format!(
            "no way to notify is set up; under [notify] in {}, set desktop, command or url",
            units::directory(&Home::from_env()?.config())
        )));
    }
    for check in &tested.checks {
        let verdict = if check.ok { "ok" } else { "FAIL" };
        output::line(format!("{verdict:<4}  {}: {}", check.name, check.detail))?;
    }
    if !tested.in_force {
        output::note("[notify] has changed; `claudectl daemon restart` applies it to sessions");
    }
    match tested.checks.iter().filter(|check| !check.ok).count() {
        0 => Ok(()),
        failures => Err(Error::Problems(failures)),
    }
}
