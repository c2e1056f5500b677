//! The Prometheus metrics, and those updates that are not made once a call.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    TextEncoder,
};
use tokio::runtime::Handle;
use tracing::error;

/// The media type of [`render`]'s text.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// As the conventions for MCP advise.
const DURATION_BUCKETS: [f64; 14] =
    [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const OVERHEAD_BUCKETS: [f64; 13] =
    [1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 1.0];

// The crate tells series apart by their values joined end to end. So that agent `a` with server `bc`
// is not agent `ab` with server `c`, no two labels that users name stand side by side.
const CALL_LABELS: [&str; 5] = ["agent", "method", "server", "outcome", "tool"];
const DURATION_LABELS: [&str; 8] = [
    "server",
    "mcp_method_name",
    "gen_ai_tool_name",
    "gen_ai_prompt_name",
    "network_transport",
    "gen_ai_operation_name",
    "error_type",
    "rpc_response_status_code",
];

pub(super) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub(super) struct Metrics {
    pub(super) calls: IntCounterVec,
    pub(super) served_duration: HistogramVec,
    pub(super) forwarded_duration: HistogramVec,
    pub(super) overhead: Histogram,
    pub(super) in_flight: IntGaugeVec,
    pub(super) audit_lines_dropped: IntCounter,
    refusals: IntCounterVec,
    server_up: IntGaugeVec,
    token_expiry: IntGaugeVec,
    token_refreshes: IntCounterVec,
    reloads: IntCounterVec,
    last_reload_ok: IntGauge,
    redactions: IntCounterVec,
    tools_held_back: IntCounterVec,
    spans_exported: IntCounterVec,
    tasks: IntGauge,
}

impl Metrics {
    fn new() -> Self {
        let metrics = Self {
            calls: counters("valetkey_calls_total", "Calls from agents.", &CALL_LABELS),
            served_duration: durations(
                "mcp_server_operation_duration_seconds",
                "Time from an agent's request to valetkey's answer.",
            ),
            forwarded_duration: durations(
                "mcp_client_operation_duration_seconds",
                "Time from valetkey's request to a server's answer.",
            ),
            overhead: register(Histogram::with_opts(
                HistogramOpts::new("valetkey_overhead_seconds", "A call's time inside valetkey.")
                    .buckets(OVERHEAD_BUCKETS.into()),
            )),
            in_flight: by_server("valetkey_calls_in_flight", "Calls that wait for a server."),
            audit_lines_dropped: register(IntCounter::new(
                "valetkey_audit_lines_dropped_total",
                "Audit lines that could not be written.",
            )),
            refusals: counters(
                "valetkey_requests_refused_total",
                "Requests that were refused before they became a call.",
                &["status"],
            ),
            server_up: by_server("valetkey_server_up", "Whether the server last answered."),
            token_expiry: by_server(
                "valetkey_token_expiry_timestamp_seconds",
                "When the access token expires.",
            ),
            token_refreshes: counters(
                "valetkey_token_refreshes_total",
                "Requests for a new token.",
                &["server", "outcome"],
            ),
            reloads: counters(
                "valetkey_config_reloads_total",
                "Attempts to load a changed configuration.",
                &["outcome"],
            ),
            last_reload_ok: register(IntGauge::new(
                "valetkey_config_last_reload_successful",
                "0 while an older configuration is in force because the newest has a mistake.",
            )),
            redactions: counters(
                "valetkey_redactions_total",
                "Secrets removed from replies.",
                &["server"],
            ),
            tools_held_back: counters(
                "valetkey_tools_held_back_total",
                "Tools hidden because they differ from their pinned definition.",
                &["server"],
            ),
            spans_exported: counters(
                "valetkey_span_exports_total",
                "Spans sent to the collector.",
                &["outcome"],
            ),
            tasks: register(IntGauge::new("valetkey_tasks", "Tasks alive in the runtime.")),
        };
        metrics.last_reload_ok.set(1);
        for status in ["400", "401", "403", "413", "503"] {
            metrics.refusals.with_label_values(&[status]);
        }
        count_outcome(&metrics.reloads, &[], true, 0);
        metrics
    }
}

/// Every metric, in Prometheus' text format.
pub fn render() -> String {
    let tasks = Handle::try_current().map_or(0, |runtime| runtime.metrics().num_alive_tasks());
    METRICS.tasks.set(tasks.try_into().unwrap_or(i64::MAX));
    TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_else(|error| {
        error!("the metrics cannot be encoded: {error}");
        String::new()
    })
}

pub fn request_refused(status: http::StatusCode) {
    METRICS.refusals.with_label_values(&[status.as_str()]).inc();
}

pub fn server_up(server: &str, up: bool) {
    METRICS.server_up.with_label_values(&[server]).set(up.into());
}

/// Drops the gauges of a server that left the configuration, so that no alert waits for it.
pub fn forget_server(server: &str) {
    unset(&METRICS.server_up, server);
    unset(&METRICS.token_expiry, server);
}

pub fn reloaded(ok: bool) {
    count_outcome(&METRICS.reloads, &[], ok, 1);
    METRICS.last_reload_ok.set(ok.into());
}

pub fn redacted(server: &str, count: u64) {
    METRICS.redactions.with_label_values(&[server]).inc_by(count);
}

pub(super) fn token_refreshed(server: &str, ok: bool) {
    count_outcome(&METRICS.token_refreshes, &[server], ok, 1);
}

pub fn token_expiry(server: &str, expiry: Option<SystemTime>) {
    let Some(expiry) = expiry else { return unset(&METRICS.token_expiry, server) };
    let seconds = expiry.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    METRICS.token_expiry.with_label_values(&[server]).set(seconds.try_into().unwrap_or(i64::MAX));
}

pub fn tool_held_back(server: &str) {
    METRICS.tools_held_back.with_label_values(&[server]).inc();
}

pub(super) fn spans_exported(count: u64, ok: bool) {
    count_outcome(&METRICS.spans_exported, &[], ok, count);
}

/// Makes both outcomes exist, because `increase()` misses the step with which a series appears.
fn count_outcome(counters: &IntCounterVec, labels: &[&str], ok: bool, count: u64) {
    for (outcome, happened) in [("ok", ok), ("error", !ok)] {
        let counter = counters.with_label_values(&[labels, &[outcome]].concat());
        counter.inc_by(if happened { count } else { 0 });
    }
}

fn unset(gauges: &IntGaugeVec, server: &str) {
    // The only error is that it was never set.
    let _ = gauges.remove_label_values(&[server]);
}

fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

fn by_server(name: &str, help: &str) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help), &["server"]))
}

fn durations(name: &str, help: &str) -> HistogramVec {
    let options = HistogramOpts::new(name, help).buckets(DURATION_BUCKETS.into());
    register(HistogramVec::new(options, &DURATION_LABELS))
}

fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the names in this file are valid");
    prometheus::register(Box::new(metric.clone())).expect("the names in this file are distinct");
    metric
}
