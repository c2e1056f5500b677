//! Runs an HTTP/1 connection inside the task that uses it, which saves two task switches a call.
//!
//! hyper's connection and its caller talk through channels. With the task's own waker, each message
//! would wake the task that is already running, and the runtime would poll it once more for nothing.
//! So both get a waker that only reaches the task while the task waits.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::wake::WakeFlag;

/// A connection's future, and the waker that it is polled with.
pub struct Driver {
    /// `None` once the connection has closed.
    connection: Option<BoxFuture<'static, ()>>,
    flag: WakeFlag,
}

impl Driver {
    pub fn new(connection: impl Future + Send + 'static) -> Self {
        Self { connection: Some(connection.map(drop).boxed()), flag: WakeFlag::default() }
    }

    /// Runs the connection until `wanted`, which waits for that connection, is ready.
    pub fn poll<T>(
        &mut self,
        task: &Context,
        mut wanted: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        self.flag.poll_turns(task, || {
            turn(&mut self.connection, &self.flag);
            wanted(&mut self.flag.context())
        })
    }

    /// Lets the connection do what it can do now.
    pub fn turn(&mut self) {
        turn(&mut self.connection, &self.flag);
    }
}

fn turn(connection: &mut Option<BoxFuture<()>>, flag: &WakeFlag) {
    if flag.take() {
        connection.take_if(|connection| connection.poll_unpin(&mut flag.context()).is_ready());
    }
}
