//! How a layer is written: one `async fn`, which [`stage`] makes into a tower layer.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::layer::layer_fn;
use tower::{Layer, Service};

use crate::mcp::{Call, Failure, Outcome, Reply};

/// One feature. It may answer the call, or hand it to `next` and change the reply.
pub trait Stage: Send + Sync + 'static {
    /// Other calls go straight to the next stage, at no cost.
    fn concerns(&self, _: &Call) -> bool {
        true
    }

    fn call(&self, call: Call, next: &Stack) -> impl Future<Output = Outcome> + Send;
}

/// What a stack ends in.
pub trait Handler: Send + Sync + 'static {
    fn handle(&self, call: Call) -> BoxFuture<'_, Outcome>;
}

/// Some stages and a handler. One type for all, so that no stack grows a tower of generics.
#[derive(Clone)]
pub struct Stack(Arc<dyn Handler>);

struct Staged<S> {
    stage: Arc<S>,
    next: Stack,
}

pub fn stage(stage: impl Stage) -> impl Layer<Stack, Service = Stack> {
    let stage = Arc::new(stage);
    layer_fn(move |next| Stack::new(Arc::new(Staged { stage: stage.clone(), next })))
}

/// A stage that the configuration may leave out, and that then costs nothing.
pub fn optional(stage: Option<impl Stage>) -> impl Layer<Stack, Service = Stack> {
    let layer = stage.map(self::stage);
    layer_fn(move |next| match &layer {
        Some(layer) => layer.layer(next),
        None => next,
    })
}

impl Stack {
    pub fn new(handler: Arc<dyn Handler>) -> Self {
        Self(handler)
    }

    pub fn call(&self, call: Call) -> BoxFuture<'_, Outcome> {
        self.0.handle(call)
    }
}

impl<S: Stage> Handler for Staged<S> {
    fn handle(&self, call: Call) -> BoxFuture<'_, Outcome> {
        match self.stage.concerns(&call) {
            true => self.stage.call(call, &self.next).boxed(),
            false => self.next.call(call),
        }
    }
}

impl Service<Call> for Stack {
    type Response = Reply;
    type Error = Failure;
    type Future = BoxFuture<'static, Outcome>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        let handler = self.0.clone();
        async move { handler.handle(call).await }.boxed()
    }
}
