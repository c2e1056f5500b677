//! The requests that are open on one connection, in both directions.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::exchange::Role;
use crate::mcp::{Event, Json, Kind};

const BUFFERED_EVENTS: usize = 16;
const MOST_QUESTIONS: usize = 64;

/// How long a call whose agent does not read may hold up the others on a shared stream.
const LAG_PATIENCE: Duration = Duration::from_secs(1);

/// A request's id and progress token, as the server knows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineId(pub u64);

#[derive(Default)]
pub struct Switchboard(Mutex<State>);

#[derive(Default)]
struct State {
    latest: LineId,
    is_closed: bool,
    lines: BTreeMap<LineId, Line>,
    /// By the text of the server's id.
    questions: HashMap<String, OpenQuestion>,
}

struct Line {
    events: mpsc::Sender<Event>,
    role: Role,
    is_lagging: bool,
    last_answer: Option<Instant>,
}

struct OpenQuestion {
    shown_id: Json,
    line: Option<LineId>,
    _withdraws_on_drop: oneshot::Sender<()>,
}

impl LineId {
    pub fn read(id: &Json) -> Option<Self> {
        id.text().trim_matches('"').parse().ok().map(Self)
    }
}

impl Switchboard {
    /// The receiver ends when the connection does.
    pub fn open_line(&self, role: Role) -> (LineId, mpsc::Receiver<Event>) {
        // The slot past the buffer is kept for the answer, which is never dropped.
        let (events, receiver) = mpsc::channel(BUFFERED_EVENTS + 1);
        let mut state = self.0.lock();
        state.latest.0 += 1;
        let id = state.latest;
        if !state.is_closed {
            state.lines.insert(id, Line { events, role, is_lagging: false, last_answer: None });
        }
        (id, receiver)
    }

    pub fn close_line(&self, id: LineId) {
        self.0.lock().lines.remove(&id);
    }

    pub fn close(&self) {
        let mut state = self.0.lock();
        *state = State { is_closed: true, latest: state.latest, ..State::default() };
    }

    /// The call that gets a message which names none: the oldest that can take it. One that already
    /// waits for an answer comes last, since its server side is unlikely to be asking again.
    pub fn choose(&self, kind: Kind) -> Option<LineId> {
        let state = self.0.lock();
        let can_take = |line: &Line| match line.role {
            Role::Call { takes_questions } => takes_questions || kind != Kind::Request,
            Role::Own | Role::Watch => false,
        };
        let candidates = state.lines.iter().filter(|(_, line)| can_take(line));
        candidates.map(|(id, _)| *id).min_by_key(|id| state.is_asking(*id))
    }

    /// Waits while the call's buffer is full, so that a slow agent slows the server and grows no
    /// memory. If that keeps other calls waiting, this call loses notices until it catches up.
    pub async fn deliver(&self, id: LineId, event: Event) {
        let slots = if event.is_last() { 1 } else { 2 };
        loop {
            let events = {
                let mut state = self.0.lock();
                let is_alone = state
                    .lines
                    .iter()
                    .all(|(other, line)| *other == id || line.role == Role::Watch);
                let Some(line) = state.lines.get_mut(&id) else { return };
                if line.events.capacity() >= slots {
                    line.is_lagging = false;
                    _ = line.events.try_send(event);
                    return;
                }
                if line.is_lagging && !is_alone {
                    return;
                }
                line.is_lagging = true;
                line.events.clone()
            };
            if let Ok(Err(_closed)) = timeout(LAG_PATIENCE, events.reserve_many(slots)).await {
                return;
            }
        }
    }

    /// Notes the server's question `id`. The receiver ends if the question is withdrawn.
    pub fn open_question(
        &self,
        id: &Json,
        shown_id: Json,
        line: Option<LineId>,
    ) -> Option<oneshot::Receiver<()>> {
        let mut state = self.0.lock();
        if state.is_closed || state.questions.len() >= MOST_QUESTIONS {
            return None;
        }
        let (sender, withdrawn) = oneshot::channel();
        let question = OpenQuestion { shown_id, line, _withdraws_on_drop: sender };
        state.questions.insert(id.to_string(), question);
        Some(withdrawn)
    }

    /// Returns the call that the question went to, and the id by which the agent knows it.
    pub fn close_question(&self, id: &Json) -> Option<(Option<LineId>, Json)> {
        let mut state = self.0.lock();
        let question = state.questions.remove(&*id.text())?;
        if let Some(line) = question.line.and_then(|line| state.lines.get_mut(&line)) {
            line.last_answer = Some(Instant::now());
        }
        Some((question.line, question.shown_id))
    }

    /// The last moment at which the call was waiting for the agent, and not for the server.
    pub fn last_turn_of_agent(&self, id: LineId) -> Option<Instant> {
        let state = self.0.lock();
        if state.is_asking(id) { Some(Instant::now()) } else { state.lines.get(&id)?.last_answer }
    }
}

impl State {
    fn is_asking(&self, id: LineId) -> bool {
        self.questions.values().any(|question| question.line == Some(id))
    }
}
