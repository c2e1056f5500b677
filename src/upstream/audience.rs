//! Who on a link hears of what a server says outside any call.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::mcp::{Conversation, Era, Event, Filter, ListKind, Message, Object, notice, translate};

/// A listener that falls further behind than this misses notices.
const BUFFERED_EVENTS: usize = 64;

#[derive(Default)]
pub struct Audience {
    /// For each kind of list, a number that rises when it may have changed.
    editions: [AtomicU64; 4],
    /// Notifications may have been missed.
    in_doubt: AtomicBool,
    listeners: Mutex<Vec<Listener>>,
    subscriptions: Mutex<BTreeMap<String, BTreeSet<Conversation>>>,
}

struct Listener {
    conversation: Conversation,
    era: Era,
    lists: Vec<ListKind>,
    events: mpsc::Sender<Event>,
}

impl Audience {
    pub fn edition(&self, kind: ListKind) -> u64 {
        self.editions[kind as usize].load(Relaxed)
    }

    pub fn note_new_session(&self) {
        let was_open_before = self.edition(ListKind::Tools) > 0;
        self.editions.iter().for_each(|edition| _ = edition.fetch_add(1, Relaxed));
        self.in_doubt.fetch_or(was_open_before, Relaxed);
    }

    pub fn note_gap(&self) {
        self.in_doubt.store(true, Relaxed);
    }

    pub fn take_doubt(&self) -> bool {
        self.in_doubt.swap(false, Relaxed)
    }

    pub fn join(
        &self,
        conversation: Conversation,
        era: Era,
        lists: Vec<ListKind>,
    ) -> mpsc::Receiver<Event> {
        let (events, receiver) = mpsc::channel(BUFFERED_EVENTS);
        self.listeners.lock().push(Listener { conversation, era, lists, events });
        receiver
    }

    /// Also forgets the listeners that have left.
    pub fn has_listeners(&self) -> bool {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| !listener.events.is_closed());
        !listeners.is_empty()
    }

    /// Returns false if that would pass a limit.
    pub fn subscribe(&self, conversation: Conversation, uri: &str) -> bool {
        let mut subscriptions = self.subscriptions.lock();
        let count: usize = subscriptions.values().map(BTreeSet::len).sum();
        let fits = count < Filter::MOST_URIS && uri.len() <= Filter::LONGEST_URI;
        if fits {
            subscriptions.entry(uri.to_owned()).or_default().insert(conversation);
        }
        fits
    }

    pub fn unsubscribe(&self, conversation: Conversation, uri: &str) {
        self.unsubscribe_where(conversation, |own| own == uri);
    }

    pub fn unsubscribe_all(&self, conversation: Conversation) {
        self.unsubscribe_where(conversation, |_| true);
    }

    pub fn copy_subscriptions(&self, from: &Self) {
        self.subscriptions.lock().clone_from(&from.subscriptions.lock());
    }

    pub fn forget_uri(&self, uri: &str) {
        self.subscriptions.lock().remove(uri);
    }

    pub fn uris(&self) -> BTreeSet<String> {
        self.subscriptions.lock().keys().cloned().collect()
    }

    /// Tells the listeners of a change, and hands any other notification back.
    pub fn hear(&self, mut message: Message) -> Option<Message> {
        let method = message.method().into_owned();
        let changed = ListKind::ALL.into_iter().filter(|kind| kind.change_notice() == method);
        changed.clone().for_each(|kind| _ = self.editions[kind as usize].fetch_add(1, Relaxed));
        translate::drop_subscription_id(&mut message);

        if let Some(kind) = changed.min_by_key(|kind| *kind as usize) {
            self.tell(&message, |listener| listener.lists.contains(&kind));
        } else if method == notice::RESOURCE_UPDATED {
            // An update can name a part of what was subscribed to.
            let updated = message.param_str("uri")?;
            let subscriptions = self.subscriptions.lock();
            let covering = subscriptions.iter().filter(|(uri, _)| covers(uri, &updated));
            let subscribers: HashSet<_> = covering.flat_map(|(_, all)| all).collect();
            self.tell(&message, |listener| subscribers.contains(&listener.conversation));
        } else {
            return Some(message);
        }
        None
    }

    pub fn announce(&self, kind: ListKind) {
        let notice = Message::notification(kind.change_notice(), Object::default());
        self.tell(&notice, |listener| listener.lists.contains(&kind));
    }

    /// Passes on what belongs to no call. Only a legacy agent has a stream for that.
    pub fn offer(&self, event: Event) {
        if let Event::Notice(message) = &event {
            return self.tell(message, |listener| listener.era == Era::Legacy);
        }
        let listeners = self.listeners.lock();
        let is_able = |it: &&Listener| it.era == Era::Legacy && !it.events.is_closed();
        if let Some(newest) = listeners.iter().rfind(is_able) {
            _ = newest.events.try_send(event);
        }
    }

    /// A session with several streams hears each message once, on its newest.
    fn tell(&self, message: &Message, wants: impl Fn(&Listener) -> bool) {
        let mut told = HashSet::new();
        for listener in self.listeners.lock().iter().rev() {
            if !listener.events.is_closed() && wants(listener) && told.insert(listener.conversation)
            {
                _ = listener.events.try_send(Event::Notice(message.clone()));
            }
        }
    }

    fn unsubscribe_where(&self, conversation: Conversation, applies: impl Fn(&str) -> bool) {
        self.subscriptions.lock().retain(|uri, subscribers| {
            if applies(uri) {
                subscribers.remove(&conversation);
            }
            !subscribers.is_empty()
        });
    }
}

fn covers(subscribed: &str, updated: &str) -> bool {
    updated.strip_prefix(subscribed).is_some_and(|rest| {
        rest.is_empty() || subscribed.ends_with('/') || rest.starts_with(['/', '#', '?'])
    })
}
