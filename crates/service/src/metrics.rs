//! Figures for Prometheus.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use shukei_jobs::{Claim, Verdict};

use crate::{Caller, Result, Service, ServiceError};

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub(crate) struct Metrics {
    attempts: Family<Labels, Counter>,
    batch_seconds: Histograms,
    request_seconds: Histograms,
}

impl Default for Metrics {
    fn default() -> Self {
        let histograms = || {
            Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 10)))
        };
        Self {
            attempts: Family::default(),
            batch_seconds: histograms(),
            request_seconds: histograms(),
        }
    }
}

impl Service {
    pub(crate) fn count_batch(&self, claim: &Claim, verdicts: &[Verdict]) {
        let kind = || ("kind", claim.lane.clone());
        let outcome = |verdict: &Verdict| match verdict {
            Verdict::Done(_) => "succeeded",
            Verdict::Retry(_) => "retried",
            Verdict::Fail(_) => "dead",
            Verdict::Wait { .. } | Verdict::Later(_) => "deferred",
        };
        for alike in verdicts.chunk_by(|a, b| outcome(a) == outcome(b)) {
            self.metrics
                .attempts
                .get_or_create(&vec![kind(), ("outcome", outcome(&alike[0]).to_owned())])
                .inc_by(alike.len() as u64);
        }
        self.metrics
            .batch_seconds
            .get_or_create(&vec![kind()])
            .observe(self.clock.now().duration_since(claim.started_at).as_secs_f64());
    }

    pub fn count_http_request(&self, route: &str, status: u16, took: Duration) {
        let labels = vec![("route", route.to_owned()), ("status", status.to_string())];
        self.metrics.request_seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    /// In the OpenMetrics text format. Backlogs are the deployment's; the rest is this process's.
    pub async fn metrics(&self, caller: &Caller) -> Result<String> {
        caller.require_admin()?;
        let (unfinished, lag) = (
            Family::<Labels, Gauge>::default(),
            Family::<Labels, Gauge<f64, AtomicU64>>::default(),
        );
        for queue in self.queues().await? {
            let kind = ("kind", queue.kind);
            let states =
                [("waiting", queue.waiting), ("queued", queue.queued), ("running", queue.running)];
            for (state, jobs) in states.into_iter().filter(|(_, jobs)| *jobs > 0) {
                unfinished
                    .get_or_create(&vec![kind.clone(), ("state", state.to_owned())])
                    .set(jobs as i64);
            }
            lag.get_or_create(&vec![kind]).set(queue.lag_seconds);
        }
        let dead = self.jobs.count_dead().await?;
        let mut registry = Registry::with_prefix("shukei");
        registry.register(
            "jobs_unfinished",
            "Jobs that are waiting, queued or running",
            unfinished,
        );
        registry.register("jobs_dead", "Jobs that failed for good", ConstGauge::new(dead));
        registry.register(
            "queue_lag_seconds",
            "How long the oldest job that could run has been queued",
            lag,
        );
        registry.register(
            "job_attempts",
            "Attempts by what became of them",
            self.metrics.attempts.clone(),
        );
        registry.register(
            "batch_seconds",
            "From claiming a batch to recording it",
            self.metrics.batch_seconds.clone(),
        );
        registry.register(
            "http_request_seconds",
            "Until the response's headers",
            self.metrics.request_seconds.clone(),
        );
        registry.register(
            "store_transactions",
            "Commits to the job store",
            ConstCounter::new(self.db.transactions()),
        );
        self.register_stream_metrics(&mut registry).await?;
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|error| ServiceError::Broken(error.to_string()))?;
        Ok(text)
    }
}
