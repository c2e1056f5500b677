//! Pauses that double.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// A try costs one request.
    pub const REMOTE: Self = Self { next: FIRST, longest: Duration::from_secs(8) };
    /// A try costs a process.
    pub const LOCAL: Self = Self { next: FIRST, longest: Duration::from_secs(30) };

    /// Returns the pause, and lengthens the one after it.
    pub fn advance(&mut self) -> Duration {
        let pause = self.next;
        self.next = self.longest.min(pause * 2);
        pause
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }
}
