//! A wire to a server, and where each message that arrives on it goes.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::broadcast;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use tokio_util::task::TaskTracker;

use super::exchange::{Exchange, Role};
use super::fault::Fault;
use super::handshake::Terms;
use super::switchboard::{LineId, Switchboard};
use super::wire::{Incoming, Wire};
use crate::mcp::{Era, Event, Kind, Message, Method, Object, Question};
use crate::mcp::{code, meta, notice, translate};
use crate::telemetry::call::Trace;

/// How long the server may take over a small request of valetkey's own.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long a DELETE may hold up a shutdown.
const FAREWELL_PATIENCE: Duration = Duration::from_millis(500);

/// Past this, a server that is slow to take answers and notifications goes without them.
const MOST_UNSENT: usize = 128;

/// Closes the connection when dropped, whichever tasks still hold it.
pub struct Handle {
    connection: Arc<Connection>,
    _closer: DropGuard,
}

pub struct Connection {
    pub terms: Terms,
    pub wire: Wire,
    pub switchboard: Switchboard,
    /// The requests that the server has ended with a cancellation. It may do so to a subscription.
    pub torn_down: broadcast::Sender<LineId>,
    unsent: TaskTracker,
    retired: AtomicBool,
    ending: OnceLock<Fault>,
}

impl Handle {
    pub fn new(terms: Terms, wire: Wire, mut incoming: Incoming, closer: DropGuard) -> Self {
        let connection = Arc::new(Connection {
            terms,
            wire,
            switchboard: Switchboard::default(),
            torn_down: broadcast::Sender::new(4),
            unsent: TaskTracker::new(),
            retired: AtomicBool::new(false),
            ending: OnceLock::new(),
        });
        let (closed, this) = (closer.token().clone(), connection.clone());
        connection.terms.peer.context.tasks.spawn(async move {
            let pump = async {
                loop {
                    match incoming.next().await {
                        Some(Ok(message)) => this.deliver(message).await,
                        Some(Err(fault)) => return fault,
                        None => return Fault::Lost("it closed the connection".into()),
                    }
                }
            };
            let fault = closed.run_until_cancelled(pump).await;
            _ = this.ending.set(fault.unwrap_or(Fault::Lost("valetkey is stopping".into())));
            this.switchboard.close();
            closed.cancel();
            _ = timeout(FAREWELL_PATIENCE, this.wire.say_farewell()).await;
        });
        Self { connection, _closer: closer }
    }
}

impl Deref for Handle {
    type Target = Arc<Connection>;

    fn deref(&self) -> &Arc<Connection> {
        &self.connection
    }
}

impl Connection {
    pub fn is_usable(&self) -> bool {
        !self.retired.load(Ordering::Relaxed) && self.ending.get().is_none()
    }

    /// Takes no new calls. Those in flight go on.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    /// Retires it for a server that has restarted, and may now speak another era.
    pub fn retire_as_forgotten(&self) {
        self.retire();
        self.terms.peer.routes.forget();
    }

    /// Why the wire closed, if it has.
    pub fn ending(&self) -> Option<Fault> {
        self.ending.get().cloned()
    }

    /// A request of valetkey's own, and its result.
    pub async fn request(self: &Arc<Self>, request: Message) -> Result<Object, Fault> {
        let method = request.method().into_owned();
        let mut exchange = Exchange::open(self, Role::Own);
        exchange.send(request, None, Trace::default());
        loop {
            if let Event::Final(answer) = exchange.next(Duration::MAX).await? {
                return answer.result().cloned().ok_or_else(|| Fault::refused(&method, &answer));
            }
        }
    }

    /// Like [`Self::request`], for what a working server answers at once.
    pub async fn request_soon(
        self: &Arc<Self>,
        method: Method,
        params: Object,
    ) -> Result<Object, Fault> {
        let request = self.own_request(method, params);
        timeout(PATIENCE, self.request(request)).await.unwrap_or(Err(Fault::Silent(PATIENCE)))
    }

    pub fn own_request(&self, method: Method, params: Object) -> Message {
        let mut request = Message::request(method.name(), params);
        if !method.exists_in(Era::Legacy) {
            translate::request_for_modern(&mut request, &self.terms.declared_to(Era::Modern), None);
        }
        request
    }

