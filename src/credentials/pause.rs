//! The time for which an issuer is left alone after something went wrong.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Pause {
    length: Duration,
    until: Instant,
}

impl Pause {
    pub fn new(length: Duration) -> Self {
        // Replicas that failed together should not come back together.
        Self { length, until: Instant::now() + length.mul_f64(0.75 + fastrand::f64() / 4.0) }
    }

    /// Twice as long as the `last`, unless that is long past.
    pub fn after(last: Option<Self>) -> Self {
        let recent = last.filter(|last| last.until.elapsed() < LONGEST * 2);
        Self::new(recent.map_or(FIRST, |last| LONGEST.min(last.length * 2)))
    }

    pub fn is_over(self) -> bool {
        self.until <= Instant::now()
    }
}
