//! Whether export works, for `daemon/check`.

use std::time::Duration;

use clauded_engine::Engine;
use clauded_proto::{Check, CheckParams};
use clauded_settings::TELEMETRY_SWITCH;

use super::Telemetry;
use super::config::{Config, Route};
use super::exporters::{Batch, Exporter};

const PATIENCE: Duration = Duration::from_secs(5);

impl Telemetry {
    /// Sends each collector an empty export. `None` if nothing asks for telemetry.
    pub(crate) async fn check(&self, engine: &Engine, params: CheckParams) -> Option<Check> {
        let is_selector = |name: &String| name.starts_with("OTEL_") && name.ends_with("_EXPORTER");
        let has_selector = params.env.iter().flat_map(|env| env.keys()).any(is_selector);
        let lines = match engine.telemetry_for(params).await.ok()? {
            Some(variables) if clauded_engine::switches_telemetry_on(&variables) => {
                let config = Config::read(&variables, "");
                let trials = config.routes.iter().map(|route| try_route(route, &config));
                let mut lines = futures_util::future::join_all(trials).await;
                lines.extend(config.problems.iter().cloned().map(Err));
                let losses = self.lock().get(&variables).map(|kept| kept.destination.losses());
                let (dropped, failed) = losses.unwrap_or_default();
                let dropped = dropped + engine.unreported_commits();
                if dropped + failed > 0 {
                    lines.push(Ok(format!(
                        "lost so far: {failed} exports that failed, and {dropped} items that found a \
                         queue full"
                    )));
                }
                lines
            }
            None if !has_selector => return None,
            _ => vec![Ok(format!("it is off; {TELEMETRY_SWITCH}=1 switches it on"))],
        };
        let ok = lines.iter().all(Result::is_ok);
        let lines: Vec<_> = lines.into_iter().map(|line| line.unwrap_or_else(|it| it)).collect();
        Some(Check { name: "telemetry".into(), ok, detail: lines.join("\n") })
    }
}

async fn try_route(route: &Route, config: &Config) -> Result<String, String> {
    let quick = Route { timeout: route.timeout.min(PATIENCE), ..route.clone() };
    let trial = async {
        let exporter = Exporter::new(quick, config.resource.clone()).await?;
        exporter.send(Batch::empty(route.signal)).await
    };
    match trial.await {
        Ok(()) => Ok(format!("{route}: the collector accepts them")),
        Err(cause) => Err(format!("{route}: {cause}")),
    }
}
