//! What legacy agents refer back to: running calls, open questions, and the little state of a session.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::stream::AbortHandle;
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::mcp::{Conversation, Json, KeyId, LogLevel, Message};

/// Past this, the oldest session's log level, or the fact that it ended, is forgotten.
const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Conversations {
    serial: AtomicU64,
    running: Mutex<BTreeMap<RunningKey, Running>>,
    /// By the text of the question's id.
    questions: Mutex<HashMap<(KeyId, String), oneshot::Sender<Message>>>,
    remembered: Mutex<IndexMap<Conversation, Memory>>,
}

pub type RunningKey = (Conversation, u64);

struct Running {
    id: Option<Json>,
    abort: AbortHandle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Memory {
    LogLevel(LogLevel),
    Ended,
}

impl Conversations {
    pub fn begin_call(
        &self,
        conversation: Conversation,
        id: Option<Json>,
        abort: AbortHandle,
    ) -> RunningKey {
        let key = (conversation, self.serial.fetch_add(1, Ordering::Relaxed));
        self.running.lock().insert(key, Running { id, abort });
        key
    }

    pub fn finish_call(&self, key: RunningKey) {
        self.running.lock().remove(&key);
    }

    /// Of two calls with one id neither is cancelled, since the wrong one might be.
    pub fn cancel(&self, conversation: Conversation, id: Option<&Json>) {
        let running = self.running.lock();
        let calls =
            running.range((conversation, 0)..=(conversation, u64::MAX)).map(|(_, call)| call);
        let mut named = calls.filter(|call| id.is_some() && call.id.as_ref() == id);
        if let (Some(call), None) = (named.next(), named.next()) {
            call.abort.abort();
        }
    }

    /// Cancels the session's calls and closes its streams.
    pub fn end(&self, conversation: Conversation) {
        self.remember(conversation, Memory::Ended);
        let running = self.running.lock();
        let calls = running.range((conversation, 0)..=(conversation, u64::MAX));
        calls.for_each(|(_, call)| call.abort.abort());
    }

    pub fn has_ended(&self, conversation: Conversation) -> bool {
        self.remembered.lock().get(&conversation) == Some(&Memory::Ended)
    }

    pub fn set_log_level(&self, conversation: Conversation, level: LogLevel) {
        self.remember(conversation, Memory::LogLevel(level));
    }

    pub fn log_level(&self, conversation: Conversation) -> Option<LogLevel> {
        match self.remembered.lock().get(&conversation)? {
            Memory::LogLevel(level) => Some(*level),
            Memory::Ended => None,
        }
    }

    pub fn await_answer(&self, key: KeyId, id: &Json, answer: oneshot::Sender<Message>) {
        let mut questions = self.questions.lock();
        questions.retain(|_, answer| !answer.is_closed());
        questions.insert((key, id.to_string()), answer);
    }

    /// An answer that nobody waits for any more is dropped.
    pub fn answer(&self, key: KeyId, answer: Message) {
        let Some(id) = answer.id() else { return };
        if let Some(waiting) = self.questions.lock().remove(&(key, id.to_string())) {
            _ = waiting.send(answer);
        }
    }

    fn remember(&self, conversation: Conversation, memory: Memory) {
        let mut remembered = self.remembered.lock();
        remembered.insert(conversation, memory);
        if remembered.len() > MOST_REMEMBERED {
            remembered.shift_remove_index(0);
        }
    }
}
