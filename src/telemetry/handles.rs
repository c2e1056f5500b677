//! The metrics that every call updates, each set found by one lookup that allocates nothing.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::fast::RandomState;
use indexmap::{Equivalent, IndexMap};
use parking_lot::RwLock;
use prometheus::{Histogram, HistogramVec, IntCounter, IntGauge};

use super::call::{Summary, Target};
use super::metrics::METRICS;
use super::{Outcome, label};

/// A server may list new names for ever. Past this many label sets, new names count as `unknown`.
const MOST_LABEL_SETS: usize = 10_000;

static SERVED: LazyLock<Kept<7, (IntCounter, Histogram)>> = LazyLock::new(Kept::default);
static ROUTES: LazyLock<Kept<4, Route>> = LazyLock::new(Kept::default);

pub(super) fn served(call: &Summary<'_>, duration: Duration) {
    let Summary { agent, server, method, tool, outcome, .. } = *call;
    let error = error_type(outcome, call.error_code);
    let prompt = call.prompt.unwrap_or_default();
    let labels = [tool, prompt, agent, server, method, outcome.as_str(), &error];
    let handles = SERVED.get(labels, 2, |[tool, prompt, ..]| {
        let (tool, prompt) = (label(tool), label(prompt));
        let calls = [agent, method, server, outcome.as_str(), &tool];
        let operation = [server, method, &tool, &prompt, "tcp"];
        let durations = durations(&METRICS.served_duration, operation, &error);
        (METRICS.calls.with_label_values(&calls), durations)
    });
    let (calls, durations) = &*handles;
    calls.inc();
    durations.observe(duration.as_secs_f64());
    METRICS.overhead.observe(duration.saturating_sub(call.upstream).as_secs_f64());
}

/// One method or tool of one server.
pub(super) struct Route {
    operation: [String; 5],
    in_flight: IntGauge,
    successes: Histogram,
}

impl Route {
    pub(super) fn enter(target: &Target<'_>) -> Arc<Self> {
        let Target { server, method, tool, transport, .. } = *target;
        let route = ROUTES.get([tool, server, method, transport], 1, |[tool, ..]| {
            let operation = [server, method, &label(tool), "", transport];
            Self {
                operation: operation.map(str::to_owned),
                in_flight: METRICS.in_flight.with_label_values(&[server]),
                successes: durations(&METRICS.forwarded_duration, operation, ""),
            }
        });
        route.in_flight.inc();
        route
    }

    pub(super) fn leave(&self, outcome: Outcome, error_code: Option<i64>, duration: Duration) {
        self.in_flight.dec();
        if outcome == Outcome::Ok {
            return self.successes.observe(duration.as_secs_f64());
        }
        let operation = self.operation.each_ref().map(String::as_str);
        durations(&METRICS.forwarded_duration, operation, &error_type(outcome, error_code))
            .observe(duration.as_secs_f64());
    }
}

pub(super) fn gen_ai_operation(method: &str) -> Option<&'static str> {
    (method == "tools/call").then_some("execute_tool")
}

fn durations(family: &HistogramVec, operation: [&str; 5], error: &str) -> Histogram {
    let [server, method, tool, prompt, transport] = operation;
    let gen_ai = gen_ai_operation(method).unwrap_or_default();
    let code = if error.starts_with('-') { error } else { "" };
    family.with_label_values(&[server, method, tool, prompt, transport, gen_ai, error, code])
}

/// A server may answer with any number, so only the codes of JSON-RPC and MCP become labels.
fn error_type(outcome: Outcome, code: Option<i64>) -> Cow<'static, str> {
    match code {
        Some(code @ (-32700 | -32603..=-32600 | -32042 | -32022..=-32020 | -32002..=-32000)) => {
            code.to_string().into()
        }
        _ => outcome.error_type().unwrap_or_default().into(),
    }
}

/// Values by `N` labels.
struct Kept<const N: usize, T>(RwLock<IndexMap<[String; N], Arc<T>, RandomState>>);

impl<const N: usize, T> Default for Kept<N, T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<const N: usize, T> Kept<N, T> {
    /// The first `named_by_server` labels are those that give way when there are too many sets.
    fn get<'a>(
        &self,
        mut labels: [&'a str; N],
        named_by_server: usize,
        make: impl FnOnce([&'a str; N]) -> T,
    ) -> Arc<T> {
        if let Some(value) = self.0.read().get(&Borrowed(labels)) {
            return Arc::clone(value);
        }
        let mut kept = self.0.write();
        if kept.len() >= MOST_LABEL_SETS {
            for name in labels[..named_by_server].iter_mut().filter(|name| !name.is_empty()) {
                *name = "unknown";
            }
        }
        Arc::clone(kept.entry(labels.map(str::to_owned)).or_insert_with(|| Arc::new(make(labels))))
    }
}

#[derive(Hash)]
struct Borrowed<'a, const N: usize>([&'a str; N]);

impl<const N: usize> Equivalent<[String; N]> for Borrowed<'_, N> {
    fn equivalent(&self, key: &[String; N]) -> bool {
        *key == self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_new_names_end_up_in_one_label_set() {
        let kept = Kept::default();
        let get = |tool: &str| kept.get([tool, "docs"], 1, |labels| labels.join(" "));
        for n in 0..MOST_LABEL_SETS {
            get(&format!("tool{n}"));
        }
        assert_eq!(*get("one_more"), "unknown docs");
        assert_eq!(*get("and_another"), "unknown docs");
        assert_eq!(*get("tool7"), "tool7 docs");
        assert_eq!(kept.0.read().len(), MOST_LABEL_SETS + 1);
    }

    #[test]
    fn only_well_known_error_codes_become_labels() {
        assert_eq!(error_type(Outcome::Denied, Some(-32602)), "-32602");
        assert_eq!(error_type(Outcome::Error, Some(4711)), "_OTHER");
        assert_eq!(error_type(Outcome::ToolError, None), "tool_error");
    }
}
