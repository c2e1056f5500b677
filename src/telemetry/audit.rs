//! The audit line: one JSON object for each call.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tracing::warn;

use super::metrics::Metrics;
use super::record::{CallRecord, milliseconds};
use super::settings::resource_attributes;
use super::spool::Spool;
use crate::secret::redact_json;

/// Of longer arguments or results, this much is recorded.
const MAX_PAYLOAD_BYTES: usize = 64 * 1024;

/// When this many bytes wait for their reader, calls are refused.
const MAX_BACKLOG: usize = 8 * 1024 * 1024;

/// The audit log.
pub struct Audit {
    spool: Arc<Spool>,
    resource: Box<RawValue>,
    pub has_payloads: bool,
    was_stalled: AtomicBool,
}

/// A call could not be recorded, so it must not run.
#[derive(Debug, thiserror::Error)]
#[error(
    "its audit line cannot be written, because nothing takes valetkey's output; try again later"
)]
pub struct AuditStalled;

/// A JSON object that is being written. Its names need no escapes, so writing them is only a copy.
struct Line<'a>(&'a mut Vec<u8>);

impl Audit {
    pub fn start(
        output: impl Write + Send + 'static,
        has_payloads: bool,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            spool: Spool::start(RedactingWriter(output), metrics.audit_lines_dropped.clone())?,
            resource: to_raw_value(&resource_attributes())?,
            has_payloads,
            was_stalled: AtomicBool::new(false),
        })
    }

    /// Fails while lines pile up unread, or the last write has failed.
    pub fn check(&self) -> Result<(), AuditStalled> {
        let is_stalled = self.spool.backlog() >= MAX_BACKLOG || self.spool.is_failing();
        if is_stalled != self.was_stalled.load(Ordering::Relaxed) {
            self.was_stalled.store(is_stalled, Ordering::Relaxed);
            let state = if is_stalled { "are refused until" } else { "run again, because" };
            warn!("calls {state} audit lines can be written");
        }
        if is_stalled { Err(AuditStalled) } else { Ok(()) }
    }

    pub fn write(&self, call: &CallRecord) {
        let [arguments, result] = [&call.arguments, &call.result]
            .map(|json| json.as_ref().map(|json| Payload::new(json.text().as_bytes())));
        let (time, tool) = (Timestamp::now(), call.named_tool());
        // A call that was admitted always keeps its line. There are only as many as may be in flight.
        let max_backlog = if call.was_admitted { usize::MAX } else { 2 * MAX_BACKLOG };
        self.spool.push(max_backlog, |lines| {
            let mut line = Line::start(lines, time)?;
            line.field("agent", &*call.agent)?;
            line.optional("subject", call.subject.as_deref())?;
            line.optional("pod", call.pod.as_deref())?;
            line.field("run", call.run)?;
            line.field("server", &*call.server)?;
            line.field("method", call.method)?;
            line.field("tool", &*tool)?;
            line.optional("prompt", call.prompt.as_deref())?;
            line.fields_of(call.tunnel.as_deref())?;
            line.fields_of(call.api.as_deref())?;
            line.field("outcome", call.outcome.as_str())?;
            line.optional("error_code", call.error_code)?;
            line.field("duration_ms", milliseconds(call.duration))?;
            line.optional("call_id", call.call_id.map(|id| format!("{id:016x}")))?;
            line.field("trace_id", call.trace_id.map(|id| id.to_string()))?;
            line.field("rule", call.rule.as_deref())?;
            line.optional("checked", Some(&call.checked).filter(|it| !it.is_empty()))?;
            line.optional("confirmed", call.approved_by.map(|_| true))?;
            line.optional("approved_by", call.approved_by)?;
            line.field("resource", &self.resource)?;
            line.optional("arguments", arguments)?;
            line.optional("result", result)?;
            lines.write_all(b"}\n")
        });
    }

    /// The queue of lines, for whatever else is written to the same output.
    pub(super) fn spool(&self) -> Arc<Spool> {
        self.spool.clone()
    }

    /// Blocks until every line is written.
    pub fn finish(&self) {
        self.spool.finish();
    }
}

impl<'a> Line<'a> {
    fn start(text: &'a mut Vec<u8>, time: Timestamp) -> io::Result<Self> {
        text.extend(br#"{"time":""#);
        DateTimePrinter::new().print_timestamp(&time, &mut *text).map_err(io::Error::other)?;
        text.push(b'"');
        Ok(Self(text))
    }

    #[inline]
    fn field(&mut self, name: &'static str, value: impl Serialize) -> io::Result<()> {
        for piece in [",\"", name, "\":"] {
            self.0.extend(piece.as_bytes());
        }
        Ok(serde_json::to_writer(&mut *self.0, &value)?)
    }

    fn optional(&mut self, name: &'static str, value: Option<impl Serialize>) -> io::Result<()> {
        value.map_or(Ok(()), |value| self.field(name, value))
    }

    /// Adds the fields of a struct, without its braces.
    fn fields_of(&mut self, record: Option<&impl Serialize>) -> io::Result<()> {
        let Some(record) = record else { return Ok(()) };
        let start = self.0.len();
        serde_json::to_writer(&mut *self.0, record)?;
        self.0.pop();
        match &mut self.0[start..] {
            [brace, _, ..] => *brace = b',',
            _ => self.0.truncate(start),
        }
        Ok(())
    }
}

/// Redacts whole lines, on the spool's thread.
struct RedactingWriter<W>(W);

impl<W: Write> Write for RedactingWriter<W> {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let clean = redact_json(lines);
        self.0.write_all(clean.as_ref().map_or(lines, |(clean, _)| clean)).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Payload {
    Whole(Box<RawValue>),
    Cut { truncated: String, bytes: usize },
}

impl Payload {
    fn new(json: &[u8]) -> Self {
        // Before the cut, which could leave half a secret that nothing would recognise.
        let clean = redact_json(json);
        let clean = clean.as_ref().map_or(json, |(clean, _)| clean);
        // JSON has raw line ends only between its tokens.
        let text = String::from_utf8_lossy(&clean[..clean.len().min(MAX_PAYLOAD_BYTES)])
            .replace(['\n', '\r'], " ");
        match serde_json::from_str(&text) {
            Ok(whole) if clean.len() <= MAX_PAYLOAD_BYTES => Self::Whole(whole),
            _ => Self::Cut { truncated: text, bytes: json.len() },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::secret::Secret;

    #[test]
    fn a_payload_keeps_its_spelling_but_not_its_line_ends() {
        let payload = Payload::new(b"{\"n\":\r\n12345678901234567890123,\"s\":\"a\\nb\"}");
        let line = serde_json::to_string(&payload).unwrap();
        assert_eq!(line, r#"{"n":  12345678901234567890123,"s":"a\nb"}"#);
    }

    #[test]
    fn cutting_a_long_payload_leaves_no_part_of_a_secret() {
        let secret = Secret::new("cut-here-9b1f77c2e0d4");
        let padding = "x".repeat(MAX_PAYLOAD_BYTES - 12);
        let json = json!(format!("{padding}{} and more", secret.expose())).to_string();
        let payload = json!(Payload::new(json.as_bytes()));
        assert_eq!(payload["truncated"], format!("\"{padding}[redacted:v"));
        assert_eq!(payload["bytes"], json.len());
    }
}
