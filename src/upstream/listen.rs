//! An agent's listening stream and resource subscriptions, at one server.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::fault::Fault;
use super::link::Link;
use crate::mcp::{Call, Conversation, Era, Event, Failure, Filter, Method, Object, Outcome};
use crate::mcp::{Reply, code};

/// How long the acknowledgement waits for the server to be listened to. It is listened to in any case.
const PATIENCE: Duration = Duration::from_secs(3);

struct Listener {
    events: mpsc::Receiver<Event>,
    link: Arc<Link>,
    /// The owner of subscriptions that end with this stream.
    own_subscriber: Option<Conversation>,
}

/// The stream opens with an acknowledgement of what will be sent on it.
pub async fn open(link: Arc<Link>, call: &Call) -> Outcome {
    let mut filter = Filter::of(&call.request)?;
    let own_subscriber = (call.era() == Era::Modern).then(Conversation::unique);
    let subscriber = own_subscriber.unwrap_or(call.caller.conversation);
    let events = link.audience().join(subscriber, call.era(), filter.lists.clone());
    let listener = Listener { events, link: link.clone(), own_subscriber };
    if !filter.uris.iter().all(|uri| link.audience().subscribe(subscriber, uri)) {
        return Err(Filter::past_limit());
    }

    // A legacy agent gets no acknowledgement, so nothing is gained by making it wait.
    if call.era() == Era::Modern
        && let Ok(Ok(session)) = timeout(PATIENCE, link.session()).await
    {
        let refused = session.match_subscriptions().await;
        filter.uris.retain(|uri| {
            session.hello.offers_feature("resources", "subscribe")
                && !refused.iter().any(|(other, _)| other == uri)
        });
    }
    let events = stream::unfold(listener, |mut listener| async move {
        listener.events.recv().await.map(|event| (event, listener))
    });
    Ok(Reply::Stream(stream::iter([Event::Notice(filter.acknowledgement())]).chain(events).boxed()))
}

/// `resources/subscribe` and `resources/unsubscribe`. The server hears only of the first and the last.
pub async fn change_subscription(link: Arc<Link>, call: &Call) -> Outcome {
    let no_uri = || Failure::invalid(code::INVALID_PARAMS, "params.uri must be a string");
    let uri = call.request.param_str("uri").ok_or_else(no_uri)?;
    let (audience, conversation) = (link.audience(), call.caller.conversation);
    call.trail.start_waiting();
    if call.method == Method::Unsubscribe {
        audience.unsubscribe(conversation, &uri);
        if let Some(session) = link.open_session() {
            session.match_subscriptions().await;
        }
        return Ok(Reply::result(Object::default()));
    }

    let mut may_repeat = true;
    let fault = loop {
        let session = match link.session().await {
            Ok(session) => session,
            Err(fault) => break fault,
        };
        if session.era() == Era::Modern && !session.hello.offers_feature("resources", "subscribe") {
            return Err(Failure::method_not_found(call.method.name()));
        }
        if !audience.subscribe(conversation, &uri) {
            return Err(Filter::past_limit());
        }
        let failed = session.match_subscriptions().await.into_iter().find(|(own, _)| *own == uri);
        match failed {
            None => return Ok(Reply::result(Object::default())),
            Some((_, Fault::SessionGone)) if std::mem::take(&mut may_repeat) => {
                session.connection.retire();
            }
            Some((_, fault)) => break fault,
        }
    };
    audience.unsubscribe(conversation, &uri);
    Err(match fault {
        Fault::Refused { code, message, .. } => Failure::invalid(code, message),
        fault => link.peer().failure(&fault, false),
    })
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(subscriber) = self.own_subscriber {
            self.link.audience().unsubscribe_all(subscriber);
        }
    }
}
