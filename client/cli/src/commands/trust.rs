//! `claudectl trust`.

use clauded_proto::{ApiClient, NoParams, TrustParams};

use crate::args::TrustFlags;
use crate::error::Result;
use crate::text::revealed;
use crate::{daemon, output, trust};

pub(super) async fn run(flags: TrustFlags) -> Result<()> {
    let connection = daemon::connect().await?;
    if flags.list {
        let projects = connection.trust_list(NoParams {}).await?.projects;
        if flags.json {
            return output::json(&projects);
        }
        if projects.is_empty() {
            output::note("no project is trusted");
        }
        return projects
            .iter()
            .try_for_each(|path| output::line(revealed(&path.to_string_lossy())));
    }
    let params = TrustParams { cwd: flags.dir };
    let now = match flags.revoke {
        true => connection.trust_revoke(params).await?,
        false => connection.trust_grant(params).await?,
    };
    if flags.json {
        return output::json(&now);
    }
    let project = revealed(&now.project.to_string_lossy());
    if flags.revoke {
        output::line(format!("{project} is no longer trusted."))
    } else if now.powers.is_empty() {
        output::line(format!("{project} is trusted. So far its settings widen nothing."))
    } else {
        output::line(format!("{project} is trusted, and may now run, allow or set:"))?;
        output::paragraphs(&trust::powers(&now))
    }
}
