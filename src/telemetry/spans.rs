//! valetkey's spans, as OpenTelemetry's conventions for MCP name them, and the trace context.
//!
//! They are `tracing` spans, which are disabled while export is off.

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{SpanRef, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::labels::{gen_ai_operation, label};
use super::record::Outcome;

/// The target of the spans that are exported. Those of libraries are not.
pub const SPAN_TARGET: &str = module_path!();

/// Twice what W3C Trace Context asks to be passed on.
const MAX_FIELD_BYTES: usize = 1024;

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// The two fields of W3C Trace Context. They are safe to put in a header.
#[derive(Debug, Default, PartialEq)]
pub struct TraceContext {
    pub traceparent: String,
    pub tracestate: Option<String>,
}

impl TraceContext {
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let field = |name| headers.get(name)?.to_str().ok();
        Self::parse(field(&TRACEPARENT)?, field(&TRACESTATE))
    }

    pub fn add_to(&self, headers: &mut HeaderMap) {
        let fields =
            [(&TRACEPARENT, Some(&self.traceparent)), (&TRACESTATE, self.tracestate.as_ref())];
        for (name, value) in fields {
            if let Some(Ok(value)) = value.map(HeaderValue::try_from) {
                headers.insert(name, value);
            }
        }
    }

    /// The agent's context as it was spelled, unless it is malformed.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let fits = |field: &&str| {
            field.len() <= MAX_FIELD_BYTES && field.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        let traceparent = Some(traceparent).filter(fits)?.to_owned();
        let context = Self { traceparent, tracestate: tracestate.filter(fits).map(str::to_owned) };
        context.as_parent().span().span_context().is_valid().then_some(context)
    }

    /// The context that makes `span` a server's parent.
    pub(super) fn of(span: &Span) -> Self {
        let mut context = Self::default();
        TraceContextPropagator::new().inject_context(&span.context(), &mut context);
        context
    }

    pub(super) fn as_parent(&self) -> Context {
        TraceContextPropagator::new().extract_with_context(&Context::new(), self)
    }
}

impl Extractor for TraceContext {
    fn get(&self, key: &str) -> Option<&str> {
        if key == "traceparent" { Some(&self.traceparent) } else { self.tracestate.as_deref() }
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

impl Injector for TraceContext {
    fn set(&mut self, key: &str, value: String) {
        match key {
            "traceparent" => self.traceparent = value,
            _ => self.tracestate = Some(value).filter(|state| !state.is_empty()),
        }
    }
}

/// The span of a request for a new token.
pub fn refresh_span(server: &str) -> Span {
    let name = format_args!("refresh {server}");
    info_span!(target: SPAN_TARGET, "refresh", otel.kind = "client", otel.name = name, valetkey.server = server)
}

/// Marks `span` as failed, unless `outcome` is a success.
pub fn set_outcome(span: &Span, outcome: Outcome, error_code: Option<i64>) {
    let Some(error_type) = outcome.error_type() else { return };
    span.set_status(Status::error(outcome.as_str()));
    match error_code {
        Some(code) => {
            span.set_attribute("error.type", code.to_string());
            span.set_attribute("rpc.response.status_code", code.to_string());
        }
        None => span.set_attribute("error.type", error_type),
    }
}

/// Names a span for its method and its tool or prompt.
pub(super) fn describe(span: &SpanRef, method: &'static str, tool: &str, prompt: Option<&str>) {
    let (key, target) = match prompt {
        Some(prompt) => ("gen_ai.prompt.name", label(prompt)),
        None => ("gen_ai.tool.name", label(tool)),
    };
    span.set_attribute(KeyValue::new("mcp.method.name", method));
    span.set_attributes(
        gen_ai_operation(method).map(|it| KeyValue::new("gen_ai.operation.name", it)),
    );
    if target.is_empty() {
        span.update_name(method);
    } else {
        span.update_name([method, &target].join(" "));
        span.set_attribute(KeyValue::new(key, target));
    }
}

/// Sets the attributes that have a value.
pub(super) fn set_given<const N: usize>(
    span: &SpanRef,
    attributes: [(&'static str, Option<&str>); N],
) {
    span.set_attributes(attributes.into_iter().filter_map(|(key, value)| {
        Some(KeyValue::new(key, label(value.filter(|value| !value.is_empty())?)))
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-03";

    #[test]
    fn the_agents_context_passes_on_as_it_was_spelled() {
        let context = TraceContext::parse(PARENT, Some("a=1, b=2")).unwrap();
        assert_eq!(
            (&*context.traceparent, context.tracestate.as_deref()),
            (PARENT, Some("a=1, b=2"))
        );
    }

    #[test]
    fn what_could_break_a_header_is_not_passed_on() {
        for parent in ["", "nonsense", &format!("{PARENT}\r\n"), "00-0-0-01"] {
            assert_eq!(TraceContext::parse(parent, Some("a=1")), None, "{parent:?}");
        }
        for state in ["a=1\r\nx: y", "a=é", &"a=1,".repeat(300)] {
            assert_eq!(TraceContext::parse(PARENT, Some(state)).unwrap().tracestate, None);
        }
    }
}
