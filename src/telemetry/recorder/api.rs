//! Records a request to an API.

use std::sync::Arc;

use bytestring::ByteString;
use http::{HeaderMap, Method};
use opentelemetry::KeyValue;
use opentelemetry::trace::TraceContextExt;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{Recorder, Telemetry};
use crate::telemetry::api::{ApiRecord, Sending, gen_ai_operation, method_name};
use crate::telemetry::labels::label;
use crate::telemetry::record::CallRecord;
use crate::telemetry::spans::{SPAN_TARGET, TraceContext, set_given, set_outcome};

impl Telemetry {
    /// Starts the record of a request to an API. `parent` is the agent's trace context.
    pub fn start_api_call(
        self: &Arc<Self>,
        method: &Method,
        parent: Option<&TraceContext>,
    ) -> Recorder {
        let mut recorder = self.start_call(parent);
        (recorder.method, recorder.api) = (method_name(method), Some(Box::default()));
        recorder
    }
}

impl Recorder {
    pub fn api(&mut self) -> &mut ApiRecord {
        self.record.api.get_or_insert_default()
    }

    pub fn set_model(&mut self, provider: &'static str, model: &str) {
        let api = self.api();
        (api.provider, api.model) = (provider, Some(label(model)));
    }

    /// Makes `operation`, which is one that the request calls, the one that it is recorded under.
    pub fn name_first(&mut self, operation: &ByteString) {
        let CallRecord { tool, api, .. } = &mut self.record;
        if let Some(other) =
            api.iter_mut().flat_map(|api| &mut api.also).find(|it| *it == operation)
        {
            std::mem::swap(tool, other);
        }
    }

    /// Counts the request as in flight. While export is on, `headers` get the context of its own span.
    pub fn start_sending(&mut self, headers: &mut HeaderMap) {
        let span =
            info_span!(target: SPAN_TARGET, parent: &self.span, "send", otel.kind = "client");
        if !span.is_disabled() {
            // The agent's own `tracestate` passes as it was sent.
            TraceContext { tracestate: None, ..TraceContext::of(&span) }.add_to(headers);
        }
        let in_flight = self.telemetry.metrics.start_sending(&self.record.server);
        self.api().sending = Some(Sending { span, in_flight });
    }

    /// Names the call's spans, and gives them the attributes of HTTP and of a model.
    pub(super) fn describe_api(&self, api: &ApiRecord) {
        let call = &self.record;
        let describe = |span: &Span| {
            let context = span.context();
            let (span, counts) =
                (context.span(), api.tokens.iter().flat_map(|it| [it.input, it.output]));
            span.update_name(format!("{} {}", call.method, call.tool));
            let attributes = [
                ("http.request.method", Some(call.method)),
                ("valetkey.server", Some(&call.server)),
                ("gen_ai.provider.name", Some(api.provider)),
                ("gen_ai.operation.name", api.tokens.map(|_| gen_ai_operation(&call.tool))),
                ("gen_ai.request.model", api.model.as_deref()),
            ];
            set_given(&span, attributes);
            let numbers =
                ["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"].into_iter().zip(counts);
            let numbers =
                numbers.chain(api.status.map(|it| ("http.response.status_code", it.into())));
            span.set_attributes(
                numbers.map(|(key, it)| KeyValue::new(key, i64::try_from(it).unwrap_or(i64::MAX))),
            );
        };
        describe(&self.span);
        if let Some(Sending { span, .. }) = &api.sending {
            describe(span);
            set_outcome(span, call.outcome, None);
        }
    }
}
