//! The limits on how many calls and streams are open at once.

use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// The calls and streams that are open now.
pub struct InFlight {
    /// A shutdown closes this, and then waits for it.
    pub calls: TaskTracker,
    /// Streams are mostly idle, so they are counted apart and cannot crowd out calls.
    streams: TaskTracker,
    /// Counted apart for the same reason. A shutdown ends them, and waits for their records.
    pub tunnels: TaskTracker,
    max: usize,
}

/// What a request wants room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotKind {
    Call,
    /// The next step of a call that has begun. It gets in during a shutdown too.
    Retry,
    Stream,
    Tunnel,
}

/// Why there is no room.
#[derive(Debug, thiserror::Error)]
pub enum Busy {
    #[error("valetkey is shutting down")]
    Stopping,
    #[error("{0} {1} are already in flight (VALETKEY_MAX_CALLS_IN_FLIGHT)")]
    Full(usize, &'static str),
}

impl InFlight {
    pub(super) fn new(max: usize) -> Self {
        Self {
            calls: TaskTracker::new(),
            streams: TaskTracker::new(),
            tunnels: TaskTracker::new(),
            max,
        }
    }

    pub fn has_several_calls(&self) -> bool {
        self.calls.len() > 1
    }

    /// Room for one more, until the token is dropped.
    pub fn take(&self, kind: SlotKind) -> Result<TaskTrackerToken, Busy> {
        let (tracker, what) = match kind {
            SlotKind::Call | SlotKind::Retry => (&self.calls, "calls"),
            SlotKind::Stream => (&self.streams, "listening streams"),
            SlotKind::Tunnel => (&self.tunnels, "tunnels"),
        };
        let token = tracker.token();
        if self.calls.is_closed() && kind != SlotKind::Retry {
            return Err(Busy::Stopping);
        }
        if tracker.len() > self.max {
            return Err(Busy::Full(self.max, what));
        }
        Ok(token)
    }
}
