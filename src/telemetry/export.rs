//! Sends spans to an OTLP collector, as the standard `OTEL_*` variables say.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, anyhow, bail};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, redirect};
use tracing::{debug, info, warn};
use url::Url;

use super::{metrics, resource, setting};

static EXPORT: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// `None` while spans go nowhere.
pub(super) fn tracer() -> Option<&'static SdkTracer> {
    EXPORT.get().map(|(_, tracer)| tracer)
}

/// A mistake is only a warning, because these variables are often set for other programs.
pub(super) fn start() {
    let is = |name, value| setting(name).is_some_and(|given| given.eq_ignore_ascii_case(value));
    if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
        return;
    }
    let Some(endpoint) = otlp_setting("ENDPOINT") else { return };
    match exporter(&endpoint) {
        Ok(otlp) => {
            let provider = SdkTracerProvider::builder()
                .with_resource(resource::resource())
                .with_batch_exporter(Reporting { otlp, failing: AtomicBool::new(false) })
                .build();
            let tracer = provider.tracer("valetkey");
            EXPORT.get_or_init(|| (provider, tracer));
        }
        Err(error) => warn!("spans are not exported: {error:#}"),
    }
}

/// How long an exit waits for the collector. The default lets an idle sidecar stop within a second.
pub(super) fn patience() -> Duration {
    let given = setting("OTEL_BSP_EXPORT_TIMEOUT").and_then(|millis| millis.parse().ok());
    Duration::from_millis(given.unwrap_or(800))
}

/// Blocks until the queued spans are sent.
pub(super) fn finish() {
    if let Some((provider, _)) = EXPORT.get()
        && let Err(error) = provider.shutdown_with_timeout(Duration::MAX)
    {
        debug!("the span exporter did not stop cleanly: {error}");
    }
}

/// The variable for traces, else the one for every signal.
fn otlp_setting(name: &str) -> Option<String> {
    setting(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| setting(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn exporter(endpoint: &str) -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    // Left to itself, the SDK would choose JSON.
    let protocol = match otlp_setting("PROTOCOL").map(|name| name.to_lowercase()).as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(other) => bail!(
            "valetkey does not send {other}. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, \
             and OTEL_EXPORTER_OTLP_TRACES_ENDPOINT like http://collector:4318/v1/traces"
        ),
    };
    let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("the OTLP endpoint must be a URL such as http://collector:4318")?;
    // A blocking client may not be built on a thread of the runtime.
    let client = thread::spawn(move || client(&url)).join();
    let client = client.map_err(|_| anyhow!("the HTTP client could not be built"))??;
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http();
    Ok(exporter.with_protocol(protocol).with_http_client(client).build()?)
}

/// The SDK's own client ignores the certificate variables, and needs system roots even for plain HTTP.
fn client(endpoint: &Url) -> anyhow::Result<Client> {
    let read = |name| {
        let read = |path| fs::read(&path).with_context(|| format!("cannot read {path}"));
        otlp_setting(name).map(read).transpose()
    };
    let timeout = otlp_setting("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(10_000);
    let mut client = Client::builder()
        .timeout((timeout > 0).then(|| Duration::from_millis(timeout)))
        .redirect(redirect::Policy::none());
    if let Some(roots) = read("CERTIFICATE")? {
        client = client.tls_certs_only(Certificate::from_pem_bundle(&roots)?);
    } else if endpoint.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    if let (Some(certificate), Some(key)) = (read("CLIENT_CERTIFICATE")?, read("CLIENT_KEY")?) {
        client = client.identity(Identity::from_pem(&[certificate, key].join(&b'\n'))?);
    }
    Ok(client.build()?)
}

/// Counts spans, and says once when the collector stops or resumes taking them.
#[derive(Debug)]
struct Reporting {
    otlp: opentelemetry_otlp::SpanExporter,
    failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len();
        let result = self.otlp.export(batch).await;
        metrics::spans_exported(count as u64, result.is_ok());
        match (self.failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            (false, Err(error)) => {
                warn!(%error, "the collector takes no spans; check OTEL_EXPORTER_OTLP_ENDPOINT");
            }
            (true, Ok(())) => info!("the collector takes spans again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
