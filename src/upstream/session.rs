//! A connection whose era is settled, and the state that the server keeps for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Handle;
use super::fault::Fault;
use super::handshake::Terms;
use super::watch;
use crate::mcp::{Capabilities, Era, Filter, Hello, Json, LogLevel, Message, Method};
use crate::mcp::{Object, Version, meta, translate};

/// Dropping it ends the session, or stops the process.
pub struct Session {
    pub connection: Handle,
    pub version: Version,
    pub hello: Hello,
    /// The capabilities that the server is told of.
    pub declared: Capabilities,
    log_level: Mutex<Option<LogLevel>>,
    subscribed: tokio::sync::Mutex<Subscribed>,
    _watch: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Subscribed {
    uris: BTreeSet<String>,
    /// The modern stream that carries their updates.
    watch: Option<AbortOnDropHandle<()>>,
}

impl Session {
    pub async fn start(
        connection: Handle,
        version: Version,
        hello: Hello,
        terms: &Terms,
    ) -> Arc<Self> {
        let mut filter = Filter::all_lists();
        filter.lists.retain(|kind| hello.offers_feature(kind.capability(), "listChanged"));
        let watch = match version.era() {
            _ if !terms.watches => None,
            Era::Legacy => watch::get_stream(&connection).await,
            Era::Modern if filter.is_empty() => None,
            Era::Modern => Some(watch::subscription(&connection, filter).await),
        };
        let session = Arc::new(Self {
            connection,
            version,
            hello,
            declared: terms.declared_to(version.era()),
            log_level: Mutex::default(),
            subscribed: tokio::sync::Mutex::default(),
            _watch: watch,
        });
        terms.audience.note_new_session();
        session.match_subscriptions().await;
        session
    }

    pub fn era(&self) -> Era {
        self.version.era()
    }

    /// Only a refusal that any other request gets too shows that a call did not run. A server may
    /// well report a tool's failure with a 4xx, and not know `ping`.
    pub async fn went_unread(&self, refusal: &Fault) -> bool {
        let blanket = self.connection.blanket_refusal(self.era()).await;
        blanket.is_some_and(|blanket| blanket.is_same_rejection(refusal))
    }

    /// A legacy server has one level for the session, so it gets the lowest that any call wants.
    pub async fn lower_log_level(&self, level: LogLevel) {
        let is_low_enough = self.log_level.lock().is_some_and(|current| current <= level);
        if self.era() == Era::Modern || is_low_enough {
            return;
        }
        if self.hello.offers("logging") {
            let params = Object::default().with("level", Json::of(level));
            _ = self.connection.request_soon(Method::SetLevel, params).await;
        }
        *self.log_level.lock() = Some(level);
    }

    /// Subscribes to what the audience wants, and to nothing else. Returns what the server refused.
    pub async fn match_subscriptions(&self) -> Vec<(String, Fault)> {
        let audience = &self.connection.terms.audience;
        let mut subscribed = self.subscribed.lock().await;
        let mut wanted = audience.uris();
        let mut failed = Vec::new();
        if wanted == subscribed.uris {
            return failed;
        }
        if self.era() == Era::Modern {
            let filter = Filter { lists: Vec::new(), uris: wanted.iter().cloned().collect() };
            subscribed.watch = match wanted.is_empty() {
                true => None,
                false => Some(watch::subscription(&self.connection, filter).await),
            };
        } else {
            for uri in subscribed.uris.symmetric_difference(&wanted) {
                let method =
                    if wanted.contains(uri) { Method::Subscribe } else { Method::Unsubscribe };
                let params = Object::default().with("uri", uri.as_str());
                if let Err(fault) = self.connection.request_soon(method, params).await {
                    failed.push((uri.clone(), fault));
                }
            }
        }
        for (uri, fault) in &failed {
            wanted.remove(uri);
            if fault.is_refusal() {
                audience.forget_uri(uri);
            }
        }
        subscribed.uris = wanted;
        failed
    }

    /// Puts `request`, which an agent of `era` or valetkey made, in the server's terms.
    pub fn translate(&self, request: &mut Message, era: Era, level: Option<LogLevel>) {
        match self.era() {
            Era::Legacy if era == Era::Modern => translate::request_for_legacy(request),
            Era::Legacy => {}
            Era::Modern if request.meta_value(meta::VERSION).is_some() => {
                request.set_meta(meta::CAPABILITIES, self.declared.as_json().clone());
            }
            Era::Modern => translate::request_for_modern(request, &self.declared, level),
        }
    }
}
