//! Holds one server's token, and decides when to ask for the next.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use url::Url;

use super::error::Error;
use super::pause::Pause;
use super::record::Record;
use super::renewal::{self, Renewer};
use super::store::Store;
use crate::config::{Grant, Server};
use crate::telemetry::call::Trace;
use crate::telemetry::metrics;

/// A sign-in that has ended seldom comes back. A new record is used at once all the same.
const PAUSE_WHEN_ENDED: Duration = Duration::from_secs(300);

pub struct Keeper {
    server: Arc<Server>,
    store: Arc<Store>,
    renewer: Arc<Renewer>,
    held: Option<Record>,
    /// A task of its own, so that a cancelled call cannot lose the token that it brings.
    renewal: Option<JoinHandle<Result<Record, Setback>>>,
    setback: Option<Setback>,
    /// The last complaint about the store, so that it is logged once.
    unreadable: Option<Error>,
}

/// A failed renewal, which callers are told of until the next may start.
struct Setback {
    error: Error,
    pause: Pause,
}

impl Setback {
    fn new(error: Error, last_pause: Option<Pause>) -> Self {
        let pause = match error.needs_sign_in() {
            true => Pause::new(PAUSE_WHEN_ENDED),
            false => Pause::after(last_pause),
        };
        Self { error, pause }
    }
}

impl Keeper {
    pub fn new(server: Arc<Server>, store: Arc<Store>) -> Self {
        let renewer = Arc::new(Renewer::new(server.clone(), store.clone()));
        Self { server, store, renewer, held: None, renewal: None, setback: None, unreadable: None }
    }

    /// The record whose token is to be sent to `url`, or `None` to send no token.
    /// `refused` is a token to which the server has just answered 401.
    pub async fn record(
        &mut self,
        url: &Url,
        refused: Option<&str>,
        trace: &Trace,
    ) -> Result<Option<&Record>, Error> {
        let Some(oauth) = self.server.oauth() else { return Ok(None) };
        let needs_person = oauth.grant == Grant::AuthorizationCode;
        let works = |record: &Record| {
            record.is_for(url) && record.is_live() && record.access_token.as_deref() != refused
        };

        if self.renewal.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish_renewal().await;
        }
        if needs_person && self.renewal.is_none() {
            match self.read_store(url).await {
                Err(error) if !self.held.as_ref().is_some_and(works) => return Err(error),
                Ok(()) if self.held.is_none() => return Ok(None),
                _ => {}
            }
        }

        match &self.held {
            Some(held) if needs_person && held.refresh_token.is_none() && !works(held) => {
                return Err(renewal::cannot_refresh(&self.server.name));
            }
            Some(held) if works(held) => {
                if held.is_due() && (!needs_person || held.refresh_token.is_some()) {
                    self.start_renewal(trace);
                }
            }
            _ => {
                self.start_renewal(trace);
                self.finish_renewal().await;
                if let Some(setback) = &self.setback {
                    return Err(setback.error.clone());
                }
            }
        }
        Ok(self.held.as_ref().filter(|held| held.is_for(url)))
    }

    async fn read_store(&mut self, url: &Url) -> Result<(), Error> {
        match self.store.record(&self.server.name).await {
            Ok(record) => {
                self.unreadable = None;
                self.hold(record.filter(|record| record.is_for(url)));
                Ok(())
            }
            Err(error) => {
                if self.unreadable.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!(server = self.server.name, %error, "the sign-in cannot be read");
                }
                Err(error)
            }
        }
    }

    fn hold(&mut self, record: Option<Record>) {
        if record != self.held {
            metrics::token_expiry(&self.server.name, record.as_ref().and_then(Record::expiry));
            self.held = record;
            self.setback = None;
        }
    }

    /// Does nothing while a renewal runs, or during the pause after one that failed.
    fn start_renewal(&mut self, trace: &Trace) {
        let pausing = self.setback.as_ref().is_some_and(|setback| !setback.pause.is_over());
        if pausing || self.renewal.is_some() {
            return;
        }
        let (renewer, stale, trace) = (self.renewer.clone(), self.held.clone(), trace.clone());
        let last_pause = self.setback.as_ref().map(|setback| setback.pause);
        self.renewal = Some(self.store.spawn(async move {
            renewer.renew(stale, &trace).await.map_err(|error| Setback::new(error, last_pause))
        }));
    }

    async fn finish_renewal(&mut self) {
        let Some(renewal) = &mut self.renewal else { return };
        let outcome = renewal.await.unwrap_or_else(|error| {
            Err(Setback::new(Error::new(format!("the token's renewal stopped: {error}")), None))
        });
        self.renewal = None;
        self.setback = outcome.map(|record| self.hold(Some(record))).err();
    }
}
