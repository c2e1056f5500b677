//! A waker for one part of a task, so that the part is polled only when it has been woken itself.
//!
//! A task that is woken polls everything in it. A call is a deep stack of futures, and hyper wakes its
//! own task once for each request, so that would run a call's code one more time for nothing.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker, ready};

use futures_util::task::AtomicWaker;
use pin_project_lite::pin_project;

/// After this many turns without a result, other tasks get theirs.
const MAX_TURNS: usize = 16;

/// A waker that notes that it was woken, and passes that on to the task which waits for it.
pub struct WakeFlag {
    state: Arc<State>,
    waker: Waker,
}

struct State {
    is_woken: AtomicBool,
    waiting_task: AtomicWaker,
}

pin_project! {
    /// A future that is skipped unless its [`WakeFlag`] has been woken.
    pub struct WhenWoken<'a, F> {
        flag: &'a WakeFlag,
        #[pin]
        future: F,
    }
}

impl Wake for State {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.waiting_task.wake();
    }
}

/// A new flag counts as woken.
impl Default for WakeFlag {
    fn default() -> Self {
        let state = Arc::new(State { is_woken: true.into(), waiting_task: AtomicWaker::new() });
        Self { waker: state.clone().into(), state }
    }
}

impl WakeFlag {
    /// One flag serves one future at a time.
    pub fn watch<F>(&self, future: F) -> WhenWoken<'_, F> {
        self.state.is_woken.store(true, SeqCst);
        WhenWoken { flag: self, future }
    }

    pub fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    /// Clears the flag, and returns whether it was woken.
    pub fn take(&self) -> bool {
        self.state.is_woken.swap(false, SeqCst)
    }

    /// Repeats `turn`, which takes the flag, for as long as it wakes the flag again. Only a later wake
    /// reaches `task`.
    pub fn poll_turns<T>(&self, task: &Context, mut turn: impl FnMut() -> Poll<T>) -> Poll<T> {
        for _ in 0..MAX_TURNS {
            if let Poll::Ready(value) = turn() {
                return Poll::Ready(value);
            }
            ready!(self.poll_woken(task));
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }

    /// Ready if the flag is woken. Otherwise its next wake reaches `task`.
    fn poll_woken(&self, task: &Context) -> Poll<()> {
        if !self.state.is_woken.load(SeqCst) {
            self.state.waiting_task.register(task.waker());
        }
        if self.state.is_woken.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl<F: Future> Future for WhenWoken<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, task: &mut Context) -> Poll<F::Output> {
        let this = self.project();
        if this.flag.take() {
            let polled = this.future.poll(&mut this.flag.context());
            if polled.is_ready() {
                return polled;
            }
        }
        if this.flag.poll_woken(task).is_ready() {
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

/// Goes to the back of the runtime's queue. tokio's `yield_now` would also poll the sockets, and let new
/// work go first.
pub async fn requeue() {
    let mut has_waited = false;
    poll_fn(|task| {
        if mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::pin::pin;

    use super::*;

    #[test]
    fn a_future_is_polled_only_after_its_own_wake_and_that_wake_reaches_the_task() {
        let (task, flag) = (WakeFlag::default(), WakeFlag::default());
        let (polls, waker) = (Cell::new(0), RefCell::new(Waker::noop().clone()));
        let mut future = pin!(flag.watch(poll_fn(|context| {
            polls.set(polls.get() + 1);
            waker.replace(context.waker().clone());
            Poll::<()>::Pending
        })));
        let mut poll = || {
            task.take();
            _ = future.as_mut().poll(&mut task.context());
            polls.get()
        };

        assert_eq!([poll(), poll()], [1, 1]);
        assert!(!task.take());
        waker.borrow().wake_by_ref();
        assert!(task.take());
        assert_eq!([poll(), poll()], [2, 2]);
    }

    #[test]
    fn work_that_wakes_itself_reaches_the_task_only_after_many_turns() {
        for (wakes, reaches_task) in [(1, false), (MAX_TURNS, true)] {
            let (task, flag, polls) = (WakeFlag::default(), WakeFlag::default(), Cell::new(0));
            let turn = || {
                flag.take();
                if polls.replace(polls.get() + 1) < wakes {
                    flag.context().waker().wake_by_ref();
                }
                Poll::<()>::Pending
            };
            task.take();
            assert!(flag.poll_turns(&task.context(), turn).is_pending());
            assert_eq!((polls.get(), task.take()), (MAX_TURNS.min(wakes + 1), reaches_task));
        }
    }
}
