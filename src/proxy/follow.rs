//! Gives each call the newest configuration, and carries listening streams across reloads.

use async_stream::stream;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::layer::{Handler, Stack};
use crate::mcp::{Call, Event, Filter, ListKind, Message, Method, Object, Outcome, Reply};
use crate::mcp::{meta, notice};

pub struct Follow {
    pub routes: watch::Receiver<Stack>,
    /// Ends the listening streams.
    pub closing: CancellationToken,
}

impl Handler for Follow {
    fn handle(&self, call: Call) -> BoxFuture<'_, Outcome> {
        if call.method == Method::Listen {
            return self.listen(call).boxed();
        }
        let routes = self.routes.borrow().clone();
        async move { routes.call(call).await }.boxed()
    }
}

impl Follow {
    async fn listen(&self, call: Call) -> Outcome {
        let mut lists = Filter::of(&call.request)?.lists;
        lists.retain(|kind| *kind != ListKind::Templates);
        let id = call.request.id().cloned();
        let (mut routes, closing) = (self.routes.clone(), self.closing.clone());
        call.trail.start_waiting();
        let mut events = match open(&mut routes, &call).await? {
            Reply::Stream(events) => events,
            answer => return Ok(answer),
        };

        let followed = stream! {
            loop {
                tokio::select! {
                    Some(event) = events.next() => {
                        let is_last = event.is_last();
                        yield event;
                        if is_last {
                            break;
                        }
                    }
                    Ok(()) = routes.changed() => {
                        for kind in &lists {
                            yield Event::Notice(Message::notification(kind.change_notice(), Object::default()));
                        }
                        let reopened = Reply::events(open(&mut routes, &call).await);
                        events = reopened.filter(|event| std::future::ready(!is_acknowledgement(event))).boxed();
                    }
                    () = closing.cancelled() => {
                        yield Event::Final(Message::success(Object::default()));
                        break;
                    }
                }
            }
        };
        let reply = Reply::Stream(followed.boxed());
        let Some(id) = id else { return Ok(reply) };
        Ok(reply.each_message(move |message| {
            let part = if message.result().is_some() { "result" } else { "params" };
            message.edit(part, |part| {
                part.edit("_meta", |it| it.set(meta::SUBSCRIPTION_ID, id.clone()))
            });
        }))
    }
}

async fn open(routes: &mut watch::Receiver<Stack>, call: &Call) -> Outcome {
    let routes = routes.borrow_and_update().clone();
    routes.call(call.clone()).await
}

fn is_acknowledgement(event: &Event) -> bool {
    matches!(event, Event::Notice(message) if message.method() == notice::ACKNOWLEDGED)
}
