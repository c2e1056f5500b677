//! The latest calls, and the totals of the last minutes, in memory for the Connectors page.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use super::audit::milliseconds;
use super::call::Summary;
use super::{Outcome, label};

const ENTRIES: usize = 500;
const BUCKETS: usize = 60;
const BUCKET_SECONDS: i64 = 5;

static FEED: OnceLock<Mutex<Feed>> = OnceLock::new();

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    /// Counts from 1, so a reader can tell how many calls it missed.
    pub seq: u64,
    pub time: Timestamp,
    pub agent: String,
    pub server: String,
    pub method: String,
    pub tool: String,
    pub outcome: Outcome,
    pub duration_ms: f64,
    pub rule: Option<String>,
}

/// The calls that ended within five seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Bucket {
    /// In Unix seconds.
    pub start: i64,
    pub calls: u64,
    pub refused: u64,
    pub failed: u64,
    pub total_duration_ms: f64,
}

/// Keeps calls from now on.
pub fn start() {
    FEED.get_or_init(Mutex::default);
}

/// The kept calls whose `seq` is greater than `after`, oldest first.
pub fn since(after: u64) -> Vec<Entry> {
    let Some(feed) = FEED.get() else { return Vec::new() };
    feed.lock().entries.iter().filter(|entry| entry.seq > after).cloned().collect()
}

/// The last five minutes, oldest first and without gaps.
pub fn buckets() -> Vec<Bucket> {
    FEED.get().map(|feed| feed.lock().buckets(Timestamp::now())).unwrap_or_default()
}

pub(super) fn record(call: &Summary<'_>, duration: Duration) {
    if let Some(feed) = FEED.get() {
        feed.lock().record(call, duration, Timestamp::now());
    }
}

#[derive(Default)]
struct Feed {
    entries: VecDeque<Entry>,
    /// Only those with calls.
    buckets: VecDeque<Bucket>,
}

impl Feed {
    fn record(&mut self, call: &Summary<'_>, duration: Duration, time: Timestamp) {
        let entry = Entry {
            seq: self.entries.back().map_or(0, |last| last.seq) + 1,
            time,
            agent: call.agent.to_owned(),
            server: call.server.to_owned(),
            method: call.method.to_owned(),
            tool: label(call.tool),
            outcome: call.outcome,
            duration_ms: milliseconds(duration),
            rule: call.rule.map(label),
        };
        let start = bucket_start(time);
        let open = self.buckets.pop_back_if(|last| last.start == start);
        let mut bucket = open.unwrap_or(Bucket { start, ..Bucket::default() });
        bucket.calls += 1;
        bucket.refused += u64::from(call.outcome == Outcome::Denied);
        bucket.failed += u64::from(matches!(call.outcome, Outcome::Error | Outcome::ToolError));
        bucket.total_duration_ms += entry.duration_ms;
        push_keeping(BUCKETS, &mut self.buckets, bucket);
        push_keeping(ENTRIES, &mut self.entries, entry);
    }

    fn buckets(&self, now: Timestamp) -> Vec<Bucket> {
        let starts = (0..BUCKETS as i64).rev().map(|age| bucket_start(now) - age * BUCKET_SECONDS);
        let kept = |start| self.buckets.iter().find(|bucket| bucket.start == start).copied();
        starts.map(|start| kept(start).unwrap_or(Bucket { start, ..Bucket::default() })).collect()
    }
}

fn bucket_start(time: Timestamp) -> i64 {
    time.as_second() / BUCKET_SECONDS * BUCKET_SECONDS
}

fn push_keeping<T>(most: usize, items: &mut VecDeque<T>, item: T) {
    if items.len() == most {
        items.pop_front();
    }
    items.push_back(item);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_count_the_calls_that_are_no_longer_kept() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let call = |outcome| Summary {
            agent: "claude",
            subject: None,
            server: "docs",
            method: "tools/call",
            tool: "search",
            prompt: None,
            outcome,
            error_code: None,
            rule: None,
            upstream: Duration::ZERO,
            arguments: None,
            result: None,
        };
        let mut feed = Feed::default();
        feed.record(&call(Outcome::Denied), Duration::ZERO, at(1000));
        for _ in 0..600 {
            feed.record(&call(Outcome::Ok), Duration::from_millis(2), at(1004));
        }
        feed.record(&call(Outcome::Error), Duration::ZERO, at(1010));

        assert_eq!((feed.entries.len(), feed.entries[0].seq), (ENTRIES, 103));
        let expected = [
            Bucket { start: 1000, calls: 601, refused: 1, failed: 0, total_duration_ms: 1200.0 },
            Bucket { start: 1005, ..Bucket::default() },
            Bucket { start: 1010, calls: 1, failed: 1, ..Bucket::default() },
        ];
        assert_eq!(feed.buckets(at(1012))[BUCKETS - 3..], expected);
    }
}
