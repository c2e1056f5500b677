//! What comes back for a [`Call`](super::Call). Dropping it cancels the call.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::sync::oneshot;

use super::failure::Failure;
use super::json::Object;
use super::listing::Listing;
use super::message::Message;

pub type Outcome = Result<Reply, Failure>;
pub type Events = BoxStream<'static, Event>;

pub enum Reply {
    Final(Message),
    /// A whole list. It stays in entries while layers filter and merge it.
    List(Listing),
    /// Ends in [`Event::Final`] or [`Event::Failed`].
    Stream(Events),
}

pub enum Event {
    Notice(Message),
    Question(Question),
    Final(Message),
    Failed(Failure),
}

/// A request to the agent. Dropping it tells the asker that no answer will come.
pub struct Question {
    pub request: Message,
    /// Takes the agent's response, which is a result or an error.
    pub answer: oneshot::Sender<Message>,
}

impl Reply {
    pub fn result(result: Object) -> Self {
        Self::Final(Message::success(result))
    }

    /// Waits for the first of `events`, so that a call with nothing to stream needs no stream.
    pub async fn from_events(events: impl Stream<Item = Event> + Send + 'static) -> Outcome {
        let mut events = events.boxed();
        match events.next().await {
            Some(Event::Final(message)) => Ok(Self::Final(message)),
            Some(Event::Failed(failure)) => Err(failure),
            first => Ok(Self::Stream(stream::iter(first).chain(events).boxed())),
        }
    }

    pub fn events(outcome: Outcome) -> Events {
        let only = match outcome {
            Ok(Self::Stream(events)) => return events,
            Ok(Self::Final(message)) => Event::Final(message),
            Ok(Self::List(listing)) => Event::Final(listing.into_message()),
            Err(failure) => Event::Failed(failure),
        };
        stream::iter([only]).boxed()
    }

    /// The last message, for a caller that has no use for notices and answers no questions.
    pub async fn last(outcome: Outcome) -> Result<Message, Failure> {
        let mut events = Self::events(outcome);
        loop {
            match events.next().await {
                Some(Event::Final(message)) => return Ok(message),
                Some(Event::Failed(failure)) => return Err(failure),
                Some(Event::Notice(_) | Event::Question(_)) => {}
                None => return Err(Failure::internal("the call ended without an answer")),
            }
        }
    }

    /// Lets `change` see each message that is on its way to the agent.
    #[must_use]
    pub fn each_message(self, mut change: impl FnMut(&mut Message) + Send + 'static) -> Self {
        let mut message = match self {
            Self::Final(message) => message,
            Self::List(listing) => listing.into_message(),
            Self::Stream(events) => {
                let changed = events.map(move |mut event| {
                    event.message_mut().map(&mut change);
                    event
                });
                return Self::Stream(changed.boxed());
            }
        };
        change(&mut message);
        Self::Final(message)
    }
}

impl Event {
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Final(_) | Self::Failed(_))
    }

    fn message_mut(&mut self) -> Option<&mut Message> {
        match self {
            Self::Notice(message) | Self::Final(message) => Some(message),
            Self::Question(question) => Some(&mut question.request),
            Self::Failed(_) => None,
        }
    }
}

impl Question {
    /// How long an answer is waited for.
    pub const PATIENCE: Duration = Duration::from_secs(10 * 60);

    /// Gives `request` an id that no other question has, in this process or a later one.
    pub fn new(request: Message) -> (Self, oneshot::Receiver<Message>) {
        let request = request.with_id(format!("q{:016x}", rand::random::<u64>()).as_str());
        let (answer, answered) = oneshot::channel();
        (Self { request, answer }, answered)
    }

    /// The agent's response, unless the question is dropped or [`Self::PATIENCE`] runs out.
    pub async fn wait_for(answered: oneshot::Receiver<Message>) -> Option<Message> {
        tokio::time::timeout(Self::PATIENCE, answered).await.ok()?.ok()
    }
}