    /// How the server turns away a request that it should take, if it does. That retires the connection.
    /// Not every server says so with a 404, least of all one that has changed its era.
    pub async fn blanket_refusal(self: &Arc<Self>, era: Era) -> Option<Fault> {
        let method = if era == Era::Modern { Method::Discover } else { Method::Ping };
        let fault = self.request_soon(method, Object::default()).await.err()?;
        let is_forgotten = match fault {
            Fault::SessionGone => true,
            Fault::Rejected { .. } => fault.is_refusal(),
            Fault::Refused { .. } => era == Era::Modern,
            _ => false,
        };
        is_forgotten.then(|| {
            self.retire_as_forgotten();
            fault
        })
    }

    /// Sends a notification or an answer, and waits for nothing.
    pub fn send_detached(self: &Arc<Self>, message: Message) {
        let (this, is_cancellation) = (self.clone(), message.method() == notice::CANCELLED);
        let sending = async move { timeout(PATIENCE, this.wire.send(&message)).await };
        // There are no more cancellations than calls.
        if is_cancellation {
            tokio::spawn(sending);
        } else if self.unsent.len() < MOST_UNSENT {
            self.unsent.spawn(sending);
        }
    }

    /// Takes a message from a stream that all calls share.
    pub async fn deliver(self: &Arc<Self>, message: Message) {
        let named = match message.kind() {
            Kind::Response => message.id(),
            _ if message.method() == notice::PROGRESS => message.param(meta::PROGRESS_TOKEN),
            _ => message.meta_value(meta::SUBSCRIPTION_ID),
        };
        let line = match named {
            Some(id) => LineId::read(id),
            None => self.switchboard.choose(message.kind()),
        };
        match self.interpret(message, line) {
            Some((Some(line), event)) => self.switchboard.deliver(line, event).await,
            Some((None, event)) => self.terms.audience.offer(event),
            None => {}
        }
    }

    /// Handles what is for valetkey, and returns the rest with the call that it is for.
    pub fn interpret(
        self: &Arc<Self>,
        mut message: Message,
        line: Option<LineId>,
    ) -> Option<(Option<LineId>, Event)> {
        match message.kind() {
            Kind::Response => Some((Some(line?), Event::Final(message))),
            Kind::Request => Some((line, Event::Question(self.pose(message, line)?))),
            Kind::Notification if message.method() == notice::CANCELLED => {
                let named = message.param("requestId")?;
                let Some((line, id)) = self.switchboard.close_question(named) else {
                    _ = self.torn_down.send(LineId::read(named)?);
                    return None;
                };
                message.set_param("requestId", id);
                Some((line, Event::Notice(message)))
            }
            Kind::Notification => Some((line, Event::Notice(self.terms.audience.hear(message)?))),
        }
    }

    /// Makes a question of the server's `request`, unless valetkey can answer it.
    fn pose(self: &Arc<Self>, request: Message, line: Option<LineId>) -> Option<Question> {
        let id = request.id()?.detached();
        let answer_now = |answer: Message| {
            self.send_detached(answer.with_id(id.clone()));
            None
        };
        if request.method() == Method::Ping.name() {
            return answer_now(Message::success(Object::default()));
        }
        if !self.terms.capabilities.can_answer(&request) {
            let refusal = "the client has not declared this capability";
            return answer_now(Message::failure(code::METHOD_NOT_FOUND, refusal, None));
        }
        let (question, answered) = Question::new(request);
        let shown_id = question.request.id()?.clone();
        let Some(withdrawn) = self.switchboard.open_question(&id, shown_id, line) else {
            return answer_now(unanswered("too many questions are open"));
        };
        let this = self.clone();
        tokio::spawn(async move {
            let answer = tokio::select! {
                answer = Question::wait_for(answered) => answer,
                _ = withdrawn => return,
            };
            this.switchboard.close_question(&id);
            let answer = answer.unwrap_or_else(|| unanswered("the agent gave no answer"));
            this.send_detached(answer.with_id(id));
        });
        Some(question)
    }
}

fn unanswered(reason: &str) -> Message {
    Message::failure(code::INTERNAL_ERROR, reason, None)
}
