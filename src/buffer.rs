//! Reading HTTP bodies into memory, within a limit for each and a limit for all.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;

/// Bodies up to this size are not counted, so that a flood of large ones leaves ordinary calls alone.
const UNCOUNTED: usize = 16 * 1024;

#[derive(Debug)]
pub struct Pool {
    largest: usize,
    free: AtomicUsize,
    /// The pool that this one is a part of.
    whole: Option<Arc<Pool>>,
}

/// A share of a [`Pool`], given back on drop.
pub struct Lease {
    pool: Arc<Pool>,
    held: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("too many large messages are in memory at once")]
    Full,
    #[error("the connection broke ({0})")]
    Broken(#[from] hyper::Error),
}

impl Pool {
    pub fn new(largest: usize, total: usize) -> Arc<Self> {
        Arc::new(Self { largest, free: total.into(), whole: None })
    }

    /// A pool whose bytes also count against this one, but that can hold no more than `most`.
    pub fn part(self: &Arc<Self>, most: usize) -> Arc<Self> {
        Arc::new(Self { largest: self.largest, free: most.into(), whole: Some(self.clone()) })
    }

    pub fn largest(&self) -> usize {
        self.largest
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { pool: self.clone(), held: 0 }
    }

    /// The whole of `body`. It counts against the pool until its last slice is dropped.
    pub async fn read(self: &Arc<Self>, body: &mut Incoming) -> Result<Bytes, Error> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        // What cannot fit is refused at once. But only what has arrived counts, so that a sender who
        // stalls keeps no room from others.
        self.lease().cover(announced)?;
        let mut lease = self.lease();
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(chunk) = frame?.into_data() else { continue };
            if chunk.len() == announced && announced <= UNCOUNTED && body.is_end_stream() {
                return Ok(chunk);
            }
            lease.cover(bytes.len() + chunk.len())?;
            bytes.reserve(announced.saturating_sub(bytes.len()));
            bytes.extend_from_slice(&chunk);
        }
        Ok(lease.hold(bytes))
    }

    fn take(&self, bytes: usize) -> Result<(), Error> {
        let left = |free: usize| free.checked_sub(bytes);
        self.free.try_update(Relaxed, Relaxed, left).map_err(|_| Error::Full)?;
        let from_whole = self.whole.as_ref().map_or(Ok(()), |whole| whole.take(bytes));
        from_whole.inspect_err(|_| _ = self.free.fetch_add(bytes, Relaxed))
    }

    fn give_back(&self, bytes: usize) {
        self.free.fetch_add(bytes, Relaxed);
        self.whole.iter().for_each(|whole| whole.give_back(bytes));
    }
}

/// Throws the rest of `body` away in the background, for no longer than `patience`.
pub fn discard(mut body: Incoming, patience: Duration) {
    let to_the_end = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(tokio::time::timeout(patience, to_the_end));
}

impl Lease {
    /// Grows the lease to a message of `size` bytes.
    pub fn cover(&mut self, size: usize) -> Result<(), Error> {
        if size > self.pool.largest {
            return Err(Error::TooLarge(self.pool.largest));
        }
        if size > self.held.max(UNCOUNTED) {
            self.pool.take(size - self.held)?;
            self.held = size;
        }
        Ok(())
    }

    /// Ties the lease to `bytes`.
    pub fn hold(self, bytes: Vec<u8>) -> Bytes {
        if self.held == 0 { bytes.into() } else { Bytes::from_owner(Held { bytes, _lease: self }) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.held > 0 {
            self.pool.give_back(self.held);
        }
    }
}

struct Held {
    bytes: Vec<u8>,
    _lease: Lease,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_count_until_their_last_slice_is_dropped() {
        let pool = Pool::new(100_000, 150_000);
        let mut lease = pool.lease();
        lease.cover(100_000).unwrap();
        let slice = lease.hold(vec![0; 100_000]).slice(..1);

        assert!(matches!(pool.lease().cover(100_001), Err(Error::TooLarge(100_000))));
        assert!(matches!(pool.lease().cover(60_000), Err(Error::Full)));
        drop(slice);
        assert!(pool.lease().cover(60_000).is_ok());
    }

    #[test]
    fn one_part_cannot_take_all_and_all_parts_cannot_take_more() {
        let whole = Pool::new(100_000, 200_000);
        let (greedy, other) = (whole.part(150_000), whole.part(150_000));
        let mut held = [greedy.lease(), greedy.lease()];
        held[0].cover(100_000).unwrap();
        held[1].cover(50_000).unwrap();

        assert!(matches!(held[1].cover(50_001), Err(Error::Full)));
        assert!(matches!(other.lease().cover(100_000), Err(Error::Full)));
        assert!(other.lease().cover(50_000).is_ok());
        drop(held);
        assert!(other.lease().cover(100_000).is_ok());
    }
}
