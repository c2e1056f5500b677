//! Work that many callers wait for, and that goes on when they give up.

use std::sync::Arc;

use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

/// The work ends when this is dropped.
pub struct Flight<T> {
    result: Arc<SetOnce<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Clone + Send + Sync + 'static> Flight<T> {
    pub fn start(work: impl Future<Output = T> + Send + 'static) -> Arc<Self> {
        let result = Arc::new(SetOnce::new());
        let slot = result.clone();
        let task = tokio::spawn(async move { _ = slot.set(work.await) });
        Arc::new(Self { result, _task: AbortOnDropHandle::new(task) })
    }

    pub fn landed(&self) -> Option<&T> {
        self.result.get()
    }

    pub async fn wait(&self) -> T {
        self.result.wait().await.clone()
    }
}
