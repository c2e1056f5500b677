//! Header values, OAuth and the stores.
//!
//! [`Credentials`] answers the one question that a call has: where to, and with which headers. Behind it,
//! a `keeper` decides when a token needs a `renewal`, which goes to the issuer through `oauth` and saves
//! the result in the [`Store`]. The rest is for people: signing in, signing out, and asking how things stand.

mod error;
mod fetch;
mod github;
mod jwt;
mod keeper;
mod machine;
mod oauth;
mod pause;
mod profile;
mod record;
mod renewal;
mod sign_in;
mod sign_out;
mod status;
mod store;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use tokio::sync::Mutex;
use url::Url;

use crate::config::{Endpoint, Grant, Server};
use crate::telemetry::call::Trace;
pub use error::Error;
use keeper::Keeper;
pub use machine::try_machine_grant;
use oauth::Challenge;
use pause::Pause;
use record::Record;
pub use sign_in::{DeviceSignIn, SignIn, configured_redirect};
pub use sign_out::{SignOut, sign_out};
pub use status::{Offer, Status, offer, status};
pub use store::Store;

/// How long a changed file or record can go unnoticed.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Where a server is, and the headers that open it.
#[derive(PartialEq)]
pub struct Access {
    pub url: Url,
    pub uri: Uri,
    pub headers: HeaderMap,
    token: Option<String>,
}

impl Access {
    fn new(Endpoint { url, mut headers }: Endpoint, token: Option<String>) -> Result<Self, Error> {
        if let Some(token) = &token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| Error::new("the access token holds characters that no header can"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let uri = Uri::try_from(url.as_str())
            .map_err(|error| Error::new(format!("the URL cannot be requested: {error}")))?;
        Ok(Self { url, uri, headers, token })
    }
}

/// The credentials of one remote server.
pub struct Credentials {
    server: Arc<Server>,
    store: Arc<Store>,
    latest: ArcSwapOption<Snapshot>,
    /// Callers queue here when the snapshot is stale, so that one of them does the work for all.
    keeper: Mutex<Keeper>,
    /// Starts when the server refuses a new token too. Until it is over, a 401 renews nothing.
    refusing: parking_lot::Mutex<Option<Pause>>,
}

struct Snapshot {
    access: Arc<Access>,
    until: Instant,
    store_revision: u64,
}

impl Credentials {
    pub fn new(server: Arc<Server>, store: Arc<Store>) -> Self {
        let keeper = Mutex::new(Keeper::new(server.clone(), store.clone()));
        Self { server, store, latest: ArcSwapOption::empty(), keeper, refusing: None.into() }
    }

    /// What to send now. It waits for the issuer only when no token is left that works.
    pub async fn current(&self, trace: &Trace) -> Result<Arc<Access>, Error> {
        if let Some(access) = self.fresh() {
            return Ok(access);
        }
        let mut keeper = self.keeper.lock().await;
        match self.fresh() {
            Some(access) => Ok(access),
            // Boxed, so that the future of every call does not carry the room for this one.
            None => Box::pin(self.look(&mut keeper, None, trace)).await,
        }
    }

    /// Takes note of a 401 or 403. `Ok` means that there is something new to send.
    pub async fn rejected(
        &self,
        sent: &Access,
        status: StatusCode,
        headers: &HeaderMap,
        trace: &Trace,
    ) -> Result<(), Error> {
        if status == StatusCode::FORBIDDEN {
            return Err(Box::pin(self.forbidden(sent, Challenge::find(headers))).await);
        }
        let mut keeper = self.keeper.lock().await;
        let may_renew = self.refusing.lock().is_none_or(Pause::is_over);
        let refused = sent.token.as_deref().filter(|_| may_renew);
        let next = match self.fresh().filter(|access| **access != *sent) {
            Some(access) => access,
            None => Box::pin(self.look(&mut keeper, refused, trace)).await?,
        };
        if *next == *sent { Err(self.refusal(sent)) } else { Ok(()) }
    }

    /// Takes note of a 401 after which there is nothing left to try, and returns what to say of it.
    pub fn refusal(&self, sent: &Access) -> Error {
        let mut refusing = self.refusing.lock();
        if sent.token.is_some() && refusing.is_none_or(Pause::is_over) {
            *refusing = Some(Pause::after(*refusing));
        }
        let name = &self.server.name;
        match self.server.oauth().map(|oauth| &oauth.grant) {
            None => Error::new("the server refused the credentials (HTTP 401); check its headers"),
            Some(Grant::AuthorizationCode) if sent.token.is_some() => {
                Error::sign_in(name, "the server refused the sign-in (HTTP 401)")
            }
            Some(Grant::AuthorizationCode) if sent.headers.is_empty() => {
                Error::sign_in(name, "the server wants a sign-in, and there is none for its URL")
            }
            Some(Grant::AuthorizationCode) => Error::sign_in(
                name,
                "the server refused its headers, or wants a sign-in (HTTP 401)",
            ),
            Some(_) => Error::new(
                "the server refused a new token (HTTP 401); check oauth.scope and oauth.resource",
            ),
        }
    }

    fn fresh(&self) -> Option<Arc<Access>> {
        let latest = self.latest.load();
        let latest = latest.as_ref()?;
        let holds = Instant::now() < latest.until && latest.store_revision == self.store.revision();
        holds.then(|| latest.access.clone())
    }

    /// Reads the templates and the record again, and publishes what they give.
    async fn look(
        &self,
        keeper: &mut Keeper,
        refused: Option<&str>,
        trace: &Trace,
    ) -> Result<Arc<Access>, Error> {
        let store_revision = self.store.revision();
        let endpoint = self.server.endpoint()?;
        let record = keeper.record(&endpoint.url, refused, trace).await?;
        let lasts = record.and_then(Record::next_deadline).unwrap_or(LOOK_AGAIN).min(LOOK_AGAIN);
        let token = record.and_then(|record| record.access_token.clone());
        let access = Arc::new(Access::new(endpoint, token)?);
        let until = Instant::now() + lasts;
        self.latest.store(Some(Snapshot { access: access.clone(), until, store_revision }.into()));
        Ok(access)
    }

    /// Notes the scopes that a 403 asks for, so that the next sign-in includes them.
    async fn forbidden(&self, sent: &Access, challenge: Challenge) -> Error {
        let name = &self.server.name;
        if !challenge.insufficient_scope {
            return Error::new("the server forbids this (HTTP 403); check what the account may do");
        }
        let cause = format!("the server wants the scope {}", error::quote(&challenge.scope));
        match self.server.oauth().map(|oauth| &oauth.grant) {
            Some(Grant::AuthorizationCode) => {
                if let Err(error) = sign_in::want(&self.store, name, &sent.url, &challenge).await {
                    tracing::warn!(server = name, %error, "the wanted scope was not noted");
                }
                // The next call may follow that sign-in closely, and must not carry this token.
                self.latest.store(None);
                Error::sign_in(name, cause)
            }
            Some(Grant::ClientCredentials | Grant::JwtBearer) => {
                Error::new(format!("{cause}; add it to oauth.scope"))
            }
            _ => Error::new(format!("{cause}; give it a token that has it")),
        }
    }
}
