//! Trace context: where a call hangs in the agent's trace, and the spans that valetkey adds to it.

use std::sync::Arc;

use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{
    Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, TraceId, Tracer,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::{Outcome, export};

/// Twice what W3C Trace Context asks to be passed on.
const LONGEST_FIELD: usize = 1024;

/// A place in a trace, under which spans can be started. The default starts a new trace.
#[derive(Clone, Debug, Default)]
pub struct Trace(Option<Arc<Place>>);

#[derive(Debug)]
struct Place {
    context: SpanContext,
    /// The agent's own spelling, if this is the agent's span.
    received: Option<Fields<String>>,
}

#[derive(Debug)]
struct Fields<T> {
    traceparent: T,
    tracestate: Option<T>,
}

impl Extractor for Fields<&str> {
    fn get(&self, key: &str) -> Option<&str> {
        if key == "traceparent" { Some(self.traceparent) } else { self.tracestate }
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

impl Trace {
    /// The agent's context. What is malformed is dropped, so that the rest is safe in a header.
    pub(super) fn received(traceparent: Option<&str>, tracestate: Option<&str>) -> Self {
        let fits = |field: &&str| {
            field.len() <= LONGEST_FIELD && field.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        let Some(traceparent) = traceparent.filter(fits) else { return Self::default() };
        let fields = Fields { traceparent, tracestate: tracestate.filter(fits) };
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &fields);
        let context = context.span().span_context().clone();
        let received = Some(Fields {
            traceparent: traceparent.to_owned(),
            tracestate: fields.tracestate.map(str::to_owned),
        });
        Self(context.is_valid().then(|| Arc::new(Place { context, received })))
    }

    pub(super) fn id(&self) -> Option<TraceId> {
        Some(self.0.as_ref()?.context.trace_id())
    }

    pub(super) fn traceparent(&self) -> Option<String> {
        let Place { context, received } = self.0.as_deref()?;
        Some(match received {
            Some(fields) => fields.traceparent.clone(),
            None => {
                let flags = u8::from(context.is_sampled());
                format!("00-{}-{}-0{flags}", context.trace_id(), context.span_id())
            }
        })
    }

    pub(super) fn tracestate(&self) -> Option<String> {
        let Place { context, received } = self.0.as_deref()?;
        match received {
            Some(fields) => fields.tracestate.clone(),
            None => Some(context.trace_state().header()).filter(|state| !state.is_empty()),
        }
    }

    /// Starts a span here. While export is off there is none, and its place is this one.
    pub(super) fn child(&self, kind: SpanKind) -> (Self, Option<Span>) {
        let Some(tracer) = export::tracer() else { return (self.clone(), None) };
        let parent = match &self.0 {
            Some(place) => Context::new().with_remote_span_context(place.context.clone()),
            None => Context::new(),
        };
        let builder = SpanBuilder::from_name("").with_kind(kind);
        let builder = builder.with_attributes(Vec::with_capacity(Span::USUAL_ATTRIBUTES));
        let span = tracer.build_with_context(builder, &parent);
        let place = Place { context: span.span_context().clone(), received: None };
        (Self(Some(Arc::new(place))), span.is_recording().then(|| Span(Box::new(span))))
    }
}

/// A sampled span. Boxed, so that a call without one stays small.
pub(super) struct Span(Box<opentelemetry_sdk::trace::Span>);

impl Span {
    const USUAL_ATTRIBUTES: usize = 12;

    pub(super) fn name(&mut self, name: String) {
        self.0.update_name(name);
    }

    pub(super) fn set(&mut self, key: &'static str, value: impl Into<opentelemetry::Value>) {
        self.0.set_attribute(KeyValue::new(key, value));
    }

    pub(super) fn end(mut self, outcome: Outcome, error_code: Option<i64>) {
        let Some(error_type) = outcome.error_type() else { return };
        self.0.set_status(Status::error(outcome.as_str()));
        match error_code {
            Some(code) => {
                self.set("error.type", code.to_string());
                self.set("rpc.response.status_code", code.to_string());
            }
            None => self.set("error.type", error_type),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-03";

    #[test]
    fn the_agents_context_passes_on_as_it_was_spelled() {
        let trace = Trace::received(Some(PARENT), Some("a=1, b=2"));
        assert_eq!(trace.traceparent().as_deref(), Some(PARENT));
        assert_eq!(trace.tracestate().as_deref(), Some("a=1, b=2"));
    }

    #[test]
    fn what_could_break_a_header_is_not_passed_on() {
        for parent in ["", "nonsense", &format!("{PARENT}\r\n"), "00-0-0-01"] {
            let trace = Trace::received(Some(parent), Some("a=1"));
            assert_eq!((trace.traceparent(), trace.tracestate()), (None, None), "{parent:?}");
        }
        for state in ["a=1\r\nx: y", "a=é", &"a=1,".repeat(300)] {
            assert_eq!(Trace::received(Some(PARENT), Some(state)).tracestate(), None);
        }
    }
}
