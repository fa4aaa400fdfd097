//! What this server has done, for Prometheus.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use belay_core::model::OrphanReason;
use belay_engine::{Engine, Progress};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::problem::HttpError;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    operations: Family<Labels, Counter>,
    calls: Family<Labels, Histogram, fn() -> Histogram>,
    throttles: Counter,
    takeovers: Counter,
    orphans: Family<Labels, Gauge>,
}

impl Default for Metrics {
    fn default() -> Metrics {
        let mut metrics = Metrics {
            registry: Registry::with_prefix("belay"),
            operations: Family::default(),
            calls: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.025, 2.0, 17))),
            throttles: Counter::default(),
            takeovers: Counter::default(),
            orphans: Family::default(),
        };
        let Metrics { registry, operations, calls, throttles, takeovers, orphans } = &mut metrics;
        registry.register("operations", "Operations that this server ended", operations.clone());
        registry.register(
            "call_duration_seconds",
            "Calls on resources, with their retries and waits",
            calls.clone(),
        );
        registry.register("throttles", "Requests that a service throttled", throttles.clone());
        registry.register(
            "takeovers",
            "Operations taken over from a process that died or stalled",
            takeovers.clone(),
        );
        registry.register("orphans", "Entries on the whole store's orphan list", orphans.clone());
        metrics
    }
}

impl Metrics {
    pub fn observe(&self, progress: &Progress<'_>) {
        match progress {
            Progress::Ended(report) => {
                self.operations
                    .get_or_create(&vec![
                        ("operation", report.kind.to_string()),
                        ("outcome", report.verdict.to_string()),
                    ])
                    .inc();
            }
            Progress::Called { type_name, took } => {
                // Users name custom types, and each label's value is a time series that is never dropped.
                let name = if type_name.starts_with("Custom::") { "Custom" } else { type_name };
                self.calls.get_or_create(&vec![("type", name.to_owned())]).observe(took.as_secs_f64());
            }
            Progress::Waiting { is_throttled: true, .. } => {
                self.throttles.inc();
            }
            Progress::TookOver => {
                self.takeovers.inc();
            }
            _ => {}
        }
    }

    pub(crate) fn reply(&self, engine: &Engine) -> Result<Response, HttpError> {
        let orphans = engine.orphans().list(None)?;
        for reason in [OrphanReason::Retained, OrphanReason::DeleteFailed, OrphanReason::InDoubt] {
            let count = orphans.iter().filter(|orphan| orphan.reason == reason).count();
            self.orphans.get_or_create(&vec![("reason", reason.to_string())]).set(count as i64);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
            .into_response())
    }
}
